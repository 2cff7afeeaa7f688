"""Plots, as scikit-learn Display classes. They need matplotlib: install the `plot` extra.

Each is made by its `from_estimator`, and has `ax_` and `figure_` once it is drawn.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_scalar, gen_batches

from ._core import Array
from ._drawing import ACCENT, INK, MUTED, Arrow, draw_graph, size_for
from .bayesnet import CollaborativeBNClassifier
from .lingam import LatentClassLiNGAM, LiNGAM
from .song import SONGClassifier

__all__ = [
    "AdjacencyMatrixDisplay",
    "CausalGraphDisplay",
    "ClassGraphsDisplay",
    "NetworkDisplay",
    "SimilarUsersDisplay",
    "StreamDisplay",
]

_SURE = 0.9


class _Display:
    def _size(self) -> tuple[float, float]:
        return 6.4, 4.0

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError

    def _axes(self) -> Any:
        return plt.subplots(figsize=self._size(), layout="constrained")[1]

    def plot(self, ax: Any = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            Where to draw. None makes a figure of a size that suits the content.

        Returns
        -------
        self
            The display.
        """
        self.ax_ = self._axes() if ax is None else ax
        self.figure_ = np.ravel(self.ax_)[0].figure
        self._draw(self.ax_)
        return self


def _causal_arrows(edges: Array) -> list[Arrow]:
    return [
        Arrow(cause, effect, f"{weight:.3g}\n{confidence:.0%}", INK, confidence < _SURE)
        for cause, effect, weight, confidence in edges.tolist()
    ]


def _note(ax: Any, text: str) -> None:
    ax.annotate(
        text, (0.5, 0), xycoords="axes fraction", ha="center", va="top", fontsize=8, color=MUTED
    )


class CausalGraphDisplay(_Display):
    """A causal graph in layers, with each edge's weight and the confidence in its direction.

    Parameters
    ----------
    names : list of str
        The columns.
    edges : structured ndarray
        As `LiNGAM.edges_`.
    """

    def __init__(self, names: Sequence[str], edges: Array) -> None:
        self.names, self.edges = names, edges

    @classmethod
    def from_estimator(cls, estimator: LiNGAM, *, ax: Any = None) -> Self:
        """Draw a fitted LiNGAM."""
        estimator._check_fitted()
        return cls(estimator._column_names(), estimator.edges_).plot(ax)

    def _size(self) -> tuple[float, float]:
        return size_for(self.names, _causal_arrows(self.edges))

    def _draw(self, ax: Any) -> None:
        draw_graph(ax, self.names, _causal_arrows(self.edges))
        _note(ax, f"weight, and confidence in the direction (dashed below {_SURE:.0%})")


class AdjacencyMatrixDisplay(_Display):
    """Direct effects as a matrix, in causal order.

    Parameters
    ----------
    names : list of str
        The columns.
    matrix : ndarray of shape (n_features, n_features)
        Entry [i, j] is the effect of column j on column i.
    """

    def __init__(self, names: Sequence[str], matrix: Array) -> None:
        self.names, self.matrix = names, matrix

    @classmethod
    def from_estimator(cls, estimator: LiNGAM, *, total: bool = False, ax: Any = None) -> Self:
        """Draw a fitted LiNGAM's direct effects, or its `total` ones."""
        estimator._check_fitted()
        order, names = estimator.causal_order_, estimator._column_names()
        matrix = estimator.total_effects_ if total else estimator.adjacency_matrix_
        return cls([names[j] for j in order], matrix[np.ix_(order, order)]).plot(ax)

    def _size(self) -> tuple[float, float]:
        side = min(0.5 * len(self.names), 12) + 0.07 * max(map(len, self.names)) + 1
        return side + 1.2, side

    def _draw(self, ax: Any) -> None:
        reach, ticks = np.abs(self.matrix).max() or 1.0, range(len(self.names))
        image = ax.imshow(self.matrix, cmap="RdBu_r", vmin=-reach, vmax=reach)
        ax.figure.colorbar(image, ax=ax, label="effect, in the data's units", shrink=0.8)
        ax.set_xticks(ticks, self.names, rotation=90, parse_math=False)
        ax.set_yticks(ticks, self.names, parse_math=False)
        ax.set(xlabel="cause", ylabel="effect")
        for i, j in np.argwhere(self.matrix) if len(self.names) <= 24 else ():
            colour = "white" if abs(self.matrix[i, j]) > 0.6 * reach else "black"
            ax.text(
                j, i, f"{self.matrix[i, j]:.2g}", ha="center", va="center", fontsize=7, color=colour
            )


