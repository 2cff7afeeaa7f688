"""The outline of a full fit; and an update, which leaves the population's network as it is."""

from dataclasses import replace

import numpy as np

from ._fitted import Age, Fitted
from .hierarchical._fit import fit_population, fit_users, has_history, predict_held_out
from .hierarchical._hierarchy import Hierarchy
from .hierarchical._sums import Earlier
from .history._design import Sequences
from .history._fit import choose_folds, fit_history
from .history._history import History
from .network._coding import Targets
from .network._learning import Population, Settings, Training, find_neighbours, with_own_models
from .network._records import MOST_ROWS_OF_NOBODY, Log, keep, padded
from .network._rows import Rows, unit_weight
from .network._terms import Models
from .per_user._fit import fit_per_user

# A user keeps about this many rows, and more where the users are so few that the population needs
# them. Without times the users share a budget, of which each gets at least a few.
_ROWS_A_USER = 2048
_FEWEST_KEPT_ROWS = 65_536
_SAMPLE_ROWS = 200_000
_FEWEST_ROWS_A_USER = 16
# Shares of the last full fit's rows, after which there is another. See also a learner's `growth`.
_GROWTH_WITH_HISTORY = 0.5  # each new row counts at once, so the network and the ranker can wait
# A large catalogue's factors, and the classes that its cues let go, need a new count this often.
_GROWTH_FOR_RECOUNT = 0.02
_NEWS_SHARE = 0.02  # of all rows, with a category that the network lacks


