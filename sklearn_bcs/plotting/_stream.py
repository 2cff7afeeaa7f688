"""A plot of a SONGClassifier as it learns."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_scalar, gen_batches

from .._core import Array
from ..song import SONGClassifier
from ._display import ACCENT, INK, Display


class StreamDisplay(Display):
    """Accuracy and size along a stream.

    Parameters
    ----------
    n_seen : ndarray of shape (n_batches,)
        Rows learned before each batch.
    accuracy : ndarray of shape (n_batches,)
        The accuracy on that batch, before it was learned.
    n_nodes : ndarray of shape (n_batches,)
        The mean nodes of a tree at that point.
    """

    def __init__(self, n_seen: Array, accuracy: Array, n_nodes: Array) -> None:
        self.n_seen = n_seen
        self.accuracy = accuracy
        self.n_nodes = n_nodes

    @classmethod
    def from_estimator(
        cls, estimator: SONGClassifier, X: Any, y: Any, *, batch_size: int = 100, ax: Any = None
    ) -> Self:
        """Stream X and y through a clone of `estimator`: predict each batch, then learn it."""
        check_scalar(batch_size, "batch_size", Integral, min_val=1, max_val=len(y) - 1)
        model = clone(estimator)
        points = []
        for rows in gen_batches(len(y), batch_size):
            batch = _safe_indexing(X, rows), _safe_indexing(y, rows)
            if rows.start:
                points.append((rows.start, model.score(*batch), model.n_nodes_.mean()))
            model.partial_fit(*batch)
        return cls(*np.array(points).T).plot(ax)

    def _draw(self, ax: Any) -> None:
        sizes = ax.twinx()
        ax.plot(self.n_seen, self.accuracy, color=INK)
        sizes.plot(self.n_seen, self.n_nodes, color=ACCENT, linestyle="--")
        ax.set_xlabel("rows learned")
        ax.set_ylabel("accuracy on the next batch", color=INK)
        sizes.set_ylabel("nodes a tree (dashed)", color=ACCENT)
        sizes.set_ylim(bottom=0)
