"""Moved to search/."""

from .search._equations import *  # noqa: F403
