"""What a grove has learned for the long term: the trees and the additive model."""

from typing import Any, NamedTuple

import numpy as np

from .._core import Array, run_tasks, saved_as
from ._blend import ADDITIVE, RARITY, VOTE, WINDOW, Blend, rarity
from ._classes import Classes
from ._rows import chunks_of, dense
from .additive._additive import Additive, add_effects
from .additive._bins import Bins
from .metric._metric import Metric, read_rows
from .tree._nodes import Forest
from .tree._votes import Voting, vote


def _points_of_some(values: Any, bins: Bins, metric: Metric) -> Array:
    return read_rows(dense(values), bins, metric)[1]


def points_of(values: Any, bins: Bins, metric: Metric, n_jobs: int | None = 1) -> Array:
    """The points of any number of rows, dense or sparse."""
    tasks = [(values[rows], bins, metric) for rows in chunks_of(values)]
    return np.concatenate(list(run_tasks(_points_of_some, tasks, n_jobs)))


def stand_in(evidence: Array, prior: Array, is_young: Array) -> None:
    """Let the vote speak for the additive model on the classes that this was not fitted to.

    Its other effects become log ratios to the prior, as the vote's are.
    """
    effects = evidence[ADDITIVE]
    known = prior * ~is_young
    effects -= effects[:, ~is_young].max(axis=1, keepdims=True)
    effects[:, is_young] = 0
    effects -= np.log(np.exp(effects) @ known / known.sum())[:, None]
    effects[:, is_young] = evidence[VOTE][:, is_young]


@saved_as("song.experts")
class Experts(NamedTuple):
    """The trees and the additive model, how each reads a row, and how they are combined.

    Attributes
    ----------
    classes : Classes
    bins : Bins
    additive : Additive
    metric : Metric
    forest : Forest
    voting : Voting
    blend : Blend
    merge_threshold : float
    usual : float64 of shape (2, columns)
        A value outside these bounds is unlike those that the metric was learned from.
    """

    classes: Classes
    bins: Bins
    additive: Additive
    metric: Metric
    forest: Forest
    voting: Voting
    blend: Blend
    merge_threshold: float
    usual: Array

    def votes(self, points: Array) -> Array:
        """The trees' evidence alone, as (rows, classes)."""
        evidence = np.zeros((len(points), len(self.classes.prior)))
        vote(self.forest[:], self.voting[:], points, self.classes.prior, evidence)
        return evidence

    def evidence(self, cells: Array, points: Array, n_sources: int = WINDOW) -> Array:
        """What each source says, as (sources, rows, classes). The window's are left at 0."""
        prior = self.classes.prior
        evidence = np.zeros((n_sources, len(points), len(prior)))
        evidence[VOTE] = self.votes(points)
        add_effects(self.additive.intercepts, self.additive.effects, cells, evidence[ADDITIVE])
        if (is_young := self.classes.are_young).any():
            stand_in(evidence, prior, is_young)
        evidence[RARITY] = rarity(prior)
        return evidence

    def with_classes(self, n_classes: int) -> Experts:
        """With room for new classes. The forest is the same object."""
        rates = np.ones(n_classes)
        rates[: len(self.voting.rates)] = self.voting.rates
        return self._replace(
            classes=self.classes.with_room(n_classes),
            additive=self.additive.with_classes(n_classes),
            voting=self.voting._replace(rates=rates),
        )

    def frozen(self) -> Experts:
        """A copy that later rows do not change."""
        additive = Additive(*(table.copy() for table in self.additive))
        return self._replace(forest=self.forest.packed(), additive=additive)
