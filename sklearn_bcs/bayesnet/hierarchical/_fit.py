"""A full fit of the default model: the population, each user's deviations, and their neighbours."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._core import Array, Constraints
from ..network._coding import Batch
from ..network._collaboration import fit_blend, hold_out
from ..network._imputation import fit_imputer
from ..network._learning import (
    FEWEST_STATES,
    TUNING_ROWS,
    Population,
    Settings,
    Training,
    blank_models,
    choose_pool,
    find_neighbours,
    fit_coding,
    with_mixture,
    with_own_models,
)
from ..network._rows import Rows
from ..network._terms import Models, check_table
from ._hierarchy import Hierarchy, Structure, fit_hierarchy, order_targets
from ._local import Term, describe
from ._sums import Earlier

# A target with more classes is a large catalogue. Its users have counts, and no table each.
_MOST_SMALL_CATALOGUE = 64
# The network of a large catalogue has a state for each of the commonest classes, and one for all
# others. Its cost is rows × states; where users have times, history does most of the work.
_NETWORK_CELLS = 4_000_000
_TIMED_NETWORK_CELLS = 100_000
_MOST_STATES = 512
_POOL = 64  # users who can be neighbours
_SLOTS = 16  # models that one prediction mixes
_BLEND_ROWS_A_USER = 60


def has_history(training: Training) -> bool:
    """Whether history stands in for a user's own terms, which would have seen their later rows."""
    shape = training.targets.shape
    return training.layout.time >= 0 or (len(shape) == 1 and shape[0] > _MOST_SMALL_CATALOGUE)


def _most_states(training: Training) -> int:
    """How many classes of a single target may have a state of their own."""
    if not has_history(training):
        return _MOST_SMALL_CATALOGUE
    has_timed_users = training.layout.time >= 0 and training.layout.user >= 0
    cells = _TIMED_NETWORK_CELLS if has_timed_users else _NETWORK_CELLS
    return int(np.clip(cells // len(training.rows), FEWEST_STATES, _MOST_STATES))


def fit_population(
    training: Training,
    settings: Settings,
    known: Constraints,
    n_expected: int,
    earlier: Earlier | None,
) -> tuple[Population, Structure]:
    """The network that all users share, with room for `n_expected` users' own terms."""
    rng = np.random.default_rng(training.seed)
    rows = training.rows
    n_context = len(training.layout.sources)
    coding = fit_coding(training, settings, order_targets(known, n_context), _most_states(training))
    batch = coding.batch(rows, rows.users)
    variables = describe(coding.binning, coding.n_states, batch, rows.values)
    n_personal = 1 if has_history(training) or len(batch.members) == 1 else n_expected
    check_table(n_personal, np.cumprod(coding.n_classes).sum())
    habits: list[list[Term]] = [[]] * len(coding.targets)
    if n_personal > 1 and earlier is not None:
        habits = earlier.habits(variables)
    elif n_personal == 1 and len(batch.members) > 1 and batch.attributes.size:
        habits = [[Term(personal=True)]]
    hierarchy, structure = fit_hierarchy(
        variables,
        coding.targets,
        batch,
        known,
        n_personal=n_personal,
        habits=habits,
        rng=rng,
        n_jobs=settings.n_jobs,
        progress=partial(settings.progress, name="target", total=len(coding.targets)),
    )
    network = structure.network
    edges = np.unpackbits(hierarchy.graph, count=known.after.size).reshape(known.after.shape)
    is_parent = np.asarray(edges[n_context:].any(axis=0))
    imputer = fit_imputer(coding.binning, is_parent, network, hierarchy.nobody(network), batch, rng)
    return Population(coding, network, hierarchy, None, imputer), structure


def fit_users(
    population: Population,
    training: Training,
    dropped: Rows,
    settings: Settings,
    earlier: Earlier | None,
) -> tuple[Population, Models]:
    """Each user's model, from the training rows, those that are not kept, and earlier sums."""
    coding = population.coding
    models = blank_models(population, training.n_users)
    if not population.learner.users_differ:
        return population, models
    if earlier is not None:
        assert isinstance(population.learner, Hierarchy)
        models = replace(models, sums=earlier.carried(coding, population.learner))
    kept = coding.batch(training.rows, training.rows.users).named()
    batch = kept.with_dropped(coding.batch(dropped, dropped.users))
    models = with_own_models(population, models, batch, settings.n_jobs)
    if has_history(training):
        return population, models
    return _with_neighbours(population, models, kept, settings, training.seed)


def _with_neighbours(
    population: Population, models: Models, batch: Batch, settings: Settings, seed: int
) -> tuple[Population, Models]:
    """Choose who stands for an unknown user, and how much known users borrow, and from whom."""
    rng = np.random.default_rng(seed)
    network = population.network
    pool = choose_pool(batch, _POOL, settings, rng)
    candidates = np.append(np.int32(0), pool.models)
    models = with_mixture(network, models, candidates, batch, settings, rng)
    seen, held = hold_out(batch.sample_choices(2 * TUNING_ROWS, _BLEND_ROWS_A_USER, rng), rng)
    if not settings.collaborate or not len(held):
        return population, models
    from_seen = population.learner.fit_users(network, seen, models.sums[:0])
    blend = fit_blend(pool, _SLOTS, network, models, from_seen, seen, held)
    population = replace(population, collaboration=blend)
    models = find_neighbours(population, models, batch, settings.prior_of, settings.n_jobs)
    return population, models


def predict_held_out(
    population: Population,
    structure: Structure,
    known: Batch,
    asked: Batch,
    rng: np.random.Generator,
) -> Array:
    """The probabilities of some rows' outcomes, with all weights fitted to other rows."""
    if len(known):
        network = structure.refit(known, rng)
        population = replace(population, network=network)
    models = blank_models(population, int(asked.users.max()))
    if population.learner.users_differ:
        own = known.take(np.flatnonzero(np.isin(known.users, asked.users)))
        models = with_own_models(population, models, own, None)
    return population.network.predict(models, asked)
