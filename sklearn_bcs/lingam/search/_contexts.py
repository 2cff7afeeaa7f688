"""What the data says of a context: whether it is an effect, and which arrows it decides."""

import numpy as np

from ..._core import Array
from ..._core.softmax import fit_softmax, log_softmax
from ..preprocessing._columns import CLEAR, MANY_ROWS, describe_columns, some_rows, standard_scores
from ..preprocessing._context import Context
from ..preprocessing._missing import partial_correlations, precision_of
from ..preprocessing._sample import Sample
from ._confidence import DECIDED, has_outward_tails
from ._density import entropy
from ._prune import EXACT

_MOST_VALUES = 6  # an outcome in words has few
_ONE_SCALE = 0.1  # and they differ along one scale: any second one explains less than this of it
# Nats a row by which a column must fit better as an effect, beside the evidence. Leaving a cause
# out confounds the rest, and real causes often pass half of this.
_MARGIN = 0.02
_SPARSE = 0.25  # the share of the variables that a level moves, if the levels are experiments
# An experiment moves its cause far enough to show a curve, and no coincidence needs ruling out. So
# its equation may be off by this much more, beside the effect's move and the reversed equation's.
_LENIENCE = np.array([7.0, 3.0])


def _links_its_causes(total: Array, within: Array, is_related: Array, n: int) -> bool:
    """Whether holding the column fixed links the related variables, and parts no others."""
    pairs = np.triu(np.outer(is_related, is_related), 1)
    before, after = (np.abs(partial_correlations(c)) * np.sqrt(n) for c in (total, within))
    if not pairs.any() or (before - after > CLEAR - 1).any():
        return False
    # Other variables can hide a link by chance, so the plain correlation must show none either.
    linked = np.maximum(before, np.abs(total) * np.sqrt(n))
    return bool(linked[pairs].max() < CLEAR - 1 and after[pairs].max() > CLEAR + 2)


def _nats_as_effect(score: Array, members: Array) -> float:
    """The log-likelihood by which a logistic regression on `score` beats a shift and a scale."""
    n = len(score)
    counts = members.sum(axis=1)
    rounding = float(describe_columns(score[None]).rounding[0])

    def surprise(values: Array, rounding: float) -> float:
        return float(n * entropy(values.astype(np.float32), np.ones(n, "f"), float(n), rounding))

    deviations = score - (members @ score / counts) @ members
    scales = np.sqrt(members @ deviations**2 / counts + 1e-12) @ members
    as_cause = counts @ np.log(counts / n) - np.log(scales).sum()
    as_cause -= surprise(deviations / scales, rounding / scales.mean())
    design = np.vstack([np.ones(n), score])
    chances = log_softmax(fit_softmax(design, members, None, n_steps=20) @ design)
    return float((members * chances).sum() - surprise(score, rounding) - as_cause)


def is_effect(columns: Array, codes: Array) -> bool:
    """Whether a text column, given as `codes`, is clearly an effect of the variables.

    As a cause it would shift and scale them. As an effect it picks rows out, which links the
    variables that it depends on, and changes their shape. If neither shows, it stays a context.
    """
    rows = some_rows(len(codes), MANY_ROWS)
    values, counts = np.unique(codes[rows], return_counts=True)
    values = values[(counts > CLEAR**2) & (values == values)]
    if not 2 <= len(values) <= _MOST_VALUES:
        return False
    rows = np.arange(len(codes))[rows][np.isin(codes[rows], values)]
    members = (codes[rows] == values[:, None]).astype(float)
    z = standard_scores(columns[:, rows])
    n = len(rows)
    shares = members.mean(axis=1)
    total = z @ z.T / n
    means = z @ members.T / n / np.sqrt(shares)
    # Fisher's discriminant: the combination of the variables that differs most between the values.
    precision = precision_of(total)
    explained, axes = np.linalg.eigh(means.T @ precision @ means)
    loadings = precision @ means @ axes[:, -1]
    is_related = np.abs(loadings) * np.sqrt(n / precision.diagonal()) > CLEAR
    if not is_related.any() or explained[-2] > _ONE_SCALE * explained[-1]:
        return False
    if _links_its_causes(total, total - means @ means.T, is_related, n):
        return True
    score = loadings @ z / np.sqrt(explained[-1])
    if not has_outward_tails(score, members):
        return False
    return _nats_as_effect(score, members) > CLEAR**2 / 2 + _MARGIN * n


def _doubt(
    reverse: Array, direct: Array, partial: float, counts: Array, is_designed: bool
) -> float:
    """How far an equation is from holding at the levels that move its cause; at most 1.

    `direct` are the levels' shifts in that equation, and `reverse` those in the reversed one.
    """
    through = partial * (reverse + partial * direct) / max(1 - partial**2, EXACT)
    signal = np.minimum(np.abs(through), np.abs(reverse))
    weights = counts * (counts * signal**2 > CLEAR**2)
    if not weights.any():
        return 1.0
    left = max(weights @ direct**2 - np.count_nonzero(weights), 0) + 1
    of_signal, of_reverse = np.sqrt(left / (weights @ np.transpose([signal, reverse]) ** 2))
    return float(np.max([of_signal, of_reverse] / _LENIENCE) if is_designed else of_signal)


def experiment_confidence(sample: Sample, parents: Array, context: Context) -> tuple[Array, Array]:
    """(q, q) twice: how surely the contexts show that each edge points forward, and backward.

    A context that shifts a cause, and the effect only through it, is an instrument: the effect's
    equation holds at each of its levels, and the reversed equation does not. For the wrong arrow
    to look so, two shifts would have to cancel. A confidence is 0 unless it decides the arrow.
    """
    doubts = np.ones((2, *parents.shape))
    p = context.shifts.shape[1]
    for block in context.blocks:
        is_seen = context.counts[block] > CLEAR**2
        if is_seen.sum() < 2:
            continue
        counts = context.counts[block][is_seen]
        shifts = np.tile(context.shifts[block][is_seen], len(parents) // p) / sample.scale
        shifts -= np.median(shifts, axis=0)
        is_moved = counts[:, None] * shifts**2 > CLEAR**2
        # Experiments each move a few variables far, where groups that just differ move most.
        is_designed = is_moved.mean() < _SPARSE and len(counts) > 2
        is_designed &= np.abs(shifts).max(axis=0) > 1
        for effect in np.flatnonzero(parents[:p, :p].any(axis=1)).tolist():
            members = np.append(np.flatnonzero(parents[effect]), effect)
            precision = precision_of(sample.correlation[np.ix_(members, members)])
            scale = np.sqrt(precision.diagonal())
            # How far each level moves each member from what the others predict.
            moves = (shifts[:, members] @ precision / scale).T
            for place, cause in enumerate(members[members < p][:-1].tolist()):
                partial = -precision[place, -1] / scale[place] / scale[-1]
                found = (
                    _doubt(moves[place], moves[-1], partial, counts, is_designed[cause]),
                    _doubt(moves[-1], moves[place], partial, counts, is_designed[effect]),
                )
                doubts[:, effect, cause] = np.minimum(doubts[:, effect, cause], found)
    forward, backward = (1 - doubts) * ((1 - doubts >= DECIDED) & (2 * doubts < doubts[::-1]))
    return forward, backward
