"""Maximum likelihood for a mixture of LiNGAMs.

Beside the classes there is a flat background of at most a few percent. It takes the gross
outliers, which would otherwise bend a class's regressions or become a class themselves.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from .._base import Array
from .._constraints import Constraints
from .._jit import kernel
from ._density import log_density
from ._discover import Graph, search
from ._equations import disturbance_densities, fit_equations, scoring_step
from ._sample import Sample, standardize

_MAX_BACKGROUND = 0.03
_MIN_BLUR = 1e-6
_MOST_TIED = 0.7
_SEARCH_EVERY = 8  # iterations between searches for each class's graph
_DISTURBANCE_PARAMETERS = 2  # in the BIC: place and scale
_CLASS_PARAMETERS = 5  # the share, and an allowance for the search over shapes and starts


class Problem(NamedTuple):
    """Rows to be split into classes. Columns are of full rank, centred and robustly scaled."""

    columns: Array
    blur: Array
    known: Constraints
    penalty: float
    background: float  # the background's log density

    def take(self, rows: Array) -> "Problem":
        """The same problem on some of the rows."""
        return self._replace(columns=self.columns.take(rows, axis=1))


class Mixture(NamedTuple):
    """The state of EM. What the memberships of a row leave to 1 is the background's."""

    memberships: Array  # (classes, rows), float32
    graphs: tuple[Graph, ...] = ()
    log_likelihood: float = -np.inf
    n_iter: int = 0
    converged: bool = False
    collapsed: bool = False


def make_problem(
    columns: Array, blur: Array, known: Constraints, penalty: float
) -> tuple[Problem, Array]:
    """The problem, and which of `columns` each of its own is.

    Columns are scaled by spreads that outliers do not move. They also get a sign and an order
    from their values alone, so that even rounding errors do not depend on how they were given.
    """
    centred = columns - np.median(columns, axis=1, keepdims=True)
    spread = np.quantile(np.abs(centred), 0.7, axis=1)
    spread = np.maximum(np.where(spread > 0, spread, centred.std(axis=1)), blur)
    centred /= spread[:, None]
    fingerprint = np.tanh(centred[:, :1000]) @ np.cos(np.arange(columns.shape[1])[:1000])
    order = np.argsort(np.abs(fingerprint))
    centred[fingerprint < 0] *= -1
    box = float(np.log(np.maximum(np.ptp(centred, axis=1), 12)).sum())
    blur = np.maximum(blur / spread, _MIN_BLUR)
    return Problem(centred[order], blur[order], known.subset(order), penalty, -box), order


def off_point_masses(problem: Problem) -> Array:
    """The rows without a value far commoner than its neighbours, such as a limit or a default.

    Any such heap would be worth a class of its own, so the search leaves those rows out, as
    long as they are not most.
    """
    heaped = np.zeros(problem.columns.shape[1], bool)
    for column in problem.columns[problem.blur > _MIN_BLUR]:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
        wider = heaped | (counts > 10 * beside + 0.02 * len(column))[values]
        heaped = wider if wider.mean() < 0.6 else heaped
    return np.flatnonzero(~heaped)


def min_class_size(n_variables: int) -> int:
    """The fewest rows that a class is fitted on."""
    return 2 * n_variables + 3


def complexity(n_variables: int, n_edges: list[int], n_rows: int) -> float:
    """The BIC's penalty: the parameters times the logarithm of an average class's rows."""
    parameters = len(n_edges) * (_CLASS_PARAMETERS + n_variables * _DISTURBANCE_PARAMETERS) + sum(
        n_edges
    )
    return float(parameters * np.log(max(n_rows / len(n_edges), 2)))


def bic(mixture: Mixture) -> float:
    """The Bayesian information criterion; lower is better."""
    n_edges = [int(graph.parents.sum()) for graph in mixture.graphs]
    n_rows = mixture.memberships.shape[1]
    return complexity(len(mixture.graphs[0].order), n_edges, n_rows) - 2 * mixture.log_likelihood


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
    return [standardize(problem.columns, w, problem.blur) for w in weights]


def normal_log_density(sample: Sample) -> Array:
    """The log density of every row under a Gaussian with the sample's moments."""
    p = len(sample.z)
    root = np.linalg.cholesky(sample.correlation + np.diag(sample.blur**2 + 1e-6))
    white = solve_triangular(root, np.eye(p), lower=True, check_finite=False).astype("f") @ sample.z
    constant = np.log(np.diag(root) * sample.scale * np.sqrt(2 * np.pi)).sum()
    return np.asarray(-0.5 * np.einsum("ir,ir->r", white, white) - constant)


def lingam_log_density(
    sample: Sample, graph: Graph, weights: Array | None = None
) -> tuple[Array, float, Array]:
    """The same under a LiNGAM; by how many nats its densities overfit; and better weights.

    `weights` are in the problem's units. Without them, least squares gives a start.
    """
    units = sample.scale[:, None] / sample.scale
    equations = fit_equations(sample, graph.parents, None if weights is None else weights / units)
    scales, tables, optimism = disturbance_densities(sample, equations, cautious=True)
    values = log_density(equations.disturbances, scales, tables) - np.log(sample.scale).sum()
    return values, optimism, scoring_step(sample, graph.parents, equations, scales, tables) * units


def has_collapsed(problem: Problem, memberships: Array) -> bool:
    """Whether a class has only a few rows, or is mostly the rows that share one value."""
    sizes = memberships.sum(axis=1)
    if sizes.min() < min_class_size(len(problem.columns)):
        return True
    for column in problem.columns[problem.blur > _MIN_BLUR]:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        most = np.maximum(_MOST_TIED, (1 + counts / len(column)) / 2)
        if any(
            (np.bincount(values, w) > most * size).any()
            for w, size in zip(memberships, sizes, strict=True)
        ):
            return True
    return False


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
                sample, graph, weights.get(k)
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
        wider = standardize(both.columns, np.concatenate([sample.weights, unweighted]), both.blur)
        densities[k] = lingam_log_density(wider, graph)[0][n:]
    return expectation(target, densities, np.array([sample.size for sample in samples]) / n)
