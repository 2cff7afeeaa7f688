"""Missing values, through the means and covariances that the observed cells imply.

The best linear prediction of a missing cell needs no normality, so the EM algorithm of a normal
model estimates the covariance of a linear non-Gaussian one as well (Dempster et al. 1977).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from .._core import Array, check_limit, kernel

_MAX_STEPS = 40
_MAX_WORK = 10**10  # multiplications in one step of EM; a few seconds
# EM ends when a step moves the covariance by this many standard errors, as a root mean square.
_SETTLED = 0.15
# Times columns over rows, this share of each variance is held back when cells are predicted. On
# few rows EM would otherwise invent exact relations among the cells that it fills.
_SHRINKAGE = 0.02
_LEAST_START_EIGENVALUE = 0.02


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


def precision_of(correlation: Array, size: float) -> Array:
    """The inverse of a correlation matrix from `size` rows, made safe to predict cells with."""
    p = len(correlation)
    factor, _ = dpotrf(correlation + (_SHRINKAGE * p / max(size, p) + 1e-9) * np.eye(p))
    upper, _ = dpotri(factor)
    return np.asarray(upper + np.triu(upper, 1).T)


def observed_moments(columns: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's mean and deviation, over the rows that have it; 0 if there are none."""
    shares = ~np.isnan(columns) * weights
    origin = np.nan_to_num(columns[np.arange(len(columns)), shares.argmax(axis=1)])
    sizes = np.maximum(shares.sum(axis=1, dtype=np.float64), 1e-30)
    shifted = np.where(shares > 0, columns - origin[:, None], 0.0)  # exactly 0 if constant
    offset = np.einsum("ir,ir->i", shifted, shares) / sizes
    shifted -= offset[:, None]
    return origin + offset, np.sqrt(np.einsum("ir,ir,ir->i", shifted, shifted, shares) / sizes)


def _pairwise_start(rows: Array, weights: Array, gram: Array, size: float) -> Array:
    """Covariances over the rows that have both columns, as a positive definite matrix."""
    observed = ~np.isnan(rows)
    zeroed = np.where(observed, rows, 0.0)
    pair_sizes = size - weights.sum() + (observed.T * weights) @ observed
    covariance = (gram + (zeroed.T * weights) @ zeroed) / np.maximum(pair_sizes, 1)
    np.fill_diagonal(covariance, 1)
    values, vectors = np.linalg.eigh(covariance)
    least = _LEAST_START_EIGENVALUE * np.sqrt(1 - observed.sum() / observed.size)
    return np.asarray(vectors * np.maximum(values, max(least, -values[0])) @ vectors.T)


def impute(deviations: Array, weights: Array, correlation: Array | None = None) -> Array:
    """Fill standardised columns (p, n) in place; return the summed uncertainty of those cells.

    With a `correlation`, that is one step of EM from it. Without, EM runs until it settles.
    """
    is_missing = np.isnan(deviations)
    incomplete = is_missing.any(axis=0)
    work = np.sum(is_missing.sum(axis=0, dtype=np.float64) ** 3)
    check_limit(
        "missing cells (their number in each row, cubed and summed)",
        work,
        _MAX_WORK,
        "Drop the emptiest columns, or fit on fewer rows.",
    )
    size = float(weights.sum(dtype=np.float64))
    rows = np.ascontiguousarray(deviations[:, incomplete].T)
    shares = weights[incomplete].astype(np.float64)
    if correlation is not None:
        found = complete(rows, precision_of(correlation, size), shares)
        deviations[:, incomplete] = found.rows.T
        return found.uncertainty
    whole = deviations[:, ~incomplete]
    weighted = whole * weights[~incomplete]
    whole_sum = weighted.sum(axis=1)
    whole_gram = weighted @ whole.T
    mean = np.zeros(len(deviations))
    covariance = _pairwise_start(rows, shares, whole_gram, size)
    for _ in range(_MAX_STEPS):
        precision = precision_of(covariance, size)
        found = complete(rows - mean, precision, shares)
        filled = found.rows + mean
        mean = (whole_sum + shares @ filled) / size
        gram = whole_gram + (filled.T * shares) @ filled + found.uncertainty
        step = gram / size - np.outer(mean, mean) - covariance
        covariance += step
        relative = precision @ step
        if size * np.mean(relative * relative.T) < _SETTLED**2:
            break
    deviations[:, incomplete] = filled.T
    return found.uncertainty
