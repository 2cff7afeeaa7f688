"""The earlier rows that a LiNGAM with lags needs before each partition."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed
from sklearn.base import BaseEstimator

from .._tables import Table, read_table
from ..lingam import LiNGAM
from ._graph import constant


class LaggedModel(NamedTuple):
    """A LiNGAM with lags, and the steps of a Pipeline that come before it."""

    transformers: list[Any]
    model: LiNGAM

    def read(self, rows: pd.DataFrame) -> Table:
        """The rows as they reach the model."""
        for transformer in self.transformers:
            rows = transformer.transform(rows)
        return read_table(rows)


def _has_lags(model: Any) -> bool:
    """Whether a fitted LiNGAM with lags is anywhere in an estimator."""
    if isinstance(model, LiNGAM):
        return model.__sklearn_is_fitted__() and bool(model._fitted.lags)
    if isinstance(model, BaseEstimator):
        return _has_lags(list(vars(model).values()))
    return isinstance(model, list | tuple) and any(map(_has_lags, model))


def find_lagged_model(steps: list[Any]) -> LaggedModel | None:
    """The step whose answer for a row depends on earlier rows, if there is one."""
    found = [k for k, step in enumerate(steps) if _has_lags(step)]
    if len(found) > 1 or not all(isinstance(steps[k], LiNGAM) for k in found):
        raise ValueError(
            "Only one LiNGAM can be given its past, alone or as a step of a Pipeline. Call "
            "dask.predict for each one with lags by itself."
        )
    return LaggedModel(steps[: found[0]], steps[found[0]]) if found else None


def _latest_rows(lagged: LaggedModel, *parts: pd.DataFrame) -> pd.DataFrame:
    """Each series' last rows in consecutive parts, as many as the model has lags."""
    parts = tuple(part for part in parts if len(part)) or parts[:1]
    rows = pd.concat(parts)
    if not len(rows):
        return rows
    fitted = lagged.model._fitted
    table = lagged.read(rows)
    encoded = fitted.schema.encode(table)
    timeline = fitted.timeline(table, encoded)
    series = pd.Series(np.cumsum(timeline.starts), timeline.order)
    if (times := fitted.clock.times(table, encoded)) is not None:
        series = series[~np.isnan(times[timeline.order])]  # a row without a time precedes none
    part_numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])[series.index]
    if ((np.diff(part_numbers) < 0) & (np.diff(series) == 0)).any():
        raise ValueError(
            "With lags, each series' rows must be no earlier than those of the partitions before. "
            "Sort the frame by time, for instance with sort_values."
        )
    return rows.iloc[series.groupby(series).tail(fitted.lags).index]


def _pass_partition(lagged: LaggedModel, past: pd.DataFrame, rows: Any) -> list[Any]:
    """A partition's past, once its rows are seen to follow it; and the next partition's."""
    return [past, _latest_rows(lagged, past, pd.DataFrame(rows))]


def pasts(lagged: LaggedModel, partitions: Iterable[Any]) -> list[Any]:
    """For each delayed partition, the delayed rows that it looks back to."""
    shared = constant(lagged)
    latest = constant(pd.DataFrame())
    found = []
    for rows in partitions:
        past, latest = delayed(_pass_partition, nout=2)(shared, latest, rows)
        found.append(past)
    return found
