"""What all users together say about each class: its popularity, and what leads to it.

A cue is the previous choice, an earlier choice, or the state of a context variable. Each cue keeps
only its few likeliest classes, so memory grows with the catalogue and not with its square.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..._core import Array, kernel, saved_as
from ..network._rows import Rows

N_RECENT = 8  # of a user's latest choices, which are cues to related classes
N_SUGGESTED = 16  # classes that a cue keeps
_PRIOR_COUNT = 0.5  # of each class; also all that a class has until the next full fit
_CUE_PRIOR = 2.0  # rows, or users, of a cue that lead nowhere: a rare cue then counts for less
_PROFILE = 32  # of a user's classes, the most chosen, that relate classes to each other
_KEYS_AT_ONCE = 2048


@saved_as("bn_catalogue")
@dataclass(frozen=True)
class Catalogue:
    """The classes, as all users chose them.

    Attributes
    ----------
    popularity : ndarray of shape (n_classes,)
    new_popularity : float
        That of a class which is added later.
    cue_variables, cue_sizes : ndarray
        The context variables that are cues, and how many states each has with the unknown.
    suggested, shares : ndarray of shape (n_cues, N_SUGGESTED)
        Each cue's classes and their probabilities; a share of 0 is padding. The cues are: none;
        each class as the previous choice; each class as a recent choice; each variable's states.
    """

    popularity: Array
    new_popularity: float
    cue_variables: Array
    cue_sizes: Array
    suggested: Array
    shares: Array

    @property
    def n_classes(self) -> int:
        """How many classes there are."""
        return len(self.popularity)

    @property
    def n_kinds(self) -> int:
        """How many kinds of cue there are."""
        return 2 + len(self.cue_variables)

    @cached_property
    def typical_popularity(self) -> float:
        """The geometric mean of the popularity of a row's class."""
        return float(np.exp(np.average(np.log(self.popularity), weights=self.popularity)))

    @cached_property
    def kinds(self) -> Array:
        """The kind of each of a row's cues."""
        return np.array([0, *[1] * N_RECENT, *range(2, self.n_kinds)])

    @cached_property
    def offsets(self) -> Array:
        """Where the table's rows begin for each of a row's cues."""
        sizes = np.array([self.n_classes, self.n_classes, *self.cue_sizes])
        return np.asarray(1 + np.cumsum(sizes) - sizes)[self.kinds]

    def cues(self, recent: Array, states: Array) -> Array:
        """Each row's cues, from its recent choices (the latest first, -1 for none) and states."""
        keys = np.concatenate([recent[:, :1], recent, states.take(self.cue_variables, 1)], axis=1)
        return np.ascontiguousarray((keys + self.offsets) * (keys >= 0))

    def with_classes(self, places: Array, n_classes: int) -> Self:
        """With more classes. `places` are the positions of the present ones among them."""
        popularity = np.full(n_classes, self.new_popularity)
        popularity[places] = self.popularity
        others = 2 * n_classes + np.arange(self.cue_sizes.sum())
        rows = 1 + np.concatenate([[-1], places, n_classes + places, others])
        suggested = np.zeros((1 + 2 * n_classes + len(others), N_SUGGESTED), np.int32)
        shares = np.zeros(suggested.shape, np.float32)
        suggested[rows] = places.astype(np.int32).take(self.suggested)
        shares[rows] = self.shares
        return replace(self, popularity=popularity, suggested=suggested, shares=shares)

    def only_cues_of(self, labels: Array) -> Self:
        """Without what follows from any class but these."""
        cued = np.unique(labels)
        others = np.arange(1 + 2 * self.n_classes, len(self.shares))
        rows = np.concatenate([1 + cued, 1 + self.n_classes + cued, others])
        suggested = np.zeros(self.suggested.shape, np.int32)
        shares = np.zeros(self.shares.shape, np.float32)
        suggested[rows] = self.suggested[rows]
        shares[rows] = self.shares[rows]
        return replace(self, suggested=suggested, shares=shares)


@kernel(allocates=False)
def _keep_largest(bounds: Array, columns: Array, values: Array, kept: Array, best: Array) -> None:
    """Put each sparse row's largest values in `best`, in order, and their columns in `kept`."""
    for row in range(len(best)):
        for entry in range(bounds[row], bounds[row + 1]):
            value = values[entry]
            place = best.shape[1]
            while place and value > best[row, place - 1]:
                place -= 1
                if place + 1 < best.shape[1]:
                    best[row, place + 1] = best[row, place]
                    kept[row, place + 1] = kept[row, place]
            if place < best.shape[1]:
                best[row, place] = value
                kept[row, place] = columns[entry]


