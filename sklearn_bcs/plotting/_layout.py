"""Where a graph's nodes and edges go, by Graphviz's layered layout. Lengths are in points.

Graphviz is given sizes alone, so a name never has to be escaped for it.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pygraphviz
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from .._core import Array, check_limit

POINTS_AN_INCH = 72
NAME_FONT_SIZE = 9
LABEL_FONT_SIZE = 7.5
_NAME_PADDING = np.array([12, 8])
_LINE_SPACING = 1.25
_PAGE_SIDE = 11 * POINTS_AN_INCH  # a layout that fits this square is good enough
_LINE_LENGTH = 14  # characters, where names have to be wrapped
_MOST_PARTS = 1_000  # nodes and edges: more is unreadable, and Graphviz would take minutes
_WORD = re.compile(r"[^ _./:-]+[ _./:-]*|[ _./:-]+")


class Link(NamedTuple):
    """An edge to find a route for."""

    cause: str
    effect: str
    label: str = ""
    sets_layers: bool = True  # whether the effect should come after the cause


class Route(NamedTuple):
    """The course of one edge."""

    curve: Array  # the control points of cubic Bézier curves, from the cause on
    tip: Array  # where the arrow's head ends
    label_centre: Array | None


class Layout(NamedTuple):
    """A graph on a page whose lower left corner is (0, 0)."""

    texts: dict[str, str]  # each name, with any line breaks
    centres: dict[str, Array]
    boxes: dict[str, Array]  # width and height
    routes: list[Route]
    size: Array


def _wrap(name: str) -> str:
    """A name in short lines, broken after spaces and punctuation where it has any."""
    lines = [""]
    for word in _WORD.findall(name):
        for start in range(0, len(word), 2 * _LINE_LENGTH):
            piece = word[start : start + 2 * _LINE_LENGTH]
            if lines[-1] and len(lines[-1] + piece) > _LINE_LENGTH:
                lines.append("")
            lines[-1] += piece
    return "\n".join(lines)


def _text_size(text: str, font_size: float) -> Array:
    font = FontProperties(size=font_size)
    lines = text.split("\n")
    widths = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines]
    return np.array([max(widths), len(lines) * font_size * _LINE_SPACING])


def _blank_label(text: str) -> str:
    """A Graphviz label that only takes up the room of `text`."""
    width, height = np.ceil(_text_size(text, LABEL_FONT_SIZE) + 4).astype(int)
    size = f'fixedsize="true" width="{width}" height="{height}"'
    return f'<<table border="0" {size}><tr><td></td></tr></table>>'


def _numbers(text: str) -> Array:
    return np.array(text.split(","), dtype=float)


def _route(edge: pygraphviz.Edge) -> Route:
    tip, *curve = edge.attr["pos"].removeprefix("e,").split()
    label_centre = _numbers(edge.attr["lp"]) if edge.attr["lp"] else None
    return Route(np.array([_numbers(point) for point in curve]), _numbers(tip), label_centre)


def _run_graphviz(texts: dict[str, str], links: Sequence[Link], direction: str) -> Layout:
    graph = pygraphviz.AGraph(directed=True, strict=False)
    graph.graph_attr.update(rankdir=direction, nodesep=0.18, ranksep=0.4, pack=10, nslimit=5)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.7)
    numbers = {name: number for number, name in enumerate(texts)}
    boxes = {name: _text_size(text, NAME_FONT_SIZE) + _NAME_PADDING for name, text in texts.items()}
    for name, number in numbers.items():
        width, height = boxes[name] / POINTS_AN_INCH
        graph.add_node(number, width=width, height=height)
    keys = [(numbers[link.cause], numbers[link.effect], str(k)) for k, link in enumerate(links)]
    for key, link in zip(keys, links, strict=True):
        label = {"label": _blank_label(link.label)} if link.label else {}
        graph.add_edge(*key, constraint=str(link.sets_layers).lower(), **label)
    graph.layout("dot")
    size = _numbers(graph.graph_attr["bb"])[2:]
    centres = {name: _numbers(graph.get_node(k).attr["pos"]) for name, k in numbers.items()}
    routes = [_route(graph.get_edge(*key)) for key in keys]
    return Layout(texts, centres, boxes, routes, size)


def lay_out(names: Sequence[str], links: Sequence[Link]) -> Layout:
    """Place the nodes and route the edges.

    Causes go at the top. If that is too large the names are wrapped, and then causes go left.
    """
    advice = "Pass a higher threshold or a focus, or draw an AdjacencyMatrixDisplay."
    check_limit("nodes and edges to draw", len(names) + len(links), _MOST_PARTS, advice)
    whole = {name: name for name in names}
    wrapped = {name: _wrap(name) for name in names}
    tried = []
    for texts, direction in ((whole, "TB"), (wrapped, "TB"), (wrapped, "LR")):
        tried.append(_run_graphviz(texts, links, direction))
        if tried[-1].size.max() <= _PAGE_SIDE:
            break
    return min(tried, key=lambda layout: layout.size.max())
