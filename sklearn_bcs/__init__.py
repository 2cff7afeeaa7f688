"""Bayesian, causal and self-organizing estimators for scikit-learn."""

from .bayesnet import CollaborativeBNClassifier
from .lingam import LatentClassLiNGAM, LiNGAM
from .song import SONGClassifier

__version__ = "0.2.0"

__all__ = ["CollaborativeBNClassifier", "LatentClassLiNGAM", "LiNGAM", "SONGClassifier"]
