"""Fit how earlier choices count, by predicting training rows from the rows before them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from ..._core import Array, ranges
from ..._tables import Binning
from ..network._records import run_bounds
from ..network._rows import Records, Rows, split_weights
from ._catalogue import Census
from ._history import History
from ._ranker import Choices, Ranker, fit_ranker
from ._recall import WINDOW, Candidates, Channels, Spans, earlier_rows, recall

_MOST_SITUATIONS = 6  # each doubles the table of patterns
_LEAST_EVIDENCE = 8.0  # nats, for a situation or a cue
_RADIUS_QUANTILES = (0.03, 0.2)  # of the distances between two rows of one user
_COMPARED_PAIRS = 30_000
_MOST_CUES = 2
_TRAINING_ROWS = 20_000
_GROUPS = 3  # of users; each is left out of the catalogue in turn
_ROWS_FOR_ONE_FOLD = 60_000  # past this, one fold has enough rows to learn from
_PAIRS_A_ROW = 12.0  # that training keeps, at most, in the mean
_LEAST_CHANCE = 0.02
_ROWS_AT_ONCE = 512


def _association(agrees: Array, is_same: Array) -> float:
    """The evidence, in nats, that pairs of rows which agree have the same choice more often."""
    table = np.bincount(2 * agrees + is_same, minlength=4).reshape(2, 2)
    independent = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(len(agrees), 1)
    if table[1, 1] <= independent[1, 1]:
        return 0.0
    return float(xlogy(table, table / independent).sum())


def _radii(distances: Array) -> list[float]:
    """Radii for a numeric variable, each midway between two observed distances."""
    ordered = np.sort(distances[~np.isnan(distances)])
    radii = set()
    for quantile in _RADIUS_QUANTILES if len(ordered) else ():
        radius = ordered[int(quantile * len(ordered))]
        beyond = np.searchsorted(ordered, radius * (1 + 1e-6), side="right")
        if beyond < len(ordered):
            radii.add(float(radius / 2 + ordered[beyond] / 2))
    return sorted(radii)


def choose_situations(
    rows: Rows, binning: Binning, allowed: Array, time: int, rng: np.random.Generator
) -> Channels:
    """Channels for the variables in which agreement makes a user choose the same again."""
    bounds = run_bounds(rows.users)
    n_earlier = ranges(0 * bounds[1:], np.diff(bounds)) * (rows.users > 0)
    later = np.flatnonzero(n_earlier)
    later = rng.choice(later, min(_COMPARED_PAIRS, 4 * len(later)))
    earlier = later - 1 - rng.integers(np.minimum(n_earlier[later], WINDOW))
    is_same = rows.labels[later] == rows.labels[earlier]
    found = []
    for v in np.flatnonzero(allowed).tolist():
        distances = np.abs(rows.values[later, v] - rows.values[earlier, v])
        radii = _radii(distances) if binning.numeric[v] or v == time else [0.5]
        found += [(_association(distances <= radius, is_same), v, radius) for radius in radii]
    best = sorted(each for each in found if each[0] > _LEAST_EVIDENCE)[-_MOST_SITUATIONS:]
    variables = np.array([v for _, v, _ in best], np.int64)
    return Channels.of(variables, np.array([radius for *_, radius in best]), time >= 0)


def choose_cues(rows: Rows, states: Array, allowed: Array, rng: np.random.Generator) -> Array:
    """The variables in whose states different users most often choose the same."""
    some = rng.permutation(len(rows))[:_COMPARED_PAIRS]
    has_one_user = rows.users[0] == rows.users[-1]

    def repeats(order: Array) -> Array:
        differs = has_one_user | (rows.users[order[1:]] != rows.users[order[:-1]])
        return np.asarray(rows.labels[order[1:]] == rows.labels[order[:-1]])[differs]

    by_chance = repeats(some)
    evidence = np.zeros(len(allowed))
    for v in np.flatnonzero(allowed):
        in_state = repeats(some[np.argsort(states[some, v], kind="stable")])
        agrees = np.arange(len(in_state) + len(by_chance)) < len(in_state)
        evidence[v] = _association(agrees, np.concatenate([in_state, by_chance]))
    best = np.argsort(-evidence, kind="stable")[:_MOST_CUES]
    return np.asarray(best[evidence[best] > _LEAST_EVIDENCE])


def in_sequence(rows: Rows, time: int, rng: np.random.Generator) -> Rows:
    """The rows as they might have come: by time, or else one choice at a time in random order."""
    if time >= 0:
        return rows
    copies, weights = split_weights(rows.weights)
    order = np.argsort(rows.users[copies] + rng.random(len(copies)))
    return replace(rows.take(copies[order]), weights=weights[order])


def _in_second_half(users: Array) -> Array:
    """Whether each row is among the later half of its user's."""
    counts = np.diff(run_bounds(users))
    return np.asarray(2 * ranges(0 * counts, counts) >= np.repeat(counts, counts))


