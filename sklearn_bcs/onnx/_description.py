"""The description of a graph's inputs in its file's metadata, and `make_inputs`, which obeys it.

The deployment kit's `score.py` and `predict.mjs` obey the same description.
"""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import onnx

from .._core import Array
from .._tables import TEXT, TIME, Schema, Table, Vocabulary, read_table
from ._graph import INT64, STRING, Tensor, by_column
from ._inputs import MISSING, feed

# The kinds of input column, besides TEXT and TIME.
NUMBER = "number"
ID = "id"
UNUSED = "unused"

# What Python may refuse in a column.
MISSING_VALUE = "missing"
UNKNOWN = "unknown"
FRACTION = "fractional"
NEGATIVE = "negative"
ZERO = "zero"


@dataclass(frozen=True)
class ColumnDescription:
    """One input column.

    Attributes
    ----------
    name : str, int or None
        Its label in a data frame, if the model knows one.
    kind : str
        `NUMBER`, `TIME`, `TEXT`, `ID` or `UNUSED`.
    refuses : list of str
        The cases for which Python raises.
    categories : list
        The values that the model knows. An `ID` column has none in the file.
    """

    name: str | int | None
    kind: str
    refuses: list[str] = field(default_factory=list)
    categories: list[Any] = field(default_factory=list)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The categories, for looking up."""
        return Vocabulary.of(self.categories)

    def to_json(self) -> dict[str, Any]:
        """The entry in the metadata. Known numbers are listed only if no other is accepted."""
        entry = {"name": self.name, "kind": self.kind, "refuses": self.refuses}
        if self.kind == ID and UNKNOWN in self.refuses:  # as text, since JSON would round them
            return entry | {"categories": [str(int(value)) for value in self.categories]}
        if self.categories and (self.kind == TEXT or UNKNOWN in self.refuses):
            return entry | {"categories": self.categories}
        return entry

    def is_case(self, case: str, values: Array) -> Array:
        """Which of a column's values, as the graph takes them, are one of the cases."""
        is_absent = (
            np.isnan(values) if values.dtype.kind == "f" else values == MISSING[values.dtype]
        )
        if case == MISSING_VALUE:
            return is_absent
        if case == UNKNOWN:
            keys = values.astype(str) if self.kind == ID else values
            return ~is_absent & np.array([key not in self.vocabulary for key in keys.tolist()])
        if case == FRACTION:
            return np.asarray(values > np.floor(values))
        return np.asarray(values < 0 if case == NEGATIVE else values == 0)


def kind_of(tensor: Tensor) -> str:
    """The kind of the columns of an input that the graph uses."""
    return {STRING: TEXT, INT64: ID}.get(tensor.dtype, TIME if tensor.is_time else NUMBER)


@lru_cache(maxsize=8)  # a model's callers ask again for every batch
def _parse(description: str) -> list[ColumnDescription]:
    return [ColumnDescription(**entry) for entry in json.loads(description)]


def _read_inputs(model: onnx.ModelProto) -> tuple[list[Tensor], list[ColumnDescription]]:
    inputs = []
    for value in model.graph.input:
        declared = value.type.tensor_type
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
        inputs.append(Tensor(value.name, dtype, declared.shape.dim[1].dim_value))
    description = next((e.value for e in model.metadata_props if e.key == "inputs"), None)
    if description is None:  # as in skl2onnx's own files
        kinds = [kind_of(tensor) for tensor in by_column(inputs)]
        return inputs, [ColumnDescription(None, kind) for kind in kinds]
    columns = _parse(description)
    if len(inputs) == len(columns):
        inputs = [t._replace(is_time=c.kind == TIME) for t, c in zip(inputs, columns, strict=True)]
    return inputs, columns


def _positions(columns: list[ColumnDescription], table: Table) -> list[int | None]:
    """Where each column is in the table; None for one that the graph does not use."""
    names = [j if column.name is None else column.name for j, column in enumerate(columns)]
    labels = table.labels
    if labels is None or not (isinstance(names[0], str) or set(names) <= set(labels)):
        if table.n_columns != len(columns):
            raise ValueError(f"X has {table.n_columns} columns, and the graph {len(columns)}.")
        labels = names
    places = {label: j for j, label in enumerate(labels)}
    is_used = [column.kind != UNUSED for column in columns]
    pairs = list(zip(names, is_used, strict=True))
    if absent := [name for name, used in pairs if used and name not in places]:
        raise ValueError(f"X lacks the columns {absent}.")
    return [places[name] if used else None for name, used in pairs]


def _check_column(column: ColumnDescription, values: Array, table: Table, j: int) -> None:
    """Raise if Python would, for the table's column `j`, whose values these are."""
    for case in column.refuses:
        if (is_refused := column.is_case(case, values)).any():
            row = int(is_refused.argmax())
            raise ValueError(
                f"Column {table.header.shown(j)!r} has {values.tolist()[row]!r} in row {row}, and "
                f"the model takes no {case} value there."
            )
    if column.kind == TEXT and column.categories:
        cells = table.column(j).levels()[0]
        if numbers := [cell for cell in cells if type(cell) in (int, float) and cell == cell]:
            # The schema refuses a number that is known text without its leading zeros.
            schema = replace(Schema.declare(table.header), kinds=[TEXT] * table.n_columns)
            schema = schema.with_vocabulary(j, column.vocabulary)
            for number in numbers:
                schema.encode_cell(number, j)


def make_inputs(model: onnx.ModelProto, X: Any) -> dict[str, Array]:
    """Turn a table into the inputs of an exported model.

    A graph cannot raise, so this refuses the rows that the model refuses in Python.

    Parameters
    ----------
    model : onnx.ModelProto
        From :func:`to_onnx`.
    X : array-like, sparse matrix or data frame
        Rows to score. A frame's columns are matched by name if the model was fitted on names.

    Returns
    -------
    dict
        The second argument of `onnxruntime.InferenceSession.run`.

    See Also
    --------
    to_onnx : Export a model.
    """
    inputs, columns = _read_inputs(model)
    if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        return {tensor.name: np.empty((0, tensor.width or 1), tensor.dtype) for tensor in inputs}
    table = read_table(X, takes_sparse=True)
    positions = _positions(columns, table)
    arrays = feed(inputs, table, positions)
    each_column = (values for tensor in inputs for values in arrays[tensor.name].T)
    for column, values, j in zip(columns, each_column, positions, strict=True):
        if j is not None:
            _check_column(column, values, table, j)
    return arrays
