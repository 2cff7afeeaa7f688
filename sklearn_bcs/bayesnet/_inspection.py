"""Reading a user's network out of a fitted model."""

from math import prod

import numpy as np

from .._core import Array, check_limit
from ._learning import Fitted
from ._model import predict_joint, shared_logits
from ._networks import Learner, conditional_table

MAX_BIF_CELLS = 2_000_000


def edges_of(fitted: Fitted, user: int, n_variables: int) -> Array:
    """A user's edges, as a mask [effect, cause]."""
    bits = fitted.graphs[user - 1 if isinstance(fitted.method, Learner) else 0]
    return np.unpackbits(bits, count=n_variables**2).reshape(n_variables, -1).astype(bool)


def _softmax_table(fitted: Fitted, user: int, family: list[int], n_states: Array) -> Array:
    """A target's local model, tabulated by predicting every case of its parents."""
    model, lending = fitted.model, fitted.lending
    cases = np.indices(n_states[family[:-1]].tolist()).reshape(
        len(family) - 1, prod(n_states[family[:-1]])
    )
    states = np.ones((cases.shape[1], len(n_states)), np.int32) * (n_states > 0)
    states[:, family[:-1]] = cases.T + 1
    alone = model._replace(lenders=np.full((1, 1), user, np.int32), weights=np.ones((1, 1), "f"))
    joint = np.empty((len(states), prod(lending.n_classes)))
    predict_joint(
        alone, states, np.zeros(len(states), np.int32), shared_logits(model, states), joint
    )
    position = lending.targets.index(family[-1])
    earlier = tuple(states[:, lending.targets[:position]].T - 1)
    rows = joint.reshape(len(states), *lending.n_classes[: position + 1], -1).sum(axis=-1)
    rows = rows[(np.arange(len(states)), *earlier)]
    return np.asarray(rows / rows.sum(axis=1, keepdims=True))


def tables_of(
    fitted: Fitted, user: int, states: Array, n_states: Array
) -> dict[int, tuple[list[int], Array]]:
    """Each variable's parents and table in a user's own network, whose rows are `states`."""
    edges = edges_of(fitted, user, len(n_states))
    method = fitted.method
    targets = fitted.lending.targets
    if not isinstance(method, Learner) and edges[: min(targets), targets].any():
        raise ValueError(
            'With a required edge from a target to a column, BIF needs method="per_user".'
        )
    families, varies = {}, n_states > 1  # pyAgrum refuses a variable of one state
    for child in np.flatnonzero(varies).tolist():
        family = [*np.flatnonzero(edges[child] & varies).tolist(), child]
        advice = 'Use fewer bins, or method="per_user".'
        check_limit(
            "cells in a BIF table", np.prod(n_states[family], dtype=float), MAX_BIF_CELLS, advice
        )
        if isinstance(method, Learner) or child not in targets:
            prior = method.prior if isinstance(method, Learner) else 1.0
            table = conditional_table(states, np.array(family), n_states, prior)
            table = table.reshape(n_states[family] + 1)[(slice(1, None),) * len(family)]
        else:
            table = _softmax_table(fitted, user, family, n_states)
        families[child] = family[:-1], table
    return families
