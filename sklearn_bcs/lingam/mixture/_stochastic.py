"""Stochastic EM for a mixture of ICA models (Celeux and Diebolt 1985).

Where classes overlap, plain EM stops early: a class's sparse graph and its detailed densities
both hold on to the rows that it has. Here a class may mix its sources freely, a source has one of
a few smooth shapes, and each row joins a class by lot. That drifts to far better optima.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import LOG2_E, exp2_single
from ._gaussian import whiten

_BINS = 256
_BINS_A_DEVIATION = 16
_CENTRES = (np.arange(_BINS) + 0.5 - _BINS / 2) / _BINS_A_DEVIATION
_POWERS = (1, 1.4, 2, 4, 10)  # of exp(-|s|^power): from Laplace's shape to nearly flat
_SKEWS = (1, 2, 1 / 2, 8, 1 / 8)  # how many times as wide the right side is as the left
_OUTLIERS = 0.003  # the share of a shape that is spread over all the bins
_DAMPING = 0.7  # of Newton's step, since the lots make the gradient noisy
_LEAST_CURVATURE = 0.1  # two normal sources can be rotated freely, so their step needs a bound
_LONGEST_STEP = 0.3  # the most of one source that a step mixes into another
_EVEN_SHARE = 0.5  # how far the shares are pulled toward equal ones, so that no class dies early
_MOMENTUM = 0.75  # EM creeps where classes overlap, so each step repeats this much of the last
_SETTLING_STEPS = 4  # first steps, which are long, and so get no momentum
_DRIFTING_STEPS = 50
_AVERAGED_STEPS = 10
_REAL_GAIN = 8.0  # nats; the chains' own noise is about half of this


class Shapes(NamedTuple):
    """Densities of mean 0 and variance 1, as (shapes, bins), and their scores -f'/f."""

    log_densities: Array
    scores: Array


class Sources(NamedTuple):
    """Each class's model, indexed [chain, class]."""

    unmixing: Array  # (p, p + 1): the sources are unmixing @ [x, 1]
    shapes: Array  # (p,)
    shares: Array


class Sums(NamedTuple):
    """What a pass over the rows gives, for each chain."""

    memberships: Array
    likelihoods: Array
    counts: Array  # [class, source]: a histogram
    pulls: Array  # [class, i, j]: the sum of score(source i) * source j


@cache
def _shapes() -> Shapes:
    fine = np.linspace(-20, 20, 2001)
    densities = []
    for power in _POWERS:
        for skew in _SKEWS:
            rates = np.where(fine < 0, max(skew, 1), max(1 / skew, 1))
            heights = np.exp(-(np.abs(fine * rates) ** power))
            mean = np.average(fine, weights=heights)
            deviation = np.sqrt(np.average((fine - mean) ** 2, weights=heights))
            density = np.interp(mean + deviation * _CENTRES, fine, heights)
            densities.append(density / density.sum())
    tails = 1 / (1 + _CENTRES**2)
    logs = np.log((1 - _OUTLIERS) * np.array(densities) + _OUTLIERS * tails / tails.sum())
    scores = -np.gradient(logs, axis=1) * _BINS_A_DEVIATION
    return Shapes(logs.astype(np.float32), scores.astype(np.float32))


@kernel(reorder=True, allocates=False)
def _log_densities(
    points: Array, unmixing: Array, tables: Array, sources: Array, bins: Array, out: Array
) -> None:
    """Fill in the `sources` and their `bins`, and add their log densities to `out`."""
    n_classes, p, n = sources.shape
    for k in range(n_classes):
        total = out[k]
        for i in range(p):
            source = sources[k, i]
            place = bins[k, i]
            table = tables[k, i]
            for r in range(n):
                source[r] = unmixing[k, i, p]
            for j in range(p):
                weight = unmixing[k, i, j]
                column = points[j]
                for r in range(n):
                    source[r] += weight * column[r]
            for r in range(n):
                position = source[r] * np.float32(_BINS_A_DEVIATION) + np.float32(_BINS / 2)
                place[r] = np.int32(min(max(position, np.float32(0)), np.float32(_BINS - 1)))
            for r in range(n):
                total[r] += table[place[r]]


@kernel(reorder=True, allocates=False)
def _draw_classes(odds: Array, lots: Array, largest: Array, total: Array, labels: Array) -> None:
    """Turn log `odds` into memberships, and give each row the class that its lot falls in."""
    n_classes, n = odds.shape
    for r in range(n):
        largest[r] = odds[0, r]
        total[r] = 0
        labels[r] = 0
    for k in range(1, n_classes):
        row = odds[k]
        for r in range(n):
            largest[r] = max(largest[r], row[r])
    for k in range(n_classes):
        row = odds[k]
        for r in range(n):
            row[r] = exp2_single((row[r] - largest[r]) * np.float32(LOG2_E))
            total[r] += row[r]
    for k in range(n_classes):
        row = odds[k]
        for r in range(n):
            row[r] /= total[r]
            lots[r] -= row[r]
            labels[r] += (lots[r] > 0) & (k < n_classes - 1)


