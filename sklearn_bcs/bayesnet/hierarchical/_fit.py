"""A full fit of the default model: the population, each user's deviations, and their neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..._core import Array, Constraints, run_tasks, sort_within
from ..network._coding import Batch
from ..network._collaboration import fit_blend, hold_out
from ..network._imputation import fit_imputer
from ..network._inference import Network
from ..network._learning import (
    FEWEST_STATES,
    TUNING_ROWS,
    Population,
    Settings,
    Training,
    blank_models,
    choose_pool,
    find_neighbours,
    fit_coding,
    with_mixture,
    with_own_models,
)
from ..network._rows import Rows
from ..network._terms import Models, check_table
from ._hierarchy import Hierarchy, Prior
from ._local import INTERCEPT, Regression, Term, Variables, describe
from ._search import Scope, Search
from ._slopes import SlopePrior
from ._sums import Earlier
from ._tabulation import choose_views, tabulate

# A target with more classes is a large catalogue. Its users have counts, and no table each.
_MOST_SMALL_CATALOGUE = 64
# The network of a large catalogue has a state for each of the commonest classes, and one for all
# others. Its cost is rows × states; where users have times, history does most of the work.
_NETWORK_CELLS = 4_000_000
_TIMED_NETWORK_CELLS = 100_000
_MOST_STATES = 512
_SEARCH_ROWS = 60_000  # terms and prior variances are chosen on a sample of the users
_SEARCH_ROWS_A_USER = 1000  # at least; more where the users are few
_FIT_CELLS = 10_000_000  # rows × classes that the shared weights are then fitted on
_SHARED_CELLS = 30_000_000  # of the table
_PERSONAL_CELLS = 150_000_000
_SHARED_SWEEPS = 5
_POOL = 64  # users who can be neighbours
_SLOTS = 16  # models that one prediction mixes
_BLEND_ROWS_A_USER = 60


def has_history(training: Training) -> bool:
    """Whether history stands in for a user's own terms, which would have seen their later rows."""
    shape = training.targets.shape
    return training.layout.time >= 0 or (len(shape) == 1 and shape[0] > _MOST_SMALL_CATALOGUE)


