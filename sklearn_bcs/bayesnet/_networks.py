"""The paper's method: a network of tables for each user, from that user's rows alone."""

from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Constraints, kernel
from ._model import Networks, check_table, make_term, stack_terms
from ._records import Batch
from ._structure import draw_moves, learn_structure


class Learner(NamedTuple):
    """What is needed to fit one more user."""

    n_states: Array  # of the context columns, then the targets
    n_context: int
    known: Constraints
    prior: float
    seed: int


@kernel
def conditional_table(states: Array, family: Array, n_states: Array, prior: float) -> Array:
    """p(child | parents) over the states of `family`, unknown included; the child is last.

    With a parent unknown it is the estimate without that parent, and with the child unknown, 1.
    """
    size, known_cells = 1, 1.0
    for j in family:
        size, known_cells = size * (n_states[j] + 1), known_cells * max(n_states[j], 1)
    table = np.full(size, prior / known_cells)
    stride = size
    for j in family:  # pseudo-counts go to the fully known cells
        stride //= n_states[j] + 1
        for first in range(0, size * (n_states[j] > 0), stride * (n_states[j] + 1)):
            for cell in range(first, first + stride):
                table[cell] = 0
    for r in range(len(states)):
        cell = 0
        for j in family:
            cell = cell * (n_states[j] + 1) + states[r, j]
        table[cell] += 1
    stride = size
    for j in family[:-1]:
        stride //= n_states[j] + 1
        for first in range(0, size, stride * (n_states[j] + 1)):
            for offset in range(stride, stride * (n_states[j] + 1)):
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
def _add_logs(table: Array, family: Array, n_states: Array, n_context: int, rows: Array) -> None:
    """Add a family's log-probabilities to `rows`: its context's states by the joint classes."""
    strides, stride = np.zeros(len(n_states), np.int64), len(table)
    for j in family:
        strides[j] = stride = stride // (n_states[j] + 1)
    offsets = np.zeros(rows.shape[1], np.int64)
    for joint in range(len(offsets)):
        rest = joint
        for j in range(len(n_states) - 1, n_context - 1, -1):
            offsets[joint] += strides[j] * (rest % n_states[j] + 1)
            rest //= n_states[j]
    logs = np.empty(len(table), np.float32)
    for cell in range(len(table)):
        logs[cell] = np.log(table[cell])
    for row in range(len(rows)):
        first, rest = 0, row
        for j in range(n_context - 1, -1, -1):
            if strides[j]:
                first = first + strides[j] * (rest % (n_states[j] + 1))
                rest = rest // (n_states[j] + 1)
        for joint in range(len(offsets)):
            rows[row, joint] += logs[first + offsets[joint]]


def fit_users(learner: Learner, batch: Batch) -> tuple[Networks, Array]:
    """The users' terms, and their edges as masks [effect, cause], packed into bits."""
    n_states, n_context = learner.n_states, learner.n_context
    sizes, width = n_states.tolist(), prod(n_states[n_context:].tolist())
    draws, graphs, users, length = draw_moves(len(sizes), learner.seed), [], [], 0
    placed: list[tuple[Any, ...]] = []
    for start, stop in pairwise(batch.bounds().tolist()):
        states = batch.states[start:stop]
        parents = learn_structure(states, n_states, learner.known, learner.prior, draws)
        graphs.append(np.packbits(parents))
        terms: dict[tuple[int, ...], list[int]] = {}
        for child, flags in enumerate(parents.tolist()):
            family = [j for j, flag in enumerate(flags) if flag] + [child]
            context = sorted(j for j in family if j < n_context)
            if len(context) < len(family):  # other families cancel from p(t | x)
                if (key := tuple(context)) not in terms:
                    terms[key] = make_term(length, context, [sizes[j] for j in context])
                    length += terms[key][1]
                placed.append((states, np.array(family), *terms[key][:2]))
        users.append(list(terms.values()))
        check_table(length, width)
    table = np.zeros((length, width), np.float32)
    for states, members, first, n_rows in placed:
        probabilities = conditional_table(states, members, n_states, learner.prior)
        _add_logs(probabilities, members, n_states, n_context, table[first : first + n_rows])
    return Networks(table, stack_terms(users)), np.array(graphs)
