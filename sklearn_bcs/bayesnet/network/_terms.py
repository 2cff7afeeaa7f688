"""Logits as sums of table rows, and each user's part of a model.

A term picks one row of a table by the states of a few variables, and may scale it by a numeric
variable's score. Both methods store their networks this way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core import Array, check_limit, ranges, saved_as
from ._records import is_own, padded, put, stacked

MAX_TABLE_CELLS = 400_000_000
_TERM_FIELDS = ("starts", "lengths", "scaled_by", "variables", "strides")
_MODEL_FIELDS = ("slopes", "neighbours", "weights", "graphs", "sums")


def check_table(n_rows: float, width: int, share: float = 1.0) -> None:
    """Refuse a table that is too large, or a `share` of one that is heading for twice the limit."""
    cells = n_rows * width
    if cells > 2 * share * MAX_TABLE_CELLS:
        cells /= share
    advice = "Use fewer targets, categories or bins, or require fewer edges."
    check_limit("table cells", cells, MAX_TABLE_CELLS, advice)


class Placement(NamedTuple):
    """Where one term's rows are. They run over its variables' states, the last fastest."""

    start: int
    length: int
    scaled_by: int
    variables: list[int]
    strides: list[int]

    @classmethod
    def of(cls, start: int, variables: list[int], n_states: list[int], scaled_by: int = -1) -> Self:
        """A term over some variables, the unknown state included. `n_states` is of all."""
        strides: list[int] = []
        length = 1
        for variable in reversed(variables):
            strides.insert(0, length)
            length *= n_states[variable] + 1
        return cls(start, length, scaled_by, variables, strides)


@saved_as("bn_lookups")
class Lookups(NamedTuple):
    """The terms of some models. A term of length 0 is padding.

    Attributes
    ----------
    table : ndarray of shape (n_rows, n_logits), float32
    starts, lengths : ndarray of shape (n_models, n_terms)
        Each term's rows in the table.
    scaled_by : ndarray of shape (n_models, n_terms)
        The variable whose score multiplies the row, or -1.
    variables, strides : ndarray of shape (n_models, n_terms, n_parts)
        The term's row is its start, plus each of these variables' state times its stride.
    """

    table: Array
    starts: Array
    lengths: Array
    scaled_by: Array
    variables: Array
    strides: Array

    @classmethod
    def of(cls, table: Array, models: list[list[Placement]]) -> Self:
        """The terms that each model has in a table."""
        shape = len(models), max(map(len, models))
        n_parts = max((len(term.variables) for terms in models for term in terms), default=0)
        lookups = cls(
            table=table,
            starts=np.zeros(shape, np.int32),
            lengths=np.zeros(shape, np.int32),
            scaled_by=np.full(shape, -1, np.int32),
            variables=np.zeros((*shape, n_parts), np.int32),
            strides=np.zeros((*shape, n_parts), np.int32),
        )
        for m, terms in enumerate(models):
            for t, term in enumerate(terms):
                lookups.starts[m, t] = term.start
                lookups.lengths[m, t] = term.length
                lookups.scaled_by[m, t] = term.scaled_by
                lookups.variables[m, t, : len(term.variables)] = term.variables
                lookups.strides[m, t, : len(term.strides)] = term.strides
        return lookups

    @classmethod
    def empty(cls, n_models: int, width: int) -> Self:
        """Models without terms."""
        one = cls.of(np.zeros((0, width), np.float32), [[]])
        return one.repeated(n_models, one.table)

    def repeated(self, n_models: int, table: Array) -> Self:
        """One model's terms for each of several, which have equal parts of `table`."""
        terms = {name: getattr(self, name).repeat(n_models, axis=0) for name in _TERM_FIELDS}
        terms["starts"] += len(table) // n_models * np.arange(n_models, dtype=np.int32)[:, None]
        return self._replace(table=table, **terms)

    def take(self, models: Array) -> Lookups:
        """Some of the models, with a table of only their rows."""
        terms = {name: getattr(self, name)[models] for name in _TERM_FIELDS}
        lengths = terms["lengths"].ravel()
        table = self.table[ranges(terms["starts"].ravel(), lengths)]
        starts = np.cumsum(lengths, dtype=np.int32) - lengths
        return Lookups(table, **terms | {"starts": starts.reshape(terms["starts"].shape)})

    def used_variables(self) -> set[int]:
        """The variables that some term depends on."""
        scaled = self.scaled_by[self.lengths > 0]
        used = np.union1d(self.variables[self.strides > 0], scaled)
        return set(used.tolist()) - {-1}


