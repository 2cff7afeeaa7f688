"""The hierarchical method: one structure, and each user's local models near the population's."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..._core import Array, saved_as
from ..network._coding import Batch
from ..network._inference import Network
from ..network._terms import Lookups, Models
from ._local import Regression, Term, Variables
from ._slopes import SlopePrior
from ._softmax import natural_parameters, only
from ._tabulation import tabulate

_USER_SWEEPS = 7

SLOPES = "slopes"


@saved_as("bn_prior")
@dataclass(frozen=True)
class Prior:
    """A term, and the variance of each class's weights."""

    term: Term
    variances: Array


@saved_as("bn_hierarchy")
@dataclass(frozen=True)
class Hierarchy:
    """What is needed to fit one more user.

    Attributes
    ----------
    variables : Variables
    priors : list of list of Prior
        For each target, in the network's order.
    slope_prior : SlopePrior
    graph : ndarray
        Every user's edges [effect, cause], as packed bits.
    predicts_by_terms : bool
        False if history stands in for the personal terms, which then only keep a user's loyalty
        to a class out of that user's slopes.
    """

    variables: Variables
    priors: list[list[Prior]]
    slope_prior: SlopePrior
    graph: Array
    predicts_by_terms: bool = True

    @property
    def growth(self) -> float:
        """The share by which the rows grow before the population is fitted again."""
        return 0.2 if self.users_differ else 0.02  # then only a full fit learns from a new row

    @property
    def users_differ(self) -> bool:
        """Whether users have any parameters of their own."""
        return any(self.priors) or self.slope_prior.varies

    def nobody(self, network: Network) -> Models:
        """Model 0, which has only the population's weights."""
        lookups = Lookups.empty(1, network.width)
        return Models.of(np.zeros(1), lookups, slopes=self.slope_prior.mean[None].copy())

    @cached_property
    def places(self) -> dict[Any, Array]:
        """Where a user's natural parameters are among their sums, after the weight of the rows.

        The keys are `SLOPES`, and each personal term with the position of its target. A term's
        places have the shape (classes, *levels of its parts, 2).
        """
        n_attributes = len(self.slope_prior.mean)
        shapes: dict[Any, tuple[int, ...]] = {SLOPES: (n_attributes, n_attributes + 1)}
        for block, priors in enumerate(self.priors):
            for prior in priors:
                levels = self.variables.shape(prior.term)
                shapes[block, prior.term] = (len(prior.variances), *levels, 2)
        starts = np.cumsum([1, *map(prod, shapes.values())])
        return {
            key: start + np.arange(prod(shape)).reshape(shape)
            for start, (key, shape) in zip(starts, shapes.items(), strict=False)
        }

    @property
    def n_sums(self) -> int:
        """How many sums a user has."""
        return 1 + sum(places.size for places in self.places.values())

    def fit_users(self, network: Network, batch: Batch, sums: Array) -> Models:
        """The users' own terms and slopes, given the population's."""
        has_sums = sums.any() or batch.is_dropped.any()
        if has_sums:  # with a first row for nobody, as in a regression
            sums = np.pad(sums, ((1, 0), (0, self.n_sums - sums.shape[1])))
            sums[1:, 0] += np.add.reduceat(batch.weights * batch.is_dropped, batch.bounds[:-1])
        shared_logits = network.shared_logits(batch)
        rows = np.arange(len(batch))
        groups = np.zeros(len(batch), int)  # the combination of the earlier targets
        start = 0
        effects = []
        for block, target in enumerate(network.targets):
            size = int(network.blocks[block])
            logits = shared_logits[rows, start + groups * size + np.arange(size)[:, None]]
            logits = logits.astype(np.float32, order="C")
            model = Regression(self.variables, batch, target, self.slope_prior, logits)
            self._fit_block(model, block, sums if has_sums else None)
            if batch.is_dropped.any():
                self._add_to_sums(model, block, batch.is_dropped, sums)
            effects.append({term: _named(e.weights, model) for term, e in model.effects.items()})
            groups = groups * size + model.fit.labels
            start += prod(network.blocks[: block + 1].tolist())
        n_users = len(batch.members)
        lookups = Lookups.empty(n_users, network.width)
        if self.predicts_by_terms:
            lookups = tabulate(self.variables, network.views, network.targets, effects, n_users)
        slopes = self.slope_prior.with_usual_signs(model.slopes.values[1:])
        models = Models.of(batch.members, lookups, slopes=slopes)
        return replace(models, sums=sums[1:]) if has_sums else models

    def _fit_block(self, model: Regression, block: int, sums: Array | None) -> None:
        """Fit the users' own weights for one target."""
        if sums is not None:
            model.slopes.earlier = sums[:, self.places[SLOPES]]
        for prior in self.priors[block]:
            earlier = None
            if sums is not None:
                by_class = sums[:, self.places[block, prior.term]].swapaxes(0, 1)
                earlier = by_class.reshape(len(by_class), -1, 2)
            model.add(prior.term, prior.variances, earlier=earlier)
        model.sweep(_USER_SWEEPS)

    def _add_to_sums(self, model: Regression, block: int, is_dropped: Array, sums: Array) -> None:
        """Let the sums stand for some rows from now on, by a Laplace approximation."""
        dropped = only(model.fit, is_dropped)
        sums[:, self.places[SLOPES]] = model.slopes.sums(dropped)
        for term, effect in model.effects.items():
            places = self.places[block, term]
            by_class = natural_parameters(dropped, effect.design, effect.weights)
            by_class = by_class.reshape(len(places), len(sums), *places.shape[1:])
            sums[:, places] += by_class.swapaxes(0, 1)


def _named(weights: Array, model: Regression) -> Array:
    """A personal term's weights without those of nobody."""
    by_user = weights.reshape(len(weights), model.n_users, -1)
    return by_user[:, 1:].reshape(len(weights), -1)
