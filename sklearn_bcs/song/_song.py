"""The SONGClassifier estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d

from .._core import Array, Estimator, Job, draw_seed, first_best, fit_method, run_tasks
from .._core.sklearn_private import Interval, StrOptions
from .._tables import Schema, encode_labels, read_features, read_labels, read_weights
from . import _inspection, _migration
from ._blend import SOURCES
from ._classes import Classes
from ._grove import Grove
from ._input import (
    declare,
    learn_values,
    log_class_weights,
    read_values,
    weighted_rows,
    width_for,
    with_hours,
)
from ._rows import Rows, dense
from ._settings import settings_of
from .stream._update import start_grove, update, with_classes, with_schema, with_settings
from .tree._nodes import MAX_COUNT

_CELLS_AT_ONCE = 2**19  # columns and classes of the rows that one task predicts
_FEWEST_ROWS_TO_SHARE = 512  # among workers


def _probabilities(grove: Grove, values: Any) -> Array:
    return grove.probabilities(dense(values))


class SONGClassifier(ClassifierMixin, Estimator):
    """A self-organizing neural grove: a forest of prototype trees that learns incrementally.

    It takes raw tables, with text, times and missing values, and follows a stream that drifts. Like
    a nearest-neighbour model, a fitted grove and its ONNX file contain training rows.

    Parameters
    ----------
    n_estimators : int, default=24
        Number of trees.
    metric : {"learned", "euclidean"}, default="learned"
        "learned" scales, weights and mixes the features to suit the classes, and blends the
        trees' vote with an additive model. "euclidean" is a plain vote on the data's own
        distances; with ``max_children=None`` it is the paper's method.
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
    label_delay : int or "auto", default="auto"
        In a stream, the rows between a prediction and its label. The model is tested on rows that
        far ahead, and is as sure as it deserves to be there. With a number, the latest rows also
        vote, which pays if labels come within some hundred rows. "auto" is safe for labels that
        come late or never, and for rows in any order.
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
    evidence_weights_ : dict
        What each source of evidence counts for in the log-odds, by name. 1 takes a source at its
        word, and 0 ignores it.
    drifts_ : ndarray of shape (n_drifts,)
        The values of `n_samples_seen_` at which drift was found, and older rows were dropped.
    group_columns_ : ndarray of shape (n_group_columns,)
        The columns that seemed to tell subjects apart, if no `groups` were given; often none. Rows
        that agree on them were held out together.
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
        "metric": [StrOptions({"learned", "euclidean"})],
        "max_children": [Interval(Integral, 2, None, closed="left"), None],
        "min_samples_split": [
            Interval(Integral, 2, MAX_COUNT, closed="both"),
            StrOptions({"auto"}),
        ],
        "merge_threshold": [Interval(Real, 0.5, 1, closed="both"), StrOptions({"auto"})],
        "max_nodes": [Interval(Integral, 3, None, closed="left"), StrOptions({"auto"}), None],
        "label_delay": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "categorical_features": ["array-like", StrOptions({"auto"})],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }
    _adjustable_parameters = frozenset(
        {
            "min_samples_split",
            "merge_threshold",
            "max_nodes",
            "label_delay",
            "class_weight",
            "n_jobs",
        }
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
        label_delay: int | str = "auto",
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
        self.label_delay = label_delay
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow a new grove. The order of the rows does not matter.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Numbers in any units, text, times and missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A whole number is the same as repeating the row.
        groups : array-like of shape (n_samples,), default=None
            Each row's person, device or site, if predictions will be for new ones. Rows of one
            group are held out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._start(X, y, None, sample_weight, groups, is_stream=False)

    @fit_method
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Learn from one more batch, of any size.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Numbers, text, times and missing values. Categories may be new.
        y : array-like of shape (n_samples,)
            Class labels. They may be new.
        classes : array-like, default=None
            Labels to list in `classes_` before they are seen. Never needed.
        sample_weight : array-like of shape (n_samples,), default=None
            On the same scale in every batch.
        groups : array-like of shape (n_samples,), default=None
            As in `fit`. A group may go on in a later batch.

        Returns
        -------
        self
            The updated estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self._start(X, y, classes, sample_weight, groups, is_stream=True)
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
            grove = with_schema(grove, schema)
        settings = settings_of(self.__dict__)
        if settings != grove.settings:
            grove = with_settings(grove, settings)
        values = with_hours(values, grove.time_columns)
        rows = weighted_rows(table, values, grove.class_numbers[labels], weights, groups)
        if len(rows.labels):
            grove = update(grove, rows)
        return self._adopt(grove, known, self.n_samples_seen_ + table.n_rows)

    def _start(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, groups: Any, is_stream: bool
    ) -> Self:
        table = read_features(self, X, reset=True, takes_sparse=True)
        schema = declare(table, self.categorical_features)
        schema, values = learn_values(schema, table, width_for(table, schema))
        if classes is not None:
            classes, _ = encode_labels(column_or_1d(classes), None, "classes")
        classes, labels = encode_labels(read_labels(self, y, table), classes)
        weights = read_weights(sample_weight, table)
        values = with_hours(values, schema.time_columns)
        rows = weighted_rows(table, values, labels, weights, groups)
        seed = draw_seed(self.random_state)
        grove = self._grow(schema, rows, Classes.among(rows, len(classes)), seed)
        if is_stream:
            experts = grove.experts
            grove = grove.replace(
                experts=experts._replace(classes=experts.classes.in_order(rows.labels))
            )
        self.drifts_ = np.empty(0, np.int64)
        return self._adopt(grove, classes, table.n_rows)

    def _grow(self, schema: Schema, rows: Rows, classes: Classes, seed: int) -> Grove:
        job = Job(lambda: start_grove(schema, rows, classes, settings_of(self.__dict__), seed))
        for _ in self._progress(job, "step", None):
            pass
        return job.result

    def _adopt(self, grove: Grove, classes: Array, n_rows: int) -> Self:
        if self.class_weight is not None or grove.weighs_classes:
            totals = grove.experts.classes.totals
            logs = log_class_weights(self.class_weight, classes, grove.class_numbers, totals)
            grove = grove.replace(log_class_weights=logs)
        if grove.n_drifts > len(self.drifts_):
            self.drifts_ = np.pad(
                self.drifts_, (0, grove.n_drifts - len(self.drifts_)), constant_values=n_rows
            )
        self._fitted = grove
        self.classes_ = classes
        self.n_samples_seen_ = n_rows
        return self

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        return _migration.from_format_1(state)

    def _from_format_2(self, state: dict[str, Any]) -> dict[str, Any]:
        return _migration.from_format_2(state)

    @property
    def evidence_weights_(self) -> dict[str, float]:
        """What each source of evidence counts for."""
        self._check_fitted()
        return dict(zip(SOURCES, self._fitted.experts.blend.weights.tolist(), strict=True))

    @property
    def group_columns_(self) -> Array:
        """The positions of the columns that stood in for `groups`."""
        self._check_fitted()
        columns = np.array(self._fitted.group_columns, np.int64)
        return columns[columns < self.n_features_in_]  # without hours and weekdays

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
        grove = self._fitted
        return with_hours(read_values(grove.schema, table, grove.n_columns), grove.time_columns)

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
