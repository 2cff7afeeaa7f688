"""Which starts go on, which split wins, how many classes there are, and whether they hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core import Array, run_tasks
from ._criterion import Criterion, Score
from ._differences import all_differ
from ._em import SEARCH_EVERY, Mixture, maximize
from ._problem import Problem, min_class_size
from ._starts import LEADING_STARTS, Starts, agreements, is_alike
from ._stochastic import explore

STABLE = 0.85  # the least stability of a class that an automatic choice reports

_BATCH = 24  # starts that are in memory at a time
_LIKELIEST = 3  # trials that the criterion scores, beside those of the leading starts
_FINALISTS = 2  # runs that go on, from a search's trials or from a half's starts
_STARTS_A_CHAIN = 3  # n_init for each chain of stochastic EM
_SLIGHT = 0.05  # nats of misfit a row
_IN_DOUBT = 0.1  # the rows that a class shares, over those of the smallest, from which EM stalls
_MOST_EXPLORED_COLUMNS = 8  # on wider tables the normal starts find the classes as well


class Split(NamedTuple):
    """A mixture, and its score by the criterion."""

    mixture: Mixture
    score: Score

    @property
    def is_straight(self) -> bool:
        """Whether curves add next to nothing to its classes."""
        return self.score.misfit < _SLIGHT * self.mixture.memberships.shape[1]

    @property
    def is_entangled(self) -> bool:
        """Whether its classes are straight and all overlap, so that they show in their graphs."""
        memberships = self.mixture.memberships
        in_doubt = (memberships * (memberships.sum(axis=0) - memberships)).sum(axis=1)
        return self.is_straight and bool(in_doubt.min() > _IN_DOUBT * self.mixture.sizes.min())

    def gain_over(self, fewer: Split) -> float:
        """What its further classes gain beyond their cost, both straight and where all may bend."""
        return min(self.mixture.worth - fewer.mixture.worth, self.score.gain_over(fewer.score))

    def falls_short_of(self, fewer: Split) -> bool:
        """Whether its further classes gain under half their cost, so that no more are tried."""
        gain = self.mixture.log_likelihood - fewer.mixture.log_likelihood
        return gain < (self.mixture.cost - fewer.mixture.cost) / 2


class Step(NamedTuple):
    """A mixture that was tried, the best so far, and the stability of that one's classes."""

    tried: Mixture
    best: Mixture
    stability: Array


def _has_enough_rows(mixture: Mixture) -> bool:
    return bool(mixture.sizes.min() >= min_class_size(len(mixture.graphs[0].order)))


def _straight_rank(mixture: Mixture) -> tuple[bool, float]:
    """Sorts the best first. Rounding lets the earlier of two equal runs win in any units."""
    return not _has_enough_rows(mixture), -round(mixture.worth, 1)


