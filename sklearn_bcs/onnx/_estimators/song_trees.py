"""The trees of a SONGClassifier as a graph.

A child's score is |w|² - 2 w·q, the squared distance less |q|², with the handicap that breaks
ties. It is a dot product with (x, 1, 1, 1, |x|²) in float64, so it picks the child that Python
picks. The file holds only the nodes that a descent can reach.

A node's children make a block, in which short lists repeat their first. A descent goes from block
to block, and stays in block 0 once it has ended. Blocks are numbered breadth first, so it ends at
the highest place that it has passed.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from ..._core import Array, check_limit
from ...song.tree._nodes import INNER, Forest, grid_step, lie_on_grid
from ...song.tree._votes import HANDICAP, REACH, Voting
from .._graph import DOUBLE, FLOAT, INT64, GraphBuilder

# onnxruntime works out a table at load time only up to 1 GiB, so trees go in groups.
MAX_TREE_BYTES = 1_000_000_000
_GROUP_BYTES = 2**27
_SQUARE_PARTS = 3  # float32 numbers, or int16 digits, that make up a float64 |w|²
_DIGIT = 2.0**15
_ALL_PAIRS = 0.3  # while this share of the descents goes on, the finished ones ride along
_FEWEST_TO_COUNT = 8  # levels, past which a branch must take in a share more than those before it
_DEEP_SHARE = 0.3
# Blocks are gathered when the file loads, if they have at most so many places for each node.
_MOST_PADDING = 3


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
    children: str  # (blocks, most children)
    blocks: str | None  # their coefficients
    below: str  # for each place in a block, the next block
    roots: Array  # their blocks
    labels: str  # (nodes, most classes)
    votes: str
    handicaps: Array  # a factor for each rank
    going_on: Array
    n_cells: int  # in a row's largest intermediate result


def _tables(g: GraphBuilder, forest: Forest, voting: Voting, width: int) -> Tables:
    nodes = _joined([_reachable(tree, voting) for tree in _each_tree(forest)])
    coefficients, factors = _coefficients(forest, nodes, width)
    ranks = np.arange(max(nodes.n_children.max(), 1), dtype=np.int32)
    parents = np.union1d(nodes.roots, np.flatnonzero(nodes.n_children))
    first = np.append(0, nodes.first[parents])
    counts = np.append(0, nodes.n_children[parents])
    steps = ranks * (ranks < np.arange(len(ranks) + 1)[:, None])
    children = g.Add(_compact(g, first[:, None]), g.Gather(steps, _compact(g, counts)))
    numbers = g.Range(1, len(first), 1)
    block_of = g.ScatterElements(g.Expand(0, [len(coefficients)]), _compact(g, parents), numbers)
    has_parent = np.arange(len(first))[:, None] > 0
    below = g.Where(has_parent, g.Gather(block_of, children), 0)
    table = g.constant(coefficients)
    is_dense = len(first) * len(ranks) <= _MOST_PADDING * len(coefficients)
    distinct_votes = np.unique(nodes.votes)
    return Tables(
        coefficients=table,
        factors=factors,
        children=children,
        blocks=g.Gather(table, children) if is_dense else None,
        below=g.Reshape(below, [-1]),
        roots=parents.searchsorted(nodes.roots) + 1,
        labels=_compact(g, nodes.labels),
        votes=g.Gather(distinct_votes, _compact(g, distinct_votes.searchsorted(nodes.votes))),
        handicaps=1 + HANDICAP * ranks,
        going_on=nodes.going_on,
        n_cells=len(nodes.roots) * max(len(ranks) * coefficients.shape[1], nodes.labels.shape[1]),
    )


def store(g: GraphBuilder, forest: Forest, voting: Voting, width: int) -> list[Tables]:
    """The trees in groups, for points of this width without padding."""
    widest = max(width + _SQUARE_PARTS + 1, int(forest.usage[0]["most_children"]))
    tree_bytes = DOUBLE.itemsize * widest * int(forest.sizes.max())
    check_limit("bytes for one tree in ONNX", tree_bytes, MAX_TREE_BYTES, "Set max_nodes.")
    step = max(_GROUP_BYTES // tree_bytes, 1)
    starts = range(0, len(forest.roots), step)
    return [_tables(g, forest.trees(slice(t, t + step)), voting, width) for t in starts]


def _rivals(g: GraphBuilder, tables: Tables, blocks: str | Array) -> str:
    """Widened only now: a runtime would hold a float64 table twice while it loads."""
    if tables.blocks is None:
        return g.cast(g.Gather(tables.coefficients, g.Gather(tables.children, blocks)), DOUBLE)
    return g.cast(g.Gather(tables.blocks, blocks), DOUBLE)


def _winners(g: GraphBuilder, tables: Tables, blocks: str, scores: str) -> str:
    """The place of each block's best child."""
    n_children = len(tables.handicaps)
    ranks = g.ArgMin(g.Reshape(scores, [-1, n_children]), axis=1, keepdims=0)
    return g.Add(g.Mul(blocks, n_children), ranks)


