"""The rows that are split into classes, in a form that depends on their values alone."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..._core import Array, Constraints
from ..._tables import hash_rows, repeats_by_chance
from ..preprocessing._columns import ColumnModel, describe_columns, some_rows

# No seed that a user would choose: on data simulated with it, the draws would repeat the noise.
DRAW_SEED = 0x9E3779B97F4A7C15

_MOST_ROWS = 6000  # more would show only classes that are too slight to matter
_SPREAD_QUANTILE = 0.7  # of the distances from the centre; about one deviation if normal
_LEAST_DETAIL = 1e-6  # of a column's spread; no density is sharper, nor any value further out
_LEAST_BOX = 12.0  # the background is at least this many spreads wide in each column
_SWEEPS = 6
_FEW_INCOMPLETE = 0.05  # a share of rows that is not worth the slower steps of EM that they need


class Problem(NamedTuple):
    """Columns of full rank, centred and robustly scaled, one variable a row.

    Attributes
    ----------
    columns : (p, n) with a draw from beyond the limit in place of a value on a floor or a ceiling.
        NaN is missing.
    drawn : (p, n) with a draw for each missing or rounded value too, so that no two rows tie.
    recorded : (p, n) with a draw for the missing values alone.
    design : (1 + features, n) ones, then what predicts the class.
    is_number : (1 + features,) a mask of the features that are no indicators.
    kinds : the column model in these units.
    box : (p,) the width over which rows that belong to no class are spread.
    known : the constraints on every class's graph.
    penalty : scales the cost of an edge.
    """

    columns: Array
    drawn: Array
    recorded: Array
    design: Array
    is_number: Array
    kinds: ColumnModel
    box: Array
    known: Constraints
    penalty: float

    @property
    def n_rows(self) -> int:
        """How many rows there are."""
        return int(self.columns.shape[1])

    @property
    def background(self) -> Array:
        """Each row's log density if it belongs to no class."""
        return np.asarray(-np.log(self.box) @ ~np.isnan(self.columns))

    def take(self, rows: Array) -> Problem:
        """The same problem on some of the rows."""
        return self._replace(
            columns=self.columns.take(rows, axis=1),
            drawn=self.drawn.take(rows, axis=1),
            recorded=self.recorded.take(rows, axis=1),
            design=self.design.take(rows, axis=1),
        )

    def continuous_columns(self) -> Array:
        """What the two-valued columns leave unexplained in the others."""
        two_valued = self.kinds.two_valued
        if not two_valued.any() or two_valued.all():
            return self.drawn
        basis = np.vstack([np.ones(self.n_rows), self.drawn[two_valued]])
        others = self.drawn[~two_valued]
        return np.asarray(others - np.linalg.lstsq(basis.T, others.T)[0].T @ basis)


def min_class_size(n_variables: int) -> int:
    """The fewest rows that a class is fitted on."""
    return 2 * n_variables + 3


def draw_within(values: Array, lower: Array, upper: Array, unknown: Array) -> Array:
    """With each `unknown` cell drawn between its bounds, from its regression on the other columns.

    This is stochastic EM for one normal population, so the draws add no classes.
    """
    rng = np.random.default_rng(DRAW_SEED)
    values = np.nan_to_num(values)
    for _ in range(_SWEEPS if unknown.any() else 0):
        mean = values.mean(axis=1, keepdims=True)
        covariance = np.atleast_2d(np.cov(values))
        precision = np.linalg.inv(covariance + 1e-9 * np.diag(covariance.diagonal() + 1))
        for i in np.flatnonzero(unknown.any(axis=1)):
            rows = np.flatnonzero(unknown[i])
            deviation = precision[i, i] ** -0.5
            expected = values[i, rows] - precision[i] @ (values[:, rows] - mean) / precision[i, i]
            bounds = np.array([lower[i, rows], upper[i, rows]])
            levels = rng.uniform(*ndtr((bounds - expected) / deviation))
            z = ndtri(levels.clip(1e-12, 1 - 1e-12))
            values[i, rows] = (expected + deviation * z).clip(*bounds)
    return values


def _robust_units(columns: Array, two_valued: Array) -> tuple[Array, Array]:
    """Each column's centre and spread, which outliers do not move."""
    centres = np.empty((len(columns), 1))
    spreads = np.empty((len(columns), 1))
    for i, column in enumerate(columns):
        present = column[~np.isnan(column)]
        centres[i] = present.mean() if two_valued[i] else np.median(present)
        distances = np.abs(present - centres[i])
        spreads[i] = np.quantile(distances[distances > 0], _SPREAD_QUANTILE)
    return centres, spreads


