"""A fitted structural equation model: one equation and one disturbance density a variable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from .._core import Array, Constraints, saved_as
from ._density import log_density
from ._equations import (
    disturbance_densities,
    disturbance_quantiles,
    fit_equations,
    is_exact,
    logistic_equations,
    standard_errors,
    with_unexplained,
)
from .inference._confidence import judge_edges
from .preprocessing._columns import ColumnModel
from .preprocessing._missing import complete, precision_of
from .preprocessing._sample import Sample, log_odds, standardize, with_outcomes
from .search._discover import Graph, discover

LOG_2PI = float(np.log(2 * np.pi))
LEAST_NOISE = 1e-4  # in a column's deviations; keeps the precision of a derived column workable


def total_effects(adjacency: Array, order: Array) -> Array:
    """(I - B)⁻¹ - I, exactly zero where there is no path."""
    ordered = np.ix_(order, order)
    lower = adjacency[ordered]
    effects = np.empty_like(adjacency)
    effects[ordered] = solve_triangular(
        np.eye(len(order)) - lower, lower, lower=True, check_finite=False
    )
    return effects


@saved_as("structural_model")
@dataclass(frozen=True, eq=False)
class StructuralModel:
    """d[:p] = weights @ d + e, where d holds deviations from the mean, in the data's units.

    There are p variables. A window d has q entries: the variables now, then one row earlier, and
    so on for each lag. Without lags q = p. Matrices are indexed [effect, cause].

    Attributes
    ----------
    order : (p,) the variables, causes first.
    parents : (p, q) a mask of the edges.
    weights, standard_errors : (p, q) the direct effects, by least squares.
    scarcity : (p, q) by how much missing values and serial dependence raise a weight's variance.
    confidence : (p, p) the probability that an edge points the right way.
    doubts : (p, p) why that is low, as a position in `DOUBTS`.
    mean, spread : (p,) each variable's mean and standard deviation.
    noise : (p,) each disturbance's standard deviation.
    exact : (p,) a mask of the variables with no disturbance: constants and derived columns.
    scales, tables : (p,) and (p, KNOTS), the disturbances' densities; see `_density`.
    quantiles : (p, levels) the disturbances' values, for sampling.
    kinds : the variables that have two values, a floor or a ceiling.
    logit_weights, logit_constants : (two-valued variables, q) and one number each. The log odds
        of the high value are those of its expected share, plus logit_weights @ d + the constant.
    past_precision : (q - p, q - p) the inverse covariance of the lagged entries.
    """

    order: Array
    parents: Array
    weights: Array
    standard_errors: Array
    scarcity: Array
    confidence: Array
    doubts: Array
    mean: Array
    spread: Array
    noise: Array
    exact: Array
    scales: Array
    tables: Array
    quantiles: Array
    kinds: ColumnModel
    logit_weights: Array
    logit_constants: Array
    past_precision: Array

    @cached_property
    def unmixing(self) -> Array:
        """(p, q): turns a window into its disturbances."""
        return np.asarray(np.eye(*self.weights.shape) - self.weights)

    @cached_property
    def precision(self) -> Array:
        """(q, q): the inverse covariance of a window."""
        p = len(self.order)
        whitening = self.unmixing / self.noise[:, None]
        precision = whitening.T @ whitening
        precision[p:, p:] += self.past_precision
        return np.asarray(precision)

    @cached_property
    def families(self) -> Array:
        """(p, q): a mask of each variable and its parents."""
        return np.asarray(self.parents | (np.eye(*self.parents.shape) > 0))

    @cached_property
    def _densities(self) -> tuple[Array, Array]:
        # Copies, because a memory-mapped model's read-only arrays would compile a new kernel.
        return np.array(self.scales), np.array(self.tables)

    @cached_property
    def _log_densities_at_zero(self) -> Array:
        scales, tables = self._densities
        zero = np.zeros((1, 1))
        each = (log_density(zero, scales[[i]], tables[[i]]) for i in range(len(scales)))
        return np.concatenate(list(each))

    def filled(self, windows: Array) -> Array:
        """Windows (n, q), with conditional means for their missing entries."""
        return complete(windows, self.precision).rows if _has_nan(windows) else windows

    def disturbances(self, X: Array) -> Array:
        """The disturbances of rows X, one variable a row. For a model without lags."""
        return np.asarray(self.unmixing @ self.filled(X - self.mean).T)

    def log_likelihood(self, X: Array) -> Array:
        """The log density of each row's observed cells. For a model without lags."""
        return self.window_log_likelihood(X - self.mean, self.mean)

    def log_odds(self, windows: Array, means: Array) -> Array:
        """(n, two-valued variables): the log odds of the high value, given the parents."""
        chosen = self.kinds.two_valued
        prior = log_odds(means[..., chosen], self.kinds.low[chosen], self.kinds.high[chosen])
        return np.asarray(prior + windows @ self.logit_weights.T + self.logit_constants)

    def window_log_likelihood(self, windows: Array, means: Array) -> Array:
        """The log density of the observed present given the observed past, for each window.

        `means`, of shape (p,) or (n, p), are what the present entries deviate from. An equation
        that lacks a value is scored as if its disturbance were normal, which lets the missing
        values be integrated out.
        """
        if _has_nan(windows):
            is_missing = np.isnan(windows)
            whole = is_missing @ self.families.T.astype(np.float32) == 0
            filled, total = self._integrated(windows, is_missing, whole)
            return np.asarray(total + self._whole_equations(filled, means, whole))
        if len(self.logit_constants):
            return self._whole_equations(windows, means, np.ones((1, len(self.order)), bool))
        return np.asarray(log_density(self.unmixing @ windows.T, *self._densities))

    def _whole_equations(self, windows: Array, means: Array, whole: Array) -> Array:
        """The summed log-likelihood of the equations that are `whole` in each row."""
        p = len(self.order)
        chosen = self.kinds.two_valued
        has_density = whole & ~chosen
        # The kernel sums over all the variables, so the others are set to 0 and then taken out.
        disturbances = self.unmixing @ windows.T
        disturbances *= has_density.T
        total = log_density(disturbances, *self._densities)
        total -= ~has_density @ self._log_densities_at_zero
        middle = (self.kinds.low[chosen] + self.kinds.high[chosen]) / 2
        is_high = windows[:, :p][:, chosen] + means[..., chosen] > middle
        odds = self.log_odds(windows, means)
        surprise = np.logaddexp(0, np.where(is_high, -odds, odds))
        return np.asarray(total - (surprise * whole[:, chosen]).sum(axis=1))

    def _integrated(self, windows: Array, is_missing: Array, whole: Array) -> tuple[Array, Array]:
        """The filled windows, and the log density of the equations that are not whole."""
        p = len(self.order)
        filled, log_determinants, _ = complete(windows, self.precision)
        squares = np.square(filled @ self.unmixing.T / self.noise)
        twice = ((squares + 2 * np.log(self.noise) + LOG_2PI) * ~whole).sum(axis=1)
        twice += log_determinants - LOG_2PI * is_missing[:, :p].sum(axis=1)
        if len(self.past_precision):  # the density of the observed past is divided out
            alone = complete(windows[:, p:], self.past_precision)
            moved = filled[:, p:] - alone.rows
            twice += ((moved @ self.past_precision) * moved).sum(axis=1) - alone.log_determinants
        # A density times the step between a column's two values stands in for a probability.
        chosen = self.kinds.two_valued
        log_steps = np.log(self.kinds.high[chosen] - self.kinds.low[chosen])
        return filled, (~whole & ~is_missing[:, :p])[:, chosen] @ log_steps - twice / 2


