"""From raw columns to values, and from values to the states of a network's variables.

A value is a number, or a category's code. A state is a bin or a code; state 0 is "unknown".
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, kernel
from .._validation import column_index
from ._columns import (
    CODES,
    EMPTY,
    NUMERIC,
    TEXT,
    Column,
    add_keys,
    as_codes,
    as_numbers,
    check_ids,
    infer_kind,
    key_of,
)


class Schema(NamedTuple):
    """How each column is read."""

    names: list[str]
    user: int  # the user column, or -1
    categorical: list[bool]  # declared so
    closed: list[bool]  # its categories are declared
    kinds: list[str]
    vocabularies: list[dict[Any, int]]
    sizes: list[int]  # the keys that count; a batch that failed may have left more

    @property
    def n_users(self) -> int:
        """Without a user column there is one."""
        return self.sizes[self.user] if self.user >= 0 else 1


class Bins(NamedTuple):
    """The states of each column, as of the last full fit."""

    n_states: Array  # without the unknown
    numeric: Array
    edges: Array  # (columns, a power of two less one), padded with infinity


def by_column(given: Mapping[Any, Any] | None, names: list[str], parameter: str) -> dict[int, Any]:
    """A parameter's dict, keyed by position."""
    return {column_index(key, names, parameter): value for key, value in (given or {}).items()}


def declare(
    names: list[str], user_column: Any, categorical_features: Any, categories: Any
) -> Schema:
    """The schema before any row is seen."""
    user = -1 if user_column is None else column_index(user_column, names, "user_column")
    listed = [] if isinstance(categorical_features, str) else list(categorical_features)
    if len(listed) == len(names) and all(isinstance(flag, bool | np.bool_) for flag in listed):
        listed = np.flatnonzero(listed).tolist()
    declared, each = by_column(categories, names, "categories"), range(len(names))
    chosen = {user, *declared, *(column_index(c, names, "categorical_features") for c in listed)}
    kinds, vocabularies = [EMPTY] * len(names), [dict[Any, int]() for _ in names]
    for j, values in declared.items():
        if j == user:
            raise ValueError(f"categories names the user column, {names[j]!r}: users come from X.")
        if isinstance(values, str) or not len(values):
            raise ValueError(f"categories[{names[j]!r}] must be a list of values.")
        kinds[j] = TEXT if any(isinstance(value, str) for value in values) else CODES
        for value in values:  # one at a time, to keep their order
            add_keys(vocabularies[j], [key_of(value, kinds[j], names[j])])
    flags = [j in chosen for j in each], [j in declared for j in each]
    return Schema(names, user, *flags, kinds, vocabularies, [len(v) for v in vocabularies])


def read_values(schema: Schema, columns: list[Column], *, learn: bool = False) -> Array:
    """The values, as (rows, columns), with NaN for a gap or an unknown category."""
    values = np.full((len(columns[0].values), len(columns)), np.nan, order="F")
    for j, (column, kind, name) in enumerate(zip(columns, schema.kinds, schema.names, strict=True)):
        if j == schema.user:
            check_ids(column, name)
        if kind == NUMERIC:
            values[:, j] = as_numbers(column, name)
        elif kind != EMPTY:
            codes = as_codes(
                column, kind, schema.vocabularies[j], name, learn and not schema.closed[j]
            )
            np.copyto(values[:, j], codes, where=codes > 0)
    return values


def learn_values(schema: Schema, columns: list[Column]) -> tuple[Schema, Array]:
    """The values, and the schema with their new categories. The vocabularies grow in place."""
    for vocabulary, size in zip(schema.vocabularies, schema.sizes, strict=True):
        while len(vocabulary) > size:
            vocabulary.popitem()
    each = zip(schema.kinds, columns, schema.categorical, schema.names, strict=True)
    kinds = [infer_kind(c, flag, name) if kind == EMPTY else kind for kind, c, flag, name in each]
    schema = schema._replace(kinds=kinds)
    values = read_values(schema, columns, learn=True)
    return schema._replace(sizes=[len(v) for v in schema.vocabularies]), values


def quantile_edges(numbers: Array, n_bins: int) -> Array:
    """Edges midway between observed values: a bin for each if they are few, else even counts."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    gaps = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > n_bins:
        below, goals = np.cumsum(counts)[:-1], counts.sum() * np.arange(1, n_bins) / n_bins
        gaps = np.unique(np.rint(np.interp(goals, below, gaps)).astype(int))
    return np.asarray(distinct[gaps] / 2 + distinct[gaps + 1] / 2)


def fit_bins(schema: Schema, values: Array, n_bins: int, declared: dict[int, Any]) -> Bins:
    """Bin the numeric columns. The user column has no states here."""
    numeric, found = np.array(schema.kinds) == NUMERIC, {}
    for j, given in declared.items():
        found[j] = edges = np.asarray(given, dtype=np.float64)
        if schema.kinds[j] not in (NUMERIC, EMPTY):
            raise ValueError(f"bin_edges names column {schema.names[j]!r}, which is categorical.")
        if edges.ndim != 1 or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
            raise ValueError(f"bin_edges[{schema.names[j]!r}] must be finite and increasing.")
    for j in np.flatnonzero(numeric).tolist():
        if j not in found:
            found[j] = quantile_edges(values[:, j], n_bins)
    most = max((len(edges) for edges in found.values()), default=0)
    table = np.full((len(numeric), 2 ** most.bit_length() - 1), np.inf)
    n_states = np.array(schema.sizes)
    for j, edges in found.items():
        table[j, : len(edges)], n_states[j] = edges, (len(edges) + 1) * numeric[j]
    n_states[np.arange(len(numeric)) == schema.user] = 0
    return Bins(n_states, numeric, table)


@kernel
def _states(columns: Array, n_states: Array, numeric: Array, edges: Array) -> Array:
    states = np.zeros((columns.shape[1], len(columns)), np.int32)
    for j in range(len(columns)):
        for r in range(len(states)):
            value = columns[j, r]
            if numeric[j]:
                below, step = 0, (edges.shape[1] + 1) // 2
                while step:
                    below += step * (value > edges[j, below + step - 1])
                    step //= 2
                states[r, j] = (below + 1) * (value == value)
            elif 1 <= value <= n_states[j]:
                states[r, j] = np.int32(value)
    return states


def to_states(bins: Bins, values: Array) -> Array:
    """The states, as (rows, columns). A value on an edge is in the bin below it."""
    return np.asarray(_states(np.ascontiguousarray(values.T), *bins))


def to_users(schema: Schema, values: Array) -> Array:
    """Each row's user, from 1; 0 is nobody known. Without a user column all are user 1."""
    if schema.user < 0:
        return np.ones(len(values), np.int32)
    codes = values[:, schema.user]
    return np.where(codes <= schema.sizes[schema.user], codes, 0).astype(np.int32)
