"""The methods that predict, which the estimator shares with its views."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any

import numpy as np

from .._core import Array, first_best
from .._tables import Table, read_weights
from ._fitted import Fitted
from ._predictor import Predictor, gathered, marginals, top_k
from ._reading import read_candidates
from .network._coding import side_by_side


def _best(predictor: Predictor, table: Table) -> Array:
    """Each target's likeliest class, as (rows, targets)."""
    shape = predictor.fitted.targets.shape
    chunks = (
        np.array([first_best(each) for each in marginals(joint, shape)]).T
        for joint in predictor.joints(table)
    )
    return gathered(chunks, table.n_rows)


class Answers(ABC):
    """Labels, probabilities and scores from a `Predictor`."""

    _fitted: Fitted

    @abstractmethod
    def _table(self, X: Any) -> Table:
        """X, which must have the columns seen in `fit`."""

    @abstractmethod
    def _labels(self, y: Any, table: Table) -> Array:
        """Each row's joint class, or -1 if it has a label that was never seen."""

    @abstractmethod
    def _predictor(self) -> Predictor:
        """What gives the probabilities."""

    def _joint_labels(self, joint: Array) -> Array:
        targets = self._fitted.targets
        return targets.classes[0][joint] if len(targets.classes) == 1 else targets.labels(joint)

    def predict_proba(self, X: Any) -> Any:
        """Compute each target's class probabilities.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or a list with several targets
            In the order of `classes_`.
        """
        joint = self.predict_joint_proba(X)
        shape = self._fitted.targets.shape
        return joint if len(shape) == 1 else marginals(joint, shape)

    def predict(self, X: Any) -> Array:
        """Find each target's likeliest class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_outputs) with several targets
            Labels.
        """
        table = self._table(X)
        best = _best(self._predictor(), table)
        labels = [classes[best[:, k]] for k, classes in enumerate(self._fitted.targets.classes)]
        return labels[0] if len(labels) == 1 else side_by_side(labels)

    def predict_top_k(
        self, X: Any, k: int, exclude: str | None = None, candidates: Any = None
    ) -> tuple[Array, Array]:
        """Find the k likeliest classes, without a matrix of all rows by all classes.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.
        k : int
            How many. If there are fewer classes, all are given.
        exclude : "seen" or None, default=None
            "seen" rules out every class that the row's user has ever chosen.
        candidates : list of labels, or one such list for each row, default=None
            The only classes to choose from. A label that the model does not know is skipped.

        Returns
        -------
        labels : ndarray of shape (n_samples, k)
            The best first. With several targets they are combinations, on one more axis.
        probabilities : ndarray of shape (n_samples, k)
            Their probabilities among all classes, as :meth:`predict_proba` gives them. Where fewer
            than k classes are left, some that were ruled out follow, with probability 0.
        """
        table = self._table(X)
        if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
            raise ValueError(f"k must be an integer of 1 or more, not {k!r}.")
        if not (exclude is None or (isinstance(exclude, str) and exclude == "seen")):
            raise ValueError(f'exclude must be "seen" or None, not {exclude!r}.')
        if candidates is not None:
            candidates = read_candidates(self._fitted, candidates, table.n_rows)
        k = min(k, self._fitted.targets.n_joint)
        chunks = self._predictor().chunks(table)
        classes, probabilities = top_k(chunks, k, exclude == "seen", candidates)
        return self._joint_labels(classes), probabilities

    def predict_joint_proba(self, X: Any) -> Array:
        """Compute the probability of each combination of classes.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray of shape (n_samples, n_joint_classes)
            In the order of `joint_classes_`.
        """
        table = self._table(X)
        return gathered(self._predictor().joints(table), table.n_rows)

    def predict_joint(self, X: Any) -> Array:
        """Find the likeliest combination of classes, as the paper does.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray
            Labels, shaped as those of :meth:`predict`.
        """
        table = self._table(X)
        chunks = map(first_best, self._predictor().joints(table))
        return self._joint_labels(gathered(chunks, table.n_rows))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the share of rows for which :meth:`predict` has every target right.

        With a `time_column`, each row sees its user's scored rows before it, as it would in a
        deployed model.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true choices.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        float
            The accuracy.
        """
        table = self._table(X)
        labels = self._labels(y, table)
        best = _best(self._predictor().as_deployed(table, labels), table)
        is_right = np.ravel_multi_index(tuple(best.T), self._fitted.targets.shape) == labels
        return float(np.average(is_right, weights=read_weights(sample_weight, table)))
