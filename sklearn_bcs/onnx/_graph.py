"""A small builder of ONNX graphs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .._core import TIE_TOLERANCE, Array, check_limit

OPSET, LOWEST_OPSET, ML_OPSET = 18, 16, 3
MAX_BYTES = 2_000_000_000  # protobuf's limit, less room for the nodes
FLOAT, DOUBLE, INT64, STRING = (np.dtype(t) for t in (np.float32, np.float64, np.int64, object))
NO_ID = np.iinfo(np.int64).min  # a missing value in an int64 input; no user has this id


class Tensor(NamedTuple):
    """A named value with a row for each sample: (rows, width), or (rows,) without a width."""

    name: str
    dtype: np.dtype
    width: int | None
    origin: str = ""  # the graph input whose values it carries, if any
    gap: Any = np.nan  # for text: what Python's steps get where the graph gets ""

    def info(self) -> onnx.ValueInfoProto:
        """Its declaration as an input or output."""
        shape: list[Any] = ["N"] if self.width is None else ["N", self.width]
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), shape)


def element_type(dtype: Any) -> int:
    """ONNX's code for a NumPy type."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _fill(graph: onnx.GraphProto, nodes: Iterable[Any], constants: Iterable[Any]) -> None:
    for field, messages in ((graph.node, nodes), (graph.initializer, constants)):
        for message in messages:  # `extend` would serialise and parse each
            field.add().CopyFrom(message)


