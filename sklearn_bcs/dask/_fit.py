"""Each estimator's fit as Dask tasks, from the pieces that its own `fit` is made of."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import pandas as pd
from dask import delayed
from sklearn.base import clone, is_classifier

from .._core import check_limit
from .._tables import read_table
from .._tables.vocabulary import UNSEEN
from ..bayesnet import CollaborativeBNClassifier, _parts
from ..lingam import LatentClassLiNGAM, LiNGAM
from ..lingam._sums import sum_rows, with_sums
from ..song import SONGClassifier, _partitions
from ..song._methods import settings_of
from ._graph import constant, tree_reduce
from ._job import Job, start_job
from ._rows import Forms

# With lags the sample is runs of rows. They are long, since a run's first rows have a false past.
_RUN_LENGTH = 5_000
# The rows of a user or a series all go to one task. This is about 1 GB of working memory.
_MOST_USER_CELLS = 20_000_000


def _on_rows(function: Callable[..., Any], model: Any, rows: pd.DataFrame, forms: Forms) -> Any:
    """`function(model, X, y)` for a partition, or None if it is empty."""
    return function(model, *forms.split(rows)) if len(rows) else None


def _map(function: Callable[..., Any], model: Any, partitions: list[Any], job: Job) -> list[Any]:
    forms = constant(job.forms)
    return [delayed(_on_rows)(function, model, rows, forms) for rows in partitions]


def _present(results: list[Any]) -> list[Any]:
    return [result for result in results if result is not None]


def _sum_partition(fitted: Any, X: Any, y: None) -> Any:
    if fitted.series_column in fitted.context.columns:
        # A series that the sample lacked has no mean of its own, and would confound the weights.
        X = X[fitted.schema.encode_column(read_table(X), fitted.series_column) != UNSEEN]
    return sum_rows(fitted, read_table(X)) if len(X) else None


def _add_sums(sums: list[Any]) -> Any:
    return reduce(operator.add, _present(sums)) if _present(sums) else None


def _partitions_with_past(model: LiNGAM, job: Job) -> list[Any]:
    """Partitions of whole series, if rows need their past and a series fits in one task."""
    if model.series_column is None or not model._fitted.lags:
        return job.partitions()
    longest = max([job.survey.n_rows / job.survey.n_keys, *job.survey.largest_users])
    is_too_long = longest * len(job.forms.X.labels) > _MOST_USER_CELLS
    return job.partitions() if is_too_long else job.shuffled_partitions()


def _fit_lingam(model: LiNGAM, job: Job) -> LiNGAM:
    model.fit(job.sample().X)
    if model._fitted.is_detrended:  # sums over the rows as they are would bring the trends back
        return model
    sums = _map(_sum_partition, constant(model._fitted), _partitions_with_past(model, job), job)
    total = job.run(tree_reduce(_add_sums, sums), "Summing all rows")
    model._adopt(with_sums(model._fitted, total))
    return model


def _fit_mixture(model: LatentClassLiNGAM, job: Job) -> LatentClassLiNGAM:
    return model.fit(job.sample().X)


def _fit_song(model: SONGClassifier, job: Job) -> SONGClassifier:
    if not settings_of(model.get_params()).may_forget:
        raise ValueError(
            "A grove without a bound keeps every row, so it cannot be smaller than the data. Set "
            "max_nodes."
        )
    pilot = model.fit(*job.sample())
    plan = _partitions.make_plan(pilot, job.survey.n_rows)
    parts = _map(_partitions.make_part, constant(plan), job.partitions(), job)
    drawn = _partitions.merge_parts(plan, _present(job.run(parts, "Drawing the trees' rows")))
    return _partitions.finish(pilot, drawn)


def _fit_users(model: CollaborativeBNClassifier, job: Job) -> Any:
    if model.user_column is None:
        return model.fit(*job.sample())
    most_rows = _MOST_USER_CELLS // len(job.forms.X.labels)
    for user, n_rows in job.survey.largest_users.items():
        advice = "Keep only that user's latest rows, or split the id if it stands for many people."
        check_limit(f"rows of the user {user}", n_rows, most_rows, advice)
    population = _parts.fit_population(model, *job.sample(), n_users=job.survey.n_keys)
    parts = _map(_parts.fit_users, constant(population), job.shuffled_partitions(), job)
    return _parts.merge(population, _present(job.run(parts, "Fitting the users")))


def _listed(*parameters: Any) -> list[list[Any]]:
    """Of some parameters that name columns, those that list them."""
    return [list(each) for each in parameters if each is not None and not isinstance(each, str)]


def _recipe(model: Any) -> tuple[Callable[[Any, Job], Any], dict[str, Any]]:
    """An estimator's way to fit from partitions, and how its rows are sampled."""
    match model:
        case CollaborativeBNClassifier():
            categorical = _listed(model.categorical_features)
            return _fit_users, {"categorical": categorical, "user_column": model.user_column}
        case SONGClassifier():
            return _fit_song, {"categorical": _listed(model.categorical_features)}
        case LatentClassLiNGAM():
            return _fit_mixture, {"categorical": []}
        case LiNGAM():
            return _fit_lingam, {
                "categorical": _listed(model.context_columns),
                "series_column": model.series_column,
                "run_length": _RUN_LENGTH if model.lags else 1,
            }
    raise TypeError(
        f"dask.fit takes one of this package's four estimators, not a {type(model).__name__}. They "
        "read raw tables; apply any other step to the Dask frame first."
    )


def fit(estimator: Any, X: Any, y: Any = None, *, progress: bool = True) -> Any:
    """Fit a copy of an estimator on Dask collections, without gathering them.

    The calling process holds a sample of up to 200,000 rows, and the model. Data that is no larger
    than the sample gets an ordinary `fit`.

    Parameters
    ----------
    estimator : LiNGAM, LatentClassLiNGAM, CollaborativeBNClassifier or SONGClassifier
        It is not changed. With a `random_state`, the result does not depend on the workers.
    X : dask.dataframe.DataFrame or dask.array.Array
        The rows, in any order unless LiNGAM has `lags`. They are read twice.
    y : dask.dataframe.Series, dask.dataframe.DataFrame or dask.array.Array, default=None
        A classifier's labels, partitioned as X is.
    progress : bool, default=True
        Print a progress bar for each pass over the data.

    Returns
    -------
    estimator
        An ordinary fitted estimator: it pickles, exports and goes on with `partial_fit`.

    See Also
    --------
    predict : Predict on a Dask collection.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn_bcs import LiNGAM, dask
    >>> from sklearn_bcs.datasets import make_lingam
    >>> X, adjacency = make_lingam(300_000, 4, random_state=0)
    >>> model = dask.fit(LiNGAM(), da.from_array(X, chunks=50_000), progress=False)
    >>> bool(abs(model.adjacency_matrix_ - adjacency).max() < 0.01)
    True
    """
    fit_from_partitions, sampling = _recipe(estimator)
    model = clone(estimator)
    model._validate_params()
    if not is_classifier(model):
        y = None
    elif y is None:
        raise ValueError(f"{type(model).__name__} requires y to be passed, but y is None.")
    job = start_job(model, X, y, progress, **sampling)
    if job.survey.is_complete:
        return model.fit(*job.forms.split(job.survey.sample))
    return fit_from_partitions(model, job)
