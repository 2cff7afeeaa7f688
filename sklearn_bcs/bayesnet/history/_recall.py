"""Count a user's earlier choices, in several ways at once.

A way of counting, or channel, weighs an earlier row by its age and by its pattern: whether the
choices before it were those before the present row, and in which situations the two rows agree.
"""

from typing import NamedTuple, Self

import numpy as np

from ..._core import Array, kernel, saved_as
from ..network._records import Log, Records
from ._catalogue import CUE_PRIOR, Catalogue

WINDOW = 1024  # of a user's latest rows, whose order and situations a row sees
ROWS_AT_ONCE = 256  # whose candidates are listed; each may have thousands
N_LAGS = 3  # previous choices that a pattern compares; they are its lowest bits
# In rows. The ranker learns how much each counts, and so the shape of the decay.
_HALF_LIVES = (2.0, 10.0, 60.0)
_DISAGREEMENT = 0.3  # what is left of a row's weight for each situation in which it differs


@saved_as("bn_channels")
class Channels(NamedTuple):
    """The ways of counting. The first counts every row alike.

    Attributes
    ----------
    situations, radii : ndarray of shape (n_situations,)
        Two rows agree in a situation if this variable's values are within this radius.
    by_age : ndarray of shape (WINDOW, n_channels)
    by_pattern : ndarray of shape (2 ** (N_LAGS + n_situations), n_channels)
        A row's weight in a channel is the product of the two.
    older_weight : float
        What a row from before the window weighs in the first channel. It is in no other.
    """

    situations: Array
    radii: Array
    by_age: Array
    by_pattern: Array
    older_weight: float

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
        return cls(situations, radii, by_age.astype(np.float32), by_pattern.astype(np.float32), 1.0)

    @property
    def size(self) -> int:
        """How many channels there are."""
        return int(self.by_age.shape[1])


class Spans(NamedTuple):
    """For each row, where the earlier rows of its user are among the records."""

    starts: Array
    stops: Array


def earlier_rows(records: Records, users: Array, values: Array, time: int) -> Spans:
    """The rows strictly before each row's time, or all if `time` is -1. Nobody has none."""
    spans = Spans(records.starts[users], records.stops[users])
    _cut_spans(spans, users, records.values, values, time)
    return spans


@kernel(allocates=False)
def _cut_spans(spans: Spans, users: Array, recorded: Array, values: Array, time: int) -> None:
    """A binary search. No time is before a missing one or after it, and those are kept last."""
    for row in range(len(users)):
        low = spans.starts[row]
        high = spans.stops[row] if users[row] else low
        while low < high and time >= 0:
            middle = (low + high) // 2
            if recorded[middle, time] < values[row, time]:
                low = middle + 1
            else:
                high = middle
        spans.stops[row] = high


def recent_choices(labels: Array, spans: Spans, n_recent: int) -> Array:
    """Each row's latest choices, the last first. -1 is none."""
    places = spans.stops[:, None] - np.arange(1, n_recent + 1)
    if not len(labels):
        return np.full(places.shape, -1, np.int32)
    return np.where(places < spans.starts[:, None], -1, labels.take(places, mode="clip"))


class Asked(NamedTuple):
    """Rows to predict, each with its place in a log.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_variables)
    times : ndarray of shape (n_rows,)
        Infinite if the model has none.
    users : ndarray of shape (n_rows,)
    spans : Spans
    """

    values: Array
    times: Array
    users: Array
    spans: Spans

    @classmethod
    def of(cls, log: Log, users: Array, values: Array, time: int) -> Self:
        """Rows that see all of their users' earlier ones."""
        times = values[:, time].copy() if time >= 0 else np.full(len(users), np.inf)
        return cls(values, times, users, earlier_rows(log.kept, users, values, time))


class Candidates(NamedTuple):
    """Pairs of a row and a class that its history or its cues name, in order of row.

    Attributes
    ----------
    rows, classes : ndarray of shape (n_pairs,)
    counts : ndarray of shape (n_own_pairs + 1, n_channels)
        The counts in each channel of the classes that the user chose. The first row is zeros.
    owns : ndarray of shape (n_pairs,)
        Each pair's row of `counts`.
    shares : ndarray of shape (n_pairs, n_kinds)
        The class's share under each kind of cue.
    totals : ndarray of shape (n_rows, n_channels + 1)
        Each channel's count over all classes, then how many classes the user has chosen.
    """

    rows: Array
    classes: Array
    counts: Array
    owns: Array
    shares: Array
    totals: Array

    def take(self, pairs: Array | slice) -> Candidates:
        """Some of the pairs."""
        fields = ("rows", "classes", "owns", "shares")
        return self._replace(**{name: getattr(self, name)[pairs] for name in fields})


class _Suggestions(NamedTuple):
    """The rows' cues and the catalogue's arrays, for the kernels."""

    cues: Array
    kinds: Array
    least_support: float
    classes: Array
    tallies: Array
    totals: Array
    sums: Array  # room for each class's shares in one row, and for whether it has any
    named: Array  # and for a list of those classes


