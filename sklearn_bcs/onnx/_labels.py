"""Class labels in the types that every ONNX runtime has."""

import numpy as np

from .._core import Array


def portable(classes: Array) -> Array:
    """Text as objects, integers as int64, and floats as float64; booleans stay."""
    kind = classes.dtype.kind
    if kind in "iu" and classes.max() > np.iinfo(np.int64).max:
        raise ValueError(f"The label {classes.max()} does not fit in int64: use text labels.")
    return classes.astype(
        {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(kind, object)
    )
