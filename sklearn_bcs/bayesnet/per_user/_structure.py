"""A discrete network's structure, by hill climbing on the BDeu score, with restarts."""

from math import lgamma
from typing import Any, NamedTuple

import numpy as np

from ..._core import Array, Constraints, kernel

_CACHE_SLOTS = 16381  # a prime, for each 16 variables
_MIN_GAIN = 1e-7  # less is rounding noise
_ROUNDS = 2  # of restarts; each has one for each variable
_MOST_RESTARTS = 40  # in a round
# A table has at most 8 cells for each row, within these bounds.
_CELLS_A_ROW = 8
_FEWEST_CELLS = 2048
_MOST_CELLS = 2**18
_LONGEST_PRODUCT = 12  # factors, past which lgamma is quicker
_NO_COUNT = 1e-9  # what is left when fractional weights cancel
# A restart's edges are reversed or deleted with these chances, in eighths.
_REVERSED = 4
_UPSET = 6


class _Data(NamedTuple):
    """One user's rows, arranged for counting."""

    states: Array  # (variables, rows), from 0
    weights: Array
    sizes: Array
    modes: Array
    rare_rows: Array  # (variables, rows): the rows away from the variable's mode come first
    n_rare: Array


class _Scratch(NamedTuple):
    """Room to work in. Kernels that allocate nothing run, and compile, sooner."""

    cells: Array  # (rows,): each row's cell in a family's table
    other_cells: Array
    counts: Array  # of a family
    other_counts: Array  # of that family with a parent more or less
    seen: Array  # (variables,)
    stack: Array
    changed: Array
    trial: Array  # (variables, variables)
    trial_scores: Array


class _Scorer(NamedTuple):
    """Scores families, and remembers the scores."""

    data: _Data
    scratch: _Scratch
    prior: float
    most_cells: int
    allowed: Array
    required: Array
    child_keys: Array  # random numbers, whose sum identifies a child and its parents
    parent_keys: Array
    cached_keys: Array
    cached_scores: Array


@kernel(inline=True, allocates=False)
def _log_rising(start: float, count: float) -> float:
    """log Γ(start + count) - log Γ(start)."""
    if count > _LONGEST_PRODUCT or count != np.floor(count):
        return lgamma(start + count) - lgamma(start)
    product = start
    for k in range(1, int(count)):
        product *= start + k
    return float(np.log(product))


@kernel(allocates=False)
def bdeu(counts: Array, n_states: int, prior: float) -> float:
    """The log marginal likelihood of a family, from counts with the child's state fastest."""
    each = prior / len(counts)
    score = 0.0
    for first in range(0, len(counts), n_states):
        total = 0.0
        for cell in range(first, first + n_states):
            if counts[cell] > _NO_COUNT:
                score += _log_rising(each, counts[cell])
                total += counts[cell]
        if total:
            score -= _log_rising(each * n_states, total)
    return score


@kernel(allocates=False)
def _count(
    data: _Data, child: int, parents: Array, without: int, cells: Array, counts: Array
) -> int:
    """Count a family's table, and return its size. `cells` gets each row's cell in it."""
    size = data.sizes[child]
    for r in range(len(cells)):
        cells[r] = data.states[child, r]
    for v in range(len(parents)):
        if parents[v] and v != without:
            states = data.states[v]
            stride = np.uint32(size)
            for r in range(len(cells)):
                cells[r] += stride * states[r]
            size *= data.sizes[v]
    for cell in range(size):
        counts[cell] = 0
    for r in range(len(cells)):
        counts[cells[r]] += data.weights[r]
    return int(size)


@kernel(allocates=False)
def _count_with(data: _Data, cells: Array, counts: Array, parent: int, wider: Array) -> None:
    """The counts with one more parent, from only the rows where it is away from its mode."""
    size = np.uint32(len(counts))
    states = data.states[parent]
    for cell in range(len(wider)):
        wider[cell] = 0
    for k in range(data.n_rare[parent]):
        r = data.rare_rows[parent, k]
        wider[states[r] * size + cells[r]] += data.weights[r]
    for cell in range(size):
        rest = counts[cell]
        for state in range(data.sizes[parent]):
            rest -= wider[state * size + cell]
        wider[data.modes[parent] * size + cell] = rest


