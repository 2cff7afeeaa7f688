"""p(t | x) under each user's network, and its mean over a user's neighbours.

The logits fall into blocks, one for each target in turn: for every combination of the earlier
targets, a softmax over this one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from ..._core import Array, kernel, saved_as
from ..._core.exp import LOG2_E, exp2_double
from ._coding import Batch
from ._terms import Lookups, Models

UNAVAILABLE_LOGIT = -1e4  # far enough down that its exponential is 0 beside any other
_PAIR_CELLS = 16_384  # logits worked on at once, so that they stay in the processor's cache


@saved_as("bn_views")
@dataclass(frozen=True)
class Views:
    """Numeric variables in a few levels, so that a term which needs no more has a small table.

    Terms take views as further variables, numbered on from the context's.

    Attributes
    ----------
    n_context : int
    variables, resolutions : list of int
    levels : ndarray of shape (n_views, n_states)
        The level of each of the variable's states.
    """

    n_context: int
    variables: list[int]
    resolutions: list[int]
    levels: Array

    @classmethod
    def none(cls, n_context: int) -> Self:
        """No views."""
        return cls(n_context, [], [], np.zeros((0, 1), np.int32))

    @cached_property
    def numbers(self) -> dict[tuple[int, int], int]:
        """Each view's number, by its variable and resolution."""
        parts = zip(self.variables, self.resolutions, strict=True)
        return {part: number for number, part in enumerate(parts, start=self.n_context)}

    @cached_property
    def offsets(self) -> Array:
        """Where each view's levels begin, in the flattened table."""
        return self.levels.shape[1] * np.arange(len(self.variables), dtype=np.int32)

    def appended(self, states: Array) -> Array:
        """The context's states, then the views' levels."""
        if not self.variables:
            return states
        levels = self.levels.take(states.take(self.variables, axis=1) + self.offsets)
        return np.concatenate([states[:, : self.n_context], levels], axis=1)


@saved_as("bn_network")
@dataclass(frozen=True)
class Network:
    """What all users' networks share.

    Attributes
    ----------
    shared : Lookups
        The population's terms, as one model.
    views : Views
    scores : ndarray of shape (n_variables, n_states)
        The value that a numeric variable has in each of its bins.
    targets : list of int
        The targets' variables, in the order of the blocks.
    n_classes : ndarray
        How many states each of those has.
    blocks : ndarray
        The size of each block's softmax: `n_classes`, or their product if there is one block.
    """

    shared: Lookups
    views: Views
    scores: Array
    targets: list[int]
    n_classes: Array
    blocks: Array

    @cached_property
    def n_outcomes(self) -> int:
        """How many combinations the targets' states have."""
        return prod(self.blocks.tolist())

    @property
    def width(self) -> int:
        """How many logits a row has."""
        return int(self.shared.table.shape[1])

    def shared_logits(self, batch: Batch) -> Array:
        """The sum of the shared terms, as (rows, logits)."""
        return self._shared_logits(batch, self.views.appended(batch.states))

    def _shared_logits(self, batch: Batch, states: Array) -> Array:
        logits = np.zeros((len(batch), self.width))
        owners = np.zeros(len(batch), np.int64)
        _add_terms(self.shared, self.scores, states, np.arange(len(batch)), owners, logits)
        if batch.unavailable.size:
            logits[batch.unavailable] = UNAVAILABLE_LOGIT
        return logits

    def predict(self, models: Models, batch: Batch) -> Array:
        """Σ_u w_s(u) p_u(t | x), as (rows, outcomes)."""
        result = np.zeros((len(batch), self.n_outcomes))
        room = len(batch) * models.weights.shape[1]
        rows = np.empty(room, np.int64)
        owners = np.empty(room, np.int64)
        shares = np.empty(room)
        n = _list_pairs(batch.users, models.neighbours, models.weights, rows, owners, shares)
        for some, joint in self._joint(models, batch, rows[:n], owners):
            _add_shares(joint, rows[some], shares[some], result)
        if batch.unavailable.size:
            result[batch.unavailable] = 0
        return result

    def likelihoods(self, models: Models, batch: Batch, candidates: Array) -> Array:
        """p_u(t | x) of each row's targets, as (rows, candidates). One row of those serves all."""
        codes = tuple(batch.states[:, self.targets].T - 1)
        outcomes = np.ravel_multi_index(codes, self.n_classes)
        owners = np.empty((len(batch), candidates.shape[1]), np.int64)
        owners[:] = candidates
        rows = np.repeat(np.arange(len(batch)), owners.shape[1])
        result = np.empty(owners.size)
        for some, joint in self._joint(models, batch, rows, owners.ravel()):
            n_pairs = joint.shape[1]
            result[some] = joint.take(outcomes.take(rows[some]) * n_pairs + np.arange(n_pairs))
        return np.maximum(result, 1e-300, out=result).reshape(owners.shape)

    def _joint(
        self, models: Models, batch: Batch, rows: Array, owners: Array
    ) -> Iterator[tuple[slice, Array]]:
        """p_u(t | x) as (outcomes, pairs), for a few pairs of a row and a model after another."""
        states = self.views.appended(batch.states)
        shared_logits = self._shared_logits(batch, states)
        step = _PAIR_CELLS // self.width + 1
        for start in range(0, len(rows), step):
            some = slice(start, min(start + step, len(rows)))
            logits = shared_logits.take(rows[some], axis=0)
            _add_terms(models.lookups, self.scores, states, rows[some], owners[some], logits)
            if batch.attributes.size:
                slopes = models.slopes[owners[some]]
                logits += np.einsum("pa,pak->pk", slopes, batch.attributes[rows[some]])
            work = np.empty((self.width + 2, len(logits)))
            _chain(logits, self.blocks, work[2:], work[0], work[1])
            yield some, work[-self.n_outcomes :]


