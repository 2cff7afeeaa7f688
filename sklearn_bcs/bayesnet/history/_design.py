"""Choose what to count: the situations that make a user repeat a choice, and the cues."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import xlogy

from ..._core import Array
from ..._tables import Binning
from ..network._coding import Coding
from ..network._records import Log
from ..network._rows import Rows, run_ranks
from ._catalogue import Catalogue, Cues
from ._history import History
from ._ranker import Ranker
from ._recall import WINDOW, Channels

_MOST_SITUATIONS = 6  # each doubles the table of patterns
_LEAST_EVIDENCE = 8.0  # nats, for a situation or a cue
_RADIUS_QUANTILES = (0.03, 0.2)  # of the distances between two rows of one user
_COMPARED_PAIRS = 30_000
_MOST_CUES = 2
_MOST_ORDERS = 6  # half as many among few users, whose sequences are mostly their own
MOST_FEW_CLASSES = 256  # among more, a sequence of choices hardly ever comes twice
MANY_USERS = 100  # a log with more, and with more than a few classes, is rich
_N_RECENT = 48
_FADING = (0.5, 0.8, 0.99)  # what is left of a choice with each later one, in three ways
# What two choices count for, by the rows between them: forward in time, and backward.
_NEARNESS = np.outer([0.2, 0.06], 0.8 ** np.arange(12))
_LEAST_SUPPORT = 0.0005  # which leaves a few hundred classes of a large catalogue to score
_FACTORS = 64
_SLOTS = 64  # classes that a cue keeps; a quarter as many where most classes are one user's


@dataclass(frozen=True)
class Sequences:
    """What a history is fitted to.

    Attributes
    ----------
    rows : Rows
        The log's kept rows, as `Rows.in_sequence` gives them.
    states : ndarray of shape (n_rows, n_variables)
    log : Log
    coding : Coding
    time : int
        The variable of the times, or -1.
    priors : ndarray of shape (n_users + 1,)
        Each user's weight as a neighbour.
    """

    rows: Rows
    states: Array
    log: Log
    coding: Coding
    time: int
    priors: Array

    @cached_property
    def totals(self) -> Rows:
        """The log's other rows."""
        return self.log.totals.all_rows()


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


def _situations(
    rows: Rows, binning: Binning, allowed: Array, time: int, rng: np.random.Generator
) -> Channels:
    """Channels for the variables in which agreement makes a user choose the same again."""
    n_earlier = run_ranks(rows.users)[0] * (rows.users > 0)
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


def _cue_variables(rows: Rows, states: Array, allowed: Array, rng: np.random.Generator) -> Array:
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


def _fading(is_ordered: bool, is_rich: bool) -> Array:
    """Weights of the recent choices by age, as (ways, ages). Each way's sum to 1.

    Only a log that `is_rich` in users and classes can tell several ways apart.
    """
    rates = np.array([1.0] if not is_ordered else _FADING if is_rich else _FADING[1:2])
    weights = rates[:, None] ** np.arange(_N_RECENT)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _cues(sequences: Sequences, variables: Array, by_age: Array) -> Cues:
    """The cues that the rows can support. `by_age` is from `_fading`, or empty."""
    n_classes = len(sequences.coding.outcomes)
    is_ordered = sequences.time >= 0
    n_orders = int(is_ordered)
    if is_ordered and n_classes <= MOST_FEW_CLASSES:
        n_orders = _MOST_ORDERS if sequences.log.n_users > MANY_USERS else _MOST_ORDERS // 2
    # Room for the sequences that can come, to spare. It is odd, to share no factor with a pattern.
    n_sequences = min(8 * n_classes**n_orders, 4 * len(sequences.rows), 2**15) * (n_orders > 1) | 1
    nearness = _NEARNESS if is_ordered else np.full(_NEARNESS.shape, _NEARNESS.mean())
    return Cues(
        n_orders=n_orders,
        n_sequences=n_sequences,
        variables=variables,
        sizes=sequences.coding.binning.n_states[variables] + 1,
        n_recent=by_age.shape[1],
        kinds=block_diag(np.eye(n_orders + len(variables)), by_age.T),
        least_support=_LEAST_SUPPORT,
        nearness=nearness[:, : by_age.shape[1]].copy(),
    )


def blank_history(
    sequences: Sequences, allowed: Array, collaborates: bool, rng: np.random.Generator
) -> History:
    """A history that knows what to count, and has counted nothing."""
    rows = sequences.rows
    time = sequences.time
    coding = sequences.coding
    n_classes = len(coding.outcomes)
    has_states = allowed & (coding.binning.n_states > 1)
    is_time = np.arange(len(allowed)) == time
    channels = _situations(rows, coding.binning, has_states | is_time, time, rng)
    # The network already tells how context moves the classes that have a state of their own.
    has_rare_classes = coding.outcomes.max() + 1 < n_classes
    variables = _cue_variables(rows, sequences.states, has_states & has_rare_classes, rng)
    n_users = sequences.log.n_users
    is_rich = n_users > MANY_USERS and n_classes > MOST_FEW_CLASSES
    is_private = n_users <= MANY_USERS and n_classes > MOST_FEW_CLASSES
    by_age = _fading(time >= 0, is_rich) if collaborates else np.zeros((0, 0))
    n_slots = min(_SLOTS // 4 if is_private else _SLOTS, n_classes)
    n_factors = min(_FACTORS, n_users // 8, n_classes // 8) * (is_rich and collaborates)
    catalogue = Catalogue.blank(_cues(sequences, variables, by_age), n_classes, n_slots, n_factors)
    tastes = by_age if n_factors else np.zeros((0, 0))
    pauses = np.diff(rows.values[:, time])[np.diff(rows.users) == 0] if time >= 0 else np.zeros(0)
    usual_pause = float(np.median(pauses[pauses > 0])) if (pauses > 0).any() else 1.0
    return History(channels, catalogue, tastes, usual_pause, np.inf, np.zeros(0), Ranker.silent(0))
