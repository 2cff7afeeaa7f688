"""Self-generating neural trees (Inoue and Narihisa 2008), as kernels on flat arrays.

A tree is `points` (nodes, width) and `nodes` (nodes, 5), with the root at 0. A node's children
lie side by side, so adding one moves them to the end of the used part; `pack` drops what that
leaves behind. Equal rows of different classes become the children of one TIED node, which is a
leaf to the search.
"""

from typing import NamedTuple

import numpy as np

from .._core import Array, kernel
from ._simd import move

FIRST, CHILDREN, LABEL, COUNT, STAMP = range(5)  # STAMP: when a leaf last took in a row
INNER, TIED = -1, -2  # in place of a class
USED, SIZE = range(2)  # slots taken, and nodes alive
MAX_COUNT = 2**30


class Forest(NamedTuple):
    """Trees, stacked along the first axis."""

    points: Array  # float32, each multiplied by its tree's stretch
    nodes: Array  # int32
    totals: Array  # (trees, 2)
    stretch: Array  # (trees, width) float32: the tree's own weights for the features


@kernel(inline=True, allocates=False)
def copy_node(
    points: Array, nodes: Array, source: int, into_points: Array, into_nodes: Array, target: int
) -> None:
    move(into_points, target, points, source, np.float32(1))
    for k in range(5):
        into_nodes[target, k] = nodes[source, k]


@kernel(allocates=False)
def pack(points: Array, nodes: Array, root: int, into_points: Array, into_nodes: Array) -> int:
    """Copy the subtree at `root` in breadth-first order, and return its size."""
    size, node = 0, -1
    while node < size:
        first, count = root, 1
        if node >= 0:
            first, count = into_nodes[node, FIRST], into_nodes[node, CHILDREN]
            into_nodes[node, FIRST] = size if count else 0
        for source in range(first, first + count):
            copy_node(points, nodes, source, into_points, into_nodes, size)
            size += 1
        node += 1
    return size


@kernel
def merge_leaves(nodes: Array, threshold: float, n_classes: int) -> None:
    """Off-line pruning of a packed tree, from the deepest level up.

    A node whose children are all leaves becomes a leaf if their commonest class has a share of
    at least `threshold` of its rows.
    """
    tally = np.zeros(n_classes, np.int64)
    for node in range(len(nodes) - 1, -1, -1):
        first, stop = nodes[node, FIRST], nodes[node, FIRST] + nodes[node, CHILDREN]
        all_leaves, rows, best = stop > first, 0, nodes[first, LABEL]
        for child in range(first, stop):
            all_leaves &= nodes[child, LABEL] >= 0
        if all_leaves:
            for child in range(first, stop):
                tally[nodes[child, LABEL]] += nodes[child, COUNT]
                rows += nodes[child, COUNT]
                best = nodes[child, LABEL] if tally[nodes[child, LABEL]] > tally[best] else best
            if tally[best] >= threshold * rows:
                nodes[node, FIRST], nodes[node, CHILDREN], nodes[node, LABEL] = 0, 0, best
            for child in range(first, stop):
                tally[nodes[child, LABEL]] = 0


@kernel
def graft(forest: Forest, t: int, node: int, replaced: int, points: Array, nodes: Array) -> None:
    """Put a packed tree in the place of the `replaced` nodes at `node`, in one step."""
    shift = forest.totals[t, USED] - 1 if node else 0
    for source in range(len(nodes)):
        target = shift + source if source else node
        copy_node(points, nodes, source, forest.points[t], forest.nodes[t], target)
        forest.nodes[t, target, FIRST] += shift if nodes[source, CHILDREN] else 0
    forest.totals[t, USED] = shift + len(nodes)
    forest.totals[t, SIZE] += len(nodes) - replaced
