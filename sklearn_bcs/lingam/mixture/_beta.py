"""Classes one at a time, by minimum β-divergence (Mollah, Minami and Eguchi 2006).

Shimizu and Hyvärinen cite the estimator without stating it, so this is a reconstruction that was
not checked against its source. They are told each source's shape; here its kurtosis decides.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

from ..._core import Array, run_tasks
from ..preprocessing._sample import standardize
from ..search._discover import Graph, search
from ..search._ica import ica_order, unmix
from ._em import LEAST_BACKGROUND, Mixture, class_samples, expectation, maximize, transfer
from ._problem import Problem, min_class_size

BETAS = (0.2, 0.5, 0.9, 1.3, 1.8, 2.5)
DEFAULT_BETA = 0.3  # where the rows are too few to cross-validate

_FOLDS = 3
_FOLD_ROWS = 3000  # that cross-validation uses, or on a wide table
_FOLD_ROWS_A_COLUMN = 50
_AS_GOOD = 2.0  # standard errors of held-out likelihood
_UNEXPLAINED = 0.1  # stop when no more than this share of the rows is left
_CLASS_SHARES = (0.99, 0.95, 0.9)  # of a class, in the regions that its rows are taken from
_SAME_PLACE = 0.7  # in units of the sources
_SPOTS_TRIED = 40
_LONGEST_STEP = 4.0  # bounds one descent, which a tight clump would draw in without end
_FLAT_KURTOSIS = 2.5  # a source below it is taken to be sub-Gaussian
_SETTLING_STEPS = 16
_LEAST_EXPONENT = -600.0  # keeps a far row's weight clear of denormal numbers

# The two shapes: exp(-z⁴/4), which is flat, and 1/cosh z, which is peaked.
_LOG_FLAT_AREA = float(special.gammaln(0.25) - np.log(2) / 2)
_LOG_PEAKED_AREA = float(np.log(np.pi))
_FLAT_DEVIATION = float(np.sqrt(2 * special.gamma(0.75) / special.gamma(0.25)))
_PEAKED_DEVIATION = np.pi / 2


class IcaClass(NamedTuple):
    """Sources `unmixing @ (x - mean)`, each ∝ exp(-z⁴/4) where `flat`, else ∝ 1/cosh z."""

    mean: Array
    unmixing: Array
    flat: Array
    converged: bool = True
    n_iter: int = 0

    def sources(self, columns: Array) -> Array:
        """The sources of some rows."""
        return np.asarray(self.unmixing @ (columns - self.mean[:, None]))

    def log_density(self, columns: Array) -> Array:
        """Each row's log density."""
        energy, _ = _energy(self.sources(columns), self.flat)
        return np.asarray(np.linalg.slogdet(self.unmixing)[1] - energy)

    def explains(self, columns: Array, share: float) -> Array:
        """A mask of the rows inside the region that holds this share of the class."""
        energy, _ = _energy(self.sources(columns), self.flat)
        lowest = np.where(self.flat, _LOG_FLAT_AREA, _LOG_PEAKED_AREA).sum()
        # Above its lowest value a source's energy is gamma distributed, nearly so for 1/cosh.
        shape = np.where(self.flat, 0.25, np.log(2)).sum()
        return np.asarray(energy - lowest <= stats.gamma.ppf(share, shape))


def _energy(z: Array, flat: Array) -> tuple[Array, Array]:
    """Minus the log density of each row's sources, and its derivative in each source."""
    energy = np.zeros(z.shape[1])
    slopes = np.empty_like(z)
    for source, slope, is_flat in zip(z, slopes, flat, strict=True):
        if is_flat:
            slope[:] = source * source * source
            energy += slope * source / 4 + _LOG_FLAT_AREA
        else:
            np.tanh(source, out=slope)
            energy += np.abs(source) - np.log1p(np.abs(slope)) + _LOG_PEAKED_AREA
    return energy, slopes


