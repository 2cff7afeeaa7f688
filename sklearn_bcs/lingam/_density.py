"""Moved to search/."""

from .search._density import fit_densities, log_density

__all__ = ["fit_densities", "log_density"]
