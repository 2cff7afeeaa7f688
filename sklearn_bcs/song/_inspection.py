"""Looking into a fitted grove: its leaves, prototypes, novelty and the columns' importance."""

from typing import Any

import numpy as np

from .._core import Array
from .._tables import UNSEEN
from ._grove import Grove
from ._input import n_categories
from ._rows import in_chunks
from .metric._metric import read_rows
from .tree._nodes import Forest
from .tree._votes import find_ends

_UNSEEN_DISTANCE = 4.0  # standard deviations that an unknown category counts as
_IMPORTANCE_CELLS = 2**23  # rows × columns², within these bounds on the rows
_IMPORTANCE_ROWS = 32, 1024


def _ends(grove: Grove, forest: Forest, values: Array, min_split: int) -> Array:
    bins = grove.experts.bins
    _, points = read_rows(values, bins, grove.experts.metric)
    return np.asarray(find_ends(forest, points, min_split).reshape(-1, len(values)), np.int64)


def voting_nodes(grove: Grove, values: Any) -> Array:
    """For each row and tree, the breadth-first number of the node that votes."""
    forest = grove.experts.forest.packed()
    min_split = grove.experts.voting.min_split
    ends = [_ends(grove, forest, chunk, min_split).T for chunk in in_chunks(values)]
    return np.asarray(np.concatenate(ends) - forest.roots)


def _features_at(grove: Grove, t: int, slots: Array) -> Array:
    forest = grove.experts.forest
    return grove.experts.metric.to_features(forest.points[slots] / forest.stretch[t])


def prototypes(grove: Grove, values: Any) -> Array:
    """Those nodes as rows: floats, or objects if a column is categorical."""
    experts = grove.experts
    forest = experts.forest
    categories = n_categories(grove.schema)
    ends = np.hstack(
        [_ends(grove, forest, part, experts.voting.min_split) for part in in_chunks(values)]
    )
    found = np.empty((ends.shape[1], len(ends), len(experts.bins.places)))
    for t, slots in enumerate(ends):
        found[:, t] = experts.metric.features.to_values(
            _features_at(grove, t, slots), experts.bins, categories
        )
    found = found[..., : len(grove.schema.header)]  # without hours and weekdays
    if not categories:
        return found
    named = found.astype(object)
    for j in categories:
        keys = np.array([None, *grove.schema.vocabularies[j].keys()], object)
        named[..., j] = keys[np.nan_to_num(found[..., j]).astype(np.int64)]
    return named


def novelty(grove: Grove, values: Any) -> Array:
    """The root mean square distance to the leaves reached, over standardised features.

    The trees' own distance would overlook a column that says little about the classes.
    """
    bins = grove.experts.bins
    metric = grove.experts.metric
    forest = grove.experts.forest
    categorical = list(grove.schema.vocabularies)
    found = []
    for chunk in in_chunks(values):
        features = metric.features.compute(chunk, bins, bins.locate(chunk))
        squares = _UNSEEN_DISTANCE**2 * (chunk[:, categorical] == UNSEEN).sum(axis=1)
        for t, slots in enumerate(_ends(grove, forest, chunk, 2)):
            differences = (features - _features_at(grove, t, slots)) / metric.spread
            squares += np.einsum("ij,ij->i", differences, differences) / len(forest.roots)
        found.append(np.sqrt(squares))
    return np.concatenate(found)


def importances(grove: Grove) -> Array:
    """How far shuffling each column among remembered rows moves their probabilities.

    That is the mean squared change, scaled to a sum of 1. Unlike a loss it is never negative, and
    it is little moved by the trees' having learned those very rows.
    """
    rows = grove.memory.before(grove.memory.size, grove.seed)
    n_columns = rows.values.shape[1]
    read = np.union1d(grove.experts.metric.features.numeric, grove.experts.bins.columns)
    n_rows = int(np.clip(_IMPORTANCE_CELLS // len(read) ** 2, *_IMPORTANCE_ROWS))
    rng = np.random.default_rng(grove.seed)
    values = rows.values[rng.choice(len(rows.labels), n_rows)]
    usual = grove.probabilities(values)
    changes = np.zeros(n_columns)
    for j in read:
        column = values[:, j].copy()
        values[:, j] = np.roll(column, 1)
        changes[j] = np.square(grove.probabilities(values) - usual).sum()
        values[:, j] = column
    n_own = n_columns - 2 * len(grove.time_columns)
    changes[grove.time_columns] += changes[n_own:].reshape(-1, 2).sum(axis=1)
    changes = np.resize(changes[:n_own], len(grove.schema.header))  # folded columns share theirs
    return changes / changes.sum() if changes.any() else np.full(len(changes), 1 / len(changes))
