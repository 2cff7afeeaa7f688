"""The self-organizing neural grove."""

from ._song import SONGClassifier

__all__ = ["SONGClassifier"]
