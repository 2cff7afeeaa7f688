"""Attributes of the alternatives, and which are available."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._core import Array, Header, saved_as


@dataclass(frozen=True)
class Declared:
    """The `alternatives` and `available` parameters, with each column as a position."""

    attributes: dict[Any, dict[Any, int]]
    available: dict[Any, int]

    @classmethod
    def of(cls, header: Header, alternatives: Any, available: Any) -> Self:
        """Look the columns up."""

        def positions(given: Any, parameter: str) -> dict[Any, int]:
            if not isinstance(given, Mapping):
                raise ValueError(f"{parameter} must map classes to columns, not be {given!r}.")
            return {label: header.position(column, parameter) for label, column in given.items()}

        named = (alternatives or {}).items()
        attributes = {name: positions(given, f"alternatives[{name!r}]") for name, given in named}
        return cls(attributes, positions(available or {}, "available"))

    @property
    def maps(self) -> list[dict[Any, int]]:
        """From classes to columns: one for each attribute, then the one of availability."""
        return [*self.attributes.values(), self.available]

    @property
    def labels(self) -> list[Any]:
        """The classes that are named."""
        return list({label: 0 for given in self.maps for label in given})

    @property
    def columns(self) -> list[int]:
        """The columns that are named."""
        return sorted({j for given in self.maps for j in given.values()})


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
    for row, given in zip(variables, declared.maps, strict=True):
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