@kernel(allocates=False)
def _score_moves(scorer: _Scorer, child: int, parents: Array, scores: Array) -> None:
    """scores[v]: the family's score with parent v added or removed; scores[child]: as it is."""
    data = scorer.data
    key = scorer.child_keys[child]
    n_cells = data.sizes[child] + 1.0
    for v in range(len(parents)):
        if parents[v]:
            key += scorer.parent_keys[v]
            n_cells *= data.sizes[v] + 1
    scratch = scorer.scratch
    counts = scratch.counts[:0]
    for v in range(len(parents)):
        adding = v != child and not parents[v]
        too_large = adding and n_cells * (data.sizes[v] + 1) > scorer.most_cells
        if too_large or scorer.required[child, v] or (adding and not scorer.allowed[child, v]):
            scores[v] = -np.inf
            continue
        wanted = key + scorer.parent_keys[v] * (np.int64(adding) - np.int64(parents[v]))
        slot = wanted % len(scorer.cached_keys)
        if scorer.cached_keys[slot] != wanted:
            if parents[v]:
                size = _count(data, child, parents, v, scratch.other_cells, scratch.other_counts)
                family = scratch.other_counts[:size]
            else:
                if not len(counts):
                    size = _count(data, child, parents, child, scratch.cells, scratch.counts)
                    counts = scratch.counts[:size]
                family = counts
                if adding:
                    family = scratch.other_counts[: len(counts) * data.sizes[v]]
                    _count_with(data, scratch.cells, counts, v, family)
            scorer.cached_keys[slot] = wanted
            scorer.cached_scores[slot] = bdeu(family, data.sizes[child], scorer.prior)
        scores[v] = scorer.cached_scores[slot]


@kernel(allocates=False)
def _has_path(parents: Array, source: int, target: int, seen: Array, stack: Array) -> bool:
    """Whether a path of two edges or more leads from `source` to `target`."""
    for v in range(len(parents)):
        seen[v] = 0
    stack[0] = target
    top = 1
    while top:
        top -= 1
        node = stack[top]
        for v in range(len(parents)):
            if parents[node, v] and not seen[v] and (node != target or v != source):
                if v == source:
                    return True
                seen[v] = 1
                stack[top] = v
                top += 1
    return False


@kernel(allocates=False)
def _climb(scorer: _Scorer, parents: Array, scores: Array) -> float:
    """Make the best addition, deletion or reversal until none helps; return the score."""
    n = len(parents)
    seen = scorer.scratch.seen
    stack = scorer.scratch.stack
    while True:
        best = _MIN_GAIN
        child: Any = np.int64(-1)  # not a literal, for which numba would compile its callees again
        parent = child
        reverse = False
        total = 0.0
        for i in range(n):
            total += scores[i, i]
            for j in range(n):
                gain = scores[i, j] - scores[i, i]
                if gain > best and (
                    parents[i, j] or not (parents[j, i] or _has_path(parents, i, j, seen, stack))
                ):
                    best = gain + _MIN_GAIN
                    child, parent = i, j
                    reverse = False
                gain += scores[j, i] - scores[j, j]
                if parents[i, j] and gain > best and not _has_path(parents, j, i, seen, stack):
                    best = gain + _MIN_GAIN
                    child, parent = i, j
                    reverse = True
        if child < 0:
            return total
        parents[child, parent] = not parents[child, parent]
        _score_moves(scorer, child, parents[child], scores[child])
        if reverse:
            parents[parent, child] = True
            _score_moves(scorer, parent, parents[parent], scores[parent])


@kernel(allocates=False)
def _copy(parents: Array, scores: Array, to_parents: Array, to_scores: Array) -> None:
    for i in range(len(parents)):
        for j in range(len(parents)):
            to_parents[i, j] = parents[i, j]
            to_scores[i, j] = scores[i, j]


