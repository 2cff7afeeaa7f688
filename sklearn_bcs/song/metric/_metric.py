"""The space in which the trees measure distance."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..._core import Array, kernel, saved_as
from ..._core.exp import log_double
from .._rows import dense
from ..additive._bins import Bins, find_cells
from ..tree._nodes import padded

LIMIT = 1e15  # coordinates are clipped to it, so that squares stay finite in float32
_BLOCK = 256  # rows whose features stay in the cache


@saved_as("song.features")
class Features(NamedTuple):
    """A row as plain numbers: first its numeric columns, then codes of its bins.

    Attributes
    ----------
    numeric : int64 of shape (numbers,)
        Columns. Each gives (x - centre) / width, and 0 if it is missing or a code.
    centre, width : float64 of shape (numbers,)
    tames_tails : bool
        Whether those go through arcsinh.
    coded, shifts : int64 of shape (codes,)
        Each code is `codes[shift + bin]`, for the row's bin in the `coded`-th binned column.
    codes : float64 of shape (entries,)
    """

    numeric: Array
    centre: Array
    width: Array
    tames_tails: bool
    coded: Array
    shifts: Array
    codes: Array

    @classmethod
    def of_numbers(cls, numeric: Array, centre: Array, width: Array, tames_tails: bool) -> Features:
        """Without codes."""
        none = np.empty(0, np.int64)
        return cls(numeric, centre, width, tames_tails, none, none, np.empty(0))

    def with_codes(self, bins: Bins, tables: dict[int, Array]) -> Features:
        """With a table of shape (bins, codes) for each of some binned columns."""
        coded = np.array([c for c, table in tables.items() for _ in table.T], np.int64)
        lengths = np.diff(bins.starts)[coded]
        codes = np.concatenate([np.empty(0), *(table.T.ravel() for table in tables.values())])
        shifts = np.cumsum(lengths) - lengths - bins.starts[coded]
        return self._replace(coded=coded, shifts=shifts, codes=codes)

    def compute(self, values: Array, bins: Bins, cells: Array) -> Array:
        """The features of rows, given their bins."""
        into = np.empty((len(values), len(self.numeric) + len(self.coded)))
        _compute(values, bins, cells, self, into)
        return into

    @np.errstate(over="ignore")
    def to_values(self, features: Array, bins: Bins, n_categories: dict[int, int]) -> Array:
        """The rows that have about these features, each in the bin whose codes are nearest."""
        values = np.full((len(features), len(bins.places)), np.nan)
        z = features[:, : len(self.numeric)]
        values[:, self.numeric] = (np.sinh(z) if self.tames_tails else z) * self.width + self.centre
        for c in np.unique(self.coded):
            j = int(bins.columns[c])
            own = np.flatnonzero(self.coded == c)
            states, meanings = _states_to_tell_apart(bins, c, n_categories.get(j, 0))
            codes = self.codes[self.shifts[own] + bins.starts[c] + states[:, None]]
            found = meanings[KDTree(codes).query(features[:, len(self.numeric) + own])[1]]
            values[:, j] = np.where(np.isinf(found), values[:, j], found)
        return values


def _states_to_tell_apart(bins: Bins, c: int, n_categories: int) -> tuple[Array, Array]:
    """Some of a column's states, and a value for each. Infinity stands for any plain number."""
    if not bins.is_numeric[c]:
        known = np.arange(1, min(n_categories + 1, bins.missing_states[c]))
        return np.append(known, bins.missing_states[c]), np.append(known, np.nan)
    coded = np.flatnonzero(bins.is_code[bins.own(c)])
    codes = bins.edges[c, coded - 2] / 2 + bins.edges[c, coded - 1] / 2
    return np.r_[1, 0, coded], np.r_[np.inf, np.nan, codes]


@kernel(allocates=False)
def _compute(values: Array, bins: Bins, cells: Array, features: Features, into: Array) -> None:
    n_numbers = len(features.numeric)
    for r in range(len(values)):
        for k in range(n_numbers):
            j = features.numeric[k]
            z = min(max((values[r, j] - features.centre[k]) / features.width[k], -LIMIT), LIMIT)
            c = bins.places[j]
            if values[r, j] != values[r, j] or (c >= 0 and bins.is_code[cells[r, c]]):
                z = 0.0
            into[r, k] = z
        for k in range(n_numbers, into.shape[1]):
            into[r, k] = 0.0
    if features.tames_tails:  # arcsinh, by the formula that ONNX uses
        for k in range(np.uint64(len(values) * into.shape[1])):
            z = into.flat[k]
            into.flat[k] = np.copysign(log_double(abs(z) + np.sqrt(z * z + 1)), z)
    for r in range(len(values)):
        for k in range(len(features.coded)):
            place = features.shifts[k] + cells[r, features.coded[k]]
            into[r, n_numbers + k] = features.codes[place]


@saved_as("song.metric")
class Metric(NamedTuple):
    """A row's point is its features times `mixing`.

    Attributes
    ----------
    features : Features
    mixing : float64 of shape (features, coordinates), or one row for a diagonal
    unmixing : float64 of shape (coordinates, features), or one row
    origin : float64 of shape (features,)
        A point times `unmixing`, plus this, is the features that it most likely came from.
    spread : float64 of shape (features,)
        Each feature's standard deviation.
    """

    features: Features
    mixing: Array
    unmixing: Array
    origin: Array
    spread: Array

    @classmethod
    def invertible(cls, features: Features, mixing: Array, spread: Array) -> Metric:
        """From a square mixing, or its diagonal."""
        mixing = np.atleast_2d(mixing)
        unmixing = np.linalg.inv(mixing) if len(mixing) > 1 else 1 / mixing
        return cls(features, dense(mixing), dense(unmixing), np.zeros(len(spread)), spread)

    @property
    def width(self) -> int:
        """The length of a point, with its padding."""
        return padded(self.mixing.shape[-1])

    def to_features(self, points: Array) -> Array:
        """The features that points stand for."""
        z = points[:, : self.mixing.shape[-1]].astype(np.float64)
        return np.asarray(
            (z @ self.unmixing if len(self.mixing) > 1 else z * self.unmixing) + self.origin
        )


def read_rows(values: Array, bins: Bins, metric: Metric) -> tuple[Array, Array]:
    """The rows' bins; and their float32 points, padded with zeros."""
    cells = np.empty((len(values), len(bins.starts) - 1), np.int32)
    points = np.zeros((len(values), metric.width), np.float32)
    _read_rows(values, bins[:], metric.features[:], metric.mixing, cells, points)
    return cells, points


@kernel
def _read_rows(
    values: Array, of_bins: Any, of_features: Any, mixing: Array, cells: Array, points: Array
) -> None:
    """Calls are most of one row's time. So this is one, and takes its records as plain tuples."""
    bins = Bins(*of_bins)
    features = Features(*of_features)
    z = np.empty((min(len(values), _BLOCK), len(features.numeric) + len(features.coded)))
    point = np.empty(mixing.shape[1])
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        own_cells = cells[start : start + _BLOCK]
        find_cells(block, bins, own_cells)
        _compute(block, bins, own_cells, features, z)
        for r in range(len(block)):
            for k in range(len(point)):
                point[k] = z[r, k if len(mixing) == 1 else 0] * mixing[0, k]
            for j in range(1, len(mixing)):
                feature = z[r, j]
                for k in range(len(point)):
                    point[k] += feature * mixing[j, k]
            for k in range(len(point)):
                points[start + r, k] = point[k]
