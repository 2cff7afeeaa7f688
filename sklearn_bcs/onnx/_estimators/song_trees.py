"""The trees of a SONGClassifier as a graph.

A child's score is |w|² - 2 w·q, the squared distance less |q|², with the handicap that breaks
ties. It is a dot product with (x, 1, 1, 1, |x|²) in float64, so it picks the child that Python
picks. The file holds only the nodes that a descent can reach.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from ..._core import Array, check_limit
from ...song.tree._nodes import INNER, Forest, grid_step, lie_on_grid
from ...song.tree._simd import HANDICAP, REACH
from ...song.tree._votes import Voting
from .._graph import DOUBLE, FLOAT, GraphBuilder

# onnxruntime works out a table at load time only up to 1 GiB, so trees go in groups.
MAX_TREE_BYTES = 1_000_000_000
_GROUP_BYTES = 2**27
_SQUARE_PARTS = 3  # float32 numbers, or int16 digits, that make up a float64 |w|²
_DIGIT = 2.0**15
_ALL_PAIRS = 0.5  # while this share of the descents goes on, the finished ones ride along
_FEWEST_TO_COUNT = 8  # levels, past which a branch must take in a share more than those before it
_DEEP_SHARE = 0.3
_TOP_SHARE = 0.15  # of the nodes, up to which a level is stored again in blocks, to gather sooner


class _Reachable(NamedTuple):
    """The nodes of some trees that a descent can reach, breadth first, a tree after another."""

    slots: Array  # in its packed tree
    ranks: Array  # among its siblings
    roots: Array
    first: Array  # child; the node itself where a descent ends
    n_children: Array  # 0 there
    going_on: Array  # for each level, the training rows whose descent passes it
    labels: Array  # (nodes, most classes): those of the rows under each end
    votes: Array  # and what the end gives to each


def _votes_at_ends(ends: Array, leaves: Array, n_nodes: int, voting: Voting) -> tuple[Array, Array]:
    """The labels and votes of `_Reachable`, from the leaves and the end that each lies under."""
    n_classes = len(voting.rates)
    pairs, pair_of_leaf = np.unique(
        ends.astype(np.int64) * n_classes + leaves["label"], return_inverse=True
    )
    owners, classes = np.divmod(pairs, n_classes)
    places = np.arange(len(pairs)) - np.searchsorted(owners, owners)
    totals = np.maximum(np.bincount(ends, leaves["weight"], n_nodes)[owners], 1e-300)
    strengths = totals**0.25 if voting.is_weighted else 1
    labels = np.zeros((n_nodes, places.max() + 1), np.int32)
    votes = np.zeros(labels.shape, np.float32)
    labels[owners, places] = classes
    votes[owners, places] = np.bincount(pair_of_leaf, leaves["weight"]) / totals * strengths
    return labels, votes


def _each_tree(forest: Forest) -> Iterator[Forest]:
    """Packed copies, one at a time, so that what is worked out on the way takes little memory."""
    return (forest.trees(slice(t, t + 1)).packed() for t in range(len(forest.roots)))


def _common_step(forest: Forest) -> float | None:
    """The step of the grid that all points lie on, if there is one."""
    step = max(grid_step(tree.points) for tree in _each_tree(forest))
    return step if all(lie_on_grid(tree.points, step) for tree in _each_tree(forest)) else None


def _coefficients(forest: Forest, nodes: _Reachable, width: int) -> tuple[Array, Array]:
    """Each node's side of the dot product, and a factor for each term on the query's side.

    The type is the narrowest that is exact: int16 for points on a grid, else mostly float32.
    """
    step = _common_step(forest)
    table = np.empty((len(nodes.slots), width + _SQUARE_PARTS + 1), np.int16 if step else FLOAT)
    units = _DIGIT ** np.arange(_SQUARE_PARTS)[::-1] if step else np.ones(_SQUARE_PARTS)
    step = step or 1.0
    spans = starmap(slice, pairwise([*nodes.roots, len(table)]))
    for tree, own in zip(_each_tree(forest), spans, strict=True):
        exact = tree.points[nodes.slots[own], :width].astype(DOUBLE) / step
        linear = -2 * exact * tree.stretch[0, :width]
        if (linear.astype(table.dtype) != linear).any() or nodes.ranks[own].max() >= _DIGIT:
            table = table.astype(DOUBLE, copy=False)
        table[own, :width] = linear
        rest = np.einsum("ij,ij->i", exact, exact)
        for k, unit in enumerate(units, start=width):
            table[own, k] = rest / unit
            rest -= table[own, k] * unit
    table[:, -1] = nodes.ranks
    return table, np.r_[np.full(width, step), step**2 * units, REACH * HANDICAP]


def _reachable(tree: Forest, voting: Voting) -> _Reachable:
    """Of one packed tree."""
    nodes = tree.nodes
    slots = np.arange(len(nodes), dtype=np.int32)
    is_root = slots == 0
    goes_on = (nodes["label"] == INNER) & (nodes["count"] >= voting.min_split)
    # In breadth-first order, the nodes after the root are their parents' children in turn.
    parent = np.append(0, np.repeat(slots, nodes["n_children"]))
    kept = goes_on[parent] | is_root
    number = np.cumsum(kept, dtype=np.int32) - 1
    end = np.where(kept, slots, parent)
    while not kept[end].all():
        end = end[end]
    going_on = []
    level = goes_on & is_root
    while level.any():
        going_on.append(nodes["count"][level].sum())
        level = goes_on & level[parent] & ~is_root
    is_leaf = nodes["label"] >= 0
    labels, votes = _votes_at_ends(number[end[is_leaf]], nodes[is_leaf], kept.sum(), voting)
    return _Reachable(
        slots=slots[kept],
        ranks=((slots - nodes["first"][parent]) * ~is_root)[kept],
        roots=np.zeros(1, int),
        first=number[np.where(goes_on, nodes["first"], slots)[kept]],
        n_children=(nodes["n_children"] * goes_on)[kept],
        going_on=np.array(going_on),
        labels=labels,
        votes=votes,
    )


def _stacked(tables: list[Array]) -> Array:
    """One below the other, with zeros to the right of the narrower ones."""
    width = max(table.shape[1] for table in tables)
    return np.vstack([np.pad(table, [(0, 0), (0, width - table.shape[1])]) for table in tables])


def _joined(trees: list[_Reachable]) -> _Reachable:
    sizes = np.array([len(tree.first) for tree in trees], np.int32)
    roots = np.cumsum(sizes) - sizes
    return _Reachable(
        slots=np.concatenate([tree.slots for tree in trees]),
        ranks=np.concatenate([tree.ranks for tree in trees]),
        roots=roots,
        first=np.concatenate([tree.first for tree in trees]) + np.repeat(roots, sizes),
        n_children=np.concatenate([tree.n_children for tree in trees]),
        going_on=_stacked([tree.going_on[None] for tree in trees]).sum(axis=0),
        labels=_stacked([tree.labels for tree in trees]),
        votes=_stacked([tree.votes for tree in trees]),
    )


def _compact(g: GraphBuilder, values: Array) -> str:
    """Whole numbers from 0 as int32, stored in as few bytes as they need."""
    return g.cast(g.constant(values.astype(np.min_scalar_type(values.max()))), np.int32)


class Tables(NamedTuple):
    """Some trees, as constants of the outermost graph: a runtime copies a subgraph's many times."""

    coefficients: str  # (nodes, width + 4)
    factors: Array  # for the queries
    children: str  # (nodes, most children); short lists repeat their first, and an end is its own
    is_inner: str
    labels: str  # (nodes, most classes)
    votes: str
    top_blocks: list[str]  # for each top level, (parents, most children, width + 4)
    below_top: str  # the node at each place of the last of those
    n_trees: int
    handicaps: Array  # a factor for each rank
    going_on: Array
    n_cells: int  # in a row's largest intermediate result