@saved_as("bn_models")
@dataclass(frozen=True)
class Models:
    """What each user has of their own. Model 0 is nobody's. The arrays have room to spare.

    Attributes
    ----------
    lookups : Lookups
        The terms that are added to the shared ones.
    slopes : ndarray of shape (n_models, n_attributes)
        The weights of the alternatives' attributes.
    neighbours, weights : ndarray of shape (n_models, n_slots)
        The models whose weighted mean is the prediction, heaviest first. Weight 0 is padding.
    graphs : ndarray of shape (n_models, n_bytes)
        The edges [effect, cause] as packed bits, if each user has their own.
    sums : ndarray of shape (n_models, n_sums)
        The weight of the user's rows that are not kept, then what they say of the user's own
        parameters. It has no columns while all rows are kept.
    n_models, n_rows : int
        How many models, and how many rows of the table, are in use.
    """

    lookups: Lookups
    slopes: Array
    neighbours: Array
    weights: Array
    graphs: Array
    sums: Array
    n_models: int
    n_rows: int

    @classmethod
    def of(
        cls,
        models: Array,
        lookups: Lookups,
        slopes: Array | None = None,
        graphs: Array | None = None,
    ) -> Self:
        """Models with these numbers, each of which predicts by itself."""
        n = len(models)
        return cls.from_fields(
            lookups=lookups,
            slopes=np.zeros((n, 0)) if slopes is None else slopes,
            neighbours=models.astype(np.int32)[:, None].copy(),
            weights=np.ones((n, 1), np.float32),
            graphs=np.zeros((n, 0), np.uint8) if graphs is None else graphs,
            sums=np.zeros((n, 0), np.float32),
        )

    @classmethod
    def from_fields(cls, lookups: Lookups, **arrays: Array) -> Self:
        """The inverse of `to_fields`."""
        return cls(lookups, **arrays, n_models=len(lookups.starts), n_rows=len(lookups.table))

    def to_fields(self) -> dict[str, Any]:
        """The arrays, without spare room."""
        compact = self.compact()
        return {name: getattr(compact, name) for name in ("lookups", *_MODEL_FIELDS)}

    @classmethod
    def concatenate(cls, parts: Sequence[Models]) -> Self:
        """Compact models, one after another. Their neighbours keep their numbers."""
        terms = {name: [getattr(part.lookups, name) for part in parts] for name in _TERM_FIELDS}
        offsets = np.cumsum([0] + [part.n_rows for part in parts]).tolist()
        check_table(offsets.pop(), parts[0].lookups.table.shape[1])
        terms["starts"] = [s + offset for s, offset in zip(terms["starts"], offsets, strict=True)]
        table = np.concatenate([part.lookups.table for part in parts])
        lookups = Lookups(table, **{name: stacked(arrays) for name, arrays in terms.items()})
        arrays = {name: stacked([getattr(part, name) for part in parts]) for name in _MODEL_FIELDS}
        return cls.from_fields(lookups, **arrays)

    def take(self, models: Array) -> Models:
        """A compact copy of some models. Their neighbours keep their numbers."""
        arrays = {name: getattr(self, name)[models] for name in _MODEL_FIELDS}
        return self.from_fields(self.lookups.take(models), **arrays)

    def compact(self) -> Models:
        """A copy without spare room."""
        return self.take(np.arange(self.n_models))

    def extended(self, n_models: int) -> Models:
        """With more models, which predict as nobody's does."""
        if n_models == self.n_models:
            return self
        new = self.take(np.zeros(n_models - self.n_models, np.int64))
        return replace(self, n_models=n_models).with_models(np.arange(self.n_models, n_models), new)

    def with_models(self, models: Array, new: Models) -> Models:
        """With some models replaced by compact `new` ones; in place where there is room."""
        old = self._with_room(new.n_rows)
        n_rows = old.n_rows + new.n_rows
        old.lookups.table[old.n_rows : n_rows] = new.lookups.table  # nothing reads these rows yet
        placed = new.lookups._replace(starts=new.lookups.starts + old.n_rows)
        terms = {
            name: put(getattr(old.lookups, name), models, getattr(placed, name), self.n_models)
            for name in _TERM_FIELDS
        }
        arrays = {
            name: put(getattr(old, name), models, getattr(new, name), self.n_models)
            for name in _MODEL_FIELDS
        }
        lookups = Lookups(old.lookups.table, **terms)
        return Models(lookups, **arrays, n_models=self.n_models, n_rows=n_rows)

    def with_neighbours(self, models: Array, neighbours: Array, weights: Array) -> Models:
        """With other neighbours for some models; in place where there is room."""
        return replace(
            self,
            neighbours=put(self.neighbours, models, neighbours, 0),
            weights=put(self.weights, models, weights, 0),
        )

    def _with_room(self, n_more: int) -> Models:
        """With room for more table rows. A full table is copied without the rows out of use."""
        table = self.lookups.table
        if self.n_rows + n_more <= len(table) and is_own(table):
            return self
        lookups = self.lookups.take(np.arange(len(self.lookups.starts)))
        n_rows = len(lookups.table)
        check_table(n_rows + n_more, table.shape[1])
        table = padded(lookups.table, (n_rows + n_more + n_rows // 2, table.shape[1]))
        return replace(self, lookups=lookups._replace(table=table), n_rows=n_rows)
