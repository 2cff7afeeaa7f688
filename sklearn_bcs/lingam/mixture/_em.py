"""Maximum likelihood for a mixture of LiNGAMs.

Beside the classes there is a flat background of at most a few percent. It takes the rows that are
far from every class, which would otherwise bend a class's graph or become a class themselves.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ..._core import Array
from ..._core.softmax import fit_softmax, log_softmax
from .._model import model_of
from ..preprocessing._sample import Sample, sample_of
from ..search._confidence import Verdicts
from ..search._density import log_density
from ..search._discover import Graph, search
from ..search._equations import disturbance_densities, fit_equations
from ._problem import Problem, min_class_size

SEARCH_EVERY = 8  # iterations between searches for each class's graph
LEAST_BACKGROUND = 1e-4  # as a share of the rows

_MOST_BACKGROUND = 0.03
_LEAST_LOG_ODDS = -16.0  # a smaller membership is 0, so that a far row moves no mean
_DISTURBANCE_PARAMETERS = 2  # in the BIC: place and scale
_CLASS_PARAMETERS = 1  # its share
_LEAST_PARAMETERS = 10  # of a class: on two or three columns the search alone gains that much


class Mixture(NamedTuple):
    """The state of EM.

    Attributes
    ----------
    memberships : (classes, rows) float32. What they leave to 1 is the background's.
    graphs : one a class; empty before the first step.
    log_likelihood : less the nats by which the densities overfit, by leave-one-out, and less 1 for
        each coefficient of a membership column.
    """

    memberships: Array
    graphs: tuple[Graph, ...] = ()
    log_likelihood: float = -np.inf
    n_iter: int = 0
    converged: bool = False

    @property
    def n_classes(self) -> int:
        """How many classes there are."""
        return len(self.memberships)

    @property
    def sizes(self) -> Array:
        """The rows of each class."""
        return np.asarray(self.memberships.sum(axis=1, dtype=np.float64))

    @property
    def background_share(self) -> float:
        """The share of the rows that are expected to be in no class."""
        return _background_share(self.memberships)

    @property
    def cost(self) -> float:
        """Half the BIC's penalty, in nats."""
        n_edges = [int(graph.parents.sum()) for graph in self.graphs]
        return complexity(len(self.graphs[0].order), n_edges, self.sizes) / 2

    @property
    def worth(self) -> float:
        """The penalised log-likelihood: minus half the BIC."""
        return self.log_likelihood - self.cost


def _background_share(memberships: Array) -> float:
    return float(
        np.clip(1 - memberships.sum() / memberships.shape[1], LEAST_BACKGROUND, _MOST_BACKGROUND)
    )


def complexity(n_variables: int, n_edges: list[int], sizes: Array) -> float:
    """The BIC's penalty for classes of these sizes, with the AICc's term for the small ones."""
    each = n_variables * _DISTURBANCE_PARAMETERS + np.array(n_edges)
    usual = np.maximum(each + _CLASS_PARAMETERS, _LEAST_PARAMETERS).sum() * np.log(
        max(sizes.mean(), 2)
    )
    return float(usual + (2 * each * (each + 1) / np.maximum(sizes, 1)).sum())


def top_up(memberships: Array, n_variables: int) -> Array:
    """Give a class that has too few rows an even share of all the others."""
    shortfalls = min_class_size(n_variables) - memberships.sum(axis=1, keepdims=True)
    if shortfalls.max() <= 0:
        return memberships
    return np.asarray(np.minimum(memberships + shortfalls.clip(0) / memberships.shape[1], 1))


def class_samples(
    problem: Problem, memberships: Array, earlier: list[Sample] | None = None
) -> list[Sample]:
    """Each class's rows. Missing values are estimated on from the `earlier` samples."""
    columns = problem.columns
    # Any other type or layout would compile the graph search again.
    memberships = np.ascontiguousarray(top_up(memberships, len(columns)), np.float32)
    return [
        sample_of(columns, weights, problem.kinds, start=earlier[k] if earlier else None)
        for k, weights in enumerate(memberships)
    ]


def _fit_class(problem: Problem, sample: Sample, graph: Graph) -> tuple[Array, float]:
    """Every row's log density in a class, and by how many nats their weighted sum overfits."""
    equations = fit_equations(sample, graph.parents)
    scales, tables, optimism = disturbance_densities(sample, equations, cautious=True)
    if sample.observed is None and sample.outcomes is None:  # the disturbances are at hand
        values = log_density(equations.disturbances.astype(np.float64), scales, tables)
        return values - np.log(sample.scale).sum(), optimism
    unjudged = Verdicts(np.empty((0, 0)), np.empty((0, 0)))
    model = model_of(sample, graph, problem.kinds, equations, unjudged, cautious=True)
    model = replace(model, noise=np.maximum(model.noise, problem.kinds.rounding))
    return model.log_likelihood(problem.columns.T), optimism


