"""Missing values, through the means and covariances that the observed cells imply.

The best linear prediction of a missing cell needs no normality. So where cells are missing by
chance, or because of their observed causes, the EM algorithm of a normal model (Dempster et al.
1977) estimates the covariance of a linear non-Gaussian one as well.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from ..._core import Array, check_limit, kernel

_MAX_STEPS = 40
_MAX_WORK = 10**10  # multiplications in one step of EM; a few seconds
# EM ends when a step moves the covariance by this many standard errors, as a root mean square.
_SETTLED = 0.15
_RIDGE = 1e-6  # keeps the precision of collinear columns finite


class Completion(NamedTuple):
    """Rows whose missing cells hold their conditional means.

    Attributes
    ----------
    rows : (n, p)
    log_determinants : (n,) of the precision among each row's missing cells.
    uncertainty : (p, p) the weighted sum of the rows' conditional covariances.
    """

    rows: Array
    log_determinants: Array
    uncertainty: Array


@kernel(reorder=True, allocates=False)
def _condition(
    rows: Array,
    precision: Array,
    weights: Array,
    log_determinants: Array,
    uncertainty: Array,
    missing: Array,
    block: Array,
) -> None:
    """Fill `rows` in place. `missing` (p) and `block` (p + 1, p + 4) are room to work in."""
    n, p = rows.shape
    for r in range(n):
        k = 0
        for j in range(p):
            if rows[r, j] != rows[r, j]:
                rows[r, j] = 0.0
                missing[k] = j
                k += 1
        # The precision among the missing cells, with the pull of the observed ones in column k.
        for a in range(k):
            pull = 0.0
            for j in range(p):
                pull -= precision[missing[a], j] * rows[r, j]
            for b in range(k):
                block[a, b] = precision[missing[a], missing[b]]
            block[a, k] = pull
        for pivot in range(k):  # Gauss-Jordan, which leaves the inverse and the solution
            inverse = 1 / max(block[pivot, pivot], 1e-300)
            log_determinants[r] -= np.log(inverse)
            block[pivot, pivot] = 1.0
            for b in range(k + 1):
                block[pivot, b] *= inverse
            for a in range(k):
                if a != pivot:
                    factor = block[a, pivot]
                    block[a, pivot] = 0.0
                    for b in range(k + 1):
                        block[a, b] -= factor * block[pivot, b]
        for a in range(k):
            rows[r, missing[a]] = block[a, k]
            for b in range(k):
                uncertainty[missing[a], missing[b]] += weights[r] * block[a, b]


def complete(deviations: Array, precision: Array, weights: Array | None = None) -> Completion:
    """Fill the NaN in rows (n, p) of deviations from the mean."""
    n, p = deviations.shape
    found = Completion(np.array(deviations, np.float64, order="C"), np.zeros(n), np.zeros((p, p)))
    _condition(
        found.rows,
        np.array(precision, order="C"),
        np.ones(n) if weights is None else np.array(weights, np.float64),
        found.log_determinants,
        found.uncertainty,
        np.empty(p, np.uint64),
        np.empty((p, p + 1)),
    )
    return found


def precision_of(correlation: Array) -> Array:
    """The inverse of a correlation matrix."""
    factor, _ = dpotrf(correlation + _RIDGE * np.eye(len(correlation)))
    upper, _ = dpotri(factor)
    return np.asarray(upper + np.triu(upper, 1).T)


def partial_correlations(correlation: Array) -> Array:
    """Of each two columns given all the others, above the diagonal."""
    precision = precision_of(correlation)
    scale = np.sqrt(precision.diagonal())
    return np.triu(-precision / scale / scale[:, None], 1)


class Moments(NamedTuple):
    """The total weight of some rows, and their weighted sums of deviations and of products."""

    size: float
    totals: Array
    products: Array

    def plus(self, rows: Array, weights: Array) -> Moments:
        """With more rows (n, p)."""
        if len(weights) and weights.min() == weights.max():
            products = weights[0] * (rows.T @ rows)
        else:
            scaled = rows.T * np.sqrt(weights)
            products = scaled @ scaled.T
        size = self.size + float(weights.sum())
        return Moments(size, self.totals + weights @ rows, self.products + products)

    def about(self, centre: Array) -> Moments:
        """Of the rows' deviations from `centre`."""
        totals = self.totals - self.size * centre
        products = self.products - np.outer(centre, self.totals) - np.outer(totals, centre)
        return Moments(self.size, totals, products)


def impute(
    whole: Moments, rows: Array, weights: Array, correlation: Array | None = None
) -> Completion:
    """Fill standardised rows (n, p). `whole` sums up the other rows, which lack nothing.

    With a `correlation`, that is one step of EM from it. Without, EM runs until it settles.
    """
    check_limit(
        "missing cells (their number in each row, cubed and summed)",
        np.sum(np.isnan(rows).sum(axis=1, dtype=np.float64) ** 3),
        _MAX_WORK,
        "Drop the emptiest columns, or fit on fewer rows.",
    )
    if correlation is not None:
        return complete(rows, precision_of(correlation), weights)
    size = whole.size + weights.sum()
    mean = np.zeros(rows.shape[1])
    covariance = np.eye(rows.shape[1])
    for _ in range(_MAX_STEPS):
        precision = precision_of(covariance)
        found = complete(rows - mean, precision, weights)
        found.rows[:] += mean
        _, totals, products = whole.plus(found.rows, weights)
        mean = totals / size
        step = (products + found.uncertainty) / size - np.outer(mean, mean) - covariance
        covariance += step
        relative = precision @ step
        if size * np.mean(relative * relative.T) < _SETTLED**2:
            break
    return found
