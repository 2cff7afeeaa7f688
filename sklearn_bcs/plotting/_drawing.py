"""Drawing a graph that is laid out, on matplotlib axes."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from ._display import INK, MUTED
from ._layout import LABEL_FONT_SIZE, NAME_FONT_SIZE, POINTS_AN_INCH, Layout, Route

_MARGIN = 6  # points around the graph
_LEGEND_HEIGHT = 0.55  # inches under it
_NARROWEST = 4.6  # inches, for the legend to fit
_LARGEST = 16  # inches; a larger graph is drawn smaller
_PLAIN_FILL = "#e8f0f8"
_MARKED_FILL = "#fde0c5"


class Arrow(NamedTuple):
    """How an edge looks."""

    label: str = ""
    colour: Any = INK
    width: float = 1.2
    line_style: str = "solid"
    has_head: bool = True


def figure_size(layout: Layout, n_panels: int = 1) -> tuple[float, float]:
    """The inches for some panels of a graph side by side, with room for a legend."""
    width, height = (layout.size + 4 * _MARGIN) / POINTS_AN_INCH * [n_panels, 1]
    shrink = min(1, _LARGEST / max(width, height))
    return max(width * shrink, _NARROWEST), height * shrink + _LEGEND_HEIGHT


def add_legend(ax: Any, text: str) -> None:
    """Say under the axes what the marks mean."""
    style = {"ha": "center", "va": "top", "fontsize": LABEL_FONT_SIZE, "color": MUTED}
    ax.annotate(text, (0.5, 0), xycoords="axes fraction", parse_math=False, **style)


def _fit_axes(ax: Any, layout: Layout) -> float:
    """Show the whole layout, and return by how much text and lines must shrink with it."""
    ax.set_axis_off()
    ax.set_xlim(-_MARGIN, layout.size[0] + _MARGIN)
    ax.set_ylim(-_MARGIN, layout.size[1] + _MARGIN)
    ax.set_aspect("equal")
    # A layout engine moves the axes only when it draws, which a subfigure leaves to its figure.
    ax.figure.figure.draw_without_rendering()
    points = ax.get_window_extent().width / ax.figure.dpi * POINTS_AN_INCH
    return float(min(1, points / (layout.size[0] + 2 * _MARGIN)))


def _draw_arrow(ax: Any, arrow: Arrow, route: Route, scale: float) -> None:
    points = list(route.curve)
    codes = [Path.MOVETO, *[Path.CURVE4] * (len(points) - 1)]
    if arrow.has_head:
        base = route.curve[-1]
        along = route.tip - base
        across = np.array([-along[1], along[0]]) * (0.3 + 0.08 * arrow.width)
        head = Polygon([route.tip, base + across, base - across], color=arrow.colour, linewidth=0)
        ax.add_artist(head)
    else:
        points.append(route.tip)
        codes.append(Path.LINETO)
    line = PathPatch(Path(points, codes), fill=False, color=arrow.colour)
    line.set(linewidth=arrow.width * scale, linestyle=arrow.line_style)
    ax.add_patch(line)
    if arrow.label and route.label_centre is not None:
        _write(ax, route.label_centre, arrow.label, LABEL_FONT_SIZE * scale, arrow.colour)


def _write(ax: Any, centre: Any, text: str, size: float, colour: Any) -> None:
    # Names are shown as they are, never read as mathematics.
    ax.text(*centre, text, fontsize=size, color=colour, ha="center", va="center", parse_math=False)


def draw_graph(
    ax: Any,
    layout: Layout,
    arrows: Sequence[tuple[Arrow, Route]],
    marked: Container[str | None] = (),
) -> None:
    """Draw the layout's nodes, and each arrow along its route."""
    scale = _fit_axes(ax, layout)
    for arrow, route in arrows:
        _draw_arrow(ax, arrow, route, scale)
    for name, centre in layout.centres.items():
        width, height = layout.boxes[name]
        corner = (centre[0] - width / 2, centre[1] - height / 2)
        box = FancyBboxPatch(corner, width, height, boxstyle="round,pad=0,rounding_size=4")
        fill = _MARKED_FILL if name in marked else _PLAIN_FILL
        box.set(facecolor=fill, edgecolor=INK, linewidth=0.8 * scale)
        ax.add_artist(box)
        _write(ax, centre, layout.texts[name], NAME_FONT_SIZE * scale, "black")
