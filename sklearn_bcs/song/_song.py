"""The SONGClassifier estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d

from .._base import Array, Estimator, draw_seed, first_best, fit_method, run_tasks
from .._labels import check_same_length, encode_labels, require_target
from .._sklearn import Interval, StrOptions
from .._validation import check_limit, check_numeric
from ._forest import (
    UNBOUNDED,
    allocate,
    check_size,
    grow,
    grow_tree,
    leaves_under,
    merged,
    one_tree,
    packed,
)
from ._metric import Metric, euclidean, learn
from ._stream import Buffer, absorption_limits, count_strange, thin
from ._tree import LABEL, MAX_COUNT, SIZE, STAMP, Forest, Limits, Rows, find_leaves, vote

MAX_FEATURES = 100_000
_STRETCH = 0.45  # deviation of the logarithms of a tree's feature weights
_SMOOTHING = 0.4  # of one tree's vote, shared by all classes
_MAX_DEPTH = 40
_IN_PLACE_ROWS = 2000  # larger batches grow copies of the trees, in parallel
_PREDICTED_AT_ONCE = 2**20  # cells of X
_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def _probabilities(forest: Forest, metric: Metric, X: Array, n_classes: int) -> Array:
    votes = vote(forest.nodes, find_leaves(forest, metric.embed(X)), n_classes, metric.warped)
    doubt = smoothing(forest, metric)
    votes *= (1 - doubt) / votes.sum(axis=1, keepdims=True)
    votes += doubt / n_classes
    return np.asarray(votes)


def smoothing(forest: Forest, metric: Metric) -> float:
    """The probability spread evenly over the classes; the paper's vote has none."""
    return metric.warped * _SMOOTHING / (len(forest.nodes) + 4)


def _replant(
    tree: Forest, old: Metric, new: Metric, limits: Limits, seed: tuple[int, ...]
) -> Forest:
    """Grow a tree again from its own leaves, carried over to a new metric."""
    leaves, _ = leaves_under(tree, 0)
    moved = leaves._replace(points=new.embed(old.restore(leaves.points / tree.stretch)))
    return grow_tree(allocate(tree.stretch, 0), moved, limits, seed)


