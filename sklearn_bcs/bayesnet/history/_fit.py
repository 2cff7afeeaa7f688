"""Fit how earlier choices count, by predicting training rows from the rows before them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core import Array
from ..network._rows import run_bounds, run_ranks
from ._design import MANY_USERS, MOST_FEW_CLASSES, Sequences, blank_history
from ._history import LIFT_FEATURE, History
from ._ranker import Choices, fit_ranker
from ._recall import ROWS_AT_ONCE, Asked, Candidates, Spans

_TRAINING_ROWS = 24_000  # a third as many in a large catalogue, whose rows have many candidates
_GROUPS = 4  # of users, left out of the catalogue in turn; half as many in a rich log
_PERIODS = 3  # of each user's rows, which are predicted from those before
_PAIRS_A_ROW = 12.0  # that training keeps, at most, in the mean
_LEAST_CHANCE = 0.02
_LEAST_PART = 0.1  # of those pairs, for the classes that the user has chosen, and for the others
_STALE_SHARE = 0.03  # of the training rows, whose history ends early


class Fold(NamedTuple):
    """The positions of rows to count a catalogue from, and of rows to predict with it."""

    counted: Array
    predicted: Array


def choose_folds(users: Array, n_classes: int, rng: np.random.Generator) -> list[Fold]:
    """Folds in which, as in use, the catalogue has other users' rows and none of the user's later.

    With those in it, every first choice of a rare class would look foreseeable. A fold predicts
    another period for each of its users, so that the folds' catalogues are all alike.
    """
    counts = np.diff(run_bounds(users))
    is_large = n_classes > MOST_FEW_CLASSES
    has_many_users = len(counts) > MANY_USERS
    n_groups = _GROUPS // 2 if is_large and has_many_users else min(_GROUPS, len(counts))
    groups = np.repeat(rng.permutation(len(counts)) % n_groups, counts)
    ranks, lengths = run_ranks(users)
    periods = _PERIODS * ranks // lengths
    shifts = np.repeat(rng.permutation(len(counts)) % _PERIODS, counts)
    n_rows = _TRAINING_ROWS // 3 if is_large else _TRAINING_ROWS
    parts = [(group, turn) for turn in range(_PERIODS) for group in range(n_groups)]
    if has_many_users:  # then a few folds may have three times the rows that are needed
        parts = parts[: -(-3 * len(parts) * n_rows // len(users))]
    # In a large catalogue the choice favours each user's latest rows, which are like those to
    # come. Among a few classes it would favour those that end a history.
    handicaps = (lengths - ranks) ** (2 * is_large)
    order = np.argsort(rng.exponential(size=len(users)) * handicaps)
    folds = []
    for group, turn in parts:
        period = (shifts + turn) % _PERIODS
        is_predicted = (groups == group) & (periods == period)
        is_counted = (groups != group) | (periods < period)
        predicted = order[is_predicted[order]][: n_rows // len(parts)]
        folds.append(Fold(np.flatnonzero(is_counted), rng.permutation(predicted)))
    return [fold for fold in folds if len(fold.predicted)]


def _counted(history: History, sequences: Sequences, places: Array) -> History:
    """The history with the catalogue of some rows, to which the network was fitted too."""
    rows = sequences.rows.take(places)
    totals = sequences.totals
    outcomes = sequences.coding.outcomes
    history = history.counted(rows, sequences.states[places], totals, sequences.priors)
    counts = history.catalogue.counts - np.bincount(totals.labels, totals.weights, len(outcomes))
    return replace(history, expected=np.bincount(outcomes, counts) / counts.sum())


def _asked(sequences: Sequences, places: Array, rng: np.random.Generator) -> Asked:
    """Some training rows. A few miss their latest history, as a model that is not updated does."""
    rows = sequences.rows.take(places)
    asked = Asked.of(sequences.log, rows.users, rows.values, sequences.time)
    starts, stops = asked.spans
    if sequences.time < 0:
        return asked._replace(spans=Spans(starts, np.minimum(stops, places)))
    n_missed = ((stops - starts) ** rng.random(len(places))).astype(int)
    is_stale = (rng.random(len(places)) < _STALE_SHARE) & (n_missed < stops - starts)
    return asked._replace(spans=Spans(starts, stops - n_missed * is_stale))


def _chances(found: Candidates, priors: Array, is_chosen: Array) -> Array:
    """Each pair's chance to be trained on, from a guess at its probability.

    A pair that is drawn stands for those that were not (McFadden 1978).
    """
    n_rows = len(found.totals)
    own = np.flatnonzero(found.owns)
    scales = 1 / (found.totals[found.rows[own], :-1] + 1)
    habits = np.zeros(len(priors))
    habits[own] = np.einsum("pc,pc->p", found.counts[found.owns[own]], scales)
    supports = found.shares @ np.ones(found.shares.shape[1]) + priors
    repeats = np.clip(is_chosen[own].sum() / n_rows, _LEAST_PART, 1 - _LEAST_PART)
    guesses = np.zeros(len(priors))
    for part, amounts in ((repeats, habits), (1 - repeats, supports)):
        sums = np.bincount(found.rows, amounts, n_rows) + np.finfo(float).tiny
        guesses += amounts * (part / sums)[found.rows]
    return np.minimum(_PAIRS_A_ROW * guesses + _LEAST_CHANCE, 1)


def _choices(
    history: History, sequences: Sequences, places: Array, lifts: Array, rng: np.random.Generator
) -> Choices:
    """Some training rows, each with a sample of its candidates."""
    n_rows = len(places)
    asked = _asked(sequences, places, rng)
    evidence = history.evidence(sequences.log, asked, sequences.states[places], sequences.time)
    found = evidence.found
    lifts = lifts[found.rows, sequences.coding.outcomes[found.classes]]
    popularity = history.catalogue.popularity[found.classes]
    rests = np.maximum(1 - np.bincount(found.rows, lifts * popularity, n_rows), 1e-12)
    if sequences.time < 0:
        # In use, a class's popularity includes all of the user's rows, and a fold's only some.
        total = sequences.rows.weights.sum() + sequences.totals.weights.sum()
        own_popularity = found.counts[:, 0] / total
        popularity = np.maximum(popularity, own_popularity[found.owns])
    priors = lifts * popularity
    is_chosen = found.classes == sequences.rows.labels[places][found.rows]
    chances = _chances(found, priors, is_chosen)
    kept = np.flatnonzero((is_chosen | (rng.random(len(chances)) < chances)) & (priors > 0))
    sample = found.take(kept)
    of_pairs = history.features(evidence._replace(found=sample), lifts[kept], popularity[kept])
    return Choices(
        of_pairs=of_pairs.astype(np.float32),
        of_rows=evidence.of_rows.astype(np.float32),
        log_priors=np.log(priors[kept] / chances[kept]).astype(np.float32),
        is_chosen=is_chosen[kept],
        sizes=np.bincount(sample.rows, minlength=n_rows),
        rests=rests.astype(np.float32),
        weights=sequences.rows.weights[places].astype(np.float32),
    )


def fit_history(
    sequences: Sequences,
    held_out: list[tuple[Fold, Array]],
    allowed: Array,
    collaborates: bool,
    rng: np.random.Generator,
) -> History:
    """Count the catalogue, and fit the ranker.

    `held_out` has each fold with the network's probabilities for its predicted rows, and `allowed`
    is a mask of the variables that may be situations or cues.
    """
    coding = sequences.coding
    history = blank_history(sequences, allowed, collaborates, rng)
    parts = []
    for (counted, predicted), probabilities in held_out:
        fold = _counted(history, sequences, counted)
        lifts = fold.lifts(probabilities, coding.outcomes)
        for start in range(0, len(predicted), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            parts.append(_choices(fold, sequences, predicted[some], lifts[some], rng))
    choices = Choices(*map(np.concatenate, zip(*parts, strict=True)))
    pauses = choices.of_rows[:, -1 - history.catalogue.cues.n_direct]
    longest_pause = float(np.expm1(pauses.max(initial=0), dtype=float)) * history.usual_pause
    # With attributes in the lift, the ranker must not bend it: a dearer class could then gain.
    ranker = fit_ranker(choices, [LIFT_FEATURE] * bool(coding.alternatives.scales.size), rng)
    history = _counted(history, sequences, np.arange(len(sequences.rows)))
    return replace(history, longest_pause=longest_pause, ranker=ranker)
