"""What a grove remembers of its stream, so that it can learn its metric again."""

from typing import NamedTuple

import numpy as np

from .._base import Array
from .._jit import kernel
from ._forest import UNBOUNDED, keep_best

_HORIZON = 4  # buffer lengths after which a row is e times less likely to be kept
_SORTED_RUN = 32  # rows of one class in a row, after which a stream looks sorted


def buffer_size(n_features: int) -> int:
    """The rows kept for the metric."""
    return int(np.clip(2**20 // n_features, 1024, 4096))


class Buffer(NamedTuple):
    """A sample of the rows: of every class, and more of the recent ones."""

    rows: Array
    labels: Array
    priorities: Array


def draw_priorities(first: int, n: int, n_features: int, rng: np.random.Generator) -> Array:
    """Keeping the largest of these samples a stream with exponential forgetting."""
    return np.asarray(rng.gumbel(size=n) + first / (_HORIZON * buffer_size(n_features)))


def thin(parts: list[Buffer]) -> Buffer:
    """The rows worth keeping of several buffers, in arrival order."""
    labels, priorities = (np.concatenate([part[k] for part in parts]) for k in (1, 2))
    size, start, rows = buffer_size(parts[0].rows.shape[1]), 0, []
    kept = keep_best(priorities, labels, size) if len(labels) > size else np.arange(len(labels))
    for part in parts:  # picked before they are joined, because a batch may be huge
        low, high = np.searchsorted(kept, [start, start + len(part.labels)])
        rows.append(part.rows[kept[low:high] - start])
        start += len(part.labels)
    return Buffer(np.ascontiguousarray(np.concatenate(rows)), labels[kept], priorities[kept])


@kernel
def absorption_limits(labels: Array, last: int, run: int) -> tuple[Array, int]:
    """How many rows a leaf may hold and still take in each row, and the new length of the run.

    On-line pruning would shrink a class that arrives alone to one prototype, because no other
    class is there to contest it. So leaves stay small during a long run of one class.
    """
    limits = np.empty(len(labels), np.int32)
    for r, label in enumerate(labels):
        last, run = label, run + 1 if label == last else 1
        limits[r] = 2 + run // 256 if run > _SORTED_RUN else UNBOUNDED
    return limits, run
