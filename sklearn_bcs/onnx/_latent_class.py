"""LatentClassLiNGAM as a graph."""

import numpy as np

from ..lingam import LatentClassLiNGAM
from ._graph import DOUBLE, INT64, Graph, Tensor
from ._lingam import scores


def outputs(model: LatentClassLiNGAM) -> list[Tensor]:
    """What `convert` returns; the probabilities are the transform."""
    probabilities = Tensor("probabilities", DOUBLE, model.n_components_)
    return [Tensor("label", INT64, None), probabilities, Tensor("score_samples", DOUBLE, None)]


def convert(
    g: Graph, model: LatentClassLiNGAM, inputs: list[Tensor], transform_only: bool
) -> list[str]:
    """Add the model's nodes."""
    joint = g.Add(scores(g, model.components_, g.matrix(inputs)), np.log(model.weights_))
    largest = g.reduce("ReduceMax", joint)
    odds = g.Exp(g.Sub(joint, largest))
    total = g.sum(odds, 1, keep=True)
    probabilities = g.Div(odds, total)
    if transform_only:
        return [probabilities]
    return [
        g.first_best(probabilities),
        probabilities,
        g.Reshape(g.Add(largest, g.Log(total)), [-1]),
    ]
