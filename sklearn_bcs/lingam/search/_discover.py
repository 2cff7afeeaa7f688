"""From standardised rows to a graph: order, prune, refine."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from ..._core import Array, Constraints, sort_within
from ..preprocessing._sample import Sample
from ._direct import direct_order, negentropy
from ._ica import ica_order, peeled_order, unmix
from ._prune import EXACT, edge_cost, prune
from ._refine import refine_order, revise_parents

type Progress = Callable[[Iterable[int]], Iterable[int]]

_FEW_ROWS = 300  # on up to about so many, most errors are missed edges


class Graph(NamedTuple):
    """A causal order, and a mask indexed [effect, cause]."""

    order: Array
    parents: Array


def free_columns(sample: Sample, known: Constraints) -> Array:
    """A mask of the columns that are neither constant nor an exact function of the others."""
    free = ~sample.constant
    correlation = sample.correlation
    _, failure = dpotrf(correlation - EXACT * np.eye(len(free)))
    if not failure:  # so every eigenvalue is over EXACT
        return free
    # Of columns that determine each other, the most normal one is taken for the sum.
    shape = [negentropy(z, z, 1.0, 0.0, sample.weights, sample.size) for z in sample.z]
    remainder = correlation.copy()
    for i in sort_within(np.argsort(-np.round(shape, 5), kind="stable"), known.after):
        free[i] &= remainder[i, i] > EXACT
        if free[i]:
            remainder -= np.outer(remainder[i], remainder[i] / remainder[i, i])
    return free


def _first_order(sample: Sample, known: Constraints, method: str, published: bool) -> Iterable[int]:
    # Columns that nothing may cause, as lagged ones, come first and need no order among them.
    is_given = np.asarray(~(known.allowed | known.after).any(axis=1))
    if is_given.all():
        return range(len(is_given))
    if is_given.any():
        rest = np.flatnonzero(~is_given)
        later = _first_order(sample.given(is_given), known.subset(rest), method, published)
        return chain(np.flatnonzero(is_given), (rest[i] for i in later))
    if method == "direct":
        return direct_order(sample, known.after, exact=published)
    return ica_order(unmix(sample)) if published else peeled_order(unmix(sample))


def _n_candidates(sample: Sample, known: Constraints, parents: Array) -> float:
    """Among how many candidates an edge is taken to have been picked, for its cost.

    In a dense graph an edge is no surprise. That counts where rows are few; with many, true edges
    pass any bar, and a lower one would only let in false ones.
    """
    n_pairs = (known.allowed | known.allowed.T).sum() / 2
    odds_against = n_pairs / (parents.sum() + 1)
    return float(min(max(odds_against * max(sample.size / _FEW_ROWS, 1), 1), len(parents)))


def search(
    sample: Sample,
    known: Constraints,
    *,
    start: str | Array = "direct",
    refine: bool = True,
    penalty: float = 1.0,
    progress: Progress = iter,
) -> Graph:
    """The graph of columns of full rank, from a method's order or from a given one."""
    p = len(sample.z)
    if isinstance(start, str) or len(start) != p:
        method = start if isinstance(start, str) else "direct"
        start = np.fromiter(progress(_first_order(sample, known, method, not refine)), np.int64)
    order = sort_within(start.copy(), known.after)
    scarcity = sample.scarcity()
    costs = edge_cost(sample.size, p) * scarcity

    def pruned(costs: Array) -> Array:
        return prune(sample.correlation, order, known.allowed, known.required, costs, sample.size)

    if not refine:
        return Graph(order, pruned(penalty * costs))
    # Sparsity is evidence about the order, so the search keeps at least the usual edge cost.
    strictness = max(penalty, 1.0)
    parents = pruned(strictness * costs)
    refine_order(sample, known, order, parents, strictness * costs, scarcity)
    costs = edge_cost(sample.size, _n_candidates(sample, known, parents)) * scarcity
    before = parents.copy()
    revise_parents(sample, known, order, parents, strictness * costs, scarcity)
    if (parents != before).any():
        refine_order(sample, known, order, parents, strictness * costs, scarcity, parents != before)
        revise_parents(sample, known, order, parents, strictness * costs, scarcity)
    return Graph(order, parents if penalty >= 1 else pruned(penalty * costs))


def discover(sample: Sample, known: Constraints, **options: Any) -> Graph:
    """`search` the free columns with these options, then attach the constant and derived ones."""
    free = free_columns(sample, known)
    if free.all():
        return search(sample, known, **options)
    columns = np.flatnonzero(free)
    parents = known.required.copy()
    order = columns
    if len(columns):
        graph = search(sample.subset(columns), known.subset(columns), **options)
        parents[np.ix_(columns, columns)] = graph.parents
        order = columns[graph.order]
    order = sort_within(np.concatenate([order, np.flatnonzero(~free)]), known.after | parents)
    allowed = known.allowed & free & (~free & ~sample.constant)[:, None]
    costs = np.full(allowed.shape, edge_cost(sample.size, len(order)))
    parents |= prune(sample.correlation, order, allowed, known.required, costs, sample.size)
    return Graph(order, parents)