def _folds(users: Array, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Rows to count a catalogue from, and rows to predict with it.

    As in use, the catalogue holds the other users' rows and none of the user's later ones. With
    those in it, every first choice of a rare class would look foreseeable.
    """
    counts = np.diff(run_bounds(users))
    n_groups = min(_GROUPS, len(counts))
    groups = np.repeat(rng.permutation(len(counts)) % n_groups, counts)
    flips = np.repeat(rng.random(len(counts)) < 0.5, counts)
    is_late = _in_second_half(users)
    folds = [(group, flip) for group in range(n_groups) for flip in (False, True)]
    if len(users) > _ROWS_FOR_ONE_FOLD:
        folds = folds[: 1 if len(counts) > 100 else None]
    for group, flip in folds:
        is_predicted = (groups == group) & (is_late == (flips ^ flip))
        is_counted = (groups != group) | (~is_late & ~is_predicted)
        predicted = rng.permutation(np.flatnonzero(is_predicted))[: _TRAINING_ROWS // len(folds)]
        yield np.flatnonzero(is_counted), np.sort(predicted)


@dataclass(frozen=True)
class Lesson:
    """What a history is fitted to.

    Attributes
    ----------
    rows : Rows
        From `in_sequence`.
    states : ndarray of shape (n_rows, n_variables)
    time : int
        The variable of the times, or -1.
    outcomes : ndarray of shape (n_classes,)
        Each class's outcome in the network.
    predict : callable
        Takes two sets of positions. It gives the network's probabilities for the second rows, with
        weights that are fitted to the first.
    """

    rows: Rows
    states: Array
    time: int
    outcomes: Array
    predict: Callable[[Array, Array], Array]


def _choices(
    history: History,
    lesson: Lesson,
    records: Records,
    places: Array,
    probabilities: Array,
    rng: np.random.Generator,
) -> Choices:
    """Some training rows, each with a sample of its candidates."""
    rows = lesson.rows.take(places)
    spans = earlier_rows(records, rows.users, rows.values, lesson.time)
    if lesson.time < 0:
        spans = Spans(spans.starts, np.minimum(spans.stops, places))
    catalogue = history.catalogue
    found = recall(history.channels, catalogue, records, spans, rows.values, lesson.states[places])
    lifts = history.lifts(probabilities, history.masses(lesson.outcomes))
    lifts = lifts[found.rows, lesson.outcomes[found.classes]]
    priors = lifts * catalogue.popularity[found.classes]
    rests = np.maximum(1 - np.bincount(found.rows, priors, len(rows)), 1e-12)
    # An unlikely candidate is kept by chance, and then stands for those that were not.
    n_channels = len(history.channels)
    means = np.ones(found.counts.shape[1]) / (2 * n_channels)
    scales = np.hstack([1 / (found.totals[:, :-1] + 1), np.ones((len(rows), catalogue.n_kinds))])
    guesses = (found.counts * scales.take(found.rows, axis=0)) @ means + priors / 4
    guesses /= np.bincount(found.rows, guesses, len(rows))[found.rows]
    chances = np.minimum(_PAIRS_A_ROW * guesses + _LEAST_CHANCE, 1)
    is_chosen = found.classes == rows.labels[found.rows]
    kept = np.flatnonzero((is_chosen | (rng.random(len(chances)) < chances)) & (priors > 0))
    sample = Candidates(found.rows[kept], found.classes[kept], found.counts[kept], found.totals)
    sizes = np.bincount(sample.rows, minlength=len(rows))
    popularity = history.popularity(sample, lesson.outcomes)
    return Choices(
        features=history.features(sample, lifts[kept], popularity).astype(np.float32),
        log_priors=np.log(priors[kept] / chances[kept]).astype(np.float32),
        is_chosen=is_chosen[kept],
        sizes=sizes[sizes > 0],
        rests=rests[sizes > 0].astype(np.float32),
        weights=rows.weights[sizes > 0],
    )


def fit_history(
    lesson: Lesson, channels: Channels, census: Census, rng: np.random.Generator
) -> History:
    """Count the catalogue, and fit the ranker."""
    rows = lesson.rows
    catalogue = census.count(rows, lesson.states)
    expected = np.bincount(lesson.outcomes, catalogue.popularity)
    history = History(channels, catalogue, expected, Ranker.silent(0))
    records = Records.of(rows, int(rows.users[-1]))
    parts = []
    for counted, predicted in _folds(rows.users, rng):
        if not len(predicted):
            continue
        known = census.count(rows.take(counted), lesson.states[counted])
        fold = History(
            channels, known, np.bincount(lesson.outcomes, known.popularity), history.ranker
        )
        probabilities = lesson.predict(counted, predicted)
        for start in range(0, len(predicted), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            parts.append(_choices(fold, lesson, records, predicted[some], probabilities[some], rng))
    return replace(history, ranker=fit_ranker(Choices.concatenate(parts), rng))
