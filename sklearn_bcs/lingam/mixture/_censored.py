"""One equation that may bend, fitted to cells that each stand for an interval.

A cell's interval reaches halfway to the next value in its column, and without end from the first
and the last. So a rounded value, a rating, a yes or no and a value on a floor all have a
probability, and no class can gain by sitting on a tie.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._core import Array, kernel
from ..search._density import KNOTS, STEP, WARP, Z_LIMIT, fit_densities
from ._curves import REACH, fit_curve
from ._problem import draw_within

_TIED = 0.01  # the share of the rows on one value from which its interval is too wide to ignore
_COARSE = 0.05  # the chance that two rows tie, above which only the order of the values counts
_VERY_SKEWED = 2.0  # how many times as long one side of a column is as the other
_ROUNDS = 2  # of fitting a curve, its spread and its noise in turn
_SMALL_RESIDUAL = 0.3  # of the mean size; added before the logarithm, which 0 would dominate
_MOST_LOG_SPREAD = 2.5
_LONG_TAILED = 1.7  # a residual's deviation over its mean size; 1.25 if normal, 1.41 if Laplace's
_ROBUST_STEPS = 8


class Scale(NamedTuple):
    """One way to measure the columns.

    Attributes
    ----------
    values, lower, upper : (p, n) the cells and their intervals.
    drawn : (p, n) with a draw from its interval in place of each tied cell.
    is_ranked : (p,) a mask of the columns that are normal scores.
    """

    values: Array
    lower: Array
    upper: Array
    drawn: Array
    is_ranked: Array


class Causes(NamedTuple):
    """What may explain a column, standardised: see `fit_curve`."""

    parents: Array
    singles: Array
    factors: Array


class Fit(NamedTuple):
    """Each row's log probability, the nats to take off their sum, and the nats that curves gain."""

    values: Array
    cost: float
    misfit: float = 0.0

    def worth(self, weights: Array) -> float:
        """The penalised log-likelihood of weighted rows."""
        return float(self.values @ weights - self.cost)


def _without_skew(cells: Array) -> Array:
    """Values and bounds (3, n), after a shifted logarithm if that makes them far more symmetric."""
    low, middle, high = np.quantile(cells[0], [0.05, 0.5, 0.95])
    short, long = sorted([middle - low, high - middle])
    if long <= _VERY_SKEWED * short:
        return cells
    distance = short * long / (long - short)  # from the median to the logarithm's zero
    zero = middle - np.copysign(distance, high + low - 2 * middle)
    unit = (distance - short) / 2  # arcsinh is a logarithm from here on, and finite before
    return np.asarray(np.arcsinh((cells - zero) / unit))


def scales_of(columns: Array) -> tuple[Scale, Scale]:
    """The columns as recorded; and with the coarse ones as normal scores and skewed ones as logs.

    Normal scores for all would close the gaps that are the best sign of classes.
    """
    p, n = columns.shape
    recorded, reshaped = np.empty((2, 3, p, n))
    is_tied = np.empty((p, n), bool)
    is_ranked = np.empty(p, bool)
    for i, column in enumerate(columns):
        values, steps, counts = np.unique(column, return_inverse=True, return_counts=True)
        bounds = np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])
        recorded[:, i] = column, bounds[steps], bounds[steps + 1]
        is_tied[i] = counts[steps] > 1 + _TIED * n
        is_ranked[i] = counts @ counts > _COARSE * n**2
        if is_ranked[i]:
            ranks = np.cumsum(counts) - np.outer([0.5, 1, 0], counts)
            reshaped[:, i] = ndtri(ranks / n)[:, steps]
        else:
            reshaped[:, i] = _without_skew(recorded[:, i])

    def scale(cells: Array, is_ranked: Array) -> Scale:
        values, lower, upper = cells
        return Scale(values, lower, upper, draw_within(values, lower, upper, is_tied), is_ranked)

    return scale(recorded, np.zeros(p, bool)), scale(reshaped, is_ranked)


def standardized(values: Array, weights: Array) -> Array:
    """Each row of `values` with weighted mean 0 and variance 1, as float32."""
    shares = weights / weights.sum(dtype=np.float64)
    centred = values - (values @ shares)[:, None]
    centred /= np.sqrt(centred**2 @ shares + 1e-12)[:, None]
    return np.asarray(centred.clip(-1e6, 1e6), np.float32)  # only rows of no weight get so far


@kernel
def distribution(z: Array, table: Array, totals: Array) -> Array:
    """The distribution function of a density's table, given its values at the knots."""
    levels = np.empty(len(z))
    for r in range(len(z)):
        held = min(max(z[r], -Z_LIMIT), Z_LIMIT)
        levels[r] = (held / np.sqrt(WARP * WARP + held * held) + 1) / STEP
    for r in range(len(z)):
        knot = min(np.uint64(np.int64(levels[r])), np.uint64(KNOTS - 2))
        part = levels[r] - knot
        rise = table[knot + np.uint64(1)] - table[knot]
        levels[r] = totals[knot] + STEP * part * (table[knot] + part * rise / 2)
    return levels