@kernel(allocates=False)
def _list_pairs(
    users: Array, neighbours: Array, weights: Array, rows: Array, owners: Array, shares: Array
) -> int:
    """List each row with each of its user's neighbours, and return how many pairs there are."""
    n = 0
    for row in range(len(users)):
        first = n
        total = 0.0
        while n - first < weights.shape[1] and weights[users[row], n - first] > 0:
            rows[n] = row
            owners[n] = neighbours[users[row], n - first]
            shares[n] = weights[users[row], n - first]
            total += shares[n]
            n += 1
        for pair in range(first, n):  # as float32, the weights miss 1 slightly
            shares[pair] /= total
    return n


@kernel(reorder=True, allocates=False)
def _add_terms(
    lookups: Lookups, scores: Array, states: Array, rows: Array, owners: Array, logits: Array
) -> None:
    """Add to logits[i] the table rows that the terms of owners[i] pick for states[rows[i]]."""
    for i in range(len(logits)):
        r = np.uint64(rows[i])
        owner = np.uint64(owners[i])
        for t in range(lookups.starts.shape[1]):
            if lookups.lengths[owner, t]:
                row = np.uint64(lookups.starts[owner, t])
                for part in range(lookups.strides.shape[2]):
                    state = states[r, np.uint64(lookups.variables[owner, t, part])]
                    row += np.uint64(lookups.strides[owner, t, part] * state)
                scale = lookups.scaled_by[owner, t]
                factor = 1.0 if scale < 0 else scores[scale, states[r, scale]]
                for k in range(logits.shape[1]):
                    logits[i, k] += factor * lookups.table[row, k]


@kernel(reorder=True, allocates=False)
def _chain(logits: Array, blocks: Array, work: Array, top: Array, total: Array) -> None:
    """Put p(t | x) in the last rows of `work`, which is (logits, pairs).

    With the pairs on the last axis, the exponentials and sums vectorise whatever the classes.
    """
    n, width = logits.shape
    for k in range(width):
        for i in range(n):
            work[k, i] = LOG2_E * logits[i, k]
    first = 0
    n_groups = 1
    for size in blocks:
        earlier = first - n_groups  # where the previous block's probabilities are
        for group in range(n_groups):
            block = work[first : first + size]
            for i in range(n):
                top[i] = -np.inf
                total[i] = 0.0
            for k in range(size):
                for i in range(n):
                    top[i] = max(top[i], block[k, i])
            for k in range(size):
                for i in range(n):
                    block[k, i] = exp2_double(block[k, i] - top[i])
                    total[i] += block[k, i]
            for i in range(n):
                total[i] = (work[earlier + group, i] if earlier >= 0 else 1.0) / total[i]
            for k in range(size):
                for i in range(n):
                    block[k, i] *= total[i]
            first += size
        n_groups *= size


@kernel(allocates=False)
def _add_shares(joint: Array, rows: Array, shares: Array, result: Array) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for outcome in range(len(joint)):
            result[row, outcome] += shares[i] * joint[outcome, i]
