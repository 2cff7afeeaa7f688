"""A full fit; and an update, which fits only a batch's users while the population holds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core import Array
from ._fitted import Age, Fitted, Targets, count_users
from .hierarchical._fit import fit_hierarchical
from .network._learning import Settings, Training, find_neighbours, fit_models
from .network._rows import Records, Rows
from .per_user._fit import fit_per_user

# Shares of the last full fit's rows, after which there is another. See also a learner's `growth`.
_GROWTH_WITH_HISTORY = 0.5  # each new row counts at once, so the population can wait
_GROWTH_WITHOUT_USERS = 0.02  # nothing but a full fit learns from a new row
_NEWS_SHARE = 0.02  # of all rows, with a category that the network lacks


_METHODS = {"hierarchical": fit_hierarchical, "per_user": fit_per_user}


def fit_all(training: Training, settings: Settings, n_expected: int = 0) -> Fitted:
    """Fit the population and its users, with room for `n_expected` users if that is more."""
    schema = training.schema
    if not training.rows.users.any():
        name = schema.header.shown(training.layout.user)
        raise ValueError(f"Column {name!r} holds no user id, only missing values.")
    layout = training.layout.with_clocks(schema)
    rows = replace(training.rows, values=layout.with_calendar(training.rows.values))
    rows = rows.canonical(layout.time_variable)
    n_users = count_users(schema, layout)
    training = replace(training, layout=layout, rows=rows)
    population, models = _METHODS[settings.method](training, settings, max(n_users, n_expected))
    without_rows = np.flatnonzero(np.bincount(rows.users, minlength=n_users + 1)[1:] == 0) + 1
    if len(without_rows):  # they are as good as unknown
        models = models.with_models(without_rows, models.take(0 * without_rows))
    return Fitted(
        schema=schema,
        layout=layout,
        targets=training.targets,
        population=population,
        models=models,
        n_nameless=0,
        records=Records.of(rows.latest(population.most_rows), n_users),
        age=Age(float(rows.weights.sum())),
        seed=training.seed,
        collaborate=settings.collaborate,
    )


def _older(fitted: Fitted, training: Training) -> Age:
    rows = training.rows
    binning = fitted.population.coding.binning
    layout = fitted.layout
    # A column that had only missing values has no states, so that any value in it is news.
    known = binning.n_states - (binning.missing_states > 0)
    is_news = (rows.values > known) | ((known == 0) & ~np.isnan(rows.values))
    is_coded = ~binning.numeric
    is_coded[: len(layout.columns)] &= layout.is_context
    with_news = rows.weights @ (is_news @ is_coded)
    age = fitted.age
    return Age(age.fitted, age.since + float(rows.weights.sum()), age.with_news + float(with_news))


def _is_out_of_date(fitted: Fitted, age: Age) -> bool:
    population = fitted.population
    if population.history is not None:
        growth = _GROWTH_WITH_HISTORY
    elif population.learner.users_differ:
        growth = population.learner.growth
    else:
        growth = _GROWTH_WITHOUT_USERS
    has_grown = age.since >= growth * age.fitted
    return has_grown or age.with_news > _NEWS_SHARE * (age.fitted + age.since)


def _places(old: Targets, new: Targets) -> Array:
    """Where the old joint classes are among the new."""
    places = np.zeros(1, np.int64)
    for before, after in zip(old.classes, new.classes, strict=True):
        places = (len(after) * places[:, None] + np.searchsorted(after, before)).ravel()
    return places.astype(np.int32)


def _with_classes(fitted: Fitted, targets: Targets) -> Fitted:
    """With more classes in a catalogue. The network does not know them, and history will."""
    population = fitted.population
    assert population.history is not None
    places = _places(fitted.targets, targets)
    outcomes = np.full(targets.n_joint, population.network.n_outcomes)
    outcomes[places] = population.coding.outcomes
    catalogue = population.history.catalogue.with_classes(places, targets.n_joint)
    population = replace(
        population,
        coding=replace(population.coding, outcomes=outcomes),
        history=replace(population.history, catalogue=catalogue),
    )
    records = replace(fitted.records, labels=places.take(fitted.records.labels))
    return replace(fitted, targets=targets, population=population, records=records)


def update(fitted: Fitted, training: Training, settings: Settings) -> Fitted:
    """The model after a batch, which may have more users, categories and classes."""
    age = _older(fitted, training)
    has_new_class = training.targets.shape != fitted.targets.shape
    has_catalogue = fitted.population.history is not None and len(fitted.targets.shape) == 1
    has_changed = settings.collaborate != fitted.collaborate
    if has_changed or _is_out_of_date(fitted, age) or (has_new_class and not has_catalogue):
        kept = fitted.records.all_rows()
        kept = replace(kept, labels=_places(fitted.targets, training.targets)[kept.labels])
        return fit_all(replace(training, rows=Rows.concatenate([kept, training.rows])), settings)
    if has_new_class:
        fitted = _with_classes(fitted, training.targets)
    n_users = count_users(training.schema, fitted.layout)
    time = fitted.layout.time_variable
    rows = training.rows.by_user(time)
    records = fitted.records.with_users(n_users)
    if len(rows):
        records = records.with_rows(rows, time, fitted.population.most_rows)
    models = fitted.models.extended(1 + fitted.n_nameless + n_users)
    fitted = replace(fitted, schema=training.schema, models=models, records=records, age=age)
    if not fitted.population.learner.users_differ:
        return fitted
    rows = records.rows_of(np.unique(rows.users[rows.users > 0]))
    return with_users_fitted(fitted, rows, settings.prior_of, settings.n_jobs)


def with_users_fitted(
    fitted: Fitted, rows: Rows, prior_of: Callable[[Array], Array], n_jobs: int | None
) -> Fitted:
    """With some users' models and neighbours fitted from all their rows, in order of user."""
    population = fitted.population
    batch = population.coding.batch(rows, fitted.models_of(rows.users)).named()
    if not len(batch) or not population.learner.users_differ:
        return fitted
    own = fit_models(population.learner, population.network, batch, n_jobs)
    models = fitted.models.with_models(batch.members, own)
    models = find_neighbours(
        population, models, batch, lambda members: prior_of(members - fitted.n_nameless), n_jobs
    )
    return replace(fitted, models=models)
