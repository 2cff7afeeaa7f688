"""Choosing a variable's parents, and their weights, from the correlation matrix."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from ..._core import Array, kernel
from ..preprocessing._sample import RIDGE

EXACT = 1e-9  # a column with less of its variance left is a function of others
# The extended BIC (Chen and Chen 2008) charges for the number of candidates too. At this weight
# ten independent columns get a false edge in about one fit of forty.
_CANDIDATES_WEIGHT = 1.25


def edge_cost(size: float, n_candidates: float) -> float:
    """The log-likelihood that an edge must add, by the extended BIC."""
    return float(np.log(max(size, 2)) / 2 + _CANDIDATES_WEIGHT * np.log(n_candidates))


@kernel
def members(mask: Array) -> Array:
    """np.flatnonzero, which takes numba seconds to compile."""
    found = np.empty(len(mask), np.int64)
    count = 0
    for j in range(len(mask)):
        found[count] = j
        count += mask[j]
    return found[:count]


@kernel(reorder=True, allocates=False)
def sweep(matrix: Array, pivot: int, sign: float) -> None:
    """Gauss-Jordan on a symmetric matrix: take a regressor in (sign 1) or out again (-1)."""
    size = len(matrix)
    inverse = sign / max(sign * matrix[pivot, pivot], RIDGE)
    for i in range(size):
        if i != pivot:
            factor = matrix[pivot, i] * inverse
            for j in range(size):
                matrix[i, j] -= factor * matrix[pivot, j]
    for i in range(size):
        matrix[i, pivot] = matrix[pivot, i] = sign * matrix[pivot, i] * inverse
    matrix[pivot, pivot] = -inverse


@kernel
def regress(correlation: Array, target: int, parents: Array) -> Array:
    """[[-inverse, weights], [weights, residual variance]] of `target` on `parents`."""
    k = len(parents)
    matrix = np.empty((k + 1, k + 1))
    for a in range(k + 1):
        row = parents[a] if a < k else target
        for b in range(k + 1):
            matrix[a, b] = correlation[row, parents[b] if b < k else target]
    for a in range(k):
        sweep(matrix, a, 1.0)
    return matrix


@kernel(reorder=True)
def best_addition(
    correlation: Array, target: int, parents: Array, candidates: Array, ratios: Array
) -> int:
    """The candidate that divides the residual variance by the most beyond its ratio; or -1."""
    p = len(correlation)
    factor = np.empty((len(parents) + 2, p))  # a Cholesky factor, extended to every column
    variance = factor[-2]
    covariance = factor[-1]
    for j in range(p):
        variance[j] = correlation[j, j]
        covariance[j] = correlation[target, j]
    for a in range(len(parents)):
        unit = 1 / np.sqrt(max(variance[parents[a]], RIDGE))
        for j in range(p):
            factor[a, j] = correlation[parents[a], j] * unit
        for b in range(a):
            loading = factor[b, parents[a]] * unit
            for j in range(p):
                factor[a, j] -= loading * factor[b, j]
        loading = factor[a, target]
        for j in range(p):
            variance[j] -= factor[a, j] * factor[a, j]
            covariance[j] -= loading * factor[a, j]
    best = -1
    least = variance[target] + EXACT
    for j in range(p):
        if candidates[j] and variance[j] > EXACT:
            left = variance[target] - covariance[j] * covariance[j] / variance[j]
            charged = (max(left, 0.0) + EXACT) * ratios[j]
            if charged < least:
                best = j
                least = charged
    return best


@kernel
def select_parents(
    correlation: Array,
    target: int,
    chosen: Array,
    candidates: Array,
    required: Array,
    ratios: Array,
) -> None:
    """Edit `chosen` stepwise until each parent j divides the residual variance by `ratios[j]`."""
    for _ in range(len(chosen)):
        parents = members(chosen)
        k = len(parents)
        matrix = regress(correlation, target, parents)
        for _ in range(k):
            weakest = -1
            least = abs(matrix[k, k]) + EXACT
            for a in range(k):
                j = parents[a]
                if chosen[j] and not required[j]:
                    loss = matrix[a, k] * matrix[a, k] / abs(matrix[a, a]) / (ratios[j] - 1)
                    if loss < least:
                        weakest = a
                        least = loss
            if weakest < 0:
                break
            chosen[parents[weakest]] = False
            sweep(matrix, np.int64(weakest), -1.0)  # or numba compiles it again for a literal -1
        addition = best_addition(correlation, target, members(chosen), candidates, ratios)
        if addition < 0:
            break
        chosen[addition] = True


def variance_ratios(costs: Array, size: float) -> Array:
    """By how much an edge must divide its effect's residual variance to be worth its cost."""
    return np.asarray(np.exp(np.minimum(2 * costs / size, 100)))


def _full_regression_gains(correlation: Array, order: Array, size: float) -> Array:
    """Roughly the log-likelihood that each edge adds when all predecessors are parents."""
    p = len(order)
    ordered = order[:, None], order
    factor, _ = dpotrf(correlation[ordered] + EXACT * np.eye(p), lower=True)
    squares = dtrtri(factor, lower=True)[0] ** 2
    earlier = np.maximum(np.cumsum(squares, axis=0) - squares, 1)
    freedom = np.maximum(size - np.arange(p), 1)[:, None]
    gains = np.empty((p, p))
    gains[ordered] = freedom * squares / earlier / 2
    return gains


def prune(
    correlation: Array, order: Array, allowed: Array, required: Array, costs: Array, size: float
) -> Array:
    """The parents that are worth their `costs`, among every variable's predecessors."""
    position = np.argsort(order)
    candidates = allowed & (position[:, None] > position)
    if not costs.any():
        return np.asarray(candidates | required)
    # Backward steps find parents that matter only together. Those that plainly add nothing to
    # the full regression are left out from the start, which is what makes many columns cheap.
    parents = required | (
        candidates & (_full_regression_gains(correlation, order, size) > costs / 4)
    )
    ratios = variance_ratios(costs, size)
    for i in np.flatnonzero(candidates.any(axis=1)).tolist():
        select_parents(correlation, i, parents[i], candidates[i], required[i], ratios[i])
    return np.asarray(parents)


@kernel
def _regress_each(
    correlation: Array, parents: Array, weights: Array, variances: Array, uncertainty: Array
) -> None:
    for i in range(len(parents)):
        chosen = members(parents[i])
        k = len(chosen)
        solution = regress(correlation, i, chosen)
        variances[i] = max(solution[k, k], 0.0)
        for a in range(k):
            weights[i, chosen[a]] = solution[k, a]
            uncertainty[i, chosen[a]] = abs(solution[a, a]) * variances[i]


def least_squares(correlation: Array, parents: Array) -> tuple[Array, Array, Array]:
    """A graph's weights, the residual variances, and the weights' variances on one row."""
    found = np.zeros(parents.shape), np.empty(len(parents)), np.zeros(parents.shape)
    _regress_each(correlation, np.array(parents, order="C"), *found)
    return found
