"""Weighing the sources of evidence against each other.

log p(class) = log prior + Σ weight × evidence, up to a constant: a logarithmic opinion pool. The
weights have a Gaussian posterior, which rows that were predicted before they were learned update.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .._core import Array, kernel, saved_as

# The sources. RARITY is minus the log prior, whose weight corrects the classes' mean probability.
VOTE, ADDITIVE, RARITY, RECENT = range(4)  # from RECENT on, those of the window
_USUAL_WEIGHTS = 0.6, 0.5, 0.0
VOTE_ALONE = 1.0, 0.0, 0.0
_PRECISIONS = 8.0, 8.0, 20.0  # of the prior
_RECENT_PRECISION = 8.0
_MOST_RARITY = 10.0  # so that a class without rows stays out of the question
_LONGEST_STEP = 0.4  # of one weight in one Newton step
_SOLVER_SWEEPS = 20


@cache
def _prior_precision(n_sources: int) -> Array:
    return np.diag(_PRECISIONS + (_RECENT_PRECISION,) * (n_sources - RECENT))


@saved_as("song.blend")
class Blend(NamedTuple):
    """The posterior of the weights.

    Attributes
    ----------
    weights : float64 of shape (sources,)
    precision : float64 of shape (sources, sources)
    """

    weights: Array
    precision: Array

    @classmethod
    def before_any_row(cls, weights: tuple[float, ...] = _USUAL_WEIGHTS) -> "Blend":
        """The prior around some weights."""
        return cls(np.array(weights, np.float64), _prior_precision(len(weights)).copy())

    def loosened(self, kept: float) -> "Blend":
        """With only a share of what rows have added to the precision."""
        prior = _prior_precision(len(self.weights))
        return Blend(self.weights, prior + kept * (self.precision - prior))

    def updated(
        self, evidence: Array, log_prior: Array, labels: Array, weights: Array, n_steps: int
    ) -> tuple["Blend", Array]:
        """The posterior after more rows, and their log losses before it.

        `evidence` is (sources, rows, classes), and may have more sources than the blend.
        """
        after = Blend(self.weights.copy(), np.empty_like(self.precision))
        losses = np.empty(len(labels))
        _newton(self, evidence, log_prior, labels, weights, n_steps, after, losses)
        return after, losses


def rarity(prior: Array) -> Array:
    """The source RARITY, which is the same for every row."""
    return np.asarray(np.minimum(-np.log(prior), _MOST_RARITY))


@kernel(allocates=False)
def pool(
    evidence: Array, weights: Array, offsets: Array, order: Array, r: int, into: Array
) -> None:
    """Write the probabilities of row r, for the classes in `order`."""
    largest = -np.inf
    for k in range(len(order)):
        logit = offsets[order[k]]
        for source in range(len(weights)):
            logit += weights[source] * evidence[source, r, order[k]]
        into[k] = logit
        largest = max(largest, logit)
    total = 0.0
    for k in range(len(order)):
        into[k] = np.exp(into[k] - largest)
        total += into[k]
    for k in range(len(order)):
        into[k] /= total


@kernel
def _newton(
    before: Blend,
    evidence: Array,
    log_prior: Array,
    labels: Array,
    row_weights: Array,
    n_steps: int,
    after: Blend,
    losses: Array,
) -> None:
    n_sources = len(before.weights)
    n_classes = len(log_prior)
    weights, hessian = after
    order = np.empty(n_classes, np.int64)
    for k in range(n_classes):
        order[k] = k
    p = np.empty(n_classes)
    means = np.empty(n_sources)
    slope = np.empty(n_sources)
    move = np.empty(n_sources)
    for step in range(n_steps):
        for a in range(n_sources):
            slope[a] = 0
            move[a] = 0
            for b in range(n_sources):
                hessian[a, b] = before.precision[a, b]
                slope[a] += before.precision[a, b] * (before.weights[b] - weights[b])
        for r in range(len(labels)):
            pool(evidence, weights, log_prior, order, r, p)
            if step == 0:
                losses[r] = -np.log(p[labels[r]] + 1e-4)  # one wild row must not raise an alarm
            for a in range(n_sources):
                mean = 0.0
                for k in range(n_classes):
                    mean += p[k] * evidence[a, r, k]
                means[a] = mean
                slope[a] += row_weights[r] * (evidence[a, r, labels[r]] - mean)
                for b in range(a + 1):
                    covariance = -mean * means[b]
                    for k in range(n_classes):
                        covariance += p[k] * evidence[a, r, k] * evidence[b, r, k]
                    hessian[a, b] += row_weights[r] * covariance
                    hessian[b, a] = hessian[a, b]
        for _ in range(_SOLVER_SWEEPS):  # Gauss-Seidel, within bounds
            for a in range(n_sources):
                left = slope[a]
                for b in range(n_sources):
                    left -= hessian[a, b] * move[b]
                lowest = max(-_LONGEST_STEP, -weights[a] - (a == RARITY) / 2)
                highest = min(_LONGEST_STEP, 0.5 - weights[a]) if a == RARITY else _LONGEST_STEP
                move[a] = min(max(move[a] + left / hessian[a, a], lowest), highest)
        longest = 0.0
        for a in range(n_sources):
            weights[a] += move[a]
            longest = max(longest, abs(move[a]))
        if longest < 0.01:
            break
