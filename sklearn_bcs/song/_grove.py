"""The fitted form of SONGClassifier."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._core import Array, kernel, saved_as
from .._tables import Schema
from ._blend import ADDITIVE, RARITY, RECENT, VOTE, VOTE_ALONE, pool, rarity
from ._experts import Experts, Settings
from .additive._additive import Additive, add_effects
from .metric._metric import read_rows
from .stream._class_order import Runs
from .stream._drift import Watch
from .stream._memory import Memory
from .stream._window import ask_window
from .tree._nodes import Forest
from .tree._votes import Voting, vote

# Of a stream's rows, or of a class's, between fits of the metric. Those fits are most of a young
# stream's time, and fitting more often gains under half a point of accuracy.
GROWTH = 5
_FEWEST_NEW_ROWS = 16  # of a class, for it to count as grown


@saved_as("song.basis")
class Basis(NamedTuple):
    """What the metric and the additive model were learned from.

    Attributes
    ----------
    counts : int64 of shape (classes,)
        Each class's rows.
    n_rows : int
        The rows of the stream by then.
    low, high : float64 of shape (columns,)
        A value outside is unlike those rows.
    n_unlike : int
        The rows since then with such a value.
    """

    counts: Array
    n_rows: int
    low: Array
    high: Array
    n_unlike: int


@saved_as("song.tally")
class Tally(NamedTuple):
    """The classes among the rows that the experts stand for: those since the last change.

    Attributes
    ----------
    counts : int64 of shape (classes,)
    totals : float64 of shape (classes,)
        Their weight.
    prior : float64 of shape (classes,)
    """

    counts: Array
    totals: Array
    prior: Array


def _in_memory(value: Any) -> Any:
    """With arrays of its own in place of any that are read-only or mapped from a file."""
    if isinstance(value, tuple):
        return type(value)(*map(_in_memory, value))
    is_borrowed = isinstance(value, np.ndarray) and not (value.flags.owndata and value.flags.carray)
    return np.array(value, order="C") if is_borrowed else value


@saved_as("song.grove")
@dataclass
class Grove:
    """A fitted grove. An update makes another, and changes arrays only through the undo log.

    Classes are numbered in the order in which they came, so that a new one renumbers nothing.

    Attributes
    ----------
    schema : Schema
    class_numbers : int64 of shape (classes,)
        The number of each of the estimator's `classes_`.
    log_class_weights : float64 of shape (classes,)
    experts : Experts
    tally : Tally
    basis : Basis
    memory : Memory
    runs : Runs
    watch : Watch
    settings : Settings
    seed : int
    """

    schema: Schema
    class_numbers: Array
    log_class_weights: Array
    experts: Experts
    tally: Tally
    basis: Basis
    memory: Memory
    runs: Runs
    watch: Watch
    settings: Settings
    seed: int

    def replace(self, **changes: Any) -> "Grove":
        """With other fields."""
        grove = object.__new__(Grove)
        grove.__dict__ = self.__dict__ | changes
        if changes.keys() != {"memory"}:  # rows that only wait change nothing derived
            for derived in ("weights", "offsets", "weighs_classes"):
                grove.__dict__.pop(derived, None)
        return grove

    @classmethod
    def from_fields(cls, **saved: Any) -> Self:
        """From a saved model."""
        return cls(**{field.name: _in_memory(saved[field.name]) for field in fields(cls)})

    @property
    def n_columns(self) -> int:
        """The values that it reads from a row: the table's columns, unless they are folded."""
        return len(self.experts.bins.sentinels)

    @property
    def n_rows(self) -> int:
        """The rows of the stream that the experts have learned."""
        return int(self.runs.counts.sum())

    @property
    def outgrown_classes(self) -> Array:
        """Whether each class has far more rows than the metric was learned from."""
        return np.asarray(self.tally.counts >= GROWTH * self.basis.counts + _FEWEST_NEW_ROWS)

    @cached_property
    def weights(self) -> Array:
        """The weight of each source of evidence."""
        steady = self.experts.blend.weights
        if self.runs.is_sorted:
            if self.outgrown_classes.any():  # only the trees have kept up with the classes
                return np.multiply(VOTE_ALONE, max(steady[VOTE], 1))
            return steady
        if self.watch.window_helps and self.settings.may_forget:
            return self.watch.blend.weights
        return steady

    @cached_property
    def offsets(self) -> Array:
        """Each class's log-odds, apart from the evidence that depends on the row."""
        prior = self.tally.prior
        return np.asarray(
            np.log(prior) + self.weights[RARITY] * rarity(prior) + self.log_class_weights
        )

    @cached_property
    def weighs_classes(self) -> bool:
        """Whether any class has a weight other than 1."""
        return bool(self.log_class_weights.any())

    @property
    def uses_window(self) -> bool:
        """Whether predictions read the latest rows."""
        return len(self.weights) > RECENT

    def probabilities(self, values: Array) -> Array:
        """Of dense encoded rows, in the order of `classes_`."""
        experts = self.experts
        weights = self.weights
        prior = self.tally.prior
        cells, points = read_rows(values, experts.bins, experts.metric)
        evidence = np.zeros((len(weights), len(values), len(prior)))
        if self.uses_window:
            stops = np.array([self.memory.size] * len(values))
            ask_window(self.memory.window, points, stops, prior, evidence)
        return _conclude(  # type: ignore[no-any-return]
            cells,
            points,
            experts.additive,
            experts.forest,
            experts.voting,
            prior,
            evidence,
            weights,
            self.offsets,
            self.class_numbers,
        )


@kernel
def _conclude(
    cells: Array,
    points: Array,
    additive: Additive,
    forest: Forest,
    voting: Voting,
    prior: Array,
    evidence: Array,
    weights: Array,
    offsets: Array,
    order: Array,
) -> Array:
    """Add the experts' evidence and pool it. Calls are most of one row's time, so this is one."""
    vote(forest, voting, points, prior, evidence[VOTE])
    add_effects(additive, cells, evidence[ADDITIVE])
    probabilities = np.empty((len(points), len(prior)))
    for r in range(len(points)):
        pool(evidence, weights, offsets, order, r, probabilities[r])
    return probabilities
