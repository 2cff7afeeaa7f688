"""Fitting a whole model, and refreshing some of its users."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Constraints, check_limit, run_tasks, sort_within
from . import _hierarchy, _networks
from ._collaboration import (
    Lending,
    fit_blend,
    heaviest,
    hold_out,
    population_mixture,
    posterior_over_users,
)
from ._hierarchy import Hierarchy
from ._model import PARTS, Model, Networks, check_table, install
from ._networks import Learner
from ._records import Batch

MAX_ROW_CLASSES = 300_000_000
_EXACT_USERS = 256  # up to here the paper's posterior is over every user
_POOL, _SLOTS = 64, 16  # hierarchical: users who lend, and models that a prediction mixes
_PAPER_SLOTS = 32
_BATCH_ROWS, _BATCH_CELLS = 20_000, 2**24
_TUNING_ROWS = 3000

Progress = Callable[[Iterable[Any]], Iterable[Any]]


class Options(NamedTuple):
    """The estimator's settings, resolved."""

    collaborate: bool
    seed: int
    n_jobs: int | None
    prior_of: Callable[[Array], Array]  # users' prior weights


class Fitted(NamedTuple):
    """The model, and what is needed to update it."""

    model: Model
    lending: Lending
    method: Hierarchy | Learner
    graphs: Array  # edges [effect, cause] packed into bits: one row for all users, or one each


def _population_only(shared: Networks, scores: Array, blocks: list[int], n_slots: int) -> Model:
    table = np.vstack([np.zeros((1, shared.table.shape[1]), np.float32), shared.table])
    terms = shared.terms[0] + (np.arange(shared.terms.shape[2]) == 0).astype(np.int32)
    lending = np.zeros((1, n_slots), np.int32), np.eye(1, n_slots, dtype=np.float32)
    personal = np.zeros((1, 0, PARTS), np.int32)
    return Model(table, np.array([len(table)]), terms, personal, scores, np.array(blocks), *lending)


