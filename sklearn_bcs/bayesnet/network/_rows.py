"""Training rows, and the store that keeps each user's latest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._core import Array, overwrite, ranges, saved_as
from ._records import put, run_bounds

# Rows that are nobody's own are all that the population can be fitted again from.
MOST_ROWS_OF_NOBODY = 100_000
_MOST_COPIES = 64  # that a heavy row is split into
_MOST_EXTRA_ROWS = 2_000_000  # that all copies may add
_SPARE_ROWS = 4  # the least room after a user's rows, once they have been moved
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, with evenly spread bits


def split_weights(weights: Array) -> tuple[Array, Array]:
    """Undo the merging of equal rows: each copy's row, and its weight."""
    copies = np.minimum(np.ceil(weights), _MOST_COPIES)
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
    def concatenate(cls, parts: Sequence["Rows"]) -> Self:
        """The parts, one after another."""
        return cls(
            values=np.concatenate([part.values for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            users=np.concatenate([part.users for part in parts]),
        )

    def take(self, rows: Array) -> "Rows":
        """The rows at some positions."""
        values = self.values.take(rows, axis=0)
        return Rows(values, self.labels[rows], self.weights[rows], self.users[rows])

    def by_user(self, time: int) -> "Rows":
        """In order of user, then of the variable `time` unless that is -1. Ties stay in order."""
        if len(self) == 1:
            return self
        keys = [self.users] if time < 0 else [self.values[:, time], self.users]
        return self.take(np.lexsort(keys))

    def canonical(self, time: int) -> "Rows":
        """As `by_user`, with equal rows merged, and ties in an order that looks random.

        The result does not depend on the order of the rows, nor on whether a row was repeated or
        given a weight.
        """
        hashes = self._hashes()
        order = np.argsort(hashes)
        if time >= 0:
            order = order[np.argsort(self.values[order, time], kind="stable")]
        order = order[_stable_order(self.users[order])]
        firsts = run_bounds(hashes[order] + self.users[order].astype(np.uint64))[:-1]
        weights = np.add.reduceat(self.weights[order], firsts)
        return replace(self.take(order[firsts]), weights=weights)

    def _hashes(self) -> Array:
        hashes = self.labels.astype(np.uint64) * _MIXER
        for column in self.values.T:
            # Adding zero makes -0.0 plain; fmin gives every NaN the same bits.
            hashes ^= np.fmin(column + 0.0, np.inf).view(np.uint64)
            hashes ^= hashes >> np.uint64(32)
            hashes *= _MIXER
        return hashes

    def latest(self, most: int) -> "Rows":
        """Each user's last `most` rows. The rows must be in order of user."""
        bounds = run_bounds(self.users)
        counts = np.minimum(np.diff(bounds), _limits(self.users[bounds[:-1]], most))
        return self if counts.sum() == len(self) else self.take(ranges(bounds[1:] - counts, counts))


def _stable_order(users: Array) -> Array:
    is_small = users.max(initial=0) < 2**16  # NumPy then uses a radix sort
    return np.argsort(users.astype(np.uint16) if is_small else users, kind="stable")


def _limits(users: Array, most: int) -> Array:
    return np.where(users == 0, MOST_ROWS_OF_NOBODY, most)


@saved_as("bn_records")
@dataclass(frozen=True)
class Records:
    """Each user's latest rows, side by side and oldest first. The arrays have room to spare.

    Attributes
    ----------
    values, labels, weights : ndarray
        As in `Rows`.
    starts, stops : ndarray
        By user: where the rows are.
    limits : ndarray
        By user: where the room for more rows ends.
    n_users : int
        Without nobody, who is user 0.
    n_used : int
        Where the free part of the arrays begins.
    """

    values: Array
    labels: Array
    weights: Array
    starts: Array
    stops: Array
    limits: Array
    n_users: int
    n_used: int

    @classmethod
    def of(cls, rows: Rows, n_users: int) -> Self:
        """The records of rows that are in order of user."""
        counts = np.bincount(rows.users, minlength=n_users + 1)
        return cls.from_fields(rows.values, rows.labels, rows.weights, counts)

    @classmethod
    def from_fields(cls, values: Array, labels: Array, weights: Array, counts: Array) -> Self:
        """The inverse of `to_fields`."""
        stops = np.cumsum(counts)
        return cls(
            values=np.ascontiguousarray(values),
            labels=labels,
            weights=weights,
            starts=stops - counts,
            stops=stops,
            limits=stops.copy(),
            n_users=len(counts) - 1,
            n_used=len(labels),
        )

    def to_fields(self) -> dict[str, Any]:
        """The rows without the room between them, and each user's count."""
        rows = self.all_rows()
        counts = np.bincount(rows.users, minlength=self.n_users + 1)
        return {
            "values": rows.values,
            "labels": rows.labels,
            "weights": rows.weights,
            "counts": counts,
        }

    def all_rows(self) -> Rows:
        """Everybody's rows."""
        return self.rows_of(np.arange(self.n_users + 1))

    def rows_of(self, users: Array) -> Rows:
        """Some users' rows, a user at a time."""
        counts = self.stops[users] - self.starts[users]
        places = ranges(self.starts[users], counts)
        owners = np.repeat(users, counts).astype(np.int32)
        return Rows(self.values[places], self.labels[places], self.weights[places], owners)

    def with_users(self, n_users: int) -> "Records":
        """With more users, who have no rows."""
        if n_users == self.n_users:
            return self
        new = slice(self.n_users + 1, n_users + 1)
        zeros = np.zeros(n_users - self.n_users, np.int64)
        return replace(
            self,
            starts=put(self.starts, new, zeros, new.stop),
            stops=put(self.stops, new, zeros, new.stop),
            limits=put(self.limits, new, zeros, new.stop),
            n_users=n_users,
        )

    def with_rows(self, rows: Rows, time: int, most: int) -> "Records":
        """With more rows, in the order of `Rows.by_user`. A user keeps the last `most`."""
        bounds = run_bounds(rows.users)
        users = rows.users[bounds[:-1]]
        counts = bounds[1:] - bounds[:-1]
        records = self._with_room(users, counts)
        starts = records.starts[users]
        stops = records.stops[users]
        records = records._written(ranges(stops, counts), rows)
        if time >= 0:
            follows = rows.values[bounds[:-1], time] >= records.values[stops - 1, time]
            for k in np.flatnonzero(~follows & (stops > starts)):
                records._sort(slice(starts[k], stops[k] + counts[k]), time)
        stops += counts
        starts = np.maximum(starts, stops - _limits(users, most))
        return replace(
            records,
            starts=put(records.starts, users, starts, 0),
            stops=put(records.stops, users, stops, 0),
        )

    def _written(self, places: Array, rows: Rows) -> "Records":
        return replace(
            self,
            values=put(self.values, places, rows.values, self.n_used),
            labels=put(self.labels, places, rows.labels, self.n_used),
            weights=put(self.weights, places, rows.weights, self.n_used),
        )

    def _sort(self, places: slice, time: int) -> None:
        order = np.argsort(self.values[places, time], kind="stable")
        for array in (self.values, self.labels, self.weights):
            overwrite(array, places, array[places][order])

    def _with_room(self, users: Array, n_more: Array) -> "Records":
        """With the users who lack room for more rows moved to the end."""
        is_full = self.stops[users] + n_more > self.limits[users]
        if not is_full.any():
            return self
        moved = users[is_full]
        counts = self.stops[moved] - self.starts[moved]
        room = counts + n_more[is_full] + counts // 2 + _SPARE_ROWS
        n_used = self.n_used + int(room.sum())
        if n_used > len(self.labels) and self._is_mostly_unused():
            return self.of(self.all_rows(), self.n_users)._with_room(users, n_more)
        starts = self.n_used + np.cumsum(room) - room
        records = replace(self, n_used=n_used)._written(ranges(starts, counts), self.rows_of(moved))
        return replace(
            records,
            starts=put(self.starts, moved, starts, 0),
            stops=put(self.stops, moved, starts + counts, 0),
            limits=put(self.limits, moved, starts + room, 0),
        )

    def _is_mostly_unused(self) -> bool:
        return bool(2 * (self.limits - self.starts).sum() < self.n_used)
