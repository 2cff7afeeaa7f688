"""Growing a forest: shuffles, room for new nodes, bounded depth, a node budget and undoing."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs

from ..._core import Array, Steps, check_limit, finished, on_rollback, overwrite, run_tasks
from ._growth import (
    ARRIVAL,
    DONE,
    JOURNAL_FULL,
    MAX_DEPTH,
    NO_ROOM,
    TOO_DEEP,
    UNBOUNDED,
    WALK,
    Descents,
    Journal,
    insert_rows,
)
from ._nodes import (
    GRID_SIZE,
    INNER,
    MAX_COUNT,
    NODE,
    Forest,
    drop_stale_leaves,
    grid_step,
    merge_leaves,
)
from ._simd import LANES

MAX_CELLS = 2_000_000_000
GOLDEN = 0.6180339887498949  # its multiples spread evenly around a circle
_KEPT_AT_THE_BUDGET = 0.75  # so that dropping leaves costs a few copies for each new node
# A larger batch goes to a few trees at a time, which fit in the cache and make a worker's task.
_ROWS_FOR_GROUPS = 2000
_TREES_IN_A_GROUP = 2
_USUAL_DEPTH = 12  # journal entries that a row is first given in each tree
_SLOTS_FOR_A_ROW = 2  # in each tree, at the start of a batch; more are added when they run out
_SMALL_POOL = 2**18  # slots, up to which the pool doubles
_FEWEST_TO_ROUND = 2**18  # nodes; a smaller forest's bytes do not matter
_CLOSE_SIBLINGS = 0.02  # the quantile of their distances that rounding must stay far below
_HARMLESS = 0.01  # of that distance
_NO_JOURNAL = Journal(
    np.empty(0, np.int64), np.empty(0, NODE), np.empty((0, 0), np.float32), np.zeros(1, np.int64)
)


class Batch(NamedTuple):
    """Rows to insert, in random order, as points and as ARRIVAL records."""

    points: Array
    rows: Array

    @classmethod
    def of(cls, points: Array, labels: Array, weights: Array, stamps: Array) -> Batch:
        """Single rows, which every tree takes and any leaf of their class may absorb."""
        rows = np.zeros(len(labels), ARRIVAL)
        rows["label"] = labels
        rows["count"] = 1
        rows["weight"] = weights
        rows["stamp"] = stamps
        rows["absorb_below"] = UNBOUNDED
        rows["high"] = 1
        return cls(points, rows)


@lru_cache(maxsize=256)
def _first_walks(first_tree: int, n_trees: int, n_rows: int) -> bytes:
    """Each tree's own shuffle: it steps through the rows from its own start by its own stride."""
    walks = np.zeros(n_trees, WALK)
    walks["phase"] = np.arange(first_tree, first_tree + n_trees) * GOLDEN % 1
    strides = ((walks["phase"] + GOLDEN) * np.pi % 1 * (n_rows - 1)).astype(np.int64) + 1
    while n_rows and (has_factor := np.gcd(strides, n_rows) > 1).any():
        strides += has_factor
    walks["stride"] = strides
    walks["next_row"] = (walks["phase"] * n_rows + strides) % max(n_rows, 1)
    walks["n_left"] = n_rows
    return walks.tobytes()


def _open_journal(forest: Forest, length: int) -> tuple[Journal, partial[None]]:
    """A journal of the changes to come, and the call that undoes them if the update fails."""
    journal = Journal(
        slots=np.empty(length, np.int64),
        nodes=np.empty(length, NODE),
        points=np.empty((length, forest.points.shape[1]), np.float32),
        length=np.zeros(1, np.int64),
    )
    undo = partial(_undo, forest, journal, forest.sizes.copy(), forest.usage.copy())
    on_rollback(undo)
    return journal, undo


def _undo(forest: Forest, journal: Journal, sizes: Array, usage: Array) -> None:
    slots, earliest = np.unique(journal.slots[: journal.length[0]], return_index=True)
    forest.nodes[slots] = journal.nodes[earliest]
    forest.points[slots] = journal.points[earliest]
    forest.sizes[:] = sizes
    forest.usage[:] = usage


def _check_size(forest: Forest, n_trees: int) -> None:
    """Refuse a forest of so many trees like these."""
    cells = n_trees * forest.sizes.sum() // len(forest.sizes) * forest.points.shape[1]
    check_limit("nodes × columns", cells, MAX_CELLS, "Set max_nodes, or use fewer trees.")


