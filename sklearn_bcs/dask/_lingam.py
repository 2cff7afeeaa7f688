"""LiNGAM from partitions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dask import delayed
from sklearn.base import clone

from .._core import resolve_constraints
from .._tables import UNSEEN, read_table
from ..lingam import LiNGAM
from ..lingam._fitted import FittedLiNGAM
from ..lingam._sums import sum_rows, with_sums
from ..lingam.preprocessing._adjustments import CODE, DRIFT, SEASON, TREND, WILD, Adjustment
from ..lingam.preprocessing._roles import assign_roles
from ..lingam.preprocessing._time import series_codes
from ._graph import tree_reduce
from ._job import MOST_USER_CELLS, Job
from ._rows import Forms

_ALIKE = 0.1  # deviations by which a stretch's means and spreads may differ from those of all rows


def _sum_partition(model: LiNGAM, X: Any) -> Any:
    fitted = model._fitted
    if fitted.series_column is not None and fitted.series_column in fitted.context.columns:
        # A series that the sample lacked has no mean of its own, and would confound the weights.
        X = X[fitted.schema.encode_column(read_table(X), fitted.series_column) != UNSEEN]
    return sum_rows(fitted, read_table(X), model._cleans) if len(X) else None


def _add_sums(first: Any, second: Any) -> Any:
    """None stands for partitions without rows."""
    if first is None or second is None:
        return second if first is None else first
    return first + second


def _has_whole_series(model: LiNGAM, job: Job) -> bool:
    """Whether the table is of several series, each of which fits in one task."""
    if model.series_column is None:
        return False
    longest = max([job.survey.n_rows / job.survey.n_keys, *job.survey.largest_users])
    return bool(longest * len(job.forms.X.labels) <= MOST_USER_CELLS)


def _partitions(model: LiNGAM, job: Job) -> list[Any]:
    """Partitions of whole series, if rows need their past.

    Bad cells stand out only among many rows, so a table that has any is cut into even parts too.
    """
    if model._fitted.lags:
        is_shuffled = _has_whole_series(model, job)
    else:
        is_shuffled = model.series_column is None and bool(model._fitted.adjusted(CODE, WILD))
    return job.shuffled_partitions() if is_shuffled else job.partitions()


def _check_time_order(model: LiNGAM, sample: Any) -> None:
    """Refuse rows whose neighbours in time are not their neighbours in a run or a partition."""
    table = read_table(sample)
    roles, encoded = assign_roles(
        table, model.context_columns, model.series_column, model.time_column
    )
    series = series_codes(roles.schema, table, roles.series)
    timeline = roles.clock.timeline(roles.clock.times(table, encoded), series, table.n_rows)
    steps = np.diff(timeline.order)[np.isfinite(timeline.gaps[1:]) & ~timeline.starts[1:]]
    if (steps > 0).any() and (steps < 0).any():
        raise ValueError("With lags, dask.fit needs rows that are in time order: sort X by time.")


def _until(rows: pd.DataFrame, fitted: FittedLiNGAM, forms: Forms, last: float) -> pd.DataFrame:
    """The rows of a partition up to a time."""
    if not len(rows) or fitted.clock.column is None:
        return rows
    X = read_table(forms.X.restore(rows))
    return rows[fitted.schema.encode_column(X, fitted.clock.column) <= last]


def _first_stretch(fitted: FittedLiNGAM, job: Job, sample: Any) -> Any:
    """About as many rows as the sample has, consecutive in time."""
    share = len(sample) / job.survey.n_rows
    partitions = job.partitions()
    if fitted.clock.column is None:
        first = partitions[: int(np.ceil(share * len(partitions)))]
        parts = [delayed(pd.DataFrame.head)(rows, len(sample)) for rows in first]
    else:
        times = fitted.schema.encode_column(read_table(sample), fitted.clock.column)
        last = np.nanquantile(times, min(share, 1))
        parts = [delayed(_until)(rows, fitted, job.forms, last) for rows in partitions]
    return job.forms.split(pd.concat(job.run(parts, "Looking for seasons")))["X"]


def _with_seasons(model: LiNGAM, job: Job, sample: Any) -> LiNGAM | None:
    """A fit to a stretch of consecutive rows, if that shows seasons, which a sample cannot."""
    drawn = model._fitted
    try:
        seasonal: LiNGAM = clone(model).fit(_first_stretch(drawn, job, sample))
    except ValueError:  # the stretch is too short or too uniform to show any
        return None
    fitted = seasonal._fitted
    if not fitted.adjusted(SEASON):
        return None
    if fitted.variables == drawn.variables and fitted.schema == drawn.schema:
        moved = np.abs(fitted.model.mean - drawn.model.mean) / _deviations(drawn)
        widened = np.abs(np.log(_deviations(fitted) / _deviations(drawn)))
        if max(moved.max(), widened.max()) < _ALIKE:
            return seasonal
    raise ValueError(
        "The rows have seasons, which only consecutive rows show, and the first of them differ "
        "from the rest. Fit on a stretch that fits in memory; or add the season, such as the hour, "
        "as a context column; or set clean=False to leave it in."
    )


def _deviations(fitted: FittedLiNGAM) -> Any:
    """The variables' standard deviations in the model, which include their seasons."""
    return np.sqrt(np.linalg.inv(fitted.model.precision).diagonal()[: len(fitted.variables)])


def _needs_its_rows(model: LiNGAM) -> bool:
    """Whether plain sums would undo what the fit did about time, or about a context's tier."""
    fitted = model._fitted
    after = resolve_constraints(fitted.schema.header, None, None, model.tiers).after
    is_preceded = after[np.ix_(fitted.context.columns, fitted.variables)].any()
    return bool(fitted.adjusted(TREND, SEASON, DRIFT) or is_preceded)


def fit_lingam(model: LiNGAM, job: Job) -> LiNGAM:
    """The graph from the sample, and the weights from sums over all rows."""
    sample = job.sample().X
    if model.lags and not _has_whole_series(model, job):
        _check_time_order(model, sample)
    model.fit(sample)
    if model._cleans and model.series_column is None and not model._fitted.adjusted(SEASON):
        model = _with_seasons(model, job, sample) or model
    fitted = model._fitted
    if not _needs_its_rows(model):
        sums = job.map(_sum_partition, model, _partitions(model, job))
        fitted = with_sums(fitted, job.run(tree_reduce(_add_sums, sums), "Summing all rows"))
    # The sample's rows are not X's, so only the columns are named.
    listed = [Adjustment(column, kind) for column, kind, _ in fitted.adjustments]
    model._adopt(replace(fitted, adjustments=listed))
    return model
