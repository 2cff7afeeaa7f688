"""A full fit of the default model."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._core import Array
from .._fitted import Population, count_users
from ..history._catalogue import Census
from ..history._fit import Lesson, choose_cues, choose_situations, fit_history, in_sequence
from ..history._history import History
from ..network._coding import Batch
from ..network._collaboration import Pool, fit_blend, hold_out
from ..network._imputation import fit_imputer
from ..network._learning import (
    FEWEST_STATES,
    TUNING_ROWS,
    Settings,
    Training,
    all_models,
    choose_pool,
    find_neighbours,
    fit_coding,
    fit_models,
    rows_kept,
    with_mixture,
)
from ..network._terms import Models, check_table
from ._hierarchy import Structure, fit_hierarchy, order_targets
from ._local import describe

# A target with more classes is a large catalogue. Its users have counts, and no table each.
_MOST_SMALL_CATALOGUE = 64
# The network of a large catalogue has a state for each of the commonest classes, and one for all
# others. Its cost is rows × states; where users have times, history does most of the work.
_NETWORK_CELLS = 4_000_000
_TIMED_NETWORK_CELLS = 100_000
_MOST_STATES = 512
_POOL = 64  # users who can be neighbours
_SLOTS = 16  # models that one prediction mixes
_MIXTURE_ROWS_A_USER = 20
_BLEND_ROWS_A_USER = 60


def _has_history(training: Training) -> bool:
    shape = training.targets.shape
    return training.layout.time >= 0 or (len(shape) == 1 and shape[0] > _MOST_SMALL_CATALOGUE)


def _most_states(training: Training) -> int:
    """How many classes of a single target may have a state of their own."""
    if not _has_history(training):
        return _MOST_SMALL_CATALOGUE
    has_timed_users = training.layout.time >= 0 and training.layout.user >= 0
    cells = _TIMED_NETWORK_CELLS if has_timed_users else _NETWORK_CELLS
    return int(np.clip(cells // len(training.rows), FEWEST_STATES, _MOST_STATES))


def fit_hierarchical(
    training: Training, settings: Settings, n_expected: int
) -> tuple[Population, Models]:
    """The population and every user's model, with room for `n_expected` users."""
    rng = np.random.default_rng(training.seed)
    layout = training.layout
    rows = training.rows
    known = settings.constraints(training)
    n_context = len(layout.sources)
    coding = fit_coding(training, settings, order_targets(known, n_context), _most_states(training))
    batch = coding.batch(rows, rows.users)
    variables = describe(coding.binning, coding.n_states, batch, rows.values)
    # History stands in for a user's own terms, which would have seen the user's later rows.
    n_personal = 1 if _has_history(training) or len(batch.members) == 1 else n_expected
    check_table(n_personal, np.cumprod(coding.n_classes).sum())
    hierarchy, structure = fit_hierarchy(
        variables,
        coding.targets,
        batch,
        known,
        n_personal=n_personal,
        rng=rng,
        n_jobs=settings.n_jobs,
        progress=partial(settings.progress, name="target", total=len(coding.targets)),
    )
    network = structure.network
    edges = np.unpackbits(hierarchy.graph, count=known.after.size).reshape(known.after.shape)
    is_parent = np.asarray(edges[n_context:].any(axis=0))
    population = Population(
        coding=coding,
        network=network,
        learner=hierarchy,
        collaboration=None,
        imputer=fit_imputer(variables, is_parent, network, hierarchy.nobody(network), batch, rng),
        history=None,
        most_rows=rows_kept(layout, n_expected),
    )
    batch = batch.named()
    pool = choose_pool(batch, _POOL, settings, rng)
    models = _own_models(population, batch, count_users(training.schema, layout), settings)
    if _has_history(training):
        allowed = np.asarray(known.allowed[n_context:, :n_context].all(axis=0))
        history = _fit_history(training, population, structure, allowed, settings, rng)
        return replace(population, history=history), models
    if not hierarchy.users_differ:
        return population, models
    return _with_neighbours(population, models, pool, batch, settings, rng)


def _with_neighbours(
    population: Population,
    models: Models,
    pool: Pool,
    batch: Batch,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Population, Models]:
    """Choose who stands for an unknown user, and how much known users borrow, and from whom."""
    network = population.network
    sample = batch.sample(TUNING_ROWS // 2, _MIXTURE_ROWS_A_USER, rng)
    models = with_mixture(network, models, np.append(np.int32(0), pool.models), sample, settings)
    seen, held = hold_out(batch.sample_choices(2 * TUNING_ROWS, _BLEND_ROWS_A_USER, rng), rng)
    if not settings.collaborate or not len(held):
        return population, models
    from_seen = population.learner.fit_users(network, seen)
    blend = fit_blend(pool, _SLOTS, network, models, from_seen, seen, held)
    population = replace(population, collaboration=blend)
    return population, find_neighbours(
        population, models, batch, settings.prior_of, settings.n_jobs
    )


def _own_models(population: Population, batch: Batch, n_users: int, settings: Settings) -> Models:
    """Nobody's model, and each user's own from the batch, whose users are all named."""
    nobody = population.learner.nobody(population.network)
    if not population.learner.users_differ or not len(batch):
        return nobody.take(np.zeros(n_users + 1, int))
    own = fit_models(population.learner, population.network, batch, settings.n_jobs)
    return all_models(nobody, own, batch.members, n_users)


def _fit_history(
    training: Training,
    population: Population,
    structure: Structure,
    allowed: Array,
    settings: Settings,
    rng: np.random.Generator,
) -> History:
    """How earlier choices count, beside the population's network."""
    coding = population.coding
    time = training.layout.time_variable
    rows = in_sequence(training.rows, time, rng)
    batch = coding.batch(rows, rows.users)

    def predict(known: Array, places: Array) -> Array:
        earlier = batch.take(known)
        network = structure.refit(earlier, rng) if len(known) else population.network
        is_asked = np.isin(earlier.users, batch.users[places]) & (earlier.users > 0)
        fold = replace(population, network=network)
        own = earlier.take(np.flatnonzero(is_asked))
        models = _own_models(fold, own, int(rows.users[-1]), settings)
        return network.predict(models, batch.take(places))

    has_states = allowed & (coding.binning.n_states > 1)
    is_time = np.arange(len(allowed)) == time
    channels = choose_situations(rows, coding.binning, has_states | is_time, time, rng)
    # The network already tells how context moves the classes that have a state of their own.
    has_rare_classes = population.network.n_outcomes < len(coding.outcomes)
    cues = choose_cues(rows, batch.states, has_states & has_rare_classes, rng)
    collaborates = settings.collaborate and training.layout.user >= 0
    census = Census(
        n_classes=len(coding.outcomes),
        cue_variables=cues,
        cue_sizes=coding.binning.n_states[cues] + 1,
        is_ordered=time >= 0,
        prior=settings.prior_of(np.arange(rows.users[-1] + 1)) if collaborates else None,
    )
    lesson = Lesson(rows, batch.states, time, coding.outcomes, predict)
    return fit_history(lesson, channels, census, rng)
