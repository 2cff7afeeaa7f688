"""Pipelines, step by step.

skl2onnx joins the columns of a ColumnTransformer into one tensor, which rounds ids and turns
numbers into text. Here columns stay apart, in their own types, and skl2onnx converts one stock
step at a time.
"""

import warnings
from copy import copy
from typing import Any

import numpy as np
import onnx
import onnxruntime
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    TargetEncoder,
)

from .._core import check_limit
from .._core.sklearn_private import encoded_widths, input_columns
from .._tables import is_missing
from ._converters import convert, converter_of
from ._graph import DOUBLE, FLOAT, INT64, ML_OPSET, STRING, GraphBuilder, Tensor
from ._register import TENSOR_TYPES
from ._skl2onnx import convert_sklearn

MAX_QUANTILES = 200  # skl2onnx takes minutes for more


def start_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A quiet session on the CPU."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def best_of(model: Any) -> Any:
    """The estimator inside a fitted search, or the model itself."""
    while hasattr(model, "best_params_"):
        if not hasattr(model, "best_estimator_"):
            raise ValueError("A search needs refit=True to be exported.")
        model = model.best_estimator_
    return model


def is_identity(step: Any) -> bool:
    """Whether a step passes its input through."""
    return step in (None, "passthrough") or (
        isinstance(step, FunctionTransformer) and step.func is None
    )


def _real_type(inputs: list[Tensor]) -> np.dtype:
    return FLOAT if all(tensor.dtype == FLOAT for tensor in inputs) else DOUBLE


def _all_columns(g: GraphBuilder, inputs: list[Tensor]) -> list[Tensor]:
    return g.pick(inputs, range(sum(tensor.width or 1 for tensor in inputs)))


def _imputed_text(step: SimpleImputer, gap: Any) -> list[str]:
    """The text that a step replaces. It takes None for a value, unless told that it is missing."""
    if isinstance(step.missing_values, str) or not is_missing(step.missing_values):
        return [step.missing_values]
    stays = isinstance(gap, str) or (gap is None and isinstance(step.missing_values, float))
    return [] if stays else [""]


def _impute(g: GraphBuilder, step: SimpleImputer, inputs: list[Tensor]) -> list[Tensor]:
    """skl2onnx's converter has neither float64 nor gaps in text."""
    filled, flags = [], []
    for column, value in zip(_all_columns(g, inputs), step.statistics_, strict=True):
        if column.dtype == STRING:
            missing = _imputed_text(step, column.gap)
            x, gap = column, g.cast(g.look_up_text(column, missing), bool)
        else:
            x = Tensor(g.cast(column.name, _real_type(inputs)), _real_type(inputs), 1)
            gap = (
                g.IsNaN(x.name)
                if is_missing(step.missing_values)
                else g.Equal(x.name, x.dtype.type(step.missing_values))
            )
        flags.append(Tensor(g.cast(gap, _real_type(inputs)), _real_type(inputs), 1))
        if value == value or step.keep_empty_features:  # a column without values is dropped
            filled.append(
                x._replace(
                    name=g.Where(
                        gap, np.array(["" if value is None else value], dtype=x.dtype), x.name
                    )
                )
            )
    return filled + [flags[j] for j in (step.indicator_.features_ if step.add_indicator else ())]


