"""Exponentials in plain arithmetic, so that the loops around them vectorise."""

import numpy as np

from ._base import Array
from ._jit import kernel

LOG2_E = float(np.log2(np.e))


def polynomial(function: np.ufunc, low: float, high: float, degree: int) -> Array:
    """Near-minimax coefficients on [low, high], highest power first."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return np.array(series.convert(kind=np.polynomial.Polynomial).coef[::-1])


_SINGLE = polynomial(np.exp2, -1, 0, 5).astype(np.float32)
_DOUBLE = polynomial(np.exp2, -1, 0, 10)


@kernel(reorder=True, inline=True)
def horner(coefficients: Array, x: float) -> float:
    """A polynomial's value. With constant coefficients the loop is unrolled."""
    value = coefficients[0]
    for k in range(1, len(coefficients)):
        value = value * x + coefficients[k]
    return value


@kernel(reorder=True, inline=True)
def exp2_single(x: np.float32) -> np.float32:
    """2**x for -60 <= x <= 0, to 2e-7; lower x counts as -60."""
    x = max(x, np.float32(-60))
    whole = np.ceil(x)
    return np.int32((np.int32(whole) + 127) << 23).view(np.float32) * horner(_SINGLE, x - whole)


@kernel(reorder=True, inline=True)
def exp2_double(x: float) -> float:
    """2**x for -1000 <= x <= 0, to 1e-13; lower x counts as -1000."""
    x = max(x, -1000.0)
    whole = np.ceil(x)
    return np.int64((np.int64(whole) + 1023) << 52).view(np.float64) * horner(_DOUBLE, x - whole)
