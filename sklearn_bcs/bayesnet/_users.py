"""A model with fewer users: without some, or with only some."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core import Array
from .._tables import Vocabulary, key_of
from ._fitted import Fitted
from ._reading import read_prior, user_code
from .history._catalogue import Census
from .network._collaboration import Pool, heaviest
from .network._rows import Records, Rows
from .network._terms import Models

_MOST_BOOLEAN_USERS = 2  # with more, True and False cannot be the ids


def list_ids(fitted: Fitted, ids: Any) -> list[Any]:
    """One id or several, as a list. What would be taken for other users' ids is refused."""
    if fitted.layout.user < 0:
        raise ValueError("This model has no user_column, and so no users to choose among.")
    shape = getattr(ids, "shape", None)
    if shape is not None and len(shape) > 1:  # a data frame would give its columns' names
        raise ValueError(f"users must be a list or one column of ids, not a table of {shape}.")
    if isinstance(ids, np.ndarray):
        ids = ids[()]  # the value of an array without axes
    if isinstance(ids, str | bytes) or not hasattr(ids, "__iter__"):
        return [ids]
    listed = ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids)
    has_booleans = any(isinstance(user, bool | np.bool_) for user in listed)
    if has_booleans and fitted.records.n_users > _MOST_BOOLEAN_USERS:
        raise ValueError("users must be ids, not a mask. Select the ids with it first.")
    return listed


def known_users(fitted: Fitted, ids: Any) -> dict[int, Any]:
    """Each of some ids by its user's number, in order of number."""
    users = {}
    for user in list_ids(fitted, ids):
        code = user_code(fitted.schema, fitted.layout, user)
        if not code:
            raise ValueError(f"Unknown user {user!r}: give one of users_.")
        column = fitted.layout.user
        users[code] = key_of(user, fitted.schema.kinds[column], "user")
    return dict(sorted(users.items()))


def _renumbered(numbers: Array, kept: Array) -> tuple[Array, Array]:
    """The positions of some numbers among `kept`, or 0; and whether they are there."""
    order = np.argsort(kept)
    places = order[np.minimum(np.searchsorted(kept, numbers, sorter=order), len(kept) - 1)]
    is_kept = kept[places] == numbers
    return (places * is_kept).astype(np.int32), is_kept


def _take_models(models: Models, kept: Array) -> Models:
    """Some models, as each other's only neighbours. One that has none left stands alone."""
    taken = models.take(kept)
    neighbours, is_kept = _renumbered(taken.neighbours, kept)
    weights = taken.weights * is_kept
    changed = np.flatnonzero((weights != taken.weights).any(axis=1))
    candidates = np.column_stack([neighbours[changed], changed])
    shares = np.column_stack([weights[changed], ~weights[changed].any(axis=1)])
    shares /= shares.sum(axis=1, keepdims=True)
    neighbours[changed], weights[changed] = heaviest(candidates, shares, weights.shape[1])
    return replace(taken, neighbours=neighbours, weights=weights)


def keep_users(fitted: Fitted, users: dict[int, Any], nameless: Array) -> Fitted:
    """With only some users, given as `known_users` does, and some other models without a name."""
    codes = np.array(list(users), np.int32)
    kept = np.concatenate([[0], nameless, fitted.models_of(codes)]).astype(np.int64)
    population = fitted.population
    collaboration = population.collaboration
    if collaboration is not None:
        places, is_kept = _renumbered(collaboration.pool.models, kept)
        pool = Pool(places[is_kept], collaboration.pool.prior[is_kept])
        collaboration = replace(collaboration, pool=pool) if is_kept.any() else None
    rows = fitted.records.rows_of(codes)
    rows = replace(rows, users=np.searchsorted(codes, rows.users).astype(np.int32) + 1)
    return replace(
        fitted,
        schema=fitted.schema.with_vocabulary(fitted.layout.user, Vocabulary.of(users.values())),
        population=replace(population, collaboration=collaboration),
        models=_take_models(fitted.models, kept),
        n_nameless=len(nameless),
        records=Records.of(rows, len(codes)),
    )


def neighbour_prior(estimator: Any, fitted: Fitted) -> Array | None:
    """Each user's prior weight as a neighbour, or None without collaboration."""
    prior_of = read_prior(estimator, fitted.schema, fitted.layout)
    return prior_of(np.arange(fitted.records.n_users + 1)) if fitted.collaborate else None


def forget_users(fitted: Fitted, ids: Any, estimator: Any) -> Fitted:
    """Without some users. An unknown id is forgotten already."""
    gone = {user_code(fitted.schema, fitted.layout, user) for user in list_ids(fitted, ids)}
    if gone <= {0}:
        return fitted
    users = {code: user for code, user in enumerate(fitted.ids, start=1) if code not in gone}
    smaller = keep_users(fitted, users, np.arange(1, fitted.n_nameless + 1))
    rows = Rows.concatenate([fitted.records.rows_of(np.zeros(1, int)), smaller.records.all_rows()])
    population = smaller.population
    if (history := population.history) is not None:
        # A rare class's cues can spell out one user's choices, so they are counted anew.
        old = history.catalogue
        is_ordered = fitted.layout.time >= 0
        prior = neighbour_prior(estimator, smaller)
        census = Census(old.n_classes, old.cue_variables, old.cue_sizes, is_ordered, prior)
        catalogue = census.count(rows, population.coding.binning.states(rows.values))
        population = replace(population, history=replace(history, catalogue=catalogue))
    return replace(smaller, population=population, records=Records.of(rows, len(users)))


def with_fitted(estimator: Any, fitted: Fitted) -> Any:
    """A copy of a fitted estimator, with another fitted form."""
    result = object.__new__(type(estimator))
    result.__dict__.update(estimator.__dict__, _fitted=fitted)
    return result


def only_users(estimator: Any, ids: Any) -> Any:
    """A fitted estimator that predicts the same for some users, and knows no others.

    The weights of their neighbours, and of those who stand for an unknown user, stay without ids.
    The time it takes does not depend on how many users there are.
    """
    estimator._check_fitted()
    fitted = estimator._fitted
    users = known_users(fitted, ids)
    own = np.append(0, fitted.models_of(np.array(list(users), np.int32)))
    neighbours = fitted.models.neighbours[own][fitted.models.weights[own] > 0]
    extract = keep_users(fitted, users, np.setdiff1d(neighbours, own))
    if (history := extract.population.history) is not None:
        catalogue = history.catalogue.only_cues_of(extract.records.labels)
        population = replace(extract.population, history=replace(history, catalogue=catalogue))
        extract = replace(extract, population=population)
    result = with_fitted(estimator, extract)
    result.user_prior = known_prior(estimator.user_prior, fitted, extract)
    result._record_parameters()
    return result


def known_prior(user_prior: Any, before: Fitted, after: Fitted) -> Any:
    """The `user_prior` parameter without the users who were removed: its keys are ids too."""
    if user_prior is None:
        return None
    return {
        user: weight
        for user, weight in user_prior.items()
        if user_code(after.schema, after.layout, user)
        or not user_code(before.schema, before.layout, user)
    }
