"""Classes one at a time, by minimum β-divergence (Mollah, Minami and Eguchi 2006)."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

from ..._core import Array, run_tasks
from .._sample import standardize
from ..search._discover import search
from ..search._ica import ica_order, unmix
from ._em import Mixture, class_samples, expectation, transfer
from ._problem import Problem, has_collapsed, min_class_size

BETAS = (0.2, 0.5, 0.9, 1.3, 1.8, 2.5)
DEFAULT_BETA = 0.3
_FOLDS = 3
_SAME_PLACE = 0.7  # in units of the sources
_FOLD_ROWS = 3000
_UNEXPLAINED = 0.1  # stop when no more than this share of the rows is left
_LOG_FLAT_AREA = float(special.gammaln(0.25) - np.log(2) / 2)

Extract = Callable[[Problem, float], Mixture]


class IcaClass(NamedTuple):
    """Sources `unmixing @ (x - mean)`, each ∝ exp(-z⁴/4) where `flat`, else ∝ 1/cosh z."""

    mean: Array
    unmixing: Array
    flat: Array
    converged: bool = True
    n_iter: int = 0


def _energy(z: Array, flat: Array) -> tuple[Array, Array]:
    """Minus the log density of each row's sources, and its derivative in each source."""
    energy, slope = np.zeros(z.shape[1]), np.empty_like(z)
    for source, out, is_flat in zip(z, slope, flat, strict=True):
        if is_flat:
            out[:] = source * source * source
            energy += out * source / 4 + _LOG_FLAT_AREA
        else:
            np.tanh(source, out=out)
            size = np.abs(source)
            energy += size - np.log1p(np.abs(out)) + np.log(np.pi)
    return energy, slope


def _log_density(model: IcaClass, columns: Array) -> Array:
    energy, _ = _energy(model.unmixing @ (columns - model.mean[:, None]), model.flat)
    return np.asarray(np.linalg.slogdet(model.unmixing)[1] - energy)


def beta_divergence(step: Array, z: Array, flat: Array, beta: float) -> tuple[float, Array]:
    """The divergence, up to constants, of sources `A @ z - b`, and its gradient in [A, b]."""
    p, n = z.shape
    matrix, shift = step[: p * p].reshape(p, p), step[p * p :]
    energy, slope = _energy(matrix @ z - shift[:, None], flat)
    peaked_area = special.betaln((1 + beta) / 2, 0.5) - (1 + beta) * np.log(np.pi)
    area = np.where(flat, -beta * _LOG_FLAT_AREA - np.log1p(beta) / 4, peaked_area).sum()
    gain = np.exp(beta * np.linalg.slogdet(matrix)[1])
    weights = gain * np.exp(np.maximum(-beta * energy - area, -600)) / n
    value = gain / (1 + beta) - weights.sum() / beta
    slope *= weights
    gradient = slope @ z.T + beta * value * np.linalg.pinv(matrix).T
    return float(value), np.concatenate([gradient.ravel(), -slope.sum(axis=1)])


def _minimize(model: IcaClass, columns: Array, beta: float, max_iter: int, tol: float) -> IcaClass:
    p = len(columns)
    z = model.unmixing @ (columns - model.mean[:, None])
    result = optimize.minimize(
        beta_divergence,
        np.eye(p + 1, p).ravel(),
        args=(z, model.flat, beta),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-4, 4)] * (p * p + p),  # tied values would draw a class in without end
        options={"maxiter": max_iter, "gtol": tol},
    )
    unmixing = result.x[: p * p].reshape(p, p) @ model.unmixing
    mean = model.mean + np.linalg.pinv(unmixing) @ result.x[p * p :]
    return IcaClass(mean, unmixing, model.flat, result.nit < max_iter, result.nit)


def _explained(model: IcaClass, columns: Array, share: float) -> Array:
    """A mask of the rows inside the region that holds this share of a class."""
    energy, _ = _energy(model.unmixing @ (columns - model.mean[:, None]), model.flat)
    lowest = np.where(model.flat, _LOG_FLAT_AREA, np.log(np.pi)).sum()
    # Above its lowest value a source's energy is gamma distributed, nearly so for 1/cosh.
    shape = np.where(model.flat, 0.25, np.log(2)).sum()
    return np.asarray(energy - lowest <= stats.gamma.ppf(share, shape))


def _ica_class(problem: Problem, rows: Array) -> IcaClass:
    """Plain ICA on some rows, with each source's shape chosen by the sign of its kurtosis."""
    sample = standardize(problem.columns, rows.astype(np.float32), problem.rounding)
    sample = sample._replace(correlation=sample.correlation + np.diag(sample.rounding**2 + 1e-6))
    unmixing = unmix(sample)
    squares = (unmixing @ sample.z[:, rows]) ** 2
    flat = (squares**2).mean(axis=1) < 2.5 * squares.mean(axis=1) ** 2
    deviation = np.where(flat, 0.822, np.pi / 2)
    return IcaClass(sample.mean, deviation[:, None] * unmixing / sample.scale, flat)


