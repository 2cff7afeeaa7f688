"""The likelihood of one equation, whatever the shape of its disturbance."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from ..preprocessing._sample import NEGLIGIBLY_MISSING, Outcomes, Sample
from ._density import entropy
from ._logistic import fit_logistic
from ._prune import members, regress

_LEAST_VARIANCE = 1e-12
_LEAST_ROWS = 10.0  # fewer say nothing about a shape


class Evidence(NamedTuple):
    """The rows of a `Sample`, as the kernels take them."""

    z: Array
    weights: Array
    size: float
    correlation: Array
    rounding: Array
    incomplete: Array  # (p,) a mask of the columns whose row of `observed` counts
    observed: Array


def evidence_of(sample: Sample) -> Evidence:
    """The sample as the kernels take it."""
    p = len(sample.z)
    if sample.observed is None:
        observed = np.empty((p, 0), bool)
        incomplete = np.zeros(p, bool)
    else:
        observed = np.ascontiguousarray(sample.observed)
        incomplete = (
            np.einsum("ir,r->i", ~observed, sample.weights) > NEGLIGIBLY_MISSING * sample.size
        )
    return Evidence(
        z=sample.z,
        weights=sample.weights,
        size=sample.size,
        correlation=sample.correlation,
        rounding=sample.rounding,
        incomplete=incomplete,
        observed=observed,
    )


@kernel(reorder=True)
def equation_cost(
    evidence: Evidence, outcomes: Outcomes | None, i: int, chosen: Array, involved: Array
) -> tuple[float, float]:
    """Minus the log-likelihood of variable i given the `chosen` parents, in two parts.

    The first is that of a normal disturbance, from the correlations of all the rows. The second
    is what its true shape adds, on the rows that have every `involved` column. Equations that are
    compared must use the same rows, or the luck of the rows would decide between them.

    `outcomes` is an argument of its own because numba then compiles no logistic regression for
    None, which is a fifth of a first fit's time.
    """
    z = evidence.z
    n = len(evidence.weights)
    parents = members(chosen)
    k = len(parents)
    solution = regress(evidence.correlation, i, parents)[k]
    floor = max(evidence.rounding[i] * evidence.rounding[i], _LEAST_VARIANCE)
    normal = evidence.size * np.log(max(solution[k], floor)) / 2

    residual = np.empty(n, np.float32)
    for r in range(n):
        residual[r] = z[i, r]
    for a in range(k):
        weight = np.float32(solution[a])
        cause = parents[a]
        for r in range(n):
            residual[r] -= weight * z[cause, r]
    weights = evidence.weights
    size = evidence.size
    variance = solution[k]
    lacks_rows = False
    for j in range(len(involved)):
        if involved[j] and evidence.incomplete[j]:
            kept = np.empty(n, np.float32)
            for r in range(n):
                kept[r] = weights[r] * np.float32(evidence.observed[j, r])
            weights = kept
            lacks_rows = True
    if lacks_rows:
        size = 0.0
        squares = 0.0
        for r in range(n):
            size += weights[r]
            squares += weights[r] * residual[r] * residual[r]
        variance = squares / size
    if size < _LEAST_ROWS:
        return normal, 0.0

    of_normal = size * np.log(max(variance, floor)) / 2
    if outcomes is not None:
        row = outcomes.row[i]
        if row >= 0:
            is_high = outcomes.is_high[row]
            nats = fit_logistic(
                z, parents, is_high, outcomes.offsets[row], weights, np.empty(k + 1)
            )
            return normal, nats - of_normal
    return normal, size * entropy(residual, weights, size, evidence.rounding[i]) - of_normal
