"""A grove's start, and each later batch."""

import numpy as np

from ..._core import Array, Job, Steps, finished, on_rollback
from ..._tables import Schema
from .._blend import Blend
from .._classes import RECENT_ROWS, Classes
from .._experts import Experts, points_of
from .._grove import Grove
from .._holdout import folds, group_columns, grouped_by
from .._input import n_categories
from .._memory import Memory
from .._rows import Rows, canonical, dense, draw, in_chunks
from .._settings import Settings
from .._training import SMALL_LEAF, Task, train, train_as_published
from ..metric._metric import read_rows
from ..tree._forest import Batch, grow_undoably, merged, within_budget
from ._drift import challenge, suspected_change
from ._refit import is_due, refit
from ._trials import MOST_WAITING, try_waiting_rows

_MOST_FILTERED = 2**18  # rows × columns × classes of a batch that the additive model follows
_MERGE_EVERY = 2**16  # rows; before that, whenever they have doubled


def start_grove(
    schema: Schema, rows: Rows, classes: Classes, settings: Settings, seed: int
) -> Steps[Grove]:
    """A grove of rows, which may be a sample of those that `classes` counts."""
    n_classes = len(classes.counts)
    is_everything = len(rows.labels) == classes.counts.sum()
    rows = canonical(rows, seed)
    if is_everything:  # from here on, a repeated row counts as one with more weight would
        classes = Classes.among(rows, n_classes)
    if (n_used := settings.most_rows(rows.values.shape[1])) < len(rows.labels):
        rows = rows.take(draw(rows.labels, rows.keys, n_used))
    is_guessed = np.isnan(rows.groups).all() and not settings.is_published
    columns = group_columns(rows) if is_guessed else []
    grouped = grouped_by(rows, columns) if columns else rows
    task = Task(grouped, classes, n_categories(schema), settings, (seed,))
    if settings.is_published:
        experts = yield from train_as_published(task, folds(grouped))
    else:
        experts, _ = yield from train(task, folds(grouped))
    return Grove(
        schema=schema,
        time_columns=schema.time_columns,
        class_numbers=np.arange(n_classes),
        log_class_weights=np.zeros(n_classes),
        experts=experts,
        memory=Memory.of(rows, experts.metric.width),
        settings=settings,
        seed=seed,
        n_rows=int(classes.counts.sum()),
        n_fitted=int(classes.counts.sum()),
        group_columns=columns,
    )


def with_classes(grove: Grove, places: Array, n_classes: int) -> Grove:
    """With new classes, where `places` says where the old ones now stand among all, sorted."""
    grove = _go_on_refitting(grove, np.inf)
    numbers = np.full(n_classes, -1)
    numbers[places] = grove.class_numbers
    numbers[numbers < 0] = np.arange(len(places), n_classes)
    return grove.replace(
        class_numbers=numbers,
        log_class_weights=np.pad(grove.log_class_weights, (0, n_classes - len(places))),
        experts=grove.experts.with_classes(n_classes),
        stale=grove.stale and grove.stale.with_classes(n_classes),
    )


def with_schema(grove: Grove, schema: Schema) -> Grove:
    """With new categories, or with values in a column that was empty."""
    if new := [j for j in schema.time_columns if j not in grove.time_columns]:
        grove = _go_on_refitting(grove, np.inf)
        memory = grove.memory.widened(grove.n_columns + 2 * len(new))
        grove = grove.replace(time_columns=grove.time_columns + new, memory=memory)
    return grove.replace(schema=schema)


def with_settings(grove: Grove, settings: Settings) -> Grove:
    """With parameters that the user has changed."""
    grove = _go_on_refitting(grove, np.inf)
    experts = grove.experts
    threshold = settings.merge_threshold or experts.merge_threshold
    budget = settings.budget(experts.metric.width)
    forest = within_budget(experts.forest, budget, experts.classes.counts)
    if threshold < experts.merge_threshold:
        forest = merged(forest, threshold, len(grove.class_numbers))
    voting = experts.voting._replace(min_split=settings.min_split or experts.voting.min_split)
    experts = experts._replace(forest=forest, voting=voting, merge_threshold=threshold)
    is_retimed = settings.label_delay != grove.settings.label_delay or not settings.asks_window
    if grove.uses_window and is_retimed:  # its weights came from trials of another kind
        experts = experts._replace(blend=Blend.before_any_row())
    return grove.replace(settings=settings, experts=experts, stale=None)


def _inserted(grove: Grove, points: Array, labels: Array, weights: Array) -> Grove:
    """With rows counted and in the trees. Each tree takes the same share as of the earlier rows."""
    experts = grove.experts
    settings = grove.settings
    n_new = len(labels)
    classes = experts.classes.extended(labels, weights)
    places = np.arange(1, n_new + 1)
    before = experts.classes.counts[labels]
    stamps = before + (classes.counts[labels] - before) * places / n_new
    batch = Batch.of(points, labels, weights, stamps)
    batch.rows["phase"] = np.sqrt(2) * (grove.n_rows + places) % 1
    batch.rows["high"] = experts.voting.rates[labels]
    if settings.is_published:
        classes = classes._replace(fitted=classes.counts)
    elif classes.is_one_alone(n_new):
        batch.rows["absorb_below"] = SMALL_LEAF
    n_rows = grove.n_rows + n_new
    if n_new > MOST_WAITING:
        order = np.random.default_rng([grove.seed, n_rows]).permutation(n_new)
        batch = Batch(batch.points[order], batch.rows[order])
    forest = grow_undoably(experts.forest, batch, settings.max_children, settings.n_jobs)
    forest = within_budget(forest, settings.budget(experts.metric.width), classes.counts)
    interval = min(2 ** grove.n_rows.bit_length(), _MERGE_EVERY)
    if experts.merge_threshold < 1 and n_rows // interval > grove.n_rows // interval:
        forest = merged(forest, experts.merge_threshold, len(classes.counts))
    return grove.replace(experts=experts._replace(classes=classes, forest=forest), n_rows=n_rows)


