"""LatentClassLiNGAM as a graph."""

import numpy as np

from ..lingam import LatentClassLiNGAM
from ._graph import DOUBLE, INT64, GraphBuilder, Tensor
from ._lingam import scores


def outputs(model: LatentClassLiNGAM) -> list[Tensor]:
    """What `convert` returns; the probabilities are the transform."""
    probabilities = Tensor("probabilities", DOUBLE, model.n_components_)
    return [Tensor("label", INT64, None), probabilities, Tensor("score_samples", DOUBLE, None)]


def _posterior(
    g: GraphBuilder, model: LatentClassLiNGAM, inputs: list[Tensor]
) -> tuple[str, str, str]:
    """The probabilities, and the log-likelihood as its largest term and a factor."""
    joint = g.Add(
        scores(g, [c._fitted.model for c in model.components_], g.matrix(inputs)),
        np.log(model.weights_),
    )
    largest = g.reduce("ReduceMax", joint)
    odds = g.Exp(g.Sub(joint, largest))
    total = g.sum(odds, 1, keep=True)
    return g.Div(odds, total), largest, total


def transform(g: GraphBuilder, model: LatentClassLiNGAM, inputs: list[Tensor]) -> list[str]:
    """The probabilities."""
    return [_posterior(g, model, inputs)[0]]


def convert(g: GraphBuilder, model: LatentClassLiNGAM, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    probabilities, largest, total = _posterior(g, model, inputs)
    return [
        g.first_best(probabilities),
        probabilities,
        g.Reshape(g.Add(largest, g.Log(total)), [-1]),
    ]
