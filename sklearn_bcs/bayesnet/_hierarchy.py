"""The hierarchical method: one structure, and each user's local models near the population's."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Constraints, run_tasks
from ._local import Regression, Rows, Term, Variables, group_states, search
from ._model import Model, Networks, check_table, make_term, shared_logits, stack_terms
from ._records import Batch
from ._schema import Bins

_SEARCH_ROWS = 60_000  # terms and prior variances are chosen on a sample of the users
_SHARED_CELLS = 30_000_000  # of the table
_PERSONAL_CELLS = 150_000_000
_USER_SWEEPS = 10


class Hierarchy(NamedTuple):
    """What is needed to fit one more user."""

    variables: Variables
    targets: list[int]  # their variables, in the network's order
    priors: list[list[tuple[Term, Array]]]  # for each: the personal terms and their variances


def describe(bins: Bins, n_states: Array, states: Array, values: Array) -> Variables:
    """The variables' levels and scores. A bin's score is its rows' mean, tamed and standardised."""
    numeric = np.concatenate([bins.numeric, np.zeros(len(n_states) - len(bins.numeric), bool)])
    counts = [np.bincount(states[:, j], minlength=size + 1) for j, size in enumerate(n_states)]
    scores = np.zeros((len(n_states), n_states[numeric].max(initial=0) + 1))
    for j in np.flatnonzero(numeric):
        known, size = states[:, j] > 0, n_states[j] + 1
        x = values[known, j] / max(np.abs(values[known, j]).max(), 1e-300)
        x -= np.median(x)
        x = np.arcsinh(x / max(2 * np.abs(x).mean(), 1e-300))
        x = (x - x.mean()) / max(x.std(), 1e-300)
        seen = np.flatnonzero(counts[j][1:]) + 1
        means = np.bincount(states[known, j], x, size)[seen] / counts[j][seen]
        scores[j, 1:size] = np.interp(np.arange(1, size), seen, means)
    levels = [group_states(c, ordered) for c, ordered in zip(counts, numeric, strict=True)]
    return Variables(n_states, numeric, counts, levels, scores)


def _typical(weights: Array, shares: Array) -> Array:
    """Huber's mean along the last axis: a probability saturates, so a far weight counts less."""
    centre = weights @ shares
    for _ in range(3):
        centre += (weights - centre[..., None]).clip(-1.5, 1.5) @ shares
    return np.asarray(centre)


def _by_state(variables: Variables, term: Term, weights: Array) -> Array:
    """A term's weights as (users or 1, *states of each part, classes)."""
    shape = [variables.levels[j][k][-1] + 1 for j, k in term.parts]
    weights = weights.T.reshape(-1, *shape, len(weights))
    for axis, (j, k) in enumerate(term.parts, start=1):
        weights, counts = weights.take(variables.levels[j][k], axis=axis), variables.counts[j]
        # A gap gets a typical row's weights. Only among numbers can it keep what gaps showed
        # in training: among categories it also stands for every value never seen.
        if counts[0] == 0 or not variables.numeric[j]:
            moved = np.moveaxis(weights, axis, -1)
            moved[..., 0] = _typical(moved, (counts / counts.sum()).astype(np.float32))
    return weights


def _tabulate(
    variables: Variables, targets: list[int], effects: list[dict[Term, Array]], n_users: int
) -> Networks:
    """Lay each target's weights out as table rows, one term for each set of context columns."""
    sizes = [int(variables.n_states[t]) for t in targets]
    ends, n_context = np.cumsum(np.cumprod(sizes)), len(variables.n_states) - len(targets)
    placed, terms, length = [], dict[tuple[Any, ...], list[int]](), 0
    for block, weights_of in enumerate(effects):
        for term, weights in weights_of.items():
            values = _by_state(variables, term, weights)
            if term.scaled_by >= 0 and not term.parts and not term.personal:
                # A shared slope is as well a look-up, and joins the column's other terms.
                line = variables.scores[term.scaled_by, : variables.n_states[term.scaled_by] + 1]
                values, term = values[:, None] * line[:, None], Term(((term.scaled_by, 0),))
            context = [j for j in term.columns[: len(term.parts)] if j < n_context]
            earlier = [targets.index(j) for j, _ in term.parts[len(context) :]]
            key = (term.scaled_by, *context)
            if key not in terms:
                terms[key] = make_term(
                    length, context, variables.n_states[context].tolist(), term.scaled_by
                )
                length += terms[key][1]
            values = values.reshape(n_users, terms[key][1], *values.shape[1 + len(context) :])
            for axis in range(2, 2 + len(earlier)):  # a target is never unknown
                values = np.delete(values, 0, axis)
            values = values.transpose(0, 1, *(2 + np.argsort(earlier)), -1)
            spread = [
                size if k in earlier or k == block else 1
                for k, size in enumerate(sizes[: block + 1])
            ]
            placed.append((terms[key][0], block, values.reshape(*values.shape[:2], *spread)))
    check_table(n_users * length, ends[-1])
    table = np.zeros((n_users, length, ends[-1]), np.float32)
    for start, block, values in placed:
        part = table[
            :, start : start + values.shape[1], ends[block] - prod(sizes[: block + 1]) : ends[block]
        ]
        part += np.broadcast_to(values, (*values.shape[:2], *sizes[: block + 1])).reshape(
            part.shape
        )
    stacked = np.repeat(stack_terms([list(terms.values())]), n_users, axis=0)
    stacked[..., 0] += (length * np.arange(n_users, dtype=np.int32))[:, None]
    return Networks(table.reshape(-1, ends[-1]), stacked)


