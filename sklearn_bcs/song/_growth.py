"""Inserting rows into trees: competitive descent, connection and on-line pruning."""

from typing import NamedTuple

import numpy as np

from .._core import Array, kernel
from ._simd import move, prefetch, stretch
from ._tree import (
    CHILDREN,
    COUNT,
    FIRST,
    INNER,
    LABEL,
    MAX_COUNT,
    SIZE,
    STAMP,
    TIED,
    USED,
    Forest,
    copy_node,
)
from ._votes import QUERY, RIVALS, ROOT, SPLITS, START, WINNER, contest, enter, nearest, try_out

ABSORB, TRIAL = FIRST, CHILDREN  # a row's facts are a leaf's fields, with these two in place of 0
DONE, PAUSED, NO_ROOM, TOO_DEEP, TOO_LARGE = range(5)

_WORK_BEFORE_PAUSE = 2**22  # row cells inserted before Python can see a Ctrl-C
_CROWDED = 0.6  # share of a full node's rows
_HUB_ADVANTAGE = np.float32(2.2)
_RESOLUTION = 2.0**-17  # of a row's length: float32 means and ONNX's sums tell nothing finer
_PATH_LENGTH = 2048


class Rows(NamedTuple):
    """Rows to insert; or leaves to insert again, with the counts that they have gathered.

    A leaf of the row's class takes it in if the leaf has fewer rows than ABSORB. A row with a
    TRIAL, numbered from 1, is predicted before it is learned.
    """

    points: Array
    facts: Array  # (rows, 5) int32


class Limits(NamedTuple):
    """Bounds on a tree's shape."""

    children: int
    depth: int
    nodes: int
    abreast: int  # rows that descend together; with 1, each sees all that the last one changed
    margin: int  # free slots that so many rows may need


class _Descents(NamedTuple):
    """The rows that descend together, and all trees' nodes in one list."""

    points: Array
    nodes: Array
    queries: Array
    norms: Array  # their squared lengths
    rows: Array
    trees: Array
    roots: Array
    paths: Array  # (levels, rows)
    ranks: Array  # of the same nodes among their siblings
    depths: Array
    distances: Array  # to the last node of each path
    seen: Array  # that node's rows when it won
    front: Array
    least: Array  # the distances of the front's winners
    stack: Array


@kernel(allocates=False)
def _challenge(down: _Descents, w: int) -> None:
    """Make a crowded child win clearly, or lose.

    Among many noisy features a mean of many rows is nearer than any single row, by up to half,
    and would take them all.
    """
    q, first = down.front[w, QUERY], np.int64(down.front[w, START])
    crowded, bar = np.int64(down.front[w, WINNER]), _HUB_ADVANTAGE * down.least[w]
    for start, stop in ((first, crowded), (crowded + 1, first + down.front[w, RIVALS])):
        if stop > start:
            rival, distance = nearest(down.points, start, stop - start, down.queries, q, 0.0)
            if distance < bar:
                down.front[w, WINNER], down.least[w], bar = rival, distance, distance


@kernel(allocates=False)
def _descend(down: _Descents, start: int, stop: int, most: int) -> None:
    """Go down until a node is nearer than its children and has room for one more."""
    points, nodes, front = down.points, down.nodes, down.front
    active, depth = 0, np.int64(down.depths[start])
    for q in range(start, stop):
        root = down.roots[q]
        node = root + down.paths[depth, q]
        down.seen[q] = nodes[node, COUNT]
        # A full node cannot win, so its distance is not needed.
        if nodes[node, LABEL] != INNER or nodes[node, CHILDREN] < most:
            down.distances[q] = nearest(points, node, 1, down.queries, q, 0.0)[1]
        enter(points, nodes, front, active, q, root, node)
        active += nodes[node, LABEL] == INNER
    while active and depth < _PATH_LENGTH - 2:
        contest(points, front[:active], down.queries, down.norms, down.least)
        kept, depth = 0, depth + 1
        for w in range(active):
            q, root, full = front[w, QUERY], front[w, ROOT], front[w, RIVALS] >= most
            if _CROWDED * down.seen[q] + 16 < nodes[front[w, WINNER], COUNT] and full:
                _challenge(down, w)
            winner, least, own = front[w, WINNER], down.least[w], down.distances[q]
            goes = full | (least <= own)
            down.paths[depth, q], down.depths[q] = winner - root, depth - 1 + goes
            down.ranks[depth, q] = winner - front[w, START]
            down.distances[q] = least if goes else own
            down.seen[q] += goes * (nodes[winner, COUNT] - down.seen[q])
            enter(points, nodes, front, kept, q, root, winner)
            kept += goes & (nodes[winner, LABEL] == INNER)
        active = kept


