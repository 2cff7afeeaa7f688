"""A grove's start, and each later batch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._core import Array
from ..._tables import Schema
from .._experts import Experts, Settings, encode, frequencies
from .._grove import Grove, Tally
from .._input import n_categories
from .._rows import Rows, canonical, draw, in_chunks
from .._training import Task, Trained
from ..metric._metric import read_rows
from ..tree._forest import GOLDEN, Batch, grow_undoably, merged, within_budget
from ._class_order import Runs
from ._drift import Watch
from ._memory import Memory
from ._refit import basis_of, follow_drift, is_due, review
from ._window import ask_window

# Single rows wait to be learned together, which takes far less time. The window sees them at once.
_MOST_WAITING = 64
_ROWS_FOR_ONE_WAITING = 2
_MOST_TRIALS = 32  # rows of a batch that are predicted before they are learned
_STEADY_MEMORY = 4000  # trials, for the blend of the experts
_MOST_FILTERED = 2**18  # rows × columns × classes of a batch that the additive model follows
_MERGE_EVERY = 2**16  # rows; before that, whenever they have doubled


def start_grove(
    schema: Schema,
    rows: Rows,
    tally: Tally,
    settings: Settings,
    seed: int,
    learn: Callable[[Task], Iterator[Trained]],
) -> Grove:
    """A grove of rows, which may be a sample of those in `tally`. `learn` is the method."""
    n_classes = len(tally.counts)
    is_everything = len(rows.labels) == tally.counts.sum()
    rows = canonical(rows, seed)
    # From here on, a repeated row counts as one with more weight would.
    counts = np.bincount(rows.labels, minlength=n_classes) if is_everything else tally.counts
    totals = rows.class_weights(n_classes) if is_everything else tally.totals
    if (n_used := settings.most_rows(rows.values.shape[1])) < len(rows.labels):
        rows = rows.take(draw(rows.labels, rows.keys, n_used))
    for trained in learn(Task(rows, totals, counts, n_categories(schema), settings, (seed,))):
        experts = trained.experts
    memory = Memory.of(rows, len(experts.bins.columns), experts.metric.width)
    return Grove(
        schema=schema,
        class_numbers=np.arange(n_classes),
        log_class_weights=np.zeros(n_classes),
        experts=experts,
        tally=Tally(counts, totals, frequencies(totals)),
        basis=basis_of(memory.sample, experts, counts, int(counts.sum())),
        memory=memory,
        runs=Runs.shuffled(counts),
        watch=Watch.beside(experts.blend),
        settings=settings,
        seed=seed,
    )


def with_classes(grove: Grove, places: Array, n_classes: int) -> Grove:
    """With new classes, where `places` says where the old ones now stand among all, sorted."""
    extra = 0, n_classes - len(places)
    numbers = np.full(n_classes, -1)
    numbers[places] = grove.class_numbers
    numbers[numbers < 0] = np.arange(len(places), n_classes)
    totals = np.pad(grove.tally.totals, extra)
    return grove.replace(
        class_numbers=numbers,
        log_class_weights=np.pad(grove.log_class_weights, extra),
        experts=grove.experts.with_classes(n_classes),
        tally=Tally(np.pad(grove.tally.counts, extra), totals, frequencies(totals)),
        basis=grove.basis._replace(counts=np.pad(grove.basis.counts, extra)),
        runs=grove.runs.with_classes(n_classes),
    )


def with_settings(grove: Grove, settings: Settings) -> Grove:
    """With parameters that the user has changed."""
    experts = grove.experts
    threshold = settings.merge_threshold or experts.merge_threshold
    forest = within_budget(experts.forest, settings.budget(experts.metric.width), grove.runs.counts)
    if threshold < experts.merge_threshold:
        forest = merged(forest, threshold, len(grove.class_numbers))
    voting = experts.voting._replace(min_split=settings.min_split or experts.voting.min_split)
    experts = experts._replace(forest=forest, voting=voting, merge_threshold=threshold)
    return grove.replace(settings=settings, experts=experts)


def _tallied(tally: Tally, labels: Array, weights: Array) -> Tally:
    n_classes = len(tally.counts)
    totals = tally.totals + np.bincount(labels, weights, n_classes)
    return Tally(
        tally.counts + np.bincount(labels, minlength=n_classes), totals, frequencies(totals)
    )


def _batch(grove: Grove, points: Array, labels: Array, weights: Array, stamps: Array) -> Batch:
    """Rows of which each tree takes the same share as it did of the earlier ones."""
    batch = Batch.of(points, labels, weights, stamps)
    batch.rows["phase"] = (np.sqrt(2) * stamps + GOLDEN * labels) % 1
    batch.rows["high"] = grove.experts.voting.rates[labels]
    return batch


def _inserted(grove: Grove, batch: Batch) -> Experts:
    """The experts with a batch in their trees. The grove has counted its rows already."""
    experts = grove.experts
    n_new = len(batch.rows)
    n_rows = grove.n_rows
    if n_new > _MOST_WAITING:
        order = np.random.default_rng([grove.seed, n_rows]).permutation(n_new)
        batch = Batch(batch.points[order], batch.rows[order])
    forest = grow_undoably(
        experts.forest, batch, grove.settings.max_children, grove.settings.n_jobs
    )
    forest = within_budget(forest, grove.settings.budget(experts.metric.width), grove.runs.counts)
    interval = min(2 ** int(n_rows - n_new).bit_length(), _MERGE_EVERY)
    if experts.merge_threshold < 1 and n_rows // interval > (n_rows - n_new) // interval:
        forest = merged(forest, experts.merge_threshold, len(grove.class_numbers))
    return experts._replace(forest=forest)


def update_as_published(grove: Grove, values: Any, labels: Array, weights: Array) -> Grove:
    """Learn a batch by the paper's method: every tree takes every row, and that is all."""
    _, points = encode(values, grove.experts.bins, grove.experts.metric)
    runs, stamps, _ = grove.runs.extended(labels)
    tally = _tallied(grove.tally, labels, weights)
    grove = grove.replace(runs=runs, tally=tally, basis=grove.basis._replace(counts=tally.counts))
    return grove.replace(experts=_inserted(grove, _batch(grove, points, labels, weights, stamps)))


