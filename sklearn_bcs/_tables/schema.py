"""How each column of a table is read."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._core import Array, Header, saved_as
from .cells import (
    CODES,
    EMPTY,
    NUMERIC,
    TEXT,
    TIME,
    is_missing,
    is_text,
    key_of,
    refuse_infinity,
    refuse_times,
    spells_number,
    to_number,
    to_seconds,
)
from .kinds import check_ids, infer_kind, kind_of_categories, kind_of_quantities
from .table import FEW_ROWS, Table
from .vocabulary import UNSEEN, Vocabulary

_LONGEST_PADDED_ID = 20  # the digits of the largest 64-bit integer
_FEW_NUMBERS = 24  # which Python adds up sooner than NumPy starts
_EXACT_IN_FLOAT32 = 2**24
_PLAIN_CELLS = {str, int, float, bool, type(None)}


def _has_infinity(numbers: Array) -> bool:
    flat = numbers.ravel("K")
    # A sum is the quicker test, and is finite for most tables.
    total = sum(flat.tolist()) if len(flat) <= _FEW_NUMBERS else np.vdot(flat, flat)
    return not math.isfinite(total) and bool(np.isinf(flat).any())


@saved_as("schema")
@dataclass(frozen=True)
class Schema:
    """What each column holds. It never changes: `learn` makes another.

    A table is encoded as a float64 matrix. A number is itself, a time is seconds since 1970 in UTC,
    and a category is its code, from 1. A missing value is NaN, and an unknown category `UNSEEN`.

    Attributes
    ----------
    header : Header
    kinds : list of str
        For each column `EMPTY`, `NUMERIC`, `TIME`, `CODES` or `TEXT`. An empty column is read as
        missing, until `learn` meets values in it.
    vocabularies : dict
        The `Vocabulary` of each `CODES` or `TEXT` column, by position.
    categorical, numeric : list of int
        The columns that were declared to hold categories, or else numbers or times.
    ids : list of int
        The categorical columns that must be exact, such as users.
    closed : list of int
        The categorical columns that learn no categories beyond the declared ones.
    boolean_kind : str
        `CODES` or `NUMERIC`: how a column of booleans is read.
    """

    header: Header
    kinds: list[str]
    vocabularies: dict[int, Vocabulary]
    categorical: list[int]
    numeric: list[int]
    ids: list[int]
    closed: list[int]
    boolean_kind: str

    @classmethod
    def declare(
        cls,
        header: Header,
        *,
        categorical: Iterable[int] = (),
        numeric: Iterable[int] = (),
        ids: Iterable[int] = (),
        categories: Mapping[int, Any] | None = None,
        boolean_kind: str = NUMERIC,
    ) -> Self:
        """The schema before any row is seen. `categories` lists a column's values, in order."""
        kinds = [EMPTY] * len(header)
        vocabularies = {}
        for j, cells in (categories or {}).items():
            name = header.shown(j)
            if isinstance(cells, str) or not len(cells):
                raise ValueError(f"categories[{name!r}] must be a list of values.")
            kinds[j] = TEXT if any(map(is_text, cells)) else CODES
            keys = (key_of(cell, kinds[j], name) for cell in cells)
            vocabularies[j] = Vocabulary.of(key for key in keys if key is not None)
        id_columns = sorted(ids)
        return cls(
            header=header,
            kinds=kinds,
            vocabularies=vocabularies,
            categorical=sorted({*categorical, *id_columns, *vocabularies}),
            numeric=sorted(numeric),
            ids=id_columns,
            closed=sorted(vocabularies),
            boolean_kind=boolean_kind,
        )

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """A saved schema. Format 2 also said whether the estimator took times."""
        fields.pop("takes_times", None)
        return cls(**fields)

    @classmethod
    def of_numbers(cls, header: Header) -> Self:
        """The schema of a table whose columns are all numeric."""
        return replace(cls.declare(header), kinds=[NUMERIC] * len(header))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether every column is `NUMERIC`."""
        return set(self.kinds) == {NUMERIC}

    @cached_property
    def time_columns(self) -> list[int]:
        """The columns that are `TIME`."""
        return [j for j, kind in enumerate(self.kinds) if kind == TIME]

    @cached_property
    def _empty_columns(self) -> list[int]:
        return [j for j, kind in enumerate(self.kinds) if kind == EMPTY]

    @cached_property
    def _open_columns(self) -> list[int]:
        return [j for j in self.vocabularies if j not in self.closed]

    def n_categories(self, j: int) -> int:
        """How many categories a column has; 0 if it is not categorical."""
        return len(self.vocabularies.get(j, ()))

    def with_vocabulary(self, j: int, vocabulary: Vocabulary) -> Self:
        """With other categories in one column."""
        return replace(self, vocabularies=self.vocabularies | {j: vocabulary})

    def learn(self, table: Table) -> tuple[Self, Array]:
        """The schema with the table's kinds and new categories, and the table encoded by it.

        The schema is this very object if the table has nothing new.
        """
        schema = self.with_kinds(table)
        if table.n_rows <= FEW_ROWS:
            values = schema.encode(table)
            if not schema._open_columns or UNSEEN not in values[:, schema._open_columns]:
                return schema, values
        schema = schema.with_categories(table)
        return schema, schema.encode(table)

    def with_kinds(self, table: Table) -> Self:
        """With a kind for each empty column in which the table has values."""
        found = {j: self._kind_in(table, j) for j in self._empty_columns}
        found = {j: kind for j, kind in found.items() if kind != EMPTY}
        if not found:
            return self
        kinds = [found.get(j, kind) for j, kind in enumerate(self.kinds)]
        new = {j: Vocabulary() for j, kind in found.items() if kind in (CODES, TEXT)}
        return replace(self, kinds=kinds, vocabularies=self.vocabularies | new)

    def with_categories(self, table: Table) -> Self:
        """With the table's new categories."""
        schema = self
        for j in self._open_columns:
            name = self.header.shown(j)
            keys = (key_of(cell, self.kinds[j], name) for cell in table.column(j).levels()[0])
            vocabulary = self.vocabularies[j].extended(keys)
            if vocabulary is not self.vocabularies[j]:
                self._check_new_numbers(table, j)
                schema = schema.with_vocabulary(j, vocabulary)
        return schema

    def _kind_in(self, table: Table, j: int) -> str:
        if j in self.categorical:
            return kind_of_categories(table.column(j))
        if table.sparse is not None:
            return NUMERIC
        if j in self.numeric:
            return kind_of_quantities(table.column(j))
        return infer_kind(table.column(j), self.header.shown(j), self.boolean_kind)

    def encode(self, table: Table) -> Array:
        """The table as a float64 matrix, which may be the caller's own array: never write to it."""
        self._check_order(table)
        numbers = table.numbers() if self.is_numeric else None
        if numbers is not None:
            values = np.asarray(numbers, dtype=np.float64)
            if _has_infinity(values):
                column = int(np.isinf(values).any(axis=0).argmax())
                raise refuse_infinity(self.header.shown(column))
            return values
        if table.n_rows <= FEW_ROWS and self._are_plain(rows := table.cells()):
            encoded = [[self.encode_cell(cell, j) for j, cell in enumerate(row)] for row in rows]
            return np.array(encoded, dtype=np.float64)
        values = np.empty((table.n_rows, len(self.kinds)), order="F")
        for j in range(len(self.kinds)):
            values[:, j] = self.encode_column(table, j)
        return values

    def _are_plain(self, rows: list[Any]) -> bool:
        """Whether these cells mean the same without their columns' data types."""
        for row in rows:
            if not _PLAIN_CELLS.issuperset(map(type, row)):
                return False
            for cell in (row[j] for j in self.vocabularies if type(row[j]) is float):
                if cell % 1 > 0 or abs(cell) >= _EXACT_IN_FLOAT32:  # it may have been rounded
                    return False
        return True

    def encode_column(self, table: Table, j: int) -> Array:
        """One column of `encode`."""
        kind = self.kinds[j]
        if kind == EMPTY:
            return np.full(table.n_rows, np.nan)
        column = table.column(j)
        name = self.header.shown(j)
        if j in self.ids:
            check_ids(column, name)
        if column.is_time and kind == NUMERIC:
            raise refuse_times(name)
        if column.distinct is None and (kind == NUMERIC or (kind == TIME and column.is_time)):
            numbers = np.asarray(column.values, dtype=np.float64)
            if _has_infinity(numbers):
                raise refuse_infinity(name)
            return numbers
        distinct, positions = column.levels()
        encoded = [self.encode_cell(cell, j) for cell in distinct]
        return np.array(encoded, dtype=np.float64)[positions]

    def encode_cell(self, cell: Any, j: int) -> float:
        """One cell of `encode`."""
        kind = self.kinds[j]
        name = self.header.shown(j)
        if kind == NUMERIC:
            return to_number(cell, name)
        if kind == TIME:
            return to_seconds(cell, name)
        if kind == EMPTY:
            return math.nan
        if kind == CODES and is_text(cell) and cell != "" and not spells_number(str(cell)):
            return UNSEEN  # a word among codes is one more value never seen
        key = key_of(cell, kind, name)
        if key is None:
            return math.nan
        code = self.vocabularies[j].code(key)
        if code == UNSEEN and kind == TEXT and not is_text(cell):
            self._check_padding(key, j)
        return code

    def _check_new_numbers(self, table: Table, j: int) -> None:
        """Check a text column's numbers against the categories that were known before them."""
        if self.kinds[j] == TEXT and len(self.vocabularies[j]):
            for cell in table.column(j).levels()[0]:
                if not is_text(cell) and not is_missing(cell):
                    self.encode_cell(cell, j)

    def _check_padding(self, digits: str, j: int) -> None:
        """Refuse a number that looks like known text whose leading zeros were lost on the way."""
        for padded in map(digits.zfill, range(len(digits) + 1, _LONGEST_PADDED_ID + 1)):
            if padded in self.vocabularies[j]:
                raise ValueError(
                    f"Column {self.header.shown(j)!r} has the number {digits}, and the model knows "
                    f"the text {padded!r}. Read the column as text, so that it keeps its leading "
                    "zeros."
                )

    def _check_order(self, table: Table) -> None:
        """Refuse integer labels in another order, as scikit-learn does for names."""
        if table.labels is None or not isinstance(table.labels[0], Integral):
            return
        expected = self.header.labels or list(range(len(self.header)))
        if table.labels != expected and set(table.labels) == set(expected):
            raise ValueError(
                "The columns must be in the same order as they were in fit: "
                f"{expected}, not {table.labels}."
            )
