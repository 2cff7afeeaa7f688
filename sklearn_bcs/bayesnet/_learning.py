"""Fit a population from some rows, and users from their own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from .._core import Array, Constraints, run_tasks
from .._tables import Schema
from ._alternatives import Declared, fit_alternatives
from ._batch import Batch
from ._catalogue import Census
from ._collaboration import Blend, Pool, Posterior, fit_blend, heaviest, hold_out
from ._collaboration import population_mixture as mix_population
from ._fitted import Age, Coding, Fitted, Population, Targets, count_users
from ._hierarchy import Hierarchy, Progress, Structure, fit_hierarchy, order_targets
from ._history import History
from ._history_fit import (
    Lesson,
    choose_cues,
    choose_situations,
    fit_history,
    in_sequence,
)
from ._imputation import Imputer, fit_imputer
from ._inference import Network, Views
from ._local import describe
from ._networks import PerUser
from ._rows import MOST_ROWS_OF_NOBODY, Records, Rows
from ._terms import Lookups, Models, check_table
from ._variables import Layout, fit_binning

# A target with more classes is a large catalogue. Its users have counts, and no table each.
MOST_SMALL_CATALOGUE = 64
# The network of a large catalogue has a state for each of the commonest classes, and one for all
# others. Its cost is rows × states; where there are times, history does most of the work.
_NETWORK_CELLS = 4_000_000
_TIMED_NETWORK_CELLS = 100_000
_FEWEST_STATES = 24
_MOST_STATES = 512
_LEAST_CLASS_ROWS = 3.0
_ROWS_A_USER = 2048  # that are kept; more where users are so few that all would keep under
_FEWEST_KEPT_ROWS = 16_384
_EXACT_USERS = 256  # up to here the paper's posterior is over every user
_PAPER_SLOTS = 32  # neighbours that a user keeps beyond that
_POOL = 64  # hierarchical: the users who can be neighbours
_SLOTS = 16  # and the models that one prediction mixes
_BATCH_ROWS = 20_000
_BATCH_CELLS = 2**24
_TUNING_ROWS = 3000


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, with columns as positions.

    Attributes
    ----------
    constraints : callable
        Gives the constraints among the variables of some training rows.
    prior_of : callable
        Gives the prior weights of some users.
    progress : callable
        Reports steps, given a name for them and their number.
    """

    method: str
    collaborate: bool
    n_bins: int
    bin_edges: dict[int, Any]
    equivalent_sample_size: float
    alternatives: Declared
    constraints: Callable[["Training"], Constraints]
    prior_of: Callable[[Array], Array]
    progress: Callable[..., Any]
    n_jobs: int | None


@dataclass(frozen=True)
class Training:
    """Rows, with all that says what their values and labels mean."""

    schema: Schema
    layout: Layout
    targets: Targets
    rows: Rows
    seed: int


