"""A second look at the edges near the margin, by the true shape of each disturbance.

Least squares sees only variances. Skewed or bounded noise says more: a missing parent blurs its
sharp side, and so does a false one.
"""

import numpy as np

from ..._core import Array, Constraints
from ..preprocessing._sample import Outcomes, Sample
from ._likelihood import Evidence, equation_cost, evidence_of
from ._prune import best_addition, select_parents, variance_ratios

# An edge is marginal if by least squares it adds between these multiples of its cost.
_LEAST_GAIN = 0.3
_MOST_GAIN = 2.0


def _gain(
    evidence: Evidence, outcomes: Outcomes | None, i: int, chosen: Array, j: int, scarcity: float
) -> float:
    """The log-likelihood that j adds to the other `chosen` parents of i."""
    involved = chosen.copy()
    involved[[i, j]] = True
    parents = chosen.copy()
    costs = []
    for is_parent in (False, True):
        parents[j] = is_parent
        normal, shape = equation_cost(evidence, outcomes, i, parents, involved)
        costs.append(normal + scarcity * shape)
    return float(costs[0] - costs[1])


def revise_parents(
    sample: Sample, known: Constraints, order: Array, parents: Array, costs: Array, scarcity: Array
) -> None:
    """Add and drop marginal edges in place, keeping the order."""
    evidence = evidence_of(sample)
    position = np.argsort(order)
    candidates = known.allowed & (position[:, None] > position)
    lenient = variance_ratios(_LEAST_GAIN * costs, sample.size)
    strict = variance_ratios(_MOST_GAIN * costs, sample.size)
    nothing = np.zeros(len(order), bool)

    def is_worth_it(i: int, j: int) -> bool:
        gain = _gain(evidence, sample.outcomes, i, parents[i], j, scarcity[i, j])
        return bool(gain > costs[i, j])

    for i in np.flatnonzero(candidates.any(axis=1)).tolist():
        chosen = parents[i]
        untried = candidates[i] & ~chosen
        while True:
            j = best_addition(sample.correlation, i, chosen.nonzero()[0], untried, lenient[i])
            if j < 0:
                break
            untried[j] = False
            chosen[j] = is_worth_it(i, j)
        safe = chosen.copy()
        select_parents(sample.correlation, i, safe, nothing, known.required[i], strict[i])
        for j in order[(chosen != safe)[order]].tolist():
            chosen[j] = is_worth_it(i, j)
