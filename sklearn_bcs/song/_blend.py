"""Weighing the sources of evidence against each other.

log p(class) = log prior + Σ weight × evidence, up to a constant: a logarithmic opinion pool. The
weights have a Gaussian posterior. Trials update it: rows that were predicted before they were
learned, by a model that knew as little about them as it will about the rows that it is asked.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.optimize import nnls

from .._core import Array, kernel, saved_as

# "rarity" is minus the log prior, whose weight corrects the classes' mean probability. The last
# three are the window's.
SOURCES = "vote", "additive", "rarity", "latest_neighbours", "recent_neighbours", "latest_labels"
VOTE, ADDITIVE, RARITY, WINDOW = range(4)
_USUAL_WEIGHTS = 0.6, 0.5
_PRIOR_PRECISION = np.diag([8.0, 8.0, 20.0, 8.0, 8.0, 8.0])
_LOWEST_WEIGHTS = np.array([0, 0, -0.5, 0, 0, 0])  # and that of rarity goes as far above 0
_MOST_RARITY = 10.0  # so that a class without rows stays out of the question
_LONGEST_STEP = 0.4  # of one weight in one Newton step
_LEAST_CHANCE = 1e-4  # in a loss, so that one wild row raises no alarm


class Trials(NamedTuple):
    """What the sources said about some rows, and what was true.

    Attributes
    ----------
    evidence : float64 of shape (sources, rows, classes)
        It may end before the window's sources.
    log_prior : float64 of shape (classes,)
    labels, weights : ndarray of shape (rows,)
        The weights are about 1.
    """

    evidence: Array
    log_prior: Array
    labels: Array
    weights: Array

    def probabilities(self, source_weights: Array) -> Array:
        """Of each row's classes."""
        order = np.arange(len(self.log_prior))
        return np.asarray(pool(self.evidence, source_weights, self.log_prior, order))

    def losses(self, source_weights: Array) -> Array:
        """Each row's log loss, and the prior's, as (rows, 2)."""
        chances = self.probabilities(source_weights)[np.arange(len(self.labels)), self.labels]
        by_the_prior = np.exp(self.log_prior[self.labels])
        return -np.log(np.array([chances, by_the_prior]).T + _LEAST_CHANCE)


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
    def before_any_row(cls, weights: tuple[float, ...] = _USUAL_WEIGHTS) -> Blend:
        """The prior around weights for the first sources, and 0 for the others."""
        padded = np.zeros(len(SOURCES))
        padded[: len(weights)] = weights
        return cls(padded, _PRIOR_PRECISION.copy())

    @property
    def is_tried(self) -> bool:
        """Whether trials have added to the precision."""
        return bool(self.precision.trace() > _PRIOR_PRECISION.trace())

    def loosened(self, kept: float) -> Blend:
        """With only a share of what rows have added to the precision."""
        return Blend(self.weights, _PRIOR_PRECISION + kept * (self.precision - _PRIOR_PRECISION))

    def updated(self, trials: Trials, n_steps: int) -> Blend:
        """The posterior after more trials, by Newton steps."""
        evidence, _, labels, row_weights = trials
        tried = slice(len(evidence))
        flat = evidence.reshape(len(evidence), -1)
        for_the_truth = evidence[:, np.arange(len(labels)), labels]
        weights = self.weights
        for _ in range(n_steps):
            p = trials.probabilities(weights)
            means = np.einsum("srk,rk->sr", evidence, p)
            slope = self.precision @ (self.weights - weights)
            slope[tried] += (for_the_truth - means) @ row_weights
            precision = self.precision.copy()
            precision[tried, tried] += (flat * (p * row_weights[:, None]).ravel()) @ flat.T
            precision[tried, tried] -= (means * row_weights) @ means.T
            weights = _bounded_step(weights, slope, precision)
        return Blend(weights, precision)


def _bounded_step(weights: Array, slope: Array, precision: Array) -> Array:
    """Toward the quadratic's best weights among those above their lower bounds."""
    root, _ = dpotrf(precision, lower=True)
    goal = root.T @ (weights - _LOWEST_WEIGHTS) + dtrtrs(root, slope, lower=True)[0]
    best = _LOWEST_WEIGHTS + nnls(root.T, goal)[0]
    best[RARITY] = min(best[RARITY], -_LOWEST_WEIGHTS[RARITY])
    move = best - weights
    return np.asarray(weights + move / max(np.abs(move).max() / _LONGEST_STEP, 1))


def rarity(prior: Array) -> Array:
    """The source RARITY, which is the same for every row."""
    return np.asarray(np.minimum(-np.log(prior), _MOST_RARITY))


@kernel
def pool(evidence: Array, weights: Array, offsets: Array, order: Array) -> Array:
    """The probabilities of the classes in `order`, from as many sources as there is evidence of."""
    into = np.empty((evidence.shape[1], len(order)))
    for r in range(len(into)):
        largest = -np.inf
        for k in range(len(order)):
            logit = offsets[order[k]]
            for source in range(len(evidence)):
                logit += weights[source] * evidence[source, r, order[k]]
            into[r, k] = logit
            largest = max(largest, logit)
        total = 0.0
        for k in range(len(order)):
            into[r, k] = np.exp(into[r, k] - largest)
            total += into[r, k]
        for k in range(len(order)):
            into[r, k] /= total
    return into
