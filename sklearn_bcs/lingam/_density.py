"""Densities of disturbances, as tables.

A scaled disturbance z is mapped to u = z / sqrt(WARP² + z²) in (-1, 1), and the density of u is
linear between KNOTS even points. That takes any shape, has tails that no outlier falls through,
needs no exponential, and is a few ONNX operators.
"""

import numpy as np

from .._core import Array, kernel

WARP = 3.0
KNOTS = 129
STEP = 2 / (KNOTS - 1)
Z_LIMIT = 1e9  # beyond it the density is held constant, so that products do not underflow
_MIN_SCALE = 1e-6
_BLOCK = 512
_FLOOR = 0.3  # pseudo-rows spread evenly over u

_QUANTILE_ROWS = 2**15
LEVELS = np.sin(np.linspace(0, np.pi / 2, 513)) ** 2  # closer together in the tails

_U = np.linspace(-1 + STEP / 4, 1 - STEP / 4, KNOTS)
_U[1:-1] = np.linspace(-1, 1, KNOTS)[1:-1]
_Z = WARP * _U / np.sqrt(1 - _U**2)
_SLOPE = (1 - _U**2) ** 1.5 / WARP  # du/dz at the knots
_LOG_SLOPE = np.log(_SLOPE)


@kernel(reorder=True)
def _spread(e: Array, weights: Array, size: float, rounding: float) -> float:
    """A deviation that outliers inflate less than the standard one, and equal to it if normal."""
    total = 0.0
    for r in range(len(e)):
        total += weights[r] * abs(e[r])
    return max(1.2533 * total / size, rounding, _MIN_SCALE)


@kernel(reorder=True)
def _histogram(e: Array, weights: Array, scale: float) -> Array:
    """Each row's weight, shared between the two knots around it."""
    counts = np.zeros(2 * KNOTS)
    cell, upper = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.float32)
    warp, half = np.float32((WARP * scale) ** 2), np.float32(1 / STEP)
    for start in range(0, len(e), _BLOCK):
        block, share = e[start : start + _BLOCK], weights[start : start + _BLOCK]
        for r in range(len(block)):
            position = half + half * block[r] / np.sqrt(warp + block[r] * block[r])
            knot = min(max(np.int32(position), np.int32(0)), np.int32(KNOTS - 2))
            cell[r] = 2 * knot
            upper[r] = (position - np.float32(knot)) * share[r]
        for r in range(len(block)):
            counts[cell[r]] += share[r]
            counts[cell[r] + np.uint32(1)] += upper[r]
    shared = np.zeros(KNOTS)
    for k in range(KNOTS - 1):
        shared[k] += counts[2 * k] - counts[2 * k + 1]
        shared[k + 1] += counts[2 * k + 1]
    return shared


@kernel(reorder=True)
def _smooth(counts: Array, width: float) -> tuple[Array, float]:
    """Counts under a bell of deviation `width` knots, and the share that stays on its knot."""
    reach = min(int(3 * width) + 1, KNOTS - 1)
    padded = np.zeros(3 * KNOTS)
    for k in range(KNOTS):  # mirrored at both ends, so that no weight is lost
        padded[KNOTS - 1 - k] = padded[KNOTS + k] = padded[3 * KNOTS - 1 - k] = counts[k]
    smooth, total = np.zeros(KNOTS), 0.0
    for shift in range(-reach, reach + 1):
        bell = max(1 - (shift / (3 * width)) ** 2, 0.0) ** 3
        total += bell
        shifted = padded[KNOTS + shift :]
        for k in range(KNOTS):
            smooth[k] += bell * shifted[k]
    for k in range(KNOTS):
        smooth[k] = smooth[k] / total + _FLOOR / KNOTS
    return smooth, 1 / total


@kernel
def _width(size: float, rounding: float, scale: float, factor: float) -> float:
    """The bell's deviation in knots: it narrows with more rows, but not below the rounding."""
    return max(factor * size**-0.2, 2 * rounding / scale) / (WARP * STEP)


@kernel
def entropy(e: Array, weights: Array, size: float, rounding: float) -> float:
    """Minus the mean log-likelihood of `e` under its own smoothed histogram."""
    scale = _spread(e, weights, size, rounding)
    counts = _histogram(e, weights, scale)
    smooth, _ = _smooth(counts, _width(size, rounding, scale, 0.8))
    total = _log_likelihood(counts, smooth, 0.0)
    smooth, own = _smooth(counts, _width(size, rounding, scale, 0.25))
    total = max(total, _log_likelihood(counts, smooth, own))
    for k in range(KNOTS):
        total += counts[k] * _LOG_SLOPE[k]
    return float(np.log(scale * size * STEP) - total / size)


@kernel
def _pool(values: Array, weights: Array, first: int, stop: int, step: int) -> None:
    """Make `values` non-decreasing along range(first, stop, step), keeping the weighted sum."""
    level, mass, length = np.empty(KNOTS), np.empty(KNOTS), np.empty(KNOTS, np.int64)
    top = -1
    for k in range(first, stop, step):
        top += 1
        level[top], mass[top], length[top] = values[k], weights[k], 1
        while top > 0 and level[top - 1] > level[top]:
            top -= 1
            joined = mass[top] + mass[top + 1]
            level[top] = (level[top] * mass[top] + level[top + 1] * mass[top + 1]) / joined
            mass[top] = joined
            length[top] += length[top + 1]
    for block in range(top + 1):
        for _ in range(length[block]):
            values[first] = level[block]
            first += step


