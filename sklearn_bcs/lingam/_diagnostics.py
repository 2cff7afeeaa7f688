"""Tests of LiNGAM's assumptions."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from .._core import Array
from .._core.sklearn_private import Interval, validate_params
from .._validation import check_numeric
from ._lingam import LiNGAM
from ._table import Table

_DEGREE = 4
_MIN_ROWS = 20
_ANY_KURTOSIS = 7


def _features(e: Array) -> Array:
    """Orthonormal rows: `e`, then polynomials of its ranks; zero where ties or tails spoil one."""
    ranks = 2 * stats.rankdata(e) / (len(e) + 1) - 1
    basis = np.ascontiguousarray(np.polynomial.legendre.legvander(ranks, _DEGREE).T)
    basis[1] = e
    for k, row in enumerate(basis):
        row -= (basis[:k] @ row) @ basis[:k]
        norm = np.linalg.norm(row)
        row *= 1 / norm if norm > 1e-6 * np.sqrt(len(e)) else 0
    # A product of features that sit on a few rows each would be far from normal.
    basis[len(e) * np.square(basis**2).sum(axis=1) > max(np.sqrt(len(e)) / 2, _ANY_KURTOSIS)] = 0
    return basis[1:]


def _pairwise_independence(e: Array, order: Array, adjacent: Array) -> Array:
    """Chi-squared p-values from the correlations of every two disturbances' features.

    Estimated weights would change the variance of any correlation that involves the earlier
    disturbance linearly. Features orthogonal to it are immune, so only those are used, and the
    plain correlation where no regression has removed it.
    """
    p, n = e.shape
    features = np.concatenate([_features(row) for row in e])
    squares = n * (features @ features.T).reshape(p, _DEGREE, p, _DEGREE) ** 2
    present = features.any(axis=1).reshape(p, _DEGREE)
    plain = ~adjacent & np.outer(present[:, 0], present[:, 0])
    statistic = squares[:, :, :, 1:].sum(axis=(1, 3)) + squares[:, 0, :, 0] * plain
    freedom = np.outer(present.sum(axis=1), present[:, 1:].sum(axis=1)) + plain
    position = np.argsort(order)
    later = (position[:, None] > position) & (freedom > 0)
    p_values = np.where(later, stats.chi2.sf(statistic, np.maximum(freedom, 1)), 1)
    return np.asarray(np.minimum(p_values, p_values.T))


@validate_params(
    {"estimator": [LiNGAM], "X": ["array-like"], "alpha": [Interval(Real, 0, 1, closed="neither")]},
    prefer_skip_nested_validation=True,
)
def check_assumptions(estimator: LiNGAM, X: Any, *, alpha: float = 0.05) -> Table:
    """Test whether each disturbance is non-Gaussian, and independent of the others.

    Dependence points to a hidden common cause, a nonlinear effect, a cycle or wrong cells.

    Parameters
    ----------
    estimator : LiNGAM
        A fitted model.
    X : array-like of shape (n_samples, n_features)
        The rows that it was fitted on; at least 20.
    alpha : float, default=0.05
        The level of each column's tests.

    Returns
    -------
    Table
        A row for each `column`. `normality_p` is the p-value of D'Agostino and Pearson's test,
        and `non_gaussian` is whether it rejects. `independence_p` is that of the column's most
        dependent `partner`, corrected for the number of partners, and `independent` is whether
        it does not reject. `continuous` is False for a column with two values, or with no
        disturbance; the latter's p-values are 1.
    """
    X = check_numeric(estimator, X, reset=False)
    if len(X) < _MIN_ROWS:
        raise ValueError(f"The tests need at least {_MIN_ROWS} rows, but X has {len(X)}.")
    model = estimator._fitted.model
    e = model.disturbances(X) / model.scales[:, None]
    testable = ~model.exact & (np.ptp(e, axis=1) > 0)
    e[~testable] = 0
    normality = np.ones(len(e))
    normality[testable] = [stats.normaltest(row).pvalue for row in e[testable]]
    pairs = _pairwise_independence(e, estimator.causal_order_, estimator.adjacency_matrix_ != 0)
    independence = stats.binom.sf(0, max(testable.sum() - 1, 1), pairs.min(axis=1))
    names = np.array(estimator._column_names())
    return Table(
        column=names,
        continuous=testable & ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0),
        normality_p=normality,
        non_gaussian=normality < alpha,
        independence_p=independence,
        independent=independence >= alpha,
        partner=np.where(pairs.min(axis=1) < 1, names[pairs.argmin(axis=1)], ""),
    )
