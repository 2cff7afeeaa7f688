"""Correct the network's prediction by what the user chose before.

    p(t) ∝ popularity(t) · lift(t | x) · exp(score(counts of t))

The lift is the network's probability over its mean. Only the classes that the user's history or
the cues name are scored; every other class keeps a score of 0.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel, saved_as
from ..network._records import Log
from ..network._rows import Rows, run_ranks
from ._catalogue import Catalogue
from ._counting import count, with_rows
from ._ranker import Ranker
from ._recall import (
    N_LAGS,
    Asked,
    Candidates,
    Channels,
    Spans,
    earlier_rows,
    recall,
    recent_choices,
)

COUNT_SCALE = 20.0  # a count's logarithm is log(1 + 20 count): once differs much from never
TOTAL_PRIOR = 0.5  # rows added to a channel's total, so that an empty channel has shares of 0
PLENTY = 50.0  # rows of a cue, past which their number says nothing more of its shares
LEAST_LIFT = 1e-6
LIFT_FEATURE = 0


class Evidence(NamedTuple):
    """What the past says of some rows.

    Attributes
    ----------
    found : Candidates
    tastes : ndarray of shape (n_rows, n_tastes, n_factors)
    of_rows : ndarray of shape (n_rows, n_row_features)
        The ranker's features that a row's candidates share.
    """

    found: Candidates
    tastes: Array
    of_rows: Array


@saved_as("bn_history")
@dataclass(frozen=True)
class History:
    """How earlier choices count.

    Attributes
    ----------
    channels : Channels
    catalogue : Catalogue
    tastes : ndarray of shape (n_tastes, n_recent)
        A taste is a sum of the factors of the recent choices, with these weights by age.
    usual_pause, longest_pause : float
        Of the times from a user's last row to the next, in training.
    expected : ndarray of shape (n_outcomes,)
        The popularity of each of the network's outcomes, in the rows that it was fitted to.
    ranker : Ranker
    """

    channels: Channels
    catalogue: Catalogue
    tastes: Array
    usual_pause: float
    longest_pause: float
    expected: Array
    ranker: Ranker

    @property
    def n_recent(self) -> int:
        """How many of a user's latest choices are read one by one."""
        cues = self.catalogue.cues
        return max(cues.n_recent, cues.n_orders, self.tastes.shape[1], N_LAGS)

    def evidence(self, log: Log, asked: Asked, states: Array, time: int) -> Evidence:
        """Look the rows' past up."""
        catalogue = self.catalogue
        spans = asked.spans
        recent = recent_choices(log.kept.labels, spans, self.n_recent)
        cues = catalogue.cues.of(catalogue.items[recent], states)
        found = recall(self.channels, catalogue, log, asked, cues)
        pauses = np.zeros((len(recent), 1))
        if time >= 0:
            later = np.flatnonzero(spans.stops > spans.starts)
            pauses[later, 0] = asked.times[later] - log.kept.values[spans.stops[later] - 1, time]
        amounts = (
            found.totals,
            np.minimum(pauses, self.longest_pause) / self.usual_pause,
            np.minimum(catalogue.totals[cues[:, : catalogue.cues.n_direct]], PLENTY),
        )
        chosen = recent[:, : self.tastes.shape[1], None]
        tastes = self.tastes @ (catalogue.factors[chosen[..., 0]] * (chosen >= 0))
        return Evidence(found, tastes, np.log1p(np.concatenate(amounts, axis=1)))

    def masses(self, outcomes: Array) -> Array:
        """The popularity of each outcome, given each class's."""
        return np.bincount(outcomes, self.catalogue.popularity, len(self.expected) + 1)

    def lifts(self, probabilities: Array, outcomes: Array) -> Array:
        """What turns popularity into the network's prediction, as (rows, outcomes + 1).

        The last outcome is that of the classes which came after the network was fitted.
        """
        lifts = np.ones((len(probabilities), len(self.expected) + 1))
        lifts[:, :-1] = probabilities / self.expected
        return np.asarray(lifts / (lifts @ self.masses(outcomes))[:, None])

    def popularity(self, outcomes: Array) -> Array:
        """Each class's popularity as a candidate. A new class is not rare only for being new."""
        popularity = self.catalogue.popularity
        is_new = outcomes == len(self.expected)
        if not is_new.any():
            return popularity
        return np.maximum(popularity, is_new * self.catalogue.typical_popularity)

    def features(self, evidence: Evidence, lifts: Array, popularity: Array) -> Array:
        """The ranker's own features of each pair, whose lift and popularity are given."""
        found = evidence.found
        width = 2 + 2 * self.channels.size + found.shares.shape[1] + len(self.tastes)
        features = np.zeros((len(found.rows), width))
        _describe(found, evidence.tastes, self.catalogue.factors, lifts, popularity, features)
        return features

    def predict(self, evidence: Evidence, probabilities: Array, outcomes: Array) -> Array:
        """The classes' probabilities, from the network's for its outcomes."""
        found = evidence.found
        odds = self.lifts(probabilities, outcomes).take(outcomes, axis=1)
        places = found.rows * odds.shape[1] + found.classes
        lifts = odds.take(places)
        popularity = self.popularity(outcomes).take(found.classes)
        features = self.features(evidence, lifts, popularity)
        factors = self.ranker.factors(features, evidence.of_rows, found.rows)
        odds *= self.catalogue.popularity
        odds.put(places, lifts * popularity * factors)
        odds *= 1 / odds.sum(axis=1, keepdims=True)
        new = np.flatnonzero(outcomes.take(found.classes) == len(self.expected))
        return _with_new_habits(odds, found.take(new)) if len(new) else odds

    def with_rows(self, log: Log, rows: Rows, states: Array, time: int, priors: Array) -> History:
        """With more rows in the catalogue, which the log already has. `priors` are their users'."""
        spans = earlier_rows(log.kept, rows.users, rows.values, time)
        recent = recent_choices(log.kept.labels, spans, self.n_recent)
        return replace(self, catalogue=with_rows(self.catalogue, rows, states, recent, priors))

    def only_for(self, rows: Rows) -> History:
        """With only the cues that these rows' users need, at any time, or an unknown user."""
        stops = np.arange(len(rows) + 1)
        starts = np.append(0, stops[:-1] - run_ranks(rows.users)[0])
        recent = recent_choices(rows.labels, Spans(starts, stops), self.n_recent)
        return replace(self, catalogue=self.catalogue.only_cues_of(recent))

    def counted(self, rows: Rows, states: Array, totals: Rows, priors: Array) -> History:
        """With the catalogue of only these rows, which are `in_sequence`, and these totals."""
        return replace(self, catalogue=count(self.catalogue, rows, states, totals, priors))


