"""What can be said of each column without a graph: its rounding, its two values, its limits.

`columns` holds one variable a row, with NaN for a missing value.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array, check_limit, saved_as

MAX_VARIABLES = 2000
BLOCK_CELLS = 2**18  # as many as any step copies at a time
_SORTED_ROWS = 2048
LEAST_ROWS = 20  # in fewer, no shape or far cell stands out
SOME_ROWS = 1000  # enough for a first look
MANY_ROWS = 20_000  # with more, a test would reject every model of real measurements
CLEAR = 4.0  # standard errors that chance all but never reaches, even among many tests
_WORKABLE = 1e140  # the square of a value, or of its inverse, must stay finite
# An end of a column is a floor or a ceiling if it holds this share of the rows, and this many
# times the rows of the next value.
_HEAP_SHARE = 0.02
_HEAP_RATIO = 10


@saved_as("column_model")
class ColumnModel(NamedTuple):
    """Facts about each column, as arrays of shape (p,).

    Attributes
    ----------
    rounding : the deviation of the rounding noise that would explain the column's ties.
    two_valued : a mask of the columns that hold exactly two values.
    low, high : those two values; or a floor and a ceiling on which rows heap; or infinite.
    """

    rounding: Array
    two_valued: Array
    low: Array
    high: Array

    def subset(self, chosen: Array) -> ColumnModel:
        """The model of some of the columns."""
        return ColumnModel(*(field[chosen] for field in self))

    @property
    def midpoints(self) -> Array:
        """Of the two-valued columns; a hair too high, so that rounding decides no value's side."""
        low = self.low[self.two_valued]
        return np.asarray(low + (0.5 + 1e-9) * (self.high[self.two_valued] - low))

    def on_limit(self, columns: Array) -> Array:
        """A mask of the cells that lie on a floor or a ceiling."""
        at_end = (columns <= self.low[:, None]) | (columns >= self.high[:, None])
        return np.asarray(at_end & ~self.two_valued[:, None])


def check_columns(X: Array, names: list[str]) -> Array:
    """X with one variable a row, once it is known to have enough rows and a workable range.

    It may be a view of X: a large table is not worth a copy.
    """
    n, p = X.shape
    check_limit("columns", p, MAX_VARIABLES, "Select the variables that matter first.")
    if n <= p:
        raise ValueError(
            f"A causal graph needs more rows than columns, but X has {n} "
            f"{'sample' if n == 1 else 'samples'} and {p} columns."
        )
    columns = np.ascontiguousarray(X.T) if X.size <= BLOCK_CELLS else X.T
    largest = np.fmax(np.fmax.reduce(columns, axis=1), -np.fmin.reduce(columns, axis=1))
    for i in np.flatnonzero((largest > _WORKABLE) | ((largest > 0) & (largest < 1 / _WORKABLE))):
        raise ValueError(f"Column {names[i]!r} has values near {largest[i]:.0e}: rescale it.")
    return columns


def some_rows(n_rows: int, most: int) -> Array | slice:
    """An index of at most `most` rows from all over a table, at no fixed period."""
    if n_rows <= most:
        return slice(None)
    edges = np.arange(most + 1) * n_rows // most
    golden_fractions = np.arange(most) * (np.sqrt(5) - 1) / 2 % 1
    return np.asarray(edges[:-1] + (golden_fractions * np.diff(edges)).astype(int))


class Sorted(NamedTuple):
    """Some of the rows, each column in order with its NaN last; and how many values each has."""

    values: Array
    counts: Array


def sorted_rows(columns: Array) -> Sorted:
    """Enough of the rows to measure ties and quantiles, in order."""
    ordered = np.array(columns[:, some_rows(columns.shape[1], _SORTED_ROWS)], order="C")
    ordered.sort(axis=1)
    counts = np.full(len(ordered), ordered.shape[1])
    for i in np.flatnonzero(np.isnan(ordered[:, -1])):
        counts[i] = ordered[i].searchsorted(np.nan)
    return Sorted(ordered, counts)


def standard_scores(columns: Array, rows: Array | slice = slice(None)) -> Array:
    """Some rows, with each column at mean 0 and variance 1; 0 for a missing value or a constant."""
    scores = np.zeros(columns[:, rows].shape)
    for score, column in zip(scores, columns, strict=True):
        values = column[column == column]
        if len(values) and np.ptp(values):
            score[:] = np.nan_to_num((column[rows] - values.mean()) / values.std())
    return scores


def _run_starts(ordered: Array) -> Array:
    """Where each run of equal values starts, and where the last one ends."""
    return np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))


def _rounding(ordered: Array) -> float:
    """Tied rows are taken to stand for the interval that as many of their neighbours cover.

    Without this floor a density could put infinite likelihood on a repeated value.
    """
    n = len(ordered)
    bounds = _run_starts(ordered)
    starts = bounds[:-1]
    stops = bounds[1:]
    runs = stops - starts
    below = ordered[np.maximum(starts - (runs + 1) // 2, 0)]
    above = ordered[np.minimum(stops + (runs - 1) // 2, n - 1)]
    sides = np.maximum(2 - (starts == 0) - (stops == n), 1)
    width = (runs - 1) @ ((above - below) / sides) / n
    return float(width / np.sqrt(12))  # the deviation of uniform noise


def has_two_values(column: Array) -> bool:
    """Whether a column holds exactly two values, apart from missing ones."""
    first = column[:8]  # these settle it for nearly every continuous column
    if len(set(first[first == first].tolist())) > 2:
        return False
    low = np.fmin.reduce(column)
    high = np.fmax.reduce(column)
    return bool(low < high and not ((low < column) & (column < high)).any())


def _limits(ordered: Array) -> tuple[float, float]:
    """The floor and the ceiling on which rows heap, or infinity."""
    runs = np.diff(_run_starts(ordered))
    if len(runs) < 2:
        return -np.inf, np.inf
    is_heap = runs[[0, -1]] > _HEAP_RATIO * runs[[1, -2]] + _HEAP_SHARE * len(ordered)
    return (ordered[0] if is_heap[0] else -np.inf, ordered[-1] if is_heap[1] else np.inf)


def describe_columns(columns: Array, some: Sorted | None = None) -> ColumnModel:
    """Find each column's rounding noise, and its two values or its limits.

    `some` are their `sorted_rows`, if those are at hand.
    """
    p = len(columns)
    rounding = np.zeros(p)
    two_valued = np.zeros(p, bool)
    low = np.full(p, -np.inf)
    high = np.full(p, np.inf)
    values, counts = some or sorted_rows(columns)
    for i in np.flatnonzero((values[:, 1:] == values[:, :-1]).any(axis=1)).tolist():
        ordered = values[i, : counts[i]]
        rounding[i] = _rounding(ordered)
        two_valued[i] = has_two_values(columns[i])
        low[i], high[i] = _limits(ordered)
        if two_valued[i]:
            low[i], high[i] = np.fmin.reduce(columns[i]), np.fmax.reduce(columns[i])
    return ColumnModel(rounding, two_valued, low, high)
