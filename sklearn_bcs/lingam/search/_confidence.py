"""The evidence that each edge points the right way, and the reason for any doubt."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, expit

from ..._core import Array, Constraints
from ..preprocessing._columns import CLEAR, LEAST_ROWS, MANY_ROWS, SOME_ROWS, some_rows
from ..preprocessing._sample import Sample
from ._density import entropy
from ._direct import negentropy
from ._equations import Equations, family, is_exact, logistic_equations
from ._likelihood import equation_cost, evidence_of
from ._misfit import KINDS, hidden_cause_scores, misfit_p_values, quantile_bins, two_valued_p_values
from ._prune import EXACT

DECIDED = 0.9  # the least confidence of an edge that is shown without a doubt
DOUBTS = ("", "weak evidence", "nearly normal noise", "no noise", "misfit next to it", *KINDS)
WEAK_EVIDENCE, _NORMAL, _NO_NOISE, _MISFIT_NEARBY, _FIRST_MISFIT = range(1, 6)

_MISFIT_LEVEL = 0.01  # of each kind's test: about one sound edge in twenty fails one
_CONFOUNDED = 2.0  # standard errors, which one sound edge in forty passes
_GROSS_MISFIT_LEVEL = 5e-4  # a misfit this clear spoils the disturbance for the other edges too
_CERTAIN = 1 - 1e-6
# An edge is strong if it explains this share of what the other parents leave. A weak one must gain
# these nats on the side of its effect, and this share of its whole gain.
_STRONG = 0.4
_LEAST_SHARPENING = 3.0
_EFFECTS_SHARE = 0.08
_OUTWARD = 0.2  # the skewness with which picking rows out leaves the tails of the end groups


class Verdicts(NamedTuple):
    """For each same-time edge, indexed [effect, cause]."""

    confidence: Array  # the probability that it points the right way; 0.5 is a coin toss
    doubts: Array  # positions in DOUBTS

    def raised_to(self, confidence: Array) -> Verdicts:
        """With the confidence that other evidence gives, where that is higher."""
        p = len(self.confidence)
        raised = np.maximum(self.confidence, confidence[:p, :p])
        return Verdicts(raised, self.doubts * (raised < DECIDED))


def _luck(size: Any) -> Any:
    """The nats by which two normal disturbances can seem non-normal, with a search's help.

    Fitted to the largest values in simulations of 60 to 5,000 rows. The last term is there because
    on few rows one far value goes a long way.
    """
    return np.log(size) + 7 + 150 / np.sqrt(size)


def _two_valued_ratio(sample: Sample, parents: Array, effect: int, cause: int) -> float:
    """The log-likelihood ratio of an edge with a logistic equation on either side."""
    evidence = evidence_of(sample)
    involved = family(parents, effect) | parents[cause]
    shared = involved.copy()
    shared[[effect, cause]] = False

    def cost(first: int, second: int) -> float:
        with_first = shared.copy()
        with_first[first] = True
        source = equation_cost(evidence, sample.outcomes, first, shared, involved)
        target = equation_cost(evidence, sample.outcomes, second, with_first, involved)
        return float(sum(source) + sum(target))

    return cost(effect, cause) - cost(cause, effect)


def has_outward_tails(score: Array, members: Array) -> bool:
    """Whether the group that scores lowest trails off downward, and the highest upward.

    An effect with few values leaves this mark on its cause, as a shift or a scale of it cannot.
    `members` is a mask of shape (groups, rows).
    """
    if not members.any(axis=1).all():
        return False
    means = members @ score / members.sum(axis=1)
    ends = (score[members[k] > 0] - means[k] for k in (means.argmin(), means.argmax()))
    low, high = (np.mean((end / (end.std() + 1e-12)).clip(-CLEAR, CLEAR) ** 3) for end in ends)
    return bool(min(-low, high) > _OUTWARD)


def _may_decide_two_values(sample: Sample, effect: int, of_cause: Array, weights: Array) -> bool:
    """Whether an edge with a two-valued end has more for it than the shape of its cause."""
    assert sample.outcomes is not None
    if (row := sample.outcomes.row[effect]) < 0:
        return True
    members = np.equal.outer([0, 1], sample.outcomes.is_high[row]) & (weights > 0)
    return has_outward_tails(of_cause, members)


def _shape(e: Array, weights: Array, size: float, rounding: float) -> tuple[float, float]:
    """A disturbance's entropy and negentropy."""
    unit = 1 / math.sqrt(max(float((e * e) @ weights) / size, EXACT))
    return entropy(e, weights, size, rounding), negentropy(e, e, unit, 0.0, weights, size)


