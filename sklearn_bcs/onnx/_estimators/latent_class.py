"""LatentClassLiNGAM as a graph."""

import numpy as np

from ..._tables import UNSEEN
from ...lingam import LatentClassLiNGAM
from ...lingam.mixture._fitted import BAD_CELL, FittedMixture
from ...lingam.mixture._membership import MISSING, VALUE
from .._graph import DOUBLE, INT64, GraphBuilder, Tensor
from .._tables import encode
from .lingam import scores


def outputs(model: LatentClassLiNGAM) -> list[Tensor]:
    """What `convert` returns; the probabilities are the transform."""
    probabilities = Tensor("probabilities", DOUBLE, model.n_components_)
    return [Tensor("label", INT64, None), probabilities, Tensor("score_samples", DOUBLE, None)]


def _log_priors(g: GraphBuilder, fitted: FittedMixture, inputs: list[Tensor]) -> str:
    """The twin of `MembershipModel.log_priors`, as (rows, classes) or (1, classes)."""
    membership = fitted.membership
    covariates = membership.covariates
    if not len(covariates.columns):
        return g.constant(np.log(fitted.shares)[None])
    used, places = np.unique(covariates.columns, return_inverse=True)
    cells = g.Gather(encode(g, fitted.schema, inputs, used.tolist()), places, axis=1)
    is_missing = g.IsNaN(cells)
    is_value = covariates.codes == VALUE
    is_unseen = g.And(g.Equal(cells, float(UNSEEN)), ~is_value)
    held = g.Min(g.Max(cells, covariates.lows), covariates.highs)
    indicators = g.cast(g.Equal(cells, covariates.codes.astype(float)), DOUBLE)
    known = g.Where(is_value, held, indicators)
    features = g.Where(g.Or(is_missing, is_unseen), covariates.centres, known)
    features = g.Where(covariates.codes == MISSING, g.cast(is_missing, DOUBLE), features)
    slopes = membership.coefficients[:, 1:] / covariates.scales
    logits = g.MatMul(g.Sub(features, covariates.centres), np.ascontiguousarray(slopes.T))
    return g.LogSoftmax(g.Add(logits, membership.coefficients[:, 0].copy()), axis=1)


def _posterior(g: GraphBuilder, fitted: FittedMixture, inputs: list[Tensor]) -> tuple[str, str]:
    """The twin of `FittedMixture.posterior`; the log-likelihoods are (rows, 1)."""
    X = encode(g, fitted.schema, inputs, fitted.variables.tolist())
    is_bad = g.Or(g.Less(X, fitted.lowest), g.Greater(X, fitted.highest))
    densities = scores(g, fitted.classes, g.Where(is_bad, np.nan, X))
    joint = g.Add(densities, _log_priors(g, fitted, inputs))
    largest = g.reduce("ReduceMax", joint)
    odds = g.Exp(g.Sub(joint, largest))
    total = g.sum(odds, 1, keep=True)
    bad_cells = g.MatMul(g.cast(is_bad, DOUBLE), np.full((len(fitted.variables), 1), BAD_CELL))
    return g.Div(odds, total), g.Add(g.Add(largest, g.Log(total)), bad_cells)


def transform(g: GraphBuilder, model: LatentClassLiNGAM, inputs: list[Tensor]) -> list[str]:
    """The probabilities."""
    return [_posterior(g, model._fitted, inputs)[0]]


def convert(g: GraphBuilder, model: LatentClassLiNGAM, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    probabilities, likelihoods = _posterior(g, model._fitted, inputs)
    return [g.first_best(probabilities), probabilities, g.Reshape(likelihoods, [-1])]
