"""A table's columns as a graph's inputs."""

import json
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import onnx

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
    read_table,
)
from .._tables.kinds import check_ids, infer_kind
from ._graph import DOUBLE, FLOAT, INT64, NO_ID, STRING, Tensor


def _dtype(column: Column, name: str, fitted_kind: str | None) -> np.dtype:
    kind = infer_kind(column, name, NUMERIC) if fitted_kind is None else fitted_kind
    cells = [cell for cell in column.distinct or () if not is_missing(cell)]
    if kind == EMPTY and fitted_kind is None and column.distinct is not None:
        raise ValueError(f"Column {name!r} has only gaps in X: give rows that show its type.")
    if kind == TEXT and any(isinstance(cell, str) for cell in cells):
        return STRING
    if column.distinct is None and not (kind == TEXT and np.isnan(column.values).all()):
        is_integer = column.values.dtype.kind in "iu"
        return FLOAT if column.values.dtype == FLOAT else INT64 if is_integer else DOUBLE
    if kind == TEXT:
        return STRING
    return INT64 if kind != TIME and all(type(cell) is int for cell in cells) else DOUBLE


def describe_inputs(X: Any, taken: list[str], fitted_kinds: list[str] | None) -> list[Tensor]:
    """One input for a numeric array, else one a column, whose integers are int64 for now."""
    table = read_table(X, takes_sparse=True)
    array = np.asarray("" if is_frame(X) else X if table.sparse is None else table.sparse.data)
    if array.dtype.kind == "f" or (array.dtype.kind in "iub" and np.abs(1.0 * array).max() < 2**53):
        return [Tensor("X", FLOAT if array.dtype == FLOAT else DOUBLE, table.n_columns, "X")]
    inputs, used = [], set(taken)
    usual_gap = None if nw.dependencies.is_polars_dataframe(X) else np.nan
    for j, label in enumerate(table.labels or [None] * table.n_columns):
        name = free_name(label if isinstance(label, str) and label else f"x{j}", used)
        used.add(name)
        column = table.column(j)
        dtype = _dtype(column, name, fitted_kinds[j] if fitted_kinds else None)
        gaps = filter(is_missing, column.levels()[0] if dtype == STRING else ())
        inputs.append(Tensor(name, dtype, 1, name, next(gaps, usual_gap)))
    return inputs


def blank(X: Any, columns: list[str]) -> Any:
    """A frame with gaps in place of these columns, which it need not have."""
    gaps = [nw.lit(np.nan, nw.Float64).alias(name) for name in columns]
    return nw.from_native(X).with_columns(gaps).to_native() if columns else X


def _as_input(table: Table, j: int, dtype: np.dtype, name: str) -> Array:
    column = table.column(j)
    if dtype.kind == "f":
        schema = Schema.declare(table.header, numeric=[j], takes_times=True)
        kinds = [schema._kind_in(table, j)] * table.n_columns
        return replace(schema, kinds=kinds).encode_column(table, j).astype(dtype)
    if dtype == INT64 and column.distinct is None and column.values.dtype.kind == "i":
        return column.values.astype(INT64)
    if dtype == INT64:
        check_ids(column, name)
    distinct, positions = column.levels()
    keys = [key_of(value, TEXT if dtype == STRING else CODES, name) for value in distinct]
    if dtype == INT64 and any(isinstance(key, float) for key in keys):
        raise ValueError(f"Column {name!r} holds ids, which cannot be fractional.")
    gap = "" if dtype == STRING else NO_ID
    return np.array([gap if key is None else key for key in keys], dtype)[positions]


def feed(inputs: list[Tensor], X: Any) -> dict[str, Array]:
    """The columns of X, in order, as these inputs."""
    if np.shape(X)[0] == 0:
        return {tensor.name: np.empty((0, tensor.width or 1), tensor.dtype) for tensor in inputs}
    table, arrays = read_table(X, takes_sparse=True), {}
    columns = range(table.n_columns)
    if len(columns) != sum(tensor.width or 1 for tensor in inputs):
        raise ValueError(f"X has {len(columns)} columns, which is not what the graph takes.")
    remaining = iter(columns)
    for name, dtype, width, *_ in inputs:
        arrays[name] = np.column_stack(
            [_as_input(table, next(remaining), dtype, name) for _ in range(width or 1)]
        )
    return arrays


def make_inputs(model: onnx.ModelProto, X: Any) -> dict[str, Array]:
    """Turn a table into the inputs of an exported model.

    Parameters
    ----------
    model : onnx.ModelProto
        From :func:`to_onnx`.
    X : array-like or data frame
        Rows to score. A frame's columns are matched by name if the model was fitted on names.

    Returns
    -------
    dict
        The second argument of `onnxruntime.InferenceSession.run`.
    """
    names = json.loads(
        {entry.key: entry.value for entry in model.metadata_props}.get("columns", "null")
    )
    if names and is_frame(X):
        used = {name for node in model.graph.node for name in node.input}
        each = zip(names, model.graph.input, strict=False)
        X = blank(X, [name for name, value in each if value.name not in used])
        if missing := [name for name in names if name not in nw.from_native(X).columns]:
            raise ValueError(f"X lacks the columns {missing}.")
        X = nw.from_native(X).select(names).to_native()
    declared = [(value.name, value.type.tensor_type) for value in model.graph.input]
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    return feed(
        [Tensor(n, np.dtype(to_dtype(t.elem_type)), t.shape.dim[1].dim_value) for n, t in declared],
        X,
    )