def _fit_classes(
    problem: Problem, samples: list[Sample], graphs: tuple[Graph, ...]
) -> tuple[Array, float]:
    """The same for all the classes: (classes, rows), and their nats together."""
    fits = [_fit_class(problem, *pair) for pair in zip(samples, graphs, strict=True)]
    return np.array([values for values, _ in fits]), sum(nats for _, nats in fits)


def expectation(background: Array, joint: Array, rest: float) -> tuple[Array, Array]:
    """Each row's memberships and log-likelihood, from its log prior plus log density by class.

    The `background` density has the share `rest` of the rows. `joint` is overwritten.
    """
    background = background + np.log(rest / (1 - rest))
    largest = np.maximum(joint.max(axis=0), background)
    odds = np.subtract(joint, largest, out=joint).astype(np.float32)
    counts = odds > _LEAST_LOG_ODDS
    np.exp(np.maximum(odds, _LEAST_LOG_ODDS, out=odds), out=odds)
    odds *= counts
    total = odds.sum(axis=0)
    total += np.exp(np.maximum(background - largest, _LEAST_LOG_ODDS), dtype=np.float32)
    odds /= total
    return odds, largest + np.log(total) + np.log1p(-rest)


def n_coefficients(problem: Problem, n_classes: int) -> int:
    """How many effects the membership columns have.

    Each costs one nat, as in the AIC. At the BIC's price an idle column would hide real classes.
    """
    return (n_classes - 1) * (len(problem.design) - 1)


def log_priors(problem: Problem, memberships: Array, start: Array | None) -> tuple[Array, Array]:
    """Each class's log probability given the membership columns alone, and their coefficients."""
    if len(problem.design) == 1:
        sizes = memberships.sum(axis=1, dtype=np.float64, keepdims=True) + 1e-3
        logs = np.log(sizes / sizes.sum())
        return logs, logs
    coefficients = fit_softmax(problem.design, memberships, start, 3 if start is None else 1)
    return log_softmax(coefficients @ problem.design), coefficients


def _searched(
    problem: Problem, samples: list[Sample], graphs: tuple[Graph, ...]
) -> tuple[Graph, ...]:
    """Each class's graph, from its order so far if it has one."""
    starts: list[Any] = [graph.order for graph in graphs] or ["direct"] * len(samples)
    return tuple(
        search(sample, problem.known, start=start, penalty=problem.penalty)
        for sample, start in zip(samples, starts, strict=True)
    )


def _iterate(problem: Problem, mixture: Mixture) -> Iterator[Mixture]:
    """The steps of EM."""
    memberships = mixture.memberships
    graphs = mixture.graphs
    samples = None
    coefficients = None
    background = problem.background
    for iteration in count():
        samples = class_samples(problem, memberships, samples)
        if iteration % SEARCH_EVERY == 0:
            graphs = _searched(problem, samples, graphs)
        joint, optimism = _fit_classes(problem, samples, graphs)
        priors, coefficients = log_priors(problem, memberships, coefficients)
        joint += priors
        memberships, likelihoods = expectation(background, joint, _background_share(memberships))
        total = float(likelihoods.sum()) - optimism - n_coefficients(problem, len(graphs))
        yield Mixture(memberships, graphs, total, n_iter=iteration + 1)


def maximize(problem: Problem, start: Mixture, max_iter: int, tol: float) -> Mixture:
    """Run EM until the steps between two graph searches gain less than `tol` a row each."""
    level = start.log_likelihood
    enough = tol * problem.n_rows * SEARCH_EVERY
    for mixture in islice(_iterate(problem, start), max_iter):
        if mixture.n_iter % SEARCH_EVERY == 0:
            if mixture.log_likelihood - level < enough:
                return mixture._replace(converged=True)
            level = mixture.log_likelihood
    return mixture


def transfer(
    source: Problem, mixture: Mixture, target: Problem, background: Array
) -> tuple[Array, Array]:
    """The memberships and log-likelihoods of other rows under a mixture's classes."""
    both = source._replace(
        columns=np.hstack([source.columns, target.columns]),
        design=np.hstack([source.design, target.design]),
    )
    weights = top_up(mixture.memberships, len(source.columns))
    weights = np.pad(weights, [(0, 0), (0, target.n_rows)])
    joint, _ = _fit_classes(both, class_samples(both, weights), mixture.graphs)
    joint += log_priors(both, weights, None)[0]
    return expectation(background, joint[:, source.n_rows :], mixture.background_share)
