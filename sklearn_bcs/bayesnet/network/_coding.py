"""Rows as a network sees them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core import Array
from ._records import run_bounds
from ._rows import split_weights


@dataclass(frozen=True)
class Batch:
    """Rows in states. For fitting, they come a user at a time.

    Attributes
    ----------
    states : ndarray of shape (n_rows, n_variables)
        For fitting, the targets' states follow.
    users : ndarray of shape (n_rows,)
        Each row's model; 0 is nobody's.
    weights : ndarray of shape (n_rows,)
    attributes : ndarray of shape (n_rows, n_attributes, n_classes)
        The alternatives' attributes, standardised.
    unavailable : ndarray of shape (n_rows, n_classes)
        It has no columns if every class is always available.
    """

    states: Array
    users: Array
    weights: Array
    attributes: Array
    unavailable: Array

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def bounds(self) -> Array:
        """Where each user's rows start, and where the last end."""
        return run_bounds(self.users)

    @property
    def members(self) -> Array:
        """The users, once each."""
        return np.asarray(self.users[self.bounds[:-1]])

    @property
    def totals(self) -> Array:
        """The weight of each user's rows."""
        return np.add.reduceat(self.weights, self.bounds[:-1])

    def take(self, rows: Array | slice) -> "Batch":
        """Some of the rows."""
        return Batch(
            states=self.states[rows],
            users=self.users[rows],
            weights=self.weights[rows],
            attributes=self.attributes[rows],
            unavailable=self.unavailable[rows],
        )

    def named(self) -> "Batch":
        """Without the rows of nobody."""
        return self.take(slice(np.searchsorted(self.users, 1), None))

    def split(self, n_rows: int) -> Iterator["Batch"]:
        """Batches of about this many rows, without cutting a user."""
        start = 0
        while start < len(self):
            stop = self.bounds[np.searchsorted(self.bounds, min(start + n_rows, len(self)))]
            yield self.take(slice(start, stop))
            start = stop

    def sample(self, n_rows: int, most_each: int, rng: np.random.Generator) -> "Batch":
        """About `n_rows` rows of random users; of a user with more than `most_each`, so many."""
        counts = np.diff(self.bounds)
        kept = np.minimum(counts, most_each)
        shuffled = rng.permutation(len(counts))
        chosen = shuffled[: np.searchsorted(np.cumsum(kept[shuffled]), n_rows) + 1]
        shares = np.zeros(len(counts))
        shares[chosen] = kept[chosen] / counts[chosen]
        return self.take(np.flatnonzero(rng.random(len(self)) < np.repeat(shares, counts)))

    def sample_choices(self, n_rows: int, most_each: int, rng: np.random.Generator) -> "Batch":
        """As `sample`, where a row that stands for several choices counts as several."""
        some = self.sample(n_rows, n_rows, rng) if len(self.bounds) > n_rows else self
        rows, weights = split_weights(some.weights)
        return replace(some.take(rows), weights=weights).sample(n_rows, most_each, rng)
