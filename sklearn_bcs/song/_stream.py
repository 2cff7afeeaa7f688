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


def thin(
    buffer: Buffer | None, batches: list[tuple[Array, Array]], n_seen: int, rng: np.random.Generator
) -> Buffer:
    """The rows worth keeping, in order, of a buffer and the batches that end at `n_seen`."""
    size, n_new = buffer_size(batches[0][0].shape[1]), sum(len(labels) for _, labels in batches)
    # Keeping the largest of these samples a stream with exponential forgetting.
    priorities = rng.gumbel(size=n_new) + (n_seen - n_new) / (_HORIZON * size)
    parts = (
        [tuple(map(np.concatenate, zip(*batches, strict=True)))] if len(batches) > 1 else batches
    )
    if buffer is not None:
        parts, priorities = [buffer[:2], *parts], np.concatenate([buffer.priorities, priorities])
    labels, start, rows = np.concatenate([labels for _, labels in parts]), 0, []
    kept = keep_best(priorities, labels, size) if len(labels) > size else np.arange(len(labels))
    for part, _ in parts:  # picked before they are joined, because a batch may be huge
        rows.append(part[kept[(start <= kept) & (kept < start + len(part))] - start])
        start += len(part)
    return Buffer(np.ascontiguousarray(np.concatenate(rows)), labels[kept], priorities[kept])


@kernel
def count_strange(X: Array, labels: Array, usual: Array, usual_classes: Array) -> int:
    """The rows of a class that the metric has hardly seen, or with a value outside `usual`."""
    count = 0
    for r, label in enumerate(labels):
        strange = not usual_classes[label]
        for k in range(X.shape[1]):
            strange |= not usual[0, k] <= X[r, k] <= usual[1, k]
        count += strange
    return count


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
