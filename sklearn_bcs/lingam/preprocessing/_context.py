"""Context columns, such as a site or an experiment, each of whose values shifts the variables."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import ndimage, sparse

from ..._core import Array, saved_as
from ..._tables import Schema

_MAX_ROUNDS = 200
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

    def levels(self, values: Array) -> Array:
        """(n, columns): the level of each context cell of an encoded table."""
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

    def fitted_to(self, columns: Array, levels: Array) -> "Context":
        """With the shifts of `columns`, one variable a row, each from the rows that have it."""
        indicators = self.indicators(levels)
        together = indicators @ indicators.T
        shifts = np.zeros((len(self.counts), len(columns)))
        for i, column in enumerate(columns):
            present = ~np.isnan(column)
            if present.any():
                own = indicators if present.all() else indicators[:, present]
                centred = column[present] - column[present][0]  # exactly 0 if constant
                sums = own @ (centred - centred.mean())[:, None]
                shifts[:, [i]] = self.solve(together if present.all() else own @ own.T, sums)
        return Context(self.columns, self.starts, together.diagonal(), shifts)

    def with_median_shifts(self, columns: Array, levels: Array, least_rows: int) -> "Context":
        """With rough shifts that bad cells do not move. Levels with few rows get none."""
        shifts = np.zeros(self.shifts.shape)
        for i, column in enumerate(columns):
            present = ~np.isnan(column)
            left = column[present] - (np.median(column[present]) if present.any() else 0)
            for level in levels[present].T:
                common = np.flatnonzero(np.bincount(level) >= least_rows)
                if len(common):
                    shifts[common, i] = ndimage.median(left, level, common)
                    left = left - shifts[level, i]
        return Context(self.columns, self.starts, self.counts, shifts)