def _evidence(sample: Sample, equations: Equations, parents: Array, edges: Array) -> Array:
    """(4, edges), in nats unless noted.

    These are how much better each edge fits than its reversal; how much of that is on the side of
    the effect; how far the two disturbances are from normal; and the rows that say so.
    """
    e = equations.disturbances
    rounding = sample.rounding.tolist()
    variances = equations.variances.tolist()
    is_two_valued = np.zeros(len(e), bool) if sample.outcomes is None else sample.outcomes.row >= 0
    shapes: dict[int, tuple[float, float]] = {}
    found = np.zeros((len(edges), 4))
    weights = sample.weights
    size = sample.size
    for k, (i, j) in enumerate(edges.tolist()):
        if sample.observed is not None:  # each edge then has its own rows
            weights = sample.weights_with(family(parents, i) | parents[j])
            size = float(weights.sum())
            shapes.clear()
        slope = float(equations.weights[i, j])
        share = 1 - variances[i] / (variances[i] + slope**2 * variances[j])
        if size < LEAST_ROWS or not share:
            continue
        if is_two_valued[i] or is_two_valued[j]:
            if not is_two_valued[[i, j]].all() and _may_decide_two_values(sample, i, e[j], weights):
                ratio = _two_valued_ratio(sample, parents, i, j) - _luck(size)
                found[k] = ratio, np.inf, np.inf, size
            continue
        for end in {i, j} - shapes.keys():
            shapes[end] = _shape(e[end], weights, size, rounding[end])
        # The two disturbances that the reversed edge would have, with the same covariance.
        source = e[i] + slope * e[j]
        of_effect = entropy(source, weights, size, rounding[i]) - shapes[i][0]
        of_cause = entropy(e[j] - share / slope * source, weights, size, rounding[j]) - shapes[j][0]
        sharpening = np.inf if share > _STRONG else of_effect + math.log1p(-share) / 2
        negentropies = shapes[i][1] + shapes[j][1]
        found[k] = size * (of_effect + of_cause), size * sharpening, size * negentropies, size
    return found.T


def _compare_with_reversals(
    sample: Sample, equations: Equations, parents: Array, edges: Array
) -> tuple[Array, Array]:
    """Each edge's confidence if the model fits it; and the chance that its noise shows a side.

    A variable with a floor or other hard edges looks like a cause even where it is an effect, since
    those edges stay put. On a weak edge no test of fit would notice. So there the effect's side
    must speak too: taking the cause out must leave it less normal.
    """
    *nats, sizes = _evidence(sample, equations, parents, edges)
    gains, sharpening, negentropies = nats / equations.inflation[edges[:, 0], edges[:, 1]]
    margins = negentropies - _luck(np.maximum(sizes, 1))
    margins = np.minimum(margins, sharpening - _LEAST_SHARPENING - _EFFECTS_SHARE * gains)
    non_normal = np.where(sizes > 0, expit(margins), 1)
    # A gain counts by half, since the search has already picked the luckier direction.
    return 0.5 + non_normal * np.maximum(expit(gains / 2) - 0.5, 0), non_normal


def edge_p_values(sample: Sample, errors: Array, parents: Array, edges: Array) -> Array:
    """For each (effect, cause) in `edges`, the p-value of each kind of misfit in the `errors`."""
    # The disturbances, and then the causes, are binned together.
    binned = quantile_bins(np.vstack([errors, sample.z[: edges[:, 1].max() + 1]]), sample.weights)
    pairs = edges + np.array([0, len(errors)])
    weights = [sample.weights] * len(errors)
    if sample.observed is not None:
        weights = [sample.weights_with(family(parents, i)) for i in range(len(errors))]
    p_values = misfit_p_values(binned, pairs, [weights[i] for i in edges[:, 0].tolist()])
    if (outcomes := sample.outcomes) is not None:
        slopes, constants = logistic_equations(sample, parents)
        rates = expit(slopes @ sample.z + constants[:, None] + outcomes.offsets)
        for k, (i, j) in enumerate(pairs.tolist()):
            if (row := outcomes.row[i]) >= 0:
                residuals = outcomes.is_high[row] - rates[row]
                p_values[k] = two_valued_p_values(binned.bins[j], residuals, weights[i])
    return p_values


