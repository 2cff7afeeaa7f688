"""The description of a graph's inputs in its file's metadata, and `make_inputs`, which obeys it.

The deployment kit's `score.py` and `predict.mjs` obey the same description.
"""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import chain, count, islice
from typing import Any

import numpy as np
import onnx

from .._core import Array
from .._tables import TEXT, TIME, Schema, Table, Vocabulary, factorize, read_table
from .._tables.cells import refuse_infinity
from .._tables.rows import follow_rows
from .._tables.table import FEW_ROWS
from ..bayesnet._reading import check_label_types
from ._graph import DOUBLE, FLOAT, INT64, STRING, Tensor, by_column
from ._inputs import MISSING, cell_reader, read_column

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

DIGEST = "inputs_digest"  # the entry of the metadata that stands for a description, however long
_MOST_READERS = 16  # that are kept, since a model's callers ask again for every row

# The cells that mean the same in a column of any data type.
_PLAIN_CELLS: dict[str, Any] = {NUMBER: (float, int), TIME: (str, datetime), TEXT: str, ID: int}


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

    def is_case(self, case: str, values: Any, missing: Any) -> Any:
        """Whether a value, or each of an array's, is one of the cases, as the graph takes it."""
        if case == MISSING_VALUE:
            return (values != values) | (values == missing)
        if case == FRACTION:
            return values % 1 > 0
        if case != UNKNOWN:
            return values < 0 if case == NEGATIVE else values == 0
        if isinstance(values, np.ndarray):
            distinct, positions = factorize(values)
            return np.array([self.is_case(case, value, missing) for value in distinct])[positions]
        key = str(values) if self.kind == ID else values
        return key not in self.vocabulary and not self.is_case(MISSING_VALUE, values, missing)


@dataclass(frozen=True)
class HistoryDescription:
    """The further inputs of a file that takes earlier rows, in order of user and time.

    Attributes
    ----------
    user, time : int or None
        Positions among the input columns.
    copies : dict
        For each input of the earlier rows' columns, the input that it is like.
    labels : str
        The input of each earlier row's position among the joint classes.
    spans : str
        The input of where the rows of each row's user start and stop among the earlier ones.
    classes_digest : str
    """

    user: int | None
    time: int | None
    copies: dict[str, str]
    labels: str
    spans: str
    classes_digest: str

    def inputs(
        self, now: dict[str, Array], past: dict[str, Array], joint: Array
    ) -> dict[str, Array]:
        """Those inputs, from the ordinary ones of both sets of rows. A class of -1 is skipped."""
        users = np.concatenate([_column(past, self.user), _column(now, self.user)])
        users = np.unique(users, return_inverse=True)[1]
        past_users, asked = users[: len(joint)], users[len(joint) :]
        order = np.lexsort((_column(past, self.time), past_users))
        order = order[joint[order] >= 0]
        spans = np.searchsorted(past_users[order], asked[:, None] + [0, 1])
        arrays = {name: past[source][order] for name, source in self.copies.items()}
        return arrays | {self.labels: joint[order, None], self.spans: spans.astype(INT64)}


def _column(arrays: dict[str, Array], position: int | None) -> Array:
    """One column of a graph's ordinary inputs, or zeros for None."""
    columns = [column for values in arrays.values() for column in values.T]
    return np.zeros(len(columns[0])) if position is None else columns[position]


def kind_of(tensor: Tensor) -> str:
    """The kind of the columns of an input that the graph uses."""
    return {STRING: TEXT, INT64: ID}.get(tensor.dtype, TIME if tensor.is_time else NUMBER)


