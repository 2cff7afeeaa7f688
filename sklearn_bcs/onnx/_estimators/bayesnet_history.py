"""The graph of `bayesnet._recall` and `bayesnet._history`."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, ranges
from ...bayesnet._fitted import Fitted
from ...bayesnet.history._catalogue import N_RECENT, N_SUGGESTED, Catalogue
from ...bayesnet.history._history import COUNT_SCALE, LEAST_LIFT, TOTAL_PRIOR, History
from ...bayesnet.history._ranker import MOST_SCORE
from ...bayesnet.history._recall import N_LAGS, WINDOW
from .._graph import DOUBLE, INT64, GraphBuilder
from .bayesnet_network import Chunk

_NO_LABEL = -2  # before a user's first row; it differs from the -1 of a row without such a choice


class _Entries(NamedTuple):
    """Things to add up by row and class."""

    classes: str  # (rows, entries)
    counts: str  # (rows, entries, columns)


def history_cells(fitted: Fitted) -> int:
    """About how many numbers one row's history takes."""
    history = fitted.population.history
    if history is None:
        return 0
    longest = min(int((fitted.records.stops - fitted.records.starts).max()), WINDOW)
    n_entries = longest + N_SUGGESTED * len(history.catalogue.kinds)
    return n_entries * len(history.channels) + fitted.targets.n_joint


class _RecordGraph:
    """The users' rows. Row 0 is no user's, and stands wherever there is none."""

    def __init__(self, g: GraphBuilder, fitted: Fitted) -> None:
        self._g = g
        self._time = fitted.layout.time_variable
        self._rows = fitted.records.rows_of(np.arange(1, fitted.records.n_users + 1))
        self._counts = np.bincount(self._rows.users, minlength=fitted.records.n_users + 1)
        self._labels = g.constant(self._padded(self._rows.labels, -1))

    @staticmethod
    def _padded(array: Array, first: float) -> Array:
        return np.concatenate([np.full((1, *array.shape[1:]), first, array.dtype), array])

    def spans(self, chunk: Chunk) -> tuple[str, str]:
        """The twin of `earlier_rows`, as columns."""
        g = self._g
        users = g.Slice(chunk.states, [0], [1], [1])
        ends = np.cumsum(self._counts) + 1
        starts = g.Gather(ends - self._counts, users)
        stops = g.Gather(ends, users)
        if self._time < 0:
            return starts, stops
        found = starts
        times = g.Gather(chunk.values, chunk.places([self._time]), axis=1)
        recorded = g.constant(self._padded(self._rows.values[:, self._time], np.nan))
        for power in reversed(range(max(int(self._counts.max()).bit_length(), 1))):
            trial = g.Min(g.Add(found, 2**power), stops)
            found = g.Where(g.Less(g.Gather(recorded, g.Sub(trial, 1)), times), trial, found)
        return starts, found

    def places(self, starts: str, stops: str, ages: str | Array) -> str:
        """Where the rows of some ages are, or 0."""
        g = self._g
        places = g.Sub(g.Sub(stops, 1), ages)
        return g.Where(g.Less(places, starts), 0, places)

    def labels(self, places: str) -> str:
        """The labels at some places, or -1."""
        return self._g.cast(self._g.Gather(self._labels, places), INT64)

    def entries(
        self, history: History, chunk: Chunk, starts: str, stops: str, recent: str
    ) -> _Entries:
        """Each earlier row's class, and its weight in each channel."""
        g = self._g
        channels = history.channels
        longest = g.ReduceMax(g.Sub(stops, starts), keepdims=0)
        ages = g.Range(0, g.Clip(longest, 1, WINDOW), 1)
        places = self.places(starts, stops, ages)
        ranks = ranges(0 * self._counts, self._counts)
        lags = np.arange(1, N_LAGS + 1)
        before = self._rows.labels[np.maximum(np.arange(len(ranks))[:, None] - lags, 0)]
        before = self._padded(np.where(ranks[:, None] >= lags, before, _NO_LABEL), _NO_LABEL)
        previous = g.Unsqueeze(g.cast(g.Slice(recent, [0], [N_LAGS], [1]), before.dtype), [1])
        bits = [g.Equal(g.Gather(before, places), previous)]
        if len(channels.situations):
            then = g.Gather(self._padded(self._rows.values[:, channels.situations], np.nan), places)
            now = g.Gather(chunk.values, chunk.places(channels.situations)[None], axis=1)
            bits.append(g.LessOrEqual(g.Abs(g.Sub(then, now)), channels.radii))
        powers = 2 ** np.arange(N_LAGS + len(channels.situations), dtype=np.float32)
        patterns = g.cast(g.MatMul(g.cast(g.Concat(*bits, axis=2), np.float32), powers), INT64)
        by_pattern = g.Gather(g.cast(g.constant(channels.by_pattern), DOUBLE), patterns)
        by_age = g.cast(g.Gather(channels.by_age, ages), DOUBLE)
        weights = g.Gather(self._padded(self._rows.weights[:, None], 0), places)
        return _Entries(g.Max(self.labels(places), 0), g.Mul(g.Mul(by_pattern, by_age), weights))