def _largest(matrix: sparse.csr_array, n_kept: int) -> tuple[Array, Array]:
    """The columns and values of each row's largest entries."""
    kept = np.zeros((matrix.shape[0], n_kept), np.int32)
    best = np.zeros(kept.shape, np.float32)
    bounds = matrix.indptr.astype(np.int64)
    _keep_largest(bounds, matrix.indices.astype(np.int32), matrix.data.astype("f"), kept, best)
    return kept, best


def _tally(keys: Array, labels: Array, weights: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((weights, (keys, labels)), shape=shape)


def _likeliest(
    keys: Array, labels: Array, weights: Array, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Each key's likeliest labels, and their shares."""
    classes, counts = _largest(_tally(keys, labels, weights, shape), N_SUGGESTED)
    return classes, counts / (np.bincount(keys, weights, shape[0]) + _CUE_PRIOR)[:, None]


def _related(rows: Rows, n_classes: int, prior: Array) -> tuple[Array, Array]:
    """For each class, what else the users who chose it choose.

    This is the paper's mean over users, Σ_u w(u) p_u(t), given one row of evidence: w is the
    prior, over the users who chose the class.
    """
    n_users = len(prior)
    weights = rows.weights * (rows.users > 0)
    classes, counts = _largest(
        _tally(rows.users, rows.labels, weights, (n_users, n_classes)), _PROFILE
    )
    users, slots = np.nonzero(counts)
    shares = counts[users, slots] / (counts.sum(axis=1)[users] + _CUE_PRIOR)
    classes = classes[users, slots]
    profiles = _tally(users, classes, shares, (n_users, n_classes))
    choosers = _tally(classes, users, prior[users], (n_classes, n_users))
    parts = []
    for start in range(0, n_classes, _KEYS_AT_ONCE):
        together = choosers[start : start + _KEYS_AT_ONCE] @ profiles
        keys = start + np.repeat(np.arange(together.shape[0]), np.diff(together.indptr))
        together.data[together.indices == keys] = 0
        parts.append(_largest(together, N_SUGGESTED))
    related, sums = map(np.concatenate, zip(*parts, strict=True))
    return related, sums / (choosers.sum(axis=1) + _CUE_PRIOR)[:, None]


@dataclass(frozen=True)
class Census:
    """How a catalogue is counted.

    Attributes
    ----------
    n_classes : int
    cue_variables, cue_sizes : ndarray
        As in `Catalogue`.
    is_ordered : bool
        Whether each user's rows are in order of time.
    prior : ndarray of shape (n_users + 1,), or None
        Each user's weight as a neighbour; None without collaboration.
    """

    n_classes: int
    cue_variables: Array
    cue_sizes: Array
    is_ordered: bool
    prior: Array | None

    def count(self, rows: Rows, states: Array) -> Catalogue:
        """The catalogue of some rows, which are in order of user."""
        n = self.n_classes
        counts = np.bincount(rows.labels, rows.weights, n) + _PRIOR_COUNT
        follows = (rows.users[1:] == rows.users[:-1]) & (rows.users[1:] > 0) & self.is_ordered
        later = np.flatnonzero(follows) + 1
        nothing = np.zeros((n, N_SUGGESTED))
        tables = [
            (nothing[:1], nothing[:1]),
            _likeliest(rows.labels[later - 1], rows.labels[later], rows.weights[later], (n, n)),
            (nothing, nothing) if self.prior is None else _related(rows, n, self.prior),
        ]
        for v, size in zip(self.cue_variables, self.cue_sizes, strict=True):
            tables.append(_likeliest(states[:, v], rows.labels, rows.weights, (size, n)))
        suggested, shares = map(np.concatenate, zip(*tables, strict=True))
        return Catalogue(
            popularity=counts / counts.sum(),
            new_popularity=float(_PRIOR_COUNT / counts.sum()),
            cue_variables=self.cue_variables,
            cue_sizes=self.cue_sizes,
            suggested=suggested.astype(np.int32),
            shares=shares.astype(np.float32),
        )