def _descend(
    g: GraphBuilder, tables: Tables, queries: str, blocks: str, n_trees: int, start: int
) -> list[str]:
    """The places that descents pass from a level on, `n_trees` for each query.

    They all go down until many have ended, and then only the others.
    """
    going_on = tables.going_on
    passed = []
    level = start
    while level < len(going_on) and (
        level == start
        or going_on[level] > _ALL_PAIRS * going_on[start]
        or _FEWEST_TO_COUNT < level < (1 + _DEEP_SHARE) * start  # runtimes limit the nesting
    ):
        rivals = _rivals(g, tables, blocks)
        if n_trees > 1:
            rivals = g.Reshape(rivals, [-1, n_trees * len(tables.handicaps), len(tables.factors)])
        scores = g.Mul(g.MatMul(rivals, queries), np.tile(tables.handicaps, n_trees)[:, None])
        passed.append(_winners(g, tables, blocks, scores))
        blocks = g.GatherElements(tables.below, passed[-1])
        level += 1
    if level >= len(going_on):
        return passed
    active = g.Reshape(g.NonZero(blocks), [-1])

    def deeper(inner: GraphBuilder) -> list[str]:
        owners = inner.Div(active, n_trees) if n_trees > 1 else active
        rest = inner.Gather(queries, owners), inner.GatherElements(blocks, active)
        ends = inner.Max(*_descend(inner, tables, *rest, 1, level))
        return [inner.ScatterElements(blocks, active, ends)]

    ends = g.If(
        g.cast(g.Size(active), bool),
        then_branch=g.subgraph([], [INT64], deeper),
        else_branch=g.subgraph([], [INT64], lambda inner: [inner.Identity(blocks)]),
    )
    return [*passed, ends]


def _ends(g: GraphBuilder, tables: Tables, queries: str) -> str:
    """The nodes that vote, as (queries, trees). The roots' level is one product for all."""
    n_trees = len(tables.roots)
    rivals = g.Transpose(g.Flatten(_rivals(g, tables, tables.roots), axis=2))
    roots = g.Tile(tables.roots, g.rows(queries))
    scores = g.MatMul(queries, g.Mul(rivals, np.tile(tables.handicaps, n_trees)))
    top = _winners(g, tables, roots, scores)
    blocks = g.GatherElements(tables.below, top)
    places = g.Max(top, *_descend(g, tables, g.Unsqueeze(queries, [2]), blocks, n_trees, 1))
    return g.Reshape(g.GatherElements(g.Reshape(tables.children, [-1]), places), [-1, n_trees])


def votes(g: GraphBuilder, groups: list[Tables], points: str, n_classes: int) -> str:
    """The trees' votes for each class, on float64 points."""
    with_ones = g.Pad(points, [0, 0, 0, _SQUARE_PARTS], 1.0)
    terms = g.Concat(with_ones, g.reduce("ReduceSumSquare", points), axis=1)
    total = g.filled(0.0, points, n_classes)
    for tables in groups:
        ends = _ends(g, tables, g.Mul(terms, tables.factors))
        labels = g.Flatten(g.Gather(tables.labels, ends))
        given = g.cast(g.Flatten(g.Gather(tables.votes, ends)), DOUBLE)
        total = g.ScatterElements(total, labels, given, axis=1, reduction="add")
    return total
