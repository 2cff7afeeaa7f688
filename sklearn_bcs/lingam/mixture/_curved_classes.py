"""The likelihood of a split when each class may bend.

Straight classes can tile a curve, or stack up into a skewed, widening or stepped cloud, and gain
much likelihood by it. They are classes only if they still gain once such shapes are allowed.
"""

import numpy as np

from ..._core import Array
from .._equations import fit_equations
from ..preprocessing._sample import Sample
from ..search._discover import Graph, search
from ._classes import class_samples, top_up
from ._curves import Fit, Products, bounded, relative_sizes, standardized, term_cost
from ._em import Mixture, expectation, log_priors, n_coefficients
from ._problem import Problem
from ._scales import Scale, scales_of

_MOST_CAUSES = 24  # earlier columns that may bend an equation: the products grow as their square
_CLEAR_CURVE = 0.1  # the share of a variance that one product must explain to suggest an order
_ORDERS_TRIED = 2
_ALL_BUT_NOISE = 0.999  # the most that a product is taken to explain


def _graph_fit(scale: Scale, weights: Array, graph: Graph) -> Fit:
    """The fit of a model with the graph's order and at least its edges, whose cost it includes."""
    problem = scale.problem
    standard = standardized(problem.columns, weights)
    factors = bounded(problem.columns, weights)
    on_limit = problem.kinds.on_limit(problem.columns)
    has_limit = np.asarray(on_limit.any(axis=1))
    covariates = bounded(problem.design[problem.is_quantity][:_MOST_CAUSES], weights)
    closeness = np.abs((standard * weights) @ standard.T) / weights.sum() + graph.parents
    values = scale.log_jacobian.copy()
    cost = graph.parents.sum() * np.log(weights.sum()) / 2
    for place, i in enumerate(graph.order):
        earlier = graph.order[:place]
        earlier = earlier[np.argsort(-closeness[i, earlier], kind="stable")[:_MOST_CAUSES]]
        limits = bounded(on_limit[earlier[has_limit[earlier]]], weights)
        causes = np.vstack([factors[earlier], limits, covariates])
        straight = np.vstack([np.ones(problem.n_rows), standard[graph.parents[i]]])
        fit = scale.column_fit(i, straight, causes, weights)
        values += fit.values
        cost += fit.cost
    return Fit(values, cost)


def _explained_shares(problem: Problem, weights: Array, order: Array, residuals: Array) -> Array:
    """[residual, a, b]: the share of it, or of its size, that the product of a and b explains.

    Variables go by their place in `order`, and a last b stands for 1.
    """
    factors = bounded(problem.columns[order], weights)
    products = Products(factors, np.vstack([factors, np.ones(problem.n_rows)]), weights)
    sizes = np.array([relative_sizes(each, weights) for each in residuals])
    pairs = zip(standardized(residuals, weights), standardized(sizes, weights), strict=True)
    return np.array([np.maximum(*map(products.explained, pair)) for pair in pairs])


def _misplaced(problem: Problem, sample: Sample, order: Array) -> Array:
    """The variables that a product with a later one explains, the clearest first.

    The search for a straight graph cannot see that x causes x², so it may put x² first.
    """
    p = len(order)
    if p > _MOST_CAUSES:
        return order[:0]
    precision = np.linalg.inv(sample.correlation[np.ix_(order, order)] + 1e-9 * np.eye(p))
    explained = _explained_shares(problem, sample.weights, order, precision @ sample.z[order])
    later = (np.delete(explained[i, i + 1 :], i, axis=1) for i in range(p))
    shares = np.array([each.max(initial=0) for each in later])
    ranking = np.argsort(-shares)[:_ORDERS_TRIED]
    return np.asarray(order[ranking[shares[ranking] > _CLEAR_CURVE]])


def _class_fit(scale: Scale, sample: Sample, graph: Graph) -> Fit:
    """The best fit with the graph's order, or with a few variables moved to its end."""
    problem = scale.problem
    weights = sample.weights
    best = _graph_fit(scale, weights, graph)
    for i in _misplaced(problem, sample, graph.order):
        order = np.append(graph.order[graph.order != i], i)
        moved = search(sample, problem.known, start=order, refine=False, penalty=problem.penalty)
        fit = _graph_fit(scale, weights, moved)
        if fit.worth(weights) > best.worth(weights):
            best = fit
            graph = moved
    return best


def curved_worth(problem: Problem, mixture: Mixture) -> float:
    """The penalised log-likelihood when each class may bend, on the scale that suits it."""
    memberships = top_up(mixture.memberships, len(problem.columns))
    recorded, *others = scales_of(problem)
    pairs = zip(class_samples(recorded.problem, memberships), mixture.graphs, strict=True)
    fits = [_class_fit(recorded, sample, graph) for sample, graph in pairs]
    for scale in others:
        for k, sample in enumerate(class_samples(scale.problem, memberships)):
            fit = _class_fit(scale, sample, search(sample, problem.known, penalty=problem.penalty))
            if fit.worth(sample.weights) > fits[k].worth(sample.weights):
                fits[k] = fit
    joint = np.array([fit.values for fit in fits]) + log_priors(problem, memberships, None)[0]
    _, likelihoods = expectation(problem, joint, mixture.sizes.sum() / problem.n_rows)
    cost = sum(fit.cost for fit in fits) + n_coefficients(problem, len(fits))
    # The fits' costs count their own edges, in place of the straight graphs'.
    n_edges = [graph.parents.sum() for graph in mixture.graphs]
    cost += mixture.cost - n_edges @ np.log(memberships.sum(axis=1)) / 2
    return float(likelihoods.sum() - cost)


def curvature(problem: Problem, mixture: Mixture) -> float:
    """Roughly what curves would gain, in nats a row: that of one product in each equation."""
    recorded = next(scales_of(problem)).problem
    total = 0.0
    samples = class_samples(recorded, mixture.memberships)
    for sample, graph in zip(samples, mixture.graphs, strict=True):
        order = graph.order[:_MOST_CAUSES]
        disturbances = fit_equations(sample, graph.parents).disturbances[order]
        explained = _explained_shares(recorded, sample.weights, order, disturbances)
        for i in np.flatnonzero(~problem.kinds.two_valued[order[1:]]) + 1:
            share = min(explained[i, :i][:, [*range(i), -1]].max(), _ALL_BUT_NOISE)
            total += max(-sample.size * np.log1p(-share) / 2 - term_cost(int(i), sample.size), 0)
    return float(total / problem.n_rows)
