"""A graph's structural equations, fitted to a sample."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._core import Array
from ..preprocessing._columns import LEAST_ROWS
from ..preprocessing._sample import Sample
from ._density import fit_densities, quantiles
from ._likelihood import fit_logistic
from ._prune import EXACT, least_squares


class Equations(NamedTuple):
    """z[:p] = weights @ z + disturbances, in the units of a Sample. Lagged columns follow p.

    Attributes
    ----------
    weights, errors : (p, q) the direct effects, and their standard errors if no cell is missing.
    variances : (p,) of the disturbances.
    disturbances : (p, n) float32.
    inflation : (p, q) by how much serial dependence raises a weight's variance.
    drifting : the variables whose weights are those of whitened rows.
    """

    weights: Array
    errors: Array
    variances: Array
    disturbances: Array
    inflation: Array
    drifting: Sequence[int] = ()


def standard_errors(uncertainty: Array, parents: Array, size: float) -> Array:
    """Of the weights on so many rows, from the `uncertainty` that `least_squares` gives."""
    freedom = np.maximum(size - parents.sum(axis=1, keepdims=True) - 1, 1)
    return np.asarray(np.sqrt(uncertainty / freedom))


def fit_equations(sample: Sample, parents: Array, weights: Array | None = None) -> Equations:
    """Regress each variable on its parents, unless better `weights` are known."""
    fitted, variances, uncertainty = least_squares(sample.correlation, parents)
    weights = fitted if weights is None else weights
    unmixing = (np.eye(*weights.shape) - weights).astype(np.float32)
    errors = standard_errors(uncertainty, parents, sample.size)
    return Equations(weights, errors, variances, unmixing @ sample.z, np.ones(parents.shape))


def with_unexplained(equations: Equations, moves: Array) -> Equations:
    """The same weights, for rows that something else has moved by `moves` (q, n)."""
    added = (np.eye(*equations.weights.shape) - equations.weights) @ moves
    disturbances = equations.disturbances + added.astype(np.float32)
    variances = equations.variances + added.var(axis=1)
    return equations._replace(variances=variances, disturbances=disturbances)


def family(parents: Array, i: int) -> Array:
    """A mask of a variable and its parents."""
    mask = parents[i].copy()
    mask[i] = True
    return np.asarray(mask)


def is_exact(sample: Sample, equations: Equations) -> Array:
    """A mask of the variables that have no disturbance."""
    return np.asarray(sample.constant[: len(equations.variances)] | (equations.variances <= EXACT))


def _observed_disturbances(
    sample: Sample, equations: Equations
) -> Iterator[tuple[slice, Array, Array]]:
    """Groups of variables, their disturbances, and the weights of the rows that show those."""
    p = len(equations.variances)
    if sample.observed is None:
        yield slice(p), equations.disturbances, sample.weights
        return
    parents = equations.weights != 0
    for i in range(p):
        values = equations.disturbances[i]
        weights = sample.weights_with(family(parents, i))
        if weights.sum() < min(LEAST_ROWS, sample.size / 2):
            levels = (np.arange(len(values)) + 0.5) / len(values)
            deviation = 0 if sample.constant[i] else np.sqrt(equations.variances[i])
            values = (deviation * ndtri(levels)).astype(np.float32)
            weights = np.ones_like(weights)
        yield slice(i, i + 1), values[None], weights


def disturbance_densities(
    sample: Sample, equations: Equations, *, cautious: bool
) -> tuple[Array, Array, float]:
    """The scale and the table of each disturbance, and by how many nats they overfit."""
    groups = [
        fit_densities(values, weights, float(weights.sum()), sample.rounding[group], cautious)
        for group, values, weights in _observed_disturbances(sample, equations)
    ]
    scales, tables, optimism = zip(*groups, strict=True)
    return np.concatenate(scales), np.concatenate(tables), sum(optimism)


def disturbance_quantiles(sample: Sample, equations: Equations) -> Array:
    """Each disturbance's values at the levels that `draw` expects."""
    groups = _observed_disturbances(sample, equations)
    return np.concatenate([quantiles(values, weights) for _, values, weights in groups])


def logistic_equations(sample: Sample, parents: Array) -> tuple[Array, Array]:
    """For each two-valued variable, the log odds that a unit of each column adds; a constant."""
    outcomes = sample.outcomes
    if outcomes is None:
        return np.empty((0, parents.shape[1])), np.empty(0)
    slopes = np.zeros((len(outcomes.is_high), parents.shape[1]))
    constants = np.zeros(len(slopes))
    for row, i in enumerate(np.flatnonzero(outcomes.row >= 0).tolist()):
        chosen = np.flatnonzero(parents[i])
        weights = sample.weights_with(family(parents, i))
        if weights.sum() < LEAST_ROWS:  # the parents' conditional means must then do
            weights = sample.weights_with(np.array([i]))
        found = np.zeros(len(chosen) + 1)
        fit_logistic(sample.z, chosen, outcomes.is_high[row], outcomes.offsets[row], weights, found)
        slopes[row, chosen] = found[:-1]
        constants[row] = found[-1]
    return slopes, constants