def beta_divergence(step: Array, z: Array, flat: Array, beta: float) -> tuple[float, Array]:
    """The divergence, up to constants, of sources `A @ z - b`, and its gradient in [A, b]."""
    p, n = z.shape
    matrix = step[: p * p].reshape(p, p)
    shift = step[p * p :]
    energy, slopes = _energy(matrix @ z - shift[:, None], flat)
    # The logarithm of the integral of each shape to the power 1 + β.
    flat_integral = -beta * _LOG_FLAT_AREA - np.log1p(beta) / 4
    peaked_integral = special.betaln((1 + beta) / 2, 0.5) - (1 + beta) * _LOG_PEAKED_AREA
    integral = np.where(flat, flat_integral, peaked_integral).sum()
    volume = np.exp(beta * np.linalg.slogdet(matrix)[1])
    weights = volume * np.exp(np.maximum(-beta * energy - integral, _LEAST_EXPONENT)) / n
    value = volume / (1 + beta) - weights.sum() / beta
    slopes *= weights
    gradient = slopes @ z.T + beta * value * np.linalg.pinv(matrix).T
    return float(value), np.concatenate([gradient.ravel(), -slopes.sum(axis=1)])


def _ica_class(columns: Array, rows: Array) -> IcaClass:
    """Plain ICA on some rows, with each source's shape chosen by its kurtosis."""
    p = len(columns)
    sample = standardize(columns, rows.astype(np.float32), np.zeros(p))
    unmixing = unmix(sample._replace(correlation=sample.correlation + 1e-6 * np.eye(p)))
    squares = (unmixing @ sample.z[:, rows]) ** 2
    flat = (squares**2).mean(axis=1) < _FLAT_KURTOSIS * squares.mean(axis=1) ** 2
    deviations = np.where(flat, _FLAT_DEVIATION, _PEAKED_DEVIATION)
    return IcaClass(sample.mean, deviations[:, None] * unmixing / sample.scale, flat)


