"""Small operations on arrays that several estimators need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .jit import kernel

Array = NDArray[Any]

# Probabilities this close are a tie, which the lowest index wins, here and in ONNX alike.
TIE_TOLERANCE = 1e-6


@kernel
def first_best(probabilities: Array) -> Array:
    """Index of each row's largest probability; the lowest index in a near-tie."""
    found = np.zeros(len(probabilities), np.int64)
    for r in range(len(found)):
        best = 0.0
        for k in range(probabilities.shape[1]):
            best = max(best, probabilities[r, k])
        for k in range(probabilities.shape[1] - 1, -1, -1):
            found[r] = k if probabilities[r, k] >= best - TIE_TOLERANCE else found[r]
    return found


def ranges(starts: Array, counts: Array) -> Array:
    """start, start + 1, ... for each start, `count` numbers each, one run after another."""
    run_starts = np.cumsum(counts) - counts
    return np.asarray(np.repeat(starts - run_starts, counts) + np.arange(counts.sum()))