class GraphBuilder:
    """Nodes and constants. `graph.Add(a, b)` adds a node, whose inputs are names or values."""

    def __init__(self, names: Callable[[], str], opset: int = OPSET) -> None:
        self.new_name, self.opset = names, opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.integer_inputs: set[str] = set()  # inputs that must stay int64, because they are ids
        self.known_text: dict[str, list[str]] = {}  # by input: the values that some step looks for
        self.functions: dict[tuple[str, str], onnx.FunctionProto] = {}  # of stock steps
        self._bytes = [0]

    @classmethod
    def avoiding(cls, taken: Sequence[str]) -> "GraphBuilder":
        """A graph whose own names are none of these."""
        prefix = "_"
        while any(name.startswith(prefix) for name in taken):
            prefix += "_"
        numbers: Iterator[int] = count()
        return cls(lambda: f"{prefix}{next(numbers)}")

    def constant(self, value: Any) -> str:
        """A constant. Python's numbers are int64 and float64."""
        array = np.asarray(value)
        self._bytes[0] += array.nbytes
        check_limit("bytes for an ONNX file", self._bytes[0], MAX_BYTES, "Fit a smaller model.")
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, self.new_name()))
        return str(self.constants[-1].name)

    def node(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = self.new_name()
        self.nodes.append(
            helper.make_node(operator, given, [output], self.new_name(), domain=domain)
        )
        for name, value in attributes.items():
            self.nodes[-1].attribute.add().CopyFrom(helper.make_attribute(name, value))
        return output

    def __getattr__(self, operator: str) -> Callable[..., str]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return partial(self.node, operator)

    def cast(self, value: str, dtype: Any) -> str:
        """A value as another type."""
        return self.Cast(value, to=element_type(dtype))

    def publish(self, value: str, name: str, dtype: Any) -> None:
        """Give a value the name and the type that it has outside."""
        self.cast(value, dtype)
        self.nodes[-1].output[0] = name

    def rows(self, value: str) -> str:
        """The length of the first axis, as a vector of one."""
        return self.Shape(value, start=0, end=1)

    def filled(self, value: Any, like: str, width: int) -> str:
        """A matrix of one value, with as many rows as `like`."""
        return self.Expand(value, self.Concat(self.rows(like), [width], axis=0))

    def sum(self, value: str, axis: int, keep: bool = False) -> str:
        """The sum along an axis."""
        return self.ReduceSum(value, [axis], keepdims=int(keep))

    def reduce(self, operator: str, value: str) -> str:
        """A reduction along axis 1, which is kept."""
        if self.opset >= 18:
            return self.node(operator, value, [1])
        return self.node(operator, value, axes=[1])

    def first_best(self, probabilities: str) -> str:
        """The index that `sklearn_bcs._core.first_best` gives."""
        threshold = self.Sub(self.reduce("ReduceMax", probabilities), TIE_TOLERANCE)
        return self.ArgMax(self.Min(probabilities, threshold), axis=1, keepdims=0)

    def matrix(self, tensors: Sequence[Tensor], dtype: Any = DOUBLE) -> str:
        """Tensors side by side."""
        parts = [
            self.cast(t.name, dtype) if t.dtype != dtype or dtype == INT64 else t.name
            for t in tensors
        ]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=1)

    def pick(self, tensors: Sequence[Tensor], columns: Sequence[int]) -> list[Tensor]:
        """Some of the columns of tensors that stand side by side, one tensor each."""
        places = [(tensor, k) for tensor in tensors for k in range(tensor.width or 1)]
        return [
            tensor
            if tensor.width == 1
            else tensor._replace(name=self.Slice(tensor.name, [k], [k + 1], [1]), width=1)
            for tensor, k in (places[column] for column in columns)
        ]

    def look_up(self, value: str, keys: Array, codes: Array) -> str:
        """The code (int64 or float32) of each value among `keys` (text, int64 or float32), or 0."""
        if not len(keys):
            return self.Expand(np.zeros(1, codes.dtype), self.Shape(value))
        kinds = {"O": "string", "i": "int64", "f": "float"}
        table = {
            f"keys_{kinds[keys.dtype.kind]}s": keys.tolist(),
            f"values_{kinds[codes.dtype.kind]}s": codes.tolist(),
            f"default_{kinds[codes.dtype.kind]}": codes.dtype.type(0).item(),
        }
        return self.LabelEncoder(value, domain="ai.onnx.ml", **table)

    def look_up_text(self, column: Tensor, keys: list[str]) -> str:
        """Each value's position among `keys`, from 1; or 0."""
        self.known_text.setdefault(column.origin, []).extend(keys)
        return self.look_up(column.name, np.array(keys, dtype=object), 1 + np.arange(len(keys)))

    def subgraph(
        self, inputs: Sequence[Any], outputs: Sequence[Any], build: Callable[..., Sequence[str]]
    ) -> onnx.GraphProto:
        """The graph that `build(graph, *names)` makes; `inputs` and `outputs` are their types."""
        inner = GraphBuilder(self.new_name, self.opset)
        inner._bytes = self._bytes
        given = [self.new_name() for _ in inputs]
        results = build(inner, *given)
        sides = [
            [
                helper.make_tensor_value_info(n, element_type(t), None)
                for n, t in zip(*side, strict=True)
            ]
            for side in ((given, inputs), (results, outputs))
        ]
        graph = helper.make_graph([], self.new_name(), sides[0], sides[1])
        _fill(graph, inner.nodes, inner.constants)
        return graph

    def in_chunks(
        self, rows: Tensor, size: int, width: int, build: Callable[["GraphBuilder", str], str]
    ) -> str:
        """Apply `build` to `size` rows at a time, so that its memory does not grow with the batch.

        `build` returns float64 rows of `width`, and uses nothing of this graph. It never sees an
        empty chunk; rows of zeros fill the last one.
        """
        n = self.rows(rows.name)
        some = self.Max(n, [1])
        n_chunks = self.Div(self.Add(some, [size - 1]), [size])
        each = self.Div(self.Add(some, self.Sub(n_chunks, [1])), n_chunks)
        missing = self.Mul(self.Sub(self.Mul(n_chunks, each), n), [0, 0, 1, 0])
        chunks = self.Reshape(
            self.Pad(rows.name, missing), self.Concat(n_chunks, each, [rows.width], axis=0)
        )
        body = self.subgraph([rows.dtype], [DOUBLE], lambda inner, chunk: [build(inner, chunk)])
        # After a step whose shape cannot be inferred, onnxruntime needs to be told this one.
        shape = helper.make_tensor_type_proto(element_type(DOUBLE), [None, width])
        body.output[0].type.CopyFrom(shape)
        results = self.Scan(chunks, body=body, num_scan_inputs=1)
        return self.Slice(self.Reshape(results, [-1, width]), [0], n, [0])

    def model(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], nodes: slice = slice(None)
    ) -> onnx.ModelProto:
        """The graph, or a run of its nodes, as a model."""
        chosen = self.nodes[nodes]
        used = {name for node in chosen for name in node.input}
        versions = {domain: 1 for domain, _ in self.functions} | {
            "": self.opset,
            "ai.onnx.ml": ML_OPSET,
        }
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        model = helper.make_model(
            onnx.GraphProto(name="sklearn_bcs"), opset_imports=opsets, ir_version=8
        )
        model.functions.extend(self.functions.values())
        _fill(model.graph, chosen, (c for c in self.constants if c.name in used))
        model.graph.input.extend(tensor.info() for tensor in inputs)
        model.graph.output.extend(tensor.info() for tensor in outputs)
        return model