def _suggestions(g: GraphBuilder, catalogue: Catalogue, chunk: Chunk, recent: str) -> _Entries:
    """The classes that each row's cues suggest, and their shares under the cue's kind."""
    keys = [g.Slice(recent, [0], [1], [1]), recent]
    if len(catalogue.cue_variables):
        keys.append(g.Gather(chunk.states, chunk.places(catalogue.cue_variables), axis=1))
    all_keys = g.Concat(*keys, axis=1)
    cues = g.Where(g.Less(all_keys, 0), 0, g.Add(all_keys, catalogue.offsets))
    # Only cues that suggest anything are stored: in one user's file they are few.
    is_stored = catalogue.shares[:, 0] > 0
    is_stored[0] = True
    cues = g.Gather(((np.cumsum(is_stored) - 1) * is_stored).astype(np.int32), cues)
    classes = g.cast(g.Flatten(g.Gather(catalogue.suggested[is_stored], cues)), INT64)
    shares = g.cast(g.Flatten(g.Gather(catalogue.shares[is_stored], cues)), DOUBLE)
    kinds = np.eye(catalogue.n_kinds)[np.repeat(catalogue.kinds, N_SUGGESTED)]
    return _Entries(classes, g.Mul(g.Unsqueeze(shares, [2]), kinds))


def _sum_by(g: GraphBuilder, groups: str, n_groups: str, values: str, width: int) -> str:
    """Add up rows of `width` values by group."""
    # ScatterND would be shorter, but onnxruntime's threads race on its repeated indices.
    matrix = g.Reshape(values, [-1, width])
    index = g.Expand(g.Reshape(groups, [-1, 1]), g.Shape(matrix))
    zeros = g.Expand(0.0, g.Concat(n_groups, [width], axis=0))
    return g.ScatterElements(zeros, index, matrix, axis=0, reduction="add")


def _log1p(g: GraphBuilder, value: str) -> str:
    return g.Log(g.Add(value, 1.0))


def _first_column(g: GraphBuilder, matrix: str) -> str:
    return g.Slice(matrix, [0], [1], [1])


class _Candidates(NamedTuple):
    """The twin of `Candidates`, with the totals given for each pair."""

    pairs: str  # each one's place in the flattened matrix of rows by classes
    counts: str
    shares: str
    totals: str


def _recall(g: GraphBuilder, fitted: Fitted, history: History, chunk: Chunk) -> _Candidates:
    """The twin of `recall`. Padding makes pairs too, whose counts and shares are all 0."""
    catalogue = history.catalogue
    n_classes = catalogue.n_classes
    records = _RecordGraph(g, fitted)
    starts, stops = records.spans(chunk)
    recent = records.labels(records.places(starts, stops, np.arange(N_RECENT)))
    own = records.entries(history, chunk, starts, stops, recent)
    suggested = _suggestions(g, catalogue, chunk, recent)
    n_rows = g.rows(chunk.states)
    firsts = g.Unsqueeze(g.Range(0, g.Mul(g.Squeeze(n_rows), n_classes), n_classes), [1])
    keys = g.Add(firsts, g.Concat(own.classes, suggested.classes, axis=1))
    pairs, _, entry_pairs = g.multi_node("Unique", 3, g.Reshape(keys, [-1]))
    entry_pairs = g.Reshape(entry_pairs, g.Shape(keys))
    n_own = g.Shape(own.classes, start=1)
    own_pairs = g.Slice(entry_pairs, [0], n_own, [1])
    cue_pairs = g.Slice(entry_pairs, n_own, g.Shape(keys, start=1), [1])
    counts = _sum_by(g, own_pairs, g.rows(pairs), own.counts, len(history.channels))
    shares = _sum_by(g, cue_pairs, g.rows(pairs), suggested.counts, catalogue.n_kinds)
    rows = g.Div(pairs, n_classes)
    summed = g.Concat(counts, g.Sign(_first_column(g, counts)), axis=1)
    totals = g.Gather(_sum_by(g, rows, n_rows, summed, len(history.channels) + 1), rows)
    return _Candidates(pairs, counts, shares, totals)