def recall(
    channels: Channels, catalogue: Catalogue, log: Log, asked: Asked, cues: Array
) -> Candidates:
    """The candidates of some rows, with their counts."""
    kinds = catalogue.cues.kinds
    n_classes = catalogue.n_classes
    n_earlier = asked.spans.stops - asked.spans.starts + log.totals.counts(asked.users)
    n_own = int(np.minimum(n_earlier, n_classes).sum())
    room = n_own + len(cues) * min(catalogue.tallies.shape[1] * cues.shape[1], n_classes)
    found = Candidates(
        rows=np.empty(room, np.int64),
        classes=np.empty(room, np.int64),
        counts=np.zeros((n_own + 1, channels.size)),
        owns=np.empty(room, np.int64),
        shares=np.empty((room, kinds.shape[1])),
        totals=np.zeros((len(cues), channels.size + 1)),
    )
    suggestions = _Suggestions(
        cues=cues,
        kinds=kinds,
        least_support=catalogue.cues.least_support,
        classes=catalogue.suggested,
        tallies=catalogue.tallies,
        totals=catalogue.totals,
        sums=np.zeros((n_classes, kinds.shape[1] + 1)),
        named=np.empty(n_classes + 1, np.uint64),
    )
    pairs = np.full(n_classes, -1)
    n_pairs = _recall(channels, log, suggestions, asked, pairs, found)
    return found.take(slice(n_pairs))


@kernel(inline=True, allocates=False)
def _open_pair(found: Candidates, pairs: Array, pair: int, row: int, label: int, own: int) -> None:
    pairs[label] = pair
    found.rows[pair] = row
    found.classes[pair] = label
    found.owns[pair] = own
    for kind in range(found.shares.shape[1]):
        found.shares[pair, kind] = 0.0


@kernel(reorder=True, allocates=False)
def _count_own(
    channels: Channels,
    log: Log,
    asked: Asked,
    row: int,
    first: int,
    n_own: int,
    pairs: Array,
    found: Candidates,
) -> int:
    """Open and count the pairs of the classes that a row's user chose. Return where they end."""
    kept, totals = log
    n = first
    start = asked.spans.starts[row]
    stop = asked.spans.stops[row]
    for age in range(stop - start if channels.older_weight else min(stop - start, WINDOW)):
        r = stop - 1 - age
        label = np.int64(kept.labels[r])
        if pairs[label] < first:
            _open_pair(found, pairs, n, row, label, n_own + n - first + 1)
            n += 1
        own = np.uint64(n_own + pairs[label] - first + 1)
        weight = kept.weights[r]
        if age >= WINDOW:
            found.counts[own, 0] += weight * channels.older_weight
            continue
        pattern = 0
        for lag in range(N_LAGS):
            before = np.uint64(max(r - 1 - lag, start))
            is_same = kept.labels[before] == kept.labels[np.uint64(max(stop - 1 - lag, start))]
            pattern += (is_same & (r - lag > start)) << lag
        for s in range(len(channels.situations)):
            v = np.uint64(channels.situations[s])
            agrees = abs(kept.values[np.uint64(r), v] - asked.values[row, v]) <= channels.radii[s]
            pattern += agrees << N_LAGS + s
        for c in range(found.counts.shape[1]):
            found.counts[own, c] += (
                weight * channels.by_age[age, c] * channels.by_pattern[np.uint64(pattern), c]
            )
    user = asked.users[row]
    for r in range(totals.starts[user], totals.stops[user] * (user > 0)):
        if totals.values[r, 0] < asked.times[row]:
            label = np.int64(totals.labels[r])
            if pairs[label] < first:
                _open_pair(found, pairs, n, row, label, n_own + n - first + 1)
                n += 1
            found.counts[found.owns[pairs[label]], 0] += totals.weights[r]
    return n


@kernel(reorder=True, allocates=False)
def _add_shares(
    given: _Suggestions, row: int, first: int, n: int, pairs: Array, found: Candidates
) -> int:
    """Open pairs for the classes that a row's cues support, and give all pairs their shares."""
    sums = given.sums
    n_kinds = given.kinds.shape[1]
    n_named = 0
    for k in range(given.cues.shape[1]):
        cue = np.uint64(given.cues[row, k])
        scale = 1 / (given.totals[cue] + CUE_PRIOR)
        for slot in range(given.tallies.shape[1]):
            share = scale * given.tallies[cue, slot]
            if share == 0:
                break
            label = np.uint64(given.classes[cue, slot])
            given.named[n_named] = label
            n_named += sums[label, n_kinds] == 0
            sums[label, n_kinds] = 1
            for kind in range(n_kinds):
                sums[label, kind] += share * given.kinds[k, kind]
    for label in given.named[:n_named]:
        support = 0.0
        for kind in range(n_kinds):
            support += sums[label, kind]
        if pairs[label] < first and support > given.least_support:
            _open_pair(found, pairs, n, row, np.int64(label), 0)
            n += 1
        if pairs[label] >= first:
            for kind in range(n_kinds):
                found.shares[pairs[label], kind] = sums[label, kind]
        for kind in range(n_kinds + 1):
            sums[label, kind] = 0
    return n


@kernel(reorder=True, allocates=False)
def _recall(
    channels: Channels, log: Log, given: _Suggestions, asked: Asked, pairs: Array, found: Candidates
) -> int:
    """Fill `found` in, and return how many pairs it has. `pairs` holds each class's latest."""
    n_channels = channels.by_age.shape[1]
    n = np.int64(0)
    n_own = np.int64(0)
    for row in range(len(asked.users)):
        first = n
        n = _count_own(channels, log, asked, row, first, n_own, pairs, found)
        for own in range(n_own + 1, n_own + 1 + n - first):
            for c in range(n_channels):
                found.totals[row, c] += found.counts[own, c]
        found.totals[row, n_channels] = n - first
        n_own += n - first
        n = _add_shares(given, row, first, n, pairs, found)
    return int(n)