def _follow_additive(experts: Experts, cells: Array, labels: Array, weights: Array) -> None:
    """Teach the additive model to tell the steady classes apart, in place."""
    classes = experts.classes
    is_steady = classes.are_steady & ~classes.are_young
    stride = cells.size * len(is_steady) // _MOST_FILTERED + 1
    chosen = np.flatnonzero(is_steady[labels])[::stride]
    if len(chosen):
        weights = weights[chosen] / classes.mean_weight
        log_prior = classes.log_prior_among(is_steady)
        experts.additive.follow(cells[chosen], labels[chosen], weights, log_prior)


def _learn_waiting_rows(grove: Grove, n_together: int) -> Grove:
    """Try them, and then learn them. The last `n_together` came as one batch."""
    memory = grove.memory
    experts = grove.experts
    waiting = slice(memory.n_learned, memory.size)
    values, labels, weights, *_ = (field[waiting] for field in memory.log)
    cells, points = read_rows(values, experts.bins, experts.metric)
    memory.log.points[waiting] = points
    grove = try_waiting_rows(grove, n_together)
    _follow_additive(experts, cells, labels, weights)
    low, high = experts.usual
    known = values[:, : len(low)]
    n_unlike = grove.n_unlike + int(((known < low) | (known > high)).any(axis=1).sum())
    grove = _inserted(grove, points, labels, weights)
    return grove.replace(memory=memory._replace(n_learned=memory.size), n_unlike=n_unlike)


def _renewal(grove: Grove) -> Steps[Grove]:
    """Refit the experts if they have fallen behind, and replace them if the stream has changed."""
    if (start := suspected_change(grove)) is not None:
        grove = yield from challenge(grove, start)
    if is_due(grove):
        grove = yield from refit(grove)
    return _within_bounds(grove)


def _within_bounds(grove: Grove) -> Grove:
    memory = grove.memory.within_bounds(grove.experts.classes.counts, grove.n_rows)
    return grove.replace(memory=memory)


def _go_on_refitting(grove: Grove, n_steps: float) -> Grove:
    """Take the steps of a renewal that is spread over single rows, up to so many in all.

    Those rows wait meanwhile, so the job follows from the grove alone. It is never saved: a model
    that was loaded or interrupted starts it again, and comes to the same result at the same row.
    """
    if grove.refit_schema is None:
        return grove
    memory = grove.memory
    if "job" not in grove.__dict__:
        learned = memory._replace(size=memory.n_learned)
        before = grove.replace(schema=grove.refit_schema, memory=learned, refit_schema=None)
        grove.__dict__["job"] = Job(lambda: _renewal(before))
    job: Job[Grove] = grove.__dict__["job"]
    on_rollback(job.restart)
    if not job.advance(n_steps):
        return grove
    renewed = job.result
    waiting = (field[memory.n_learned : memory.size] for field in memory.log[:4])
    memory = renewed.memory.appended(*waiting)
    grove = renewed.replace(
        schema=grove.schema, log_class_weights=grove.log_class_weights, memory=memory
    )
    _place_in_window(grove, memory.n_learned)
    return grove


def _place_in_window(grove: Grove, start: int) -> None:
    log = grove.memory.log
    own = slice(start, grove.memory.size)
    log.points[own] = read_rows(log.values[own], grove.experts.bins, grove.experts.metric)[1]


def _learn_one(grove: Grove, row: Rows) -> Grove:
    """Single rows wait to be learned together, which takes far less time."""
    memory = grove.memory.appended(dense(row.values), row.labels, row.weights, row.groups)
    grove = grove.replace(memory=memory)
    if grove.uses_window:
        _place_in_window(grove, memory.size - 1)
    n_waiting = memory.size - memory.n_learned
    n_alike = grove.experts.classes.counts.item(row.labels.item())
    if grove.refit_schema is not None:
        may_wait = n_waiting < RECENT_ROWS and n_alike > 0
        grove = _go_on_refitting(grove, n_waiting if may_wait else np.inf)
        if grove.refit_schema is not None:
            return grove
    if n_waiting < MOST_WAITING and n_alike >= 2 * n_waiting:  # it could hardly matter yet
        return grove
    grove = _learn_waiting_rows(grove, 1)
    if not is_due(grove) and suspected_change(grove) is None:
        return _within_bounds(grove)
    if grove.n_rows < RECENT_ROWS:  # too short to be worth spreading
        return finished(_renewal(grove))
    return grove.replace(refit_schema=grove.schema)


def update(grove: Grove, rows: Rows) -> Grove:
    """Learn a batch. By the paper's method, the trees take it and that is all."""
    if grove.settings.is_published:
        points = points_of(rows.values, grove.experts.bins, grove.experts.metric)
        return _inserted(grove, points, rows.labels, rows.weights)
    if len(rows.labels) == 1:
        return _learn_one(grove, rows)
    grove = _go_on_refitting(grove, np.inf)
    start = 0
    for chunk in in_chunks(rows.values):
        own = slice(start, start + len(chunk))
        start = own.stop
        memory = grove.memory.appended(chunk, rows.labels[own], rows.weights[own], rows.groups[own])
        grove = _learn_waiting_rows(grove.replace(memory=memory), len(chunk))
        grove = finished(_renewal(grove))
    return grove