class ClassGraphsDisplay(_Display):
    """The graphs of latent classes side by side. Edges that some class lacks are marked.

    Its `ax` is a list of axes, one a class.

    Parameters
    ----------
    names : list of str
        The columns.
    edges : list of structured ndarray
        Each class's `edges_`.
    weights : ndarray of shape (n_classes,)
        The classes' shares.
    """

    def __init__(self, names: Sequence[str], edges: Sequence[Array], weights: Array) -> None:
        self.names, self.edges, self.weights = names, edges, weights

    @classmethod
    def from_estimator(cls, estimator: LatentClassLiNGAM, *, ax: Any = None) -> Self:
        """Draw a fitted LatentClassLiNGAM."""
        estimator._check_fitted()
        edges = [component.edges_ for component in estimator.components_]
        return cls(estimator._column_names(), edges, estimator.weights_).plot(ax)

    def _axes(self) -> Any:
        width, height = np.max(
            [size_for(self.names, _causal_arrows(e)) for e in self.edges], axis=0
        )
        n = len(self.edges)
        return plt.subplots(1, n, figsize=(n * width, height), layout="constrained", squeeze=False)[
            1
        ][0]

    def _draw(self, ax: Any) -> None:
        graphs = [_causal_arrows(edges) for edges in self.edges]
        common = set.intersection(*({arrow[:2] for arrow in arrows} for arrows in graphs))
        for k, (axes, arrows) in enumerate(zip(np.ravel(ax), graphs, strict=True)):
            marked = [a if a[:2] in common else a._replace(colour=ACCENT) for a in arrows]
            draw_graph(axes, self.names, marked)
            axes.set_title(f"class {k}: {self.weights[k]:.0%} of the rows")
            _note(axes, "weight and confidence; orange: not in every class")


class NetworkDisplay(_Display):
    """A user's Bayesian network, with the targets marked. Columns without an edge are left out.

    Parameters
    ----------
    edges : list of (str, str)
        Pairs of cause and effect.
    targets : list of str
        The targets' names.
    """

    def __init__(self, edges: Sequence[tuple[str, str]], targets: Sequence[str]) -> None:
        self.edges, self.targets = edges, targets

    @classmethod
    def from_estimator(
        cls, estimator: CollaborativeBNClassifier, user: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw `estimator.network(user)`."""
        return cls(estimator.network(user), estimator.target_names_).plot(ax)

    def _graph(self) -> tuple[list[str], list[Arrow]]:
        nodes = dict.fromkeys([*(end for edge in self.edges for end in edge), *self.targets])
        return list(nodes), [Arrow(*edge) for edge in self.edges]

    def _size(self) -> tuple[float, float]:
        return size_for(*self._graph())

    def _draw(self, ax: Any) -> None:
        draw_graph(ax, *self._graph(), marked=self.targets)
        _note(ax, "orange: targets")


class SimilarUsersDisplay(_Display):
    """Who lends to a user, and how much.

    Parameters
    ----------
    user : str or int
        The user who borrows.
    lenders : structured ndarray
        As `similar_users` gives.
    """

    def __init__(self, user: Any, lenders: Array) -> None:
        self.user, self.lenders = user, lenders

    @classmethod
    def from_estimator(
        cls, estimator: CollaborativeBNClassifier, user: Any, *, top: int = 12, ax: Any = None
    ) -> Self:
        """Draw the `top` entries of `estimator.similar_users(user)`."""
        return cls(user, estimator.similar_users(user)[:top]).plot(ax)

    def _draw(self, ax: Any) -> None:
        users, places = self.lenders["user"].tolist(), range(len(self.lenders))
        colours = [ACCENT if user == self.user else INK for user in users]
        ax.bar_label(ax.barh(places, self.lenders["weight"], color=colours), fmt="%.2g", padding=2)
        ax.set_yticks(
            places, [f"{u} (own)" if u == self.user else u for u in users], parse_math=False
        )
        ax.set_title(f"Models behind the predictions for user {self.user}", parse_math=False)
        ax.set(xlabel="weight", ylabel="user")
        ax.margins(x=0.12)
        ax.invert_yaxis()


class StreamDisplay(_Display):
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
        self.n_seen, self.accuracy, self.n_nodes = n_seen, accuracy, n_nodes

    @classmethod
    def from_estimator(
        cls, estimator: SONGClassifier, X: Any, y: Any, *, batch_size: int = 100, ax: Any = None
    ) -> Self:
        """Stream X and y through a clone of `estimator`: predict each batch, then learn it."""
        check_scalar(batch_size, "batch_size", Integral, min_val=1, max_val=len(y) - 1)
        model, points = clone(estimator), []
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
