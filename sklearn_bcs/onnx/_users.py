"""`users=`: a model, and so a file, that knows only some users."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import KNNImputer
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.svm import SVC, NuSVC

from ..bayesnet import CollaborativeBNClassifier
from ..bayesnet._reading import user_code
from ..bayesnet._users import list_ids, only_users
from ..song import SONGClassifier
from ._steps import Part
from ._steps.walk import title

_HOLDING_ROWS = (
    KNNImputer,
    KNeighborsClassifier,
    KernelPCA,
    GaussianProcessClassifier,
    NuSVC,
    RadiusNeighborsClassifier,
    SONGClassifier,  # whose leaves are training rows
    SVC,
)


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
    ids = list_ids(classifiers[0]._fitted, users)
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


def origin_of(part: Part, column: int) -> int | None:
    """The graph's input column that reaches a step unchanged as one of its own, if any."""
    return [o for t in part.inputs for o in t.origins or [None] * (t.width or 1)][column]


def check_no_other_users(parts: list[Part]) -> None:
    """Refuse a graph in which another step holds the ids or rows that the classifiers do not."""
    user_origins = set()
    others = []
    for part in parts:
        if not isinstance(part.step, CollaborativeBNClassifier):
            others.append(part)
            continue
        if (user := part.step._fitted.layout.user) >= 0:
            user_origins.add(origin_of(part, user))
    for part in others:
        reads_users = any(user_origins.intersection(tensor.origins) for tensor in part.inputs)
        if reads_users or isinstance(part.step, _HOLDING_ROWS):
            raise ValueError(
                f"In this file, {title(part.name, part.step)} would hold other users' ids or rows. "
                "Keep the user column from it, or use a step that stores no training rows."
            )
    if None in user_origins:
        raise ValueError(
            "In this file, the user column must reach the CollaborativeBNClassifier unchanged: a "
            "step that encodes it would hold every user's id."
        )
