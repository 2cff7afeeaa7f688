"""Growing a forest: room for new nodes, bounded depth and a node budget."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from .._core import Array, check_limit, ranges
from ._growth import DONE, NO_ROOM, TOO_DEEP, TOO_LARGE, TRIAL, Limits, Rows, insert_rows
from ._tree import (
    CHILDREN,
    COUNT,
    LABEL,
    MAX_COUNT,
    SIZE,
    STAMP,
    USED,
    Forest,
    graft,
    merge_leaves,
    pack,
)
from ._votes import SPLITS

UNBOUNDED = 2**31 - 1
MAX_CELLS = 2_000_000_000
_KEPT_AT_THE_BOUND = 0.8
_MAX_DEPTH = 40
_ABREAST = 32


@cache
def make_limits(children: int | None, nodes: int | None) -> Limits:
    """The limits for these parameters. Without a bound on the children it is the paper's tree."""
    if children is None:
        return Limits(UNBOUNDED, UNBOUNDED, int(nodes or UNBOUNDED), 1, 2)
    margin = _ABREAST * (min(int(children), 64) + 2)
    return Limits(int(children), _MAX_DEPTH, int(nodes or UNBOUNDED), _ABREAST, margin)


def allocate(stretch: Array, capacity: int) -> Forest:
    """Trees without nodes, one for each row of `stretch`."""
    n_trees, width = stretch.shape
    points = np.zeros((n_trees, capacity, width), np.float32)
    nodes = np.zeros((n_trees, capacity, 5), np.int32)
    return Forest(points, nodes, np.zeros((n_trees, 2), np.int64), np.array(stretch))


def check_size(tree: Forest, n_trees: int) -> None:
    """Refuse a forest of so many trees like these."""
    cells = n_trees * tree.totals[:, SIZE].mean() * tree.points.shape[2]
    check_limit("nodes × columns", cells, MAX_CELLS, "Set max_nodes, or use fewer trees.")


def one_tree(forest: Forest, t: int) -> Forest:
    """A view of tree t."""
    return Forest(*(part[t : t + 1] for part in forest))


def packed(forest: Forest, spare: int = 0) -> Forest:
    """A copy in breadth-first order, with `spare` free slots at least."""
    result = allocate(forest.stretch, int(forest.totals[:, SIZE].max()) + spare)
    for t in np.flatnonzero(forest.totals[:, SIZE]):
        result.totals[t] = pack(
            forest.points[t], forest.nodes[t], 0, result.points[t], result.nodes[t]
        )
    return result