@kernel(allocates=False)
def _restart(scorer: _Scorer, parents: Array, scores: Array, draws: Array) -> None:
    """Climb; then for each of `draws` upset the edges around a node, climb, and keep the better.

    Of the edges at the node and at its neighbours, each is reversed or deleted or left alone.
    """
    n = len(parents)
    for i in range(n):
        _score_moves(scorer, i, parents[i], scores[i])
    best = _climb(scorer, parents, scores)
    seen = scorer.scratch.seen
    stack = scorer.scratch.stack
    changed = scorer.scratch.changed
    trial = scorer.scratch.trial
    trial_scores = scorer.scratch.trial_scores
    for draw in draws:
        _copy(parents, scores, trial, trial_scores)
        centre = draw % n
        bits = draw >> 17
        for i in range(n):
            changed[i] = 0
        for i in range(n):
            for j in range(n):
                near = parents[i, centre] or parents[centre, j] or (i - centre) * (j - centre) == 0
                if parents[i, j] and near and not scorer.required[i, j]:
                    bits = (bits * 1103515245 + 12345) % 2**31  # the generator of C's rand()
                    eighth = bits >> 28
                    if eighth < _UPSET:
                        trial[i, j] = False
                        changed[i] = 1
                        fits = trial_scores[j, i] > -np.inf and not changed[j]
                        if eighth < _REVERSED and fits and not _has_path(trial, j, i, seen, stack):
                            trial[j, i] = True
                            changed[j] = 1
        for i in range(n):
            if changed[i]:
                _score_moves(scorer, i, trial[i], trial_scores[i])
        score = _climb(scorer, trial, trial_scores)
        if score > best - _MIN_GAIN:  # an equal score moves on along the plateau
            best = max(best, score)
            _copy(trial, trial_scores, parents, scores)


@kernel(allocates=False)
def _arrange(states: Array, data: _Data) -> None:
    """Fill `data` in. The unknown is a state only of a variable that has it."""
    for v in range(len(data.sizes)):
        first = 1
        for r in range(len(states)):
            first = min(first, states[r, v])
        data.sizes[v] += 1 - first
        lead = 0
        for r in range(len(states)):  # the majority's state, if there is one; any state is correct
            state = states[r, v] - first
            data.states[v, r] = state
            if not lead:
                data.modes[v] = state
            lead += 1 if state == data.modes[v] else -1
        for r in range(len(states)):
            data.rare_rows[v, data.n_rare[v]] = r
            data.n_rare[v] += data.states[v, r] != data.modes[v]


def draw_moves(n_variables: int, seed: int) -> Array:
    """The random numbers of a search: a row for each round of restarts, and two of keys.

    They are the same for all users, so that it does not matter which are fitted together.
    """
    return np.random.default_rng(seed).integers(1, 2**48, size=(_ROUNDS + 2, n_variables))


def learn_structure(
    states: Array, weights: Array, n_states: Array, known: Constraints, prior: float, draws: Array
) -> Array:
    """The network of one user's rows, as a mask [effect, cause]."""
    n = len(n_states)
    data = _Data(
        states=np.empty((n, len(states)), np.uint32),
        weights=weights,
        sizes=n_states.copy(),
        modes=np.zeros(n, np.int64),
        rare_rows=np.empty((n, len(states)), np.uint32),
        n_rare=np.zeros(n, np.int64),
    )
    _arrange(states, data)
    n_slots = min(16 * n**3 + 1, _CACHE_SLOTS * (1 + n // 16))
    most_cells = int(min(max(_CELLS_A_ROW * weights.sum(), _FEWEST_CELLS), _MOST_CELLS))
    # A family that the required edges make may be larger.
    required_cells = data.sizes * np.where(known.required, data.sizes, 1).prod(axis=1)
    room = max(most_cells, int(required_cells.max()))
    scratch = _Scratch(
        cells=np.empty(len(states), np.uint32),
        other_cells=np.empty(len(states), np.uint32),
        counts=np.empty(room),
        other_counts=np.empty(room),
        seen=np.empty(n, np.int64),
        stack=np.empty(n + 1, np.int64),
        changed=np.empty(n, np.int64),
        trial=np.empty((n, n), bool),
        trial_scores=np.empty((n, n)),
    )
    scorer = _Scorer(
        data=data,
        scratch=scratch,
        prior=prior,
        most_cells=most_cells,
        allowed=known.allowed,
        required=known.required,
        child_keys=draws[-2],
        parent_keys=draws[-1],
        cached_keys=np.zeros(n_slots, np.int64),
        cached_scores=np.empty(n_slots),
    )
    parents = known.required.copy()
    scores = np.empty((n, n))
    for restarts in draws[:_ROUNDS, :_MOST_RESTARTS]:  # between rounds, Ctrl-C is seen
        _restart(scorer, parents, scores, restarts)
    return parents
