"""A small builder of ONNX graphs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from .._core import TIE_TOLERANCE, Array, check_limit

OPSET = 18
LOWEST_OPSET = 16
ML_OPSET = 3
MAX_BYTES = 2_000_000_000  # protobuf's limit, less room for the nodes
_IR_VERSION = 8  # the one that came with opset 18

FLOAT = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)
INT64 = np.dtype(np.int64)
STRING = np.dtype(object)
NO_ID = np.iinfo(np.int64).min  # a missing value in an int64 input; no user has this id
LAST_PLACES = 1e-12  # relative: what a few steps lose in float64, where differences cancel digits


class Tensor(NamedTuple):
    """A named value with a row for each sample.

    Attributes
    ----------
    name : str
    dtype : numpy.dtype
    width : int, or None
        The shape is (rows, width), or (rows,) without a width.
    origins : tuple of int
        For each column, which of the graph's input columns it carries. Empty if they are derived.
    missing : object
        For text: what Python's steps get where the graph gets "".
    is_time : bool
        Whether Python's steps get times where the graph gets seconds since 1970.
    alternatives : tuple of numpy.dtype
        For an input of the graph: the other types that a step may still ask for.
    spellings : dict, or None
        If Python's steps get objects where the graph gets numbers, such as booleans or times in
        text: the object for each number that is known.
    """

    name: str
    dtype: np.dtype
    width: int | None
    origins: tuple[int, ...] = ()
    missing: Any = np.nan
    is_time: bool = False
    alternatives: tuple[np.dtype, ...] = ()
    spellings: dict[float, Any] | None = None

    def info(self) -> onnx.ValueInfoProto:
        """Its declaration as an input or output."""
        shape: list[Any] = ["N"] if self.width is None else ["N", self.width]
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), shape)


def total_width(tensors: Iterable[Tensor]) -> int:
    """How many columns tensors have, side by side."""
    return sum(tensor.width or 1 for tensor in tensors)


def by_column(tensors: Iterable[Tensor]) -> list[Tensor]:
    """For each column of tensors that stand side by side, the tensor that holds it."""
    return [tensor for tensor in tensors for _ in range(tensor.width or 1)]


def real_type(tensors: Iterable[Tensor]) -> np.dtype:
    """The type in which scikit-learn computes on these columns."""
    return FLOAT if all(tensor.dtype == FLOAT for tensor in tensors) else DOUBLE


def element_type(dtype: Any) -> int:
    """ONNX's code for a NumPy type."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


Store = Callable[[onnx.TensorProto, Array], None]  # gives a declared constant its values


def little_endian(array: Array) -> Array:
    """An array in the byte order of ONNX files."""
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def embed(constant: onnx.TensorProto, array: Array) -> None:
    """Store a constant's values in the model itself."""
    if array.dtype == STRING:
        constant.string_data.extend(str(text).encode() for text in array.flat)
    else:
        constant.raw_data = little_endian(array).tobytes()


class Subgraph(NamedTuple):
    """The body of a Scan, Loop or If. It is written out only with the whole graph."""

    builder: GraphBuilder
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]

    def captured(self) -> set[str]:
        """The names that it takes from enclosing graphs."""
        needed = self.builder.needed(value.name for value in self.outputs)
        written = {name for node in self.builder.nodes for name in node.proto.output}
        return needed - written - set(self.builder.constants) - {v.name for v in self.inputs}


class Node(NamedTuple):
    """An operator, every name that it reads, and the attributes that are graphs."""

    proto: onnx.NodeProto
    reads: set[str]
    subgraphs: dict[str, Subgraph]


