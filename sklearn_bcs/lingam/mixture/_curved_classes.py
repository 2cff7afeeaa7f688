"""The likelihood of a split when each class may bend.

Straight classes can tile a curve, or stack up into a skewed or widening cloud, and gain much
likelihood by it. They are classes only if they still gain once such shapes are allowed.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array, sort_within
from .._sample import Sample
from ..search._discover import Graph, search
from ._classes import class_samples, top_up
from ._curves import Fit, Products, bounded, event_fit, relative_sizes, standardized, value_fit
from ._em import Mixture, expectation, log_priors, n_coefficients
from ._problem import Problem, filled_columns

_MOST_CAUSES = 24  # earlier columns that may bend an equation: the products grow as their square
_LEAST_ROWS = 5.0
_CLEAR_CURVE = 0.1  # the share of a variance that one product must explain to suggest an order
_ORDERS_TRIED = 2
_VERY_SKEWED = 2.0  # how many times as long one side of a column is as the other
_SIDES = (0.05, 0.5, 0.95)  # the quantiles that those are measured between


class _Scale(NamedTuple):
    """The problem with its columns as recorded, or transformed; and each row's log Jacobian."""

    problem: Problem
    log_jacobian: Array


def _among(weights: Array, rows: Array) -> Array:
    """The weights of some rows, with a few rows' worth spread over them if they have less."""
    kept = weights * rows
    return np.asarray(kept + rows * max(_LEAST_ROWS - kept.sum(), 0) / max(rows.sum(), 1) + 1e-30)


def _column_fit(problem: Problem, i: int, straight: Array, causes: Array, weights: Array) -> Fit:
    """A column's fit as a hurdle model: whether it is on each limit, and if not, its value."""
    target = problem.columns[i]
    if problem.kinds.two_valued[i]:
        return event_fit(target > 0, straight, causes, weights)
    values = np.zeros(len(target))
    cost = 0.0
    within = np.ones(len(target), bool)
    for on_limit in (target <= problem.kinds.low[i], target >= problem.kinds.high[i]):
        if on_limit.any():
            fit = event_fit(on_limit, straight, causes, _among(weights, within))
            values += within * fit.values
            cost += fit.cost
            within &= ~on_limit
    fit = value_fit(target, straight, causes, _among(weights, within))
    return Fit(values + within * fit.values, cost + fit.cost)


def _graph_fit(problem: Problem, weights: Array, graph: Graph) -> Fit:
    """The fit of a model with the graph's order and at least its edges, whose cost it includes."""
    standard = standardized(problem.columns, weights)
    factors = bounded(problem.columns, weights)
    on_limit = problem.kinds.on_limit(problem.columns)
    has_limit = on_limit.any(axis=1)
    covariates = bounded(problem.design[problem.is_quantity][:_MOST_CAUSES], weights)
    closeness = np.abs((standard * weights) @ standard.T) / weights.sum() + graph.parents
    values = np.zeros(problem.n_rows)
    cost = graph.parents.sum() * np.log(weights.sum()) / 2
    for place, i in enumerate(graph.order):
        earlier = graph.order[:place]
        earlier = earlier[np.argsort(-closeness[i, earlier], kind="stable")[:_MOST_CAUSES]]
        limits = bounded(on_limit[earlier[has_limit[earlier]]], weights)
        causes = np.vstack([factors[earlier], limits, covariates])
        straight = np.vstack([np.ones(problem.n_rows), standard[graph.parents[i]]])
        fit = _column_fit(problem, i, straight, causes, weights)
        values += fit.values
        cost += fit.cost
    return Fit(values, cost)


def _misplaced(problem: Problem, sample: Sample, order: Array) -> Array:
    """The variables that a product with a later one explains, the clearest first.

    The search for a straight graph cannot see that x causes x², so it may put x² first.
    """
    p = len(order)
    if p > _MOST_CAUSES:
        return order[:0]
    weights = sample.weights.astype(np.float64)
    factors = bounded(problem.columns[order], weights)
    precision = np.linalg.inv(sample.correlation[np.ix_(order, order)] + 1e-9 * np.eye(p))
    unexplained = standardized(precision @ sample.z[order], weights)
    sizes = standardized(np.array([relative_sizes(each, weights) for each in unexplained]), weights)
    products = Products(factors, np.vstack([factors, np.ones(problem.n_rows)]), weights)
    shares = np.zeros(p)
    for place in range(p - 1):
        explained = np.maximum(*(products.explained(each[place]) for each in (unexplained, sizes)))
        shares[place] = np.delete(explained[place + 1 :], place, axis=1).max()
    ranking = np.argsort(-shares)[:_ORDERS_TRIED]
    return np.asarray(order[ranking[shares[ranking] > _CLEAR_CURVE]])


