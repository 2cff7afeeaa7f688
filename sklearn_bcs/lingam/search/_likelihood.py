"""The likelihood of one equation, whatever the shape of its disturbance, or with two values."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import LOG2_E, exp2_single, polynomial
from ..preprocessing._columns import LEAST_ROWS
from ..preprocessing._sample import NEGLIGIBLY_MISSING, RIDGE, Outcomes, Sample
from ._density import entropy
from ._prune import members, regress, sweep

_F = np.float32
log1p = polynomial(np.log1p, 0, 1, 7, _F)

_MAX_STEPS = 12
_SETTLED = 0.01  # nats that Newton's next step would gain
_PRIOR_PRECISION = 0.01  # keeps the coefficients finite where the causes part the two values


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
def fit_logistic(
    z: Array, parents: Array, is_high: Array, offsets: Array, weights: Array, coefficients: Array
) -> float:
    """Minus the log-likelihood. `coefficients` get the parents', and then a constant.

    The search calls this from within its kernels, where the shared softmax regression cannot run.
    """
    k = len(parents)
    n = len(weights)
    # The regressors, and then the working residual, so that one matrix holds Newton's system.
    design = np.empty((k + 2, n), _F)
    for a in range(k + 1):
        coefficients[a] = 0.0
        for r in range(n):
            design[a, r] = z[parents[a], r] if a < k else _F(1)
    curvature = np.empty(n, _F)
    system = np.empty((k + 2, k + 2))
    best = np.inf
    for _ in range(_MAX_STEPS):
        for r in range(n):
            curvature[r] = offsets[r]
        for a in range(k + 1):
            for r in range(n):
                curvature[r] += _F(coefficients[a]) * design[a, r]
        nats = 0.0
        for r in range(n):
            log_odds = curvature[r]
            odds = exp2_single(_F(-LOG2_E) * abs(log_odds))  # of the less likely value
            rarer = odds / (_F(1) + odds)
            rate = rarer if log_odds < 0 else _F(1) - rarer
            nats += weights[r] * (log1p(odds) + max(log_odds, _F(0)) - is_high[r] * log_odds)
            curvature[r] = weights[r] * rarer * (_F(1) - rarer)
            design[k + 1, r] = weights[r] * (is_high[r] - rate)
        if nats > best + _SETTLED:  # the step overshot: take half of it back
            for a in range(k + 1):
                system[a, k + 1] /= 2
                coefficients[a] -= system[a, k + 1]
            continue
        if nats > best - _SETTLED:
            break
        best = nats
        for a in range(k + 1):
            for b in range(a + 1):
                total = _F(0)
                for r in range(n):
                    total += curvature[r] * design[a, r] * design[b, r]
                system[a, b] = system[b, a] = total
            gradient = _F(0)
            for r in range(n):
                gradient += design[a, r] * design[k + 1, r]
            system[a, a] += _PRIOR_PRECISION
            system[a, k + 1] = system[k + 1, a] = gradient - _PRIOR_PRECISION * coefficients[a]
        system[k + 1, k + 1] = 0.0
        for a in range(k + 1):
            sweep(system, a, 1.0)
        for a in range(k + 1):
            coefficients[a] += system[a, k + 1]
    return float(best)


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
    floor = max(evidence.rounding[i] * evidence.rounding[i], RIDGE)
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
    if size < LEAST_ROWS:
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
