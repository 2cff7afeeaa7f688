"""Export to ONNX. Importing this also registers the converters with skl2onnx."""

from ._description import make_inputs
from ._export import to_onnx
from ._skl2onnx import register

__all__ = ["make_inputs", "to_onnx"]

register()
