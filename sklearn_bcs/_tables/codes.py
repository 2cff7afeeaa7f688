"""Values such as -999, or a survey's 97, 98 and 99, that may stand for "missing"."""

from itertools import pairwise

import numpy as np

from .._core import Array

_MOST_CODES = 5  # at one end of a column: a survey has one for each kind of gap
_LEAST_REPEATS = 3  # of the commonest code; fewer are a long tail's ties
_LEAST_GAP = 2.0  # interquartile ranges between a code and the nearest other value
_FEWEST_OTHERS = 8  # distinct values; a far one among fewer is just another level


def _lowest_high_code(ordered: Array) -> float:
    """Where a few repeated values begin that lie far above all others, or infinity."""
    steps = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    bounds = [*steps[_FEWEST_OTHERS - 1 :][-_MOST_CODES:].tolist(), len(ordered)]
    repeats = [stop - start for start, stop in pairwise(bounds)]
    for k, n_others in enumerate(bounds[:-1]):
        spread = ordered[3 * n_others // 4] - ordered[n_others // 4]
        gap = ordered[n_others] - ordered[n_others - 1]
        if gap > _LEAST_GAP * spread > 0 and max(repeats[k:]) >= _LEAST_REPEATS:
            return float(ordered[n_others])
    return np.inf


@np.errstate(over="ignore")
def suspected_codes(ordered: Array) -> tuple[float, float]:
    """The value up to which, and the one from which, a sorted column's cells look like codes.

    Each is infinite if that end has none. A control group's 0 looks the same, so this is only a
    suspicion: the caller must keep such cells, unless other columns show that they mean nothing.
    """
    return -_lowest_high_code(-ordered[::-1]), _lowest_high_code(ordered)
