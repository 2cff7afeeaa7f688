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
from ._context import less_medians

# Distances, in robust deviations on a cell's own side of the median. Skewed and heavy-tailed noise
# seldom reaches the first. Where many cells pass the second, those would still add false edges.
_FAR = 8.0
_UNUSUAL = 4.0
_MANY = 0.4  # the variance that unusual cells add, each counted as at most far, if they are many
_HARMLESS = 4.0  # far cells whose squares sum to under this many √rows cannot feign an edge
_ABSURD = 1e9  # no reading is this far out, both in deviations and as written; a fill of 1e30 is
_LEVELS = np.array([0.05, 0.15, 0.5, 0.85, 0.95])
_LONGEST_TAIL = 3.0  # the most by which a tail may widen the deviation that the body shows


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


def _find_far_cells(columns: Array, some: Sorted | None) -> tuple[list[Cells], list[Cells]]:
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
    columns: Array, levels: Array | None = None, some: Sorted | None = None
) -> tuple[list[Cells], list[Cells]]:
    """The codes, and the suspects. A cell is far by the standard of its own context's `levels`."""
    codes, heaps = find_codes(columns, some)
    readings = masked(columns, codes + heaps)
    if levels is not None and levels.size:
        readings = less_medians(readings, levels)
    absurd, far = _find_far_cells(readings, some if readings is columns else None)
    return by_variable(codes + absurd), by_variable(heaps + far)


def by_variable(found: list[Cells]) -> list[Cells]:
    """With all of a variable's cells together."""
    merged: dict[int, Array] = {}
    for variable, rows in found:
        merged[variable] = np.union1d(merged.get(variable, rows), rows)
    return [Cells(*cells) for cells in merged.items()]
