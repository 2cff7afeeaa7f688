"""A discrete network's structure, by hill climbing on the BDeu score."""

from math import lgamma
from typing import NamedTuple

import numpy as np

from .._core import Array, Constraints, kernel

_CACHE_SLOTS = 16381
_MIN_GAIN = 1e-7
_RESTARTS_A_VARIABLE = 2
_MOST_RESTARTS = 40  # in a round


class _Search(NamedTuple):
    data: Array  # (variables, rows), states from 0
    sizes: Array
    modes: Array
    rare_rows: Array  # (variables, rows): the rows away from the variable's mode come first
    n_rare: Array
    prior: float
    most_cells: int
    allowed: Array
    required: Array
    keys: Array  # (2, variables) random numbers, whose sum identifies a child and its parents
    cached_keys: Array
    cached_scores: Array


@kernel(inline=True)
def _log_rising(start: float, count: int) -> float:
    """log Γ(start + count) - log Γ(start)."""
    if count > 12:
        return lgamma(start + count) - lgamma(start)
    product = start
    for k in range(1, count):
        product *= start + k
    return float(np.log(product))


@kernel
def bdeu(counts: Array, n_states: int, prior: float) -> float:
    """The log marginal likelihood of a family, from counts with the child's state fastest."""
    each, score = prior / len(counts), 0.0
    for first in range(0, len(counts), n_states):
        total = 0
        for cell in range(first, first + n_states):
            if counts[cell]:
                score, total = score + _log_rising(each, counts[cell]), total + counts[cell]
        if total:
            score -= _log_rising(each * n_states, total)
    return score


@kernel
def _count(search: _Search, child: int, parents: Array, without: int) -> tuple[Array, Array]:
    """Each row's cell in a family's table, and the cells' counts."""
    cells, size = search.data[child].copy(), search.sizes[child]
    for j in range(len(parents)):
        if parents[j] and j != without:
            states, stride = search.data[j], np.uint32(size)
            for r in range(len(cells)):
                cells[r] += stride * states[r]
            size *= search.sizes[j]
    counts = np.zeros(size, np.int32)
    for cell in cells:
        counts[cell] += 1
    return cells, counts


@kernel
def _count_with(search: _Search, cells: Array, counts: Array, j: int) -> Array:
    """The counts with one more parent, from only the rows where it is away from its mode."""
    size, states = np.uint32(len(counts)), search.data[j]
    wider = np.zeros(size * search.sizes[j], np.int32)
    for r in search.rare_rows[j, : search.n_rare[j]]:
        wider[states[r] * size + cells[r]] += 1
    common = wider[search.modes[j] * size :]
    for cell in range(size):
        rest = counts[cell]
        for state in range(search.sizes[j]):
            rest -= wider[state * size + cell]
        common[cell] = rest
    return wider


@kernel
def _score_neighbours(search: _Search, child: int, parents: Array, scores: Array) -> None:
    """scores[j]: the family's score with parent j added or removed; scores[child]: as it is."""
    key, table = search.keys[0, child], search.sizes[child] + 1.0
    for j in range(len(parents)):
        if parents[j]:
            key, table = key + search.keys[1, j], table * (search.sizes[j] + 1)
    cells, counts = np.empty(0, np.uint32), np.empty(0, np.int32)
    for j in range(len(parents)):
        adding = j != child and not parents[j]
        too_large = adding and table * (search.sizes[j] + 1) > search.most_cells
        if too_large or search.required[child, j] or (adding and not search.allowed[child, j]):
            scores[j] = -np.inf
            continue
        wanted = key + search.keys[1, j] * (np.int64(adding) - np.int64(parents[j]))
        slot = wanted % len(search.cached_keys)
        if search.cached_keys[slot] != wanted:
            if not len(cells) and not parents[j]:
                cells, counts = _count(search, child, parents, np.int64(len(parents)))
            family = counts
            if parents[j]:
                family = _count(search, child, parents, j)[1]
            elif adding:
                family = _count_with(search, cells, counts, j)
            search.cached_keys[slot] = wanted
            search.cached_scores[slot] = bdeu(family, search.sizes[child], search.prior)
        scores[j] = search.cached_scores[slot]


@kernel
def _has_path(parents: Array, source: int, target: int) -> bool:
    """Whether a path of two edges or more leads from `source` to `target`."""
    seen, stack, top = np.zeros(len(parents), np.bool_), np.empty(len(parents), np.int64), 1
    stack[0] = target
    while top:
        top -= 1
        node = stack[top]
        for j in range(len(parents)):
            if parents[node, j] and not seen[j] and (node != target or j != source):
                if j == source:
                    return True
                seen[j], stack[top], top = True, j, top + 1
    return False


