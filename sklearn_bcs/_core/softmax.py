"""Multinomial logistic regression on soft labels. Class 0 is the reference."""

import numpy as np
from scipy import special

from .arrays import Array

_PRIOR_DEVIATION = 2.5  # of an effect on the log odds; keeps it finite when classes are separable
_INTERCEPT_DEVIATION = 10.0
_SETTLED = 1e-3
_LONGEST_STEP = 2.0  # in log odds; a full Newton step can overshoot from a poor start


def log_softmax(scores: Array) -> Array:
    """Log probabilities from (classes, rows) scores."""
    return np.asarray(special.log_softmax(scores, axis=0))


def _prior_precision(n_classes: int, n_features: int) -> Array:
    """Each class's effects are drawn independently, so no class is special in the prior."""
    precisions = np.full(n_features, _PRIOR_DEVIATION**-2)
    precisions[0] = _INTERCEPT_DEVIATION**-2
    return np.kron(np.eye(n_classes - 1) - 1 / n_classes, np.diag(precisions))


def _information(design: Array, chances: Array, totals: Array) -> Array:
    """The sum over rows of the covariance of the class indicators ⊗ (design design')."""
    n_free = len(chances) - 1
    q = len(design)
    blocks = np.empty((n_free, q, n_free, q))
    for a in range(n_free):
        for b in range(a + 1):
            weights = totals * chances[a + 1] * ((a == b) - chances[b + 1])
            blocks[a, :, b] = blocks[b, :, a] = (design * weights) @ design.T
    return blocks.reshape(n_free * q, -1)


def fit_softmax(
    design: Array, counts: Array, start: Array | None = None, n_steps: int = 50
) -> Array:
    """Coefficients (classes, features) after Newton steps. `design[0]` is all ones.

    `counts` is (classes, rows): how much of each row belongs to each class.
    """
    n_classes = len(counts)
    q = len(design)
    if start is None:
        start = np.zeros((n_classes, q))
        start[:, 0] = np.log(counts.sum(axis=1) + 0.5)
    coefficients = start - start[0]
    totals = counts.sum(axis=0)
    prior = _prior_precision(n_classes, q)
    for _ in range(n_steps if n_classes > 1 else 0):
        chances = special.softmax(coefficients @ design, axis=0)
        gradient = ((counts - totals * chances)[1:] @ design.T).ravel()
        gradient -= prior @ coefficients[1:].ravel()
        step = np.linalg.solve(_information(design, chances, totals) + prior, gradient)
        longest = np.abs(step).max()
        coefficients[1:] += step.reshape(-1, q) / max(longest / _LONGEST_STEP, 1)
        if longest < _SETTLED:
            break
    return np.asarray(coefficients)


def standard_errors(design: Array, memberships: Array, coefficients: Array) -> Array:
    """The coefficients' errors when the labels are hidden.

    The information is that of known labels, less what the doubt about them takes (Louis 1982).
    """
    errors = np.zeros_like(coefficients)
    if len(coefficients) == 1:
        return errors
    totals = memberships.sum(axis=0, dtype=np.float64)
    known = _information(design, special.softmax(coefficients @ design, axis=0), totals)
    lost = _information(design, memberships / (totals + 1e-30), totals)
    amounts, axes = np.linalg.eigh(known - lost)
    information = axes * amounts.clip(0) @ axes.T + _prior_precision(*coefficients.shape)
    errors[1:] = np.sqrt(np.linalg.inv(information).diagonal()).reshape(-1, len(design))
    return errors