def _dense_spot(columns: Array) -> Array:
    """A mask of the tightest quarter of the rows."""
    p, n = columns.shape
    centres = columns[:, :: -(-n // _SPOTS_TRIED)].T
    size = min(max(n // 4, min_class_size(p)), n)
    distances = (columns**2).sum(axis=0) - 2 * centres @ columns + (centres**2).sum(axis=1)[:, None]
    radii = np.partition(distances, size - 1, axis=1)[:, size - 1]
    return np.asarray(distances[radii.argmin()] <= radii.min() + 1e-9)


@dataclass(frozen=True)
class Extraction:
    """The paper's search, for between `least` and `most` classes."""

    beta: float
    least: int
    most: int
    max_iter: int
    tol: float

    def _descend(self, model: IcaClass, columns: Array) -> IcaClass:
        p = len(columns)
        result = optimize.minimize(
            beta_divergence,
            np.eye(p + 1, p).ravel(),
            args=(model.sources(columns), model.flat, self.beta),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_LONGEST_STEP, _LONGEST_STEP)] * (p * p + p),
            options={"maxiter": self.max_iter, "gtol": self.tol},
        )
        unmixing = result.x[: p * p].reshape(p, p) @ model.unmixing
        mean = model.mean + np.linalg.pinv(unmixing) @ result.x[p * p :]
        return IcaClass(mean, unmixing, model.flat, result.nit < self.max_iter, result.nit)

    def _find_class(self, columns: Array) -> IcaClass:
        """Descend from a dense spot, choosing the sources' shapes again from the rows explained."""
        p = len(columns)
        start = _ica_class(columns, _dense_spot(columns))
        # 1/cosh is the safe first guess: its tails reach the rest of the class.
        model = self._descend(start._replace(flat=np.zeros(p, bool)), columns)
        for share in _CLASS_SHARES:  # narrower, if the rows reach into another class
            rows = model.explains(columns, share)
            if rows.sum() >= min_class_size(p):
                shaped = self._descend(_ica_class(columns, rows), columns)
                if np.linalg.norm(model.unmixing @ (shaped.mean - model.mean)) < _SAME_PLACE:
                    return shaped
        return model

    def _find_classes(self, columns: Array, smallest: int) -> tuple[list[IcaClass], Array]:
        """Find a class, set its rows aside and start again, until nine in ten are explained.

        With the classes come their log shares plus log densities: (classes, rows).
        """
        n = columns.shape[1]
        classes: list[IcaClass] = []
        joint = np.empty((0, n))
        left = np.ones(n, dtype=bool)
        while len(classes) < self.least or (
            len(classes) < self.most and left.mean() > _UNEXPLAINED
        ):
            has_enough = len(classes) >= self.least
            if left.sum() < 2 * smallest:
                if has_enough:
                    break
                worst_explained = np.argsort(joint.max(axis=0, initial=-np.inf))
                left[worst_explained[: n // self.least]] = True
            model = self._find_class(np.ascontiguousarray(columns[:, left]))
            explained = left & model.explains(columns, _CLASS_SHARES[0])
            if has_enough and explained.sum() < max(smallest, n * _UNEXPLAINED / 2):
                break
            classes.append(model)
            log_share = np.log((explained.sum() + 1) / n)
            joint = np.vstack([joint, log_share + model.log_density(columns)])
            left &= ~explained
        return classes, joint

    def extract(self, problem: Problem) -> Mixture:
        """The classes, each with the graph that its unmixing matrix points to."""
        # At a large β the descent can turn on the last bits, which depend on the data's units.
        columns = problem.continuous_columns().round(6)
        classes, joint = self._find_classes(columns, min_class_size(len(problem.columns)))
        memberships, _ = expectation(problem.background, joint, rest=LEAST_BACKGROUND)
        graphs: list[Graph] = []
        for model, sample in zip(classes, class_samples(problem, memberships), strict=True):
            has_all = len(columns) == len(problem.columns)
            start = ica_order(model.unmixing * sample.scale) if has_all else "direct"
            graphs.append(search(sample, problem.known, start=start, penalty=problem.penalty))
        # The divergence fits a class too wide, so its own LiNGAM settles the rows at its border.
        settled = maximize(problem, Mixture(memberships, tuple(graphs)), _SETTLING_STEPS, self.tol)
        return settled._replace(
            n_iter=max(max(model.n_iter for model in classes), 1),
            converged=all(model.converged for model in classes),
        )


def _held_out(problem: Problem, extraction: Extraction) -> tuple[Array, int]:
    """Every row's log-likelihood under the classes found without it, and their number."""
    folds = np.arange(problem.n_rows) % _FOLDS
    likelihoods = np.empty(problem.n_rows)
    n_classes = 0
    for fold in range(_FOLDS):
        train = problem.take(np.flatnonzero(folds != fold))
        test = problem.take(np.flatnonzero(folds == fold))
        mixture = extraction.extract(train)
        likelihoods[folds == fold] = transfer(train, mixture, test, test.background)[1]
        n_classes += len(mixture.graphs)
    return likelihoods, n_classes


def choose_beta(
    problem: Problem,
    extraction: Extraction,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[Iterable[Any]], Iterable[Any]],
) -> float:
    """By cross-validation: the β with the fewest classes among those as good as the best."""
    p, n = problem.columns.shape
    if n < 2 * _FOLDS * min_class_size(p) * extraction.least:
        return DEFAULT_BETA
    enough = max(_FOLD_ROWS, _FOLD_ROWS_A_COLUMN * p)
    shuffled = problem.take(np.random.default_rng(seed).permutation(n)[:enough])
    tasks = [(shuffled, replace(extraction, beta=beta)) for beta in BETAS]
    results = list(progress(run_tasks(_held_out, tasks, n_jobs)))
    scores = np.array([likelihoods for likelihoods, _ in results])
    n_classes = [count for _, count in results]
    losses = scores[scores.sum(axis=1).argmax()] - scores
    is_worse = losses.sum(axis=1) > _AS_GOOD * losses.std(axis=1) * np.sqrt(shuffled.n_rows)
    return BETAS[np.lexsort((losses.sum(axis=1), n_classes, is_worse))[0]]
