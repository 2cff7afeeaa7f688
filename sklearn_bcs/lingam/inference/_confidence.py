"""The evidence that each edge points the right way, and the reason for any doubt."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit

from ..._core import Array
from .._density import entropy
from .._equations import Equations, family, is_exact, logistic_equations
from ..preprocessing._columns import some_rows
from ..preprocessing._sample import Sample
from ..search._direct import negentropy
from ..search._likelihood import equation_cost, evidence_of
from ..search._prune import EXACT
from ._misfit import KINDS, cross_table, misfit_p_values, quantile_bins, two_valued_p_values

DECIDED = 0.9  # the least confidence of an edge that is shown without a doubt
DOUBTS = ("", "weak evidence", "nearly normal noise", "no noise", "misfit next to it", *KINDS)
_NO_DOUBT, WEAK_EVIDENCE, _NORMAL, _NO_NOISE, _MISFIT_NEARBY, _FIRST_MISFIT = range(6)

_MISFIT_LEVEL = 0.01  # of each kind's test: about one sound edge in twenty fails one
_GROSS_MISFIT_LEVEL = 5e-4  # a misfit this clear spoils the disturbance for the other edges too
_MOST_ROWS = 20_000  # with more, the tests would reject every model of real measurements
_FIRST_ROWS = 1000  # on these most edges are already beyond doubt
_CERTAIN = 1 - 1e-6
_LEAST_ROWS = 10


class Verdicts(NamedTuple):
    """For each same-time edge, indexed [effect, cause]."""

    confidence: Array  # the probability that it points the right way; 0.5 is a coin toss
    doubts: Array  # positions in DOUBTS


def _luck(size: float) -> float:
    """The nats by which two normal disturbances can seem non-normal, with a search's help.

    Fitted to the largest values in simulations of 60 to 5,000 rows. The last term is there because
    on few rows one far value goes a long way.
    """
    return math.log(size) + 7 + 150 / math.sqrt(size)


def _expit(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


class _Judge:
    """Compares edges with their reversals, on the rows of one sample."""

    def __init__(self, sample: Sample, equations: Equations, parents: Array) -> None:
        self._sample = sample
        self._equations = equations
        self._parents = parents
        self._evidence = evidence_of(sample)
        self._shapes: dict[int, tuple[float, float]] = {}  # on all the rows

    def _shape(self, i: int, weights: Array, size: float) -> tuple[float, float]:
        """A disturbance's entropy and negentropy."""
        on_all_rows = weights is self._sample.weights
        if on_all_rows and i in self._shapes:
            return self._shapes[i]
        e = self._equations.disturbances[i]
        unit = 1 / math.sqrt(max(float((e * e) @ weights) / size, EXACT))
        own = entropy(e, weights, size, self._sample.rounding[i])
        shape = own, negentropy(e, e, unit, 0.0, weights, size)
        if on_all_rows:
            self._shapes[i] = shape
        return shape

    def _reversal_entropy(self, effect: int, cause: int, weights: Array, size: float) -> float:
        """Of the two disturbances that the reversed edge would have, with the same covariance."""
        e = self._equations.disturbances
        weight = float(self._equations.weights[effect, cause])
        variances = self._equations.variances
        back = float(weight * variances[cause] / (variances[effect] + weight**2 * variances[cause]))
        source = e[effect] + weight * e[cause]
        rounding = self._sample.rounding
        of_source = entropy(source, weights, size, rounding[effect])
        return float(of_source + entropy(e[cause] - back * source, weights, size, rounding[cause]))

    def _involved(self, effect: int, cause: int) -> Array:
        return np.asarray(family(self._parents, effect) | self._parents[cause])

    def _two_valued_ratio(self, effect: int, cause: int) -> float:
        """The log-likelihood ratio of an edge with a logistic equation on either side."""
        involved = self._involved(effect, cause)
        outcomes = self._sample.outcomes
        shared = involved.copy()
        shared[[effect, cause]] = False

        def cost(first: int, second: int) -> float:
            with_first = shared.copy()
            with_first[first] = True
            source = equation_cost(self._evidence, outcomes, first, shared, involved)
            target = equation_cost(self._evidence, outcomes, second, with_first, involved)
            return float(sum(source) + sum(target))

        return cost(effect, cause) - cost(cause, effect)

    def judge(self, effect: int, cause: int, inflation: float) -> tuple[float, int]:
        """An edge's confidence if the model fits it, and what keeps that low if it is.

        Serial dependence divides the evidence by `inflation`.
        """
        weights = self._sample.weights
        size = self._sample.size
        if self._sample.observed is not None:
            weights = self._sample.weights_with(self._involved(effect, cause))
            size = float(weights.sum())
        if size < _LEAST_ROWS:
            return 0.5, WEAK_EVIDENCE
        # A ratio counts by half, since the search has already picked the luckier direction.
        outcomes = self._sample.outcomes
        if outcomes is not None and outcomes.row[[effect, cause]].max() >= 0:
            ratio = self._two_valued_ratio(effect, cause) / inflation - _luck(size)
            return max(_expit(ratio / 2), 0.5), WEAK_EVIDENCE
        of_effect = self._shape(effect, weights, size)
        of_cause = self._shape(cause, weights, size)
        gain = self._reversal_entropy(effect, cause, weights, size) - of_effect[0] - of_cause[0]
        lead = max(_expit(size * gain / inflation / 2) - 0.5, 0)
        # It counts only as far as the disturbances are shown not to be normal.
        non_normal = _expit(size * (of_effect[1] + of_cause[1]) / inflation - _luck(size))
        return 0.5 + non_normal * lead, _NORMAL if non_normal < DECIDED else WEAK_EVIDENCE


