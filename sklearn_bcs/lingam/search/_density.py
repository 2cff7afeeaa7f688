"""Densities of disturbances, as tables.

A scaled disturbance z is mapped to u = z / sqrt(WARP² + z²) in (-1, 1), and the density of u is
linear between KNOTS even points. That takes any shape, has tails that no outlier falls through,
needs no exponential, and is a few ONNX operators.
"""

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import log_double
from ..preprocessing._columns import MANY_ROWS

WARP = 3.0  # deviations; within them the knots are nearly evenly spaced in z
KNOTS = 129
STEP = 2 / (KNOTS - 1)
Z_LIMIT = 1e9  # beyond it the density is held constant, so that products do not underflow
LEVELS = np.sin(np.linspace(0, np.pi / 2, 513)) ** 2  # of `quantiles`; closer together in the tails

_MIN_SCALE = 1e-6
_BLOCK = 512  # rows that stay in cache, and over which float32 sums stay accurate
_FLOOR = 0.3 / KNOTS  # pseudo-rows at each knot, so that no value is impossible
_NORMAL_SPREAD = np.sqrt(np.pi / 2)  # a normal deviation over the mean distance from 0
COLUMNS_A_LOGARITHM = 8  # the product of this many densities cannot underflow

# Widths of the smoothing bell, in deviations times rows to the power -1/5. The search tries a wide
# one, and a narrow one that shows the sharp edges of a randomised setting. A fitted density narrows
# from 1 by steps.
_WIDE = 0.8
_NARROW = 0.25
_NARROWING = 0.6
_MOST_WIDTHS = 5
# The nats by which a cautious density must gain from more detail: at most, and times the rows.
_MOST_MARGIN = 3.0
_MARGIN_ROWS = 200.0

_U = np.linspace(-1 + STEP / 4, 1 - STEP / 4, KNOTS)
_U[1:-1] = np.linspace(-1, 1, KNOTS)[1:-1]
_Z = WARP * _U / np.sqrt(1 - _U**2)
_SLOPE = (1 - _U**2) ** 1.5 / WARP  # du/dz at the knots
_LOG_SLOPE = np.log(_SLOPE)
_TRAPEZOID = STEP * np.concatenate([[0.5], np.ones(KNOTS - 2), [0.5]])


@kernel(reorder=True)
def _histogram(e: Array, weights: Array, size: float, rounding: float) -> tuple[Array, float]:
    """Each row's weight, shared between the two knots around it; and the scale.

    That is a deviation that outliers inflate less than the standard one, and equal to it if normal.
    """
    n = len(e)
    distance = 0.0
    for start in range(0, n, _BLOCK):
        part = np.float32(0)
        for r in range(np.uint64(start), np.uint64(min(start + _BLOCK, n))):
            part += weights[r] * abs(e[r])
        distance += np.float64(part)
    scale = max(_NORMAL_SPREAD * distance / size, max(rounding, _MIN_SCALE))

    sums = np.empty(2 * KNOTS)  # for each cell between knots, its weight and the upper knot's part
    for k in range(2 * KNOTS):
        sums[k] = 0.0
    cells = np.empty(_BLOCK, np.uint32)
    upper = np.empty(_BLOCK, np.float32)
    warp = np.float32(WARP * scale * WARP * scale)
    half = np.float32(1 / STEP)
    for start in range(0, n, _BLOCK):
        values = e[start : start + _BLOCK]
        shares = weights[start : start + _BLOCK]
        for r in range(len(values)):
            position = half + half * values[r] / np.sqrt(warp + values[r] * values[r])
            knot = min(max(np.int32(position), np.int32(0)), np.int32(KNOTS - 2))
            cells[r] = 2 * knot
            upper[r] = (position - np.float32(knot)) * shares[r]
        for r in range(len(values)):
            sums[cells[r]] += shares[r]
            sums[cells[r] + np.uint32(1)] += upper[r]
    counts = np.empty(KNOTS)
    from_below = 0.0
    for k in range(KNOTS):
        counts[k] = from_below + sums[2 * k] - sums[2 * k + 1]
        from_below = sums[2 * k + 1]
    return counts, scale


