"""The paper's method: a network of tables for each user, from that user's rows alone."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from ..._core import Array, Constraints, kernel, saved_as
from ..network._coding import Batch
from ..network._inference import Network
from ..network._terms import Lookups, Models, Placement, check_table
from ._structure import draw_moves, learn_structure


@saved_as("bn_per_user")
@dataclass(frozen=True)
class PerUser:
    """What is needed to fit one more user.

    Attributes
    ----------
    n_states : ndarray
        Of the context variables, then of the targets.
    known : Constraints
    prior : float
        The BDeu prior's pseudo-counts.
    seed : int
    """

    n_states: Array
    known: Constraints
    prior: float
    seed: int

    growth: ClassVar[float] = 1.0  # of the rows, before the bins and the neighbours are renewed
    users_differ: ClassVar[bool] = True

    def nobody(self, network: Network) -> Models:
        """Model 0, which has no network of its own."""
        graphs = np.packbits(self.known.required)[None]
        return Models.of(np.zeros(1), Lookups.empty(1, network.width), graphs=graphs)

    def fit_users(self, network: Network, batch: Batch, sums: Array) -> Models:
        """Each user's structure, and the logarithms of the tables that hold a target.

        A structure search needs every row, so all are kept, and there are no sums.
        """
        sizes = self.n_states.tolist()
        n_context = len(sizes) - len(network.targets)
        draws = draw_moves(len(sizes), self.seed)
        graphs = []
        users = []
        placed = []
        length = 0
        for start, stop in pairwise(batch.bounds.tolist()):
            states = batch.states[start:stop]
            weights = batch.weights[start:stop]
            parents = learn_structure(states, weights, self.n_states, self.known, self.prior, draws)
            graphs.append(np.packbits(parents))
            terms: dict[tuple[int, ...], Placement] = {}
            for child, flags in enumerate(parents.tolist()):
                family = [v for v, flag in enumerate(flags) if flag] + [child]
                context = tuple(sorted(v for v in family if v < n_context))
                if len(context) == len(family):  # it cancels from p(t | x)
                    continue
                if context not in terms:
                    terms[context] = Placement.of(length, list(context), sizes)
                    length += terms[context].length
                placed.append((states, weights, np.array(family), terms[context]))
            users.append(list(terms.values()))
            check_table(length, network.width)
        table = np.zeros((length, network.width), np.float32)
        for states, weights, members, term in placed:
            logs = np.log(_conditional_table(states, weights, members, self.n_states, self.prior))
            rows = table[term.start : term.start + term.length]
            _add_logs(logs, members, self.n_states, n_context, rows)
        return Models.of(batch.members, Lookups.of(table, users), graphs=np.array(graphs))


def conditional_table(rows: Batch, family: list[int], n_states: Array, prior: float) -> Array:
    """p(child | parents), with an axis for each of `family`, the unknown state included.

    With a parent unknown it is the estimate without that parent, and with the child unknown, 1.
    """
    table = _conditional_table(rows.states, rows.weights, np.array(family), n_states, prior)
    return np.asarray(table.reshape(n_states[family] + 1))


@kernel
def _conditional_table(
    states: Array, weights: Array, family: Array, n_states: Array, prior: float
) -> Array:
    size = 1
    known_cells = 1.0
    for v in family:
        size *= n_states[v] + 1
        known_cells *= max(n_states[v], 1)
    table = np.empty(size)
    for cell in range(size):
        table[cell] = prior / known_cells
    stride = size
    for v in family:  # pseudo-counts go to the fully known cells
        stride //= n_states[v] + 1
        for first in range(0, size * (n_states[v] > 0), stride * (n_states[v] + 1)):
            for cell in range(first, first + stride):
                table[cell] = 0
    for r in range(len(states)):
        cell = 0
        for v in family:
            cell = cell * (n_states[v] + 1) + states[r, v]
        table[cell] += weights[r]
    stride = size
    for parent in range(len(family) - 1):  # a parent's unknown state sums over its others
        span = stride
        stride //= n_states[family[parent]] + 1
        for first in range(0, size, span):
            for offset in range(stride, span):
                table[first + offset % stride] += table[first + offset]
    for first in range(0, size, stride):
        total = 0.0
        for cell in range(first + 1, first + stride):
            total += table[cell]
        table[first] = 1
        for cell in range(first + 1, first + stride):
            table[cell] /= total
    return table


@kernel
def _add_logs(logs: Array, family: Array, n_states: Array, n_context: int, rows: Array) -> None:
    """Add a family's log-probabilities to `rows`: its context's states by the joint classes."""
    strides = np.zeros(len(n_states), np.int64)
    stride = len(logs)
    for v in family:
        stride //= n_states[v] + 1
        strides[v] = stride
    offsets = np.zeros(rows.shape[1], np.int64)
    for joint in range(len(offsets)):
        rest = joint
        for v in range(len(n_states) - 1, n_context - 1, -1):
            offsets[joint] += strides[v] * (rest % n_states[v] + 1)
            rest //= n_states[v]
    for row in range(len(rows)):
        first = 0
        rest = row
        for v in range(n_context - 1, -1, -1):
            if strides[v]:
                first += strides[v] * (rest % (n_states[v] + 1))
                rest //= n_states[v] + 1
        for joint in range(len(offsets)):
            rows[row, joint] += logs[first + offsets[joint]]