class SONGClassifier(ClassifierMixin, Estimator):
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
    _last_label: int
    _run: int

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "metric": [StrOptions({"learned", "euclidean"})],
        "max_children": [Interval(Integral, 2, None, closed="left"), None],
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
        merge_threshold: float | str = 1.0,
        max_nodes: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.metric = metric
        self.max_children = max_children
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
        rows = self._rows(X, labels, np.full(len(X), UNBOUNDED, np.int32))
        if self.merge_threshold == "auto" and len(X) >= 25:
            shuffle = self._rng().permutation(len(X))
            held, rest = np.split(shuffle, [min(len(X) // 5, 10_000)])
            self._grow_trees(Rows(*(field[rest] for field in rows)), report=True)
            self.merge_threshold_ = self._validate_threshold(X[held], labels[held])
            self._grow_trees(Rows(*(field[held] for field in rows)))
        else:
            self._grow_trees(rows, report=True)
        self._merge()
        self._count(len(X), reviewed=True)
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
        absorb, self._run = absorption_limits(labels, self._last_label, self._run)
        self._last_label = int(labels[-1])
        if not self._metric.warped:  # the paper prunes without limit
            absorb[:] = UNBOUNDED
        if review and not first and self._metric.warped and self._learn_metric_again(len(X)):
            buffer = self._buffer
            absorb, _ = absorption_limits(buffer.labels, -1, 0)
            self._grow_trees(self._rows(buffer.rows, buffer.labels, absorb, first_stamp=0))
        elif first or len(X) > _IN_PLACE_ROWS:
            self._grow_trees(self._rows(X, labels, absorb), report=True)
        else:
            self._grow_in_place(self._rows(X, labels, absorb))
        if review:
            self._merge()
        self._count(len(X), reviewed=review)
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

    def _limits(self) -> Limits:
        depth = UNBOUNDED if self.max_children is None else _MAX_DEPTH
        return Limits(int(self.max_children or UNBOUNDED), depth, int(self.max_nodes or UNBOUNDED))

    def _start(self, X: Array, labels: Array) -> None:
        """Set up the metric and trees without nodes."""
        self._seed, self.n_samples_seen_, self._clock = draw_seed(self.random_state), 0, 0
        self._last_label, self._run, self._n_waiting = -1, 0, 0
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
        self._forest = allocate(np.exp(learned * _STRETCH * logs.clip(-3, 3)).astype(np.float32), 0)

    def _set_metric(self, metric: Metric, sample: Buffer) -> None:
        low, high = sample.rows.min(axis=0) / 8, sample.rows.max(axis=0) / 8
        with np.errstate(over="ignore"):
            self._usual = 8 * np.array([low - 2 * (high - low), high + 2 * (high - low)])
        self._usual_classes = np.bincount(sample.labels, minlength=len(self.classes_)) >= 8
        self._metric = metric

    def _renumber(self, codes: Array) -> None:
        """Make room for new classes, on a copy, so that a failure leaves the old trees right."""
        self._forest = packed([self._forest], spare=64)
        labels = self._forest.nodes[..., LABEL]
        labels[labels >= 0] = codes[labels[labels >= 0]]
        self._buffer = self._buffer._replace(labels=codes[self._buffer.labels])
        self._waiting = [(X, codes[labels]) for X, labels in self._waiting]
        self._usual_classes = np.isin(np.arange(len(self.classes_)), codes[self._usual_classes])
        self._last_label = int(codes[self._last_label]) if self._run else -1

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

    def _count(self, n: int, *, reviewed: bool) -> None:
        self.n_samples_seen_, self._clock = self.n_samples_seen_ + n, self._clock + n
        if reviewed:
            # Reviews cost as much as the nodes, so they are spaced out in proportion.
            steady = max(16_384, 2 * int(self._forest.totals[:, SIZE].max()))
            self._credit = min(3 * self.n_samples_seen_, steady)
        else:
            self._credit -= n
        if self._clock > MAX_COUNT:
            self._forest, self._clock = packed([self._forest]), self._clock // 2
            self._forest.nodes[..., STAMP] //= 2

    def _learn_metric_again(self, n_new: int) -> bool:
        """Move the trees to a new metric; or empty them, and say so, if every row is at hand."""
        old, forest, sample = self._metric, self._forest, self._buffer
        self._set_metric(learn(sample.rows, sample.labels, self._rng()), sample)
        if len(sample.labels) == self.n_samples_seen_ + n_new:
            self._forest = allocate(forest.stretch, 0)
            return True
        tasks = [(tree, old, self._metric, self._limits(), seed) for tree, seed in self._trees()]
        self._forest = packed(list(run_tasks(_replant, tasks, self.n_jobs)), spare=4 * n_new)
        return False

    def _trees(self) -> list[tuple[Forest, tuple[int, ...]]]:
        seed = self._seed, self.n_samples_seen_
        return [(one_tree(self._forest, t), (*seed, t + 1)) for t in range(len(self._forest.nodes))]

    def _rows(self, X: Array, labels: Array, absorb: Array, first_stamp: int | None = None) -> Rows:
        start = self._clock if first_stamp is None else first_stamp
        stamps = np.arange(start, start + len(X), dtype=np.int32)
        return Rows(self._metric.embed(X), labels, np.ones(len(X), np.int32), stamps, absorb)

    def _grow_trees(self, rows: Rows, *, report: bool = False) -> None:
        tasks = [(tree, rows, self._limits(), seed) for tree, seed in self._trees()]
        trees = run_tasks(grow_tree, tasks, self.n_jobs if len(rows.labels) > _IN_PLACE_ROWS else 1)
        trees = (check_size(tree, len(tasks)) for tree in trees)
        self._forest = packed(list(self._progress(trees, "tree", len(tasks)) if report else trees))

    def _grow_in_place(self, rows: Rows) -> None:
        forest, n = self._forest, len(rows.labels)
        if not forest.points.flags.owndata:  # such as a memory-mapped file
            forest = packed([forest], spare=4 * n)
        orders = np.zeros((len(forest.nodes), n), np.int64)
        if n > 1:
            orders += np.arange(n)
            self._rng().permuted(orders, axis=1, out=orders)
        self._forest = grow(forest, rows, orders, self._limits())

    def _merge(self) -> None:
        if self.merge_threshold_ < 1:
            self._forest = merged(self._forest, self.merge_threshold_, len(self.classes_))

    def _validate_threshold(self, X: Array, labels: Array) -> float:
        """The lowest of the thresholds that are most accurate on held-out rows."""
        n_classes = len(self.classes_)
        forests = (merged(self._forest, threshold, n_classes) for threshold in _THRESHOLDS)
        votes = (_probabilities(forest, self._metric, X, n_classes) for forest in forests)
        return _THRESHOLDS[np.argmax([(first_best(v) == labels).sum() for v in votes])]

    @property
    def n_nodes_(self) -> Array:
        """Each tree's nodes."""
        self._check_fitted()
        return np.array(self._forest.totals[:, SIZE])

    def predict_proba(self, X: Any) -> Array:
        """Compute class probabilities from the trees' votes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        X = check_numeric(self, X, reset=False)
        model, n_classes = (self._forest, self._metric), len(self.classes_)
        if len(X) < 512:
            return _probabilities(*model, X, n_classes)
        n_parts = min(max(effective_n_jobs(self.n_jobs), X.size // _PREDICTED_AT_ONCE), len(X))
        tasks = [(*model, part, n_classes) for part in np.array_split(X, n_parts)]
        return np.concatenate(list(run_tasks(_probabilities, tasks, self.n_jobs)))

    def predict(self, X: Any) -> Array:
        """Find each row's likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels.
        """
        best = first_best(self.predict_proba(X))
        return np.asarray(self.classes_[best])

    def apply(self, X: Any) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to look up.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators)
            Node numbers, breadth first and below `n_nodes_`. Further learning changes them.
        """
        X = check_numeric(self, X, reset=False)
        return np.asarray(find_leaves(packed([self._forest]), self._metric.embed(X)).T)

    def prototypes(self, X: Any) -> Array:
        """Find the stored points that decide each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to look up.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators, n_features)
            The leaf reached in each tree, in the data's units: a training row, or the mean in
            the trees' space of several with one class.
        """
        X, forest = check_numeric(self, X, reset=False), self._forest
        leaves = find_leaves(forest, self._metric.embed(X)).T
        return self._metric.restore(
            forest.points[np.arange(len(forest.nodes)), leaves] / forest.stretch
        )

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
