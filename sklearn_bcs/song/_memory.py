"""The rows that a grove keeps: a sample of the older ones, and the latest in order.

The very latest, the window, vote on a row too if labels come soon enough.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from .._core import Array, kernel, saved_as
from ._blend import WINDOW
from ._classes import RECENT_ROWS
from ._rows import Rows, concatenate, draw, hash_keys

_CELLS = 2**19  # of the sample, and of the latest rows, within these bounds on the rows
_ROW_BOUNDS = 2 * RECENT_ROWS, 8192
# One source for each: the rows after which a neighbour counts e times less. The last source has no
# regard for distance, and follows runs of one label.
MEMORIES = 8.0, 80.0, 1.5
DECAY = np.exp(-np.arange(RECENT_ROWS)[::-1] / np.array(MEMORIES)[:, None])  # oldest first
LEAST_DISTANCE = 1e-4  # squared, where equal rows stand
WINDOW_DOUBT = 0.1  # the share of a source's vote that follows the class frequencies


def most_rows(n_columns: int) -> int:
    """How many rows the sample holds; and the latest rows, before their older half joins it."""
    return min(max(_CELLS // n_columns, _ROW_BOUNDS[0]), _ROW_BOUNDS[1])


class Log(NamedTuple):
    """Arrays with an entry for each of the latest rows, and then spare room.

    Attributes
    ----------
    values, labels, weights, groups : ndarray
        As in `Rows`.
    points : float32 of shape (rows, width)
        The rows as the trees read them.
    losses : float64 of shape (rows, 2)
        The experts' log loss on a row before they learned it, and the prior's; or NaN.
    """

    values: Array
    labels: Array
    weights: Array
    groups: Array
    points: Array
    losses: Array

    def copy(self, start: int, stop: int, spare: int) -> Log:
        """Some of the entries, in new arrays."""
        log = Log(*(np.zeros((stop - start + spare, *old.shape[1:]), old.dtype) for old in self))
        for new, old in zip(log, self, strict=True):
            new[: stop - start] = old[start:stop]
        return log


@saved_as("song.memory")
class Memory(NamedTuple):
    """Rows to learn from again.

    New rows are written past `size`, where no older memory looks, so they need no undo log.

    Attributes
    ----------
    sample : Rows
        Of the rows before the log, with rare classes favoured.
    is_complete : bool
        Whether the sample and the log hold every row that the experts stand for.
    log : Log
    size : int
        The log's entries.
    n_learned : int
        Those that the experts have learned. The others wait to be learned together.
    """

    sample: Rows
    is_complete: bool
    log: Log
    size: int
    n_learned: int

    @classmethod
    def of(cls, rows: Rows, width: int) -> Self:
        """With a sample of these rows, and an empty log."""
        sample = rows.take(draw(rows.labels, rows.keys, most_rows(rows.values.shape[1]))).dense()
        points = np.empty((0, width), np.float32)
        log = Log(sample.values, rows.labels, rows.weights, rows.groups, points, np.empty((0, 2)))
        return cls(sample, len(sample.labels) == len(rows.labels), log.copy(0, 0, 0), 0, 0)

    def appended(self, values: Array, labels: Array, weights: Any, groups: Any) -> Memory:
        """With one more batch waiting. Its points and losses are left to fill."""
        log = self.log
        stop = self.size + len(labels)
        if stop > len(log.labels):
            log = log.copy(0, self.size, len(labels) + min(stop, most_rows(values.shape[1])))
        new = slice(self.size, stop)
        log.values[new] = values
        log.labels[new] = labels
        log.weights[new] = weights
        log.groups[new] = groups
        return Memory(self.sample, self.is_complete, log, stop, self.n_learned)

    def logged(self, start: int, stop: int, seed: int) -> Rows:
        """Some of the log's rows, with keys that depend on `seed` and their places."""
        keys = hash_keys(np.arange(start, stop, dtype=np.float64)[:, None], seed)
        values, labels, weights, groups, *_ = (field[start:stop] for field in self.log)
        return Rows(values, labels, weights, groups, keys)

    def before(self, stop: int, seed: int) -> Rows:
        """The sample, and then the log up to an entry."""
        return concatenate([self.sample, self.logged(0, stop, seed)])

    def within_bounds(self, counts: Array, seed: int) -> Memory:
        """With the older part of a log that is too long moved to the sample."""
        most = most_rows(self.log.values.shape[1])
        if self.size <= most:
            return self
        n_kept = most // 2
        n_moved = self.size - n_kept
        rows = self.before(n_moved, seed)
        sample = rows.take(draw(rows.labels, rows.keys, most, counts))
        is_complete = self.is_complete and len(rows.labels) <= most
        log = self.log.copy(n_moved, self.size, n_kept)
        return Memory(sample, is_complete, log, n_kept, n_kept)

    def widened(self, n_columns: int) -> Memory:
        """With more columns, which are missing in every row so far."""
        padding = (0, 0), (0, n_columns - self.log.values.shape[1])
        sample, log = (
            part._replace(values=np.pad(part.values, padding, constant_values=np.nan))
            for part in (self.sample, self.log)
        )
        return self._replace(sample=sample, log=log)  # type: ignore[arg-type]

    def ask_window(self, points: Array, stops: Array, prior: Array, evidence: Array) -> None:
        """Write the window's evidence on each point, from the log's rows before its stop.

        It says nothing about a class whose prior is 0.
        """
        log = self.log
        _window_votes(log.points, log.labels, log.weights, points, stops, prior, evidence[WINDOW:])

    def to_fields(self) -> dict[str, Any]:
        """Without the spare room."""
        return self._asdict() | {"log": self.log.copy(0, self.size, 0)._asdict()}

    @classmethod
    def from_fields(cls, log: dict[str, Array], **fields: Any) -> Self:
        """The inverse of `to_fields`."""
        return cls(log=Log(**log), **fields)


@kernel(reorder=True)
def _window_votes(
    known: Array,
    labels: Array,
    weights: Array,
    points: Array,
    stops: Array,
    prior: Array,
    into: Array,
) -> None:
    """`into` is (the window's sources, rows, classes) and starts at 0."""
    nearness = np.empty(RECENT_ROWS)
    for r in range(len(points)):
        start = max(stops[r] - RECENT_ROWS, 0)
        n_rows = stops[r] - start
        least = np.inf
        for i in range(n_rows):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (np.float64(known[np.uint64(start + i), k]) - points[r, k]) ** 2
            nearness[i] = distance
            least = min(least, distance)
        floor = least + LEAST_DISTANCE  # added to each, so that the nearest does not rule alone
        for i in range(n_rows):
            ratio = floor / (nearness[i] + floor)
            nearness[i] = (ratio * ratio) ** 2
        for i in range(n_rows):
            label = np.uint32(labels[start + i])
            for source in range(len(MEMORIES)):
                weight = weights[start + i] * DECAY[source, np.uint64(RECENT_ROWS - n_rows + i)]
                heeds_distance = source < len(MEMORIES) - 1
                into[source, r, label] += weight * (nearness[i] if heeds_distance else 1.0)
        for source in range(len(MEMORIES) if n_rows > 0 else 0):
            total = 1e-300
            for k in range(len(prior)):
                total += into[source, r, k]
            for k in range(len(prior)):
                ratio = into[source, r, k] / (total * (prior[k] or 1.0))
                evidence = np.log((1 - WINDOW_DOUBT) * ratio + WINDOW_DOUBT)
                into[source, r, k] = evidence if prior[k] else 0.0
