"""Correct the network's prediction by what the user chose before.

    p(t) ∝ popularity(t) · lift(t | x) · exp(score(counts of t))

The lift is the network's probability over its mean. Only the classes that the user's history or a
cue names are scored; every other class keeps a score of 0.
"""

from dataclasses import dataclass

import numpy as np

from ..._core import Array, saved_as
from ._catalogue import Catalogue
from ._ranker import Ranker
from ._recall import Candidates, Channels

COUNT_SCALE = 20.0  # a count's logarithm is log(1 + 20 count): once differs much from never
TOTAL_PRIOR = 0.5  # rows added to a channel's total, so that an empty channel has shares of 0
LEAST_LIFT = 1e-6


@saved_as("bn_history")
@dataclass(frozen=True)
class History:
    """How earlier choices count.

    Attributes
    ----------
    channels : Channels
    catalogue : Catalogue
    expected : ndarray of shape (n_outcomes,)
        The popularity of each of the network's outcomes, when the network was fitted.
    ranker : Ranker
    """

    channels: Channels
    catalogue: Catalogue
    expected: Array
    ranker: Ranker

    def lifts(self, probabilities: Array, masses: Array) -> Array:
        """What turns popularity into the network's prediction, as (rows, outcomes + 1).

        `masses` are the outcomes' popularities. The last outcome is that of the classes which
        the network has not seen.
        """
        lifts = np.ones((len(probabilities), len(masses)))
        lifts[:, :-1] = probabilities / self.expected
        return lifts / (lifts @ masses)[:, None]

    def popularity(self, candidates: Candidates, outcomes: Array) -> Array:
        """Each pair's popularity. That of a class which came after the fit counts as typical."""
        is_new = outcomes[candidates.classes] == len(self.expected)
        known = self.catalogue.popularity[candidates.classes]
        return np.where(is_new, self.catalogue.typical_popularity, known)

    def features(self, candidates: Candidates, lifts: Array, popularity: Array) -> Array:
        """The ranker's input for each pair, whose lift and popularity are given."""
        n = len(self.channels)
        counts = candidates.counts[:, :n]
        popularity = popularity[:, None]
        totals = candidates.totals.take(candidates.rows, axis=0)
        parts = [
            np.log(1 + COUNT_SCALE * counts),
            counts / (totals[:, :n] + TOTAL_PRIOR),
            np.log(1 + candidates.counts[:, n:] / popularity),
            np.log(1 + candidates.totals).take(candidates.rows, axis=0),
            np.log(popularity),
            np.log(LEAST_LIFT + lifts[:, None]),
        ]
        return np.concatenate(parts, axis=1)

    def with_new_habits(self, joint: Array, candidates: Candidates, outcomes: Array) -> Array:
        """Give a class that came after the fit at least its share of the user's repeated choices.

        The ranker has never seen the class, and may have seen no habit as strong as this one.
        """
        new = np.flatnonzero(outcomes[candidates.classes] == len(self.expected))
        if not len(new):
            return joint
        rows = candidates.rows[new]
        places = rows, candidates.classes[new]
        shares = (candidates.counts[new, 0] - 1) / (candidates.totals[rows, 0] + 1)
        joint[places] = np.maximum(joint[places], shares)
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def masses(self, outcomes: Array) -> Array:
        """The popularity of each outcome, given each class's."""
        return np.bincount(outcomes, self.catalogue.popularity, len(self.expected) + 1)
