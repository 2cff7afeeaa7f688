"""The likelihood of a structural equation model as a graph: the twin of `StructuralModel`."""

from typing import Any, NamedTuple

import numpy as np

from ..._core import Array
from ...lingam._model import LOG_2PI, StructuralModel
from ...lingam.preprocessing._sample import LEAST_RATE
from ...lingam.search._density import COLUMNS_A_LOGARITHM, KNOTS, STEP, WARP, Z_LIMIT
from .._graph import DOUBLE, INT64, GraphBuilder, Tensor

CHUNK_CELLS = 2**14  # stay in cache
_LEAST_CHUNK_ROWS = 16


class Completion(NamedTuple):
    """Rows with conditional means for their NaN, and log-determinants of shape (rows, 1)."""

    rows: str
    log_determinants: str


def _eliminate(g: GraphBuilder, system: str, total: str, pivot: str, is_pivot: str) -> list[str]:
    """One step of Gauss-Jordan on systems of shape (rows, k, k + 1), and their log-determinants."""
    row = g.Gather(system, pivot, axis=1)
    value = g.Gather(row, pivot, axis=2)
    factors = g.Div(g.Sub(g.Gather(system, pivot, axis=2), is_pivot), value)
    return [g.Sub(system, g.Mul(factors, row)), g.Add(total, g.Log(value))]


def complete(g: GraphBuilder, rows: str, precision: Array) -> Completion:
    """The twin of `lingam._missing.complete`, for at least one row.

    Each row gets a system with a slot for each of its missing cells. Rows with fewer of those than
    the most are padded with the identity.
    """
    q = len(precision)
    is_missing = g.IsNaN(rows)
    zeroed = g.Where(is_missing, 0.0, rows)
    ranks = g.CumSum(g.cast(is_missing, INT64), 1)
    counts = g.Slice(ranks, [-1], [q], [1])
    k = g.Max(g.ReduceMax(counts, keepdims=0), [1])
    # Slot 0 takes the observed cells, and is dropped.
    slots = g.Where(is_missing, ranks, 0)
    empty = g.Expand([0], g.Concat(g.rows(rows), g.Add(k, [1]), axis=0))
    columns = g.ScatterElements(empty, slots, g.Expand(np.arange(q), g.Shape(rows)), axis=1)
    columns = g.Slice(columns, [1], [q + 1], [1])
    steps = g.Range(0, g.Squeeze(k), 1)
    is_used = g.Less(steps, counts)
    cells = g.Add(g.Unsqueeze(g.Mul(columns, q), [2]), g.Unsqueeze(columns, [1]))
    matrix = g.constant(precision)
    pivots = g.Unsqueeze(steps, [1])
    identity = g.cast(g.Equal(pivots, steps), DOUBLE)
    block = g.Where(
        g.And(g.Unsqueeze(is_used, [2]), g.Unsqueeze(is_used, [1])),
        g.Gather(g.Reshape(matrix, [-1]), cells),
        identity,
    )
    pull = g.Neg(g.GatherElements(g.MatMul(zeroed, matrix), columns, axis=1))
    system = g.Concat(block, g.Unsqueeze(pull, [2]), axis=2)
    total = g.Unsqueeze(g.filled(0.0, rows, 1), [2])
    body = g.subgraph([DOUBLE, DOUBLE, INT64, DOUBLE], [DOUBLE, DOUBLE], _eliminate)
    system, total = g.multi_node(
        "Scan", 2, system, total, pivots, g.Unsqueeze(identity, [2]), body=body, num_scan_inputs=2
    )
    solution = g.Gather(system, -1, axis=2)
    found = g.GatherElements(solution, g.Max(g.Sub(slots, 1), 0), axis=1)
    return Completion(g.Where(is_missing, found, rows), g.Reshape(total, [-1, 1]))


def if_missing(g: GraphBuilder, rows: str, with_missing: Any, without: Any) -> str:
    """One of two branches, each built from a builder: complete rows do not pay for the first."""
    return g.If(
        g.IsNaN(g.ReduceSum(rows, keepdims=0)),
        then_branch=g.subgraph([], [DOUBLE], lambda inner: [with_missing(inner)]),
        else_branch=g.subgraph([], [DOUBLE], lambda inner: [without(inner)]),
    )


