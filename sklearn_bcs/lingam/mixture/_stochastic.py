"""Stochastic EM for a mixture of ICA models (Celeux and Diebolt 1985).

Where classes overlap, plain EM stops early: a class's sparse graph and its detailed densities
both hold on to the rows that it has. Here a class may mix its sources freely, a source has one of
a few smooth shapes, and each row joins a class by lot. That drifts to far better optima.
"""

import numpy as np

from ..._core import Array
from ._gaussian import whiten
from ._sources import Sources, Sweep, first_sources, improve

_MOMENTUM = 0.75  # EM creeps where classes overlap, so each step repeats this much of the last
_SETTLING_STEPS = 4  # first steps, which are long, and so get no momentum
_ICA_STEPS = 10
_DRIFTING_STEPS = 50
_AVERAGED_STEPS = 10
_REAL_GAIN = 8.0  # nats; the chains' own noise is about half of this


def _fit_sources(sweep: Sweep, starts: Array) -> Sources:
    """ICA within classes that are held as they are."""
    model = first_sources(sweep.points, starts)
    held = np.log(starts + np.float32(1e-9))
    for _ in range(_ICA_STEPS):
        model = improve(model, sweep.run(model, held))
    return model


def _drift(sweep: Sweep, model: Sources) -> tuple[Sources, Array, Array]:
    """One round: the last models; and memberships and log-likelihoods, averaged at its end."""
    earlier = model.unmixing
    for step in range(_DRIFTING_STEPS):
        last_move = model.unmixing - earlier
        earlier = model.unmixing
        model = improve(model, sweep.run(model))
        if step >= _SETTLING_STEPS:
            model.unmixing[:] += _MOMENTUM * last_move
    sums = []
    for _ in range(_AVERAGED_STEPS):
        sums.append(sweep.run(model))
        model = improve(model, sums[-1])
    memberships = np.mean([each.memberships for each in sums], axis=0)
    return model, memberships, np.mean([each.likelihoods for each in sums], axis=0)


def _fresh_sources(
    points: Array, n_chains: int, n_classes: int, rng: np.random.Generator
) -> Sources:
    """Classes that each cover all the rows, with sources in random directions."""
    p = len(points)
    whole = first_sources(points, np.ones((1, 1, points.shape[1]), np.float32))
    rotations = np.linalg.qr(rng.normal(size=(n_chains, n_classes, p, p)))[0]
    shapes = np.tile(whole.shapes, (n_chains, n_classes, 1))
    return Sources(
        rotations @ whole.unmixing, shapes, np.full((n_chains, n_classes), 1 / n_classes)
    )


def _joined(first: Sources, second: Sources) -> Sources:
    return Sources(*map(np.concatenate, zip(first, second, strict=True)))


def _mutated(points: Array, model: Sources, rng: np.random.Generator) -> Sources:
    """With one class of each chain begun afresh."""
    n_chains, n_classes = model.shares.shape
    fresh = _fresh_sources(points, n_chains, n_classes, rng)
    chosen = (rng.integers(n_classes) + np.arange(n_chains)) % n_classes
    replaced = chosen[:, None] == np.arange(n_classes)
    return Sources(
        unmixing=np.where(replaced[..., None, None], fresh.unmixing, model.unmixing),
        shapes=np.where(replaced[..., None], fresh.shapes, model.shapes),
        shares=model.shares,
    )


def explore(columns: Array, known: list[Array], n_classes: int, n_chains: int, seed: int) -> Array:
    """The memberships of the best optimum that chains from `known` ones and fresh ones reach.

    Known memberships with a class too few get a fresh one. After each round the best chains go on,
    beside copies with a class begun afresh. More classes can be confused in more ways, so they get
    more rounds without a gain before the search ends.
    """
    rng = np.random.default_rng([seed, n_classes])
    points = np.ascontiguousarray(whiten(columns), np.float32)
    sweep = Sweep(points, n_classes, rng)
    model = _fresh_sources(points, max(n_chains, len(known)), n_classes, rng)
    padded = np.array([np.pad(each, [(0, n_classes - len(each)), (0, 0)]) for each in known])
    fitted = _fit_sources(sweep, padded)
    for chain, each in enumerate(known):
        model.unmixing[chain, : len(each)] = fitted.unmixing[chain, : len(each)]
        model.shapes[chain, : len(each)] = fitted.shapes[chain, : len(each)]
    level = -np.inf
    patience = n_classes - 1
    for _ in range(2 * n_classes):
        model, memberships, likelihoods = _drift(sweep, model)
        ranking = np.argsort(-likelihoods)
        best = likelihoods[ranking[0]]
        patience -= best < level + _REAL_GAIN
        if not patience:
            break
        level = max(level, best)
        leaders = Sources(*(each[ranking[: (n_chains + 1) // 2]] for each in model))
        copies = Sources(*(each[ranking[:1].repeat(n_chains // 2)] for each in model))
        model = _joined(leaders, _mutated(points, copies, rng))
    return np.asarray(memberships[ranking[0]])
