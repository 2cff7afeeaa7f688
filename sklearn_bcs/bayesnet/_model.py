"""The one fitted form, and prediction from it.

A user's logits are a sum of rows of `table`, one for each term: the shared terms and the user's
own. A term picks its row by the states of a few columns, and may scale it by a column's score.
The logits fall into blocks, a block for each target in turn: for every combination of the
earlier targets, a softmax over this one. A user's prediction is a weighted mean over lenders.

Model 0 has no terms of its own; user u has model u. Row 0 of `table` is zero, for padding.
"""

from typing import NamedTuple

import numpy as np

from .._core import Array, check_limit, kernel, ranges
from .._core.exp import LOG2_E, exp2_double

# A term is [START, LENGTH, SCALED_BY (a column, or -1), column, stride, column, stride, ...].
START, LENGTH, SCALED_BY, PARTS = range(4)
_PAIR_CELLS = 4096  # logits worked on at once
MAX_TABLE_CELLS = 400_000_000


class Model(NamedTuple):
    """Every user's p(t | x). The arrays may have room to spare."""

    table: Array  # (rows, logits), float32
    used: Array  # [rows of the table in use]
    shared: Array  # (terms, fields), int32
    personal: Array  # (models, terms, fields), int32
    scores: Array  # (columns, states): the value of a numeric column's bin
    blocks: Array  # each block's number of classes
    lenders: Array  # (models, slots), int32
    weights: Array  # (models, slots), float32; slots in use come first


class Networks(NamedTuple):
    """Some users' terms, whose starts count from the top of their own table."""

    table: Array
    terms: Array  # (users, terms, fields)


def check_table(rows: float, width: int, share: float = 1.0) -> None:
    """Refuse a table that is too large, or a `share` of one that is heading for twice the limit."""
    cells, advice = rows * width, "Use fewer targets, categories or bins, or require fewer edges."
    cells = cells / share if cells > 2 * share * MAX_TABLE_CELLS else cells
    check_limit("table cells", cells, MAX_TABLE_CELLS, advice)


def make_term(
    start: int, columns: list[int], n_states: list[int], scaled_by: int = -1
) -> list[int]:
    """A term whose rows run over the columns' states, unknown included, the last fastest."""
    parts, length = [], 1
    for column, size in zip(columns[::-1], n_states[::-1], strict=True):
        parts += [column, length]
        length *= size + 1
    return [start, length, scaled_by, *parts]


def stack_terms(users: list[list[list[int]]]) -> Array:
    """Each user's terms in one array, padded with terms that add nothing."""
    fields = max((len(term) for terms in users for term in terms), default=PARTS)
    stacked = np.zeros((len(users), max(map(len, users)), fields), np.int32)
    for row, terms in zip(stacked, users, strict=True):
        for k, term in enumerate(terms):
            row[k, : len(term)] = term
    return stacked


def _padded(array: Array, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, array.dtype)
    common = tuple(slice(min(old, new)) for old, new in zip(array.shape, shape, strict=True))
    result[common] = array[common]
    return result


def resized(model: Model, shape: tuple[int, ...], spare_rows: int = 0) -> Model:
    """A copy with `personal` of this shape, and without the table rows that no term uses."""
    shared, personal = np.array(model.shared), _padded(model.personal, shape)
    starts = np.concatenate([shared[:, START], personal[..., START].ravel()])
    lengths = np.concatenate([shared[:, LENGTH], personal[..., LENGTH].ravel()])
    moved, used = np.cumsum(lengths) - lengths + 1, int(lengths.sum()) + 1
    table = np.zeros((used + spare_rows, model.table.shape[1]), np.float32)
    model.table.take(ranges(starts, lengths), axis=0, out=table[1:used], mode="clip")
    moved *= lengths > 0
    shared[:, START], personal[..., START] = (
        moved[: len(shared)],
        moved[len(shared) :].reshape(shape[:2]),
    )
    lending = (_padded(part, (shape[0], part.shape[1])) for part in (model.lenders, model.weights))
    return Model(
        table,
        np.array([used]),
        shared,
        personal,
        np.array(model.scores),
        np.array(model.blocks),
        *lending,
    )


def install(model: Model, users: Array, networks: Networks, headroom: float = 0.0) -> Model:
    """Give users new terms: in place if there is room, otherwise on a copy of everything.

    The table is only added to, so the model that was passed in stays valid at every step.
    """
    n_rows, needed = len(networks.table), (int(users.max()) + 1, *networks.terms.shape[1:])
    shape = tuple(np.maximum(needed, model.personal.shape))
    full = model.used[0] + n_rows > len(model.table)
    if full or shape != model.personal.shape or not model.table.flags.owndata:
        live = int(model.personal[..., LENGTH].sum() + model.shared[:, LENGTH].sum())
        check_table(live + n_rows, model.table.shape[1])
        grown = int(shape[0] * (1 + headroom * (shape[0] > len(model.personal))))
        model = resized(model, (grown, *shape[1:]), n_rows + int(headroom * live))
    start = int(model.used[0])
    model.table[start : start + n_rows] = networks.table
    model.used[0] += n_rows
    terms = _padded(networks.terms, (len(users), *model.personal.shape[1:]))
    terms[..., START] += start * (terms[..., LENGTH] > 0)
    model.personal[users] = terms
    return model


