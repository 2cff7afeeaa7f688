"""One population whose equations may bend, and whose noise may change its spread.

Straight classes can tile a curve, or stack up into a skewed or widening cloud, and gain much
likelihood by it. They are classes only if they still gain once such shapes are allowed.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array
from .._density import fit_densities, log_density
from .._logistic import fit_logistic
from ..search._discover import Graph, search
from ._classes import class_samples, top_up
from ._em import Mixture, expectation, log_priors, n_coefficients
from ._problem import Problem, filled_columns

_REACH = 4.0  # deviations; a product of columns is held there, so that no far row decides it
_MOST_TERMS = 10
_MOST_LOG_SPREAD = 2.5
_SPREAD_STEPS = 3
_MOST_CAUSES = 24  # earlier columns that may bend an equation: the products grow as their square
_LEAST_ROWS = 5.0
_VERY_SKEWED = 2.0  # how many times as long one side of a column is as the other


class Fit(NamedTuple):
    """Each row's log density, and the nats to take off their sum for what was fitted."""

    values: Array
    cost: float

    def worth(self, weights: Array) -> float:
        """The penalised log-likelihood of weighted rows."""
        return float(self.values @ weights - self.cost)


def _standardized(values: Array, weights: Array) -> Array:
    centred = values - (values @ weights / weights.sum())[..., None]
    deviations = np.sqrt(centred**2 @ weights / weights.sum())
    return np.asarray(centred / (deviations[..., None] + 1e-12))


def _bounded(values: Array, weights: Array) -> Array:
    return np.clip(_standardized(values, weights), -_REACH, _REACH)


def _project(target: Array, basis: Array, weights: Array) -> Array:
    """The fitted values of weighted least squares."""
    weighted = basis * weights
    gram = weighted @ basis.T
    gram.flat[:: len(gram) + 1] *= 1 + 1e-9
    gram.flat[:: len(gram) + 1] += 1e-12
    return np.asarray(np.linalg.solve(gram, weighted @ target) @ basis)


def _add_products(target: Array, basis: Array, causes: Array, weights: Array, cost: float) -> Array:
    """`basis`, with each product that gains `cost` in a regression, as in Friedman's MARS.

    A product is of a cause, or 1, and another cause, the fitted values or an earlier product.
    """
    size = weights.sum()
    right = np.vstack([basis[:1], causes])
    right_squares = right**2 * weights
    fitted = _project(target, basis, weights)
    left = np.vstack([causes, _bounded(fitted, weights)])
    for _ in range(_MOST_TERMS if len(causes) else 0):
        residual = target - fitted
        covariances = (left * (residual * weights)) @ right.T
        means = (left * weights) @ right.T / size
        variances = left**2 @ right_squares.T - size * means**2
        a, b = np.unravel_index(np.argmax(covariances**2 / (variances + 1e-6)), means.shape)
        product = left[a] * right[b]
        wider = np.vstack([basis, product])
        closer = _project(target, wider, weights)
        before = residual**2 @ weights
        if (target - closer) ** 2 @ weights >= before * np.exp(-2 * cost / size):
            break
        basis = wider
        fitted = closer
        left = np.vstack([left, product])
    return basis


def _spread(residual: Array, causes: Array, weights: Array, cost: float) -> tuple[Array, int]:
    """Each row's spread, by a log-linear model of the absolute residual; and its terms."""
    sizes = np.abs(residual)
    sizes /= sizes @ weights / weights.sum() + 1e-300
    sizes = np.minimum(sizes, 2 * _REACH)
    basis = _add_products(sizes, np.ones((1, len(sizes))), causes, weights, cost)
    log_spread = np.zeros(len(sizes))
    for _ in range(_SPREAD_STEPS if len(basis) > 1 else 0):  # Fisher scoring, as for a gamma GLM
        working = log_spread + np.minimum(sizes * np.exp(-log_spread), 2 * _REACH) - 1
        log_spread = np.clip(_project(working, basis, weights), -_MOST_LOG_SPREAD, _MOST_LOG_SPREAD)
    return np.exp(log_spread), len(basis) - 1


