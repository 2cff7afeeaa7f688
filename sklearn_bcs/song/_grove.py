"""How a grove learns: its start, its batches, and the reviews of its settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core import Array, draw_seed, first_best, run_tasks
from ._forest import (
    allocate,
    grow,
    grow_tree,
    joined,
    leaves_under,
    make_limits,
    merged,
    no_votes,
    one_tree,
    packed,
)
from ._growth import Limits, Rows
from ._metric import Metric, euclidean, is_better, learn
from ._predictor import Predictor, vote
from ._stream import (
    ALONE,
    LAST,
    SEEN,
    Buffer,
    add_losses,
    best_split,
    count_strange,
    describe_rows,
    thin,
    trial_share,
)
from ._tree import LABEL, MAX_COUNT, SIZE, STAMP, Forest
from ._votes import SPLITS

_STRETCH = 0.45  # deviation of the logarithms of a tree's feature weights
_IN_PLACE_ROWS = 2000  # larger batches grow copies of the trees, in parallel
_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def _replant(
    tree: Forest, old: Metric, new: Metric, limits: Limits, seed: tuple[int, ...]
) -> Forest:
    """Grow a tree again from its own leaves, carried over to a new metric."""
    leaves, _ = leaves_under(tree, 0)
    moved = leaves._replace(points=new.embed(old.restore(leaves.points / tree.stretch)))
    return grow_tree(allocate(tree.stretch, 0), moved, limits, seed)[0]


class Grove(Predictor):
    """The learning half of SONGClassifier, on validated rows and coded labels."""

    n_estimators: int
    metric: str
    max_children: int | None
    min_samples_split: int | str
    merge_threshold: float | str
    max_nodes: int | None
    random_state: Any
    _buffer: Buffer

    def _fit(self, X: Array, labels: Array) -> None:
        self._start(X, labels)
        if self.merge_threshold == "auto" and len(X) >= 25:
            held, rest = np.split(self._rng().permutation(len(X)), [min(len(X) // 5, 10_000)])
            self._grow(X[rest], labels[rest], report=True)
            self.merge_threshold_ = self._validate_threshold(X[held], labels[held])
            X, labels = X[held], labels[held]
        self._grow(X, labels, report=not self.n_samples_seen_)
        self._end_review()

    def _update(self, X: Array, labels: Array, before: Array | None) -> None:
        """Learn a batch of a stream. `before` is the classes as they were, or None at its start."""
        if before is None:
            self._start(X, labels)
            self._grow(X, labels, report=True, in_order=True)
            self._end_review()
            return
        if self.classes_ is not before:
            self._renumber(np.searchsorted(self.classes_, before).astype(np.int32))
        review = self._remember(X, labels)
        if review and self._metric.warped and self._learn_metric_again(len(X)):
            X, labels = self._buffer[:2]
        self._grow(X, labels, report=len(X) > _IN_PLACE_ROWS, in_order=True)
        if review:
            self._end_review()

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.n_samples_seen_])

    def _start(self, X: Array, labels: Array) -> None:
        """Set up the metric and trees without nodes."""
        self._seed, self.n_samples_seen_, self._n_waiting = draw_seed(self.random_state), 0, 0
        self.merge_threshold_ = 1.0
        rng, learned = self._rng(), self.metric == "learned"
        sample = thin(None, [(X, labels)], len(X), rng)
        self._set_metric(
            learn(sample.rows, sample.labels, rng) if learned else euclidean(sample.rows), sample
        )
        self._buffer = sample if learned else Buffer(*(part[:0].copy() for part in sample))
        self._waiting: list[tuple[Array, Array]] = []
        logs = rng.normal(size=(self.n_estimators, self._metric.embed(X[:1]).shape[1]))
        self._empty(np.exp(learned * _STRETCH * logs.clip(-3, 3)).astype(np.float32))

    def _empty(self, stretch: Array) -> None:
        self._forest, self.n_samples_seen_, self._clock = allocate(stretch, 0), 0, 0
        self._history = np.zeros(SEEN + len(self.classes_), np.int64)
        self._losses, self.min_samples_split_, self._credit = np.zeros(len(SPLITS)), SPLITS[0], 0

    def _set_metric(self, metric: Metric, sample: Buffer) -> None:
        low, high = sample.rows.min(axis=0) / 8, sample.rows.max(axis=0) / 8
        with np.errstate(over="ignore"):
            self._usual = 8 * np.array([low - 2 * (high - low), high + 2 * (high - low)])
        sizes = np.bincount(sample.labels, minlength=len(self.classes_))
        self._usual_classes = sizes >= max(sizes.mean() / 4, 8)
        self._metric = metric

    def _renumber(self, codes: Array) -> None:
        """Make room for new classes, on a copy, so that a failure leaves the old trees right."""
        self._forest = packed(self._forest, spare=64)
        labels = self._forest.nodes[..., LABEL]
        labels[labels >= 0] = codes[labels[labels >= 0]]
        self._buffer = self._buffer._replace(labels=codes[self._buffer.labels])
        self._waiting = [(X, codes[labels]) for X, labels in self._waiting]
        self._usual_classes = np.isin(np.arange(len(self.classes_)), codes[self._usual_classes])
        old, self._history = self._history, np.zeros(SEEN + len(self.classes_), np.int64)
        self._history[:SEEN], self._history[SEEN + codes] = old[:SEEN], old[SEEN:]
        self._history[LAST] = codes[old[LAST]]

    def _remember(self, X: Array, labels: Array) -> bool:
        """Add a batch to the buffer; whether the metric and the merging are due for review."""
        if self._metric.warped:
            X = X.copy()
            self._waiting, self._n_waiting = [*self._waiting, (X, labels)], self._n_waiting + len(X)
            # A row of a new class or far outside the known range brings the review closer.
            self._credit -= 8 * count_strange(X, labels, self._usual, self._usual_classes)
            if len(self._waiting) > 500 or self._n_waiting > 2048 or self._credit <= len(X):
                self._buffer = thin(
                    self._buffer, self._waiting, self.n_samples_seen_ + len(X), self._rng()
                )
                self._waiting, self._n_waiting = [], 0
        return self._credit <= len(X)

    def _end_review(self) -> None:
        if self.merge_threshold != "auto":
            self.merge_threshold_ = float(self.merge_threshold)
        if self.merge_threshold_ < 1:
            self._forest = merged(self._forest, self.merge_threshold_, len(self.classes_))
        # Reviews cost as much as the nodes, so they are spaced out in proportion.
        steady = max(16_384, 2 * int(self._forest.totals[:, SIZE].max()))
        self._credit = min(3 * self.n_samples_seen_, steady)
        if self._clock > MAX_COUNT:
            self._forest, self._clock = packed(self._forest), self._clock // 2
            self._forest.nodes[..., STAMP] //= 2

    def _learn_metric_again(self, n_new: int) -> bool:
        """Move the trees to a new metric; or empty them, and say so, if every row is at hand."""
        old, forest, sample = self._metric, self._forest, self._buffer
        known = self._usual_classes
        self._set_metric(learn(sample.rows, sample.labels, self._rng()), sample)
        if len(sample.labels) == self.n_samples_seen_ + n_new:
            self._empty(forest.stretch)
            return True
        by_class = self._history[ALONE] or (self._usual_classes > known).any()
        if not by_class and not is_better(self._metric, old, sample.rows, sample.labels):
            self._metric = old  # trees planted from their leaves lose a little
            return False
        limits = make_limits(self.max_children, self.max_nodes)
        if by_class and self.min_samples_split == "auto":
            self._try_splits_on_buffer(limits)
        tasks = [(tree, old, self._metric, limits, seed) for tree, seed in self._trees()]
        self._forest = joined(run_tasks(_replant, tasks, self.n_jobs), forest.stretch)
        return False

    def _try_splits_on_buffer(self, limits: Limits) -> None:
        """A sorted stream's own rows cannot show how its classes overlap; a pilot grove can."""
        X, labels, _ = self._buffer
        facts, *_ = describe_rows(labels, 0, self._history, False, trial_share(0, len(X)))
        rows = Rows(self._metric.embed(X), facts)
        tasks = [(allocate(tree.stretch, 0), rows, limits, seed) for tree, seed in self._trees()]
        trials = sum(votes for _, votes in run_tasks(grow_tree, tasks, self.n_jobs))
        self._weigh_splits(0 * self._losses, np.asarray(trials))

    def _weigh_splits(self, losses: Array, trials: Array) -> None:
        self._losses = add_losses(losses, trials)
        self.min_samples_split_ = best_split(self._losses, self.n_samples_seen_)

    def _trees(self) -> list[tuple[Forest, tuple[int, ...]]]:
        seed = self._seed, self.n_samples_seen_
        return [(one_tree(self._forest, t), (*seed, t + 1)) for t in range(len(self._forest.nodes))]

    def _grow(self, X: Array, labels: Array, *, report: bool, in_order: bool = False) -> None:
        """Insert rows, which are `in_order` if they are a part of a stream."""
        n, learned = len(X), self._metric.warped  # the paper has no guard and no trials
        chooses = learned and self.min_samples_split == "auto" and not self._history[ALONE]
        share = trial_share(self.n_samples_seen_, n) if chooses else 0.0
        facts, self._history, n_trials = describe_rows(
            labels, self._clock, self._history, learned and in_order, share
        )
        rows, trials = Rows(self._metric.embed(X), facts), no_votes(n_trials)
        limits = make_limits(self.max_children, self.max_nodes)
        if report or n > _IN_PLACE_ROWS:
            self._grow_copies(rows, limits, trials, report)
        else:
            self._grow_in_place(rows, limits, trials)
        self.n_samples_seen_, self._clock = self.n_samples_seen_ + n, self._clock + n
        self._credit -= n
        if n_trials:
            self._weigh_splits(self._losses, trials)
        elif self.min_samples_split != "auto":
            self.min_samples_split_ = int(self.min_samples_split)
        elif not learned:
            self.min_samples_split_ = SPLITS[0]

    def _grow_copies(self, rows: Rows, limits: Limits, trials: Array, report: bool) -> None:
        tasks = [(tree, rows, limits, seed) for tree, seed in self._trees()]
        grown = run_tasks(grow_tree, tasks, self.n_jobs if len(rows.facts) > _IN_PLACE_ROWS else 1)

        def trees() -> Iterator[Forest]:
            for tree, votes in self._progress(grown, "tree", len(tasks)) if report else grown:
                np.add(trials, votes, out=trials)
                yield tree

        self._forest = joined(trees(), self._forest.stretch)

    def _grow_in_place(self, rows: Rows, limits: Limits, trials: Array) -> None:
        forest, n = self._forest, len(rows.facts)
        if not forest.points.flags.owndata:  # such as a memory-mapped file
            forest = packed(forest, spare=4 * n)
        orders = np.zeros((len(forest.nodes), n), np.int64)
        if n > 1:
            orders += np.arange(n)
            self._rng().permuted(orders, axis=1, out=orders)
        self._forest = grow(forest, rows, orders, limits, trials)

    def _validate_threshold(self, X: Array, labels: Array) -> float:
        """The lowest of the thresholds that are most accurate on held-out rows."""
        n_classes = len(self.classes_)
        forests = (merged(self._forest, threshold, n_classes) for threshold in _THRESHOLDS)
        votes = (vote(f, self._metric, self.min_samples_split_, n_classes, X) for f in forests)
        return _THRESHOLDS[np.argmax([(first_best(v) == labels).sum() for v in votes])]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_forest" in state:  # as plain tuples: a saved model names no class but this one
            state["_forest"], state["_metric"] = tuple(packed(self._forest)), tuple(self._metric)
            state["_buffer"] = tuple(self._buffer)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_forest" in state:
            self._forest, self._metric = Forest(*self._forest), Metric(*self._metric)
            self._buffer = Buffer(*self._buffer)
