"""Carry the users' sums over to a population that was fitted anew.

Its bins may have moved, and it may have more categories and classes. Each of its weights takes
the sums of the old weight that the same values picked.
"""

from dataclasses import dataclass

import numpy as np

from ..._core import Array
from ..._tables import Binning
from ..network._coding import Coding
from ._hierarchy import SLOPES, Hierarchy
from ._local import Term, Variables


def _examples(binning: Binning) -> Array:
    """A value in each state of each variable, as (states, variables)."""
    states = np.arange(binning.n_states.max() + 1)[:, None]
    values = np.where((states == 0) | (states == binning.missing_states), np.nan, states)
    for v in np.flatnonzero(binning.numeric):
        size = binning.n_states[v]
        values[1 : size + 1, v] = np.append(binning.edges[v, : size - 1], np.finfo(float).max)
    return values


@dataclass(frozen=True)
class Earlier:
    """What a full fit keeps of the one before it.

    Attributes
    ----------
    coding : Coding
    hierarchy : Hierarchy
    sums : ndarray
        Nobody's, then each user's.
    class_places : list of ndarray
        For each target, where its classes are among today's.
    """

    coding: Coding
    hierarchy: Hierarchy
    sums: Array
    class_places: list[Array]

    def habits(self, variables: Variables) -> list[list[Term]]:
        """Each target's personal terms that today's variables can still make."""
        # A column that was empty and now holds times renumbers the variables.
        is_same_layout = len(variables.levels) == len(self.hierarchy.variables.levels)

        def is_possible(term: Term) -> bool:
            return all(is_same_layout and k < len(variables.levels[v]) for v, k in term.parts)

        terms = ([prior.term for prior in priors] for priors in self.hierarchy.priors)
        return [list(filter(is_possible, each)) for each in terms]

    def _old_states(self, coding: Coding) -> list[Array]:
        """For each state of each of today's variables, the old state, or 0 if it is new."""
        n_old = len(self.coding.binning.n_states)
        context = self.coding.binning.states(_examples(coding.binning)[:, :n_old].copy())
        states = list(context.T) + [context[:, 0]] * (len(coding.binning.n_states) - n_old)
        for places, size in zip(self.class_places, coding.n_states[len(states) :], strict=True):
            today = places
            before = np.arange(len(places))
            if len(coding.targets) == 1:  # rare classes share a state, and late ones have none
                is_known = self.coding.outcomes < self.coding.n_classes[0]
                today = coding.outcomes[places[is_known]]
                before = self.coding.outcomes[is_known]
            states.append(np.zeros(size + 1, int))
            states[-1][today + 1] = before + 1
        return states

    def carried(self, coding: Coding, hierarchy: Hierarchy) -> Array:
        """The sums, in today's places."""
        old = self.hierarchy
        states = self._old_states(coding)
        sums = np.zeros((len(self.sums), hierarchy.n_sums), np.float32)
        sums[:, 0] = self.sums[:, 0]
        for key in hierarchy.places.keys() & old.places.keys() - {SLOPES}:
            block, term = key
            places = hierarchy.places[key]
            classes = states[coding.targets[block]][1:] - 1
            levels = []
            for v, k in term.parts:
                today = hierarchy.variables.levels[v][k]
                middles = np.bincount(today, np.arange(len(today))) // np.bincount(today)
                levels.append(old.variables.levels[v][k][states[v][middles.astype(int)]])
            is_old = classes >= 0
            sources = old.places[key][np.ix_(classes[is_old], *levels)]
            sums[:, places[is_old]] = self.sums[:, sources]
        if places_of_slopes := hierarchy.places[SLOPES].tolist():
            before = self.coding.alternatives.scales.max(axis=1)
            ratios = coding.alternatives.scales.max(axis=1) / np.where(before > 0, before, np.inf)
            factors = np.outer(ratios, np.append(ratios, 1))
            sums[:, places_of_slopes] = self.sums[:, old.places[SLOPES]] * factors
        return sums
