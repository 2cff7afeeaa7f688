"""Linear non-Gaussian acyclic causal models, alone and in mixtures."""

from .._core.results import Table
from ._lingam import LiNGAM
from ._mixture import LatentClassLiNGAM
from .inference._bootstrap import bootstrap_graph
from .inference._diagnostics import check_assumptions
from .inference._effects import estimate_effect
from .inference._root_causes import find_root_causes

__all__ = [
    "LatentClassLiNGAM",
    "LiNGAM",
    "Table",
    "bootstrap_graph",
    "check_assumptions",
    "estimate_effect",
    "find_root_causes",
]
