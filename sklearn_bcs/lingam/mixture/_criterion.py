"""The criterion for a split: its penalised likelihood when every class may bend.

Straight classes can tile a curve, stack up into a skewed or widening cloud, or sit on the values of
a coarse column, and gain much likelihood by it. Here one class can do all that by itself. Each
equation may have curves, a changing spread and another scale, and each cell counts as the interval
of the values that would have been recorded so. That covers rounding, floors and ratings alike.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ..._core import Array
from ..preprocessing._sample import standardize
from ..search._discover import Graph, search
from ._censored import Causes, Fit, fit_equation, scales_of, standardized
from ._curves import REACH
from ._em import Mixture, expectation, log_priors, n_coefficients, top_up
from ._problem import Problem, min_class_size

_MOST_CAUSES = 24  # earlier columns that may bend an equation: the products grow as their square
_MOVES_TRIED = 2  # variables that are tried at the end of the order


class Score(NamedTuple):
    """What a split is judged by, in nats.

    Attributes
    ----------
    curved : the penalised log-likelihood.
    misfit : how much of that is owed to curves, changing spreads and other scales.
    overlap : the entropy of the memberships.
    """

    curved: float
    misfit: float
    overlap: float

    def gain_over(self, fewer: Score) -> float:
        """What the further classes add.

        Classes that overlap can make up for whatever the curves missed too. So their overlap is
        charged, as in the ICL (Biernacki et al. 2000), but only as far as they are not straight.
        """
        return self.curved - fewer.curved - min(max(self.overlap - fewer.overlap, 0), self.misfit)


class _CurvedClass:
    """The equations of one class's rows, each fitted once for a set of earlier columns."""

    def __init__(self, criterion: Criterion, weights: Array, graph: Graph) -> None:
        self.criterion = criterion
        self.weights = np.ascontiguousarray(weights, np.float32)
        self.neighbours = graph.parents | graph.parents.T
        self.recorded, self.reshaped = (standardized(s.values, weights) for s in criterion.scales)
        self.shifters = standardized(criterion.shifters, weights)
        self.closeness = np.abs((self.reshaped * self.weights) @ self.reshaped.T)
        self.fits: dict[tuple[int, frozenset[int]], Fit] = {}

    def equation(self, i: int, earlier: Array) -> Fit:
        """The fit of a column given the earlier ones, on the scale that suits it."""
        key = i, frozenset(earlier.tolist())
        if key not in self.fits:
            self.fits[key] = self._fit(i, np.sort(earlier))
        return self.fits[key]

    def _fit(self, i: int, earlier: Array) -> Fit:
        criterion = self.criterion
        parents = earlier[self.neighbours[i, earlier]]
        closest = earlier[np.argsort(-self.closeness[i, earlier], kind="stable")[:_MOST_CAUSES]]
        reshaped = self.reshaped[closest[criterion.is_reshaped[closest]]]
        causes = Causes(
            parents=self.recorded[parents],
            singles=np.vstack([self.recorded[closest], reshaped, self.shifters]),
            factors=self.reshaped[closest].clip(-REACH, REACH),
        )
        scale, without_skew = criterion.scales
        fit = fit_equation(scale, i, causes, self.weights)
        if criterion.is_reshaped[i]:
            other_causes = causes._replace(parents=self.reshaped[parents])
            rival = fit_equation(without_skew, i, other_causes, self.weights)
            if (gain := rival.worth(self.weights) - fit.worth(self.weights)) > 0:
                # A rating's steps have no true spacing, so to space them anew is no misfit.
                misfit = rival.misfit if without_skew.is_ranked[i] else fit.misfit + gain
                scale, causes, fit = without_skew, other_causes, rival._replace(misfit=misfit)
        # How far a parent lies beyond its floor is unknown, and joins the noise of those rows.
        hidden = criterion.on_limit[parents].any(axis=0)
        strata = self.weights * hidden, self.weights * ~hidden
        if min(weights.sum() for weights in strata) < min_class_size(len(self.recorded)):
            return fit
        first, second = (fit_equation(scale, i, causes, weights) for weights in strata)
        rival = Fit(np.where(hidden, first.values, second.values), first.cost + second.cost)
        gain = rival.worth(self.weights) - fit.worth(self.weights)
        return rival._replace(misfit=fit.misfit + gain) if gain > 0 else fit

    def equations(self, order: Array) -> list[Fit]:
        """The fit of each column in this order."""
        return [self.equation(i, order[:place]) for place, i in enumerate(order.tolist())]

    def best_order(self, *orders: Array) -> Array:
        """The first of the orders that fit best."""
        return max(orders, key=lambda order: _total(self.equations(order)).worth(self.weights))


