"""Learning the experts from rows that are all at hand.

It goes in short steps, to report progress and to spread a stream's refit over several rows.
"""

from typing import NamedTuple

import numpy as np

from .._core import Array, Steps
from ._blend import VOTE, Blend, Trials
from ._classes import Classes, frequencies
from ._experts import Experts, points_of
from ._rows import STAMPS, TREES, Rows, boosts, dense, draw
from ._settings import Settings
from .additive._additive import Additive, fit_additive
from .additive._bins import Bins, learn_bins
from .additive._pairs import with_pairs
from .metric._learning import euclidean, learn_metric
from .tree._forest import Batch, grow, merged, round_if_harmless, within_budget
from .tree._nodes import Forest
from .tree._votes import Voting, doubt_of

SPLITS = 2, 5, 12, 30, 80  # the values of `min_split` that are tried
_THRESHOLDS = 0.5, 0.6, 0.7, 0.8, 0.9, 1.0
# A tree's own weights for the coordinates are drawn from these. Powers of two keep products exact
# in float32, which halves an ONNX file.
_STRETCHES = 0.5, 1.0
_UNTESTED_WEIGHTS = 0.9, 0.2  # for a blend with no rows to test it on
_FIRST_SHARE = 0.25  # of the rows that a tree is first given
_FEWEST_TREE_ROWS = 64
# Where so many rows vote together, more rows in one tree would only be averaged away. The trees
# do that for nothing, because each has other rows.
_ENOUGH_AVERAGING = 12
_LEAST_GROWTH = 1.2  # for another stage to be worth its test
_BUDGET_AIM = 0.95  # of the budget, since the nodes that more rows will make are only estimated
_SWEEPS = 3, 3, 2  # of the additive model: its columns, then with pairs, then with held-out rows
_ADDITIVE_CELLS = 2**20  # rows × columns × classes in one sweep
_NEWTON_STEPS = 5
# The most rows of each sample. Wide rows make it smaller, but only so far.
_SAMPLE_ROWS = 2**12
_SAMPLE_CELLS = 2**23
_FEWEST_SAMPLE_ROWS = 1024
# A class that comes alone has no rival yet, and on-line pruning would shrink it to one prototype.
# So a leaf with this many of its rows absorbs no more.
SMALL_LEAF = 2


