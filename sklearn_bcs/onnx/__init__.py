"""Export to ONNX. Importing this also registers the converters with skl2onnx."""

import warnings

with warnings.catch_warnings():  # about one of its own imports, which is nothing to our users
    warnings.filterwarnings("ignore", ".*enable_iterative_imputer")
    import skl2onnx  # noqa: F401

from ._description import make_inputs
from ._export import to_onnx
from ._skl2onnx import register

__all__ = ["make_inputs", "to_onnx"]

register()
