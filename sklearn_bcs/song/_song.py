"""The SONGClassifier estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import column_or_1d

from .._base import Array, draw_seed, first_best, fit_method, run_tasks
from .._labels import check_same_length, encode_labels, require_target
from .._sklearn import Interval, StrOptions
from .._validation import check_limit, check_numeric
from ._forest import (
    allocate,
    check_size,
    grow,
    grow_tree,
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

MAX_FEATURES = 100_000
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


class SONGClassifier(Predictor):
    """A self-organizing neural grove: a forest of prototype trees that learns incrementally.

    Like a nearest-neighbour model, a fitted grove and its ONNX file contain training rows.

    Parameters
    ----------
    n_estimators : int, default=24
        Number of trees.
    metric : {"learned", "euclidean"}, default="learned"
        "learned" scales, weights and mixes the features to suit the classes, gives each tree its
        own feature weights, and smooths the vote. "euclidean" with ``max_children=None`` is the
        paper's method.
    max_children : int or None, default=8
        The most children of a node. None bounds neither them nor the depth.
    min_samples_split : int or "auto", default="auto"
        A prediction does not descend into a node with fewer rows: they all vote. Larger values
        suit noisy labels. "auto" follows what would have predicted recent rows best, from 2 to
        80; with "euclidean" it is 2, which always reaches a leaf.
    merge_threshold : float or "auto", default=1.0
        Off-line pruning: a node absorbs its leaves if their commonest class has this share of
        the rows. "auto" chooses it on a held-out fifth in :meth:`fit`, and is 1 in a stream.
    max_nodes : int, default=None
        The most nodes of a tree. At the bound, the leaves longest out of use are dropped.
    n_jobs : int, default=None
        Workers that grow trees and predict. Small batches use one.
    random_state : int, RandomState instance or None, default=None
        Fixes the shuffles and the metric.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.
    n_nodes_ : ndarray of shape (n_estimators,)
        Each tree's nodes.
    min_samples_split_ : int
        The value in use.
    merge_threshold_ : float
        The threshold in use.
    n_samples_seen_ : int
        Rows learned so far.
    n_features_in_ : int
        Number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame with string names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_bcs import SONGClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = SONGClassifier(random_state=0).partial_fit(X[:100], y[:100])
    >>> model.partial_fit(X[100:], y[100:]).classes_
    array([0, 1, 2])
    """

    _buffer: Buffer

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "metric": [StrOptions({"learned", "euclidean"})],
        "max_children": [Interval(Integral, 2, None, closed="left"), None],
        "min_samples_split": [
            Interval(Integral, 2, MAX_COUNT, closed="both"),
            StrOptions({"auto"}),
        ],
        "merge_threshold": [Interval(Real, 0.5, 1, closed="both"), StrOptions({"auto"})],
        "max_nodes": [Interval(Integral, 3, None, closed="left"), None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_estimators: int = 24,
        *,
        metric: str = "learned",
        max_children: int | None = 8,
        min_samples_split: int | str = "auto",
        merge_threshold: float | str = 1.0,
        max_nodes: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.metric = metric
        self.max_children = max_children
        self.min_samples_split = min_samples_split
        self.merge_threshold = merge_threshold
        self.max_nodes = max_nodes
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fit_method
    def fit(self, X: Any, y: Any) -> Self:
        """Grow a new grove.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, in any units and any order.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y = self._read(X, y, reset=True)
        self.classes_, labels = encode_labels(y, None)
        self._start(X, labels)
        if self.merge_threshold == "auto" and len(X) >= 25:
            held, rest = np.split(self._rng().permutation(len(X)), [min(len(X) // 5, 10_000)])
            self._grow(X[rest], labels[rest], report=True)
            self.merge_threshold_ = self._validate_threshold(X[held], labels[held])
            X, labels = X[held], labels[held]
        self._grow(X, labels, report=not self.n_samples_seen_)
        self._end_review()
        return self

    @fit_method
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from one more batch, of any size.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.
        y : array-like of shape (n_samples,)
            Class labels. They may be new.
        classes : array-like, default=None
            Labels to list in `classes_` before they are seen. Never needed.

        Returns
        -------
        self
            The updated estimator.
        """
        first = not self.__sklearn_is_fitted__()
        X, y = self._read(X, y, reset=first)
        before: Any = None if first else self.classes_
        known = before
        if classes is not None:
            known, _ = encode_labels(column_or_1d(classes), known, "classes")
        self.classes_, labels = encode_labels(y, known)
        if first:
            self._start(X, labels)
        elif self.classes_ is not before:
            self._renumber(np.searchsorted(self.classes_, before).astype(np.int32))
        review = first or self._remember(X, labels)
        if review and not first and self._metric.warped and self._learn_metric_again(len(X)):
            X, labels = self._buffer[:2]
        self._grow(X, labels, report=first or len(X) > _IN_PLACE_ROWS, in_order=True)
        if review:
            self._end_review()
        return self

    def _read(self, X: Any, y: Any, *, reset: bool) -> tuple[Array, Array]:
        require_target(self, y)
        # NumPy would turn a NaN or a number among text into text.
        mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
        X, y = check_numeric(self, X, reset=reset), np.asarray(y, dtype=object if mixed else None)
        check_limit("columns", X.shape[1], MAX_FEATURES, "Reduce the dimension first.")
        if y.ndim != 1:
            y = column_or_1d(y, warn=True)
        check_same_length(len(X), len(y))
        return X, y

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.n_samples_seen_])

    def _start(self, X: Array, labels: Array) -> None:
        """Set up the metric and trees without nodes."""
        self._seed, self.n_samples_seen_, self._n_waiting = draw_seed(self.random_state), 0, 0
        self.merge_threshold_ = (
            1.0 if self.merge_threshold == "auto" else float(self.merge_threshold)
        )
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
        self._forest = packed([self._forest], spare=64)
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
        if self.merge_threshold_ < 1:
            self._forest = merged(self._forest, self.merge_threshold_, len(self.classes_))
        # Reviews cost as much as the nodes, so they are spaced out in proportion.
        steady = max(16_384, 2 * int(self._forest.totals[:, SIZE].max()))
        self._credit = min(3 * self.n_samples_seen_, steady)
        if self._clock > MAX_COUNT:
            self._forest, self._clock = packed([self._forest]), self._clock // 2
            self._forest.nodes[..., STAMP] //= 2

    def _learn_metric_again(self, n_new: int) -> bool:
        """Move the trees to a new metric; or empty them, and say so, if every row is at hand."""
        old, forest, sample = self._metric, self._forest, self._buffer
        known = self._usual_classes
        self._set_metric(learn(sample.rows, sample.labels, self._rng()), sample)
        if len(sample.labels) == self.n_samples_seen_ + n_new:
            self._empty(forest.stretch)
            return True
        if self._history[ALONE] or (self._usual_classes > known).any():
            self._try_splits_on_buffer()
        elif not is_better(self._metric, old, sample.rows, sample.labels):
            self._metric = old  # trees planted from their leaves lose a little
            return False
        limits = make_limits(self.max_children, self.max_nodes)
        tasks = [(tree, old, self._metric, limits, seed) for tree, seed in self._trees()]
        self._forest = packed(
            list(run_tasks(_replant, tasks, self.n_jobs)), spare=forest.nodes.shape[1]
        )
        return False

    def _try_splits_on_buffer(self) -> None:
        """A sorted stream's own rows cannot show how its classes overlap; a pilot grove can."""
        X, labels, _ = self._buffer
        share, limits = trial_share(0, len(X)), make_limits(self.max_children, self.max_nodes)
        rows = Rows(self._metric.embed(X), describe_rows(labels, 0, self._history, False, share)[0])
        tasks = [(allocate(tree.stretch, 0), rows, limits, seed) for tree, seed in self._trees()]
        trials = sum(votes for _, votes in run_tasks(grow_tree, tasks, self.n_jobs))
        self._weigh_splits(0 * self._losses, np.asarray(trials))

    def _weigh_splits(self, losses: Array, trials: Array) -> None:
        self._losses = add_losses(losses, trials)
        if self.min_samples_split == "auto":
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

    def _grow_copies(self, rows: Rows, limits: Limits, trials: Array, report: bool) -> None:
        tasks, trees = [(tree, rows, limits, seed) for tree, seed in self._trees()], []
        grown = run_tasks(grow_tree, tasks, self.n_jobs if len(rows.facts) > _IN_PLACE_ROWS else 1)
        for tree, votes in self._progress(grown, "tree", len(tasks)) if report else grown:
            trees.append(check_size(tree, len(tasks)))
            trials += votes
        self._forest = packed(trees)

    def _grow_in_place(self, rows: Rows, limits: Limits, trials: Array) -> None:
        forest, n = self._forest, len(rows.facts)
        if not forest.points.flags.owndata:  # such as a memory-mapped file
            forest = packed([forest], spare=4 * n)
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
            state["_forest"], state["_metric"] = tuple(packed([self._forest])), tuple(self._metric)
            state["_buffer"] = tuple(self._buffer)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_forest" in state:
            self._forest, self._metric = Forest(*self._forest), Metric(*self._metric)
            self._buffer = Buffer(*self._buffer)
