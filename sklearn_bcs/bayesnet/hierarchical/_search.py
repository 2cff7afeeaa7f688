"""Which terms a target has. They enter by marginal likelihood, and leave when their prior does."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import prod

from ._local import INTERCEPT, Regression, Term, Variables
from ._softmax import MAX_VARIANCE

# Nats, by the number of variables in a term: more candidates give more chances to be fooled.
_MIN_EVIDENCE = (0.0, 0.0, 1.0, 2.0)
_ROUNDS = 4
_SWEEPS_A_ROUND = 4
_LAST_SWEEPS = 16
_PAIRED = 16  # variables, the strongest, that are tried together
_MAX_TERMS = 48  # shared ones beyond those of one variable, and personal ones
_CELLS_A_ROW = 8  # a term with more cells than this for each row has too few rows in each
_FREE_CELLS = 4096


@dataclass(frozen=True)
class Scope:
    """What a target's search may use.

    Attributes
    ----------
    allowed, required : list of int
        Its parents.
    n_context : int
        The variables that are not targets.
    shared_rows, personal_rows : int
        Table rows for the shared terms, and for one user's own.
    is_personal : bool
        Whether users may have terms of their own.
    habits : list of Term
        Personal terms that must stay, since users have sums for them.
    """

    allowed: list[int]
    required: list[int]
    n_context: int
    shared_rows: int
    personal_rows: int
    is_personal: bool
    habits: list[Term]


def _main_terms(variables: Variables, variable: int) -> Iterator[Term]:
    """The terms of one variable, the simplest first."""
    if variables.numeric[variable]:
        yield Term(scaled_by=variable)
    for resolution in range(len(variables.levels[variable])):
        yield Term(((variable, resolution),))


def _interactions(variables: Variables, strong: list[int], present: list[Term]) -> Iterator[Term]:
    """Pairs of strong variables, and the terms present with one more, or with one seen finer."""
    for a, b in combinations(sorted(strong), 2):
        yield Term(((a, 0), (b, 0)))
        for scale, level in ((a, b), (b, a)):
            if variables.numeric[scale] and variables.n_states[scale] > 2:
                yield Term(((level, 0),), scaled_by=scale)
    for term in present:
        if len(term.parts) + term.personal == 2 and term.scaled_by < 0:
            for k, (variable, resolution) in enumerate(term.parts):
                if resolution < len(variables.levels[variable]) - 2:
                    parts = (*term.parts[:k], (variable, resolution + 1), *term.parts[k + 1 :])
                    yield term._replace(parts=parts)
            for variable in sorted(set(strong) - set(term.variables)):
                yield term._replace(parts=tuple(sorted((*term.parts, (variable, 0)))))


class Search:
    """Chooses and fits the terms of a regression."""

    def __init__(self, model: Regression, scope: Scope) -> None:
        self._model = model
        self._scope = scope
        self._variables = model.variables
        self._mains = [term for v in scope.allowed for term in _main_terms(model.variables, v)]
        self._most_cells = _CELLS_A_ROW * len(model.fit.labels) + _FREE_CELLS

    def run(self) -> None:
        """Add terms in rounds, until a round adds none."""
        model = self._model
        finest = [Term(((v, len(self._variables.levels[v]) - 1),)) for v in self._scope.required]
        keep = frozenset({INTERCEPT, *finest})
        for term in sorted(keep):
            model.add(term, 1.0 if term.parts else MAX_VARIANCE)
        model.sweep(3)
        for _ in range(_LAST_SWEEPS):  # or terms would stand in for the users' slopes
            model.slopes.improve(learn=True)
        # Slopes and the users' own intercepts go first: fine bins could imitate both, but worse.
        simplest = [next(_main_terms(self._variables, v)) for v in self._scope.allowed]
        evidence = self._admit(simplest)
        model.learn(_SWEEPS_A_ROUND // 2, keep)
        for term in self._scope.habits:
            model.add(term, model.score(term)[1])
        keep |= frozenset(self._scope.habits)
        self._admit(self._personal_terms([]))
        model.learn(_SWEEPS_A_ROUND, keep)
        self._admit(simplest)
        for round_number in range(_ROUNDS):
            model.learn(_SWEEPS_A_ROUND, keep)
            strong = self._strongest(evidence)
            # Users whose habits are opposite leave no trace in the population, so every variable
            # is tried for a habit once.
            habits = self._personal_terms(strong if round_number else self._scope.allowed)
            before = set(model.effects)
            pairs = _interactions(self._variables, strong, sorted(before))
            self._admit([*self._mains, *habits, *pairs])
            if set(model.effects) == before:
                break
        model.learn(_LAST_SWEEPS, keep)

    def _strongest(self, evidence: dict[Term, float]) -> list[int]:
        effects = self._model.effects
        habits = {v for term in effects if term.personal for v in term.variables}

        def rank(term: Term) -> tuple[bool, float]:
            is_present = term in effects or term.variables[0] in habits
            return not is_present, -evidence.get(term, 0)

        ranked = sorted(self._mains, key=rank)
        return list(dict.fromkeys(term.variables[0] for term in ranked))[:_PAIRED]

    def _personal_terms(self, variables: list[int]) -> list[Term]:
        if not self._scope.is_personal:
            return []
        terms = [INTERCEPT, *(next(_main_terms(self._variables, v)) for v in variables)]
        terms += [Term(((v, 0),)) for v in variables]
        return [term._replace(personal=True) for term in terms]

    def _admit(self, candidates: list[Term]) -> dict[Term, float]:
        """Add, best first, the candidates whose evidence survives the others' entry."""
        model = self._model
        room = self._room()
        new = [t for t in dict.fromkeys(candidates) if t not in model.effects]
        evidence = {term: model.score(term)[0] for term in new if self._fits(term, room)}
        for term in sorted(evidence, key=lambda term: -evidence[term]):
            needed = _MIN_EVIDENCE[len(term.variables)]
            if evidence[term] > needed and self._fits(term, room):
                gain, variance = model.score(term)
                if gain > needed:
                    model.add(term, variance)
                    room = self._room()
        return evidence

    def _table_rows(self, term: Term) -> int:
        levels = self._variables.levels
        return prod(int(levels[v][k][-1]) + 1 for v, k in term.parts if v < self._scope.n_context)

    def _room(self) -> dict[bool, int]:
        """The table rows left for one more term, by whether it is personal."""
        room = {}
        for personal, n_rows, n_terms in (
            (False, self._scope.shared_rows, _MAX_TERMS + len(self._mains)),
            (True, self._scope.personal_rows, _MAX_TERMS),
        ):
            terms = [term for term in self._model.effects if term.personal == personal]
            room[personal] = n_rows - sum(map(self._table_rows, terms))
            if len(terms) >= n_terms:
                room[personal] = 0
        return room

    def _fits(self, term: Term, room: dict[bool, int]) -> bool:
        if len(term.variables) + term.personal < 2:
            return True
        has_room = self._table_rows(term) <= room[term.personal]
        return has_room and prod(self._model.shape(term)) <= self._most_cells
