"""The rows that a grove keeps: the latest in order, and a sample of the older ones."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..._core import Array, saved_as
from .._rows import Rows, concatenate, draw, hash_keys
from ._window import LENGTH, Window

_CELLS = 2**17  # of the sample, and of the latest rows, within these bounds on the rows
_ROW_BOUNDS = 2 * LENGTH, 8192


def most_rows(n_columns: int) -> int:
    """How many rows the sample holds; and the latest rows, before their older half joins it."""
    return min(max(_CELLS // n_columns, _ROW_BOUNDS[0]), _ROW_BOUNDS[1])


class Log(NamedTuple):
    """Arrays with an entry for each of the latest rows, and then spare room.

    Attributes
    ----------
    values, labels, weights : ndarray
        As in `Rows`.
    cells, points : ndarray
        The rows as the experts read them.
    ranks : int64
        How many rows of its own batch came before a row.
    losses : float64
        The experts' log loss on a row before they learned it, or NaN.
    """

    values: Array
    labels: Array
    weights: Array
    cells: Array
    points: Array
    ranks: Array
    losses: Array

    def copy(self, start: int, stop: int, spare: int) -> "Log":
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
    def of(cls, rows: Rows, n_binned: int, width: int) -> Self:
        """With a sample of these rows, and an empty log."""
        n_columns = rows.values.shape[1]
        sample = rows.take(draw(rows.labels, rows.keys, most_rows(n_columns))).dense()
        log = Log(
            values=np.empty((0, n_columns)),
            labels=np.empty(0, np.int32),
            weights=np.empty(0),
            cells=np.empty((0, n_binned), np.int32),
            points=np.empty((0, width), np.float32),
            ranks=np.empty(0, np.int64),
            losses=np.empty(0),
        )
        return cls(sample, len(sample.labels) == len(rows.labels), log, 0, 0)

    @property
    def window(self) -> Window:
        """The log as the short memory reads it, up to `size`."""
        return Window(self.log.points, self.log.labels, self.log.weights)

    def appended(self, values: Array, labels: Array, weights: Array) -> "Memory":
        """With one more batch waiting. Its bins and points are left to fill."""
        log = self.log
        stop = self.size + len(labels)
        if stop > len(log.labels):
            log = log.copy(0, self.size, len(labels) + min(stop, most_rows(values.shape[1])))
        new = slice(self.size, stop)
        log.values[new] = values
        log.labels[new] = labels
        log.weights[new] = weights
        log.ranks[new] = np.arange(len(labels)) if len(labels) > 1 else 0
        return Memory(self.sample, self.is_complete, log, stop, self.n_learned)

    def logged(self, start: int, stop: int, seed: int) -> Rows:
        """Some of the log's rows, with keys that depend on `seed` and their places."""
        keys = hash_keys(np.arange(start, stop, dtype=np.float64)[:, None], seed)
        log = self.log
        return Rows(log.values[start:stop], log.labels[start:stop], log.weights[start:stop], keys)

    def everything(self, seed: int) -> Rows:
        """The sample and the log."""
        return concatenate([self.sample, self.logged(0, self.size, seed)])

    def within_bounds(self, counts: Array, seed: int) -> "Memory":
        """With the older part of a log that is too long moved to the sample."""
        most = most_rows(self.log.values.shape[1])
        if self.size <= most:
            return self
        n_kept = most // 2
        n_moved = self.size - n_kept
        rows = concatenate([self.sample, self.logged(0, n_moved, seed)])
        sample = rows.take(draw(rows.labels, rows.keys, most, counts))
        is_complete = self.is_complete and len(rows.labels) <= most
        return Memory(
            sample, is_complete, self.log.copy(n_moved, self.size, n_kept), n_kept, n_kept
        )

    def to_fields(self) -> dict[str, Any]:
        """Without the spare room."""
        return self._asdict() | {"log": self.log.copy(0, self.size, 0)._asdict()}

    @classmethod
    def from_fields(cls, log: dict[str, Array], **fields: Any) -> Self:
        """The inverse of `to_fields`."""
        return cls(log=Log(**log), **fields)