def edge_p_values(sample: Sample, equations: Equations, parents: Array, edges: Array) -> Array:
    """For each (effect, cause) in `edges`, the p-value of each kind of misfit."""
    causes = quantile_bins(sample.z[: edges[:, 1].max() + 1], sample.weights)
    disturbances = quantile_bins(equations.disturbances, sample.weights)
    weights = {i: sample.weights_with(family(parents, i)) for i in set(edges[:, 0].tolist())}
    tables = [
        cross_table(causes.bins[j], disturbances.bins[i], weights[i]) for i, j in edges.tolist()
    ]
    p_values = misfit_p_values(np.array(tables), causes, disturbances, edges)
    if (outcomes := sample.outcomes) is not None:
        slopes, constants = logistic_equations(sample, parents)
        rates = expit(slopes @ sample.z + constants[:, None] + outcomes.offsets)
        for k, (i, j) in enumerate(edges.tolist()):
            if (row := outcomes.row[i]) >= 0:
                residuals = outcomes.is_high[row] - rates[row]
                p_values[k] = two_valued_p_values(causes.bins[j], residuals, weights[i])
    return p_values


def misfits(p_values: Array) -> Array:
    """For each edge, the position in `KINDS` of what looks most wrong, or -1 if nothing does."""
    with np.errstate(divide="ignore"):  # Fisher's combination finds a little of every kind
        combined = chdtrc(2 * len(KINDS), -2 * np.log(p_values).sum(axis=1))
    is_misfit = (p_values.min(axis=1) < _MISFIT_LEVEL) | (combined < 2 * _MISFIT_LEVEL)
    return np.where(is_misfit, p_values.argmin(axis=1), -1)


def _on_some_rows(sample: Sample, equations: Equations, most: int) -> tuple[Sample, Equations]:
    rows = some_rows(len(sample.weights), most)
    disturbances = np.ascontiguousarray(equations.disturbances[:, rows])
    return sample.take(rows), equations._replace(disturbances=disturbances)


def judge_edges(
    sample: Sample, equations: Equations, parents: Array, serial_inflation: Array
) -> Verdicts:
    """Rate each edge against its reversal, and at 0.5 where the model does not fit it."""
    p = len(parents)
    is_edge = parents[:, :p]
    verdicts = Verdicts(0.5 * is_edge, (_NO_NOISE * is_edge).astype(np.int8))
    has_noise = ~is_exact(sample, equations)
    edges = np.argwhere(is_edge & has_noise & has_noise[:, None])
    if not len(edges):
        return verdicts
    sample, equations = _on_some_rows(sample, equations, _MOST_ROWS)
    judges = [_Judge(sample, equations, parents)]
    if len(sample.weights) > 2 * _FIRST_ROWS:
        judges.insert(0, _Judge(*_on_some_rows(sample, equations, _FIRST_ROWS), parents))
    p_values = edge_p_values(sample, equations, parents, edges)
    kinds = misfits(p_values)
    is_spoilt = np.isin(np.arange(p), edges[p_values.min(axis=1) < _GROSS_MISFIT_LEVEL, 0])
    for (effect, cause), kind in zip(edges.tolist(), kinds.tolist(), strict=True):
        if kind >= 0 or is_spoilt[effect] or is_spoilt[cause]:
            verdicts.doubts[effect, cause] = _FIRST_MISFIT + kind if kind >= 0 else _MISFIT_NEARBY
            continue
        for judge in judges:
            confidence, doubt = judge.judge(effect, cause, serial_inflation[effect, cause])
            if confidence > _CERTAIN:
                break
        verdicts.confidence[effect, cause] = confidence
        verdicts.doubts[effect, cause] = doubt if confidence < DECIDED else _NO_DOUBT
    return verdicts
