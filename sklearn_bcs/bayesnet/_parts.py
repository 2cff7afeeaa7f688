"""A fit in pieces that can run apart: the population, some users each, and a merge."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._tables import read_features
from ._fitted import Age, Fitted
from ._reading import read_batch, read_settings
from ._training import with_users_fitted
from ._users import keep_users, with_fitted
from .network._rows import Records, Rows
from .network._terms import Models


@dataclass(frozen=True)
class Part:
    """Some users' fitted state. They are numbered from 1, in the order of `ids`.

    Attributes
    ----------
    ids : list
    models : Models
        One for each id. A neighbour is a model of the population, or -1 for the user's own.
    rows : Rows
        Those that the users keep.
    weight : float
        Of all their rows.
    """

    ids: list[Any]
    models: Models
    rows: Rows
    weight: float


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
    fitted = keep_users(fitted, users, np.zeros(0, int))
    no_rows = fitted.records.rows_of(np.zeros(0, int))
    model._fitted = replace(fitted, records=Records.of(no_rows, len(users)))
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
    rows = training.rows.canonical(layout.time_variable)
    ids = training.schema.vocabularies[layout.user].keys()
    codes = np.unique(rows.users[rows.users > 0])
    prior_of = read_settings(population, training).prior_of
    n_shared = fitted.models.n_models
    # The population's own users stay as the sample had them, and so are the same in every part.
    others = rows.take(np.flatnonzero(rows.users >= n_shared))
    models = fitted.models.compact().extended(len(ids) + 1)
    models = with_users_fitted(replace(fitted, models=models), others, prior_of, None).models
    own = models.take(codes)
    numbers = np.where(rows.users > 0, np.searchsorted(codes, rows.users) + 1, 0)
    return Part(
        ids=[ids[code - 1] for code in codes.tolist()],
        models=replace(own, neighbours=np.where(own.neighbours < n_shared, own.neighbours, -1)),
        rows=replace(rows, users=numbers.astype(np.int32)).latest(fitted.population.most_rows),
        weight=float(rows.weights.sum()),
    )


def merge(population: Any, parts: Iterable[Part]) -> Any:
    """An ordinary fitted estimator with the users of all parts. No user may be in two."""
    fitted: Fitted = population._fitted
    user = fitted.layout.user
    parts = list(parts)
    ids = [each for part in parts for each in part.ids]
    if len(set(ids)) < len(ids):
        raise ValueError("A user has rows in two parts: divide the rows by user.")
    vocabulary = fitted.schema.vocabularies[user].extended(ids)
    n_shared = fitted.models.n_models
    sources = np.arange(len(vocabulary) + 1)  # each model's place among all that are joined
    pieces = [fitted.models.compact()]
    rows = [fitted.records.all_rows()]
    n_joined = n_shared
    for part in parts:
        codes = np.array([0, *map(vocabulary.code, part.ids)], np.int32)
        sources[codes[1:]] = n_joined + np.arange(len(part.ids))
        n_joined += len(part.ids)
        neighbours = np.where(part.models.neighbours < 0, codes[1:, None], part.models.neighbours)
        pieces.append(replace(part.models, neighbours=neighbours))
        rows.append(replace(part.rows, users=codes[part.rows.users]))
    kept = Rows.concatenate(rows).by_user(-1)
    merged = replace(
        fitted,
        schema=fitted.schema.with_vocabulary(user, vocabulary),
        models=Models.concatenate(pieces).take(sources),
        records=Records.of(_with_nobody_in_order(kept, fitted), len(vocabulary)),
        age=Age(sum(part.weight for part in parts)),
    )
    return with_fitted(population, merged)


def _with_nobody_in_order(rows: Rows, fitted: Fitted) -> Rows:
    """The rows, where those without a user, which come from any part, are merged and limited."""
    n_nobody = int(np.searchsorted(rows.users, 1))
    if not n_nobody:
        return rows
    nobody = rows.take(np.arange(n_nobody)).canonical(fitted.layout.time_variable)
    return Rows.concatenate([nobody.latest(0), rows.take(np.arange(n_nobody, len(rows)))])