def _fingerprints(scaled: Array) -> Array:
    """A number for each column that changes sign with it: its skew, by a bounded measure.

    A symmetric column, as a panel's year or a trial's arm is, has none but for rounding errors. It
    goes by how it follows the skewed ones, and failing that is exactly 0.
    """
    bounded = np.nan_to_num(np.tanh(scaled), copy=False)
    counts = np.count_nonzero(scaled == scaled, axis=1)
    skews = bounded.sum(axis=1) / counts
    tie_breaks = bounded @ (skews @ bounded) / counts
    return np.asarray((skews + _LEAST_DETAIL * tie_breaks).round(12))


def _searched_rows(columns: Array, least: int) -> Array:
    """The rows to search, at least `least`, in an order that their ranks alone decide.

    A copy of a row is no new evidence, and many copies of one would be a class of their own.
    """
    n = columns.shape[1]
    sampled = np.arange(n)[some_rows(n, max(_MOST_ROWS, 20 * least))]
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in columns[:, sampled]])
    hashes = hash_rows(ranks.T)
    shuffled = sampled[np.argsort(hashes, kind="stable")]
    distinct = np.unique(hashes, return_index=True)[1]
    rows = shuffled if repeats_by_chance(ranks[:, distinct]) else sampled[distinct]
    is_whole = ~np.isnan(columns[:, rows]).any(axis=0)
    if is_whole.mean() >= 1 - _FEW_INCOMPLETE:
        rows = rows[is_whole]
    return rows if len(rows) >= least else shuffled


def _with_draws(recorded: Array, kinds: ColumnModel) -> tuple[Array, Array, Array]:
    """A problem's `columns`, `drawn` and `recorded`."""
    missing = np.isnan(recorded)
    on_limit = kinds.on_limit(recorded)
    low = kinds.low[:, None]
    high = kinds.high[:, None]
    lower = np.where(recorded >= high, high, -np.inf)
    upper = np.where(recorded <= low, low, np.inf)
    filled = draw_within(recorded, lower, upper, missing | on_limit)
    half_steps = np.sqrt(3) * (kinds.rounding * ~kinds.two_valued)[:, None]
    lots = np.random.default_rng([DRAW_SEED, 1]).uniform(-1, 1, recorded.shape)
    whole = recorded.copy()
    for i in np.flatnonzero(missing.any(axis=1)):
        seen = np.unique(recorded[i, ~missing[i]])
        whole[i, missing[i]] = seen[
            np.searchsorted((seen[1:] + seen[:-1]) / 2, filled[i, missing[i]])
        ]
    return np.where(missing, np.nan, filled), filled + half_steps * lots, whole


class Posed(NamedTuple):
    """A problem, and where it comes from.

    Attributes
    ----------
    problem : of the rows that are searched.
    rows, columns : their positions.
    scaled : (p, all rows) the recorded values in the problem's units and order.
    """

    problem: Problem
    rows: Array
    columns: Array
    scaled: Array


def pose(
    columns: Array,
    kinds: ColumnModel,
    design: Array,
    is_number: Array,
    known: Constraints,
    penalty: float,
    least_rows: int,
) -> Posed:
    """The problem of these columns.

    They get a sign and an order, and the rows an order, from their values alone. So not even the
    draws depend on how the table was laid out.
    """
    centres, spreads = _robust_units(columns, kinds.two_valued)
    fingerprints = _fingerprints((columns - centres) / spreads)
    units = np.where(fingerprints[:, None] < 0, -spreads, spreads)
    order = np.argsort(np.abs(fingerprints), kind="stable")
    scaled = ((columns - centres) / units)[order].clip(-1 / _LEAST_DETAIL, 1 / _LEAST_DETAIL)
    rows = _searched_rows(scaled, least_rows)
    recorded = scaled.take(rows, axis=1)
    limits = (np.column_stack([kinds.low, kinds.high]) - centres) / units
    kinds = ColumnModel(kinds.rounding, kinds.two_valued[order], *np.sort(limits[order], axis=1).T)
    rounding = describe_columns(np.where(kinds.on_limit(recorded), np.nan, recorded)).rounding
    kinds = kinds._replace(rounding=np.maximum(rounding, _LEAST_DETAIL))
    columns, drawn, recorded = _with_draws(recorded, kinds)
    problem = Problem(
        columns=columns,
        drawn=drawn,
        recorded=recorded,
        design=design.take(rows, axis=1),
        is_number=is_number,
        kinds=kinds,
        box=np.where(kinds.two_valued, 2, np.maximum(np.ptp(drawn, axis=1), _LEAST_BOX)),
        known=known.subset(order),
        penalty=penalty,
    )
    return Posed(problem, rows, order, scaled)
