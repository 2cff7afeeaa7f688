"""Linear non-Gaussian acyclic causal models, alone and in mixtures."""

from ._bootstrap import bootstrap_graph
from ._diagnostics import check_assumptions
from ._lingam import LiNGAM
from ._mixture import LatentClassLiNGAM
from ._table import Table

__all__ = ["LatentClassLiNGAM", "LiNGAM", "Table", "bootstrap_graph", "check_assumptions"]
