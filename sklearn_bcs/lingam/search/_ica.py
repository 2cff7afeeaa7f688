"""The causal order of ICA-LiNGAM (Shimizu, Hoyer, Hyvärinen and Kerminen 2006)."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._core import Array
from ..preprocessing._sample import Sample

_MAX_ITER = 100
_MIN_CURVATURE = 0.02  # two nearly normal sources have none, and would turn without bound
_LARGEST_TURN = 0.5  # radians in one step
_DAMPING = 0.7  # of Newton's step
_SETTLED = 0.2  # a turn of this many standard errors is lost in the sampling error


def _inverse_root(covariance: Array) -> Array:
    """The symmetric whitening matrix, which follows the columns when they are reordered."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors / np.sqrt(np.maximum(values, 1e-12)) @ vectors.T)


def unmix(sample: Sample) -> Array:
    """The ICA unmixing matrix, by Newton rotations on the log cosh contrast.

    These are FastICA's fixed points. Its undamped steps wander chaotically when some sources
    are near normal, and the graph would then change with the last bit of the data.
    """
    unmixing = _inverse_root(sample.correlation)
    identity = np.eye(len(sample.z))
    share = sample.weights / np.float32(sample.size)
    for _ in range(_MAX_ITER):
        sources = unmixing.astype(np.float32) @ sample.z
        score = np.tanh(sources)
        weighted = score * share
        moments = (weighted @ sources.T).astype(np.float64)
        curvature = 1 - np.einsum("ir,ir->i", weighted, score) - np.diag(moments)
        signed = np.sign(curvature)[:, None] * moments
        pairs = np.maximum(np.abs(curvature)[:, None] + np.abs(curvature), _MIN_CURVATURE)
        turn = (signed.T - signed) / pairs
        largest = np.abs(turn).max()
        half = turn * _DAMPING * min(1, _LARGEST_TURN / max(largest, 1e-12)) / 2
        unmixing = np.linalg.solve(identity - half, identity + half) @ unmixing  # Cayley's rotation
        if largest < _SETTLED / np.sqrt(sample.size):
            break
    return unmixing


def connection_strengths(unmixing: Array) -> Array:
    """B = I - W, with the rows of W permuted to avoid a small diagonal and divided by it."""
    _, rows = linear_sum_assignment(1 / np.maximum(np.abs(unmixing.T), 1e-12))
    permuted = unmixing[rows]
    return np.asarray(np.eye(len(rows)) - permuted / np.diag(permuted)[:, None])


def triangular_order(strengths: Array) -> Array:
    """The order in which the largest entry above the diagonal is as small as it can be.

    The paper zeroes the smallest entries until the rest can be made triangular. Taking in turn
    the variable whose strongest remaining cause is weakest reaches the same threshold.
    """
    strengths = np.abs(strengths)
    order = np.empty(len(strengths), dtype=np.int64)
    for position in range(len(order)):
        order[position] = first = strengths.max(axis=1).argmin()
        strengths[:, first] = 0
        strengths[first] = np.inf
    return order


def ica_order(unmixing: Array) -> Array:
    """The causal order that an unmixing matrix implies."""
    return triangular_order(connection_strengths(unmixing))


def peeled_order(unmixing: Array) -> Array:
    """Take in turn the variable that is nearest to a single source, and regress it out.

    Where strong effects make columns nearly collinear, the unmixing matrix has huge entries whose
    errors swamp the others, and the published order fails. The mixing matrix has none.
    """
    loadings = np.linalg.inv(unmixing)
    remaining = np.arange(len(loadings))
    order = np.empty_like(remaining)
    for position in range(len(order)):
        loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-300)
        purest = np.abs(loadings).max(axis=1).argmax()
        order[position] = remaining[purest]
        cause = loadings[purest]
        remaining = np.delete(remaining, purest)
        loadings = np.delete(loadings, purest, axis=0)
        loadings -= np.outer(loadings @ cause, cause)
    return order