def _regression(
    variables: Variables, batch: Batch, target: int, logits: Array | None = None
) -> Regression:
    """An empty regression, with the batch's users numbered from 1."""
    users = np.cumsum(np.diff(batch.users, prepend=0) > 0)
    if logits is None:
        logits = np.zeros((variables.n_states[target], len(users)), np.float32)
    return Regression(Rows(variables, batch.states, users), batch.states[:, target] - 1, logits)


def _fit_target(
    variables: Variables, batch: Batch, sample: Array, target: int, *choices: Any
) -> tuple[dict[Term, Array], list[tuple[Term, Array]]]:
    """A target's shared weights, and the priors of its personal terms."""
    model = _regression(variables, batch.take(sample), target)
    search(model, *choices)
    if len(sample) < len(batch.users):
        chosen, model = model.effects, _regression(variables, batch, target)
        for term in sorted(chosen, key=lambda term: term.personal):
            model.add(term, chosen[term].variances, None if term.personal else chosen[term].weights)
        model.sweep(5)
    shared = {term: e.weights for term, e in model.effects.items() if not term.personal}
    return shared, [(term, e.variances) for term, e in model.effects.items() if term.personal]


def fit_population(
    variables: Variables,
    targets: list[int],
    batch: Batch,
    known: Constraints,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: Callable[[Iterable[Any]], Iterable[Any]],
) -> tuple[Hierarchy, Networks, Array]:
    """The hierarchy, the shared terms, and the network's edges as [effect, cause]."""
    n_context, n_users = len(variables.n_states) - len(targets), int(batch.users[-1]) + 1
    width = len(targets) * int(np.cumprod(variables.n_states[targets]).sum())
    room = _SHARED_CELLS // width, _PERSONAL_CELLS // (width * n_users)
    sample = np.arange(len(batch.users))
    if len(sample) > _SEARCH_ROWS:
        sample = batch.sample(_SEARCH_ROWS, max(_SEARCH_ROWS // (n_users - 1), 1000), rng)
    tasks = []
    for position, t in enumerate(targets):
        before = [*range(n_context), *targets[:position]]
        # A required edge from a target to a column is as well a dependence of p(t | x).
        required = [j for j in before if known.required[t, j] or known.required[j, t]]
        allowed = [j for j in before if known.allowed[t, j] and variables.n_states[j] > 0]
        tasks.append((variables, batch, sample, t, allowed, required, n_context, room))
    shared, priors = [], []
    for weights, personal in progress(run_tasks(_fit_target, tasks, n_jobs)):
        # Dask hands named tuples back as plain ones.
        shared.append({Term(*term): values for term, values in weights.items()})
        priors.append([(Term(*term), variances) for term, variances in personal])
    edges = known.required.copy()
    for t, weights, personal in zip(targets, shared, priors, strict=True):
        for term in (*weights, *dict(personal)):
            edges[t, term.columns] |= ~known.required[term.columns, t]
    return (
        Hierarchy(variables, targets, priors),
        _tabulate(variables, targets, shared, 1),
        edges,
    )


def fit_users(hierarchy: Hierarchy, population: Model, batch: Batch) -> Networks:
    """The users' own terms, given the population's."""
    variables, n = hierarchy.variables, len(batch.users)
    base, group, start, groups = shared_logits(population, batch.states), np.zeros(n, int), 0, 1
    effects = []
    for target, priors in zip(hierarchy.targets, hierarchy.priors, strict=True):
        size, labels = int(variables.n_states[target]), batch.states[:, target] - 1
        logits = base[np.arange(n), start + group * size + np.arange(size)[:, None]]
        model = _regression(variables, batch, target, logits.astype(np.float32, order="C"))
        for term, variances in priors:
            model.add(term, variances)
        model.sweep(_USER_SWEEPS)
        # User 0 has no rows here.
        effects.append(
            {
                t: e.weights.reshape(size, model.rows.n_users, -1)[:, 1:].reshape(size, -1)
                for t, e in model.effects.items()
            }
        )
        group, start, groups = group * size + labels, start + groups * size, groups * size
    return _tabulate(variables, hierarchy.targets, effects, len(batch.bounds()) - 1)
