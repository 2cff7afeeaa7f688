"""Lay a regression's weights out as the rows of a look-up table."""

import numpy as np

from ..._core import Array
from ..network._inference import Views
from ..network._records import stacked
from ..network._terms import Lookups, Placement, check_table
from ._local import Term, Variables

_HUBER_LOGITS = 1.5
_FINEST = -1  # resolution: the states themselves


def _is_main_effect(term: Term) -> bool:
    """Whether a term is shared and of one variable. All of a variable's become one look-up."""
    return len(term.variables) == 1 and not term.personal


def choose_views(variables: Variables, n_context: int, terms: list[Term]) -> Views:
    """The coarse levels that some terms use."""
    parts = {part for term in terms if not _is_main_effect(term) for part in term.parts}
    coarse = sorted((v, k) for v, k in parts if k < len(variables.levels[v]) - 1)
    if not coarse:
        return Views.none(n_context)
    levels = stacked([variables.levels[v][k][None] for v, k in coarse]).astype(np.int32)
    return Views(n_context, [v for v, _ in coarse], [k for _, k in coarse], levels)


def _typical(weights: Array, shares: Array) -> Array:
    """Huber's mean along the last axis: a probability saturates, so a far weight counts less."""
    centre = weights @ shares
    for _ in range(3):
        centre += (weights - centre[..., None]).clip(-_HUBER_LOGITS, _HUBER_LOGITS) @ shares
    return np.asarray(centre)


def _by_level(variables: Variables, term: Term, weights: Array) -> Array:
    """A term's weights as (users or 1, *levels of each part, classes)."""
    shape = variables.shape(term)
    weights = weights.T.reshape(-1, *shape, len(weights)).copy()
    for axis, (v, k) in enumerate(term.parts, start=1):
        counts = np.bincount(variables.levels[v][k], variables.counts[v])
        # The unknown state keeps what it showed in training only among numbers. Among categories
        # it stands for every value never seen, and gets a typical row's weights.
        if counts[0] == 0 or not variables.numeric[v]:
            moved = np.moveaxis(weights, axis, -1)
            moved[..., 0] = _typical(moved, (counts / counts.sum()).astype(np.float32))
    return weights


def _by_state(variables: Variables, term: Term, values: Array) -> Array:
    """A main effect's weights as (1, states, classes). A slope is as well a look-up."""
    if term.parts:
        ((v, k),) = term.parts
        return values.take(variables.levels[v][k], axis=1)
    line = variables.scores[term.scaled_by, : variables.n_states[term.scaled_by] + 1]
    return np.asarray(values[:, None] * line[:, None])


def _by_block(values: Array, earlier: list[int], sizes: list[int]) -> Array:
    """Weights (users, rows, *earlier targets' states, classes) as (users, rows, a block's logits).

    `earlier` are those targets' blocks, and `sizes` the classes of each block up to this one.
    """
    for axis in range(2, 2 + len(earlier)):  # a target is never unknown
        values = np.delete(values, 0, axis)
    values = values.transpose(0, 1, *(2 + np.argsort(earlier)), -1)
    spread = [size if k in earlier else 1 for k, size in enumerate(sizes[:-1])]
    leading = values.shape[:2]
    values = values.reshape(*leading, *spread, sizes[-1])
    return np.broadcast_to(values, (*leading, *sizes)).reshape(*leading, -1)


def tabulate(
    variables: Variables,
    views: Views,
    targets: list[int],
    effects: list[dict[Term, Array]],
    n_users: int,
) -> Lookups:
    """Lay each target's weights out as table rows, one term for each set of context variables."""
    n_states = variables.n_states.tolist()
    sizes = [n_states[t] for t in targets]
    ends = np.cumsum(np.cumprod(sizes))
    n_states = n_states[: views.n_context] + views.levels.max(axis=1).tolist()
    placements: dict[tuple[int, ...], Placement] = {}
    placed = []
    length = 0
    for block, weights_of in enumerate(effects):
        for term, weights in weights_of.items():
            values = _by_level(variables, term, weights)
            if _is_main_effect(term):
                values = _by_state(variables, term, values)
                term = Term(((term.variables[0], _FINEST),))
            context = [views.numbers.get((v, k), v) for v, k in term.parts if v < views.n_context]
            earlier = [targets.index(v) for v, _ in term.parts[len(context) :]]
            key = (term.scaled_by, *context)
            if key not in placements:
                placements[key] = Placement.of(length, context, n_states, term.scaled_by)
                length += placements[key].length
            shape = (n_users, placements[key].length, *values.shape[1 + len(context) :])
            placed.append((placements[key], block, earlier, values.reshape(shape)))
    check_table(n_users * length, ends[-1])
    table = np.zeros((n_users, length, ends[-1]), np.float32)
    for placement, block, earlier, values in placed:
        logits = _by_block(values, earlier, sizes[: block + 1])
        rows = slice(placement.start, placement.start + placement.length)
        table[:, rows, ends[block] - logits.shape[2] : ends[block]] += logits
    table = table.reshape(-1, ends[-1])
    return Lookups.of(table, [list(placements.values())]).repeated(n_users, table)
