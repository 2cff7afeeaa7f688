"""What to adjust for, to see the total effect of one column on another.

Adjusting for a cause's parents gives its total effect. Where edges at the cause are undecided, each
way to direct them gives a set of parents (Maathuis, Kalisch and Bühlmann 2009). Masks here are over
all the table's columns, and matrices are indexed [effect, cause].
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..._core import Array
from .._fitted import FittedLiNGAM
from ..preprocessing._adjustments import EFFECT

_MOST_UNDECIDED = 6  # the strongest edges at a cause, of which every way to direct them is tried
_LINK_LEVEL = 0.001  # of the test by which a text cause goes with a variable


class Links(NamedTuple):
    """A graph among a table's columns.

    Attributes
    ----------
    strengths : (columns, columns) positive for each edge, in the direction that was fitted.
    undecided : a symmetric mask of the edges whose direction is a guess.
    """

    strengths: Array
    undecided: Array


def same_time_links(fitted: FittedLiNGAM) -> Links:
    """The fitted graph's same-time edges."""
    model = fitted.model
    strengths, doubts = np.zeros((2, *[len(fitted.schema.header)] * 2))
    among = np.ix_(fitted.variables, fitted.variables)
    is_edge = model.parents[:, : len(model.order)]
    strengths[among] = is_edge * (model.strengths + np.finfo(float).tiny)
    doubts[among] = model.doubts
    return Links(strengths, doubts + doubts.T > 0)


def link_text_cause(
    links: Links, fitted: FittedLiNGAM, cause: int, codes: Array, columns: Array, is_given: bool
) -> None:
    """Add an edge to each variable that differs between the values of a text column.

    Unless it `is_given` as a context, it may as well be their effect.
    """
    for j, column in zip(fitted.variables, columns, strict=True):
        is_whole = (codes > 0) & (column == column)
        values = column[is_whole]
        if len(values) and (variance := values.var()):
            level = codes[is_whole].astype(int)
            counts = np.bincount(level)
            between = np.bincount(level, values - values.mean()) ** 2 @ (1 / np.maximum(counts, 1))
            if chdtrc(max(np.count_nonzero(counts) - 1, 1), between / variance) < _LINK_LEVEL:
                ends = (cause, j) if cause in fitted.adjusted(EFFECT) else (j, cause)
                links.strengths[ends] = np.sqrt(between / variance / len(values))
                links.undecided[cause, j] = links.undecided[j, cause] = not is_given


def reach(steps: Array, start: Array) -> Array:
    """`start`, and all to which `steps[to, from]` lead from it."""
    found = start
    while (new := steps[:, found].any(axis=1) & ~found).any():
        found = found | new
    return found


def adjustment_sets(
    links: Links, after: Array, is_variable: Array, cause: int, effect: int, is_whole: Array
) -> list[Array]:
    """The sets of variables that the graph allows. The first is that of the fitted arrows.

    `after` is the user's order. A variable that no edge ties to the cause may yet be a weak cause
    of it, or a weak effect, so those that are `is_whole` enough go in or out together.
    """
    is_cause, is_effect = np.eye(len(after), dtype=bool)[[cause, effect]]
    edges = links.strengths > 0
    decided = edges & ~links.undecided
    later = after[:, cause] | after[:, effect] | is_cause | is_effect
    earlier = after[cause] & is_variable
    free = is_variable & ~later & ~earlier
    # Asking says that the cause comes first, so an arrow from the effect's side is in doubt too.
    follows_effect = reach(edges, is_effect)
    is_undecided = free & (links.undecided[cause] | (edges[cause] & follows_effect))
    parents = earlier | (free & decided[cause] & ~is_undecided)
    steps = (edges | links.undecided) & ~is_effect & ~parents[:, None]
    may_follow = reach(edges, reach(steps, is_cause | is_undecided) | is_effect)
    unrelated = free & ~parents & ~may_follow & is_whole

    as_fitted = is_undecided & edges[cause] & ~follows_effect
    strengths = (links.strengths[cause] + links.strengths[:, cause]) * is_undecided
    strongest = np.argsort(-strengths)[: min(is_undecided.sum(), _MOST_UNDECIDED)]
    choices = [as_fitted, is_undecided, is_undecided & False]
    for directions in product([False, True], repeat=len(strongest)):
        choices.append(as_fitted.copy())
        choices[-1][strongest] = directions
    sets = [parents | chosen | extra for chosen in choices for extra in (unrelated, False)]
    return list({mask.tobytes(): mask for mask in sets}.values())
