"""`users=`: a model, and so a file, that knows only some users."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from sklearn.base import BaseEstimator

from ..bayesnet import CollaborativeBNClassifier
from ..bayesnet._reading import user_code
from ..bayesnet._users import only_users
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
    classifiers = list(_classifiers(model))
    if not classifiers or any(member._fitted.layout.user < 0 for member in classifiers):
        raise ValueError("users needs a CollaborativeBNClassifier with a user_column.")
    is_one = isinstance(users, str) or not hasattr(users, "__iter__")
    ids = [users] if is_one else getattr(users, "to_pylist", lambda: list(users))()
    # A member that was fitted on one fold may not have met every user.
    known = [[user for user in ids if _knows(member, user)] for member in classifiers]
    if unknown := [user for user in ids if not any(_knows(m, user) for m in classifiers)]:
        raise ValueError(f"Unknown user {unknown[0]!r}: give one of users_.")
    pairs = zip(classifiers, known, strict=True)
    # deepcopy takes what its memo holds for copies that it has already made.
    return deepcopy(model, {id(member): only_users(member, own) for member, own in pairs})


def _knows(classifier: CollaborativeBNClassifier, user: Any) -> bool:
    fitted = classifier._fitted
    return user_code(fitted.schema, fitted.layout, user) > 0


def check_no_other_users(g: GraphBuilder, parts: list[Part]) -> None:
    """Refuse a graph in which another step holds the ids that the classifiers no longer do."""
    kept: set[Any] = set()
    held: set[Any] = set()
    is_unchanged = True
    for part in (part for part in parts if isinstance(part.step, CollaborativeBNClassifier)):
        fitted = part.step._fitted
        (column,) = g.pick(part.inputs, [fitted.layout.user])
        is_unchanged &= bool(column.origins)
        kept.update(fitted.ids)
        held.update(*(g.categories.get(origin, []) for origin in column.origins))
    if not is_unchanged or len(held) > len(kept):
        raise ValueError(
            "users needs the user column to reach the CollaborativeBNClassifier unchanged, and no "
            "other step to learn from it: that step would hold every user's id."
        )
