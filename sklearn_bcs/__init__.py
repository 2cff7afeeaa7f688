"""Bayesian, causal and self-organizing estimators for scikit-learn."""

from .lingam import LatentClassLiNGAM, LiNGAM
from .song import SONGClassifier

__version__ = "0.1.0"
