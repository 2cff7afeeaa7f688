"""Cells that may be bad, and the evidence that they are.

A far cell is only a suspect: a control group's 0, a large order and a long tail look the same. If
another column follows a column's far cells, they are real. If none does, the search for a graph
goes without them, which costs little. Weights and means get them back, unless they are spelled as
codes for "missing", or the column's effects ignore them.

`columns` holds one variable a row, with NaN for a missing value. Nothing here writes to it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._core import Array
from ..._tables import suspected_codes
from ._columns import CLEAR, LEAST_ROWS, Sorted, has_two_values, sorted_rows, standard_scores
from ._context import Context

# Distances, in robust deviations on a cell's own side of the median. Skewed and heavy-tailed noise
# seldom reaches the first. Where many cells pass the second, those would still add false edges.
_FAR = 8.0
_UNUSUAL = 4.0
_MANY = 0.4  # the variance that unusual cells add, each counted as at most far, if they are many
_HARMLESS = 4.0  # far cells whose squares sum to under this many √rows cannot feign an edge
_ABSURD = 1e9  # no reading is this far out, both in deviations and as written; a fill of 1e30 is
_LEVELS = np.array([0.05, 0.15, 0.5, 0.85, 0.95])
_LONGEST_TAIL = 3.0  # the most by which a tail may widen the deviation that the body shows
_IGNORED = 4.0  # nats by which a column's effects must speak against its far cells
_REMOTE = 100.0  # deviations, which a long tail hardly reaches
_SKEWED = 0.15  # Kelly's skewness; 0.43 for an exponential variable
_CLOSE = 0.25  # the precision with which effects show a cause that they follow closely


class Cells(NamedTuple):
    """Some cells of one variable."""

    variable: int
    rows: Array


def masked(columns: Array, cells: Iterable[Cells]) -> Array:
    """`columns` with NaN in these cells; a copy, if there are any."""
    cells = list(cells)
    result = np.array(columns, order="C") if cells else columns
    for variable, rows in cells:
        result[variable, rows] = np.nan
    return result


def _centres_and_spreads(ordered: Array, counts: Array) -> tuple[Array, Array]:
    """Medians (p,), and deviations (2, p) below and above them that bad cells hardly widen."""
    last = np.maximum(counts - 1, 0)
    places = np.outer(_LEVELS, last)
    variables = np.arange(len(ordered))
    ends = [ordered[variables, rounded(places).astype(int)] for rounded in (np.floor, np.ceil)]
    quantiles = (ends[0] + ends[1]) / 2
    centres = quantiles[2]
    body = (quantiles[3] - quantiles[1]) / (2 * ndtri(_LEVELS[3]))
    tails = np.abs(quantiles[::4] - centres) / ndtri(_LEVELS[4])
    spreads = np.minimum(np.maximum(tails, body), _LONGEST_TAIL * body)
    for i in np.flatnonzero(body == 0):  # mostly one value: the others show the column's unit
        distances = np.abs(ordered[i, : counts[i]] - centres[i])
        spreads[:, i] = np.median(distances[distances > 0]) if distances.any() else np.inf
    return centres, spreads


def _is_nines(value: float) -> bool:
    """Whether a value is spelled as codes for "missing" are: 97, -999, 9998 or 999.9."""
    if abs(value) < 97:
        return False
    digits = f"{abs(value):.7g}".replace(".", "")
    return digits[:-1].strip("9") == "" and digits[-1] in "789"


def _nines_at_end(column: Array, end: float) -> Array:
    """The rows that hold such values at an `end`, if all others lie less than half as far out."""
    rows = np.flatnonzero(column / end > 0.5)
    is_spelled = all(map(_is_nines, np.unique(column[rows]).tolist()))
    return rows if is_spelled and 0 < len(rows) < np.count_nonzero(column == column) else rows[:0]


def _witnesses(columns: Array, hidden: list[Cells], cells: list[Cells]) -> list[Array]:
    """For each of `cells`, the standard scores of the other columns in those rows."""
    if not cells:
        return []
    scores = standard_scores(masked(columns, hidden), np.concatenate([rows for _, rows in cells]))
    parts = np.split(scores, np.cumsum([len(rows) for _, rows in cells[:-1]], dtype=int), axis=1)
    return [np.delete(part, i, axis=0) for part, (i, _) in zip(parts, cells, strict=True)]


def _is_followed(others: Array, distances: Array) -> bool:
    """Whether one of some cells' witnesses moves with their distances."""
    # A row that is far out in most columns may be garbled, and says nothing of any two.
    is_telling = (np.abs(others) > _UNUSUAL).sum(axis=0) <= max(len(others) / 2, 1)
    if is_telling.mean() <= 0.5:
        return False
    others = others[:, is_telling]
    direction = distances[is_telling] / np.linalg.norm(distances[is_telling])
    along = others @ direction
    left = (np.square(others).sum(axis=1) - along**2) / max(len(direction) - 1, 1)
    return bool((along**2 > CLEAR**2 * np.maximum(left, 1)).any())


