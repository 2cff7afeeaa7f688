"""Values such as -999, or a survey's 97, 98 and 99, that may stand for "missing"."""

import numpy as np

from .._core import Array

_MOST_CODES = 5  # at one end of a column: a survey has one for each kind of gap
_LEAST_REPEATS = 3  # of the commonest code; fewer are a long tail's ties
_LEAST_GAP = 2.0  # interquartile ranges between a code and the nearest other value
_FEWEST_OTHERS = 8  # distinct values; a far one among fewer is just another level


def _lowest_high_code(ordered: Array) -> float:
    """Where a few repeated values begin that lie far above all others, or infinity."""
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    repeats = np.diff(starts, append=len(ordered))
    for n_codes in range(min(_MOST_CODES, len(starts) - _FEWEST_OTHERS), 0, -1):
        n_others = starts[-n_codes]
        spread = ordered[3 * n_others // 4] - ordered[n_others // 4]
        gap = ordered[n_others] - ordered[n_others - 1]
        if gap > _LEAST_GAP * spread > 0 and repeats[-n_codes:].max() >= _LEAST_REPEATS:
            return float(ordered[n_others])
    return np.inf


@np.errstate(over="ignore")
def suspected_codes(ordered: Array) -> tuple[float, float]:
    """The value up to which, and the one from which, a sorted column's cells look like codes.

    Each is infinite if that end has none. A control group's 0 looks the same, so this is only a
    suspicion: the caller must keep such cells, unless other columns show that they mean nothing.
    """
    return -_lowest_high_code(-ordered[::-1]), _lowest_high_code(ordered)
