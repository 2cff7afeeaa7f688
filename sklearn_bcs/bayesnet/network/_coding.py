"""Rows as a network sees them: states for values, and outcomes for classes."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod

import numpy as np

from ..._core import Array, saved_as
from ..._tables import Binning
from ._alternatives import Alternatives
from ._rows import Rows, run_bounds, split_weights


@saved_as("bn_targets")
@dataclass(frozen=True)
class Targets:
    """The targets' names, and each one's sorted labels."""

    names: list[str]
    classes: list[Array]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """How many classes each target has."""
        return tuple(map(len, self.classes))

    @property
    def n_joint(self) -> int:
        """How many combinations the classes have."""
        return prod(self.shape)

    def places_in(self, more: Targets) -> Array:
        """Where the joint classes are among those of targets with more classes."""
        places = np.zeros(1, np.int64)
        for before, after in zip(self.classes, more.classes, strict=True):
            places = (len(after) * places[:, None] + np.searchsorted(after, before)).ravel()
        return places.astype(np.int32)

    def labels(self, joint: Array) -> Array:
        """The labels of some joint classes, with a last axis for the targets."""
        codes = np.unravel_index(joint, self.shape)
        return side_by_side([c[code] for c, code in zip(self.classes, codes, strict=True)])


def side_by_side(columns: list[Array]) -> Array:
    """Labels stacked on a last axis, as objects if their types differ."""
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=-1)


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
    is_dropped : ndarray of shape (n_rows,)
        Whether the model will not keep the row, so that its user's sums must take it in.
    """

    states: Array
    users: Array
    weights: Array
    attributes: Array
    unavailable: Array
    is_dropped: Array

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

    def take(self, rows: Array | slice) -> Batch:
        """Some of the rows."""
        return Batch(
            states=self.states[rows],
            users=self.users[rows],
            weights=self.weights[rows],
            attributes=self.attributes[rows],
            unavailable=self.unavailable[rows],
            is_dropped=self.is_dropped[rows],
        )

    def with_dropped(self, dropped: Batch) -> Batch:
        """Together with rows that are not kept."""
        dropped = replace(dropped, is_dropped=np.ones(len(dropped), bool))
        names = [field.name for field in fields(self)]
        both = Batch(*(np.concatenate([vars(self)[name], vars(dropped)[name]]) for name in names))
        return both.take(np.argsort(both.users, kind="stable"))

    def named(self) -> Batch:
        """Without the rows of nobody."""
        return self.take(slice(np.searchsorted(self.users, 1), None))

    def split(self, n_rows: int) -> Iterator[Batch]:
        """Batches of about this many rows, without cutting a user."""
        start = 0
        while start < len(self):
            stop = self.bounds[np.searchsorted(self.bounds, min(start + n_rows, len(self)))]
            yield self.take(slice(start, stop))
            start = stop

    def sample(self, n_rows: int, most_each: int, rng: np.random.Generator) -> Batch:
        """About `n_rows` rows of random users; of a user with more than `most_each`, so many."""
        counts = np.diff(self.bounds)
        kept = np.minimum(counts, most_each)
        shuffled = rng.permutation(len(counts))
        chosen = shuffled[: np.searchsorted(np.cumsum(kept[shuffled]), n_rows) + 1]
        shares = np.zeros(len(counts))
        shares[chosen] = kept[chosen] / counts[chosen]
        return self.take(np.flatnonzero(rng.random(len(self)) < np.repeat(shares, counts)))

    def sample_choices(self, n_rows: int, most_each: int, rng: np.random.Generator) -> Batch:
        """As `sample`, where a row that stands for several choices counts as several."""
        some = self.sample(n_rows, n_rows, rng) if len(self.bounds) > n_rows else self
        rows, weights = split_weights(some.weights)
        return replace(some.take(rows), weights=weights).sample(n_rows, most_each, rng)


@saved_as("bn_coding")
@dataclass(frozen=True)
class Coding:
    """How rows are put to the network.

    Attributes
    ----------
    binning : Binning
    alternatives : Alternatives
    targets : list of int
        The targets' variables, in the network's order.
    n_classes : ndarray
        How many states each of those has.
    outcomes : ndarray of shape (n_joint_classes,)
        Each joint class's outcome, which is a combination of the targets' states. The rare
        classes of a large catalogue share one. A class added later has one past the last.
    """

    binning: Binning
    alternatives: Alternatives
    targets: list[int]
    n_classes: Array
    outcomes: Array

    @property
    def n_states(self) -> Array:
        """The states of the context variables, then of the targets in the order of y."""
        return np.append(self.binning.n_states, self.n_classes[np.argsort(self.targets)])

    def context(self, values: Array, models: Array) -> Batch:
        """Rows to predict, each with a model."""
        return Batch(
            states=self.binning.states(values),
            users=models,
            weights=np.ones(len(values)),
            attributes=self.alternatives.attributes(values),
            unavailable=self.alternatives.unavailable(values),
            is_dropped=np.zeros(len(values), bool),
        )

    def batch(self, rows: Rows) -> Batch:
        """Rows to learn from, without those of classes that the network has not seen."""
        outcomes = self.outcomes[rows.labels]
        context = self.context(rows.values, rows.users)
        is_seen = outcomes < prod(self.n_classes.tolist())
        states = np.empty((len(rows), context.states.shape[1] + len(self.targets)), np.int32)
        states[:, : context.states.shape[1]] = context.states
        codes = np.unravel_index(outcomes * is_seen, self.n_classes)
        for target, code in zip(self.targets, codes, strict=True):
            states[:, target] = code + 1
        batch = replace(context, states=states, weights=rows.weights)
        return batch if is_seen.all() else batch.take(np.flatnonzero(is_seen))
