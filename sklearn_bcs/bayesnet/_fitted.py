"""The one fitted form of a CollaborativeBNClassifier, whichever method produced it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core import Array, ranges, saved_as
from .._tables import Schema
from .history._history import History
from .network._coding import Targets
from .network._learning import Population
from .network._records import Log
from .network._terms import Models
from .network._variables import Layout


@saved_as("bn_age")
@dataclass(frozen=True)
class Age:
    """The weight of the rows in the last full fit, of those since, and of those with news.

    A row has news if it holds a category that the network lacks. A model `is_due` for a full fit
    if its history was counted in a way that cannot go on.
    """

    fitted: float
    since: float = 0.0
    with_news: float = 0.0
    is_due: bool = False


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
    history : History or None
        There is one if the rows have times, or the catalogue is large.
    models : Models
        Nobody's, then each user's. An extract has their neighbours' after those, without ids.
    log : Log
    most_rows : int
        How many rows of each user the log keeps.
    unit_weight : float
        The `sample_weight` of one observation. All weights here are in this unit.
    age : Age
    seed : int
    collaborate : bool
        The parameter, as of the last full fit.
    """

    schema: Schema
    layout: Layout
    targets: Targets
    population: Population
    history: History | None
    models: Models
    log: Log
    most_rows: int
    unit_weight: float
    age: Age
    seed: int
    collaborate: bool

    @property
    def ids(self) -> list[object]:
        """The users' ids, in order."""
        if self.layout.user < 0:
            return []
        return self.schema.vocabularies[self.layout.user].keys()

    @cached_property
    def shared_categories(self) -> dict[int, Array]:
        """For each categorical variable, whether several users' kept rows have each category."""
        kept = self.log.kept
        users = np.arange(kept.n_users + 1)
        places = ranges(kept.starts[users], kept.counts(users))
        # Each row without a user may be another person's.
        owners = np.repeat(users, kept.counts(users))
        owners = np.where(owners > 0, owners, -places - 1)
        shared = {}
        for v, j in enumerate(self.layout.columns):
            if j in self.schema.vocabularies and j != self.layout.user:
                codes = np.fmax(kept.values[places, v], 0).astype(int)
                some_owner = np.zeros(self.schema.n_categories(j) + 1, int)
                some_owner[codes] = owners
                n_others = np.bincount(codes, some_owner[codes] != owners, len(some_owner))
                shared[v] = n_others[1:] > 0
        return shared
