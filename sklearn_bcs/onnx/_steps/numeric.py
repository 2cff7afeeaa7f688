"""scikit-learn's common numeric transformers.

Each takes a matrix in the type that scikit-learn computes in, and returns one. The scalers and
projections repeat its arithmetic operation by operation, so that they round as it does.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from sklearn import decomposition, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ..._core.sklearn_private import power_scaler
from .._graph import DOUBLE, INT64, GraphBuilder, Tensor
from .._tables import search
from . import maths

_QUANTILE_MARGIN = 1e-7  # scikit-learn's BOUNDS_THRESHOLD


def _standard(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    value = g.Sub(x.name, np.asarray(step.mean_ if step.with_mean else 0, x.dtype))
    return x._replace(name=g.Div(value, np.asarray(step.scale_ if step.with_std else 1, x.dtype)))


def _robust(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    # In float64: NumPy applies wider constants to a float32 array in that type, then rounds.
    value = x.name
    for operator, constant in (("Sub", step.center_), ("Div", step.scale_)):
        if constant is not None:
            value = g.cast(
                g.node(operator, g.cast(value, DOUBLE), constant.astype(DOUBLE)), x.dtype
            )
    return x._replace(name=g.Identity(value))


def _max_abs(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    value = g.Div(x.name, step.scale_.astype(x.dtype))
    bounds = np.array([-1, 1], x.dtype) if step.clip else (None, None)
    return x._replace(name=maths.clip(g, value, *bounds))


def _min_max(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    value = g.Add(g.Mul(x.name, step.scale_.astype(x.dtype)), step.min_.astype(x.dtype))
    bounds = np.array(step.feature_range, x.dtype) if step.clip else (None, None)
    return x._replace(name=maths.clip(g, value, *bounds))


def _normalize(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    sizes = g.Mul(x.name, x.name) if step.norm == "l2" else g.Abs(x.name)
    if step.norm == "max":
        norm = g.reduce("ReduceMax", sizes)
    elif hasattr(step, "feature_names_in_"):  # NumPy sums a frame's columns from left to right
        norm = g.Slice(g.CumSum(sizes, 1), [-1], [x.width], [1])
    else:
        norm = g.sum(sizes, 1, keep=True)
    norm = g.Sqrt(norm) if step.norm == "l2" else norm
    is_zero = g.Less(norm, 10 * np.finfo(x.dtype).eps)  # as scikit-learn has it
    return x._replace(name=g.Div(x.name, g.Where(is_zero, x.dtype.type(1), norm)))


def _binarize(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    dtype = np.result_type(x.dtype, step.threshold)
    is_above = g.Greater(g.matrix([x], dtype), dtype.type(step.threshold))
    return x._replace(name=g.cast(is_above, x.dtype))


def _discretize(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    dtype = np.dtype(step.dtype or x.dtype)
    values = g.cast(g.cast(x.name, dtype), DOUBLE)
    position, stride = search(g, values, [edges[1:-1] for edges in step.bin_edges_])
    bins = g.Sub(position, stride * np.arange(len(step.n_bins_), dtype=INT64))
    if step.encode == "ordinal":
        return Tensor(g.cast(bins, dtype), dtype, x.width)
    column_of = np.repeat(np.arange(len(step.n_bins_), dtype=INT64), step.n_bins_)
    bin_of = np.concatenate([np.arange(n, dtype=INT64) for n in step.n_bins_])
    is_hot = g.Equal(g.Gather(bins, column_of, axis=1), bin_of)
    return Tensor(g.cast(is_hot, dtype), dtype, len(bin_of))


def _polynomial(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    # For each product, the columns that are its factors; a last column of ones fills the list.
    factors = np.full((len(step.powers_), max(step.powers_.sum(axis=1).max(), 1)), x.width, INT64)
    for row, powers in zip(factors, step.powers_, strict=True):
        row[: powers.sum()] = np.repeat(np.arange(len(powers)), powers)[::-1]
    padded = g.Pad(x.name, [0, 0, 0, 1], x.dtype.type(1))
    product = reduce(g.Mul, (g.Gather(padded, columns, axis=1) for columns in factors.T))
    return Tensor(product, x.dtype, len(factors))


def _box_cox_of_log(g: GraphBuilder, logarithm: str, power: Any) -> str:
    """(x^power - 1) / power, from log x. Its limit at a power of 0 is log x."""
    is_zero = np.abs(power) < np.spacing(1.0)
    powered = g.Div(maths.expm1(g, g.Mul(logarithm, power)), np.where(is_zero, 1.0, power))
    return g.Where(is_zero, logarithm, powered)


def _power(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    values = g.matrix([x])
    powers = step.lambdas_.astype(DOUBLE)
    if step.method == "box-cox":
        result = _box_cox_of_log(g, g.Log(values), powers)
    else:
        logarithm = maths.log1p(g, g.Abs(values))
        below = g.Neg(_box_cox_of_log(g, logarithm, 2 - powers))
        result = g.Where(g.Less(values, 0.0), below, _box_cox_of_log(g, logarithm, powers))
    if step.standardize:
        result = _standard(g, power_scaler(step), Tensor(result, DOUBLE, x.width)).name
    return x._replace(name=g.cast(result, x.dtype))


def _quantiles(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    values = g.matrix([x])
    quantiles = step.quantiles_.T.astype(DOUBLE)
    levels = np.tile(step.references_, (len(quantiles), 1))
    # From both sides, so that a value shared by several quantiles gets their middle level.
    upward = maths.interpolate(g, values, list(quantiles), list(levels))
    downward = maths.interpolate(
        g, g.Neg(values), list(-quantiles[:, ::-1]), list(-levels[:, ::-1])
    )
    level = g.cast(g.Mul(g.Sub(upward, downward), 0.5), x.dtype)
    if step.output_distribution == "normal":
        margin = x.dtype.type(_QUANTILE_MARGIN)
        is_highest = g.Greater(g.cast(g.Add(x.name, margin), DOUBLE), quantiles[:, -1])
        is_lowest = g.Less(g.cast(g.Sub(x.name, margin), DOUBLE), quantiles[:, 0])
    else:
        is_highest = g.Equal(values, quantiles[:, -1])
        is_lowest = g.Equal(values, quantiles[:, 0])
    level = g.Where(is_lowest, 0.0, g.Where(is_highest, 1.0, g.cast(level, DOUBLE)))
    result = maths.probit(g, level) if step.output_distribution == "normal" else level
    return x._replace(name=g.cast(result, x.dtype))


def _project(g: GraphBuilder, x: Tensor, centre: Any, axes: Any) -> Tensor:
    dtype = np.result_type(x.dtype, axes.dtype)
    values = g.matrix([x], dtype)
    values = values if centre is None else g.Sub(values, centre.astype(dtype))
    return Tensor(g.MatMul(values, axes.astype(dtype)), dtype, axes.shape[1])


def _components(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    return _project(g, x, getattr(step, "mean_", None), step.components_.T)


def _principal_components(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    y = _project(g, x, None, step.components_.T)
    value = g.Sub(y.name, (step.mean_[None] @ step.components_.T).astype(y.dtype))
    spread = np.sqrt(step.explained_variance_)
    scale = np.maximum(spread, np.finfo(spread.dtype).eps).astype(y.dtype)
    return y._replace(name=g.Div(value, scale) if step.whiten else value)


def _discriminants(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    axes = step.scalings_[:, : len(step.get_feature_names_out())]
    return _project(g, x, step.xbar_ if step.solver == "svd" else None, axes)


def _clip(g: GraphBuilder, x: str, **bounds: Any) -> str:
    low, high = (bounds.get(f"a_{side}", bounds.get(side)) for side in ("min", "max"))
    return maths.clip(g, x, *(b if b is None else np.asarray(b, DOUBLE) for b in (low, high)))


def _round(g: GraphBuilder, x: Tensor, decimals: int = 0) -> str:
    """NumPy's own operations, in x's own type."""
    power = x.dtype.type(10.0 ** abs(decimals))
    there, back = (g.Mul, g.Div) if decimals >= 0 else (g.Div, g.Mul)
    return back(g.Round(there(x.name, power)), power)


def _nan_to_num(g: GraphBuilder, x: str, nan: float = 0.0, **bounds: Any) -> str:
    largest = np.finfo(DOUBLE).max
    x = g.Where(g.Greater(x, largest), float(bounds.get("posinf", largest)), x)
    x = g.Where(g.Less(x, -largest), float(bounds.get("neginf", -largest)), x)
    return g.Where(g.IsNaN(x), float(nan), x)


_FUNCTIONS: dict[Any, Callable[..., str]] = {
    **maths.ELEMENTWISE,
    abs: maths.ELEMENTWISE[np.abs],
    np.around: _round,
    np.clip: _clip,
    np.nan_to_num: _nan_to_num,
    np.round: _round,
}


def function_of(step: Any) -> tuple[Any, dict[str, Any]]:
    """A FunctionTransformer's function and its keywords. Any other step has None."""
    if not isinstance(step, preprocessing.FunctionTransformer):
        return None, {}
    if isinstance(step.func, partial) and not step.func.args:
        return step.func.func, step.func.keywords | (step.kw_args or {})
    return step.func, step.kw_args or {}


