"""Each estimator's fit as Dask tasks, from the pieces that its own `fit` is made of."""

from collections.abc import Callable
from typing import Any

from sklearn.base import clone, is_classifier

from .._core import check_limit
from ..bayesnet import CollaborativeBNClassifier, _parts
from ..lingam import LatentClassLiNGAM, LiNGAM
from ..song import SONGClassifier, _partitions
from ..song._settings import settings_of
from ._job import MOST_USER_CELLS, Job, present, start_job
from ._lingam import fit_lingam

# With lags the sample is runs of rows. They are long, since a run's first rows have a false past.
_RUN_LENGTH = 5_000


def _fit_song(model: SONGClassifier, job: Job) -> SONGClassifier:
    if not settings_of(model.get_params()).may_forget:
        raise ValueError(
            "A grove without a bound keeps every row, so it cannot be smaller than the data. Set "
            "max_nodes."
        )
    pilot = model.fit(*job.sample())
    plan = _partitions.make_plan(pilot, job.survey.n_rows)
    parts = job.map(_partitions.make_part, plan, job.partitions())
    drawn = _partitions.merge_parts(plan, present(job.run(parts, "Drawing the trees' rows")))
    return _partitions.finish(pilot, drawn)


def _fit_users(model: CollaborativeBNClassifier, job: Job) -> Any:
    if model.user_column is None:
        return model.fit(*job.sample())
    most_rows = MOST_USER_CELLS // len(job.forms.X.labels)
    for user, n_rows in job.survey.largest_users.items():
        advice = "Keep only that user's latest rows, or split the id if it stands for many people."
        check_limit(f"rows of the user {user}", n_rows, most_rows, advice)
    population = _parts.fit_population(model, *job.sample(), n_users=job.survey.n_keys)
    parts = job.map(_parts.fit_users, population, job.shuffled_partitions())
    return _parts.merge(population, present(job.run(parts, "Fitting the users")))


def _fit_mixture(model: LatentClassLiNGAM, job: Job) -> LatentClassLiNGAM:
    return model.fit(job.sample().X)


def _recipe(model: Any) -> tuple[Callable[[Any, Job], Any], dict[str, Any]]:
    """An estimator's way to fit from partitions, and how its rows are sampled."""
    match model:
        case CollaborativeBNClassifier(categorical_features=listed, user_column=user):
            return _fit_users, {"categorical": listed, "user_column": user}
        case SONGClassifier(categorical_features=listed):
            return _fit_song, {"categorical": listed}
        case LatentClassLiNGAM():
            return _fit_mixture, {}
        case LiNGAM():
            return fit_lingam, {
                "categorical": model.context_columns,
                "series_column": model.series_column,
                "run_length": _RUN_LENGTH if model.lags else 1,
            }
    raise TypeError(
        f"dask.fit takes one of this package's four estimators, not a {type(model).__name__}. They "
        "read raw tables; apply any other step to the Dask frame first."
    )


def fit(estimator: Any, X: Any, y: Any = None, *, groups: Any = None, progress: bool = True) -> Any:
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
    groups : dask.dataframe.Series or dask.array.Array, default=None
        For SONGClassifier, as in its `fit`. Partitioned as X is.
    progress : bool, default=True
        Print a progress bar for each pass over the data, if the output is a terminal.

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
    if is_classifier(model) and y is None:
        raise ValueError(f"{type(model).__name__} requires y to be passed, but y is None.")
    per_row = {"y": y} if is_classifier(model) else {}
    if groups is not None:
        if not isinstance(model, SONGClassifier):
            raise ValueError(f"{type(model).__name__} takes no groups.")
        per_row["groups"] = groups
    job = start_job(model, X, per_row, progress, **sampling)
    if job.survey.is_complete:
        return model.fit(**job.forms.split(job.survey.sample))
    return fit_from_partitions(model, job)
