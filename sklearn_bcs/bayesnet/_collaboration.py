"""The posterior over users (Hirayama et al. 2008): whose models explain a user's rows."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.utils import gen_batches

from .._core import Array, ranges
from ._model import Model, likelihoods, shared_logits
from ._records import Batch

_CELLS_AT_ONCE = 2**21
_POPULATION_MODELS = 16
_LEAST_LOAN = 1e-3  # hierarchical: a lighter lender would cost as much time, for nothing


class Lending(NamedTuple):
    """How a user's weights are found."""

    pool: Array  # the users who lend
    pool_prior: Array
    targets: list[int]  # their variables, in the order of the joint classes
    n_classes: list[int]
    # A user borrows a `_share` from the others' posterior, raised to `sharpness`. With `half`
    # at 0 the user's own model simply joins the posterior, as in the paper.
    most: float = 0.0
    half: float = 0.0
    sharpness: float = 1.0


def _share(most: float, half: float, n_rows: Array) -> Array:
    """How much a user borrows: up to `most`, half of that at `half` rows, and soon nothing."""
    return most / (1 + (n_rows / half) ** 4)


def _row_likelihoods(model: Model, lending: Lending, states: Array, lenders: Array) -> Array:
    joint = np.ravel_multi_index(tuple(states[:, lending.targets].T - 1), lending.n_classes)
    return np.asarray(
        likelihoods(model, states, joint, np.array(lenders), shared_logits(model, states))
    )


def _distinct_rows(states: Array) -> tuple[Array, Array]:
    """The rows without repeats, where they are quick to tell apart, and each row's place."""
    sizes = states.max(axis=0) + 1.0
    if np.log2(sizes).sum() > 52:
        return states, np.arange(len(states))
    _, first, places = np.unique(
        states @ (np.cumprod(sizes) / sizes), return_index=True, return_inverse=True
    )
    return states[first], places


def _log_likelihoods(model: Model, lending: Lending, batch: Batch, own: bool) -> Array:
    """Σ log p_u(t | x) over each user's rows, under the user's own model or the pool's."""
    bounds = batch.bounds()
    states, places = _distinct_rows(np.column_stack([batch.states, batch.users * own]))
    counts = sparse.csr_array((np.ones(len(places)), places, bounds)).tocsc()  # users by rows
    totals, step = 0, _CELLS_AT_ONCE // (len(lending.pool) + model.table.shape[1]) + 1
    for rows in gen_batches(len(states), step):
        lenders = states[rows, -1:] if own else lending.pool[None]
        totals += counts[:, rows] @ np.log(_row_likelihoods(model, lending, states[rows], lenders))
    return np.asarray(totals)


def _log_prior(lending: Lending, users: Array) -> Array:
    """The pool's log prior as each user sees it: nobody lends to itself."""
    with np.errstate(divide="ignore"):
        return np.log(lending.pool_prior * (users[:, None] != lending.pool))


def heaviest(candidates: Array, weights: Array, n_slots: int) -> tuple[Array, Array]:
    """Each row's `n_slots` largest weights, in order, without the negligible."""
    lenders = np.zeros((len(weights), n_slots), np.int32)
    kept = np.zeros((len(weights), n_slots), "f")
    order = np.argsort(-weights, axis=1, kind="stable")[:, :n_slots]
    lenders[:, : order.shape[1]] = np.take_along_axis(candidates, order, axis=1)
    kept[:, : order.shape[1]] = np.take_along_axis(weights, order, axis=1)
    kept *= kept > 1e-8
    return lenders, kept / kept.sum(axis=1, keepdims=True)


