"""Plots of LiNGAM and LatentClassLiNGAM."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np

from .._core import Array, Header
from ..lingam import LatentClassLiNGAM, LiNGAM, find_root_causes
from ._display import ACCENT, INK, MUTED, Display
from ._drawing import add_legend, draw_graph, figure_size
from ._edges import MOST_LABELS, Edge, causes_of, legend, read_edges, strong_edges
from ._layout import Layout, lay_out

_CELL_INCHES = 0.5
_LARGEST_MATRIX_INCHES = 12
_CHARACTER_INCHES = 0.07
_MOST_WRITTEN_COLUMNS = 24  # past this, a cell is too small for its number
_USUAL_SCORE = 3.0
_DARK_CELL = 0.6  # the share of the colour scale from which a number is written in white


def _column_names(estimator: LiNGAM) -> list[str]:
    return list(estimator.get_feature_names_out().tolist())


def _focus_name(estimator: LiNGAM, focus: str | int | None) -> str | None:
    """The name of the variable that `focus` gives, as any parameter of the estimator would."""
    if focus is None:
        return None
    fitted = estimator._fitted
    header = fitted.schema.header.subset(fitted.variables)
    return header.names[header.position(focus, "focus")]


def _select(
    names: Sequence[str], graphs: Sequence[Any], threshold: float, focus: str | None
) -> tuple[list[str], list[list[Edge]]]:
    """The columns to draw, and each graph's edges among them."""
    strong = [strong_edges(read_edges(edges), threshold) for edges in graphs]
    if focus is None:
        return list(names), strong
    name = names[Header(list(names)).position(focus, "focus")]
    shown = set().union(*(causes_of(name, edges) for edges in strong))
    among = [[edge for edge in edges if {edge.cause, edge.effect} <= shown] for edges in strong]
    return [name for name in names if name in shown], among


