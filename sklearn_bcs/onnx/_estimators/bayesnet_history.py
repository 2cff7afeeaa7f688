"""The graph of `bayesnet.history`."""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from ...bayesnet._fitted import Fitted
from ...bayesnet.history._catalogue import (
    CUE_PRIOR,
    FIRST_SEQUENCE,
    HASH_BASE,
    HASH_PRIME,
    Catalogue,
)
from ...bayesnet.history._history import COUNT_SCALE, LEAST_LIFT, PLENTY, TOTAL_PRIOR, History
from ...bayesnet.history._ranker import MOST_SCORE
from ...bayesnet.history._recall import N_LAGS, WINDOW, Channels
from ...bayesnet.network._records import Records
from .._graph import DOUBLE, INT64, GraphBuilder
from .bayesnet_network import Chunk


class Past(NamedTuple):
    """Earlier rows, in order of user and time. Row 0 stands wherever there is none.

    Attributes
    ----------
    labels : str
        Of shape (rows,), with -1 first.
    weights : str
        Of shape (rows,), with 0 first.
    times, situations : str
        Of shapes (rows,) and (rows, situations), or "" if the model reads none.
    starts, stops : str
        Of shape (the chunk's rows, 1): where the rows of each one's user are.
    longest : float
        The most rows that a user may have.
    """

    labels: str
    weights: str
    times: str
    situations: str
    starts: str
    stops: str
    longest: float


def _stored(g: GraphBuilder, records: Records, time: int, situations: Array, users: str) -> Past:
    """The named users' records, as constants."""
    rows = records.rows_of(np.arange(1, records.n_users + 1))
    counts = np.bincount(rows.users, minlength=records.n_users + 1)
    stops = np.cumsum(counts) + 1

    def padded(array: Array, first: float) -> str:
        return g.constant(np.insert(array, 0, first, axis=0))

    return Past(
        labels=padded(rows.labels, -1),
        weights=padded(rows.weights, 0),
        times=padded(rows.values[:, time], 0) if time >= 0 else "",
        situations=padded(rows.values[:, situations], 0) if len(situations) else "",
        starts=g.Gather(stops - counts, users),
        stops=g.Gather(stops, users),
        longest=int(counts.max()),
    )


def given_past(
    g: GraphBuilder, fitted: Fitted, values: str, variables: list[int], labels: str
) -> Past:
    """Rows that are inputs of the graph. Their spans are for each chunk to fill in.

    `values` has a column for the user and one for each of `variables`.
    """
    assert fitted.history is not None
    columns = Chunk(values, "", variables)
    time = fitted.layout.time_variable
    padded = g.Pad(values, [1, 0, 0, 0])
    labels = g.Concat([-1], g.Reshape(labels, [-1]), axis=0)
    return Past(
        labels=labels,
        weights=g.cast(g.GreaterOrEqual(labels, 0), DOUBLE),
        times=g.Gather(padded, columns.places([time])[0], axis=1),
        situations=g.Gather(padded, columns.places(fitted.history.channels.situations), axis=1),
        starts="",
        stops="",
        longest=np.inf,
    )


def history_cells(fitted: Fitted, is_given: bool) -> int:
    """About how many numbers one row's history takes."""
    history = fitted.history
    if history is None:
        return 0
    longest = int(fitted.log.kept.counts(np.arange(fitted.log.n_users + 1))[1:].max(initial=0))
    longest = WINDOW if is_given else longest
    n_suggested = history.catalogue.cues.kinds.size * history.catalogue.tallies.shape[1]
    n_own = min(longest, WINDOW) * history.channels.size + longest
    return n_own + n_suggested + fitted.targets.n_joint


def _places(g: GraphBuilder, past: Past, ages: str | Array) -> str:
    """Where the rows of some ages are, or 0."""
    places = g.Sub(g.Sub(past.stops, 1), ages)
    return g.Where(g.Less(places, past.starts), 0, places)


def _labels(g: GraphBuilder, past: Past, places: str) -> str:
    return g.cast(g.Gather(past.labels, places), INT64)


def _longest(g: GraphBuilder, past: Past) -> str:
    return g.ReduceMax(g.Sub(past.stops, past.starts), keepdims=0)


def _before(g: GraphBuilder, past: Past, times: str) -> Past:
    """The twin of `earlier_rows`."""
    places = _places(g, past, g.Range(0, g.Max(_longest(g, past), 1), 1))
    is_before = g.And(g.Less(g.Gather(past.times, places), times), g.Greater(places, 0))
    return past._replace(stops=g.Add(past.starts, g.sum(g.cast(is_before, INT64), 1, keep=True)))


