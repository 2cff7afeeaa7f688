"""Each column's values as bins, and pairs of columns as the cells of a small grid."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel, saved_as
from ..._tables import Binning, find_states, quantile_edges, suspected_codes
from .._rows import Rows

_CODE_TOLERANCE = 1e-6  # so that a code is still itself after a trip through float32
_BIN_BOUNDS = 16, 255
_ROWS_FOR_A_BIN = 16
_MOST_NUMERIC_COLUMNS = 96  # that get bins; wide data is for the trees
_SPARE_CATEGORIES = 16  # at least; and half as many as are known
GRID = 8  # groups of a column's bins, in a pair


@saved_as("song.bins")
class Bins(NamedTuple):
    """The terms of the additive model: some columns, and then pairs of them.

    A column's bins are the states of a `Binning`, numbered on from one term to the next. So its
    first is for a missing number or an unknown category. A categorical column has some to spare for
    the categories that a stream will bring, and then one for missing values.

    Attributes
    ----------
    columns : int64 of shape (binned columns,)
    places : int64 of shape (all columns,)
        Where each is among `columns`, or -1.
    n_states, is_numeric, edges, missing_states : ndarray
        As in `Binning`, which compiled code cannot take.
    starts : int64 of shape (terms + 1,)
        Each term's first bin, and then the number of bins.
    is_code : bool of shape (bins,)
        Whether a bin is that of one value, such as -999, which may not be a quantity.
    pairs : int64 of shape (pairs, 2)
        Places among `columns`.
    coarse : int32 of shape (bins,)
        The row or column of a pair's grid that each bin of a column is in.
    """

    columns: Array
    places: Array
    n_states: Array
    is_numeric: Array
    edges: Array
    missing_states: Array
    starts: Array
    is_code: Array
    pairs: Array
    coarse: Array

    @classmethod
    def of(
        cls,
        n_columns: int,
        edges: dict[int, Array],
        n_categories: dict[int, int],
        codes: dict[int, Array] | None = None,
    ) -> Bins:
        """From each numeric column's edges and codes, and each other column's categories."""
        codes = codes or {}
        edges = edges | {j: np.union1d(edges[j], _edges_around(codes[j])) for j in codes}
        columns = np.array([*edges, *n_categories], np.int64)
        places = np.full(n_columns, -1)
        places[columns] = np.arange(len(columns))
        binning = Binning.of_edges([*edges.values(), *(np.empty(0) for _ in n_categories)])
        is_numeric = np.arange(len(columns)) < len(edges)
        n_states = binning.n_states
        n_states[~is_numeric] += np.array([with_spare(n) for n in n_categories.values()], np.int64)
        starts = np.append(0, np.cumsum(n_states + 1))
        is_code = np.zeros(starts[-1], bool)
        for j in codes:
            is_code[starts[places[j]] + 1 + np.searchsorted(edges[j], codes[j])] = True
        return cls(
            columns=columns,
            places=places,
            n_states=n_states,
            is_numeric=is_numeric,
            edges=binning.edges,
            missing_states=n_states * ~is_numeric,
            starts=starts,
            is_code=is_code,
            pairs=np.empty((0, 2), np.int64),
            coarse=np.empty(0, np.int32),
        )

    @property
    def terms(self) -> Array:
        """The term of each bin."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def is_ordered(self) -> Array:
        """Whether each bin holds numbers that lie in line with its neighbours'."""
        is_ordered = np.append(self.is_numeric, np.zeros(len(self.pairs), bool))[self.terms]
        is_ordered[self.starts[:-1]] = False
        return np.asarray(is_ordered & ~self.is_code)

    def own(self, term: int) -> slice:
        """A term's bins."""
        return slice(self.starts[term], self.starts[term + 1])

    def locate(self, values: Array) -> Array:
        """The bin of each row in each term."""
        cells = np.empty((len(values), len(self.starts) - 1), np.int32)
        find_cells(values, self, cells)
        return cells

    @np.errstate(over="ignore", invalid="ignore")
    def usual_range(self, values: Array, margin: float) -> Array:
        """Each column's range, so many times as far out; or up to the last category with a bin."""
        low = np.fmin.reduce(values, initial=np.inf)
        high = np.fmax.reduce(values, initial=-np.inf)
        beyond = margin * np.maximum(high - low, 0)
        high += beyond
        high[self.columns[~self.is_numeric]] = self.n_states[~self.is_numeric] - 1
        return np.array([low - beyond, high])

    def cleaned(self, values: Array, cells: Array) -> Array:
        """The values with NaN for each code."""
        if not self.is_code.any():
            return values
        rows, terms = np.nonzero(self.is_code[cells])
        cleaned = values.copy()
        cleaned[rows, self.columns[terms]] = np.nan
        return cleaned


@kernel
def find_cells(values: Array, bins: Bins, cells: Array) -> None:
    """Fill `cells` for `Bins.locate`."""
    n_binned = len(bins.columns)
    binned = np.empty((len(values), n_binned))
    for r in range(len(values)):
        for c in range(n_binned):
            binned[r, c] = values[r, bins.columns[c]]
            cells[r, c] = 0
    find_states(binned, bins.n_states, bins.is_numeric, bins.edges, bins.missing_states, cells)
    for r in range(len(values)):
        for c in range(n_binned):
            cells[r, c] += bins.starts[c]
        for k in range(len(bins.pairs)):
            across = bins.coarse[cells[r, bins.pairs[k, 0]]]
            down = bins.coarse[cells[r, bins.pairs[k, 1]]]
            cells[r, n_binned + k] = bins.starts[n_binned + k] + GRID * across + down


def with_spare(n_categories: int) -> int:
    """The categories that a column has bins for."""
    return n_categories + max(_SPARE_CATEGORIES, n_categories // 2)


def _edges_around(codes: Array) -> Array:
    margins = _CODE_TOLERANCE * np.abs(codes)
    return np.append(np.nextafter(codes - margins, -np.inf), codes + margins)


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
        few = slice(None, None, values.size // 2**21 + 1)
        tamed = np.arcsinh(np.nan_to_num(values[few][:, numeric]))
        separation = class_separation(tamed, sample.labels[few])
        numeric = np.sort(numeric[np.argsort(-separation)[:_MOST_NUMERIC_COLUMNS]])
    n_bins = int(np.clip(len(values) // _ROWS_FOR_A_BIN, *_BIN_BOUNDS))
    edges = {}
    codes = {}
    for j, ordered in zip(numeric.tolist(), np.sort(values.T[numeric]), strict=True):
        ordered = ordered[: np.searchsorted(ordered, np.inf)]  # missing values sort last
        low, high = suspected_codes(ordered)
        is_code = (ordered <= low) | (ordered >= high)
        if is_code.any():
            codes[j] = np.unique(ordered[is_code])
        edges[j] = quantile_edges(ordered[~is_code], None, n_bins)
    return Bins.of(values.shape[1], edges, n_categories, codes)
