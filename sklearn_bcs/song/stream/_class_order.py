"""The order in which classes arrive: whether a stream is sorted by class.

On-line pruning would shrink a class that arrives alone to one prototype, because no other class is
there to contest it. And such a stream would pass for one that drifts, and be forgotten.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel, saved_as
from ..tree._growth import UNBOUNDED

_SORTED_RUN = 32  # rows of one class in a row, after which a stream may be sorted
_SURPRISE = 16  # changes of class that such a run must have kept waiting
_RETURN_WITHIN = 256  # rows: a class that comes back so soon is not sorted away
SMALL_LEAF = 2  # rows, from which a leaf absorbs no more of a class that arrives alone


@saved_as("song.runs")
class Runs(NamedTuple):
    """The labels so far.

    Attributes
    ----------
    counts : int64 of shape (classes,)
    last_seen : int64 of shape (classes,)
        The number of each class's last row, from 1; or 0.
    length : int
        Of the run of one class at the end.
    n_returns : int
        How often a class came back soon after another.
    """

    counts: Array
    last_seen: Array
    length: int
    n_returns: int

    @classmethod
    def shuffled(cls, counts: Array) -> "Runs":
        """For rows whose order is not known."""
        n_changes = counts.sum() - counts @ (counts / counts.sum())
        return cls(counts, np.zeros_like(counts), 0, int(n_changes))

    @property
    def is_sorted(self) -> bool:
        """Whether the latest rows come a class at a time."""
        return not self.n_returns or _is_alone(self.length, self.n_returns, int(self.counts.sum()))

    def with_classes(self, n_classes: int) -> "Runs":
        """With room for new classes."""
        extra = 0, n_classes - len(self.counts)
        return self._replace(
            counts=np.pad(self.counts, extra), last_seen=np.pad(self.last_seen, extra)
        )

    def extended(self, labels: Array) -> tuple["Runs", Array, Array]:
        """After more labels; and each one's `stamp` and `absorb_below` for the trees."""
        runs = Runs(self.counts.copy(), self.last_seen.copy(), self.length, self.n_returns)
        stamps = np.empty(len(labels), np.int64)
        absorb_below = np.empty(len(labels), np.int64)
        length, n_returns = _follow(runs, labels, stamps, absorb_below)
        return Runs(runs.counts, runs.last_seen, length, n_returns), stamps, absorb_below


@kernel(allocates=False)
def _is_alone(length: int, n_returns: int, n_rows: int) -> bool:
    """Whether a run is too long to be chance, given how often the class has changed before."""
    is_surprising = float(length) * n_returns >= _SURPRISE * (n_rows - length)
    return bool(length > _SORTED_RUN and (is_surprising or not n_returns))


@kernel(allocates=False)
def _follow(runs: Runs, labels: Array, stamps: Array, absorb_below: Array) -> tuple[int, int]:
    counts, last_seen, length, n_returns = runs
    n_rows = 0
    for k in range(len(counts)):
        n_rows += counts[k]
    for r in range(len(labels)):
        label = labels[r]
        n_between = n_rows - last_seen[label]
        length = 1 if n_between else length + 1
        n_returns += int(last_seen[label] > 0 and 0 < n_between < _RETURN_WITHIN)
        n_rows += 1
        last_seen[label] = n_rows
        counts[label] += 1
        stamps[r] = counts[label]
        absorb_below[r] = UNBOUNDED
        if _is_alone(length, n_returns, n_rows):
            absorb_below[r] = SMALL_LEAF
    return int(length), int(n_returns)
