"""`history="input"`: a file that holds nobody's rows, and is given them with each call."""

import json
from copy import deepcopy
from hashlib import sha256
from typing import Any

import numpy as np

from .._core import Array, free_name
from ..bayesnet import CollaborativeBNClassifier
from ..bayesnet._users import without_users
from ._converters import signature
from ._description import HistoryDescription
from ._estimators import bayesnet
from ._graph import INT64, GraphBuilder, Tensor
from ._inputs import split, to_python
from ._runtime import evaluate
from ._steps import Part, Walk, chain
from ._users import origin_of


def anonymous(model: Any, users: Any) -> Any:
    """A copy of a model whose last step knows no user."""
    last = chain(model)[-1][1]
    if not isinstance(last, CollaborativeBNClassifier) or last._fitted.history is None:
        raise ValueError(
            'history="input" needs a model that ends in a CollaborativeBNClassifier with history: '
            "one with a time_column, or with over 64 classes."
        )
    if users is not None:
        raise ValueError('With history="input" the file knows no user, so give no users.')
    # deepcopy takes what its memo holds for copies that it has already made.
    return deepcopy(model, {id(last): without_users(last)})


def _last_part(walk: Walk, step: Any) -> Part:
    return next(part for part in reversed(walk.parts) if part.step is step)


def take_history(
    walk: Walk, whole: Part, classes: str
) -> tuple[dict[str, Tensor], list[Tensor], str]:
    """The outputs of a graph that takes earlier rows, its further inputs, and their description.

    The earlier rows pass through the same steps as the rows to predict.
    """
    g = walk.g
    last = chain(whole.step)[-1][1]
    part = _last_part(walk, last)
    layout = last._fitted.layout
    user, time = (origin_of(part, j) if j >= 0 else None for j in (layout.user, layout.time))
    if time is None and layout.time >= 0:
        raise ValueError('With history="input", the time column must reach the model unchanged.')
    taken = [tensor.name for tensor in whole.inputs]
    for name in (*taken, "class", "spans"):
        taken.append(free_name(f"history_{name}", taken))
    *names, labels, spans = taken[len(whole.inputs) :]
    copies = [t._replace(name=name) for t, name in zip(whole.inputs, names, strict=True)]
    walk.outputs(whole.step, copies)
    given = bayesnet.GivenHistory(_last_part(walk, last).inputs, labels, spans)
    results = zip(
        signature(last, False), bayesnet.convert(g, last, part.inputs, given), strict=True
    )
    outputs = {tensor.name: tensor._replace(name=name) for tensor, name in results}
    live = g.needed(tensor.name for tensor in outputs.values())
    description = {
        "user": user,
        "time": time,
        "copies": {
            name: t.name for name, t in zip(names, whole.inputs, strict=True) if name in live
        },
        "labels": labels,
        "spans": spans,
        "classes_digest": sha256(classes.encode()).hexdigest(),
    }
    further = [tensor for tensor in copies if tensor.name in live]
    further += [Tensor(labels, INT64, 1), Tensor(spans, INT64, 2)]
    return outputs, further, json.dumps(description)


def check_history(
    g: GraphBuilder,
    whole: Part,
    outputs: dict[str, Tensor],
    description: str,
    cells: Array,
    sample: Any,
) -> None:
    """Compare with Python, where the sample is its own history and takes a few classes in turn."""
    *steps, last = (step for _, step in chain(whole.step))
    targets = last._fitted.targets
    joint = np.arange(len(cells)) ** 2 % 7 % targets.n_joint
    table = to_python(whole.inputs, cells, sample)
    for step in steps:
        table = step.transform(table)
    expected = last.with_history(table, last._joint_labels(joint)).predict_joint_proba(table)
    arrays = split(whole.inputs, cells)
    arrays |= HistoryDescription(**json.loads(description)).inputs(arrays, arrays, joint)
    wanted = outputs.get("joint_probabilities", outputs.get("probabilities"))
    assert wanted is not None
    error = np.abs(evaluate(g, arrays, [wanted])[wanted.name] - expected).max()
    if not error <= 1e-5:
        raise ValueError(f"Given a history, the graph differs from Python by {error:.2g}.")
