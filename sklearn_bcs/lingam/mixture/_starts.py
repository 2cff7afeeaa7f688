"""Where EM starts: splits along gaps, and random ones, improved with Gaussian classes."""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from ._gaussian import Products, gaussian_em, products, whiten
from ._problem import Problem, continuous_columns, min_class_size, usual_rows

LEADING_STARTS = 2  # those from parallel classes and from the widest gap

_GAUSSIAN_STEPS = 15
_ROUGH_STEPS = 3  # enough to compare two cuts
_K_MEANS_STEPS = 8
_CUTS_TRIED = 4
_MARKS_TRIED = 2
_SAME_START = 0.9  # the similarity of two starts that lead to one optimum


class Cut(NamedTuple):
    """A split of a class in two: the rows on one side, and what it gains, in nats."""

    gain: float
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


def _by_direction(points: Array, n_classes: int, rng: np.random.Generator) -> Array:
    """Labels by the nearest of some lines through the centre, for classes that cross there."""
    centred = points - points.mean(axis=1, keepdims=True)
    axes = centred[:, rng.choice(points.shape[1], n_classes, replace=False)]
    axes /= np.linalg.norm(axes, axis=0) + 1e-12
    return np.asarray(np.abs(axes.T @ centred).argmax(axis=0))


def _by_lot(points: Array, n_classes: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.integers(n_classes, size=points.shape[1]))


_LABELLERS = (_k_means, _by_direction, _by_lot)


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


def _cuts(columns: Array, rows: Array) -> list[Cut]:
    """The cuts of some rows for which two normal sides, of one spread, are likeliest."""
    n = len(rows)
    least = max(min_class_size(len(columns)), n // 50)
    if n <= 2 * least:
        return []
    views = _views(columns[:, rows])
    views -= views.mean(axis=1, keepdims=True)
    views /= views.std(axis=1, keepdims=True) + 1e-12
    ordered = np.sort(views, axis=1)
    below = np.arange(least, n - least + 1)
    share = below / n
    between = (ordered.cumsum(axis=1)[:, below - 1] / n) ** 2 / (share * (1 - share))
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    gains = n * (-np.log(np.maximum(1 - between, 1e-12)) / 2 - entropy)
    thresholds = ordered[np.arange(len(views)), below[gains.argmax(axis=1)] - 1]
    best = gains.max(axis=1)
    cuts: list[Cut] = []
    sides: list[Array] = []
    for view in np.argsort(-best.round(6), kind="stable"):
        side = views[view] > thresholds[view]
        both = _one_hot(side, 2)
        if side.any() and all(similarity(both, other) < _SAME_START for other in sides):
            sides.append(both)
            cuts.append(Cut(float(best[view]), rows[side]))
        if len(cuts) == _CUTS_TRIED:
            break
    return cuts


def _split_at_gaps(columns: Array, fewer: Array) -> list[Array]:
    """Starts with one class more, from the best cuts of any of the classes."""
    labels = fewer.argmax(axis=0)
    cuts = [cut for k in range(len(fewer)) for cut in _cuts(columns, np.flatnonzero(labels == k))]
    cuts.sort(key=lambda cut: -cut.gain)
    starts = []
    for cut in cuts[: _CUTS_TRIED + len(fewer) - 1]:
        start = np.vstack([fewer, np.zeros_like(fewer[0])])
        start[:, cut.rows] = 0
        start[-1, cut.rows] = 1
        starts.append(start)
    return starts


def _divide(columns: Array, rows: Products, n_classes: int) -> Array:
    """Memberships from cutting one class at a time."""
    memberships = np.ones((1, columns.shape[1]), np.float32)
    while len(memberships) < n_classes:
        starts = _split_at_gaps(columns, memberships)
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
    labeller = _LABELLERS[number % len(_LABELLERS)]
    labels = fewer.argmax(axis=0)
    rows = np.flatnonzero(labels == number // 2 % len(fewer))
    if number % 2 == 0 or len(rows) < 2:
        return _one_hot(labeller(columns, n_classes, rng), n_classes)
    labels[rows[labeller(columns[:, rows], 2, rng) == 1]] = n_classes - 1
    return _one_hot(labels, n_classes)


def similarity(first: Array, second: Array) -> float:
    """How alike two sets of memberships are in their least alike class, as a correlation."""
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.outer((first * first).sum(axis=1), (second * second).sum(axis=1)))
    alike = first @ second.T / (lengths + 1e-12)
    return float(min(alike.max(axis=0).min(), alike.max(axis=1).min()))


def _recorded_splits(problem: Problem, usual: Array, fewer: Array) -> list[Array]:
    """Starts in which a two-valued column or a membership feature marks the new class."""
    marks = np.vstack([problem.columns[problem.kinds.two_valued], problem.design[1:]])[:, usual] > 0
    if not len(marks):
        return []
    # First those that the columns' values and spreads predict best.
    white = whiten(continuous_columns(problem)[:, usual])
    centred = marks - marks.mean(axis=1, keepdims=True)
    explained = ((np.vstack([white, np.abs(white)]) @ centred.T) ** 2).sum(axis=0)
    ranking = np.argsort(-explained / (centred.var(axis=1) + 1e-12), kind="stable")
    return [np.vstack([fewer * ~mark, mark]) for mark in marks[ranking[:_MARKS_TRIED]]]


def widened(memberships: Array, usual: Array) -> Array:
    """The memberships of the usual rows, with none for the others."""
    widened = np.zeros((len(memberships), len(usual)), np.float32)
    widened[:, usual] = memberships
    return widened


def make_starts(
    problem: Problem, n_classes: int, fewer: Array | None, n_init: int, seed: int
) -> list[Array]:
    """Memberships to start from, no two alike. `fewer` is a solution with one class less.

    The first is the likeliest with parallel classes: normal ones that differ in their means alone.
    """
    columns = continuous_columns(problem)
    usual = usual_rows(columns)
    columns = columns[:, usual]
    rows = products(columns)
    fewer = _divide(columns, rows, n_classes - 1) if fewer is None else fewer[:, usual]
    random = [_random_start(columns, fewer, number, seed) for number in range(n_init)]
    gaps = _split_at_gaps(columns, fewer)
    by_place = random[:: len(_LABELLERS)]
    starts = np.array([*gaps, *by_place, *gaps, *random])
    tied = np.arange(len(starts)) < len(gaps) + len(by_place)
    improved, scores = gaussian_em(rows, starts, tied, _GAUSSIAN_STEPS)
    ranking = np.argsort(-scores.round(3), kind="stable")
    parallel = improved[ranking[tied[ranking]][0]]
    kept: list[Array] = []
    for start in (parallel, *improved[~tied][: min(len(gaps), 1)], *improved[ranking]):
        if len(kept) < n_init and all(similarity(start, other) < _SAME_START for other in kept):
            kept.append(start)
    kept += _recorded_splits(problem, usual, fewer)
    return [widened(start, usual) for start in kept]
