"""Whether an edge fits the model: the effect's disturbance must be independent of the cause.

Both are cut into bins by their quantiles. Dependence shows as a correlation between polynomials of
the two bins' normal scores, and the degrees of those say what kind it is.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from ..._core import Array, kernel
from ..preprocessing._columns import some_rows

# A hidden common cause can make either of the first two patterns, so no kind rules it out.
KINDS = ("curve or hidden cause", "changing spread or hidden cause", "hidden cause or other misfit")

# Finer in the tails, where misfit shows first.
_CUTS = np.array([0.015, 0.05, 0.12, 0.22, 0.35, 0.5, 0.65, 0.78, 0.88, 0.95, 0.985])
_BINS = len(_CUTS) + 1
_DEGREE = 3
# The kind that each pair of degrees, [cause, disturbance], counts for. The disturbance's level
# bends with the cause; or its spread moves; or they depend in a way that neither explains.
_KIND_OF_DEGREES = np.array([[2, 1, 2], [0, 1, 2], [0, 2, 2]])
_LEAST_TAIL_ROWS = 12  # scores of rarer bins are pulled in, or their products are far from normal
_DISTURBANCE_TAIL = 0.1  # so are a disturbance's beyond this share: a sharp edge there is unsteady
_SORTED_ROWS = 1024  # the cuts are found among these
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


@kernel(allocates=False)
def _count_cuts_below(values: Array, cuts: Array, bins: Array) -> None:
    for i in range(len(values)):
        for r in range(values.shape[1]):
            count = np.int32(0)
            for k in range(_BINS - 1):
                count = np.int32(count + (values[i, r] > cuts[i, k]))
            bins[i, r] = count


def quantile_bins(values: Array, weights: Array) -> Binned:
    """Bin each row of `values`."""
    counted = np.flatnonzero(weights > weights.max() / 2)
    ordered = np.sort(values.take(counted[some_rows(len(counted), _SORTED_ROWS)], axis=1), axis=1)
    n = ordered.shape[1]
    below = (_CUTS[: _BINS // 2] * n).astype(int)
    cuts = ordered[:, np.concatenate([below, n - 1 - below[-2::-1]])]
    cuts[:, len(below) :] = np.maximum(
        np.nextafter(cuts[:, len(below) :], -np.inf), cuts[:, len(below) - 1, None]
    )
    bins = np.empty(values.shape, np.uint8)
    _count_cuts_below(
        np.ascontiguousarray(values, np.float32), np.ascontiguousarray(cuts, np.float32), bins
    )
    deviations = np.maximum(ordered.std(axis=1), 1e-20)
    shift = np.float32(_USUAL_ERROR / np.sqrt(len(counted)))
    # For each variable: the values up to each cut, as they are, shifted up and shifted down.
    moved = (
        cuts[:, None]
        + np.array([0, -shift, shift], np.float32)[:, None] * deviations[:, None, None]
    )
    up_to = np.array(
        [row.searchsorted(at, "right") for row, at in zip(ordered, moved, strict=True)]
    )
    flows = np.diff(up_to[:, 1] - up_to[:, 2], prepend=0, append=0) / (2 * shift * n)
    totals = np.cumsum(ordered - ordered.mean(axis=1, keepdims=True), axis=1)
    sums = np.diff(np.take_along_axis(totals, up_to[:, 0] - 1, axis=1), prepend=0, append=0)
    return Binned(bins, sums / (n * deviations[:, None]), flows)


def _polynomials(counts: Array, least_tail: float = 0.0) -> Array:
    """(edges, degree, bins): orthonormal under the bins' counts; zero where they are too few."""
    size = np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    shares = counts / size
    least = np.clip(_LEAST_TAIL_ROWS / size, least_tail, _DISTURBANCE_TAIL)
    scores = ndtri(np.clip(shares.cumsum(axis=1) - shares / 2, least, 1 - least))
    basis = scores[:, None] ** np.arange(_DEGREE + 1)[:, None]
    for degree in range(_DEGREE + 1):
        row = basis[:, degree]
        for lower in range(degree):
            row -= (row * basis[:, lower] * shares).sum(axis=1, keepdims=True) * basis[:, lower]
        norm = np.sqrt((row * row * shares).sum(axis=1, keepdims=True))
        row *= (norm > 1e-6) / np.maximum(norm, 1e-6)
    return np.asarray(basis[:, 1:])


@kernel(allocates=False)
def _count_pairs(first: Array, second: Array, weights: Array, table: Array) -> None:
    for r in range(len(weights)):
        table[first[r], second[r]] += weights[r]


def cross_table(cause_bins: Array, disturbance_bins: Array, weights: Array) -> Array:
    """The weight of the rows in each pair of bins."""
    table = np.zeros((_BINS, _BINS))
    _count_pairs(cause_bins, disturbance_bins, weights, table)
    return table


def misfit_p_values(tables: Array, causes: Binned, disturbances: Binned, edges: Array) -> Array:
    """For the cross table of each (effect, cause), the p-value of each of the `KINDS` of misfit."""
    cause = _polynomials(tables.sum(axis=2))
    disturbance = _polynomials(tables.sum(axis=1), _DISTURBANCE_TAIL)
    sizes = np.maximum(tables.sum(axis=(1, 2)), 1)[:, None, None]
    squares = (cause @ tables @ disturbance.transpose(0, 2, 1)) ** 2 / sizes
    # The error in the edge's weight leaves a trace of the cause in the disturbance. Where that has
    # a sharp edge, the trace moves many rows between bins, and the statistics vary more.
    linear = cause @ causes.moments[edges[:, 1], :, None]
    moment = disturbances.moments[edges[:, 0], None] @ disturbance.transpose(0, 2, 1)
    flow = disturbances.flows[edges[:, 0], None] @ disturbance.transpose(0, 2, 1)
    squares /= np.maximum(1 + linear**2 * flow * (flow - 2 * moment), _LEAST_VARIANCE)
    exists = np.abs(cause).sum(axis=2)[:, :, None] * np.abs(disturbance).sum(axis=2)[:, None] > 0
    counts_for = np.arange(len(KINDS))[:, None, None] == _KIND_OF_DEGREES
    statistics = np.tensordot(squares, counts_for, ((1, 2), (1, 2)))
    freedom = np.tensordot(exists.astype(int), counts_for, ((1, 2), (1, 2)))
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