def _table_fit(values: Array, weights: Array) -> Fit:
    """The fit of a class's own kind of density."""
    standard = _standardized(values, weights)
    centred = values - values @ weights / weights.sum()
    scale = np.sqrt(centred**2 @ weights / weights.sum()) + 1e-12
    e = np.clip(standard, -1e9, 1e9).astype(np.float32)[None]
    share = weights.astype(np.float32)
    scales, tables, optimism = fit_densities(e, share, float(weights.sum()), np.zeros(1), True)
    return Fit(log_density(e.astype(np.float64), scales, tables) - np.log(scale), optimism)


def _noise_fit(residual: Array, weights: Array) -> Fit:
    """The fit of a density with one mode, however sharp that is beside its tails."""
    plain = _table_fit(residual, weights)
    order = np.argsort(residual)
    totals = np.cumsum(weights[order])
    levels = np.linspace(0, totals[-1], 41)[1:-1]
    quantiles = residual[order[np.searchsorted(totals, levels)]]
    widths = quantiles[10:] - quantiles[:-10]  # of the intervals that hold a quarter of the rows
    narrowest = widths.argmin()
    if not 0 < 8 * widths[narrowest] < quantiles[-1] - quantiles[0]:
        return plain
    unit = widths[narrowest] / 2
    z = (residual - quantiles[narrowest + 5]) / unit
    stretched = _table_fit(np.arcsinh(z), weights)
    sharp = Fit(stretched.values - np.log(unit * np.hypot(1, z)), stretched.cost + 2)
    return max(plain, sharp, key=lambda fit: fit.worth(weights))


def _term_cost(causes: Array, weights: Array) -> float:
    """The nats that a product must gain, by the extended BIC."""
    return float(np.log(weights.sum()) / 2 + 2 * np.log(len(causes) + 1))


def _value_fit(target: Array, straight: Array, causes: Array, weights: Array) -> Fit:
    """The better of a straight equation, and one with curves and a changing spread."""
    plain = _noise_fit(target - _project(target, straight, weights), weights)
    if not len(causes):
        return plain
    cost = _term_cost(causes, weights)
    basis = _add_products(target, straight, causes, weights, cost)
    fitted = _project(target, basis, weights)
    with_fitted = np.vstack([causes, _bounded(fitted, weights)])
    spread, n_spread_terms = _spread(target - fitted, with_fitted, weights, cost)
    if n_spread_terms:
        precise = weights / spread**2
        precise *= weights.sum() / precise.sum()
        basis = _add_products(target, basis, causes, precise, cost)
        fitted = _project(target, basis, precise)
        spread, n_spread_terms = _spread(target - fitted, with_fitted, weights, cost)
    n_terms = len(basis) - len(straight) + n_spread_terms
    if not n_terms:
        return plain
    noise = _noise_fit((target - fitted) / spread, weights)
    curved = Fit(noise.values - np.log(spread), noise.cost + cost * n_terms)
    return max(plain, curved, key=lambda fit: fit.worth(weights))


def _event_fit(happened: Array, straight: Array, causes: Array, weights: Array) -> Fit:
    """The fit of a logistic regression, for a two-valued column or a value on a limit."""
    cost = _term_cost(causes, weights)
    basis = _add_products(1.0 * happened, straight, causes, weights, cost)
    coefficients = np.zeros(len(basis))  # the constant's comes last
    rows = happened, np.zeros(len(weights)), weights
    single = (each.astype(np.float32) for each in rows)
    fit_logistic(basis.astype(np.float32), np.arange(1, len(basis)), *single, coefficients)
    log_odds = np.roll(coefficients, 1) @ basis
    values = -np.logaddexp(0, np.where(happened, -log_odds, log_odds))
    return Fit(values, cost * (len(basis) - len(straight)))


def _column_fit(
    problem: Problem, i: int, target: Array, straight: Array, causes: Array, weights: Array
) -> Fit:
    """A column's fit as a hurdle model: whether it is on each limit, and if not, its value."""
    if problem.kinds.two_valued[i]:
        return _event_fit(target > 0, straight, causes, weights)
    values = np.zeros(len(target))
    cost = 0.0
    within = np.ones(len(target), bool)
    for on_limit in (target <= problem.kinds.low[i], target >= problem.kinds.high[i]):
        if on_limit.any():
            fit = _event_fit(on_limit, straight, causes, _among(weights, within))
            values += within * fit.values
            cost += fit.cost
            within &= ~on_limit
    fit = _value_fit(target, straight, causes, _among(weights, within))
    return Fit(values + within * fit.values, cost + fit.cost)


