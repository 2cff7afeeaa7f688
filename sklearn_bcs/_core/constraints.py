"""Required edges, forbidden edges and tiers, as matrices indexed [effect, cause]."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

from .arrays import Array
from .header import Header
from .saving import saved_as


@saved_as("constraints")
class Constraints(NamedTuple):
    """What the user knows about a graph."""

    required: Array
    allowed: Array
    after: Array  # [i, j]: i comes after j in every admissible order; transitive

    def subset(self, columns: Array) -> Constraints:
        """The constraints among `columns`."""
        return Constraints(*(np.ascontiguousarray(m[np.ix_(columns, columns)]) for m in self))


def _edge_matrix(edges: Any, header: Header, parameter: str) -> Array:
    matrix = np.zeros((len(header), len(header)), dtype=bool)
    for edge in () if edges is None else edges:
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise ValueError(f"{parameter} must hold (cause, effect) pairs, not {edge!r}.")
        cause, effect = (header.position(end, parameter) for end in edge)
        matrix[effect, cause] = True
    return matrix


def _later_tier(tiers: Any, header: Header) -> Array:
    level = np.full(len(header), np.nan)
    for position, tier in enumerate(() if tiers is None else tiers):
        if isinstance(tier, str) or not hasattr(tier, "__iter__"):
            raise ValueError(f"tiers must hold lists of columns, not {tier!r}.")
        for column in (header.position(member, "tiers") for member in tier):
            if level[column] < position:
                raise ValueError(f"Column {header.shown(column)!r} is in two tiers.")
            level[column] = position
    return np.asarray(level[:, None] > level)


def resolve_constraints(
    header: Header, required_edges: Any, forbidden_edges: Any, tiers: Any = None
) -> Constraints:
    """Look the columns up, and refuse knowledge that contradicts itself."""
    required = _edge_matrix(required_edges, header, "required_edges")
    forbidden = _edge_matrix(forbidden_edges, header, "forbidden_edges")
    for effect, cause in zip(*(required & forbidden).nonzero(), strict=True):
        edge = f"{header.shown(cause)!r} -> {header.shown(effect)!r}"
        raise ValueError(f"The edge {edge} is both required and forbidden.")
    itself = np.eye(len(header), dtype=bool)
    after = required | _later_tier(tiers, header)
    if required.any():
        after |= np.isfinite(shortest_path(after, unweighted=True)) & ~itself
    if cycle := (after & after.T).any(axis=1).nonzero()[0].tolist():
        raise ValueError(
            f"required_edges{' and tiers' if tiers is not None else ''} form a cycle through "
            f"{[header.shown(i) for i in cycle]}."
        )
    return Constraints(required, ~(forbidden | after.T | itself), after)


def sort_within(preferred: Array, after: Array) -> Array:
    """The order closest to `preferred` that puts each i after every j with `after[i, j]`."""
    waiting = after[preferred[:, None], preferred]
    late, early = waiting.nonzero()
    if (late > early).all():
        return preferred
    blockers = waiting.sum(axis=1)
    order = np.empty_like(preferred)
    for position in range(len(order)):
        free = np.argmax(blockers == 0)
        order[position] = preferred[free]
        blockers -= waiting[:, free]
        blockers[free] = -1
    return order
