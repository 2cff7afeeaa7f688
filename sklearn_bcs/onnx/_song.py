"""SONGClassifier as a graph.

A child's score is |w|² - 2 w·q, the squared distance less |q|², with the handicap that breaks
ties. It is a dot product with (x, 1, |x|²), in float64, so it picks the child that Python picks.
The file holds the nodes that a descent can reach; the runtime works out the tables when it loads
them.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from .._core import Array, check_limit
from ..song import SONGClassifier
from ..song._forest import packed
from ..song._metric import LIMIT, Metric
from ..song._predictor import smoothing
from ..song._simd import HANDICAP, REACH
from ..song._tree import CHILDREN, COUNT, FIRST, INNER, LABEL, SIZE, Forest
from ._graph import DOUBLE, FLOAT, INT64, GraphBuilder, Tensor
from ._labels import portable

# onnxruntime works out a table at load time only up to 1 GiB, so trees go in groups.
MAX_TREE_BYTES = 1_000_000_000
_GROUP_BYTES = 2**27
_CHUNK_CELLS = 2**18
_ALL_PAIRS = 0.25  # while this share of the descents goes on, the finished ones ride along


class _Nodes(NamedTuple):
    """The nodes of some trees that a descent can reach, breadth first, a tree after another."""

    points: Array
    tree: Array
    rank: Array  # among its siblings
    roots: Array
    first: Array  # child; the node itself where a descent ends
    n_children: Array  # 0 there
    going_on: Array  # for each level, the share of the training rows whose descent passes it
    # The classes of the rows under each end, and their numbers: `n_voices` entries a node.
    n_voices: Array
    labels: Array
    counts: Array


def _reachable(forest: Forest, min_split: int, n_classes: int) -> _Nodes:
    sizes = forest.totals[:, SIZE]
    tree, place = (np.arange(forest.nodes.shape[1]) < sizes[:, None]).nonzero()
    nodes, index = forest.nodes[tree, place], np.arange(len(tree))
    first, goes_on = index - place + nodes[:, FIRST], (nodes[:, LABEL] == INNER)
    goes_on &= nodes[:, COUNT] >= min_split
    # In breadth-first order, the nodes other than roots are their parents' children in turn.
    parent = index.copy()
    parent[place > 0] = np.repeat(index, nodes[:, CHILDREN])
    kept = goes_on[parent] | (place == 0)
    end, number, leaves = np.where(kept, index, parent), np.cumsum(kept) - 1, nodes[:, LABEL] >= 0
    while not kept[end].all():
        end = end[end]
    keys = number[end[leaves]] * n_classes + nodes[leaves, LABEL]
    voices, voice = np.unique(keys, return_inverse=True)
    going_on, level = [], goes_on & (place == 0)
    while level.any():
        going_on.append(nodes[level, COUNT].sum() / nodes[place == 0, COUNT].sum())
        level = goes_on & level[parent] & (place > 0)
    return _Nodes(
        forest.points[tree[kept], place[kept]],
        tree[kept],
        ((index - first[parent]) * (place > 0))[kept],
        number[place == 0],
        number[np.where(goes_on, first, index)[kept]],
        (nodes[:, CHILDREN] * goes_on)[kept],
        np.array(going_on),
        np.bincount(voices // n_classes, minlength=kept.sum()),
        voices % n_classes,
        np.bincount(voice, nodes[leaves, COUNT]).astype(np.int64),
    )


class _Tables(NamedTuple):
    coefficients: str  # (nodes, features + 2)
    children: str  # (nodes, most children); short lists repeat their last, and a leaf is its own
    inner: str
    n_children: int
    going_on: Array


def _embed(g: GraphBuilder, metric: Metric, X: str) -> str:
    z = g.Clip(g.Div(g.Sub(X, metric.centre), metric.width), -LIMIT, LIMIT)
    if metric.warped:  # onnxruntime has no float64 Asinh
        z = g.Mul(g.Sign(z), g.Log(g.Add(g.Abs(z), g.Sqrt(g.Add(g.Mul(z, z), 1.0)))))
    z = g.MatMul(z, metric.mixing) if metric.mixing.ndim == 2 else g.Mul(z, metric.mixing)
    return g.cast(g.cast(z, FLOAT), DOUBLE)


def _compact(g: GraphBuilder, values: Array, dtype: Any) -> str:
    """Whole numbers from 0 as `dtype`, stored in as few bytes as they need."""
    return g.cast(g.constant(values.astype(np.min_scalar_type(values.max()))), dtype)


def _runs(g: GraphBuilder, first: Array, counts: Array) -> str:
    """first, first + 1, ... for each entry, with the last repeated to fill the row."""
    last = _compact(g, np.maximum(counts[:, None], 1) - 1, np.int32)
    steps = g.Min(np.arange(counts.max(), dtype=np.int32), last)
    return g.Add(first.astype(np.int32)[:, None], steps)


def _coefficients(g: GraphBuilder, nodes: _Nodes, stretch: Array) -> str:
    """In few steps, because the runtime holds every step's result while it loads the graph."""
    d, n_ranks = stretch.shape[1], nodes.rank.max() + 1
    handicaps = HANDICAP * np.arange(n_ranks)[:, None]
    factors = g.Reshape(g.Mul(-2.0 * stretch[:, None].astype(DOUBLE), 1 + handicaps), [-1, d])
    w, rank = g.cast(g.constant(nodes.points[:, :d]), DOUBLE), _compact(g, nodes.rank, INT64)
    kind = g.Add(g.Mul(_compact(g, nodes.tree, INT64), n_ranks), rank)
    squares = g.Mul(g.reduce("ReduceSumSquare", w), g.Gather(1 + handicaps, rank))
    linear = g.Mul(w, g.Gather(factors, kind))
    return g.Concat(linear, squares, g.Gather(REACH * handicaps, rank), axis=1)