def _dense_spot(columns: Array) -> Array:
    """A mask of the tightest quarter of the rows."""
    p, n = columns.shape
    points = columns.T
    centres, size = points[:: -(-n // 40)], min(max(n // 4, min_class_size(p)), n)
    distances = (points**2).sum(axis=1) - 2 * centres @ points.T + (centres**2).sum(axis=1)[:, None]
    radii = np.partition(distances, size - 1, axis=1)[:, size - 1]
    return np.asarray(distances[radii.argmin()] <= radii.min() + 1e-9)


def find_class(problem: Problem, beta: float, max_iter: int, tol: float) -> IcaClass:
    """Descend from a dense spot, choosing the sources' shapes again from the rows explained."""
    p, columns = len(problem.columns), problem.columns
    model = _ica_class(problem, _dense_spot(columns))
    # 1/cosh is the safe first guess: its tails reach the rest of the class.
    model = _minimize(model._replace(flat=np.zeros(p, bool)), columns, beta, max_iter, tol)
    for share in (0.99, 0.95, 0.9):  # narrower, if the rows reach into another class
        if (rows := _explained(model, columns, share)).sum() >= min_class_size(p):
            shaped = _minimize(_ica_class(problem, rows), columns, beta, max_iter, tol)
            if np.linalg.norm(model.unmixing @ (shaped.mean - model.mean)) < _SAME_PLACE:
                return shaped
    return model


def extract_classes(
    problem: Problem, beta: float, least: int, most: int, max_iter: int, tol: float
) -> Mixture:
    """Find a class, set its rows aside and start again, until nine in ten are explained."""
    p, n = problem.columns.shape
    classes: list[IcaClass] = []
    densities, left, sizes = np.empty((0, n)), np.ones(n, dtype=bool), []
    while len(classes) < least or (len(classes) < most and left.mean() > _UNEXPLAINED):
        if left.sum() < 2 * min_class_size(p):
            if len(classes) >= least:
                break
            left[np.argsort(densities.max(axis=0, initial=-np.inf))[: n // least]] = True
        model = find_class(problem.take(np.flatnonzero(left)), beta, max_iter, tol)
        explained = left & _explained(model, problem.columns, 0.99)
        if len(classes) >= least and explained.sum() < max(min_class_size(p), n * _UNEXPLAINED / 2):
            break
        if len(classes) >= max(least, 1) and has_collapsed(problem, explained[None]):
            break
        classes.append(model)
        sizes.append(explained.sum() + 1)
        densities = np.vstack([densities, _log_density(model, problem.columns)])
        left &= ~explained
    memberships, _ = expectation(problem, densities, np.array(sizes) / sum(sizes))
    graphs = tuple(
        search(s, problem.known, start=ica_order(c.unmixing * s.scale), penalty=problem.penalty)
        for c, s in zip(classes, class_samples(problem, memberships), strict=True)
    )
    n_iter, converged = max(c.n_iter for c in classes), all(c.converged for c in classes)
    mixture = Mixture(memberships, graphs, n_iter=max(n_iter, 1), converged=converged)
    for _ in range(6):  # the divergence fits a class too wide, so its own LiNGAM assigns the rows
        mixture = mixture._replace(memberships=transfer(problem, mixture, problem)[0])
    return mixture


def _held_out(problem: Problem, beta: float, extract: Extract) -> tuple[Array, int]:
    """Every row's log-likelihood under the classes found without it, and their number."""
    fold = np.arange(problem.columns.shape[1]) % _FOLDS
    likelihoods, n_classes = np.empty(len(fold)), 0
    for k in range(_FOLDS):
        train, test = (problem.take(np.flatnonzero(side)) for side in (fold != k, fold == k))
        mixture = extract(train, beta)
        likelihoods[fold == k] = transfer(train, mixture, test)[1]
        n_classes += len(mixture.graphs)
    return likelihoods, n_classes


def choose_beta(
    problem: Problem,
    extract: Extract,
    least: int,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[Iterable[Any]], Iterable[Any]],
) -> float:
    """By cross-validation: the β with the fewest classes among those as good as the best."""
    p, n = problem.columns.shape
    if n < 6 * min_class_size(p) * least:
        return DEFAULT_BETA
    shuffled = problem.take(np.random.default_rng(seed).permutation(n)[: max(_FOLD_ROWS, 50 * p)])
    tasks = [(shuffled, beta, extract) for beta in BETAS]
    results = progress(run_tasks(_held_out, tasks, n_jobs))
    scores, n_classes = map(np.array, zip(*results, strict=True))
    losses = scores[scores.sum(axis=1).argmax()] - scores
    worse = losses.sum(axis=1) > 2 * losses.std(axis=1) * np.sqrt(losses.shape[1])
    return BETAS[np.lexsort((losses.sum(axis=1), n_classes, worse))[0]]