def _try_waiting_rows(grove: Grove, unit: float) -> Grove:
    """Predict some of the waiting rows as the user could have, and weigh the sources by that."""
    memory = grove.memory
    log = memory.log
    stride = -(-(memory.size - memory.n_learned) // _MOST_TRIALS)
    tried = np.arange(memory.n_learned, memory.size, stride)
    points = log.points[tried]
    prior = grove.tally.prior
    evidence = grove.experts.evidence(
        log.cells[tried], points, prior, len(grove.watch.blend.weights)
    )
    ask_window(memory.window, points, np.maximum(tried - log.ranks[tried], 0), prior, evidence)
    trials = evidence, np.log(prior), log.labels[tried], log.weights[tried] / unit
    blend = grove.experts.blend.loosened(np.exp(-len(tried) / _STEADY_MEMORY))
    blend, losses = blend.updated(*trials, 1)
    log.losses[tried] = losses
    return grove.replace(
        experts=grove.experts._replace(blend=blend), watch=grove.watch.tried(*trials, losses)
    )


def _read_log(grove: Grove, rows: slice) -> None:
    log = grove.memory.log
    experts = grove.experts
    log.cells[rows], log.points[rows] = read_rows(log.values[rows], experts.bins, experts.metric)


def _may_wait(grove: Grove, label: int) -> bool:
    """Whether the last row stands behind so many of its class that it could hardly matter."""
    n_waiting = grove.memory.size - grove.memory.n_learned
    n_alike = grove.tally.counts.item(label)
    return bool(n_waiting < _MOST_WAITING and n_alike >= _ROWS_FOR_ONE_WAITING * n_waiting)


def _learn_waiting_rows(grove: Grove) -> Grove:
    memory = grove.memory
    log = memory.log
    waiting = slice(memory.n_learned, memory.size)
    _read_log(grove, waiting)
    labels = log.labels[waiting]
    weights = log.weights[waiting]
    runs, stamps, absorb_below = grove.runs.extended(labels)
    tally = _tallied(grove.tally, labels, weights)
    unit = tally.totals.sum() / tally.counts.sum()
    is_mixed = not runs.is_sorted
    log.losses[waiting] = np.nan
    if is_mixed:
        grove = _try_waiting_rows(grove, unit)
    basis = grove.basis
    is_unlike = (log.values[waiting] < basis.low) | (log.values[waiting] > basis.high)
    basis = basis._replace(n_unlike=basis.n_unlike + int(np.count_nonzero(is_unlike.any(axis=1))))
    grove = grove.replace(
        runs=runs, tally=tally, basis=basis, memory=memory._replace(n_learned=memory.size)
    )

    needs_review = is_due(grove)
    if not (needs_review and memory.is_complete):  # such a review starts from nothing
        batch = _batch(grove, log.points[waiting], labels, weights, stamps)
        batch.rows["absorb_below"] = absorb_below
        grove = grove.replace(experts=_inserted(grove, batch))
    if needs_review:
        grove = review(grove)
    elif is_mixed:
        cells = log.cells[waiting]
        stride = cells.size * len(tally.prior) // _MOST_FILTERED + 1
        cells, labels = (np.ascontiguousarray(field[::stride]) for field in (cells, labels))
        grove.experts.additive.follow(cells, labels, weights[::stride] / unit, np.log(tally.prior))
    if is_mixed and grove.settings.may_forget:
        grove = follow_drift(grove)
    return grove.replace(memory=grove.memory.within_bounds(grove.tally.counts, grove.n_rows))


def update(grove: Grove, values: Any, labels: Array, weights: Array) -> Grove:
    """Learn a batch by the default method."""
    start = 0
    for chunk in in_chunks(values):
        own = slice(start, start + len(chunk))
        start = own.stop
        memory = grove.memory.appended(chunk, labels[own], weights[own])
        grove = grove.replace(memory=memory)
        if len(chunk) > 1 or not _may_wait(grove, labels.item(own.start)):
            grove = _learn_waiting_rows(grove)
        elif grove.uses_window:
            _read_log(grove, slice(memory.size - 1, memory.size))
    return grove
