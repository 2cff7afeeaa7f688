"""A table's columns as a graph's inputs, and back."""

from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from scipy import sparse

from .._core import Array, free_name
from .._tables import CODES, EMPTY, TEXT, TIME, Table, is_frame, is_missing, key_of
from .._tables.cells import Name, refuse_times, to_number, to_seconds
from .._tables.kinds import check_ids, infer_kind
from .._tables.times import is_time
from ._graph import DOUBLE, FLOAT, INT64, NO_ID, STRING, Tensor, real_type

MISSING: dict[np.dtype, Any] = {FLOAT: np.nan, DOUBLE: np.nan, INT64: NO_ID, STRING: ""}
EXACT_IN_DOUBLE = 2**53
_LONGEST_IN_NANOSECONDS = 9e9  # seconds from 1970 that NumPy's finest unit reaches


class InputTypeChange(Exception):
    """A step needs one of the graph's inputs in another type, so the conversion starts again."""

    def __init__(self, column: Tensor, **fields: Any) -> None:
        self._origins = column.origins
        self._fields = fields

    def applied_to(self, tensor: Tensor) -> Tensor:
        """An input, changed if it is the one that the step's column came from."""
        return tensor._replace(**self._fields) if tensor.origins == self._origins else tensor


def ask_for(column: Tensor, dtype: np.dtype, *, is_time: bool = False) -> None:
    """Have a column in this type, if it carries an input of the graph whose type is still open.

    The sample only suggests types: a column of ids may look like numbers, one of times like text,
    and any column may be empty in it.
    """
    if dtype in column.alternatives and (dtype, is_time) != (column.dtype, column.is_time):
        is_spelled = is_time and (column.dtype == STRING or column.spellings is not None)
        spellings: dict[float, Any] | None = {} if is_spelled else None
        raise InputTypeChange(
            column, dtype=dtype, is_time=is_time, alternatives=(), spellings=spellings
        )


def ask_for_missing(column: Tensor, missing: Any) -> None:
    """Have "" in a text input stand for None or pandas' NA, which a step was fitted with."""
    is_open = column.dtype == STRING and column.alternatives and isinstance(column.missing, float)
    if is_open and not isinstance(missing, float):
        raise InputTypeChange(column, missing=missing)


def _column_input(X: Any, table: Table, j: int, name: str) -> Tensor:
    usual_missing = None if is_frame(X) and not is_pandas_dataframe(X) else np.nan
    anything = Tensor(name, DOUBLE, 1, (j,), usual_missing, alternatives=(DOUBLE, INT64, STRING))
    try:
        column = table.column(j)
        kind = infer_kind(column, name, CODES)
    except TypeError, ValueError:  # no error unless a step reads it, and then that says why
        return anything
    if column.distinct is None:
        if column.values.dtype.kind == "f" and kind != EMPTY:
            anything = anything._replace(alternatives=(DOUBLE, STRING))  # ids may be rounded
        dtype = FLOAT if column.values.dtype == FLOAT else DOUBLE
        return anything._replace(dtype=dtype, is_time=kind == TIME)
    listed = anything._replace(missing=next(filter(is_missing, column.distinct), usual_missing))
    # Times in text stay text until a step reads them as times.
    if kind == TEXT or (kind == TIME and not any(map(is_time, column.distinct))):
        return listed._replace(dtype=STRING)
    if kind == CODES and is_pandas_dataframe(X) and X.dtypes.iloc[j] == STRING:
        return listed._replace(spellings={0.0: False, 1.0: True})  # as a blank leaves booleans
    return listed._replace(is_time=kind == TIME)


def suggest_inputs(X: Any, table: Table, taken: Sequence[str]) -> list[Tensor]:
    """One input for a numeric array, else one for each column, under a name that is not taken."""
    if not is_frame(X):
        cells = np.asarray(X) if table.sparse is None else table.sparse.data
        is_whole = cells.dtype.kind in "iub"
        if cells.dtype.kind == "f" or (is_whole and (np.abs(1.0 * cells) < EXACT_IN_DOUBLE).all()):
            dtype = FLOAT if cells.dtype == FLOAT else DOUBLE
            return [Tensor("X", dtype, table.n_columns, tuple(range(table.n_columns)))]
    used = set(taken)
    inputs = []
    for j, label in enumerate(table.labels or [None] * table.n_columns):
        name = free_name(label if isinstance(label, str) and label else f"x{j}", used)
        used.add(name)
        inputs.append(_column_input(X, table, j, name))
    return inputs


def _id(cell: Any, name: Name) -> int:
    key = key_of(cell, CODES, name)
    if key is not None and (isinstance(key, float) or abs(key) > -NO_ID - 1):
        raise ValueError(f"Column {name!r} holds ids, and {key} is no 64-bit integer.")
    return NO_ID if key is None else int(key)


def _text(cell: Any, name: Name) -> str:
    return key_of(cell, TEXT, name) or ""