class _ColumnReader:
    """Reads one column as the graph takes it, and raises where Python would."""

    def __init__(self, position: int, description: ColumnDescription, tensor: Tensor) -> None:
        self.name = position if description.name is None else description.name
        self.is_used = description.kind != UNUSED
        self._description = description
        self._tensor = tensor._replace(is_time=description.kind == TIME)
        self._missing = MISSING[tensor.dtype]
        self._read_cell = cell_reader(self._tensor)

    def check(self, values: Array) -> None:
        """Raise if Python would, for these values."""
        if self.is_used and values.dtype.kind == "f" and np.isinf(values).any():
            raise refuse_infinity(self.name)
        for case in self._description.refuses:
            if (is_refused := self._description.is_case(case, values, self._missing)).any():
                row = int(is_refused.argmax())
                raise ValueError(
                    f"Column {self.name!r} has {values.tolist()[row]!r} in row {row}, and "
                    f"the model takes no {case} value there."
                )

    def _from_cells(self, rows: list[Any], j: int) -> list[Any] | None:
        """A few rows' values, without NumPy. None if a cell needs its column's type or an error."""
        description = self._description
        values = []
        for row in rows:
            if not isinstance(row[j], _PLAIN_CELLS[description.kind]):
                return None
            value = self._read_cell(row[j], self.name)
            for case in description.refuses:
                if description.is_case(case, value, self._missing):
                    return None
            values.append(value)
        return values

    def __call__(self, table: Table, j: int, rows: list[Any]) -> Any:
        """The values of a table's column. `rows` are the table's cells, if they are few."""
        if not self.is_used:
            return np.full(table.n_rows, self._missing)
        if few := self._from_cells(rows, j):
            return few
        values = read_column(self._tensor, table, j)
        self.check(values)
        if self._description.kind == TEXT:
            _check_padding(table, j, self._description.vocabulary)
        return values


def _check_padding(table: Table, j: int, known: Vocabulary) -> None:
    """Have the schema refuse a number that is known text without its leading zeros."""
    if numbers := [cell for cell in table.column(j).levels()[0] if type(cell) in (int, float)]:
        schema = replace(Schema.declare(table.header), kinds=[TEXT] * table.n_columns)
        schema = schema.with_vocabulary(j, known)
        for number in numbers:
            schema.encode_cell(number, j)


def _declared(value: onnx.ValueInfoProto) -> Tensor:
    declared = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    return Tensor(value.name, dtype, declared.shape.dim[1].dim_value)


class _Reader:
    """Turns tables into one graph's inputs: numbers as one matrix, anything else by column."""

    def __init__(self, model: onnx.ModelProto) -> None:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        further = set()
        self.history = None
        if "history" in metadata:
            self.history = HistoryDescription(**json.loads(metadata["history"]))
            further = {*self.history.copies, self.history.labels, self.history.spans}
            classes = json.loads(metadata["classes"])
            by_target = classes if isinstance(classes[0], list) else [classes]
            self._classes = [{label: k for k, label in enumerate(each)} for each in by_target]
        self.inputs = [_declared(value) for value in model.graph.input if value.name not in further]
        tensors = by_column(self.inputs)
        if "inputs" in metadata:
            described = [ColumnDescription(**entry) for entry in json.loads(metadata["inputs"])]
        else:  # as in skl2onnx's own files
            described = [ColumnDescription(None, kind_of(tensor)) for tensor in tensors]
        self._columns = list(map(_ColumnReader, count(), described, tensors))
        self._names = [column.name for column in self._columns]
        self._in_order = list(range(len(tensors)))
        is_real = {tensor.dtype for tensor in self.inputs} in ({FLOAT}, {DOUBLE})
        self._takes_numbers = is_real and all(c.kind != TIME for c in described)
        # A finite number needs no other check in the rest.
        self._strict = [k for k, c in enumerate(described) if set(c.refuses) - {MISSING_VALUE}]

    def _places(self, table: Table) -> list[int]:
        """Where each column is in the table. One that nothing uses may be anywhere."""
        labels = table.labels
        if labels == self._names:
            return self._in_order
        if labels is None or not (isinstance(self._names[0], str) or {*self._names} <= {*labels}):
            if table.n_columns != len(self._names):
                raise ValueError(
                    f"X has {table.n_columns} columns, and the graph {len(self._names)}."
                )
            return self._in_order
        found = dict(zip(labels, count()))
        if absent := [c.name for c in self._columns if c.is_used and c.name not in found]:
            raise ValueError(f"X lacks the columns {absent}.")
        return [found.get(name, 0) for name in self._names]

    def _from_matrix(self, matrix: Array) -> dict[str, Array]:
        is_one_input = len(self.inputs) == 1
        matrix = matrix.astype(self.inputs[0].dtype, order="C" if is_one_input else "F")
        doubtful = self._strict
        is_finite = np.isfinite(matrix)
        if np.count_nonzero(is_finite) < is_finite.size:
            doubtful = np.flatnonzero(~is_finite.all(axis=0)).tolist() + doubtful
        for k in doubtful:
            self._columns[k].check(matrix[:, k])
        if is_one_input:
            return {self.inputs[0].name: matrix}
        return {t.name: values for t, values in zip(self.inputs, matrix.T[..., None], strict=True)}

    def joint_classes(self, y: Any, n_rows: int) -> Array:
        """Each label's position among the joint classes, or -1."""
        labels = np.asarray(y, dtype=object)
        if len(labels) != n_rows or labels.size != n_rows * len(self._classes):
            raise ValueError(
                f"The history has {n_rows} rows and the model {len(self._classes)} target(s), but "
                f"its labels have the shape {labels.shape}."
            )
        joint = np.zeros(n_rows, INT64)
        by_target = labels.reshape(n_rows, len(self._classes)).T.tolist()
        for column, codes in zip(by_target, self._classes, strict=True):
            found = np.array([codes.get(label, -1) for label in column], INT64)
            check_label_types(column[:1], list(islice(codes, min(n_rows, 1))))
            joint = np.where(np.minimum(joint, found) < 0, -1, joint * len(codes) + found)
        return joint

    def __call__(self, X: Any) -> dict[str, Array]:
        if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
            return {t.name: np.empty((0, t.width or 1), t.dtype) for t in self.inputs}
        table = read_table(X, takes_sparse=True)
        places = self._places(table)
        matrix = table.numbers() if self._takes_numbers else None
        rows = table.cells() if matrix is None and table.n_rows <= FEW_ROWS else []
        if self._takes_numbers and rows and {float, int}.issuperset(map(type, chain(*rows))):
            matrix = np.array(rows, float)
        if matrix is not None:
            return self._from_matrix(matrix if places is self._in_order else matrix[:, places])
        columns = (read(table, j, rows) for read, j in zip(self._columns, places, strict=True))
        return {
            t.name: np.array(list(islice(columns, t.width or 1)), t.dtype, order="F").T
            for t in self.inputs
        }


