"""The weights of the alternatives' attributes: a mixed logit (Train 2009).

An attribute has one slope for all classes. Each user's slopes are drawn from one Gaussian, whose
mean and covariance are fitted by EM with a Laplace approximation. Unlike a look-up term's
weights, a user's slopes are correlated, so their Newton step takes a small matrix for each user.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._core import Array, kernel, saved_as
from ._softmax import MAX_STEP, MAX_VARIANCE, Fit, refresh

_FIRST_VARIANCE = 0.5
_NO_VARIANCE = 1e-9  # but the covariance has an inverse


@saved_as("bn_slope_prior")
@dataclass(frozen=True)
class SlopePrior:
    """The Gaussian that users' slopes are drawn from, and the standard errors of its mean."""

    mean: Array
    covariance: Array
    errors: Array

    @classmethod
    def vague(cls, n_attributes: int, users_differ: bool) -> Self:
        """Where a fit starts."""
        variance = _FIRST_VARIANCE if users_differ else _NO_VARIANCE
        return cls(
            np.zeros(n_attributes), variance * np.eye(n_attributes), np.full(n_attributes, np.nan)
        )

    @property
    def varies(self) -> bool:
        """Whether users' slopes differ at all."""
        return bool((self.covariance > 10 * _NO_VARIANCE).any())

    def with_usual_signs(self, slopes: Array) -> Array:
        """Users' slopes, where none opposes a direction that nearly all users share.

        A Gaussian always has a tail on the other side, though nobody likes to pay more.
        """
        is_shared = self.mean**2 > self.covariance.diagonal()
        return np.where(is_shared & (slopes * self.mean < 0), 0.0, slopes)


class Slopes:
    """The users' slopes in one regression. They start at the prior's mean.

    A user's likelihood is nearly Gaussian in the slopes. Its natural parameters are sums over rows:
    a matrix of shape (attributes, attributes + 1), the precision and then the linear term.
    `earlier` holds those of the rows that are not in the regression.
    """

    def __init__(self, prior: SlopePrior, fit: Fit, attributes: Array, users: Array) -> None:
        self.prior = prior
        self._fit = fit
        self._attributes = attributes
        self._users = users
        self.values = np.zeros((int(users.max()) + 1, len(prior.mean)))
        self.earlier: Array | float = 0.0
        if self.values.size:
            self._move(self.values + prior.mean)

    def sums(self, fit: Fit) -> Array:
        """Each user's natural parameters, from the rows as `fit` weighs them and from `earlier`."""
        gradients = np.zeros(self.values.shape)
        hessians = np.zeros((*gradients.shape, gradients.shape[1]))
        if gradients.size:
            _sum_by_user(fit, self._attributes, self._users, gradients, hessians)
        return np.dstack([hessians, gradients + _times(hessians, self.values)]) + self.earlier

    def improve(self, learn: bool) -> None:
        """Take a Newton step in the users' slopes and, if `learn`, an EM step in their prior."""
        if not self.values.size:
            return
        n_users, n_attributes = self.values.shape
        sums = self.sums(self._fit)
        hessians = sums[:, :, :-1]
        linear = sums[:, :, -1]
        precision = np.linalg.inv(self.prior.covariance)
        posteriors = np.linalg.inv(hessians + precision)
        mean = self.prior.mean
        if learn:
            information = precision @ (posteriors @ hessians).sum(axis=0)
            # The mean has a vague prior too, since an attribute may decide every choice.
            doubt = np.linalg.inv(information + np.eye(n_attributes) / MAX_VARIANCE)
            best = doubt @ precision @ _times(posteriors, linear).sum(axis=0)
            mean = mean + _shortened(best - mean)
        self._move(_shortened(_times(posteriors, linear + precision @ mean) - self.values))
        if learn:
            deviations = self.values - mean
            covariance = (deviations.T @ deviations + posteriors.sum(axis=0)) / n_users
            self.prior = SlopePrior(mean, covariance, np.sqrt(doubt.diagonal()))

    def _move(self, steps: Array) -> None:
        self.values += steps
        self._fit.logits[:] += np.einsum("ra,rak->kr", steps[self._users], self._attributes)
        refresh(self._fit)


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("uab,ub->ua", matrices, vectors))


def _shortened(steps: Array) -> Array:
    lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
    return np.asarray(steps / np.maximum(lengths / MAX_STEP, 1))


@kernel(reorder=True)
def _sum_by_user(
    fit: Fit, attributes: Array, users: Array, gradients: Array, hessians: Array
) -> None:
    """Add each row's gradient and curvature in the slopes to its user's."""
    n_rows, n_attributes, n_classes = attributes.shape
    means = np.empty(n_attributes)
    probabilities = np.empty(n_classes)
    for r in range(n_rows):
        weight = fit.weights[r]
        if weight == 0:
            continue
        for k in range(n_classes):
            probabilities[k] = (fit.labels[r] == k) - fit.residuals[k, r] / weight
        for a in range(n_attributes):
            means[a] = 0.0
            for k in range(n_classes):
                means[a] += probabilities[k] * attributes[r, a, k]
            gradients[users[r], a] += weight * (attributes[r, a, fit.labels[r]] - means[a])
        for k in range(n_classes):
            for a in range(n_attributes):
                scaled = weight * max(probabilities[k], 0.0) * (attributes[r, a, k] - means[a])
                for b in range(n_attributes):
                    hessians[users[r], a, b] += scaled * (attributes[r, b, k] - means[b])
