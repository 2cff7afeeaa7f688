"""Required edges, forbidden edges and tiers, as matrices indexed [effect, cause]."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

from ._base import Array
from ._validation import column_index


class Constraints(NamedTuple):
    """What the user knows about a graph."""

    required: Array
    allowed: Array
    after: Array  # [i, j]: i comes after j in every admissible order; transitive

    def subset(self, columns: Array) -> "Constraints":
        """The constraints among `columns`."""
        return Constraints(*(np.ascontiguousarray(m[np.ix_(columns, columns)]) for m in self))


def _edge_matrix(edges: Any, names: Sequence[str], parameter: str) -> Array:
    matrix = np.zeros((len(names), len(names)), dtype=bool)
    for edge in () if edges is None else edges:
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise ValueError(f"{parameter} must hold (cause, effect) pairs, not {edge!r}.")
        cause, effect = (column_index(end, names, parameter) for end in edge)
        matrix[effect, cause] = True
    return matrix


def _later_tier(tiers: Any, names: Sequence[str]) -> Array:
    level = np.full(len(names), np.nan)
    for position, tier in enumerate(() if tiers is None else tiers):
        if isinstance(tier, str) or not hasattr(tier, "__iter__"):
            raise ValueError(f"tiers must hold lists of columns, not {tier!r}.")
        for column in (column_index(member, names, "tiers") for member in tier):
            if level[column] < position:
                raise ValueError(f"Column {names[column]!r} is in two tiers.")
            level[column] = position
    return np.asarray(level[:, None] > level)


def resolve_constraints(
    names: Sequence[str], required_edges: Any, forbidden_edges: Any, tiers: Any = None
) -> Constraints:
    """Look the columns up, and refuse knowledge that contradicts itself."""
    required = _edge_matrix(required_edges, names, "required_edges")
    forbidden = _edge_matrix(forbidden_edges, names, "forbidden_edges")
    for effect, cause in np.argwhere(required & forbidden):
        raise ValueError(
            f"The edge {names[cause]!r} -> {names[effect]!r} is both required and forbidden."
        )
    itself = np.eye(len(names), dtype=bool)
    after = required | _later_tier(tiers, names)
    if required.any():
        after |= np.isfinite(shortest_path(after, unweighted=True)) & ~itself
    if len(cycle := np.unique(np.argwhere(after & after.T))):
        raise ValueError(
            f"required_edges{' and tiers' if tiers is not None else ''} form a cycle through "
            f"{[names[i] for i in cycle]}."
        )
    return Constraints(required, ~(forbidden | after.T | itself), after)


def sort_within(preferred: Array, after: Array) -> Array:
    """The order closest to `preferred` that puts each i after every j with `after[i, j]`."""
    waiting = after[np.ix_(preferred, preferred)]
    if not np.triu(waiting).any():
        return preferred
    blockers = waiting.sum(axis=1)
    order = np.empty_like(preferred)
    for position in range(len(order)):
        free = np.argmax(blockers == 0)
        order[position] = preferred[free]
        blockers -= waiting[:, free]
        blockers[free] = -1
    return order
