"""The SONGClassifier estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import column_or_1d

from .._core import Array, check_limit, fit_method
from .._core.sklearn_private import Interval, StrOptions
from .._labels import check_same_length, encode_labels, require_target
from .._validation import check_numeric
from ._grove import Grove
from ._tree import MAX_COUNT

MAX_FEATURES = 100_000


class SONGClassifier(Grove):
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
        self._fit(X, labels)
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
        self._update(X, labels, before)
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
