"""SONGClassifier as a graph: the twin of `Grove.probabilities`."""

import numpy as np

from ..._core import Array
from ...song import SONGClassifier
from ...song._blend import ADDITIVE, VOTE, WINDOW
from ...song._classes import RECENT_ROWS
from ...song._grove import Grove
from ...song._memory import DECAY, LEAST_DISTANCE, WINDOW_DOUBT
from ...song.additive._bins import GRID, Bins
from ...song.metric._metric import LIMIT, Metric
from ...song.tree._votes import SMALLEST
from .._graph import DOUBLE, FLOAT, INT64, GraphBuilder, Tensor
from .._labels import portable
from .._tables import encode, hour, weekday
from . import song_trees

_CHUNK_CELLS = 2**18
_EDGES_AT_ONCE = 16


def _folded(g: GraphBuilder, X: str, n_columns: int, width: int) -> str:
    n_layers = -(-n_columns // width)
    filled = g.Pad(g.Where(g.IsNaN(X), 0.0, X), [0, 0, 0, n_layers * width - n_columns])
    return g.sum(g.Reshape(filled, [-1, n_layers, width]), 1)


def _with_hours(g: GraphBuilder, X: str, time_columns: list[int]) -> str:
    times = [g.Gather(X, [j], axis=1) for j in time_columns]
    return g.Concat(X, *(part(g, column) for column in times for part in (hour, weekday)), axis=1)


def _count_below(g: GraphBuilder, edges: str | Array, values: str) -> str:
    return g.cast(g.sum(g.cast(g.Less(edges, values), FLOAT), 2), INT64)


def _numeric_states(g: GraphBuilder, values: str, edges: Array) -> str:
    """`find_bins` in two rounds at most. One row's time goes with the number of nodes."""
    values = g.Unsqueeze(values, [2])
    edges = np.column_stack([np.full(len(edges), -np.inf), edges])  # a power of two of them
    if edges.shape[1] <= _EDGES_AT_ONCE:
        return _count_below(g, edges, values)
    blocks = edges.reshape(len(edges), -1, _EDGES_AT_ONCE)
    block = _count_below(g, blocks[:, 1:, 0], values)
    places = g.Add(block, blocks.shape[1] * np.arange(len(edges)))
    within = _count_below(g, g.Gather(blocks.reshape(-1, _EDGES_AT_ONCE), places), values)
    return g.Add(g.Mul(block, _EDGES_AT_ONCE), within)


def _locate(g: GraphBuilder, bins: Bins, X: str) -> str:
    """The twin of `find_cells`."""
    n_binned = len(bins.columns)
    values = g.Gather(X, bins.columns, axis=1)
    states = _numeric_states(g, values, bins.edges)
    if not bins.is_numeric.all():
        codes = g.Where(
            g.Less(values, np.where(bins.is_numeric, -np.inf, bins.n_states)), values, 0.0
        )
        states = g.Where(bins.is_numeric, states, g.cast(codes, INT64))
    cells = g.Add(g.Where(g.IsNaN(values), bins.missing_states, states), bins.starts[:n_binned])
    if not len(bins.pairs):
        return cells
    groups = g.Gather(bins.coarse.astype(INT64), g.Gather(cells, bins.pairs, axis=1))
    in_grid = g.sum(g.Mul(groups, [GRID, 1]), 2)
    return g.Concat(cells, g.Add(in_grid, bins.starts[n_binned:-1]), axis=1)


def _is_absent(g: GraphBuilder, bins: Bins, numbers: str, columns: Array, cells: str) -> str:
    if not bins.is_code.any():
        return g.IsNaN(numbers)
    places = bins.places[columns]
    is_code = g.Gather(bins.is_code, g.Gather(cells, places, axis=1))
    return g.Or(g.IsNaN(numbers), g.And(is_code, places >= 0))


def _embed(g: GraphBuilder, metric: Metric, bins: Bins, X: str, cells: str) -> str:
    features = metric.features
    parts = []
    if len(features.numeric):
        numbers = g.Gather(X, features.numeric, axis=1)
        z = g.Clip(g.Div(g.Sub(numbers, features.centre), features.width), -LIMIT, LIMIT)
        z = g.Where(_is_absent(g, bins, numbers, features.numeric, cells), 0.0, z)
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
    rows = slice(max(grove.memory.size - RECENT_ROWS, 0), grove.memory.size)
    log = grove.memory.log
    labels = log.labels[rows]
    known = log.points[rows, :width].astype(DOUBLE)
    is_arriving = grove.window_prior > 0
    prior = np.where(is_arriving, grove.window_prior, 1)
    # What each row gives to each source and class, as (sources, rows, classes).
    recency = DECAY[:, -len(labels) :] * log.weights[rows]
    gifts = recency[..., None] * (labels[:, None] == np.arange(len(prior)))
    differences = g.Sub(g.Unsqueeze(points, [1]), known)
    distances = g.sum(g.Mul(differences, differences), 2)
    floor = g.Add(g.reduce("ReduceMin", distances), LEAST_DISTANCE)
    ratios = g.Div(floor, g.Add(distances, floor))
    squares = g.Mul(ratios, ratios)
    evidence = _log_ratio(g, g.MatMul(g.Mul(squares, squares), gifts[:-1]), prior, WINDOW_DOUBT)
    runs = gifts[-1].sum(axis=0)
    of_runs = np.log((1 - WINDOW_DOUBT) * runs / (runs.sum() * prior) + WINDOW_DOUBT)
    weights = grove.experts.blend.weights
    near = g.sum(g.Mul(evidence, weights[WINDOW:-1, None, None]), 0)
    return g.Mul(g.Add(near, weights[-1] * of_runs), is_arriving.astype(DOUBLE))


def _stand_in(g: GraphBuilder, effects: str, vote: str, prior: Array, is_young: Array) -> str:
    known = prior * ~is_young / (prior @ ~is_young)
    log_known = np.log(known, out=np.full(len(known), -1e4), where=~is_young)
    posterior = g.LogSoftmax(g.Add(effects, log_known), axis=1)
    return g.Where(is_young, vote, g.Sub(posterior, log_known))


def _probabilities(g: GraphBuilder, grove: Grove, trees: list[song_trees.Tables], X: str) -> str:
    classes, bins, additive, metric, _, voting, (weights, _), *_ = grove.experts
    prior = classes.prior
    width = metric.mixing.shape[-1]
    cells = _locate(g, bins, X) if len(bins.columns) else ""
    points = _embed(g, metric, bins, X, cells)
    votes = song_trees.votes(g, trees, points, len(prior))
    vote = _log_ratio(g, votes, voting.expected(prior), voting.doubt)
    logits = g.Add(g.Mul(vote, weights[VOTE]), grove.offsets)
    if weights[ADDITIVE]:
        effects = g.filled(0.0, X, len(prior))
        if cells:
            effects = g.sum(g.Gather(g.cast(g.constant(additive.effects), DOUBLE), cells), 1)
        effects = g.Add(effects, additive.intercepts)
        if grove.young is not None:
            effects = _stand_in(g, effects, vote, prior, grove.young)
        logits = g.Add(logits, g.Mul(effects, weights[ADDITIVE]))
    if grove.uses_window:
        logits = g.Add(logits, _window_logits(g, grove, points, width))
    return g.Softmax(g.Gather(logits, grove.class_numbers, axis=1), axis=1)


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
    if grove.time_columns:
        X = _with_hours(g, X, grove.time_columns)
    trees = song_trees.store(g, experts.forest, experts.voting, experts.metric.mixing.shape[-1])
    cells = max(tables.n_cells for tables in trees)
    cells += grove.n_columns + n_classes * len(experts.bins.starts)
    probabilities = g.in_chunks(
        Tensor(X, DOUBLE, grove.n_columns),
        _CHUNK_CELLS // cells + 1,
        n_classes,
        lambda body, chunk: _probabilities(body, grove, trees, chunk),
    )
    return [g.Gather(portable(model.classes_), g.first_best(probabilities)), probabilities]


def thresholds(model: SONGClassifier) -> dict[int, Array]:
    """The values of each numeric column at which the answer jumps, for the export's check."""
    bins = model._fitted.experts.bins
    own = np.flatnonzero(bins.is_numeric & (bins.columns < model.n_features_in_))
    return {int(bins.columns[c]): bins.edges[c, : bins.n_states[c] - 1] for c in own}
