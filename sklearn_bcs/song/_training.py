"""Learning the experts from rows that are all at hand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core import Array
from ._blend import RECENT, VOTE_ALONE, Blend
from ._experts import Experts, Settings, encode, frequencies
from ._rows import HOLDING_OUT, STAMPS, TREES, Rows, boosts, draw
from .additive._additive import Additive, fit_additive
from .additive._bins import Bins, learn_bins
from .metric._learning import euclidean, learn_metric
from .metric._metric import Metric
from .stream._class_order import SMALL_LEAF
from .tree._forest import Batch, grow, merged, round_if_harmless, within_budget
from .tree._growth import UNBOUNDED
from .tree._nodes import Forest
from .tree._votes import Voting, vote

SPLITS = 2, 5, 12, 30, 80  # the values of `min_split` that are tried
_THRESHOLDS = 0.5, 0.6, 0.7, 0.8, 0.9, 1.0
# A tree's own weights for the coordinates are drawn from these. Powers of two keep products exact
# in float32, which halves an ONNX file.
_STRETCHES = 0.5, 1.0
_DOUBT = 0.4  # of one tree's vote, which follows the class frequencies
_FEWEST_TO_HOLD_OUT = 48
_SMALLEST_HELD_CLASS = 4
_HELD_SHARE = 0.2
_MOST_HELD = 1024
_UNTESTED_WEIGHTS = 0.9, 0.2, 0.0  # for a blend with no rows to test it on
_FIRST_SHARE = 0.25  # of the rows that a tree is first given
_FEWEST_TREE_ROWS = 64
# Where so many rows vote together, more rows in one tree would only be averaged away. The trees
# do that for nothing, because each has other rows.
_ENOUGH_AVERAGING = 12
_LEAST_GROWTH = 1.2  # for another stage to be worth its test
_SWEEPS = 5  # of the additive model; more gain little
_LAST_SWEEPS = 2  # with the held-out rows
_ADDITIVE_CELLS = 2**20  # rows × columns × classes in one sweep
_FEWEST_ADDITIVE_ROWS = 1024
_NEWTON_STEPS = 6
# The most rows of each sample. Wide rows make it smaller, but only so far.
_ROWS_FOR_BINS = 2**14
_ROWS_FOR_THE_METRIC = 2**12
_SAMPLE_CELLS = 2**23
_FEWEST_SAMPLE_ROWS = 512
_BUDGET_AIM = 0.95  # of the budget, since the nodes that more rows will make are only estimated


class Task(NamedTuple):
    """What is known about the rows to learn.

    `totals` and `counts` are each class's weight and rows, among the rows that these stand for.
    A leaf with `absorb_below` rows takes in no more.
    """

    rows: Rows
    totals: Array
    counts: Array
    n_categories: dict[int, int]
    settings: Settings
    seed: tuple[int, ...]
    absorb_below: int = UNBOUNDED


class _Encoded(NamedTuple):
    rows: Rows  # without values
    cells: Array
    points: Array

    def take(self, index: Array) -> "_Encoded":
        return _Encoded(self.rows.take(index), self.cells[index], self.points[index])

    def batch(self, task: Task, low: Array, high: Array) -> Batch:
        """For trees that take each class's rows from one share of them up to another."""
        labels = self.rows.labels
        stamps = self.rows.draws(STAMPS) * task.counts[labels]
        batch = Batch.of(self.points, labels, self.rows.weights, stamps)
        batch.rows["absorb_below"] = task.absorb_below
        batch.rows["phase"] = self.rows.draws(TREES)
        batch.rows["low"] = low[labels]
        batch.rows["high"] = high[labels]
        return batch


