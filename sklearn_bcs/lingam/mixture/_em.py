"""Maximum likelihood for a mixture of LiNGAMs.

Beside the classes there is a flat background of at most a few percent. It takes the gross
outliers, which would otherwise bend a class's regressions or become a class themselves.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ..._core import Array, kernel
from .._density import log_density
from .._equations import disturbance_densities, fit_equations
from .._sample import Sample, standardize
from ..search._discover import Graph, search
from ._problem import Problem, has_collapsed, min_class_size, normal_log_density

_MAX_BACKGROUND = 0.03
_COARSE = 0.03  # a rounding that can pass for structure
_SEARCH_EVERY = 8  # iterations between searches for each class's graph
_DISTURBANCE_PARAMETERS = 2  # in the BIC: place and scale
_CLASS_PARAMETERS = 5  # the share, and an allowance for the search over shapes and starts


class Mixture(NamedTuple):
    """The state of EM. What the memberships of a row leave to 1 is the background's."""

    memberships: Array  # (classes, rows), float32
    graphs: tuple[Graph, ...] = ()
    log_likelihood: float = -np.inf
    n_iter: int = 0
    converged: bool = False
    collapsed: bool = False


def complexity(n_variables: int, n_edges: list[int], sizes: Array) -> float:
    """The BIC's penalty for classes of these sizes, with the AICc's term for the small ones."""
    each = n_variables * _DISTURBANCE_PARAMETERS + np.array(n_edges)
    usual = (each + _CLASS_PARAMETERS).sum() * np.log(max(sizes.mean(), 2))
    return float(usual + (2 * each * (each + 1) / np.maximum(sizes, 1)).sum())


def bic(mixture: Mixture) -> float:
    """The Bayesian information criterion; lower is better."""
    n_edges = [int(graph.parents.sum()) for graph in mixture.graphs]
    sizes = mixture.memberships.sum(axis=1, dtype=np.float64)
    return complexity(len(mixture.graphs[0].order), n_edges, sizes) - 2 * mixture.log_likelihood


@kernel(reorder=True)
def _subtract_largest(joint: Array, background: float) -> Array:
    largest = np.full(joint.shape[1], background)
    for k in range(len(joint)):
        for r in range(len(largest)):
            largest[r] = max(largest[r], joint[k, r])
    for k in range(len(joint)):
        for r in range(len(largest)):
            joint[k, r] = max(joint[k, r] - largest[r], -60.0)
    return largest


def expectation(problem: Problem, log_densities: Array, shares: Array) -> tuple[Array, Array]:
    """Each row's memberships and log-likelihood. Overwrites `log_densities`."""
    rest = min(max(1 - shares.sum(), 1e-4), _MAX_BACKGROUND)
    log_densities += np.log(shares * (1 - rest) / shares.sum())[:, None]
    background = problem.background + np.log(rest)
    largest = _subtract_largest(log_densities, background)
    odds = np.exp(log_densities, dtype=np.float32)
    total = odds.sum(axis=0) + np.exp(np.maximum(background - largest, -60), dtype=np.float32)
    odds /= total
    odds *= odds > 1e-7
    return odds, largest + np.log(total)


def top_up(memberships: Array, n_variables: int) -> Array:
    """Give a class that has too few rows an even share of all the others."""
    shortfalls = np.maximum(min_class_size(n_variables) - memberships.sum(axis=1), 0)
    return np.asarray(np.minimum(memberships + shortfalls[:, None] / memberships.shape[1], 1))


def class_samples(problem: Problem, memberships: Array) -> list[Sample]:
    """Each class's rows."""
    weights = top_up(memberships, len(problem.columns))
    return [standardize(problem.columns, w, problem.rounding) for w in weights]


def lingam_log_density(
    sample: Sample, graph: Graph, weights: Array | None = None, dither: Array | None = None
) -> tuple[Array, float, Array]:
    """Every row's log density under a LiNGAM; by how many nats it overfits; and better weights.

    `weights` are in the problem's units. Without them, least squares gives a start. `dither`, of
    variance 1, spreads rounded values over their intervals, in place of smoothing the densities.
    """
    units = sample.scale[:, None] / sample.scale
    equations = fit_equations(sample, graph.parents, None if weights is None else weights / units)
    if dither is not None:
        equations.disturbances[:] += dither * sample.rounding.astype(np.float32)[:, None]
        sample = sample._replace(rounding=sample.rounding / 4)
    scales, tables, optimism = disturbance_densities(sample, equations, cautious=True)
    values = log_density(equations.disturbances, scales, tables) - np.log(sample.scale).sum()
    return values, optimism, equations.weights * units


