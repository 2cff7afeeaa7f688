"""Read a user's network, their neighbours and the attributes' weights out of the fitted form."""

from typing import Any

import numpy as np

from .._core import Array
from .._core.results import Table
from ._fitted import Fitted
from .hierarchical._hierarchy import Hierarchy

_MOST_LISTED = 15  # of the users who chose what a user chose


def variable_names(fitted: Fitted) -> list[str]:
    """The context variables' names, then the targets'."""
    return fitted.layout.names(fitted.schema, fitted.targets.names) + fitted.targets.names


def edges_of(fitted: Fitted, user: int) -> Array:
    """A user's edges, as a mask [effect, cause]. An attribute is a parent of the target."""
    coding = fitted.population.coding
    n = len(coding.n_states)
    learner = fitted.population.learner
    bits = learner.graph if isinstance(learner, Hierarchy) else fitted.models.graphs[user]
    edges = np.unpackbits(bits, count=n * n).reshape(n, n).astype(bool)
    edges[-1, coding.alternatives.variables[coding.alternatives.scales > 0]] = True
    return edges


def neighbours_of(fitted: Fitted, user: int) -> tuple[Array, Array]:
    """The users who make up a user's predictions, and their weights, heaviest first."""
    weights = fitted.models.weights[user].astype(np.float64)
    users = fitted.models.neighbours[user]
    users = np.where(users > 0, users, user)  # the population's model
    users, positions = np.unique(users[weights > 0], return_inverse=True)
    weights = np.bincount(positions, weights[weights > 0])
    order = np.argsort(-weights, kind="stable")
    return users[order], weights[order] / weights.sum()


def fellow_choosers(fitted: Fitted, user: int, prior: Array) -> tuple[Array, Array]:
    """The users who chose what a user chose lately, weighted by their part in each such class."""
    assert fitted.history is not None
    rows = fitted.log.kept.rows_of(np.arange(1, fitted.log.n_users + 1))
    weights = np.zeros(fitted.log.n_users + 1)
    weights[user] = np.finfo(float).tiny  # a user without rows still has themselves
    for label in rows.labels[rows.users == user][-fitted.history.n_recent :]:
        choosers = np.unique(rows.users[rows.labels == label])
        weights[choosers] += prior[choosers] / (prior[choosers].sum() or 1)
    order = np.lexsort((np.arange(len(weights)) != user, -weights))[: _MOST_LISTED + 1]
    users = order[weights[order] > 0]
    return users, weights[users] / weights[users].sum()


def coefficients_of(fitted: Fitted, attributes: list[Any]) -> Table:
    """The Gaussian of the users' slopes, in the units of the attributes' columns."""
    learner = fitted.population.learner
    assert isinstance(learner, Hierarchy)
    prior = learner.slope_prior
    scales = fitted.population.coding.alternatives.scales.max(axis=1)
    return Table(
        attribute=np.array(attributes, dtype=object),
        weight=prior.mean * scales,
        standard_error=np.where(scales > 0, prior.errors * scales, np.nan),
        spread=np.sqrt(prior.covariance.diagonal()) * scales * prior.varies,
    )


def has_only_tied_times(fitted: Fitted) -> bool:
    """Whether some users have several rows, and none of those is later than another."""
    if fitted.layout.time < 0:
        return False
    rows = fitted.log.kept.all_rows()
    is_same_user = (np.diff(rows.users) == 0) & (rows.users[1:] > 0)
    times = rows.values[:, fitted.layout.time_variable]
    is_later = times[1:] > times[:-1]
    return bool(is_same_user.any() and not is_later[is_same_user].any())
