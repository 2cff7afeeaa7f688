"""Bayesian collaborative predictors."""

from ._classifier import CollaborativeBNClassifier
from ._predictor import neg_joint_log_loss

__all__ = ["CollaborativeBNClassifier", "neg_joint_log_loss"]