def _heights(g: GraphBuilder, z: str, tables: Array) -> str:
    """The density of scaled disturbances (tables, rows), short of a constant factor."""
    z = g.Clip(z, -Z_LIMIT, Z_LIMIT)
    square = g.Add(g.Mul(z, z), WARP**2)
    root = g.Sqrt(square)
    u = g.Div(z, root)
    # Clipped as an integer, so that no value gives an index out of range.
    knot = g.cast(g.Mul(g.Add(u, 1.0), 1 / STEP), np.int32)
    knot = g.Clip(knot, np.int32(0), np.int32(KNOTS - 2))
    slopes = np.diff(tables) / STEP
    intercepts = tables[:, :-1] - slopes * np.linspace(-1, 1, KNOTS)[:-1]
    intercept = g.GatherElements(intercepts, knot, axis=1)
    slope = g.GatherElements(slopes, knot, axis=1)
    return g.Div(g.Add(intercept, g.Mul(slope, u)), g.Mul(square, root))


def _log_densities(
    g: GraphBuilder, models: list[StructuralModel], centred: str, offsets: Array
) -> str:
    """(rows, models): the continuous equations' share. A model's window is `centred` + offset."""
    chosen = ~models[0].kinds.two_valued
    p = int(chosen.sum())
    n_groups = max(-(-p // COLUMNS_A_LOGARITHM), 1)
    size = max(-(-p // n_groups), 1)
    # A variable of a model is a row here, so that operators run along the samples. The rows that
    # fill the last group have z = 0 and a density of 1.
    shape = len(models), n_groups * size
    unmixing = np.zeros((*shape, offsets.shape[1]))
    tables = np.full((*shape, KNOTS), WARP**3)
    for k, model in enumerate(models):
        unmixing[k, :p] = (model.unmixing / model.scales[:, None])[chosen]
        tables[k, :p] = model.tables[chosen]
    shifts = unmixing @ offsets[:, :, None]
    z = g.Gemm(unmixing.reshape(-1, offsets.shape[1]), centred, shifts.reshape(-1, 1), transB=1)
    heights = _heights(g, z, tables.reshape(-1, KNOTS))
    products = g.reduce("ReduceProd", g.Reshape(heights, [len(models) * n_groups, size, -1]))
    total = g.sum(g.Reshape(g.Log(products), [len(models), n_groups, -1]), 1)
    constants = [[np.log(WARP**2 / model.scales[chosen]).sum()] for model in models]
    return g.Transpose(g.Add(total, constants))


def _log_probabilities(g: GraphBuilder, model: StructuralModel, windows: str, shifts: Any) -> str:
    """(rows, two-valued variables). `shifts` are what the context adds to their means."""
    chosen = np.flatnonzero(model.kinds.two_valued)
    low = model.kinds.low[chosen]
    step = model.kinds.high[chosen] - low
    expected = g.Div(g.Add(shifts, model.mean[chosen] - low), step)
    rate = g.Clip(expected, LEAST_RATE, 1 - LEAST_RATE)
    prior = g.Add(g.Log(g.Div(rate, g.Sub(1.0, rate))), model.logit_constants)
    odds = g.Add(g.MatMul(windows, model.logit_weights.T), prior)
    values = g.Add(g.Add(g.Gather(windows, chosen, axis=1), shifts), model.mean[chosen])
    is_high = g.Greater(values, model.kinds.midpoints)
    odds = g.Where(is_high, odds, g.Neg(odds))
    return g.Sub(g.Min(odds, 0.0), g.Log(g.Add(g.Exp(g.Neg(g.Abs(odds))), 1.0)))


def _past_terms(g: GraphBuilder, model: StructuralModel, windows: str, filled: str) -> str:
    """Minus twice what dividing by the density of the observed past adds."""
    p, q = model.weights.shape
    alone = complete(g, g.Slice(windows, [p], [q], [1]), model.past_precision)
    moved = g.Sub(g.Slice(filled, [p], [q], [1]), alone.rows)
    squares = g.sum(g.Mul(g.MatMul(moved, model.past_precision), moved), 1, keep=True)
    return g.Sub(squares, alone.log_determinants)


def _with_missing(g: GraphBuilder, model: StructuralModel, windows: str, shifts: Any) -> str:
    """(rows, 1): `StructuralModel.window_log_likelihood` on rows that may lack values."""
    p, q = model.weights.shape
    two_valued = model.kinds.two_valued
    missing = g.cast(g.IsNaN(windows), DOUBLE)
    lacking = g.Greater(g.MatMul(missing, model.families.T.astype(float)), 0.0)
    filled, log_determinants = complete(g, windows, model.precision)
    disturbances = g.MatMul(filled, model.unmixing.T)

    heights = _heights(g, g.Transpose(g.Div(disturbances, model.scales)), model.tables)
    whole = g.Add(g.Log(g.Transpose(heights)), np.log(WARP**2 / model.scales))
    log_steps = np.zeros(p)
    if two_valued.any():
        log_steps[two_valued] = np.log((model.kinds.high - model.kinds.low)[two_valued])
        placed = g.MatMul(_log_probabilities(g, model, filled, shifts), np.eye(p)[two_valued])
        whole = g.Where(two_valued, placed, whole)
    scaled = g.Div(disturbances, model.noise)
    constants = log_steps - np.log(model.noise) - LOG_2PI / 2
    normal = g.Sub(constants, g.Mul(g.Mul(scaled, scaled), 0.5))
    total = g.sum(g.Where(lacking, normal, whole), 1, keep=True)

    for_each_missing = np.pad(LOG_2PI / 2 - log_steps, (0, q - p))[:, None]
    total = g.Add(total, g.MatMul(missing, for_each_missing))
    if q > p:
        log_determinants = g.Add(log_determinants, _past_terms(g, model, windows, filled))
    return g.Sub(total, g.Mul(log_determinants, 0.5))


def window_scores(
    g: GraphBuilder,
    models: list[StructuralModel],
    rows: str,
    centre: Array | None = None,
    shifts: str | None = None,
) -> str:
    """(rows, models): log-likelihoods, on as many rows at a time as stay in cache.

    `rows` are windows of deviations, or with a `centre` near the models' means, plain values.
    `shifts` are what each row's context adds to the means of the two-valued variables.
    """
    q = models[0].weights.shape[1]
    n_two_valued = len(models[0].logit_constants)
    offsets = np.array([np.zeros(q) if centre is None else centre - m.mean for m in models])
    width = q if shifts is None else q + n_two_valued

    def score_chunk(g: GraphBuilder, chunk: str) -> str:
        moved: Any = np.zeros(n_two_valued)
        if shifts is not None:
            moved = g.Slice(chunk, [q], [width], [1])
            chunk = g.Slice(chunk, [0], [q], [1])
        centred = chunk if centre is None else g.Sub(chunk, centre)

        def each(g: GraphBuilder, score: Any) -> str:
            pairs = zip(models, offsets, strict=True)
            return g.Concat(*(score(g, m, g.Add(centred, at), moved) for m, at in pairs), axis=1)

        def without_missing(g: GraphBuilder) -> str:
            total = _log_densities(g, models, centred, offsets)
            if not n_two_valued:
                return total
            return g.Add(total, each(g, lambda g, *a: g.sum(_log_probabilities(g, *a), 1, True)))

        return if_missing(g, centred, lambda g: each(g, _with_missing), without_missing)

    joined = rows if shifts is None else g.Concat(rows, shifts, axis=1)
    size = chunk_rows(q * len(models))
    return g.in_chunks(Tensor(joined, DOUBLE, width), size, len(models), score_chunk)


def chunk_rows(width: int) -> int:
    """How many rows of this width are worked on at a time."""
    return CHUNK_CELLS // width + _LEAST_CHUNK_ROWS