def _has_nan(values: Array) -> bool:
    flat = values.ravel("K")
    return bool(np.isnan(np.vdot(flat, flat)))


def past_precision(correlation: Array, scale: Array, p: int) -> Array:
    """The inverse covariance of the columns after the first p, in the data's units."""
    if len(scale) == p:
        return np.empty((0, 0))
    return np.asarray(precision_of(correlation[p:, p:]) / np.outer(scale[p:], scale[p:]))


def model_of(
    sample: Sample,
    graph: Graph,
    kinds: ColumnModel,
    known: Constraints,
    *,
    with_tails: Sample | None = None,
    courses: Array | None = None,
    serial_inflation: Array | None = None,
    cautious: bool = False,
) -> StructuralModel:
    """Fit a graph's equations. The means and densities come from `with_tails`, if it is given.

    `kinds` describes the p variables. The sample's further columns are their lagged values.
    The `courses` that time gave those are not known for other rows, so they join the disturbances.
    """
    p = len(kinds.rounding)
    parents = graph.parents[:p]
    if serial_inflation is None:
        serial_inflation = np.ones(parents.shape)
    scarcity = np.where(parents, sample.scarcity()[:p] * serial_inflation, 0)
    spread = sample.scale[:p]
    units = spread[:, None] / sample.scale
    equations = fit_equations(sample, parents)
    exact = is_exact(sample, equations)
    verdicts = judge_edges(sample, equations, parents, serial_inflation)
    # Whatever the data says, a direction that the user's knowledge fixes is not in doubt.
    may_be_reversed = known.allowed[:p, :p].T
    logit_weights, logit_constants = logistic_equations(sample, parents)
    logit_weights /= sample.scale
    shaped = sample
    if with_tails is not None:
        shaped = with_tails
        equations = fit_equations(shaped, parents)
        logit_constants += logit_weights @ (shaped.mean - sample.mean)
    if courses is not None:
        equations = with_unexplained(equations, courses / sample.scale[:, None])
    scales, tables, _ = disturbance_densities(shaped, equations, cautious=cautious)
    return StructuralModel(
        order=graph.order[graph.order < p],
        parents=parents,
        weights=equations.weights * units,
        standard_errors=standard_errors(sample.correlation, parents, sample.size, scarcity) * units,
        scarcity=scarcity,
        confidence=verdicts.confidence,
        doubts=verdicts.doubts * may_be_reversed,
        mean=shaped.mean[:p],
        spread=spread,
        noise=np.maximum(np.sqrt(equations.variances), LEAST_NOISE) * spread,
        exact=exact,
        scales=scales * spread,
        tables=tables,
        quantiles=disturbance_quantiles(shaped, equations) * (spread * ~exact)[:, None],
        kinds=kinds,
        logit_weights=logit_weights,
        logit_constants=logit_constants,
        past_precision=past_precision(sample.correlation, sample.scale, p),
    )


def estimate_model(
    columns: Array,
    weights: Array,
    kinds: ColumnModel,
    known: Constraints,
    find: Callable[[Sample, Constraints], Graph],
    *,
    cautious: bool = False,
) -> StructuralModel:
    """`find` the graph of weighted rows, and fit it. `cautious` densities have one mode."""
    sample = with_outcomes(standardize(columns, weights, kinds.rounding), columns, kinds)
    return model_of(sample, discover(sample, known, find), kinds, known, cautious=cautious)
