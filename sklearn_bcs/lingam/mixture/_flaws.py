"""The cells and rows that the search for classes leaves out."""

import numpy as np

from ..._core import Array
from ..preprocessing._bad_cells import learn_screen
from ..preprocessing._columns import ColumnModel, some_rows
from ._problem import min_class_size

_TIGHT = 0.25  # far values are a group if their quartiles are this share of their distance apart
# A value is a default if it holds this share of the rows, and this many times any other's.
_HEAP_SHARE = 0.02
_HEAP_RATIO = 4
_COPIES_BY_CHANCE = 0.1  # the expected copies of a row, above which copies are taken to be real
_FEW_INCOMPLETE = 0.05  # a share of rows that is not worth the slower steps of EM that they need
# More rows would show only classes that are too slight to matter. A class needs this many times
# its fewest rows too.
_MOST_ROWS = 20_000
_MOST_TIMES_FEWEST = 20


def _is_group(values: Array, centre: float, least: int) -> bool:
    """Whether far values are many, distinct and close together, as a small class's are."""
    if len(np.unique(values)) < least:
        return False
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return bool(high - low < _TIGHT * abs(middle - centre))


def without_bad_cells(columns: Array) -> Array:
    """The columns with NaN for codes such as -999 and for wild readings."""
    screen = learn_screen(columns)
    bad = screen.bad_cells(columns)
    wrong = screen.implausible(columns, bad)
    for i in np.flatnonzero(wrong.any(axis=1)):
        if _is_group(columns[i, bad[i]], screen.centre[i], min_class_size(len(columns))):
            wrong[i] = False
    return np.where(wrong, np.nan, columns)


def without_defaults(columns: Array, kinds: ColumnModel) -> Array:
    """With NaN for a value inside a column's range that is far commoner than any other.

    It is mostly a stand-in for "unknown", such as 0 or the mean, and its rows would be a class.
    """
    columns = columns.copy()
    for i in np.flatnonzero((kinds.rounding > 0) & ~kinds.two_valued):
        values, counts = np.unique(columns[i, ~np.isnan(columns[i])], return_counts=True)
        second, first = np.argsort(counts)[-2:]
        is_heap = counts[first] > _HEAP_RATIO * counts[second] + _HEAP_SHARE * counts.sum()
        if is_heap and 0 < first < len(values) - 1:
            columns[i, columns[i] == values[first]] = np.nan
    return columns


def _first_copies(columns: Array) -> Array:
    """The rows that repeat no earlier one; all, if the columns are coarse enough to repeat."""
    p, n = columns.shape
    if len(np.unique(columns[0])) == n:
        return np.arange(n)
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    keys = np.dot(np.random.default_rng(0).integers(2**62, size=p), codes)
    first = np.sort(np.unique(keys, return_index=True)[1])
    shares = (np.bincount(column[first]) / len(first) for column in codes)
    by_chance = len(first) * np.prod([share @ share for share in shares])
    return np.arange(n) if by_chance > _COPIES_BY_CHANCE else first


def searched_rows(columns: Array, least: int) -> Array:
    """The rows to search, which are at least `least`. The others get their classes afterwards.

    A copy of a row is no new evidence, and many copies of one would be a class of their own.
    """
    n = columns.shape[1]
    sampled = np.arange(n)[some_rows(n, max(_MOST_ROWS, _MOST_TIMES_FEWEST * least))]
    rows = sampled[_first_copies(columns[:, sampled])]
    n_missing = np.isnan(columns[:, rows]).sum(axis=0)
    if np.mean(n_missing > 0) <= _FEW_INCOMPLETE:
        rows = rows[n_missing == 0]
    return rows if len(rows) >= least else sampled
