"""Attributes of the alternatives, and which are available: a mixed logit (Train 2009).

An attribute has one slope for all classes. Each user's slopes are drawn from one Gaussian, whose
mean and covariance are fitted by EM with a Laplace approximation.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._core import Array, Header, kernel, saved_as
from ._softmax import Fit, refresh

_MAX_STEP = 1.5  # in a user's standardised slopes, since Newton's method can overshoot
_MEAN_PRECISION = 0.04  # keeps the mean finite where an attribute decides every choice
_FIRST_VARIANCE = 0.5
_NO_VARIANCE = 1e-9  # but the covariance has an inverse
_PRIOR_USERS = 2.0  # for each slope: users' worth of a prior that the slopes are uncorrelated


@dataclass(frozen=True)
class Declared:
    """The `alternatives` and `available` parameters, with each column as a position."""

    attributes: list[dict[Any, int]]
    available: dict[Any, int]

    @classmethod
    def of(cls, header: Header, alternatives: Any, available: Any) -> Self:
        """Look the columns up."""

        def positions(given: Any, parameter: str) -> dict[Any, int]:
            if not isinstance(given, Mapping):
                raise ValueError(f"{parameter} must map classes to columns, not be {given!r}.")
            return {label: header.position(column, parameter) for label, column in given.items()}

        named = (alternatives or {}).items()
        attributes = [positions(given, f"alternatives[{name!r}]") for name, given in named]
        return cls(attributes, positions(available or {}, "available"))

    @property
    def labels(self) -> list[Any]:
        """The classes that are named."""
        return list({label: 0 for given in (*self.attributes, self.available) for label in given})

    @property
    def columns(self) -> list[int]:
        """The columns that are named."""
        return sorted({j for given in (*self.attributes, self.available) for j in given.values()})


@saved_as("bn_alternatives")
@dataclass(frozen=True)
class Alternatives:
    """Where each class of the network finds its attributes and its availability.

    Attributes
    ----------
    variables : ndarray of shape (n_attributes, n_classes)
    scales : ndarray of shape (n_attributes, n_classes)
        What standardises an attribute; 0 for a class that is left out.
    means : ndarray of shape (n_attributes, n_classes)
        Each column's mean, which also stands in for a missing value.
    available : ndarray of shape (n_classes,)
        The variable that is 0 where a class cannot be chosen, or -1. Empty if none has one.
    """

    variables: Array
    scales: Array
    means: Array
    available: Array

    @classmethod
    def none(cls) -> Self:
        """No attributes, and every class always available."""
        nothing = np.zeros((0, 0))
        return cls(nothing.astype(np.int64), nothing, nothing, np.zeros(0, np.int64))

    def attributes(self, values: Array) -> Array:
        """The standardised attributes, as (rows, attributes, classes).

        Each column is centred, so that large values leave the classes' own terms alone. An
        unavailable class's cell counts as missing, since it is often a filler such as 0 or 9999.
        """
        if not self.variables.size:
            return np.zeros((len(values), 0, 0))
        centred = values.take(self.variables, axis=1) - self.means
        is_unknown = np.isnan(centred)
        if self.available.size:
            is_unknown |= self.unavailable(values)[:, None]
        return np.where(is_unknown, 0.0, centred * self.scales)

    def unavailable(self, values: Array) -> Array:
        """A mask of (rows, classes). A missing value counts as available."""
        if not self.available.size:
            return np.zeros((len(values), 0), bool)
        return _unavailable(values, self.available)


def _unavailable(values: Array, available: Array) -> Array:
    return np.asarray((values.take(available, axis=1) == 0) & (available >= 0))


def fit_alternatives(
    declared: Declared,
    states: dict[Any, int],
    n_states: int,
    columns: list[int],
    values: Array,
    weights: Array,
) -> Alternatives:
    """Standardise the attributes. `states` gives each named class's place in the network."""
    variables = np.full((len(declared.attributes) + 1, n_states), -1)
    for row, given in zip(variables, [*declared.attributes, declared.available], strict=True):
        row[[states[label] for label in given]] = [columns.index(j) for j in given.values()]
    available = variables[-1] if declared.available else np.zeros(0, np.int64)
    is_offered = ~_unavailable(values, available) if declared.available else True
    variables = variables[:-1]
    means = np.zeros(variables.shape)
    scales = np.zeros(variables.shape)
    for a, row in enumerate(variables):
        given_values = np.where(row >= 0, values[:, row], 0.0)
        is_known = ~np.isnan(given_values) & is_offered
        means[a] = weights @ np.where(is_known, given_values, 0) / (weights @ is_known + 1e-300)
        centred = np.where(is_known, given_values - means[a], 0)
        spread = np.sqrt(np.average(centred.var(axis=1), weights=weights))
        scales[a] = (row >= 0) / spread if spread > 0 else 0
    return Alternatives(np.maximum(variables, 0), scales, means, available.copy())


