"""The rows that are split into classes, made continuous so that no class can sit on a tie."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from ..._core import Array, Constraints
from ..preprocessing._columns import ColumnModel, rounding_noise

_FINGERPRINT_ROWS = 1000
_SPREAD_QUANTILE = 0.7  # of the distances from the centre; about one deviation if normal
_LARGEST = 1e6  # spreads; keeps a class's sums of squares accurate
_LEAST_DETAIL = 1e-6  # of a column's spread; no density is sharper
_LEAST_BOX = 12.0  # the background is at least this many spreads wide in each column
_COMPLETION_SWEEPS = 6
# No seed that a user would choose: on data simulated with it, the draws would repeat the noise.
_DRAW_SEED = 0x9E3779B97F4A7C15
_USUAL_SHARE = 0.97
_USUAL_REACH = 4.0  # spreads


class Problem(NamedTuple):
    """Columns of full rank, centred and robustly scaled, one variable a row.

    Attributes
    ----------
    columns : (p, n) with rounded values spread over their intervals, and with a draw from beyond
        the limit in place of a value on a floor or a ceiling. NaN is missing. A two-valued column
        stays one, with a negative and a positive value.
    recorded : (p, n) the same without those draws.
    kinds : the column model in these units.
    design : (1 + features, n) ones, then what predicts the class.
    is_quantity : (1 + features,) a mask of the features that are no indicators.
    known : the constraints on every class's graph.
    penalty : scales the cost of an edge.
    background : the log density of a row that belongs to no class.
    """

    columns: Array
    recorded: Array
    kinds: ColumnModel
    design: Array
    is_quantity: Array
    known: Constraints
    penalty: float
    background: Array

    @property
    def n_rows(self) -> int:
        """How many rows there are."""
        return int(self.columns.shape[1])

    def take(self, rows: Array) -> "Problem":
        """The same problem on some of the rows."""
        return self._replace(
            columns=self.columns.take(rows, axis=1),
            recorded=self.recorded.take(rows, axis=1),
            design=self.design.take(rows, axis=1),
            background=self.background[rows],
        )


def min_class_size(n_variables: int) -> int:
    """The fewest rows that a class is fitted on."""
    return 2 * n_variables + 3


def _robust_units(columns: Array, two_valued: Array) -> tuple[Array, Array]:
    """Each column's centre and spread, which outliers do not move."""
    centres = np.empty(len(columns))
    spreads = np.empty(len(columns))
    for i, column in enumerate(columns):
        present = column[~np.isnan(column)]
        centres[i] = present.mean() if two_valued[i] else np.median(present)
        distances = np.abs(present - centres[i])
        spreads[i] = np.quantile(distances[distances > 0], _SPREAD_QUANTILE)
    return centres, spreads


def _draw_unknown(columns: Array, lows: Array, highs: Array, rng: np.random.Generator) -> Array:
    """Redraw each cell that has bounds, from its regression on the other columns.

    This is stochastic EM for one normal population, so the draws add no classes. A cell that is
    known has a NaN in `lows`; any other has at most one finite bound.
    """
    columns = np.nan_to_num(columns)
    unknown = ~np.isnan(lows)
    for _ in range(_COMPLETION_SWEEPS):
        mean = columns.mean(axis=1, keepdims=True)
        centred = columns - mean
        covariance = centred @ centred.T / centred.shape[1]
        precision = np.linalg.inv(covariance + 1e-9 * np.diag(covariance.diagonal() + 1))
        for i in np.flatnonzero(unknown.any(axis=1)):
            rows = np.flatnonzero(unknown[i])
            deviation = precision[i, i] ** -0.5
            expected = columns[i, rows] - precision[i] @ (columns[:, rows] - mean) / precision[i, i]
            side = np.where(np.isfinite(lows[i, rows]), -1, 1)
            bound = np.where(side < 0, lows[i, rows], highs[i, rows])
            log_share = log_ndtr(side * (bound - expected) / deviation)
            z = ndtri_exp(log_share - rng.standard_exponential(len(rows)))
            columns[i, rows] = expected + side * deviation * z
    return columns