def rows_to_keep(method: str, is_timed: bool, n_users: int) -> int:
    """How many rows of each user the log keeps. 0 users stands for no user column."""
    if method == "per_user":
        return np.iinfo(np.int32).max
    if not n_users:
        return MOST_ROWS_OF_NOBODY
    most = max(_ROWS_A_USER, _FEWEST_KEPT_ROWS // n_users)
    return most if is_timed else min(max(_SAMPLE_ROWS // n_users, _FEWEST_ROWS_A_USER), most)


def _fit_hierarchical(
    training: Training,
    kept: Rows,
    dropped: Rows,
    log: Log,
    settings: Settings,
    n_expected: int,
    earlier: Earlier | None,
) -> tuple[Population, Models, History | None]:
    """The population's network, then each user's own part of it, then history."""
    known = settings.constraints(training)
    of_kept = replace(training, rows=kept)
    learned = of_kept if has_history(training) else training
    population, priors = fit_population(learned, settings, known, n_expected, earlier)
    population, models = fit_users(population, of_kept, dropped, settings, earlier)
    if not has_history(training):
        return population, models, None
    # History is fitted beside a network that has not seen the rows which it predicts.
    rng = np.random.default_rng(training.seed)
    coding = population.coding
    batch = coding.batch(kept)
    held_out = []
    for fold in choose_folds(kept.users, len(coding.outcomes), rng):
        counted, predicted = map(batch.take, fold)
        held_out.append((fold, predict_held_out(population, priors, counted, predicted, rng)))
    layout = training.layout
    user_priors = settings.prior_of(np.arange(training.n_users + 1))
    sequences = Sequences(kept, batch.states, log, coding, layout.time_variable, user_priors)
    n_context = len(layout.sources)
    allowed = np.asarray(known.allowed[n_context:, :n_context].all(axis=0))
    collaborates = settings.collaborate and layout.user >= 0
    return population, models, fit_history(sequences, held_out, allowed, collaborates, rng)


def _earlier(before: Fitted | None, training: Training) -> Earlier | None:
    """The sums of the model that a full fit replaces, if it has any."""
    if before is None or not before.models.sums.size:
        return None
    population = before.population
    assert isinstance(population.learner, Hierarchy)
    sums = padded(before.models.sums, (training.n_users + 1, before.models.sums.shape[1]))
    places = list(
        map(np.searchsorted, training.targets.classes, before.targets.classes, strict=True)
    )
    return Earlier(population.coding, population.learner, sums, places)


def fit_all(
    training: Training, settings: Settings, n_expected: int = 0, before: Fitted | None = None
) -> Fitted:
    """Fit the population and its users, with room for `n_expected` users if that is more.

    A fit that follows a model `before` it has that model's rows, totals and sums as well.
    """
    layout = training.layout.with_clocks(training.schema)
    time = layout.time_variable
    n_users = training.n_users
    n_expected = max(n_users, n_expected)
    rows, dropped, totals = _with_old_rows(training, before)
    rows, dropped = (replace(r, values=layout.with_calendar(r.values)) for r in (rows, dropped))
    if not rows.users.any():
        name = training.schema.header.shown(layout.user)
        raise ValueError(f"Column {name!r} holds no user id, only missing values.")
    merged = rows.canonical(time)
    old_unit = unit = before.unit_weight if before else 1.0
    if not len(dropped) and not (totals and len(totals)):  # or the unit is in the sums already
        given = replace(merged, weights=merged.weights * old_unit)
        is_mostly_old = len(rows) > 2 * len(training.rows)
        unit = unit_weight(rows.weights * old_unit, given, old_unit if is_mostly_old else None)
    rows = merged.in_units_of(unit / old_unit)
    if settings.method != "per_user" and has_history(training):
        rows = rows.in_sequence(time)
    most_rows = rows_to_keep(settings.method, time >= 0, n_expected * (layout.user >= 0))
    kept, more = keep(rows, most_rows, time, training.seed)
    dropped = Rows.concatenate([dropped, more]) if len(dropped) else more
    log = Log.of(kept, n_users, totals).with_totals(dropped, time)
    training = replace(training, layout=layout, rows=rows)
    history = None
    if settings.method == "per_user":
        population, models = fit_per_user(training, settings, n_expected)
    else:
        population, models, history = _fit_hierarchical(
            training, kept, dropped, log, settings, n_expected, _earlier(before, training)
        )
    without_rows = np.flatnonzero(log.kept.counts(np.arange(1, n_users + 1)) == 0) + 1
    if len(without_rows):  # they are as good as unknown
        models = models.with_models(without_rows, models.take(0 * without_rows))
    return Fitted(
        schema=training.schema,
        layout=layout,
        targets=training.targets,
        population=population,
        history=history,
        models=models,
        log=log,
        most_rows=most_rows,
        unit_weight=unit,
        age=Age(log.weight),
        seed=training.seed,
        collaborate=settings.collaborate,
    )


def _with_old_rows(training: Training, before: Fitted | None) -> tuple[Rows, Rows, Rows | None]:
    """The rows of a full fit, the new ones that their users' samples pass over, and the totals."""
    if before is None:
        return training.rows, training.rows.where(False), None
    log = before.log.with_labels(before.targets.places_in(training.targets))
    time = before.layout.time_variable
    rows = training.rows.by_user(time)
    admitted, dropped = log.with_users(training.n_users).admit(rows, time, _seed(before))
    return Rows.concatenate([log.kept.all_rows(), admitted]), dropped, log.totals.all_rows()


def _seed(fitted: Fitted) -> int:
    """One that changes with each batch, so that equal rows are not always sampled alike."""
    return fitted.seed + int(np.float32(fitted.age.since).view(np.int32))


def _older(fitted: Fitted, rows: Rows) -> Age:
    binning = fitted.population.coding.binning
    layout = fitted.layout
    # A column that had only missing values has no states, so that any value in it is news.
    known = binning.n_states - (binning.missing_states > 0)
    is_news = (rows.values > known) | ((known == 0) & ~np.isnan(rows.values))
    is_coded = ~binning.numeric
    is_coded[: len(layout.columns)] &= layout.is_context
    with_news = float(rows.weights @ (is_news @ is_coded))
    age = fitted.age
    since = age.since + float(rows.weights.sum())
    return Age(age.fitted, since, age.with_news + with_news, age.is_due)


def _is_out_of_date(fitted: Fitted, age: Age) -> bool:
    growth = fitted.population.learner.growth if fitted.history is None else _GROWTH_WITH_HISTORY
    has_grown = age.since >= growth * age.fitted
    return age.is_due or has_grown or age.with_news > _NEWS_SHARE * (age.fitted + age.since)


def _with_classes(fitted: Fitted, targets: Targets) -> Fitted:
    """With more classes in a catalogue. The network does not know them, and history will."""
    population = fitted.population
    assert fitted.history is not None
    places = fitted.targets.places_in(targets)
    outcomes = np.full(targets.n_joint, population.network.n_outcomes)
    outcomes[places] = population.coding.outcomes
    catalogue = fitted.history.catalogue.with_classes(places, targets.n_joint)
    return replace(
        fitted,
        targets=targets,
        population=replace(population, coding=replace(population.coding, outcomes=outcomes)),
        history=replace(fitted.history, catalogue=catalogue),
        log=fitted.log.with_labels(places),
    )


def update(fitted: Fitted, training: Training, settings: Settings) -> Fitted:
    """The model after a batch, which may have more users, categories and classes."""
    age = _older(fitted, training.rows)
    has_new_class = training.targets.shape != fitted.targets.shape
    has_catalogue = fitted.history is not None and len(fitted.targets.shape) == 1
    has_changed = settings.collaborate != fitted.collaborate
    if has_changed or _is_out_of_date(fitted, age) or (has_new_class and not has_catalogue):
        return fit_all(training, settings, before=fitted)
    if has_new_class:
        fitted = _with_classes(fitted, training.targets)
    time = fitted.layout.time_variable
    rows = training.rows.by_user(time)
    log = fitted.log.with_users(training.n_users)
    seed = _seed(fitted)
    admitted, dropped = log.admit(rows, time, seed)
    log = log.with_rows(admitted, time)
    models = fitted.models.extended(1 + training.n_users)
    history = fitted.history
    if history is not None:
        states = fitted.population.coding.binning.states(rows.values)
        history = history.with_rows(log, rows, states, time, settings.prior_of(rows.users))
    # Only now, or the rows that are cut off would each have passed for the start of a history.
    log, dropped = log.cut(admitted.users, dropped, fitted.most_rows, time, seed)
    step = _GROWTH_FOR_RECOUNT * age.fitted
    is_recount_due = age.since // step > fitted.age.since // step
    fitted = replace(
        fitted, schema=training.schema, history=history, models=models, log=log, age=age
    )
    if is_recount_due and history is not None and history.tastes.size:
        fitted = recounted(fitted, settings)
    if not fitted.population.learner.users_differ:
        return fitted
    kept = log.kept.rows_of(np.unique(rows.users[rows.users > 0]))
    return with_users_fitted(fitted, kept, settings, dropped)


def with_users_fitted(
    fitted: Fitted, kept: Rows, settings: Settings, dropped: Rows | None = None
) -> Fitted:
    """With some users' models and neighbours fitted to all their kept rows, and to their sums."""
    population = fitted.population
    batch = population.coding.batch(kept)
    models = with_own_models(population, fitted.models, batch, settings.n_jobs, dropped)
    return replace(fitted, models=find_neighbours(population, models, batch, settings))


def recounted(fitted: Fitted, settings: Settings) -> Fitted:
    """With the catalogue counted again from the log."""
    if fitted.history is None:
        return fitted
    rows = fitted.log.kept.all_rows()
    states = fitted.population.coding.binning.states(rows.values)
    priors = settings.prior_of(np.arange(fitted.log.n_users + 1))
    history = fitted.history.counted(rows, states, fitted.log.totals.all_rows(), priors)
    return replace(fitted, history=history)
