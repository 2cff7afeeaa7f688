"""The comparison of a graph with Python, on the sample and on rows that are unlike it."""

from .answers import Answers
from .compare import check
from .refusals import describe_columns

__all__ = ["Answers", "check", "describe_columns"]
