"""A graph's structural equations, and the evidence for each edge's direction."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._core import Array, kernel
from ._density import entropy, fit_densities, weighted_scores
from ._sample import Sample
from .search._direct import negentropy
from .search._prune import EXACT, least_squares, members, regress


class Equations(NamedTuple):
    """z = weights @ z + disturbances, in the units of a Sample."""

    weights: Array
    variances: Array
    disturbances: Array


def fit_equations(sample: Sample, parents: Array, weights: Array | None = None) -> Equations:
    """Regress each variable on its parents, unless better `weights` are known."""
    fitted, variances = least_squares(sample.correlation, parents)
    weights = fitted if weights is None else weights
    unmixing = (np.eye(len(weights)) - weights).astype(np.float32)
    return Equations(weights, variances, unmixing @ sample.z)


def disturbance_densities(
    sample: Sample, equations: Equations, *, cautious: bool
) -> tuple[Array, Array, float]:
    """The scale and the table of each disturbance, and by how many nats they overfit."""
    e = equations.disturbances
    scales, tables, optimism = fit_densities(e, sample.weights, sample.size, sample.blur, cautious)
    return scales, tables, optimism


@kernel(reorder=True)
def scoring_step(
    sample: Sample, parents: Array, equations: Equations, scales: Array, tables: Array
) -> Array:
    """Weights nearer to the maximum likelihood under these densities, by Fisher scoring."""
    weights = equations.weights.copy()
    for i in range(len(weights)):
        chosen = members(parents[i])
        if len(chosen):
            scores, information = weighted_scores(
                equations.disturbances[i], sample.weights, scales[i], tables[i]
            )
            inverse = regress(sample.correlation, i, chosen)
            for a, j in enumerate(chosen):
                cause, gradient = sample.z[j], np.float32(0)
                for r in range(len(scores)):
                    gradient += cause[r] * scores[r]
                for b, k in enumerate(chosen):
                    weights[i, k] -= (
                        inverse[b, a] * gradient / max(information, sample.size / scales[i] ** 2)
                    )
    return weights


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
    # What normal disturbances can reach by luck; on few rows one far value goes a long way.
    chance, confidence = np.log(size) + 7 + 150 / np.sqrt(size), 0.5 * parents
    for effect, cause in np.argwhere(parents & ~silent & ~silent[:, None]).tolist():
        weight, variance = equations.weights[effect, cause], equations.variances[cause]
        back = weight * variance / (equations.variances[effect] + weight**2 * variance)
        source = e[effect] + np.float32(weight) * e[cause]
        reversal = entropy(source, share, size, blur[effect])
        reversal += entropy(e[cause] - np.float32(back) * source, share, size, blur[cause])
        ratio = size * (reversal - own[cause] - own[effect])
        non_normal = expit(size * (shape[cause] + shape[effect]) - chance)
        confidence[effect, cause] += non_normal * (expit(ratio / 2) - 0.5)
    return confidence
