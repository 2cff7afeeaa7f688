"""Count rows into a catalogue: all of them in a fit, or a few more in an update."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from ..._core import Array, kernel
from ..network._records import put
from ..network._rows import Rows, run_ranks
from ._catalogue import Catalogue
from ._recall import Spans, recent_choices

_ROWS_AT_ONCE = 100_000
_FACTOR_PRIOR = 5.0  # users added to a class's own, so that a rare class's factors stay small


@kernel(allocates=False)
def _keep_largest(found: Array, sums: Array, kept: Array, best: Array) -> None:
    """Move the largest of some classes' sums to `best`, in any order, and clear them all."""
    weakest = 0
    for entry in range(len(found)):
        label = found[entry]
        place = entry if entry < len(best) else weakest
        if np.float32(sums[label]) > best[place]:
            best[place] = sums[label]
            kept[place] = label
            if entry + 1 >= len(best):
                least = best[0]
                weakest = 0
                for slot in range(len(best)):
                    if best[slot] < least:
                        least = best[slot]
                        weakest = slot
        sums[label] = 0


@kernel
def _merge(
    cues: Array, classes: Array, weights: Array, suggested: Array, tallies: Array, n_classes: int
) -> tuple[Array, Array, Array, Array]:
    """Add weighted pairs of a cue and a class to the cues' tallies, and keep the largest.

    Return the cues that came, with their new classes and tallies, and the weight that each got.
    """
    latest = np.zeros(len(tallies), np.int32)  # each cue's pairs are a linked list, from 1
    previous = np.empty(len(cues), np.int32)
    touched = np.empty(len(cues), np.int64)
    n_touched = 0
    for pair in range(len(cues)):
        cue = cues[pair]
        if cue and np.float32(weights[pair]) > 0:
            touched[n_touched] = cue
            n_touched += latest[cue] == 0
            previous[pair] = latest[cue]
            latest[cue] = pair + 1
    n_slots = tallies.shape[1]
    kept = np.zeros((n_touched, n_slots), np.int32)
    best = np.zeros((n_touched, n_slots), np.float32)
    added = np.zeros(n_touched)
    sums = np.zeros(n_classes)
    found = np.empty(n_classes + 1, np.int32)
    for k in range(n_touched):
        cue = touched[k]
        n_found = 0
        while n_found < n_slots and tallies[cue, n_found] > 0:
            found[n_found] = suggested[cue, n_found]
            sums[found[n_found]] = tallies[cue, n_found]
            n_found += 1
        pair = latest[cue] - 1
        while pair >= 0:
            found[n_found] = classes[pair]
            n_found += sums[classes[pair]] == 0
            sums[classes[pair]] += weights[pair]
            added[k] += weights[pair]
            pair = previous[pair] - 1
        _keep_largest(found[:n_found], sums, kept[k], best[k])
    return touched[:n_touched], kept, best, added


def _with_counts(catalogue: Catalogue, rows: Rows) -> Catalogue:
    """With the popularity of some more rows."""
    counts = catalogue.counts + np.bincount(rows.labels, rows.weights, catalogue.n_classes)
    return replace(catalogue, counts=counts, total=catalogue.total + float(rows.weights.sum()))


def _tally(
    catalogue: Catalogue, rows: Rows, states: Array, recent: Array, priors: Array
) -> tuple[Array, Array, Array, Array]:
    """What `_merge` gives for some more rows. `priors` weigh the rows' users as neighbours."""
    labels = rows.labels[:, None]
    nearness = catalogue.cues.nearness
    n_direct = catalogue.cues.n_direct
    n_forward = n_direct + nearness.shape[1]
    shape = len(rows), n_forward + nearness.shape[1]
    cues = np.empty(shape, np.int64)
    cues[:, :n_forward] = catalogue.cues.of(catalogue.items[recent], states)[:, :n_forward]
    cues[:, n_forward:] = catalogue.cues.near(catalogue.items[labels])
    near = recent[:, : nearness.shape[1]]
    classes = np.empty(shape, np.int32)
    classes[:, :n_forward] = labels
    classes[:, n_forward:] = near
    is_pair = (near >= 0) & (near != labels)
    paired = is_pair * (rows.weights * priors)[:, None]
    weights = np.empty(shape)
    weights[:, :n_direct] = rows.weights[:, None]
    weights[:, n_direct:n_forward] = paired * nearness[0]
    weights[:, n_forward:] = paired * nearness[1]
    return _merge(  # type: ignore[no-any-return]
        cues.ravel(),
        classes.ravel(),
        weights.ravel(),
        catalogue.suggested,
        catalogue.tallies,
        catalogue.n_classes,
    )


def with_rows(
    catalogue: Catalogue, rows: Rows, states: Array, recent: Array, priors: Array
) -> Catalogue:
    """With some more rows: in place, and undone if the update does not finish."""
    touched, suggested, tallies, added = _tally(catalogue, rows, states, recent, priors)
    return replace(
        _with_counts(catalogue, rows),
        suggested=put(catalogue.suggested, touched, suggested, 0),
        tallies=put(catalogue.tallies, touched, tallies, 0),
        totals=put(catalogue.totals, touched, catalogue.totals[touched] + added, 0),
    )


def _factors(choices: Rows, priors: Array, n_classes: int, n_factors: int) -> Array:
    """A correspondence analysis of who chose what: each class's direction on its first axes."""
    factors = np.zeros((n_classes, n_factors), np.float32)
    choices = choices.where(choices.users > 0)
    if not n_factors or not len(choices):
        return factors
    shape = len(priors), n_classes
    chosen = sparse.csr_array((choices.weights, (choices.users, choices.labels)), shape=shape)
    lengths = np.diff(chosen.indptr)
    chosen.data = np.log1p(chosen.data) * np.repeat(priors, lengths)
    class_scales = (chosen.sum(axis=0) + _FACTOR_PRIOR) ** -0.5
    user_scales = np.maximum(chosen.sum(axis=1), np.finfo(float).tiny) ** -0.5
    chosen.data *= np.repeat(user_scales, lengths) * class_scales[chosen.indices]
    matrix = chosen.astype(np.float32)
    _, strengths, axes = randomized_svd(
        matrix, n_factors, n_iter=4, transpose=False, random_state=0
    )
    # The weaker axes fade out, so that it matters little how many there are.
    axes *= np.minimum(strengths, strengths[len(strengths) // 8])[:, None] ** 3
    factors[:, : len(axes)] = normalize(axes.T)
    return factors


def count(like: Catalogue, rows: Rows, states: Array, totals: Rows, priors: Array) -> Catalogue:
    """A catalogue with the cues and the sizes of `like`, from rows `in_sequence` and totals.

    `priors` has each user's weight as a neighbour.
    """
    catalogue = Catalogue.blank(like.cues, like.n_classes, like.tallies.shape[1])
    places = np.arange(len(rows))
    starts = np.where(rows.users > 0, places - run_ranks(rows.users)[0], places)
    n_recent = max(like.cues.nearness.shape[1], like.cues.n_orders, 1)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = places[first : first + _ROWS_AT_ONCE]
        recent = recent_choices(rows.labels, Spans(starts[some], some), n_recent)
        part = rows.take(some)
        touched, *tables, added = _tally(catalogue, part, states[some], recent, priors[part.users])
        catalogue.suggested[touched], catalogue.tallies[touched] = tables
        catalogue.totals[touched] += added
    choices = Rows.concatenate(
        [replace(each, values=each.values[:, :0]) for each in (rows, totals)]
    )
    factors = _factors(choices, priors, like.n_classes, like.factors.shape[1])
    return replace(_with_counts(catalogue, choices), factors=factors)
