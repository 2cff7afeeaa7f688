"""A model with fewer users: without some, or with only some."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from .._core import Array
from .._tables import TEXT, Schema, Vocabulary, key_of
from ._fitted import Fitted
from ._reading import read_settings, user_code
from ._training import fit_all, recounted
from .network._collaboration import Pool, heaviest
from .network._learning import Training
from .network._rows import Rows
from .network._terms import Models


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
    if has_booleans and fitted.log.n_users > 2:  # then True and False cannot be the ids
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


def _take_models(models: Models, kept: Array, numbers: Array) -> Models:
    """Some models, as each other's only neighbours. One that has none left stands alone.

    `numbers` has each model's position among `kept`, or -1.
    """
    taken = models.take(kept)
    neighbours = numbers[taken.neighbours]
    weights = taken.weights * (neighbours >= 0)
    neighbours = np.maximum(neighbours, 0)
    changed = np.flatnonzero((weights != taken.weights).any(axis=1))
    candidates = np.column_stack([neighbours[changed], changed])
    shares = np.column_stack([weights[changed], ~weights[changed].any(axis=1)])
    shares /= shares.sum(axis=1, keepdims=True)
    neighbours[changed], weights[changed] = heaviest(candidates, shares, weights.shape[1])
    return replace(taken, neighbours=neighbours, weights=weights)


def keep_users(
    fitted: Fitted, users: dict[int, Any], nameless: Any = (), with_nobody: bool = False
) -> Fitted:
    """With only some users, given as `known_users` does, and some other models without a name.

    The rows that have no user stay only `with_nobody`.
    """
    codes = np.array(list(users), np.int32)
    kept = np.concatenate([[0], codes, nameless]).astype(np.int64)
    numbers = np.full(fitted.models.n_models, -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    population = fitted.population
    collaboration = population.collaboration
    if collaboration is not None:
        places = numbers[collaboration.pool.models]
        is_kept = places >= 0
        pool = Pool(places[is_kept], collaboration.pool.prior[is_kept])
        collaboration = replace(collaboration, pool=pool) if is_kept.any() else None
    return replace(
        fitted,
        schema=fitted.schema.with_vocabulary(fitted.layout.user, Vocabulary.of(users.values())),
        population=replace(population, collaboration=collaboration),
        models=_take_models(fitted.models, kept, numbers),
        log=fitted.log.take(np.append(0, codes) if with_nobody else codes),
    )


def _learned_categories(fitted: Fitted) -> list[tuple[int, int]]:
    """The variable and the column of each context whose categories came from the rows."""
    schema = fitted.schema
    learned = schema.vocabularies.keys() - {fitted.layout.user, *schema.closed}
    return [(v, j) for v, j in enumerate(fitted.layout.columns) if j in learned]


def _is_in(rows: Rows, variable: int, n_categories: int) -> Array:
    """Whether some row has each of a variable's categories."""
    codes = np.fmax(rows.values[:, variable], 0).astype(int)
    return np.bincount(codes, minlength=n_categories + 1)[1:] > 0


def _without_categories(schema: Schema, column: int, is_gone: Array) -> Schema:
    """The schema with blanks for some categories. The others keep their codes."""
    keys = schema.vocabularies[column].keys()
    taken = set(keys)
    blanks = (f"(removed {k})" if schema.kinds[column] == TEXT else -k - 0.5 for k in count(1))
    free = (blank for blank in blanks if blank not in taken)
    for k in np.flatnonzero(is_gone).tolist():
        keys[k] = next(free)
    return schema.with_vocabulary(column, Vocabulary.of(keys))


def without_private_categories(schema: Schema, fitted: Fitted, own: Rows) -> Schema:
    """The schema with only the categories of some users' `own` rows, and those of several users."""
    for v, j in _learned_categories(fitted):
        is_known = fitted.shared_categories[v] | _is_in(own, v, schema.n_categories(j))
        schema = _without_categories(schema, j, ~is_known)
    return schema


def forget_users(fitted: Fitted, ids: Any, estimator: Any) -> Fitted:
    """Without some users, and the categories that were theirs alone. An unknown id is skipped."""
    gone = {user_code(fitted.schema, fitted.layout, user) for user in list_ids(fitted, ids)} - {0}
    if not gone:
        return fitted
    users = {code: user for code, user in enumerate(fitted.ids, start=1) if code not in gone}
    smaller = keep_users(fitted, users, with_nobody=True)
    schema = smaller.schema
    theirs = fitted.log.take(np.array(sorted(gone)))
    their_rows = theirs.kept.all_rows()
    other_rows = smaller.log.kept.all_rows()
    for v, j in _learned_categories(fitted):
        n_categories = schema.n_categories(j)
        # A category that no kept row has may be from one of their rows that was not kept.
        may_be_theirs = _is_in(their_rows, v, n_categories) | (theirs.totals.n_used > 0)
        is_gone = may_be_theirs & ~_is_in(other_rows, v, n_categories)
        schema = _without_categories(schema, j, is_gone)
    smaller = replace(smaller, schema=schema)
    settings = read_settings(estimator, smaller)
    if fitted.age.is_due and other_rows.users.any():
        nothing = other_rows.where(False)
        training = Training(schema, fitted.layout, fitted.targets, nothing, fitted.seed)
        return fit_all(training, settings, before=smaller)
    # A rare class's cues can spell out one user's choices, so they are counted anew.
    return recounted(smaller, settings)


def with_fitted(estimator: Any, fitted: Fitted) -> Any:
    """A copy of a fitted estimator, with another fitted form."""
    result = object.__new__(type(estimator))
    result.__dict__.update(estimator.__dict__, _fitted=fitted)
    return result


def only_users(estimator: Any, ids: Any, all_cues: bool = False) -> Any:
    """A fitted estimator that predicts the same for some users, and knows no others. For export.

    The weights of their neighbours, and of those who stand for an unknown user, stay without ids,
    where further users would go: so it cannot learn. Unless it keeps `all_cues`, the catalogue
    has only those of these users' choices.
    """
    estimator._check_fitted()
    fitted = estimator._fitted
    users = known_users(fitted, ids)
    own = [0, *users]
    neighbours = fitted.models.neighbours[own][fitted.models.weights[own] > 0]
    extract = keep_users(fitted, users, np.setdiff1d(neighbours, own))
    rows = extract.log.kept.all_rows()
    schema = without_private_categories(extract.schema, fitted, rows)
    history = fitted.history
    if history is not None and not all_cues:
        history = history.only_for(rows)
    extract = replace(extract, schema=schema, history=history)
    result = with_fitted(estimator, extract)
    result.user_prior = known_prior(estimator.user_prior, fitted, extract)
    result._record_parameters()
    return result


def without_users(estimator: Any) -> Any:
    """A fitted estimator that holds no user's id or rows, and all that they taught together."""
    fitted = estimator._fitted
    if fitted.layout.user >= 0:
        return only_users(estimator, [], all_cues=True)
    return with_fitted(
        estimator, replace(fitted, log=fitted.log.take(np.zeros(0, int)).with_users(1))
    )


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
