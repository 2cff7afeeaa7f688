"""How often each class has come, and when: which are new, which have stopped, which are steady."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core import Array, saved_as
from ._rows import Rows

_NO_ROWS = 1e-12  # the frequency of a class that is only declared
RECENT_ROWS = 256  # within which a class counts as new, or as still arriving
_GRACE = 4 * RECENT_ROWS
_MISSED_ROWS = 8  # that a class was due, for its absence to be no chance


def frequencies(totals: Array) -> Array:
    """The classes' shares of the weight, none of them 0."""
    return np.asarray(np.maximum(totals / (totals.sum() or 1), _NO_ROWS))


class _Tallies(NamedTuple):
    counts: Array
    totals: Array
    prior: Array
    fitted: Array
    ages: Array
    absences: Array


@saved_as("song.classes")
class Classes(_Tallies):  # a subclass, so that it can cache what follows from them
    """The classes among the rows that a model stands for. Each array has an entry for a class.

    Attributes
    ----------
    counts : int64
    totals : float64
        Their weight.
    prior : float64
    fitted : int64
        The counts when the metric and the additive model were last fitted.
    ages, absences : int64
        The rows of the stream since the class first came, or 0; and since it last came.
    """

    @classmethod
    def of(cls, counts: Array, totals: Array) -> Classes:
        """For rows that came all at once."""
        ages = counts.sum() * (counts > 0)
        return cls(counts, totals, frequencies(totals), counts, ages, np.zeros_like(counts))

    @classmethod
    def among(cls, rows: Rows, n_classes: int) -> Classes:
        """For these rows."""
        return cls.of(np.bincount(rows.labels, minlength=n_classes), rows.class_weights(n_classes))

    def in_order(self, labels: Array) -> Classes:
        """Knowing that the rows came with these labels, one after another."""
        none = np.zeros_like(self.counts)
        arrived = Classes.of(none, 0.0 * none).extended(labels, np.ones(len(labels)))
        return self._replace(ages=arrived.ages, absences=arrived.absences)

    def with_room(self, n_classes: int) -> Classes:
        """With new classes, which have no rows yet."""
        longer = Classes(*(np.pad(field, (0, n_classes - len(field))) for field in self))
        return longer._replace(prior=frequencies(longer.totals))

    def extended(self, labels: Array, weights: Array) -> Classes:
        """After more rows of a stream."""
        counts = self.counts + np.bincount(labels, minlength=len(self.counts))
        totals = self.totals + np.bincount(labels, weights, len(counts))
        n_later = np.arange(len(labels))[::-1]
        ages = self.ages + len(labels) * (self.ages > 0)
        np.maximum.at(ages, labels, n_later + 1)
        absences = self.absences + len(labels)
        np.minimum.at(absences, labels, n_later)
        return Classes(counts, totals, frequencies(totals), self.fitted, ages, absences)

    @cached_property
    def mean_weight(self) -> float:
        """Of a row."""
        return float(self.totals.sum() / self.counts.sum())

    @cached_property
    def are_young(self) -> Array:
        """Whether a class has over twice the share of the rows that it had at the last fit."""
        return np.asarray(self.counts > self.fitted * (2 * self.counts.sum() / self.fitted.sum()))

    @cached_property
    def _longest_absence(self) -> int:
        return int(self.absences.max())

    def are_arriving(self, rows_ago: int = 0) -> Array:
        """Whether a class has not stopped, or had not then."""
        if self._longest_absence - rows_ago < RECENT_ROWS:
            return np.asarray(self.counts > 0)
        absences = self.absences - rows_ago
        is_due = (absences >= RECENT_ROWS) & (absences * self.prior >= _MISSED_ROWS)
        return np.asarray((self.counts > 0) & ~is_due)

    def is_one_alone(self, rows_ago: int = 0) -> bool:
        """Whether a single class is arriving."""
        return bool(np.count_nonzero(self.are_arriving(rows_ago)) == 1)

    @cached_property
    def are_rivals(self) -> Array:
        """Whether a class counts in the loss that is watched for drift.

        It does for a while after it has stopped, since that may be the change.
        """
        return self.are_arriving(_GRACE)

    @cached_property
    def are_steady(self) -> Array:
        """Whether a class is neither new nor has stopped.

        Only a choice among these is like the predictions to come. In a stream that is sorted by
        class, any other would teach that the latest class is always right.
        """
        is_old = self.ages >= np.minimum(RECENT_ROWS, self.counts.sum() - self.ages)
        return np.asarray(is_old & self.are_arriving())

    def prior_among(self, is_candidate: Array) -> Array:
        """The prior given that a row has one of some classes."""
        return np.asarray(self.prior * is_candidate / (self.prior @ is_candidate))

    @np.errstate(divide="ignore")
    def log_prior_among(self, is_candidate: Array) -> Array:
        """Its logarithm."""
        return np.asarray(np.log(self.prior_among(is_candidate)))