def _heaps(columns: Array, ordered: Array, counts: Array) -> Iterator[tuple[Cells, bool]]:
    """Values at the columns' ends that lie apart from the rest, and whether they are nines."""
    ends = np.fmin.reduce(columns, axis=1).tolist(), np.fmax.reduce(columns, axis=1).tolist()
    variables = np.arange(len(columns))
    second_last = ordered[variables, counts - 2]
    is_tied = (ordered[:, 0] == ordered[:, 1]) | (second_last == ordered[variables, counts - 1])
    for i, (low, high) in enumerate(zip(*ends, strict=True)):
        column = columns[i]
        spelled = [low < 0 and _is_nines(low), high > 0 and _is_nines(high)]
        if not (is_tied[i] or any(spelled)) or has_two_values(column):
            continue
        limits = suspected_codes(ordered[i, : counts[i]])
        for sign, end, limit, is_spelled in zip((-1, 1), (low, high), limits, spelled, strict=True):
            if is_spelled and len(rows := _nines_at_end(column, end)):
                yield Cells(i, rows), True
            elif np.isfinite(limit):
                yield Cells(i, np.flatnonzero(sign * column >= sign * limit)), False


def find_codes(columns: Array, some: Sorted | None = None) -> tuple[list[Cells], list[Cells]]:
    """The cells that are codes for "missing", and the repeated values that are only suspects.

    `some` are the columns' `sorted_rows`, if those are at hand.
    """
    codes: list[Cells] = []
    suspects: list[Cells] = []
    if columns.shape[1] < LEAST_ROWS:
        return codes, suspects
    heaps = list(_heaps(columns, *(some or sorted_rows(columns))))
    heaped = [cells for cells, _ in heaps]
    for (cells, is_spelled), others in zip(heaps, _witnesses(columns, heaped, heaped), strict=True):
        values = np.unique(columns[cells.variable, cells.rows])
        # 99 and 999 are prices too. A lone 99 is so often one that its spelling is no evidence.
        is_fill = np.abs(values).min() > _ABSURD * (1 + abs(np.nanmedian(columns[cells.variable])))
        if is_fill or (is_spelled and not 0 < values[0] < 1000):
            codes.append(cells)
        elif not _is_followed(others, np.ones(len(cells.rows))):
            is_code = is_spelled and (values[0] > 100 or len(values) > 1)
            (codes if is_code else suspects).append(cells)
    return codes, suspects


