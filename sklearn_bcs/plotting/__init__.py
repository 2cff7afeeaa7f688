"""Plots, as scikit-learn Display classes. They need the `plot` extra.

Each is made by its `from_estimator`, and has `ax_` and `figure_` once it is drawn.
"""

from ._causal import (
    AdjacencyMatrixDisplay,
    CausalGraphDisplay,
    ClassGraphsDisplay,
    RootCauseDisplay,
)
from ._stream import StreamDisplay
from ._users import NetworkDisplay, SimilarUsersDisplay

__all__ = [
    "AdjacencyMatrixDisplay",
    "CausalGraphDisplay",
    "ClassGraphsDisplay",
    "NetworkDisplay",
    "RootCauseDisplay",
    "SimilarUsersDisplay",
    "StreamDisplay",
]
