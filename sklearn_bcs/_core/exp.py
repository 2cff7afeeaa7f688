"""Exponentials and logarithms in plain arithmetic, so that the loops around them vectorise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from .jit import kernel

LOG2_E = float(np.log2(np.e))


def polynomial(
    function: Callable[..., Any], low: float, high: float, degree: int, dtype: Any
) -> Any:
    """A compiled near-minimax polynomial for `function` on [low, high]."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    coefficients = series.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(dtype)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return partial(np.polyval, coefficients)

    @intrinsic
    def horner(typing: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value, *rest = (context.get_constant(x, float(c)) for c in coefficients)
            for c in rest:  # written out, because a loop here keeps the caller's from vectorising
                value = builder.fadd(
                    builder.fmul(value, arguments[0], flags=["contract"]), c, flags=["contract"]
                )
            return value

        return x(x), generate

    return horner


_single = polynomial(np.exp2, -1, 0, 5, np.float32)
_double = polynomial(np.exp2, -1, 0, 10, np.float64)

# (artanh(s) / s - 1) / s², as a function of s²
_artanh_tail = polynomial(np.polynomial.Polynomial(1 / np.arange(3, 40, 2)), 0, 0.03, 6, np.float64)
_ROOT_OF_A_HALF = int(np.sqrt(0.5).view(np.int64))


@kernel(reorder=True, inline=True)
def exp2_single(x: np.float32) -> np.float32:
    """2**x for -60 <= x <= 0, to 2e-7; lower x counts as -60."""
    x = max(x, np.float32(-60))
    whole = np.ceil(x)
    return np.int32((np.int32(whole) + 127) << 23).view(np.float32) * _single(x - whole)


@kernel(reorder=True, inline=True)
def exp2_double(x: float) -> float:
    """2**x for -1000 <= x <= 0, to 1e-13; lower x counts as -1000."""
    x = max(x, -1000.0)
    whole = np.ceil(x)
    return np.int64((np.int64(whole) + 1023) << 52).view(np.float64) * _double(x - whole)


@kernel(inline=True)
def log_double(x: float) -> float:
    """The natural logarithm of a positive, finite and normal x, to the last bit or two."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_OF_A_HALF) >> 52
    near_one = np.int64(bits - (power << 52)).view(np.float64)
    s = (near_one - 1) / (near_one + 1)
    return np.int32(power) * np.log(2.0) + 2 * (s + s * s * s * _artanh_tail(s * s))
