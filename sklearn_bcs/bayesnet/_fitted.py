"""The one fitted form of a CollaborativeBNClassifier, whichever method produced it."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from .._core import Array, saved_as
from .._tables import Binning, Schema
from .hierarchical._alternatives import Alternatives
from .hierarchical._hierarchy import Hierarchy
from .history._history import History
from .network._coding import Batch
from .network._collaboration import Blend, Posterior
from .network._imputation import Imputer
from .network._inference import Network
from .network._rows import Records, Rows
from .network._terms import Models
from .network._variables import Layout
from .per_user._networks import PerUser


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
        )

    def batch(self, rows: Rows, models: Array) -> Batch:
        """Rows to learn from, without those of classes that the network has not seen."""
        outcomes = self.outcomes[rows.labels]
        context = self.context(rows.values, models)
        is_seen = outcomes < prod(self.n_classes.tolist())
        states = np.empty((len(rows), context.states.shape[1] + len(self.targets)), np.int32)
        states[:, : context.states.shape[1]] = context.states
        codes = np.unravel_index(outcomes * is_seen, self.n_classes)
        for target, code in zip(self.targets, codes, strict=True):
            states[:, target] = code + 1
        batch = Batch(states, models, rows.weights, context.attributes, context.unavailable)
        return batch if is_seen.all() else batch.take(np.flatnonzero(is_seen))


@saved_as("bn_population")
@dataclass(frozen=True)
class Population:
    """What a full fit learns from all users together. It stays fixed until the next.

    Attributes
    ----------
    coding : Coding
    network : Network
    learner : Hierarchy or PerUser
        Fits a user's own model.
    collaboration : Blend, Posterior or None
        Finds a user's neighbours.
    imputer : Imputer
    history : History or None
        There is one if the rows have times, or the catalogue is large.
    most_rows : int
        How many rows each user keeps.
    """

    coding: Coding
    network: Network
    learner: Hierarchy | PerUser
    collaboration: Blend | Posterior | None
    imputer: Imputer
    history: History | None
    most_rows: int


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

    def labels(self, joint: Array) -> Array:
        """The labels of some joint classes, with a last axis for the targets."""
        codes = np.unravel_index(joint, self.shape)
        return side_by_side([c[code] for c, code in zip(self.classes, codes, strict=True)])


def side_by_side(columns: list[Array]) -> Array:
    """Labels stacked on a last axis, as objects if their types differ."""
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=-1)


@saved_as("bn_age")
@dataclass(frozen=True)
class Age:
    """The weight of the rows in the last full fit, of those since, and of those with news.

    A row has news if it holds a category that the network lacks.
    """

    fitted: float
    since: float = 0.0
    with_news: float = 0.0


@saved_as("bn_fitted")
@dataclass(frozen=True)
class Fitted:
    """A population and its users.

    Attributes
    ----------
    schema : Schema
        Its vocabulary of the user column numbers the users from 1. Without that column there is
        one user.
    layout : Layout
    targets : Targets
    population : Population
    models : Models
        Nobody's, then the nameless ones, then each user's.
    n_nameless : int
        Models that are neighbours and belong to no user here. Only an extract has any.
    records : Records
    age : Age
    seed : int
    collaborate : bool
        The parameter, as of the last full fit.
    """

    schema: Schema
    layout: Layout
    targets: Targets
    population: Population
    models: Models
    n_nameless: int
    records: Records
    age: Age
    seed: int
    collaborate: bool

    @property
    def ids(self) -> list[object]:
        """The users' ids, in order."""
        if self.layout.user < 0:
            return []
        return self.schema.vocabularies[self.layout.user].keys()

    def models_of(self, users: Array) -> Array:
        """Each user's model."""
        return (
            (users + self.n_nameless * (users > 0)).astype(np.int32) if self.n_nameless else users
        )


def count_users(schema: Schema, layout: Layout) -> int:
    """How many users a schema knows."""
    return schema.n_categories(layout.user) if layout.user >= 0 else 1
