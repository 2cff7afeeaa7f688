"""The one fitted form, and prediction from it.

A user's logits are a sum of rows of `table`, one for each term: the shared terms and the user's
own. A term picks its row by the states of a few columns, and may scale it by a column's score.
The logits fall into blocks, a block for each target in turn: for every combination of the
earlier targets, a softmax over this one. A user's prediction is a weighted mean over lenders.

Model 0 has no terms of its own; user u has model u. Row 0 of `table` is zero, for padding.
"""

from typing import NamedTuple

import numpy as np

from .._base import Array
from .._exp import LOG2_E, exp2_double
from .._jit import kernel
from .._validation import check_limit

# A term is [START, LENGTH, SCALED_BY (a column, or -1), column, stride, column, stride, ...].
START, LENGTH, SCALED_BY, PARTS = range(4)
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


def check_table(rows: float, width: int) -> None:
    """Refuse a table that is too large, before it is built."""
    advice = "Use fewer targets, categories or bins, or require fewer edges."
    check_limit("table cells", rows * width, MAX_TABLE_CELLS, advice)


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
    sources = np.repeat(starts - moved, lengths) + np.arange(1, used)
    model.table.take(sources, axis=0, out=table[1:used], mode="clip")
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


@kernel(inline=True)
def _look_up(terms: Array, t: int, states: Array, r: int, scores: Array) -> tuple[int, float]:
    """The table row that term t picks for row r, and what it is multiplied by."""
    row, column = np.int64(terms[t, START]), terms[t, SCALED_BY]
    for field in range(PARTS, terms.shape[1], 2):
        row += terms[t, field + 1] * states[r, terms[t, field]]
    return row, 1.0 if column < 0 else scores[column, states[r, column]]


@kernel(reorder=True, inline=True)
def _add_terms(
    model: Model, terms: Array, first: int, count: int, states: Array, r: int, logits: Array
) -> None:
    for t in range(first, first + count):
        if terms[t, LENGTH]:
            row, factor = _look_up(terms, t, states, r, model.scores)
            for k in range(len(logits)):
                logits[k] += factor * model.table[row, k]


@kernel(reorder=True)
def shared_logits(model: Model, states: Array) -> Array:
    """The sum of the shared terms, as (rows, logits)."""
    logits = np.zeros((len(states), model.table.shape[1]))
    for r in range(len(states)):
        _add_terms(model, model.shared, 0, len(model.shared), states, r, logits[r])
    return logits


@kernel(reorder=True)
def _joint(model: Model, states: Array, r: int, base: Array, lenders: Array, work: Array) -> int:
    """p_u(t | x) of row r for each lender u, left in the returned row of `work` and below.

    `work` has a column for each lender, so the exponentials and sums vectorise across them.
    """
    n, (_, count, fields), width = len(lenders), model.personal.shape, len(base)
    terms, logits = model.personal.reshape(len(model.personal) * count, fields), np.empty(width)
    for slot in range(n):
        for k in range(width):
            logits[k] = base[k]
        _add_terms(model, terms, lenders[slot] * count, count, states, r, logits)
        for k in range(width):
            work[k, slot] = logits[k]
    start, previous, groups, scratch = 0, 0, 1, width
    for size in model.blocks:
        for group in range(groups):
            first = start + group * size
            for slot in range(n):
                work[scratch, slot], work[scratch + 1, slot] = work[first, slot], 0.0
            for k in range(first + 1, first + size):
                for slot in range(n):
                    work[scratch, slot] = max(work[scratch, slot], work[k, slot])
            for k in range(first, first + size):
                for slot in range(n):
                    work[k, slot] = exp2_double(LOG2_E * (work[k, slot] - work[scratch, slot]))
                    work[scratch + 1, slot] += work[k, slot]
            for slot in range(n):
                earlier = work[previous + group, slot] if start else 1.0
                work[scratch, slot] = earlier / work[scratch + 1, slot]
            for k in range(first, first + size):
                for slot in range(n):
                    work[k, slot] *= work[scratch, slot]
        previous, start, groups = start, start + groups * size, groups * size
    return previous


@kernel(reorder=True)
def predict_joint(model: Model, states: Array, users: Array, base: Array) -> Array:
    """Σ_u w_s(u) p_u(t | x) for each row, as (rows, joint classes)."""
    n_joint = 1
    for size in model.blocks:
        n_joint *= size
    result, work = (
        np.empty((len(states), n_joint)),
        np.empty((base.shape[1] + 2, model.lenders.shape[1])),
    )
    for r, user in enumerate(users):
        n, total = 0, 0.0
        while n < model.weights.shape[1] and model.weights[user, n] > 0:
            n, total = n + 1, total + model.weights[user, n]
        first = _joint(model, states, r, base[r], model.lenders[user, :n], work)
        for j in range(n_joint):
            mean = 0.0
            for slot in range(n):
                mean += model.weights[user, slot] * work[first + j, slot]
            result[r, j] = mean / total
    return result


@kernel(reorder=True)
def likelihoods(model: Model, states: Array, joint: Array, lenders: Array, base: Array) -> Array:
    """p_u(t | x) of each row's own targets, as (rows, lenders); `lenders` has a row or one a row."""
    result, work = (
        np.empty((len(states), lenders.shape[1])),
        np.empty((base.shape[1] + 2, lenders.shape[1])),
    )
    for r in range(len(states)):
        first = _joint(model, states, r, base[r], lenders[r % len(lenders)], work)
        for slot in range(lenders.shape[1]):
            result[r, slot] = max(work[first + joint[r], slot], 1e-300)
    return result
