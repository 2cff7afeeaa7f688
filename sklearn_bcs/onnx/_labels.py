"""Class labels in a graph: their types, the best one, and the best few."""

from math import prod

import numpy as np

from .._core import Array
from ._graph import DOUBLE, INT64, STRING, GraphBuilder, Tensor


def portable(classes: Array) -> Array:
    """Text as objects, integers as int64, and floats as float64; booleans stay."""
    kind = classes.dtype.kind
    if kind in "iu" and classes.max() > np.iinfo(np.int64).max:
        raise ValueError(f"The label {classes.max()} does not fit in int64: use text labels.")
    return classes.astype(
        {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(kind, object)
    )


def label_at(g: GraphBuilder, classes: Array, index: str) -> Tensor:
    """The classes at these positions."""
    labels = portable(np.asarray(classes))
    return Tensor(g.Gather(labels, index), labels.dtype, None)


def best_label(g: GraphBuilder, classes: Array, scores: str) -> Tensor:
    """The class with the highest score; the first of those that tie."""
    return label_at(g, classes, g.ArgMax(scores, axis=1, keepdims=0))


def _is_class(g: GraphBuilder, label: Tensor, classes: Array) -> str:
    """(rows, classes): whether each class is the row's label."""
    column = g.Reshape(label.name, [-1, 1])
    if label.dtype != STRING:
        return g.Equal(column, classes.astype(label.dtype))
    codes = np.arange(len(classes), dtype=INT64)
    return g.Equal(g.look_up(column, classes.astype(str).astype(STRING), codes), codes)


def best_k(
    g: GraphBuilder, outputs: dict[str, Tensor], classes: list[Array] | None, k: int, is_own: bool
) -> dict[str, Tensor]:
    """The best k classes and their probabilities, as `predict_top_k` gives them.

    With several targets, a class is a combination, and each target's labels are an output. Another
    package's label may follow a threshold and not the probabilities, so it is put first.
    """
    source = outputs.get("joint_probabilities", outputs.get("probabilities"))
    shape = [len(values) for values in classes or []]
    if not classes or source is None or source.width != prod(shape):
        raise ValueError("top_k needs a classifier that gives probabilities.")
    k = min(k, prod(shape))
    merits = probabilities = g.matrix([source])
    if not is_own:
        merits = g.Where(_is_class(g, outputs["label"], classes[0]), np.inf, probabilities)
    _, places = g.top_k(merits, k)
    ranked = {}
    for target, codes in enumerate(np.indices(shape).reshape(len(shape), -1)):
        name = "top_labels" if len(classes) == 1 else f"top_labels_{target}"
        ranked[name] = label_at(g, np.asarray(classes[target])[codes], places)._replace(width=k)
    best = g.GatherElements(probabilities, places, axis=1)
    return ranked | {"top_probabilities": Tensor(best, DOUBLE, k)}
