"""Where EM starts: cuts at gaps, k-means and lots, each improved with Gaussian classes.

All of them follow from the rows alone, so a second run starts from the same places.
"""

import numpy as np
from sklearn.cluster import kmeans_plusplus

from ..._core import Array
from ._gaussian import GaussianEM, whiten
from ._problem import DRAW_SEED, Problem, min_class_size

LEADING_STARTS = 2  # those from parallel classes and from the widest gap

_GAUSSIAN_STEPS = 15
_ROUGH_STEPS = 3  # enough to compare two cuts, or for k-means to settle as a start
_K_MEANS_EVERY = 3  # starts; the others are by lot, which suits classes that share their means
# The fewest and the most cuts, beside one for each class. Between those there is one for each
# column, since every flat column looks more like two classes than a weak real gap does.
_CUTS_TRIED = 4, 24
_SMALLEST_SIDE = 0.02  # of a cut, as a share of the rows
_SAME_START = 0.9  # the correlation of the memberships in two starts that lead to one optimum


def _one_hot(labels: Array, n_classes: int) -> Array:
    return np.asarray(labels == np.arange(n_classes)[:, None], dtype=np.float32)


def _k_means(points: Array, n_classes: int, rng: np.random.Generator) -> Array:
    """Labels by a few of Lloyd's steps, which KMeans takes longer to set up than to run."""
    centres, _ = kmeans_plusplus(points.T, n_classes, random_state=rng.integers(2**31))
    for _ in range(_ROUGH_STEPS):
        labels = ((centres**2).sum(axis=1, keepdims=True) - 2 * centres @ points).argmin(axis=0)
        members = _one_hot(labels, n_classes)
        centres = members @ points.T / np.maximum(members.sum(axis=1, keepdims=True), 1)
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


def _split_at_gaps(columns: Array, fewer: Array) -> list[Array]:
    """Starts with one class more, from the cuts of any class that have the widest gaps."""
    labels = fewer.argmax(axis=0)
    cuts: list[tuple[float, Array]] = []
    for rows in (np.flatnonzero(labels == k) for k in range(len(fewer))):
        least = max(min_class_size(len(columns)), int(_SMALLEST_SIDE * len(rows)))
        if len(rows) > 2 * least:
            sides, gains = _best_sides(_views(columns[:, rows]), least)
            cuts += [(gain, rows[side]) for side, gain in zip(sides, gains.round(6), strict=True)]
    starts: list[Array] = []
    for _, rows in sorted(cuts, key=lambda cut: -cut[0]):
        start = np.vstack([fewer, np.zeros_like(fewer[0])])
        start[:, rows] = 0
        start[-1, rows] = 1
        if _is_new(start, starts):
            starts.append(start)
        if len(starts) == np.clip(len(columns), *_CUTS_TRIED) + len(fewer):
            break
    return starts


def _drawn_start(columns: Array, fewer: Array, number: int) -> Array:
    """Label all the rows afresh or, at every other number, split one class of `fewer`."""
    n_classes = len(fewer) + 1
    rng = np.random.default_rng([DRAW_SEED, n_classes, number])
    labeller = _k_means if number % _K_MEANS_EVERY == 0 else _by_lot
    labels = fewer.argmax(axis=0)
    rows = np.flatnonzero(labels == number // 2 % len(fewer))
    if number % 2 == 0 or len(rows) < 2:
        return _one_hot(labeller(columns, n_classes, rng), n_classes)
    labels[rows[labeller(columns[:, rows], 2, rng) == 1]] = n_classes - 1
    return _one_hot(labels, n_classes)


def agreements(first: Array, second: Array) -> Array:
    """The correlation of each class's memberships in one split with each one's in another."""
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return np.asarray(first @ second.T / (lengths + 1e-12))


def is_alike(first: Array, second: Array) -> bool:
    """Whether each class in two sets of memberships has its like in the other."""
    alike = agreements(first, second)
    return bool(min(alike.max(axis=0).min(), alike.max(axis=1).min()) >= _SAME_START)


def _is_new(start: Array, others: list[Array]) -> bool:
    return not any(is_alike(start, other) for other in others)


class Starts:
    """Makes memberships to start from, out of a problem's continuous `columns`."""

    def __init__(self, problem: Problem) -> None:
        self.columns = problem.continuous_columns()
        self._em = GaussianEM(self.columns)
        self._divisions = [np.ones((1, self.columns.shape[1]), np.float32)]

    def divided(self, n_classes: int) -> Array:
        """Memberships from cutting one class at a time."""
        while len(self._divisions) < n_classes:
            fewer = self._divisions[-1]
            starts = _split_at_gaps(self.columns, fewer)
            starts = starts or [_drawn_start(self.columns, fewer, 1)]
            untied = np.zeros(len(starts), bool)
            improved, scores = self._em.run(np.array(starts), untied, _ROUGH_STEPS)
            self._divisions.append(improved[scores.round(3).argmax()])
        return self._divisions[n_classes - 1]

    def _improved(self, fewer: Array, numbers: range, n_steps: int) -> tuple[Array, Array, Array]:
        """Starts after Gaussian EM, their log-likelihoods, and which have one covariance."""
        drawn = [_drawn_start(self.columns, fewer, number) for number in numbers]
        gaps = _split_at_gaps(self.columns, fewer)
        by_place = drawn[::_K_MEANS_EVERY]
        starts = np.array([*gaps, *by_place, *gaps, *drawn])
        tied = np.arange(len(starts)) < len(gaps) + len(by_place)
        improved, scores = self._em.run(starts, tied, n_steps)
        return improved, scores.round(3), tied

    def parallel(self, n_classes: int, numbers: range, n_steps: int) -> Array:
        """The likeliest normal classes that differ in their means alone, none of them small."""
        fewer = self.divided(n_classes - 1)
        improved, scores, tied = self._improved(fewer, numbers, n_steps)
        is_even = improved.mean(axis=2).min(axis=1) * n_classes > 1 / 3
        return np.asarray(improved[np.lexsort((scores, is_even, tied))[-1]])

    def after(self, fewer: Array, numbers: range) -> list[Array]:
        """Starts with a class more than `fewer`, no two alike; at most one for each of `numbers`.

        The first is the likeliest with parallel classes, and the second is from the widest gap.
        """
        improved, scores, tied = self._improved(fewer, numbers, _GAUSSIAN_STEPS)
        ranking = np.argsort(-scores, kind="stable")
        leading = ranking[tied[ranking]][0], np.flatnonzero(~tied)[0]
        kept: list[Array] = []
        for start in improved[[*leading, *ranking]]:
            if len(kept) < len(numbers) and _is_new(start, kept):
                kept.append(start)
        return kept
