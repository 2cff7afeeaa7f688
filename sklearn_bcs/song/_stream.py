"""What a grove remembers of its stream, so that it can review its settings."""

from typing import NamedTuple

import numpy as np

from .._core import Array, kernel
from ._forest import UNBOUNDED, keep_best
from ._growth import ABSORB, TRIAL
from ._tree import COUNT, LABEL, STAMP
from ._votes import SPLITS

_HORIZON = 4  # buffer lengths after which a row is e times less likely to be kept
_SORTED_RUN = 32  # rows of one class in a row, after which a stream may be sorted
_SURPRISE = 16  # rows of other classes that such a run must have kept waiting
_TRIALS = 512  # in a fit
_TRIAL_HORIZON = 1024
_STEADY_TRIALS = 1 / 32  # of the rows of a long stream
# A history: the last class, its run, whether that looks sorted, and from SEEN on each class's rows.
LAST, RUN, ALONE, SEEN = range(4)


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
def describe_rows(
    labels: Array, clock: int, history: Array, guard: bool, trial_share: float
) -> tuple[Array, Array, int]:
    """The facts of new rows, the history after them, and the number of trials.

    On-line pruning would shrink a class that arrives alone to one prototype, because no other
    class is there to contest it. With `guard`, leaves stay small during a run of one class that
    is too long to be chance, given how common the other classes were.
    """
    facts, history, n_trials, total = np.empty((len(labels), 5), np.int32), history.copy(), 0, 0
    for rows in history[SEEN:]:
        total += rows
    for r, label in enumerate(labels):
        history[RUN] = run = history[RUN] + 1 if label == history[LAST] else 1
        history[LAST], total = label, total + 1
        history[SEEN + label] += 1
        others = total - history[SEEN + label]
        alone = run > _SORTED_RUN and float(run) * others >= _SURPRISE * (total - run)
        history[ALONE] = guard and alone
        facts[r, ABSORB] = 2 + run // 256 if history[ALONE] else UNBOUNDED
        # Multiples of the golden ratio spread evenly over any cycle in the data.
        tried = (total * 0.6180339887498949) % 1 < trial_share
        n_trials += tried
        facts[r, TRIAL] = n_trials * tried
        facts[r, LABEL], facts[r, COUNT], facts[r, STAMP] = label, 1, clock + r
    return facts, history, n_trials


def trial_share(n_seen: int, n_new: int) -> float:
    """The share of a batch to predict before it is learned."""
    return max(_TRIALS / (n_seen + n_new), min(_STEADY_TRIALS, _TRIALS / n_new))


def add_losses(losses: Array, trials: Array) -> Array:
    """Each of SPLITS' running loss, with the [wrong, right] votes of these trials added."""
    voted = trials[trials[:, 0].any(axis=1)]
    new = -np.log(voted[..., 1] / voted.sum(axis=2) + 0.02).sum(axis=0)
    return np.asarray(losses * np.exp(-len(voted) / _TRIAL_HORIZON) + new)


def best_split(losses: Array, n_seen: int) -> int:
    """The value with the least loss, of those that leave the trees several votes to tell apart."""
    return SPLITS[losses[: np.searchsorted(SPLITS[1:], n_seen / 8) + 1].argmin()]
