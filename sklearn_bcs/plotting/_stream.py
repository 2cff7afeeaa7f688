"""A plot of a SONGClassifier as it learns."""

from numbers import Integral
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_scalar, gen_batches

from .._core import Array
from ..song import SONGClassifier
from ._display import ACCENT, INK, MUTED, Display


class StreamDisplay(Display):
    """Accuracy, size and drift along a stream, and below them the weights of the evidence.

    Given an `ax`, it draws the upper panel only.

    Parameters
    ----------
    n_seen : ndarray of shape (n_batches,)
        Rows learned before each batch was predicted.
    accuracy : ndarray of shape (n_batches,)
        The accuracy on that batch.
    n_nodes : ndarray of shape (n_batches,)
        The mean nodes of a tree at that point.
    evidence_weights : dict of ndarray of shape (n_batches,), default=None
        Each source's weight at that point, by name.
    drifts : ndarray of shape (n_drifts,), default=None
        The rows at which drift was found.
    """

    def __init__(
        self,
        n_seen: Array,
        accuracy: Array,
        n_nodes: Array,
        evidence_weights: dict[str, Array] | None = None,
        drifts: Array | None = None,
    ) -> None:
        self.n_seen = n_seen
        self.accuracy = accuracy
        self.n_nodes = n_nodes
        self.evidence_weights = evidence_weights
        self.drifts = drifts

    @classmethod
    def from_estimator(
        cls, estimator: SONGClassifier, X: Any, y: Any, *, batch_size: int = 100, ax: Any = None
    ) -> Self:
        """Stream X and y through a clone of `estimator`: predict each batch, then learn it.

        If the estimator's `label_delay` is a number, each label comes that many rows late.
        """
        label_delay = getattr(estimator, "label_delay", None)
        delay = int(label_delay) if isinstance(label_delay, Integral) else 0
        check_scalar(batch_size, "batch_size", Integral, min_val=1, max_val=len(y) - delay - 1)
        model = clone(estimator)
        points = []
        weights = []
        for rows in gen_batches(len(y) - delay, batch_size):
            if rows.start:
                ahead = slice(rows.start + delay, rows.stop + delay)
                accuracy = model.score(_safe_indexing(X, ahead), _safe_indexing(y, ahead))
                points.append((rows.start, accuracy, model.n_nodes_.mean()))
                weights.append(model.evidence_weights_)
            model.partial_fit(_safe_indexing(X, rows), _safe_indexing(y, rows))
        n_seen, accuracies, n_nodes = np.array(points).T
        by_source = {name: np.array([each[name] for each in weights]) for name in weights[0]}
        return cls(n_seen, accuracies, n_nodes, by_source, model.drifts_).plot(ax)

    def _new_axes(self) -> Any:
        if self.evidence_weights is None:
            return super()._new_axes()
        _, (ax, below) = plt.subplots(2, sharex=True, figsize=(7, 5.5), layout="constrained")
        for name, weights in self.evidence_weights.items():
            if weights.any():
                below.plot(self.n_seen, weights, label=name.replace("_", " "))
        below.set_ylabel("weight of the evidence")
        below.legend(ncols=3, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.12))
        return ax

    def _draw(self, ax: Any) -> None:
        sizes = ax.twinx()
        ax.plot(self.n_seen, self.accuracy, color=INK)
        sizes.plot(self.n_seen, self.n_nodes, color=ACCENT, linestyle="--")
        drifts = np.empty(0) if self.drifts is None else self.drifts
        for row in drifts:
            ax.axvline(row, color=MUTED, linestyle=":")
        ax.set_xlabel("rows learned" + " (dotted: drift found)" * bool(len(drifts)))
        ax.set_ylabel("accuracy on the next batch", color=INK)
        sizes.set_ylabel("nodes a tree (dashed)", color=ACCENT)
        sizes.set_ylim(bottom=0)