def _total(fits: list[Fit]) -> Fit:
    values, costs, misfits = zip(*fits, strict=True)
    return Fit(np.sum(values, axis=0), sum(costs), sum(misfits))


def _shared_or_own(shared: Fit, own: list[Fit], memberships: Array) -> Fit:
    """A column's fit in each class, where those that gain nothing by their own share one."""
    gains = np.array([fit.worth(weights) for fit, weights in zip(own, memberships, strict=True)])
    gains -= memberships @ shared.values
    is_own = (gains > 0) | (-gains.clip(max=0).sum() <= shared.cost)
    values = np.where(is_own[:, None], [fit.values for fit in own], shared.values)
    cost = is_own @ np.array([fit.cost for fit in own]) + shared.cost * (not is_own.all())
    return Fit(values, cost)


class Criterion:
    """Scores the splits of a problem, which `whole` fits as one class."""

    def __init__(self, problem: Problem, whole: Mixture) -> None:
        self.problem = problem
        self.scales = scales_of(problem.recorded)
        recorded, reshaped = self.scales
        self.is_reshaped = np.asarray((recorded.values != reshaped.values).any(axis=1))
        self.on_limit = problem.kinds.on_limit(problem.recorded)
        # A number that predicts the class may also just shift a variable. If it changes an
        # effect, that is what a class means, so it enters no product with a cause.
        numbers = problem.design[problem.is_number][:_MOST_CAUSES]
        self.shifters = np.vstack([numbers, numbers**2, numbers**3])
        widths = np.minimum(recorded.upper - recorded.lower, 1)
        self.background = np.log(widths / problem.box[:, None]).sum(axis=0)
        self.population = _CurvedClass(self, whole.memberships[0], whole.graphs[0])
        self.order = self._curved_order(whole.graphs[0].order)

    def _curved_order(self, order: Array) -> Array:
        """An order for the rows as one population, from that of their straight graph.

        The straight search cannot see that x causes x², so it may put x² first. The variables that
        curves explain best are tried at the end.
        """
        population = self.population
        if self.is_reshaped.any():
            sample = standardize(self.scales[1].drawn, population.weights, np.zeros(len(order)))
            graph = search(sample, self.problem.known, penalty=self.problem.penalty)
            order = population.best_order(order, graph.order)
        gains = np.array([population.equation(i, order[order != i]).misfit for i in order.tolist()])
        for i in order[np.argsort(-gains, kind="stable")[:_MOVES_TRIED]]:
            order = population.best_order(order, np.append(order[order != i], i))
        return order

    def score(self, mixture: Mixture) -> Score:
        """The better of two models: classes in their own orders, or with equations in common."""
        problem = self.problem
        memberships = top_up(mixture.memberships, len(problem.columns))
        pairs = list(zip(memberships, mixture.graphs, strict=True))
        is_one = len(pairs) == 1
        classes = [self.population] if is_one else [_CurvedClass(self, *pair) for pair in pairs]
        own = [
            _total(each.equations(each.best_order(graph.order, self.order)))
            for each, graph in zip(classes, mixture.graphs, strict=True)
        ]
        apart = Fit(np.array([fit.values for fit in own]), sum(fit.cost for fit in own))
        columns = zip(*(e.equations(self.order) for e in [self.population, *classes]), strict=True)
        together = _total([_shared_or_own(shared, rest, memberships) for shared, *rest in columns])
        priors = log_priors(problem, memberships, None)[0]
        rest = mixture.background_share
        curved = max(
            expectation(self.background, fit.values + priors, rest)[1].sum() - fit.cost
            for fit in (apart, together)
        )
        curved -= len(classes) * np.log(problem.n_rows) / 2 + n_coefficients(problem, len(classes))
        overlap = entr(mixture.memberships).sum() - entr(mixture.memberships.sum(axis=0)).sum()
        return Score(float(curved), sum(fit.misfit for fit in own), float(overlap))
