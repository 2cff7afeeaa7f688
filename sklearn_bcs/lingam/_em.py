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
_COARSE = 0.03  # a blur that can pass for structure
_MOST_TIED = 0.7
_OVERLAP = 0.05  # of the smaller side, in rows that the other side explains better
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
    dither: Array | None = None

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


def _stands_apart(problem: Problem, share: Array, tied: Array) -> bool:
    """Whether the columns that are not `tied` in a group of rows tell it from the rest."""
    sides = np.array([share, 1 - share], np.float32).clip(0)
    if tied.all() or sides.sum(axis=1).min() < min_class_size(len(tied)):
        return False
    inside, outside = (
        normal_log_density(standardize(problem.columns[~tied], side, problem.blur[~tied]))
        for side in sides
    )
    mistakes = sides[0] @ (inside < outside), sides[1] @ (inside > outside)
    return bool(sum(mistakes) < _OVERLAP * sides.sum(axis=1).min())


def _tied_columns(problem: Problem, share: Array) -> Array:
    """A mask of the columns in which a group of rows mostly has one value, and others do not."""
    tied = problem.blur > _MIN_BLUR
    for i in np.flatnonzero(tied):
        _, values, counts = np.unique(problem.columns[i], return_inverse=True, return_counts=True)
        most = np.maximum(_MOST_TIED, (1 + counts / len(values)) / 2)
        tied[i] = (np.bincount(values, share) > most * share.sum()).any()
    return tied


def _without_copies(columns: Array) -> Array:
    """A mask without the repeats of a row, if the columns are too fine to repeat by chance."""
    keys = sum(np.cos(k) * column for k, column in enumerate(columns))
    kept = np.zeros(columns.shape[1], bool)
    kept[np.unique(keys, return_index=True)[1]] = True
    if kept.all():
        return kept
    shares = (np.unique(column[kept], return_counts=True)[1] / kept.sum() for column in columns)
    by_chance = kept.sum() * np.prod([share @ share for share in shares])
    return kept | (by_chance > 0.1) | (kept.sum() < min_class_size(len(columns)))


def ordinary_rows(problem: Problem) -> Array:
    """The rows to search: no copies, and none with a value far commoner than its neighbours.

    A heap on a limit or a default would be worth a class of its own. It is left out unless it is
    most of the rows, or the other columns show that it is a class.
    """
    heaped = np.zeros(problem.columns.shape[1], bool)
    for column in problem.columns[problem.blur > _MIN_BLUR]:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
        for value in np.flatnonzero(counts > 10 * beside + 0.02 * len(column)):
            heap = values == value
            if (heaped | heap).mean() < 0.6 and not _stands_apart(
                problem, heap, _tied_columns(problem, heap)
            ):
                heaped |= heap
    rows = np.flatnonzero(~heaped)
    return rows[_without_copies(problem.columns[:, rows])]


def min_class_size(n_variables: int) -> int:
    """The fewest rows that a class is fitted on."""
    return 2 * n_variables + 3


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
    return [standardize(problem.columns, w, problem.blur) for w in weights]


def normal_log_density(sample: Sample) -> Array:
    """The log density of every row under a Gaussian with the sample's moments."""
    p = len(sample.z)
    root = np.linalg.cholesky(sample.correlation + np.diag(sample.blur**2 + 1e-6))
    white = solve_triangular(root, np.eye(p), lower=True, check_finite=False).astype("f") @ sample.z
    constant = np.log(np.diag(root) * sample.scale * np.sqrt(2 * np.pi)).sum()
    return np.asarray(-0.5 * np.einsum("ir,ir->r", white, white) - constant)


def lingam_log_density(
    sample: Sample, graph: Graph, weights: Array | None = None, dither: Array | None = None
) -> tuple[Array, float, Array]:
    """The same under a LiNGAM; by how many nats its densities overfit; and better weights.

    `weights` are in the problem's units. Without them, least squares gives a start. `dither`, of
    variance 1, spreads rounded values over their intervals, in place of smoothing the densities.
    """
    units = sample.scale[:, None] / sample.scale
    equations = fit_equations(sample, graph.parents, None if weights is None else weights / units)
    if dither is not None:
        equations.disturbances[:] += dither * sample.blur.astype(np.float32)[:, None]
        sample = sample._replace(blur=sample.blur / 4)
    scales, tables, optimism = disturbance_densities(sample, equations, cautious=True)
    values = log_density(equations.disturbances, scales, tables) - np.log(sample.scale).sum()
    return values, optimism, scoring_step(sample, graph.parents, equations, scales, tables) * units


def has_collapsed(problem: Problem, memberships: Array) -> bool:
    """Whether a class has only a few rows, or nothing to set it apart but a shared value."""
    if memberships.sum(axis=1).min() < min_class_size(len(problem.columns)):
        return True
    each = ((share, _tied_columns(problem, share)) for share in memberships)
    return any(tied.any() and not _stands_apart(problem, share, tied) for share, tied in each)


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
    if problem.blur.max() < _COARSE:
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
        wider = standardize(both.columns, np.concatenate([sample.weights, unweighted]), both.blur)
        densities[k] = lingam_log_density(wider, graph)[0][n:]
    return expectation(target, densities, np.array([sample.size for sample in samples]) / n)
