"""Weighted, standardised rows: the form in which every search sees its data."""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from ._columns import BLOCK_CELLS, ColumnModel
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

    def subset(self, columns: Array) -> Sample:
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

    def given(self, known: Array) -> Sample:
        """The other columns' standardised residuals on those in the mask `known`."""
        rest = self.subset(np.flatnonzero(~known))
        across = self.correlation[np.ix_(known, ~known)]
        slopes = np.linalg.solve(self.correlation[np.ix_(known, known)], across).T
        covariance = rest.correlation - slopes @ across
        scale = np.sqrt(np.maximum(covariance.diagonal(), RIDGE))
        z = (rest.z - slopes.astype(np.float32) @ self.z[known]) / scale[:, None].astype(np.float32)
        return rest._replace(z=z, correlation=covariance / scale / scale[:, None])

    def take(self, rows: Array | slice) -> Sample:
        """Some of the rows, in the units of all."""
        if isinstance(rows, slice) and rows == slice(None):
            return self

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


def _fill(rows: Array, weights: Array, whole: Moments, start: Sample | None) -> Array:
    """Fill `rows` (n, p) in place; return the summed covariance that their filled cells lack.

    `whole` sums up the complete rows. It and `start` are in the coordinates of `rows`.
    """
    is_missing = np.isnan(rows)
    shares = ~is_missing * weights[:, None]
    sizes = np.maximum(whole.size + shares.sum(axis=0), 1e-30)
    zeroed = np.where(shares > 0, rows, 0.0)
    shares *= zeroed
    centre = (whole.totals + shares.sum(axis=0)) / sizes
    squares = (whole.products.diagonal() + np.einsum("ri,ri->i", shares, zeroed)) / sizes
    scale = np.sqrt(np.maximum(squares - centre**2, 0))
    varies = np.flatnonzero(scale > 0)
    among = np.ix_(varies, varies)
    if start is not None:
        centre[varies] = start.mean[varies]
        scale[varies] = start.scale[varies]
    uncertainty = np.zeros(whole.products.shape)
    filled = np.zeros(rows.shape)
    if len(varies):
        units = np.outer(scale[varies], scale[varies])
        size, totals, products = whole.about(centre)
        found = impute(
            Moments(size, totals[varies] / scale[varies], products[among] / units),
            (rows - centre)[:, varies] / scale[varies],
            weights,
            None if start is None else start.correlation[among],
        )
        filled[:, varies] = found.rows * scale[varies]
        uncertainty[among] = found.uncertainty * units
    np.copyto(rows, filled + centre, where=is_missing)
    return uncertainty


def _blocks(columns: Array) -> list[slice]:
    p, n = columns.shape
    step = max(BLOCK_CELLS // p, p)
    return [slice(start, start + step) for start in range(0, n, step)]


def _complete_moments(columns: Array, origin: Array, weights: Array) -> tuple[Moments, Array]:
    """Of the rows that lack nothing, about `origin`; and the positions of the other rows."""
    p, n = columns.shape
    moments = Moments(0.0, np.zeros(p), np.zeros((p, p)))
    is_incomplete = np.empty(n, bool)
    for block in _blocks(columns):
        deviations = np.subtract(columns[:, block], origin[:, None], dtype=np.float64, order="C")
        shares = weights[block].astype(np.float64)
        is_incomplete[block] = lacks = np.isnan(deviations.sum(axis=0))
        if lacks.any():
            deviations[:, lacks] = shares[lacks] = 0
        moments = moments.plus(deviations.T, shares)
    return moments, np.flatnonzero(is_incomplete)


def standardize(
    columns: Array, weights: Array, rounding: Array, start: Sample | None = None
) -> Sample:
    """Standardise `columns`, which holds one variable a row, and NaN for a missing value.

    With missing values, `start` is an earlier estimate from which EM takes a single step.
    """
    p = len(columns)
    origin = _origin(columns, weights)
    moments, incomplete = _complete_moments(columns, origin, weights)
    if len(incomplete):
        rows = np.subtract(columns[:, incomplete].T, origin, dtype=np.float64, order="C")
        shares = weights[incomplete].astype(np.float64)
        start = None if start is None else start._replace(mean=start.mean - origin)
        uncertainty = _fill(rows, shares, moments, start)
        moments = moments.plus(rows, shares)
        moments.products[:] += (uncertainty + uncertainty.T) / 2
    size = moments.size
    offset = moments.totals / max(size, 1e-300)
    covariance = moments.products / size - offset * offset[:, None]
    mean = origin + offset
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
        for block in _blocks(columns):
            np.multiply(columns[:, block] - mean[:, None], 1 / scale[:, None], out=z[:, block])
        if len(incomplete):
            z[:, incomplete] = ((rows - offset) / scale).T
    z.clip(-_LARGEST_Z, _LARGEST_Z, out=z)
    observed = ~np.isnan(columns, order="C") if len(incomplete) else None
    return Sample(z, weights, size, mean, scale, correlation, constant, rounding / scale, observed)


def log_odds(expected: Array, low: Array, high: Array) -> Array:
    """The log odds of the high value, in a two-valued column with this expected value."""
    rate = np.clip((expected - low) / (high - low), LEAST_RATE, 1 - LEAST_RATE)
    return np.asarray(np.log(rate / (1 - rate)))


def sample_of(
    columns: Array,
    weights: Array,
    kinds: ColumnModel,
    shifts: Array | None = None,
    start: Sample | None = None,
) -> Sample:
    """`standardize`, with the two-valued columns marked. `shifts` were taken out of `columns`.

    `kinds` describes the first columns. Any others are their lags.
    """
    rounding = np.concatenate([kinds.rounding] * (len(columns) // len(kinds.rounding)))
    sample = standardize(columns, weights, rounding, start)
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