class _Entries(NamedTuple):
    """Things to add up by row and class."""

    classes: str  # (rows, entries); -1 is padding, whose amounts are 0
    amounts: str  # (rows, entries, columns)


def _window(g: GraphBuilder, past: Past, channels: Channels, chunk: Chunk, recent: str) -> _Entries:
    """The class of each row in the window, and its weight in each channel."""
    ages = g.Range(0, g.Clip(_longest(g, past), 1, WINDOW), 1)
    places = _places(g, past, ages)
    bits = []
    for lag in range(N_LAGS):
        before = _labels(g, past, _places(g, past, g.Add(ages, lag + 1)))
        is_same = g.Equal(before, g.Slice(recent, [lag], [lag + 1], [1]))
        bits.append(g.Unsqueeze(g.And(is_same, g.GreaterOrEqual(before, 0)), [2]))
    if len(channels.situations):
        now = g.Gather(chunk.values, chunk.places(channels.situations)[None], axis=1)
        distances = g.Abs(g.Sub(g.Gather(past.situations, places), now))
        bits.append(g.LessOrEqual(distances, channels.radii))
    powers = 2 ** np.arange(N_LAGS + len(channels.situations), dtype=np.float32)
    patterns = g.cast(g.MatMul(g.cast(g.Concat(*bits, axis=2), np.float32), powers), INT64)
    by_pattern = g.cast(g.Gather(channels.by_pattern, patterns), DOUBLE)
    by_age = g.cast(g.Gather(channels.by_age, ages), DOUBLE)
    weights = g.Unsqueeze(g.Gather(past.weights, places), [2])
    return _Entries(_labels(g, past, places), g.Mul(g.Mul(by_pattern, by_age), weights))


def _plain(g: GraphBuilder, past: Past, first_age: int, scale: float, times: str) -> _Entries:
    """The rows from an age on that are before `times`, for the first channel alone."""
    places = _places(g, past, g.Range(first_age, g.Max(_longest(g, past), first_age + 1), 1))
    if times:
        places = g.Where(g.Less(g.Gather(past.times, places), times), places, 0)
    weights = g.Mul(g.Gather(past.weights, places), scale)
    return _Entries(_labels(g, past, places), g.Unsqueeze(weights, [2]))


def _cues(g: GraphBuilder, catalogue: Catalogue, chunk: Chunk, recent: str) -> str:
    """The twin of `Cues.of`."""
    cues = catalogue.cues
    items = g.Gather(catalogue.items, recent)
    last = g.Slice(items, [0], [1], [1])
    as_last = g.Where(g.Less(last, 0), 1, g.Add(g.Mul(last, 2), cues.first_item))
    parts = [as_last] * (cues.n_orders > 0)
    key = g.Add(last, 2)
    for age in range(1, cues.n_orders):
        item = g.Slice(items, [age], [age + 1], [1])
        key = g.Mod(g.Add(g.Mul(key, HASH_BASE), g.Add(item, 2)), HASH_PRIME)
        parts.append(g.Add(g.Mod(key, cues.n_sequences), FIRST_SEQUENCE))
    if len(cues.variables):
        states = g.Gather(chunk.states, chunk.places(cues.variables), axis=1)
        parts.append(g.Add(states, cues.first_states))
    near = g.Slice(items, [0], [cues.n_recent], [1])
    parts.append(g.Where(g.Less(near, 0), 0, g.Add(g.Mul(near, 2), cues.first_item + 1)))
    return g.Concat(*parts, axis=1)


def _suggestions(g: GraphBuilder, catalogue: Catalogue, cues: str) -> tuple[_Entries, str]:
    """The classes that each row's cues suggest, with their shares by kind; and the cues' totals."""
    # Only cues that ever came are stored: in one user's file they are few.
    is_stored = catalogue.tallies[:, 0] > 0
    is_stored[0] = True
    cues = g.Gather(((np.cumsum(is_stored) - 1) * is_stored).astype(np.int32), cues)
    stored = np.flatnonzero(is_stored)
    label_type = np.int16 if catalogue.n_classes < 2**15 else np.int32
    classes = g.Gather(catalogue.suggested[stored].astype(label_type), cues)
    totals = g.Gather(catalogue.totals[stored], cues)
    tallies = g.cast(g.Gather(catalogue.tallies[stored], cues), DOUBLE)
    shares = g.Flatten(g.Div(tallies, g.Unsqueeze(g.Add(totals, CUE_PRIOR), [2])))
    kinds = np.repeat(catalogue.cues.kinds, catalogue.tallies.shape[1], axis=0)
    amounts = g.Mul(g.Unsqueeze(shares, [2]), kinds)
    return _Entries(g.cast(g.Flatten(classes), INT64), amounts), totals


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
    """The twin of `Candidates`."""

    pairs: str  # each one's place in the flattened matrix of rows by classes
    rows: str
    classes: str
    counts: str
    shares: list[str]  # one matrix, or none without cues
    totals: str


