"""This package's converters as skl2onnx wants them."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper
from skl2onnx import update_registered_converter, update_registered_parser
from skl2onnx._parse import sklearn_parsers_map
from skl2onnx.common import data_types
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from ._converters import CONVERTERS, convert, leaving_type, signature
from ._graph import DOUBLE, FLOAT, INT64, LOWEST_OPSET, STRING, GraphBuilder, Tensor, total_width

TENSOR_TYPES = {
    FLOAT: data_types.FloatTensorType,
    DOUBLE: data_types.DoubleTensorType,
    INT64: data_types.Int64TensorType,
    STRING: data_types.StringTensorType,
    np.dtype(bool): data_types.BooleanTensorType,
}
_COMPOSITES = {
    Pipeline: "steps",
    ColumnTransformer: "transformers_",
    FeatureUnion: "transformer_list",
}


def _dtype(variable: Any) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(data_types.guess_proto_type(variable.type)))


def _type(tensor: Tensor, dtype: np.dtype) -> Any:
    return TENSOR_TYPES[dtype]([None] if tensor.width is None else [None, tensor.width])


def _inputs(operator: Any) -> list[Tensor]:
    model = operator.raw_operator
    tensors: list[Tensor] = []
    for variable in operator.inputs:
        width = variable.type.shape[1] if len(operator.inputs) > 1 else model.n_features_in_
        start = total_width(tensors)
        origins = tuple(range(start, start + width)) if variable.is_root else ()
        tensors.append(Tensor(variable.onnx_name, _dtype(variable), width, origins))
    return tensors


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    kind = next(kind for kind in CONVERTERS if isinstance(model, kind))
    operator = scope.declare_local_operator(f"BCS{kind.__name__}", model)
    operator.inputs = inputs
    for tensor in signature(model, id(model) in getattr(scope, "bcs_feeding", ())):
        # Later steps' parsers look at these types, before those of the inputs are certain.
        dtype = leaving_type(tensor.name, tensor.dtype, [_dtype(variable) for variable in inputs])
        operator.outputs.append(scope.declare_local_variable(tensor.name, _type(tensor, dtype)))
    return operator.outputs


def _calculate_shapes(operator: Any) -> None:
    outputs = signature(operator.raw_operator, len(operator.outputs) == 1)
    for variable, tensor in zip(operator.outputs, outputs, strict=True):
        dtype = leaving_type(tensor.name, tensor.dtype, [_dtype(v) for v in operator.inputs])
        variable.type = _type(tensor, dtype)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < LOWEST_OPSET:
        raise ValueError(f"sklearn-bcs needs target_opset={LOWEST_OPSET} or higher.")
    stem = scope.get_unique_variable_name("bcs")
    numbers = count()
    g = GraphBuilder(lambda: f"{stem}_{next(numbers)}", container.target_opset)
    results = convert(g, operator.raw_operator, _inputs(operator), len(operator.outputs) == 1)
    for variable, result in zip(operator.outputs, results.values(), strict=True):
        g.publish(result.name, variable.full_name, _dtype(variable))
    graph = GraphProto()
    g.write(graph, [], [ValueInfoProto(name=variable.full_name) for variable in operator.outputs])
    for constant in graph.initializer:
        is_text = constant.data_type == TensorProto.STRING  # which skl2onnx would drop from a proto
        content = list(constant.string_data) if is_text else constant
        container.add_initializer(constant.name, constant.data_type, list(constant.dims), content)
    for node in graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        version = 2 if node.domain else container.target_opset
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            node.domain,
            version,
            node.name,
            **attributes,
        )


def _members(model: Any) -> list[Any]:
    for kind, attribute in _COMPOSITES.items():
        if isinstance(model, kind):
            return [entry[1] for entry in getattr(model, attribute, [])]
    return []


def _nested(models: list[Any]) -> Iterator[Any]:
    """The models, and every step inside them."""
    for model in models:
        yield model
        yield from _nested(_members(model))


def _note_inner_steps(stock: Any) -> Any:
    """skl2onnx hands every output of a step to the next, so a step must know that it is inner."""

    def parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        inner = _members(model)[:-1] if isinstance(model, Pipeline) else _members(model)
        scope.bcs_feeding = {*getattr(scope, "bcs_feeding", ()), *map(id, _nested(inner))}
        return stock(scope, model, inputs, custom_parsers=custom_parsers)

    return parse


def register() -> None:
    """Make skl2onnx convert this package's estimators."""
    for kind in CONVERTERS:
        update_registered_converter(
            kind,
            f"BCS{kind.__name__}",
            _calculate_shapes,
            _convert,
            parser=_parse,
            options={"zipmap": [True, False]},  # accepted, though the outputs are always tensors
        )
    for composite in _COMPOSITES:
        update_registered_parser(composite, _note_inner_steps(sklearn_parsers_map[composite]))
