"""Moving variables within a causal order, and revising edges, while the likelihood improves."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, Constraints, kernel
from ..preprocessing._columns import MAX_VARIABLES
from ..preprocessing._sample import Outcomes, Sample
from ._likelihood import Evidence, equation_cost, evidence_of
from ._prune import best_addition, select_parents, variance_ratios

_PATIENCE = 3  # edges a variable may cross without a gain before its walk ends
_HOPELESS = 30.0  # so does a loss of these nats,
_HOPELESS_A_ROW = 0.15  # plus these for each row
_MIN_GAIN = 0.01  # nats
_MAX_SWEEPS = 20
_CACHE_SLOTS = 509  # for each variable; a prime
# Random keys for each variable, whose sums identify a set of parents and a set of rows. Thousands
# of them fit an int64, and two sets never share a sum.
_KEYS = np.random.default_rng(0).integers(2**48, size=(2, MAX_VARIABLES))
# An edge is marginal if by least squares it adds between these multiples of its cost.
_LEAST_GAIN = 0.3
_MOST_GAIN = 2.0


class _Search(NamedTuple):
    """A graph under revision. Matrices are indexed [effect, cause]."""

    evidence: Evidence
    known: Constraints
    costs: Array  # of each edge, in nats
    ratios: Array  # the same, as a ratio of variances
    scarcity: Array  # all the rows, over those that speak of the edge
    order: Array
    parents: Array
    keys: Array  # _KEYS
    cached_keys: Array
    cached_costs: Array  # (p, slots, 2) the two parts of `equation_cost`
    saved: Array  # (p, 2, p) the parents that each step of a walk replaced
    masks: Array  # (3, p) room to work in


@kernel(allocates=False)
def _reverse(search: _Search, outcomes: Outcomes | None, position: int) -> float:
    """Choose parents again for a cause and effect just swapped at `position`; the gain."""
    order = search.order
    parents = search.parents
    before = search.saved[position]
    candidates = search.masks[0]
    involved = search.masks[1]
    p = len(order)
    old_effect = order[position]
    old_cause = order[position + 1]
    for j in range(p):
        before[0, j] = parents[old_effect, j]
        before[1, j] = parents[old_cause, j]
        involved[j] = before[0, j] or before[1, j] or j == old_effect
    for side in range(2):
        i = order[position + side]
        for place in range(p):
            j = order[place]
            candidates[j] = place < position + side and search.known.allowed[i, j]
            parents[i, j] = candidates[j] and involved[j]
        required = search.known.required[i]
        correlation = search.evidence.correlation
        select_parents(correlation, i, parents[i], candidates, required, search.ratios[i])

    rows_key = 1
    for j in range(p):
        involved[j] = involved[j] or parents[old_effect, j] or parents[old_cause, j]
        if involved[j] and search.evidence.incomplete[j]:
            rows_key += search.keys[1, j]
    gain = 0.0
    for term in range(4):  # the two equations as they were, then as they are
        i = order[position + term % 2]
        chosen = before[term] if term < 2 else parents[i]
        key = rows_key
        nats = 0.0
        for j in range(p):
            if chosen[j]:
                key += search.keys[0, j]
                nats += search.costs[i, j]
        slot = key % _CACHE_SLOTS
        cached = search.cached_costs[i, slot]
        if search.cached_keys[i, slot] != key:
            search.cached_keys[i, slot] = key
            cached[0], cached[1] = equation_cost(search.evidence, outcomes, i, chosen, involved)
        nats += cached[0] + search.scarcity[old_effect, old_cause] * cached[1]
        gain += nats if term < 2 else -nats
    return gain


@kernel(allocates=False)
def _walk(search: _Search, outcomes: Outcomes | None, cause_place: int, effect_place: int) -> None:
    """Move an edge's effect to its best earlier place, or else its cause to its best later one."""
    order = search.order
    parents = search.parents
    was_reversed = search.masks[2]
    p = len(order)
    hopeless = _HOPELESS + _HOPELESS_A_ROW * search.evidence.size
    for direction in range(-1, 2, 2):
        position = effect_place - 1 if direction < 0 else cause_place  # of the next pair to swap
        best_position = position
        gain = 0.0
        best = 0.0
        misses = 0
        while 0 <= position < p - 1 and misses < _PATIENCE and gain > best - hopeless:
            first = order[position]
            second = order[position + 1]
            if search.known.after[second, first]:
                break
            order[position] = second
            order[position + 1] = first
            was_reversed[position] = parents[second, first]
            if was_reversed[position]:  # otherwise the swap changes no equation
                gain += _reverse(search, outcomes, position)
                misses += 1
                if gain > best + _MIN_GAIN:
                    best = gain
                    best_position = position + direction
                    misses = 0
            position += direction
        while position != best_position:
            position -= direction
            if was_reversed[position]:
                for side in range(2):
                    for j in range(p):
                        parents[order[position + side], j] = search.saved[position, side, j]
            order[position], order[position + 1] = order[position + 1], order[position]
        if best > 0:
            return


