"""Following drift. When the loss rises, a challenger learns the rows since, and may take over."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr

from ..._core import Array, Steps
from .._blend import Trials
from .._classes import RECENT_ROWS, Classes
from .._experts import points_of
from .._grove import Grove
from .._memory import Memory
from .._rows import Rows, concatenate, draw
from .._training import train
from ._refit import adopt, task_of

_FEWEST_ROWS = 48  # since a change, to learn from and to test on
_WATCHED = 2048  # latest rows, among which a change is looked for; and the most to wait for that
_ALARM = 4.0  # standard errors; a false alarm costs only the test of a challenger
_TESTED_SHARE = 1 / 3  # of a challenger's rows: the latest
_BLEND_OPTIMISM = 1.5  # nats that a challenger gains from fitting its blend to the test rows
# The latest rows reach as far as this share of them is from a neighbour; and cover a class that
# has this share of its rows within their reach.
_REACH, _COVERED = 0.95, 0.75


def spell_length(losses: Array) -> float:
    """How many losses in a row tell as much as one independent loss does."""
    deviations = losses - losses.sum() / max(len(losses), 1)
    correlation = max(deviations[1:] @ deviations[:-1], 0) / (deviations @ deviations + 1e-9)
    return float((1 + correlation) / (1 - correlation))


def change_point(losses: Array, usual: float) -> int | None:
    """The index from which the losses are clearly higher. Before the first, they were `usual`."""
    deviations = np.append(np.full(_FEWEST_ROWS, usual), losses)
    n = len(deviations)
    deviations -= deviations.sum() / n
    n_before = np.arange(1, n)
    scores = -deviations[:-1].cumsum() * n / np.sqrt(n_before * (n - n_before))
    change = max(int(scores.argmax()) + 1 - _FEWEST_ROWS, 0)
    spread = np.sqrt(deviations @ deviations + 0.01 * n)  # a floor, for losses that are all tiny
    excess = scores.max() / (_ALARM * spread)
    return change if excess > 1 and excess**2 > spell_length(losses[:change]) else None


def suspected_change(grove: Grove) -> int | None:
    """The entry of the log from which the experts have done clearly worse."""
    if grove.n_rows < grove.next_check:
        return None
    memory = grove.memory
    first = max(memory.size - _WATCHED, 0)
    losses = memory.log.losses[first : memory.size, 0]
    tried = np.flatnonzero(losses == losses)
    if not len(tried):
        return None
    losses = losses[tried]
    change = change_point(losses, min(entr(grove.experts.classes.prior).sum(), losses.mean()))
    if change is None:
        return None
    start = first + int(tried[change])
    # A change that is only one more bad spell is over before late labels could follow it.
    n_awaited = min(RECENT_ROWS * (spell_length(losses[:change]) - 1), grove.settings.delay)
    return start if memory.size - start >= _FEWEST_ROWS + n_awaited else None


def _are_covered(grove: Grove, older: Rows, latest: Rows) -> Array:
    """For each class, whether the latest rows lie about wherever its older rows do."""
    older, latest = (
        rows.take(draw(rows.labels, rows.keys, 2 * RECENT_ROWS)) for rows in (older, latest)
    )
    experts = grove.experts
    old, new = (points_of(rows.values, experts.bins, experts.metric) for rows in (older, latest))
    reach = np.quantile(np.partition(cdist(new, new), 1)[:, 1], _REACH)
    is_reached = cdist(old, new).min(axis=1) <= reach
    return np.bincount(older.labels, is_reached - _COVERED, len(grove.class_numbers)) > 0


def _are_outdated(grove: Grove, older: Rows, latest: Rows) -> Array:
    """For each class, whether the latest rows should take the place of its older rows.

    They speak for no rows but those that they cover, and only in a choice between classes that come
    side by side. They may be just more examples of some classes, so they speak against an absent
    one only if the experts do worse on them than the prior.
    """
    classes = grove.experts.classes
    n_latest = len(latest.labels)
    is_present = np.bincount(latest.labels, minlength=len(classes.counts)) > 0
    is_rival = classes.are_arriving(n_latest)
    is_rival &= is_present | (classes.absences + RECENT_ROWS < classes.ages[is_present].min())
    ours, by_the_prior = np.nansum(grove.memory.log.losses[: grove.memory.size][-n_latest:], axis=0)
    if ours <= by_the_prior:
        is_rival &= is_present
    return np.asarray(
        is_rival & (np.count_nonzero(is_rival) > 1) & _are_covered(grove, older, latest)
    )


def _wins(losses: Array, incumbent_losses: Array) -> bool:
    """Whether the first losses are lower by a standard error, where both are known.

    Both come from the incumbent's prior: other class frequencies are no reason to forget.
    """
    gains = np.diff(losses - incumbent_losses)[:, 0]
    gains = gains[gains == gains]
    return bool(gains.sum() > np.sqrt(gains @ gains) + _BLEND_OPTIMISM)


def challenge(grove: Grove, start: int) -> Steps[Grove]:
    """Start again from the log's rows from `start` on, if they alone predict the latest better."""
    memory = grove.memory
    known = grove.experts.classes
    latest = memory.logged(start, memory.size, grove.n_rows)
    older = memory.before(start, grove.n_rows)
    is_kept = ~_are_outdated(grove, older, latest)[older.labels]
    patience = min(max(2 * grove.patience, 2 * RECENT_ROWS), _WATCHED)  # each costs a small fit
    defended = grove.replace(next_check=grove.n_rows + patience, patience=patience)
    if is_kept.all():
        return defended
    yield
    kept = older.take(is_kept)
    rows = concatenate([kept, latest])
    classes = Classes.among(rows, len(known.counts))
    classes = classes._replace(ages=known.ages, absences=known.absences)
    n_tested = int(_TESTED_SHARE * len(latest.labels))
    is_held = np.arange(len(rows.labels)) >= len(rows.labels) - n_tested
    experts, evidence = yield from train(task_of(grove, rows, classes), [is_held])
    trials = Trials(
        evidence,
        known.log_prior_among(known.are_rivals),
        rows.labels[is_held],
        rows.weights[is_held],
    )
    incumbent_losses = memory.log.losses[memory.size - n_tested : memory.size]
    if not _wins(trials.losses(experts.blend.weights), incumbent_losses):
        return defended
    log = memory.log.copy(start, memory.size, 0)
    log.losses[:] = np.nan
    if grove.uses_window:  # no held-out row has tested the window
        experts = experts._replace(blend=grove.experts.blend)
    grove = adopt(grove, experts, Memory(kept, True, log, len(log.labels), len(log.labels)))
    next_check = grove.n_rows + RECENT_ROWS
    return grove.replace(n_drifts=grove.n_drifts + 1, next_check=next_check, patience=0, stale=None)
