"""What all users together say about each class: its popularity, and what leads to it.

A cue is the last choice, the last few in their order, a context variable's state, or a recent
choice. Each cue keeps only its likeliest classes, so memory grows with the catalogue and not with
its square.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._core import Array, saved_as
from ..network._records import put

PRIOR_COUNT = 0.5  # of each class
CUE_PRIOR = 2.0  # rows of a cue that lead nowhere, so that a rare cue counts for less
# Cue 0 is none, and cue 1 the start of a history. Sequences of choices are hashed to the next
# ones, as polynomials in a prime field.
FIRST_SEQUENCE = 2
HASH_BASE = 1_000_003
HASH_PRIME = 2**31 - 1


@saved_as("bn_cues")
@dataclass(frozen=True)
class Cues:
    """Which cues a row has, and how their evidence adds up.

    Attributes
    ----------
    n_orders : int
        The last choice is a cue, and the last two, and so on up to this many.
    n_sequences : int
        The cues that sequences of two choices or more share.
    variables, sizes : ndarray
        The context variables that are cues, and how many states each has with the unknown.
    n_recent : int
        How many of the latest choices are cues to the classes that are chosen near them.
    kinds : ndarray of shape (a row's cues, n_kinds)
        What each of a row's cues, in the order above, weighs in each kind of evidence.
    least_support : float
        The evidence of all kinds that makes a class worth scoring.
    nearness : ndarray of shape (2, n_lags)
        What two choices of a user count for, by the rows between them: as a cue to the later
        one, and to the earlier one.
    """

    n_orders: int
    n_sequences: int
    variables: Array
    sizes: Array
    n_recent: int
    kinds: Array
    least_support: float
    nearness: Array

    @property
    def n_direct(self) -> int:
        """How many of a row's cues come before those of its recent choices."""
        return self.n_orders + len(self.variables)

    @cached_property
    def first_states(self) -> Array:
        """Each variable's first cue."""
        return FIRST_SEQUENCE + self.n_sequences + np.cumsum(self.sizes) - self.sizes

    @cached_property
    def first_item(self) -> int:
        """From here on each item has two cues: as the last choice, and as a recent one."""
        return FIRST_SEQUENCE + self.n_sequences + int(self.sizes.sum())

    def near(self, items: Array) -> Array:
        """The cues of recent choices. -1 is no choice."""
        return np.where(items < 0, 0, self.first_item + 1 + 2 * items)

    def of(self, items: Array, states: Array) -> Array:
        """Each row's cues, from its recent choices (the latest first) and its states."""
        near = self.near(items[:, : self.n_recent])
        cues = np.empty((len(items), self.n_direct + near.shape[1]), np.int64)
        key = items[:, 0] + 2
        if self.n_orders:
            cues[:, 0] = np.where(items[:, 0] < 0, 1, self.first_item + 2 * items[:, 0])
        for age in range(1, self.n_orders):
            key = (key * HASH_BASE + items[:, age] + 2) % HASH_PRIME
            cues[:, age] = FIRST_SEQUENCE + key % self.n_sequences
        cues[:, self.n_orders : self.n_direct] = states[:, self.variables] + self.first_states
        cues[:, self.n_direct :] = near
        return cues


@saved_as("bn_catalogue")
@dataclass(frozen=True)
class Catalogue:
    """The classes, as all users chose them. The arrays by cue have room to spare.

    Attributes
    ----------
    cues : Cues
    counts : ndarray of shape (n_classes,)
    total : float
        A class's popularity is its count over this.
    items : ndarray of shape (n_classes + 1,)
        Each class's number among the cues, which stays when a class is added. The last is -1.
    suggested, tallies : ndarray of shape (n_cues, n_slots)
        Each cue's commonest classes, and how often they came. A tally of 0 is padding.
    totals : ndarray of shape (n_cues,)
        How often each cue came. A class's share is its tally over this and `CUE_PRIOR`.
    factors : ndarray of shape (n_classes, n_factors)
        Classes that the same users choose have a large inner product.
    """

    cues: Cues
    counts: Array
    total: float
    items: Array
    suggested: Array
    tallies: Array
    totals: Array
    factors: Array

    @classmethod
    def blank(cls, cues: Cues, n_classes: int, n_slots: int, n_factors: int = 0) -> Self:
        """The catalogue of no rows."""
        n_cues = cues.first_item + 2 * n_classes
        return cls(
            cues=cues,
            counts=np.full(n_classes, PRIOR_COUNT),
            total=n_classes * PRIOR_COUNT,
            items=np.append(np.arange(n_classes), -1),
            suggested=np.zeros((n_cues, n_slots), np.int32),
            tallies=np.zeros((n_cues, n_slots), np.float32),
            totals=np.zeros(n_cues),
            factors=np.zeros((n_classes, n_factors), np.float32),
        )

    def to_fields(self) -> dict[str, Any]:
        """The fields, without padding."""
        is_used = self.tallies[: self.n_cues] > 0
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "suggested": self.suggested[: self.n_cues][is_used],
            "tallies": self.tallies[: self.n_cues][is_used],
            "totals": self.totals[: self.n_cues].copy(),
            "lengths": is_used.sum(axis=1, dtype=np.uint8),
            "n_slots": self.tallies.shape[1],
        }

    @classmethod
    def from_fields(cls, lengths: Array, n_slots: int, **given: Any) -> Self:
        """The inverse of `to_fields`."""
        is_used = np.arange(n_slots) < lengths[:, None]
        for name in ("suggested", "tallies"):
            table = np.zeros(is_used.shape, given[name].dtype)
            table[is_used] = given[name]
            given[name] = table
        return cls(**given)

    @property
    def n_classes(self) -> int:
        """How many classes there are."""
        return len(self.counts)

    @property
    def n_cues(self) -> int:
        """How many cues there are."""
        return self.cues.first_item + 2 * self.n_classes

    @cached_property
    def popularity(self) -> Array:
        """Each class's share of all rows."""
        return self.counts / self.total

    @cached_property
    def typical_popularity(self) -> float:
        """The geometric mean of the popularity of a row's class."""
        return float(np.exp(np.average(np.log(self.popularity), weights=self.popularity)))

    def with_classes(self, places: Array, n_classes: int) -> Self:
        """With more classes. `places` are the positions of the present ones among them."""
        counts = np.full(n_classes, PRIOR_COUNT)
        counts[places] = self.counts
        factors = np.zeros((n_classes, self.factors.shape[1]), np.float32)
        factors[places] = self.factors
        items = np.full(n_classes + 1, -1)
        items[places] = self.items[:-1]
        items[np.flatnonzero(items[:-1] < 0)] = np.arange(self.n_classes, n_classes)
        n_cues = self.cues.first_item + 2 * n_classes
        none = slice(0, 0)
        return replace(
            self,
            counts=counts,
            total=self.total + (n_classes - self.n_classes) * PRIOR_COUNT,
            items=items,
            suggested=put(places.take(self.suggested), none, self.suggested[none], n_cues),
            tallies=put(self.tallies, none, self.tallies[none], n_cues),
            totals=put(self.totals, none, self.totals[none], n_cues),
            factors=factors,
        )

    def only_cues_of(self, recent: Array) -> Self:
        """With only the cues that come after these recent choices, and those of the context."""
        no_states = np.zeros((len(recent), self.cues.variables.max(initial=0) + 1), int)
        of_states = np.arange(FIRST_SEQUENCE + self.cues.n_sequences, self.cues.first_item)
        cues = np.union1d(self.cues.of(self.items[recent], no_states), of_states)
        tables = {name: getattr(self, name) for name in ("suggested", "tallies", "totals")}
        blanks = {name: np.zeros(table.shape, table.dtype) for name, table in tables.items()}
        for name, blank in blanks.items():
            blank[cues] = tables[name][cues]
        return replace(self, **blanks)  # type: ignore[arg-type]