@kernel(allocates=False)
def _bring_together(
    order: Array, parents: Array, after: Array, cause: int, effect: int, masks: Array
) -> tuple[int, int]:
    """Reorder, keeping the graph, until only mediators lie between an edge's ends; their places."""
    is_descendant = masks[0]  # of the cause
    is_ancestor = masks[1]  # of the effect
    low = high = 0
    for place in range(len(order)):
        i = order[place]
        is_descendant[i] = i == cause
        is_ancestor[i] = i == effect
        low = place if i == cause else low
        high = place if i == effect else high
    for a in range(low, high):
        if is_descendant[order[a]]:
            for b in range(a + 1, high + 1):
                is_descendant[order[b]] |= parents[order[b], order[a]] or after[order[b], order[a]]
    for b in range(high, low, -1):
        if is_ancestor[order[b]]:
            for a in range(low, b):
                is_ancestor[order[a]] |= parents[order[b], order[a]] or after[order[b], order[a]]
    # What does not descend from the cause moves before it, and what then does not lead to the
    # effect moves after that.
    for place in range(low + 1, high):
        i = order[place]
        if not is_descendant[i]:
            for later in range(place, low, -1):
                order[later] = order[later - 1]
            order[low] = i
            low += 1
    for place in range(high - 1, low, -1):
        i = order[place]
        if not is_ancestor[i]:
            for earlier in range(place, high):
                order[earlier] = order[earlier + 1]
            order[high] = i
            high -= 1
    return low, high


def _around(changed: Array, parents: Array) -> Array:
    """A mask of the variables at the ends of changed edges, and of their neighbours."""
    ends = changed.any(axis=0) | changed.any(axis=1)
    return np.asarray(ends | parents[ends].any(axis=0) | parents[:, ends].any(axis=1))


def refine_order(
    sample: Sample,
    known: Constraints,
    order: Array,
    parents: Array,
    costs: Array,
    scarcity: Array,
    changed: Array | None = None,
) -> None:
    """Improve `order` and `parents` in place. `changed` edges are all that is new to them."""
    p = len(order)
    search = _Search(
        evidence=evidence_of(sample),
        known=known,
        costs=costs,
        ratios=variance_ratios(costs, sample.size),
        scarcity=scarcity,
        order=order,
        parents=parents,
        keys=_KEYS,
        cached_keys=np.zeros((p, _CACHE_SLOTS), np.int64),
        cached_costs=np.empty((p, _CACHE_SLOTS, 2)),
        saved=np.empty((p, 2, p), bool),
        masks=np.empty((3, p), bool),
    )
    unsettled = np.ones(p, bool) if changed is None else _around(changed, parents)
    for _ in range(_MAX_SWEEPS):
        before = parents.copy()
        for effect in order[unsettled[order]].tolist():
            for cause in order[parents[effect][order]].tolist():
                if parents[effect, cause] and not known.after[effect, cause]:
                    ends = _bring_together(order, parents, known.after, cause, effect, search.masks)
                    _walk(search, sample.outcomes, *ends)
        changed = parents != before
        if not changed.any():
            break
        unsettled = _around(changed, parents)


def _gain(
    evidence: Evidence, outcomes: Outcomes | None, i: int, chosen: Array, j: int, scarcity: float
) -> float:
    """The log-likelihood that j adds to the other `chosen` parents of i."""
    involved = chosen.copy()
    involved[[i, j]] = True
    parents = chosen.copy()
    costs = []
    for is_parent in (False, True):
        parents[j] = is_parent
        normal, shape = equation_cost(evidence, outcomes, i, parents, involved)
        costs.append(normal + scarcity * shape)
    return float(costs[0] - costs[1])


def revise_parents(
    sample: Sample, known: Constraints, order: Array, parents: Array, costs: Array, scarcity: Array
) -> None:
    """Add and drop marginal edges in place, keeping the order.

    Least squares sees only variances. Skewed or bounded noise says more: a missing parent blurs its
    sharp side, and so does a false one.
    """
    evidence = evidence_of(sample)
    position = np.argsort(order)
    candidates = known.allowed & (position[:, None] > position)
    lenient = variance_ratios(_LEAST_GAIN * costs, sample.size)
    strict = variance_ratios(_MOST_GAIN * costs, sample.size)
    nothing = np.zeros(len(order), bool)

    def is_worth_it(i: int, j: int) -> bool:
        gain = _gain(evidence, sample.outcomes, i, parents[i], j, scarcity[i, j])
        return bool(gain > costs[i, j])

    for i in np.flatnonzero(candidates.any(axis=1)).tolist():
        chosen = parents[i]
        untried = candidates[i] & ~chosen
        while True:
            j = best_addition(sample.correlation, i, chosen.nonzero()[0], untried, lenient[i])
            if j < 0:
                break
            untried[j] = False
            chosen[j] = is_worth_it(i, j)
        safe = chosen.copy()
        select_parents(sample.correlation, i, safe, nothing, known.required[i], strict[i])
        for j in order[(chosen != safe)[order]].tolist():
            chosen[j] = is_worth_it(i, j)
