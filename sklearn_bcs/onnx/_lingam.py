"""LiNGAM as a graph."""

import numpy as np

from ..lingam import LiNGAM
from ..lingam._density import KNOTS, STEP, WARP, Z_LIMIT
from ._graph import DOUBLE, INT64, Graph, Tensor

CHUNK_CELLS = 2**13


def log_densities(g: Graph, models: list[LiNGAM], X: str) -> str:
    """Each row's log-likelihood under each model, as (rows, models)."""
    p, scales = models[0].n_features_in_, np.concatenate([m._scales for m in models])
    tables = np.concatenate([m._tables.ravel() for m in models])
    parts = [disturbances(g, model, X) for model in models]
    z = g.Clip(g.Mul(g.Concat(*parts, axis=1), 1 / scales), -Z_LIMIT, Z_LIMIT)
    square = g.Add(g.Mul(z, z), WARP**2)
    root = g.Sqrt(square)
    position = g.Mul(g.Add(g.Div(z, root), 1.0), 1 / STEP)
    # Clipped as an integer, so that NaN gives NaN and not an index out of range.
    knot = g.Clip(g.cast(position, INT64), 0, KNOTS - 2)
    cell = g.Add(knot, KNOTS * np.arange(len(scales)))
    low, rise = (
        g.GatherElements(t, g.Reshape(cell, [-1])) for t in (tables, np.diff(tables, append=0))
    )
    fraction = g.Reshape(g.Sub(position, g.cast(knot, DOUBLE)), [-1])
    height = g.Div(g.Add(low, g.Mul(fraction, rise)), g.Reshape(g.Mul(square, root), [-1]))
    total = g.sum(g.Reshape(g.Log(height), [-1, len(models), p]), 2)
    return g.Add(total, np.log(WARP**2 / scales).reshape(-1, p).sum(axis=1))


def disturbances(g: Graph, model: LiNGAM, X: str) -> str:
    """(I - B)(x - mean)."""
    centred = g.Sub(X, model.mean_)
    return g.Sub(centred, g.MatMul(centred, model.adjacency_matrix_.T))


def scores(g: Graph, models: list[LiNGAM], X: str) -> str:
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


def convert(g: Graph, model: LiNGAM, inputs: list[Tensor], transform_only: bool) -> list[str]:
    """Add the model's nodes."""
    X = g.matrix(inputs)
    results = [disturbances(g, model, X)]
    return results if transform_only else [*results, g.Reshape(scores(g, [model], X), [-1])]
