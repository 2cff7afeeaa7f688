"""Growing a forest: room for new nodes, bounded depth and a node budget."""

from collections.abc import Sequence

import numpy as np

from .._base import Array
from .._validation import check_limit
from ._tree import (
    CHILDREN,
    COUNT,
    DONE,
    LABEL,
    MAX_COUNT,
    NO_ROOM,
    PATH_LENGTH,
    SIZE,
    STAMP,
    TOO_DEEP,
    TOO_LARGE,
    USED,
    Forest,
    Limits,
    Rows,
    graft,
    insert_rows,
    merge_leaves,
    pack,
)

UNBOUNDED = 2**31 - 1
MAX_CELLS = 2_000_000_000
_KEPT_AT_THE_BOUND = 0.8


def allocate(stretch: Array, capacity: int) -> Forest:
    """Trees without nodes, one for each row of `stretch`."""
    n_trees, width = stretch.shape
    points = np.zeros((n_trees, capacity, width), np.float32)
    nodes = np.zeros((n_trees, capacity, 5), np.int32)
    return Forest(points, nodes, np.zeros((n_trees, 2), np.int64), np.array(stretch))


def check_size(tree: Forest, n_trees: int) -> Forest:
    """Refuse a forest of so many trees like these."""
    cells = n_trees * tree.totals[:, SIZE].mean() * tree.points.shape[2]
    check_limit("nodes × columns", cells, MAX_CELLS, "Set max_nodes, or use fewer trees.")
    return tree


def one_tree(forest: Forest, t: int) -> Forest:
    """A view of tree t."""
    return Forest(*(part[t : t + 1] for part in forest))


def packed(forests: Sequence[Forest], spare: int = 0) -> Forest:
    """A copy of all their trees in breadth-first order, with `spare` free slots at least."""
    capacity = max(int(forest.totals[:, SIZE].max()) for forest in forests) + spare
    result = allocate(np.concatenate([forest.stretch for forest in forests]), capacity)
    trees = (tree for f in forests for tree in zip(f.points, f.nodes, f.totals, strict=True))
    for t, (points, nodes, total) in enumerate(trees):
        if total[SIZE]:
            result.totals[t] = pack(points, nodes, 0, result.points[t], result.nodes[t])
    return result


def merged(forest: Forest, threshold: float, n_classes: int) -> Forest:
    """The forest after off-line pruning."""
    forest = packed([forest])
    for nodes, total in zip(forest.nodes, forest.totals, strict=True):
        merge_leaves(nodes[: total[SIZE]], threshold, n_classes)
    return packed([packed([forest])])  # the first copy counts what is left


def leaves_under(forest: Forest, t: int, node: int = 0) -> tuple[Rows, int]:
    """The leaves of a subtree, as rows that no leaf will take in, and its number of nodes."""
    most = min(int(forest.totals[t, SIZE]), 2 * int(forest.nodes[t, node, COUNT]))
    copy = allocate(forest.stretch[t : t + 1], most)
    size = pack(forest.points[t], forest.nodes[t], node, copy.points[0], copy.nodes[0])
    leaves = np.flatnonzero(copy.nodes[0, :size, CHILDREN] == 0)
    labels, counts, stamps = (copy.nodes[0, leaves, field] for field in (LABEL, COUNT, STAMP))
    return Rows(copy.points[0, leaves], labels, counts, stamps, np.zeros_like(labels)), size


def keep_best(priority: Array, labels: Array, n_kept: int) -> Array:
    """Sorted indices of the `n_kept` highest priorities, with half shared evenly among classes."""
    by_class = np.lexsort((-priority, labels))
    ordered = labels[by_class]
    rank = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    quota = max(n_kept // (2 * int((rank == 0).sum())), 1)
    return np.sort(by_class[np.lexsort((-priority[by_class], rank >= quota))[:n_kept]])


def _plant(leaves: Rows, most_children: int) -> Forest:
    """A new tree of leaves that are already stretched."""
    n, width = leaves.points.shape
    order = np.random.default_rng([n, int(leaves.stamps.max())]).permutation(n)
    tree = allocate(np.ones((1, width), np.float32), 4 * n + 16)
    return packed([grow(tree, leaves, order[None], Limits(most_children, UNBOUNDED, UNBOUNDED))])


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
    return _replace(forest, t, node, size, _plant(leaves, limits.children))


def _evict(forest: Forest, t: int, limits: Limits) -> Forest:
    """Plant a tree again without the leaves that have gone longest without taking in a row."""
    leaves, size = leaves_under(forest, t)
    n_kept, planted = len(leaves.labels), size
    while planted > max(limits.nodes * (1 + _KEPT_AT_THE_BOUND) / 2, 1):
        n_kept = max(int(n_kept * _KEPT_AT_THE_BOUND * limits.nodes / planted), 1)
        kept = keep_best(leaves.stamps, leaves.labels, n_kept)
        tree = _plant(Rows(*(field[kept] for field in leaves)), limits.children)
        planted = int(tree.totals[0, SIZE])
    return _replace(forest, t, 0, size, tree)


def grow(forest: Forest, rows: Rows, orders: Array, limits: Limits) -> Forest:
    """Insert rows[orders[t]] into each tree t: in place, until the forest needs more room."""
    done, path = np.zeros(len(orders), np.int64), np.empty(PATH_LENGTH, np.int64)
    while True:
        event, t, depth = insert_rows(forest, rows, orders, done, limits, path)
        if event == DONE:
            return forest
        if event == NO_ROOM:
            check_size(forest, len(orders))
            forest = packed([forest], spare=2 * int(forest.totals[:, SIZE].max()) + 64)
        elif event == TOO_DEEP:
            forest = _rebalance(forest, t, path[: depth + 1], limits)
        elif event == TOO_LARGE:
            forest = _evict(forest, t, limits)


def grow_tree(tree: Forest, rows: Rows, limits: Limits, seed: tuple[int, ...]) -> Forest:
    """A copy of one tree that has taken in the rows in its own shuffle."""
    n = len(rows.labels)
    tree = packed([tree], spare=min(2 * n, 3 * limits.nodes) + 16)
    return packed([grow(tree, rows, np.random.default_rng(seed).permutation(n)[None], limits)])
