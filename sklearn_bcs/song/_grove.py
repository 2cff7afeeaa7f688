"""The fitted form of SONGClassifier."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._core import Array, saved_as
from .._tables import Schema
from ._blend import ADDITIVE, RARITY, SOURCES, VOTE, WINDOW, pool, rarity
from ._experts import Experts, stand_in
from ._memory import Memory
from ._settings import Settings
from .additive._additive import add_effects
from .metric._metric import read_rows
from .tree._votes import vote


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
    time_columns : list of int
        Those whose hour and weekday follow a row's own values, in this order.
    class_numbers : int64 of shape (classes,)
        The number of each of the estimator's `classes_`.
    log_class_weights : float64 of shape (classes,)
    experts : Experts
    memory : Memory
    settings : Settings
    seed : int
    n_rows : int
        The rows of the stream that the experts have learned.
    n_fitted : int
        Those by the time that the metric and the additive model were last fitted.
    n_unlike : int
        The rows since then with a value unlike those that the metric knows.
    n_drifts : int
    next_check, patience : int
        The rows after which to look for drift again, and those to wait after a false alarm.
    stale : Experts or None
        The experts as they were after `n_stale` rows, to try rows on whose labels come late.
    n_stale : int
    refit_schema : Schema or None
        While a refit is spread over single rows, the schema when it began.
    group_columns : list of int
        Those by which the first rows were held out together, for want of groups.
    """

    schema: Schema
    time_columns: list[int]
    class_numbers: Array
    log_class_weights: Array
    experts: Experts
    memory: Memory
    settings: Settings
    seed: int
    n_rows: int
    n_fitted: int
    n_unlike: int = 0
    n_drifts: int = 0
    next_check: int = 0
    patience: int = 0
    stale: Experts | None = None
    n_stale: int = 0
    refit_schema: Schema | None = None
    group_columns: list[int] = field(default_factory=list)

    def replace(self, **changes: Any) -> Grove:
        """With other fields."""
        grove = object.__new__(Grove)
        grove.__dict__ = self.__dict__ | changes
        if "experts" in changes or "log_class_weights" in changes:
            for derived in ("offsets", "young", "uses_window", "window_prior", "weighs_classes"):
                grove.__dict__.pop(derived, None)
        return grove

    def __getstate__(self) -> dict[str, Any]:  # for a worker, which needs nothing derived
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_fields(cls, **saved: Any) -> Self:
        """From a saved model."""
        return cls(**{each.name: _in_memory(saved[each.name]) for each in fields(cls)})

    @property
    def n_columns(self) -> int:
        """The values that it reads from a row: the table's columns, folded or with hours."""
        return int(self.memory.log.values.shape[1])

    @cached_property
    def offsets(self) -> Array:
        """Each class's log-odds, apart from the evidence that depends on the row."""
        prior = self.experts.classes.prior
        correction = self.experts.blend.weights[RARITY] * rarity(prior)
        return np.asarray(np.log(prior) + correction + self.log_class_weights)

    @cached_property
    def young(self) -> Array | None:
        """A mask of the classes on which the vote speaks for the additive model, if any."""
        is_young = self.experts.classes.are_young
        return is_young if is_young.any() else None

    @cached_property
    def weighs_classes(self) -> bool:
        """Whether any class has a weight other than 1."""
        return bool(self.log_class_weights.any())

    @cached_property
    def uses_window(self) -> bool:
        """Whether predictions read the latest rows."""
        return bool(self.experts.blend.weights[WINDOW:].any())

    @cached_property
    def window_prior(self) -> Array:
        """Among the classes that are still arriving: the window is no evidence against others."""
        classes = self.experts.classes
        return classes.prior_among(classes.are_arriving())

    def probabilities(self, values: Array) -> Array:
        """Of dense encoded rows, in the order of `classes_`."""
        classes, bins, additive, metric, forest, voting, blend, *_ = self.experts
        prior = classes.prior
        cells, points = read_rows(values, bins, metric)
        n_sources = len(SOURCES) if self.uses_window else RARITY
        evidence = np.zeros((n_sources, len(values), len(prior)))
        vote(forest[:], voting[:], points, prior, evidence[VOTE])
        add_effects(additive.intercepts, additive.effects, cells, evidence[ADDITIVE])
        if self.young is not None:
            stand_in(evidence, prior, self.young)
        if self.uses_window:
            stops = np.array([self.memory.size] * len(values))
            self.memory.ask_window(points, stops, self.window_prior, evidence)
        return pool(evidence, blend.weights, self.offsets, self.class_numbers)  # type: ignore[no-any-return]
