"""Labelled rows: their canonical order, and samples of them."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core import Array, saved_as
from .._tables import hash_rows, repeats_by_chance

_CELLS_AT_ONCE = 2**20
_MOST_REPEATS = 2**16  # rows that integer weights are spelled out to


@saved_as("song.rows")
class Rows(NamedTuple):
    """Rows as the schema encodes them.

    Attributes
    ----------
    values : float64 of shape (rows, columns), dense or CSR
    labels : int32 of shape (rows,)
        Classes, numbered in the order in which the model met them.
    weights : float64 of shape (rows,)
    groups : float64 of shape (rows,)
        A number from 0 up to 1 for the group of each row, as good as random; or NaN.
    keys : float64 of shape (rows,)
        A number from 0 up to 1 for each row, as good as random, which decides every draw.
    """

    values: Any
    labels: Array
    weights: Array
    groups: Array
    keys: Array

    def to_fields(self) -> dict[str, Any]:
        """With the values as float32 where that is exact."""
        with np.errstate(over="ignore"):
            short = self.values.astype(np.float32)
        is_exact = np.array_equal(short, self.values, equal_nan=True)
        return self._replace(values=short if is_exact else self.values)._asdict()

    @classmethod
    def from_fields(cls, values: Array, **fields: Array) -> Rows:
        """The inverse of `to_fields`."""
        return cls(np.array(values, np.float64), **fields)

    def take(self, index: Any) -> Rows:
        """Some of the rows."""
        return Rows(*(field[index] for field in self))

    def dense(self) -> Rows:
        """With dense values."""
        return self._replace(values=dense(self.values))

    def class_weights(self, n_classes: int) -> Array:
        """Each class's total weight."""
        return np.bincount(self.labels, self.weights, n_classes).astype(np.float64)

    def draws(self, purpose: int) -> Array:
        """Another number for each row, independent of its key and of other purposes."""
        turns = self.keys * (4099.0, 1048583.0, 134217757.0)[purpose]
        return np.asarray(turns - np.floor(turns))


HOLDING_OUT, TREES, STAMPS = range(3)  # the purposes of draws


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Rows one after another."""
    values, *others = zip(*parts, strict=True)
    is_sparse = any(map(sparse.issparse, values))
    stacked = sparse.vstack(values, format="csr") if is_sparse else np.concatenate(values)
    return Rows(stacked, *map(np.concatenate, others))


def dense(values: Any) -> Array:
    """Values in the one layout that the kernels are compiled for."""
    if type(values) is np.ndarray and values.flags.carray:
        return values
    if isinstance(values, np.ndarray):
        return np.asarray(values).copy()
    return np.asarray(values.toarray(order="C"))


def chunks_of(values: Any) -> list[slice]:
    """A few rows at a time: as many as may be made dense at once."""
    n_rows, n_columns = values.shape
    step = _CELLS_AT_ONCE // n_columns + 1
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]


def in_chunks(values: Any) -> Iterable[Array]:
    """Dense values, a few rows at a time."""
    return (dense(values[rows]) for rows in chunks_of(values))


def hash_keys(values: Any, seed: int) -> Array:
    """A key for each row that depends on its values alone."""
    return np.concatenate([hash_rows(chunk, seed) for chunk in in_chunks(values)])


def _merged(rows: Rows, order: Array, *identity: Array) -> Rows:
    """The rows in an order, with one for each run that is equal in all of `identity`."""
    is_new = np.any([np.diff(field[order], prepend=-1) != 0 for field in identity], axis=0)
    starts = np.flatnonzero(is_new)
    return rows.take(order[starts])._replace(weights=np.add.reduceat(rows.weights[order], starts))


def canonical(rows: Rows, seed: int) -> Rows:
    """The rows in the order of their values' hashes, with equal ones merged.

    So a fit depends neither on their order nor on whether a row is repeated or weighted. Where
    equal rows are separate observations they are spelled out again, so that some can be held out.
    """
    rows = rows._replace(keys=hash_keys(rows.values, seed))
    groups = np.nan_to_num(rows.groups)
    order = np.argsort(rows.keys)
    if (np.diff(rows.keys[order]) == 0).any():
        order = np.lexsort([groups, rows.labels, rows.keys])
    merged = _merged(rows, order, rows.keys, rows.labels)
    are_counts = merged.weights.max() > 1 and (merged.weights == np.rint(merged.weights)).all()
    if not are_counts or not repeats_by_chance(chain.from_iterable(in_chunks(merged.values.T))):
        return merged
    merged = _merged(rows, order, rows.keys, rows.labels, groups)
    weights = merged.weights
    repeats = np.ceil(weights * min(_MOST_REPEATS / weights.sum(), 1)).astype(np.int64)
    rng = np.random.default_rng(seed)
    copies = rng.permutation(np.repeat(np.arange(len(repeats)), repeats))
    spelled = merged._replace(weights=weights / repeats).take(copies)
    return spelled._replace(keys=np.sort(rng.random(len(copies))))


def boosts(counts: Array) -> Array:
    """How much likelier each class's rows are to be drawn: halfway to even classes."""
    return np.asarray(np.sqrt(counts.max() / np.maximum(counts, 1)))


def draw(labels: Array, keys: Array, size: int, counts: Array | None = None) -> Any:
    """The index of `size` rows, in order, with rare classes favoured.

    If the rows are themselves such a sample, `counts` gives the classes' rows before it was drawn.
    """
    if len(labels) <= size:
        return slice(None)
    ranks = keys / boosts(np.bincount(labels) if counts is None else counts)[labels]
    return np.sort(np.argpartition(ranks, size)[:size])