def _with_new_habits(joint: Array, new: Candidates) -> Array:
    """Give a class that came after the fit at least its share of the user's repeated choices.

    The ranker has never seen the class, and may have seen no habit as strong as this one.
    """
    places = new.rows, new.classes
    shares = (new.counts[new.owns, 0] - 1) / (new.totals[new.rows, 0] + 1)
    joint[places] = np.maximum(joint[places], shares)
    return np.asarray(joint / joint.sum(axis=1, keepdims=True))


@kernel(reorder=True, allocates=False)
def _describe(
    found: Candidates, tastes: Array, factors: Array, lifts: Array, popularity: Array, out: Array
) -> None:
    """Each pair's lift, popularity, counts, counts' shares, cues' shares and match with tastes."""
    n_channels = found.counts.shape[1]
    first_kind = 2 + 2 * n_channels
    first_taste = first_kind + found.shares.shape[1]
    for pair in range(len(out)):
        row = found.rows[pair]
        own = found.owns[pair]
        out[pair, LIFT_FEATURE] = math.log(LEAST_LIFT + lifts[pair])
        out[pair, 1] = math.log(popularity[pair])
        for c in range(n_channels * (own > 0)):
            amount = found.counts[own, c]
            if amount > 0:
                out[pair, 2 + c] = math.log(1 + COUNT_SCALE * amount)
                out[pair, 2 + n_channels + c] = amount / (found.totals[row, c] + TOTAL_PRIOR)
        for kind in range(found.shares.shape[1]):
            share = found.shares[pair, kind]
            if share > 0:
                out[pair, first_kind + kind] = math.log(1 + share / popularity[pair])
        own_factors = factors[np.uint64(found.classes[pair])]
        for k in range(tastes.shape[1]):
            taste = tastes[np.uint64(row), k]
            match = 0.0
            for f in range(len(taste)):
                match += taste[f] * own_factors[f]
            out[pair, first_taste + k] = match