def _most_states(training: Training) -> int:
    """How many classes of a single target may have a state of their own."""
    if not has_history(training):
        return _MOST_SMALL_CATALOGUE
    has_timed_users = training.layout.time >= 0 and training.layout.user >= 0
    cells = _TIMED_NETWORK_CELLS if has_timed_users else _NETWORK_CELLS
    return int(np.clip(cells // len(training.rows), FEWEST_STATES, _MOST_STATES))


def _at_most(batch: Batch, n_rows: int, is_personal: bool, rng: np.random.Generator) -> Batch:
    """A sample: of users if they have weights of their own, and else of rows."""
    if len(batch) <= n_rows:
        return batch
    if not is_personal and not batch.attributes.size:  # the classes then keep their popularity
        return batch.take(np.flatnonzero(rng.random(len(batch)) < n_rows / len(batch)))
    return batch.sample(n_rows, max(n_rows // len(batch.members), _SEARCH_ROWS_A_USER), rng)


def _shared_weights(model: Regression) -> dict[Term, Array]:
    return {term: effect.weights for term, effect in model.effects.items() if not term.personal}


def _fit_target(
    variables: Variables, searched: Batch, fitted: Batch, target: int, scope: Scope
) -> tuple[dict[Term, Array], list[Prior], SlopePrior]:
    """Choose a target's terms on some rows, then fit the shared weights on more.

    Return those weights, every term's prior with the shared ones first, and the slopes' prior.
    """
    slope_prior = SlopePrior.vague(searched.attributes.shape[1], len(searched.members) > 1)
    model = Regression(variables, searched, target, slope_prior)
    Search(model, scope).run()
    priors = [Prior(term, effect.variances) for term, effect in model.effects.items()]
    priors.sort(key=lambda prior: prior.term.personal)
    if len(searched) < len(fitted):
        model = _regress(
            variables, fitted, target, priors, model.slopes.prior, _shared_weights(model)
        )
    return _shared_weights(model), priors, model.slopes.prior


def _regress(
    variables: Variables,
    batch: Batch,
    target: int,
    priors: list[Prior],
    slope_prior: SlopePrior,
    starts: dict[Term, Array],
) -> Regression:
    """Fit the weights of terms that are already chosen, some of them from given `starts`."""
    model = Regression(variables, batch, target, slope_prior)
    for prior in priors:
        model.add(prior.term, prior.variances, starts.get(prior.term))
    model.sweep(_SHARED_SWEEPS)
    return model


def _scopes(
    variables: Variables,
    targets: list[int],
    known: Constraints,
    n_personal: int,
    habits: list[list[Term]],
) -> Iterator[Scope]:
    """What each target's search may use, where `n_personal` users will have terms of their own."""
    n_context = len(variables.n_states) - len(targets)
    width = len(targets) * int(np.cumprod(variables.n_states[targets]).sum())
    # A column that is required to follow a target cannot also be its parent.
    follows = known.after[:, n_context:].any(axis=1) & (np.arange(len(known.after)) < n_context)
    can_be_parent = ~follows & (variables.n_states > 0)
    for position, t in enumerate(targets):
        before = [*range(n_context), *targets[:position]]
        yield Scope(
            allowed=[v for v in before if known.allowed[t, v] and can_be_parent[v]],
            # A required edge from a target to a column is as well a dependence of p(t | x).
            required=[v for v in before if known.required[t, v] or known.required[v, t]],
            n_context=n_context,
            shared_rows=_SHARED_CELLS // width,
            personal_rows=_PERSONAL_CELLS // (width * (n_personal + 1)),
            is_personal=n_personal > 1,
            habits=habits[position],
        )


def fit_population(
    training: Training,
    settings: Settings,
    known: Constraints,
    n_expected: int,
    earlier: Earlier | None,
) -> tuple[Population, Sequence[list[Prior]]]:
    """The shared network, with room for `n_expected` users' own terms; and each target's priors."""
    rng = np.random.default_rng(training.seed)
    n_context = len(training.layout.sources)
    after = known.after[n_context:, n_context:]
    targets = (n_context + sort_within(np.arange(len(after)), after)).tolist()
    coding = fit_coding(training, settings, targets, _most_states(training))
    blocks = coding.n_classes
    batch = coding.batch(training.rows)
    variables = describe(coding.binning, coding.n_states, batch, training.rows.values)
    n_personal = 1 if has_history(training) or len(batch.members) == 1 else n_expected
    is_personal = n_personal > 1
    check_table(n_personal, np.cumprod(blocks).sum())
    habits: list[list[Term]] = [[]] * len(targets)
    if is_personal and earlier is not None:
        habits = earlier.habits(variables)
    elif not is_personal and len(batch.members) > 1 and batch.attributes.size:
        habits = [[Term(personal=True)]]

    searched = _at_most(batch, min(_SEARCH_ROWS, _FIT_CELLS // blocks.max()), is_personal, rng)
    fitted = _at_most(batch, _FIT_CELLS // blocks.max(), is_personal, rng)
    scopes = _scopes(variables, targets, known, n_personal, habits)
    tasks = [(variables, searched, fitted, *each) for each in zip(targets, scopes, strict=True)]
    results = run_tasks(_fit_target, tasks, settings.n_jobs)
    results = settings.progress(results, name="target", total=len(targets))
    weights, priors, slope_priors = zip(*results, strict=True)

    edges = known.required.copy()
    for t, chosen in zip(targets, priors, strict=True):
        parents = [v for prior in chosen for v in prior.term.variables]
        edges[t, parents] |= ~known.required[parents, t]
    personal = [[prior for prior in chosen if prior.term.personal] for chosen in priors]
    hierarchy = Hierarchy(variables, personal, slope_priors[0], np.packbits(edges), is_personal)
    views = choose_views(variables, n_context, [prior.term for each in priors for prior in each])
    shared = tabulate(variables, views, targets, list(weights), 1)
    network = Network(shared, views, variables.scores, targets, blocks, blocks)
    is_parent = np.asarray(edges[n_context:].any(axis=0))
    imputer = fit_imputer(coding.binning, is_parent, network, hierarchy.nobody(network), batch, rng)
    return Population(coding, network, hierarchy, None, imputer), priors


def fit_users(
    population: Population,
    training: Training,
    dropped: Rows,
    settings: Settings,
    earlier: Earlier | None,
) -> tuple[Population, Models]:
    """Each user's model, from the training rows, those that are not kept, and earlier sums."""
    coding = population.coding
    models = blank_models(population, training.n_users)
    if not population.learner.users_differ:
        return population, models
    if earlier is not None:
        assert isinstance(population.learner, Hierarchy)
        models = replace(models, sums=earlier.carried(coding, population.learner))
    batch = coding.batch(training.rows).named()
    models = with_own_models(population, models, batch, settings.n_jobs, dropped)
    if has_history(training):
        return population, models
    return _with_neighbours(population, models, batch, settings, training.seed)


def _with_neighbours(
    population: Population, models: Models, batch: Batch, settings: Settings, seed: int
) -> tuple[Population, Models]:
    """Choose who stands for an unknown user, and how much known users borrow, and from whom."""
    rng = np.random.default_rng(seed)
    network = population.network
    pool = choose_pool(batch, _POOL, settings, rng)
    candidates = np.append(np.int32(0), pool.models)
    models = with_mixture(network, models, candidates, batch, settings, rng)
    seen, held = hold_out(batch.sample_choices(2 * TUNING_ROWS, _BLEND_ROWS_A_USER, rng), rng)
    if not settings.collaborate or not len(held):
        return population, models
    from_seen = population.learner.fit_users(network, seen, models.sums[:0])
    blend = fit_blend(pool, _SLOTS, network, models, from_seen, seen, held)
    population = replace(population, collaboration=blend)
    return population, find_neighbours(population, models, batch, settings)


def _refit(
    population: Population, priors: Sequence[list[Prior]], batch: Batch, rng: np.random.Generator
) -> Network:
    """The network with shared weights that have seen only these rows."""
    network = population.network
    hierarchy = population.learner
    assert isinstance(hierarchy, Hierarchy)
    variables = hierarchy.variables
    batch = _at_most(batch, min(_SEARCH_ROWS, _FIT_CELLS // network.blocks.max()), False, rng)
    weights = []
    for target, chosen in zip(network.targets, priors, strict=True):
        # Newton's steps are short, so the intercepts start where they will about end.
        counts = np.bincount(batch.states[:, target] - 1, batch.weights, variables.n_states[target])
        logits = np.log(counts + 0.5, dtype=np.float32)[:, None]
        starts = {INTERCEPT: logits - logits.mean()}
        model = _regress(variables, batch, target, chosen, hierarchy.slope_prior, starts)
        weights.append(_shared_weights(model))
    return replace(network, shared=tabulate(variables, network.views, network.targets, weights, 1))


def predict_held_out(
    population: Population,
    priors: Sequence[list[Prior]],
    known: Batch,
    asked: Batch,
    rng: np.random.Generator,
) -> Array:
    """The probabilities of some rows' outcomes, with all weights fitted to other rows."""
    if len(known):
        population = replace(population, network=_refit(population, priors, known, rng))
    models = blank_models(population, int(asked.users.max()))
    if population.learner.users_differ:
        own = known.take(np.flatnonzero(np.isin(known.users, asked.users)))
        models = with_own_models(population, models, own, None)
    return population.network.predict(models, asked)
