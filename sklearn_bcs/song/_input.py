"""From a table to the values that a grove learns from."""

from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
from scipy import sparse

from .._core import Array, check_limit
from .._tables import (
    TEXT,
    Schema,
    Table,
    Vocabulary,
    check_same_length,
    factorize,
    follow_rows,
    hash_rows,
    hour_and_weekday,
    key_of,
)
from .._tables.cells import refuse_infinity
from ._rows import Rows

MAX_FEATURES = 100_000
MOST_CATEGORIES = 10_000  # of a column, or an id in an endless stream would fill the memory
# A sparse matrix with more columns is folded to this width: column j is added to column j mod
# FOLDED, as in feature hashing. The cost of a row is then bounded, and a stream loses no column.
FOLDED = 2048
# The trees sum weights in float32. A lighter row is left out.
_HEAVIEST = 1e20
_LIGHTEST = 1e-35


def declare(table: Table, categorical_features: Any) -> Schema:
    """The schema before any row is learned."""
    check_limit("columns", table.n_columns, MAX_FEATURES, "Reduce the dimension first.")
    if not isinstance(categorical_features, str):
        categorical = table.header.positions(categorical_features, "categorical_features")
        if categorical:
            return Schema.declare(table.header, categorical=categorical)
    return Schema.declare(table.header) if table.sparse is None else Schema.of_numbers(table.header)


def width_for(table: Table, schema: Schema) -> int:
    """How many values a grove that starts with this table reads from each row, hours apart."""
    is_folded = table.sparse is not None and schema.is_numeric
    return min(table.n_columns, FOLDED) if is_folded else table.n_columns


def n_categories(schema: Schema) -> dict[int, int]:
    """The number of categories of each categorical column."""
    return {j: len(schema.vocabularies[j]) for j in sorted(schema.vocabularies)}


def _commonest(schema: Schema, before: Schema, values: Array, j: int) -> Schema:
    """With a column closed, after its earlier categories and the commonest of its new ones."""
    counts = np.bincount(
        np.nan_to_num(values[:, j]).astype(np.int64), minlength=schema.n_categories(j) + 1
    )[1:]
    counts[: before.n_categories(j)] = len(values) + 1
    keys = schema.vocabularies[j].keys()
    kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
    schema = schema.with_vocabulary(j, Vocabulary.of(keys[k] for k in kept))
    return replace(schema, closed=sorted([*schema.closed, j]))


def _sparse_values(schema: Schema, matrix: Any) -> Any:
    matrix = matrix.astype(np.float64, copy=False)
    if np.isinf(matrix.data).any():
        raise refuse_infinity(schema.header.shown(matrix.indices[np.isinf(matrix.data).argmax()]))
    return matrix


def _folded(values: Any, width: int) -> Any:
    matrix = sparse.csr_array(values)
    parts = np.nan_to_num(matrix.data), matrix.indices % width, matrix.indptr.copy()
    folded = sparse.csr_array(parts, shape=(matrix.shape[0], width))
    folded.sum_duplicates()
    return folded


def read_values(schema: Schema, table: Table, width: int) -> Any:
    """The encoded table, at most `width` wide. A sparse one of numbers stays sparse."""
    if table.sparse is not None and schema.is_numeric:
        values = _sparse_values(schema, table.sparse)
    else:
        values = schema.encode(table)
    return values if width >= table.n_columns else _folded(values, width)


def learn_values(schema: Schema, table: Table, width: int) -> tuple[Schema, Any]:
    """The schema with the table's new kinds and categories, and `read_values`."""
    if schema.is_numeric:
        return schema, read_values(schema, table, width)
    learned, values = schema.learn(table)
    if learned is not schema:
        crowded = [j for j in learned.vocabularies if learned.n_categories(j) > MOST_CATEGORIES]
        for j in crowded:
            learned = _commonest(learned, schema, values, j)
        if crowded:
            values = learned.encode(table)
    return learned, values


def with_hours(values: Any, time_columns: list[int]) -> Any:
    """The values, and then the hour and the weekday of each of some columns."""
    if not time_columns:
        return values
    parts = [part for j in time_columns for part in hour_and_weekday(values[:, j])]
    return np.column_stack([values, *parts])


def _group_keys(groups: Any, table: Table) -> Array:
    """A number for each row's group, which is the same in every batch."""
    groups = follow_rows(groups, table, "groups")
    if np.ndim(groups) != 1:
        raise ValueError(f"groups must have one value for each row, not shape {np.shape(groups)}.")
    check_same_length(table.n_rows, len(groups))
    distinct, positions = factorize(np.array(groups, object) if type(groups) is list else groups)
    names = [key_of(group, TEXT, "groups") for group in distinct]
    sums = np.array([np.nan if name is None else crc32(name.encode()) for name in names])
    return np.asarray(np.where(np.isnan(sums), np.nan, hash_rows(sums[:, None]))[positions])


def _plain_fields(n_rows: int) -> tuple[Array, Array]:
    return np.full(n_rows, np.nan), np.ones(n_rows)


_OF_ONE_ROW = _plain_fields(1)  # making them takes a fifth of that row's time


def weighted_rows(
    table: Table, values: Any, labels: Array, weights: Array | None, groups: Any
) -> Rows:
    """The rows that weigh anything. They have no keys yet."""
    unset, ones = _plain_fields(len(labels)) if len(labels) > 1 else _OF_ONE_ROW
    groups = unset if groups is None else _group_keys(groups, table)
    if weights is None:
        return Rows(values, labels, ones, groups, unset)
    if weights.max() > _HEAVIEST or 0 < weights.max() < 1 / _HEAVIEST:
        raise ValueError(
            f"The largest sample_weight is {weights.max():g}. Rescale the weights, to bring it "
            f"between {1 / _HEAVIEST:g} and {_HEAVIEST:g}."
        )
    rows = Rows(values, labels, weights, groups, unset)
    is_kept = weights > _LIGHTEST
    return rows if is_kept.all() else rows.take(np.flatnonzero(is_kept))


def log_class_weights(class_weight: Any, classes: Array, numbers: Array, totals: Array) -> Array:
    """The logarithm of each class's weight, by its number."""
    weights = np.ones(len(classes))
    if class_weight == "balanced":
        weights = np.divide(totals.mean(), totals, out=weights, where=totals > 0)
    elif class_weight is not None:
        given = np.array(list(class_weight.values()), np.float64)
        if not ((given >= 0) & (given < np.inf)).all():
            raise ValueError(f"class_weight must be finite and not negative: {class_weight}.")
        if class_weight and len(classes) > 1 and not class_weight.keys() & set(classes.tolist()):
            raise ValueError(f"class_weight names none of the classes, which are {classes}.")
        weights[numbers] = [class_weight.get(label, 1) for label in classes.tolist()]
    return np.log(np.maximum(weights, _LIGHTEST))
