"""When each row was taken: the rows' order, their steps in time, and the rows before each."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..._core import Array, saved_as
from ..._tables import Schema, Table, hour_and_weekday
from ..._tables.times import DAYS_A_WEEK, EPOCH_WEEKDAY, SECONDS_A_DAY, seconds

BEFORE_START, IN_HOLE = -1, -2  # in place of an earlier row that does not exist
_SATURDAY = 5
# Times keep a beat if all but this share of their gaps are near a multiple of the shortest common
# one. Near is within a quarter of a step, which allows for months and for summer time.
_OFF_BEAT = 0.1
_NEAR = 0.25


def index_times(table: Table) -> Array | None:
    """The times in a pandas frame's index, or None if it holds none."""
    index: Any = table.index
    if hasattr(index, "to_timestamp"):  # periods
        index = index.to_timestamp()
    return seconds(index.values) if index is not None and index.dtype.kind == "M" else None


def series_codes(schema: Schema, table: Table, column: int | None) -> Array | None:
    """A number for each row's series. New series get new numbers, and rows without one share 0."""
    if column is None:
        return None
    return np.nan_to_num(schema.with_categories(table).encode_column(table, column))


def _on_workdays(times: Array) -> Array:
    """Times as if there were no weekends, so that Monday follows Friday."""
    weeks = np.floor((np.floor(times / SECONDS_A_DAY) + EPOCH_WEEKDAY) / DAYS_A_WEEK)
    return np.asarray(times - weeks * (2 * SECONDS_A_DAY))


def _beat(gaps: Array) -> float:
    """The step of which these gaps are multiples, or 0 if they are irregular."""
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return 0.0
    shortest = np.quantile(gaps, _OFF_BEAT, method="lower")
    step = gaps[np.round(gaps / shortest) == 1].mean()
    multiples = np.round(gaps / step)
    is_regular = np.mean(np.abs(gaps / step - multiples) > _NEAR) <= _OFF_BEAT
    return float(gaps.sum() / multiples.sum()) if is_regular else 0.0


class Timeline(NamedTuple):
    """Rows by series, and in each by time. All but `order` are in that order.

    Attributes
    ----------
    order : (n,) the rows' positions in the table.
    starts : (n,) a mask of each series' first row.
    gaps : (n,) the steps since the row before, or NaN where a time is missing.
    dates : (n,) the steps since the table's first time; without a beat, since the series' start.
    """

    order: Array
    starts: Array
    gaps: Array
    dates: Array

    def earlier(self, lags: int) -> Array:
        """(lags, n): the place in this order of the row that each lag refers to."""
        if not lags:
            return np.empty((0, len(self.order)), np.int64)
        beyond = lags + 1
        steps = np.cumsum(np.fmin(np.maximum(self.gaps, 1), beyond).astype(np.int64))
        wanted = steps - np.arange(1, beyond)[:, None]
        found = steps.searchsorted(wanted)
        found[steps[found] != wanted] = IN_HOLE
        found[wanted < np.maximum.accumulate(steps * self.starts)] = BEFORE_START
        return found

    def earlier_in_table(self, lags: int) -> Array:
        """The same by the rows' positions in the table."""
        found = np.empty((lags, len(self.order)), np.int64)
        found[:, self.order] = np.append(self.order, [IN_HOLE, BEFORE_START])[self.earlier(lags)]
        return found


@saved_as("clock")
class Clock(NamedTuple):
    """Where a table says when each row was taken. With neither, its rows are in time order.

    Attributes
    ----------
    column : the position of the column of times, or None.
    reads_index : whether a pandas index holds them instead.
    step : the time from one row to the next. 0 if it is irregular: then only the order counts.
    skips_weekends : whether rows are taken on workdays alone.
    is_needed : whether the training rows were out of order, or had holes.
    """

    column: int | None = None
    reads_index: bool = False
    step: float = 0.0
    skips_weekends: bool = False
    is_needed: bool = False

    def times(self, table: Table, encoded: Array) -> Array | None:
        """The rows' times, if the table has them."""
        if self.column is not None:
            return encoded[:, self.column]
        return index_times(table) if self.reads_index else None

    def set_by(self, times: Array | None, series: Array | None, are_dates: bool) -> Self:
        """With the beat of these times."""
        if times is None:
            return self
        order, starts = _in_order(times, series, len(times))
        step = _beat(np.diff(times[order])[~starts[1:]])
        is_daily = are_dates and round(step / SECONDS_A_DAY, 1) == 1
        weekdays = hour_and_weekday(times)[1] if is_daily else np.empty(0)
        skips = (weekdays == 0).sum() > 1 and not (weekdays >= _SATURDAY).any()
        clock = self._replace(step=step, skips_weekends=bool(skips))
        has_holes = (clock.timeline(times, series, len(times)).gaps[~starts] != 1).any()
        is_shuffled = (np.diff(order)[~starts[1:]] < 0).any()
        return clock._replace(is_needed=bool(has_holes or is_shuffled))

    def timeline(self, times: Array | None, series: Array | None, n_rows: int) -> Timeline:
        """Put the rows in order."""
        order, starts = _in_order(times, series, n_rows)
        places = order if times is None and series is None else np.arange(n_rows)
        dates = places if series is None else places - np.maximum.accumulate(places * starts)
        if times is None:
            return Timeline(order, starts, np.ones(n_rows, np.float32), dates)
        times = _on_workdays(times[order]) if self.skips_weekends else times[order]
        gaps = np.diff(times, prepend=-np.inf)
        if not self.step:
            return Timeline(order, starts, np.abs(np.sign(gaps)), dates)
        elapsed = np.round((times - np.fmin.reduce(times)) / self.step)
        if np.fmax.reduce(elapsed) < 2 * n_rows:  # a calendar that is mostly empty shows no season
            dates = np.nan_to_num(elapsed).astype(np.int64)
        return Timeline(order, starts, np.maximum(np.round(gaps / self.step), gaps != 0), dates)


def _in_order(times: Array | None, series: Array | None, n_rows: int) -> tuple[Array, Array]:
    """The rows by series and time, and a mask of the places where a series starts."""
    keys = [key for key in (times, series) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(n_rows)
    starts = np.zeros(n_rows, bool)
    starts[0] = True
    if series is not None:
        starts[1:] = np.diff(series[order]) != 0
    return order, starts


def check_one_row_a_time(timeline: Timeline) -> None:
    """Refuse rows of which none is the earlier, as lags need."""
    for place in np.flatnonzero((timeline.gaps == 0) & ~timeline.starts)[:1]:
        first, second = timeline.order[place - 1 : place + 1]
        raise ValueError(
            f"Rows {first} and {second} have the same time, so lags cannot tell which is earlier. "
            "If they are of different series, name the column that tells those apart as "
            "series_column. If the rows are in time order as they stand, set time_column=None."
        )


def windows_of(columns: Array, earlier: Array, absent: tuple[float, float]) -> Array:
    """(q, n): `columns` (p, n), then their values at each lag.

    `absent` stand in for a row in a hole, and for one before the series' start.
    """
    if not len(earlier):
        return columns
    padded = np.hstack([columns, np.tile(absent, (len(columns), 1))])
    return np.vstack([columns, *(padded.take(rows, axis=1) for rows in earlier)])


def autocorrelations(values: Array, lag: int = 1) -> Array:
    """Of each row of `values`, which are centred."""
    products = np.vecdot(values[..., lag:], values[..., : values.shape[-1] - lag])
    return np.asarray(products / np.maximum(np.vecdot(values, values), 1e-30))
