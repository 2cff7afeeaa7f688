"""onnxruntime, for trying a graph out."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime

from .._core import Array
from ._graph import STRING, GraphBuilder, Tensor, embed, little_endian

_LARGE_BYTES = 2**21  # of a constant


def start_session(model: bytes | Path) -> onnxruntime.InferenceSession:
    """A quiet session that starts quickly and keeps no memory between runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _declared(name: str, values: Array) -> Tensor:
    return Tensor(name, values.dtype, values.shape[1] if values.ndim > 1 else None)


def evaluate(
    g: GraphBuilder, known: dict[str, Array], wanted: Sequence[Tensor]
) -> dict[str, Array]:
    """The wanted tensors' values, worked out from those that are known, wherever they lie."""
    unknown = {tensor.name: tensor for tensor in wanted if tensor.name not in known}
    if unknown:
        given = {name: known[name] for name in g.needed(unknown, known) if name in known}
        known = known | _run(g, given, list(unknown.values()))
    return {tensor.name: known[tensor.name] for tensor in wanted}


def _run(g: GraphBuilder, given: dict[str, Array], outputs: list[Tensor]) -> dict[str, Array]:
    """Load the nodes between the given values and the outputs, and run them.

    Large constants go through temporary files, which the runtime maps into memory. Inside the
    model, each would be copied three times on the way.
    """
    with ExitStack() as cleanup:
        folders: list[Path] = []  # made only if one is needed

        def store(constant: onnx.TensorProto, array: Array) -> None:
            if array.nbytes < _LARGE_BYTES or array.dtype == STRING:
                return embed(constant, array)
            if not folders:
                folders.append(Path(cleanup.enter_context(TemporaryDirectory())))
            little_endian(array).tofile(folders[0] / constant.name)
            constant.data_location = onnx.TensorProto.EXTERNAL
            constant.external_data.add(key="location", value=constant.name)

        inputs = [_declared(name, values) for name, values in given.items()]
        content = g.model(inputs, outputs, store).SerializeToString()
        if folders:
            path = folders[0] / "model.onnx"
            path.write_bytes(content)
        names = [tensor.name for tensor in outputs]
        results = start_session(path if folders else content).run(names, given)
    # Copied, because a result may be a view of an input.
    return {name: result.copy() for name, result in zip(names, results, strict=True)}