def _candidates(
    g: GraphBuilder,
    history: History,
    window: _Entries,
    older: list[_Entries],
    suggested: list[_Entries],
) -> _Candidates:
    """The twin of `recall`."""
    n_classes = history.catalogue.n_classes
    n_channels = history.channels.size
    n_rows = g.rows(window.classes)
    n_cells = g.Mul(n_rows, n_classes)
    firsts = g.Unsqueeze(g.Range(0, g.Squeeze(n_cells), n_classes), [1])

    def cells(entries: _Entries) -> str:
        return g.Add(firsts, g.Max(entries.classes, 0))

    weights = g.Concat(*(g.Slice(e.amounts, [0], [1], [2]) for e in (window, *older)), axis=1)
    own_cells = g.Concat(*map(cells, (window, *older)), axis=1)
    chosen = _sum_by(g, own_cells, n_cells, weights, 1)
    is_candidate = g.Greater(chosen, 0.0)
    for entries in suggested:
        strengths = np.ones(history.catalogue.cues.kinds.shape[1])
        support = _sum_by(g, cells(entries), n_cells, g.MatMul(entries.amounts, strengths), 1)
        is_supported = g.Greater(support, history.catalogue.cues.least_support)
        is_candidate = g.Or(is_candidate, is_supported)
    is_candidate = g.Reshape(is_candidate, [-1])
    pairs = g.Gather(g.NonZero(is_candidate), 0)
    n_pairs = g.rows(pairs)
    # What belongs to no candidate is added up in one more row, and cut off.
    numbers = g.ScatterElements(
        g.Expand(n_pairs, n_cells), pairs, g.Range(0, g.Squeeze(n_pairs), 1)
    )

    def by_pair(entries: _Entries, width: int) -> str:
        groups = g.Gather(numbers, cells(entries))
        return g.Slice(_sum_by(g, groups, g.Add(n_pairs, 1), entries.amounts, width), [0], [-1])

    times_chosen = g.Gather(chosen, pairs)
    further = g.Slice(by_pair(window, n_channels), [1], [n_channels], [1])
    counts = g.Concat(times_chosen, further, axis=1)
    rows = g.Div(pairs, n_classes)
    summed = g.Concat(counts, g.Sign(times_chosen), axis=1)
    return _Candidates(
        pairs=pairs,
        rows=rows,
        classes=g.Mod(pairs, n_classes),
        counts=counts,
        shares=[by_pair(each, history.catalogue.cues.kinds.shape[1]) for each in suggested],
        totals=_sum_by(g, rows, n_rows, summed, n_channels + 1),
    )


def _matches(g: GraphBuilder, history: History, recent: str, found: _Candidates) -> list[str]:
    """Each pair's match with its row's tastes, if the model has any."""
    if not history.tastes.size:
        return []
    factors = g.constant(np.pad(history.catalogue.factors, ((0, 1), (0, 0))))  # the last, for -1
    chosen = g.Gather(factors, g.Slice(recent, [0], [history.tastes.shape[1]], [1]))
    tastes = g.MatMul(history.tastes, g.cast(chosen, DOUBLE))
    own = g.Unsqueeze(g.cast(g.Gather(factors, found.classes), DOUBLE), [1])
    products = g.Mul(g.Gather(tastes, found.rows), own)
    by_taste = np.repeat(np.eye(len(history.tastes)), history.catalogue.factors.shape[1], axis=0)
    return [g.MatMul(g.Flatten(products), by_taste)]


