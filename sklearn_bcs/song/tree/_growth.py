"""Inserting rows into trees: competitive descent, connection and on-line pruning.

The trees take turns, each with a row of its own, and go one level down in a turn. So their
arithmetic and their reads from memory overlap. No tree depends on another.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from ._nodes import INNER, MAX_COUNT, TIED, Forest
from ._simd import LANES, measure, move, nearest, prefetch, stretch

ARRIVAL = np.dtype(  # a row to insert, or a leaf to insert again
    [
        ("label", np.int32),
        ("count", np.int32),
        ("weight", np.float32),
        ("stamp", np.float32),
        ("absorb_below", np.int32),  # a leaf of the row's class with fewer rows takes it in
        # A tree takes the row if its phase, turned by the tree's own, is from `low` up to `high`.
        ("phase", np.float32),
        ("low", np.float32),
        ("high", np.float32),
    ]
)
WALK = np.dtype(  # one tree's way through a batch
    [
        ("phase", np.float64),
        ("row", np.uint32),  # the row in hand
        ("next_row", np.uint32),
        ("stride", np.int64),  # has no factor in common with the number of rows
        ("n_left", np.int64),
        ("node", np.uint32),  # where the row is
        ("depth", np.uint32),
        ("distance", np.float32),  # squared, to the node
        ("resolution", np.float32),  # nearer than this is equal
    ]
)
DONE, PAUSED, NO_ROOM, TOO_DEEP, JOURNAL_FULL = range(5)
MAX_DEPTH = 40
UNBOUNDED = 2**31 - 1

_WORK_BEFORE_PAUSE = 2**23  # row cells inserted before Python can see a Ctrl-C
# A child is crowded if it has this share of a full node's rows, and so many more.
_CROWDED_SHARE = 0.6
_CROWDED_EXCESS = 16
_HUB_ADVANTAGE = np.float32(2.2)  # a mean of many noisy rows is up to twice as near as one row
_RESOLUTION = 2.0**-17  # of a row's length: float32 means and ONNX's sums tell nothing finer


class Journal(NamedTuple):
    """Nodes as they were before each change. With no slots, nothing is noted."""

    slots: Array
    nodes: Array
    points: Array
    length: Array  # of shape (1,)


class Descents(NamedTuple):
    """Working space, with a row for each tree."""

    walks: Array
    queries: Array  # the rows in hand, stretched
    gaps: Array  # their squared distances to the children of the nodes that they have reached
    paths: Array  # the first MAX_DEPTH slots that each has passed
    active: Array  # the trees whose rows are still going down


@kernel(inline=True, allocates=False)
def _update(
    forest: Forest, slot: int, queries: Array, t: int, row: np.void, journal: Journal
) -> None:
    """Count a row in a node, and move the node: w ← w + (e - w) / c."""
    if len(journal.slots):
        entry = journal.length[0]
        journal.slots[entry] = slot
        journal.nodes[entry] = forest.nodes[slot]
        move(journal.points, entry, forest.points, slot, np.float32(1))
        journal.length[0] = entry + 1
    node = forest.nodes[slot]
    node["count"] = min(int(node["count"]) + int(row["count"]), MAX_COUNT)
    node["weight"] += row["weight"]
    move(forest.points, slot, queries, t, row["weight"] / node["weight"])


@kernel(inline=True, allocates=False)
def _connect(forest: Forest, t: int, parent: int, max_children: int) -> int:
    """Make room for one more child of `parent`, and return its slot."""
    node = forest.nodes[parent]
    usage = forest.usage[0]
    n_children = node["n_children"]
    if n_children == node["room"]:
        end = usage["n_slots"]
        for k in range(n_children):
            forest.nodes[end + k] = forest.nodes[node["first"] + k]
            move(forest.points, end + k, forest.points, node["first"] + k, np.float32(1))
        node["first"] = end
        node["room"] = max(min(2 * n_children, max_children), n_children + 1)
        usage["n_slots"] = end + node["room"]
    node["n_children"] = n_children + 1
    usage["most_children"] = max(usage["most_children"], n_children + 1)
    forest.sizes[t] += 1
    return int(node["first"] + n_children)


@kernel(inline=True, allocates=False)
def _attach(
    forest: Forest, down: Descents, t: int, row: np.void, max_children: int, journal: Journal
) -> bool:
    """End a descent at the winner; whether the row became a new leaf."""
    nodes = forest.nodes
    walk = down.walks[t]
    slot = int(np.int64(walk["node"]))
    node = nodes[slot]
    is_equal = walk["distance"] <= walk["resolution"]
    if node["label"] == TIED and is_equal:
        for child in range(node["first"], node["first"] + node["n_children"]):
            if nodes[child]["label"] == row["label"]:
                _update(forest, slot, down.queries, t, row, journal)
                slot = child
                node = nodes[child]
                break
    # On-line pruning: two leaves of one class are not made in the first place.
    is_absorbed = node["count"] == 0 or (
        node["label"] == row["label"] and (is_equal or node["count"] < row["absorb_below"])
    )
    splits = not is_absorbed and node["label"] != INNER and not (node["label"] == TIED and is_equal)
    copy = forest.usage[0]["n_slots"]
    if splits:  # a leaf gets a copy of itself as a child
        nodes[copy] = nodes[slot]
        move(forest.points, copy, forest.points, slot, np.float32(1))
    _update(forest, slot, down.queries, t, row, journal)
    if is_absorbed:
        node["label"] = row["label"]
        node["stamp"] = max(node["stamp"], row["stamp"])
        return False
    if splits:
        node["first"] = copy
        node["n_children"] = 1
        node["room"] = 2
        node["label"] = TIED if is_equal else INNER
        forest.usage[0]["n_slots"] = copy + 2
        forest.sizes[t] += 1
    slot = _connect(forest, t, slot, max_children)
    move(forest.points, slot, down.queries, t, np.float32(1))
    leaf = nodes[slot]
    leaf["first"] = 0
    leaf["n_children"] = 0
    leaf["room"] = 0
    leaf["label"] = row["label"]
    leaf["count"] = row["count"]
    leaf["weight"] = row["weight"]
    leaf["stamp"] = row["stamp"]
    return True


@kernel(inline=True, allocates=False)
def _take_row(forest: Forest, points: Array, rows: Array, down: Descents, t: int) -> bool:
    """Put a tree's next row at its root, if it has one left."""
    walk = down.walks[t]
    walk["depth"] = 0
    while walk["n_left"]:
        walk["n_left"] -= 1
        r = walk["next_row"]
        walk["row"] = r
        ahead = r + walk["stride"]
        walk["next_row"] = ahead - len(rows) * (ahead >= len(rows))
        prefetch(points, walk["next_row"], 1)
        prefetch(rows, walk["next_row"], 1)
        phase = rows[r]["phase"] + walk["phase"]
        phase -= int(phase)
        if rows[r]["low"] <= phase < rows[r]["high"]:
            length = stretch(down.queries, t, points, r, forest.stretch, t)[1]
            walk["resolution"] = _RESOLUTION**2 * length
            walk["node"] = forest.roots[t]
            return True
    return False


