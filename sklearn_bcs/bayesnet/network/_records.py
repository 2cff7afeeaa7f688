"""What a model holds of its users' rows: a bounded number of each, and totals of the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core import Array, overwrite, ranges, saved_as
from ._rows import Rows, run_bounds, run_ranks

# Rows that are nobody's own are all that the population can be fitted again from.
MOST_ROWS_OF_NOBODY = 100_000


def padded(array: Array, shape: Sequence[int]) -> Array:
    """A copy in another shape: cut, or filled with zeros."""
    result = np.zeros(shape, array.dtype)
    common = tuple(slice(min(old, new)) for old, new in zip(array.shape, shape, strict=True))
    result[common] = array[common]
    return result


def stacked(arrays: Sequence[Array]) -> Array:
    """The arrays one after another, each filled with zeros to the widest."""
    widths = np.max([array.shape for array in arrays], axis=0)[1:].tolist()
    return np.concatenate([_widened(array, tuple(widths)) for array in arrays])


def _widened(array: Array, widths: tuple[int, ...]) -> Array:
    return array if array.shape[1:] == widths else padded(array, (len(array), *widths))


def is_own(array: Array) -> bool:
    """Whether an array may be changed: one that maps a saved file may not."""
    return array.flags.owndata and array.flags.writeable


def put(array: Array, index: Array | slice, values: Array, length: int) -> Array:
    """`array` with `values` at `index`, and at least `length` long.

    It is changed in place, undoably, if it has room. Otherwise it is copied, with room to spare.
    """
    widths = tuple(map(max, array.shape[1:], values.shape[1:], strict=True))
    if length > len(array):
        array = padded(array, (length + len(array) // 2, *widths))
    elif widths != array.shape[1:] or not is_own(array):
        array = padded(array, (len(array), *widths))
    overwrite(array, index, _widened(values, widths))
    return array


@saved_as("bn_records")
class Records(NamedTuple):
    """Each user's rows, side by side and oldest first. The arrays have room to spare.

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

    def counts(self, users: Array) -> Array:
        """How many rows some users have."""
        return np.asarray(self.stops[users] - self.starts[users])

    def weight(self, user: int) -> float:
        """The weight of a user's rows."""
        return float(self.weights[self.starts[user] : self.stops[user]].sum())

    def all_rows(self) -> Rows:
        """Everybody's rows."""
        return self.rows_of(np.arange(self.n_users + 1))

    def rows_of(self, users: Array) -> Rows:
        """Some users' rows, a user at a time."""
        counts = self.counts(users)
        places = ranges(self.starts[users], counts)
        owners = np.repeat(users, counts).astype(np.int32)
        return Rows(self.values[places], self.labels[places], self.weights[places], owners)

    def with_users(self, n_users: int) -> Records:
        """With more users, who have no rows."""
        new = slice(self.n_users + 1, n_users + 1)
        zeros = np.zeros(n_users - self.n_users, np.int64)
        return self._replace(
            starts=put(self.starts, new, zeros, new.stop),
            stops=put(self.stops, new, zeros, new.stop),
            limits=put(self.limits, new, zeros, new.stop),
            n_users=n_users,
        )

    def with_rows(self, rows: Rows, time: int) -> Records:
        """With more rows, in the order of `Rows.by_user`."""
        if not len(rows):
            return self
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
        return records._replace(stops=put(records.stops, users, stops + counts, 0))

    def replaced(self, users: Array, rows: Rows) -> Records:
        """With other rows for some users."""
        emptied = self._replace(stops=put(self.stops, users, self.starts[users], 0))
        return emptied.with_rows(rows, -1)

    def _written(self, places: Array, rows: Rows) -> Records:
        return self._replace(
            values=put(self.values, places, rows.values, self.n_used),
            labels=put(self.labels, places, rows.labels, self.n_used),
            weights=put(self.weights, places, rows.weights, self.n_used),
        )

    def _sort(self, places: slice, time: int) -> None:
        order = np.argsort(self.values[places, time], kind="stable")
        for array in (self.values, self.labels, self.weights):
            overwrite(array, places, array[places][order])

    def _with_room(self, users: Array, n_more: Array) -> Records:
        """With the users who lack room for more rows moved to the end."""
        is_full = self.stops[users] + n_more > self.limits[users]
        if not is_full.any():
            return self
        moved = users[is_full]
        counts = self.counts(moved)
        room = 2 * counts + n_more[is_full]
        n_used = self.n_used + int(room.sum())
        if n_used > len(self.labels) and 2 * (self.limits - self.starts).sum() < self.n_used:
            return self.of(self.all_rows(), self.n_users)._with_room(users, n_more)  # without gaps
        starts = self.n_used + np.cumsum(room) - room
        records = self._replace(n_used=n_used)._written(ranges(starts, counts), self.rows_of(moved))
        return records._replace(
            starts=put(self.starts, moved, starts, 0),
            stops=put(self.stops, moved, starts + counts, 0),
            limits=put(self.limits, moved, starts + room, 0),
        )


def _sample(rows: Rows, shares: Array, seed: int) -> tuple[Rows, Rows]:
    """A systematic sample with these shares of the rows' weights, and what it leaves.

    A row that stands for several choices is divided, so no one draw decides much.
    """
    copies = np.ceil(rows.weights)
    expected = copies * shares
    firsts = np.arange(len(rows)) - run_ranks(rows.users)[0]
    before = np.cumsum(expected) - expected
    before += rows.hashes(seed)[firsts] - before[firsts]
    drawn = np.where(shares < 1, np.floor(before + expected) - np.floor(before), copies)
    kept = rows.weights * (drawn / copies)
    return rows.weighted(kept), rows.weighted(rows.weights - kept)


