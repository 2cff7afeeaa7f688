"""Each column's values as bins, and the codes that stand for a missing number."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel, saved_as
from .._rows import Rows

SENTINEL_TOLERANCE = 1e-6  # so that a code is still itself after a trip through float32
MOST_BINS = 255
_FEWEST_BINS = 16
_ROWS_FOR_A_BIN = 16
_MOST_NUMERIC_COLUMNS = 96  # that get bins; wide data is for the trees
_SPARE_CATEGORIES = 16  # at least; and half as many as are known
_SENTINEL_ROWS = 3  # a code is repeated
_SENTINEL_GAP = 2.0  # interquartile ranges between a code and the nearest other value
_SENTINEL_RIVALS = 8  # distinct values that the rest must have, or it is one level among few


@saved_as("song.bins")
class Bins(NamedTuple):
    """The bins of some columns, numbered on from one column to the next.

    A column's first bin is for missing values. A categorical column then has one for unknown
    categories, one for each category, and some to spare for those that a stream will bring.

    Attributes
    ----------
    sentinels : float64 of shape (all columns,)
        The value, such as -999, that is read as missing; or NaN.
    columns : int64 of shape (binned columns,)
    is_categorical : bool of shape (binned columns,)
    starts : int64 of shape (binned columns + 1,)
        Each column's first bin, and then the number of bins.
    floors : float64 of shape (bins,)
        A number is in the last of its column's bins whose floor is below it.
    """

    sentinels: Array
    columns: Array
    is_categorical: Array
    starts: Array
    floors: Array

    @classmethod
    def of(cls, sentinels: Array, edges: dict[int, Array], n_categories: dict[int, int]) -> "Bins":
        """From the edges between each numeric column's bins, and each other column's categories."""
        floors = {j: np.concatenate([[-np.inf, -np.inf], edges[j]]) for j in edges}
        for j, n in n_categories.items():
            floors[j] = np.zeros(2 + n + max(_SPARE_CATEGORIES, n // 2))
        return cls(
            sentinels=sentinels,
            columns=np.array(list(floors), np.int64),
            is_categorical=np.array([j in n_categories for j in floors], bool),
            starts=np.cumsum([0, *map(len, floors.values())]),
            floors=np.concatenate([np.empty(0), *floors.values()]),
        )

    def locate(self, values: Array) -> Array:
        """The bin of each row in each binned column."""
        cells = np.empty((len(values), len(self.columns)), np.int32)
        find_bins(values, self, cells)
        return cells

    def cleaned(self, values: Array) -> Array:
        """The values with NaN for each code."""
        if np.isnan(self.sentinels).all():
            return values
        with np.errstate(over="ignore"):
            is_code = np.abs(values - self.sentinels) <= SENTINEL_TOLERANCE * np.abs(self.sentinels)
        return np.where(is_code, np.nan, values)


@kernel(inline=True, allocates=False)
def is_absent(value: float, sentinel: float) -> bool:
    """Whether a value is missing, or a code for that."""
    return bool((value != value) | (abs(value - sentinel) <= SENTINEL_TOLERANCE * abs(sentinel)))


@kernel(allocates=False)
def find_bins(values: Array, bins: Bins, cells: Array) -> None:
    """Fill `cells` for `Bins.locate`."""
    for c in range(len(bins.columns)):
        j = bins.columns[c]
        start = bins.starts[c]
        n_bins = bins.starts[c + 1] - start - 1
        for r in range(len(values)):
            value = values[r, j]
            found = start + 1
            if is_absent(value, bins.sentinels[j]):
                found = start
            elif bins.is_categorical[c]:
                found += int(value) if 0 <= value < n_bins else 0
            else:
                n_left = n_bins
                while n_left > 1:
                    half = n_left >> 1
                    # Bisection by the sign bit, since a comparison would compile to a branch.
                    gap = np.float64(bins.floors[np.uint64(found + half)] - value)
                    found += half & (gap.view(np.int64) >> 63)
                    n_left -= half
            cells[r, c] = found


def _sentinel(ordered: Array) -> float:
    """The lowest or highest of sorted values, if it is repeated and lies far from all others."""
    n_low = np.searchsorted(ordered, ordered[0], "right")
    n_high = len(ordered) - np.searchsorted(ordered, ordered[-1])
    for code, rest in ((ordered[0], ordered[n_low:]), (ordered[-1], ordered[:-n_high])):
        if len(ordered) - len(rest) < _SENTINEL_ROWS or len(rest) < _SENTINEL_RIVALS:
            continue
        gap = max(rest[0] - code, code - rest[-1])
        spread = rest[3 * len(rest) // 4] - rest[len(rest) // 4]
        if gap > _SENTINEL_GAP * spread > 0 and np.count_nonzero(np.diff(rest)) >= _SENTINEL_RIVALS:
            return float(code)
    return np.nan


def _edges(ordered: Array) -> Array:
    """Between the distinct values, or if they are too many, between some at even ranks."""
    steps = np.flatnonzero(ordered[1:] != ordered[:-1])
    most = min(max(len(ordered) // _ROWS_FOR_A_BIN, _FEWEST_BINS), MOST_BINS) - 1
    if len(steps) > most:
        # Half by rows and half by distinct values, so that a heap of zeros does not take them all.
        ranks = steps / len(ordered) + np.arange(len(steps)) / len(steps)
        groups = (ranks * (most / 2)).astype(np.int64)
        steps = steps[1:][groups[1:] != groups[:-1]]
    return np.asarray(ordered[steps] / 2 + ordered[steps + 1] / 2 + 0.0)  # never -0


def class_separation(z: Array, labels: Array) -> Array:
    """The share of each column's variance that lies between the classes, beyond chance."""
    counts = np.bincount(labels)
    centred = z - z.mean(axis=0)
    sums = (labels == np.flatnonzero(counts)[:, None]).astype(z.dtype) @ centred
    between = (1 / counts[counts > 0]) @ sums**2
    total = np.einsum("ij,ij->j", centred, centred)
    return np.asarray(between / (total + 1e-12) - (len(sums) - 1) / len(z))


@np.errstate(over="ignore", invalid="ignore")
def learn_bins(sample: Rows, n_categories: dict[int, int]) -> Bins:
    """Bins for every categorical column, and for the numeric ones that tell the most."""
    values = sample.values
    numeric = np.array([j for j in range(values.shape[1]) if j not in n_categories], np.int64)
    if len(numeric) > _MOST_NUMERIC_COLUMNS:
        few = slice(2**21 // len(numeric) + 256)
        tamed = np.arcsinh(np.nan_to_num(values[few][:, numeric]))
        separation = class_separation(tamed, sample.labels[few])
        numeric = np.sort(numeric[np.argsort(-separation)[:_MOST_NUMERIC_COLUMNS]])
    sentinels = np.full(values.shape[1], np.nan)
    edges = {}
    for j, ordered in zip(numeric.tolist(), np.sort(values.T[numeric]), strict=True):
        ordered = ordered[: np.searchsorted(ordered, np.inf)]  # missing values sort last
        if len(ordered):
            sentinels[j] = _sentinel(ordered)
        edges[j] = _edges(ordered[ordered != sentinels[j]])
    return Bins.of(sentinels, edges, n_categories)