def _factors(
    g: GraphBuilder, history: History, found: _Candidates, lifts: str, popularity: str
) -> str:
    """The twin of `History.features` and `Ranker.factors`."""
    features = g.Concat(
        _log1p(g, g.Mul(found.counts, COUNT_SCALE)),
        g.Div(found.counts, g.Add(g.Slice(found.totals, [0], [-1], [1]), TOTAL_PRIOR)),
        _log1p(g, g.Div(found.shares, popularity)),
        _log1p(g, found.totals),
        g.Log(popularity),
        g.Log(g.Add(lifts, LEAST_LIFT)),
        axis=1,
    )
    ranker = history.ranker
    hidden = g.Max(g.Add(g.MatMul(features, ranker.weights), ranker.biases), ranker.floors)
    return g.Exp(g.Clip(g.MatMul(hidden, ranker.outputs[:, None]), -MOST_SCORE, MOST_SCORE))


def with_history(g: GraphBuilder, fitted: Fitted, chunk: Chunk, probabilities: str) -> str:
    """The joint classes' probabilities, from the network's for its outcomes."""
    history = fitted.population.history
    assert history is not None
    catalogue = history.catalogue
    outcomes = fitted.population.coding.outcomes
    found = _recall(g, fitted, history, chunk)
    classes = g.Mod(found.pairs, catalogue.n_classes)

    def of_pairs(matrix: str) -> str:
        return g.Gather(g.Reshape(matrix, [-1, 1]), found.pairs)

    def with_pairs(matrix: str, values: str) -> str:
        """The matrix with these values for the pairs, and each row normalised."""
        flat = g.ScatterElements(g.Reshape(matrix, [-1, 1]), g.Unsqueeze(found.pairs, [1]), values)
        odds = g.Reshape(flat, [-1, catalogue.n_classes])
        return g.Div(odds, g.sum(odds, 1, keep=True))

    lifts = g.Concat(g.Div(probabilities, history.expected), g.filled(1.0, chunk.states, 1), axis=1)
    lifts = g.Div(lifts, g.MatMul(lifts, history.masses(outcomes)[:, None]))
    lifts = g.Gather(lifts, outcomes.astype(np.int32), axis=1)
    all_popularity = g.constant(catalogue.popularity)
    odds = g.Mul(lifts, all_popularity)
    is_new = outcomes == len(history.expected)
    is_new_pair = g.Gather(is_new[:, None], classes)
    popularity = g.Unsqueeze(g.Gather(all_popularity, classes), [1])
    popularity = g.Where(is_new_pair, catalogue.typical_popularity, popularity)
    own_lifts = of_pairs(lifts)
    scored = g.Mul(g.Mul(own_lifts, popularity), _factors(g, history, found, own_lifts, popularity))
    times_chosen = _first_column(g, found.counts)
    is_candidate = g.Greater(g.Add(times_chosen, g.sum(found.shares, 1, keep=True)), 0.0)
    joint = with_pairs(odds, g.Where(is_candidate, scored, of_pairs(odds)))
    if not is_new.any():
        return joint
    # The twin of `History.with_new_habits`.
    habits = g.Div(g.Sub(times_chosen, 1.0), g.Add(_first_column(g, found.totals), 1.0))
    return with_pairs(joint, g.Max(of_pairs(joint), g.Where(is_new_pair, habits, 0.0)))
