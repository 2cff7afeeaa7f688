"""Weighted, standardised rows: the form in which every search sees its data."""

from typing import NamedTuple

import numpy as np

from .._core import Array
from ._columns import ColumnModel
from ._missing import impute, observed_moments

RIDGE = 1e-12  # keeps the correlations of collinear columns positive definite
_BLOCK_CELLS = 2**16  # stay in cache
_LARGEST_Z = 1e9  # keeps squares finite in float32; only rows of no weight reach it
LEAST_RATE = 0.01  # a context in which a two-valued column never varies still has finite log odds


class Outcomes(NamedTuple):
    """The two-valued columns, as the targets of logistic regressions.

    Attributes
    ----------
    row : (p,) where each column is in the other two arrays, or -1.
    is_high : (two-valued columns, rows) float32, 1 or 0.
    offsets : the same shape: the log odds that the row's context alone gives.
    """

    row: Array
    is_high: Array
    offsets: Array


class Sample(NamedTuple):
    """Columns with weighted mean 0 and variance 1.

    Attributes
    ----------
    z : (p, n) float32. A missing cell holds its conditional mean.
    weights : (n,) float32.
    size : the sum of the weights.
    mean, scale : (p,) what was taken out of the columns.
    correlation : (p, p)
    constant : (p,) a mask.
    rounding : (p,) in units of z: any finer detail is rounding noise.
    observed : (p, n) a mask, or None if no cell is missing.
    outcomes : the two-valued columns, or None to treat every column as continuous.
    """

    z: Array
    weights: Array
    size: float
    mean: Array
    scale: Array
    correlation: Array
    constant: Array
    rounding: Array
    observed: Array | None = None
    outcomes: Outcomes | None = None

    def subset(self, columns: Array) -> "Sample":
        """Some of the columns."""
        outcomes = self.outcomes
        return Sample(
            z=self.z[columns],
            weights=self.weights,
            size=self.size,
            mean=self.mean[columns],
            scale=self.scale[columns],
            correlation=self.correlation[np.ix_(columns, columns)],
            constant=self.constant[columns],
            rounding=self.rounding[columns],
            observed=None if self.observed is None else self.observed[columns],
            outcomes=None if outcomes is None else outcomes._replace(row=outcomes.row[columns]),
        )

    def take(self, rows: Array | slice) -> "Sample":
        """Some of the rows, in the units of all."""

        def taken(cells: Array) -> Array:
            return np.ascontiguousarray(cells[..., rows])

        outcomes = self.outcomes
        if outcomes is not None:
            outcomes = Outcomes(outcomes.row, taken(outcomes.is_high), taken(outcomes.offsets))
        return self._replace(
            z=taken(self.z),
            weights=taken(self.weights),
            size=float(self.weights[rows].sum(dtype=np.float64)),
            observed=None if self.observed is None else taken(self.observed),
            outcomes=outcomes,
        )

    def scarcity(self) -> Array:
        """For each edge, all the rows over those that speak of it; 1 without missing values.

        Those are the rows that have both its ends, less an allowance for lacking the effect's
        other parents.
        """
        if self.observed is None:
            return np.ones(self.correlation.shape)
        observed = self.observed.astype(np.float32)
        shares = ((observed * self.weights) @ observed.T).astype(np.float64) / self.size
        usually_observed = np.median(shares.diagonal()[~self.constant | self.constant.all()])
        return np.asarray(1 / np.maximum(shares * usually_observed, 1e-3 / self.size))

    def weights_with(self, columns: Array) -> Array:
        """The rows' weights, with 0 for a row that lacks one of these columns."""
        if self.observed is None:
            return self.weights
        return np.asarray(self.weights * self.observed[columns].all(axis=0))


