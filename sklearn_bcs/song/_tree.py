"""Self-generating neural trees (Inoue and Narihisa 2008), as kernels on flat arrays.

A tree is `points` (nodes, width) and `nodes` (nodes, 5), with the root at 0. A node's children
lie side by side, so adding one moves them to the end of the used part; `pack` drops what that
leaves behind. Equal rows of different classes become the children of one TIED node, which is a
leaf to the search.
"""

from typing import NamedTuple

import numpy as np

from .._base import Array
from .._jit import kernel
from ._simd import move, squared_distance

FIRST, CHILDREN, LABEL, COUNT, STAMP = range(5)  # STAMP: when a leaf last took in a row
INNER, TIED = -1, -2  # in place of a class
USED, SIZE = range(2)  # slots taken, and nodes alive
MAX_COUNT = 2**30
DONE, PAUSED, NO_ROOM, TOO_DEEP, TOO_LARGE = range(5)

_WORK_BEFORE_PAUSE = 2**22  # row cells inserted before Python can see a Ctrl-C
_ABREAST = 64
_CROWDED = 0.6  # share of a full node's rows
_HUB_ADVANTAGE = np.float32(2.2)
PATH_LENGTH = 4096

# In prediction the k-th child is set back by k × HANDICAP × (|w|² - 2 w·q + REACH × |x|²), for a
# row x stretched to q. That is above float64 rounding and near float32 resolution, so ties fall
# the same way in any runtime. REACH is over twice the largest squared stretch.
HANDICAP = 2.0**-46
REACH = 64.0


class Forest(NamedTuple):
    """Trees, stacked along the first axis."""

    points: Array  # float32, each multiplied by its tree's stretch
    nodes: Array  # int32
    totals: Array  # (trees, 2)
    stretch: Array  # (trees, width) float32: the tree's own weights for the features


class Rows(NamedTuple):
    """Rows to insert; or leaves to insert again, with the counts that they have gathered."""

    points: Array
    labels: Array
    counts: Array
    stamps: Array
    absorb: Array  # a leaf of the row's class takes it in if the leaf has fewer rows than this


class Limits(NamedTuple):
    """Bounds on a tree's shape."""

    children: int
    depth: int
    nodes: int


@kernel(inline=True)
def _copy(
    points: Array, nodes: Array, source: int, into_points: Array, into_nodes: Array, target: int
) -> None:
    move(into_points, target, points, source, np.float32(1))
    for k in range(5):
        into_nodes[target, k] = nodes[source, k]


@kernel(inline=True)
def _choose(points: Array, nodes: Array, query: Array, most: int, path: Array) -> tuple[int, float]:
    """Descend until a node is nearer than its children and has room for one more."""
    node, depth, own = 0, 0, squared_distance(points, 0, query, 0)
    while nodes[node, LABEL] == INNER and depth < PATH_LENGTH - 2:
        first, count = nodes[node, FIRST], nodes[node, CHILDREN]
        nearest, least = first, np.float32(np.inf)
        for child in range(first, first + count):
            distance = squared_distance(points, child, query, 0)
            nearest, least = child if distance < least else nearest, min(least, distance)
        if count < most:
            if own < least:
                break
        elif _CROWDED * nodes[node, COUNT] + 16 < nodes[nearest, COUNT]:
            # Among many noisy features a mean of many rows is nearer than any single row, by up
            # to half, and would take them all. So a crowded child must win by more than that.
            crowded, bar = nearest, _HUB_ADVANTAGE * least
            for child in range(first, first + count):
                distance = squared_distance(points, child, query, 0)
                if child != crowded and distance < bar:
                    nearest, least, bar = child, distance, distance
        node, depth, own = nearest, depth + 1, least
        path[depth] = node
    return depth, own


@kernel(inline=True)
def _connect(points: Array, nodes: Array, total: Array, parent: int) -> int:
    """Make room for one more child of `parent`, and return its slot."""
    first, count, end = nodes[parent, FIRST], nodes[parent, CHILDREN], total[USED]
    if first + count != end:
        for k in range(count):
            _copy(points, nodes, first + k, points, nodes, end + k)
        nodes[parent, FIRST], end = end, end + count
    nodes[parent, CHILDREN] += 1
    total[USED], total[SIZE] = end + 1, total[SIZE] + 1
    return int(end)


@kernel(inline=True)
def _update(points: Array, nodes: Array, node: int, query: Array, count: int, stamp: int) -> None:
    """w ← w + (e - w) / c, for a row that stands for `count` rows."""
    nodes[node, COUNT] = min(nodes[node, COUNT] + count, MAX_COUNT)
    nodes[node, STAMP] = max(nodes[node, STAMP], stamp)
    move(points, node, query, 0, np.float32(count) / np.float32(nodes[node, COUNT]))


