"""A full fit of the paper's model."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..network._collaboration import Posterior, heaviest
from ..network._imputation import Imputer
from ..network._inference import Network, Views
from ..network._learning import (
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
from ..network._terms import Lookups, Models, check_table
from ._networks import PerUser

_EXACT_USERS = 256  # up to here the posterior is over every user; the paper leaves its cost open
_SLOTS = 32  # neighbours that a user keeps beyond that


def fit_per_user(
    training: Training, settings: Settings, n_expected: int
) -> tuple[Population, Models]:
    """The population and every user's model, with room for `n_expected` users."""
    rng = np.random.default_rng(training.seed)
    known = settings.constraints(training)
    targets = list(range(len(training.layout.sources), len(known.after)))
    coding = fit_coding(training, settings, targets, training.targets.n_joint)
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
    batch = coding.batch(training.rows).named()
    pool = choose_pool(batch, _EXACT_USERS, settings, rng)
    progress = partial(settings.progress, name="users", total=None)
    population = Population(coding, network, learner, None, Imputer.none())
    models = blank_models(population, training.n_users)
    models = with_own_models(population, models, batch, settings.n_jobs, progress=progress)
    if n_expected <= _EXACT_USERS:  # the posterior of a user without rows is the prior
        posterior = Posterior(pool, len(pool.models) + 1)
        prior = heaviest(pool.models[None], pool.prior[None] / pool.prior.sum(), len(pool.models))
        models = models.with_neighbours(np.zeros(1, int), *prior)
    else:
        posterior = Posterior(pool, _SLOTS)
        models = with_mixture(network, models, pool.models, batch, settings, rng)
    if settings.collaborate and training.layout.user >= 0:
        population = replace(population, collaboration=posterior)
    return population, find_neighbours(population, models, batch, settings)
