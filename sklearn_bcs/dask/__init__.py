"""Fit and predict on Dask data frames and arrays that do not fit one machine.

It needs the `dask` extra. The work runs on the current `distributed.Client`, or without one on
Dask's threads.
"""

from ._fit import fit
from ._predict import predict

__all__ = ["fit", "predict"]
