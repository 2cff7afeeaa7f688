"""Tests of LiNGAM's assumptions."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from ..._core import Array
from ..._core.results import Table
from ..._core.sklearn_private import Interval, validate_params
from ..._tables import read_features
from .._fitted import UNKNOWN, FittedLiNGAM
from .._lingam import LiNGAM
from ..preprocessing._columns import LEAST_ROWS, has_two_values
from ..preprocessing._sample import sample_of
from ..preprocessing._time import BEFORE_START
from ..search._confidence import edge_p_values, misfits
from ..search._misfit import KINDS

_DEGREE = 4  # of the polynomials whose correlations are tested
_ANY_KURTOSIS = 7  # a feature with less is always used; with more, only on enough rows
_SERIAL_LAGS = 5


def _ranks(e: Array) -> Array:
    """From -1 to 1, with ties at their mean. Quicker than the stable sort of `stats.rankdata`."""
    _, places, counts = np.unique(e, return_inverse=True, return_counts=True)
    return np.asarray(((2 * counts.cumsum() - counts + 1) / (len(e) + 1) - 1)[places])


def _features(e: Array, ranks: Array) -> Array:
    """Orthonormal rows: `e`, then polynomials of its ranks; zero where ties or tails spoil one."""
    basis = np.ascontiguousarray(np.polynomial.legendre.legvander(ranks, _DEGREE).T)
    basis[1] = e
    for k, row in enumerate(basis):
        row -= (basis[:k] @ row) @ basis[:k]
        norm = np.linalg.norm(row)
        row *= 1 / norm if norm > 1e-6 * np.sqrt(len(e)) else 0
    # A product of features that sit on a few rows each would be far from normal.
    basis[len(e) * np.square(basis**2).sum(axis=1) > max(np.sqrt(len(e)) / 2, _ANY_KURTOSIS)] = 0
    return np.asarray(basis[1:] * np.sqrt(len(e)))


def _pairwise_independence(
    features: Array, together: Array, order: Array, adjacent: Array
) -> Array:
    """Chi-squared p-values from the correlations of every two disturbances' features.

    Estimated weights would change the variance of any correlation that involves the earlier
    disturbance linearly. Features orthogonal to it are immune, so only those are used, and the
    plain correlation where no regression has removed it. `together` counts each pair's rows.
    """
    p = len(features)
    flat = features.reshape(p * _DEGREE, -1)
    squares = (flat @ flat.T).reshape(p, _DEGREE, p, _DEGREE) ** 2
    present = np.asarray(features.any(axis=2))
    plain = ~adjacent & np.outer(present[:, 0], present[:, 0])
    statistic = squares[:, :, :, 1:].sum(axis=(1, 3)) + squares[:, 0, :, 0] * plain
    freedom = np.outer(present.sum(axis=1), present[:, 1:].sum(axis=1)) + plain
    position = np.argsort(order)
    later = (position[:, None] > position) & (freedom > 0) & (together >= LEAST_ROWS)
    p_values = stats.chi2.sf(statistic / np.maximum(together, 1), np.maximum(freedom, 1))
    p_values = np.where(later, p_values, 1)
    return np.asarray(np.minimum(p_values, p_values.T))


def _serial_independence(ranks: Array, whole: Array, earlier: Array) -> float:
    """The p-value of Box and Pierce's test on a disturbance's ranks, within each series."""
    scores = np.zeros(len(whole) + 2)  # the last two stand for absent rows
    scores[:-2][whole] = ranks / ranks.std()
    before = scores.take(earlier)
    n_pairs = np.count_nonzero((before != 0) & whole, axis=1)
    statistic = ((before @ scores[:-2]) ** 2 / np.maximum(n_pairs, 1)).sum()
    return float(stats.chi2.sf(statistic, max(np.count_nonzero(n_pairs), 1)))


def _edge_problems(fitted: FittedLiNGAM, windows: Array, means: Array, testable: Array) -> Array:
    """For each variable, text on what looks wrong with each edge into it."""
    model = fitted.model
    p, q = model.weights.shape
    edges = np.argwhere(model.parents & testable[:, None] & np.resize(~model.exact, q))
    problems: list[list[str]] = [[] for _ in range(p)]
    if len(edges):
        columns = np.ascontiguousarray(windows.T)
        sample = sample_of(columns, np.ones(len(windows), np.float32), model.kinds, means.T)
        disturbances = (model.unmixing * sample.scale / model.noise[:, None]) @ sample.z
        kinds = misfits(
            edge_p_values(sample, disturbances.astype(np.float32), model.parents, edges)
        )
        for (effect, cause), kind in zip(edges[kinds >= 0], kinds[kinds >= 0], strict=True):
            lag = f"[t-{cause // p}]" if cause >= p else ""
            problems[effect].append(f"{fitted.names[cause % p]}{lag}: {KINDS[kind]}")
    return np.array(["; ".join(found) for found in problems])


@validate_params(
    {"estimator": [LiNGAM], "X": ["array-like"], "alpha": [Interval(Real, 0, 1, closed="neither")]},
    prefer_skip_nested_validation=True,
)
def check_assumptions(estimator: LiNGAM, X: Any, *, alpha: float = 0.05) -> Table:
    """Test whether each disturbance is non-Gaussian, and independent of the others and its past.

    Dependence points to a hidden common cause, a nonlinear effect, a cycle or too few lags. Each
    test uses the rows in which the equations that it is about have no missing value or bad cell.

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
        A row for each variable, named in `column`. `normality_p` is the p-value of D'Agostino and
        Pearson's test, and `non_gaussian` is whether it rejects. `independence_p` is that of the
        most dependent `partner`, corrected for the number of partners, and `independent` is
        whether it does not reject. `serial_p` and `serially_independent` are the same for the five
        rows before. `edge_problems` says what looks wrong with each edge into the variable.
        `continuous` is False for a column with two values, or with no disturbance. A test that
        cannot be made has a p-value of 1.

    See Also
    --------
    LiNGAM.summary : The doubt about each edge's direction.
    bootstrap_graph : How much the graph depends on the rows drawn.
    """
    table = read_features(estimator, X, reset=False)
    if table.n_rows < LEAST_ROWS:
        raise ValueError(f"The tests need at least {LEAST_ROWS} rows, but X has {table.n_rows}.")
    fitted = estimator._fitted
    model = fitted.model
    rows = fitted.read(table)
    if estimator._cleans:
        rows = fitted.cleaned(rows)
    windows = fitted.windows(rows, UNKNOWN)
    whole = model.whole_equations(windows).T & (rows.earlier != BEFORE_START).all(axis=0)
    e = model.unmixing @ np.nan_to_num(windows).T / model.noise[:, None]
    varies = [
        shown.sum() >= LEAST_ROWS and np.ptp(x[shown]) > 0
        for x, shown in zip(e, whole, strict=True)
    ]
    testable = ~model.exact & varies

    p = len(e)
    normality = np.ones(p)
    serial = np.ones(p)
    features = np.zeros((p, _DEGREE, table.n_rows))
    # The residual of a two-valued effect depends on its causes even if the model is right.
    is_additive = ~(model.kinds.two_valued & model.parents.any(axis=1))
    earlier = fitted.timeline(table, fitted.schema.encode(table)).earlier_in_table(_SERIAL_LAGS)
    for i in np.flatnonzero(testable):
        shown = e[i, whole[i]]
        ranks = _ranks(shown)
        normality[i] = stats.normaltest(shown).pvalue
        serial[i] = _serial_independence(ranks, whole[i], earlier)
        if is_additive[i]:
            features[i][:, slice(None) if whole[i].all() else whole[i]] = _features(shown, ranks)
    together = whole @ whole.T.astype(np.float32)
    pairs = _pairwise_independence(features, together, model.order, model.parents[:, :p])
    independence = stats.binom.sf(0, max(testable.sum() - 1, 1), pairs.min(axis=1))
    names = np.array(fitted.names)
    means = np.broadcast_to(fitted.means(rows), rows.columns.T.shape)
    return Table(
        column=names,
        continuous=testable & ~np.array([has_two_values(column) for column in rows.columns]),
        normality_p=normality,
        non_gaussian=normality < alpha,
        independence_p=independence,
        independent=independence >= alpha,
        partner=np.where(pairs.min(axis=1) < 1, names[pairs.argmin(axis=1)], ""),
        serial_p=serial,
        serially_independent=serial >= alpha,
        edge_problems=_edge_problems(fitted, windows, means, testable),
    )