@kernel
def _make_unimodal(table: Array) -> None:
    """Replace a table by the likeliest one whose density in z has a single mode."""
    density, extent, mode = np.empty(KNOTS), np.empty(KNOTS), 0
    for k in range(KNOTS):
        density[k], extent[k] = table[k] * _SLOPE[k], 1 / _SLOPE[k]
        if density[k] > density[mode]:
            mode = k
    _pool(density, extent, 0, mode + 1, 1)
    _pool(density, extent, KNOTS - 1, mode, -1)
    for k in range(KNOTS):
        table[k] = density[k] * extent[k]


@kernel
def _log_likelihood(counts: Array, smooth: Array, own: float) -> float:
    """Of the counts under smoothed ones, from which each row's `own` share is first removed."""
    total = 0.0
    for k in range(KNOTS):
        if counts[k] > 1e-3:
            total += counts[k] * np.log(max(smooth[k] - own * min(counts[k], 1.0), _FLOOR / KNOTS))
    return total


@kernel
def _normal(size: float, deviation: float) -> Array:
    """The smoothed counts of a normal sample."""
    smooth = np.empty(KNOTS)
    for k in range(KNOTS):
        height = np.exp(-0.5 * (_Z[k] / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi))
        smooth[k] = size * STEP * height / _SLOPE[k] + _FLOOR / KNOTS
    return smooth


@kernel
def fit_densities(
    disturbances: Array, weights: Array, size: float, rounding: Array, cautious: bool
) -> tuple[Array, Array, float]:
    """A scale and a table for each row of `disturbances`, and by how many nats they overfit.

    Each is normal, or as little smoothed as leave-one-out prefers. `cautious` ones have one mode,
    so that a class cannot swallow two, and on few rows take on detail only for a clear gain.
    """
    scales, tables = np.empty(len(disturbances)), np.empty((len(disturbances), KNOTS))
    optimism, margin = 0.0, cautious * min(3.0, 200 / size)
    for i in range(len(disturbances)):
        scales[i] = _spread(disturbances[i], weights, size, rounding[i])
        counts = _histogram(disturbances[i], weights, scales[i])
        table = _normal(size, max(1.0, 2 * rounding[i] / scales[i]))
        best, excess, last, factor = _log_likelihood(counts, table, 0.0) + margin, 0.0, -np.inf, 1.0
        for _ in range(5):
            smooth, own = _smooth(counts, _width(size, rounding[i], scales[i], factor))
            if cautious:
                _make_unimodal(smooth)
            held_out = _log_likelihood(counts, smooth, own)
            if held_out <= last + margin / 2:
                break
            if held_out > best:
                best = held_out
                table = smooth
                excess = _log_likelihood(counts, smooth, 0.0) - held_out
            last, factor = held_out, factor * 0.6
        optimism += excess
        area = (table.sum() - (table[0] + table[-1]) / 2) * STEP
        for k in range(KNOTS):
            tables[i, k] = table[k] / area
    return scales, tables, optimism


@kernel(reorder=True)
def log_density(disturbances: Array, scales: Array, tables: Array) -> Array:
    """For each column of `disturbances`, the sum of its entries' log densities."""
    p, n = disturbances.shape
    total, product = np.empty(n), np.empty(_BLOCK)
    position, slope = np.empty(_BLOCK), np.empty(_BLOCK)
    constant = 0.0
    for i in range(p):
        constant += np.log(WARP**2 / scales[i])
    for start in range(0, n, _BLOCK):
        out = total[start : start + _BLOCK]
        for r in range(len(out)):
            out[r], product[r] = constant, 1.0
        for i in range(p):
            e, table, inverse = disturbances[i, start : start + _BLOCK], tables[i], 1 / scales[i]
            for r in range(len(out)):
                z = min(max(e[r] * inverse, -Z_LIMIT), Z_LIMIT)
                shrink = 1 / np.sqrt(WARP**2 + z * z)
                position[r], slope[r] = (z * shrink + 1) / STEP, shrink**3
            for r in range(len(out)):
                knot = min(np.uint64(np.int64(position[r])), np.uint64(KNOTS - 2))
                low, high = table[knot], table[knot + np.uint64(1)]
                product[r] *= (low + (position[r] - knot) * (high - low)) * slope[r]
            if i % 8 == 7 or i == p - 1:  # one logarithm serves eight columns
                for r in range(len(out)):
                    out[r] += np.log(product[r])
                    product[r] = 1.0
    return total


def quantiles(disturbances: Array, weights: Array) -> Array:
    """Each disturbance's values at `LEVELS`, from rows picked in proportion to their weights."""
    totals = np.cumsum(weights, dtype=np.float64)
    n = min(max(round(totals[-1]), 1), _QUANTILE_ROWS)
    picked = disturbances.take(np.searchsorted(totals, (np.arange(n) + 0.5) * totals[-1] / n), 1)
    picked.sort(axis=1)
    return picked[:, np.minimum(LEVELS * n, n - 1).astype(int)]


def draw(quantiles: Array, n_samples: int, rng: np.random.RandomState) -> Array:
    """Disturbances of shape (n_samples, columns). They keep to the range that was seen."""
    return np.column_stack([np.interp(rng.random(n_samples), LEVELS, q) for q in quantiles])
