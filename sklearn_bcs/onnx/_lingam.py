"""LiNGAM as a graph."""

import numpy as np

from ..lingam import LiNGAM
from ..lingam._density import KNOTS, STEP, WARP, Z_LIMIT
from ._graph import DOUBLE, GraphBuilder, Tensor

CHUNK_CELLS = 2**14


def log_densities(g: GraphBuilder, models: list[LiNGAM], X: str) -> str:
    """Each row's log-likelihood under each model, as (rows, models)."""
    p, centre = models[0].n_features_in_, models[0].mean_
    n_groups = -(-p // 8)  # one logarithm serves up to eight columns, which cannot underflow
    size = -(-p // n_groups)
    # A variable of a model is a row here, so that operators run along the samples. The rows that
    # fill the last group have z = 0 and a density of 1.
    shape = len(models), n_groups * size
    unmixing = np.zeros((*shape, p))
    shift = np.zeros(shape)
    tables = np.full((*shape, KNOTS), WARP**3)
    for k, model in enumerate(models):
        unmixing[k, :p] = (np.eye(p) - model.adjacency_matrix_) / model._fitted.model.scales[
            :, None
        ]
        shift[k], tables[k, :p] = unmixing[k] @ (centre - model.mean_), model._fitted.model.tables
    z = g.Gemm(
        unmixing.reshape(-1, p), g.Sub(g.Transpose(X), centre[:, None]), shift.reshape(-1, 1)
    )
    z = g.Clip(z, -Z_LIMIT, Z_LIMIT)
    square = g.Add(g.Mul(z, z), WARP**2)
    root = g.Sqrt(square)
    u = g.Div(z, root)
    # Clipped as an integer, so that NaN gives NaN and not an index out of range.
    knot = g.Clip(
        g.cast(g.Mul(g.Add(u, 1.0), 1 / STEP), np.int32), np.int32(0), np.int32(KNOTS - 2)
    )
    slopes = np.diff(tables.reshape(-1, KNOTS)) / STEP
    intercepts = tables.reshape(-1, KNOTS)[:, :-1] - slopes * np.linspace(-1, 1, KNOTS)[:-1]
    intercept, slope = (g.GatherElements(table, knot, axis=1) for table in (intercepts, slopes))
    height = g.Div(g.Add(intercept, g.Mul(slope, u)), g.Mul(square, root))
    products = g.reduce("ReduceProd", g.Reshape(height, [len(models) * n_groups, size, -1]))
    total = g.sum(g.Reshape(g.Log(products), [len(models), n_groups, -1]), 1)
    return g.Transpose(
        g.Add(total, [[np.log(WARP**2 / model._fitted.model.scales).sum()] for model in models])
    )


def scores(g: GraphBuilder, models: list[LiNGAM], X: str) -> str:
    """`log_densities`, on as many rows at a time as stay in cache."""
    p = models[0].n_features_in_
    size = CHUNK_CELLS // (p * len(models)) + 16
    return g.in_chunks(
        Tensor(X, DOUBLE, p),
        size,
        len(models),
        lambda inner, rows: log_densities(inner, models, rows),
    )


def outputs(model: LiNGAM) -> list[Tensor]:
    """What `convert` returns; the first is the transform."""
    return [
        Tensor("disturbances", DOUBLE, model.n_features_in_),
        Tensor("score_samples", DOUBLE, None),
    ]


def transform(g: GraphBuilder, model: LiNGAM, inputs: list[Tensor]) -> list[str]:
    """The disturbances, (I - B)(x - mean)."""
    unmixing = np.eye(model.n_features_in_) - model.adjacency_matrix_.T
    return [g.MatMul(g.Sub(g.matrix(inputs), model.mean_), unmixing)]


def convert(g: GraphBuilder, model: LiNGAM, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    x = Tensor(g.matrix(inputs), DOUBLE, model.n_features_in_)
    return [*transform(g, model, [x]), g.Reshape(scores(g, [model], x.name), [-1])]