def joined(trees: Iterable[Forest], stretch: Array) -> Forest:
    """Packed trees as one forest. Each is copied as it comes, so that few are held twice."""
    forest = allocate(stretch, 0)
    for t, tree in enumerate(trees):
        check_size(tree, len(stretch))
        size = tree.nodes.shape[1]
        if size > forest.nodes.shape[1]:
            forest = packed(forest, spare=size + size // 8 - int(forest.totals[:, SIZE].max()))
        forest.points[t, :size], forest.nodes[t, :size] = tree.points[0], tree.nodes[0]
        forest.totals[t] = size
    return forest


def merged(forest: Forest, threshold: float, n_classes: int) -> Forest:
    """The forest after off-line pruning."""
    forest = packed(forest)
    for nodes, total in zip(forest.nodes, forest.totals, strict=True):
        merge_leaves(nodes[: total[SIZE]], threshold, n_classes)
    return packed(packed(forest))  # the first copy counts what is left


def leaves_under(forest: Forest, t: int, node: int = 0) -> tuple[Rows, int]:
    """The leaves of a subtree, as rows that no leaf will take in, and its number of nodes."""
    most = min(int(forest.totals[t, SIZE]), 2 * int(forest.nodes[t, node, COUNT]))
    copy = allocate(forest.stretch[t : t + 1], most)
    size = pack(forest.points[t], forest.nodes[t], node, copy.points[0], copy.nodes[0])
    leaves = np.flatnonzero(copy.nodes[0, :size, CHILDREN] == 0)
    return Rows(copy.points[0, leaves], copy.nodes[0, leaves]), size


def keep_best(priority: Array, labels: Array, n_kept: int, favoured: Array | bool = True) -> Array:
    """Sorted indices of the `n_kept` highest priorities, after a quota for each class.

    The quotas make up half. Only `favoured` entries can fill one.
    """
    order = np.argsort(-priority)
    classes = labels[order].astype(np.min_scalar_type(labels.max()))  # small ones sort faster
    by_class, sizes = order[np.argsort(classes, kind="stable")], np.bincount(labels)
    quota = max(n_kept // (2 * np.count_nonzero(sizes)), 1)
    first = np.zeros(len(labels), bool)
    first[by_class] = ranges(0 * sizes, sizes) < quota
    return np.sort(order[np.argsort(~(first & favoured)[order], kind="stable")[:n_kept]])


def _plant(leaves: Rows, limits: Limits) -> Forest:
    """A new tree of leaves that are already stretched."""
    n, width = leaves.points.shape
    order = np.random.default_rng([n, int(leaves.facts[:, STAMP].max())]).permutation(n)
    tree = allocate(np.ones((1, width), np.float32), 4 * n + limits.margin)
    free = limits._replace(depth=UNBOUNDED, nodes=UNBOUNDED)
    return packed(grow(tree, leaves, order[None], free, no_votes(0)))


def _replace(forest: Forest, t: int, node: int, size: int, tree: Forest) -> Forest:
    needed = int(tree.totals[0, SIZE])
    if forest.totals[t, USED] * (node > 0) + needed > forest.nodes.shape[1]:
        # Packing would renumber `node`, so the arrays are only made longer.
        extra = ((0, 0), (0, needed), (0, 0))
        points, nodes = np.pad(forest.points, extra), np.pad(forest.nodes, extra)
        forest = Forest(points, nodes, forest.totals.copy(), forest.stretch)
    graft(forest, t, node, size, tree.points[0], tree.nodes[0])
    return forest


def _rebalance(forest: Forest, t: int, path: Array, limits: Limits) -> Forest:
    """Plant again a subtree on `path` that is too tall for its rows.

    It is the highest of those near the lowest in size, so that a long chain at the bottom of a
    large tree does not cost the whole tree.
    """
    counts = forest.nodes[t, path, COUNT].astype(np.int64)
    too_tall = np.arange(len(path), 0, -1) > 1.5 * np.log2(counts) + 2
    too_tall &= counts <= 4 * limits.depth * counts[too_tall].min(initial=MAX_COUNT)
    node = int(path[too_tall.argmax()])
    leaves, size = leaves_under(forest, t, node)
    return _replace(forest, t, node, size, _plant(leaves, limits))


def _evict(forest: Forest, t: int, limits: Limits) -> Forest:
    """Plant a tree again without the leaves that have gone longest without taking in a row."""
    leaves, size = leaves_under(forest, t)
    stamps, labels = leaves.facts[:, STAMP], leaves.facts[:, LABEL]
    # A class that has stopped arriving keeps a quota. For a rare one that goes on arriving, a
    # quota would keep its leaves longer than its neighbours', and so overstate it.
    stopped = ~np.isin(labels, labels[stamps >= np.median(stamps)])
    n_kept, planted = len(labels), size
    while planted > max(limits.nodes * (1 + _KEPT_AT_THE_BOUND) / 2, 1):
        n_kept = max(int(n_kept * _KEPT_AT_THE_BOUND * limits.nodes / planted), 1)
        kept = keep_best(stamps, labels, n_kept, stopped)
        tree = _plant(Rows(*(field[kept] for field in leaves)), limits)
        planted = int(tree.totals[0, SIZE])
    return _replace(forest, t, 0, size, tree)


def grow(forest: Forest, rows: Rows, orders: Array, limits: Limits, trials: Array) -> Forest:
    """Insert rows[orders[t]] into each tree t: in place, until the forest needs more room."""
    done = 0
    while True:
        event, done, path = insert_rows(forest, rows, orders, done, limits, trials)
        if event == DONE:
            return forest
        t = (done - 1) // orders.shape[1]
        if event == NO_ROOM:
            check_size(forest, len(orders))
            forest = packed(forest, spare=2 * int(forest.totals[:, SIZE].max() + limits.margin))
        elif event == TOO_DEEP:
            forest = _rebalance(forest, t, path, limits)
        elif event == TOO_LARGE:
            forest = _evict(forest, t, limits)


def no_votes(n_trials: int) -> Array:
    """Room for the votes on so many trials."""
    return np.zeros((n_trials, len(SPLITS), 2))


def grow_tree(
    tree: Forest, rows: Rows, limits: Limits, seed: tuple[int, ...]
) -> tuple[Forest, Array]:
    """A copy of one tree that has taken in the rows in its own shuffle; and its trial votes."""
    n, trials = len(rows.facts), no_votes(rows.facts[:, TRIAL].max())
    tree = packed(tree, spare=min(2 * n, 3 * limits.nodes) + limits.margin)
    order = np.random.default_rng(seed).permutation(n)
    return packed(grow(tree, rows, order[None], limits, trials)), trials
