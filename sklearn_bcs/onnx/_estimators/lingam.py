"""LiNGAM as a graph. With lags, the rows of one call are in time order within each series."""

from typing import NamedTuple

import numpy as np

from ...lingam import LiNGAM
from ...lingam._fitted import FittedLiNGAM
from ...lingam._model import StructuralModel
from .._graph import DOUBLE, INT64, STRING, GraphBuilder, Tensor
from .._tables import codes, encode
from .lingam_likelihood import chunk_rows, complete, if_missing, window_scores


class _Observations(NamedTuple):
    """A table as the model sees it. Without a context or lags, those parts are None."""

    deviations: str
    shifts: str | None
    previous: str | None


def scores(g: GraphBuilder, models: list[StructuralModel], X: str) -> str:
    """Each row's log-likelihood under each of some models without lags, as (rows, models)."""
    return window_scores(g, models, X, centre=models[0].mean)


def _shifts(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor]) -> str:
    """The twin of `Context.levels` and `Context.shift_at`."""
    context = fitted.context
    found = encode(g, fitted.schema, inputs, context.columns)
    starts = context.starts.astype(float)
    levels = g.Where(g.IsNaN(found), starts[1:] - 1, g.Add(found, starts[:-1]))
    return g.sum(g.Gather(context.shifts, g.cast(levels, INT64)), 1)


def _series_numbers(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor], j: int) -> str:
    """A number for each row's series, seen in `fit` or not, and a last one that is a filler."""
    codes(g, fitted.schema, inputs, j)  # settles the input's type, so that large ids stay exact
    (column,) = g.pick(inputs, [j])
    if column.dtype == STRING:
        ids, filler = column.name, np.array([""], STRING)
    elif column.dtype == INT64:
        ids, filler = g.cast(column.name, INT64), np.zeros(1, INT64)
    else:
        numbers = g.cast(column.name, DOUBLE)
        ids = g.cast(g.Where(g.IsNaN(numbers), -(2.0**62), numbers), INT64)
        filler = np.zeros(1, INT64)
    padded = g.Concat(g.Reshape(ids, [-1]), filler, axis=0)
    return g.multi_node("Unique", 3, padded)[2]


def _previous_rows(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor]) -> str:
    """The twin of `previous_rows`, with one more entry, -1, for the row before a start."""
    n = g.rows(inputs[0].name)
    positions = g.Range(0, g.Squeeze(g.Add(n, [1])), 1)
    previous = g.Sub(positions, 1)
    if fitted.series_column is not None:
        series = _series_numbers(g, fitted, inputs, fitted.series_column)
        keys = g.Add(g.Mul(series, g.Add(n, [1])), positions)
        order = g.multi_node("TopK", 2, keys, g.Add(n, [1]), largest=0)[1]
        before = g.Gather(order, previous)
        continues = g.And(
            g.Equal(g.Gather(series, order), g.Gather(series, before)), g.Less(before, order)
        )
        previous = g.ScatterElements(positions, order, g.Where(continues, before, -1))
    return g.Concat(g.Slice(previous, [0], n), [-1], axis=0)


def _read(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor]) -> _Observations:
    deviations = g.Sub(encode(g, fitted.schema, inputs, fitted.variables), fitted.model.mean)
    shifts = _shifts(g, fitted, inputs) if fitted.context.columns else None
    return _Observations(
        deviations if shifts is None else g.Sub(deviations, shifts),
        shifts,
        _previous_rows(g, fitted, inputs) if fitted.lags else None,
    )


def _windows(
    g: GraphBuilder, fitted: FittedLiNGAM, rows: _Observations, before_start: float
) -> str:
    if rows.previous is None:
        return rows.deviations
    padded = g.Concat(rows.deviations, np.full((1, len(fitted.variables)), before_start), axis=0)
    earlier = [g.Slice(rows.previous, [0], [-1])]
    while len(earlier) < fitted.lags:
        earlier.append(g.Gather(rows.previous, earlier[-1]))
    return g.Concat(rows.deviations, *(g.Gather(padded, index) for index in earlier), axis=1)


def _disturbances(g: GraphBuilder, fitted: FittedLiNGAM, rows: _Observations) -> str:
    model = fitted.model
    p, q = model.weights.shape
    windows = _windows(g, fitted, rows, 0.0)
    unmixing = g.constant(model.unmixing.T)

    def with_missing(g: GraphBuilder) -> str:
        filled = g.in_chunks(
            Tensor(windows, DOUBLE, q),
            chunk_rows(q),
            q,
            lambda inner, chunk: complete(inner, chunk, model.precision).rows,
        )
        return g.MatMul(filled, unmixing)

    found = if_missing(g, windows, with_missing, lambda g: g.MatMul(windows, unmixing))
    return g.Reshape(found, [-1, p])


def outputs(model: LiNGAM) -> list[Tensor]:
    """What `convert` returns; the first is the transform."""
    return [
        Tensor("disturbances", DOUBLE, len(model._fitted.variables)),
        Tensor("score_samples", DOUBLE, None),
    ]


def transform(g: GraphBuilder, model: LiNGAM, inputs: list[Tensor]) -> list[str]:
    """The disturbances."""
    return [_disturbances(g, model._fitted, _read(g, model._fitted, inputs))]


def convert(g: GraphBuilder, model: LiNGAM, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    fitted = model._fitted
    rows = _read(g, fitted, inputs)
    two_valued = np.flatnonzero(fitted.model.kinds.two_valued)
    shifts = None
    if rows.shifts is not None and len(two_valued):
        shifts = g.Gather(rows.shifts, two_valued, axis=1)
    found = window_scores(g, [fitted.model], _windows(g, fitted, rows, np.nan), shifts=shifts)
    return [_disturbances(g, fitted, rows), g.Reshape(found, [-1])]
