"""One fit's data and settings, and the passes over them that the estimators share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed

from .._core import Array, Header, draw_seed
from ._graph import constant, run
from ._rows import KEY, Forms, join
from ._survey import Sampling, Survey, sample_with_examples, take_survey, with_keys

# The sample that the caller holds. More rows no longer change a graph, a metric or a population.
_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 5_000_000
# The added rows of rare values may weigh this share of the sample, which costs at most as much in
# log loss. Each still weighs no less than its chance of having been drawn.
_EXAMPLES_SHARE = 0.003
# Each series outside the sample gets a few rows in it, if that has this many rows a series. More
# such stumps would bias the autocorrelations, and make long series look short.
_SAMPLE_ROWS_A_SERIES = 200
# A partition after a shuffle: enough work to outweigh a task's overhead, in under 50 MB.
_TASK_ROWS = 250_000
_TASK_CELLS = 5_000_000
# The rows of a user or a series all go to one task. This is about 1 GB of working memory.
MOST_USER_CELLS = 20_000_000


def _on_rows(function: Callable[..., Any], model: Any, rows: pd.DataFrame, forms: Forms) -> Any:
    """`function(model, X, ...)` for a partition, or None if it is empty."""
    return function(model, **forms.split(rows)) if len(rows) else None


def present(results: list[Any]) -> list[Any]:
    """The results of the partitions that had rows."""
    return [result for result in results if result is not None]


class Sample(NamedTuple):
    """Rows to fit on in the calling process."""

    X: Any
    y: Any
    weights: Array  # 1, or less for the rows that were added to show rare values


@dataclass
class Job:
    """The rows of one fit, with a key each, and what a first pass found in them."""

    rows: Any  # the joined Dask frame
    forms: Forms
    sampling: Sampling
    survey: Survey
    progress: bool

    def sample(self) -> Sample:
        """A uniform sample of rows or of users, in X's order, with every category and class."""
        sampling = self.sampling
        n_drawn = len(self.survey.sample)
        if self.survey.n_keys * _SAMPLE_ROWS_A_SERIES > n_drawn:
            others = {j: name for j, name in sampling.features.items() if j != sampling.user}
            sampling = replace(sampling, features=others)
        rows, is_example = sample_with_examples(self.survey, sampling)
        affordable = _EXAMPLES_SHARE * n_drawn / max(is_example.sum(), 1)
        weight = np.clip(affordable, n_drawn / self.survey.n_rows, 1)
        data = self.forms.split(rows)
        return Sample(data["X"], data.get("y"), np.where(is_example, weight, 1.0))

    def partitions(self) -> list[Any]:
        """The delayed partitions, as they are."""
        return list(self.rows.to_delayed())

    def shuffled_partitions(self) -> list[Any]:
        """Delayed partitions of random rows or users, of a size that depends on the data alone."""
        task_rows = min(_TASK_ROWS, _TASK_CELLS // len(self.forms.X.labels))
        n_partitions = math.ceil(self.survey.n_rows / task_rows)
        return list(self.rows.shuffle(KEY, npartitions=n_partitions).to_delayed())

    def map(self, function: Callable[..., Any], model: Any, partitions: list[Any]) -> list[Any]:
        """The delayed `function(model, X, ...)` of each partition; None for an empty one."""
        shared = constant(model)
        forms = constant(self.forms)
        return [delayed(_on_rows)(function, shared, rows, forms) for rows in partitions]

    def run(self, task: Any, title: str) -> Any:
        """Compute a delayed value, or a list of them."""
        return run(task, title, self.progress)


def start_job(
    estimator: Any,
    X: Any,
    per_row: dict[str, Any],
    progress: bool,
    *,
    categorical: Any = None,
    user_column: Any = None,
    series_column: Any = None,
    run_length: int = 1,
) -> Job:
    """Survey the data.

    `per_row` has the other arguments of `fit`, such as y. `categorical` may list columns that hold
    categories whatever their type. With `user_column` or `series_column` whole users or series are
    sampled, and otherwise runs of `run_length` rows.
    """
    rows, forms = join(X, per_row)
    columns = forms.X.columns
    header = Header.of(forms.X.labels, len(columns))
    features = {column: header.shown(j) for j, column in enumerate(columns)}
    is_listed = categorical is not None and not isinstance(categorical, str)
    chosen = set(header.positions(list(categorical), "A parameter") if is_listed else [])
    user = None
    if user_column is not None:
        user = header.position(user_column, "user_column")
        del features[columns[user]]
    elif series_column is not None:
        user = header.position(series_column, "series_column")
        chosen.add(user)
    sampling = Sampling(
        n_rows=min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns)),
        seed=draw_seed(estimator.random_state),
        features=features,
        categorical=[columns[j] for j in sorted(chosen)],
        targets=forms.per_row["y"].columns if "y" in per_row else [],
        user=None if user is None else columns[user],
        user_name="" if user is None else header.shown(user),
        run_length=run_length,
    )
    meta = rows._meta.assign(**{KEY: pd.Series(dtype=np.int64)})
    rows = rows.map_partitions(with_keys, sampling, meta=meta)
    survey = run(take_survey(list(rows.to_delayed()), sampling), "Sampling", progress)
    if not survey.n_rows:
        raise ValueError("X is empty, while a minimum of 1 sample and 1 feature is required.")
    return Job(rows, forms, sampling, survey, progress)
