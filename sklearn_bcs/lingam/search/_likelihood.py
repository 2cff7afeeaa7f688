"""The likelihood of one equation, whatever the shape of its disturbance."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from .._density import entropy
from .._logistic import fit_logistic
from .._sample import Outcomes, Sample
from ._prune import members, regress

_LEAST_VARIANCE = 1e-12
_LEAST_ROWS = 10.0  # fewer say nothing about a shape
# A column that lacks fewer of its cells counts as complete, with their conditional means.
_NEGLIGIBLY_MISSING = 0.005


class Evidence(NamedTuple):
    """A `Sample` with no optional part, as the kernels take it."""

    z: Array
    weights: Array
    size: float
    correlation: Array
    rounding: Array
    incomplete: Array  # (p,) a mask of the columns whose row of `observed` counts
    observed: Array
    outcome_row: Array
    is_high: Array
    offsets: Array


def evidence_of(sample: Sample) -> Evidence:
    """The sample as the kernels take it."""
    p = len(sample.z)
    no_rows = np.empty((0, 0), np.float32)
    outcomes = sample.outcomes or Outcomes(np.full(p, -1), no_rows, no_rows)
    if sample.observed is None:
        observed = np.empty((p, 0), bool)
        incomplete = np.zeros(p, bool)
    else:
        observed = np.ascontiguousarray(sample.observed)
        incomplete = ~observed @ sample.weights > _NEGLIGIBLY_MISSING * sample.size
    return Evidence(
        z=sample.z,
        weights=sample.weights,
        size=sample.size,
        correlation=sample.correlation,
        rounding=sample.rounding,
        incomplete=incomplete,
        observed=observed,
        outcome_row=outcomes.row,
        is_high=outcomes.is_high,
        offsets=outcomes.offsets,
    )


@kernel(reorder=True)
def equation_cost(
    evidence: Evidence, i: int, chosen: Array, involved: Array
) -> tuple[float, float]:
    """Minus the log-likelihood of variable i given the `chosen` parents, in two parts.

    The first is that of a normal disturbance, from the correlations of all the rows. The second
    is what its true shape adds, on the rows that have every `involved` column. Equations that are
    compared must use the same rows, or the luck of the rows would decide between them.
    """
    z = evidence.z
    n = len(evidence.weights)
    parents = members(chosen)
    k = len(parents)
    solution = regress(evidence.correlation, i, parents)[k]
    floor = max(evidence.rounding[i] * evidence.rounding[i], _LEAST_VARIANCE)
    normal = evidence.size * np.log(max(solution[k], floor)) / 2

    weights = np.empty(n, np.float32)
    residual = np.empty(n, np.float32)
    for r in range(n):
        weights[r] = evidence.weights[r]
        residual[r] = z[i, r]
    for j in range(len(involved)):
        if involved[j] and evidence.incomplete[j]:
            for r in range(n):
                weights[r] = weights[r] if evidence.observed[j, r] else np.float32(0)
    for a in range(k):
        weight = np.float32(solution[a])
        cause = parents[a]
        for r in range(n):
            residual[r] -= weight * z[cause, r]
    size = 0.0
    squares = 0.0
    for r in range(n):
        size += weights[r]
        squares += weights[r] * residual[r] * residual[r]
    if size < _LEAST_ROWS:
        return normal, 0.0

    row = evidence.outcome_row[i]
    if row < 0:
        nats = size * entropy(residual, weights, size, evidence.rounding[i])
    else:
        coefficients = np.zeros(k + 1)
        is_high = evidence.is_high[row]
        nats = fit_logistic(z, parents, is_high, evidence.offsets[row], weights, coefficients)
    return normal, nats - size * np.log(max(squares / size, floor)) / 2
