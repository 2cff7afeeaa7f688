"""Descending the trees to a prediction.

Many descents go abreast, a level at a time, so that their arithmetic and their reads from memory
overlap. Each is a row of a `front`, whose node numbers count on through all the trees.

A descent ends at a leaf, or at a node with fewer than `min_split` rows, whose leaves then vote
together.
"""

import numpy as np

from .._core import Array, kernel
from ._simd import LANES, REACH, nearest_of_eight, prefetch, stretch
from ._tree import CHILDREN, COUNT, FIRST, INNER, LABEL, Forest

SPLITS = (2, 5, 12, 30, 80)  # the values of `min_split` that are tried out
QUERY, ROOT, START, RIVALS, WINNER = range(5)  # of a front; START is the first of the rivals
_ABREAST = 64


@kernel(inline=True, allocates=False)
def nearest(
    points: Array, first: int, count: int, queries: Array, q: int, norm: float
) -> tuple[int, float]:
    """The nearest of `count` points from `first`, and its squared distance."""
    best, least = nearest_of_eight(points, first, 0, count, queries, q, norm)
    for rank in range(LANES, count, LANES):
        other, distance = nearest_of_eight(points, first, rank, count, queries, q, norm)
        best, least = other if distance < least else best, min(least, distance)
    return best, least


@kernel(inline=True, allocates=False)
def enter(points: Array, nodes: Array, front: Array, w: int, q: int, root: int, node: int) -> None:
    """Make front[w] the contest among a node's children, and start to load them."""
    start, count = root + nodes[node, FIRST], nodes[node, CHILDREN]
    front[w, QUERY], front[w, ROOT], front[w, START], front[w, RIVALS] = q, root, start, count
    prefetch(nodes, start, count)
    prefetch(points, start, count)


@kernel(allocates=False)
def contest(points: Array, front: Array, queries: Array, norms: Array, distances: Array) -> None:
    """Find the winners. Nothing here waits for an earlier one, as a loop that did more would."""
    for w in range(len(front)):
        q = front[w, QUERY]
        winner, distance = nearest(points, front[w, START], front[w, RIVALS], queries, q, norms[q])
        front[w, WINNER], distances[w] = winner, distance


@kernel(inline=True, allocates=False)
def _goes_on(nodes: Array, node: int, min_split: int) -> bool:
    return bool((nodes[node, LABEL] == INNER) & (nodes[node, COUNT] >= min_split))


@kernel(allocates=False)
def _advance(points: Array, nodes: Array, front: Array, min_split: int, ends: Array) -> int:
    """Move on to the winners, and return how many descents go further."""
    kept = 0
    for w in range(len(front)):
        q, root, node = front[w, QUERY], front[w, ROOT], front[w, WINNER]
        ends[q] = node - root
        enter(points, nodes, front, kept, q, root, node)
        kept += _goes_on(nodes, node, min_split)
    return kept


@kernel(allocates=False)
def _begin(
    forest: Forest, rows: Array, start: int, front: Array, queries: Array, norms: Array
) -> None:
    """Put the pairs of a tree and a row, from the `start`-th on, at their roots."""
    t, r = divmod(start, len(rows))
    for q in range(len(front)):
        plain, stretched = stretch(queries, q, rows, r, forest.stretch, t)
        norms[q], front[q, QUERY] = REACH * plain - stretched, q
        front[q, ROOT] = front[q, WINNER] = t * forest.nodes.shape[1]
        t, r = (t, r + 1) if r + 1 < len(rows) else (t + 1, 0)


@kernel
def find_leaves(forest: Forest, rows: Array, min_split: int) -> Array:
    """Where each row's descent ends in each tree, as (trees, rows)."""
    (n, width), n_trees = rows.shape, len(forest.nodes)
    points, nodes = forest.points.reshape(-1, width), forest.nodes.reshape(-1, 5)
    ends, front = np.empty(n_trees * n, np.int64), np.empty((_ABREAST, 5), np.uint32)
    queries, norms, distances = np.empty((_ABREAST, width)), np.empty(_ABREAST), np.empty(_ABREAST)
    for start in range(0, len(ends), _ABREAST):
        active = min(_ABREAST, len(ends) - start)
        _begin(forest, rows, start, front[:active], queries, norms)
        while active:
            active = _advance(points, nodes, front[:active], min_split, ends[start:])
            contest(points, front[:active], queries, norms, distances)
    return ends.reshape(n_trees, n)


@kernel(inline=True, allocates=False)
def _cast(nodes: Array, node: int, weighted: bool, only: int, votes: Array, stack: Array) -> None:
    """Add a node's vote to each class; or, given the class `only`, to [the others, that one]."""
    rows = np.float64(nodes[node, COUNT])
    each = (np.sqrt(np.sqrt(rows)) if weighted else 1.0) / rows
    first, count, pending = node, 1, 0
    while True:
        for child in range(first, first + count):
            label, stack[pending] = nodes[child, LABEL], child
            pending += label < 0
            place = max(label, 0) if only < 0 else np.int64(label == only)
            votes[place] += each * nodes[child, COUNT] * (label >= 0)
        if not pending:
            return
        pending -= 1
        first, count = nodes[stack[pending], FIRST], nodes[stack[pending], CHILDREN]


@kernel(allocates=False)
def _cast_all(nodes: Array, ends: Array, weighted: bool, votes: Array, stack: Array) -> None:
    for t in range(len(ends)):
        for r in range(len(votes)):
            _cast(nodes[t], ends[t, r], weighted, -1, votes[r], stack)


@kernel
def probabilities(
    forest: Forest, rows: Array, min_split: int, n_classes: int, weighted: bool, doubt: float
) -> Array:
    """The shares of the trees' votes, with `doubt` spread evenly over the classes.

    A `weighted` vote counts as the fourth root of the rows behind it.
    """
    votes = np.zeros((len(rows), n_classes))
    stack = np.empty(min(min_split, forest.nodes.shape[1]) + 1, np.int64)
    _cast_all(forest.nodes, find_leaves(forest, rows, min_split), weighted, votes, stack)
    for r in range(len(votes)):
        total = 0.0
        for k in range(n_classes):
            total += votes[r, k]
        for k in range(n_classes):
            votes[r, k] = votes[r, k] * ((1 - doubt) / total) + doubt / n_classes
    return votes


@kernel(allocates=False)
def try_out(
    points: Array, nodes: Array, queries: Array, q: int, label: int, votes: Array, stack: Array
) -> None:
    """Add a tree's [wrong, right] votes on a row that it has not learned, for each of SPLITS."""
    node = 0
    for k in range(len(SPLITS) - 1, -1, -1):
        while _goes_on(nodes, node, SPLITS[k]):
            node = nearest(points, nodes[node, FIRST], nodes[node, CHILDREN], queries, q, 0.0)[0]
        _cast(nodes, node, True, label, votes[k], stack)
