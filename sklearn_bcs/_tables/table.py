"""One view of an array, a list of rows, a sparse matrix or any data frame."""

from collections import Counter
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    is_dask_dataframe,
    is_into_dataframe,
    is_pandas_dataframe,
    is_polars_dataframe,
    is_polars_lazyframe,
)
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._core import Array, Estimator, Header
from .columns import Column, from_array, from_narwhals, from_pandas

# Up to this many rows, Python reads the cells sooner than pandas hands over the columns.
FEW_ROWS = 16
_PYTHON_NUMBERS = {int, float}


def is_frame(X: Any) -> bool:
    """Whether X is a data frame in memory: pandas, polars, pyarrow or another."""
    if type(X) in (np.ndarray, list, tuple):  # narwhals takes longer to say so than a row takes
        return False
    return is_pandas_dataframe(X) or is_polars_dataframe(X) or is_into_dataframe(X)


class Table:
    """Rows and columns, which are read when they are asked for.

    Attributes
    ----------
    n_rows, n_columns : int
    labels : list, or None
        A frame's column labels.
    index : pandas.Index, or None
        A pandas frame's row labels.
    sparse : scipy.sparse.csr_array, or None
        The matrix, if it is sparse. Its indices are sorted, and none is there twice.
    """

    index: Any = None
    sparse: Any = None

    def __init__(self, data: Any, labels: list[Any] | None = None) -> None:
        self._data = data
        self.labels = labels
        shape: tuple[int, int] = data.shape
        self.n_rows, self.n_columns = shape
        self._columns: dict[int, Column] = {}

    @cached_property
    def header(self) -> Header:
        """The columns' names."""
        return Header.of(self.labels, self.n_columns)

    def column(self, j: int) -> Column:
        """The column at a position."""
        if j not in self._columns:
            self._columns[j] = self._read_column(j)
        return self._columns[j]

    def rows(self, start: int, stop: int) -> Table:
        """Some of the rows."""
        return type(self)(self._data[start:stop], self.labels)

    def numbers(self) -> Array | None:
        """The whole table as one dense matrix, if every data type is plainly numeric."""
        raise NotImplementedError

    def cells(self) -> list[Any]:
        """The rows, as sequences of Python objects."""
        raise NotImplementedError

    def _read_column(self, j: int) -> Column:
        raise NotImplementedError


class _ArrayTable(Table):
    def numbers(self) -> Array | None:
        return self._data if self._data.dtype.kind in "fiub" else None

    def cells(self) -> list[Any]:
        # tolist would turn times in nanoseconds into integers.
        return list(self._data) if self._data.dtype.kind in "mM" else self._data.tolist()

    def _read_column(self, j: int) -> Column:
        return from_array(self._data[:, j], self.header.shown(j))


class _SparseTable(Table):
    def __init__(self, data: Any, labels: list[Any] | None = None) -> None:
        super().__init__(data, labels)
        self.sparse = data

    @cached_property
    def _by_column(self) -> Any:
        return self._data.tocsc()

    def numbers(self) -> Array:
        return np.asarray(self._data.toarray())

    def cells(self) -> list[Any]:
        return list(self.numbers().tolist())

    def column(self, j: int) -> Column:  # not kept, since all of them may not fit in memory
        matrix = self._by_column
        stored = slice(matrix.indptr[j], matrix.indptr[j + 1])
        values = np.zeros(self.n_rows, matrix.dtype)
        values[matrix.indices[stored]] = matrix.data[stored]
        return Column(values)


class _PandasTable(Table):
    def __init__(self, data: Any, labels: list[Any] | None = None) -> None:
        super().__init__(data, labels)
        self.index = data.index

    def rows(self, start: int, stop: int) -> Table:
        return _PandasTable(self._data.iloc[start:stop], self.labels)

    def numbers(self) -> Array | None:
        if self.n_rows > FEW_ROWS and not self._has_numeric_dtypes():
            return None
        matrix = self._data.to_numpy()
        return matrix if matrix.dtype.kind in "fiub" else None

    def _has_numeric_dtypes(self) -> bool:
        dtypes = set(self._data.dtypes.tolist())
        return all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)

    def cells(self) -> list[Any]:
        return list(self._data.to_numpy(dtype=object).tolist())

    def _read_column(self, j: int) -> Column:
        assert self.labels is not None
        return from_pandas(self._data[self.labels[j]], self.header.shown(j))


