"""`top_k=`: a graph's most probable classes, in place of all of them."""

from math import prod

import numpy as np

from .._core import Array
from ._graph import DOUBLE, GraphBuilder, Tensor
from ._labels import portable


def best_k(
    g: GraphBuilder, outputs: dict[str, Tensor], classes: list[Array] | None, k: int
) -> dict[str, Tensor]:
    """The best k classes and their probabilities, as `predict_top_k` gives them.

    With several targets, a class is a combination, and each target's labels are an output.
    """
    source = outputs.get("joint_probabilities", outputs.get("probabilities"))
    shape = [len(values) for values in classes or []]
    if not classes or source is None or source.width != prod(shape):
        raise ValueError("top_k needs a classifier that gives probabilities.")
    k = min(k, prod(shape))
    best, places = g.top_k(g.matrix([source]), k)
    ranked = {}
    for target, codes in enumerate(np.indices(shape).reshape(len(shape), -1)):
        labels = portable(np.asarray(classes[target]))[codes]
        name = "top_labels" if len(classes) == 1 else f"top_labels_{target}"
        ranked[name] = Tensor(g.Gather(labels, places), labels.dtype, k)
    return ranked | {"top_probabilities": Tensor(best, DOUBLE, k)}
