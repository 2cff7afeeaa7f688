"""Descending the trees to a vote.

Many descents go abreast, a level at a time, so that their arithmetic and their reads from memory
overlap. A descent ends at a leaf, or at a node with fewer than `min_split` rows, whose leaves then
vote together.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core import Array, kernel, saved_as
from ._nodes import INNER, Forest
from ._simd import LANES, count_within, measure, nearest, prefetch, stretch

_ABREAST = 64
_NARROW = 16  # coordinates, a cache line; prefetching pays only for wider points
# In prediction the k-th child is set back by k × HANDICAP × (|w|² - 2 w·q + REACH × |x|²), for a
# row x stretched to q. That is above float64 rounding and near float32 resolution, so ties fall
# the same way in any runtime. REACH is over twice the largest squared stretch.
HANDICAP = 2.0**-46
REACH = 64.0
# Float32 picks the same child unless another is within this factor of its distance, plus this share
# of |x|². Both are far more than its rounding and the handicap.
_CLOSE_FACTOR = np.float32(1 + 2.0**-10)
_CLOSE_SHARE = np.float32(2.0**-26)
_TINY = np.float32(1e-35)  # below which float32 loses digits
_DOUBT = 0.4  # of one tree's vote, which follows the class frequencies
SMALLEST = 1e-300  # stands in for a share of 0 under a logarithm


def doubt_of(n_trees: int) -> float:
    """The share of a forest's vote that follows the class frequencies."""
    return _DOUBT / (n_trees + 4)


@saved_as("song.voting")
class Voting(NamedTuple):
    """How the trees vote.

    Attributes
    ----------
    min_split : int
    is_weighted : bool
        Whether a vote counts as the fourth root of the weight behind it, or else as 1.
    doubt : float
        The share of the vote that follows the class frequencies.
    rates : ndarray of shape (classes,)
        The share of each class's rows that a tree takes.
    """

    min_split: int
    is_weighted: bool
    doubt: float
    rates: Array

    def expected(self, prior: Array) -> Array:
        """The class frequencies among a tree's rows."""
        taken = prior * self.rates
        return np.asarray(taken / taken.sum())


_FRONT = np.dtype(  # a descent that is under way
    [
        ("query", np.uint32),
        ("first", np.uint32),
        ("n_children", np.uint32),
        ("node", np.uint32),
        ("slack", np.float32),
    ]
)


@kernel(allocates=False)
def _nearest_exactly(forest: Forest, t: int, point: Array, first: int, count: int) -> int:
    """The slot of the child that is nearest in float64, with the handicap."""
    best = first
    least = np.inf
    for rank in range(count):
        distance = 0.0
        reach = 0.0
        for j in range(len(point)):
            x = np.float64(point[j])
            q = x * forest.stretch[t, j]
            gap = forest.points[first + rank, j] - q
            distance += gap * gap
            reach += REACH * x * x - q * q
        distance += rank * HANDICAP * (distance + reach)
        if distance < least:
            best = first + rank
            least = distance
    return best


@kernel
def find_ends(forest: Forest, points: Array, min_split: int) -> Array:
    """The slot where each row's descent ends in each tree: a tree's rows, then the next tree's."""
    ends = np.empty(len(forest.roots) * len(points), np.uint32)
    queries = np.empty((_ABREAST, points.shape[1]), np.float32)
    gaps = np.empty((_ABREAST, forest.usage[0]["most_children"] + LANES), np.float32)
    front = np.empty(_ABREAST, _FRONT)
    nodes = forest.nodes
    t = 0
    r = 0
    for start in range(0, len(ends), _ABREAST):
        n_active = min(_ABREAST, len(ends) - start)
        for q in range(n_active):
            length = stretch(queries, q, points, r, forest.stretch, t)[0]
            front[q]["query"] = q
            front[q]["node"] = forest.roots[t]
            front[q]["slack"] = _CLOSE_SHARE * length + _TINY
            r += 1
            if r == len(points):
                r = 0
                t += 1
        while n_active:
            n_going_on = 0
            for k in range(n_active):
                descent = front[k]
                node = nodes[descent["node"]]
                ends[np.uint64(start + descent["query"])] = descent["node"]
                kept = front[n_going_on]
                kept["query"] = descent["query"]
                kept["slack"] = descent["slack"]
                kept["first"] = node["first"]
                kept["n_children"] = node["n_children"]
                if points.shape[1] > _NARROW:
                    prefetch(forest.points, node["first"], node["n_children"])
                n_going_on += int((node["label"] == INNER) & (node["count"] >= min_split))
            n_active = n_going_on
            for k in range(n_active):  # nothing here waits for an earlier descent
                descent = front[k]
                first = descent["first"]
                prefetch(nodes, first, descent["n_children"])
                measure(
                    forest.points, first, descent["n_children"], queries, gaps, descent["query"]
                )
            for k in range(n_active):
                descent = front[k]
                q = descent["query"]
                count = descent["n_children"]
                rank = np.uint64(nearest(gaps, q, count))
                descent["node"] = descent["first"] + rank
                bar = _CLOSE_FACTOR * gaps[q, rank] + descent["slack"]
                if count_within(gaps, q, count, bar) > 1:
                    tree = (start + q) // len(points)
                    point = points[start + q - tree * len(points)]
                    descent["node"] = _nearest_exactly(forest, tree, point, descent["first"], count)
    return ends


@kernel
def vote(of_forest: Any, of_voting: Any, points: Array, prior: Array, into: Array) -> None:
    """Write the log of each class's share of the vote over its expected share.

    `into` is (rows, classes) and starts at 0. The `Forest` and the `Voting` come as plain tuples,
    since numba takes as long to look at two named ones as a third of the trees take to vote.
    """
    forest = Forest(*of_forest)
    voting = Voting(*of_voting)
    nodes = forest.nodes
    ends = find_ends(forest, points, voting.min_split)
    stack = np.empty(min(voting.min_split, len(nodes)) + 1, np.uint32)
    for t in range(len(forest.roots)):
        for r in range(len(into)):
            first = np.int64(ends[t * len(into) + r])
            weight = np.float64(nodes[first]["weight"])
            strength = np.sqrt(np.sqrt(weight)) if voting.is_weighted else 1.0
            scale = strength / max(weight, SMALLEST)
            n_children = 1
            n_pending = 0
            while True:
                for slot in range(first, first + n_children):
                    node = nodes[np.uint64(slot)]
                    label = node["label"]
                    stack[n_pending] = slot
                    n_pending += int(label < 0)
                    into[r, max(label, 0)] += scale * node["weight"] * (label >= 0)
                if not n_pending:
                    break
                n_pending -= 1
                first = nodes[stack[n_pending]]["first"]
                n_children = nodes[stack[n_pending]]["n_children"]
    taken = 0.0
    for k in range(len(prior)):
        taken += prior[k] * voting.rates[k]
    without_votes = np.log(max(voting.doubt, SMALLEST))
    for r in range(len(into)):
        total = 0.0
        for k in range(len(prior)):
            total += into[r, k]
        for k in range(len(prior)):
            if into[r, k]:
                ratio = into[r, k] * taken / (total * prior[k] * voting.rates[k])
                into[r, k] = np.log((1 - voting.doubt) * ratio + voting.doubt)
            else:
                into[r, k] = without_votes