def _fill(columns: Array, weights: Array, start: Sample | None) -> tuple[Array, Array]:
    """The columns with conditional means for NaN, and the summed covariance that those lack."""
    mean, scale = observed_moments(columns, weights)
    varies = np.flatnonzero(scale > 0)
    among = np.ix_(varies, varies)
    if start is not None:
        mean[varies] = start.mean[varies]
        scale[varies] = start.scale[varies]
    is_missing = np.isnan(columns)
    deviations = np.zeros(columns.shape)
    uncertainty = np.zeros((len(columns), len(columns)))
    if is_missing[varies].any():
        standardized = (columns[varies] - mean[varies, None]) / scale[varies, None]
        correlation = None if start is None else start.correlation[among]
        uncertainty[among] = impute(standardized, weights, correlation)
        deviations[varies] = standardized
    filled = np.where(is_missing, mean[:, None] + scale[:, None] * deviations, columns)
    return filled, uncertainty * np.outer(scale, scale)


def _moments(columns: Array, weights: Array, blocks: list[slice]) -> tuple[Array, Array]:
    """The weighted mean, and the weighted sum of the deviations' products."""
    shares = weights.astype(np.float64)
    origin = columns[:, shares.argmax(), None]  # makes a constant's deviations exactly 0
    total = sum((columns[:, rows] - origin) @ shares[rows] for rows in blocks)
    mean = origin[:, 0] + total / shares.sum()
    products = np.zeros((len(columns), len(columns)))
    for rows in blocks:
        deviations = columns[:, rows] - mean[:, None]
        deviations *= np.sqrt(shares[rows])
        products += deviations @ deviations.T
    return mean, products


def standardize(
    columns: Array, weights: Array, rounding: Array, start: Sample | None = None
) -> Sample:
    """Standardise `columns`, which holds one variable a row, and NaN for a missing value.

    With missing values, `start` is an earlier estimate from which EM takes a single step.
    """
    p, n = columns.shape
    observed = None
    uncertainty: Array | float = 0.0
    if np.isnan(columns.min()):
        observed = ~np.isnan(columns)
        columns, uncertainty = _fill(columns, weights, start)
    size = float(weights.sum(dtype=np.float64))
    step = max(_BLOCK_CELLS // p, p)
    blocks = [slice(first, first + step) for first in range(0, n, step)]
    mean, products = _moments(columns, weights, blocks)
    covariance = (products + uncertainty) / size
    scale = np.sqrt(covariance.diagonal())
    magnitude = np.abs(mean)
    constant = scale <= np.finfo(float).eps * magnitude  # nothing but the last bit varies
    if constant.any():
        stand_in = np.where(rounding > 1e-9 * magnitude, rounding, np.maximum(magnitude, 1))
        scale = np.where(constant, stand_in, scale)
    correlation = covariance / scale / scale[:, None]
    correlation.flat[:: p + 1] = 1 + RIDGE
    z = np.empty((p, n), np.float32)
    for rows in blocks:
        deviations = columns[:, rows] - mean[:, None]
        deviations *= 1 / scale[:, None]
        deviations.clip(-_LARGEST_Z, _LARGEST_Z, out=z[:, rows])
    return Sample(z, weights, size, mean, scale, correlation, constant, rounding / scale, observed)


def log_odds(expected: Array, low: Array, high: Array) -> Array:
    """The log odds of the high value, in a two-valued column with this expected value."""
    rate = np.clip((expected - low) / (high - low), LEAST_RATE, 1 - LEAST_RATE)
    return np.asarray(np.log(rate / (1 - rate)))


def with_outcomes(
    sample: Sample, columns: Array, kinds: ColumnModel, shifts: Array | None = None
) -> Sample:
    """The sample with its two-valued columns marked. `shifts` were taken out of `columns`."""
    chosen = np.flatnonzero(kinds.two_valued)
    if not len(chosen):
        return sample
    shift = np.zeros((len(chosen), columns.shape[1])) if shifts is None else shifts[chosen]
    low = kinds.low[chosen, None]
    high = kinds.high[chosen, None]
    is_high = columns[chosen] + shift > (low + high) / 2
    offsets = log_odds(sample.mean[chosen, None] + shift, low, high)
    row = np.full(len(columns), -1)
    row[chosen] = np.arange(len(chosen))
    outcomes = Outcomes(row, is_high.astype(np.float32), offsets.astype(np.float32))
    return sample._replace(outcomes=outcomes)