class GraphBuilder:
    """Nodes and constants. `g.Add(a, b)` adds a node, whose inputs are names or values.

    Constants stay arrays until `model` writes them, so a large one is copied once. What no output
    needs is left out.
    """

    def __init__(self, new_name: Callable[[], str], opset: int = OPSET) -> None:
        self.new_name = new_name
        self.opset = opset
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.categories: dict[int, list[Any]] = {}  # by origin: the values that steps look for
        self.functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self._copies: dict[tuple[str, int], tuple[str, int]] = {}  # a column, and its source
        self._n_bytes = [0]  # shared with the subgraphs' builders

    @classmethod
    def avoiding(cls, taken: Sequence[str]) -> GraphBuilder:
        """A builder whose own names are none of these."""
        prefix = "_"
        while any(name.startswith(prefix) for name in taken):
            prefix += "_"
        numbers = count()
        return cls(lambda: f"{prefix}{next(numbers)}")

    def constant(self, value: Any) -> str:
        """A constant. Python's numbers are int64 and float64."""
        array = np.asarray(value)
        self._n_bytes[0] += array.nbytes
        check_limit("bytes for an ONNX file", self._n_bytes[0], MAX_BYTES, "Fit a smaller model.")
        name = self.new_name()
        self.constants[name] = array.astype(object) if array.dtype.kind == "U" else array
        return name

    def node(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.multi_node(operator, 1, *inputs, domain=domain, **attributes)[0]

    def multi_node(
        self, operator: str, n_outputs: int, *inputs: Any, domain: str = "", **attributes: Any
    ) -> list[str]:
        """Add a node, and return the names of its outputs."""
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [self.new_name() for _ in range(n_outputs)]
        proto = helper.make_node(operator, given, outputs, self.new_name(), domain=domain)
        node = Node(proto, set(given), {})
        for name, value in attributes.items():
            if isinstance(value, Subgraph):
                node.subgraphs[name] = value
                node.reads.update(value.captured())
            else:
                proto.attribute.add().CopyFrom(helper.make_attribute(name, value))
        self.nodes.append(node)
        return outputs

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
        self.nodes[-1].proto.output[0] = name

    def amend(self, value: str, build: Callable[[str], str]) -> None:
        """Give every reader of a value `build(value)` in its place."""
        stop = 1 + next(k for k, node in enumerate(self.nodes) if value in node.proto.output)
        later = self.nodes[stop:]
        del self.nodes[stop:]
        self.nodes[-1].proto.output[0] = original = self.new_name()
        self.Identity(build(original))
        self.nodes[-1].proto.output[0] = value
        self.nodes += later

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
        if self.opset >= 18:  # where the axes became an input
            return self.node(operator, value, [1])
        return self.node(operator, value, axes=[1])

    def first_best(self, probabilities: str) -> str:
        """The index that `sklearn_bcs._core.first_best` gives."""
        threshold = self.Sub(self.reduce("ReduceMax", probabilities), TIE_TOLERANCE)
        return self.ArgMax(self.Min(probabilities, threshold), axis=1, keepdims=0)

    def top_k(self, matrix: str, k: int, largest: bool = True) -> list[str]:
        """Each row's k largest or smallest values, and where they are. The first wins a tie."""
        padded = self.Pad(matrix, [0, 0, 1, 0])  # onnxruntime 1.24 crashes on no rows
        results = self.multi_node("TopK", 2, padded, [k], axis=1, largest=int(largest))
        return [self.Slice(result, [0], [-1], [0]) for result in results]

    def matrix(self, tensors: Sequence[Tensor], dtype: Any = DOUBLE) -> str:
        """Tensors side by side, in one type."""
        parts = [self._as_type(tensor, dtype) for tensor in tensors]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=1)

    def _as_type(self, tensor: Tensor, dtype: Any) -> str:
        if tensor.dtype == dtype:
            return tensor.name
        value = self.cast(tensor.name, dtype)
        if tensor.dtype == INT64 and tensor.origins:
            return self.Where(self.Equal(tensor.name, NO_ID), np.array(np.nan, dtype), value)
        return value

    def select(self, tensors: Sequence[Tensor], columns: Iterable[int]) -> list[Tensor]:
        """Some of the columns of tensors that stand side by side, in as few tensors as may be."""
        places = _places(tensors)
        runs = groupby((places[j] for j in columns), key=lambda place: place[0].name)
        selected = []
        for _, run in runs:
            (tensor, *_), chosen = zip(*run, strict=True)
            if tensor.width == 1:
                selected += [tensor] * len(chosen)
            else:
                selected.append(self._columns_of(tensor, list(chosen)))
        return selected

    def pick(self, tensors: Sequence[Tensor], columns: Iterable[int] | None = None) -> list[Tensor]:
        """The same columns, or all, as one tensor each."""
        places = _places(tensors)
        chosen = places if columns is None else [places[j] for j in columns]
        return [self._columns_of(tensor, [k]) for tensor, k in chosen]

    def _columns_of(self, tensor: Tensor, columns: list[int]) -> Tensor:
        if columns == list(range(tensor.width or 1)):
            return tensor
        first = columns[0]
        if columns == list(range(first, first + len(columns))):
            name = self.Slice(tensor.name, [first], [first + len(columns)], [1])
        else:
            name = self.Gather(tensor.name, columns, axis=1)
        origins = tuple(tensor.origins[k] for k in columns) if tensor.origins else ()
        self.note_copy(name, [self._source(tensor, k) for k in columns])
        return tensor._replace(name=name, width=len(columns), origins=origins)

    def note_copy(self, name: str, sources: list[tuple[str, int]]) -> None:
        """Record that a value's columns repeat others, wherever those are not missing."""
        self._copies |= {(name, k): source for k, source in enumerate(sources)}

    def _source(self, tensor: Tensor, k: int) -> tuple[str, int]:
        return self._copies.get((tensor.name, k), (tensor.name, k))

    def sources(self, tensors: Sequence[Tensor]) -> list[tuple[str, int]]:
        """For each column, the value in which it was worked out, and its position there."""
        return [self._source(tensor, k) for tensor, k in _places(tensors)]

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

    def note_categories(self, column: Tensor, categories: list[Any]) -> None:
        """Record the values that a step knows in a column, for the file's description."""
        for origin in column.origins:
            self.categories.setdefault(origin, []).extend(categories)

    def subgraph(
        self, inputs: Sequence[Any], outputs: Sequence[Any], build: Callable[..., Sequence[str]]
    ) -> Subgraph:
        """The graph that `build(builder, *names)` makes; `inputs` and `outputs` are their types."""
        inner = GraphBuilder(self.new_name, self.opset)
        inner._n_bytes = self._n_bytes
        given = [self.new_name() for _ in inputs]
        results = build(inner, *given)
        return Subgraph(inner, _shapeless(given, inputs), _shapeless(results, outputs))

    def in_chunks(
        self, rows: Tensor, size: int, width: int, build: Callable[[GraphBuilder, str], str]
    ) -> str:
        """Apply `build` to `size` rows at a time, so that its memory does not grow with the batch.

        `build` returns float64 rows of `width`. It never sees an empty chunk; rows of zeros fill
        the last one.
        """
        n_rows = self.rows(rows.name)
        at_least_one = self.Max(n_rows, [1])
        n_chunks = self.Div(self.Add(at_least_one, [size - 1]), [size])
        chunk_size = self.Div(self.Add(at_least_one, self.Sub(n_chunks, [1])), n_chunks)
        padding = self.Mul(self.Sub(self.Mul(n_chunks, chunk_size), n_rows), [0, 0, 1, 0])
        shape = self.Concat(n_chunks, chunk_size, [rows.width], axis=0)
        chunks = self.Reshape(self.Pad(rows.name, padding), shape)
        body = self.subgraph([rows.dtype], [DOUBLE], lambda inner, chunk: [build(inner, chunk)])
        # After a step whose shape cannot be inferred, onnxruntime needs to be told this one.
        result_type = helper.make_tensor_type_proto(element_type(DOUBLE), [None, width])
        body.outputs[0].type.CopyFrom(result_type)
        results = self.Scan(chunks, body=body, num_scan_inputs=1)
        return self.Slice(self.Reshape(results, [-1, width]), [0], n_rows, [0])

    def needed(self, outputs: Iterable[str], given: Iterable[str] = ()) -> set[str]:
        """Every name on the way to the outputs from those that are given, or from the start."""
        names = set(outputs)
        stops = set(given)
        for node in reversed(self.nodes):
            if any(name in names and name not in stops for name in node.proto.output):
                names |= node.reads
        return names

    def write(
        self,
        graph: onnx.GraphProto,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        store: Store = embed,
    ) -> None:
        """Fill an empty graph with what leads from the inputs to the outputs."""
        given = {value.name for value in inputs}
        needed = self.needed((value.name for value in outputs), given) - given
        graph.name = self.new_name()
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        for node in self.nodes:
            if needed.isdisjoint(node.proto.output):
                continue
            proto = graph.node.add()
            proto.CopyFrom(node.proto)
            for name, subgraph in node.subgraphs.items():
                attribute = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH)
                subgraph.builder.write(attribute.g, subgraph.inputs, subgraph.outputs, store)
        for name, array in self.constants.items():
            if name in needed:
                dtype = element_type(array.dtype)
                store(graph.initializer.add(name=name, dims=array.shape, data_type=dtype), array)

    def model(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], store: Store = embed
    ) -> onnx.ModelProto:
        """What leads from the inputs to the outputs, as a model."""
        model = onnx.ModelProto(ir_version=_IR_VERSION)
        self.write(model.graph, [t.info() for t in inputs], [t.info() for t in outputs], store)
        model.graph.name = "sklearn_bcs"
        model.functions.extend(self.functions.values())
        versions = {node.domain: 1 for node in model.graph.node}
        versions |= {"": self.opset, "ai.onnx.ml": ML_OPSET}
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
        return model


def _places(tensors: Sequence[Tensor]) -> list[tuple[Tensor, int]]:
    return [(tensor, k) for tensor in tensors for k in range(tensor.width or 1)]


def _shapeless(names: Sequence[str], dtypes: Sequence[Any]) -> list[onnx.ValueInfoProto]:
    pairs = zip(names, dtypes, strict=True)
    return [helper.make_tensor_value_info(name, element_type(t), None) for name, t in pairs]