def _among(weights: Array, rows: Array) -> Array:
    """The weights of some rows, with a few rows' worth spread over them if they have less."""
    kept = weights * rows
    return np.asarray(kept + rows * max(_LEAST_ROWS - kept.sum(), 0) / max(rows.sum(), 1) + 1e-30)


def _class_fit(problem: Problem, recorded: Array, weights: Array, graph: Graph) -> Fit:
    """The fit to weighted rows of a model with the graph's order, and at least its edges."""
    weights = weights.astype(np.float64)
    standard = _standardized(recorded, weights)
    on_limit = problem.kinds.on_limit(recorded)
    has_limit = on_limit.any(axis=1)
    covariates = problem.design[problem.is_quantity][:_MOST_CAUSES]
    closeness = np.abs((standard * weights) @ standard.T) + graph.parents * weights.sum()
    fits = []
    for place, i in enumerate(graph.order):
        earlier = graph.order[:place]
        earlier = earlier[np.argsort(-closeness[i, earlier], kind="stable")[:_MOST_CAUSES]]
        causes = np.vstack([recorded[earlier], on_limit[earlier[has_limit[earlier]]], covariates])
        straight = np.vstack([np.ones(len(weights)), standard[graph.parents[i]]])
        fits.append(_column_fit(problem, i, recorded[i], straight, _bounded(causes, weights), weights))
    return Fit(np.sum([fit.values for fit in fits], axis=0), sum(fit.cost for fit in fits))


def _on_log_scales(problem: Problem, recorded: Array) -> tuple[Problem, Array] | None:
    """The problem with each very skewed column made symmetric by a shifted logarithm.

    With it comes each row's log Jacobian. None if no column is that skewed.
    """
    columns = np.column_stack([recorded, problem.kinds.low, problem.kinds.high])
    log_jacobian = np.zeros(problem.n_rows)
    n_changed = 0
    for i in np.flatnonzero(~problem.kinds.two_valued):
        within = (recorded[i] > problem.kinds.low[i]) & (recorded[i] < problem.kinds.high[i])
        low, middle, high = np.quantile(recorded[i, within], [0.05, 0.5, 0.95]) if within.any() else np.zeros(3)
        near, far = sorted([middle - low, high - middle])
        if far <= _VERY_SKEWED * near or near == 0:
            continue
        distance = near * far / (far - near)  # from the median to the logarithm's zero
        zero = middle - np.copysign(distance, high + low - 2 * middle)
        unit = (distance - near) / 2  # nearer than this, and past it, arcsinh stays finite
        columns[i] = np.arcsinh((columns[i] - zero) / unit)
        log_jacobian -= within * np.log(np.hypot(recorded[i] - zero, unit))
        n_changed += 1
    if not n_changed:
        return None
    changed = problem._replace(columns=columns[:, :-2].copy(), kinds=problem.kinds._replace(low=columns[:, -2], high=columns[:, -1]))
    return changed, log_jacobian


def curved_log_likelihood(problem: Problem, mixture: Mixture) -> float:
    """The log-likelihood of a mixture's classes when each may bend, less the cost of its curves."""
    recorded = np.clip(filled_columns(problem), problem.kinds.low[:, None], problem.kinds.high[:, None])
    memberships = top_up(mixture.memberships, len(recorded))
    pairs = zip(memberships, mixture.graphs, strict=True)
    fits = [_class_fit(problem, recorded, weights, graph) for weights, graph in pairs]
    if on_logs := _on_log_scales(problem, recorded):
        logs, log_jacobian = on_logs
        for k, sample in enumerate(class_samples(logs, memberships)):
            graph = search(sample, problem.known, penalty=problem.penalty)
            fit = _class_fit(logs, logs.columns, sample.weights, graph)
            more_edges = graph.parents.sum() - mixture.graphs[k].parents.sum()
            fit = Fit(fit.values + log_jacobian, fit.cost + more_edges * np.log(sample.size) / 2)
            if fit.worth(sample.weights) > fits[k].worth(sample.weights):
                fits[k] = fit
    joint = np.array([fit.values for fit in fits]) + log_priors(problem, memberships, None)[0]
    likelihoods = expectation(problem, joint, mixture.sizes.sum() / problem.n_rows)[1]
    return float(likelihoods.sum() - sum(fit.cost for fit in fits) - n_coefficients(problem, len(fits)))
