"""Export to ONNX. Importing this also registers the converters with skl2onnx."""

from ._export import to_onnx
from ._register import register
from ._tables import make_inputs

__all__ = ["make_inputs", "to_onnx"]

register()