_READERS: dict[tuple[Any, ...], _Reader] = {}


def _reader_of(model: onnx.ModelProto) -> _Reader:
    """A graph's reader. A ModelProto has no hash or weak reference, so its content is the key."""
    entries = {entry.key: entry for entry in model.metadata_props}
    described = entries.get(DIGEST, entries.get("inputs"))
    key = (
        described and described.value,
        "history" in entries and entries["history"].value,
        *(value.SerializeToString() for value in model.graph.input),
    )
    if (reader := _READERS.get(key)) is None:
        if len(_READERS) >= _MOST_READERS:
            _READERS.clear()
        reader = _READERS[key] = _Reader(model)
    return reader


def make_inputs(
    model: onnx.ModelProto, X: Any, history: tuple[Any, Any] | None = None
) -> dict[str, Array]:
    """Turn a table into the inputs of an exported model.

    A graph cannot raise, so this refuses the rows that the model refuses in Python.

    Parameters
    ----------
    model : onnx.ModelProto
        From :func:`to_onnx`.
    X : array-like, sparse matrix or data frame
        Rows to score. A frame's columns are matched by name if the model was fitted on names.
    history : (X, y), default=None
        For a file exported with `history="input"`: earlier rows and their choices, of any users and
        in any order. Each row of X gets its own user's. None is no history.

    Returns
    -------
    dict
        The second argument of `onnxruntime.InferenceSession.run`.

    See Also
    --------
    to_onnx : Export a model.
    """
    reader = _reader_of(model)
    arrays = reader(X)
    if reader.history is None:
        if history is not None:
            raise ValueError('Only a file that was exported with history="input" takes a history.')
        return arrays
    if not (history is None or (isinstance(history, tuple | list) and len(history) == 2)):
        raise ValueError("history must be a pair: the earlier rows, and their choices.")
    rows, y = history or ([], [])
    past = reader(rows)
    n_rows = len(past[reader.inputs[0].name])
    if n_rows and hasattr(y, "iloc"):
        y = follow_rows(y, read_table(rows, takes_sparse=True), "y")
    return arrays | reader.history.inputs(arrays, past, reader.joint_classes(y, n_rows))
