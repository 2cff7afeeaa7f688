"""Self-generating neural trees (Inoue and Narihisa 2008) as flat arrays, and their pruning.

All trees share one pool of slots. A node's children lie side by side, so one more child may move
them to the end of the used part; `pack` drops what that leaves behind. Equal rows of different
classes become the children of one TIED node, which is a leaf to the search.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from ..._core import Array, kernel, saved_as
from ._simd import LANES, move

NODE = np.dtype(
    [
        ("first", np.int32),  # the slot of the first child
        ("n_children", np.int32),
        ("room", np.int32),  # slots reserved for children
        ("label", np.int32),  # a leaf's class, or INNER or TIED
        ("count", np.int32),  # rows below the node; 0 marks a node that is gone
        ("weight", np.float32),  # their weight
        ("stamp", np.float32),  # how many rows of its class had come when a leaf last took one in
    ]
)
USAGE = np.dtype([("n_slots", np.int64), ("most_children", np.int64)])
INNER = -1
TIED = -2
MAX_COUNT = 2**30
GRID_SIZE = 2**14  # so that twice a coordinate on the grid fits in int16
_LEAST_EXTENT = 1e-10
_TIE_BREAK = 1e-14  # for each slot: far below the resolution of a stamp, above that of a float64
_CLOSE_ENOUGH = 0.95  # of the nodes that may stay, where the search for a cut-off stops


def padded(width: int) -> int:
    """The width of a point with so many coordinates: whole vectors."""
    return max(-(-width // LANES), 1) * LANES


def grid_step(points: Array) -> float:
    """The least power of two that no coordinate is GRID_SIZE times as large as."""
    largest = max(points.max(), -points.min(), _LEAST_EXTENT)
    return float(2.0 ** np.frexp(largest)[1] / GRID_SIZE)


def lie_on_grid(points: Array, step: float) -> bool:
    """Whether every coordinate is a whole multiple of the step."""
    multiples = points / np.float32(step)
    return np.array_equal(multiples, np.rint(multiples))


def on_grid(points: Array) -> tuple[Array, float]:
    """The points as int16 multiples of a step, if that is exact; or else as they are, and 1."""
    step = grid_step(points)
    if not lie_on_grid(points, step):
        return points, 1.0
    return (points / np.float32(step)).astype(np.int16), step


def _in_few_bytes(values: Array) -> Array:
    return values.astype(np.min_scalar_type(-int(values.max(initial=0)) - 2))


@saved_as("song.forest")
class Forest(NamedTuple):
    """Trees of prototypes.

    Attributes
    ----------
    points : float32 of shape (slots, width)
        The mean of the rows below each node, multiplied by its tree's stretch.
    nodes : NODE of shape (slots,)
    roots, sizes : int64 of shape (trees,)
        Each tree's first slot, and its number of nodes.
    stretch : float32 of shape (trees, width)
        Each tree's own weights for the coordinates.
    usage : USAGE of shape (1,)
    """

    points: Array
    nodes: Array
    roots: Array
    sizes: Array
    stretch: Array
    usage: Array

    @classmethod
    def allocate(cls, stretch: Array, spare: int) -> Self:
        """A tree without rows for each row of `stretch`, and `spare` free slots."""
        n_trees, width = stretch.shape
        return cls(
            points=np.zeros((n_trees + spare, width), np.float32),
            nodes=np.zeros(n_trees + spare, NODE),
            roots=np.arange(n_trees),
            sizes=np.ones(n_trees, np.int64),
            stretch=np.array(stretch, np.float32),
            usage=np.array([(n_trees, 1)], USAGE),
        )

    def packed(self, spare: int = 0) -> Forest:
        """A copy, a tree after another and each breadth first, with `spare` free slots."""
        copy = Forest.allocate(self.stretch, int(self.sizes.sum()) - len(self.roots) + spare)
        pack(self, copy)
        return copy

    def trees(self, chosen: slice) -> Forest:
        """Some of the trees, in the same pool."""
        return self._replace(
            roots=self.roots[chosen], sizes=self.sizes[chosen], stretch=self.stretch[chosen]
        )

    def to_fields(self) -> dict[str, Any]:
        """The nodes without free slots, padding or what their order implies."""
        forest = self.packed()
        nodes = forest.nodes
        width = np.flatnonzero(forest.points.any(axis=0)).max(initial=0) + 1
        points, step = on_grid(np.ascontiguousarray(forest.points[:, :width]))
        return {
            "points": points,
            "step": step,
            "sizes": forest.sizes,
            "stretch": forest.stretch,
            **{name: _in_few_bytes(nodes[name]) for name in ("n_children", "label", "count")},
            "weight": nodes["weight"].copy(),
            "stamp": nodes["stamp"][nodes["label"] >= 0],
        }

    @classmethod
    def from_fields(
        cls,
        points: Array,
        sizes: Array,
        stretch: Array,
        stamp: Array,
        step: float = 1.0,
        **fields: Array,
    ) -> Self:
        """The inverse of `to_fields`."""
        forest = cls.allocate(stretch, len(points) - len(sizes))
        forest.points[:, : points.shape[1]] = points * np.float32(step)
        forest.sizes[:] = sizes
        forest.roots[:] = np.cumsum(sizes) - sizes
        nodes = forest.nodes
        for name, values in fields.items():
            nodes[name] = values
        nodes["stamp"][nodes["label"] >= 0] = stamp
        n_children = nodes["n_children"]
        nodes["room"] = n_children
        roots_so_far = np.repeat(np.arange(len(sizes)) + 1, sizes)
        nodes["first"] = (np.cumsum(n_children) - n_children + roots_so_far) * (n_children > 0)
        forest.usage[0] = len(points), max(n_children.max(), 1)
        return forest


@kernel(allocates=False)
def pack(forest: Forest, into: Forest) -> None:
    """Copy the trees breadth first, without the nodes that are gone."""
    nodes = into.nodes
    usage = into.usage[0]
    end = 0
    for t in range(len(forest.roots)):
        root = end
        nodes[root] = forest.nodes[forest.roots[t]]
        move(into.points, root, forest.points, forest.roots[t], np.float32(1))
        end += 1
        parent = root
        while parent < end:
            node = nodes[parent]
            start = end
            for child in range(node["first"], node["first"] + node["n_children"]):
                if forest.nodes[child]["count"]:
                    nodes[end] = forest.nodes[child]
                    move(into.points, end, forest.points, child, np.float32(1))
                    end += 1
            node["first"] = start if end > start else 0
            node["n_children"] = end - start
            node["room"] = end - start
            usage["most_children"] = max(usage["most_children"], end - start)
            parent += 1
        into.roots[t] = root
        into.sizes[t] = end - root
    usage["n_slots"] = end


@kernel
def merge_leaves(nodes: Array, threshold: float, n_classes: int) -> None:
    """Off-line pruning of packed trees, from the deepest level up.

    A node whose children are all leaves becomes a leaf if their commonest class has a share of
    at least `threshold` of its rows.
    """
    tally = np.zeros(n_classes)
    for slot in range(len(nodes) - 1, -1, -1):
        node = nodes[slot]
        children = range(node["first"], node["first"] + node["n_children"])
        has_only_leaves = node["n_children"] > 0
        for child in children:
            has_only_leaves &= nodes[child]["label"] >= 0
        if not has_only_leaves:
            continue
        best = nodes[node["first"]]
        total = 0.0
        for child in children:
            leaf = nodes[child]
            tally[leaf["label"]] += leaf["weight"]
            total += leaf["weight"]
            if tally[leaf["label"]] > tally[best["label"]]:
                best = leaf
        if tally[best["label"]] >= threshold * total:
            node["n_children"] = 0
            node["label"] = best["label"]
            node["stamp"] = best["stamp"]
        for child in children:
            tally[nodes[child]["label"]] = 0


@kernel(allocates=False)
def _rate_freshness(nodes: Array, class_counts: Array, newest: Array, freshness: Array) -> None:
    """For each packed node, the cut-off from which it would be dropped.

    A leaf is as fresh as its last row is late among the rows of its own class, so a class that
    has stopped arriving does not age. A parent goes when it has under two children left.
    """
    for slot in range(len(nodes) - 1, -1, -1):
        node = nodes[slot]
        best = -1.0
        second = -1.0
        if node["label"] >= 0:
            best = node["stamp"] / max(class_counts[node["label"]], 1) + _TIE_BREAK * slot
            second = best
        for child in range(node["first"], node["first"] + node["n_children"]):
            second = max(second, min(best, newest[child]))
            best = max(best, newest[child])
        newest[slot] = best
        freshness[slot] = second


@kernel(allocates=False)
def _cut_off(freshness: Array, start: int, stop: int, n_kept: int) -> float:
    """A value that up to `n_kept` of these exceed, found by bisection."""
    low = -1.0
    high = 2.0
    for _ in range(56):
        middle = (low + high) / 2
        n_above = 0
        for slot in range(start, stop):
            n_above += freshness[slot] > middle
        if n_above > n_kept:
            low = middle
        else:
            high = middle
            if n_above >= _CLOSE_ENOUGH * n_kept:
                break
    return high


@kernel
def drop_stale_leaves(forest: Forest, class_counts: Array, n_kept: int) -> None:
    """Bring packed trees down to `n_kept` nodes. Those left are the means of the rows left."""
    nodes = forest.nodes
    points = forest.points
    freshness = np.empty(len(nodes))
    _rate_freshness(nodes, class_counts, np.empty(len(nodes)), freshness)
    for t in range(len(forest.roots)):
        if forest.sizes[t] <= n_kept:
            continue
        root = forest.roots[t]
        stop = root + forest.sizes[t]
        cut_off = _cut_off(freshness, root, stop, n_kept)
        forest.sizes[t] = n_kept  # at most: packing counts them
        for slot in range(stop - 1, root - 1, -1):
            node = nodes[slot]
            if node["label"] >= 0:
                node["count"] *= freshness[slot] > cut_off
                continue
            count = 0
            weight = np.float32(0)
            n_left = 0
            last = slot
            for child in range(node["first"], node["first"] + node["n_children"]):
                if nodes[child]["count"]:
                    count += int(nodes[child]["count"])
                    weight += nodes[child]["weight"]
                    move(points, slot, points, child, nodes[child]["weight"] / weight)
                    n_left += 1
                    last = child
            node["count"] = min(count, MAX_COUNT)
            node["weight"] = weight
            if n_left == 1:
                nodes[slot] = nodes[last]