def _limits(users: Array, most: int) -> Array:
    return np.where(users == 0, MOST_ROWS_OF_NOBODY, most)


def keep(rows: Rows, most: int, time: int, seed: int) -> tuple[Rows, Rows]:
    """The rows to keep, and the others. They are in order of user.

    Of a user with over twice `most` rows, about `most` are kept. With times they are the latest,
    and otherwise a uniform sample.
    """
    ranks, counts = run_ranks(rows.users)
    limits = _limits(rows.users, most)
    limits = np.where(counts > 2 * limits, limits, counts)
    if (counts == limits).all():
        return rows, rows.where(False)
    if time >= 0:
        is_kept = counts - ranks <= limits
        return rows.where(is_kept), rows.where(~is_kept)
    return _sample(rows, limits / counts, seed)


def _by_class(totals: Rows, dropped: Rows, time: int) -> Rows:
    """Totals, with some more rows in them."""
    times = dropped.values[:, [time]] if time >= 0 else np.zeros((len(dropped), 1))
    rows = Rows.concatenate([totals, replace(dropped, values=times)])
    keys = (rows.users.astype(np.int64) << 32) + rows.labels
    order = np.argsort(keys, kind="stable")
    firsts = run_bounds(keys[order])[:-1]
    return replace(
        rows.take(order[firsts]),
        values=np.fmax.reduceat(rows.values[order], firsts),
        weights=np.add.reduceat(rows.weights[order], firsts),
    )


@saved_as("bn_log")
class Log(NamedTuple):
    """All of the users' choices.

    Attributes
    ----------
    kept : Records
        The rows that `keep` chose.
    totals : Records
        The other rows, as one for each user and class: their weight, and the latest time.
    """

    kept: Records
    totals: Records

    @classmethod
    def of(cls, kept: Rows, n_users: int, totals: Rows | None = None) -> Self:
        """The log of rows and totals that are in order of user."""
        if totals is None:
            totals = replace(kept.where(False), values=np.zeros((0, 1)))
        return cls(Records.of(kept, n_users), Records.of(totals, n_users))

    @property
    def n_users(self) -> int:
        """How many users there are, without nobody."""
        return self.kept.n_users

    @property
    def weight(self) -> float:
        """The weight of all rows."""
        users = np.arange(self.n_users + 1)
        weights = (part.weights[ranges(part.starts[users], part.counts(users))] for part in self)
        return float(sum(each.sum() for each in weights))

    def take(self, users: Array) -> Log:
        """The log of some users in ascending order, who get the numbers from 1. Nobody stays 0."""
        named = users[users > 0]
        kept, totals = (
            replace(rows, users=np.searchsorted(named, rows.users, "right").astype(np.int32))
            for rows in (self.kept.rows_of(users), self.totals.rows_of(users))
        )
        return self.of(kept, len(named), totals)

    def classes_of(self, user: int) -> Array:
        """The classes that a user ever chose, with repeats."""
        return np.concatenate([part.labels[part.starts[user] : part.stops[user]] for part in self])

    def with_users(self, n_users: int) -> Log:
        """With more users, who have no rows."""
        if n_users == self.n_users:
            return self
        return Log(self.kept.with_users(n_users), self.totals.with_users(n_users))

    def with_labels(self, places: Array) -> Log:
        """With each class at a new position."""
        kept = self.kept._replace(labels=places.take(self.kept.labels))
        return Log(kept, self.totals._replace(labels=places.take(self.totals.labels)))

    def with_totals(self, dropped: Rows, time: int) -> Log:
        """With rows that are not kept."""
        if not len(dropped):
            return self
        users = np.unique(dropped.users)
        totals = _by_class(self.totals.rows_of(users), dropped, time)
        return Log(self.kept, self.totals.replaced(users, totals))

    def admit(self, rows: Rows, time: int, seed: int) -> tuple[Rows, Rows]:
        """Which new rows are kept, and which not: a user's sample goes on at the rate it has."""
        if time >= 0 or not self.totals.counts(rows.users).any():
            return rows, rows.where(False)
        users, places = np.unique(rows.users, return_inverse=True)
        kept = np.array([self.kept.weight(user) for user in users])
        dropped = np.array([self.totals.weight(user) for user in users])
        rates = np.divide(kept, kept + dropped, out=np.ones(len(users)), where=dropped > 0)
        return _sample(rows, rates[places], seed)

    def with_rows(self, rows: Rows, time: int) -> Log:
        """With more kept rows, in the order of `Rows.by_user`."""
        return Log(self.kept.with_rows(rows, time), self.totals)

    def cut(self, users: Array, dropped: Rows, most: int, time: int, seed: int) -> tuple[Log, Rows]:
        """With some users' rows cut back, and the rows that went into totals, `dropped` too."""
        kept = self.kept
        is_over = kept.counts(users) > 2 * _limits(users, most)
        if is_over.any():
            users = np.unique(users[is_over])
            rows, more = keep(kept.rows_of(users), most, time, seed)
            kept = kept.replaced(users, rows)
            dropped = Rows.concatenate([dropped, more])
        return Log(kept, self.totals).with_totals(dropped, time), dropped