@kernel(reorder=True, allocates=False)
def _count(
    sources: Array,
    bins: Array,
    labels: Array,
    scores: Array,
    counts: Array,
    pulls: Array,
    rows: Array,
    own: Array,
) -> None:
    """Add each row to its class's histograms, and to its sums of score(source i) * source j.

    `rows` (n) and `own` (2, p, n) are room for one class's rows, and their sources and scores.
    """
    n_classes, p, n = sources.shape
    for k in range(n_classes):
        size = 0
        for r in range(n):
            rows[size] = r
            size += labels[r] == k
        for i in range(p):
            for m in range(size):
                place = bins[k, i, rows[m]]
                counts[k, i, place] += 1
                own[0, i, m] = sources[k, i, rows[m]]
                own[1, i, m] = scores[k, i, place]
        for i in range(p):
            for j in range(p):
                total = np.float32(0)
                for m in range(size):
                    total += own[1, i, m] * own[0, j, m]
                pulls[k, i, j] = total


def first_sources(points: Array, starts: Array) -> Sources:
    """Classes with the moments of the memberships (chains, classes, rows), and normal sources."""
    p = len(points)
    sizes = starts.sum(axis=-1) + 1e-6
    means = starts @ points.T / sizes[..., None]
    squares = (starts[..., None, :] * points) @ points.T / sizes[..., None, None]
    variances, axes = np.linalg.eigh(squares - means[..., None] * means[..., None, :])
    whitening = (axes / np.sqrt(np.maximum(variances, 1e-6))[..., None, :]) @ axes.swapaxes(-1, -2)
    unmixing = np.concatenate([whitening, -whitening @ means[..., None]], axis=-1)
    normal = np.full((*sizes.shape, p), _POWERS.index(2) * len(_SKEWS))
    return Sources(unmixing.astype(np.float64), normal, sizes / sizes.sum(axis=1, keepdims=True))


def improve(model: Sources, sums: Sums) -> Sources:
    """Choose each source's shape, standardise it, and take a quasi-Newton step on the mixing."""
    shapes = _shapes()
    p = model.shapes.shape[-1]
    counts = sums.counts
    # One more row with the moments that the class has keeps an empty class as it is.
    sizes = counts.sum(axis=-1) + 1
    means = counts @ _CENTRES.astype(np.float32) / sizes
    deviations = np.sqrt((counts @ (_CENTRES**2).astype(np.float32) + 1) / sizes - means**2)
    scores = shapes.scores[model.shapes]
    weighted = counts * scores
    information = np.maximum((weighted * scores).sum(axis=-1) / sizes, 1)[..., None]
    centred_pulls = sums.pulls - weighted.sum(axis=-1)[..., None] * means[..., None, :]
    gradient = centred_pulls / sizes[..., None]
    # Each pair of sources has its own two-by-two Newton system, as in Picard (Ablin et al. 2018).
    own = information + _LEAST_CURVATURE
    other = own.swapaxes(-1, -2)
    step = (gradient.swapaxes(-1, -2) - other * gradient) / (own * other - 1)
    step = np.clip(_DAMPING * step, -_LONGEST_STEP, _LONGEST_STEP)
    step[..., np.arange(p), np.arange(p)] = 1
    unmixing = model.unmixing.copy()
    unmixing[..., p] -= means
    shares = sizes[..., 0] / sizes[..., 0].sum(axis=1, keepdims=True)
    return Sources(
        unmixing=step @ (unmixing / deviations[..., None]),
        shapes=(counts @ shapes.log_densities.T).argmax(axis=-1),
        shares=(1 - _EVEN_SHARE) * shares + _EVEN_SHARE / shares.shape[1],
    )


class Sweep:
    """One pass over the rows for every chain: the E step, the lots, and the M step's sums."""

    def __init__(self, points: Array, n_classes: int, rng: np.random.Generator) -> None:
        p, n = points.shape
        self.points = points
        self.rng = rng
        self.sources = np.empty((n_classes, p, n), np.float32)
        self.bins = np.empty((n_classes, p, n), np.uint32)
        self.labels = np.empty(n, np.uint32)
        self.room = np.empty(n, np.uint32), np.empty((2, p, n), np.float32)

    def run(self, model: Sources) -> Sums:
        """The sums of every chain."""
        shapes = _shapes()
        n_chains, n_classes, p = model.shapes.shape
        n = len(self.labels)
        offsets = np.log(model.shares) + np.linalg.slogdet(model.unmixing[..., :p])[1]
        unmixing = model.unmixing.astype(np.float32)
        tables = shapes.log_densities[model.shapes]
        scores = shapes.scores[model.shapes]
        odds = np.empty((n_chains, n_classes, n), np.float32)
        odds[:] = offsets[..., None]
        largest, total = np.empty((2, n_chains, n), np.float32)
        counts = np.zeros((n_chains, n_classes, p, _BINS), np.float32)
        pulls = np.zeros((n_chains, n_classes, p, p), np.float32)
        lots = self.rng.random(n, np.float32)
        for c in range(n_chains):
            _log_densities(self.points, unmixing[c], tables[c], self.sources, self.bins, odds[c])
            _draw_classes(odds[c], lots.copy(), largest[c], total[c], self.labels)
            _count(self.sources, self.bins, self.labels, scores[c], counts[c], pulls[c], *self.room)
        likelihoods = (largest + np.log(total)).sum(axis=1, dtype=np.float64)
        return Sums(odds, likelihoods, counts, pulls)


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
    fitted = first_sources(points, padded)
    for chain, each in enumerate(known):
        model.unmixing[chain, : len(each)] = fitted.unmixing[chain, : len(each)]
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
        pairs = zip(leaders, _mutated(points, copies, rng), strict=True)
        model = Sources(*map(np.concatenate, pairs))
    return np.asarray(memberships[ranking[0]])
