"""Choosing a variable's parents, and their weights, from the correlation matrix."""

import numpy as np

from ..._core import Array, kernel
from .._sample import RIDGE

EXACT = 1e-9  # a column with less of its variance left is a function of others


def edge_cost(size: float, n_variables: int) -> float:
    """The log-likelihood an edge must add, by the extended BIC."""
    return float(np.log(max(size, 2)) / 2 + 1.25 * np.log(n_variables))


@kernel
def members(mask: Array) -> Array:
    """np.flatnonzero, which takes numba seconds to compile."""
    found, count = np.empty(len(mask), np.int64), 0
    for j in range(len(mask)):
        found[count] = j
        count += mask[j]
    return found[:count]


@kernel(reorder=True)
def _sweep(matrix: Array, pivot: int, sign: float) -> None:
    """Gauss-Jordan on a symmetric matrix: take a regressor in (sign 1) or out again (-1)."""
    row = matrix[pivot].copy()
    inverse = sign / max(sign * row[pivot], RIDGE)
    for i in range(len(matrix)):
        factor, target = row[i] * inverse, matrix[i]
        for j in range(len(row)):
            target[j] -= factor * row[j]
    for i in range(len(matrix)):
        matrix[i, pivot] = matrix[pivot, i] = sign * row[i] * inverse
    matrix[pivot, pivot] = -inverse


@kernel
def regress(correlation: Array, target: int, parents: Array) -> Array:
    """[[-inverse, weights], [weights, residual variance]] of `target` on `parents`."""
    k = len(parents)
    matrix = np.empty((k + 1, k + 1))
    for a in range(k + 1):
        row = correlation[parents[a] if a < k else target]
        for b in range(k):
            matrix[a, b] = row[parents[b]]
        matrix[a, k] = row[target]
    for a in range(k):
        _sweep(matrix, a, 1.0)
    return matrix


@kernel(reorder=True)
def _best_addition(
    correlation: Array, target: int, parents: Array, candidates: Array, ratio: float
) -> int:
    """The candidate that divides the residual variance most, and by more than `ratio`; or -1."""
    p = len(correlation)
    factor, variance = np.empty((len(parents), p)), np.full(p, 1 + RIDGE)
    covariance = correlation[target].copy()
    for a, parent in enumerate(parents):  # a Cholesky factor, extended to every column
        row, unit = factor[a], 1 / np.sqrt(max(variance[parent], RIDGE))
        for j in range(p):
            row[j] = correlation[parent, j] * unit
        for b in range(a):
            earlier, loading = factor[b], factor[b, parent] * unit
            for j in range(p):
                row[j] -= loading * earlier[j]
        loading = row[target]
        for j in range(p):
            variance[j] -= row[j] * row[j]
            covariance[j] -= loading * row[j]
    best, least = -1, (variance[target] + EXACT) / ratio - EXACT
    for j in range(p):
        if candidates[j] and variance[j] > EXACT:
            left = variance[target] - covariance[j] ** 2 / variance[j]
            if left < least:
                best, least = j, left
    return best


@kernel
def select_parents(
    correlation: Array, target: int, chosen: Array, candidates: Array, required: Array, ratio: float
) -> None:
    """Edit `chosen` stepwise until each parent divides the residual variance by `ratio`."""
    for _ in range(len(chosen)):
        parents = members(chosen)
        matrix, k = regress(correlation, target, parents), len(parents)
        while True:
            weakest, least = -1, (abs(matrix[k, k]) + EXACT) * (ratio - 1)
            for a in range(k):
                if chosen[parents[a]] and not required[parents[a]]:
                    loss = matrix[a, k] ** 2 / abs(matrix[a, a])
                    if loss < least:
                        weakest, least = a, loss
            if weakest < 0:
                break
            chosen[parents[weakest]] = False
            _sweep(matrix, weakest, -1.0)
        addition = _best_addition(correlation, target, members(chosen), candidates, ratio)
        if addition < 0:
            break
        chosen[addition] = True


@kernel
def prune(
    correlation: Array, order: Array, allowed: Array, required: Array, cost: float, size: float
) -> Array:
    """The parents that are worth `cost` each, among every variable's predecessors."""
    p = len(order)
    parents, candidates = np.zeros((p, p), np.bool_), np.zeros(p, np.bool_)
    swept, earlier = correlation.copy(), np.zeros(p, np.bool_)
    for i in order:
        for j in range(p):
            candidates[j] = earlier[j] and allowed[i, j]
            # Start without the predecessors that plainly add nothing to the full regression.
            useful = size * swept[i, j] ** 2 > min(cost, 1.0) * abs(swept[j, j] * swept[i, i])
            parents[i, j] = required[i, j] or (candidates[j] and (useful or cost == 0))
        if cost > 0:
            ratio = np.exp(2 * cost / size)
            select_parents(correlation, i, parents[i], candidates, required[i], ratio)
        earlier[i] = True
        if swept[i, i] > EXACT:
            _sweep(swept, i, 1.0)
    return parents


@kernel
def least_squares(correlation: Array, parents: Array) -> tuple[Array, Array]:
    """The weights of a graph's edges, and each variable's residual variance."""
    p = len(parents)
    weights, variance = np.zeros((p, p)), np.empty(p)
    for i in range(p):
        chosen = members(parents[i])
        solution = regress(correlation, i, chosen)[-1]
        variance[i] = max(solution[-1], 0.0)
        for a, j in enumerate(chosen):
            weights[i, j] = solution[a]
    return weights, variance