class Task(NamedTuple):
    """Rows to learn, which may be a sample of those that `classes` counts."""

    rows: Rows
    classes: Classes
    n_categories: dict[int, int]
    settings: Settings
    seed: tuple[int, ...]

    def sample(self, among: Array, most_rows: int) -> Rows:
        """Dense rows, from those in a mask."""
        rows = self.rows
        size = min(most_rows, max(_SAMPLE_CELLS // rows.values.shape[1], _FEWEST_SAMPLE_ROWS))
        places = np.flatnonzero(among)
        return rows.take(places[draw(rows.labels[places], rows.keys[places], size)]).dense()

    def batch(self, points: Array, among: Array, low: Array, high: Array) -> Batch:
        """For trees that take each class's rows in a mask, from one share of them up to another."""
        rows = self.rows
        labels = rows.labels[among]
        stamps = rows.draws(STAMPS)[among] * self.classes.counts[labels]
        batch = Batch.of(points[among], labels, rows.weights[among], stamps)
        if self.classes.is_one_alone() and not self.settings.is_published:
            batch.rows["absorb_below"] = SMALL_LEAF
        batch.rows["phase"] = rows.draws(TREES)[among]
        batch.rows["low"] = low[labels]
        batch.rows["high"] = high[labels]
        return batch

    def shares_at_hand(self) -> Array:
        """How much of each class the rows hold, beside the class of which they hold the most."""
        held = self.rows.class_weights(len(self.classes.totals))
        shares = np.divide(held, self.classes.totals, out=np.zeros_like(held), where=held > 0)
        return np.where(held > 0, shares / shares.max(), 1)

    def trials(self, evidence: Array, held: Array) -> Trials:
        """Of held-out rows, against their own frequencies: rare classes are held out more often."""
        labels = self.rows.labels[held]
        weights = self.rows.weights[held] / self.rows.weights[held].mean()
        n_classes = len(self.classes.totals)
        prior = frequencies(np.bincount(labels, weights, n_classes) + self.classes.prior)
        return Trials(evidence, np.log(prior), labels, weights)


def _additive_rows(bins: Bins, n_classes: int) -> int:
    n_moving = n_classes if n_classes > 2 else 1
    return max(_ADDITIVE_CELLS // (len(bins.columns) * n_moving + 1), _FEWEST_SAMPLE_ROWS)


def _learn_columns(task: Task, is_learned: Array) -> Steps[Experts]:
    """The bins, the additive model and the metric, with trees that have no rows yet."""
    settings = task.settings
    n_classes = len(task.classes.totals)
    rng = np.random.default_rng(task.seed)
    bins = learn_bins(task.sample(np.ones_like(is_learned), 2 * _SAMPLE_ROWS), task.n_categories)
    yield
    sample = task.sample(is_learned, _additive_rows(bins, n_classes))
    cells = bins.locate(sample.values)
    additive = fit_additive(Additive.zero(bins, n_classes), bins, cells, sample, _SWEEPS[0])
    yield
    bins, additive = with_pairs(bins, additive, cells, sample)
    if len(bins.pairs):
        yield
        additive = fit_additive(additive, bins, bins.locate(sample.values), sample, _SWEEPS[1])
    yield
    sample = task.sample(is_learned, _SAMPLE_ROWS)
    metric = yield from learn_metric(sample, bins, additive, rng)
    stretch = rng.choice(np.array(_STRETCHES, np.float32), (settings.n_trees, metric.width))
    doubt = doubt_of(settings.n_trees)
    return Experts(
        classes=task.classes._replace(fitted=task.classes.counts),
        bins=bins,
        additive=additive,
        metric=metric,
        forest=Forest.allocate(stretch, 0),
        voting=Voting(settings.min_split or SPLITS[0], True, doubt, np.ones(n_classes)),
        blend=Blend.before_any_row(_UNTESTED_WEIGHTS),
        merge_threshold=1.0,
        usual=bins.usual_range(sample.values, settings.margin),
    )


def _vote_trials(task: Task, experts: Experts, points: Array, is_held: Array) -> Trials:
    evidence = experts.votes(points[is_held])
    return task.trials(evidence[None], is_held)


def _best_split(task: Task, experts: Experts, points: Array, is_held: Array) -> int:
    """The first of SPLITS after which the vote predicts held-out rows worse."""
    n_tree_rows = experts.forest.nodes["count"][experts.forest.roots].mean()
    best = SPLITS[0]
    least_loss = np.inf
    for split in SPLITS:
        if split > max(n_tree_rows / 4, SPLITS[0]):  # the trees would have hardly a vote to choose
            break
        candidate = experts._replace(voting=experts.voting._replace(min_split=split))
        trials = _vote_trials(task, candidate, points, is_held)
        loss = float(trials.weights @ trials.losses(np.ones(1))[:, 0])
        if loss >= least_loss:
            break
        best = split
        least_loss = loss
    return best


def _best_threshold(task: Task, experts: Experts, points: Array, is_held: Array) -> float:
    """The lowest of the merge thresholds that are most accurate on held-out rows."""
    prior = task.classes.prior
    right = []
    for threshold in _THRESHOLDS:
        pruned = experts._replace(forest=merged(experts.forest, threshold, len(prior)))
        trials = _vote_trials(task, pruned, points, is_held)
        winners = (trials.evidence[VOTE] + np.log(prior)).argmax(axis=1)
        right.append(trials.weights @ (winners == trials.labels))
    return _THRESHOLDS[np.argmax(right)]


def _grown(task: Task, experts: Experts, batch: Batch) -> Steps[Experts]:
    settings = task.settings
    forest = yield from grow(experts.forest, batch, settings.max_children, settings.n_jobs)
    budget = settings.budget(experts.metric.width)
    return experts._replace(forest=within_budget(forest, budget, task.classes.counts))


def _grow_in_stages(task: Task, experts: Experts, points: Array, is_held: Array) -> Steps[Experts]:
    """Give each tree more of the rows for as long as that pays and its budget has room."""
    settings = task.settings
    n_rows = np.count_nonzero(~is_held)
    budget = settings.budget(experts.metric.width)
    boost = boosts(np.bincount(task.rows.labels, minlength=len(task.classes.counts)))
    chooses_split = settings.min_split is None and is_held.any()
    may_stop_early = settings.may_forget and chooses_split
    share = max(_FIRST_SHARE, _FEWEST_TREE_ROWS / n_rows) if may_stop_early else 1.0
    share = min(share, budget / 2 / n_rows, 1.0)  # a row makes at most two nodes
    rates = np.zeros(len(boost))
    while True:
        taken = rates
        rates = np.minimum(share * boost, 1)
        experts = yield from _grown(task, experts, task.batch(points, ~is_held, taken, rates))
        voting = experts.voting._replace(rates=rates * task.shares_at_hand())
        experts = experts._replace(voting=voting)
        if chooses_split:
            voting = voting._replace(min_split=_best_split(task, experts, points, is_held))
            experts = experts._replace(voting=voting)
            yield
        growth = _BUDGET_AIM * budget / experts.forest.sizes.max()
        if may_stop_early:
            is_settled = taken.any() and voting.min_split > SPLITS[0]
            growth = min(growth, 1 if is_settled else _ENOUGH_AVERAGING / voting.min_split)
        if share == 1 or (growth < _LEAST_GROWTH and share * growth < 1):
            return experts
        share = min(share * growth, 1.0)


def _fit_without(task: Task, is_held: Array) -> Steps[tuple[Experts, Array, Array]]:
    """Experts that have not learned some rows, every row's point, and the evidence on those."""
    experts = yield from _learn_columns(task, ~is_held)
    points = points_of(task.rows.values, experts.bins, experts.metric, task.settings.n_jobs)
    yield
    experts = yield from _grow_in_stages(task, experts, points, is_held)
    cells = experts.bins.locate(dense(task.rows.values[is_held]))
    return experts, points, experts.evidence(cells, points[is_held])


def _finish(task: Task, experts: Experts, points: Array, is_held: Array) -> Steps[Experts]:
    """Choose the merge threshold on the held-out rows, let the trees learn them too, and prune."""
    threshold = task.settings.merge_threshold
    if is_held.any():
        threshold = threshold or _best_threshold(task, experts, points, is_held)
        rates = experts.voting.rates / task.shares_at_hand()
        experts = yield from _grown(task, experts, task.batch(points, is_held, 0 * rates, rates))
    threshold = threshold or 1.0
    if threshold < 1:
        forest = merged(experts.forest, threshold, len(task.classes.counts))
        experts = experts._replace(forest=forest)
    return experts._replace(merge_threshold=threshold)


def train(task: Task, folds: list[Array]) -> Steps[tuple[Experts, Array]]:
    """The default method: the experts, and their evidence on the first fold before they learned it.

    Each fold is predicted from the other rows, and the blend is fitted to that.
    """
    rows = task.rows
    is_held = folds[0] if folds else np.zeros(len(rows.labels), bool)
    experts, points, on_first_fold = yield from _fit_without(task, is_held)
    evidence = [on_first_fold]
    alike = task._replace(settings=task.settings._replace(min_split=experts.voting.min_split))
    for fold in folds[1:]:
        *_, on_fold = yield from _fit_without(alike, fold)
        evidence.append(on_fold)
    if folds:
        held = np.concatenate([np.flatnonzero(fold) for fold in folds])
        trials = task.trials(np.concatenate(evidence, axis=1), held)
        # A stream's trials are of another kind, so they will start from no more than these weights.
        blend = Blend.before_any_row().updated(trials, _NEWTON_STEPS).loosened(0)
        yield
        n_rows = _additive_rows(experts.bins, len(trials.log_prior))
        sample = task.sample(np.ones_like(is_held), n_rows)
        cells = experts.bins.locate(sample.values)
        additive = fit_additive(experts.additive, experts.bins, cells, sample, _SWEEPS[2])
        experts = experts._replace(blend=blend, additive=additive)
        yield
    experts = yield from _finish(task, experts, points, is_held)
    round_if_harmless(experts.forest)
    return experts, on_first_fold


def train_as_published(task: Task, folds: list[Array]) -> Steps[Experts]:
    """The paper's method: Euclidean distance, every row in every tree, and a plain vote."""
    settings = task.settings
    n_rows, n_columns = task.rows.values.shape
    everything = np.ones(len(task.classes.counts))
    bins = Bins.of(n_columns, {}, task.n_categories)
    sample = task.sample(np.ones(n_rows, bool), _SAMPLE_ROWS)
    metric = euclidean(sample.values, bins, np.random.default_rng(task.seed))
    experts = Experts(
        classes=task.classes,
        bins=bins,
        additive=Additive.zero(bins, len(everything)),
        metric=metric,
        forest=Forest.allocate(np.ones((settings.n_trees, metric.width)), 0),
        voting=Voting(settings.min_split or SPLITS[0], False, 0.0, task.shares_at_hand()),
        blend=Blend.before_any_row((1.0,)),
        merge_threshold=1.0,
        usual=bins.usual_range(sample.values, settings.margin),
    )
    is_held = folds[0] if folds and settings.merge_threshold is None else np.zeros(n_rows, bool)
    points = points_of(task.rows.values, bins, metric, settings.n_jobs)
    batch = task.batch(points, ~is_held, 0 * everything, everything)
    experts = yield from _grown(task, experts, batch)
    yield
    return (yield from _finish(task, experts, points, is_held))
