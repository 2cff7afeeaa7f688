"""Which far cells are wild: those that the column's effects ignore."""

import numpy as np

from .._core import Array
from ._model import StructuralModel
from .preprocessing._cleaning import Cells
from .search._confidence import DECIDED

_IGNORED = 4.0  # nats by which a column's effects must speak against its far cells
_REMOTE = 100.0  # deviations, which a long tail hardly reaches
_SKEWED = 0.15  # Kelly's skewness; 0.43 for an exponential variable
_CLOSE = 0.25  # the precision with which effects show a cause that they follow closely


def _is_no_tail(scores: Array, rows: Array, information: Array) -> Array:
    """A mask of the far cells, at these `rows` of a standardised column, that no tail explains.

    They are remote; or the column is not skewed their way, and has effects that follow it closely.
    """
    low, middle, high = np.nanquantile(scores, [0.1, 0.5, 0.9])
    sides = np.sign(scores[rows])
    is_skewed = sides * (high + low - 2 * middle) >= _SKEWED * (high - low)
    return np.asarray((np.abs(scores[rows]) > _REMOTE) | (~is_skewed & (information > _CLOSE)))


def _ignored_cells(distances: Array, implied: Array, information: Array) -> Array:
    """The places, among one variable's far cells, of those that its effects ignore.

    `distances` are the cells' standardised values, and `implied` are the values that the effects
    point to, with precision `information`. A real cell moves them at least as a logarithm would,
    and a bad one not at all. On each side, the cells beyond the likeliest cut are bad.
    """
    least = 2 * np.log(np.maximum(np.abs(distances), 1))
    response = np.clip(np.sign(distances) * implied, -least, 2 * least)
    nats = least * (least / 2 - response) * information / (1 + information)
    found = [np.empty(0, np.int64)]
    for sign in (-1, 1):
        side = np.flatnonzero(sign * distances > 0)
        side = side[np.argsort(-sign * distances[side])]
        is_cut = np.diff(distances[side], append=0) != 0  # equal cells go together
        evidence = np.cumsum(nats[side]) * is_cut
        if evidence.max(initial=0) > _IGNORED:
            found.append(side[: evidence.argmax() + 1])
    return np.sort(np.concatenate(found))


def wild_cells(
    model: StructuralModel, columns: Array, means: Array, earlier: Array, suspects: list[Cells]
) -> list[Cells]:
    """Those of the `suspects` that their effects ignore. Only decided arrows show an effect.

    Where only the user or time decides them, the line may not hold far out. More is then asked.
    `columns` (p, n) deviate from `means`, and `earlier` (lags, n) are the rows of each lag.
    """
    p, n = columns.shape
    weights = model.weights * np.resize(model.spread, model.weights.shape[1])
    weights[:, :p] *= model.doubts == 0
    weights /= model.noise[:, None]
    means = np.broadcast_to(means, (n, p))
    wild = []
    for j, cells in suspects:
        pull, information = np.zeros((2, n))
        for lag, sources in enumerate([np.arange(n), *earlier]):
            reached = np.flatnonzero(np.isin(sources, cells))
            rows = np.vstack([reached, earlier[:, reached]])
            deviations = np.where(rows[..., None] < 0, np.nan, columns.T[rows] - means[rows])
            windows = np.hstack(list(deviations))
            is_whole = model.whole_equations(windows)
            disturbances = np.nan_to_num(windows) @ model.unmixing.T / model.noise
            pull[sources[reached]] += (disturbances * is_whole) @ weights[:, lag * p + j]
            information[sources[reached]] += is_whole @ weights[:, lag * p + j] ** 2
        scores = (columns[j] - means[:, j]) / model.spread[j]
        if model.confidence[:, j].max() < DECIDED:
            cells = cells[_is_no_tail(scores, cells, information[cells])]
        distances = scores[cells]
        implied = distances + pull[cells] / np.maximum(information[cells], 1e-300)
        if len(ignored := _ignored_cells(distances, implied, information[cells])):
            wild.append(Cells(j, cells[ignored]))
    return wild
