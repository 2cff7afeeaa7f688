"""The training rows, kept so that a user, or the whole model, can be learned again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core import Array, ranges


class Records(NamedTuple):
    """Rows of values, with targets' codes as the last columns. The arrays may have room to spare.

    The first `n_sorted` rows are in order of user; later ones are in order of arrival.
    """

    values: Array
    users: Array
    n_sorted: int
    size: int

    def append(self, values: Array, users: Array) -> "Records":
        """More rows. They go past the end of these, which stay as they are."""
        size, arrays = self.size + len(users), []
        for old, new in ((self.values, values), (self.users, users)):
            array = old
            if size > len(old) or not old.flags.owndata:
                array = np.empty((size + self.size // 2, *old.shape[1:]), old.dtype)
                array[: self.size] = old[: self.size]
            array[self.size : size] = new
            arrays.append(array)
        return Records(arrays[0], arrays[1], self.n_sorted, size)

    def trimmed(self) -> "Records":
        """A view without the spare room."""
        return self._replace(values=self.values[: self.size], users=self.users[: self.size])

    def rows_of(self, users: Array) -> Array:
        """The rows of some users, given in increasing order, a user at a time."""
        head, users = self.users[: self.n_sorted], users.astype(np.int32)
        starts = np.searchsorted(head, users)
        counts = np.searchsorted(head, users, side="right") - starts
        early = ranges(starts, counts)
        late = np.flatnonzero(np.isin(self.users[self.n_sorted : self.size], users))
        rows = np.concatenate([early, self.n_sorted + late])
        return np.asarray(rows[np.argsort(self.users[rows], kind="stable")])


def sorted_records(values: Array, users: Array) -> Records:
    """Records of these rows."""
    order = np.argsort(users, kind="stable")
    return Records(values.take(order, axis=0), users[order], len(users), len(users))


class Batch(NamedTuple):
    """Whole users' rows, a user at a time. A target's state is its class, from 1."""

    states: Array  # (rows, columns + targets)
    users: Array

    def bounds(self) -> Array:
        """Where each user's rows start, and where the last end."""
        return np.flatnonzero(np.diff(self.users, prepend=-1, append=-1))

    def take(self, rows: Array | slice) -> "Batch":
        """Some of the rows."""
        return Batch(self.states[rows], self.users[rows])

    def split(self, n_rows: int) -> Iterator["Batch"]:
        """Batches of about this many rows, without cutting a user."""
        bounds = self.bounds()
        cuts = np.unique(bounds[np.searchsorted(bounds, np.arange(0, bounds[-1], n_rows))])
        for start, stop in zip(cuts, [*cuts[1:], bounds[-1]], strict=True):
            if stop > start:
                yield self.take(slice(start, stop))

    def sample(self, n_rows: int, most_each: int, rng: np.random.Generator) -> Array:
        """About `n_rows` rows of random users; of a user with more than `most_each`, so many."""
        counts = np.diff(self.bounds())
        kept = np.minimum(counts, most_each)
        shuffle, share = rng.permutation(len(counts)), np.zeros(len(counts))
        chosen = shuffle[: np.searchsorted(np.cumsum(kept[shuffle]), n_rows) + 1]
        share[chosen] = kept[chosen] / counts[chosen]
        return np.flatnonzero(rng.random(len(self.users)) < np.repeat(share, counts))