@kernel(inline=True, allocates=False)
def _is_current(nodes: Array, down: _Descents, q: int) -> bool:
    """Find a path again, whose nodes earlier rows may have moved; whether its end is unchanged."""
    for depth in range(down.depths[q]):
        down.paths[depth + 1, q] = nodes[down.paths[depth, q], FIRST] + down.ranks[depth + 1, q]
    return bool(nodes[down.paths[down.depths[q], q], COUNT] == down.seen[q] < MAX_COUNT)


@kernel(inline=True, allocates=False)
def _connect(points: Array, nodes: Array, total: Array, parent: int) -> int:
    """Make room for one more child of `parent`, and return its slot."""
    first, count, end = nodes[parent, FIRST], nodes[parent, CHILDREN], total[USED]
    if first + count != end:
        for k in range(count):
            copy_node(points, nodes, first + k, points, nodes, end + k)
        nodes[parent, FIRST], end = end, end + count
    nodes[parent, CHILDREN] += 1
    total[USED], total[SIZE] = end + 1, total[SIZE] + 1
    return int(end)


@kernel(inline=True, allocates=False)
def _attach(points: Array, nodes: Array, total: Array, down: _Descents, q: int, row: Array) -> int:
    """The slot for a row's new leaf; or -1, and the path ends at the leaf that takes it in."""
    depth, equal = down.depths[q], down.distances[q] <= _RESOLUTION**2 * down.norms[q]
    winner = down.paths[depth, q]
    kind, first = nodes[winner, LABEL], nodes[winner, FIRST]
    # On-line pruning: two leaves of one class are not made in the first place.
    if kind == row[LABEL] and (equal or nodes[winner, COUNT] < row[ABSORB]):
        return -1
    if kind == TIED and equal:
        for child in range(first, first + nodes[winner, CHILDREN]):
            if nodes[child, LABEL] == row[LABEL]:
                down.paths[depth + 1, q], down.depths[q] = child, depth + 1
                return -1
    elif kind != INNER:  # a leaf gets a copy of itself as a child
        copy_node(points, nodes, winner, points, nodes, total[USED])
        nodes[winner, FIRST], nodes[winner, CHILDREN] = total[USED], 1
        nodes[winner, LABEL] = TIED if equal else INNER
        total[USED], total[SIZE] = total[USED] + 1, total[SIZE] + 1
    return int(_connect(points, nodes, total, winner))


@kernel(inline=True, allocates=False)
def _insert(points: Array, nodes: Array, total: Array, down: _Descents, q: int, row: Array) -> bool:
    """Attach a row and move its path, w ← w + (e - w) / c; whether it became a leaf."""
    leaf = 0
    if total[SIZE]:
        leaf = _attach(points, nodes, total, down, q, row)
        for level in range(down.depths[q] + 1):
            node = down.paths[level, q]
            nodes[node, COUNT] = count = min(nodes[node, COUNT] + row[COUNT], MAX_COUNT)
            nodes[node, STAMP] = max(nodes[node, STAMP], row[STAMP])
            move(points, node, down.queries, q, np.float32(row[COUNT]) / np.float32(count))
    else:
        total[USED] = total[SIZE] = 1
    if leaf >= 0:
        move(points, leaf, down.queries, q, np.float32(1))
        for k in range(5):
            nodes[leaf, k] = row[k] if k >= LABEL else 0
    return leaf >= 0


