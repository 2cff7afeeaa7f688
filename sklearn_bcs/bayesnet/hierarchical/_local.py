"""One target's local model: a regression on terms.

A term's weights vary with the levels of up to three variables, or multiply a numeric variable's
score, and are shared or each user's own. The variables in the terms are the target's parents.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from ..._core import Array, saved_as
from ..._tables import Binning
from ..network._coding import Batch
from ..network._inference import UNAVAILABLE_LOGIT
from ._slopes import SlopePrior, Slopes
from ._softmax import Design, newton_step, score_term, shift, start_fit

_RESOLUTIONS = (3, 8)  # a numeric variable is also seen in this few levels
_LEAST_FREEDOM = 0.15  # degrees, below which a term's prior has shrunk it to nothing
_NO_VALUES = np.empty(0, np.float32)


@saved_as("bn_term")
class Term(NamedTuple):
    """Which weights a term has."""

    parts: tuple[tuple[int, int], ...] = ()  # (variable, resolution); resolution 0 is the coarsest
    scaled_by: int = -1
    personal: bool = False

    @property
    def variables(self) -> list[int]:
        """The variables that the term depends on."""
        variables = [variable for variable, _ in self.parts]
        return [*variables, self.scaled_by] if self.scaled_by >= 0 else variables


INTERCEPT = Term()


@saved_as("bn_variables")
@dataclass(frozen=True)
class Variables:
    """What the training rows showed of the context variables, and then of the targets.

    Attributes
    ----------
    n_states, numeric : ndarray
    counts : list of ndarray
        The rows' weight in each state.
    levels : list of list of ndarray
        For each resolution, each state's level. The unknown state has level 0.
    scores : ndarray of shape (n_variables, n_states)
        The value that a numeric variable has in each of its bins.
    """

    n_states: Array
    numeric: Array
    counts: list[Array]
    levels: list[list[Array]]
    scores: Array

    def shape(self, term: Term) -> list[int]:
        """How many levels each of a term's parts has."""
        return [int(self.levels[v][resolution][-1]) + 1 for v, resolution in term.parts]


