"""Both LiNGAMs from partitions."""

import operator
from functools import reduce
from typing import Any

from .._tables import read_table
from .._tables.vocabulary import UNSEEN
from ..lingam import LatentClassLiNGAM, LiNGAM
from ..lingam._sums import sum_rows, with_sums
from ._graph import tree_reduce
from ._job import MOST_USER_CELLS, Job, present


def _sum_partition(fitted: Any, X: Any, y: None) -> Any:
    if fitted.series_column in fitted.context.columns:
        # A series that the sample lacked has no mean of its own, and would confound the weights.
        X = X[fitted.schema.encode_column(read_table(X), fitted.series_column) != UNSEEN]
    return sum_rows(fitted, read_table(X)) if len(X) else None


def _add_sums(sums: list[Any]) -> Any:
    return reduce(operator.add, present(sums)) if present(sums) else None


def _partitions_with_past(model: LiNGAM, job: Job) -> list[Any]:
    """Partitions of whole series, if rows need their past and a series fits in one task."""
    if model.series_column is None or not model._fitted.lags:
        return job.partitions()
    longest = max([job.survey.n_rows / job.survey.n_keys, *job.survey.largest_users])
    is_too_long = longest * len(job.forms.X.labels) > MOST_USER_CELLS
    return job.partitions() if is_too_long else job.shuffled_partitions()


def fit_lingam(model: LiNGAM, job: Job) -> LiNGAM:
    model.fit(job.sample().X)
    if model._fitted.is_detrended:  # sums over the rows as they are would bring the trends back
        return model
    sums = job.map(_sum_partition, model._fitted, _partitions_with_past(model, job))
    total = job.run(tree_reduce(_add_sums, sums), "Summing all rows")
    model._adopt(with_sums(model._fitted, total))
    return model


def fit_mixture(model: LatentClassLiNGAM, job: Job) -> LatentClassLiNGAM:
    return model.fit(job.sample().X)