def misfits(p_values: Array) -> Array:
    """For each edge, the position in `KINDS` of what looks most wrong, or -1 if nothing does."""
    with np.errstate(divide="ignore"):  # Fisher's combination finds a little of every kind
        combined = chdtrc(2 * len(KINDS), -2 * np.log(p_values).sum(axis=1))
    is_misfit = (p_values.min(axis=1) < _MISFIT_LEVEL) | (combined < 2 * _MISFIT_LEVEL)
    return np.where(is_misfit, p_values.argmin(axis=1), -1)


def _may_be_confounded(sample: Sample, equations: Equations, parents: Array, edges: Array) -> Array:
    """A mask of the edges that look as if a hidden cause of both ends had made them."""
    sample, equations = _on_some_rows(sample, equations, max(MANY_ROWS // len(parents), SOME_ROWS))
    weights = sample.weights[None]
    if sample.observed is not None:
        weights = np.array([sample.weights_with(family(parents, i)) for i in range(len(parents))])
    ends = edges[:, 0], edges[:, 1]
    scores = hidden_cause_scores(equations.disturbances, weights)[ends]
    found = scores * np.sign(equations.weights[ends]) > _CONFOUNDED * np.sqrt(
        equations.inflation[ends]
    )
    return np.asarray(
        found if sample.outcomes is None else found & (sample.outcomes.row[ends[0]] < 0)
    )


def _on_some_rows(sample: Sample, equations: Equations, most: int) -> tuple[Sample, Equations]:
    if len(sample.weights) <= most:
        return sample, equations
    rows = some_rows(len(sample.weights), most)
    disturbances = np.ascontiguousarray(equations.disturbances[:, rows])
    return sample.take(rows), equations._replace(disturbances=disturbances)


def _rate(
    sample: Sample, equations: Equations, parents: Array, edges: Array
) -> tuple[Array, Array]:
    """The confidence in each of these edges, and the doubt about it."""
    sample, equations = _on_some_rows(sample, equations, MANY_ROWS)
    p_values = edge_p_values(sample, equations.disturbances, parents, edges)
    kinds = misfits(p_values)
    kinds[(kinds < 0) & _may_be_confounded(sample, equations, parents, edges)] = len(KINDS) - 1
    is_spoilt = np.zeros(len(parents), bool)
    is_spoilt[edges[p_values.min(axis=1) < _GROSS_MISFIT_LEVEL, 0]] = True
    doubts = np.where(kinds >= 0, _FIRST_MISFIT + kinds, _MISFIT_NEARBY)
    confidence = np.full(len(edges), 0.5)
    is_open = (kinds < 0) & ~is_spoilt[edges].any(axis=1)
    n_rows = len(sample.weights)
    for most in [SOME_ROWS, n_rows] if n_rows > 2 * SOME_ROWS else [n_rows]:
        part = _on_some_rows(sample, equations, most)
        confidence[is_open], non_normal = _compare_with_reversals(*part, parents, edges[is_open])
        doubts[is_open] = np.where(non_normal < DECIDED, _NORMAL, WEAK_EVIDENCE)
        is_open &= confidence <= _CERTAIN
    return confidence, doubts * (confidence < DECIDED)


def judge_edges(
    sample: Sample, equations: Equations, parents: Array, known: Constraints
) -> Verdicts:
    """Rate each edge against its reversal, and at 0.5 where the model does not fit it.

    Whatever the data says, a direction that the user's knowledge fixes is not in doubt.
    """
    p = len(equations.variances)
    is_edge = parents[:p, :p]
    confidence = 0.5 * is_edge
    doubts = (_NO_NOISE * is_edge).astype(np.int8)
    has_noise = ~is_exact(sample, equations)
    is_rated = is_edge & has_noise & has_noise[:, None]
    if is_rated.any():
        edges = np.argwhere(is_rated)
        confidence[is_rated], doubts[is_rated] = _rate(sample, equations, parents[:p], edges)
    return Verdicts(confidence, doubts * known.allowed[:p, :p].T)
