"""SONGClassifier as a graph.

A child's score is |w|² - 2 w·q, the squared distance less |q|², with the handicap that breaks
ties. It is a dot product with (x, 1, |x|²), in float64, so it picks the child that Python picks.
The file holds the nodes as they are; the runtime works out the tables when it loads them.
"""

from typing import NamedTuple

import numpy as np

from .._base import Array
from ..song import SONGClassifier
from ..song._forest import packed
from ..song._metric import LIMIT, Metric
from ..song._song import smoothing
from ..song._tree import CHILDREN, COUNT, FIRST, HANDICAP, INNER, LABEL, REACH, SIZE, TIED
from ._graph import DOUBLE, FLOAT, INT64, Graph, Tensor
from ._labels import portable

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
        size = g.Abs(z)
        z = g.Mul(g.Sign(z), g.Log(g.Add(size, g.Sqrt(g.Add(g.Mul(z, z), 1.0)))))
    z = g.MatMul(z, metric.mixing) if metric.mixing.ndim == 2 else g.Mul(z, metric.mixing)
    return g.cast(g.cast(z, FLOAT), DOUBLE)


def _runs(g: Graph, first: Array, counts: Array) -> str:
    """first, first + 1, ... for each entry, with the last repeated to fill the row."""
    last = g.Sub(
        g.cast(g.constant(counts.astype(np.min_scalar_type(counts.max()))[:, None]), np.int32),
        np.int32(1),
    )
    return g.Add(
        first.astype(np.int32)[:, None], g.Min(np.arange(counts.max(), dtype=np.int32), last)
    )


def _coefficients(g: Graph, points: Array, stretch: Array, tree: Array, rank: Array) -> str:
    def small(values: Array, dtype: np.dtype) -> str:
        return g.cast(g.constant(values.astype(np.min_scalar_type(values.max()))), dtype)

    w, handicap = g.cast(g.constant(points), DOUBLE), g.Mul(small(rank[:, None], DOUBLE), HANDICAP)
    linear = g.Mul(w, g.Gather(-2.0 * stretch.astype(np.float64), small(tree, INT64)))
    score = g.Concat(linear, g.sum(g.Mul(w, w), 1, keep=True), axis=1)
    return g.Concat(g.Mul(score, g.Add(handicap, 1.0)), g.Mul(handicap, REACH), axis=1)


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
    rows = g.cast(g.constant(counts * (nodes[:, LABEL] != INNER)), DOUBLE)
    own = g.Unsqueeze(g.Max(rows, 1.0), [1])
    sizes = g.cast(g.constant(n_voices.astype(np.min_scalar_type(n_voices.max()))[:, None]), INT64)
    shares = g.Mul(
        g.Div(g.Gather(rows, voices), own), g.cast(g.Less(np.arange(n_voices.max()), sizes), DOUBLE)
    )
    shares = g.Mul(shares, g.Sqrt(g.Sqrt(own))) if weighted else shares
    labels = g.Gather(
        g.cast(g.constant(nodes[:, LABEL].clip(0).astype(np.min_scalar_type(n_classes))), np.int32),
        voices,
    )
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


def convert(
    g: Graph, model: SONGClassifier, inputs: list[Tensor], transform_only: bool
) -> list[str]:
    """Add the model's nodes."""
    forest, metric, d = packed([model._forest]), model._metric, model.n_features_in_
    sizes, n_classes = forest.totals[:, SIZE], len(model.classes_)
    alive = np.arange(forest.nodes.shape[1]) < sizes[:, None]
    tree, roots, nodes = alive.nonzero()[0], np.cumsum(sizes) - sizes, forest.nodes[alive]
    nodes[:, FIRST] += roots[tree].astype(np.int32)
    inner, index = nodes[:, LABEL] == INNER, np.arange(len(nodes))
    # In breadth-first order, the nodes other than roots are their parents' children in turn.
    rank, counts = np.zeros(len(nodes), int), np.where(inner, nodes[:, CHILDREN], 1)
    others = np.delete(index, roots)
    rank[others] = others - np.repeat(nodes[:, FIRST], nodes[:, CHILDREN])
    going_on, level = [], roots[inner[roots]]
    while len(level):
        going_on.append(nodes[level, COUNT].sum() / nodes[roots, COUNT].sum())
        ends = np.cumsum(counts[level])
        level = np.repeat(nodes[level, FIRST] - ends + counts[level], counts[level]) + np.arange(
            ends[-1]
        )
        level = level[inner[level]]

    def votes(body: Graph, X: str) -> str:
        x = _embed(body, metric, X)
        norms = body.sum(body.Mul(x, x), 1, keep=True)
        queries = body.Concat(body.Pad(x, [0, 0, 0, 1], 1.0), norms, axis=1)
        if going_on:
            coefficients = _coefficients(
                body, forest.points[alive][:, :d], forest.stretch[:, :d], tree, rank
            )
            children = _runs(body, np.where(inner, nodes[:, FIRST], index), counts)
            tables = _Tables(
                coefficients,
                children,
                body.constant(inner),
                int(counts.max()),
                np.array(going_on),
            )
            leaves = _first_step(body, tables, queries, roots)
            leaves = _descend(body, tables, body.Unsqueeze(queries, [2]), leaves, len(roots), 1)
        else:
            leaves = body.Tile(roots, body.rows(x))
        return _vote(body, nodes, leaves, len(roots), n_classes, metric.warped)

    size = _CHUNK_CELLS // (len(roots) * int(counts.max()) * (d + 2) + n_classes) + 1
    total, doubt = (
        g.in_chunks(Tensor(g.matrix(inputs), DOUBLE, d), size, n_classes, votes),
        smoothing(forest, metric),
    )
    probabilities = g.Add(
        g.Mul(total, g.Div(1 - doubt, g.sum(total, 1, keep=True))), doubt / n_classes
    )
    return [g.Gather(portable(model.classes_), g.first_best(probabilities)), probabilities]