class CausalGraphDisplay(Display):
    """A causal graph in layers, causes first.

    An edge's width and colour follow its standardised weight. An edge whose direction is
    undecided is dashed and has no arrowhead. Up to 20 edges are labelled.

    Parameters
    ----------
    names : list of str
        The columns.
    edges : Table or structured ndarray
        As `LiNGAM.summary()`, or `LiNGAM.edges_`.
    threshold : float, default=0.0
        Leave out edges whose standardised weight is smaller than this in size.
    focus : str, default=None
        Draw only this column and its causes, direct or not.
    """

    def __init__(
        self, names: Sequence[str], edges: Any, *, threshold: float = 0.0, focus: str | None = None
    ) -> None:
        self.names = names
        self.edges = edges
        self.threshold = threshold
        self.focus = focus

    @classmethod
    def from_estimator(
        cls,
        estimator: LiNGAM,
        *,
        threshold: float = 0.0,
        focus: str | int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted LiNGAM."""
        edges = estimator.summary()
        name = _focus_name(estimator, focus)
        return cls(_column_names(estimator), edges, threshold=threshold, focus=name).plot(ax)

    @cached_property
    def _graph(self) -> tuple[list[Edge], Layout]:
        names, (edges,) = _select(self.names, [self.edges], self.threshold, self.focus)
        return edges, lay_out(names, [edge.link(len(edges) <= MOST_LABELS) for edge in edges])

    def _figure_size(self) -> tuple[float, float]:
        return figure_size(self._graph[1])

    def _draw(self, ax: Any) -> None:
        edges, layout = self._graph
        is_labelled = len(edges) <= MOST_LABELS
        add_legend(ax, legend(edges, is_labelled))
        arrows = [edge.arrow(is_labelled) for edge in edges]
        draw_graph(ax, layout, list(zip(arrows, layout.routes, strict=True)), marked=[self.focus])


class AdjacencyMatrixDisplay(Display):
    """Direct effects as a matrix, in causal order.

    Parameters
    ----------
    names : list of str
        The columns.
    matrix : ndarray of shape (n_features, n_features)
        Entry [i, j] is the effect of column j on column i.
    """

    def __init__(self, names: Sequence[str], matrix: Array) -> None:
        self.names = names
        self.matrix = matrix

    @classmethod
    def from_estimator(cls, estimator: LiNGAM, *, total: bool = False, ax: Any = None) -> Self:
        """Draw a fitted LiNGAM's direct effects, or its `total` ones."""
        names = _column_names(estimator)
        order = estimator.causal_order_
        matrix = estimator.total_effects_ if total else estimator.adjacency_matrix_
        return cls([names[j] for j in order], matrix[np.ix_(order, order)]).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        cells = min(_CELL_INCHES * len(self.names), _LARGEST_MATRIX_INCHES)
        side = cells + _CHARACTER_INCHES * max(map(len, self.names)) + 1
        return side + 1.2, side  # wider by the colour bar

    def _draw(self, ax: Any) -> None:
        reach = np.abs(self.matrix).max() or 1.0
        image = ax.imshow(self.matrix, cmap="RdBu", vmin=-reach, vmax=reach)
        ax.figure.colorbar(image, ax=ax, label="effect, in the data's units", shrink=0.8)
        ticks = range(len(self.names))
        ax.set_xticks(ticks, self.names, rotation=90, parse_math=False)
        ax.set_yticks(ticks, self.names, parse_math=False)
        ax.set(xlabel="cause", ylabel="effect")
        if len(self.names) > _MOST_WRITTEN_COLUMNS:
            return
        for i, j in np.argwhere(self.matrix):
            effect = self.matrix[i, j]
            colour = "white" if abs(effect) > _DARK_CELL * reach else "black"
            ax.text(j, i, f"{effect:.2g}", ha="center", va="center", fontsize=7, color=colour)


class RootCauseDisplay(Display):
    """The likeliest root causes of some unusual rows, as bars.

    Parameters
    ----------
    causes : Table
        As :func:`~sklearn_bcs.lingam.find_root_causes` gives it.
    n_columns : int, default=10
        How many of the columns to show.
    """

    def __init__(self, causes: Any, *, n_columns: int = 10) -> None:
        self.causes = causes
        self.n_columns = n_columns

    @classmethod
    def from_estimator(
        cls, estimator: LiNGAM, X: Any, target: Any = None, *, n_columns: int = 10, ax: Any = None
    ) -> Self:
        """Draw the root causes that a fitted LiNGAM finds in the rows X."""
        return cls(find_root_causes(estimator, X, target), n_columns=n_columns).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = {name: values[: self.n_columns] for name, values in self.causes.items()}
        scores = shown["score"]
        is_finite = np.isfinite(scores)
        longest = scores[is_finite].max(initial=_USUAL_SCORE)
        places = np.arange(len(scores))
        colours = np.where(scores > _USUAL_SCORE, INK, MUTED)
        bars = ax.barh(places, np.minimum(scores, longest), color=colours)
        labels = [f"{off:+,.4g}" for off in shown["disturbance"]]
        for k in np.flatnonzero(~is_finite).tolist():
            labels[k] += ", was constant"
        for k, share in enumerate(shown.get("share", ())):
            labels[k] += f", {round(100 * share)}% of the change"
        ax.bar_label(bars, labels, padding=3, fontsize=8)
        ax.axvline(_USUAL_SCORE, color=MUTED, linestyle="dotted")
        ax.set_yticks(places, shown["column"], parse_math=False)
        ax.set(ylim=(len(scores) - 0.5, -0.5), xlim=(0, 1.5 * longest))
        ax.set_xlabel("how far its own equation is off, in standard errors (labels: in its units)")


class ClassGraphsDisplay(Display):
    """The graphs of latent classes side by side, with each column in the same place in all.

    Edges that some class lacks are orange. Its `ax` is a list of axes, one a class.

    Parameters
    ----------
    names : list of str
        The columns.
    edges : list of Table or of structured ndarray
        Each class's `summary()`, or its `edges_`.
    weights : ndarray of shape (n_classes,)
        The classes' shares.
    threshold : float, default=0.0
        Leave out edges whose standardised weight is smaller than this in size.
    focus : str, default=None
        Draw only this column and its causes in any class.
    """

    def __init__(
        self,
        names: Sequence[str],
        edges: Sequence[Any],
        weights: Array,
        *,
        threshold: float = 0.0,
        focus: str | None = None,
    ) -> None:
        self.names = names
        self.edges = edges
        self.weights = weights
        self.threshold = threshold
        self.focus = focus

    @classmethod
    def from_estimator(
        cls,
        estimator: LatentClassLiNGAM,
        *,
        threshold: float = 0.0,
        focus: str | int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted LatentClassLiNGAM."""
        estimator._check_fitted()
        names = _column_names(estimator.components_[0])
        edges = [component.summary() for component in estimator.components_]
        name = _focus_name(estimator.components_[0], focus)
        return cls(names, edges, estimator.weights_, threshold=threshold, focus=name).plot(ax)

    @cached_property
    def _graphs(self) -> tuple[list[list[Edge]], list[Edge], Layout]:
        """Each class's edges, the edges of any class, and the layout of those."""
        names, graphs = _select(self.names, self.edges, self.threshold, self.focus)
        union = list({edge.ends: edge for edges in graphs for edge in edges}.values())
        links = [edge.link(len(union) <= MOST_LABELS) for edge in union]
        return graphs, union, lay_out(names, links)

    def _new_axes(self) -> Any:
        n_classes = len(self.edges)
        width, height = figure_size(self._graphs[2], n_classes)
        size = (width, height + 0.5)  # taller by the titles
        _, axes = plt.subplots(1, n_classes, figsize=size, layout="constrained", squeeze=False)
        return axes[0]

    def _draw(self, ax: Any) -> None:
        graphs, union, layout = self._graphs
        is_labelled = len(union) <= MOST_LABELS
        routes = {edge.ends: route for edge, route in zip(union, layout.routes, strict=True)}
        common = set.intersection(*({edge.ends for edge in edges} for edges in graphs))
        panels = np.ravel(ax)
        for k, panel in enumerate(panels):
            panel.set_title(f"class {k}: {self.weights[k]:.0%} of the rows", fontsize=10)
        every_edge = [edge for edges in graphs for edge in edges]
        add_legend(panels[0], legend(every_edge, is_labelled) + "\norange: not in every class")
        for panel, edges in zip(panels, graphs, strict=True):
            arrows = []
            for edge in edges:
                arrow = edge.arrow(is_labelled)
                if edge.ends not in common:
                    arrow = arrow._replace(colour=ACCENT)
                arrows.append((arrow, routes[edge.ends]))
            draw_graph(panel, layout, arrows, marked=[self.focus])