def _children(g: GraphBuilder, nodes: _Reachable, ranks: Array) -> tuple[str, str]:
    """Each node's children, and whether it has any, which follow from how many it has."""
    counts = _compact(g, nodes.n_children)
    is_inner = g.cast(counts, bool)
    ones = np.ones(len(nodes.roots), np.int32)
    stops = g.CumSum(g.ScatterElements(counts, nodes.roots, ones, reduction="add"), np.int32(0))
    own = g.Range(*np.array([0, len(nodes.first), 1], np.int32))
    first = g.Unsqueeze(g.Where(is_inner, g.Sub(stops, counts), own), [1])
    steps = ranks * (ranks < np.arange(len(ranks) + 1)[:, None])
    return g.Add(first, g.Gather(steps, counts)), is_inner


def _tables(g: GraphBuilder, forest: Forest, voting: Voting, width: int) -> Tables:
    nodes = _joined([_reachable(tree, voting) for tree in _each_tree(forest)])
    coefficients, factors = _coefficients(forest, nodes, width)
    ranks = np.arange(max(nodes.n_children.max(), 1), dtype=np.int32)
    children, is_inner = _children(g, nodes, ranks)
    distinct_votes = np.unique(nodes.votes)
    n_trees = len(nodes.roots)
    top_blocks: list[str] = []
    level = nodes.roots
    while not top_blocks or (
        len(top_blocks) < len(nodes.going_on)
        and len(level) * len(ranks) < _TOP_SHARE * len(coefficients)
    ):
        rivals = nodes.first[level, None] + ranks * (ranks < nodes.n_children[level, None])
        top_blocks.append(g.constant(coefficients[rivals]))
        level = rivals.ravel()
    return Tables(
        coefficients=g.constant(coefficients),
        factors=factors,
        children=children,
        is_inner=is_inner,
        labels=_compact(g, nodes.labels),
        votes=g.Gather(distinct_votes, _compact(g, distinct_votes.searchsorted(nodes.votes))),
        top_blocks=top_blocks,
        below_top=g.constant(level.astype(np.int32)),
        n_trees=n_trees,
        handicaps=1 + HANDICAP * ranks,
        going_on=nodes.going_on,
        n_cells=n_trees * max(len(ranks) * coefficients.shape[1], nodes.labels.shape[1]),
    )