def _step(g: GraphBuilder, tables: _Tables, queries: str, nodes: str, n_trees: int) -> str:
    """One level down, for `n_trees` nodes a query."""
    children = g.Gather(tables.children, nodes)
    if n_trees == 1:
        scores = g.MatMul(g.Gather(tables.coefficients, children), queries)
    else:
        rivals = g.Reshape(children, [-1, n_trees * tables.n_children])
        scores = g.MatMul(g.Gather(tables.coefficients, rivals), queries)
        scores = g.Reshape(scores, [-1, tables.n_children])
    best = g.ArgMin(scores, axis=1, keepdims=int(n_trees > 1))
    return g.Reshape(g.GatherElements(children, best, axis=1), [-1])


def _first_step(g: GraphBuilder, tables: _Tables, queries: str, roots: Array) -> str:
    """The same from the roots, where all queries meet the same children in one product."""
    children = g.Reshape(g.Gather(tables.children, roots), [-1])
    rivals = g.Transpose(g.Gather(tables.coefficients, children))
    scores = g.Reshape(g.MatMul(queries, rivals), [-1, len(roots), tables.n_children])
    places = g.Add(g.ArgMin(scores, axis=2, keepdims=0), tables.n_children * np.arange(len(roots)))
    return g.GatherElements(children, g.Reshape(places, [-1]))


def _descend(
    g: GraphBuilder, tables: _Tables, queries: str, nodes: str, n_trees: int, level: int
) -> str:
    """Go down from `level` until many descents have ended, then on with only the others."""
    going_on, start = tables.going_on, level
    while level < len(going_on) and (
        level == start or going_on[level] > _ALL_PAIRS * going_on[start] or 8 < level < 1.3 * start
    ):
        nodes, level = _step(g, tables, queries, nodes, n_trees), level + 1
    if level == len(going_on):
        return nodes
    active = g.Reshape(g.NonZero(g.GatherElements(tables.inner, nodes)), [-1])

    def deeper(inner: GraphBuilder) -> list[str]:
        owners = inner.Div(active, n_trees) if n_trees > 1 else active
        rest = inner.Gather(queries, owners), inner.GatherElements(nodes, active)
        return [inner.ScatterElements(nodes, active, _descend(inner, tables, *rest, 1, level))]

    return g.If(
        g.cast(g.Size(active), bool),
        then_branch=g.subgraph([], [np.int32], deeper),
        else_branch=g.subgraph([], [np.int32], lambda inner: [inner.Identity(nodes)]),
    )


