"""SONGClassifier as a graph: the twin of `Grove.probabilities`."""

from math import isqrt

import numpy as np

from ..._core import Array
from ...song import SONGClassifier
from ...song._blend import ADDITIVE, RECENT, VOTE
from ...song._grove import Grove
from ...song.additive._bins import SENTINEL_TOLERANCE, Bins
from ...song.metric._metric import LIMIT, Metric
from ...song.stream import _window
from ...song.tree._votes import SMALLEST
from .._graph import DOUBLE, FLOAT, INT64, GraphBuilder, Tensor
from .._labels import portable
from .._tables import encode
from . import song_trees as _song_trees

_CHUNK_CELLS = 2**17
_MOST_EDGES_AT_ONCE = 16  # of a column; among more, a value is found in two rounds


def _columns(g: GraphBuilder, X: str, chosen: Array, n_columns: int) -> str:
    return X if np.array_equal(chosen, np.arange(n_columns)) else g.Gather(X, chosen, axis=1)


def _folded(g: GraphBuilder, X: str, n_columns: int, width: int) -> str:
    n_layers = -(-n_columns // width)
    filled = g.Pad(g.Where(g.IsNaN(X), 0.0, X), [0, 0, 0, n_layers * width - n_columns])
    return g.sum(g.Reshape(filled, [-1, n_layers, width]), 1)


def _is_absent(g: GraphBuilder, X: str, sentinels: Array) -> str:
    if np.isnan(sentinels).all():
        return g.IsNaN(X)
    is_code = g.LessOrEqual(g.Abs(g.Sub(X, sentinels)), SENTINEL_TOLERANCE * np.abs(sentinels))
    return g.Or(g.IsNaN(X), is_code)


def _count_below(g: GraphBuilder, edges: str | Array, values: str) -> str:
    return g.sum(g.cast(g.Less(edges, values), FLOAT), 2)


def _numeric_bins(g: GraphBuilder, bins: Bins, values: str) -> str:
    """How many of each column's edges lie below its value; 0 for a categorical column."""
    n_edges = (np.diff(bins.starts) - 2) * ~bins.is_categorical
    most = int(n_edges.max()) + 1
    fan = most if most <= _MOST_EDGES_AT_ONCE else isqrt(most) + 1
    edges = np.full((len(n_edges), -(-most // fan) * fan), np.inf)
    for row, start, n in zip(edges, bins.starts + 2, n_edges, strict=False):
        row[:n] = bins.floors[start : start + n]
    values = g.Unsqueeze(values, [2])
    if fan == most:
        return g.cast(_count_below(g, edges, values), INT64)
    blocks = edges.reshape(len(edges), -1, fan)
    coarse = g.cast(_count_below(g, blocks[:, :, -1], values), INT64)
    fine = g.Gather(blocks.reshape(-1, fan), g.Add(coarse, blocks.shape[1] * np.arange(len(edges))))
    return g.Add(g.Mul(coarse, fan), g.cast(_count_below(g, fine, values), INT64))


def _locate(g: GraphBuilder, bins: Bins, X: str, is_absent: str) -> str:
    n_columns = len(bins.sentinels)
    values = _columns(g, X, bins.columns, n_columns)
    found = _numeric_bins(g, bins, values)
    if bins.is_categorical.any():
        limits = np.where(bins.is_categorical, np.diff(bins.starts) - 1, -np.inf)
        found = g.Add(found, g.cast(g.Where(g.Less(values, limits), values, 0.0), INT64))
    starts = bins.starts[:-1]
    return g.Where(
        _columns(g, is_absent, bins.columns, n_columns), starts, g.Add(found, starts + 1)
    )


def _embed(
    g: GraphBuilder, metric: Metric, X: str, is_absent: str, cells: str, n_columns: int
) -> str:
    features = metric.features
    parts = []
    if len(features.numeric):
        numbers = _columns(g, X, features.numeric, n_columns)
        z = g.Clip(g.Div(g.Sub(numbers, features.centre), features.width), -LIMIT, LIMIT)
        z = g.Where(_columns(g, is_absent, features.numeric, n_columns), 0.0, z)
        if features.tames_tails:  # onnxruntime has no float64 Asinh
            z = g.Mul(g.Sign(z), g.Log(g.Add(g.Abs(z), g.Sqrt(g.Add(g.Mul(z, z), 1.0)))))
        parts.append(z)
    if len(features.coded):
        places = g.Add(g.Gather(cells, features.coded, axis=1), features.shifts)
        parts.append(g.Gather(features.codes, places))
    z = parts[0] if len(parts) == 1 else g.Concat(*parts, axis=1)
    z = g.MatMul(z, metric.mixing) if len(metric.mixing) > 1 else g.Mul(z, metric.mixing)
    return g.cast(g.cast(z, FLOAT), DOUBLE)


def _log_ratio(g: GraphBuilder, votes: str, expected: Array, doubt: float) -> str:
    """The evidence in some votes, along their last axis."""
    shares = g.Div(votes, g.Add(g.sum(votes, -1, keep=True), SMALLEST))
    return g.Log(g.Add(g.Mul(shares, (1 - doubt) / expected), max(doubt, SMALLEST)))


def _window_logits(g: GraphBuilder, grove: Grove, points: str, width: int) -> str:
    rows = slice(max(grove.memory.size - _window.LENGTH, 0), grove.memory.size)
    known, labels, weights = (field[rows] for field in grove.memory.window)
    known = known[:, :width].astype(DOUBLE)
    prior = grove.tally.prior
    # What each row gives to each source and class, as (sources, rows, classes).
    gifts = (_window.DECAY[:, -len(labels) :] * weights)[..., None] * (
        labels[:, None] == np.arange(len(prior))
    )
    differences = g.Sub(g.Unsqueeze(points, [1]), known)
    distances = g.sum(g.Mul(differences, differences), 2)
    floor = g.Add(g.Mul(g.reduce("ReduceMin", distances), _window.SOFTNESS), _window.LEAST_DISTANCE)
    ratios = g.Div(floor, g.Add(distances, floor))
    squares = g.Mul(ratios, ratios)
    evidence = _log_ratio(g, g.MatMul(g.Mul(squares, squares), gifts[:-1]), prior, _window.DOUBT)
    runs = gifts[-1].sum(axis=0)
    of_runs = np.log((1 - _window.DOUBT) * runs / (runs.sum() * prior) + _window.DOUBT)
    near = g.sum(g.Mul(evidence, grove.weights[RECENT:-1, None, None]), 0)
    return g.Add(near, grove.weights[-1] * of_runs)


def _probabilities(g: GraphBuilder, grove: Grove, trees: list[_song_trees.Tables], X: str) -> str:
    bins = grove.experts.bins
    additive = grove.experts.additive
    metric = grove.experts.metric
    voting = grove.experts.voting
    weights = grove.weights
    prior = grove.tally.prior
    width = metric.mixing.shape[-1]
    is_absent = _is_absent(g, X, bins.sentinels)
    cells = _locate(g, bins, X, is_absent) if len(bins.columns) else ""
    points = _embed(g, metric, X, is_absent, cells, grove.n_columns)
    votes = _song_trees.votes(g, trees, points, len(prior))
    logits = g.Mul(_log_ratio(g, votes, voting.expected(prior), voting.doubt), weights[VOTE])
    logits = g.Add(logits, grove.offsets + weights[ADDITIVE] * additive.intercepts)
    if cells and weights[ADDITIVE]:
        effects = g.Mul(g.cast(g.constant(additive.effects), DOUBLE), weights[ADDITIVE])
        logits = g.Add(logits, g.sum(g.Gather(effects, cells), 1))
    if grove.uses_window:
        logits = g.Add(logits, _window_logits(g, grove, points, width))
    return g.Softmax(_columns(g, logits, grove.class_numbers, len(prior)), axis=1)


def outputs(model: SONGClassifier) -> list[Tensor]:
    """What `convert` returns."""
    return [
        Tensor("label", portable(model.classes_).dtype, None),
        Tensor("probabilities", DOUBLE, len(model.classes_)),
    ]


def convert(g: GraphBuilder, model: SONGClassifier, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    grove = model._fitted
    experts = grove.experts
    n_classes = len(model.classes_)
    X = encode(g, grove.schema, inputs)
    if grove.n_columns < model.n_features_in_:
        X = _folded(g, X, model.n_features_in_, grove.n_columns)
    trees = _song_trees.store(g, experts.forest, experts.voting, experts.metric.mixing.shape[-1])
    cells = max(tables.n_cells for tables in trees)
    cells += grove.n_columns + n_classes * (len(experts.bins.columns) + 1)
    probabilities = g.in_chunks(
        Tensor(X, DOUBLE, grove.n_columns),
        _CHUNK_CELLS // cells + 1,
        n_classes,
        lambda body, chunk: _probabilities(body, grove, trees, chunk),
    )
    return [g.Gather(portable(model.classes_), g.first_best(probabilities)), probabilities]


def thresholds(model: SONGClassifier) -> dict[int, Array]:
    """The values of each numeric column at which the answer jumps, for the export's check."""
    grove = model._fitted
    bins = grove.experts.bins
    found = {}
    for c in np.flatnonzero(~bins.is_categorical):
        j = int(bins.columns[c])
        values = np.append(bins.floors[bins.starts[c] : bins.starts[c + 1]], bins.sentinels[j])
        found[j] = values[np.isfinite(values)]
    return found
