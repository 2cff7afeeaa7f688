"""Which equation broke in some unusual rows."""

from typing import Any

import numpy as np

from ..._core import Array
from ..._core.results import Table
from ..._core.sklearn_private import validate_params
from ..._tables import read_features
from .._fitted import UNKNOWN, FittedLiNGAM, Rows
from .._interventions import responses
from .._lingam import LiNGAM
from .._model import StructuralModel
from ..preprocessing._cleaning import Cells, masked
from ._adjustment_sets import reach

_ROUNDING = 1e-6  # a constant that moves by less, relative to its size, was only written otherwise


def _surprise(standardized: Array, is_read: Array) -> Array:
    """For each column, how far the rows are from usual together, in standard errors.

    That is the shift that they share, or if it is more, the excess of their squares.
    """
    values = standardized * is_read
    counts = np.maximum(is_read.sum(axis=0), 1)
    shift = values.sum(axis=0) ** 2 / counts
    excess = (np.square(values).sum(axis=0) - (counts - 1)) / np.sqrt(counts)
    return np.asarray(np.sqrt(np.maximum(shift, excess)))


def _scores(model: StructuralModel, disturbances: Array, mixing: Array, is_read: Array) -> Array:
    """How surprising each variable's disturbance is.

    A variable with an undecided edge may really have other parents. Had it none, its own move
    would count. So it gets the geometric mean of the two: a root cause is unusual either way.
    """
    own = _surprise(disturbances / model.noise, is_read)
    moves = disturbances @ mixing.T / np.linalg.norm(mixing * model.noise, axis=1)
    is_undecided = (model.doubts + model.doubts.T > 0).any(axis=1)
    return np.where(is_undecided, np.sqrt(own * _surprise(moves, is_read)), own)


def _contributions(fitted: FittedLiNGAM, rows: Rows, disturbances: Array, target: int) -> Array:
    """How far each variable's disturbances move the target on average, also through time."""
    alone = (disturbances * chosen for chosen in np.eye(len(fitted.variables)))
    return np.array([responses(fitted, each, rows)[:, target].mean() for each in alone])


@validate_params({"model": [LiNGAM], "X": ["array-like"]}, prefer_skip_nested_validation=True)
def find_root_causes(model: LiNGAM, X: Any, target: Any = None) -> Table:
    """Rank the columns whose own equation broke in some unusual rows.

    A fault moves a column and all its effects, but only in that column do the causes fail to
    explain it.

    Parameters
    ----------
    model : LiNGAM
        A model that was fitted on usual rows.
    X : array-like of shape (n_samples, n_features)
        One or more rows of one incident. With lags, let the rows before it come too. A code that
        the usual rows had too counts as missing.
    target : column, default=None
        The variable whose change is to be explained, by name or index.

    Returns
    -------
    Table
        A row for each `column`, the likeliest first. `score` is how far its equation is off, in
        standard errors: under 3 is usual. It is infinite for a column that never varied before and
        now has, and 0 for one that is missing, or has no path to the `target`. `disturbance` is by
        how much it is off on average, in its own units. With a `target`, `share` is the part of
        that column's mean change that each disturbance makes along the fitted arrows.

    See Also
    --------
    sklearn_bcs.plotting.RootCauseDisplay : A plot of the result.
    estimate_effect : How large an effect is.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_bcs.lingam import LiNGAM, find_root_causes
    >>> usual = np.random.default_rng(0).laplace(size=(2000, 3)).cumsum(axis=1)
    >>> found = find_root_causes(LiNGAM().fit(usual), [[0, 10, 10]], target=2)
    >>> found.column[0].item(), found.share[0].round(1).item()
    ('x1', 1.0)
    """
    table = read_features(model, X, reset=False)
    fitted = model._fitted
    rows = fitted.read(table)
    codes = [Cells(i, np.flatnonzero(rows.columns[i] == code)) for i, code in fitted.codes]
    rows = rows._replace(columns=masked(rows.columns, codes))
    equations = fitted.model
    p = len(equations.order)
    # A past that is not given is unknown. It was not at its mean, as in an incident it seldom is.
    disturbances = equations.filled(fitted.windows(rows, UNKNOWN)) @ equations.unmixing.T
    is_read = ~np.isnan(rows.columns.T)
    mixing = np.eye(p) + model.total_effects_
    scores = _scores(equations, disturbances, mixing, is_read)
    scores /= np.sqrt(1 + table.n_rows / fitted.n_rows)  # the usual rows were a sample too
    shifts = disturbances.mean(axis=0)

    # A constant has no deviation to measure in, so those that moved go by their relative change.
    is_constant = equations.exact & ~equations.parents.any(axis=1)
    has_moved = is_constant & (scores > _ROUNDING)
    changes = np.abs(shifts) / np.where(equations.mean == 0, np.inf, np.abs(equations.mean))
    scores[has_moved] = np.inf
    found = {"column": np.array(fitted.names), "score": scores, "disturbance": shifts}
    if target is not None:
        header = fitted.schema.header
        i = header.subset(fitted.variables).position(target, "target")
        steps = equations.parents.reshape(p, -1, p).any(axis=1).T | (equations.doubts > 0)
        scores[~(reach(steps, np.arange(p) == i) | is_constant)] = 0
        parts = _contributions(fitted, rows, disturbances, i) if fitted.lags else mixing[i] * shifts
        found["share"] = parts / (parts.sum() or np.inf)
    ranking = np.lexsort((-changes, -scores))
    return Table(**{name: values[ranking] for name, values in found.items()})
