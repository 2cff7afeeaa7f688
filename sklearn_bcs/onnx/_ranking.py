"""`top_k=`: a graph's most probable classes, in place of all of them."""

import numpy as np

from .._core import Array
from ._graph import DOUBLE, GraphBuilder, Tensor
from ._labels import portable


def best_k(
    g: GraphBuilder, outputs: dict[str, Tensor], classes: list[Array] | None, k: int
) -> dict[str, Tensor]:
    """The labels and probabilities of each target's best k classes. The first wins a tie."""
    n_targets = len(classes or [])
    suffixes = [""] if n_targets == 1 else [f"_{target}" for target in range(n_targets)]
    if not classes or any(f"probabilities{suffix}" not in outputs for suffix in suffixes):
        raise ValueError("top_k needs a classifier that gives probabilities.")
    ranked = {}
    for suffix, values in zip(suffixes, classes, strict=True):
        labels = portable(np.asarray(values))
        width = min(k, len(labels))
        probabilities = g.matrix([outputs[f"probabilities{suffix}"]])
        best, places = g.multi_node("TopK", 2, probabilities, [width], axis=1)
        ranked[f"top_labels{suffix}"] = Tensor(g.Gather(labels, places), labels.dtype, width)
        ranked[f"top_probabilities{suffix}"] = Tensor(best, DOUBLE, width)
    return ranked
