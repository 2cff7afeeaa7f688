"""Choosing the pairs of columns whose joint effect the additive model lacks (Lou et al. 2013)."""

import numpy as np

from ..._core import Array
from .._rows import Rows
from ._additive import Additive, log_odds
from ._bins import GRID, Bins

_MOST_PAIRS = 10
_CANDIDATES = 12  # columns: those with the largest effects of their own
_MOST_CLASSES = 8  # with more, the search takes longer than the trees and the cells hold too little
_CELL_VARIANCE = 0.25  # of the prior on a cell's effect


def _coarse_groups(bins: Bins, counts: Array) -> Array:
    """Even runs of a column's numbers, or its commonest categories; and one group for the rest."""
    coarse = np.full(len(counts), GRID - 1, np.int32)
    is_ordered = bins.is_ordered
    for c, is_numeric in enumerate(bins.is_numeric):
        own = np.arange(bins.starts[c], bins.starts[c + 1])
        if is_numeric:
            own = own[is_ordered[own]]
            ranks = (np.cumsum(counts[own]) - counts[own] / 2) / (counts[own].sum() + 1)
            coarse[own] = ranks * (GRID - 1)
        else:
            commonest = own[np.argsort(-counts[own], kind="stable")[: GRID - 1]]
            coarse[commonest] = np.arange(len(commonest))
    return coarse


def pair_gains(groups: Array, residuals: Array, curvatures: Array) -> Array:
    """For each pair of columns, twice the log marginal likelihood that its cells' effects add.

    `groups` is (rows, columns), and the others are (classes, rows).
    """
    n_rows, n_columns = groups.shape
    one_hot = np.eye(GRID, dtype=np.float32)[groups].reshape(n_rows, -1)
    gains = np.zeros((n_columns * GRID, n_columns * GRID))
    for residual, curvature in zip(residuals, curvatures, strict=True):
        pulls = (one_hot.T * residual) @ one_hot
        masses = (one_hot.T * curvature) @ one_hot
        gains += pulls**2 / (masses + 1 / _CELL_VARIANCE) - np.log1p(masses * _CELL_VARIANCE)
    return np.asarray(gains.reshape(n_columns, GRID, n_columns, GRID).sum(axis=(1, 3)))


def with_pairs(bins: Bins, model: Additive, cells: Array, rows: Rows) -> tuple[Bins, Additive]:
    """With terms for the pairs that best explain what the model leaves. Their effects are 0."""
    present = np.unique(rows.labels)
    if not 2 <= len(present) <= _MOST_CLASSES or len(bins.columns) < 2:
        return bins, model
    counts = np.bincount(cells.ravel(), minlength=bins.starts[-1])
    sizes = np.add.reduceat(counts * model.effects.var(axis=1), bins.starts[:-1])
    candidates = np.argsort(-sizes, kind="stable")[:_CANDIDATES]
    coarse = _coarse_groups(bins, counts)
    logits = log_odds(model, cells, rows, present)
    odds = np.exp(logits - logits.max(axis=0))
    p = odds / odds.sum(axis=0)
    weights = (rows.weights / rows.weights.mean()).astype(np.float32)
    moving = slice(int(len(present) == 2), None)  # of two classes, one says it all
    residuals = ((rows.labels == present[:, None]) - p) * weights
    curvatures = p * (1 - p) * weights
    gains = pair_gains(coarse[cells[:, candidates]], residuals[moving], curvatures[moving])
    pairs = np.column_stack(np.triu_indices(len(candidates), 1))
    gains = gains[*pairs.T]
    best = np.argsort(-gains, kind="stable")[:_MOST_PAIRS]
    pairs = candidates[pairs[best[gains[best] > 0]]]
    n_new = len(pairs) * GRID**2
    bins = bins._replace(
        starts=np.append(bins.starts, bins.starts[-1] + GRID**2 * np.arange(1, len(pairs) + 1)),
        is_code=np.pad(bins.is_code, (0, n_new)),
        pairs=np.ascontiguousarray(pairs),
        coarse=coarse,
    )
    effects, variances = (np.pad(table, [(0, n_new), (0, 0)]) for table in model[1:])
    return bins, Additive(model.intercepts, effects, variances)
