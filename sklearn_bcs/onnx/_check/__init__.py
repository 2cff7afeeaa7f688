"""The comparison of a graph with Python, on the sample and on rows that are unlike it."""

from .answers import Answers, describe_columns
from .compare import check

__all__ = ["Answers", "check", "describe_columns"]