def _parts(batch: Batch, network: Network) -> list[Batch]:
    """The batch in pieces of whole users, without the rows of nobody."""
    return list(batch.named().split(min(_BATCH_ROWS, _BATCH_CELLS // network.width + 1)))


def fit_models(
    learner: Hierarchy | PerUser,
    network: Network,
    batch: Batch,
    n_jobs: int | None,
    progress: Progress = iter,
) -> Models:
    """The own models of the batch's named users, of whom there must be one."""
    tasks = [(network, part) for part in _parts(batch, network)]
    n_users = sum(len(part.members) for _, part in tasks)
    pieces = []
    for piece in progress(run_tasks(learner.fit_users, tasks, n_jobs)):
        pieces.append(piece)
        share = sum(piece.n_models for piece in pieces) / n_users
        check_table(sum(piece.n_rows for piece in pieces), network.width, share)
    return pieces[0] if len(pieces) == 1 else Models.concatenate(pieces)


def find_neighbours(
    population: Population,
    models: Models,
    batch: Batch,
    prior_of: Callable[[Array], Array],
    n_jobs: int | None,
) -> Models:
    """The models, with the neighbours of the batch's users. `prior_of` takes models."""
    collaboration = population.collaboration
    if collaboration is None:
        return models
    parts = _parts(batch, population.network)
    tasks = [(population.network, models, part, prior_of(part.members)) for part in parts]
    results = list(run_tasks(collaboration.weigh, tasks, n_jobs))
    for part, (neighbours, weights) in zip(parts, results, strict=True):
        models = models.with_neighbours(part.members, neighbours, weights)
    return models


def _all_models(nobody: Models, own: Models, members: Array, n_users: int) -> Models:
    """Nobody's model and each user's. A user who is not among `members` gets a copy of nobody's."""
    models = Models.concatenate([nobody, own])
    if len(members) == n_users:
        return models
    places = np.zeros(n_users + 1, np.int64)
    places[members] = np.arange(1, len(members) + 1)
    return models.take(places)


def _choose_pool(batch: Batch, size: int, settings: Settings, rng: np.random.Generator) -> Pool:
    """The users with most rows times prior weight."""
    prior = settings.prior_of(batch.members)
    if not prior.any():
        raise ValueError("user_prior gives no weight to any user in X.")
    ranking = np.lexsort((rng.random(len(prior)), -batch.totals * prior))
    chosen = np.sort(ranking[: min(size, np.count_nonzero(prior))])
    return Pool(batch.members[chosen], prior[chosen])


def _with_mixture(
    network: Network, models: Models, candidates: Array, sample: Batch, settings: Settings
) -> Models:
    """The models, where nobody's is a mixture of some candidates."""
    row_weights = sample.weights * settings.prior_of(sample.users)
    if not row_weights.any():
        row_weights = sample.weights
    mixture = mix_population(network, models, candidates, sample, row_weights)
    return models.with_neighbours(np.zeros(1, int), *mixture)


def _outcomes(training: Training, order: list[int], named: list[int], most: int) -> Array:
    """Each joint class's outcome, for a network with the targets in this order."""
    shape = training.targets.shape
    if len(shape) > 1:
        in_network = np.arange(prod(shape)).reshape([shape[k] for k in order])
        return in_network.transpose(np.argsort(order)).ravel()
    if shape[0] <= most:
        return np.arange(shape[0])
    counts = np.bincount(training.rows.labels, training.rows.weights, shape[0])
    commonest = np.argsort(-counts, kind="stable")[:most]
    is_common = (counts[commonest] >= _LEAST_CLASS_ROWS) | (np.arange(most) < _FEWEST_STATES)
    own = np.union1d(commonest[is_common], np.array(named, int))
    outcomes = np.full(shape[0], len(own))
    outcomes[own] = np.arange(len(own))
    return outcomes


def _fit_coding(training: Training, settings: Settings, targets: list[int], most: int) -> Coding:
    """Bins, attributes, and a state for each of the `most` commonest classes."""
    rows = training.rows
    layout = training.layout
    declared = settings.alternatives
    codes = {}
    if declared.labels:
        codes = {label: k for k, label in enumerate(training.targets.classes[0].tolist())}
    order = [target - len(layout.sources) for target in targets]
    outcomes = _outcomes(training, order, [codes[label] for label in declared.labels], most)
    n_classes = np.array(training.targets.shape)[order] if order[1:] else outcomes.max()[None] + 1
    states = {label: outcomes[codes[label]] for label in declared.labels}
    return Coding(
        binning=fit_binning(
            training.schema, layout, rows.values, rows.weights, settings.n_bins, settings.bin_edges
        ),
        alternatives=fit_alternatives(
            declared, states, prod(n_classes.tolist()), layout.columns, rows.values, rows.weights
        ),
        targets=targets,
        n_classes=n_classes,
        outcomes=outcomes,
    )


def rows_kept(layout: Layout, n_users: int) -> int:
    """How many rows each user keeps."""
    if layout.user < 0:
        return MOST_ROWS_OF_NOBODY
    return max(_ROWS_A_USER, _FEWEST_KEPT_ROWS // n_users)


def _fit_per_user(
    training: Training, settings: Settings, n_expected: int
) -> tuple[Population, Models]:
    """The paper's model."""
    rng = np.random.default_rng(training.seed)
    n_users = count_users(training.schema, training.layout)
    known = settings.constraints(training)
    targets = list(range(len(training.layout.sources), len(known.after)))
    coding = _fit_coding(training, settings, targets, training.targets.n_joint)
    n_states = coding.n_states
    width = training.targets.n_joint
    check_table(n_expected, width + len(n_states) ** 2 // 32)  # the second for a user's edges
    for parents, size in zip(known.required, n_states, strict=True):
        check_table(np.prod(n_states[parents] + 1.0) * parents.any(), size + 1)
    network = Network(
        shared=Lookups.empty(1, width),
        views=Views.none(targets[0]),
        scores=np.zeros((len(n_states), 1)),
        targets=targets,
        n_classes=coding.n_classes,
        blocks=np.array([width]),
    )
    learner = PerUser(n_states, known, settings.equivalent_sample_size, training.seed)
    batch = coding.batch(training.rows, training.rows.users).named()
    pool = _choose_pool(batch, _EXACT_USERS, settings, rng)
    progress = partial(settings.progress, name="users", total=None)
    own = fit_models(learner, network, batch, settings.n_jobs, progress)
    models = _all_models(learner.nobody(network), own, batch.members, n_users)
    if n_expected <= _EXACT_USERS:  # the posterior of a user without rows is the prior
        posterior = Posterior(pool, len(pool.models) + 1)
        prior = heaviest(pool.models[None], pool.prior[None] / pool.prior.sum(), len(pool.models))
        models = models.with_neighbours(np.zeros(1, int), *prior)
    else:
        posterior = Posterior(pool, _PAPER_SLOTS)
        sample = batch.sample(_TUNING_ROWS, 5, rng)
        models = _with_mixture(network, models, pool.models, sample, settings)
    population = Population(
        coding=coding,
        network=network,
        learner=learner,
        collaboration=posterior if settings.collaborate and training.layout.user >= 0 else None,
        imputer=Imputer.none(),
        history=None,
        most_rows=rows_kept(training.layout, n_expected),
    )
    return population, find_neighbours(
        population, models, batch, settings.prior_of, settings.n_jobs
    )


def _fit_hierarchical(
    training: Training, settings: Settings, n_expected: int
) -> tuple[Population, Models]:
    """The default model."""
    rng = np.random.default_rng(training.seed)
    layout = training.layout
    rows = training.rows
    known = settings.constraints(training)
    n_context = len(layout.sources)
    is_timed = layout.time >= 0
    has_history = is_timed or (len(training.targets.shape) == 1 and _is_large(training.targets))
    cells = _TIMED_NETWORK_CELLS if is_timed and layout.user >= 0 else _NETWORK_CELLS
    most = int(np.clip(cells // len(rows), _FEWEST_STATES, _MOST_STATES))
    most = most if has_history else MOST_SMALL_CATALOGUE
    coding = _fit_coding(training, settings, order_targets(known, n_context), most)
    batch = coding.batch(rows, rows.users)
    variables = describe(coding.binning, coding.n_states, batch, rows.values)
    n_personal = 1 if has_history or len(batch.members) == 1 else n_expected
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
    models = _own_models(population, batch, count_users(training.schema, layout), settings)
    if has_history:
        allowed = np.asarray(known.allowed[n_context:, :n_context].all(axis=0))
        history = _fit_history(training, population, structure, allowed, settings, rng)
        return replace(population, history=history), models
    pool = _choose_pool(batch, _POOL, settings, rng)
    if not hierarchy.users_differ:
        return population, models
    sample = batch.sample(_TUNING_ROWS // 2, 20, rng)
    models = _with_mixture(network, models, np.append(np.int32(0), pool.models), sample, settings)
    seen, held = hold_out(batch.sample_choices(2 * _TUNING_ROWS, 60, rng), rng)
    if settings.collaborate and len(held):
        blend = Blend(pool, _SLOTS, most=0.0, halving_rows=1.0, sharpness=1.0)
        blend = fit_blend(blend, network, models, hierarchy.fit_users(network, seen), seen, held)
        population = replace(population, collaboration=blend if blend.most else None)
    return population, find_neighbours(
        population, models, batch, settings.prior_of, settings.n_jobs
    )


def _is_large(targets: Targets) -> bool:
    return targets.n_joint > MOST_SMALL_CATALOGUE


def _own_models(population: Population, batch: Batch, n_users: int, settings: Settings) -> Models:
    """Nobody's model, and each user's own from the batch, whose users are all named."""
    nobody = population.learner.nobody(population.network)
    if not population.learner.users_differ or not len(batch):
        return nobody.take(np.zeros(n_users + 1, int))
    own = fit_models(population.learner, population.network, batch, settings.n_jobs)
    return _all_models(nobody, own, batch.members, n_users)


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
    census = Census(
        n_classes=len(coding.outcomes),
        cue_variables=cues,
        cue_sizes=coding.binning.n_states[cues] + 1,
        is_ordered=time >= 0,
        collaborate=settings.collaborate and training.layout.user >= 0,
    )
    lesson = Lesson(rows, batch.states, time, coding.outcomes, predict)
    return fit_history(lesson, channels, census, rng)


_METHODS = {"hierarchical": _fit_hierarchical, "per_user": _fit_per_user}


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
    )
