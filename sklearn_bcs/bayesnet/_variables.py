"""From a table to values, and from values to the states of a network's variables.

A value is a number or a category's code. A state is a bin or a code, from 1; state 0 is "unknown".
The variables are the columns that are kept, then the hour and the weekday of each datetime column.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._core import Array, free_name, kernel, saved_as
from .._tables import NUMERIC, TIME, Schema, Table

SECONDS_AN_HOUR = 3600.0
HOURS_A_DAY = 24.0
DAYS_A_WEEK = 7.0
EPOCH_WEEKDAY = 3.0  # 1 January 1970 was a Thursday, and Monday is 0
_DENSE_CELLS = 2**20  # a sparse table this small is quicker to read whole than by column


@saved_as("bn_layout")
@dataclass(frozen=True)
class Layout:
    """Which columns of X become variables.

    Attributes
    ----------
    columns : list of int
        The columns that are kept: all, unless X was sparse and large.
    user, time : int
        The columns of ids and of times, or -1. Neither has states.
    clocks : list of int
        The datetime columns.
    """

    columns: list[int]
    user: int
    time: int
    clocks: list[int]

    @cached_property
    def sources(self) -> list[int]:
        """The column that each variable comes from."""
        return [*self.columns, *self.clocks, *self.clocks]

    @cached_property
    def time_variable(self) -> int:
        """Where the times are among the variables, or -1."""
        return self.columns.index(self.time) if self.time >= 0 else -1

    @cached_property
    def is_context(self) -> Array:
        """Whether each kept column is one that can have states itself."""
        return ~np.isin(self.columns, [self.user, self.time, *self.clocks])

    def with_clocks(self, schema: Schema) -> "Layout":
        """With every column that the schema knows to hold datetimes."""
        return replace(self, clocks=[j for j in self.columns if schema.kinds[j] == TIME])

    def names(self, schema: Schema, taken: list[str]) -> list[str]:
        """The variables' names. Those of hours and weekdays avoid the `taken` ones."""
        given = schema.header.names
        names = [given[j] for j in self.columns]
        for part in ("hour", "weekday"):
            names += [free_name(f"{given[j]}_{part}", given + taken) for j in self.clocks]
        return names

    def read(self, schema: Schema, table: Table) -> Array:
        """The kept columns, encoded."""
        keeps_all = len(self.columns) == table.n_columns
        if keeps_all or table.n_rows * table.n_columns <= _DENSE_CELLS:
            encoded = schema.encode(table)
            return encoded if keeps_all else encoded[:, self.columns]
        return np.column_stack([schema.encode_column(table, j) for j in self.columns])

    def split(self, encoded: Array) -> tuple[Array, Array]:
        """The variables' values and each row's user, from what `read` gives."""
        values = self.with_calendar(encoded)
        if self.user < 0:
            return values, np.ones(len(values), np.int32)
        ids = values[:, self.columns.index(self.user)]
        users = np.fmax(ids, 0).astype(np.int32)
        ids[:] = 0
        return values, users

    def with_calendar(self, values: Array) -> Array:
        """A copy of the kept columns, followed by the hours and the weekdays, in UTC."""
        kept = values[:, : len(self.columns)]
        if not self.clocks:
            return np.array(kept, order="C")
        seconds = kept[:, [self.columns.index(j) for j in self.clocks]]
        hours = np.floor(seconds / SECONDS_AN_HOUR)
        days = np.floor(hours / HOURS_A_DAY)
        calendar = [hours % HOURS_A_DAY, (days + EPOCH_WEEKDAY) % DAYS_A_WEEK]
        return np.ascontiguousarray(np.hstack([kept, *calendar]))


def screen_columns(matrix: Any, labels: Array, weights: Array, n_kept: int) -> list[int]:
    """The columns of a sparse matrix whose being non-zero says most about the labels, by χ²."""
    present = sparse.csr_array(matrix != 0).astype(np.float64)
    classes = np.unique(labels, return_inverse=True)[1]
    by_class = sparse.csr_array((weights, (classes, np.arange(len(labels)))))
    shares = np.maximum(by_class.sum(axis=1) / weights.sum(), np.finfo(float).tiny)
    counts = by_class @ present
    totals = counts.sum(axis=0)
    chi_squared = (1 / shares) @ counts.power(2) / np.maximum(totals, 1e-300) - totals
    return sorted(np.argsort(-chi_squared, kind="stable")[:n_kept].tolist())


