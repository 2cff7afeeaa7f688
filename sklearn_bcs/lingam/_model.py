"""A fitted structural equation model: one equation and one disturbance density a variable."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from .._core import Array, Constraints, saved_as
from ._density import log_density, quantiles
from ._equations import direction_confidence, disturbance_densities, fit_equations, is_exact
from ._sample import Sample
from .search._discover import Graph, discover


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
    """x - mean = weights @ (x - mean) + e, in the data's units. Matrices are [effect, cause].

    Attributes
    ----------
    order : (p,) the variables, causes first.
    parents : (p, p) a mask of the edges.
    weights : (p, p) the direct effects.
    confidence : (p, p) the probability that an edge points the right way.
    mean : (p,)
    exact : (p,) a mask of the variables with no disturbance: constants and derived columns.
    scales, tables : (p,) and (p, KNOTS), the disturbances' densities; see `_density`.
    quantiles : (p, levels) the disturbances' values, for sampling.
    """

    order: Array
    parents: Array
    weights: Array
    confidence: Array
    mean: Array
    exact: Array
    scales: Array
    tables: Array
    quantiles: Array

    def disturbances(self, X: Array) -> Array:
        """The disturbances of rows X, one variable a row."""
        centred = (X - self.mean).T
        explained = self.weights @ centred
        return np.asarray(np.subtract(centred, explained, out=explained))

    def log_likelihood(self, X: Array) -> Array:
        """The log density of each row of X."""
        # Copies, because a memory-mapped model's read-only arrays would compile a new kernel.
        densities = np.array(self.scales), np.array(self.tables)
        return np.asarray(log_density(self.disturbances(X), *densities))


def estimate_model(
    sample: Sample,
    searched: Sample,
    known: Constraints,
    find: Callable[[Sample, Constraints], Graph],
    *,
    cautious: bool = False,
) -> StructuralModel:
    """The graph from `searched`, and the densities from `sample`."""
    order, parents = discover(searched, known, find)
    equations = fit_equations(searched, parents)
    exact = is_exact(searched, equations)
    weights = equations.weights * searched.scale[:, None] / searched.scale
    confidence = direction_confidence(searched, equations, parents)
    if searched is not sample:
        equations = fit_equations(sample, parents, weights * sample.scale / sample.scale[:, None])
    scales, tables, _ = disturbance_densities(sample, equations, cautious=cautious)
    units = sample.scale * ~exact
    return StructuralModel(
        order=order,
        parents=parents,
        weights=weights,
        confidence=confidence,
        mean=sample.mean,
        exact=exact,
        scales=scales * sample.scale,
        tables=tables,
        quantiles=quantiles(equations.disturbances, searched.weights) * units[:, None],
    )
