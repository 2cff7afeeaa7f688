"""Classes with a gap between them, which no curve or skew can explain."""

from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..._core import Array

_BINS = 6  # steps from one class's median to the other's
_DEPTH = 0.5  # a gap has at most this share of the rows at the thinner median
_LEAST_ERRORS = 2.5  # and is lower by this many standard errors


def _has_gap(columns: Array, first: Array, second: Array) -> bool:
    """Whether few rows lie between two classes, along Fisher's discriminant."""
    groups = columns[:, first], columns[:, second]
    pooled = sum(np.atleast_2d(np.cov(group)) for group in groups)
    shift = groups[1].mean(axis=1) - groups[0].mean(axis=1)
    direction = np.linalg.solve(pooled + 1e-12 * np.eye(len(columns)), shift)
    positions = [direction @ group for group in groups]
    low, high = map(np.median, positions)
    if high <= low:
        return False
    steps = ((np.concatenate(positions) - low) / (high - low) * _BINS).round()
    counts = np.bincount(steps[(steps >= 0) & (steps <= _BINS)].astype(int), minlength=_BINS + 1)
    peak = min(counts[0], counts[-1])
    valley = counts.min()
    return bool(valley <= _DEPTH * peak and peak - valley > _LEAST_ERRORS * np.sqrt(peak + valley))


def count_islands(columns: Array, memberships: Array) -> int:
    """How many groups of classes have gaps between them."""
    members = memberships > 0.5
    members = members[members.sum(axis=1) > len(columns)]
    touching = np.eye(len(members), dtype=bool)
    for a, b in combinations(range(len(members)), 2):
        touching[a, b] = not _has_gap(columns, members[a], members[b])
    return max(int(connected_components(touching, directed=False)[0]), 1)