def _class_fit(scale: _Scale, sample: Sample, graph: Graph) -> Fit:
    """The best fit with the graph's order, or with a few variables moved to its end."""
    problem = scale.problem
    weights = sample.weights.astype(np.float64)
    best = _graph_fit(problem, weights, graph)
    for i in _misplaced(problem, sample, graph.order):
        order = sort_within(np.append(graph.order[graph.order != i], i), problem.known.after)
        moved = search(sample, problem.known, start=order, refine=False, penalty=problem.penalty)
        fit = _graph_fit(problem, weights, moved)
        if fit.worth(weights) > best.worth(weights):
            best = fit
            graph = moved
    return Fit(best.values + scale.log_jacobian, best.cost)


def _as_recorded(problem: Problem) -> _Scale:
    """With the values that were drawn from beyond a limit put back on it."""
    columns = filled_columns(problem).clip(problem.kinds.low[:, None], problem.kinds.high[:, None])
    return _Scale(problem._replace(columns=columns), np.zeros(problem.n_rows))


def _on_logarithms(problem: Problem) -> _Scale | None:
    """With each very skewed column made symmetric by a shifted logarithm; None if there is none."""
    kinds = problem.kinds
    within = ~kinds.on_limit(problem.columns) & ~kinds.two_valued[:, None]
    columns, lows, highs = (each.copy() for each in (problem.columns, kinds.low, kinds.high))
    log_jacobian = np.zeros(problem.n_rows)
    for i in np.flatnonzero(within.any(axis=1)):
        low, middle, high = np.quantile(columns[i, within[i]], _SIDES)
        short, long = sorted([middle - low, high - middle])
        if 0 < _VERY_SKEWED * short < long:
            distance = short * long / (long - short)  # from the median to the logarithm's zero
            zero = middle - np.copysign(distance, high + low - 2 * middle)
            unit = (distance - short) / 2  # arcsinh is a logarithm from here on, and finite before
            log_jacobian -= within[i] * np.log(np.hypot(columns[i] - zero, unit))
            for values in (columns, lows, highs):
                values[i] = np.arcsinh((values[i] - zero) / unit)
    if not log_jacobian.any():
        return None
    changed = problem._replace(columns=columns, kinds=kinds._replace(low=lows, high=highs))
    return _Scale(changed, log_jacobian)


def curved_log_likelihood(problem: Problem, mixture: Mixture) -> float:
    """The log-likelihood of a mixture's classes when each may bend, less the cost of its curves."""
    memberships = top_up(mixture.memberships, len(problem.columns))
    recorded = _as_recorded(problem)
    pairs = zip(class_samples(recorded.problem, memberships), mixture.graphs, strict=True)
    fits = [_class_fit(recorded, sample, graph) for sample, graph in pairs]
    if logarithms := _on_logarithms(recorded.problem):
        for k, sample in enumerate(class_samples(logarithms.problem, memberships)):
            graph = search(sample, problem.known, penalty=problem.penalty)
            fit = _class_fit(logarithms, sample, graph)
            if fit.worth(sample.weights) > fits[k].worth(sample.weights):
                fits[k] = fit
    joint = np.array([fit.values for fit in fits]) + log_priors(problem, memberships, None)[0]
    _, likelihoods = expectation(problem, joint, mixture.sizes.sum() / problem.n_rows)
    # The mixture's own cost already counts its edges.
    n_edges = [graph.parents.sum() for graph in mixture.graphs]
    cost = sum(fit.cost for fit in fits) - n_edges @ np.log(memberships.sum(axis=1)) / 2
    return float(likelihoods.sum() - cost - n_coefficients(problem, len(fits)))
