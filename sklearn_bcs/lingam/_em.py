"""Maximum likelihood for a mixture of LiNGAMs.

Beside the classes there is a flat background of at most a few percent. It takes the gross
outliers, which would otherwise bend a class's regressions or become a class themselves.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from .._base import Array
from .._constraints import Constraints
from .._jit import kernel
from ._density import log_density
from ._discover import Graph, search
from ._equations import disturbance_densities, fit_equations
from ._sample import Sample, standardize

_MAX_BACKGROUND = 0.03
_SEARCH_EVERY = 8  # iterations between searches for each class's graph
_SHAPE_PARAMETERS = 2  # what a density's skew and tails count for in the BIC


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


def make_problem(columns: Array, blur: Array, known: Constraints, penalty: float) -> Problem:
    """Scale the columns by spreads that outliers do not move."""
    centred = columns - np.median(columns, axis=1, keepdims=True)
    spread = np.quantile(np.abs(centred), 0.7, axis=1)
    spread = np.maximum(np.where(spread > 0, spread, centred.std(axis=1)), blur)
    centred /= spread[:, None]
    box = np.log(np.maximum(np.ptp(centred, axis=1), 12)).sum()
    return Problem(centred, np.maximum(blur / spread, 1e-6), known, penalty, -float(box))


def min_class_size(n_variables: int) -> int:
    """The fewest rows that a class is fitted on."""
    return 2 * n_variables + 3


def count_parameters(n_variables: int, n_edges: list[int]) -> int:
    """The free parameters of classes with these numbers of edges."""
    return len(n_edges) * (1 + n_variables * (2 + _SHAPE_PARAMETERS)) + sum(n_edges) - 1


def bic(mixture: Mixture) -> float:
    """The Bayesian information criterion; lower is better."""
    n_edges = [int(graph.parents.sum()) for graph in mixture.graphs]
    parameters = count_parameters(len(mixture.graphs[0].order), n_edges)
    return float(parameters * np.log(mixture.memberships.shape[1]) - 2 * mixture.log_likelihood)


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


def lingam_log_density(sample: Sample, graph: Graph) -> tuple[Array, bool]:
    """The same under the sample's LiNGAM, and whether that has collapsed onto tied values."""
    equations = fit_equations(sample, graph.parents)
    scales, tables = disturbance_densities(sample, equations, unimodal=True)
    values = log_density(equations.disturbances, scales, tables) - np.log(sample.scale).sum()
    return values, bool((sample.constant | (sample.blur > 1)).any())


def warm_up(problem: Problem, memberships: Array, n_iter: int) -> Array:
    """EM with Gaussian classes: cheap, and it finds differences in mean and covariance."""
    for _ in range(n_iter):
        samples = class_samples(problem, memberships)
        shares = np.array([sample.size for sample in samples]) / memberships.shape[1]
        densities = np.array([normal_log_density(sample) for sample in samples])
        memberships, _ = expectation(problem, densities, shares)
    return memberships


def maximize(problem: Problem, mixture: Mixture, max_iter: int, tol: float) -> Mixture:
    """Run EM until a search for new graphs gains less than `tol` a row and iteration."""
    (p, n), graphs, level = problem.columns.shape, mixture.graphs, -np.inf
    for iteration in range(max_iter):
        samples = class_samples(problem, mixture.memberships)
        if searched := iteration % _SEARCH_EVERY == 0:
            starts = [graph.order for graph in graphs] or ["direct"] * len(samples)
            graphs = tuple(
                search(sample, problem.known, start=start, penalty=problem.penalty)
                for sample, start in zip(samples, starts, strict=True)
            )
        densities, tied = zip(*map(lingam_log_density, samples, graphs), strict=True)
        shares = np.array([sample.size for sample in samples]) / n
        memberships, likelihoods = expectation(problem, np.array(densities), shares)
        likelihood, few = (
            float(likelihoods.sum()),
            memberships.sum(axis=1).min() < min_class_size(p),
        )
        converged = searched and likelihood - level < tol * n * _SEARCH_EVERY
        collapsed = len(samples) > 1 and bool(few or any(tied))
        mixture = Mixture(memberships, graphs, likelihood, iteration + 1, converged, collapsed)
        if converged:
            break
        level = likelihood if searched else level
    return mixture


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
