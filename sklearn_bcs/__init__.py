"""Bayesian, causal and self-organizing estimators for scikit-learn."""

from .bayesnet import CollaborativeBNClassifier
from .lingam import LatentClassLiNGAM, LiNGAM
from .song import SONGClassifier

__version__ = "0.3.0"

__all__ = ["CollaborativeBNClassifier", "LatentClassLiNGAM", "LiNGAM", "SONGClassifier"]
