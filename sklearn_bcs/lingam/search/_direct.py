"""The causal order of DirectLiNGAM.

Shimizu et al. (2011), with the pairwise likelihood ratios of Hyvärinen and Smith (2013).
"""

from collections.abc import Iterator

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import LOG2_E, exp2_single, polynomial
from .._sample import RIDGE, Sample

_BLOCK = 2048  # float32 sums stay accurate over this many rows
_F = np.float32
_log1p = polynomial(np.log1p, 0, 1, 7, _F)


@kernel(reorder=True, inline=True)
def _log_cosh(u: np.float32) -> np.float32:
    return abs(u) + _log1p(exp2_single(_F(-2 * LOG2_E) * abs(u))) - _F(np.log(2))


@kernel(reorder=True)
def negentropy(x: Array, y: Array, a: float, b: float, weights: Array, size: float) -> float:
    """Hyvärinen's approximation to the negentropy of a·x + b·y, which has unit variance."""
    even, odd = 0.0, 0.0
    for start in range(0, len(x), _BLOCK):
        xs, ys = x[start : start + _BLOCK], y[start : start + _BLOCK]
        share = weights[start : start + _BLOCK]
        block_even, block_odd = _F(0), _F(0)
        for r in range(len(xs)):
            u = _F(a) * xs[r] + _F(b) * ys[r]
            block_even += share[r] * (_log_cosh(u) - _F(0.37457))
            block_odd += share[r] * u * exp2_single(_F(-0.5 * LOG2_E) * u * u)
        even += np.float64(block_even)
        odd += np.float64(block_odd)
    return 79.047 * (even / size) ** 2 + 7.4129 * (odd / size) ** 2


@kernel
def _find_exogenous(
    z: Array,
    weights: Array,
    size: float,
    correlation: Array,
    remaining: Array,
    eligible: Array,
    partners: Array,
    faint: float,
) -> int:
    """The position in `remaining` of the eligible variable least like an effect.

    A variable's score is a sum of non-negative terms, one a partner. Extending only the least
    partial sum finds the exact winner with a small share of the pairs. `partners` lists each
    variable's partners, and keeps those that counted against it in front for the next round.
    Pairs with a correlation below `faint` are passed over.
    """
    p, m = len(z), len(remaining)
    place, own = np.full(p, -1), np.empty(m)
    score, tried = np.zeros(m), np.zeros(m, np.int64)
    for k in range(m):
        place[remaining[k]] = k
        own[k] = negentropy(z[remaining[k]], z[remaining[k]], 1.0, 0.0, weights, size)
        # Ties go to the least normal variable, whatever the columns' order.
        score[k] = 1e-40 / (own[k] + 1e-9) if eligible[k] else np.inf
    ratio = np.full((m, m), np.inf)
    while True:
        k = int(score.argmin())
        i, step = remaining[k], tried[k]
        while step < p:
            j = partners[i, step]
            if place[j] >= 0 and j != i and abs(correlation[i, j]) >= faint:
                break
            step += 1
        if step == p:
            return k
        tried[k], other = step + 1, place[j]
        if ratio[k, other] == np.inf:
            r = correlation[i, j]
            unit = 1 / np.sqrt(max(1 - r * r, RIDGE))
            forward = own[k] + negentropy(z[j], z[i], unit, -r * unit, weights, size)
            backward = own[other] + negentropy(z[i], z[j], unit, -r * unit, weights, size)
            ratio[k, other], ratio[other, k] = forward - backward, backward - forward
        term = min(ratio[k, other], 0.0) ** 2
        if term > score[k]:
            for earlier in range(step, 0, -1):
                partners[i, earlier] = partners[i, earlier - 1]
            partners[i, 0] = j
        score[k] += term


@kernel(reorder=True)
def _regress_out(z: Array, correlation: Array, cause: int, remaining: Array) -> None:
    """Replace the remaining variables by their standardised residuals on `cause`."""
    unit, source = np.empty(len(z)), z[cause]
    for i in remaining:
        r, target = correlation[cause, i], z[i]
        unit[i] = 1 / np.sqrt(max(1 - r * r, RIDGE))
        keep, remove = _F(unit[i]), _F(r * unit[i])
        for row in range(len(target)):
            target[row] = min(max(keep * target[row] - remove * source[row], _F(-1e9)), _F(1e9))
    for i in remaining:
        for j in remaining:
            partial = correlation[i, j] - correlation[cause, i] * correlation[cause, j]
            correlation[i, j] = min(max(partial * unit[i] * unit[j], -1.0), 1.0)


def direct_order(sample: Sample, after: Array, exact: bool = True) -> Iterator[int]:
    """Yield the variables, causes first, each after every j with `after[i, j]`.

    Unless `exact`, pairs whose correlation could be chance do not count. They say nothing of a
    direction, and among hundreds of variables they are most of the work.
    """
    faint = 0.0 if exact else min(2.5 / np.sqrt(sample.size), 0.05)
    z, correlation = sample.z.copy(), sample.correlation.copy()
    partners = np.argsort(-np.abs(correlation), axis=1)
    remaining, blockers = np.arange(len(z)), after.sum(axis=1)
    while len(remaining):
        eligible = blockers[remaining] == 0
        found = _find_exogenous(
            z, sample.weights, sample.size, correlation, remaining, eligible, partners, faint
        )
        cause = int(remaining[found])
        remaining = remaining[remaining != cause]
        blockers -= after[:, cause]
        _regress_out(z, correlation, cause, remaining)
        yield cause