def _made_continuous(columns: Array, kinds: ColumnModel) -> Array:
    """With a draw of what each rounded or censored value may have been."""
    rng = np.random.default_rng(_DRAW_SEED)
    on_limit = kinds.on_limit(columns)
    half_steps = np.sqrt(3) * rounding_noise(np.where(on_limit, np.nan, columns))
    drawn = columns.copy()
    for i in np.flatnonzero((half_steps > 0) & ~kinds.two_valued):
        drawn[i] += rng.uniform(-half_steps[i], half_steps[i], columns.shape[1])
    if not on_limit.any():
        return drawn
    missing = np.isnan(columns)
    on_floor = on_limit & (columns <= kinds.low[:, None])
    lows = np.select([on_floor | missing, on_limit], [-np.inf, kinds.high[:, None]], np.nan)
    highs = np.where(on_floor, kinds.low[:, None], np.inf)
    return np.where(missing, np.nan, _draw_unknown(drawn, lows, highs, rng))


def _background(columns: Array, two_valued: Array) -> Array:
    """Each row's log density if its observed cells were spread evenly over their ranges."""
    ranges = np.nanmax(columns, axis=1) - np.nanmin(columns, axis=1)
    widths = np.where(two_valued, 2, np.maximum(ranges, _LEAST_BOX))
    return np.asarray(-np.log(widths) @ ~np.isnan(columns))


def make_problem(
    columns: Array,
    kinds: ColumnModel,
    design: Array,
    is_quantity: Array,
    known: Constraints,
    penalty: float,
) -> tuple[Problem, Array]:
    """The problem, and which of `columns` each of its own is.

    Columns get a sign and an order from their values alone, so that not even the random draws
    depend on how they were given.
    """
    centres, spreads = _robust_units(columns, kinds.two_valued)
    first = np.nan_to_num(columns[:, :_FINGERPRINT_ROWS] - centres[:, None]) / spreads[:, None]
    fingerprints = np.tanh(first) @ np.cos(np.arange(first.shape[1]))
    units = np.copysign(spreads, fingerprints)[:, None]
    order = np.argsort(np.abs(fingerprints))

    def scaled(values: Array) -> Array:
        return np.asarray(((values - centres[:, None]) / units)[order])

    low, high = np.sort(scaled(np.column_stack([kinds.low, kinds.high])), axis=1).T
    rounding = np.where(kinds.two_valued, kinds.rounding / spreads, _LEAST_DETAIL)
    kinds = ColumnModel(rounding[order], kinds.two_valued[order], low, high)
    recorded = scaled(columns).clip(-_LARGEST, _LARGEST)
    continuous = _made_continuous(recorded, kinds)
    problem = Problem(
        columns=continuous,
        recorded=recorded,
        kinds=kinds,
        design=design,
        is_quantity=is_quantity,
        known=known.subset(order),
        penalty=penalty,
        background=_background(continuous, kinds.two_valued),
    )
    return problem, order


def guessed_rows(problem: Problem) -> float:
    """How many rows' worth was drawn: a censored row in full, a rounded one by its noise."""
    noise = np.nansum((problem.columns - problem.recorded) ** 2, axis=0)
    is_censored = problem.kinds.on_limit(problem.recorded).any(axis=0)
    return float(np.where(is_censored, 1, np.minimum(noise, 1)).sum())


def filled_columns(problem: Problem) -> Array:
    """The columns with a draw for each missing value, for methods that need whole rows."""
    missing = np.isnan(problem.columns)
    if not missing.any():
        return problem.columns
    lows = np.where(missing, -np.inf, np.nan)
    return _draw_unknown(problem.columns, lows, -lows, np.random.default_rng(_DRAW_SEED))


def continuous_columns(problem: Problem) -> Array:
    """What the two-valued columns leave unexplained in the others, with no value missing."""
    columns = filled_columns(problem)
    two_valued = problem.kinds.two_valued
    if not two_valued.any() or two_valued.all():
        return columns
    basis = np.vstack([np.ones(problem.n_rows), columns[two_valued]])
    others = columns[~two_valued]
    return np.asarray(others - np.linalg.lstsq(basis.T, others.T)[0].T @ basis)


def usual_rows(columns: Array) -> Array:
    """A mask without the few rows that are far enough out to draw a normal class to them."""
    distances = np.abs(columns).max(axis=0)
    return np.asarray(distances <= max(np.quantile(distances, _USUAL_SHARE), _USUAL_REACH))