def _encode(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> list[Tensor]:
    """Encode by what the step makes of each category, of a gap and of a value it has not seen.

    skl2onnx's converters have neither gaps nor fractions. A graph cannot raise, so where the
    step would, the value is encoded as no category.
    """
    lenient, one_hot = copy(step), isinstance(step, OneHotEncoder)
    lenient.__dict__.pop("feature_names_in_", None)
    lenient._sklearn_output_config, lenient.sparse_output = {"transform": "default"}, True
    if getattr(step, "handle_unknown", None) == "error":
        lenient.handle_unknown = "ignore" if one_hot else "use_encoded_value"
        lenient.unknown_value = np.nan
    usual, outputs = np.array([c[0] for c in step.categories_], dtype=object), []
    each = len(step.get_feature_names_out()) // len(usual)
    stops = np.cumsum(encoded_widths(step) if one_hot else [each] * len(usual))
    for j, (column, categories) in enumerate(
        zip(_all_columns(g, inputs), step.categories_, strict=True)
    ):
        gaps = [c for c in categories if is_missing(c)]
        known = [c for c in categories.tolist() if not is_missing(c)]
        text = column.dtype == STRING
        unseen = "".join(map(str, known[-1:])) + "\x01?" if text else max(known, default=0) + 1
        cases = np.tile(usual, (len(known) + 2, 1))
        cases[:, j] = [unseen, *known, *(gaps or [unseen])[-1:]]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of the unseen value
            table = lenient.transform(cases)[:, stops[j - 1] if j else 0 : stops[j]]
        if text:
            code = g.look_up_text(column, [*map(str, known), ""])
        else:
            if any(isinstance(c, int) and abs(c) > 2**53 for c in known):
                raise ValueError(
                    f"{step!r} has categories that are not exact in float64, such as "
                    f"{max(known, key=abs)}. Give that column as text."
                )
            x = g.cast(column.name, DOUBLE)
            matches = g.cast(g.Equal(x, np.array(known, dtype=float)), DOUBLE)
            code = g.cast(g.MatMul(matches, 1.0 + np.arange(len(known))[:, None]), INT64)
            code = g.Where(g.IsNaN(x), len(known) + 1, code)
        if not one_hot:
            values = g.Reshape(g.Gather(table.astype(float), code), [-1, each])
            outputs.append(Tensor(values, DOUBLE, each))
        elif width := table.shape[1]:
            hot = g.Gather((table @ (1 + np.arange(width))).astype(int), code)
            outputs.append(
                Tensor(g.cast(g.Equal(hot, 1 + np.arange(width)), DOUBLE), DOUBLE, width)
            )
    return outputs


def _inline(g: GraphBuilder, model: onnx.ModelProto, inputs: list[str]) -> dict[str, Tensor]:
    """Add another model's nodes; return its outputs by their names there."""
    public, prefix = [value.name for value in model.graph.output], g.new_name() + "_"
    graph = onnx.compose.add_prefix_graph(model.graph, prefix)
    for source, value in zip(inputs, graph.input, strict=True):
        g.nodes.append(onnx.helper.make_node("Identity", [source], [value.name], g.new_name()))
    g.functions.update({(f.domain, f.name): f for f in model.functions})
    g.nodes.extend(graph.node)
    g.constants.extend(graph.initializer)
    outputs = {}
    for name, value in zip(public, graph.output, strict=True):
        tensor = value.type.tensor_type
        width = tensor.shape.dim[1].dim_value or None if len(tensor.shape.dim) > 1 else None
        outputs[name] = Tensor(
            value.name, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), width
        )
    return outputs


def _stock(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    """A step that skl2onnx converts: in float64 if the input is and that loads, else in float32."""
    width = sum(tensor.width or 1 for tensor in inputs)
    options = {"zipmap": False} if is_classifier(step) and hasattr(step, "predict_proba") else None
    text = any(tensor.dtype == STRING for tensor in inputs)
    for dtype in [STRING] if text else dict.fromkeys([_real_type(inputs), FLOAT]):
        try:
            model = convert_sklearn(
                step,
                initial_types=[("X", TENSOR_TYPES[dtype]([None, width]))],
                options=options,
                target_opset={"": g.opset, "ai.onnx.ml": ML_OPSET},
            )
            start_session(model)
        except Exception as error:  # skl2onnx and onnxruntime share no base class
            if dtype != DOUBLE:
                raise ValueError(f"skl2onnx cannot convert the step {step!r}: {error}") from error
        else:
            break
    return _inline(g, model, [g.matrix(inputs, dtype)])


def _weighted(g: GraphBuilder, model: Any, name: str, tensors: list[Tensor]) -> list[Tensor]:
    if (weight := (model.transformer_weights or {}).get(name)) is None:
        return tensors
    return [
        Tensor(g.Mul(g.matrix([tensor]), float(weight)), DOUBLE, tensor.width) for tensor in tensors
    ]


def transform(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> list[Tensor]:
    """Add a transformer's nodes; return its columns."""
    step = best_of(step)
    if is_identity(step):
        return inputs
    if isinstance(step, Pipeline):
        for _, member in step.steps:
            inputs = transform(g, member, inputs)
        return inputs
    if isinstance(step, ColumnTransformer | FeatureUnion):
        outputs = []
        for name, member, *_ in (
            step.transformers_ if isinstance(step, ColumnTransformer) else step.transformer_list
        ):
            chosen = (
                g.pick(inputs, input_columns(step, name))
                if isinstance(step, ColumnTransformer)
                else inputs
            )
            if member != "drop" and chosen:
                outputs += _weighted(g, step, name, transform(g, member, chosen))
        return outputs
    if isinstance(step, SimpleImputer):
        return _impute(g, step, inputs)
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return _encode(g, step, inputs)
    if isinstance(step, QuantileTransformer):
        check_limit("quantiles to export", step.n_quantiles_, MAX_QUANTILES, "Lower n_quantiles.")
    if converter_of(step):
        return list(convert(g, step, inputs, transform_only=True).values())
    result = list(_stock(g, step, inputs).values())[-1]
    return [result._replace(width=result.width or len(step.get_feature_names_out()))]


def finish(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    """Add the last step's nodes; return its outputs by their public names."""
    if converter_of(step):
        return convert(g, step, inputs, transform_only=False)
    if hasattr(step, "predict"):
        return _stock(g, step, inputs)
    columns = transform(g, step, inputs)
    dtype = _real_type(columns)
    return {"variable": Tensor(g.matrix(columns, dtype), dtype, sum(t.width or 1 for t in columns))}