def _function(g: GraphBuilder, step: Any, x: Tensor) -> Tensor:
    function, options = function_of(step)
    if function not in _FUNCTIONS or (options and function in maths.ELEMENTWISE):
        known = ", ".join(sorted({function.__name__ for function in _FUNCTIONS}))
        raise ValueError(
            f"A graph cannot call {step.func!r}. Apply it before the model, or chain "
            f"FunctionTransformers of these NumPy and SciPy functions: {known}."
        )
    argument = x if _FUNCTIONS[function] is _round else g.matrix([x])
    return x._replace(name=g.cast(_FUNCTIONS[function](g, argument, **options), x.dtype))


def is_rounded_otherwise(step: Any) -> bool:
    """Whether a step is a rising function of each column, that a graph cannot repeat to the bit."""
    return isinstance(step, tuple(_CURVES)) or function_of(step)[0] in maths.TRANSCENDENTAL


def is_columnwise(step: Any) -> bool:
    """Whether each column of a step's output is a function of that column alone."""
    return isinstance(step, (*_SCALERS, *_CURVES, preprocessing.FunctionTransformer))


_SCALERS = {
    preprocessing.MaxAbsScaler: _max_abs,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.RobustScaler: _robust,
    preprocessing.StandardScaler: _standard,
}
_CURVES = {preprocessing.PowerTransformer: _power, preprocessing.QuantileTransformer: _quantiles}
_MIXING = {
    LinearDiscriminantAnalysis: _discriminants,
    decomposition.FastICA: _components,
    decomposition.IncrementalPCA: _principal_components,
    decomposition.PCA: _principal_components,
    decomposition.TruncatedSVD: _components,
    preprocessing.Normalizer: _normalize,
    preprocessing.PolynomialFeatures: _polynomial,
}
MIXING_STEPS = tuple(_MIXING)
NUMERIC_STEPS: dict[type, Callable[[GraphBuilder, Any, Tensor], Tensor]] = {
    **_SCALERS,
    **_CURVES,
    **_MIXING,
    preprocessing.Binarizer: _binarize,
    preprocessing.FunctionTransformer: _function,
    preprocessing.KBinsDiscretizer: _discretize,
}