@kernel
def _climb(search: _Search, parents: Array, scores: Array) -> float:
    """Make the best addition, deletion or reversal until none helps; return the score."""
    n = len(parents)
    while True:
        best, child, parent, reverse = _MIN_GAIN, -1, -1, False
        for i in range(n):
            for j in range(n):
                gain = scores[i, j] - scores[i, i]
                if gain > best and (
                    parents[i, j] or not (parents[j, i] or _has_path(parents, i, j))
                ):
                    best, child, parent, reverse = gain + _MIN_GAIN, i, j, False
                gain += scores[j, i] - scores[j, j]
                if parents[i, j] and gain > best and not _has_path(parents, j, i):
                    best, child, parent, reverse = gain + _MIN_GAIN, i, j, True
        if child < 0:
            return float(sum([scores[i, i] for i in range(n)]))
        parents[child, parent] = not parents[child, parent]
        _score_neighbours(search, child, parents[child], scores[child])
        if reverse:
            parents[parent, child] = True
            _score_neighbours(search, parent, parents[parent], scores[parent])


@kernel
def _restart(search: _Search, parents: Array, scores: Array, draws: Array) -> None:
    """For each of `draws`: upset the edges around a node, climb, and keep what is better.

    Of the edges at the node and at its neighbours, each is reversed or deleted or left alone.
    """
    n, best = len(parents), _climb(search, parents, scores)
    for draw in draws:
        trial, trial_scores, centre, bits = parents.copy(), scores.copy(), draw % n, draw >> 17
        changed = np.zeros(n, np.bool_)
        for i in range(n):
            for j in range(n):
                near = parents[i, centre] or parents[centre, j] or centre in (i, j)
                if parents[i, j] and near and not search.required[i, j]:
                    bits = (bits * 1103515245 + 12345) % 2**31
                    if bits >> 28 < 6:
                        trial[i, j], changed[i] = False, True
                        fits = trial_scores[j, i] > -np.inf and not changed[j]
                        if bits >> 28 < 4 and fits and not _has_path(trial, j, i):
                            trial[j, i] = changed[j] = True
        for i in range(n):
            if changed[i]:
                _score_neighbours(search, i, trial[i], trial_scores[i])
        score = _climb(search, trial, trial_scores)
        if score > best - _MIN_GAIN:  # an equal score moves on along the plateau
            best = max(best, score)
            for i in range(n):
                for j in range(n):
                    parents[i, j], scores[i, j] = trial[i, j], trial_scores[i, j]


@kernel
def _prepare(states: Array, n_states: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The first fields of a search. A gap is a state only in a column that has one."""
    n, n_variables = states.shape
    data, rare_rows = np.empty((n_variables, n), np.uint32), np.empty((n_variables, n), np.uint32)
    sizes, modes, n_rare = n_states.copy(), np.zeros_like(n_states), np.zeros_like(n_states)
    for j in range(n_variables):
        first, lead = 1, 0
        for r in range(n):
            first = min(first, states[r, j])
        sizes[j] += 1 - first
        for r in range(n):  # the majority's state, if there is one; any state is correct
            data[j, r] = state = states[r, j] - first
            modes[j] = modes[j] if lead else state
            lead += 1 if state == modes[j] else -1
        for r in range(n):
            rare_rows[j, n_rare[j]] = r
            n_rare[j] += data[j, r] != modes[j]
    return data, sizes, modes, rare_rows, n_rare


def learn_structure(
    states: Array, n_states: Array, known: Constraints, prior: float, draws: Array
) -> Array:
    """The network of one user's rows, as a mask [effect, cause]. `draws` is from `draw_moves`."""
    n, most_cells = len(n_states), min(max(8 * len(states), 2048), 2**18)
    slots = min(16 * n**3 + 1, _CACHE_SLOTS * (1 + n // 16))
    settings = prior, most_cells, known.allowed, known.required, draws[-2:]
    cache = np.zeros(slots, np.int64), np.empty(slots)
    search = _Search._make((*_prepare(states, n_states), *settings, *cache))
    parents, scores = known.required.copy(), np.empty((n, n))
    for child in range(n):
        _score_neighbours(search, child, parents[child], scores[child])
    for moves in draws[:-2]:  # in rounds, between which Ctrl-C is seen
        _restart(search, parents, scores, moves[:_MOST_RESTARTS])
    return parents


def draw_moves(n_variables: int, seed: int) -> Array:
    """The random numbers of a search. All users get the same, so that batches do not matter."""
    return np.random.default_rng(seed).integers(
        1, 2**48, size=(_RESTARTS_A_VARIABLE + 2, n_variables)
    )