@kernel(inline=True, allocates=False)
def _go_down(
    forest: Forest, down: Descents, t: int, rows: Array, max_children: int, journal: Journal
) -> bool:
    """Pass a row on to the child that has won it, if one has; whether that has children too."""
    nodes = forest.nodes
    walk = down.walks[t]
    node = nodes[walk["node"]]
    if node["label"] != INNER:
        return False
    rank = np.uint64(nearest(down.gaps, t, node["n_children"]))
    is_full = node["n_children"] >= max_children
    if not (is_full | (down.gaps[t, rank] <= walk["distance"])):
        return False
    first = np.uint64(node["first"])
    crowd = _CROWDED_SHARE * node["count"] + _CROWDED_EXCESS
    if is_full & (nodes[first + rank]["count"] > crowd):
        # A crowded child must win clearly, or among noisy features it would take every row.
        crowded = rank
        bar = _HUB_ADVANTAGE * down.gaps[t, crowded]
        for rival in range(np.uint64(node["n_children"])):
            if rival != crowded and down.gaps[t, rival] < bar:
                rank = np.uint64(rival)
                bar = down.gaps[t, rival]
    _update(forest, np.int64(walk["node"]), down.queries, t, rows[walk["row"]], journal)
    down.paths[t, min(walk["depth"], MAX_DEPTH)] = walk["node"]
    walk["node"] = first + rank
    walk["distance"] = down.gaps[t, rank]
    walk["depth"] += 1
    return bool(nodes[walk["node"]]["label"] == INNER)


@kernel(allocates=False)
def insert_rows(
    forest: Forest, points: Array, rows: Array, down: Descents, max_children: int, journal: Journal
) -> int:
    """Go on inserting rows until something needs the caller, and return that event.

    After TOO_DEEP, the walks at MAX_DEPTH or more have just made a leaf there. After
    JOURNAL_FULL the trees are half changed.
    """
    nodes = forest.nodes
    usage = forest.usage[0]
    n_trees = len(down.walks)
    for t in range(n_trees):
        down.active[t] = t
    n_active = n_trees
    n_until_pause = _WORK_BEFORE_PAUSE // points.shape[1] + n_trees
    event = DONE
    has_rows = False
    while n_active:
        if 0 < len(journal.slots) < journal.length[0] + 3 * n_active:
            return JOURNAL_FULL
        n_going_on = 0
        for k in range(n_active):
            t = down.active[k]
            walk = down.walks[t]
            if not (has_rows and _go_down(forest, down, t, rows, max_children, journal)):
                if has_rows:
                    is_leaf = _attach(forest, down, t, rows[walk["row"]], max_children, journal)
                    walk["depth"] *= is_leaf
                    if walk["depth"] >= MAX_DEPTH and max_children < UNBOUNDED:
                        event = TOO_DEEP
                n_until_pause -= 1
                if usage["n_slots"] + 2 * n_trees * (usage["most_children"] + 1) > len(nodes):
                    event = max(event, NO_ROOM)
                if n_until_pause < 0 or usage["most_children"] + LANES > down.gaps.shape[1]:
                    event = max(event, PAUSED)
                if event != DONE or not _take_row(forest, points, rows, down, t):
                    continue
                root = nodes[walk["node"]]
                if root["label"] != INNER or root["n_children"] < max_children:  # or it cannot win
                    measure(forest.points, walk["node"], 1, down.queries, down.gaps, t)
                    walk["distance"] = down.gaps[t, 0]
            node = nodes[walk["node"]]
            if node["label"] == INNER:  # nothing waits for this until the tree's next turn
                measure(
                    forest.points, node["first"], node["n_children"], down.queries, down.gaps, t
                )
                prefetch(nodes, node["first"], node["n_children"])
            down.active[n_going_on] = t
            n_going_on += 1
        n_active = n_going_on
        has_rows = True
    return event
