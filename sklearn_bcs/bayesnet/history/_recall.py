"""Count a user's earlier choices, in several ways at once.

A way of counting, or channel, weighs an earlier row by its age and by its pattern: whether the
choices before it were those before the present row, and in which situations the two rows agree.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..._core import Array, kernel, saved_as
from ..network._rows import Records
from ._catalogue import N_RECENT, N_SUGGESTED, Catalogue

WINDOW = 1024  # of a user's latest rows, which a row sees
N_LAGS = 3  # previous choices that a pattern compares; they are its lowest bits
# In rows. The ranker learns how much each counts, and so the shape of the decay.
_HALF_LIVES = (2.0, 10.0, 60.0)
_DISAGREEMENT = 0.3  # what is left of a row's weight for each situation in which it differs


@saved_as("bn_channels")
@dataclass(frozen=True)
class Channels:
    """The ways of counting. The first counts every row alike.

    Attributes
    ----------
    situations, radii : ndarray of shape (n_situations,)
        Two rows agree in a situation if this variable's values are within this radius.
    by_age : ndarray of shape (WINDOW, n_channels)
    by_pattern : ndarray of shape (2 ** (N_LAGS + n_situations), n_channels)
        A row's weight in a channel is the product of the two.
    """

    situations: Array
    radii: Array
    by_age: Array
    by_pattern: Array

    @classmethod
    def of(cls, situations: Array, radii: Array, is_ordered: bool) -> Self:
        """The channels of some situations; those of age and sequence only if `is_ordered`."""
        patterns = np.arange(2 ** (N_LAGS + len(situations)))
        bits = [(patterns >> bit) & 1 for bit in range(N_LAGS + len(situations))]
        last, second, third, *agreements = bits
        ages = np.arange(WINDOW)
        any_age = np.ones(WINDOW)
        any_pattern = np.ones(len(patterns))
        alike = _DISAGREEMENT ** (len(agreements) - sum(agreements)) * any_pattern
        channels = [(any_age, agreement) for agreement in (any_pattern, *agreements)]
        if len(agreements) > 1:
            channels.append((any_age, alike))
        if is_ordered:
            short, medium, long = (0.5 ** (ages / half_life) for half_life in _HALF_LIVES)
            channels += [(age, any_pattern) for age in (ages == 0, ages == 1, short, medium, long)]
            sequences = last, second, last * second, last * second * third
            channels += [(any_age, sequence) for sequence in sequences]
            channels += [(medium, last), (long, last)]
            if agreements:
                channels += [(any_age, alike * last), (long, alike)]
        by_age, by_pattern = (np.column_stack(side) for side in zip(*channels, strict=True))
        return cls(situations, radii, by_age.astype(np.float32), by_pattern.astype(np.float32))

    def __len__(self) -> int:
        return int(self.by_age.shape[1])


class Spans(NamedTuple):
    """For each row, where the earlier rows of its user are among the records."""

    starts: Array
    stops: Array


def earlier_rows(records: Records, users: Array, values: Array, time: int) -> Spans:
    """The rows strictly before each row's time, or all if `time` is -1. Nobody has none."""
    starts = records.starts[users]
    stops = np.where(users > 0, records.stops[users], starts)
    if time < 0 or not len(records.labels):
        return Spans(starts, stops)
    times = values[:, time]
    recorded = records.values[:, time]
    if ((recorded[stops - 1] < times) | (stops == starts)).all():
        return Spans(starts, stops)
    # A binary search. No time is before a missing one or after it, and those are kept last.
    found = starts
    for power in reversed(range(int((stops - starts).max()).bit_length())):
        trial = np.minimum(found + 2**power, stops)
        found = np.where(recorded[trial - 1] < times, trial, found)
    return Spans(starts, found)


class Candidates(NamedTuple):
    """Pairs of a row and a class that its history or its cues name, in order of row.

    Attributes
    ----------
    rows, classes : ndarray of shape (n_pairs,)
    counts : ndarray of shape (n_pairs, n_channels + n_kinds)
        The class's count in each channel, then its share under each kind of cue.
    totals : ndarray of shape (n_rows, n_channels + 1)
        Each channel's count over all classes, then how many classes the user has chosen.
    """

    rows: Array
    classes: Array
    counts: Array
    totals: Array


