"""The steps of a fit that both methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..._core import Array, Constraints, run_tasks
from ..._tables import Schema
from .._fitted import Coding, Population, Targets
from ..hierarchical._alternatives import Declared, fit_alternatives
from ..hierarchical._hierarchy import Hierarchy, Progress
from ..per_user._networks import PerUser
from ._coding import Batch
from ._collaboration import (
    Pool,
    population_mixture,
)
from ._inference import Network
from ._rows import MOST_ROWS_OF_NOBODY, Rows
from ._terms import Models, check_table
from ._variables import Layout, fit_binning

FEWEST_STATES = 24  # classes of a large catalogue that have a state, however few their rows
_LEAST_CLASS_ROWS = 3.0  # that any further class needs for one
_ROWS_A_USER = 2048  # that are kept
_FEWEST_KEPT_ROWS = 16_384  # of all users together: where they are few, each keeps more
_BATCH_ROWS = 20_000  # of whole users, in one task
_BATCH_CELLS = 2**24
TUNING_ROWS = 3000  # that choose how users borrow, and who stands for an unknown user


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


def all_models(nobody: Models, own: Models, members: Array, n_users: int) -> Models:
    """Nobody's model and each user's. A user who is not among `members` gets a copy of nobody's."""
    models = Models.concatenate([nobody, own])
    if len(members) == n_users:
        return models
    places = np.zeros(n_users + 1, np.int64)
    places[members] = np.arange(1, len(members) + 1)
    return models.take(places)


def choose_pool(batch: Batch, size: int, settings: Settings, rng: np.random.Generator) -> Pool:
    """The users with most rows times prior weight."""
    prior = settings.prior_of(batch.members)
    if not prior.any():
        raise ValueError("user_prior gives no weight to any user in X.")
    ranking = np.lexsort((rng.random(len(prior)), -batch.totals * prior))
    chosen = np.sort(ranking[: min(size, np.count_nonzero(prior))])
    return Pool(batch.members[chosen], prior[chosen])


def with_mixture(
    network: Network, models: Models, candidates: Array, sample: Batch, settings: Settings
) -> Models:
    """The models, where nobody's is a mixture of some candidates."""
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


def rows_kept(layout: Layout, n_users: int) -> int:
    """How many rows each user keeps."""
    if layout.user < 0:
        return MOST_ROWS_OF_NOBODY
    return max(_ROWS_A_USER, _FEWEST_KEPT_ROWS // n_users)