@kernel(reorder=True)
def _add_terms(
    model: Model, terms: Array, states: Array, rows: Array, owners: Array, logits: Array
) -> None:
    """Add to logits[i] the table rows that the terms of owners[i] pick for states[rows[i]]."""
    table, scores = model.table, model.scores
    for i in range(len(rows)):
        r, owner = np.uint64(rows[i]), np.uint64(owners[i])
        for t in range(terms.shape[1]):
            if terms[owner, t, LENGTH]:
                row, column = np.uint64(terms[owner, t, START]), terms[owner, t, SCALED_BY]
                for field in range(PARTS, terms.shape[2], 2):
                    state = states[r, np.uint64(terms[owner, t, field])]
                    row += np.uint64(terms[owner, t, field + 1] * state)
                factor = 1.0 if column < 0 else scores[column, states[r, column]]
                for k in range(table.shape[1]):
                    logits[i, k] += factor * table[row, k]


def shared_logits(model: Model, states: Array) -> Array:
    """The sum of the shared terms, as (rows, logits)."""
    logits, rows = np.zeros((len(states), model.table.shape[1])), np.arange(len(states))
    _add_terms(model, model.shared[None], states, rows, 0 * rows, logits)
    return logits


@kernel(reorder=True)
def _joint(model: Model, states: Array, base: Array, rows: Array, lenders: Array) -> Array:
    """p_u(t | x) as (joint classes, pairs), for pairs of a row and a lender u.

    With the pairs on the last axis, the exponentials and sums vectorise whatever the classes.
    """
    n, width = len(rows), base.shape[1]
    logits, work, top, total = np.empty((n, width)), np.empty((width, n)), np.empty(n), np.empty(n)
    for i in range(n):
        for k in range(width):
            logits[i, k] = base[np.uint64(rows[i]), k]
    _add_terms(model, model.personal, states, rows, lenders, logits)
    for k in range(width):
        for i in range(n):
            work[k, i] = LOG2_E * logits[i, k]
    start, previous, groups = 0, 0, 1
    for size in model.blocks:
        for group in range(groups):
            block = work[start + group * size : start + (group + 1) * size]
            earlier = work[previous + group]
            for i in range(n):
                top[i], total[i] = block[0, i], 0.0
            for k in range(1, size):
                for i in range(n):
                    top[i] = max(top[i], block[k, i])
            for k in range(size):
                for i in range(n):
                    block[k, i] = exp2_double(block[k, i] - top[i])
                    total[i] += block[k, i]
            for i in range(n):
                total[i] = (earlier[i] if start else 1.0) / total[i]
            for k in range(size):
                for i in range(n):
                    block[k, i] *= total[i]
        previous, start, groups = start, start + groups * size, groups * size
    return work[previous:]


@kernel(reorder=True)
def predict_joint(model: Model, states: Array, users: Array, base: Array, result: Array) -> None:
    """Set each row of `result` to Σ_u w_s(u) p_u(t | x), over the joint classes."""
    n_slots, r = model.weights.shape[1], 0
    room = _PAIR_CELLS // base.shape[1] + n_slots
    rows, lenders, weights = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    while r < len(users):
        n = 0
        while r < len(users) and n + n_slots <= room:
            first, total = n, 0.0
            while n - first < n_slots and model.weights[users[r], n - first] > 0:
                rows[n], lenders[n] = r, model.lenders[users[r], n - first]
                weights[n] = model.weights[users[r], n - first]
                n, total = n + 1, total + weights[n]
            for i in range(first, n):
                weights[i] /= total
            r += 1
        joint = _joint(model, states, base, rows[:n], lenders[:n])
        for i in range(n):
            row, fresh = np.uint64(rows[i]), i == 0 or rows[i] != rows[i - 1]
            for j in range(len(joint)):
                result[row, j] = weights[i] * joint[j, i] + (0.0 if fresh else result[row, j])


@kernel
def likelihoods(model: Model, states: Array, joint: Array, lenders: Array, base: Array) -> Array:
    """p_u(t | x) of each row's targets, as (rows, lenders). One row of `lenders` serves all."""
    n_rows, n_lenders = len(states), lenders.shape[1]
    result, step = np.empty((n_rows, n_lenders)), _PAIR_CELLS // (base.shape[1] * n_lenders) + 1
    for start in range(0, n_rows, step):
        n = min(step, n_rows - start)
        rows, owners = np.empty(n * n_lenders, np.int64), np.empty(n * n_lenders, np.int64)
        for r in range(n):
            own = min(start + r, len(lenders) - 1)
            for slot in range(n_lenders):
                rows[r * n_lenders + slot] = start + r
                owners[r * n_lenders + slot] = lenders[own, slot]
        found = _joint(model, states, base, rows, owners)
        for r in range(n):
            for slot in range(n_lenders):
                result[start + r, slot] = max(found[joint[start + r], r * n_lenders + slot], 1e-300)
    return result
