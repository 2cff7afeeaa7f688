"""Fitted state as arrays and builtins, so that a saved model names no private class."""

from typing import Any

import numpy as np

from .._core import Constraints
from ._collaboration import Lending
from ._hierarchy import Hierarchy
from ._learning import Fitted
from ._local import Term, Variables
from ._model import Model, resized
from ._networks import Learner
from ._records import Records
from ._schema import Bins, Schema


def _keys(vocabulary: dict[Any, int], size: int) -> Any:
    """An array where one holds the keys exactly: it saves much faster than a list."""
    keys = list(vocabulary)[:size]
    array = np.array(keys)
    return array if array.dtype.kind in "iU" and array.tolist() == keys else keys


def flatten(schema: Schema, bins: Bins, records: Records, fitted: Fitted) -> dict[str, Any]:
    """The state, without spare room."""
    method, n_users = fitted.method, schema.n_users
    if isinstance(method, Learner):
        details = {"learner": tuple(method._replace(known=tuple(method.known)))}  # type: ignore[arg-type]
    else:
        priors = [[(tuple(term), variances) for term, variances in each] for each in method.priors]
        details = {"hierarchy": (tuple(method.variables), method.targets, priors)}
    keys = [_keys(v, size) for v, size in zip(schema.vocabularies, schema.sizes, strict=True)]
    return {
        "schema": tuple(schema._replace(vocabularies=keys)),
        "bins": tuple(bins),
        "records": tuple(records.trimmed()),
        "model": tuple(resized(fitted.model, (n_users + 1, *fitted.model.personal.shape[1:]))),
        "lending": tuple(fitted.lending),
        "graphs": fitted.graphs[:n_users],
        **details,
    }


def restore(state: dict[str, Any]) -> tuple[Schema, Bins, Records, Fitted]:
    """The inverse of `flatten`."""
    schema = Schema(*state["schema"])
    method: Hierarchy | Learner
    lists = (
        keys.tolist() if isinstance(keys, np.ndarray) else keys for keys in schema.vocabularies
    )
    schema = schema._replace(vocabularies=[{k: n for n, k in enumerate(keys, 1)} for keys in lists])
    if "learner" in state:
        learner = Learner(*state["learner"])
        method = learner._replace(known=Constraints(*learner.known))
    else:
        variables, targets, priors = state["hierarchy"]
        priors = [[(Term(*term), variances) for term, variances in each] for each in priors]
        method = Hierarchy(Variables(*variables), targets, priors)
    fitted = Fitted(Model(*state["model"]), Lending(*state["lending"]), method, state["graphs"])
    return schema, Bins(*state["bins"]), Records(*state["records"]), fitted
