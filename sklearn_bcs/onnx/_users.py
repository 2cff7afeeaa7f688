"""`users=`: a model, and so a file, that knows only some users."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..bayesnet import CollaborativeBNClassifier
from ._graph import GraphBuilder
from ._steps import Part


def _classifiers(holder: Any) -> Iterator[CollaborativeBNClassifier]:
    """The fitted collaborative classifiers, however deep in Pipelines and wrappers they are."""
    if isinstance(holder, CollaborativeBNClassifier):
        if hasattr(holder, "classes_"):
            yield holder
    elif isinstance(holder, list | tuple):
        for item in holder:
            yield from _classifiers(item)
    elif isinstance(holder, BaseEstimator) or hasattr(holder, "calibrators"):
        yield from _classifiers(list(vars(holder).values()))


def with_only(model: Any, users: Any) -> Any:
    """A copy of a model whose collaborative classifiers know only these users."""
    from ..bayesnet._users import only_users

    ids = [users] if np.ndim(users) == 0 and not isinstance(users, set) else list(users)
    replacements = {id(found): only_users(found, ids) for found in _classifiers(model)}
    if not replacements:
        raise ValueError("users needs a model with a CollaborativeBNClassifier in it.")
    # deepcopy takes what its memo holds for copies that it has already made.
    return deepcopy(model, replacements)


def check_no_other_users(g: GraphBuilder, parts: list[Part]) -> None:
    """Refuse a graph in which another step holds the ids that the classifiers no longer do."""
    for part in parts:
        if not isinstance(part.step, CollaborativeBNClassifier):
            continue
        fitted: Any = part.step._fitted
        (column,) = g.pick(part.inputs, [fitted.layout.user])
        n_users = fitted.schema.n_categories(fitted.layout.user)
        if not column.origins or len(set(g.categories.get(column.origins[0], []))) > n_users:
            raise ValueError(
                "users needs the user column to reach the CollaborativeBNClassifier unchanged, "
                "and no other step to encode it: that step would hold every user's id."
            )
