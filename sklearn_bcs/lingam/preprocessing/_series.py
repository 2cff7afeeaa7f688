"""Rows that depend on earlier rows: lagged values, and edges that only drift has made."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_toeplitz

from ..._core import Array, Constraints
from ..search._discover import Graph
from ..search._prune import edge_cost, least_squares, prune, select_parents, variance_ratios
from ._columns import MAX_VARIABLES
from ._sample import Sample, standardize

_MOST_AUTO_LAGS = 12  # a year of months
_ROWS_A_LAGGED_COLUMN = 5  # the fewest with which "auto" considers a further lag
SERIAL = 4.0  # standard errors of an autocorrelation that show serial dependence
_LEAST_AUTOCORRELATION = 0.15  # less raises no variance by more than 5%
_FILTER_ROUNDS = 3  # a filter needs the weights, and those are better after filtering
_FILTER_LENGTH = 12
_ROWS_A_FILTER_TERM = 25
_SORTED = 0.95  # the share of a column's steps that go one way, if the table is sorted by it
_SORTED_DEGREE = 5  # of the curve by which other columns may follow that one


def previous_rows(series: Array | None, n_rows: int) -> Array:
    """For each row, the one before it in its series, or -1."""
    if series is None:
        return np.arange(n_rows) - 1
    order = np.argsort(series, kind="stable")
    continues = series[order[1:]] == series[order[:-1]]
    previous = np.full(n_rows, -1)
    previous[order[1:][continues]] = order[:-1][continues]
    return previous


def steps_of(series: Array | None, n_rows: int) -> Array:
    """For each row, how many are before it in its series. `series` is sorted."""
    firsts = 0 if series is None else series.searchsorted(series)
    return np.asarray(np.arange(n_rows) - firsts)


def lagged_rows(previous: Array, lags: int) -> Iterator[Array]:
    """For each lag from 1, the row that far back in each row's series, or -1."""
    rows = np.arange(len(previous))
    for _ in range(lags):
        rows = np.where(rows < 0, -1, previous[rows])
        yield rows


def windows_of(rows: Array, previous: Array, lags: int, before_start: float = np.nan) -> Array:
    """Each of `rows` (n, p), followed by those that are 1 to `lags` steps earlier."""
    if not lags:
        return rows
    padded = np.vstack([rows, np.full(rows.shape[1], before_start)])
    return np.hstack([rows, *(padded[earlier] for earlier in lagged_rows(previous, lags))])


def has_whole_past(previous: Array, lags: int) -> Array:
    """A mask of the rows that have `lags` rows before them in their series."""
    *_, earliest = np.arange(len(previous)), *lagged_rows(previous, lags)
    return np.asarray(earliest >= 0)


def with_lags(known: Constraints, lag_allowed: Array, lags: int) -> Constraints:
    """Constraints on a window: lagged values come first, and nothing explains them."""
    p = len(lag_allowed)
    required, allowed, after = np.zeros((3, p * (lags + 1), p * (lags + 1)), bool)
    required[:p, :p] = known.required
    allowed[:p] = np.hstack([known.allowed, *[lag_allowed] * lags])
    after[:p, :p] = known.after
    after[:p, p:] = True
    return Constraints(required, allowed, after)


