"""Rows with their choices, and what their weights count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import gcd
from typing import Self

import numpy as np

from ..._core import Array, ranges
from ..._tables import hash_rows, repeats_by_chance

_MOST_EXTRA_ROWS = 200_000  # that splitting heavy rows into copies may add
# Fewer distinct rows may be a designed experiment, in which each is repeated equally often.
_FEWEST_SCALED_ROWS = 100


def run_bounds(keys: Array) -> Array:
    """Where each run of equal keys starts, and where the last one ends."""
    is_bound = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_bound[1:-1])
    return is_bound.nonzero()[0]


def run_ranks(keys: Array) -> tuple[Array, Array]:
    """Each key's position in its run of equal keys, and the length of that run."""
    lengths = np.diff(run_bounds(keys))
    return ranges(0 * lengths, lengths), np.repeat(lengths, lengths)


def _is_whole(weights: Array) -> Array:
    """Whether each weight is a whole number from 1, but for rounding."""
    return np.asarray(np.abs(weights - np.rint(weights)) < 1e-10 * weights)


def split_weights(weights: Array) -> tuple[Array, Array]:
    """Undo the merging of equal rows: each copy's row, and its weight."""
    copies = np.ceil(weights)
    n_extra = max(copies.sum() - len(weights), _MOST_EXTRA_ROWS)
    copies = 1 + ((copies - 1) * (_MOST_EXTRA_ROWS / n_extra)).astype(np.int64)
    rows = np.repeat(np.arange(len(weights)), copies)
    return rows, weights[rows] / copies[rows]


@dataclass(frozen=True)
class Rows:
    """Rows with their choices.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_variables)
        Numbers and category codes, as the schema encodes them. The user's column is 0.
    labels : ndarray of shape (n_rows,)
        Positions in `joint_classes_`.
    weights : ndarray of shape (n_rows,)
    users : ndarray of shape (n_rows,)
        Codes from 1, or 0 for nobody.
    """

    values: Array
    labels: Array
    weights: Array
    users: Array

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Self:
        """The parts, one after another."""
        return cls(
            values=np.concatenate([part.values for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            users=np.concatenate([part.users for part in parts]),
        )

    def take(self, rows: Array) -> Rows:
        """The rows at some positions."""
        values = self.values.take(rows, axis=0)
        return Rows(values, self.labels[rows], self.weights[rows], self.users[rows])

    def where(self, is_taken: Array | bool) -> Rows:
        """The rows that a mask picks, or all, or none."""
        return self.take(np.flatnonzero(np.broadcast_to(is_taken, len(self))))

    def weighted(self, weights: Array) -> Rows:
        """With other weights, and without the rows that then have none."""
        rows = replace(self, weights=weights)
        return rows if weights.all() else rows.where(weights > 0)

    def in_units_of(self, weight: float) -> Rows:
        """With the weights divided by one. What is whole but for rounding becomes whole."""
        if weight == 1:
            return self
        weights = self.weights / weight
        return self.weighted(np.where(_is_whole(weights), np.rint(weights), weights))

    def by_user(self, time: int = -1) -> Rows:
        """In order of user, then of the variable `time` unless that is -1. Ties stay in order."""
        if len(self) == 1:
            return self
        keys = [self.users] if time < 0 else [self.values[:, time], self.users]
        return self.take(np.lexsort(keys))

    def hashes(self, seed: int = 0) -> Array:
        """A number from 0 up to 1 for each row, which depends on its values and its choice."""
        return hash_rows(np.column_stack([hash_rows(self.values), self.labels]), seed)

    def canonical(self, time: int) -> Rows:
        """As `by_user`, with equal rows merged, and ties in an order that looks random.

        The result does not depend on the order of the rows, nor on whether a row was repeated or
        given a weight.
        """
        hashes = self.hashes()
        order = np.argsort(hashes)
        if time >= 0:
            order = order[np.argsort(self.values[order, time], kind="stable")]
        smallest_type = np.min_scalar_type(self.users.max(initial=0))  # for a radix sort
        order = order[np.argsort(self.users[order].astype(smallest_type), kind="stable")]
        keys = hashes[order].view(np.uint64) + self.users[order].astype(np.uint64)
        firsts = run_bounds(keys)[:-1]
        weights = np.add.reduceat(self.weights[order], firsts)
        return replace(self.take(order[firsts]), weights=weights)

    def in_sequence(self, time: int) -> Rows:
        """As they might have come: by time, or else one choice at a time in random order.

        A user's order depends on that user's rows alone.
        """
        if time >= 0 or not len(self):
            return self
        copies, weights = split_weights(self.weights)
        users = self.users[copies]
        salts = np.bincount(self.users, self.hashes())[users]
        draws = hash_rows(np.column_stack([salts, run_ranks(users)[0]]))
        order = np.argsort(users + draws)
        return replace(self.take(copies[order]), weights=weights[order])


def _varying_columns(rows: Rows) -> Iterator[Array]:
    """The columns that do not just describe the user, as an age does. Rows are in order of user.

    A user's rows differ in such a column less than half as often as different users' do.
    """
    is_within = (np.diff(rows.users) == 0) & (rows.users[1:] > 0)
    for column in rows.values.T:
        known = np.nan_to_num(column)
        differs = known[1:] != known[:-1]
        within = differs[is_within].sum() * (~is_within).sum()
        between = differs[~is_within].sum() * is_within.sum()
        if 2 * within >= between:
            yield column


def _may_be_counts(merged: Rows) -> bool:
    """Whether a user's separate choices can give equal rows by chance."""
    return repeats_by_chance(chain([merged.users, merged.labels], _varying_columns(merged)))


def unit_weight(given: Array, merged: Rows, before: float | None) -> float:
    """The weight of one observation, from the weights as given and the rows as merged.

    Weights are counts only if they are whole, and if equal rows can arise by chance. Otherwise a
    typical row is one observation, however often it was copied. There is a unit `before` if most
    of the given rows were merged by an earlier fit, so that each may be many observations.
    """
    if not _is_whole(given).all():
        return before if before and _may_be_counts(merged) else float(np.median(given))
    typical = float(np.rint(np.median(merged.weights)))
    if typical == 1 or not _may_be_counts(merged):
        return typical
    if len(merged) < _FEWEST_SCALED_ROWS:
        return 1.0
    lightest = merged.weights.min()
    if _is_whole(merged.weights / lightest).all():  # also where sums are too large to be exact
        return float(lightest)
    return float(gcd(*map(round, merged.weights.tolist())))
