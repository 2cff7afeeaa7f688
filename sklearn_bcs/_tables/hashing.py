"""A number for each row that depends on its values alone, to find equal rows and to draw some."""

from collections.abc import Iterable

import numpy as np

from .._core import Array, kernel

# A table whose columns' values combine in under so many ways for each distinct row has equal rows
# by chance. In any other, equal rows are copies of one observation.
_COMBINATIONS_FOR_CHANCE = 1000


@kernel(allocates=False)
def _split_mix(values: Array, seed: int, hashes: Array) -> None:
    """SplitMix64 (Steele, Lea and Flood 2014): a round for each cell, and one to finish."""
    n_columns = values.shape[1]
    for r in range(len(values)):
        state = np.uint64(seed)
        for j in range(n_columns + 1):
            cell = values[r, j] + 0.0 if j < n_columns else 0.0  # adding zero makes -0 plain
            plain = np.float64(cell if cell == cell else np.inf)  # NaN has many bit patterns
            state += np.uint64(0x9E3779B97F4A7C15) + plain.view(np.uint64)
            state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            state ^= state >> np.uint64(27)
        hashes[r] = (state >> np.uint64(11)) * 2.0**-53


def hash_rows(values: Array, seed: int = 0) -> Array:
    """For each row of a matrix, a number from 0 up to 1 that is as good as random."""
    hashes = np.empty(len(values))
    with np.errstate(over="ignore"):  # which only uncompiled code reports
        _split_mix(np.require(values, np.float64, ["C", "W"]), seed, hashes)
    return hashes


def repeats_by_chance(columns: Iterable[Array]) -> bool:
    """Whether the distinct rows with these columns fill much of the space of their values."""
    entropy = 0.0
    for column in columns:
        shares = np.unique(column, return_counts=True)[1] / len(column)
        entropy -= float(shares @ np.log(shares))
        if entropy > np.log(_COMBINATIONS_FOR_CHANCE * len(column)):
            return False
    return True
