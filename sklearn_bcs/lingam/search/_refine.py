"""Moving variables within a causal order while the penalised likelihood improves."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, Constraints, kernel
from .._density import entropy
from .._sample import MAX_VARIABLES, Sample
from ._prune import members, regress, select_parents

_PATIENCE = 3  # edges a variable may cross without a gain before its walk ends
_MIN_GAIN = 0.01  # nats
_MAX_SWEEPS = 20
_CACHE_SLOTS_A_VARIABLE = 509
_KEYS = np.random.default_rng(0).integers(2**48, size=MAX_VARIABLES)


class _Search(NamedTuple):
    z: Array
    weights: Array
    size: float
    correlation: Array
    blur: Array
    required: Array
    allowed: Array
    after: Array
    edge_cost: float
    order: Array
    parents: Array
    keys: Array  # a random number a variable; their sum identifies a set of parents
    cached_keys: Array
    cached_costs: Array


@kernel(reorder=True)
def _family_cost(search: _Search, i: int) -> float:
    """Minus the log-likelihood of variable i given its parents, plus the cost of those edges."""
    parents, key = members(search.parents[i]), 1
    for j in parents:
        key += search.keys[j]
    slot = key % _CACHE_SLOTS_A_VARIABLE
    if search.cached_keys[i, slot] != key:
        solution, residual = regress(search.correlation, i, parents)[-1], search.z[i].copy()
        for a, j in enumerate(parents):
            weight, cause = np.float32(solution[a]), search.z[j]
            for r in range(len(residual)):
                residual[r] -= weight * cause[r]
        nats = search.size * entropy(residual, search.weights, search.size, search.blur[i])
        search.cached_keys[i, slot] = key
        search.cached_costs[i, slot] = nats + search.edge_cost * len(parents)
    return float(search.cached_costs[i, slot])


@kernel
def _reverse(search: _Search, position: int) -> float:
    """Choose parents again for a cause and effect just swapped at `position`; the gain."""
    order, parents = search.order, search.parents
    first, second = order[position], order[position + 1]
    gain = _family_cost(search, first) + _family_cost(search, second)
    for j in range(len(order)):
        parents[first, j] = parents[second, j] = parents[first, j] or parents[second, j]
    parents[second, first] = True
    for place in range(position, position + 2):
        i, candidates = order[place], np.zeros(len(order), np.bool_)
        for j in order[:place]:
            candidates[j] = search.allowed[i, j]
        for j in range(len(order)):
            parents[i, j] &= candidates[j]
        ratio = np.exp(2 * search.edge_cost / search.size)
        select_parents(search.correlation, i, parents[i], candidates, search.required[i], ratio)
        gain -= _family_cost(search, i)
    return gain


@kernel
def _walk(search: _Search, start: int, direction: int) -> bool:
    """Move the variable at `start` to the best place in one direction; whether it moved."""
    order, parents, p = search.order, search.parents, len(search.order)
    saved = np.empty((p, 2, p), np.bool_)
    reversed_at = np.zeros(p, np.bool_)
    position = start - (direction < 0)  # of the first of the next pair to swap
    gain, best, best_position, misses = 0.0, 0.0, position, 0
    while 0 <= position < p - 1 and misses < _PATIENCE:
        first, second = order[position], order[position + 1]
        if search.after[second, first]:
            break
        order[position], order[position + 1] = second, first
        if parents[second, first]:  # otherwise the swap changes no equation
            reversed_at[position] = True
            for j in range(p):
                saved[position, 0, j], saved[position, 1, j] = parents[first, j], parents[second, j]
            gain += _reverse(search, position)
            misses += 1
            if gain > best + _MIN_GAIN:
                best, best_position, misses = gain, position + direction, 0
        position += direction
    while position != best_position:
        position -= direction
        second, first = order[position], order[position + 1]
        order[position], order[position + 1] = first, second
        for j in range(p * reversed_at[position]):
            parents[first, j], parents[second, j] = saved[position, 0, j], saved[position, 1, j]
    return best > 0


@kernel
def _bring_together(search: _Search, cause: int, effect: int) -> tuple[int, int]:
    """Reorder, keeping the graph, until only mediators lie between an edge's ends."""
    order, parents, after = search.order, search.parents, search.after
    low = high = 0
    for position, i in enumerate(order):
        low, high = position if i == cause else low, position if i == effect else high
    span = order[low : high + 1].copy()
    descendant, ancestor = np.zeros(len(span), np.bool_), np.zeros(len(span), np.bool_)
    descendant[0] = ancestor[-1] = True
    for a in range(len(span)):
        for b in range(a + 1, len(span) * descendant[a]):
            descendant[b] |= parents[span[b], span[a]] or after[span[b], span[a]]
    for b in range(len(span) - 1, -1, -1):
        for a in range(b * ancestor[b]):
            ancestor[a] |= parents[span[b], span[a]] or after[span[b], span[a]]
    position = low
    for group in range(3):  # not descendants; the edge and its mediators; the other descendants
        for a, i in enumerate(span):
            if descendant[a] * (2 - ancestor[a]) == group:
                order[position] = i
                low, high = position if i == cause else low, position if i == effect else high
                position += 1
    return low, high


@kernel
def _challenge_parents(search: _Search, effect: int) -> bool:
    """Try to reverse each edge into `effect`, from either end; whether anything moved."""
    moved = False
    for cause in search.order.copy():
        if search.parents[effect, cause]:
            low, high = _bring_together(search, cause, effect)
            for end in range(2):
                if _walk(search, low if end else high, 2 * end - 1):
                    moved = True
                    break
    return moved


def refine_order(
    sample: Sample, known: Constraints, order: Array, parents: Array, cost: float
) -> None:
    """Improve `order` and `parents` in place."""
    rows = sample.z, sample.weights, sample.size, sample.correlation, sample.blur
    slots = len(order), _CACHE_SLOTS_A_VARIABLE
    cache = _KEYS, np.zeros(slots, np.int64), np.empty(slots)
    search = _Search._make((*rows, *known, cost, order, parents, *cache))
    for _ in range(_MAX_SWEEPS):
        if not sum(_challenge_parents(search, effect) for effect in order.tolist()):
            break