@lru_cache(maxsize=1)
def _lots(n_rows: int) -> Array:
    """Evenly spread numbers from 0 to 1. The rows are in no order, so they are as good as drawn."""
    return np.asarray(np.arange(n_rows) * (np.sqrt(5) - 1) / 2 % 1)


class _Target:
    """A column's cells in one class. Stochastic EM draws the tied ones again after each fit."""

    def __init__(
        self, values: Array, lower: Array, upper: Array, weights: Array, has_ties: bool = False
    ) -> None:
        self.values = values
        self.bounds = lower, upper
        self.has_ties = has_ties
        self.weights = weights
        self.size = float(weights.sum())

    def fit_noise(self, centre: Array, spread: Array | float, cost: float) -> Fit:
        """The fit of these centres and spreads with the best density that has one mode."""
        z = ((self.values - centre) / spread).astype(np.float32)
        scales, (table,), optimism = fit_densities(
            z[None], self.weights, self.size, np.zeros(1), cautious=True
        )
        spread = spread * scales[0]
        totals = STEP * (np.cumsum(table) - (table + table[0]) / 2)
        below, above = (distribution((b - centre) / spread, table, totals) for b in self.bounds)
        chances = above - below
        if self.has_ties:
            knots = (np.arange(KNOTS) * STEP - 1).clip(STEP / 4 - 1, 1 - STEP / 4)
            u = np.interp(below + _lots(len(z)) * chances, totals, knots)
            self.values = (centre + spread * WARP * u / np.sqrt(1 - u * u)).clip(*self.bounds)
        return Fit(np.log(np.maximum(chances, np.finfo(float).eps)), cost + optimism)

    def fit_peak(self, centre: Array, parents: Array, cost: float) -> Fit | None:
        """For long-tailed noise, a straight equation whose density is on a logarithmic scale.

        Such tails throw least squares off by more than the width of the peak, which is too sharp
        for a table too. So the rows are reweighted as by Cauchy's density.
        """
        shares = self.weights / self.size
        sizes = np.abs(self.values - centre)
        if sizes**2 @ shares <= (_LONG_TAILED * sizes @ shares) ** 2:
            return None
        least = 1e-3 * sizes @ shares
        for _ in range(_ROBUST_STEPS):
            unit = np.exp(np.log(np.abs(self.values - centre) + least) @ shares)
            robust = self.weights / (1 + ((self.values - centre) / unit) ** 2)
            centre, _ = fit_curve(self.values, robust, self.size, parents, parents[:0], parents[:0])
        cells = np.arcsinh((np.array([self.values, *self.bounds]) - centre) / unit)
        return _Target(cells[0], cells[1], cells[2], self.weights).fit_noise(
            np.zeros(len(centre)), 1.0, cost
        )

    def fit_spread(
        self, centre: Array, spread: Array | float, causes: Causes
    ) -> tuple[Array, float]:
        """One step toward a log-linear model of the residual's size; and what its terms cost."""
        sizes = np.abs(self.values - centre) / spread
        sizes /= sizes @ self.weights / self.size + 1e-20
        working = np.log(spread) + (1 + 2 * _SMALL_RESIDUAL) * np.log(sizes + _SMALL_RESIDUAL)
        expected = standardized(centre[None], self.weights).clip(-REACH, REACH)
        singles, factors = (np.vstack([terms, expected]) for terms in causes[1:])
        logs, cost = fit_curve(working, self.weights, self.size, expected[:0], singles, factors)
        logs -= logs @ self.weights / self.size
        return np.exp(logs.clip(-_MOST_LOG_SPREAD, _MOST_LOG_SPREAD)), cost


def fit_equation(scale: Scale, i: int, causes: Causes, weights: Array) -> Fit:
    """The best of straight equations for a column, and ones with curves and a changing spread."""
    has_ties = bool((scale.drawn[i] != scale.values[i]).any())
    target = _Target(scale.drawn[i], scale.lower[i], scale.upper[i], weights, has_ties)
    none = causes.parents[:0]
    centre, _ = fit_curve(target.values, weights, target.size, causes.parents, none, none)
    # By the BIC, for the parents' weights and the noise's place and scale.
    least_cost = (len(causes.parents) + 2) * np.log(max(target.size, 2)) / 2
    spread: Array | float = 1.0
    fits = [target.fit_noise(centre, spread, least_cost)]
    if peaked := target.fit_peak(centre, causes.parents, least_cost):
        fits.append(peaked)
    for _ in range(_ROUNDS):
        centre, cost = fit_curve(target.values, weights / spread**2, target.size, *causes)
        spread, spread_cost = target.fit_spread(centre, spread, causes)
        if not (cost or spread_cost or target.has_ties):
            break
        fits.append(target.fit_noise(centre, spread, least_cost + cost + spread_cost))
    worths = np.array([fit.worth(weights) for fit in fits])
    return fits[worths.argmax()]._replace(misfit=worths.max() - worths[0])
