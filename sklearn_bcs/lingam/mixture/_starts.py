"""Where EM starts: splits along gaps, and random ones, improved with Gaussian classes."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from ..._core import Array
from ._gaussian import Products, gaussian_em, hard_log_likelihoods, products, whiten
from ._problem import Problem, continuous_columns, min_class_size, usual_rows

LEADING_STARTS = 2  # those from parallel classes and from the widest gap

_GAUSSIAN_STEPS = 15
_ROUGH_STEPS = 3  # enough to compare two cuts
_K_MEANS_STEPS = 8
_K_MEANS_EVERY = 3  # starts; the others are by lot, which suits classes that share their means
_CUTS_TRIED = 4  # and one more for each class that there is to cut
_MOST_VIEWS = 100  # whose cuts are scored in all the columns
_SMALLEST_SIDE = 0.02  # of a cut, as a share of the rows
_SAME_START = 0.9  # the correlation of the memberships in two starts that lead to one optimum


class Cut(NamedTuple):
    """A split of a class in two: the rows on one side, and the nats that normal sides gain.

    `gap` is their gain in the direction of the cut, with one spread. `likelihood` is their gain in
    all the columns, each side with its own covariance.
    """

    gap: float
    likelihood: float
    rows: Array


def _one_hot(labels: Array, n_classes: int) -> Array:
    return np.asarray(labels == np.arange(n_classes)[:, None], dtype=np.float32)


def _k_means(points: Array, n_classes: int, rng: np.random.Generator) -> Array:
    """Labels by k-means, from seeds drawn as in k-means++. `points` is (columns, rows)."""
    n = points.shape[1]
    distances = np.empty((n_classes, n))
    odds = np.ones(n)
    for k in range(n_classes):
        seed = points[:, rng.choice(n, p=odds / odds.sum())]
        distances[k] = ((points - seed[:, None]) ** 2).sum(axis=0)
        odds = distances[: k + 1].min(axis=0) + 1e-12
    labels = distances.argmin(axis=0)
    for _ in range(_K_MEANS_STEPS):
        members = _one_hot(labels, n_classes)
        centres = members @ points.T / np.maximum(members.sum(axis=1, keepdims=True), 1)
        labels = ((centres**2).sum(axis=1, keepdims=True) - 2 * centres @ points).argmin(axis=0)
    return np.asarray(labels)


def _by_lot(points: Array, n_classes: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.integers(n_classes, size=points.shape[1]))


def _views(points: Array) -> Array:
    """Directions in which a gap may show.

    The columns; what the other columns leave unexplained in each; the principal components; and
    the invariant coordinates of Tyler et al. (2009), which are extreme in kurtosis.
    """
    white = whiten(points)
    unexplained = np.linalg.pinv(points @ white.T).T @ white
    stretched = white * np.linalg.norm(white, axis=0)
    invariant = np.linalg.eigh(stretched @ stretched.T)[1].T @ white
    return np.vstack([points, unexplained, white, invariant])


def _best_sides(views: Array, least: int) -> tuple[Array, Array]:
    """For each view, the rows above its best cut, and what two normal sides gain there."""
    n = views.shape[1]
    views = views - views.mean(axis=1, keepdims=True)
    views /= views.std(axis=1, keepdims=True) + 1e-12
    ordered = np.sort(views, axis=1)
    below = np.arange(least, n - least + 1)
    share = below / n
    between = (ordered.cumsum(axis=1)[:, below - 1] / n) ** 2 / (share * (1 - share))
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    gains = n * (-np.log(np.maximum(1 - between, 1e-12)) / 2 - entropy)
    thresholds = ordered[np.arange(len(views)), below[gains.argmax(axis=1)] - 1]
    return views > thresholds[:, None], gains.max(axis=1)


def _cuts(columns: Array, every: Products, rows: Array) -> list[Cut]:
    """The best cut of some rows in each view."""
    least = max(min_class_size(len(columns)), int(_SMALLEST_SIDE * len(rows)))
    if len(rows) <= 2 * least:
        return []
    sides, gaps = _best_sides(_views(columns[:, rows]), least)
    chosen = np.argsort(-gaps.round(6), kind="stable")[:_MOST_VIEWS]
    uncut = np.zeros(len(rows), bool)
    marked = np.vstack([uncut, sides[chosen]])
    starts = np.stack([marked, ~marked], axis=1).astype(np.float64)
    whole, *scores = hard_log_likelihoods(every._replace(terms=every.terms[:, rows]), starts)
    return [
        Cut(gaps[view], score - whole, rows[sides[view]])
        for view, score in zip(chosen, scores, strict=True)
    ]


def _split_at_gaps(columns: Array, every: Products, fewer: Array) -> list[Array]:
    """Starts with one class more, from the cuts with the widest gaps and the likeliest in turn."""
    labels = fewer.argmax(axis=0)
    classes = (np.flatnonzero(labels == k) for k in range(len(fewer)))
    cuts = [cut for rows in classes for cut in _cuts(columns, every, rows)]
    by_gap = sorted(cuts, key=lambda cut: -round(cut.gap, 6))
    by_likelihood = sorted(cuts, key=lambda cut: -round(cut.likelihood, 3))
    starts: list[Array] = []
    for cut in chain.from_iterable(zip(by_gap, by_likelihood, strict=True)):
        start = np.vstack([fewer, np.zeros_like(fewer[0])])
        start[:, cut.rows] = 0
        start[-1, cut.rows] = 1
        if _is_new(start, starts):
            starts.append(start)
        if len(starts) == _CUTS_TRIED + len(fewer):
            break
    return starts


def _divide(columns: Array, rows: Products, n_classes: int) -> Array:
    """Memberships from cutting one class at a time."""
    memberships = np.ones((1, columns.shape[1]), np.float32)
    while len(memberships) < n_classes:
        starts = _split_at_gaps(columns, rows, memberships)
        if not starts:
            return np.full((n_classes, columns.shape[1]), 1 / n_classes, np.float32)
        untied = np.zeros(len(starts), bool)
        improved, scores = gaussian_em(rows, np.array(starts), untied, _ROUGH_STEPS)
        memberships = improved[scores.argmax()]
    return memberships


def _random_start(columns: Array, fewer: Array, number: int, seed: int) -> Array:
    """Label all the rows afresh or, at every other number, split one class of `fewer`."""
    n_classes = len(fewer) + 1
    rng = np.random.default_rng([seed, n_classes, number])
    labeller = _k_means if number % _K_MEANS_EVERY == 0 else _by_lot
    labels = fewer.argmax(axis=0)
    rows = np.flatnonzero(labels == number // 2 % len(fewer))
    if number % 2 == 0 or len(rows) < 2:
        return _one_hot(labeller(columns, n_classes, rng), n_classes)
    labels[rows[labeller(columns[:, rows], 2, rng) == 1]] = n_classes - 1
    return _one_hot(labels, n_classes)


def is_alike(first: Array, second: Array) -> bool:
    """Whether each class in two sets of memberships has its like in the other."""
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.outer((first * first).sum(axis=1), (second * second).sum(axis=1)))
    alike = first @ second.T / (lengths + 1e-12)
    return bool(min(alike.max(axis=0).min(), alike.max(axis=1).min()) >= _SAME_START)


def _is_new(start: Array, others: list[Array]) -> bool:
    return not any(is_alike(start, other) for other in others)


def widened(memberships: Array, usual: Array) -> Array:
    """The memberships of the usual rows, with none for the others."""
    whole = np.zeros((len(memberships), len(usual)), np.float32)
    whole[:, usual] = memberships
    return whole


def make_starts(
    problem: Problem, n_classes: int, fewer: Array | None, numbers: range, seed: int
) -> list[Array]:
    """Memberships to start from, no two alike. `fewer` is a solution with one class less.

    There is a random start for each of `numbers`, and at most as many are kept.
    The first is the likeliest with parallel classes: normal ones that differ in their means alone.
    """
    columns = continuous_columns(problem)
    usual = usual_rows(columns)
    columns = columns[:, usual]
    rows = products(columns)
    fewer = _divide(columns, rows, n_classes - 1) if fewer is None else fewer[:, usual]
    random = [_random_start(columns, fewer, number, seed) for number in numbers]
    gaps = _split_at_gaps(columns, rows, fewer)
    by_place = random[::_K_MEANS_EVERY]
    starts = np.array([*gaps, *by_place, *gaps, *random])
    tied = np.arange(len(starts)) < len(gaps) + len(by_place)
    improved, scores = gaussian_em(rows, starts, tied, _GAUSSIAN_STEPS)
    ranking = np.argsort(-scores.round(3), kind="stable")
    parallel = improved[ranking[tied[ranking]][0]]
    kept: list[Array] = []
    for start in (parallel, *improved[~tied][: min(len(gaps), 1)], *improved[ranking]):
        if len(kept) < len(numbers) and _is_new(start, kept):
            kept.append(start)
    return [widened(start, usual) for start in kept]