def choose_lags(columns: Array, previous: Array, lag_allowed: Array) -> int:
    """The number of lags at which sparse regressions on the past have the best extended BIC."""
    p, n = columns.shape
    most = min(_MOST_AUTO_LAGS, MAX_VARIABLES // p - 1, n // (_ROWS_A_LAGGED_COLUMN * p))
    while most and has_whole_past(previous, most).mean() < 0.5:
        most -= 1
    if not most:
        return 0
    windows = windows_of(columns.T, previous, most)[has_whole_past(previous, most)]
    q = windows.shape[1]
    ones = np.ones(len(windows), np.float32)
    sample = standardize(np.ascontiguousarray(windows.T), ones, np.zeros(q))
    order = np.roll(np.arange(q), -p)
    costs = edge_cost(sample.size, p * q) * sample.scarcity()  # any of p·q edges could add a lag
    scores = []
    for lags in range(most + 1):
        allowed = np.zeros((q, q), bool)
        allowed[:p, p : p * (lags + 1)] = np.tile(lag_allowed, lags)
        parents = prune(sample.correlation, order, allowed, allowed & False, costs, sample.size)[:p]
        variances = np.maximum(least_squares(sample.correlation, parents)[1], 1e-9)
        scores.append(sample.size * np.log(variances).sum() / 2 + costs[:p][parents].sum())
    return int(np.argmin(np.round(scores, 3)))


def autocorrelations(values: Array, lag: int = 1) -> Array:
    """Of each row of `values`, which are centred."""
    products = np.einsum("...r,...r->...", values[..., lag:], values[..., : values.shape[-1] - lag])
    return np.asarray(products / np.maximum(np.einsum("...r,...r->...", values, values), 1e-30))


def _stands_out(autocorrelation: Array, n_rows: int) -> Array:
    return np.abs(autocorrelation) > max(SERIAL / np.sqrt(n_rows), _LEAST_AUTOCORRELATION)


def is_sorted(columns: Array) -> Array:
    """A mask of the columns that vary, and nearly always move the same way from row to row."""
    steps = np.diff(columns, axis=1)
    rises = (steps > 0).sum(axis=1)
    falls = (steps < 0).sum(axis=1)
    return np.asarray(np.maximum(rises, falls) >= np.maximum(_SORTED * (rises + falls), 1))


def is_serial(sample: Sample, columns: Array) -> bool:
    """Whether rows depend on earlier rows, and not just on a column that they are sorted by.

    `columns` are the sample's, as the table has them.
    """
    n = len(sample.weights)
    stands_out = _stands_out(autocorrelations(sample.z), n)
    if stands_out.sum() < 2:  # only two dependent series can feign an edge
        return False
    z = sample.z[stands_out].astype(np.float64)
    for key in z[is_sorted(columns[stands_out])]:
        values, ranks = np.unique(key, return_inverse=True)
        curves = np.polynomial.legendre.legvander(2 * ranks / len(values) - 1, _SORTED_DEGREE)
        basis = np.column_stack([key, curves])
        left = z - (basis @ np.linalg.lstsq(basis, z.T)[0]).T
        left[left.std(axis=1) < 1e-3] = 0
        if not _stands_out(autocorrelations(left), n).any():
            return False
    return True


def _whitening_filter(disturbance: Array) -> Array:
    """The coefficients of 1, then of each lag, that leave a series without autocorrelation."""
    length = int(np.clip(len(disturbance) // _ROWS_A_FILTER_TERM, 1, _FILTER_LENGTH))
    by_lag = np.array([autocorrelations(disturbance, lag) for lag in range(length + 1)], float)
    return np.append(1, -solve_toeplitz(by_lag[:-1], by_lag[1:]))


def _whitened(sample: Sample, members: Array) -> Array | None:
    """The correlations of an equation's columns, its effect last, once its rows are independent.

    None if they already are, or if too few of them are whole.
    """
    z = sample.z[members].astype(np.float64)
    weights = sample.weights_with(members)
    correlation = sample.correlation[np.ix_(members, members)]
    whitened = None
    for _ in range(_FILTER_ROUNDS):
        slopes = np.linalg.lstsq(correlation[:-1, :-1], correlation[-1, :-1])[0]
        scale = np.ones(len(z)) if whitened is None else whitened.scale
        disturbance = z[-1] - (slopes * scale[-1] / scale[:-1]) @ z[:-1]
        if not _stands_out(autocorrelations(disturbance), len(weights)):
            break
        taps = _whitening_filter(disturbance)
        if weights[len(taps) - 1 :].sum() <= len(members):
            break
        filtered = np.array([np.convolve(column, taps, "valid") for column in z])
        whitened = standardize(filtered, weights[len(taps) - 1 :], np.zeros(len(members)))
        correlation = whitened.correlation
    return None if whitened is None else correlation


def without_drift_edges(sample: Sample, graph: Graph, required: Array, penalty: float) -> Graph:
    """The graph without the edges that vanish once an equation's rows are made independent.

    Two unrelated series that each drift are correlated by chance. One filter applied to both sides
    of a true equation leaves it true, so each equation gets the filter that whitens its
    disturbance (Cochrane and Orcutt 1949), and its parents are tested again.
    """
    parents = graph.parents.copy()
    costs = penalty * edge_cost(sample.size, len(parents)) * sample.scarcity()
    ratios = variance_ratios(costs, sample.size)
    for i in np.flatnonzero(parents.any(axis=1) & (penalty > 0)):
        n_before = np.inf
        while 0 < (n_parents := parents[i].sum()) < n_before:
            n_before = n_parents
            members = np.append(np.flatnonzero(parents[i]), i)
            correlation = _whitened(sample, members)
            if correlation is None:
                break
            kept = members != i
            limits = required[i, members], ratios[i, members]
            select_parents(correlation, n_parents, kept, kept.copy(), *limits)
            parents[i, members] = kept
    return Graph(graph.order, parents)


def serial_inflation(sample: Sample, parents: Array) -> Array:
    """By how much serial dependence raises the variance of each weight, as if both were AR(1)."""
    unmixing = np.eye(len(parents)) - least_squares(sample.correlation, parents)[0]
    disturbances = unmixing.astype(np.float32) @ sample.z
    shared = np.outer(autocorrelations(disturbances), autocorrelations(sample.z))
    shared = shared.clip(0, 1 - 2 / len(sample.weights))
    return np.asarray((1 + shared) / (1 - shared), dtype=np.float64)