@kernel(reorder=True)
def _smooth(counts: Array, size: float, rounding: float, factor: float) -> tuple[Array, float]:
    """The counts under a bell, and the share of each that stays on its knot.

    The bell narrows with more rows, but not below the rounding noise, which is in scales.
    """
    extent = 3 * max(factor * size**-0.2, 2 * rounding) / (WARP * STEP)  # in knots
    reach = min(int(extent), KNOTS - 1)
    padded = np.empty(3 * KNOTS)
    smooth = np.empty(KNOTS)
    for k in range(KNOTS):  # mirrored at both ends, so that no weight is lost
        padded[KNOTS - 1 - k] = padded[KNOTS + k] = padded[3 * KNOTS - 1 - k] = counts[k]
        smooth[k] = 0.0
    total = 0.0
    for shift in range(-reach, reach + 1):
        root = 1 - shift * shift / (extent * extent)
        bell = root * root * root
        total += bell
        first = np.uint64(KNOTS + shift)
        for k in range(np.uint64(KNOTS)):
            smooth[k] += bell * padded[first + k]
    for k in range(KNOTS):
        smooth[k] = smooth[k] / total + _FLOOR
    return smooth, 1 / total


@kernel(reorder=True, allocates=False)
def _log_likelihood(counts: Array, smooth: Array, own: float) -> float:
    """Of the counts under smoothed ones, from which each row's `own` share is first removed."""
    total = 0.0
    for k in range(KNOTS):
        total += counts[k] * log_double(max(smooth[k] - own * min(counts[k], 1.0), _FLOOR))
    return total


@kernel
def entropy(e: Array, weights: Array, size: float, rounding: float) -> float:
    """Minus the mean log-likelihood of `e` under its own smoothed histogram."""
    counts, scale = _histogram(e, weights, size, rounding)
    smooth, _ = _smooth(counts, size, rounding / scale, _WIDE)
    total = _log_likelihood(counts, smooth, 0.0)
    smooth, own = _smooth(counts, size, rounding / scale, _NARROW)
    total = max(total, _log_likelihood(counts, smooth, own))  # each row is left out of this one
    for k in range(KNOTS):
        total += counts[k] * _LOG_SLOPE[k]
    return np.log(scale * size * STEP) - total / size  # type: ignore[no-any-return]


@kernel(allocates=False)
def _make_unimodal(table: Array, room: Array) -> None:
    """Replace a table by the likeliest one whose density in z has a single mode.

    From each end up to the mode, neighbours that are out of order are pooled. `room` is (3, KNOTS).
    """
    mode = 0
    for k in range(KNOTS):
        if table[k] * _SLOPE[k] > table[mode] * _SLOPE[mode]:
            mode = k
    mass = room[0]
    extent = room[1]
    ends = room[2]
    for side in range(2):
        n_knots = KNOTS - 1 - mode if side else mode + 1
        top = -1
        for step in range(n_knots):
            k = KNOTS - 1 - step if side else step
            top += 1
            mass[top] = table[k]
            extent[top] = 1 / _SLOPE[k]
            while top > 0 and mass[top - 1] * extent[top] > mass[top] * extent[top - 1]:
                top -= 1
                mass[top] += mass[top + 1]
                extent[top] += extent[top + 1]
            ends[top] = step
        pool = 0
        for step in range(n_knots):
            k = KNOTS - 1 - step if side else step
            pool += step > ends[pool]
            table[k] = mass[pool] / extent[pool] / _SLOPE[k]


