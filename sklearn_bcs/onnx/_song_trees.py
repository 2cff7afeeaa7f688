"""The trees of a SONGClassifier as a graph.

A child's score is |w|² - 2 w·q, the squared distance less |q|², with the handicap that breaks
ties. It is a dot product with (x, 1, 1, 1, |x|²) in float64, so it picks the child that Python
picks. The file holds only the nodes that a descent can reach.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from .._core import Array, check_limit
from ..song._nodes import INNER, Forest
from ..song._simd import HANDICAP, REACH
from ..song._votes import Voting
from ._graph import DOUBLE, GraphBuilder

# onnxruntime works out a table at load time only up to 1 GiB, so trees go in groups.
MAX_TREE_BYTES = 1_000_000_000
_GROUP_BYTES = 2**27
_SQUARE_PARTS = 3  # float32 numbers that add up to a float64 |w|²
_ALL_PAIRS = 0.25  # while this share of the descents goes on, the finished ones ride along
_FEWEST_TO_COUNT = 8  # levels, past which a branch must take in a share more than those before it
_DEEP_SHARE = 0.3


class _Reachable(NamedTuple):
    """The nodes of some trees that a descent can reach, breadth first, a tree after another."""

    slots: Array  # in the forest
    tree: Array
    rank: Array  # among its siblings
    roots: Array
    first: Array  # child; the node itself where a descent ends
    n_children: Array  # 0 there
    going_on: Array  # for each level, the share of the training rows whose descent passes it
    labels: Array  # (nodes, most classes): those of the rows under each end
    votes: Array  # and what the end gives to each


def _votes_at_ends(ends: Array, leaves: Array, n_nodes: int, voting: Voting) -> tuple[Array, Array]:
    """The labels and votes of `_Reachable`, from the leaves and the end that each lies under."""
    n_classes = len(voting.rates)
    pairs, pair_of_leaf = np.unique(ends * n_classes + leaves["label"], return_inverse=True)
    owners, classes = np.divmod(pairs, n_classes)
    places = np.arange(len(pairs)) - np.searchsorted(owners, owners)
    totals = np.maximum(np.bincount(ends, leaves["weight"], n_nodes)[owners], 1e-300)
    strengths = totals**0.25 if voting.is_weighted else 1
    labels = np.zeros((n_nodes, places.max() + 1), np.int32)
    votes = np.zeros(labels.shape, np.float32)
    labels[owners, places] = classes
    votes[owners, places] = np.bincount(pair_of_leaf, leaves["weight"]) / totals * strengths
    return labels, votes


def _reachable(forest: Forest, voting: Voting) -> _Reachable:
    """Of packed trees."""
    nodes = forest.nodes
    slots = np.arange(len(nodes))
    is_root = np.isin(slots, forest.roots)
    goes_on = (nodes["label"] == INNER) & (nodes["count"] >= voting.min_split)
    # In breadth-first order, the nodes other than roots are their parents' children in turn.
    parent = slots.copy()
    parent[~is_root] = np.repeat(slots, nodes["n_children"])
    kept = goes_on[parent] | is_root
    number = np.cumsum(kept) - 1
    end = np.where(kept, slots, parent)
    while not kept[end].all():
        end = end[end]
    going_on = []
    level = goes_on & is_root
    while level.any():
        going_on.append(nodes["count"][level].sum() / nodes["count"][is_root].sum())
        level = goes_on & level[parent] & ~is_root
    is_leaf = nodes["label"] >= 0
    labels, votes = _votes_at_ends(number[end[is_leaf]], nodes[is_leaf], kept.sum(), voting)
    return _Reachable(
        slots=slots[kept],
        tree=(np.cumsum(is_root) - 1)[kept],
        rank=((slots - nodes["first"][parent]) * ~is_root)[kept],
        roots=number[is_root],
        first=number[np.where(goes_on, nodes["first"], slots)[kept]],
        n_children=(nodes["n_children"] * goes_on)[kept],
        going_on=np.array(going_on),
        labels=labels,
        votes=votes,
    )


def _coefficients(forest: Forest, nodes: _Reachable, width: int) -> Array:
    """Each node's side of the dot product: float32 where that is exact, as it nearly always is."""
    table = np.empty((len(nodes.slots), width + _SQUARE_PARTS + 1), np.float32)
    for t, own in enumerate(np.split(np.arange(len(table)), nodes.roots[1:])):
        points = forest.points[nodes.slots[own], :width].astype(DOUBLE)
        linear = -2 * points * forest.stretch[t, :width]
        if (linear.astype(table.dtype) != linear).any():
            table = table.astype(DOUBLE)
        table[own, :width] = linear
        rest = np.einsum("ij,ij->i", points, points)
        for k in range(width, width + _SQUARE_PARTS):
            table[own, k] = rest
            rest -= table[own, k]
    table[:, -1] = REACH * HANDICAP * nodes.rank
    return table


def _compact(g: GraphBuilder, values: Array) -> str:
    """Whole numbers from 0 as int32, stored in as few bytes as they need."""
    return g.cast(g.constant(values.astype(np.min_scalar_type(values.max()))), np.int32)


class _Tables(NamedTuple):
    coefficients: str  # (nodes, width + 4)
    children: str  # (nodes, most children); short lists repeat their first, and an end is its own
    is_inner: str
    handicaps: Array  # a factor for each rank
    going_on: Array


def _best_child(g: GraphBuilder, tables: _Tables, scores: str, keep: bool) -> str:
    return g.ArgMin(g.Mul(scores, tables.handicaps), axis=-1, keepdims=int(keep))


