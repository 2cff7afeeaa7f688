"""Whether an edge fits the model: the effect's disturbance must be independent of the cause.

Both are cut into bins by their quantiles. Dependence shows as a correlation between polynomials of
the two bins' normal scores, and the degrees of those say what kind it is. The binning is this
module's own: it is in every fit's path, and also measures how a fitted weight disturbs the tests.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from ..._core import Array, kernel
from ..preprocessing._columns import SOME_ROWS, some_rows

# A hidden common cause can make either of the first two patterns, so no kind rules it out.
KINDS = ("curve or hidden cause", "changing spread or hidden cause", "hidden cause or other misfit")

# Finer in the tails, where misfit shows first.
_LOWER_CUTS = np.array([0.015, 0.05, 0.12, 0.22, 0.35, 0.5])
_BINS = 2 * len(_LOWER_CUTS)
_DEGREE = 3
# The kind that each pair of degrees, [cause, disturbance], counts for. The disturbance's level
# bends with the cause; or its spread moves; or they depend in a way that neither explains.
_COUNTS_FOR = np.eye(len(KINDS))[np.ravel([[2, 1, 2], [0, 1, 2], [0, 2, 2]])]
_LEAST_TAIL_ROWS = 12  # scores of rarer bins are pulled in, or their products are far from normal
_DISTURBANCE_TAIL = 0.1  # so are a disturbance's beyond this share: a sharp edge there is unsteady
_USUAL_ERROR = 1.5  # standard errors by which a fitted disturbance is off
_LEAST_VARIANCE = 0.3  # of a statistic from which the regression has removed nearly all


class Binned(NamedTuple):
    """Variables cut into bins by their quantiles. Equal values share a bin.

    Attributes
    ----------
    bins : (variables, rows)
    moments : (variables, bins) each bin's part of the standardised variable's mean.
    flows : (variables, bins) how fast each bin's share grows as the variable is shifted.
    """

    bins: Array
    moments: Array
    flows: Array


@kernel(reorder=True, allocates=False)
def _bin(values: Array, some: Array, cuts: Array, shifts: Array, binned: Binned) -> None:
    """Fill `binned`. Its moments and flows are sums over `some` of the rows."""
    bins, moments, flows = binned
    for i in range(len(values)):
        for r in range(values.shape[1]):
            count = np.int32(0)
            for k in range(_BINS - 1):
                count = np.int32(count + (values[i, r] > cuts[i, k]))
            bins[i, r] = count
        for k in range(_BINS - 1):
            cut = cuts[i, k]
            low = cut - shifts[i]
            high = cut + shifts[i]
            total = np.float32(0)
            near = np.float32(0)
            for r in range(some.shape[1]):
                value = some[i, r]
                total += value * np.float32(value <= cut)
                near += np.float32((low < value) & (value <= high))
            moments[i, k] += total
            moments[i, k + 1] -= total
            flows[i, k] -= near
            flows[i, k + 1] += near


def quantile_bins(values: Array, weights: Array) -> Binned:
    """Bin each row of `values`, which are float32. They are centred in place."""
    counted = np.flatnonzero(weights > weights.max() / 2)
    some = values.take(counted[some_rows(len(counted), SOME_ROWS)], axis=1)
    n = some.shape[1]
    means = some.mean(axis=1, keepdims=True)
    values -= means
    some -= means
    some.sort(axis=1)
    # The cuts mirror each other, so that a variable's sign does not matter.
    below = (_LOWER_CUTS * n).astype(int)
    lower = some[:, below]
    upper = np.maximum(np.nextafter(some[:, n - 1 - below[-2::-1]], -np.inf), lower[:, -1:])
    deviations = np.sqrt(np.vecdot(some, some) / n) + np.float32(1e-20)
    shift = _USUAL_ERROR / len(counted) ** 0.5
    bins, moments, flows = binned = Binned(
        np.empty(values.shape, np.uint8), *np.zeros((2, len(values), _BINS))
    )
    _bin(values, some, np.ascontiguousarray(np.hstack([lower, upper])), shift * deviations, binned)
    return Binned(bins, moments / (n * deviations[:, None]), flows / (2 * shift * n))


def _polynomials(counts: Array, least_tails: Array | float = 0.0) -> Array:
    """(tables, degree, bins): orthonormal under the bins' counts; zero where they are too few."""
    size = counts.sum(axis=1, keepdims=True) + 1e-9
    shares = counts / size
    least = np.minimum(np.maximum(_LEAST_TAIL_ROWS / size, least_tails), _DISTURBANCE_TAIL)
    scores = ndtri(np.minimum(np.maximum(shares.cumsum(axis=1) - shares / 2, least), 1 - least))
    basis = np.ones((_DEGREE + 1, *counts.shape))
    for degree in range(1, _DEGREE + 1):
        row = scores * basis[degree - 1]
        row -= (np.vecdot(basis[:degree], row * shares)[..., None] * basis[:degree]).sum(axis=0)
        norm = np.sqrt(np.vecdot(row * shares, row))[:, None]
        basis[degree] = row * ((norm > 1e-6) / (norm + 1e-300))
    return basis[1:].transpose(1, 0, 2)


