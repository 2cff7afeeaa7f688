"""The means and edges in which two classes differ."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

from ..._core import Array
from ..._core.results import Table
from ..search._confidence import DECIDED
from ._em import Mixture, top_up
from ._fitted import FittedMixture, Moments, class_moments
from ._problem import Problem

MEAN = -1  # in place of a cause: the difference is in a column's mean

_LEAST_SIZE = 0.25  # in deviations of the column's disturbance
_LEAST_ERRORS = 3.0  # standard errors; many means and edges are compared
_FAR_APART = 1.0  # a Mahalanobis distance between two classes' means that is material by itself


class ClassSummary(NamedTuple):
    """What is compared. Matrices are [effect, cause]; `directed` marks the sure arrows.

    Where `weights` are 0, they follow from the moments.
    """

    moments: Moments
    parents: Array
    directed: Array
    weights: Array


class Difference(NamedTuple):
    """A mean or an edge's weight in two classes. `size` is in deviations of the disturbance."""

    cause: int
    column: int
    first_class: int
    second_class: int
    first_value: float
    second_value: float
    standard_error: float
    size: float


def _regress(moments: Moments, effect: int, causes: Array) -> tuple[Array, Array, float]:
    """Least-squares weights, their variances, and the disturbance's variance."""
    family = np.append(causes, effect)
    covariance = moments.covariance[np.ix_(family, family)]
    units = np.sqrt(np.diag(covariance)) + 1e-300
    correlation = covariance / units / units[:, None]
    inverse = np.linalg.inv(correlation[:-1, :-1] + 1e-9 * np.eye(len(causes)))
    weights = inverse @ correlation[-1, :-1]
    left = max(1 - weights @ correlation[-1, :-1], 1e-12)
    n_free = np.maximum(moments.n_rows[np.ix_(family, family)].min() - len(family), 1)
    ratios = units[-1] / np.maximum(units[:-1], 1e-100 * units[-1])
    variances = np.abs(np.diag(inverse)) * left / n_free * ratios**2
    return weights * ratios, variances, float(left * units[-1] ** 2)


def _edge_estimates(summary: ClassSummary, edges: Array) -> tuple[Array, Array]:
    """The weight and its variance for each (effect, cause).

    An edge that a class lacks may just have been too weak to keep, so it gets the weight that it
    would have had. It is 0 only if sure arrows lead the other way.
    """
    leads_to = np.isfinite(shortest_path(summary.directed, unweighted=True))
    estimates, variances = np.zeros((2, len(edges)))
    for number, (effect, cause) in enumerate(edges):
        if leads_to[cause, effect]:
            continue
        others = np.setdiff1d(np.flatnonzero(summary.parents[effect]), cause)
        weights, spreads, _ = _regress(summary.moments, effect, np.append(others, cause))
        estimates[number] = summary.weights[effect, cause] or weights[-1]
        variances[number] = spreads[-1]
    return estimates, variances


def _disturbance_variances(summary: ClassSummary) -> Array:
    causes = map(np.flatnonzero, summary.parents)
    return np.array([_regress(summary.moments, i, each)[2] for i, each in enumerate(causes)])


def _compare(classes: list[ClassSummary], a: int, b: int) -> Iterator[Difference]:
    """Every mean, then every edge that either class has."""
    pair = classes[a], classes[b]
    noise = np.sqrt(sum(map(_disturbance_variances, pair)) / 2) + 1e-300
    variances = np.array([np.diag(each.moments.covariance) for each in pair])
    n_rows = np.array([np.diag(each.moments.n_rows) for each in pair])
    errors = np.sqrt((variances / np.maximum(n_rows, 1)).sum(axis=0))
    for i, (first, second) in enumerate(zip(*(each.moments.mean for each in pair), strict=True)):
        yield Difference(MEAN, i, a, b, first, second, errors[i], abs(first - second) / noise[i])
    edges = np.argwhere(pair[0].parents | pair[1].parents)
    estimates, spreads = np.swapaxes([_edge_estimates(each, edges) for each in pair], 0, 1)
    for (i, j), (first, second), spread in zip(
        edges, estimates.T, spreads.sum(axis=0), strict=True
    ):
        size = abs(first - second) * np.sqrt(variances[:, j].mean()) / noise[i]
        yield Difference(j, i, a, b, first, second, np.sqrt(spread), size)


def _is_material(difference: Difference) -> bool:
    change = abs(difference.first_value - difference.second_value)
    # Written so that an unknown error, as in a model of format 1, leaves the size to decide.
    return difference.size >= _LEAST_SIZE and not change < _LEAST_ERRORS * difference.standard_error


def _lie_apart(first: Moments, second: Moments) -> bool:
    shift = first.mean - second.mean
    pooled = (first.covariance + second.covariance) / 2
    return bool(shift @ np.linalg.pinv(pooled, hermitian=True) @ shift >= _FAR_APART**2)


def all_differ(problem: Problem, mixture: Mixture) -> bool:
    """Whether each two classes differ materially in a mean or an edge, and not just in noise."""
    memberships = top_up(mixture.memberships, len(problem.columns))
    classes = [
        ClassSummary(class_moments(problem.columns, weights), parents, parents, 0.0 * parents)
        for weights, (_, parents) in zip(memberships, mixture.graphs, strict=True)
    ]
    return all(
        _lie_apart(classes[a].moments, classes[b].moments)
        or any(map(_is_material, _compare(classes, a, b)))
        for a, b in combinations(range(len(classes)), 2)
    )


def difference_table(fitted: FittedMixture) -> Table:
    """What `LatentClassLiNGAM.differences` gives."""
    summaries = [
        ClassSummary(moments, model.parents, model.confidence >= DECIDED, model.weights)
        for model, moments in zip(fitted.classes, fitted.moments, strict=True)
    ]
    pairs = combinations(range(len(summaries)), 2)
    found = [each for a, b in pairs for each in _compare(summaries, a, b) if _is_material(each)]
    found.sort(key=lambda difference: -difference.size)
    fields = np.reshape(found, (len(found), len(Difference._fields))).T
    causes, columns, first, second = fields[:4].astype(int)
    names = np.array(fitted.schema.header.names)[fitted.variables]
    return Table(
        kind=np.where(causes == MEAN, "mean", "edge"),
        cause=np.where(causes == MEAN, "", names[causes]),
        column=names[columns],
        first_class=first,
        second_class=second,
        **dict(zip(Difference._fields[4:], fields[4:], strict=True)),
    )