def _step(g: GraphBuilder, tables: _Tables, queries: str, nodes: str, n_trees: int) -> str:
    """One level down, for `n_trees` nodes a query."""
    n_children = len(tables.handicaps)
    children = g.Gather(tables.children, nodes)
    rivals = g.Reshape(children, [-1, n_trees * n_children]) if n_trees > 1 else children
    scores = g.Reshape(g.MatMul(g.Gather(tables.coefficients, rivals), queries), [-1, n_children])
    return g.Reshape(g.GatherElements(children, _best_child(g, tables, scores, True), axis=1), [-1])


def _first_step(g: GraphBuilder, tables: _Tables, queries: str, roots: Array) -> str:
    """The same from the roots, where all queries meet the same children in one product."""
    n_children = len(tables.handicaps)
    children = g.Reshape(g.Gather(tables.children, roots), [-1])
    rivals = g.Transpose(g.Gather(tables.coefficients, children))
    scores = g.Reshape(g.MatMul(queries, rivals), [-1, len(roots), n_children])
    places = g.Add(_best_child(g, tables, scores, False), n_children * np.arange(len(roots)))
    return g.GatherElements(children, g.Reshape(places, [-1]))


def _descend(
    g: GraphBuilder, tables: _Tables, queries: str, nodes: str, n_trees: int, start: int
) -> str:
    """Go down from a level until many descents have ended, then on with only the others."""
    going_on = tables.going_on
    level = start
    while level < len(going_on) and (
        level == start
        or going_on[level] > _ALL_PAIRS * going_on[start]
        or _FEWEST_TO_COUNT < level < (1 + _DEEP_SHARE) * start  # runtimes limit the nesting
    ):
        nodes = _step(g, tables, queries, nodes, n_trees)
        level += 1
    if level == len(going_on):
        return nodes
    active = g.Reshape(g.NonZero(g.GatherElements(tables.is_inner, nodes)), [-1])

    def deeper(inner: GraphBuilder) -> list[str]:
        owners = inner.Div(active, n_trees) if n_trees > 1 else active
        rest = inner.Gather(queries, owners), inner.GatherElements(nodes, active)
        return [inner.ScatterElements(nodes, active, _descend(inner, tables, *rest, 1, level))]

    return g.If(
        g.cast(g.Size(active), bool),
        then_branch=g.subgraph([], [np.int32], deeper),
        else_branch=g.subgraph([], [np.int32], lambda inner: [inner.Identity(nodes)]),
    )


def _ends(g: GraphBuilder, forest: Forest, nodes: _Reachable, points: str, width: int) -> str:
    """Where each row's descent ends in each tree, in one flat list."""
    most_children = int(nodes.n_children.max())
    if not most_children:
        return g.Tile(nodes.roots, g.rows(points))
    ranks = np.arange(most_children, dtype=np.int32)
    has_child = g.Less(ranks, _compact(g, nodes.n_children[:, None]))
    tables = _Tables(
        coefficients=g.cast(g.constant(_coefficients(forest, nodes, width)), DOUBLE),
        children=g.Add(nodes.first.astype(np.int32)[:, None], g.Where(has_child, ranks, ranks[:1])),
        is_inner=g.constant(nodes.n_children > 0),
        handicaps=1 + HANDICAP * ranks,
        going_on=nodes.going_on,
    )
    with_ones = g.Pad(points, [0, 0, 0, _SQUARE_PARTS], 1.0)
    queries = g.Concat(with_ones, g.reduce("ReduceSumSquare", points), axis=1)
    ends = _first_step(g, tables, queries, nodes.roots)
    return _descend(g, tables, g.Unsqueeze(queries, [2]), ends, len(nodes.roots), 1)


def _group_votes(g: GraphBuilder, forest: Forest, voting: Voting, points: str, width: int) -> str:
    forest = forest.packed()
    nodes = _reachable(forest, voting)
    ends = _ends(g, forest, nodes, points, width)
    shape = [-1, len(nodes.roots) * nodes.labels.shape[1]]
    labels = g.Reshape(g.Gather(_compact(g, nodes.labels), ends), shape)
    votes = g.Reshape(g.Gather(g.cast(g.constant(nodes.votes), DOUBLE), ends), shape)
    none = g.filled(0.0, points, len(voting.rates))
    return g.ScatterElements(none, labels, votes, axis=1, reduction="add")


def cells_for_a_row(forest: Forest, width: int) -> int:
    """About the largest intermediate result of `votes`."""
    most_children = int(forest.nodes["n_children"][: forest.usage[0]["n_slots"]].max())
    return len(forest.roots) * most_children * (width + _SQUARE_PARTS + 1)


def votes(g: GraphBuilder, forest: Forest, voting: Voting, points: str, width: int) -> str:
    """The trees' votes for each class, on float64 points without padding."""
    widest = max(width + _SQUARE_PARTS + 1, int(forest.usage[0]["most_children"]))
    tree_bytes = DOUBLE.itemsize * widest * int(forest.sizes.max())
    check_limit("bytes for one tree in ONNX", tree_bytes, MAX_TREE_BYTES, "Set max_nodes.")
    step = max(_GROUP_BYTES // tree_bytes, 1)
    groups = (forest.trees(slice(t, t + step)) for t in range(0, len(forest.roots), step))
    return reduce(g.Add, (_group_votes(g, group, voting, points, width) for group in groups))
