"""Read a user's network and neighbours out of the fitted form."""

from dataclasses import replace

import numpy as np

from .._core import Array, check_limit
from ._bif import bin_names, write_bif
from ._fitted import Fitted
from .history._catalogue import N_RECENT

MAX_BIF_CELLS = 2_000_000
_MOST_LISTED = 15  # of the users who chose what a user chose


def variable_names(fitted: Fitted) -> list[str]:
    """The context variables' names, then the targets'."""
    return fitted.layout.names(fitted.schema, fitted.targets.names) + fitted.targets.names


def _model(fitted: Fitted, user: int) -> int:
    return int(fitted.models_of(np.array([user]))[0])


def edges_of(fitted: Fitted, user: int) -> Array:
    """A user's edges, as a mask [effect, cause]. An attribute is a parent of the target."""
    coding = fitted.population.coding
    n = len(coding.n_states)
    bits = fitted.population.learner.graph_of(fitted.models, _model(fitted, user))
    edges = np.unpackbits(bits, count=n * n).reshape(n, n).astype(bool)
    edges[-1, coding.alternatives.variables[coding.alternatives.scales > 0]] = True
    return edges


def neighbours_of(fitted: Fitted, user: int) -> tuple[Array, Array]:
    """The users who make up a user's predictions, and their weights, heaviest first."""
    model = _model(fitted, user)
    weights = fitted.models.weights[model].astype(np.float64)
    users = fitted.models.neighbours[model] - fitted.n_nameless
    users = np.where(users > 0, users, user)  # the population's model, or one without a name
    users, positions = np.unique(users[weights > 0], return_inverse=True)
    weights = np.bincount(positions, weights[weights > 0])
    order = np.argsort(-weights, kind="stable")
    return users[order], weights[order] / weights.sum()


def fellow_choosers(fitted: Fitted, user: int, prior: Array) -> tuple[Array, Array]:
    """The users who chose what a user chose lately, weighted as the catalogue's cues weigh them."""
    rows = fitted.records.rows_of(np.arange(1, fitted.records.n_users + 1))
    weights = np.zeros(fitted.records.n_users + 1)
    weights[user] = np.finfo(float).tiny  # a user without rows still has themselves
    for label in rows.labels[rows.users == user][-N_RECENT:]:
        choosers = np.unique(rows.users[rows.labels == label])
        weights[choosers] += prior[choosers] / (prior[choosers].sum() or 1)
    order = np.lexsort((np.arange(len(weights)) != user, -weights))[: _MOST_LISTED + 1]
    users = order[weights[order] > 0]
    return users, weights[users] / weights[users].sum()


def _state_names(fitted: Fitted) -> list[list[str]]:
    binning = fitted.population.coding.binning
    names = []
    for v, j in enumerate(fitted.layout.sources):
        has_missing = int(binning.missing_states[v] > 0)
        n_values = binning.n_states[v] - has_missing
        if binning.numeric[v]:
            names.append(bin_names(binning.edges[v, : n_values - 1]))
        else:
            keys = fitted.schema.vocabularies[j].keys()[:n_values] if n_values else []
            names.append([*map(str, keys), *["missing"] * has_missing])
    return names + [list(map(str, classes.tolist())) for classes in fitted.targets.classes]


def bif_of(fitted: Fitted, user: int) -> str:
    """A user's own network, as BIF text."""
    population = fitted.population
    alternatives = population.coding.alternatives
    if population.history is not None or alternatives.variables.size or alternatives.available.size:
        raise ValueError(
            "BIF has no form for history, a large catalogue, alternatives or availability."
        )
    n_states = population.coding.n_states
    edges = edges_of(fitted, user)
    rows = fitted.records.rows_of(np.array([user])) if user else fitted.records.all_rows()
    batch = population.coding.batch(rows, rows.users)
    own = fitted.models.take(np.array([_model(fitted, user)]))
    own = replace(own, neighbours=np.zeros((1, 1), np.int32), weights=np.ones((1, 1), np.float32))
    varies = n_states > 1  # pyAgrum refuses a variable of one state
    families = {}
    for child in np.flatnonzero(varies).tolist():
        parents = np.flatnonzero(edges[child] & varies).tolist()
        family = [*parents, child]
        n_cells = np.prod(n_states[family], dtype=float)
        advice = 'Use fewer bins, or method="per_user".'
        check_limit("cells in a BIF table", n_cells, MAX_BIF_CELLS, advice)
        table = population.learner.table_of(population.network, own, batch, family, n_states)
        families[child] = parents, table
    return write_bif(variable_names(fitted), _state_names(fitted), families)


def has_only_tied_times(fitted: Fitted) -> bool:
    """Whether some users have several rows, and none of those is later than another."""
    if fitted.layout.time < 0:
        return False
    rows = fitted.records.all_rows()
    is_same_user = (np.diff(rows.users) == 0) & (rows.users[1:] > 0)
    times = rows.values[:, fitted.layout.time_variable]
    is_later = times[1:] > times[:-1]
    return bool(is_same_user.any() and not is_later[is_same_user].any())
