"""SONGClassifier as a graph.

A child's score is |w|² - 2 w·q, the squared distance less |q|², with the handicap that breaks
ties. It is a dot product with (x, 1, |x|²), in float64, so it picks the child that Python picks.
The file holds the nodes as they are; the runtime works out the tables when it loads them.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from .._base import Array
from .._validation import check_limit
from ..song import SONGClassifier
from ..song._forest import packed
from ..song._metric import LIMIT, Metric
from ..song._song import smoothing
from ..song._tree import CHILDREN, COUNT, FIRST, HANDICAP, INNER, LABEL, REACH, SIZE, TIED, Forest
from ._graph import DOUBLE, FLOAT, INT64, Graph, Tensor
from ._labels import portable

# onnxruntime works out a table at load time only up to 1 GiB, so trees go in groups.
MAX_TREE_BYTES = 1_000_000_000
_GROUP_BYTES = 2**27
_CHUNK_CELLS = 2**18
_ALL_PAIRS = 0.25  # while this share of the descents goes on, the finished ones ride along


class _Tables(NamedTuple):
    coefficients: str  # (nodes, features + 2)
    children: str  # (nodes, most children); short lists repeat their last, and a leaf is its own
    inner: str
    n_children: int
    going_on: Array  # for each level, the share of the training rows whose descent passes it


def _embed(g: Graph, metric: Metric, X: str) -> str:
    z = g.Clip(g.Div(g.Sub(X, metric.centre), metric.width), -LIMIT, LIMIT)
    if metric.warped:  # onnxruntime has no float64 Asinh
        size, square = g.Abs(z), g.Mul(z, z)
        far = g.Mul(g.Sign(z), g.Log(g.Add(size, g.Sqrt(g.Add(square, 1.0)))))
        z = g.Where(g.Less(size, 1e-4), g.Mul(z, g.Sub(1.0, g.Div(square, 6.0))), far)
    z = g.MatMul(z, metric.mixing) if metric.mixing.ndim == 2 else g.Mul(z, metric.mixing)
    return g.cast(g.cast(z, FLOAT), DOUBLE)


def _compact(g: Graph, values: Array, dtype: Any) -> str:
    """Whole numbers from 0 as `dtype`, stored in as few bytes as they need."""
    return g.cast(g.constant(values.astype(np.min_scalar_type(values.max()))), dtype)


def _runs(g: Graph, first: Array, counts: Array) -> str:
    """first, first + 1, ... for each entry, with the last repeated to fill the row."""
    steps = g.Min(
        np.arange(counts.max(), dtype=np.int32), _compact(g, counts[:, None] - 1, np.int32)
    )
    return g.Add(first.astype(np.int32)[:, None], steps)


def _coefficients(g: Graph, points: Array, stretch: Array, tree: Array, rank: Array) -> str:
    w = g.cast(g.constant(points), DOUBLE)
    handicap = g.Mul(_compact(g, rank[:, None], DOUBLE), HANDICAP)
    linear = g.Mul(w, g.Gather(-2.0 * stretch.astype(np.float64), _compact(g, tree, INT64)))
    scaled = (
        g.Mul(part, g.Add(handicap, 1.0)) for part in (linear, g.reduce("ReduceSumSquare", w))
    )
    return g.Concat(*scaled, g.Mul(handicap, REACH), axis=1)


def _step(g: Graph, tables: _Tables, queries: str, nodes: str, n_trees: int) -> str:
    """One level down, for `n_trees` nodes a query."""
    children = g.Gather(tables.children, nodes)
    rivals = g.Gather(tables.coefficients, g.Reshape(children, [-1, n_trees * tables.n_children]))
    scores = g.Reshape(g.MatMul(rivals, queries), [-1, tables.n_children])
    return g.Reshape(g.GatherElements(children, g.ArgMin(scores, axis=1), axis=1), [-1])


def _first_step(g: Graph, tables: _Tables, queries: str, roots: Array) -> str:
    """The same from the roots, where all queries meet the same children in one product."""
    children = g.Reshape(g.Gather(tables.children, roots), [-1])
    rivals = g.Transpose(g.Gather(tables.coefficients, children))
    scores = g.Reshape(g.MatMul(queries, rivals), [-1, len(roots), tables.n_children])
    places = g.Add(g.ArgMin(scores, axis=2, keepdims=0), tables.n_children * np.arange(len(roots)))
    return g.GatherElements(children, g.Reshape(places, [-1]))


def _descend(g: Graph, tables: _Tables, queries: str, nodes: str, n_trees: int, level: int) -> str:
    """Go down from `level` until many descents have ended, then on with only the others."""
    going_on, start = tables.going_on, level
    while level < len(going_on) and (
        level == start or going_on[level] > _ALL_PAIRS * going_on[start] or 8 < level < 1.3 * start
    ):
        nodes, level = _step(g, tables, queries, nodes, n_trees), level + 1
    if level == len(going_on):
        return nodes
    active = g.Reshape(g.NonZero(g.GatherElements(tables.inner, nodes)), [-1])

    def deeper(inner: Graph) -> list[str]:
        owners = inner.Div(active, n_trees) if n_trees > 1 else active
        rest = inner.Gather(queries, owners), inner.GatherElements(nodes, active)
        return [inner.ScatterElements(nodes, active, _descend(inner, tables, *rest, 1, level))]

    return g.If(
        g.cast(g.Size(active), bool),
        then_branch=g.subgraph([], [np.int32], deeper),
        else_branch=g.subgraph([], [np.int32], lambda inner: [inner.Identity(nodes)]),
    )


def _vote(g: Graph, nodes: Array, leaves: str, n_trees: int, n_classes: int, weighted: bool) -> str:
    """The votes of each row's leaves. A tied leaf votes through its children."""
    tied, counts = nodes[:, LABEL] == TIED, nodes[:, COUNT]
    n_voices = np.where(tied, nodes[:, CHILDREN], 1)
    voices = _runs(g, np.where(tied, nodes[:, FIRST], np.arange(len(nodes))), n_voices)
    rows = _compact(g, counts * (nodes[:, LABEL] != INNER), DOUBLE)
    own = g.Unsqueeze(g.Max(rows, 1.0), [1])
    present = g.Less(np.arange(n_voices.max()), _compact(g, n_voices[:, None], INT64))
    shares = g.Mul(g.Div(g.Gather(rows, voices), own), g.cast(present, DOUBLE))
    shares = g.Mul(shares, g.Sqrt(g.Sqrt(own))) if weighted else shares
    labels = g.Gather(_compact(g, nodes[:, LABEL].clip(0), np.int32), voices)
    chosen, weights = (
        g.Reshape(g.Gather(t, leaves), [-1, n_trees * n_voices.max()]) for t in (labels, shares)
    )
    none = g.Expand(0.0, g.Concat(g.rows(chosen), [n_classes], axis=0))
    return g.ScatterElements(none, chosen, weights, axis=1, reduction="add")