def quantile_edges(numbers: Array, weights: Array, n_bins: int) -> Array:
    """Edges midway between observed values: a bin for each if they are few, else even weights."""
    is_known = ~np.isnan(numbers)
    distinct, positions = np.unique(numbers[is_known], return_inverse=True)
    cuts = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > n_bins:
        below = np.cumsum(np.bincount(positions, weights[is_known]))
        goals = below[-1] * np.arange(1, n_bins) / n_bins
        cuts = np.unique(np.rint(np.interp(goals, below[:-1], cuts)).astype(int))
    return np.asarray(distinct[cuts] / 2 + distinct[cuts + 1] / 2)


def _declared_edges(schema: Schema, column: int, given: Any) -> Array:
    name = schema.header.shown(column)
    edges = np.asarray(given, dtype=np.float64)
    if column in schema.vocabularies:
        raise ValueError(f"bin_edges names column {name!r}, which is categorical.")
    if edges.ndim != 1 or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise ValueError(f"bin_edges[{name!r}] must be finite and increasing.")
    return edges


@saved_as("bn_binning")
@dataclass(frozen=True)
class Binning:
    """The states of each variable, as of the last full fit.

    Attributes
    ----------
    n_states : ndarray
        Without the unknown state.
    numeric : ndarray of bool
    edges : ndarray of shape (n_variables, a power of two less one)
        Filled up with infinity.
    missing_states : ndarray
        The state of a missing value: a categorical variable's last if it had any, else 0.
    """

    n_states: Array
    numeric: Array
    edges: Array
    missing_states: Array

    @classmethod
    def of_edges(cls, edges: list[Array]) -> Self:
        """Numeric variables with these edges."""
        most = max(map(len, edges), default=0)
        table = np.full((len(edges), 2 ** most.bit_length() - 1), np.inf)
        for row, given in zip(table, edges, strict=True):
            row[: len(given)] = given
        n_states = np.array([len(given) + 1 for given in edges], np.int64)
        return cls(n_states, np.ones(len(edges), bool), table, np.zeros_like(n_states))

    def states(self, values: Array) -> Array:
        """The states, as (rows, variables). A value on an edge is in the bin below it."""
        states = np.zeros(values.shape, np.int32)
        _find_states(values, self.n_states, self.numeric, self.edges, self.missing_states, states)
        return states


def fit_binning(
    schema: Schema,
    layout: Layout,
    values: Array,
    weights: Array,
    n_bins: int,
    bin_edges: dict[int, Any],
) -> Binning:
    """Bin the numeric variables, and count the categories of the others."""
    declared = {j: _declared_edges(schema, j, given) for j, given in bin_edges.items()}
    edges = [np.empty(0)] * values.shape[1]
    numeric = np.zeros(len(edges), bool)
    n_categories = np.zeros(len(edges), np.int64)
    for v, j in enumerate(layout.sources):
        is_calendar = v >= len(layout.columns)
        if j in (layout.user, layout.time) and not is_calendar:
            continue
        numeric[v] = is_calendar or schema.kinds[j] == NUMERIC
        n_categories[v] = schema.n_categories(j)
        if j in declared and not is_calendar:
            edges[v] = declared[j]
        elif numeric[v]:
            edges[v] = quantile_edges(values[:, v], weights, n_bins)
    has_missing = (n_categories > 0) & np.isnan(values).any(axis=0)
    bins = Binning.of_edges(edges)
    n_states = np.where(numeric, bins.n_states, n_categories + has_missing)
    return Binning(n_states, numeric, bins.edges, n_states * has_missing)


@kernel(allocates=False)
def _find_states(
    values: Array, n_states: Array, numeric: Array, edges: Array, missing: Array, states: Array
) -> None:
    for r in range(len(values)):
        for v in range(len(n_states)):
            value = values[r, v]
            if value != value:
                states[r, v] = missing[v]
            elif numeric[v]:
                below = 0
                step = 1
                while 2 * step < n_states[v]:
                    step *= 2
                while step and n_states[v] > 1:
                    below += step * (value > edges[v, below + step - 1])
                    step //= 2
                states[r, v] = below + 1
            elif 1 <= value <= n_states[v] - (missing[v] > 0):
                states[r, v] = np.int32(value)