@kernel(allocates=False)
def _count_pairs(first: Array, second: Array, weights: Array, table: Array) -> None:
    for r in range(len(weights)):
        table[first[r], second[r]] += weights[r]


def misfit_p_values(binned: Binned, pairs: Array, weights: list[Array]) -> Array:
    """For each pair of a disturbance and a cause, the p-value of each of the `KINDS` of misfit."""
    tables = np.zeros((len(pairs), _BINS, _BINS))
    for (i, j), shares, table in zip(pairs.tolist(), weights, tables, strict=True):
        _count_pairs(binned.bins[j], binned.bins[i], shares, table)
    counts = np.concatenate([tables.sum(axis=2), tables.sum(axis=1)])
    polynomials = _polynomials(counts, np.repeat([[0], [_DISTURBANCE_TAIL]], len(pairs), axis=0))
    cause = polynomials[: len(pairs)]
    disturbance = polynomials[len(pairs) :].transpose(0, 2, 1)
    sizes = np.maximum(counts[: len(pairs)].sum(axis=1), 1)[:, None, None]
    squares = (cause @ tables @ disturbance) ** 2 / sizes
    # The error in the edge's weight leaves a trace of the cause in the disturbance. Where that has
    # a sharp edge, the trace moves many rows between bins, and the statistics vary more.
    linear = cause @ binned.moments[pairs[:, 1], :, None]
    moment = binned.moments[pairs[:, 0], None] @ disturbance
    flow = binned.flows[pairs[:, 0], None] @ disturbance
    squares /= np.maximum(1 + linear**2 * flow * (flow - 2 * moment), _LEAST_VARIANCE)
    exists = cause.any(axis=2, keepdims=True) & disturbance.any(axis=1, keepdims=True)
    statistics, freedom = np.reshape([squares, exists], (2, len(pairs), -1)) @ _COUNTS_FOR
    return np.asarray(chdtrc(np.maximum(freedom, 1), statistics))


def two_valued_p_values(cause_bins: Array, residuals: Array, weights: Array) -> Array:
    """The same for a two-valued effect, whose residuals can only be asked for a curve."""
    counts = np.bincount(cause_bins, weights, _BINS)
    curves = _polynomials(counts[None])[0, 1:]
    sums = curves @ np.bincount(cause_bins, weights * residuals, _BINS)
    variances = curves**2 @ np.bincount(cause_bins, weights * residuals**2, _BINS)
    p_values = np.ones(len(KINDS))
    p_values[0] = chdtrc(len(curves), (sums**2 / np.maximum(variances, 1)).sum())
    return p_values


def hidden_cause_scores(disturbances: Array, weights: Array) -> Array:
    """(p, p), in standard errors: the sign in each disturbance that another is a noisy reading.

    If a cause only stands in for a hidden one, the effect follows what the reading says of that.
    This bends against the reading's score function, -f'/f. A test for that one bend, with its
    sign, is far more powerful than a test for any. `weights` are (p, n), or (1, n) for all alike.
    """
    shares = weights / (weights.sum(axis=1, keepdims=True) + np.float32(1e-30))

    def mean(values: Array) -> Array:
        return np.asarray(np.vecdot(values, shares)[:, None])

    tiny = np.float32(1e-6)
    z = disturbances - mean(disturbances)
    z /= np.sqrt(mean(z * z)) + tiny
    odd = np.tanh(z + z)
    bends = np.zeros_like(z)
    # The score's parts along an odd and an even function follow from their slopes (Stein's lemma).
    for curve, slope in (odd, 2 - 2 * mean(odd * odd)), (np.abs(z), mean(np.sign(z))):
        linear = mean(curve * z)
        curve -= mean(curve) + linear * z
        bends += (slope - linear) / (mean(curve * curve) + tiny) * curve
    scores = (z + bends) * weights
    products = scores @ (bends * (weights > 0)).T
    variances = np.vecdot(scores, z + bends)[:, None] * mean(bends * bends).T
    return np.asarray(-products / np.sqrt(variances + tiny))
