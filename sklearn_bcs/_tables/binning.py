"""Numbers as bins and categories as codes: the discrete states of a table's columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._core import Array, kernel, saved_as

_ABREAST = 32  # rows whose searches go step by step together, so that their reads overlap


def quantile_edges(numbers: Array, weights: Array | None, n_bins: int) -> Array:
    """Edges midway between observed values: a bin for each if they are few, else even weights."""
    is_known = ~np.isnan(numbers)
    totals: Array
    if weights is None:  # counting needs only a sort, which is several times quicker
        distinct, totals = np.unique(numbers[is_known], return_counts=True)
    else:
        distinct, positions = np.unique(numbers[is_known], return_inverse=True)
        totals = np.bincount(positions, weights[is_known])
    cuts = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > n_bins:
        below = np.cumsum(totals)
        goals = below[-1] * np.arange(1, n_bins) / n_bins
        cuts = np.unique(np.rint(np.interp(goals, below[:-1], cuts)).astype(int))
    return np.asarray(distinct[cuts] / 2 + distinct[cuts + 1] / 2 + 0.0)  # never -0


@saved_as("bn_binning")
@dataclass(frozen=True)
class Binning:
    """The states of each variable, from 1. State 0 is "unknown".

    Attributes
    ----------
    n_states : ndarray
        Without the unknown state.
    numeric : ndarray of bool
    edges : ndarray of shape (n_variables, a power of two less one)
        Filled up with infinity.
    missing_states : ndarray
        The state of a missing value: a categorical variable's last if it had any, else 0.
    """

    n_states: Array
    numeric: Array
    edges: Array
    missing_states: Array

    @classmethod
    def of_edges(cls, edges: list[Array]) -> Self:
        """Numeric variables with these edges."""
        most = max(map(len, edges), default=0)
        table = np.full((len(edges), 2 ** most.bit_length() - 1), np.inf)
        for row, given in zip(table, edges, strict=True):
            row[: len(given)] = np.add(given, 0.0)  # the search would take -0 to lie below 0
        n_states = np.array([len(given) + 1 for given in edges], np.int64)
        return cls(n_states, np.ones(len(edges), bool), table, np.zeros_like(n_states))

    def states(self, values: Array) -> Array:
        """The states, as (rows, variables). A value on an edge is in the bin below it."""
        states = np.zeros(values.shape, np.int32)
        find_states(values, self.n_states, self.numeric, self.edges, self.missing_states, states)
        return states


@kernel(allocates=False)
def find_states(
    values: Array, n_states: Array, numeric: Array, edges: Array, missing: Array, states: Array
) -> None:
    """Fill zeroed `states` for `Binning.states`, from that record's fields."""
    for start in range(0, len(values), _ABREAST):
        rows = range(start, min(start + _ABREAST, len(values)))
        for v in range(len(n_states)):
            n_left = n_states[v] * numeric[v]
            while n_left > 1:
                half = n_left >> 1
                for r in rows:
                    # Bisection by the sign bit, since a comparison would compile to a branch.
                    edge = edges[v, np.uint64(states[np.uint64(r), v] + half - 1)]
                    gap = np.float64(edge - values[np.uint64(r), v])
                    states[np.uint64(r), v] += half & (gap.view(np.int64) >> 63)
                n_left -= half
            for r in rows:
                value = values[r, v]
                if value != value:
                    states[r, v] = missing[v]
                elif numeric[v]:
                    states[r, v] += 1
                elif 1 <= value <= n_states[v] - (missing[v] > 0):
                    states[r, v] = np.int32(value)
