"""Drawing a directed acyclic graph in layers, causes at the top."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from ._core import Array

INK, ACCENT, MUTED = "#1f4e79", "#d95f02", "#8c8c8c"


class Arrow(NamedTuple):
    """An edge, and how it looks."""

    cause: str
    effect: str
    label: str = ""
    colour: str = INK
    dashed: bool = False


def lay_out(
    nodes: Sequence[str], arrows: Sequence[Arrow]
) -> tuple[dict[Any, Array], list[list[Any]]]:
    """Each node's place, and each arrow's route, with a place of its own in every layer crossed."""
    causes = {node: [a.cause for a in arrows if a.effect == node] for node in nodes}
    depth: dict[Any, int] = {}
    for node in (ordered := list(TopologicalSorter(causes).static_order())):
        depth[node] = 1 + max((depth[cause] for cause in causes[node]), default=-1)
    for node in ordered:  # a source sits just above its first effect
        if not causes[node]:
            depth[node] = min((depth[a.effect] for a in arrows if a.cause == node), default=1) - 1
    routes: list[list[Any]] = []
    neighbours: dict[Any, list[Any]] = {node: [] for node in nodes}
    for k, arrow in enumerate(arrows):
        between = {
            (k, level): level for level in range(depth[arrow.cause] + 1, depth[arrow.effect])
        }
        depth.update(between)
        routes.append([arrow.cause, *between, arrow.effect])
        for upper, lower in pairwise(routes[-1]):
            neighbours.setdefault(upper, []).append(lower)
            neighbours.setdefault(lower, []).append(upper)
    layers = [[n for n in depth if depth[n] == level] for level in range(max(depth.values()) + 1)]
    x = dict.fromkeys(depth, 0.0)
    for layer in (layers + layers[::-1]) * 4:  # toward the neighbours' mean, for fewer crossings
        layer.sort(key=lambda node: np.mean([x[other] for other in neighbours[node]] or [x[node]]))
        widths = np.array([1.0 if isinstance(node, str) else 0.4 for node in layer])
        x.update(zip(layer, np.cumsum(widths) - widths / 2 - widths.sum() / 2, strict=True))
    return {node: np.array([x[node], -depth[node]]) for node in depth}, routes


def size_for(nodes: Sequence[str], arrows: Sequence[Arrow]) -> tuple[float, float]:
    """The inches that a graph needs for its labels not to meet."""
    columns, rows = np.ptp(list(lay_out(nodes, arrows)[0].values()), axis=0) + 1
    return max(columns * max(0.085 * max(map(len, nodes)) + 0.4, 1.3), 3.6), max(
        rows * 1.1, 2
    ) + 0.7


def draw_graph(
    ax: Any, nodes: Sequence[str], arrows: Sequence[Arrow], marked: Sequence[str] = ()
) -> None:
    """Draw on matplotlib axes. Names are shown as they are, never read as mathematics."""
    places, routes = lay_out(nodes, arrows)
    style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
    for node in nodes:
        box: dict[str, Any] = {
            "boxstyle": "round,pad=0.35",
            "fc": "#fde0c5" if node in marked else "#e8f0f8",
            "ec": INK,
        }
        ax.text(*places[node], node, bbox=box, fontsize=9, zorder=4, **style)
    taken: list[Array] = []
    for arrow, route in zip(arrows, routes, strict=True):
        points = np.array([places[stop] for stop in route])
        points[0] += [0.1 * np.tanh(points[1, 0] - points[0, 0]), -0.12]
        points[-1] += [0.15 * np.tanh(points[-2, 0] - points[-1, 0]), 0.13]
        line: dict[str, Any] = {
            "color": arrow.colour,
            "linestyle": "--" if arrow.dashed else "-",
            "linewidth": 1.2,
        }
        ax.add_patch(FancyArrowPatch(path=Path(points), arrowstyle="->", mutation_scale=13, **line))
        if arrow.label:  # where it is farthest from the labels so far
            spots = [a + t * (b - a) for a, b in pairwise(points) for t in (0.5, 0.3, 0.7)]
            room = [min([*(np.hypot(*((s - t) * [1, 2])) for t in taken), 0.7]) for s in spots]
            taken.append(spots[np.argmax(room)])
            box = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.85}
            ax.text(*taken[-1], arrow.label, color=arrow.colour, bbox=box, fontsize=7.5, **style)
    corners = np.array(list(places.values()))
    low, high = corners.min(axis=0) - [0.55, 0.3], corners.max(axis=0) + np.array([0.55, 0.3])
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
