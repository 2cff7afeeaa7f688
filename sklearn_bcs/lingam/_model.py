"""A fitted structural equation model: one equation and one disturbance density a variable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtrs

from .._core import Array, saved_as
from .preprocessing._columns import ColumnModel
from .preprocessing._missing import complete, precision_of
from .preprocessing._sample import Sample, log_odds
from .search._confidence import Verdicts
from .search._density import log_density
from .search._discover import Graph
from .search._equations import (
    Equations,
    disturbance_densities,
    disturbance_quantiles,
    is_exact,
    logistic_equations,
    with_unexplained,
)

LOG_2PI = float(np.log(2 * np.pi))
# In a column's deviations. With less, rounding decides the score of a row that lacks a cell of a
# derived column's equation.
LEAST_NOISE = 1e-3


def total_effects(adjacency: Array, order: Array) -> Array:
    """(I - B)⁻¹ - I, exactly zero where there is no path."""
    ordered = order[:, None], order
    lower = adjacency[ordered]
    effects = np.empty_like(adjacency)
    effects[ordered], _ = dtrtrs(-lower, lower, lower=True, unitdiag=True)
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

    @property
    def strengths(self) -> Array:
        """(p, p): the size of each same-time weight, in standard deviations."""
        same_time = self.weights[:, : len(self.order)]
        return np.asarray(np.abs(same_time) * self.spread / self.spread[:, None])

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

    def whole_equations(self, windows: Array) -> Array:
        """(n, p): a mask of the equations that lack no value in each window."""
        return np.asarray(np.isnan(windows) @ self.families.T.astype(np.float32) == 0)

    def filled(self, windows: Array) -> Array:
        """Windows (n, q), with conditional means for their missing entries."""
        return complete(windows, self.precision).rows if _has_nan(windows) else windows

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
            whole = self.whole_equations(windows)
            filled, total = self._integrated(windows, np.isnan(windows), whole)
            return np.asarray(total + self._of_whole_equations(filled, means, whole))
        if len(self.logit_constants):
            return self._of_whole_equations(windows, means, np.ones((1, len(self.order)), bool))
        return np.asarray(log_density(self.unmixing @ windows.T, *self._densities))

    def _of_whole_equations(self, windows: Array, means: Array, whole: Array) -> Array:
        """The summed log-likelihood of the equations that are `whole` in each row."""
        p = len(self.order)
        chosen = self.kinds.two_valued
        has_density = whole & ~chosen
        # The kernel sums over all the variables, so the others are set to 0 and then taken out.
        disturbances = self.unmixing @ windows.T
        disturbances *= has_density.T
        total = log_density(disturbances, *self._densities)
        total -= ~has_density @ self._log_densities_at_zero
        is_high = windows[:, :p][:, chosen] + means[..., chosen] > self.kinds.midpoints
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
    equations: Equations,
    verdicts: Verdicts,
    courses: Array | None = None,
    *,
    cautious: bool = False,
) -> StructuralModel:
    """A graph's equations in the data's units, with their disturbances' densities.

    `kinds` describes the p variables. The sample's further columns are their lagged values.
    The `courses` that time gave those are not known for other rows, so they join the disturbances.
    """
    p = len(kinds.rounding)
    parents = graph.parents[:p]
    scarcity = parents * sample.scarcity()[:p]
    spread = sample.scale[:p]
    units = spread[:, None] / sample.scale
    exact = is_exact(sample, equations)
    logit_weights, logit_constants = logistic_equations(sample, parents)
    if courses is not None:
        equations = with_unexplained(equations, courses / sample.scale[:, None])
    scales, tables, _ = disturbance_densities(sample, equations, cautious=cautious)
    return StructuralModel(
        order=graph.order[graph.order < p],
        parents=parents,
        weights=equations.weights * units,
        standard_errors=equations.errors * np.sqrt(scarcity) * units,
        scarcity=scarcity * equations.inflation,
        confidence=verdicts.confidence,
        doubts=verdicts.doubts,
        mean=sample.mean[:p],
        spread=spread,
        noise=np.maximum(np.sqrt(equations.variances), LEAST_NOISE) * spread,
        exact=exact,
        scales=scales * spread,
        tables=tables,
        quantiles=disturbance_quantiles(sample, equations) * (spread * ~exact)[:, None],
        kinds=kinds,
        logit_weights=logit_weights / sample.scale,
        logit_constants=logit_constants,
        past_precision=past_precision(sample.correlation, sample.scale, p),
    )
