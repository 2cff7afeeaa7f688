"""A fit in pieces that can run apart: the population, some users each, and a merge."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._tables import read_features
from ._fitted import Age, Fitted
from ._reading import read_batch, read_settings
from ._training import recounted
from ._users import keep_users, with_fitted
from .network._learning import Settings, find_neighbours, with_own_models
from .network._records import Log, keep
from .network._rows import Rows
from .network._terms import Models


@dataclass(frozen=True)
class Part:
    """Some users' fitted state. They are numbered from 1, in the order of `ids`.

    Attributes
    ----------
    ids : list
    models : Models
        One for each id. A neighbour is a model of the population, or -1 for the user's own.
    log : Log
    """

    ids: list[Any]
    models: Models
    log: Log


def fit_population(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, n_users: int | None = None
) -> Any:
    """A fitted copy of the estimator without rows, whose only users are the possible neighbours.

    X is a sample of whole users that holds every category and class. `n_users` estimates how many
    there are in all, so that their tables will fit.
    """
    model = clone(estimator)
    model._validate_params()
    if model.user_column is None:
        raise ValueError("A fit in parts divides the rows by user, so it needs a user_column.")
    fitted = model._fit(X, y, sample_weight, n_users=n_users or 0)._fitted
    neighbours = fitted.models.neighbours[0][fitted.models.weights[0] > 0]
    if (collaboration := fitted.population.collaboration) is not None:
        neighbours = np.append(neighbours, collaboration.pool.models)
    ids = fitted.ids
    users = {code: ids[code - 1] for code in np.setdiff1d(neighbours, 0).tolist()}
    fitted = keep_users(fitted, users)
    log = fitted.log.take(np.zeros(0, int)).with_users(len(users))
    models = replace(fitted.models, sums=fitted.models.sums[:, :0].copy())
    model._fitted = replace(fitted, models=models, log=log)
    model._record_parameters()
    return model


def fit_users(population: Any, X: Any, y: Any, sample_weight: Any = None) -> Part:
    """Fit some users, each from all their rows. The population does not change."""
    table = read_features(population, X, reset=False, takes_sparse=True)
    fitted: Fitted = population._fitted
    layout = fitted.layout
    # A category that the sample lacked has no code that all parts agree on, so it stays unknown.
    closed = [j for j in fitted.schema.vocabularies if j != layout.user]
    frozen = replace(fitted, schema=replace(fitted.schema, closed=closed))
    training = read_batch(population, frozen, table, y, sample_weight)
    if (
        training.targets.shape != fitted.targets.shape
        or training.schema.kinds != fitted.schema.kinds
    ):
        raise ValueError(
            "These rows have a class, or values in a column, that the population's sample lacked."
        )
    time = layout.time_variable
    rows = training.rows.canonical(time)
    if fitted.history is not None:
        rows = rows.in_sequence(time)
    kept, dropped = keep(rows, fitted.most_rows, time, fitted.seed)
    ids = training.schema.vocabularies[layout.user].keys()
    codes = np.unique(kept.users[kept.users > 0])
    log = Log.of(kept, len(ids)).with_totals(dropped, time).take(np.append(0, codes))
    settings = replace(read_settings(population, training), n_jobs=None)
    models = _fit_models(fitted, len(ids), kept, dropped, settings).take(codes)
    neighbours = np.where(models.neighbours < fitted.models.n_models, models.neighbours, -1)
    return Part([ids[code - 1] for code in codes], replace(models, neighbours=neighbours), log)


def _fit_models(
    fitted: Fitted, n_users: int, kept: Rows, dropped: Rows, settings: Settings
) -> Models:
    """The models of the rows' users, beside those of the population."""
    population = fitted.population
    batch = population.coding.batch(kept).named()
    own = fitted.models.compact().extended(n_users + 1)
    own = with_own_models(population, own, batch, settings.n_jobs, dropped)
    # As neighbours, the population's users are as the sample had them: the same in every part.
    sampled = np.arange(fitted.models.n_models)
    pool = replace(own.compact().with_models(sampled, fitted.models.compact()), sums=own.sums)
    found = find_neighbours(population, pool, batch, settings).take(batch.members)
    return own.with_neighbours(batch.members, found.neighbours, found.weights)


def merge(population: Any, parts: Iterable[Part]) -> Any:
    """An ordinary fitted estimator with the users of all parts. No user may be in two."""
    fitted: Fitted = population._fitted
    user = fitted.layout.user
    parts = list(parts)
    ids = [each for part in parts for each in part.ids]
    if len(set(ids)) < len(ids):
        raise ValueError("A user has rows in two parts: divide the rows by user.")
    vocabulary = fitted.schema.vocabularies[user].extended(ids)
    sources = np.arange(len(vocabulary) + 1)  # each model's place among all that are joined
    pieces = [fitted.models.compact()]
    kept: list[Rows] = []
    totals: list[Rows] = []
    n_joined = fitted.models.n_models
    for part in parts:
        codes = np.array([0, *map(vocabulary.code, part.ids)], np.int32)
        sources[codes[1:]] = n_joined + np.arange(len(part.ids))
        n_joined += len(part.ids)
        neighbours = np.where(part.models.neighbours < 0, codes[1:, None], part.models.neighbours)
        pieces.append(replace(part.models, neighbours=neighbours))
        for joined, records in zip((kept, totals), part.log, strict=True):
            rows = records.all_rows()
            joined.append(replace(rows, users=codes[rows.users]))
    log = _joined_log(fitted, Rows.concatenate(kept), Rows.concatenate(totals), len(vocabulary))
    merged = replace(
        fitted,
        schema=fitted.schema.with_vocabulary(user, vocabulary),
        models=Models.concatenate(pieces).take(sources),
        log=log,
        age=Age(log.weight),
    )
    return with_fitted(population, recounted(merged, read_settings(population, merged)))


def _joined_log(fitted: Fitted, kept: Rows, totals: Rows, n_users: int) -> Log:
    """The log, where the rows without a user, which come from any part, are merged and limited."""
    time = fitted.layout.time_variable
    log = Log.of(kept.by_user(), n_users, totals.by_user())
    nobody = np.zeros(1, int)
    if not log.kept.counts(nobody).any():
        return log
    rows, dropped = keep(log.kept.rows_of(nobody).canonical(time), 0, time, fitted.seed)
    return Log(log.kept.replaced(nobody, rows), log.totals).with_totals(dropped, time)
