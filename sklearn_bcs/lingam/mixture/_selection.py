"""Which starts go on, which split wins, and how many classes there are."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core import Array, run_tasks
from .._equations import fit_equations
from ._classes import class_samples
from ._curved_classes import curvature, curved_worth
from ._differences import ClassSummary, all_differ, class_moments
from ._em import SEARCH_EVERY, Mixture, maximize, transfer
from ._gaps import count_islands
from ._parallel import parallel_classes
from ._problem import Problem, continuous_columns, guessed_rows, min_class_size, usual_rows
from ._starts import LEADING_STARTS, is_alike, make_starts, widened
from ._stochastic import explore

_TRIAL_ROWS_A_CLASS = 2000  # starts compete on a sample of the rows
_TRIAL_ROWS_A_COLUMN = 20  # and a class has at least this many there
_BATCH = 24  # starts that are in memory at a time
_FINALISTS = 2
_STARTS_A_CHAIN = 3  # n_init for each chain of stochastic EM
_SLIGHT_GAIN = 1.0  # nats
_CURVED_TRIALS = 4  # where equations bend, this many of the best trials are scored with curves
_BENT = 0.08  # nats a row that curves gain, above which they decide between splits
_DOUBT = 0.05  # the share of rows in doubt above which classes overlap enough to trap EM
_MOST_EXPLORED_COLUMNS = 8  # on wider tables the normal starts find the classes as well
_LEAST_SURVIVING = 0.25  # of a further class's gain, the share that curves must not explain
_GUESS_MISFIT = 0.15  # nats that classes may gain from a row whose true values are a guess
_NEAR_MISS = 0.5  # the share of its cost that a further class must gain for another to be tried
_SHAPE_COST = 2.0  # times its optimism: what the BIC would add for a density's detail
# Parallel classes win by being simpler only within this many classes' costs, since sharp noise
# has much optimism too.
_MOST_FOR_SIMPLICITY = 3.0


@dataclass(frozen=True, eq=False)
class Split:
    """A mixture, with what decides between it and another."""

    problem: Problem
    mixture: Mixture

    @property
    def n_classes(self) -> int:
        """How many classes it has."""
        return len(self.mixture.graphs)

    @property
    def has_enough_rows(self) -> bool:
        """Whether no class has dwindled to a few rows."""
        least = min_class_size(len(self.problem.columns))
        return self.n_classes == 1 or bool(self.mixture.sizes.min() >= least)

    @cached_property
    def curved_worth(self) -> float:
        """The penalised log-likelihood when each class may bend."""
        return curved_worth(self.problem, self.mixture)

    @cached_property
    def n_islands(self) -> int:
        """How many groups of its classes have gaps between them."""
        return count_islands(continuous_columns(self.problem), self.mixture.memberships)

    @property
    def overlaps(self) -> bool:
        """Whether many rows are in doubt between its classes, for the size of the smallest."""
        memberships = self.mixture.memberships
        in_doubt = (memberships.sum(axis=0) - memberships.max(axis=0)).sum()
        return bool(in_doubt >= _DOUBT * self.n_classes * self.mixture.sizes.min())

    @property
    def plain_worth(self) -> float:
        """The worth when detail in a density costs more.

        Between two splits into as many classes, this favours the one with simpler noise, since a
        wide flat density can hide two classes in one.
        """
        return self.mixture.worth - _SHAPE_COST * self.mixture.optimism

    def classes_differ(self) -> bool:
        """Whether each two classes differ materially in a mean or an edge."""
        summaries = []
        samples = class_samples(self.problem, self.mixture.memberships)
        for sample, graph in zip(samples, self.mixture.graphs, strict=True):
            weights = fit_equations(sample, graph.parents).weights
            moments = class_moments(self.problem.columns, sample.weights)
            units = sample.scale[:, None] / sample.scale
            summaries.append(ClassSummary(moments, weights * units, graph.parents))
        return all_differ(summaries)

    def improves_on(self, fewer: "Split") -> bool:
        """Whether its further classes are likely, material, and more than pieces of a curve."""
        if not self.has_enough_rows or self.mixture.worth <= fewer.mixture.worth:
            return False
        if self.n_islands > fewer.n_islands:
            return True
        margin = _GUESS_MISFIT * guessed_rows(self.problem)
        if self.mixture.worth <= fewer.mixture.worth + margin:
            return False
        gain = self.mixture.log_likelihood - fewer.mixture.log_likelihood
        net = self.curved_worth - fewer.curved_worth
        surviving = net + self.mixture.cost - fewer.mixture.cost
        return net > margin and surviving >= _LEAST_SURVIVING * gain and self.classes_differ()

    def falls_short_of(self, fewer: "Split") -> bool:
        """Whether its further classes gain so little that one more is not worth trying."""
        gain = self.mixture.log_likelihood - fewer.mixture.log_likelihood
        return gain < _NEAR_MISS * (self.mixture.cost - fewer.mixture.cost)


class Step(NamedTuple):
    """A split that was tried, and the best so far."""

    tried: Split
    best: Split


def _straight_rank(split: Split) -> tuple[bool, float]:
    """Sorts the best first. Rounding lets the earlier of two equal runs win in any units."""
    return not split.has_enough_rows, -round(split.plain_worth, 1)


def _rounded_worth(split: Split) -> tuple[bool, float]:
    return split.has_enough_rows, round(split.mixture.worth, 1)


def _most_parted(splits: list[Split]) -> list[Split]:
    """Those with the most gaps between their classes, the surest sign of real ones."""
    splits = [split for split in splits if split.has_enough_rows] or splits
    most = max(split.n_islands for split in splits)
    return [split for split in splits if split.n_islands == most]


def _best_with_curves(splits: list[Split]) -> Split:
    """The likeliest with straight and curved classes together.

    The curved fit alone turns too much on the luck of its causal orders.
    """
    splits = _most_parted(splits)
    if all(is_alike(split.mixture.memberships, splits[0].mixture.memberships) for split in splits):
        return min(splits, key=_straight_rank)
    return max(splits, key=lambda split: round(split.mixture.worth + split.curved_worth, 1))


def _run(problem: Problem, start: Mixture, max_iter: int, tol: float) -> Split:
    return Split(problem, maximize(problem, start, max_iter, tol))


def _without_each_class(more: Array) -> list[Array]:
    """Starts from the memberships of one class more, with one's rows shared among the rest."""
    rests = (np.delete(more, k, axis=0) + np.float32(1e-4) for k in range(len(more)))
    return [rest * more.sum(axis=0) / rest.sum(axis=0) for rest in rests]