class _Past(NamedTuple):
    values: Array
    labels: Array
    weights: Array
    situations: Array
    radii: Array
    by_age: Array
    by_pattern: Array


def recall(
    channels: Channels,
    catalogue: Catalogue,
    records: Records,
    spans: Spans,
    values: Array,
    states: Array,
) -> Candidates:
    """The candidates of some rows, with their counts."""
    places = spans.stops[:, None] - np.arange(1, N_RECENT + 1)
    is_there = places >= spans.starts[:, None]
    recent = np.full(places.shape, -1)
    recent[is_there] = records.labels[places[is_there]]
    cues = catalogue.cues(recent, states)
    most = np.minimum(spans.stops - spans.starts, WINDOW) + N_SUGGESTED * cues.shape[1]
    room = int(np.minimum(most, catalogue.n_classes).sum())
    found = Candidates(
        rows=np.empty(room, np.int64),
        classes=np.empty(room, np.int64),
        counts=np.empty((room, len(channels) + catalogue.n_kinds)),
        totals=np.zeros((len(values), len(channels) + 1)),
    )
    past = _Past(
        values=records.values,
        labels=records.labels,
        weights=records.weights,
        situations=channels.situations,
        radii=channels.radii,
        by_age=channels.by_age,
        by_pattern=channels.by_pattern,
    )
    suggestions = _Suggestions(cues, catalogue.kinds, catalogue.suggested, catalogue.shares)
    n = _recall(past, suggestions, spans, values, np.full(catalogue.n_classes, -1), found)
    return Candidates(found.rows[:n], found.classes[:n], found.counts[:n], found.totals)


class _Suggestions(NamedTuple):
    cues: Array
    kinds: Array
    classes: Array
    shares: Array


@kernel(allocates=False)
def _open_pair(found: Candidates, pair: int, row: int, label: int) -> None:
    found.rows[pair] = row
    found.classes[pair] = label
    for c in range(found.counts.shape[1]):
        found.counts[pair, c] = 0.0


@kernel(reorder=True, allocates=False)
def _recall(
    past: _Past,
    suggestions: _Suggestions,
    spans: Spans,
    values: Array,
    pairs: Array,
    found: Candidates,
) -> int:
    """Fill `found` in, and return how many pairs it has. `pairs` holds each class's latest."""
    n_channels = past.by_age.shape[1]
    n = np.int64(0)
    for row in range(len(values)):
        first_pair = n
        start = spans.starts[row]
        stop = spans.stops[row]
        for age in range(min(stop - start, WINDOW)):
            r = stop - 1 - age
            pattern = 0
            for lag in range(min(N_LAGS, r - start)):
                pattern += (past.labels[r - 1 - lag] == past.labels[stop - 1 - lag]) << lag
            for s in range(len(past.situations)):
                v = past.situations[s]
                pattern += (abs(past.values[r, v] - values[row, v]) <= past.radii[s]) << N_LAGS + s
            label = np.int64(past.labels[r])
            if pairs[label] < first_pair:
                _open_pair(found, n, row, label)
                pairs[label] = n
                n += 1
            counts = found.counts[pairs[label]]
            by_age = past.by_age[age]
            by_pattern = past.by_pattern[pattern]
            weight = past.weights[r]
            for c in range(n_channels):
                counts[c] += weight * by_age[c] * by_pattern[c]
        for pair in range(first_pair, n):
            for c in range(n_channels):
                found.totals[row, c] += found.counts[pair, c]
        found.totals[row, n_channels] = n - first_pair
        for k in range(len(suggestions.kinds)):
            cue = suggestions.cues[row, k]
            for slot in range(N_SUGGESTED):
                share = suggestions.shares[cue, slot]
                if share > 0:
                    label = np.int64(suggestions.classes[cue, slot])
                    if pairs[label] < first_pair:
                        _open_pair(found, n, row, label)
                        pairs[label] = n
                        n += 1
                    found.counts[pairs[label], n_channels + suggestions.kinds[k]] += share
    return int(n)
