"""Weighted, standardised rows: the form in which every search sees its data."""

from typing import Any, NamedTuple

import numpy as np

from .._core import Array, check_limit, kernel

MAX_VARIABLES = 2000
_BLOCK = 512  # rows that stay in cache
_TIE_ROWS = 4096  # rows from which ties and spreads are measured
_FAR = 25.0  # a squared distance, in spreads, that is never too much for one row
_ONE_ROW = 0.02  # nor is this share of a column's variance
_COMPANY = 5  # rows about as far out
RIDGE = 1e-12  # keeps the correlations of collinear columns positive definite


class Sample(NamedTuple):
    """Columns with weighted mean 0 and variance 1."""

    z: Array  # (columns, rows), float32
    weights: Array  # (rows,), float32
    size: float  # the sum of the weights
    mean: Array
    scale: Array
    correlation: Array
    constant: Array
    blur: Array  # for each column, in units of z: detail finer than this is rounding


@kernel(reorder=True)
def _standardize(columns: Array, weights: Array, blur: Array) -> tuple[Any, ...]:
    p, n = columns.shape
    size, counted = 0.0, 0
    for r in range(n):
        size += weights[r]
    while counted < n - 1 and weights[counted] == 0:
        counted += 1
    mean, scale, constant = np.empty(p), np.empty(p), np.empty(p, np.bool_)
    for i in range(p):
        column, origin = columns[i], columns[i, counted]
        total, squares = 0.0, 0.0
        for r in range(n):
            total += weights[r] * (column[r] - origin)
        mean[i] = centre = origin + total / size
        for r in range(n):
            squares += weights[r] * (column[r] - centre) ** 2
        scale[i] = np.sqrt(squares / size)
        constant[i] = scale[i] <= 2e-16 * abs(centre)  # nothing but the last bit varies
        if constant[i]:
            scale[i] = blur[i] if blur[i] > 1e-9 * abs(centre) else max(abs(centre), 1.0)
    z = np.empty((p, n), np.float32)
    correlation = np.zeros((p, p))
    for start in range(0, n, _BLOCK):
        stop = min(start + _BLOCK, n)
        block, root = np.empty((p, stop - start)), np.empty(stop - start)
        share = weights[start:stop]
        for r in range(stop - start):
            root[r] = np.sqrt(share[r] / size)
        for i in range(p):
            source, target, weighted = columns[i, start:stop], z[i, start:stop], block[i]
            centre, inverse = mean[i], 1 / scale[i]
            for r in range(stop - start):
                # The bound keeps squares finite in float32; only rows of no weight reach it.
                value = min(max((source[r] - centre) * inverse, -1e9), 1e9)
                target[r] = value
                weighted[r] = value * root[r]
        product = np.dot(block, block.T)
        for i in range(p):
            for j in range(p):
                correlation[i, j] += product[i, j]
    for i in range(p):
        correlation[i, i] = 1 + RIDGE
    return z, weights, size, mean, scale, correlation, constant, blur / scale


def standardize(columns: Array, weights: Array, blur: Array) -> Sample:
    """Standardise `columns`, which holds one variable a row."""
    return Sample(*_standardize(columns, weights, blur))


@kernel
def _tie_width(ordered: Array) -> float:
    n, total, start = len(ordered), 0.0, 0
    for stop in range(1, n + 1):
        if stop == n or ordered[stop] != ordered[start]:
            run = stop - start
            below, above = max(start - (run + 1) // 2, 0), min(stop + (run - 1) // 2, n - 1)
            sides = max((start > 0) + (stop < n), 1)
            total += (run - 1) * (ordered[above] - ordered[below]) / sides
            start = stop
    return total / n


def as_columns(X: Array, names: list[str]) -> Array:
    """X with one variable a row, once it is known to have enough rows and a workable range."""
    n, p = X.shape
    check_limit("columns", p, MAX_VARIABLES, "Select the variables that matter first.")
    if n <= p:
        raise ValueError(
            f"A causal graph needs more rows than columns, but X has {n} "
            f"sample{'s' * (n != 1)} and {p} columns."
        )
    columns = np.array(X.T, order="C")
    largest = np.maximum(columns.max(axis=1), -columns.min(axis=1))
    for i in np.flatnonzero((largest > 1e140) | ((largest > 0) & (largest < 1e-140))):
        raise ValueError(f"Column {names[i]!r} has values near {largest[i]:.0e}: rescale it.")
    return columns


def _sorted_sample(columns: Array) -> Array:
    return np.sort(columns[:, :: -(-columns.shape[1] // _TIE_ROWS)], axis=1)


def rounding_blur(columns: Array) -> Array:
    """For each column, the deviation of the rounding noise that would explain its ties.

    Tied rows are taken to stand for the interval that as many of their neighbours cover.
    Without this floor a density could put infinite likelihood on a repeated value.
    """
    return np.array([_tie_width(column) / np.sqrt(12) for column in _sorted_sample(columns)])


def temper(columns: Array, sample: Sample) -> Sample:
    """The sample with less weight on lone rows so far out that each could make or break an edge.

    Far rows that have company stay as they are: they may be rare events with real effects.
    """
    bound, n = max(_FAR, _ONE_ROW * sample.size), columns.shape[1]
    peaks = np.maximum(sample.z.max(axis=1), -sample.z.min(axis=1))
    excess, events = np.ones(n), np.zeros(n, bool)
    for i in np.flatnonzero(peaks**2 > bound / 4):
        (ordered,) = _sorted_sample(columns[i : i + 1])
        cut = len(ordered) // 50 + 1
        low, high = ordered[cut], ordered[-1 - cut]
        distances = np.abs(columns[i] - (low + high) / 2)
        company = np.partition(distances, -_COMPANY)[-_COMPANY]
        if limit := max(np.sqrt(bound) * (high - low) / 4, company):
            np.maximum(excess, np.minimum(distances, 1e9 * limit) / limit, out=excess)
        else:  # a constant but for a few rows, which are all that it has to say
            events |= distances > 0
    excess[events] = 1
    if excess.max() == 1:
        return sample
    return standardize(
        columns, (excess**-4 * (excess < 1e3)).astype(np.float32), sample.blur * sample.scale
    )