def outputs(model: SONGClassifier) -> list[Tensor]:
    """What `convert` returns."""
    return [
        Tensor("label", portable(model.classes_).dtype, None),
        Tensor("probabilities", DOUBLE, len(model.classes_)),
    ]


def _shares_going_on(nodes: Array, roots: Array) -> Array:
    """For each level, the share of the training rows whose descent passes it."""
    shares, level = [], roots
    while len(level := level[nodes[level, LABEL] == INNER]):
        shares.append(nodes[level, COUNT].sum() / nodes[roots, COUNT].sum())
        counts = nodes[level, CHILDREN]
        level = np.repeat(nodes[level, FIRST] - np.cumsum(counts) + counts, counts) + np.arange(
            counts.sum()
        )
    return np.array(shares)


def _votes(g: Graph, x: Tensor, forest: Forest, n_classes: int, metric: Metric) -> str:
    """The votes of some packed trees."""
    sizes, d = forest.totals[:, SIZE], len(metric.centre)
    alive = np.arange(forest.nodes.shape[1]) < sizes[:, None]
    tree, roots, nodes = alive.nonzero()[0], np.cumsum(sizes) - sizes, forest.nodes[alive]
    nodes[:, FIRST] += roots[tree].astype(np.int32)
    inner, index = nodes[:, LABEL] == INNER, np.arange(len(nodes))
    counts, going_on = np.where(inner, nodes[:, CHILDREN], 1), _shares_going_on(nodes, roots)
    # In breadth-first order, the nodes other than roots are their parents' children in turn.
    rank, others = np.zeros(len(nodes), int), np.delete(index, roots)
    rank[others] = others - np.repeat(nodes[:, FIRST], nodes[:, CHILDREN])

    def chunk(body: Graph, X: str) -> str:
        if not len(going_on):
            leaves = body.Tile(roots, body.rows(X))
        else:
            z = _embed(body, metric, X)
            queries = body.Concat(
                body.Pad(z, [0, 0, 0, 1], 1.0), body.reduce("ReduceSumSquare", z), axis=1
            )
            coefficients = _coefficients(
                body, forest.points[alive][:, :d], forest.stretch[:, :d], tree, rank
            )
            children = _runs(body, np.where(inner, nodes[:, FIRST], index), counts)
            tables = _Tables(
                coefficients, children, body.constant(inner), int(counts.max()), going_on
            )
            leaves = _first_step(body, tables, queries, roots)
            leaves = _descend(body, tables, body.Unsqueeze(queries, [2]), leaves, len(roots), 1)
        return _vote(body, nodes, leaves, len(roots), n_classes, metric.warped)

    size = _CHUNK_CELLS // (len(roots) * int(counts.max()) * (d + 2) + n_classes) + 1
    return g.in_chunks(x, size, n_classes, chunk)


def convert(
    g: Graph, model: SONGClassifier, inputs: list[Tensor], transform_only: bool
) -> list[str]:
    """Add the model's nodes."""
    forest, metric, n_classes = packed([model._forest]), model._metric, len(model.classes_)
    x = Tensor(g.matrix(inputs), DOUBLE, model.n_features_in_)
    widest = max(model.n_features_in_ + 2, int(forest.nodes[..., CHILDREN].max()))
    tree_bytes = 8 * widest * forest.nodes.shape[1]
    check_limit("bytes for one tree in ONNX", tree_bytes, MAX_TREE_BYTES, "Set max_nodes.")
    groups = gen_batches(len(forest.nodes), max(_GROUP_BYTES // tree_bytes, 1))
    votes = reduce(
        g.Add, (_votes(g, x, Forest(*(a[t] for a in forest)), n_classes, metric) for t in groups)
    )
    doubt = smoothing(forest, metric)
    probabilities = g.Add(
        g.Mul(votes, g.Div(1 - doubt, g.sum(votes, 1, keep=True))), doubt / n_classes
    )
    return [g.Gather(portable(model.classes_), g.first_best(probabilities)), probabilities]