def _parts(batch: Batch, model: Model) -> list[Batch]:
    """The batch in pieces, without the rows of nobody."""
    named = batch.take(slice(np.searchsorted(batch.users, 1), None))
    return list(named.split(min(_BATCH_ROWS, _BATCH_CELLS // model.table.shape[1] + 1)))


def _fit_users(
    method: Hierarchy | Learner, population: Model, batch: Batch
) -> tuple[Networks, Array]:
    if isinstance(method, Learner):
        return _networks.fit_users(method, batch)
    return _hierarchy.fit_users(method, population, batch), np.empty(0)


def _joined(pieces: list[Networks]) -> Networks:
    starts = np.cumsum([0] + [len(piece.table) for piece in pieces])
    counts, depth, fields = zip(*(piece.terms.shape for piece in pieces), strict=True)
    terms = np.zeros((sum(counts), max(depth), max(fields)), np.int32)
    for piece, start, stop in zip(pieces, starts, np.cumsum(counts), strict=False):
        place = terms[
            stop - len(piece.terms) : stop, : piece.terms.shape[1], : piece.terms.shape[2]
        ]
        place[:] = piece.terms
        place[..., 0] += start
    return Networks(np.concatenate([piece.table for piece in pieces]), terms)


def _install_users(
    fitted: Fitted,
    parts: list[Batch],
    n_jobs: int | None,
    progress: Progress = iter,
    headroom: float = 0.0,
) -> tuple[Model, Array, Array]:
    """The model with these users fitted; the users; and their graphs, if each has its own."""
    users = np.concatenate([part.users[part.bounds()[:-1]] for part in parts])
    tasks = [(fitted.method, fitted.model, part) for part in parts]
    pieces, extras, n_rows, n_done = [], [], 0, 0
    for piece, extra in progress(run_tasks(_fit_users, tasks, n_jobs)):
        pieces.append(piece)
        extras.append(extra)
        n_rows, n_done = n_rows + len(piece.table), n_done + len(piece.terms)
        check_table(n_rows, piece.table.shape[1], share=n_done / len(users))
    networks = _joined(pieces)
    del pieces, piece
    return install(fitted.model, users, networks, headroom), users, np.concatenate(extras)


def _lend(model: Model, lending: Lending, parts: list[Batch], options: Options) -> None:
    """Set the lenders and weights of these users, in place."""
    users = [part.users[part.bounds()[:-1]] for part in parts]
    if options.collaborate:
        tasks = [
            (model, lending, part, options.prior_of(u))
            for part, u in zip(parts, users, strict=True)
        ]
        results = run_tasks(posterior_over_users, tasks, options.n_jobs)
    else:
        results = (
            heaviest(u[:, None], np.ones((len(u), 1)), model.lenders.shape[1]) for u in users
        )
    for some, (lenders, weights) in zip(users, list(results), strict=True):
        model.lenders[some], model.weights[some] = lenders, weights


def _choose_pool(
    batch: Batch, size: int, options: Options, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The users who lend, and their prior weights: those with most rows times prior."""
    counts = np.bincount(batch.users)[1:]
    prior = options.prior_of(np.arange(1, len(counts) + 1))
    if not prior.any():
        raise ValueError("user_prior gives no weight to any user in X.")
    ranking = np.lexsort((rng.random(len(counts)), -counts * prior))
    pool = np.sort(ranking[: min(size, np.count_nonzero(prior))])
    return pool.astype(np.int32) + 1, prior[pool]


def _set_population(model: Model, lending: Lending, sample: Batch, options: Options) -> None:
    row_weights = np.where(sample.users > 0, options.prior_of(np.maximum(sample.users, 1)), 0)
    row_weights = row_weights if row_weights.any() else np.ones(len(row_weights))
    model.lenders[:1], model.weights[:1] = population_mixture(model, lending, sample, row_weights)


def fit_per_user(learner: Learner, batch: Batch, options: Options, progress: Progress) -> Fitted:
    """The paper's model."""
    rng = np.random.default_rng(options.seed)
    n_users = int(batch.users[-1])
    sizes = learner.n_states
    targets = list(range(learner.n_context, len(sizes)))
    width = prod(sizes[targets].tolist())
    check_table(n_users, width + len(sizes) ** 2 // 32)
    for parents, size in zip(learner.known.required, sizes, strict=True):
        check_table(np.prod(sizes[parents] + 1.0) * parents.any(), size + 1)
    lending = Lending(
        *_choose_pool(batch, _EXACT_USERS, options, rng), targets, sizes[targets].tolist()
    )
    n_slots = len(lending.pool) + 1 if n_users <= _EXACT_USERS else _PAPER_SLOTS
    nothing = Networks(np.zeros((0, width), np.float32), np.zeros((1, 0, PARTS), np.int32))
    empty = _population_only(nothing, np.zeros((len(sizes), 1)), [width], n_slots)
    parts = _parts(batch, empty)
    model, _, graphs = _install_users(
        Fitted(empty, lending, learner, np.empty(0)), parts, options.n_jobs, progress
    )
    _lend(model, lending, parts, options._replace(collaborate=options.collaborate and n_users > 1))
    if n_users <= _EXACT_USERS:  # the posterior of a user without rows is the prior
        prior = lending.pool_prior[None] / lending.pool_prior.sum()
        model.lenders[:1], model.weights[:1] = heaviest(lending.pool[None], prior, n_slots)
    else:
        _set_population(model, lending, batch.take(batch.sample(_TUNING_ROWS, 5, rng)), options)
    return Fitted(model, lending, learner, graphs)


def fit_hierarchical(
    variables: _hierarchy.Variables,
    n_context: int,
    known: Constraints,
    batch: Batch,
    options: Options,
    progress: Progress,
) -> Fitted:
    """The default model."""
    rng = np.random.default_rng(options.seed)
    n_users = int(batch.users[-1])
    sizes = variables.n_states
    among_targets = known.after[n_context:, n_context:]
    targets = (n_context + sort_within(np.arange(len(among_targets)), among_targets)).tolist()
    # A column that is required to follow a target cannot also be its parent.
    follows = known.after[:, n_context:].any(axis=1) & (np.arange(len(sizes)) < n_context)
    known = known._replace(allowed=known.allowed & ~follows)
    check_table(n_users, np.cumprod(sizes[targets]).sum())
    cells = len(batch.users) * sizes[targets].max()
    check_limit("rows × classes", cells, MAX_ROW_CLASSES, "Merge rare classes.")
    lending = Lending(
        *_choose_pool(batch, _POOL, options, rng), targets, sizes[targets].tolist(), half=1.0
    )
    method, shared, edges = _hierarchy.fit_population(
        variables, targets, batch, known, rng, options.n_jobs, progress
    )
    empty = _population_only(
        shared, variables.scores, lending.n_classes, _SLOTS if any(method.priors) else 1
    )
    fitted, parts = Fitted(empty, lending, method, np.packbits(edges)[None]), _parts(batch, empty)
    model = _install_users(fitted, parts, options.n_jobs)[0]
    if any(method.priors):
        named = batch.take(slice(np.searchsorted(batch.users, 1), None))
        _set_population(
            model, lending, named.take(named.sample(_TUNING_ROWS // 2, 20, rng)), options
        )
        seen, held = hold_out(named.take(named.sample(2 * _TUNING_ROWS, 60, rng)), rng)
        if options.collaborate and len(held.users):
            lending = fit_blend(model, lending, _install_users(fitted, [seen], 1)[0], seen, held)
    _lend(model, lending, parts, options)
    return fitted._replace(model=model, lending=lending)


def refresh_users(fitted: Fitted, batch: Batch, options: Options) -> Fitted:
    """Fit a batch's users again from all their rows. Everything else stays as it is."""
    parts, graphs = _parts(batch, fitted.model), fitted.graphs
    model, users, extras = _install_users(fitted, parts, options.n_jobs, headroom=0.5)
    if isinstance(fitted.method, Learner):
        if users[-1] > len(graphs) or not graphs.flags.owndata:
            graphs = np.pad(graphs, ((0, max(len(model.personal) - len(graphs), 0)), (0, 0)))
        graphs[users - 1] = extras
    _lend(model, fitted.lending, parts, options)
    return fitted._replace(model=model, graphs=graphs)
