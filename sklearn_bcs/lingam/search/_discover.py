"""From standardised rows to a graph: order, prune, refine."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..._core import Array, Constraints, sort_within
from .._sample import Sample
from ._direct import direct_order, negentropy
from ._ica import ica_order, unmix
from ._prune import EXACT, edge_cost, prune
from ._refine import refine_order


class Graph(NamedTuple):
    """A causal order, and a mask indexed [effect, cause]."""

    order: Array
    parents: Array


def free_columns(sample: Sample, known: Constraints) -> Array:
    """A mask of the columns that are neither constant nor an exact function of the others."""
    free, correlation = ~sample.constant, sample.correlation
    if np.linalg.eigvalsh(correlation)[0] > EXACT:
        return free
    # Of columns that determine each other, the most normal one is taken for the sum.
    shape = [negentropy(z, z, 1.0, 0.0, sample.weights, sample.size) for z in sample.z]
    remainder = correlation.copy()
    for i in sort_within(np.argsort(-np.round(shape, 5), kind="stable"), known.after):
        free[i] &= remainder[i, i] > EXACT
        if free[i]:
            remainder -= np.outer(remainder[i], remainder[i] / remainder[i, i])
    return free


def _subset(sample: Sample, columns: Array) -> Sample:
    each = {
        name: getattr(sample, name)[columns] for name in ("z", "mean", "scale", "constant", "blur")
    }
    return sample._replace(correlation=sample.correlation[np.ix_(columns, columns)], **each)


def search(
    sample: Sample,
    known: Constraints,
    *,
    start: str | Array = "direct",
    refine: bool = True,
    penalty: float = 1.0,
    progress: Callable[[Iterable[int]], Iterable[int]] = iter,
) -> Graph:
    """The graph of columns of full rank, from a method's order or from a given one."""
    if isinstance(start, str):
        if start == "direct":
            found: Iterable[int] = direct_order(sample, known.after, exact=not refine)
        else:
            found = ica_order(unmix(sample))
        start = np.fromiter(progress(found), dtype=np.int64)
    order, cost = sort_within(start.copy(), known.after), edge_cost(sample.size, len(start))

    def pruned(penalty: float) -> Array:
        edges = known.allowed, known.required
        return np.asarray(prune(sample.correlation, order, *edges, penalty * cost, sample.size))

    if refine:
        # Sparsity is evidence about the order, so the search keeps at least the usual edge cost.
        parents = pruned(max(penalty, 1.0))
        refine_order(sample, known, order, parents, max(penalty, 1.0) * cost)
        if penalty >= 1:
            return Graph(order, parents)
    return Graph(order, pruned(penalty))


def discover(
    sample: Sample, known: Constraints, find: Callable[[Sample, Constraints], Graph]
) -> Graph:
    """`find` the graph of the free columns, then attach the constant and derived ones."""
    free = free_columns(sample, known)
    if free.all():
        return find(sample, known)
    columns, rest = np.flatnonzero(free), np.flatnonzero(~free)
    parents, order = known.required.copy(), columns
    if len(columns):
        graph = find(_subset(sample, columns), known.subset(columns))
        parents[np.ix_(columns, columns)], order = graph.parents, columns[graph.order]
    order = sort_within(np.concatenate([order, rest]), known.after | parents)
    allowed = known.allowed & free & ~sample.constant[:, None]
    cost = edge_cost(sample.size, len(order))
    parents[rest] = prune(sample.correlation, order, allowed, known.required, cost, sample.size)[
        rest
    ]
    return Graph(order, parents)
