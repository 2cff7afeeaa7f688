"""The rows of a mixture, and guards that keep their flaws from becoming classes."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ..._core import Array, Constraints
from .._sample import Sample, standardize

_MIN_BLUR = 1e-6
_MOST_TIED = 0.7
_OVERLAP = 0.05  # of the smaller side, in rows that the other side explains better


class Problem(NamedTuple):
    """Rows to be split into classes. Columns are of full rank, centred and robustly scaled."""

    columns: Array
    rounding: Array
    known: Constraints
    penalty: float
    background: float  # the background's log density
    dither: Array | None = None

    def take(self, rows: Array) -> "Problem":
        """The same problem on some of the rows."""
        return self._replace(columns=self.columns.take(rows, axis=1))


def make_problem(
    columns: Array, rounding: Array, known: Constraints, penalty: float
) -> tuple[Problem, Array]:
    """The problem, and which of `columns` each of its own is.

    Columns are scaled by spreads that outliers do not move. They also get a sign and an order
    from their values alone, so that even rounding errors do not depend on how they were given.
    """
    centred = columns - np.median(columns, axis=1, keepdims=True)
    spread = np.quantile(np.abs(centred), 0.7, axis=1)
    spread = np.maximum(np.where(spread > 0, spread, centred.std(axis=1)), rounding)
    centred /= spread[:, None]
    fingerprint = np.tanh(centred[:, :1000]) @ np.cos(np.arange(columns.shape[1])[:1000])
    order = np.argsort(np.abs(fingerprint))
    centred[fingerprint < 0] *= -1
    box = float(np.log(np.maximum(np.ptp(centred, axis=1), 12)).sum())
    rounding = np.maximum(rounding / spread, _MIN_BLUR)
    return Problem(centred[order], rounding[order], known.subset(order), penalty, -box), order


def min_class_size(n_variables: int) -> int:
    """The fewest rows that a class is fitted on."""
    return 2 * n_variables + 3


def normal_log_density(sample: Sample) -> Array:
    """The log density of every row under a Gaussian with the sample's moments."""
    p = len(sample.z)
    root = np.linalg.cholesky(sample.correlation + np.diag(sample.rounding**2 + 1e-6))
    white = solve_triangular(root, np.eye(p), lower=True, check_finite=False).astype("f") @ sample.z
    constant = np.log(np.diag(root) * sample.scale * np.sqrt(2 * np.pi)).sum()
    return np.asarray(-0.5 * np.einsum("ir,ir->r", white, white) - constant)


def _stands_apart(problem: Problem, share: Array, tied: Array) -> bool:
    """Whether the columns that are not `tied` in a group of rows tell it from the rest."""
    sides = np.array([share, 1 - share], np.float32).clip(0)
    if tied.all() or sides.sum(axis=1).min() < min_class_size(len(tied)):
        return False
    inside, outside = (
        normal_log_density(standardize(problem.columns[~tied], side, problem.rounding[~tied]))
        for side in sides
    )
    mistakes = sides[0] @ (inside < outside), sides[1] @ (inside > outside)
    return bool(sum(mistakes) < _OVERLAP * sides.sum(axis=1).min())


def _tied_columns(problem: Problem, groups: Array) -> Array:
    """A mask (groups, columns): where a group of rows mostly has one value, and others do not."""
    tied = np.zeros((len(groups), len(problem.columns)), bool)
    for i in np.flatnonzero(problem.rounding > _MIN_BLUR):
        _, values, counts = np.unique(problem.columns[i], return_inverse=True, return_counts=True)
        most = np.maximum(_MOST_TIED, (1 + counts / len(values)) / 2)
        tied[:, i] = [(np.bincount(values, share) > most * share.sum()).any() for share in groups]
    return tied


def _without_copies(columns: Array) -> Array:
    """A mask without the repeats of a row, if the columns are too fine to repeat by chance."""
    keys = sum(np.cos(k) * column for k, column in enumerate(columns))
    kept = np.zeros(columns.shape[1], bool)
    kept[np.unique(keys, return_index=True)[1]] = True
    if kept.all():
        return kept
    shares = (np.unique(column[kept], return_counts=True)[1] / kept.sum() for column in columns)
    by_chance = kept.sum() * np.prod([share @ share for share in shares])
    return kept | (by_chance > 0.1) | (kept.sum() < min_class_size(len(columns)))


def ordinary_rows(problem: Problem) -> Array:
    """The rows to search: no copies, and none with a value far commoner than its neighbours.

    A heap on a limit or a default would be worth a class of its own. It is left out unless it is
    most of the rows, or the other columns show that it is a class.
    """
    heaped = np.zeros(problem.columns.shape[1], bool)
    for column in problem.columns[problem.rounding > _MIN_BLUR]:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
        for value in np.flatnonzero(counts > 10 * beside + 0.02 * len(column)):
            heap = values == value
            if (heaped | heap).mean() < 0.6 and not _stands_apart(
                problem, heap, _tied_columns(problem, heap[None])[0]
            ):
                heaped |= heap
    rows = np.flatnonzero(~heaped)
    return rows[_without_copies(problem.columns[:, rows])]


def has_collapsed(problem: Problem, memberships: Array) -> bool:
    """Whether a class has only a few rows, or nothing to set it apart but a shared value."""
    if memberships.sum(axis=1).min() < min_class_size(len(problem.columns)):
        return True
    each = zip(memberships, _tied_columns(problem, memberships), strict=True)
    return any(tied.any() and not _stands_apart(problem, share, tied) for share, tied in each)
