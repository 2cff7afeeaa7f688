"""The posterior over users (Hirayama et al. 2008): whose models explain a user's rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._core import Array, ranges, saved_as
from ._coding import Batch
from ._inference import Network
from ._terms import Models

_CELLS_AT_ONCE = 2**21
_POPULATION_MODELS = 16  # that stand for an unknown user
_IMPOSSIBLE = -1e300  # a log-probability that differences leave finite
_NEGLIGIBLE = 1e-8
_LEAST_WEIGHT = 0.01  # in a blend: a lighter neighbour would cost as much time, for nothing
_LEAST_GAIN = 2.0  # nats on the held-out rows; the best of the blends gains about that by chance
# The blends that are tried. Shrunken models differ less than their users do, hence the sharpness.
_SHARES = (0.15, 0.3, 0.5, 0.75, 0.95)
_SHARPNESSES = (1.0, 2.0, 4.0)
_HALVING_ROWS = 8.0  # of a user, at which the neighbours have half their share


@saved_as("bn_pool")
@dataclass(frozen=True)
class Pool:
    """The models that may be neighbours, and their prior weights."""

    models: Array
    prior: Array

    def log_prior(self, users: Array) -> Array:
        """The log prior as each user sees it: nobody is their own neighbour."""
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(self.prior * (users[:, None] != self.models)), _IMPOSSIBLE)

    def log_likelihoods(self, network: Network, models: Models, batch: Batch) -> Array:
        """Σ log p_u(t | x) over each user's rows, as (users, pool)."""
        distinct, places = _distinct_rows(batch)
        counts = sparse.csr_array((batch.weights, places, batch.bounds))  # users by distinct rows
        step = _CELLS_AT_ONCE // (len(self.models) + network.width) + 1
        totals = np.zeros((len(batch.members), len(self.models)))
        for start in range(0, len(distinct), step):
            rows = slice(start, start + step)
            found = network.likelihoods(models, distinct.take(rows), self.models[None])
            totals += (counts if step >= len(distinct) else counts[:, rows]) @ np.log(found)
        return totals

    def with_users(self, users: Array) -> Array:
        """For each user, their own model and then the pool's."""
        return np.column_stack([users, np.tile(self.models, (len(users), 1))])


def _distinct_rows(batch: Batch) -> tuple[Batch, Array]:
    """The rows without repeats, where they are quick to tell apart, and each row's place."""
    sizes = batch.states.max(axis=0) + 1.0
    fits_a_float = np.log2(sizes).sum() <= np.finfo(float).nmant
    if not fits_a_float or batch.attributes.size or batch.unavailable.size:
        return batch, np.arange(len(batch))
    keys = batch.states @ (np.cumprod(sizes) / sizes)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return batch.take(firsts), places


def heaviest(candidates: Array, weights: Array, n_slots: int) -> tuple[Array, Array]:
    """Each row's `n_slots` largest weights, in order, without the negligible."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :n_slots]
    kept = np.take_along_axis(weights, order, axis=1).astype(np.float32)
    kept *= kept > _NEGLIGIBLE
    neighbours = np.take_along_axis(candidates, order, axis=1) * (kept > 0)
    return neighbours.astype(np.int32), kept / kept.sum(axis=1, keepdims=True)


@saved_as("bn_posterior")
@dataclass(frozen=True)
class Posterior:
    """The paper's weights: a user's own model competes with the pool's, by Bayes' rule."""

    pool: Pool
    n_slots: int

    def weigh(
        self, network: Network, models: Models, batch: Batch, prior: Array
    ) -> tuple[Array, Array]:
        """The neighbours and weights of a batch's users, whose own prior weights are `prior`."""
        users = batch.members
        others = self.pool.log_prior(users) + self.pool.log_likelihoods(network, models, batch)
        rows = np.log(network.likelihoods(models, batch, batch.users[:, None])[:, 0])
        own = np.add.reduceat(batch.weights * rows, batch.bounds[:-1])
        # A user without prior weight still comes before the impossible.
        own = np.where(prior > 0, own + np.log(np.maximum(prior, 1e-300)), _IMPOSSIBLE / 10)
        weights = softmax(np.column_stack([own, others]), axis=1)
        return heaviest(self.pool.with_users(users), weights, self.n_slots)