class _FrameTable(Table):
    """A polars frame, or narwhals' view of any other: the two have the same methods.

    polars goes unwrapped until a column is needed, because wrapping takes longer than one row.
    """

    def numbers(self) -> Array | None:
        if self.n_rows <= FEW_ROWS:
            rows = self.cells()
            is_numeric = all(_PYTHON_NUMBERS.issuperset(map(type, row)) for row in rows)
            return np.array(rows, dtype=np.float64) if is_numeric else None
        if all(dtype.is_float() or dtype.is_integer() for dtype in self._data.schema.dtypes()):
            matrix = self._data.to_numpy()
            return matrix if matrix.dtype.kind in "fiu" else None
        return None

    def cells(self) -> list[Any]:
        return list(self._data.rows())

    def _read_column(self, j: int) -> Column:
        assert self.labels is not None
        series = nw.from_native(self._data.get_column(self.labels[j]), series_only=True)
        return from_narwhals(series, self.header.shown(j))


def _frame_table(X: Any) -> Table:
    if is_pandas_dataframe(X):
        table: Table = _PandasTable(X, X.columns.tolist())
    else:
        frame = X if is_polars_dataframe(X) else nw.from_native(X, eager_only=True)
        table = _FrameTable(frame, frame.columns)
    assert table.labels is not None
    if len(set(table.labels)) < table.n_columns:
        repeated = Counter(table.labels).most_common(1)[0][0]
        raise ValueError(f"X has more than one column named {repeated!r}.")
    if not table.n_rows or not table.n_columns:
        raise ValueError("X is empty, while a minimum of 1 sample and 1 feature is required.")
    return table


def _sparse_table(X: Any) -> Table:
    checked = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    matrix = sparse.csr_array(checked)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return _SparseTable(matrix)


def _as_array(X: Any) -> Array:
    if isinstance(X, list | tuple):  # as objects, so that text does not turn numbers into text
        return np.array(X, dtype=object)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        if X.dtype.kind in "mM":
            return np.where(X.mask, np.array("NaT", X.dtype), X.data)
        return np.where(X.mask, np.nan, X.data if X.dtype.kind == "f" else X.data.astype(object))
    return np.asarray(X)


def read_table(X: Any, *, takes_sparse: bool = False) -> Table:
    """X as a table of at least one row and one column."""
    if type(X) is not np.ndarray:
        if is_frame(X):
            return _frame_table(X)
        if is_dask_dataframe(X) or is_polars_lazyframe(X):
            raise TypeError(
                "X is a lazy data frame. Compute it, or for a Dask frame that does not fit in "
                "memory call sklearn_bcs.dask.fit and sklearn_bcs.dask.predict."
            )
        if sparse.issparse(X) and takes_sparse:
            return _sparse_table(X)
        X = X if sparse.issparse(X) else _as_array(X)
    if type(X) is not np.ndarray or X.ndim != 2 or X.size == 0:
        check_array(X, dtype=None, ensure_all_finite=False, input_name="X")  # raises
    return _ArrayTable(X)


def _has_fitted_columns(estimator: Estimator, table: Table) -> bool:
    names = estimator.__dict__.get("feature_names_in_")
    if names is None:
        return table.labels is None and table.n_columns == estimator.n_features_in_
    return bool(table.labels == names.tolist())


def read_features(
    estimator: Estimator, X: Any, *, reset: bool, takes_sparse: bool = False
) -> Table:
    """X as a table. Its columns are recorded in the estimator if `reset`, or else compared."""
    if not reset:
        estimator._check_fitted()
    table = read_table(X, takes_sparse=takes_sparse)
    # scikit-learn's check takes longer than predicting a row, so it runs only to raise or warn.
    if reset or not _has_fitted_columns(estimator, table):
        checked = table._data if table.labels is None else X
        validate_data(estimator, checked, reset=reset, skip_check_array=True)
    return table
