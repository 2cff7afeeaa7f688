"""The steps of a fit that both methods share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol

import numpy as np

from ..._core import Array, Constraints, run_tasks, saved_as
from ..._tables import Schema
from ._alternatives import Declared, fit_alternatives
from ._coding import Batch, Coding, Targets
from ._collaboration import Blend, Pool, Posterior, population_mixture
from ._imputation import Imputer
from ._inference import Network
from ._rows import Rows
from ._terms import Models, check_table
from ._variables import Layout, fit_binning

FEWEST_STATES = 24  # classes of a large catalogue that have a state, however few their rows
_LEAST_CLASS_ROWS = 3.0  # that any further class needs for one
_BATCH_ROWS = 20_000  # of whole users, in one task
_BATCH_CELLS = 2**24
TUNING_ROWS = 3000  # that choose how users borrow, and who stands for an unknown user
_MIXTURE_ROWS_A_USER = 20

Progress = Callable[[Iterable[Any]], Iterable[Any]]


class Learner(Protocol):
    """What a method needs to fit one more user."""

    @property
    def growth(self) -> float:
        """The share by which the rows grow before the population is fitted again."""

    @property
    def users_differ(self) -> bool:
        """Whether users have any parameters of their own."""

    def nobody(self, network: Network) -> Models:
        """Model 0."""

    def fit_users(self, network: Network, batch: Batch, sums: Array) -> Models:
        """The models of a batch's users, from its rows and each user's `Models.sums`."""


@saved_as("bn_population")
@dataclass(frozen=True)
class Population:
    """The network that a full fit learns from all users together. It stays fixed until the next.

    Attributes
    ----------
    coding : Coding
    network : Network
    learner : Hierarchy or PerUser
    collaboration : Blend, Posterior or None
        Finds a user's neighbours.
    imputer : Imputer
    """

    coding: Coding
    network: Network
    learner: Learner
    collaboration: Blend | Posterior | None
    imputer: Imputer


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
    constraints: Callable[[Training], Constraints]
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

    @property
    def n_users(self) -> int:
        """How many users the schema knows."""
        return self.schema.n_categories(self.layout.user) if self.layout.user >= 0 else 1


def _parts(batch: Batch, network: Network) -> list[Batch]:
    """The batch in pieces of whole users, without the rows of nobody."""
    return list(batch.named().split(min(_BATCH_ROWS, _BATCH_CELLS // network.width + 1)))


def with_own_models(
    population: Population,
    models: Models,
    batch: Batch,
    n_jobs: int | None,
    dropped: Rows | None = None,
    progress: Progress = iter,
) -> Models:
    """The models, where those of the batch's users are fitted to its rows and to their sums.

    The sums take the `dropped` rows in.
    """
    if dropped:
        batch = batch.with_dropped(population.coding.batch(dropped))
    network = population.network
    parts = _parts(batch, network) if population.learner.users_differ else []
    if not parts:
        return models
    tasks = [(network, part, models.sums[part.members]) for part in parts]
    members = np.concatenate([part.members for part in parts])
    pieces = []
    for piece in progress(run_tasks(population.learner.fit_users, tasks, n_jobs)):
        pieces.append(piece)
        share = sum(piece.n_models for piece in pieces) / len(members)
        check_table(sum(piece.n_rows for piece in pieces), network.width, share)
    return models.with_models(members, Models.concatenate(pieces) if pieces[1:] else pieces[0])


def find_neighbours(
    population: Population, models: Models, batch: Batch, settings: Settings
) -> Models:
    """The models, with the neighbours of the batch's users."""
    collaboration = population.collaboration
    if collaboration is None:
        return models
    parts = _parts(batch, population.network)
    tasks = [(population.network, models, part, settings.prior_of(part.members)) for part in parts]
    results = list(run_tasks(collaboration.weigh, tasks, settings.n_jobs))
    for part, (neighbours, weights) in zip(parts, results, strict=True):
        models = models.with_neighbours(part.members, neighbours, weights)
    return models


def blank_models(population: Population, n_users: int) -> Models:
    """Nobody's model, and a copy of it for each user."""
    return population.learner.nobody(population.network).take(np.zeros(n_users + 1, int))


def choose_pool(batch: Batch, size: int, settings: Settings, rng: np.random.Generator) -> Pool:
    """The users with most rows times prior weight."""
    prior = settings.prior_of(batch.members)
    if not prior.any():
        raise ValueError("user_prior gives no weight to any user in X.")
    ranking = np.lexsort((rng.random(len(prior)), -batch.totals * prior))
    chosen = np.sort(ranking[: min(size, np.count_nonzero(prior))])
    return Pool(batch.members[chosen], prior[chosen])


def with_mixture(
    network: Network,
    models: Models,
    candidates: Array,
    batch: Batch,
    settings: Settings,
    rng: np.random.Generator,
) -> Models:
    """The models, where nobody's is a mixture of some candidates."""
    sample = batch.sample(TUNING_ROWS // 2, _MIXTURE_ROWS_A_USER, rng)
    row_weights = sample.weights * settings.prior_of(sample.users)
    if not row_weights.any():
        row_weights = sample.weights
    mixture = population_mixture(network, models, candidates, sample, row_weights)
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
    is_common = (counts[commonest] >= _LEAST_CLASS_ROWS) | (np.arange(most) < FEWEST_STATES)
    own = np.union1d(commonest[is_common], np.array(named, int))
    outcomes = np.full(shape[0], len(own))
    outcomes[own] = np.arange(len(own))
    return outcomes


def fit_coding(training: Training, settings: Settings, targets: list[int], most: int) -> Coding:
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
