"""onnxruntime, for trying a graph out."""

import onnx
import onnxruntime


def start_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A quiet session that starts quickly and keeps no memory between runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    content = model.SerializeToString()
    del model  # a large model that the caller does not keep is freed before it loads
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