@kernel
def insert_rows(
    forest: Forest, rows: Rows, orders: Array, done: Array, limits: Limits, path: Array
) -> tuple[int, int, int]:
    """Insert rows[orders[t, done[t]:]] into each tree t, until something needs the caller.

    Returns that event, the tree, and the depth of the last `path` taken.
    """
    width, work = forest.points.shape[2], 0
    query, path[0] = np.empty((1, width), np.float32), 0
    for t in range(len(orders)):
        points, nodes, total = forest.points[t], forest.nodes[t], forest.totals[t]
        for step in range(done[t], orders.shape[1]):
            r = orders[t, step]
            label, count, stamp = rows.labels[r], rows.counts[r], rows.stamps[r]
            for k in range(width):
                query[0, k] = rows.points[r, k] * forest.stretch[t, k]
            depth, leaf = -1, 0
            if total[SIZE] == 0:
                total[USED] = total[SIZE] = 1
            else:
                depth, distance = _choose(points, nodes, query, limits.children, path)
                winner, leaf = path[depth], -1
                if total[USED] + nodes[winner, CHILDREN] + 2 > len(nodes):
                    return NO_ROOM, t, depth
                kind, first = nodes[winner, LABEL], nodes[winner, FIRST]
                # On-line pruning: two leaves of one class are not made in the first place.
                pruned = kind == label and (distance == 0 or nodes[winner, COUNT] < rows.absorb[r])
                if kind == TIED and distance == 0:
                    for child in range(first, first + nodes[winner, CHILDREN]):
                        if nodes[child, LABEL] == label:
                            depth, pruned = depth + 1, True
                            path[depth] = child
                elif kind != INNER and not pruned:  # a leaf gets a copy of itself as a child
                    _copy(points, nodes, winner, points, nodes, total[USED])
                    nodes[winner, FIRST], nodes[winner, CHILDREN] = total[USED], 1
                    nodes[winner, LABEL] = TIED if distance == 0 else INNER
                    total[USED], total[SIZE] = total[USED] + 1, total[SIZE] + 1
                if not pruned:
                    leaf = _connect(points, nodes, total, winner)
            if leaf >= 0:
                move(points, leaf, query, 0, np.float32(1))
                nodes[leaf, FIRST] = nodes[leaf, CHILDREN] = 0
                nodes[leaf, LABEL], nodes[leaf, COUNT], nodes[leaf, STAMP] = label, count, stamp
            for level in range(depth + 1):
                _update(points, nodes, path[level], query, count, stamp)
            done[t], work = step + 1, work + width
            if total[SIZE] > limits.nodes:
                return TOO_LARGE, t, depth
            if depth >= limits.depth and leaf >= 0:
                return TOO_DEEP, t, depth
            if work > _WORK_BEFORE_PAUSE:
                return PAUSED, t, depth
    return DONE, 0, 0


@kernel
def pack(points: Array, nodes: Array, root: int, into_points: Array, into_nodes: Array) -> int:
    """Copy the subtree at `root` in breadth-first order, and return its size."""
    size, node = 0, -1
    while node < size:
        first, count = root, 1
        if node >= 0:
            first, count = into_nodes[node, FIRST], into_nodes[node, CHILDREN]
            into_nodes[node, FIRST] = size if count else 0
        for source in range(first, first + count):
            _copy(points, nodes, source, into_points, into_nodes, size)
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
        _copy(points, nodes, source, forest.points[t], forest.nodes[t], target)
        forest.nodes[t, target, FIRST] += shift if nodes[source, CHILDREN] else 0
    forest.totals[t, USED] = shift + len(nodes)
    forest.totals[t, SIZE] += len(nodes) - replaced


@kernel
def find_leaves(forest: Forest, rows: Array) -> Array:
    """Each row's leaf in each tree, as (trees, rows)."""
    n_trees, _, width = forest.points.shape
    leaves = np.zeros((n_trees, len(rows)), np.int64)
    queries, norms = np.empty((_ABREAST, width)), np.empty(_ABREAST)
    waiting = np.empty(_ABREAST, np.int64)
    for t in range(n_trees):
        points, nodes, stretch = forest.points[t], forest.nodes[t], forest.stretch[t]
        for start in range(0, len(rows) * (nodes[0, LABEL] == INNER), _ABREAST):
            active = min(_ABREAST, len(rows) - start)
            for q in range(active):
                waiting[q], norm = q, 0.0
                for k in range(width):
                    x = np.float64(rows[start + q, k])
                    queries[q, k] = x * stretch[k]
                    norm += REACH * x * x - queries[q, k] ** 2
                norms[q] = norm
            while active:  # a level for many rows at once, so that their memory reads overlap
                kept = 0
                for w in range(active):
                    q = waiting[w]
                    node, least = leaves[t, start + q], np.inf
                    first = np.int64(nodes[node, FIRST])
                    for k in range(nodes[node, CHILDREN]):
                        distance = squared_distance(points, first + k, queries, q)
                        distance += k * HANDICAP * (distance + norms[q])
                        node, least = first + k if distance < least else node, min(least, distance)
                    leaves[t, start + q], waiting[kept] = node, q
                    kept += nodes[node, LABEL] == INNER
                active = kept
    return leaves


@kernel
def vote(nodes: Array, leaves: Array, n_classes: int, weighted: bool) -> Array:
    """The trees' votes for each row and class; `weighted` by a leaf's rows to the power 1/4."""
    votes = np.zeros((leaves.shape[1], n_classes))
    for t in range(len(leaves)):
        for r in range(leaves.shape[1]):
            leaf = leaves[t, r]
            count, first = nodes[t, leaf, COUNT], nodes[t, leaf, FIRST]
            weight = np.sqrt(np.sqrt(np.float64(count))) if weighted else 1.0
            if nodes[t, leaf, LABEL] >= 0:
                votes[r, nodes[t, leaf, LABEL]] += weight
            for child in range(first, first + nodes[t, leaf, CHILDREN]):
                votes[r, nodes[t, child, LABEL]] += weight * nodes[t, child, COUNT] / count
    return votes
