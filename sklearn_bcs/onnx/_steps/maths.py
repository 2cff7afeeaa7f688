"""NumPy's functions in float64, from the few operators that every runtime has in that type."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy import special

from ..._core import Array
from .._graph import DOUBLE, GraphBuilder
from .._tables import search

_PROBIT_DEGREE = 22  # the error is under 1e-9
SMALLEST_TAIL = 1e-7 - np.spacing(1)  # where QuantileTransformer clips


def log1p(g: GraphBuilder, x: str) -> str:
    """log(1 + x). The factor undoes the rounding of 1 + x, which matters for small x."""
    total = g.Add(x, 1.0)
    factor = g.Div(x, g.Sub(total, 1.0))
    return g.Where(g.Equal(total, 1.0), x, g.Mul(g.Log(total), factor))


def expm1(g: GraphBuilder, x: str) -> str:
    """exp(x) - 1, by the tangent's identity where the difference would lose digits."""
    tangent = g.Tanh(g.Mul(x, 0.5))
    near_zero = g.Div(g.Mul(tangent, 2.0), g.Sub(1.0, tangent))
    return g.Where(g.Less(g.Abs(x), 0.5), near_zero, g.Sub(g.Exp(x), 1.0))


def expit(g: GraphBuilder, x: str) -> str:
    """The logistic function."""
    return g.Div(1.0, g.Add(g.Exp(g.Neg(x)), 1.0))


def clip(g: GraphBuilder, x: str, low: object, high: object) -> str:
    """`numpy.clip`, which keeps NaN. A bound is an array of x's type, or None."""
    if low is not None:
        x = g.Where(g.Less(x, low), low, x)
    return x if high is None else g.Where(g.Greater(x, high), high, x)


def _odd(g: GraphBuilder, x: str, of_size: Callable[[str], str]) -> str:
    """An odd function, from its values on positive numbers."""
    value = of_size(g.Abs(x))
    return g.Where(g.Less(x, 0.0), g.Neg(value), value)


def _arcsinh(g: GraphBuilder, x: str) -> str:
    def of_size(size: str) -> str:
        square = g.Mul(size, size)
        return log1p(g, g.Add(size, g.Div(square, g.Add(g.Sqrt(g.Add(square, 1.0)), 1.0))))

    return _odd(g, x, of_size)


ELEMENTWISE: dict[object, Callable[[GraphBuilder, str], str]] = {
    np.abs: lambda g, x: g.Abs(x),
    np.arcsinh: _arcsinh,
    np.cbrt: lambda g, x: _odd(g, x, lambda size: g.Pow(size, 1 / 3)),
    np.ceil: lambda g, x: g.Ceil(x),
    np.cos: lambda g, x: g.Sin(g.Add(x, np.pi / 2)),
    np.exp: lambda g, x: g.Exp(x),
    np.expm1: expm1,
    np.fabs: lambda g, x: g.Abs(x),
    np.floor: lambda g, x: g.Floor(x),
    np.isnan: lambda g, x: g.cast(g.IsNaN(x), DOUBLE),
    np.log: lambda g, x: g.Log(x),
    np.log10: lambda g, x: g.Div(g.Log(x), np.log(10)),
    np.log1p: log1p,
    np.log2: lambda g, x: g.Div(g.Log(x), np.log(2)),
    np.negative: lambda g, x: g.Neg(x),
    np.reciprocal: lambda g, x: g.Div(1.0, x),
    np.rint: lambda g, x: g.Round(x),
    np.sign: lambda g, x: g.Sign(x),
    np.sin: lambda g, x: g.Sin(x),
    np.sqrt: lambda g, x: g.Sqrt(x),
    np.square: lambda g, x: g.Mul(x, x),
    np.tanh: lambda g, x: g.Tanh(x),
    special.expit: expit,
    special.logit: lambda g, x: g.Log(g.Div(x, g.Sub(1.0, x))),
}
# Rising functions whose last place a runtime need not share with NumPy.
TRANSCENDENTAL = {np.arcsinh, np.cbrt, np.exp, np.expm1, np.tanh, special.expit, special.logit}
TRANSCENDENTAL |= {np.log, np.log10, np.log1p, np.log2}
STAIRCASES = {np.around, np.ceil, np.floor, np.rint, np.round, np.sign}


def interpolate(g: GraphBuilder, x: str, knots: Sequence[Array], heights: Sequence[Array]) -> str:
    """`numpy.interp` of each column of x, through its own points."""
    position, stride = search(g, x, knots)
    starts, bases, slopes = np.zeros((3, len(knots), stride))
    for j, (xs, ys) in enumerate(zip(knots, heights, strict=True)):
        widths = np.diff(xs.astype(DOUBLE))
        starts[j, 1 : len(xs) + 1] = xs
        bases[j, : len(xs) + 1] = [ys[0], *ys]
        slopes[j, 1 : len(xs)] = np.diff(ys.astype(DOUBLE)) / np.where(widths > 0, widths, np.inf)
    start, base, slope = (g.Gather(table.ravel(), position) for table in (starts, bases, slopes))
    return g.Add(g.Mul(slope, g.Sub(x, start)), base)


@cache
def _probit_series() -> np.polynomial.Polynomial:
    """The normal quantile of 1 - p, as a function of sqrt(-log p), in which it is nearly linear."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda root: -special.ndtri(np.exp(-(root**2))),
        _PROBIT_DEGREE,
        np.sqrt(-np.log([0.5, SMALLEST_TAIL])),
    )
    return series.convert(series.domain, np.polynomial.Polynomial)


def probit(g: GraphBuilder, p: str) -> str:
    """The normal quantile function, with each tail cut off at `SMALLEST_TAIL`."""
    series = _probit_series()
    offset, scale = series.mapparms()
    is_lower = g.Less(p, 0.5)
    tail = clip(g, g.Where(is_lower, p, g.Sub(1.0, p)), SMALLEST_TAIL, None)
    root = g.Add(g.Mul(g.Sqrt(g.Neg(g.Log(tail))), scale), offset)
    size = g.constant(series.coef[-1])
    for coefficient in series.coef[-2::-1]:
        size = g.Add(g.Mul(size, root), coefficient)
    return g.Where(is_lower, g.Neg(size), size)