def _levels(counts: Array, numeric: bool) -> list[Array]:
    """A variable's levels, from the coarsest to the states themselves."""
    middles = np.cumsum(counts[1:]) - counts[1:] / 2
    resolutions = []
    for n_levels in _RESOLUTIONS:
        if numeric and len(counts) - 1 > 1.5 * n_levels:
            groups = np.minimum(n_levels * middles // (counts[1:].sum() or 1), n_levels - 1)
            resolutions.append(np.append(0, 1 + np.unique(groups, return_inverse=True)[1]))
    return [levels.astype(np.uint32) for levels in (*resolutions, np.arange(len(counts)))]


def _scores(values: Array, states: Array, weights: Array, counts: Array) -> Array:
    """Each bin's mean, with its tails drawn in, and standardised."""
    seen = np.flatnonzero(counts[1:]) + 1
    if len(seen) < 2:
        return np.zeros(len(counts) - 1)
    shares = counts[seen] / counts[seen].sum()
    scaled = np.nan_to_num(values / np.nanmax(np.abs(values)))
    means = np.bincount(states, weights * scaled)[seen] / counts[seen]
    means -= means[np.searchsorted(np.cumsum(shares), 0.5)]
    means = np.arcsinh(means / max(2 * shares @ np.abs(means), 1e-300))
    means -= shares @ means
    means /= max(np.sqrt(shares @ means**2), 1e-300)
    return np.asarray(np.interp(np.arange(1, len(counts)), seen, means))


def describe(binning: Binning, n_states: Array, batch: Batch, values: Array) -> Variables:
    """The variables' counts, levels and scores."""
    numeric = np.pad(binning.numeric, (0, len(n_states) - len(binning.numeric)))
    scores = np.zeros((len(n_states), n_states[numeric].max(initial=0) + 1))
    counts = []
    for v, size in enumerate(n_states.tolist()):
        states = np.ascontiguousarray(batch.states[:, v])
        counts.append(np.bincount(states, batch.weights, size + 1))
        if numeric[v]:
            scores[v, 1 : size + 1] = _scores(values[:, v], states, batch.weights, counts[v])
    levels = [_levels(c, ordered) for c, ordered in zip(counts, numeric, strict=True)]
    return Variables(n_states, numeric, counts, levels, scores)


@dataclass
class Effect:
    """A term in a regression."""

    design: Design
    weights: Array  # (classes, cells)
    variances: Array  # of each class's weights
    earlier: Array | None  # the natural parameters of rows that are not in the regression


class Regression:
    """A target's terms, fitted to some rows. The rows' users are numbered from 1, nobody as 0."""

    def __init__(
        self,
        variables: Variables,
        batch: Batch,
        target: int,
        slope_prior: SlopePrior,
        logits: Array | None = None,
    ) -> None:
        self.variables = variables
        self._states = batch.states
        numbers = np.arange(len(batch.members), dtype=np.uint32) + (batch.users[0] > 0)
        self._users = np.repeat(numbers, np.diff(batch.bounds))
        self.n_users = int(numbers[-1]) + 1
        if logits is None:
            logits = np.zeros((variables.n_states[target], len(batch)), np.float32)
            if batch.unavailable.size:
                logits[batch.unavailable.T] = UNAVAILABLE_LOGIT
        self.fit = start_fit(batch.states[:, target] - 1, batch.weights, logits)
        self.slopes = Slopes(slope_prior, self.fit, batch.attributes, self._users)
        self.effects: dict[Term, Effect] = {}
        self._levels: dict[tuple[int, int], Array] = {}
        self._scores = {-1: _NO_VALUES}

    def shape(self, term: Term) -> list[int]:
        """The levels of each part, after the users if the term is personal."""
        sizes = self.variables.shape(term)
        return [self.n_users, *sizes] if term.personal else sizes

    def design(self, term: Term) -> Design:
        """The cell and the value of each row."""
        for v, resolution in set(term.parts) - self._levels.keys():
            levels = self.variables.levels[v][resolution]
            self._levels[v, resolution] = levels.take(self._states[:, v])
        if term.scaled_by not in self._scores:
            scores = self.variables.scores[term.scaled_by].astype(np.float32)
            self._scores[term.scaled_by] = scores.take(self._states[:, term.scaled_by])
        axes = [self._levels[part] for part in term.parts]
        if term.personal:
            axes.insert(0, self._users)
        shape = self.shape(term)
        cells = axes[0] if axes else np.zeros(len(self._users), np.uint32)
        for size, levels in zip(shape[1:], axes[1:], strict=True):
            cells = cells * np.uint32(size) + levels
        return Design(cells, self._scores[term.scaled_by], prod(shape))

    def score(self, term: Term) -> tuple[float, float]:
        """The evidence for adding a term, in nats, and its best prior variance."""
        return score_term(self.fit, self.design(term))

    def add(
        self,
        term: Term,
        variances: Array | float,
        weights: Array | None = None,
        earlier: Array | None = None,
    ) -> None:
        """Add a term, at given weights or after a first step from zero."""
        design = self.design(term)
        n_classes = len(self.fit.logits)
        start = np.zeros((n_classes, design.n_cells), np.float32) if weights is None else weights
        effect = Effect(design, start, np.full(n_classes, variances), earlier)
        self.effects[term] = effect
        if weights is None:
            newton_step(self.fit, design, start, effect.variances, False, earlier)
        else:
            shift(self.fit, design, start)

    def sweep(self, n_sweeps: int) -> None:
        """Improve each term's weights in turn."""
        for _ in range(n_sweeps):
            self.slopes.improve(learn=False)
            for effect in self.effects.values():
                newton_step(
                    self.fit, effect.design, effect.weights, effect.variances, False, effect.earlier
                )

    def learn(self, n_sweeps: int, keep: frozenset[Term]) -> None:
        """Improve each term's weights and prior in turn. Drop idle terms, except `keep`."""
        for _ in range(n_sweeps):
            self.slopes.improve(learn=True)
            for term, effect in list(self.effects.items()):
                freedom = newton_step(
                    self.fit, effect.design, effect.weights, effect.variances, term != INTERCEPT
                )
                if freedom < _LEAST_FREEDOM and term not in keep:
                    shift(self.fit, effect.design, -self.effects.pop(term).weights)
