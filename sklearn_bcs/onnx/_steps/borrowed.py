"""A step that skl2onnx converts, as part of a larger graph."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from skl2onnx import convert_sklearn
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import RidgeClassifier, RidgeClassifierCV
from sklearn.svm import LinearSVC

from .._graph import FLOAT, ML_OPSET, STRING, GraphBuilder, Node, Tensor, real_type, total_width
from .._runtime import start_session
from .._skl2onnx import TENSOR_TYPES

_LONGEST_REASON = 300  # characters; skl2onnx's errors may hold a whole graph
_UNICODE_WORD = r"[\pL\pN_]{2,}"  # CountVectorizer's default pattern, in the runtime's syntax
_WITHOUT_ZIPMAP = (LinearSVC, RidgeClassifier, RidgeClassifierCV)  # which refuse the option


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node reads, in its subgraphs too."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _inline(g: GraphBuilder, model: onnx.ModelProto, source: str) -> None:
    """Give a model names of its own, and add its nodes, which read `source`."""
    onnx.compose.add_prefix(model, g.new_name() + "_", rename_functions=False, inplace=True)
    g.functions.update({(f.domain, f.name): f for f in model.functions})
    g.constants.update({c.name: numpy_helper.to_array(c) for c in model.graph.initializer})
    link = onnx.helper.make_node("Identity", [source], [model.graph.input[0].name])
    g.nodes += [Node(node, set(_reads(node)), {}) for node in (link, *model.graph.node)]


def _input_types(step: Any, inputs: list[Tensor]) -> list[np.dtype]:
    """The types to try, best first. Not every converter has float64."""
    is_text = [tensor.dtype == STRING for tensor in inputs]
    if any(is_text):
        if not all(is_text):
            raise ValueError("It takes text and numbers together. Encode the text first.")
        return [STRING]
    module = type(step).__module__
    if module.startswith(("sklearn.tree", "sklearn.ensemble")) and "_hist_" not in module:
        return [FLOAT]  # these trees round their input to float32 in Python too
    return list(dict.fromkeys([real_type(inputs), FLOAT]))


def _options(step: Any) -> dict[str, Any]:
    if is_classifier(step) and not isinstance(step, _WITHOUT_ZIPMAP):
        return {"zipmap": False}
    if isinstance(step, CountVectorizer) and step.token_pattern == CountVectorizer().token_pattern:
        return {"tokenexp": _UNICODE_WORD}
    return {}


def borrow(g: GraphBuilder, step: Any, inputs: list[Tensor], **options: Any) -> dict[str, Tensor]:
    """Add the nodes that skl2onnx makes of a step; return its outputs by their names there."""
    width = total_width(inputs)
    for dtype in _input_types(step, inputs):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                model = convert_sklearn(
                    step,
                    initial_types=[("X", TENSOR_TYPES[dtype]([None, width]))],
                    options=_options(step) | options or None,
                    target_opset={"": g.opset, "ai.onnx.ml": ML_OPSET},
                )
            # The declared shapes are often unknown or wrong, so two rows show the real ones.
            rows = np.full((2, width), "text" if dtype == STRING else 1, dtype)
            results = start_session(model.SerializeToString()).run(None, {"X": rows})
            widths = [result.shape[1] if result.ndim > 1 else None for result in results]
        except Exception as error:  # skl2onnx and onnxruntime share no base class
            failure = error
            continue
        # Some converters fail on no rows, so an empty batch gets one, whose answer is dropped.
        n_rows = g.rows(inputs[0].name)
        padded = g.Concat(g.matrix(inputs, dtype), rows[:1], axis=0)
        names = [value.name for value in model.graph.output]
        _inline(g, model, g.Slice(padded, [0], g.Max(n_rows, [1]), [0]))
        return {
            name: Tensor(g.Slice(value.name, [0], n_rows, [0]), result.dtype, w)
            for name, value, result, w in zip(
                names, model.graph.output, results, widths, strict=True
            )
        }
    if "locale" in str(failure):
        raise ValueError(
            "onnxruntime lowercases text in the en_US.UTF-8 locale, which this system lacks. "
            "Install it here and where the file runs, or lowercase the text before the model and "
            "fit with lowercase=False."
        ) from failure
    reason = " ".join(str(failure).split())[:_LONGEST_REASON]
    raise ValueError(
        "skl2onnx has no working converter for it. Replace the step, apply it before the model, "
        f"or register a converter with skl2onnx. ({type(failure).__name__}: {reason})"
    ) from failure
