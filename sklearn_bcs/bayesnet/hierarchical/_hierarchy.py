"""The hierarchical method: one structure, and each user's local models near the population's."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..._core import Array, Constraints, run_tasks, saved_as, sort_within
from ..network._coding import Batch
from ..network._inference import Network
from ..network._learning import Progress
from ..network._terms import Lookups, Models
from ._local import INTERCEPT, Regression, Term, Variables
from ._search import Scope, Search
from ._slopes import SlopePrior
from ._softmax import natural_parameters, only
from ._tabulation import choose_views, tabulate

_SEARCH_ROWS = 60_000  # terms and prior variances are chosen on a sample of the users
_SEARCH_ROWS_A_USER = 1000  # at least; more where the users are few
_FIT_CELLS = 10_000_000  # rows × classes that the shared weights are then fitted on
_SHARED_CELLS = 30_000_000  # of the table
_PERSONAL_CELLS = 150_000_000
_SHARED_SWEEPS = 5
_USER_SWEEPS = 7

SLOPES = "slopes"


@saved_as("bn_prior")
@dataclass(frozen=True)
class Prior:
    """A personal term, and the variance of each class's weights."""

    term: Term
    variances: Array


@saved_as("bn_hierarchy")
@dataclass(frozen=True)
class Hierarchy:
    """What is needed to fit one more user.

    Attributes
    ----------
    variables : Variables
    priors : list of list of Prior
        For each target, in the network's order.
    slope_prior : SlopePrior
    graph : ndarray
        Every user's edges [effect, cause], as packed bits.
    predicts_by_terms : bool
        False if history stands in for the personal terms, which then only keep a user's loyalty
        to a class out of that user's slopes.
    """

    variables: Variables
    priors: list[list[Prior]]
    slope_prior: SlopePrior
    graph: Array
    predicts_by_terms: bool = True

    @property
    def growth(self) -> float:
        """The share by which the rows grow before the population is fitted again."""
        return 0.2 if self.users_differ else 0.02  # then only a full fit learns from a new row

    @property
    def users_differ(self) -> bool:
        """Whether users have any parameters of their own."""
        return any(self.priors) or self.slope_prior.varies

    def nobody(self, network: Network) -> Models:
        """Model 0, which has only the population's weights."""
        lookups = Lookups.empty(1, network.width)
        return Models.of(np.zeros(1), lookups, slopes=self.slope_prior.mean[None].copy())

    @cached_property
    def places(self) -> dict[Any, Array]:
        """Where a user's natural parameters are among their sums, after the weight of the rows.

        The keys are `SLOPES`, and each personal term with the position of its target. A term's
        places have the shape (classes, *levels of its parts, 2).
        """
        n_attributes = len(self.slope_prior.mean)
        shapes: dict[Any, tuple[int, ...]] = {SLOPES: (n_attributes, n_attributes + 1)}
        for block, priors in enumerate(self.priors):
            for prior in priors:
                levels = self.variables.shape(prior.term)
                shapes[block, prior.term] = (len(prior.variances), *levels, 2)
        starts = np.cumsum([1, *map(prod, shapes.values())])
        return {
            key: start + np.arange(prod(shape)).reshape(shape)
            for start, (key, shape) in zip(starts, shapes.items(), strict=False)
        }

    @property
    def n_sums(self) -> int:
        """How many sums a user has."""
        return 1 + sum(places.size for places in self.places.values())

    def fit_users(self, network: Network, batch: Batch, sums: Array) -> Models:
        """The users' own terms and slopes, given the population's."""
        has_sums = sums.any() or batch.is_dropped.any()
        if has_sums:  # with a first row for nobody, as in a regression
            sums = np.pad(sums, ((1, 0), (0, self.n_sums - sums.shape[1])))
            sums[1:, 0] += np.add.reduceat(batch.weights * batch.is_dropped, batch.bounds[:-1])
        shared_logits = network.shared_logits(batch)
        rows = np.arange(len(batch))
        groups = np.zeros(len(batch), int)  # the combination of the earlier targets
        start = 0
        effects = []
        for block, target in enumerate(network.targets):
            size = int(network.blocks[block])
            logits = shared_logits[rows, start + groups * size + np.arange(size)[:, None]]
            logits = logits.astype(np.float32, order="C")
            model = Regression(self.variables, batch, target, self.slope_prior, logits)
            self._fit_block(model, block, sums if has_sums else None)
            if batch.is_dropped.any():
                self._add_to_sums(model, block, batch.is_dropped, sums)
            effects.append({term: _named(e.weights, model) for term, e in model.effects.items()})
            groups = groups * size + model.fit.labels
            start += prod(network.blocks[: block + 1].tolist())
        n_users = len(batch.members)
        lookups = Lookups.empty(n_users, network.width)
        if self.predicts_by_terms:
            lookups = tabulate(self.variables, network.views, network.targets, effects, n_users)
        slopes = self.slope_prior.with_usual_signs(model.slopes.values[1:])
        models = Models.of(batch.members, lookups, slopes=slopes)
        return replace(models, sums=sums[1:]) if has_sums else models

    def _fit_block(self, model: Regression, block: int, sums: Array | None) -> None:
        """Fit the users' own weights for one target."""
        if sums is not None:
            model.slopes.earlier = sums[:, self.places[SLOPES]]
        for prior in self.priors[block]:
            earlier = None
            if sums is not None:
                by_class = sums[:, self.places[block, prior.term]].swapaxes(0, 1)
                earlier = by_class.reshape(len(by_class), -1, 2)
            model.add(prior.term, prior.variances, earlier=earlier)
        model.sweep(_USER_SWEEPS)

    def _add_to_sums(self, model: Regression, block: int, is_dropped: Array, sums: Array) -> None:
        """Let the sums stand for some rows from now on, by a Laplace approximation."""
        dropped = only(model.fit, is_dropped)
        sums[:, self.places[SLOPES]] = model.slopes.sums(dropped)
        for term, effect in model.effects.items():
            places = self.places[block, term]
            by_class = natural_parameters(dropped, effect.design, effect.weights)
            by_class = by_class.reshape(len(places), len(sums), *places.shape[1:])
            sums[:, places] += by_class.swapaxes(0, 1)

    def graph_of(self, models: Models, model: int) -> Array:
        """A model's edges, as packed bits."""
        return self.graph


