"""Weighted, standardised rows: the form in which every search sees its data."""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from ._columns import ColumnModel
from ._missing import Moments, impute

RIDGE = 1e-12  # keeps the correlations of collinear columns positive definite
_LARGEST_Z = 1e9  # keeps squares finite in float32; only rows of no weight reach it
# A column that lacks fewer of its cells counts as complete, with their conditional means.
NEGLIGIBLY_MISSING = 0.005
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

    def given(self, known: Array) -> "Sample":
        """The other columns' standardised residuals on those in the mask `known`."""
        rest = self.subset(np.flatnonzero(~known))
        across = self.correlation[np.ix_(known, ~known)]
        slopes = np.linalg.solve(self.correlation[np.ix_(known, known)], across).T
        covariance = rest.correlation - slopes @ across
        scale = np.sqrt(np.maximum(covariance.diagonal(), RIDGE))
        z = (rest.z - slopes.astype(np.float32) @ self.z[known]) / scale[:, None].astype(np.float32)
        return rest._replace(z=z, correlation=covariance / scale / scale[:, None])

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


def _origin(columns: Array, weights: Array) -> Array:
    """A value of each column, from which a constant's deviations are exactly 0."""
    origin = columns[:, weights.argmax()].copy()
    for i in np.flatnonzero(np.isnan(origin)):
        origin[i] = np.nan_to_num(columns[i, (weights * ~np.isnan(columns[i])).argmax()])
    return origin


def _centre(deviations: Array, weights: Array) -> tuple[Array, Array]:
    """Centre complete columns in place. Return their mean, and the weighted sums of products."""
    mean = deviations @ weights / max(weights.sum(), 1e-300)
    deviations -= mean[:, None]
    if weights.min() == weights.max():
        return mean, weights[0] * (deviations @ deviations.T)
    weighted = deviations * np.sqrt(weights)
    return mean, weighted @ weighted.T


def _fill(
    rows: Array, weights: Array, size: float, mean: Array, products: Array, start: Sample | None
) -> Array:
    """Fill `rows` (n, p) in place; return the summed covariance that their filled cells lack.

    The complete rows have this `size`, `mean` and these sums of `products` about it. `start` is in
    the same coordinates.
    """
    is_missing = np.isnan(rows)
    shares = ~is_missing * weights[:, None]
    sizes = np.maximum(size + shares.sum(axis=0), 1e-30)
    zeroed = np.where(shares > 0, rows, 0.0)
    centre = (size * mean + np.einsum("ri,ri->i", shares, zeroed)) / sizes
    zeroed -= centre
    squares = np.einsum("ri,ri,ri->i", shares, zeroed, zeroed)
    scale = np.sqrt((squares + products.diagonal() + size * (mean - centre) ** 2) / sizes)
    varies = np.flatnonzero(scale > 0)
    among = np.ix_(varies, varies)
    if start is not None:
        centre[varies] = start.mean[varies]
        scale[varies] = start.scale[varies]
    uncertainty = np.zeros(products.shape)
    filled = np.zeros(rows.shape)
    if len(varies):
        offset = (mean - centre)[varies] / scale[varies]
        units = np.outer(scale[varies], scale[varies])
        whole = Moments(
            size, size * offset, products[among] / units + size * np.outer(offset, offset)
        )
        standardized = (rows - centre)[:, varies] / scale[varies]
        found = impute(
            whole, standardized, weights, None if start is None else start.correlation[among]
        )
        filled[:, varies] = found.rows * scale[varies]
        uncertainty[among] = found.uncertainty * units
    np.copyto(rows, filled + centre, where=is_missing)
    return uncertainty


def _centred(
    columns: Array, weights: Array, start: Sample | None
) -> tuple[Array, Array, Array, Array]:
    """The deviations with NaN filled in, the mean, the sums of products, and the rows with NaN."""
    origin = _origin(columns, weights)
    deviations = np.subtract(columns, origin[:, None], dtype=np.float64, order="C")
    incomplete = np.flatnonzero(np.isnan(deviations.sum(axis=0)))
    shares = weights.astype(np.float64)
    if not len(incomplete):
        mean, products = _centre(deviations, shares)
        return deviations, origin + mean, products, incomplete
    rows = np.ascontiguousarray(deviations[:, incomplete].T)
    row_weights = shares[incomplete]
    deviations[:, incomplete] = 0
    shares[incomplete] = 0
    size = shares.sum()
    mean, products = _centre(deviations, shares)
    start = None if start is None else start._replace(mean=start.mean - origin)
    uncertainty = _fill(rows, row_weights, size, mean, products, start)
    rows -= mean
    size, totals, products = Moments(size, np.zeros(len(mean)), products).plus(rows, row_weights)
    deviations[:, incomplete] = rows.T
    deviations -= (totals / size)[:, None]
    products += uncertainty - np.outer(totals, totals) / size
    return deviations, origin + mean + totals / size, (products + products.T) / 2, incomplete


def standardize(
    columns: Array, weights: Array, rounding: Array, start: Sample | None = None
) -> Sample:
    """Standardise `columns`, which holds one variable a row, and NaN for a missing value.

    With missing values, `start` is an earlier estimate from which EM takes a single step.
    """
    p = len(columns)
    deviations, mean, products, incomplete = _centred(columns, weights, start)
    observed = ~np.isnan(columns) if len(incomplete) else None
    size = float(weights.sum(dtype=np.float64))
    covariance = products / size
    scale = np.sqrt(np.maximum(covariance.diagonal(), 0))
    magnitude = np.abs(mean)
    constant = scale <= np.finfo(float).eps * magnitude  # nothing but the last bit varies
    if constant.any():
        stand_in = np.where(rounding > 1e-9 * magnitude, rounding, np.maximum(magnitude, 1))
        scale = np.where(constant, stand_in, scale)
    correlation = covariance / scale / scale[:, None]
    correlation.flat[:: p + 1] = 1 + RIDGE
    z = np.empty(columns.shape, np.float32)
    with np.errstate(over="ignore"):
        np.multiply(deviations, 1 / scale[:, None], out=z)
    z.clip(-_LARGEST_Z, _LARGEST_Z, out=z)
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
