"""Edges that only a curve has made.

Where two effects bend alike with their common causes, a straight line leaves the same bend in both
disturbances, and the two look linked. Such an edge vanishes once the bend is in the equation.
"""

from functools import reduce
from itertools import combinations_with_replacement

import numpy as np

from ..._core import Array
from ..preprocessing._columns import CLEAR, MANY_ROWS, some_rows
from ..preprocessing._sample import Sample, standardize
from ._discover import Graph
from ._equations import fit_equations
from ._prune import EXACT, edge_cost, regress

_BENDING_PARENTS = 5  # the strongest ones get squares, cubes and products
_FARTHEST = 4.0  # deviations; beyond them a square would rest on a few rows


def _bent_equations(sample: Sample, parents: Array, disturbances: Array) -> Array:
    """The variables with several parents whose disturbance follows the square of one."""
    squares = np.minimum(np.square(sample.z), np.float32(_FARTHEST**2))
    squares -= (squares @ sample.weights / np.float32(sample.size))[:, None]
    weighted = disturbances * sample.weights
    products = weighted @ squares.T
    variances = np.outer(np.vecdot(weighted, disturbances), np.square(squares) @ sample.weights)
    is_bent = (parents & (products**2 * sample.size > CLEAR**2 * variances)).any(axis=1)
    return np.flatnonzero(is_bent & (parents.sum(axis=1) > 1))


def _needed_parents(sample: Sample, i: int, chosen: Array, costs: Array, required: Array) -> Array:
    """Those of `chosen`, strongest first, that a curved equation of variable i still needs."""
    k = len(chosen)
    bending = range(min(k, _BENDING_PARENTS))
    factors = [*combinations_with_replacement(bending, 2), *((a, a, a) for a in bending)]
    near = sample.z[chosen[: len(bending)]].clip(-_FARTHEST, _FARTHEST)
    products = [reduce(np.multiply, (near[a] for a in term)) for term in factors]
    terms = np.vstack([sample.z[chosen], *products, sample.z[i]])
    weights = sample.weights_with(np.append(chosen, i))
    if weights.sum() < 2 * len(terms):
        return chosen
    curved = standardize(terms, weights, np.zeros(len(terms)))
    is_in_term = np.array([[a in term for term in [*zip(range(k)), *factors]] for a in range(k)])

    def fit(kept: Array) -> tuple[float, int]:
        used = np.flatnonzero(~is_in_term[~kept].any(axis=0))
        variance = regress(curved.correlation, len(terms) - 1, used)[-1, -1]
        return curved.size * np.log(max(variance, EXACT)) / 2, len(used)

    kept = np.ones(k, bool)
    for a in np.flatnonzero(~required)[::-1]:
        nats, n_terms = fit(kept)
        kept[a] = False
        nats_without, n_left = fit(kept)
        kept[a] = nats_without - nats > costs[a] + (n_terms - n_left - 1)  # Akaike's nat a term
    return np.asarray(chosen[kept])


def without_curve_edges(sample: Sample, graph: Graph, required: Array, penalty: float) -> Graph:
    """The graph without the edges that a curve in the effect's other parents makes needless."""
    parents = graph.parents.copy()
    p = np.flatnonzero(parents.any(axis=1)).max(initial=0) + 1  # lagged columns have no equation
    some = sample.take(some_rows(len(sample.weights), MANY_ROWS))
    equations = fit_equations(some, parents[:p])
    costs = np.full(len(parents), penalty * edge_cost(sample.size, len(parents)))
    for i in _bent_equations(some, parents[:p], equations.disturbances):
        if equations.variances[i] > EXACT:
            chosen = np.flatnonzero(parents[i])
            chosen = chosen[np.argsort(-np.abs(equations.weights[i, chosen]))]
            parents[i] = False
            parents[i, _needed_parents(sample, i, chosen, costs[chosen], required[i, chosen])] = (
                True
            )
    return Graph(graph.order, parents)
