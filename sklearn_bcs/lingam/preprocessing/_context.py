"""Context columns, such as a site or an experiment, each of whose values shifts the variables."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from ..._core import Array, saved_as
from ..._tables import Schema
from ._columns import has_two_values

_ROWS_FOR_A_MEDIAN = 5
_MAX_ROUNDS = 2000  # contexts that nearly coincide take many; an error left would pass for data
_SETTLED = 1e-7  # the last change in a variable's shifts, over the largest of them


@saved_as("context")
@dataclass(frozen=True, eq=False)
class Context:
    """How each value of each context column shifts the variables.

    A column's levels are: a value never seen, its categories by code, and a missing value.

    Attributes
    ----------
    columns : their positions in the table.
    starts : (columns + 1,) where each column's levels start.
    counts : (levels,) the training rows at each level.
    shifts : (levels, p) 0 on average over those rows, and at a level that had none.
    """

    columns: list[int]
    starts: Array
    counts: Array
    shifts: Array

    @classmethod
    def unfitted(cls, schema: Schema, columns: list[int], p: int) -> Self:
        """The levels of these columns, with no shifts."""
        starts = np.cumsum([0] + [schema.n_categories(j) + 2 for j in columns])
        return cls(columns, starts, np.zeros(starts[-1]), np.zeros((starts[-1], p)))

    @property
    def blocks(self) -> list[slice]:
        """The levels of each column."""
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]

    @property
    def n_shifts(self) -> int:
        """How many numbers were fitted to each variable."""
        return int(np.count_nonzero(self.counts)) - len(self.columns)

    def levels(self, values: Array) -> Array:
        """(n, columns): the level of each context cell of an encoded table."""
        if not self.columns:
            return np.empty((len(values), 0), int)
        codes = values[:, self.columns]
        return np.where(np.isnan(codes), self.starts[1:] - 1, codes + self.starts[:-1]).astype(int)

    def shift_at(self, levels: Array) -> Array:
        """(n, p): how far the context moves each row."""
        return np.asarray(sum(self.shifts[column] for column in levels.T))

    def indicators(self, levels: Array) -> sparse.csr_array:
        """(levels, n): 1 where a row has a level."""
        n, k = levels.shape
        cells = np.ones(levels.size), levels.ravel(), np.arange(n + 1) * k
        return sparse.csr_array(sparse.csc_array(cells, shape=(len(self.counts), n)))

    def solve(self, together: sparse.csr_array, sums: Array) -> Array:
        """The least-squares shifts of centred values, one context column at a time in turn.

        `together` counts the rows that have each two levels, and `sums` adds up each level's rows.
        """
        counts = np.maximum(together.diagonal(), 1)[:, None]
        shifts = np.zeros(sums.shape)
        parts = [(block, together[block]) for block in self.blocks]
        for _ in range(_MAX_ROUNDS if len(parts) > 1 else 1):
            before = shifts.copy()
            for block, rows in parts:
                shifts[block] += (sums[block] - rows @ shifts) / counts[block]
            if (np.abs(shifts - before) <= _SETTLED * np.abs(shifts).max(axis=0, initial=0)).all():
                break
        return shifts

    def fitted_to(self, columns: Array, levels: Array) -> Context:
        """With the shifts of `columns`, one variable a row, each from the rows that have it."""
        indicators = self.indicators(levels)
        together = indicators @ indicators.T
        shifts = np.zeros((len(self.counts), len(columns)))
        is_missing = np.isnan(columns)
        has_gaps = is_missing.any(axis=1)
        shifts[:, ~has_gaps] = self.solve(together, indicators @ _centred(columns[~has_gaps]).T)
        for i in np.flatnonzero(has_gaps & ~is_missing.all(axis=1)):
            own = indicators[:, ~is_missing[i]]
            sums = own @ _centred(columns[i, ~is_missing[i]])[:, None]
            shifts[:, [i]] = self.solve(own @ own.T, sums)
        return replace(self, counts=together.diagonal(), shifts=shifts)

    def after(self, precedes: Array, columns: Array, levels: Array) -> Context:
        """With each context's shifts as they are when the variables that precede it are held.

        `precedes` is a mask of shape (context columns, p). Those variables are then not shifted.
        """
        if not precedes.any():
            return self
        adjusted = columns.T - self.shift_at(levels)
        is_read = ~np.isnan(adjusted)
        adjusted -= np.nansum(adjusted, axis=0) / np.maximum(is_read.sum(axis=0), 1)
        adjusted[~is_read] = 0
        units = np.linalg.norm(adjusted, axis=0) + 1e-300
        shifts = self.shifts.copy()
        for block, earlier in zip(self.blocks, precedes, strict=True):
            slopes = np.linalg.lstsq((adjusted / units)[:, earlier], adjusted)[0]
            shifts[block] -= (shifts[block] / units)[:, earlier] @ slopes
            shifts[block, earlier] = 0
        return replace(self, shifts=shifts)


def _centred(values: Array) -> Array:
    """Exactly 0 for a constant."""
    deviations = values - values[..., :1]
    return np.asarray(deviations - deviations.mean(axis=-1, keepdims=True))


def _median_shifts(column: Array, level: Array) -> Array:
    """Each level's median, less that of all. 0 where rows are so few that it may be a bad cell."""
    present = np.argsort(column)[: np.count_nonzero(column == column)]
    sizes = np.bincount(level[present], minlength=level.max() + 1)
    shifts = np.zeros(len(sizes))
    if (common := sizes >= _ROWS_FOR_A_MEDIAN).any():
        small = level[present].astype(np.min_scalar_type(len(sizes)))  # these sort by radix
        by_level = column[present[np.argsort(small, kind="stable")]]
        middles = (np.cumsum(sizes) - (sizes + 1) // 2)[common]
        shifts[common] = by_level[middles] - column[present[len(present) // 2]]
    return shifts


def less_medians(columns: Array, levels: Array) -> Array:
    """`columns` less their median at each level: rough shifts, which bad cells do not move."""
    left = np.array(columns, order="C")
    for column in (column for column in left if not has_two_values(column)):
        for level in levels.T:
            column -= _median_shifts(column, level)[level]
    return left
