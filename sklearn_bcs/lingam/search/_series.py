"""Rows that depend on earlier rows: how many lags they need, and series that drift."""

import numpy as np
from scipy.linalg import solve_toeplitz

from ..._core import Array, Constraints
from ..preprocessing._calendar import is_sorted
from ..preprocessing._columns import CLEAR, MAX_VARIABLES
from ..preprocessing._sample import Sample, standardize
from ..preprocessing._time import BEFORE_START, Timeline, autocorrelations, windows_of
from ._discover import Graph
from ._equations import Equations, fit_equations
from ._prune import edge_cost, least_squares, prune, select_parents, variance_ratios

_MOST_LAGS = 12  # that "auto" or a whitening filter considers: a year of months
_ROWS_A_LAGGED_COLUMN = 5  # the fewest with which "auto" considers a further lag
_ROWS_A_FILTER_TERM = 25
_LEAST_AUTOCORRELATION = 0.15  # less raises no variance by more than 5%
DRIFTING = 0.8  # the autocorrelation of a disturbance from which least squares is unreliable
_FILTER_ROUNDS = 3  # a filter needs the weights, and those are better after filtering
_SORTED_DEGREE = 5  # of the curve by which other columns may follow the one that sorts a table


def choose_lags(columns: Array, timeline: Timeline, lag_allowed: Array) -> int:
    """The number of lags at which sparse regressions on the past have the best extended BIC."""
    p, n = columns.shape
    most = min(_MOST_LAGS, MAX_VARIABLES // p - 1, n // (_ROWS_A_LAGGED_COLUMN * p))
    earlier = timeline.earlier(most)
    has_past = earlier != BEFORE_START
    most = int(np.count_nonzero(has_past.mean(axis=1) >= 0.5))
    if not most:
        return 0
    windows = windows_of(columns, earlier[:most], (np.nan, np.nan)).compress(has_past[most - 1], 1)
    q, n = windows.shape
    sample = standardize(windows, np.ones(n, np.float32), np.zeros(q))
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


def is_autocorrelated(values: Array) -> Array:
    """A mask of the rows of `values`, which are centred, that depend on their last step."""
    least = max(CLEAR / np.sqrt(values.shape[-1]), _LEAST_AUTOCORRELATION)
    return np.abs(autocorrelations(values)) > least


def is_serial(sample: Sample, columns: Array) -> bool:
    """Whether rows depend on earlier rows, and not just on a column that they are sorted by.

    `columns` are the sample's, as the table has them.
    """
    stands_out = is_autocorrelated(sample.z)
    if stands_out.sum() < 2:  # only two dependent series can feign an edge
        return False
    z = sample.z[stands_out].astype(np.float64)
    for key in z[is_sorted(columns[stands_out])]:
        values, ranks = np.unique(key, return_inverse=True)
        curves = np.polynomial.legendre.legvander(2 * ranks / len(values) - 1, _SORTED_DEGREE)
        basis = np.column_stack([key, curves])
        left = z - (basis @ np.linalg.lstsq(basis, z.T)[0]).T
        left[left.std(axis=1) < 1e-3] = 0
        if not is_autocorrelated(left).any():
            return False
    return True


def whitening_filter(disturbance: Array) -> Array:
    """The coefficients of 1, then of each lag, that leave a series without autocorrelation."""
    length = int(np.clip(len(disturbance) // _ROWS_A_FILTER_TERM, 1, _MOST_LAGS))
    by_lag = np.array([autocorrelations(disturbance, lag) for lag in range(length + 1)], float)
    return np.append(1, -solve_toeplitz(by_lag[:-1], by_lag[1:]))


def _slopes(sample: Sample) -> Array:
    """Of the last column on the others, in their units before they were standardised."""
    correlation = sample.correlation
    slopes = np.linalg.lstsq(correlation[:-1, :-1], correlation[-1, :-1])[0]
    return np.asarray(slopes * sample.scale[-1] / sample.scale[:-1])


def _whitened(sample: Sample, members: Array) -> Sample | None:
    """An equation's columns, its effect last, once its rows are independent.

    One filter applied to both sides of a true equation leaves it true, so each equation gets the
    filter that whitens its disturbance (Cochrane and Orcutt 1949). The result is None if the rows
    are independent already, are sorted by the effect, or if too few of them are whole.
    """
    z = sample.z[members].astype(np.float64)
    if is_sorted(z[-1:])[0]:
        return None
    weights = sample.weights_with(members)
    slopes = _slopes(sample.subset(members)._replace(scale=np.ones(len(z))))
    whitened = None
    for _ in range(_FILTER_ROUNDS):
        disturbance = z[-1] - slopes @ z[:-1]
        if not is_autocorrelated(disturbance):
            break
        taps = whitening_filter(disturbance)
        if weights[len(taps) - 1 :].sum() <= len(members):
            break
        filtered = np.array([np.convolve(column, taps, "valid") for column in z])
        whitened = standardize(filtered, weights[len(taps) - 1 :], np.zeros(len(members)))
        slopes = _slopes(whitened)
    return whitened


def with_whitened_parents(
    sample: Sample, graph: Graph, known: Constraints, penalty: float
) -> Graph:
    """The graph with the parents that each equation needs once its rows are made independent.

    Two unrelated series that drift are correlated by chance, and two related ones may not be. So a
    drifting disturbance also tries the earlier variables that move with it from row to row.
    """
    parents = graph.parents.copy()
    costs = penalty * edge_cost(sample.size, len(parents)) * sample.scarcity()
    ratios = variance_ratios(costs, sample.size)
    disturbances = fit_equations(sample, parents).disturbances
    steps = np.diff(disturbances)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True) + np.float32(1e-30)
    position = np.argsort(graph.order)
    candidates = known.allowed & (position[:, None] > position)
    candidates &= np.abs(steps @ steps.T) > CLEAR / np.sqrt(sample.size)
    candidates &= (autocorrelations(disturbances) > DRIFTING)[:, None]
    for i in np.flatnonzero((parents | candidates).any(axis=1) & (penalty > 0)):
        members = np.append(np.flatnonzero(parents[i] | candidates[i]), i)
        while len(members) > 1 and (whitened := _whitened(sample, members)) is not None:
            kept = members != i
            limits = known.required[i, members], ratios[i, members]
            select_parents(whitened.correlation, len(members) - 1, kept, kept.copy(), *limits)
            parents[i, members] = kept
            if kept[:-1].all():
                break
            members = np.append(members[kept], i)
    return Graph(graph.order, parents)


def with_drift(sample: Sample, parents: Array, equations: Equations, whitens: bool) -> Equations:
    """The equations of rows that depend on earlier rows, whose weights are less sure.

    If it `whitens`, an equation whose disturbance drifts is estimated from its whitened rows.
    """
    persistence = autocorrelations(equations.disturbances)
    shared = np.outer(persistence, autocorrelations(sample.z)).clip(0, 1 - 2 / len(sample.weights))
    inflation = np.asarray((1 + shared) / (1 - shared), np.float64)  # as if both were AR(1)
    weights = equations.weights.copy()
    errors = equations.errors * np.sqrt(inflation)
    drifting = []
    for i in np.flatnonzero(parents.any(axis=1) & (persistence > DRIFTING) & whitens).tolist():
        chosen = np.flatnonzero(parents[i])
        whitened = _whitened(sample, np.append(chosen, i))
        if whitened is not None:
            own = fit_equations(whitened, np.tri(len(chosen) + 1, k=-1, dtype=bool))
            units = whitened.scale[-1] / whitened.scale[:-1]
            weights[i, chosen] = own.weights[-1, :-1] * units
            errors[i, chosen] = own.errors[-1, :-1] * units
            drifting.append(i)
    if drifting:
        unmixing = np.eye(*weights.shape) - weights
        equations = equations._replace(
            weights=weights,
            variances=np.vecdot(unmixing @ sample.correlation, unmixing),
            disturbances=unmixing.astype(np.float32) @ sample.z,
        )
    return equations._replace(errors=errors, inflation=inflation, drifting=drifting)
