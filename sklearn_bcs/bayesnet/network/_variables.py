"""From a table to values, and from values to the states of a network's variables.

A value is a number or a category's code. A state is a bin or a code, from 1; state 0 is "unknown".
The variables are the columns that are kept, then the hour and the weekday of each datetime column.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._core import Array, free_name, saved_as
from ..._tables import NUMERIC, TIME, Binning, Schema, Table, hour_and_weekday, quantile_edges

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
        The columns of times, which also give an hour and a weekday.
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
        return ~np.isin(self.columns, [self.user, self.time])

    def with_clocks(self, schema: Schema) -> Layout:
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
        return np.ascontiguousarray(np.hstack([kept, *hour_and_weekday(seconds)]))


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


def _declared_edges(schema: Schema, column: int, given: Any) -> Array:
    name = schema.header.shown(column)
    edges = np.asarray(given, dtype=np.float64)
    if column in schema.vocabularies:
        raise ValueError(f"bin_edges names column {name!r}, which is categorical.")
    if edges.ndim != 1 or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise ValueError(f"bin_edges[{name!r}] must be finite and increasing.")
    return edges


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
        numeric[v] = is_calendar or schema.kinds[j] in (NUMERIC, TIME)
        n_categories[v] = schema.n_categories(j)
        if j in declared and not is_calendar:
            edges[v] = declared[j]
        elif numeric[v]:
            edges[v] = quantile_edges(values[:, v], weights, n_bins)
    has_missing = (n_categories > 0) & np.isnan(values).any(axis=0)
    bins = Binning.of_edges(edges)
    n_states = np.where(numeric, bins.n_states, n_categories + has_missing)
    return Binning(n_states, numeric, bins.edges, n_states * has_missing)
