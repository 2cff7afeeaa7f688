"""One equation that may bend, and whose noise may change its spread.

Arrays hold one variable a row. `straight` is a row of ones and then the equation's parents;
`causes` are the variables that may enter in products, standardised and bounded.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from .._density import fit_densities, log_density
from ..search._logistic import fit_logistic

_REACH = 6.0  # deviations; a factor of a product is held there, so that no far row decides it
_LARGEST_Z = 1e6  # only rows of no weight reach it
_MOST_TERMS = 10
_MOST_LOG_SPREAD = 2.5
_SPREAD_STEPS = 3
_QUANTILES = 40  # steps in which a density's mode is looked for
_ROBUST_STEPS = 10
_SHARP = 15.0  # a density's range over the width of its densest quarter; 6 if it is normal
_STRETCH_PARAMETERS = 2  # its centre and its unit, at one nat each


class Fit(NamedTuple):
    """Each row's log density, and the nats to take off their sum for what was fitted."""

    values: Array
    cost: float

    def worth(self, weights: Array) -> float:
        """The penalised log-likelihood of weighted rows."""
        return float(self.values @ weights - self.cost)


def _z_scores(values: Array, weights: Array) -> tuple[Array, Array]:
    """The standardised values, and their deviations."""
    shares = weights / weights.sum(dtype=np.float64)
    centred = values - (values @ shares)[..., None]
    deviations = np.sqrt(centred**2 @ shares) + 1e-12
    centred /= deviations[..., None]
    return centred.clip(-_LARGEST_Z, _LARGEST_Z, out=centred), deviations


def standardized(values: Array, weights: Array) -> Array:
    """With weighted mean 0 and variance 1."""
    return _z_scores(values, weights)[0]


def bounded(values: Array, weights: Array) -> Array:
    """Standardised, and held within the reach of a product's factor."""
    return standardized(values, weights).clip(-_REACH, _REACH)


def _project(target: Array, basis: Array, weights: Array) -> Array:
    """The fitted values of weighted least squares."""
    weighted = basis * weights
    gram = weighted @ basis.T
    gram.flat[:: len(gram) + 1] += 1e-9 * (gram.diagonal() + 1)
    return np.asarray(np.linalg.solve(gram, weighted @ target) @ basis)


class Products:
    """All products of a `left` variable and a `right` one, as single regressors."""

    def __init__(self, left: Array, right: Array, weights: Array) -> None:
        self.left = left
        self.right = right
        self._weighted = right * (weights / weights.sum())
        self._weighted_squares = self._weighted * right
        self._variances = self._variances_with(left)

    def _variances_with(self, left: Array) -> Array:
        return np.asarray(left**2 @ self._weighted_squares.T - (left @ self._weighted.T) ** 2)

    def explained(self, residual: Array) -> Array:
        """[left, right]: how much of a residual's variance each product explains."""
        covariances = (self.left * residual) @ self._weighted.T
        return np.asarray(covariances**2 / (np.abs(self._variances) + 1e-9))

    def extend(self, factor: Array) -> None:
        """Add a variable on the left."""
        self.left = np.vstack([self.left, factor])
        self._variances = np.vstack([self._variances, self._variances_with(factor)])


def term_cost(n_causes: int, size: float) -> float:
    """The nats that a product must gain, by the extended BIC."""
    return float(np.log(size) / 2 + 2 * np.log(n_causes + 1))


def _add_products(
    target: Array, basis: Array, causes: Array, weights: Array
) -> tuple[Array, Array]:
    """`basis` with each product that is worth its cost, as in Friedman's MARS; and its fit.

    A product is of a cause, or 1, and another cause, the fitted values or an earlier product.
    """
    fitted = _project(target, basis, weights)
    if not len(causes):
        return basis, fitted
    least_ratio = np.exp(2 * term_cost(len(causes), weights.sum()) / weights.sum())
    left = np.vstack([causes, bounded(fitted, weights)]) if len(basis) > 1 else causes
    products = Products(left, np.vstack([basis[0], causes]), weights)
    for _ in range(_MOST_TERMS):
        explained = products.explained(target - fitted)
        a, b = np.unravel_index(explained.argmax(), explained.shape)
        wider = np.vstack([basis, products.left[a] * products.right[b]])
        closer = _project(target, wider, weights)
        if (target - fitted) ** 2 @ weights <= least_ratio * (target - closer) ** 2 @ weights:
            break
        basis = wider
        fitted = closer
        products.extend(wider[-1])
    return basis, fitted


def relative_sizes(residual: Array, weights: Array) -> Array:
    """Absolute residuals over their mean, bounded so that no outlier looks like a trend."""
    sizes = np.abs(residual)
    return np.asarray(np.minimum(sizes / (sizes @ weights / weights.sum() + 1e-20), 2 * _REACH))