@kernel(allocates=False)
def _insert_from(
    forest: Forest,
    rows: Rows,
    orders: Array,
    done: int,
    limits: Limits,
    trials: Array,
    down: _Descents,
) -> tuple[int, int, int]:
    """The event, the insertions done, and the descent that the event is about."""
    (n_trees, n), (_, capacity, width) = orders.shape, forest.points.shape
    pause, (t, step) = done + _WORK_BEFORE_PAUSE // width + 1, divmod(done, n)
    while done < n_trees * n:
        # Room is checked here, so that which rows go together does not depend on it.
        size = min(limits.abreast, n_trees * n - done)
        for q in range(size):
            if forest.totals[t, USED] + limits.margin > capacity:
                return NO_ROOM, done, q
            down.trees[q], down.rows[q], down.depths[q], down.paths[0, q] = t, orders[t, step], 0, 0
            _, down.norms[q] = stretch(
                down.queries, q, rows.points, down.rows[q], forest.stretch, t
            )
            soon = orders[t, min(step + size, n - 1)]
            down.roots[q] = t * capacity
            prefetch(rows.points, soon, 1)
            prefetch(rows.facts, soon, 1)
            t, step = (t, step + 1) if step + 1 < n else (t + 1, 0)
        _descend(down, 0, size, limits.children)
        for q in range(size):
            tree, row = down.trees[q], rows.facts[down.rows[q]]
            points, nodes, total = forest.points[tree], forest.nodes[tree], forest.totals[tree]
            if not _is_current(nodes, down, q):
                _descend(down, q, q + 1, limits.children)
            if total[USED] + nodes[down.paths[down.depths[q], q], CHILDREN] + 2 > capacity:
                return NO_ROOM, done, q
            if row[TRIAL] and 2 * nodes[0, COUNT] >= n:  # a tree too young would mislead
                try_out(
                    points, nodes, down.queries, q, row[LABEL], trials[row[TRIAL] - 1], down.stack
                )
            new_leaf, done = _insert(points, nodes, total, down, q, row), done + 1
            if total[SIZE] > limits.nodes:
                return TOO_LARGE, done, q
            if new_leaf and down.depths[q] >= limits.depth:
                return TOO_DEEP, done, q
        if done > pause:
            return PAUSED, done, 0
    return DONE, done, 0


@kernel
def insert_rows(
    forest: Forest, rows: Rows, orders: Array, done: int, limits: Limits, trials: Array
) -> tuple[int, int, Array]:
    """Insert rows[orders[t]] into each tree t in turn, until something needs the caller.

    `done` insertions are skipped. Returns the event, the insertions done, and the last path if
    it was TOO_DEEP. `trials` gathers the votes on rows with a trial.
    """
    size, width = limits.abreast, rows.points.shape[1]
    reals, numbers = np.zeros((3, size), np.float32), np.empty((4, size), np.uint32)
    down = _Descents(
        points=forest.points.reshape(-1, width),
        nodes=forest.nodes.reshape(-1, 5),
        queries=np.empty((size, width), np.float32),
        norms=reals[0],
        rows=numbers[0],
        trees=numbers[1],
        roots=numbers[2],
        paths=np.empty((_PATH_LENGTH, size), np.uint32),
        ranks=np.empty((_PATH_LENGTH, size), np.uint32),
        depths=numbers[3],
        distances=reals[1],
        seen=np.empty(size, np.int32),
        front=np.empty((size, 5), np.uint32),
        least=reals[2],
        stack=np.empty(SPLITS[-1] + 1, np.int64),
    )
    event, done, q = _insert_from(forest, rows, orders, done, limits, trials, down)
    return event, done, down.paths[: down.depths[q] + 1 if event == TOO_DEEP else 0, q]