def find_far_cells(columns: Array, some: Sorted | None = None) -> tuple[list[Cells], list[Cells]]:
    """The cells that are absurdly far, and the far ones that no other column follows."""
    n = columns.shape[1]
    ordered, counts = some or sorted_rows(columns)
    centres, spreads = _centres_and_spreads(ordered, counts)
    low, high = centres + _UNUSUAL * spreads * [[-1], [1]]
    is_unusual = (columns < low[:, None]) | (columns > high[:, None])
    variables, rows = np.divmod(np.flatnonzero(is_unusual), n)
    deviations = columns[variables, rows] - centres[variables]
    distances = np.abs(deviations) / spreads[(deviations > 0).astype(int), variables]
    added = np.bincount(variables, np.minimum(distances, _FAR) ** 2, len(columns))
    is_far = (distances > _FAR) | (added > _MANY * n)[variables]
    harm = np.bincount(variables, is_far * np.minimum(distances, _ABSURD) ** 2, len(columns))
    absurd = []
    far = []
    for i in np.flatnonzero((harm > _HARMLESS * np.sqrt(n)) & (counts >= LEAST_ROWS)).tolist():
        if has_two_values(columns[i]):
            continue
        is_own = is_far & (variables == i)
        is_absurd = is_own & (np.minimum(distances, np.abs(deviations)) > _ABSURD)
        if is_absurd.any():
            absurd.append(Cells(i, rows[is_absurd]))
        if (is_own := is_own & ~is_absurd).any():
            far.append((Cells(i, rows[is_own]), deviations[is_own]))
    tried = zip(far, _witnesses(columns, absurd, [cells for cells, _ in far]), strict=True)
    return absurd, [cells for (cells, away), others in tried if not _is_followed(others, away)]


def find_suspects(
    columns: Array, context: Context, levels: Array, some: Sorted | None = None
) -> tuple[list[Cells], list[Cells]]:
    """The codes, and the suspects. A cell is far by the standard of its own context."""
    codes, heaps = find_codes(columns, some)
    readings = masked(columns, codes + heaps)
    if context.columns:
        readings = context.less_medians(readings, levels)
    absurd, far = find_far_cells(readings, some if readings is columns else None)
    return _by_variable(codes + absurd), _by_variable(heaps + far)


def _by_variable(found: list[Cells]) -> list[Cells]:
    merged: dict[int, Array] = {}
    for variable, rows in found:
        merged[variable] = np.union1d(merged.get(variable, rows), rows)
    return [Cells(*cells) for cells in merged.items()]


def is_no_tail(scores: Array, rows: Array, information: Array) -> Array:
    """A mask of the far cells, at these `rows` of a standardised column, that no tail explains.

    They are remote; or the column is not skewed their way, and has effects that follow it closely.
    """
    low, middle, high = np.nanquantile(scores, [0.1, 0.5, 0.9])
    sides = np.sign(scores[rows])
    is_skewed = sides * (high + low - 2 * middle) >= _SKEWED * (high - low)
    return np.asarray((np.abs(scores[rows]) > _REMOTE) | (~is_skewed & (information > _CLOSE)))


def ignored_cells(distances: Array, implied: Array, information: Array) -> Array:
    """The places, among one variable's far cells, of those that its effects ignore.

    `distances` are the cells' standardised values, and `implied` are the values that the effects
    point to, with precision `information`. A real cell moves them at least as a logarithm would,
    and a bad one not at all. On each side, the cells beyond the likeliest cut are bad.
    """
    least = 2 * np.log(np.maximum(np.abs(distances), 1))
    response = np.clip(np.sign(distances) * implied, -least, 2 * least)
    nats = least * (least / 2 - response) * information / (1 + information)
    found = [np.empty(0, np.int64)]
    for sign in (-1, 1):
        side = np.flatnonzero(sign * distances > 0)
        side = side[np.argsort(-sign * distances[side])]
        is_cut = np.diff(distances[side], append=0) != 0  # equal cells go together
        evidence = np.cumsum(nats[side]) * is_cut
        if evidence.max(initial=0) > _IGNORED:
            found.append(side[: evidence.argmax() + 1])
    return np.sort(np.concatenate(found))
