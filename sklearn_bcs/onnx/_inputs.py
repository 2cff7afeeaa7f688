"""A table's columns as a graph's inputs, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from scipy import sparse

from .._core import Array, free_name
from .._tables import (
    CODES,
    EMPTY,
    NUMERIC,
    TEXT,
    TIME,
    Column,
    Schema,
    Table,
    is_frame,
    is_missing,
    key_of,
)
from .._tables.kinds import check_ids, infer_kind
from ._graph import DOUBLE, FLOAT, INT64, NO_ID, STRING, Tensor, real_type

MISSING: dict[np.dtype, Any] = {FLOAT: np.nan, DOUBLE: np.nan, INT64: NO_ID, STRING: ""}
EXACT_IN_DOUBLE = 2**53
_LONGEST_IN_NANOSECONDS = 9e9  # seconds from 1970 that NumPy's finest unit reaches


class InputTypeChange(Exception):
    """A step needs one of the graph's inputs in another type, so the conversion starts again."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def ask_for(column: Tensor, dtype: np.dtype, *, is_time: bool = False) -> None:
    """Have a column in this type, if it is an input of the graph whose type is still open.

    The sample only suggests types: a column of ids may look like numbers, one of times like text,
    and any column may be empty in it.
    """
    if dtype in column.alternatives and (dtype, is_time) != (column.dtype, column.is_time):
        raise InputTypeChange(column._replace(dtype=dtype, is_time=is_time, alternatives=()))


def ask_for_missing(column: Tensor, missing: Any) -> None:
    """Have "" in a text input stand for None or pandas' NA, which a step was fitted with."""
    is_open = column.dtype == STRING and column.alternatives and isinstance(column.missing, float)
    if is_open and not isinstance(missing, float):
        raise InputTypeChange(column._replace(missing=missing))


def _column_input(table: Table, j: int, name: str, usual_missing: Any) -> Tensor:
    anything = Tensor(name, DOUBLE, 1, (j,), usual_missing, alternatives=(DOUBLE, INT64, STRING))
    try:
        column = table.column(j)
        kind = infer_kind(column, name, NUMERIC)
    except (TypeError, ValueError):  # no error unless a step reads it, and then `feed` says why
        return anything
    if column.distinct is None:
        if column.values.dtype.kind == "f" and kind != EMPTY:
            anything = anything._replace(alternatives=(DOUBLE, STRING))  # ids may be rounded
        dtype = FLOAT if column.values.dtype == FLOAT else DOUBLE
        return anything._replace(dtype=dtype, is_time=kind == TIME)
    missing = next(filter(is_missing, column.distinct), usual_missing)
    listed = anything._replace(missing=missing, is_time=kind == TIME)
    return listed._replace(dtype=STRING) if kind == TEXT else listed


def suggest_inputs(X: Any, table: Table, taken: Sequence[str]) -> list[Tensor]:
    """One input for a numeric array, else one for each column, under a name that is not taken."""
    if not is_frame(X):
        cells = np.asarray(X) if table.sparse is None else table.sparse.data
        is_whole = cells.dtype.kind in "iub"
        if cells.dtype.kind == "f" or (is_whole and (np.abs(1.0 * cells) < EXACT_IN_DOUBLE).all()):
            dtype = FLOAT if cells.dtype == FLOAT else DOUBLE
            return [Tensor("X", dtype, table.n_columns, tuple(range(table.n_columns)))]
    usual_missing = None if is_frame(X) and not is_pandas_dataframe(X) else np.nan
    used = set(taken)
    inputs = []
    for j, label in enumerate(table.labels or [None] * table.n_columns):
        name = free_name(label if isinstance(label, str) and label else f"x{j}", used)
        used.add(name)
        inputs.append(_column_input(table, j, name, usual_missing))
    return inputs


def _keys(column: Column, dtype: np.dtype, name: str | int) -> Array:
    """A column as text, or as whole numbers."""
    if dtype == INT64 and column.distinct is None and column.values.dtype.kind == "i":
        return column.values.astype(INT64)
    if dtype == INT64:
        check_ids(column, name)
    distinct, positions = column.levels()
    keys = [key_of(cell, TEXT if dtype == STRING else CODES, name) for cell in distinct]
    for key in keys if dtype == INT64 else ():
        if key is not None and (isinstance(key, float) or abs(key) > -NO_ID - 1):
            raise ValueError(f"Column {name!r} holds ids, and {key} is no 64-bit integer.")
    return np.array([MISSING[dtype] if key is None else key for key in keys], dtype)[positions]


def feed(
    inputs: Sequence[Tensor], table: Table, positions: Sequence[int | None] | None = None
) -> dict[str, Array]:
    """A table as these inputs.

    `positions` says where each of their columns is in the table, by default in order. One that is
    None is filled with missing values.
    """
    numbers = Schema.of_numbers(table.header)
    times = replace(numbers, kinds=[TIME] * table.n_columns)
    in_order = list(range(table.n_columns))
    places = in_order if positions is None else list(positions)
    is_one_matrix = len(inputs) == 1 and inputs[0].width != 1 and inputs[0].dtype.kind == "f"
    if is_one_matrix and places == in_order:
        return {inputs[0].name: numbers.encode(table).astype(inputs[0].dtype, order="C")}

    def read(tensor: Tensor, j: int | None) -> Any:
        if j is None:
            return MISSING[tensor.dtype]
        if tensor.dtype.kind == "f":
            return (times if tensor.is_time else numbers).encode_column(table, j)
        return _keys(table.column(j), tensor.dtype, table.header.shown(j))

    remaining = iter(places)
    arrays = {}
    for tensor in inputs:
        array = arrays[tensor.name] = np.empty((table.n_rows, tensor.width or 1), tensor.dtype)
        for k in range(array.shape[1]):
            array[:, k] = read(tensor, next(remaining))
    return arrays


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
    if tensor.is_time:
        return _as_times(values)
    if tensor.dtype.kind == "f" or not (is_absent := values == MISSING[tensor.dtype]).any():
        return values
    cells = values.astype(object)
    cells[is_absent] = [tensor.missing if tensor.dtype == STRING else None]
    return cells


def _narwhals_frame(like: Any, columns: list[Array], dtypes: list[Any]) -> Any:
    backend = nw.get_native_namespace(like)
    series = {}
    for name, values, dtype in zip(nw.from_native(like).columns, columns, dtypes, strict=True):
        if values.dtype == object:
            kind = nw.String() if dtype == STRING else nw.Int64()
            series[name] = nw.new_series(name, values.tolist(), kind, backend=backend)
        else:
            series[name] = nw.new_series(name, values, backend=backend)
    return nw.from_dict(series, backend=backend).to_native()


def to_python(tensors: Sequence[Tensor], cells: Array, like: Any = None) -> Any:
    """The table that Python's steps get for these cells, in the same container as `like`."""
    is_uniform = len({t.dtype for t in tensors}) == 1 or not is_frame(like)
    if is_uniform and all(t.dtype.kind == "f" and not t.is_time for t in tensors):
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
        return _narwhals_frame(like, columns, [tensor.dtype for tensor, _ in pairs])
    matrix = np.empty(cells.shape, object)
    for j, values in enumerate(columns):
        matrix[:, j] = list(values) if values.dtype.kind == "M" else values
    return matrix