def cell_reader(tensor: Tensor) -> Callable[[Any, Name], Any]:
    """What turns one cell of a named column into a value of this input."""
    if tensor.dtype.kind == "f":
        return to_seconds if tensor.is_time else to_number
    return _text if tensor.dtype == STRING else _id


def read_column(tensor: Tensor, table: Table, j: int) -> Array:
    """A table's column as values of an input."""
    column = table.column(j)
    name = table.header.shown(j)
    if tensor.dtype == INT64:
        check_ids(column, name)
    if column.distinct is None and tensor.dtype != STRING and column.is_time == tensor.is_time:
        if tensor.dtype.kind == "f" or column.values.dtype.kind == "i":
            return column.values.astype(tensor.dtype, copy=False)
    elif column.is_time and tensor.dtype.kind == "f":
        raise refuse_times(name)
    distinct, positions = column.levels()
    read = cell_reader(tensor)
    return np.array([read(cell, name) for cell in distinct], tensor.dtype)[positions]


def join(tensors: Sequence[Tensor], arrays: dict[str, Array]) -> Array:
    """The tensors' values as one matrix of cells: floats, or objects if some are text or ids."""
    dtype = DOUBLE if all(tensor.dtype.kind == "f" for tensor in tensors) else STRING
    return np.column_stack([arrays[tensor.name].astype(dtype) for tensor in tensors])


def split(tensors: Sequence[Tensor], cells: Array) -> dict[str, Array]:
    """The inverse of `join`."""
    arrays = {}
    start = 0
    for tensor in tensors:
        block = cells[:, start : start + (tensor.width or 1)]
        start += tensor.width or 1
        with np.errstate(over="ignore"):
            block = block.astype(tensor.dtype, order="C")
        arrays[tensor.name] = block if tensor.width else block.ravel()
    return arrays


def _as_times(seconds: Array) -> Array:
    is_present = ~np.isnan(seconds)
    fraction, whole = np.modf(seconds[is_present])
    unit, per_second = ("ns", 1e9) if (abs(whole) < _LONGEST_IN_NANOSECONDS).all() else ("us", 1e6)
    times = np.full(len(seconds), "NaT", f"M8[{unit}]")
    ticks = np.round(fraction * per_second).astype(INT64).astype(f"m8[{unit}]")
    times[is_present] = whole.astype(INT64).astype("M8[s]") + ticks
    return times


def _python_column(tensor: Tensor, values: Array) -> Array:
    if tensor.spellings is not None:
        spelled = _as_times(values).astype(str) if tensor.is_time else values
        cells = np.array(
            list(map(tensor.spellings.get, values, spelled.tolist(), strict=True)), object
        )
        cells[np.isnan(values)] = [tensor.missing]
        return cells
    if tensor.is_time:
        return _as_times(values)
    if tensor.dtype.kind == "f" or not (is_absent := values == MISSING[tensor.dtype]).any():
        return values
    cells = values.astype(object)
    cells[is_absent] = [tensor.missing if tensor.dtype == STRING else None]
    return cells


def _narwhals_frame(like: Any, columns: list[Array], tensors: list[Tensor]) -> Any:
    backend = nw.get_native_namespace(like)
    series = {}
    for name, values, tensor in zip(nw.from_native(like).columns, columns, tensors, strict=True):
        if values.dtype == object:
            kind = nw.Int64() if tensor.dtype == INT64 else nw.String()
            series[name] = nw.new_series(name, values.tolist(), kind, backend=backend)
        else:
            series[name] = nw.new_series(name, values, backend=backend)
    return nw.from_dict(series, backend=backend).to_native()


def to_python(tensors: Sequence[Tensor], cells: Array, like: Any = None) -> Any:
    """The table that Python's steps get for these cells, in the same container as `like`."""
    is_uniform = len({t.dtype for t in tensors}) == 1 or not is_frame(like)
    if is_uniform and all(t.dtype.kind == "f" and not (t.is_time or t.spellings) for t in tensors):
        with np.errstate(over="ignore"):
            matrix = cells.astype(real_type(tensors))
        if is_pandas_dataframe(like):
            return get_pandas().DataFrame(matrix, columns=like.columns)
        if not is_frame(like):
            return type(like)(matrix) if sparse.issparse(like) else matrix
    arrays = split(tensors, cells)
    pairs = [(tensor, values) for tensor in tensors for values in arrays[tensor.name].T]
    columns = [_python_column(*pair) for pair in pairs]
    if is_pandas_dataframe(like):
        pd = get_pandas()
        # Without a type, pandas would make objects into text, with one missing value for all.
        series = [pd.Series(v, dtype=object) if v.dtype == object else v for v in columns]
        return pd.DataFrame(dict(enumerate(series))).set_axis(like.columns, axis=1)
    if is_frame(like):
        return _narwhals_frame(like, columns, [tensor for tensor, _ in pairs])
    matrix = np.empty(cells.shape, object)
    for j, values in enumerate(columns):
        matrix[:, j] = list(values) if values.dtype.kind == "M" else values
    return matrix