def posterior_over_users(
    model: Model, lending: Lending, batch: Batch, prior: Array
) -> tuple[Array, Array]:
    """The lenders and weights of a batch's users, whose own prior weights are `prior`."""
    bounds, n_slots = batch.bounds(), model.lenders.shape[1]
    users = batch.users[bounds[:-1]]
    candidates = np.column_stack([users, np.tile(lending.pool, (len(users), 1))])
    weights = np.zeros(candidates.shape)
    if lending.half == 0 or lending.most > 0:
        others = _log_prior(lending, users) + lending.sharpness * _log_likelihoods(
            model, lending, batch, False
        )
        others = np.maximum(others, -1e300)
        if lending.half == 0:
            own = np.log(np.maximum(prior, 1e-300))[:, None] + _log_likelihoods(
                model, lending, batch, True
            )
            own[prior == 0] = -1e299
            return heaviest(candidates, softmax(np.hstack([own, others]), axis=1), n_slots)
        others[
            others < np.sort(others, axis=1)[:, -min(n_slots - 1, others.shape[1]), None]
        ] = -1e300
        share = _share(lending.most, lending.half, np.diff(bounds)) * (others.max(axis=1) > -1e300)
        weights[:, 1:] = share[:, None] * softmax(others, axis=1)
        weights[weights < _LEAST_LOAN] = 0
    weights[:, 0] = 1 - weights.sum(axis=1)
    return heaviest(candidates, weights, n_slots)


def hold_out(sample: Batch, rng: np.random.Generator) -> tuple[Batch, Batch]:
    """Split the rows of each user who has several; the first part is often only a few."""
    counts = np.diff(sample.bounds())
    rank = np.empty(len(sample.users), int)
    rank[np.lexsort((rng.random(len(rank)), sample.users))] = ranges(0 * counts, counts)
    seen = rank < np.repeat((counts ** rng.uniform(0.3, 1, len(counts))).astype(int), counts)
    several = np.repeat(counts > 1, counts)
    return sample.take(seen & several), sample.take(~seen & several)


def fit_blend(model: Model, lending: Lending, partial: Model, seen: Batch, held: Batch) -> Lending:
    """Choose how much users borrow, on held-out rows. `partial` has them fitted on `seen`."""
    bounds = seen.bounds()
    user = np.repeat(np.arange(len(bounds) - 1), np.diff(held.bounds()))
    own = _row_likelihoods(partial, lending, held.states, held.users[:, None])[:, 0]
    ratios = _row_likelihoods(model, lending, held.states, lending.pool[None]) / own[:, None]
    prior = np.maximum(_log_prior(lending, seen.users[bounds[:-1]]), -1e300)
    evidence, best = _log_likelihoods(model, lending, seen, own=False), (0.0, 0.0, 1.0, 1.0)
    for sharpness in (1.0, 2.0, 4.0):  # shrunken models differ less than their users do
        borrowed = np.einsum(
            "ru,ru->r", softmax(prior + sharpness * evidence, axis=1)[user], ratios
        )
        for most, half in product((0.15, 0.3, 0.5, 0.75, 0.95), (4.0, 8.0)):
            share = _share(most, half, np.diff(bounds)[user])
            best = max(best, (float(np.log1p(share * (borrowed - 1)).sum()), most, half, sharpness))
    return lending._replace(most=best[1], half=best[2], sharpness=best[3])


def population_mixture(
    model: Model, lending: Lending, sample: Batch, row_weights: Array
) -> tuple[Array, Array]:
    """A few models whose mean predicts the rows of an unknown user best."""
    candidates = np.append(np.int32(0), lending.pool) if len(model.shared) else lending.pool
    probabilities = _row_likelihoods(model, lending, sample.states, candidates[None]) + 1e-12
    weights, share = np.zeros(len(candidates)), row_weights / row_weights.sum()
    weights[np.argmax(share @ np.log(probabilities))] = 1
    for _ in range(min(model.lenders.shape[1], _POPULATION_MODELS) - 1):
        # Add the model that the mixture lacks most, then fit the proportions by EM.
        weights[np.argmax((share / (probabilities @ weights)) @ probabilities)] += 0.1
        chosen = probabilities[:, weights > 0]
        for _ in range(8):
            weights[weights > 0] *= (share / (chosen @ weights[weights > 0])) @ chosen
    return heaviest(candidates[None], weights[None], model.lenders.shape[1])