def _with_room(forest: Forest, n_rows: int) -> Forest:
    """A packed copy with room to grow, and at least for a good part of `n_rows` more rows."""
    n_trees, width = forest.stretch.shape
    n_nodes = int(forest.sizes.sum())
    _check_size(forest, n_trees)
    for_one_round = 4 * n_trees * (int(forest.usage[0]["most_children"]) + 8)
    for_the_rows = min(_SLOTS_FOR_A_ROW * n_rows * n_trees, 2**25 // width)
    return forest.packed(max(n_nodes // 2, min(n_nodes, _SMALL_POOL), for_the_rows) + for_one_round)


def _room_for_gaps(forest: Forest) -> Array:
    most_children = int(forest.usage[0]["most_children"])
    return np.empty((len(forest.roots), 2 * most_children + 2 * LANES), np.float32)


def _descents(forest: Forest, first_tree: int, n_rows: int) -> Descents:
    n_trees = len(forest.roots)
    return Descents(
        walks=np.frombuffer(bytearray(_first_walks(first_tree, n_trees, n_rows)), WALK),
        queries=np.empty_like(forest.stretch),
        gaps=_room_for_gaps(forest),
        paths=np.empty((n_trees, MAX_DEPTH + 1), np.int64),
        active=np.empty(n_trees, np.uint32),
    )


def _insert(
    forest: Forest, batch: Batch, max_children: int, first_tree: int = 0, journal_length: int = 0
) -> Forest:
    """Insert a batch, in the forest's own arrays for as long as they have room.

    With a `journal_length`, what is changed in them is undone if the update fails.
    """
    down = _descents(forest, first_tree, len(batch.rows))
    while True:
        journal = _NO_JOURNAL
        if journal_length:
            journal, undo = _open_journal(forest, journal_length)
            walks_before = down.walks.tobytes()
        event = insert_rows(forest, batch.points, batch.rows, down, max_children, journal)
        if event == DONE:
            return forest
        down = down._replace(gaps=_room_for_gaps(forest))
        if event == NO_ROOM:
            forest = _with_room(forest, int(down.walks["n_left"].max()))
            journal_length = 0
        elif event == TOO_DEEP:
            for t in np.flatnonzero(down.walks["depth"] >= MAX_DEPTH).tolist():
                forest = _rebalance(forest, t, down.paths[t, :MAX_DEPTH], max_children)
        elif event == JOURNAL_FULL:
            undo()
            down.walks[:] = np.frombuffer(walks_before, WALK)
            journal_length *= 4


def _grow_some(forest: Forest, batch: Batch, max_children: int, first_tree: int) -> Forest:
    n_taken = int((batch.rows["high"] - batch.rows["low"]).sum())
    return _insert(_with_room(forest, n_taken), batch, max_children, first_tree).packed()


def joined(parts: Sequence[Forest]) -> Forest:
    """Packed forests as one, with room to grow, which takes no memory until it is used."""
    lengths = [int(part.sizes.sum()) for part in parts]
    stretch = np.concatenate([part.stretch for part in parts])
    forest = Forest.allocate(stretch, sum(lengths) * 3 // 2)
    forest.sizes[:] = np.concatenate([part.sizes for part in parts])
    forest.roots[:] = np.cumsum(forest.sizes) - forest.sizes
    for part, length, stop in zip(parts, lengths, accumulate(lengths), strict=True):
        own = slice(stop - length, stop)
        forest.points[own] = part.points[:length]
        _copy_nodes(part.nodes[:length], forest.nodes[own], own.start)
    forest.usage[0] = sum(lengths), max(part.usage[0]["most_children"] for part in parts)
    return forest


def _copy_nodes(nodes: Array, into: Array, shift: int) -> None:
    """Copy packed nodes to slots that are `shift` further on."""
    into.view(np.uint8)[:] = nodes.view(np.uint8)  # far quicker than field by field
    into["first"] += shift * (nodes["n_children"] > 0)


def grow_undoably(forest: Forest, batch: Batch, max_children: int, n_jobs: int | None) -> Forest:
    """`grow`, which leaves the given forest as it was if the update fails."""
    n_rows = len(batch.rows)
    journal_length = len(forest.roots) * (_USUAL_DEPTH * n_rows + 2)
    if n_rows > _ROWS_FOR_GROUPS:  # groups are copies
        return finished(grow(forest, batch, max_children, n_jobs))
    if n_rows > 1 and journal_length > 2 * forest.usage[0]["n_slots"]:  # a copy is cheaper
        return _insert(_with_room(forest, n_rows), batch, max_children)
    return _insert(forest, batch, max_children, journal_length=journal_length)


def grow(forest: Forest, batch: Batch, max_children: int, n_jobs: int | None) -> Steps[Forest]:
    """The forest with a batch inserted. A small batch changes the given one."""
    n_trees = len(forest.roots)
    if len(batch.rows) <= _ROWS_FOR_GROUPS:
        return _insert(forest, batch, max_children)
    starts = range(0, n_trees, _TREES_IN_A_GROUP)
    groups = [forest.trees(slice(start, start + _TREES_IN_A_GROUP)) for start in starts]
    if effective_n_jobs(n_jobs) > 1:  # a remote worker is sent only its own trees
        groups = [group.packed() for group in groups]
    tasks = [
        (group, batch, max_children, start) for group, start in zip(groups, starts, strict=True)
    ]
    grown = []
    for group in run_tasks(_grow_some, tasks, n_jobs):
        _check_size(group, n_trees)
        grown.append(group)
        yield
    return joined(grown)


def leaves_under(forest: Forest, t: int, slot: int) -> tuple[Batch, int]:
    """The leaves of a subtree, shuffled, as rows that no leaf absorbs; and its number of nodes."""
    most_nodes = min(forest.sizes[t], 2 * int(forest.nodes[slot]["count"]) + 1)
    subtree = forest.trees(slice(t, t + 1))._replace(
        roots=np.array([slot]), sizes=np.array([most_nodes])
    )
    subtree = subtree.packed()
    is_leaf = (subtree.nodes["n_children"] == 0) & (subtree.nodes["count"] > 0)
    chosen = np.random.default_rng(subtree.sizes).permutation(np.flatnonzero(is_leaf))
    leaves = subtree.nodes[chosen]
    batch = Batch.of(subtree.points[chosen], leaves["label"], leaves["weight"], leaves["stamp"])
    batch.rows["count"] = leaves["count"]
    batch.rows["absorb_below"] = 0
    return batch, int(subtree.sizes[0])


def plant(leaves: Batch, stretch: Array, max_children: int) -> Forest:
    """One new tree, of leaves that are shuffled and so need no bound on the depth."""
    tree = Forest.allocate(stretch[None], 0)
    down = _descents(tree, 0, len(leaves.rows))
    event = NO_ROOM if len(leaves.rows) else DONE
    while event != DONE:
        if event == NO_ROOM:
            tree = _with_room(tree, 4 * len(leaves.rows))
        event = insert_rows(tree, leaves.points, leaves.rows, down, max_children, _NO_JOURNAL)
        down = down._replace(gaps=_room_for_gaps(tree))
    return tree.packed()


def _rebalance(forest: Forest, t: int, path: Array, max_children: int) -> Forest:
    """Plant again a subtree on `path` that is too tall for its rows.

    It is the highest of those near the lowest in size, so that a long chain at the bottom of a
    large tree does not cost the whole tree.
    """
    counts = forest.nodes["count"][path].astype(np.int64)
    heights = np.arange(len(path), 0, -1) + 1
    too_tall = heights > 1.5 * np.log2(counts) + 2  # half as tall again as a binary tree
    too_tall &= counts <= 4 * MAX_DEPTH * counts[too_tall].min(initial=MAX_COUNT)
    slot = int(path[too_tall.argmax()])
    leaves, n_replaced = leaves_under(forest, t, slot)
    tree = plant(leaves, np.ones_like(forest.stretch[t]), max_children)
    start = int(forest.usage[0]["n_slots"])
    stop = start + len(tree.nodes)
    if stop > len(forest.nodes):  # packing would renumber the paths, so the pool is only extended
        forest = forest._replace(
            points=np.concatenate([forest.points, tree.points]),
            nodes=np.concatenate([forest.nodes, tree.nodes]),
        )
    forest.points[start:stop] = tree.points
    _copy_nodes(tree.nodes, forest.nodes[start:stop], start)
    overwrite(forest.points, slot, tree.points[0])
    overwrite(forest.nodes, slice(slot, slot + 1), forest.nodes[start : start + 1])
    overwrite(forest.sizes, t, forest.sizes[t] + len(tree.nodes) - n_replaced)
    most_children = max(forest.usage[0]["most_children"], tree.usage[0]["most_children"])
    overwrite(forest.usage, slice(None), (stop, most_children))
    return forest


def within_budget(forest: Forest, budget: int, class_counts: Array) -> Forest:
    """The forest, without its stalest leaves if a tree has more than `budget` nodes."""
    if forest.sizes.max() <= budget:
        return forest
    forest = forest.packed()
    drop_stale_leaves(forest, class_counts, max(int(_KEPT_AT_THE_BUDGET * budget), 3))
    return _with_room(forest, 0)


def merged(forest: Forest, threshold: float, n_classes: int) -> Forest:
    """The forest after off-line pruning."""
    forest = forest.packed()
    merge_leaves(forest.nodes, threshold, n_classes)
    return forest.packed().packed()  # the first copy counts what is left


def round_if_harmless(forest: Forest) -> None:
    """Move a large forest's points to a grid, in place, if that is far finer than their spacing.

    A saved model and an ONNX file then take two bytes for a coordinate.
    """
    if forest.sizes.sum() < _FEWEST_TO_ROUND:
        return
    n_slots = forest.usage[0]["n_slots"]
    points = forest.points[:n_slots]
    parents = forest.nodes[: n_slots : n_slots // 4096 + 1]
    firsts = parents["first"][parents["label"] == INNER]
    gaps = np.linalg.norm(points[firsts] - points[firsts + 1], axis=1)
    step = np.float32(grid_step(points))
    if len(gaps) and step < _HARMLESS * np.quantile(gaps, _CLOSE_SIBLINGS):
        points /= step
        np.clip(np.rint(points, out=points), 1 - GRID_SIZE, GRID_SIZE - 1, out=points)
        points *= step