def _sample(rows: Rows, candidates: Array, most_rows: int) -> Rows:
    size = min(most_rows, max(_SAMPLE_CELLS // rows.values.shape[1], _FEWEST_SAMPLE_ROWS))
    chosen = draw(rows.labels[candidates], rows.keys[candidates], size)
    return rows.take(candidates[chosen]).dense()


def _additive_size(bins: Bins, n_classes: int) -> int:
    n_moving = n_classes if n_classes > 2 else 1
    return max(_ADDITIVE_CELLS // (len(bins.columns) * n_moving + 1), _FEWEST_ADDITIVE_ROWS)


def learn_columns(task: Task, learned: Array) -> tuple[Bins, Additive, Metric]:
    """The bins, the additive model and the metric, from samples of the rows with these indices."""
    n_classes = len(task.totals)
    bins = learn_bins(_sample(task.rows, learned, _ROWS_FOR_BINS), task.n_categories)
    sample = _sample(task.rows, learned, _additive_size(bins, n_classes))
    cells = bins.locate(sample.values)
    start = Additive.zero(bins, n_classes)
    additive = fit_additive(start, bins, cells, sample.labels, sample.weights, _SWEEPS)
    sample = _sample(task.rows, learned, _ROWS_FOR_THE_METRIC)
    return bins, additive, learn_metric(sample, bins, additive, np.random.default_rng(task.seed))


def random_stretch(task: Task, width: int) -> Array:
    """Each tree's own weights for the coordinates, which make the trees differ."""
    rng = np.random.default_rng([*task.seed, width])
    return rng.choice(np.array(_STRETCHES, np.float32), (task.settings.n_trees, width))


def hold_out(rows: Rows) -> Array:
    """A mask of rows to test on. Rows with equal values fall on the same side."""
    is_held = np.zeros(len(rows.labels), bool)
    if len(is_held) >= _FEWEST_TO_HOLD_OUT:
        counts = np.bincount(rows.labels)
        boost = boosts(counts)
        rates = np.minimum(_MOST_HELD * boost / (counts @ boost), _HELD_SHARE)
        is_held = rows.draws(HOLDING_OUT) < (rates * (counts >= _SMALLEST_HELD_CLASS))[rows.labels]
    return is_held


def _vote_evidence(experts: Experts, held: _Encoded, prior: Array) -> Array:
    evidence = np.zeros((len(held.points), len(prior)))
    vote(experts.forest, experts.voting, held.points, prior, evidence)
    return evidence


def _held_prior(held: _Encoded, n_classes: int) -> Array:
    """Rare classes are held out more often, so evidence is tested against these frequencies."""
    return frequencies(held.rows.class_weights(n_classes) + held.rows.weights.mean() / n_classes)


def best_split(experts: Experts, held: _Encoded, prior: Array) -> int:
    """The first of SPLITS after which the vote predicts held-out rows worse."""
    labels = held.rows.labels
    held_prior = _held_prior(held, len(prior))
    n_tree_rows = experts.forest.nodes["count"][experts.forest.roots].mean()
    best = SPLITS[0]
    least_loss = np.inf
    for split in SPLITS:
        if split > max(n_tree_rows / 4, SPLITS[0]):  # the trees would have hardly a vote to choose
            break
        voting = experts.voting._replace(min_split=split)
        odds = np.exp(_vote_evidence(experts._replace(voting=voting), held, prior)) * held_prior
        loss = held.rows.weights @ np.log(odds.sum(axis=1) / odds[np.arange(len(odds)), labels])
        if loss >= least_loss:
            break
        best = split
        least_loss = loss
    return best


def best_threshold(experts: Experts, held: _Encoded, prior: Array) -> float:
    """The lowest of the merge thresholds that are most accurate on held-out rows."""
    right = []
    for threshold in _THRESHOLDS:
        pruned = experts._replace(forest=merged(experts.forest, threshold, len(prior)))
        votes = _vote_evidence(pruned, held, prior) + np.log(prior)
        right.append(held.rows.weights @ (votes.argmax(axis=1) == held.rows.labels))
    return _THRESHOLDS[np.argmax(right)]


def _encoded(rows: Rows, bins: Bins, metric: Metric) -> _Encoded:
    return _Encoded(rows._replace(values=rows.keys), *encode(rows.values, bins, metric))


def _shares_at_hand(task: Task) -> Array:
    """How much of each class the task's rows hold, beside the class of which they hold the most."""
    held = task.rows.class_weights(len(task.totals))
    shares = np.divide(held, task.totals, out=np.zeros_like(held), where=held > 0)
    return np.where(held > 0, shares / shares.max(), 1)


def _grown(experts: Experts, batch: Batch, task: Task) -> Experts:
    settings = task.settings
    forest = grow(experts.forest, batch, settings.max_children, settings.n_jobs)
    budget = settings.budget(experts.metric.width)
    return experts._replace(forest=within_budget(forest, budget, task.counts))


def _grow_in_stages(
    task: Task, experts: Experts, learned: _Encoded, held: _Encoded
) -> Iterator[tuple[Experts, Array]]:
    """Give each tree more of the rows for as long as that pays and its budget has room.

    Yields the experts, and the share of each class's rows that a tree has taken.
    """
    settings = task.settings
    n_rows = len(learned.points)
    prior = frequencies(task.totals)
    at_hand = _shares_at_hand(task)
    budget = settings.budget(experts.metric.width)
    boost = boosts(np.bincount(task.rows.labels, minlength=len(prior)))
    may_stop_early = settings.may_forget and settings.min_split is None and len(held.points)
    share = max(_FIRST_SHARE, _FEWEST_TREE_ROWS / n_rows) if may_stop_early else 1.0
    share = min(share, budget / 2 / n_rows, 1.0)  # a row makes at most two nodes
    rates = np.zeros(len(prior))
    while True:
        taken = rates
        rates = np.minimum(share * boost, 1)
        experts = _grown(experts, learned.batch(task, taken, rates), task)
        voting = experts.voting._replace(rates=rates * at_hand)
        experts = experts._replace(voting=voting)
        if settings.min_split is None and len(held.points):
            voting = voting._replace(min_split=best_split(experts, held, prior))
            experts = experts._replace(voting=voting)
        yield experts, rates
        growth = _BUDGET_AIM * budget / experts.forest.sizes.max()
        if may_stop_early:
            is_settled = taken.any() and voting.min_split > SPLITS[0]
            growth = min(growth, 1 if is_settled else _ENOUGH_AVERAGING / voting.min_split)
        if share == 1 or (growth < _LEAST_GROWTH and share * growth < 1):
            return
        share = min(share * growth, 1.0)


def _finish(task: Task, experts: Experts, held: _Encoded, rates: Array) -> Experts:
    """Choose the merge threshold on the held-out rows, learn them too, and prune."""
    threshold = task.settings.merge_threshold
    if len(held.points):
        threshold = threshold or best_threshold(experts, held, frequencies(task.totals))
        experts = _grown(experts, held.batch(task, 0 * rates, rates), task)
    threshold = threshold or 1.0
    if threshold < 1:
        experts = experts._replace(forest=merged(experts.forest, threshold, len(rates)))
    return experts._replace(merge_threshold=threshold)


class Trained(NamedTuple):
    """Experts, and their log losses on the held-out rows before they learned those."""

    experts: Experts
    losses: Array


def train(task: Task, is_held: Array | None = None) -> Iterator[Trained]:
    """The default method. Yields after each stage; the last is the result."""
    rows = task.rows
    settings = task.settings
    n_classes = len(task.totals)
    if np.count_nonzero(task.totals) == 1:  # a sorted stream's start, or else it costs only room
        task = task._replace(absorb_below=SMALL_LEAF)
    is_held = hold_out(rows) if is_held is None else is_held
    bins, additive, metric = learn_columns(task, np.flatnonzero(~is_held))
    doubt = _DOUBT / (settings.n_trees + 4)
    experts = Experts(
        bins=bins,
        additive=additive,
        metric=metric,
        forest=Forest.allocate(random_stretch(task, metric.width), 0),
        voting=Voting(settings.min_split or SPLITS[0], True, doubt, np.ones(n_classes)),
        blend=Blend.before_any_row(_UNTESTED_WEIGHTS),
        merge_threshold=1.0,
    )
    encoded = _encoded(rows, bins, metric)
    held = encoded.take(np.flatnonzero(is_held))
    losses = np.empty(0)
    for stage in _grow_in_stages(task, experts, encoded.take(np.flatnonzero(~is_held)), held):
        yield Trained(stage[0], losses)
    experts, rates = stage
    if len(held.points):
        prior = frequencies(task.totals)
        labels = held.rows.labels
        evidence = experts.evidence(held.cells, held.points, prior, RECENT)
        weights = held.rows.weights / held.rows.weights.mean()
        held_prior = np.log(_held_prior(held, n_classes))
        blend, _ = Blend.before_any_row().updated(
            evidence, held_prior, labels, weights, _NEWTON_STEPS
        )
        losses = blend.updated(evidence, np.log(prior), labels, weights, 1)[1]
        chosen = draw(rows.labels, rows.keys, _additive_size(bins, n_classes))
        additive = fit_additive(
            additive,
            bins,
            encoded.cells[chosen],
            rows.labels[chosen],
            rows.weights[chosen],
            _LAST_SWEEPS,
        )
        experts = experts._replace(blend=blend, additive=additive)
    experts = _finish(task, experts, held, rates)
    round_if_harmless(experts.forest)
    yield Trained(experts, losses)


def train_as_published(task: Task) -> Iterator[Trained]:
    """The paper's method: Euclidean distance, every row in every tree, and a plain vote."""
    rows = task.rows
    settings = task.settings
    everything = np.ones(len(task.totals))
    bins = Bins.of(np.full(rows.values.shape[1], np.nan), {}, task.n_categories)
    sample = _sample(rows, np.arange(len(rows.labels)), _ROWS_FOR_THE_METRIC)
    metric = euclidean(sample.values, bins, np.random.default_rng(task.seed))
    experts = Experts(
        bins=bins,
        additive=Additive.zero(bins, len(everything)),
        metric=metric,
        forest=Forest.allocate(np.ones((settings.n_trees, metric.width)), 0),
        voting=Voting(settings.min_split or SPLITS[0], False, 0.0, _shares_at_hand(task)),
        blend=Blend.before_any_row(VOTE_ALONE),
        merge_threshold=1.0,
    )
    is_held = hold_out(rows) & (settings.merge_threshold is None)
    encoded = _encoded(rows, bins, metric)
    learned = encoded.take(np.flatnonzero(~is_held))
    experts = _grown(experts, learned.batch(task, 0 * everything, everything), task)
    yield Trained(experts, np.empty(0))
    held = encoded.take(np.flatnonzero(is_held))
    yield Trained(_finish(task, experts, held, everything), np.empty(0))
