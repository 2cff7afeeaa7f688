"""What a fitted SONGClassifier answers: probabilities, leaves and prototypes."""

from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import ClassifierMixin

from .._core import Array, Estimator, first_best, run_tasks
from .._validation import check_numeric
from ._forest import packed
from ._metric import Metric
from ._tree import SIZE, Forest
from ._votes import find_leaves, probabilities

_SMOOTHING = 0.4  # of one tree's vote, shared by all classes
_PREDICTED_AT_ONCE = 2**20  # cells of X


def smoothing(forest: Forest, metric: Metric) -> float:
    """The probability spread evenly over the classes; the paper's vote has none."""
    return metric.warped * _SMOOTHING / (len(forest.nodes) + 4)


def vote(forest: Forest, metric: Metric, min_split: int, n_classes: int, X: Array) -> Array:
    """The class probabilities of rows in the data's units."""
    rule = min_split, n_classes, metric.warped, smoothing(forest, metric)
    return np.asarray(probabilities(forest, metric.embed(X), *rule))


class Predictor(ClassifierMixin, Estimator):
    """The fitted half of SONGClassifier."""

    classes_: Array
    min_samples_split_: int
    n_jobs: int | None
    _forest: Forest
    _metric: Metric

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
        model = self._forest, self._metric, self.min_samples_split_, len(self.classes_)
        if len(X) < 512:
            return vote(*model, X)
        n_workers = effective_n_jobs(self.n_jobs)
        n_parts = min(n_workers * (X.size // (n_workers * _PREDICTED_AT_ONCE) + 1), len(X))
        tasks = [(*model, part) for part in np.array_split(X, n_parts)]
        return np.concatenate(list(run_tasks(vote, tasks, self.n_jobs)))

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
        """Find the node that votes on each row in each tree.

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
        points = self._metric.embed(X)
        return np.asarray(find_leaves(packed(self._forest), points, self.min_samples_split_).T)

    def prototypes(self, X: Any) -> Array:
        """Find the stored points that decide each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to look up.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators, n_features)
            The node that votes in each tree, in the data's units: a training row, or the mean
            in the trees' space of several.
        """
        X, forest = check_numeric(self, X, reset=False), self._forest
        leaves = find_leaves(forest, self._metric.embed(X), self.min_samples_split_).T
        return self._metric.restore(
            forest.points[np.arange(len(forest.nodes)), leaves] / forest.stretch
        )