@kernel
def _fit_densities(
    disturbances: Array,
    weights: Array,
    size: float,
    rounding: Array,
    margin: float,
    unimodal_room: Array | None,  # numba compiles no branch for None, which saves LiNGAM a second
    scales: Array,
    tables: Array,
) -> float:
    optimism = 0.0
    for i in range(len(disturbances)):
        counts, scales[i] = _histogram(disturbances[i], weights, size, rounding[i])
        table = tables[i]
        deviation = max(1.0, 2 * rounding[i] / scales[i])
        for k in range(KNOTS):  # the smoothed counts of a normal sample
            z = _Z[k] / deviation
            height = np.exp(-z * z / 2) / (deviation * np.sqrt(2 * np.pi))
            table[k] = size * STEP * height / _SLOPE[k] + _FLOOR
        best = _log_likelihood(counts, table, 0.0) + margin
        excess = 0.0
        last = -np.inf
        factor = 1.0
        for _ in range(_MOST_WIDTHS):
            smooth, own = _smooth(counts, size, rounding[i] / scales[i], factor)
            if unimodal_room is not None:
                _make_unimodal(smooth, unimodal_room)
            held_out = _log_likelihood(counts, smooth, own)
            if held_out <= last + margin / 2:
                break
            if held_out > best:
                best = held_out
                excess = _log_likelihood(counts, smooth, 0.0) - held_out
                for k in range(KNOTS):
                    table[k] = smooth[k]
            last = held_out
            factor *= _NARROWING
        optimism += excess
    return optimism


def fit_densities(
    disturbances: Array, weights: Array, size: float, rounding: Array, cautious: bool
) -> tuple[Array, Array, float]:
    """A scale and a table for each row of `disturbances`, and by how many nats they overfit.

    Each is normal, or as little smoothed as leave-one-out prefers. `cautious` ones have one mode,
    so that a class cannot swallow two, and on few rows take on detail only for a clear gain.
    """
    scales = np.empty(len(disturbances))
    tables = np.empty((len(disturbances), KNOTS))
    margin = min(_MOST_MARGIN, _MARGIN_ROWS / size) if cautious else 0.0
    room = np.empty((3, KNOTS)) if cautious else None
    optimism = _fit_densities(disturbances, weights, size, rounding, margin, room, scales, tables)
    tables /= (tables @ _TRAPEZOID)[:, None]
    return scales, tables, optimism


@kernel(reorder=True)
def log_density(disturbances: Array, scales: Array, tables: Array) -> Array:
    """For each column of `disturbances`, the sum of its entries' log densities."""
    p, n = disturbances.shape
    total = np.empty(n)
    product = np.empty(_BLOCK)
    position = np.empty(_BLOCK)
    slope = np.empty(_BLOCK)
    constant = 0.0
    for i in range(p):
        constant += np.log(WARP**2 / scales[i])
    for start in range(0, n, _BLOCK):
        out = total[start : start + _BLOCK]
        for r in range(len(out)):
            out[r] = constant
            product[r] = 1.0
        for i in range(p):
            e = disturbances[i, start : start + _BLOCK]
            table = tables[i]
            inverse = 1 / scales[i]
            for r in range(len(out)):
                z = min(max(e[r] * inverse, -Z_LIMIT), Z_LIMIT)
                shrink = 1 / np.sqrt(WARP**2 + z * z)
                position[r] = (z * shrink + 1) / STEP
                slope[r] = shrink * shrink * shrink
            for r in range(len(out)):
                knot = min(np.uint64(np.int64(position[r])), np.uint64(KNOTS - 2))
                low = table[knot]
                high = table[knot + np.uint64(1)]
                product[r] *= (low + (position[r] - knot) * (high - low)) * slope[r]
            if (i + 1) % COLUMNS_A_LOGARITHM == 0 or i == p - 1:
                for r in range(len(out)):
                    out[r] += np.log(product[r])
                    product[r] = 1.0
    return total


def quantiles(disturbances: Array, weights: Array) -> Array:
    """Each disturbance's values at `LEVELS`, from rows picked in proportion to their weights."""
    if len(weights) <= MANY_ROWS and weights.min() == weights.max():
        picked = np.sort(disturbances, axis=1)
    else:
        totals = np.cumsum(weights, dtype=np.float64)
        n_picks = min(max(round(totals[-1]), 1), MANY_ROWS)
        rows = np.searchsorted(totals, (np.arange(n_picks) + 0.5) * totals[-1] / n_picks)
        picked = np.sort(disturbances.take(rows, axis=1), axis=1)
    n = picked.shape[1]
    return picked[:, np.minimum(LEVELS * n, n - 1).astype(int)]


def draw(quantiles: Array, n_samples: int, rng: np.random.RandomState) -> Array:
    """Disturbances of shape (n_samples, columns). They keep to the range that was seen."""
    return np.column_stack([np.interp(rng.random(n_samples), LEVELS, q) for q in quantiles])
