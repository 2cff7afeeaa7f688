"""Where EM starts, which starts go on, and how many classes there are."""

from collections.abc import Callable, Iterator

import numpy as np

from ..._core import Array, run_tasks
from ._em import Mixture, bic, maximize, rests_on_rounding, transfer, wander, warm_up
from ._problem import Problem, min_class_size

_TRIAL_ITER = 8
_TRIAL_ROWS_A_CLASS = 2000  # starts compete on a sample of the rows
_FINALISTS = 2
_WANDERING = 600  # stochastic steps, times the share of rows whose class is in doubt


def _k_means(points: Array, n_classes: int, rng: np.random.Generator) -> Array:
    """Labels by k-means, from seeds drawn as in k-means++."""
    distances, odds = np.empty((n_classes, len(points))), np.ones(len(points))
    for k in range(n_classes):
        seed = points[rng.choice(len(points), p=odds / odds.sum())]
        distances[k] = ((points - seed) ** 2).sum(axis=1)
        odds = distances[: k + 1].min(axis=0) + 1e-12
    labels = distances.argmin(axis=0)
    for _ in range(10):
        members = (labels == np.arange(n_classes)[:, None]).astype(float)
        centres = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1)
        labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    return np.asarray(labels)


def _start(problem: Problem, n_classes: int, kind: int, fewer: Array | None, seed: int) -> Array:
    """Memberships to start from: by place, by direction, at random, or by splitting a class."""
    rng, points = np.random.default_rng([seed, n_classes, kind]), problem.columns.T
    radius = np.linalg.norm(points, axis=1)
    usual = radius <= np.quantile(radius, 0.97)
    labels, rows, into = np.zeros(len(points), dtype=int), usual, np.arange(n_classes)
    if fewer is not None and n_classes > 2 and kind % 2:
        labels, split = fewer.argmax(axis=0), kind // 2 % len(fewer)
        if (usual & (labels == split)).sum() > 2:
            rows, into = usual & (labels == split), np.array([split, n_classes - 1])
    chosen = points[rows]
    if kind % 3 == 0:
        labels[rows] = into[_k_means(chosen, len(into), rng)]
    elif kind % 3 == 1:
        centred = chosen - chosen.mean(axis=0)
        axes = centred[rng.choice(len(centred), len(into), replace=False)]
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-12
        labels[rows] = into[np.abs(centred @ axes.T).argmax(axis=1)]
    else:
        labels[rows] = rng.choice(into, len(chosen))
    return np.asarray((labels == np.arange(n_classes)[:, None]) & usual, dtype=np.float32)


def _trial(problem: Problem, n_classes: int, kind: int, fewer: Array | None, seed: int) -> Mixture:
    memberships = _start(problem, n_classes, kind, fewer, seed)
    # Skewed or heavy-tailed noise misleads Gaussian classes, so some starts have few of them.
    memberships = warm_up(problem, memberships, 3 if kind % 4 == 3 or n_classes == 1 else 15)
    return maximize(problem, Mixture(memberships), _TRIAL_ITER, 0.0)


def _trial_without(problem: Problem, more: Array, dropped: int) -> Mixture:
    """A trial from the memberships of one class more, with one's rows shared among the rest."""
    rest = np.delete(more, dropped, axis=0) + np.float32(1e-4)
    return maximize(problem, Mixture(rest * more.sum(axis=0) / rest.sum(axis=0)), _TRIAL_ITER, 0.0)


def rank(mixture: Mixture) -> tuple[bool, float]:
    """Sorts the best first. Rounding lets the earlier of two equal runs win in any units."""
    return mixture.collapsed, round(bic(mixture), 1)


def _finish(problem: Problem, trial: Mixture, max_iter: int, tol: float, seed: int) -> Mixture:
    """Run a trial to convergence; where its classes overlap, also from where it wanders to."""
    best = maximize(problem, trial, max_iter, tol)
    doubt = (best.memberships.sum(axis=0) - best.memberships.max(axis=0)).mean()
    if doubt < 0.05:
        return best
    elsewhere = wander(problem, best, min(8 * round(_WANDERING * doubt / 8), max_iter), seed)
    return min(best, maximize(problem, elsewhere, max_iter, tol), key=rank)


def fit_classes(
    problem: Problem,
    n_classes: int,
    near: Mixture | None,
    *,
    n_init: int,
    max_iter: int,
    tol: float,
    n_jobs: int | None,
    seed: int,
) -> Mixture:
    """The best mixture of `n_classes`. `near`, with a class more or less, offers starts."""
    p, n = problem.columns.shape
    enough = max(_TRIAL_ROWS_A_CLASS, 20 * p) * n_classes
    rows = np.sort(np.random.default_rng(seed).permutation(n)[:enough])
    small = problem.take(rows)
    parts = None if near is None else near.memberships[:, rows]
    if parts is not None and len(parts) > n_classes:
        tried = run_tasks(_trial_without, [(small, parts, k) for k in range(len(parts))], n_jobs)
    else:
        kinds = range(n_init if n_classes > 1 else 1)
        tried = run_tasks(_trial, [(small, n_classes, k, parts, seed) for k in kinds], n_jobs)
    trials = sorted(tried, key=rank)[:_FINALISTS]
    finals = [(small, trial, max_iter, tol, seed + k) for k, trial in enumerate(trials)]
    best = min(run_tasks(_finish, finals, n_jobs), key=rank)
    if n > enough:
        memberships, _ = transfer(small, best, problem)
        best = maximize(problem, Mixture(memberships, best.graphs), max_iter, tol)
    return best


def most_classes(problem: Problem) -> int:
    """The most classes that an automatic choice considers for this many rows."""
    p, n = problem.columns.shape
    return max(n // (3 * min_class_size(p) // 2), 1)


def grow_classes(
    problem: Problem, fit: Callable[[int, Mixture | None], Mixture], most: int
) -> Iterator[Mixture]:
    """Mixtures of 1, 2, ... classes, until two in a row fail to improve the BIC.

    A spare class can help EM out of a poor optimum, so the best then sheds classes while it gains.
    """
    best, mixture = None, None
    for n_classes in range(1, most + 1):
        mixture = fit(n_classes, mixture)
        if best and rank(mixture) < rank(best) and rests_on_rounding(problem, mixture, best):
            mixture = mixture._replace(collapsed=True)
        yield mixture
        if best is None or rank(mixture) < rank(best):
            best = mixture
        elif n_classes == len(best.graphs) + 2:
            break
    while best and len(best.graphs) > 2:
        yield (mixture := fit(len(best.graphs) - 1, best))
        best = mixture if rank(mixture) < rank(best) else None
