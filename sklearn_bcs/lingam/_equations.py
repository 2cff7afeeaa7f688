"""A graph's structural equations, and the evidence for each edge's direction."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._base import Array
from ._density import entropy, fit_densities
from ._direct import negentropy
from ._prune import EXACT, least_squares
from ._sample import Sample


class Equations(NamedTuple):
    """z = weights @ z + disturbances, in the units of a Sample."""

    weights: Array
    variances: Array
    disturbances: Array


def fit_equations(sample: Sample, parents: Array) -> Equations:
    """Regress each variable on its parents."""
    weights, variances = least_squares(sample.correlation, parents)
    unmixing = (np.eye(len(weights)) - weights).astype(np.float32)
    return Equations(weights, variances, unmixing @ sample.z)


def disturbance_densities(
    sample: Sample, equations: Equations, *, unimodal: bool
) -> tuple[Array, Array]:
    """The scale and the table of each disturbance."""
    e = equations.disturbances
    scales, tables = fit_densities(e, sample.weights, sample.size, sample.blur, unimodal)
    return scales, tables


def is_exact(sample: Sample, equations: Equations) -> Array:
    """A mask of the columns that have no disturbance."""
    return np.asarray(sample.constant | (equations.variances <= EXACT))


def _is_two_valued(z: Array) -> bool:
    return len(set(z[:8].tolist())) <= 2 and bool(((z == z.min()) | (z == z.max())).all())


def direction_confidence(sample: Sample, equations: Equations, parents: Array) -> Array:
    """For each edge, the probability that it points the right way; 0.5 is a coin toss.

    The edge is compared with its reversal that has the same covariance, so only the shapes of
    the disturbances speak. Their likelihood ratio counts as far as they are shown not to be
    normal, since the search has already picked the luckier of two equal directions.
    """
    e, share, size, blur = equations.disturbances, sample.weights, sample.size, sample.blur
    silent = is_exact(sample, equations) | [_is_two_valued(z) for z in sample.z]
    unit = 1 / np.sqrt(np.maximum(equations.variances, EXACT))
    shape = [negentropy(x, x, a, 0.0, share, size) for x, a in zip(e, unit, strict=True)]
    own = [entropy(x, share, size, width) for x, width in zip(e, blur, strict=True)]
    confidence = 0.5 * parents
    for effect, cause in np.argwhere(parents & ~silent & ~silent[:, None]).tolist():
        weight, variance = equations.weights[effect, cause], equations.variances[cause]
        back = weight * variance / (equations.variances[effect] + weight**2 * variance)
        source = e[effect] + np.float32(weight) * e[cause]
        reversal = entropy(source, share, size, blur[effect])
        reversal += entropy(e[cause] - np.float32(back) * source, share, size, blur[cause])
        ratio = size * (reversal - own[cause] - own[effect])
        non_normal = expit(size * (shape[cause] + shape[effect]) - np.log(size) - 7)
        confidence[effect, cause] += non_normal * (expit(ratio / 2) - 0.5)
    return confidence