def _evidence(
    g: GraphBuilder, fitted: Fitted, history: History, chunk: Chunk, given: Past | None
) -> tuple[_Candidates, list[str], str]:
    """The twin of `History.evidence`: the candidates, their matches and the rows' features."""
    time = fitted.layout.time_variable
    catalogue = history.catalogue
    channels = history.channels
    users = _first_column(g, chunk.states)
    past = given or _stored(g, fitted.log.kept, time, channels.situations, users)
    times = ""
    pauses = g.filled(0.0, users, 1)
    if time >= 0:
        times = g.Gather(chunk.values, chunk.places([time]), axis=1)
        past = _before(g, past, times)
        last = g.Gather(past.times, g.Sub(past.stops, 1))
        pauses = g.Where(g.Less(past.starts, past.stops), g.Sub(times, last), 0.0)
    recent = _labels(g, past, _places(g, past, np.arange(history.n_recent)))
    older = []
    if past.longest > WINDOW:
        older.append(_plain(g, past, WINDOW, channels.older_weight, ""))
    if fitted.log.totals.n_used:
        totals = _stored(g, fitted.log.totals, 0, channels.situations[:0], users)
        older.append(_plain(g, totals, 0, 1.0, times))
    of_rows = [g.Div(g.Min(pauses, history.longest_pause), history.usual_pause)]
    suggested = []
    if catalogue.cues.kinds.size:
        entries, cue_totals = _suggestions(g, catalogue, _cues(g, catalogue, chunk, recent))
        suggested.append(entries)
        of_rows.append(g.Min(g.Slice(cue_totals, [0], [catalogue.cues.n_direct], [1]), PLENTY))
    found = _candidates(g, history, _window(g, past, channels, chunk, recent), older, suggested)
    features = _log1p(g, g.Concat(found.totals, *of_rows, axis=1))
    return found, _matches(g, history, recent, found), features


def with_history(
    g: GraphBuilder, fitted: Fitted, chunk: Chunk, probabilities: str, given: Past | None
) -> str:
    """The twin of `History.predict`, on the `given` rows or else on those that the model keeps."""
    history = fitted.history
    assert history is not None
    catalogue = history.catalogue
    outcomes = fitted.population.coding.outcomes
    found, matches, of_rows = _evidence(g, fitted, history, chunk, given)

    def of_pairs(matrix: str) -> str:
        return g.Gather(g.Reshape(matrix, [-1, 1]), found.pairs)

    def with_pairs(matrix: str, values: str) -> str:
        """The matrix with these values for the pairs, and each row normalised."""
        flat = g.ScatterElements(g.Reshape(matrix, [-1]), found.pairs, g.Reshape(values, [-1]))
        odds = g.Reshape(flat, [-1, catalogue.n_classes])
        return g.Div(odds, g.sum(odds, 1, keep=True))

    lifts = g.Concat(g.Div(probabilities, history.expected), g.filled(1.0, chunk.states, 1), axis=1)
    lifts = g.Div(lifts, g.MatMul(lifts, history.masses(outcomes)[:, None]))
    lifts = g.Gather(lifts, outcomes.astype(np.int32), axis=1)
    own_lifts = of_pairs(lifts)
    popularity = g.Gather(history.popularity(outcomes)[:, None], found.classes)
    totals = g.Gather(found.totals, found.rows)
    features = g.Concat(
        g.Log(g.Add(own_lifts, LEAST_LIFT)),
        g.Log(popularity),
        _log1p(g, g.Mul(found.counts, COUNT_SCALE)),
        g.Div(found.counts, g.Add(g.Slice(totals, [0], [-1], [1]), TOTAL_PRIOR)),
        *(_log1p(g, g.Div(shares, popularity)) for shares in found.shares),
        *matches,
        g.Gather(of_rows, found.rows),
        axis=1,
    )
    ranker = history.ranker
    hidden = g.Max(g.Add(g.MatMul(features, ranker.weights), ranker.biases), ranker.floors)
    factors = g.Exp(g.Clip(g.MatMul(hidden, ranker.outputs[:, None]), -MOST_SCORE, MOST_SCORE))
    scored = g.Mul(g.Mul(own_lifts, popularity), factors)
    joint = with_pairs(g.Mul(lifts, catalogue.popularity), scored)
    is_new = outcomes == len(history.expected)
    if not is_new.any():
        return joint
    # The twin of `_with_new_habits`.
    repeats = g.Sub(_first_column(g, found.counts), 1.0)
    habits = g.Div(repeats, g.Add(_first_column(g, totals), 1.0))
    habits = g.Where(g.Gather(is_new[:, None], found.classes), habits, 0.0)
    return with_pairs(joint, g.Max(of_pairs(joint), habits))