@saved_as("bn_blend")
@dataclass(frozen=True)
class Blend:
    """A user's own model, with a share for the pool's posterior that fades as their rows grow.

    A model that was fitted to the user's rows would win any fair contest on those rows.

    Attributes
    ----------
    pool : Pool
    n_slots : int
    most : float
        The share of a user with hardly any rows.
    halving_rows : float
        Where the share is half of that.
    sharpness : float
        The power that the likelihood is raised to.
    """

    pool: Pool
    n_slots: int
    most: float
    halving_rows: float
    sharpness: float

    def share(self, n_rows: Array) -> Array:
        """How much of the prediction comes from neighbours."""
        return self.most / (1 + (n_rows / self.halving_rows) ** 4)

    def weigh(
        self, network: Network, models: Models, batch: Batch, prior: Array
    ) -> tuple[Array, Array]:
        """The neighbours and weights of a batch's users."""
        users = batch.members
        shares = self.share(batch.totals + models.sums[users, :1].sum(axis=1))
        weights = np.zeros((len(users), 1 + len(self.pool.models)))
        borrows = shares >= _LEAST_WEIGHT
        if borrows.any():
            rows = batch.take(np.flatnonzero(np.repeat(borrows, np.diff(batch.bounds))))
            evidence = self.pool.log_likelihoods(network, models, rows)
            others = self.pool.log_prior(users[borrows]) + self.sharpness * evidence
            last = np.sort(others, axis=1)[:, -min(self.n_slots - 1, others.shape[1])]
            others[others < last[:, None]] = _IMPOSSIBLE
            shares = shares[borrows] * (others.max(axis=1) > _IMPOSSIBLE)
            weights[borrows, 1:] = shares[:, None] * softmax(others, axis=1)
            weights[weights < _LEAST_WEIGHT] = 0
        weights[:, 0] = 1 - weights.sum(axis=1)
        n_slots = min(self.n_slots, int(np.count_nonzero(weights, axis=1).max()))
        return heaviest(self.pool.with_users(users), weights, n_slots)


def hold_out(sample: Batch, rng: np.random.Generator) -> tuple[Batch, Batch]:
    """Split the rows of each user who has several; the first part is often only a few."""
    counts = np.diff(sample.bounds)
    rank = np.empty(len(sample), int)
    rank[np.lexsort((rng.random(len(rank)), sample.users))] = ranges(0 * counts, counts)
    n_seen = (counts ** rng.uniform(0.3, 1, len(counts))).astype(int)
    is_seen = rank < np.repeat(n_seen, counts)
    has_several = np.repeat(counts > 1, counts)
    return sample.take(is_seen & has_several), sample.take(~is_seen & has_several)


def fit_blend(
    pool: Pool,
    n_slots: int,
    network: Network,
    models: Models,
    partial: Models,
    seen: Batch,
    held: Batch,
) -> Blend | None:
    """The blend that suits held-out rows, if any helps. `partial` has users fitted on `seen`."""
    user = np.repeat(np.arange(len(seen.members)), np.diff(held.bounds))
    own = network.likelihoods(partial, held, user[:, None])
    ratios = network.likelihoods(models, held, pool.models[None]) / own
    evidence = pool.log_likelihoods(network, models, seen)
    n_seen = seen.totals[user]
    best = None
    best_gain = _LEAST_GAIN
    for sharpness in _SHARPNESSES:
        posterior = softmax(pool.log_prior(seen.members) + sharpness * evidence, axis=1)
        borrowed = np.einsum("ru,ru->r", posterior[user], ratios)
        for most in _SHARES:
            trial = Blend(pool, n_slots, most, _HALVING_ROWS, sharpness)
            gain = held.weights @ np.log1p(trial.share(n_seen) * (borrowed - 1))
            if gain > best_gain:
                best = trial
                best_gain = gain
    return best


def population_mixture(
    network: Network, models: Models, candidates: Array, sample: Batch, row_weights: Array
) -> tuple[Array, Array]:
    """A few of the candidates, whose mean predicts the rows of an unknown user best."""
    probabilities = network.likelihoods(models, sample, candidates[None]) + 1e-12
    shares = row_weights / row_weights.sum()
    weights = np.zeros(len(candidates))
    weights[np.argmax(shares @ np.log(probabilities))] = 1
    for _ in range(_POPULATION_MODELS - 1):
        # Add the model that the mixture lacks most, then fit the proportions by EM.
        weights[np.argmax((shares / (probabilities @ weights)) @ probabilities)] += 0.1
        is_chosen = weights > 0
        chosen = probabilities[:, is_chosen]
        proportions = weights[is_chosen]
        for _ in range(8):
            proportions *= (shares / (chosen @ proportions)) @ chosen
        weights[is_chosen] = proportions
    return heaviest(candidates[None], weights[None], _POPULATION_MODELS)
