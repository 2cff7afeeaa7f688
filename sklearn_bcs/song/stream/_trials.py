"""Predicting a stream's rows before they are learned, to weigh the evidence and watch the loss."""

import numpy as np

from ..._core import Array
from .._blend import SOURCES, WINDOW, Trials
from .._experts import Experts
from .._grove import Grove
from ..metric._metric import read_rows

MOST_WAITING = 64  # single rows that are learned together
_MOST_TRIALS = 32  # rows of a batch
_MEMORY = 500  # trials, after which an earlier one counts e times less
_NODES_FOR_A_ROW = 8  # of a tree, that copying the experts may cost for each row that they try


def _with_stale_experts(grove: Grove, delay: int) -> Grove:
    """With a copy of the experts that will be from half to one and a half delays behind."""
    lifetime = max(1.5 * delay, grove.experts.forest.sizes.max() / _NODES_FOR_A_ROW)
    if grove.stale is not None and grove.n_rows - grove.n_stale < lifetime:
        return grove
    return grove.replace(stale=grove.experts.frozen(), n_stale=grove.n_rows)


def _fair_rows(grove: Grove, is_steady: Array, n_skipped: int) -> Array:
    """Some of the log's waiting rows, of a steady class and of no group that was seen before."""
    memory = grove.memory
    log = memory.log
    rows = np.arange(memory.n_learned + n_skipped, memory.size)
    rows = rows[is_steady[log.labels[rows]]]
    if not np.isnan(log.groups[rows]).all():
        seen = np.append(memory.sample.groups, log.groups[: memory.n_learned])
        rows = rows[~np.isin(log.groups[rows], seen)]
    return rows[:: len(rows) // (_MOST_TRIALS + 1) + 1]


def _trials(grove: Grove, experts: Experts, rows: Array) -> Trials:
    log = grove.memory.log
    classes = experts.classes
    cells, points = read_rows(log.values[rows], experts.bins, experts.metric)
    evidence = experts.evidence(
        cells, points, len(SOURCES) if grove.settings.asks_window else WINDOW
    )
    weights = log.weights[rows] / classes.mean_weight
    return Trials(evidence, classes.log_prior_among(classes.are_rivals), log.labels[rows], weights)


def try_waiting_rows(grove: Grove, n_together: int) -> Grove:
    """Log the experts' losses on some waiting rows, and update the blend.

    For the blend, a row is predicted as the user could have: from the rows whose labels had come.
    """
    memory = grove.memory
    log = memory.log
    delay = grove.settings.delay
    experts = grove.experts
    is_steady = experts.classes.are_steady
    rows = _fair_rows(grove, is_steady, 0)
    log.losses[memory.n_learned : memory.size] = np.nan
    # A grove that forgets nothing may be asked about any time, so what comes next is no test.
    if not len(rows) or not grove.settings.may_forget:
        return grove
    trials = _trials(grove, experts, rows)
    log.losses[rows] = trials.losses(experts.blend.weights)

    tested = experts
    if delay > MOST_WAITING:
        grove = _with_stale_experts(grove, delay)
        tested = grove.stale or experts
        is_steady = is_steady & tested.classes.are_steady & ~tested.classes.are_young
        rows = _fair_rows(grove, is_steady, max(grove.n_stale + delay // 2 - grove.n_rows, 0))
        if not len(rows):
            return grove
        trials = _trials(grove, tested, rows)
    if np.count_nonzero(is_steady) < 2:
        return grove
    trials = trials._replace(log_prior=tested.classes.log_prior_among(is_steady))
    if grove.settings.asks_window:
        stops = np.minimum(rows, memory.size - n_together) - delay
        memory.ask_window(log.points[rows], stops, grove.window_prior, trials.evidence)
    blend = experts.blend.loosened(np.exp(-len(rows) / _MEMORY)).updated(trials, 1)
    return grove.replace(experts=experts._replace(blend=blend))
