"""Logistic regression, the equation of a two-valued effect."""

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import LOG2_E, exp2_single, polynomial
from ._prune import sweep

_F = np.float32
log1p = polynomial(np.log1p, 0, 1, 7, _F)

_MAX_STEPS = 12
_SETTLED = 0.01  # nats that Newton's next step would gain
_PRIOR_PRECISION = 0.01  # keeps the coefficients finite where the causes part the two values


@kernel(reorder=True)
def fit_logistic(
    z: Array, parents: Array, is_high: Array, offsets: Array, weights: Array, coefficients: Array
) -> float:
    """Minus the log-likelihood. `coefficients` get the parents', and then a constant."""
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
