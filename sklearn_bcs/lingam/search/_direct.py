"""The causal order of DirectLiNGAM.

Shimizu et al. (2011), with the pairwise likelihood ratios of Hyvärinen and Smith (2013).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import LOG2_E, exp2_single
from ..preprocessing._columns import SOME_ROWS, some_rows
from ..preprocessing._sample import RIDGE, Sample
from ._likelihood import log1p

_F = np.float32
_BLOCK = 2048  # float32 sums stay accurate over this many rows
# Hyvärinen's (1998) constants: the mean log cosh of a normal variable, and each term's weight.
_NORMAL_LOG_COSH = 0.37457
_EVEN_WEIGHT = 79.047
_ODD_WEIGHT = 7.4129
# For an order that is only a start: the standard errors within which a correlation is chance.
_CHANCE = 2.5


@kernel(reorder=True, allocates=False)
def negentropy(x: Array, y: Array, a: float, b: float, weights: Array, size: float) -> float:
    """Hyvärinen's approximation to the negentropy of a·x + b·y, which has unit variance."""
    even = 0.0
    odd = 0.0
    for start in range(0, len(x), _BLOCK):
        block_even = _F(0)
        block_odd = _F(0)
        for r in range(np.uint64(start), np.uint64(min(start + _BLOCK, len(x)))):
            u = _F(a) * x[r] + _F(b) * y[r]
            log_cosh = abs(u) + log1p(exp2_single(_F(-2 * LOG2_E) * abs(u))) - _F(np.log(2))
            block_even += weights[r] * (log_cosh - _F(_NORMAL_LOG_COSH))
            block_odd += weights[r] * u * exp2_single(_F(-0.5 * LOG2_E) * u * u)
        even += np.float64(block_even)
        odd += np.float64(block_odd)
    return (_EVEN_WEIGHT * even * even + _ODD_WEIGHT * odd * odd) / (size * size)


class _Contest(NamedTuple):
    """The residuals that compete to be the next cause, and what is known of them so far."""

    z: Array
    weights: Array
    size: float
    correlation: Array
    faint: float  # pairs with a smaller correlation are passed over
    remaining: Array  # (p,) a mask
    partners: Array  # (p, p) each variable's, with those that counted against it in front
    own: Array  # (p,) each residual's negentropy
    ratios: Array  # (p, p) log-likelihood ratios of "row causes column"; infinite until needed


@kernel(allocates=False)
def _find_exogenous(contest: _Contest, blockers: Array, scores: Array, tried: Array) -> int:
    """The variable least like an effect, among those without `blockers`.

    A variable's score is a sum of non-negative terms, one a partner. Extending only the least
    partial sum finds the exact winner with a small share of the pairs.
    """
    z, weights, size, correlation, faint, remaining, partners, own, ratios = contest
    p = len(z)
    for i in range(p):
        # Ties go to the least normal variable, whatever the columns' order.
        scores[i] = 1e-40 / (own[i] + 1e-9) if remaining[i] and not blockers[i] else np.inf
        tried[i] = 0
    while True:
        i = 0
        for k in range(p):
            if scores[k] < scores[i]:
                i = k
        step = tried[i]
        while step < p:
            j = partners[i, step]
            if remaining[j] and j != i and abs(correlation[i, j]) >= faint:
                break
            step += 1
        if step == p:
            return i
        tried[i] = step + 1
        if ratios[i, j] == np.inf:
            r = correlation[i, j]
            unit = 1 / np.sqrt(max(1 - r * r, RIDGE))
            forward = own[i] + negentropy(z[j], z[i], unit, -r * unit, weights, size)
            backward = own[j] + negentropy(z[i], z[j], unit, -r * unit, weights, size)
            ratios[i, j] = forward - backward
            ratios[j, i] = backward - forward
        against = min(ratios[i, j], 0.0)
        if against * against > scores[i]:
            for earlier in range(step, 0, -1):
                partners[i, earlier] = partners[i, earlier - 1]
            partners[i, 0] = j
        scores[i] += against * against


@kernel(reorder=True, allocates=False)
def _regress_out(contest: _Contest, cause: int) -> None:
    """Replace the variables that depend on `cause` by their standardised residuals."""
    z, weights, size, correlation, faint, remaining, _, own, ratios = contest
    for i in range(len(z)):
        r = correlation[cause, i]
        if not remaining[i] or abs(r) < faint:
            continue
        unit = 1 / np.sqrt(max(1 - r * r, RIDGE))
        for row in range(len(weights)):
            residual = _F(unit) * z[i, row] - _F(r * unit) * z[cause, row]
            z[i, row] = min(max(residual, _F(-1e9)), _F(1e9))
        for j in range(len(z)):
            partial = (correlation[i, j] - r * correlation[cause, j]) * unit
            correlation[i, j] = correlation[j, i] = min(max(partial, -1.0), 1.0)
            ratios[i, j] = ratios[j, i] = np.inf
        correlation[i, i] = 1.0
        own[i] = negentropy(z[i], z[i], 1.0, 0.0, weights, size)


def _contest(sample: Sample, exact: bool) -> _Contest:
    p, n = sample.z.shape
    rows = slice(None) if exact else some_rows(n, SOME_ROWS + 2 * p)
    z = np.array(sample.z[:, rows], order="C")
    weights = np.array(sample.weights[rows])
    size = float(weights.sum(dtype=np.float64))
    correlation = sample.correlation.copy()
    if sample.observed is not None or z.shape[1] < n:  # these rows' own moments are needed
        z -= (z @ weights / _F(size))[:, None]
        weighted = z * np.sqrt(weights / size, dtype=np.float64)
        covariance = weighted @ weighted.T
        scale = np.sqrt(covariance.diagonal() + RIDGE)
        z /= scale[:, None].astype(_F)
        correlation = covariance / scale / scale[:, None]
    return _Contest(
        z=z,
        weights=weights,
        size=size,
        correlation=correlation,
        faint=0.0 if exact else float(_CHANCE / np.sqrt(size)),
        remaining=np.ones(p, bool),
        partners=np.argsort(-np.abs(correlation), axis=1),
        own=np.array([negentropy(x, x, 1.0, 0.0, weights, size) for x in z]),
        ratios=np.full((p, p), np.inf),
    )


def direct_order(sample: Sample, after: Array, exact: bool = True) -> Iterator[int]:
    """Yield the variables, causes first, each after every j with `after[i, j]`.

    Unless `exact`, pairs whose correlation could be chance do not count. They say nothing of a
    direction, and among hundreds of variables they are most of the work.
    """
    contest = _contest(sample, exact)
    blockers = after.sum(axis=1)
    p = len(blockers)
    room = np.empty(p), np.empty(p, np.int64)
    for _ in range(p):
        cause = _find_exogenous(contest, blockers, *room)
        contest.remaining[cause] = False
        blockers -= after[:, cause]
        _regress_out(contest, cause)
        yield cause