def _rank(split: Split) -> tuple[bool, float]:
    """The same for straight and curved classes together, of which either alone is easily misled."""
    worth = split.mixture.worth + split.score.curved - min(split.score.overlap, split.score.misfit)
    return not _has_enough_rows(split.mixture), -round(worth, 1)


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

    @cached_property
    def _whole(self) -> Mixture:
        return self._run([Mixture(np.ones((1, self.problem.n_rows), np.float32))], self.max_iter)[0]

    @cached_property
    def _criterion(self) -> Criterion:
        return Criterion(self.problem, self._whole)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.problem)

    @cached_property
    def _halves(self) -> list[ClassSearch]:
        rows = np.arange(self.problem.n_rows)
        return [replace(self, problem=self.problem.take(rows[half::2])) for half in (0, 1)]

    def _run(self, starts: list[Mixture], max_iter: int) -> list[Mixture]:
        tasks = [(self.problem, start, max_iter, self.tol) for start in starts]
        return list(run_tasks(maximize, tasks, self.n_jobs))

    def _scored(self, mixture: Mixture) -> Split:
        return Split(mixture, self._criterion.score(mixture))

    def _finished(self, starts: list[Mixture]) -> Split:
        """The best of these starts, once each has run to convergence."""
        return min(map(self._scored, self._run(starts, self.max_iter)), key=_rank)

    def _trials(self, fewer: Array, n_starts: int) -> list[Mixture]:
        """After a few steps from each start: the likeliest and the leading ones, no two alike."""
        leading: list[Mixture] = []
        likeliest: list[Mixture] = []
        for first in range(0, n_starts, _BATCH):
            starts = self._starts.after(fewer, range(n_starts)[first:][:_BATCH])
            trials = self._run([Mixture(start) for start in starts], SEARCH_EVERY)
            leading = leading or trials[:LEADING_STARTS]
            likeliest = sorted(likeliest + trials, key=_straight_rank)[:_LIKELIEST]
        distinct: list[Mixture] = []
        for trial in likeliest + leading:
            if not any(is_alike(trial.memberships, other.memberships) for other in distinct):
                distinct.append(trial)
        return distinct

    def _explored(self, leader: Split, other: Array) -> Split:
        """Where classes are entangled, the optimum that stochastic EM drifts to, if better."""
        if not leader.is_entangled or len(self.problem.columns) > _MOST_EXPLORED_COLUMNS:
            return leader
        known = [leader.mixture.memberships, other]
        n_chains = max(min(self.n_init, 2 * _BATCH) // _STARTS_A_CHAIN, 2)
        found = explore(self._starts.columns, known, leader.mixture.n_classes, n_chains, self.seed)
        (rival,) = self._run([Mixture(found)], self.max_iter)
        if rival.worth <= leader.mixture.worth + 1:
            return leader
        return min(leader, self._scored(rival), key=_rank)

    def _one_more(self, fewer: Array, n_starts: int) -> Split:
        """The best split with one class more than these memberships."""
        trials = self._trials(fewer, n_starts)
        n_finalists = 1 if n_starts <= _LIKELIEST + 1 else _FINALISTS
        if len(trials) > n_finalists > 1:
            trials = [split.mixture for split in sorted(map(self._scored, trials), key=_rank)]
        return self._explored(self._finished(trials[:n_finalists]), fewer)

    def _found_again(self, known: Mixture, is_entangled: bool) -> Array:
        """Each known class's correlation with its closest match among those of these rows.

        The starts know nothing of the classes, but only the nearest ones need to run. Entangled
        classes take all the rows to find, so they need only hold when they are fitted again.
        """

        def matches(memberships: Array) -> Array:
            return np.asarray(agreements(known.memberships, memberships).max(axis=1), np.float64)

        if is_entangled and _has_enough_rows(known):
            return matches(self._run([known], SEARCH_EVERY)[0].memberships)
        starts = self._starts.after(
            self._starts.divided(known.n_classes - 1), range(3 * _FINALISTS)
        )
        starts.sort(key=lambda start: -matches(start).sum().round(3))
        runs = self._run([Mixture(start) for start in starts[:_FINALISTS]], 2 * SEARCH_EVERY)
        return np.asarray(np.max([matches(run.memberships) for run in runs], axis=0))

    def stability(self, mixture: Mixture, is_entangled: bool = False) -> Array:
        """How far each class is found again in each half of the rows, on average."""
        if mixture.n_classes == 1:
            return np.ones(1)
        found = []
        for half, search in enumerate(self._halves):
            known = Mixture(mixture.memberships[:, half::2], mixture.graphs)
            found.append(search._found_again(known, is_entangled))
        return np.asarray(np.mean(found, axis=0).clip(0, 1))

    def split_into(self, n_classes: int) -> Iterator[Step]:
        """One class, and then the best split into a given number."""
        yield Step(self._whole, self._whole, np.ones(1))
        if n_classes == 1:
            return
        one = self._scored(self._whole)
        split = self._one_more(self._starts.divided(n_classes - 1), self.n_init)
        if one.is_straight and split.gain_over(one) < np.log(self.problem.n_rows):
            # Flexible classes that hardly show are spent on chance clumps of rows. Parallel ones
            # have so few parameters that a weak real shift still decides them.
            parallel = self._starts.parallel(n_classes, range(self.n_init)[:_BATCH], self.max_iter)
            (mixture,) = self._run([Mixture(parallel)], 1)
            split = self._scored(mixture._replace(memberships=parallel, converged=True))
        yield Step(split.mixture, split.mixture, self.stability(split.mixture, split.is_entangled))

    def _recurring_count(self, least: int, most: int) -> int | None:
        """The most normal classes, from `least` up, that cutting finds in both halves alike.

        Many classes that lie apart can be grouped into a few in many ways, none of them stable.
        """
        for n_classes in range(most, least - 1, -1):
            whole = self._starts.divided(n_classes)
            halves = (search._starts.divided(n_classes) for search in self._halves)
            if all(is_alike(whole[:, half::2], found) for half, found in enumerate(halves)):
                return n_classes
        return None

    def _holds(self, split: Split) -> Array | None:
        """The stability of a split's classes, if all are large enough and are found again."""
        if not _has_enough_rows(split.mixture):
            return None
        stability = self.stability(split.mixture, split.is_entangled)
        return stability if stability.min() >= STABLE else None

    def grow(self, most: int) -> Iterator[Step]:
        """Splits into 1, 2, ... classes, until one falls short or two in a row are no better."""
        best = self._scored(self._whole)
        stability = np.ones(1)
        yield Step(best.mixture, best.mixture, stability)
        fewer = best.mixture.memberships
        while len(fewer) < most:
            # Later splits mostly divide one class, so fewer starts do.
            split = self._one_more(fewer, max(2 * self.n_init // (len(fewer) + 2), LEADING_STARTS))
            is_better = split.gain_over(best) > 0 and all_differ(self.problem, split.mixture)
            if is_better and (found := self._holds(split)) is not None:
                best, stability = split, found
            yield Step(split.mixture, best.mixture, stability)
            fewer = split.mixture.memberships
            if split.falls_short_of(best):
                break
            if len(fewer) >= best.mixture.n_classes + 2:
                count = self._recurring_count(len(fewer) + 1, most) if is_better else None
                if count is None:
                    break
                fewer = self._starts.divided(count - 1)


def bic_scores(steps: list[Step]) -> dict[int, float]:
    """The BIC of each number of classes; infinite where the best has a greater one."""
    most = steps[-1].best.worth
    tried = (step.tried for step in steps)
    return {each.n_classes: -2 * each.worth if each.worth <= most else np.inf for each in tried}