def most_classes(problem: Problem) -> int:
    """The most classes that an automatic choice considers for this many rows."""
    return max(problem.n_rows // (3 * min_class_size(len(problem.columns)) // 2), 1)


@dataclass(frozen=True)
class ClassSearch:
    """The search for classes by maximum likelihood, with the estimator's parameters."""

    problem: Problem
    n_init: int
    max_iter: int
    tol: float
    n_jobs: int | None
    seed: int

    def _run_all(self, problem: Problem, starts: list[Mixture], max_iter: int) -> list[Split]:
        tasks = [(problem, start, max_iter, self.tol) for start in starts]
        return list(run_tasks(_run, tasks, self.n_jobs))

    def _finish(self, trials: list[Split]) -> list[Split]:
        return self._run_all(trials[0].problem, [trial.mixture for trial in trials], self.max_iter)

    def _explored(self, leader: Split, fewer: Array | None) -> Split:
        """Where the classes overlap, the optimum that stochastic EM drifts to, if it is better."""
        problem = leader.problem
        memberships = leader.mixture.memberships
        if not leader.overlaps or len(problem.columns) > _MOST_EXPLORED_COLUMNS:
            return leader
        columns = continuous_columns(problem)
        usual = usual_rows(columns)
        known = [each[:, usual] for each in (memberships, fewer) if each is not None]
        n_chains = max(min(self.n_init, 2 * _BATCH) // _STARTS_A_CHAIN, 2)
        found = explore(columns[:, usual], known, leader.n_classes, n_chains, self.seed)
        rival = _run(problem, Mixture(widened(found, usual)), self.max_iter, self.tol)
        is_better = rival.mixture.worth > leader.mixture.worth + _SLIGHT_GAIN
        return rival if rival.has_enough_rows and is_better else leader

    def _try(self, problem: Problem, starts: list[Array]) -> list[Split]:
        """Run each start for a few steps."""
        return self._run_all(problem, [Mixture(start) for start in starts], SEARCH_EVERY)

    def _trials(
        self, problem: Problem, n_classes: int, fewer: Array | None
    ) -> tuple[list[Split], Array]:
        """The leading starts' trials and the best of the others; and the parallel start."""
        numbers = range(self.n_init)
        starts = make_starts(problem, n_classes, fewer, numbers[:_BATCH], self.seed)
        trials = self._try(problem, starts)
        for first in numbers[_BATCH::_BATCH]:
            more = make_starts(problem, n_classes, fewer, numbers[first:][:_BATCH], self.seed)
            others = trials[LEADING_STARTS:] + self._try(problem, more)
            trials[LEADING_STARTS:] = sorted(others, key=_straight_rank)[:_CURVED_TRIALS]
        return trials, starts[0]

    def _best_of(self, trials: list[Split], fewer: Array | None) -> Split:
        """Run the best trials to convergence, and choose among them."""
        ranked = sorted(trials, key=_straight_rank)
        likeliest = max(trials, key=_rounded_worth)
        finalists = self._finish(list(dict.fromkeys([*ranked[:_FINALISTS], likeliest])))
        simplest = min(_most_parted(finalists), key=_straight_rank).mixture
        # Simple noise tells splits apart, but within one it would favour reversed arrows.
        alike = (
            each
            for each in finalists
            if each.mixture is simplest or is_alike(each.mixture.memberships, simplest.memberships)
        )
        leader = max(alike, key=_rounded_worth)
        if curvature(leader.problem, leader.mixture) < _BENT:
            return self._explored(leader, fewer)
        # The likeliest straight classes may only tile a curve. The leading starts seldom do.
        rivals = [
            trial
            for trial in ranked[_FINALISTS:]
            if trial in ranked[:_CURVED_TRIALS] or trial in trials[:LEADING_STARTS]
        ]
        if rivals:
            finalists += self._finish([_best_with_curves(rivals)])
        return _best_with_curves(finalists)

    def _trial_rows(self, n_classes: int) -> Array:
        enough = max(_TRIAL_ROWS_A_CLASS, _TRIAL_ROWS_A_COLUMN * len(self.problem.columns))
        shuffled = np.random.default_rng(self.seed).permutation(self.problem.n_rows)
        return np.sort(shuffled[: enough * n_classes])

    def _on_all_rows(self, split: Split) -> Split:
        if split.problem.n_rows == self.problem.n_rows:
            return split
        memberships, _ = transfer(split.problem, split.mixture, self.problem)
        start = Mixture(memberships, split.mixture.graphs)
        return _run(self.problem, start, self.max_iter, self.tol)

    def _near(self, n_classes: int, neighbour: Split) -> Split:
        """The best split into `n_classes`, given one with a class more or less."""
        rows = self._trial_rows(n_classes)
        problem = self.problem.take(rows)
        known = neighbour.mixture.memberships[:, rows]
        if neighbour.n_classes > n_classes:
            best = self._best_of(self._try(problem, _without_each_class(known)), None)
        else:
            best = self._best_of(self._trials(problem, n_classes, known)[0], known)
        return self._on_all_rows(best)

    def _split_into(self, n_classes: int) -> Split:
        """The best split into a given number of classes."""
        if n_classes == 1:
            start = Mixture(np.ones((1, self.problem.n_rows), np.float32))
            return _run(self.problem, start, self.max_iter, self.tol)
        problem = self.problem.take(self._trial_rows(n_classes))
        trials, parallel_start = self._trials(problem, n_classes, None)
        best = self._best_of(trials, None)
        most = _MOST_FOR_SIMPLICITY * best.mixture.cost / n_classes
        rival = max(best.plain_worth, best.mixture.worth - most)
        parallel = parallel_classes(problem, parallel_start, rival, self.max_iter)
        return self._on_all_rows(best if parallel is None else Split(problem, parallel))

    def _grow(self, most: int) -> Iterator[Step]:
        """Splits into 1, 2, ... classes, until one is clearly no better, or two in a row are none.

        A spare class can help EM out of a poor optimum, so the best then sheds classes until one
        is missed.
        """
        best = split = self._split_into(1)
        yield Step(split, best)
        for n_classes in range(2, most + 1):
            split = self._near(n_classes, split)
            if split.improves_on(best):
                best = split
            yield Step(split, best)
            if n_classes == best.n_classes + 2 or split.falls_short_of(best):
                break
        while best.n_classes > 2:
            split = self._near(best.n_classes - 1, best)
            if split.has_enough_rows and not best.improves_on(split):
                best = split
            yield Step(split, best)
            if split is not best:
                break

    def run(self, least: int, most: int) -> Iterator[Step]:
        """Each split that is tried. `least` is 1, or else equal to `most`."""
        if least < most:
            yield from self._grow(most)
        else:
            split = self._split_into(least)
            yield Step(split, split)


def bic_scores(steps: list[Step]) -> dict[int, float]:
    """The least BIC of each number of classes; infinite where the best has a greater one."""
    best = steps[-1].best
    scores = {best.n_classes: -2 * best.mixture.worth}
    for split in (step.tried for step in steps if step.tried.n_classes != best.n_classes):
        score = -2 * split.mixture.worth if split.mixture.worth < best.mixture.worth else np.inf
        scores[split.n_classes] = min(score, scores.get(split.n_classes, np.inf))
    return dict(sorted(scores.items()))
