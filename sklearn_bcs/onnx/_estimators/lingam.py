"""LiNGAM as a graph. With lags, a row's past is among the rows of the same call."""

from typing import NamedTuple

import numpy as np

from ..._tables.times import DAYS_A_WEEK, EPOCH_WEEKDAY, SECONDS_A_DAY
from ...lingam import LiNGAM
from ...lingam._fitted import UNKNOWN, FittedLiNGAM
from ...lingam._model import StructuralModel
from ...lingam.preprocessing._time import BEFORE_START, IN_HOLE
from .._graph import DOUBLE, INT64, STRING, GraphBuilder, Tensor
from .._tables import codes, encode
from .lingam_likelihood import chunk_rows, complete, if_missing, window_scores


class _Observations(NamedTuple):
    """A table as the model sees it. Without a context or lags, those parts are None."""

    deviations: str
    shifts: str | None
    earlier: str | None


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


def _times(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor], j: int) -> str:
    """The rows' times as `Clock.timeline` measures them, and a missing one for the filler."""
    times = g.Reshape(encode(g, fitted.schema, inputs, [j]), [-1])
    return g.Concat(times, np.array([np.nan]), axis=0)


def _steps(g: GraphBuilder, fitted: FittedLiNGAM, times: str, before: str) -> str:
    """The twin of `Timeline.gaps`, within what `Timeline.earlier` tells apart."""
    clock = fitted.clock
    if clock.skips_weekends:
        days = g.Floor(g.Div(times, SECONDS_A_DAY))
        weeks = g.Floor(g.Div(g.Add(days, EPOCH_WEEKDAY), DAYS_A_WEEK))
        times = g.Sub(times, g.Mul(weeks, 2 * SECONDS_A_DAY))
    gaps = g.Sub(times, g.Gather(times, before))
    steps = g.Round(g.Div(gaps, clock.step)) if clock.step else g.Mul(gaps, 0.0)
    beyond = fitted.lags + 1.0
    return g.cast(g.Where(g.IsNaN(gaps), beyond, g.Min(g.Max(steps, 1.0), beyond)), INT64)


def _earlier_rows(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor]) -> str:
    """The twin of `Timeline.earlier_in_table`, as (rows, lags).

    A filler row, which sorts last in its series, keeps every tensor from being empty.
    """
    if fitted.clock.reads_index and fitted.clock.is_needed:
        raise ValueError(
            "This LiNGAM needs the times in a DatetimeIndex to find each row's past, and a graph "
            "has no index. Fit it on X.reset_index(), so that the times are a column."
        )
    n = g.rows(inputs[0].name)
    size = g.Add(n, [1])
    places = g.Range(0, g.Squeeze(size), 1)
    order = steps = places
    series = g.Mul(places, 0)
    if fitted.clock.column is not None:
        times = _times(g, fitted, inputs, fitted.clock.column)
        order = g.multi_node("TopK", 2, g.Where(g.IsNaN(times), np.inf, times), size, largest=0)[1]
    if fitted.series_column is not None:
        series = g.Gather(_series_numbers(g, fitted, inputs, fitted.series_column), order)
        by_series = g.multi_node("TopK", 2, g.Add(g.Mul(series, size), places), size, largest=0)[1]
        order = g.Gather(order, by_series)
        series = g.Gather(series, by_series)
    if fitted.clock.column is not None:
        steps = g.CumSum(_steps(g, fitted, g.Gather(times, order), g.Sub(places, 1)), 0)

    # The row that is k steps earlier, if there is one, is among the k rows before.
    lags = np.arange(1, fitted.lags + 1)
    found = g.Expand(np.array([BEFORE_START]), g.Concat(size, [fitted.lags], axis=0))
    for back in lags[::-1].tolist():
        place = g.Max(g.Sub(places, back), 0)
        apart = g.Mul(
            g.Sub(steps, g.Gather(steps, place)),
            g.cast(g.Equal(series, g.Gather(series, place)), INT64),
        )
        apart = g.Unsqueeze(apart, [1])
        row = g.Where(g.Equal(apart, lags), g.Unsqueeze(g.Gather(order, place), [1]), IN_HOLE)
        found = g.Where(g.Less(apart, lags), found, row)
    return g.Slice(g.ScatterND(found, g.Unsqueeze(order, [1]), found), [0], n)


def _read(g: GraphBuilder, fitted: FittedLiNGAM, inputs: list[Tensor]) -> _Observations:
    deviations = g.Sub(encode(g, fitted.schema, inputs, fitted.variables), fitted.model.mean)
    shifts = _shifts(g, fitted, inputs) if fitted.context.columns else None
    return _Observations(
        deviations if shifts is None else g.Sub(deviations, shifts),
        shifts,
        _earlier_rows(g, fitted, inputs) if fitted.lags else None,
    )


def _windows(
    g: GraphBuilder, fitted: FittedLiNGAM, rows: _Observations, absent: tuple[float, float]
) -> str:
    if rows.earlier is None:
        return rows.deviations
    p, q = fitted.model.weights.shape
    padded = g.Concat(rows.deviations, np.tile(absent, (p, 1)).T, axis=0)
    past = g.Reshape(g.Gather(padded, rows.earlier), [-1, q - p])
    return g.Concat(rows.deviations, past, axis=1)


def _disturbances(g: GraphBuilder, fitted: FittedLiNGAM, rows: _Observations) -> str:
    model = fitted.model
    p, q = model.weights.shape
    windows = _windows(g, fitted, rows, (np.nan, 0.0))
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
    found = window_scores(g, [fitted.model], _windows(g, fitted, rows, UNKNOWN), shifts=shifts)
    return [_disturbances(g, fitted, rows), g.Reshape(found, [-1])]
