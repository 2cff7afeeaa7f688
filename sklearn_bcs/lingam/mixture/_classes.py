"""One class's part of a step of EM: its equations from weighted rows, and each row's density."""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from .._density import log_density
from .._equations import (
    Equations,
    disturbance_densities,
    fit_equations,
    is_exact,
    logistic_equations,
)
from .._model import LEAST_NOISE, StructuralModel
from ..preprocessing._sample import Sample, standardize, with_outcomes
from ..search._discover import Graph
from ._problem import Problem, min_class_size


class ClassFit(NamedTuple):
    """Every row's log density in a class, and by how many nats their weighted sum overfits."""

    log_densities: Array
    optimism: float


def top_up(memberships: Array, n_variables: int) -> Array:
    """Give a class that has too few rows an even share of all the others."""
    shortfalls = min_class_size(n_variables) - memberships.sum(axis=1, keepdims=True)
    if shortfalls.max() <= 0:
        return memberships
    return np.asarray(np.minimum(memberships + shortfalls.clip(0) / memberships.shape[1], 1))


def class_samples(
    problem: Problem, memberships: Array, earlier: list[Sample] | None = None
) -> list[Sample]:
    """Each class's rows. Missing values are estimated on from the `earlier` samples."""
    columns = problem.columns
    # Any other type or layout would compile the graph search again.
    memberships = np.ascontiguousarray(top_up(memberships, len(columns)), np.float32)
    samples = []
    for k, weights in enumerate(memberships):
        start = earlier[k] if earlier else None
        sample = standardize(columns, weights, problem.kinds.rounding, start)
        samples.append(with_outcomes(sample, columns, problem.kinds))
    return samples


def _bare_model(
    problem: Problem,
    sample: Sample,
    graph: Graph,
    equations: Equations,
    scales: Array,
    tables: Array,
) -> StructuralModel:
    """A model that can score rows, without the costly evidence for its edges."""
    spread = sample.scale
    logit_weights, logit_constants = logistic_equations(sample, graph.parents)
    noise = np.maximum(np.sqrt(equations.variances), LEAST_NOISE) * spread
    unused = np.empty((0, 0))
    return StructuralModel(
        order=graph.order,
        parents=graph.parents,
        weights=equations.weights * spread[:, None] / spread,
        standard_errors=unused,
        scarcity=unused,
        confidence=unused,
        doubts=unused,
        mean=sample.mean,
        spread=spread,
        noise=np.maximum(noise, problem.kinds.rounding),
        exact=is_exact(sample, equations),
        scales=scales * spread,
        tables=tables,
        quantiles=unused,
        kinds=problem.kinds,
        logit_weights=logit_weights / spread,
        logit_constants=logit_constants,
        past_precision=unused,
    )


def fit_class(problem: Problem, sample: Sample, graph: Graph) -> ClassFit:
    """Fit a graph's weights and densities to a class's rows, and score all the rows."""
    equations = fit_equations(sample, graph.parents)
    scales, tables, optimism = disturbance_densities(sample, equations, cautious=True)
    if sample.observed is None and sample.outcomes is None:  # the disturbances are at hand
        values = log_density(equations.disturbances.astype(np.float64), scales, tables)
        return ClassFit(values - np.log(sample.scale).sum(), optimism)
    model = _bare_model(problem, sample, graph, equations, scales, tables)
    return ClassFit(model.log_likelihood(problem.columns.T), optimism)
