"""One target's local model: which terms it has, and their weights.

A term's weights vary with the levels of up to three columns, or multiply a numeric column's
score, and are shared or each user's own. Terms enter by marginal likelihood and leave when their
fitted prior variance vanishes. The columns in the terms are the target's parents.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from .._core import Array
from ._softmax import Design, newton_step, score_term, shift, start_fit

_RESOLUTIONS = (3, 8)  # a numeric column is also seen in this few levels
_MIN_EVIDENCE = (0.5, 1.5, 3.0, 4.0)  # nats, by the number of columns in a term
_ROUNDS = 4
_PAIRED = 16  # columns, the strongest, that are tried together
_MAX_TERMS = 48  # shared ones beyond those of one column, and personal ones
_NO_VALUES = np.empty(0, np.float32)


class Term(NamedTuple):
    """Which weights a term has."""

    parts: tuple[tuple[int, int], ...] = ()  # (column, resolution); resolution 0 is the coarsest
    scaled_by: int = -1
    personal: bool = False

    @property
    def columns(self) -> list[int]:
        """The columns that the term depends on."""
        return [column for column, _ in self.parts] + [self.scaled_by] * (self.scaled_by >= 0)


class Variables(NamedTuple):
    """The context columns, then the targets."""

    n_states: Array
    numeric: Array
    counts: list[Array]  # training rows in each state
    levels: list[list[Array]]  # for each resolution, each state's level; 0 stays 0
    scores: Array


def group_states(counts: Array, numeric: bool) -> list[Array]:
    """A column's levels, from the coarsest to the states themselves."""
    states, middles = np.arange(len(counts)), np.cumsum(counts[1:]) - counts[1:] / 2
    resolutions = []
    for n_levels in _RESOLUTIONS:
        if numeric and len(counts) - 1 > 1.5 * n_levels:
            groups = np.minimum(n_levels * middles // max(counts[1:].sum(), 1), n_levels - 1)
            resolutions.append(np.append(0, 1 + np.unique(groups, return_inverse=True)[1]))
    return [levels.astype(np.uint32) for levels in (*resolutions, states)]


class Rows:
    """Training rows, which turn terms into designs."""

    def __init__(self, variables: Variables, states: Array, users: Array) -> None:
        self.variables, self.states, self.users = variables, states, users.astype(np.uint32)
        self.n_users = int(users.max()) + 1
        self._levels: dict[tuple[int, int], Array] = {}
        self._scores = {-1: _NO_VALUES}
        self._origin = np.zeros(len(users), np.uint32)

    def shape(self, term: Term) -> list[int]:
        """The levels of each part, after the users if the term is personal."""
        sizes = [int(self.variables.levels[column][k][-1]) + 1 for column, k in term.parts]
        return [self.n_users] * term.personal + sizes

    def design(self, term: Term) -> Design:
        """The cell and the value of each row."""
        shape, column = self.shape(term), term.scaled_by
        for j, k in set(term.parts) - self._levels.keys():
            self._levels[j, k] = self.variables.levels[j][k].take(self.states[:, j])
        if column not in self._scores:
            self._scores[column] = (
                self.variables.scores[column].astype("f").take(self.states[:, column])
            )
        cells, *others = [self.users] * term.personal + [self._levels[p] for p in term.parts] or [
            self._origin
        ]
        for size, levels in zip(shape[1:], others, strict=True):
            cells = cells * np.uint32(size) + levels
        return Design(cells, self._scores[column], prod(shape))


@dataclass
class _Effect:
    design: Design
    weights: Array
    variances: Array


class Regression:
    """A target's terms, fitted to some rows."""

    def __init__(self, rows: Rows, labels: Array, logits: Array) -> None:
        self.rows, self.fit = rows, start_fit(labels, logits)
        self.effects: dict[Term, _Effect] = {}

    def add(self, term: Term, variances: Array | float, weights: Array | None = None) -> None:
        """Add a term, at given weights or after a first step from zero."""
        design, n_classes = self.rows.design(term), len(self.fit.logits)
        start = np.zeros((n_classes, design.n_cells), np.float32) if weights is None else weights
        self.effects[term] = effect = _Effect(design, start, np.full(n_classes, variances))
        if weights is None:
            newton_step(self.fit, design, start, effect.variances, False)
        else:
            shift(self.fit, design, start)

    def sweep(
        self, n_sweeps: int, *, learn: bool = False, keep: frozenset[Term] = frozenset()
    ) -> None:
        """Improve each term in turn. If `learn`, the variances too, and drop idle terms."""
        for _ in range(n_sweeps):
            for term, e in list(self.effects.items()):
                learned = learn and term != Term()
                freedom = newton_step(self.fit, e.design, e.weights, e.variances, learned)
                if learned and freedom < 0.15 and term not in keep:
                    shift(self.fit, e.design, -self.effects.pop(term).weights)

    def admit(self, candidates: list[Term], fits: Callable[[Term], bool]) -> dict[Term, float]:
        """Add, best first, the candidates whose evidence survives the others' entry."""
        new = [
            term for term in dict.fromkeys(candidates) if term not in self.effects and fits(term)
        ]
        evidence = {term: score_term(self.fit, self.rows.design(term))[0] for term in new}
        for term in sorted(new, key=lambda term: -evidence[term]):
            needed = _MIN_EVIDENCE[len(term.columns)]
            if evidence[term] > needed and fits(term):
                gain, variance = score_term(self.fit, self.rows.design(term))
                if gain > needed:
                    self.add(term, variance)
        return evidence


def _main_terms(variables: Variables, column: int) -> Iterator[Term]:
    if variables.numeric[column]:
        yield Term(scaled_by=column)
    for resolution in range(len(variables.levels[column])):
        yield Term(((column, resolution),))


def _interactions(variables: Variables, strong: list[int], present: list[Term]) -> Iterator[Term]:
    """Pairs of strong columns, and the terms present with one more."""
    for a, b in combinations(sorted(strong), 2):
        yield Term(((a, 0), (b, 0)))
        for scale, level in ((a, b), (b, a)):
            if variables.numeric[scale] and variables.n_states[scale] > 2:
                yield Term(((level, 0),), scaled_by=scale)
    for term in present:
        if len(term.parts) + term.personal == 2 and term.scaled_by < 0:
            for k, (column, resolution) in enumerate(term.parts):  # or one of them seen finer
                if resolution < len(variables.levels[column]) - 2:
                    parts = (*term.parts[:k], (column, resolution + 1), *term.parts[k + 1 :])
                    yield term._replace(parts=parts)
            for column in sorted(set(strong) - set(term.columns)):
                yield term._replace(parts=tuple(sorted((*term.parts, (column, 0)))))


def search(
    model: Regression,
    allowed: list[int],
    required: list[int],
    n_context: int,
    room: tuple[int, int],
) -> None:
    """Choose and fit the terms. `room` is the table rows for shared ones, and for a user's own."""
    variables, personal = model.rows.variables, model.rows.n_users > 2
    keep = frozenset({Term(), *(Term(((j, len(variables.levels[j]) - 1),)) for j in required)})

    @cache
    def table_rows(term: Term) -> int:
        return prod(int(variables.n_states[j]) + 1 for j, _ in term.parts if j < n_context)

    def fits(term: Term) -> bool:
        if len(term.columns) + term.personal < 2:
            return True
        others = [other for other in model.effects if other.personal == term.personal]
        return (
            len(others) < _MAX_TERMS + len(mains) * (not term.personal)
            and sum(map(table_rows, (term, *others))) <= room[term.personal]
            and prod(model.rows.shape(term)) <= 8 * len(model.fit.labels) + 4096
        )

    for term in sorted(keep):
        model.add(term, 1.0 if term.parts else 25.0)
    model.sweep(3)
    mains = [term for column in allowed for term in _main_terms(variables, column)]
    # Slopes and the users' own intercepts go first: fine bins could imitate both, but worse.
    simplest = [next(_main_terms(variables, column)) for column in allowed]
    evidence = model.admit(simplest, fits)
    model.sweep(2, learn=True, keep=keep)
    model.admit([Term(personal=True)] * personal, fits)
    model.sweep(4, learn=True, keep=keep)
    model.admit(simplest, fits)
    for _ in range(_ROUNDS):
        model.sweep(4, learn=True, keep=keep)
        ranked = sorted(mains, key=lambda t: (t not in model.effects, -evidence.get(t, 0)))
        strong = list(dict.fromkeys(term.columns[0] for term in ranked))[:_PAIRED]
        own = [Term(), *(next(_main_terms(variables, j)) for j in strong)]
        own += [Term(((j, 0),)) for j in strong]
        candidates = [term._replace(personal=True) for term in own] * personal
        before = set(model.effects)
        model.admit([*mains, *candidates, *_interactions(variables, strong, sorted(before))], fits)
        if set(model.effects) == before:
            break
    model.sweep(16, learn=True, keep=keep)
