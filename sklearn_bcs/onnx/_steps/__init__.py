"""Pipelines, wrappers and other packages' steps.

skl2onnx joins the columns of a ColumnTransformer into one tensor, which rounds ids and turns
numbers into text, and some of its converters differ from scikit-learn on unusual rows. Here columns
stay apart in their own types, the common steps have converters of their own, and skl2onnx is
borrowed for the rest, one step at a time.
"""

from .walk import Part, Walk, chain, quietly
from .wrappers import WRAPPERS

__all__ = ["WRAPPERS", "Part", "Walk", "chain", "quietly"]