@saved_as("bn_slope_prior")
@dataclass(frozen=True)
class SlopePrior:
    """The Gaussian that users' slopes are drawn from."""

    mean: Array
    covariance: Array

    @classmethod
    def vague(cls, n_attributes: int, users_differ: bool) -> Self:
        """Where a fit starts."""
        variance = _FIRST_VARIANCE if users_differ else _NO_VARIANCE
        return cls(np.zeros(n_attributes), variance * np.eye(n_attributes))

    @property
    def varies(self) -> bool:
        """Whether users' slopes differ at all."""
        return bool((self.covariance > 10 * _NO_VARIANCE).any())


class Slopes:
    """The users' slopes in one regression. They start at the prior's mean."""

    def __init__(self, prior: SlopePrior, fit: Fit, attributes: Array, users: Array) -> None:
        self.prior = prior
        self._fit = fit
        self._attributes = attributes
        self._users = users
        self.values = np.zeros((int(users.max()) + 1, len(prior.mean)))
        if self.values.size:
            self._move(self.values + prior.mean)

    def improve(self, learn: bool) -> None:
        """Take a Newton step in the users' slopes and, if `learn`, an EM step in their prior."""
        if not self.values.size:
            return
        n_users, n_attributes = self.values.shape
        gradients = np.zeros((n_users, n_attributes))
        hessians = np.zeros((n_users, n_attributes, n_attributes))
        _sum_by_user(self._fit, self._attributes, self._users, gradients, hessians)
        precision = np.linalg.inv(self.prior.covariance)
        posteriors = np.linalg.inv(hessians + precision)
        mean = self.prior.mean
        # Each user's likelihood is nearly Gaussian, with these natural parameters.
        linear = gradients + _times(hessians, self.values)
        if learn:
            information = precision @ (posteriors @ hessians).sum(axis=0)
            information += _MEAN_PRECISION * np.eye(n_attributes)
            best = np.linalg.solve(information, precision @ _times(posteriors, linear).sum(axis=0))
            mean = mean + _shortened(best - mean)
        self._move(_shortened(_times(posteriors, linear + precision @ mean) - self.values))
        if learn:
            deviations = self.values - mean
            scatter = (deviations.T @ deviations + posteriors.sum(axis=0)) / n_users
            pull = _PRIOR_USERS * n_attributes / (n_users + _PRIOR_USERS * n_attributes)
            self.prior = SlopePrior(mean, (1 - pull) * scatter + pull * np.diag(scatter.diagonal()))

    def _move(self, steps: Array) -> None:
        self.values += steps
        self._fit.logits[:] += np.einsum("ra,rak->kr", steps[self._users], self._attributes)
        refresh(self._fit)


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("uab,ub->ua", matrices, vectors))


def _shortened(steps: Array) -> Array:
    lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
    return np.asarray(steps / np.maximum(lengths / _MAX_STEP, 1))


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
