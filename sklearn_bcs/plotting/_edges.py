"""The edges of a causal graph: which to draw, and how each looks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb

from ..lingam.search._confidence import DECIDED
from ._display import INK, NEGATIVE
from ._drawing import Arrow
from ._layout import Link

MOST_LABELS = 20  # with more edges than this, their numbers would hide the graph
_THINNEST = 0.6  # points
_THICKEST = 3.0
_PALEST = 0.45  # the share of its colour that the weakest edge has; the rest is white


class Edge(NamedTuple):
    """One row of `LiNGAM.summary()`."""

    cause: str
    effect: str
    lag: int
    weight: float
    standardized_weight: float
    confidence: float
    is_decided: bool

    @property
    def ends(self) -> tuple[str, str, int]:
        """What makes it the same edge in another graph."""
        return self.cause, self.effect, self.lag

    @property
    def label(self) -> str:
        """The weight, then the lag or else what the direction rests on."""
        if self.lag:
            second_line = f"lag {self.lag}"
        elif self.is_decided and self.confidence < DECIDED:  # by the user's knowledge
            second_line = "given"
        else:
            second_line = f"{self.confidence:.0%}"
        return f"{self.weight:.3g}\n{second_line}"

    def link(self, is_labelled: bool) -> Link:
        """The edge, for the layout. Effects that take time may run against the layers."""
        return Link(self.cause, self.effect, self.label if is_labelled else "", not self.lag)

    def arrow(self, is_labelled: bool) -> Arrow:
        """The stronger the effect, the thicker and darker. An undecided edge has no head."""
        strength = min(abs(self.standardized_weight), 1)
        share = _PALEST + (1 - _PALEST) * strength
        colour = share * np.array(to_rgb(INK if self.weight > 0 else NEGATIVE)) + 1 - share
        return Arrow(
            label=self.label if is_labelled else "",
            colour=tuple(colour.clip(0, 1)),
            width=_THINNEST + (_THICKEST - _THINNEST) * strength,
            line_style="dotted" if self.lag else "solid" if self.is_decided else "dashed",
            has_head=self.is_decided,
        )


def read_edges(table: Any) -> list[Edge]:
    """The rows of `summary()`, or of `edges_`, whose weights then count as standardised."""
    fields = table.dtype.names if isinstance(table, np.ndarray) else list(table)
    columns = {field: np.asarray(table[field]).tolist() for field in fields}
    columns.setdefault("lag", [0] * len(columns["cause"]))
    columns.setdefault("standardized_weight", columns["weight"])
    if "doubt" in columns:
        columns["is_decided"] = [not doubt for doubt in columns["doubt"]]
    else:
        columns["is_decided"] = [confidence >= DECIDED for confidence in columns["confidence"]]
    return [Edge(*row) for row in zip(*(columns[field] for field in Edge._fields), strict=True)]


def strong_edges(edges: Sequence[Edge], threshold: float) -> list[Edge]:
    """The edges whose standardised weight is at least `threshold` in size."""
    return [edge for edge in edges if abs(edge.standardized_weight) >= threshold]


def causes_of(focus: str, edges: Sequence[Edge]) -> set[str]:
    """A column, and all that may lead to it. An undecided edge may lead either way."""
    steps = [(edge.effect, edge.cause) for edge in edges]
    steps += [(edge.cause, edge.effect) for edge in edges if not edge.is_decided]
    found = {focus}
    while new := {cause for effect, cause in steps if effect in found} - found:
        found |= new
    return found


def legend(edges: Sequence[Edge], is_labelled: bool) -> str:
    """What the marks of these edges mean."""
    lines = ["thicker: a stronger standardised effect; red: a negative one"]
    if is_labelled:
        lines.append("labels: the weight, and the confidence in the direction")
    styles = []
    if any(not edge.is_decided for edge in edges):
        styles.append("dashed: the direction is undecided")
    if any(edge.lag for edge in edges):
        styles.append("dotted: from an earlier row")
    return "\n".join([*lines, "; ".join(styles)]).strip()