def _named(weights: Array, model: Regression) -> Array:
    """A personal term's weights without those of nobody."""
    by_user = weights.reshape(len(weights), model.n_users, -1)
    return by_user[:, 1:].reshape(len(weights), -1)


@dataclass(frozen=True)
class _LocalModel:
    shared: dict[Term, Array]
    shared_priors: list[Prior]
    priors: list[Prior]
    slope_prior: SlopePrior


@dataclass(frozen=True)
class Structure:
    """The terms and priors that a search chose, whose weights can be fitted to other rows."""

    variables: Variables
    network: Network
    local_models: list[_LocalModel]

    def refit(self, batch: Batch, rng: np.random.Generator) -> Network:
        """The network with shared weights that have seen only these rows."""
        network = self.network
        batch = _at_most(batch, min(_SEARCH_ROWS, _FIT_CELLS // network.blocks.max()), False, rng)
        effects = []
        for target, local in zip(network.targets, self.local_models, strict=True):
            model = Regression(self.variables, batch, target, local.slope_prior)
            # Newton's steps are short, so the intercepts start where they will about end.
            counts = np.bincount(model.fit.labels, batch.weights, len(model.fit.logits))
            logits = np.log(counts + 0.5, dtype=np.float32)[:, None]
            starts = {INTERCEPT: logits - logits.mean()}
            for prior in (*local.shared_priors, *local.priors):
                model.add(prior.term, prior.variances, starts.get(prior.term))
            model.sweep(_SHARED_SWEEPS)
            effects.append({t: e.weights for t, e in model.effects.items() if not t.personal})
        return replace(
            network, shared=tabulate(self.variables, network.views, network.targets, effects, 1)
        )


def _fit_target(
    variables: Variables, searched: Batch, fitted: Batch, target: int, scope: Scope
) -> _LocalModel:
    """Choose a target's terms on some rows, then fit the shared weights on more."""
    slope_prior = SlopePrior.vague(searched.attributes.shape[1], len(searched.members) > 1)
    model = Regression(variables, searched, target, slope_prior)
    Search(model, scope).run()
    if len(searched) < len(fitted):
        chosen = model.effects
        model = Regression(variables, fitted, target, model.slopes.prior)
        for term in sorted(chosen, key=lambda term: term.personal):
            model.add(term, chosen[term].variances, None if term.personal else chosen[term].weights)
        model.sweep(_SHARED_SWEEPS)
    return _LocalModel(
        shared={term: e.weights for term, e in model.effects.items() if not term.personal},
        shared_priors=[Prior(t, e.variances) for t, e in model.effects.items() if not t.personal],
        priors=[Prior(term, e.variances) for term, e in model.effects.items() if term.personal],
        slope_prior=model.slopes.prior,
    )


def _at_most(batch: Batch, n_rows: int, is_personal: bool, rng: np.random.Generator) -> Batch:
    """A sample: of users if they have weights of their own, and else of rows."""
    if len(batch) <= n_rows:
        return batch
    if not is_personal and not batch.attributes.size:  # the classes then keep their popularity
        return batch.take(np.flatnonzero(rng.random(len(batch)) < n_rows / len(batch)))
    return batch.sample(n_rows, max(n_rows // len(batch.members), _SEARCH_ROWS_A_USER), rng)


def order_targets(known: Constraints, n_context: int) -> list[int]:
    """The targets' variables, in an order that the required edges allow."""
    after = known.after[n_context:, n_context:]
    return [n_context + k for k in sort_within(np.arange(len(after)), after).tolist()]


def fit_hierarchy(
    variables: Variables,
    targets: list[int],
    batch: Batch,
    known: Constraints,
    *,
    n_personal: int,
    habits: list[list[Term]],
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: Progress,
) -> tuple[Hierarchy, Structure]:
    """The population. `n_personal` users will have terms of their own, `habits` among them."""
    n_context = len(variables.n_states) - len(targets)
    blocks = variables.n_states[targets]
    width = len(targets) * int(np.cumprod(blocks).sum())
    searched = _at_most(batch, min(_SEARCH_ROWS, _FIT_CELLS // blocks.max()), n_personal > 1, rng)
    fitted = _at_most(batch, _FIT_CELLS // blocks.max(), n_personal > 1, rng)
    # A column that is required to follow a target cannot also be its parent.
    follows = known.after[:, n_context:].any(axis=1) & (np.arange(len(known.after)) < n_context)
    can_be_parent = ~follows & (variables.n_states > 0)
    scope = Scope(
        allowed=[],
        required=[],
        n_context=n_context,
        shared_rows=_SHARED_CELLS // width,
        personal_rows=_PERSONAL_CELLS // (width * (n_personal + 1)),
        is_personal=n_personal > 1,
        habits=[],
    )
    tasks = []
    for position, t in enumerate(targets):
        before = [*range(n_context), *targets[:position]]
        # A required edge from a target to a column is as well a dependence of p(t | x).
        required = [v for v in before if known.required[t, v] or known.required[v, t]]
        allowed = [v for v in before if known.allowed[t, v] and can_be_parent[v]]
        own_scope = replace(scope, allowed=allowed, required=required, habits=habits[position])
        tasks.append((variables, searched, fitted, t, own_scope))
    local_models = list(progress(run_tasks(_fit_target, tasks, n_jobs)))
    edges = known.required.copy()
    terms = []
    for t, local in zip(targets, local_models, strict=True):
        for term in (*local.shared, *(prior.term for prior in local.priors)):
            terms.append(term)
            edges[t, term.variables] |= ~known.required[term.variables, t]
    views = choose_views(variables, n_context, terms)
    priors = [local.priors for local in local_models]
    hierarchy = Hierarchy(
        variables, priors, local_models[0].slope_prior, np.packbits(edges), n_personal > 1
    )
    shared = tabulate(variables, views, targets, [local.shared for local in local_models], 1)
    network = Network(shared, views, variables.scores, targets, blocks, blocks)
    return hierarchy, Structure(variables, network, local_models)