def _vote(g: GraphBuilder, nodes: _Nodes, ends: str, n_classes: int, weighted: bool) -> str:
    """The votes of the nodes where each row's descents have ended."""
    n_voices, most = nodes.n_voices, nodes.n_voices.max()
    voices = _runs(g, np.cumsum(n_voices) - n_voices, n_voices)
    present = g.Less(np.arange(most), _compact(g, n_voices[:, None], INT64))
    rows = g.Mul(g.Gather(_compact(g, nodes.counts, DOUBLE), voices), g.cast(present, DOUBLE))
    total = g.Max(g.sum(rows, 1, keep=True), 1.0)
    shares = g.Mul(rows, g.Div(g.Sqrt(g.Sqrt(total)) if weighted else 1.0, total))
    labels = g.Gather(_compact(g, nodes.labels, np.int32), voices)
    chosen, weights = (
        g.Reshape(g.Gather(table, ends), [-1, len(nodes.roots) * most])
        for table in (labels, shares)
    )
    none = g.Expand(0.0, g.Concat(g.rows(chosen), [n_classes], axis=0))
    return g.ScatterElements(none, chosen, weights, axis=1, reduction="add")


def outputs(model: SONGClassifier) -> list[Tensor]:
    """What `convert` returns."""
    return [
        Tensor("label", portable(model.classes_).dtype, None),
        Tensor("probabilities", DOUBLE, len(model.classes_)),
    ]


def _votes(g: GraphBuilder, x: Tensor, forest: Forest, model: SONGClassifier) -> str:
    """The votes of some packed trees."""
    metric, n_classes, d = model._metric, len(model.classes_), model.n_features_in_
    nodes = _reachable(forest, model.min_samples_split_, n_classes)
    n_trees, most = len(nodes.roots), int(nodes.n_children.max())

    def chunk(body: GraphBuilder, X: str) -> str:
        if not most:
            ends = body.Tile(nodes.roots, body.rows(X))
        else:
            z = _embed(body, metric, X)
            squares = body.reduce("ReduceSumSquare", z)
            queries = body.Concat(body.Pad(z, [0, 0, 0, 1], 1.0), squares, axis=1)
            tables = _Tables(
                _coefficients(body, nodes, forest.stretch[:, :d]),
                _runs(body, nodes.first, nodes.n_children),
                body.constant(nodes.n_children > 0),
                most,
                nodes.going_on,
            )
            ends = _first_step(body, tables, queries, nodes.roots)
            ends = _descend(body, tables, body.Unsqueeze(queries, [2]), ends, n_trees, 1)
        return _vote(body, nodes, ends, n_classes, metric.warped)

    cells = n_trees * (most * (d + 2) + int(nodes.n_voices.max())) + n_classes
    return g.in_chunks(x, _CHUNK_CELLS // cells + 1, n_classes, chunk)


def convert(g: GraphBuilder, model: SONGClassifier, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    forest, metric, n_classes = packed(model._forest), model._metric, len(model.classes_)
    x = Tensor(g.matrix(inputs), DOUBLE, model.n_features_in_)
    widest = max(model.n_features_in_ + 2, int(forest.nodes[..., CHILDREN].max()))
    tree_bytes = 8 * widest * forest.nodes.shape[1]
    check_limit("bytes for one tree in ONNX", tree_bytes, MAX_TREE_BYTES, "Set max_nodes.")
    groups = gen_batches(len(forest.nodes), max(_GROUP_BYTES // tree_bytes, 1))
    votes = reduce(g.Add, (_votes(g, x, Forest(*(a[t] for a in forest)), model) for t in groups))
    doubt = smoothing(forest, metric)
    probabilities = g.Add(
        g.Mul(votes, g.Div(1 - doubt, g.sum(votes, 1, keep=True))), doubt / n_classes
    )
    return [g.Gather(portable(model.classes_), g.first_best(probabilities)), probabilities]
