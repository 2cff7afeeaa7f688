"""What a grove has learned for the long term, and the settings that it learns by."""

from typing import Any, NamedTuple

import numpy as np

from .._core import Array, saved_as
from ._blend import ADDITIVE, RARITY, VOTE, Blend, rarity
from ._rows import in_chunks
from .additive._additive import Additive, add_effects
from .additive._bins import Bins
from .metric._metric import Metric, read_rows
from .tree._growth import UNBOUNDED
from .tree._nodes import Forest
from .tree._votes import Voting, vote

# The automatic budget: nodes of a tree, fewer for wide points, within these bounds.
_BUDGET_CELLS = 2**19
_BUDGET_BOUNDS = 2**13, 2**15
_ROWS_FOR_A_NODE = 32  # of the budget, in a fit, and within these bounds if it is automatic
_FEWEST_ROWS = 2**17
_MOST_ROWS = 2**20
_NO_ROWS = 1e-12  # the frequency of a class that is only declared


@saved_as("song.settings")
class Settings(NamedTuple):
    """The estimator's parameters as learning uses them. None leaves a choice to the data."""

    n_trees: int
    max_children: int
    min_split: int | None
    merge_threshold: float | None
    max_nodes: int | None
    n_jobs: int | None

    @property
    def may_forget(self) -> bool:
        """Whether rows may be left out or dropped."""
        return self.max_nodes != UNBOUNDED

    def budget(self, width: int) -> int:
        """The most nodes of a tree whose points have this width."""
        return self.max_nodes or min(
            max(_BUDGET_CELLS // width, _BUDGET_BOUNDS[0]), _BUDGET_BOUNDS[1]
        )

    def most_rows(self, n_columns: int) -> int:
        """The most rows that a fit learns from. More could not show in trees within the budget."""
        if not self.may_forget:
            return UNBOUNDED
        for_the_budget = _ROWS_FOR_A_NODE * (self.max_nodes or _BUDGET_CELLS // n_columns)
        return max(
            for_the_budget if self.max_nodes else min(for_the_budget, _MOST_ROWS), _FEWEST_ROWS
        )


def frequencies(totals: Array) -> Array:
    """The classes' shares of the weight, none of them 0."""
    return np.asarray(np.maximum(totals / (totals.sum() or 1), _NO_ROWS))


def encode(values: Any, bins: Bins, metric: Metric) -> tuple[Array, Array]:
    """The bins and the points of any number of rows, dense or sparse."""
    parts = [read_rows(chunk, bins, metric) for chunk in in_chunks(values)]
    if len(parts) == 1:
        return parts[0]  # type: ignore[no-any-return]
    cells, points = map(np.concatenate, zip(*parts, strict=True))
    return cells, points


@saved_as("song.experts")
class Experts(NamedTuple):
    """The trees and the additive model, how each reads a row, and how they are combined.

    Attributes
    ----------
    bins : Bins
    additive : Additive
    metric : Metric
    forest : Forest
    voting : Voting
    blend : Blend
    merge_threshold : float
    """

    bins: Bins
    additive: Additive
    metric: Metric
    forest: Forest
    voting: Voting
    blend: Blend
    merge_threshold: float

    def evidence(self, cells: Array, points: Array, prior: Array, n_sources: int) -> Array:
        """What each source says, as (sources, rows, classes). The window's are left at 0."""
        evidence = np.zeros((n_sources, len(points), len(prior)))
        vote(self.forest, self.voting, points, prior, evidence[VOTE])
        add_effects(self.additive, cells, evidence[ADDITIVE])
        evidence[RARITY] = rarity(prior)
        return evidence

    def with_classes(self, n_classes: int) -> "Experts":
        """With room for new classes. The forest is the same object."""
        rates = np.ones(n_classes)
        rates[: len(self.voting.rates)] = self.voting.rates
        return self._replace(
            additive=self.additive.with_classes(n_classes), voting=self.voting._replace(rates=rates)
        )