def store(g: GraphBuilder, forest: Forest, voting: Voting, width: int) -> list[Tables]:
    """The trees in groups, for points of this width without padding."""
    widest = max(width + _SQUARE_PARTS + 1, int(forest.usage[0]["most_children"]))
    tree_bytes = DOUBLE.itemsize * widest * int(forest.sizes.max())
    check_limit("bytes for one tree in ONNX", tree_bytes, MAX_TREE_BYTES, "Set max_nodes.")
    step = max(_GROUP_BYTES // tree_bytes, 1)
    starts = range(0, len(forest.roots), step)
    return [_tables(g, forest.trees(slice(t, t + step)), voting, width) for t in starts]


def _gathered(g: GraphBuilder, tables: Tables, nodes: str) -> str:
    """Widened only now: a runtime would hold a float64 table twice while it loads."""
    return g.cast(g.Gather(tables.coefficients, nodes), DOUBLE)


def _best_child(g: GraphBuilder, tables: Tables, scores: str, keep: bool) -> str:
    return g.ArgMin(g.Mul(scores, tables.handicaps), axis=-1, keepdims=int(keep))


def _step(g: GraphBuilder, tables: Tables, queries: str, nodes: str, n_trees: int) -> str:
    """One level down, for `n_trees` nodes a query."""
    n_children = len(tables.handicaps)
    children = g.Gather(tables.children, nodes)
    rivals = g.Reshape(children, [-1, n_trees * n_children]) if n_trees > 1 else children
    scores = g.Reshape(g.MatMul(_gathered(g, tables, rivals), queries), [-1, n_children])
    return g.Reshape(g.GatherElements(children, _best_child(g, tables, scores, True), axis=1), [-1])


def _top_steps(g: GraphBuilder, tables: Tables, queries: str, columns: str) -> str:
    """Through the top levels, where a node's children are one block that is found by arithmetic.

    All queries meet the roots' children, and so in one product.
    """
    n_children = len(tables.handicaps)
    shape = [-1, tables.n_trees, n_children]
    first, *others = tables.top_blocks
    rivals = g.Transpose(g.Flatten(g.cast(first, DOUBLE), axis=2))
    best = _best_child(g, tables, g.Reshape(g.MatMul(queries, rivals), shape), False)
    places = g.Add(best, n_children * np.arange(tables.n_trees))
    for blocks in others:
        rivals = g.Reshape(g.Gather(blocks, places), [0, tables.n_trees * n_children, -1])
        scores = g.Reshape(g.MatMul(g.cast(rivals, DOUBLE), columns), shape)
        places = g.Add(g.Mul(places, n_children), _best_child(g, tables, scores, False))
    return g.GatherElements(tables.below_top, g.Reshape(places, [-1]))


def _descend(
    g: GraphBuilder, tables: Tables, queries: str, nodes: str, n_trees: int, start: int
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


def votes(g: GraphBuilder, groups: list[Tables], points: str, n_classes: int) -> str:
    """The trees' votes for each class, on float64 points."""
    with_ones = g.Pad(points, [0, 0, 0, _SQUARE_PARTS], 1.0)
    terms = g.Concat(with_ones, g.reduce("ReduceSumSquare", points), axis=1)
    total = g.filled(0.0, points, n_classes)
    for tables in groups:
        queries = g.Mul(terms, tables.factors)
        columns = g.Unsqueeze(queries, [2])
        ends = _top_steps(g, tables, queries, columns)
        if len(tables.top_blocks) < len(tables.going_on):
            ends = _descend(g, tables, columns, ends, tables.n_trees, len(tables.top_blocks))
        ends = g.Reshape(ends, [-1, tables.n_trees])
        labels = g.Flatten(g.Gather(tables.labels, ends))
        given = g.cast(g.Flatten(g.Gather(tables.votes, ends)), DOUBLE)
        total = g.ScatterElements(total, labels, given, axis=1, reduction="add")
    return total