def _spread(residual: Array, causes: Array, weights: Array) -> tuple[Array, int]:
    """Each row's spread, by a log-linear model of the absolute residual; and its terms."""
    sizes = relative_sizes(residual, weights)
    basis, _ = _add_products(sizes, np.ones((1, len(sizes))), causes, weights)
    log_spread = np.zeros(len(sizes))
    for _ in range(_SPREAD_STEPS if len(basis) > 1 else 0):  # Fisher scoring, as for a gamma GLM
        working = log_spread + np.minimum(sizes * np.exp(-log_spread), 2 * _REACH) - 1
        log_spread = _project(working, basis, weights).clip(-_MOST_LOG_SPREAD, _MOST_LOG_SPREAD)
    return np.exp(log_spread), len(basis) - 1


def _table_fit(values: Array, weights: Array) -> Fit:
    """The fit of a class's own kind of density."""
    z, deviation = _z_scores(values[None], weights)
    single = z.astype(np.float32), weights.astype(np.float32)
    scales, tables, optimism = fit_densities(*single, float(weights.sum()), np.zeros(1), True)
    return Fit(log_density(z, scales, tables) - np.log(deviation), optimism)


def _peak(residual: Array, weights: Array) -> tuple[float, float] | None:
    """The middle and half the width of the densest quarter, if that is sharp beside the tails."""
    order = np.argsort(residual)
    totals = np.cumsum(weights[order])
    levels = np.arange(1, _QUANTILES) * totals[-1] / _QUANTILES
    quantiles = residual[order[np.searchsorted(totals, levels)]]
    quarter = _QUANTILES // 4
    widths = quantiles[quarter:] - quantiles[:-quarter]
    densest = widths.argmin()
    if not 0 < _SHARP * widths[densest] < quantiles[-1] - quantiles[0]:
        return None
    return quantiles[densest + quarter // 2], widths[densest] / 2


def _straight_fit(target: Array, straight: Array, weights: Array) -> Fit:
    """The fit of a straight equation whose noise has one mode, however sharp."""
    residual = target - _project(target, straight, weights)
    plain = _table_fit(residual, weights)
    peak = _peak(residual, weights)
    if peak is None:
        return plain
    # Long tails throw least squares off by more than the peak's width, so reweight as Cauchy's do.
    middle, unit = peak
    residual = residual - middle
    for _ in range(_ROBUST_STEPS if len(straight) > 1 else 0):
        residual = target - _project(target, straight, weights / (1 + (residual / unit) ** 2))
    middle, unit = _peak(residual, weights) or (0.0, unit)
    z = (residual - middle) / unit
    stretched = _table_fit(np.arcsinh(z), weights)
    values = stretched.values - np.log(unit * np.sqrt(1 + z * z))
    sharp = Fit(values, stretched.cost + _STRETCH_PARAMETERS)
    return max(plain, sharp, key=lambda fit: fit.worth(weights))


def value_fit(target: Array, straight: Array, causes: Array, weights: Array) -> Fit:
    """The better of a straight equation, and one with curves and a changing spread."""
    plain = _straight_fit(target, straight, weights)
    if not len(causes):
        return plain
    basis, fitted = _add_products(target, straight, causes, weights)
    with_fitted = np.vstack([causes, bounded(fitted, weights)])
    spread, n_spread_terms = _spread(target - fitted, with_fitted, weights)
    if n_spread_terms:
        precise = weights / spread**2
        precise *= weights.sum() / precise.sum()
        basis, fitted = _add_products(target, basis, causes, precise)
        spread, n_spread_terms = _spread(target - fitted, with_fitted, weights)
    n_terms = len(basis) - len(straight) + n_spread_terms
    if not n_terms:
        return plain
    noise = _table_fit((target - fitted) / spread, weights)
    curved = Fit(
        noise.values - np.log(spread), noise.cost + n_terms * term_cost(len(causes), weights.sum())
    )
    return max(plain, curved, key=lambda fit: fit.worth(weights))


def event_fit(happened: Array, straight: Array, causes: Array, weights: Array) -> Fit:
    """The fit of a logistic regression, for a two-valued column or a value on a limit."""
    basis, _ = _add_products(1.0 * happened, straight.clip(-_REACH, _REACH), causes, weights)
    basis[1:] = bounded(basis[1:], weights)  # for Newton's steps in single precision
    coefficients = np.zeros(len(basis))  # the constant's comes last
    rows = (each.astype(np.float32) for each in (happened, np.zeros(len(weights)), weights))
    fit_logistic(basis.astype(np.float32), np.arange(1, len(basis)), *rows, coefficients)
    log_odds = np.roll(coefficients, 1) @ basis
    values = -np.logaddexp(0, np.where(happened, -log_odds, log_odds))
    return Fit(values, (len(basis) - len(straight)) * term_cost(len(causes), weights.sum()))
