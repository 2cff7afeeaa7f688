"""The SONGClassifier estimator."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d

from .._core import Array, Estimator, draw_seed, first_best, fit_method, run_tasks
from .._core.sklearn_private import Interval, StrOptions
from .._tables import Schema, encode_labels, read_features, read_labels, read_weights
from . import _inspection
from . import _migration as _format1
from ._grove import Grove, Tally
from ._input import declare, learn_values, log_class_weights, read_values, width_for, with_weight
from ._methods import METHODS, settings_of
from ._rows import Rows, dense
from ._training import Task, Trained
from .stream._refit import tally_of
from .stream._update import start_grove, with_classes, with_settings
from .tree._nodes import MAX_COUNT

_CELLS_AT_ONCE = 2**19  # columns and classes of the rows that one task predicts
_FEWEST_ROWS_TO_SHARE = 512  # among workers


def _probabilities(grove: Grove, values: Any) -> Array:
    return grove.probabilities(dense(values))


class SONGClassifier(ClassifierMixin, Estimator):
    """A self-organizing neural grove: a forest of prototype trees that learns incrementally.

    It takes raw tables, with text and missing values, and follows a stream that drifts. Like a
    nearest-neighbour model, a fitted grove and its ONNX file contain training rows.

    Parameters
    ----------
    n_estimators : int, default=24
        Number of trees.
    metric : {"learned", "euclidean"}, default="learned"
        "learned" scales, weights and mixes the features to suit the classes, and blends the
        trees' vote with an additive model and, under drift, with the latest rows. "euclidean"
        is a plain vote on the data's own distances; with ``max_children=None`` it is the paper's
        method.
    max_children : int or None, default=8
        The most children of a node. None bounds neither them nor the depth.
    min_samples_split : int or "auto", default="auto"
        A prediction does not descend into a node with fewer rows: they all vote. "auto" chooses
        from 2 to 80 on held-out rows, and where labels are noisy gives each tree only a share of
        the rows. With "euclidean" it is 2, which always reaches a leaf.
    merge_threshold : float or "auto", default=1.0
        Off-line pruning: a node absorbs its leaves if their commonest class has this share of
        the rows. "auto" chooses it on held-out rows.
    max_nodes : int, "auto" or None, default="auto"
        The most nodes of a tree. At the bound, the leaves longest out of use are dropped. "auto"
        is 32,768, down to 8,192 for wide rows, and with "euclidean" no bound. None is unbounded
        and forgets nothing, so it does not follow drift.
    class_weight : dict, "balanced" or None, default=None
        A factor for each class's odds, as if its rows had that much more weight. "balanced" makes
        the classes weigh the same, in a stream too.
    categorical_features : "auto" or list, default="auto"
        Columns of numbers to read as categories: by name, by position or as a mask. Text and
        categorical columns always are.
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
    feature_importances_ : ndarray of shape (n_features,)
        How far shuffling each column moves the probabilities. They sum to 1.
    n_samples_seen_ : int
        Rows given so far.
    n_features_in_ : int
        Number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame with string names.

    See Also
    --------
    sklearn.neighbors.KNeighborsClassifier : Exact neighbours, in a fixed metric.
    sklearn.ensemble.HistGradientBoostingClassifier : For raw tables that arrive all at once.

    References
    ----------
    Inoue, H. and Narihisa, H. (2008). Efficient Incremental Learning Using Self-Organizing Neural
    Grove. ICONIP 2007, LNCS 4984.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_bcs import SONGClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = SONGClassifier(random_state=0).partial_fit(X[:100], y[:100])
    >>> model.partial_fit(X[100:], y[100:]).classes_
    array([0, 1, 2])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "metric": [StrOptions(set(METHODS))],
        "max_children": [Interval(Integral, 2, None, closed="left"), None],
        "min_samples_split": [
            Interval(Integral, 2, MAX_COUNT, closed="both"),
            StrOptions({"auto"}),
        ],
        "merge_threshold": [Interval(Real, 0.5, 1, closed="both"), StrOptions({"auto"})],
        "max_nodes": [Interval(Integral, 3, None, closed="left"), StrOptions({"auto"}), None],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "categorical_features": ["array-like", StrOptions({"auto"})],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }
    _adjustable_parameters = frozenset(
        {"min_samples_split", "merge_threshold", "max_nodes", "class_weight", "n_jobs"}
    )
    _fitted: Grove

    def __init__(
        self,
        n_estimators: int = 24,
        *,
        metric: str = "learned",
        max_children: int | None = 8,
        min_samples_split: int | str = "auto",
        merge_threshold: float | str = 1.0,
        max_nodes: int | str | None = "auto",
        class_weight: dict[Any, float] | str | None = None,
        categorical_features: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.metric = metric
        self.max_children = max_children
        self.min_samples_split = min_samples_split
        self.merge_threshold = merge_threshold
        self.max_nodes = max_nodes
        self.class_weight = class_weight
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    @fit_method
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow a new grove. The order of the rows does not matter.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Numbers in any units, text and missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A whole number is the same as repeating the row.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._start(X, y, None, sample_weight)

    @fit_method
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, of any size.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Numbers, text and missing values. Categories may be new.
        y : array-like of shape (n_samples,)
            Class labels. They may be new.
        classes : array-like, default=None
            Labels to list in `classes_` before they are seen. Never needed.
        sample_weight : array-like of shape (n_samples,), default=None
            On the same scale in every batch.

        Returns
        -------
        self
            The updated estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self._start(X, y, classes, sample_weight)
        grove = self._fitted
        table = read_features(self, X, reset=False, takes_sparse=True)
        known = self.classes_
        if classes is not None:
            known, _ = encode_labels(column_or_1d(classes), known, "classes")
        known, labels = encode_labels(read_labels(self, y, table), known)
        weights = read_weights(sample_weight, table, may_be_zero=True)
        schema, values = learn_values(grove.schema, table, grove.n_columns)
        if known is not self.classes_:
            grove = with_classes(grove, np.searchsorted(known, self.classes_), len(known))
        if schema is not grove.schema:
            grove = grove.replace(schema=schema)
        settings = settings_of(self.__dict__)
        if settings != grove.settings:
            grove = with_settings(grove, settings)
        values, labels, weights = with_weight(values, grove.class_numbers[labels], weights)
        if len(labels):
            grove = METHODS[self.metric].update(grove, values, labels, weights)
        return self._adopt(grove, known, self.n_samples_seen_ + table.n_rows)

    def _start(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        table = read_features(self, X, reset=True, takes_sparse=True)
        schema = declare(table, self.categorical_features)
        schema, values = learn_values(schema, table, width_for(table, schema))
        if classes is not None:
            classes, _ = encode_labels(column_or_1d(classes), None, "classes")
        classes, labels = encode_labels(read_labels(self, y, table), classes)
        weights = read_weights(sample_weight, table)
        values, labels, weights = with_weight(values, labels, weights)
        rows = Rows(values, labels, weights, np.zeros(len(labels)))
        grove = self._grow(schema, rows, tally_of(rows, len(classes)), draw_seed(self.random_state))
        return self._adopt(grove, classes, table.n_rows)

    def _grow(self, schema: Schema, rows: Rows, tally: Tally, seed: int) -> Grove:
        def stages(task: Task) -> Iterator[Trained]:
            return self._progress(METHODS[self.metric].train(task), "stage", None)

        return start_grove(schema, rows, tally, settings_of(self.__dict__), seed, stages)

    def _adopt(self, grove: Grove, classes: Array, n_rows: int) -> Self:
        if self.class_weight is not None or grove.weighs_classes:
            logs = log_class_weights(
                self.class_weight, classes, grove.class_numbers, grove.tally.totals
            )
            grove = grove.replace(log_class_weights=logs)
        self._fitted = grove
        self.classes_ = classes
        self.n_samples_seen_ = n_rows
        return self

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        return _format1.migrate(state, settings_of(state))

    @property
    def n_nodes_(self) -> Array:
        """Each tree's nodes."""
        self._check_fitted()
        return self._fitted.experts.forest.sizes.copy()

    @property
    def min_samples_split_(self) -> int:
        """The value in use."""
        self._check_fitted()
        return self._fitted.experts.voting.min_split

    @property
    def merge_threshold_(self) -> float:
        """The threshold in use."""
        self._check_fitted()
        return self._fitted.experts.merge_threshold

    @property
    def feature_importances_(self) -> Array:
        """How far shuffling each column moves the probabilities, computed when it is read."""
        self._check_fitted()
        return _inspection.importances(self._fitted)

    def _read(self, X: Any) -> Any:
        table = read_features(self, X, reset=False, takes_sparse=True)
        return read_values(self._fitted.schema, table, self._fitted.n_columns)

    def predict_proba(self, X: Any) -> Array:
        """Compute class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        values = self._read(X)
        n_rows, n_columns = values.shape
        step = _CELLS_AT_ONCE // (n_columns + len(self.classes_)) + 1
        if n_rows < min(step, _FEWEST_ROWS_TO_SHARE):
            return _probabilities(self._fitted, values)
        step = min(step, -(-n_rows // effective_n_jobs(self.n_jobs)))
        tasks = [(self._fitted, values[start : start + step]) for start in range(0, n_rows, step)]
        return np.concatenate(list(run_tasks(_probabilities, tasks, self.n_jobs)))

    def predict(self, X: Any) -> Array:
        """Find each row's likeliest class.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels.
        """
        best = first_best(self.predict_proba(X))
        return np.asarray(self.classes_[best])

    def novelty(self, X: Any) -> Array:
        """Measure how unlike each row is to anything learned.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows to measure.

        Returns
        -------
        ndarray of shape (n_samples,)
            The distance to the leaves that the row reaches, over standardised columns. Larger is
            more novel. Compare it with that of usual rows that the model has not learned.
        """
        values = self._read(X)
        return _inspection.novelty(self._fitted, values)

    def apply(self, X: Any) -> Array:
        """Find the node that votes on each row in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows to look up.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators)
            Node numbers, breadth first and below `n_nodes_`. Further learning changes them.
        """
        values = self._read(X)
        return _inspection.voting_nodes(self._fitted, values)

    def prototypes(self, X: Any) -> Array:
        """Find the stored points that decide each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows to look up.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators, n_features)
            The node that votes in each tree, in the data's units: a training row or a mean of
            several, as far as the trees' space holds it. Objects, if a column is categorical.
        """
        values = self._read(X)
        return _inspection.prototypes(self._fitted, values)
