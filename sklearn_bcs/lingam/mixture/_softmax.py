"""Multinomial logistic regression on soft labels. Class 0 is the reference."""

import numpy as np

from ..._core import Array

_PRIOR_DEVIATION = 2.5  # of an effect on the log odds; keeps it finite when classes are separable
_INTERCEPT_DEVIATION = 10.0
_LONGEST_STEP = 2.0  # in log odds; a full Newton step can overshoot from a poor start


def log_softmax(scores: Array) -> Array:
    """Log probabilities from (classes, rows) scores."""
    shifted = scores - scores.max(axis=0)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=0)))


def _prior_precision(n_classes: int, n_features: int) -> Array:
    """Each class's effects are drawn independently, so no class is special in the prior."""
    precisions = np.full(n_features, _PRIOR_DEVIATION**-2)
    precisions[0] = _INTERCEPT_DEVIATION**-2
    return np.kron(np.eye(n_classes - 1) - 1 / n_classes, np.diag(precisions))


def _information(design: Array, left: Array, right: Array, diagonal: Array) -> Array:
    """The sum over rows of (diag(diagonal) + left right') ⊗ (design design'), with the prior."""
    n_free, q = len(left), len(design)
    blocks = np.empty((n_free, q, n_free, q))
    for a in range(n_free):
        for b in range(a + 1):
            weights = left[a] * right[b] + (diagonal[a] if a == b else 0)
            blocks[a, :, b] = blocks[b, :, a] = (design * weights) @ design.T
    return np.asarray(blocks.reshape(n_free * q, -1) + _prior_precision(n_free + 1, q))


def fit_softmax(design: Array, counts: Array, start: Array | None, n_steps: int) -> Array:
    """Coefficients (classes, features) after Newton steps. `design[0]` is all ones.

    `counts` is (classes, rows): how much of each row belongs to each class.
    """
    n_classes, q = len(counts), len(design)
    if start is None:
        start = np.zeros((n_classes, q))
        start[:, 0] = np.log(counts.sum(axis=1) + 0.5)
    coefficients = start - start[0]
    totals = counts.sum(axis=0)
    prior = _prior_precision(n_classes, q)
    for _ in range(n_steps if n_classes > 1 else 0):
        chances = np.exp(log_softmax(coefficients @ design))[1:]
        expected = totals * chances
        gradient = ((counts[1:] - expected) @ design.T).ravel() - prior @ coefficients[1:].ravel()
        step = np.linalg.solve(_information(design, -expected, chances, expected), gradient)
        longest = np.abs(step).max()
        coefficients[1:] += step.reshape(-1, q) / max(longest / _LONGEST_STEP, 1)
        if longest < 1e-3:
            break
    return np.asarray(coefficients)


def standard_errors(design: Array, memberships: Array, coefficients: Array) -> Array:
    """The coefficients' errors when the labels are hidden, from the products of the rows' scores.

    A row whose class is in doubt has a small score, so it adds little information.
    """
    errors = np.zeros_like(coefficients)
    if len(coefficients) > 1:
        chances = np.exp(log_softmax(coefficients @ design))
        scores = (memberships - memberships.sum(axis=0) * chances)[1:]
        information = _information(design, scores, scores, np.zeros_like(scores))
        errors[1:] = np.sqrt(np.diag(np.linalg.inv(information))).reshape(-1, len(design))
    return errors