def warm_up(problem: Problem, memberships: Array, n_iter: int) -> Array:
    """EM with Gaussian classes: cheap, and it finds differences in mean and covariance."""
    for _ in range(n_iter):
        samples = class_samples(problem, memberships)
        shares = np.array([sample.size for sample in samples]) / memberships.shape[1]
        densities = np.array([normal_log_density(sample) for sample in samples])
        memberships, _ = expectation(problem, densities, shares)
    return memberships


def _iterate(
    problem: Problem, mixture: Mixture, rng: np.random.Generator | None = None
) -> Iterator[Mixture]:
    """The steps of EM. With `rng`, of stochastic EM: each row is given to one class by lot."""
    memberships, graphs = mixture.memberships, mixture.graphs
    (n_classes, n), weights = memberships.shape, dict[int, Array]()
    for iteration in count():
        if rng is not None:
            passed = memberships.cumsum(axis=0) > rng.random(n, np.float32)
            passed[1:] &= ~passed[:-1]
            memberships = passed.astype(np.float32)
        samples = class_samples(problem, memberships)
        if iteration % _SEARCH_EVERY == 0:
            before = graphs
            starts: list[Any] = (
                [graph.order for graph in graphs] if graphs else ["direct"] * n_classes
            )
            graphs = tuple(
                search(sample, problem.known, start=start, penalty=problem.penalty)
                for sample, start in zip(samples, starts, strict=True)
            )
            weights = {
                k: w for k, w in weights.items() if (graphs[k].parents == before[k].parents).all()
            }
        densities, optimism = np.empty((n_classes, n)), np.empty(n_classes)
        for k, (sample, graph) in enumerate(zip(samples, graphs, strict=True)):
            densities[k], optimism[k], weights[k] = lingam_log_density(
                sample, graph, weights.get(k), problem.dither
            )
        shares = np.array([sample.size for sample in samples]) / n
        memberships, likelihoods = expectation(problem, densities, shares)
        yield Mixture(memberships, graphs, float(likelihoods.sum() - optimism.sum()), iteration + 1)


def maximize(problem: Problem, start: Mixture, max_iter: int, tol: float) -> Mixture:
    """Run EM until the steps between two graph searches gain less than `tol` a row each."""
    level, enough = -np.inf, tol * problem.columns.shape[1] * _SEARCH_EVERY
    for mixture in islice(_iterate(problem, start), max_iter):
        if mixture.n_iter % _SEARCH_EVERY == 0:
            if mixture.log_likelihood - level < enough:
                mixture = mixture._replace(converged=True)
                break
            level = mixture.log_likelihood
    return mixture._replace(
        collapsed=len(mixture.graphs) > 1 and has_collapsed(problem, mixture.memberships)
    )


def rests_on_rounding(problem: Problem, mixture: Mixture, fewer: Mixture) -> bool:
    """Whether a mixture loses to one with fewer classes once rounded values are spread out."""
    if problem.rounding.max() < _COARSE:
        return False
    noise = np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, problem.columns.shape)
    dithered = problem._replace(dither=noise.astype(np.float32))
    more, less = (bic(maximize(dithered, m, 2 * _SEARCH_EVERY, 0.0)) for m in (mixture, fewer))
    return more >= less


def wander(problem: Problem, start: Mixture, n_iter: int, seed: int) -> Mixture:
    """Stochastic EM with every edge allowed, which drifts out of the optima that trap EM."""
    steps = _iterate(problem._replace(penalty=0.0), start, np.random.default_rng(seed))
    return max(islice(steps, n_iter // 2, n_iter), key=lambda mixture: mixture.log_likelihood)


def transfer(source: Problem, mixture: Mixture, target: Problem) -> tuple[Array, Array]:
    """The memberships and log-likelihoods of other rows under a mixture's classes."""
    n_classes, n = mixture.memberships.shape
    both = source._replace(columns=np.hstack([source.columns, target.columns]))
    samples = class_samples(source, mixture.memberships)
    unweighted = np.zeros(target.columns.shape[1], np.float32)
    densities = np.empty((n_classes, len(unweighted)))
    for k, (sample, graph) in enumerate(zip(samples, mixture.graphs, strict=True)):
        wider = standardize(
            both.columns, np.concatenate([sample.weights, unweighted]), both.rounding
        )
        densities[k] = lingam_log_density(wider, graph)[0][n:]
    return expectation(target, densities, np.array([sample.size for sample in samples]) / n)
