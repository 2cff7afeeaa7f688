"""The posterior over users (Hirayama et al. 2008): whose models explain a user's rows."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .._base import Array
from ._model import Model, likelihoods, shared_logits
from ._records import Batch

_CELLS_AT_ONCE = 2**21


class Lending(NamedTuple):
    """How a user's weights are found."""

    pool: Array  # the users who lend
    pool_prior: Array
    targets: list[int]  # their variables, in the order of the joint classes
    n_classes: list[int]
    # A user with n rows borrows a share `most × half / (half + n)`, from the others' posterior
    # raised to `sharpness`. With `half` at 0, the user's own model simply joins the posterior.
    most: float = 0.0
    half: float = 0.0
    sharpness: float = 1.0


def _row_likelihoods(model: Model, lending: Lending, batch: Batch, lenders: Array) -> Array:
    joint = np.ravel_multi_index(tuple(batch.states[:, lending.targets].T - 1), lending.n_classes)
    return np.asarray(
        likelihoods(model, batch.states, joint, lenders, shared_logits(model, batch.states))
    )


def _log_likelihoods(model: Model, lending: Lending, batch: Batch, own: bool) -> Array:
    """Σ log p_u(t | x) over each user's rows, under the user's own model or the pool's."""
    bounds, step = batch.bounds(), _CELLS_AT_ONCE // (len(lending.pool) + model.table.shape[1]) + 1
    totals = np.zeros((len(bounds) - 1, 1 if own else len(lending.pool)))
    for start in range(0, len(batch.users), step):
        part = batch.take(slice(start, start + step))
        lenders = part.users[:, None] if own else lending.pool[None]
        logs, starts = (
            np.log(_row_likelihoods(model, lending, part, np.array(lenders))),
            part.bounds()[:-1],
        )
        first = np.searchsorted(bounds, start, side="right") - 1
        totals[first : first + len(starts)] += np.add.reduceat(logs, starts)
    return totals


def _log_prior(lending: Lending, users: Array) -> Array:
    """The pool's log prior as each user sees it: nobody lends to itself."""
    with np.errstate(divide="ignore"):
        return np.log(lending.pool_prior * (users[:, None] != lending.pool))


def heaviest(candidates: Array, weights: Array, n_slots: int) -> tuple[Array, Array]:
    """Each row's `n_slots` largest weights, in order, without the negligible."""
    lenders, kept = (
        np.zeros((len(weights), n_slots), np.int32),
        np.zeros((len(weights), n_slots), "f"),
    )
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
        share = (
            lending.most
            * lending.half
            / (lending.half + np.diff(bounds))
            * (others.max(axis=1) > -1e300)
        )
        weights[:, 1:] = share[:, None] * softmax(others, axis=1)
    weights[:, 0] = 1 - weights.sum(axis=1)
    return heaviest(candidates, weights, n_slots)


def fit_blend(
    model: Model, lending: Lending, sample: Batch, left_out: Array, counts: Array
) -> Lending:
    """Choose how much users borrow, by predicting each row from the rest of its user's.

    `left_out` is each row's probability under its user's own model, fitted without it, and
    `counts` is the number of that user's rows.
    """
    probabilities = _row_likelihoods(model, lending, sample, lending.pool[None].copy())
    logs, bounds = np.log(probabilities), sample.bounds()
    rest = np.repeat(np.add.reduceat(logs, bounds[:-1]), np.diff(bounds), axis=0) - logs
    prior, best = np.maximum(_log_prior(lending, sample.users), -1e300), (0.0, 0.0, 1.0, 1.0)
    for sharpness in (1.0, 0.5):
        borrowed = np.einsum("ru,ru->r", softmax(prior + sharpness * rest, axis=1), probabilities)
        for most, half in product((0.15, 0.3, 0.5, 0.75, 0.95), (2.0, 6.0, 20.0, 60.0)):
            share = most * half / (half + counts - 1)
            gain = np.log1p(share * (borrowed / left_out - 1)).sum()
            best = max(best, (float(gain), most, half, sharpness))
    return lending._replace(most=best[1], half=best[2], sharpness=best[3])


def population_mixture(
    model: Model, lending: Lending, sample: Batch, row_weights: Array
) -> tuple[Array, Array]:
    """A few models whose mean predicts the rows of an unknown user best."""
    candidates = np.append(np.int32(0), lending.pool) if len(model.shared) else lending.pool
    probabilities = _row_likelihoods(model, lending, sample, candidates[None].copy()) + 1e-12
    weights, share = np.ones(len(candidates)), row_weights / row_weights.sum()
    for step in range(40):  # EM for the proportions; halfway, those that do not fit are dropped
        weights *= (share / (probabilities @ weights)) @ probabilities
        if step == 20:
            weights[np.argsort(-weights, kind="stable")[model.lenders.shape[1] :]] = 0
    return heaviest(candidates[None], weights[None], model.lenders.shape[1])
