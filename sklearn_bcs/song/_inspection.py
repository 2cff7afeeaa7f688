"""Looking into a fitted grove: its leaves, prototypes, novelty and the columns' importance."""

from typing import Any

import numpy as np

from .._core import Array
from .._tables import UNSEEN
from ._experts import points_of
from ._grove import Grove
from ._input import n_categories
from ._rows import in_chunks
from .metric._metric import read_rows
from .tree._nodes import Forest
from .tree._votes import find_ends

_UNSEEN_DISTANCE = 4.0  # standard deviations that an unknown category counts as
_IMPORTANCE_CELLS = 2**23  # rows × columns², within these bounds on the rows
_IMPORTANCE_ROWS = 32, 1024


def _ends(forest: Forest, points: Array, min_split: int) -> Array:
    return np.asarray(find_ends(forest, points, min_split).reshape(-1, len(points)), np.int64)


def voting_nodes(grove: Grove, values: Any) -> Array:
    """For each row and tree, the breadth-first number of the node that votes."""
    experts = grove.experts
    forest = experts.forest.packed()
    points = points_of(values, experts.bins, experts.metric)
    return np.asarray(_ends(forest, points, experts.voting.min_split).T - forest.roots)


def prototypes(grove: Grove, values: Any) -> Array:
    """Those nodes as rows: floats, or objects if a column is categorical."""
    experts = grove.experts
    forest = experts.forest
    categories = n_categories(grove.schema)
    points = points_of(values, experts.bins, experts.metric)
    ends = _ends(forest, points, experts.voting.min_split)
    found = np.empty((len(points), len(ends), len(experts.bins.places)))
    for t, slots in enumerate(ends):
        features = experts.metric.to_features(forest.points[slots] / forest.stretch[t])
        found[:, t] = experts.metric.features.to_values(features, experts.bins, categories)
    found = found[..., : len(grove.schema.header)]  # without hours and weekdays
    if not categories:
        return found
    named = found.astype(object)
    for j in categories:
        keys = np.array([None, *grove.schema.vocabularies[j].keys()], object)
        named[..., j] = keys[np.nan_to_num(found[..., j]).astype(np.int64)]
    return named


def novelty(grove: Grove, values: Any) -> Array:
    """The distance to the nearest leaf reached, which counts for more where the trees disagree.

    It is measured twice: in the trees' own space, which sets the classes apart, and over the
    standardised features, where a column shows that says little about the classes.
    """
    experts = grove.experts
    _, bins, _, metric, forest, *_ = experts
    categorical = list(grove.schema.vocabularies)
    # So that a random step is as long in the trees' space as among the features.
    scale = len(metric.spread) / (metric.spread**2 * np.square(metric.mixing.T)).sum()
    found = []
    for chunk in in_chunks(values):
        cells, points = read_rows(chunk, bins, metric)
        features = metric.features.compute(chunk, bins, cells)
        least = np.full((2, len(chunk)), np.inf)
        for slots, stretch in zip(_ends(forest, points, 2), forest.stretch, strict=True):
            leaves = forest.points[slots] / stretch
            gaps = (features - metric.to_features(leaves)) / metric.spread, points - leaves
            least = np.minimum(least, [np.square(gap, dtype=float).sum(axis=1) for gap in gaps])
        squares = (least[0] + scale * least[1]) / 2
        squares += _UNSEEN_DISTANCE**2 * (chunk[:, categorical] == UNSEEN).sum(axis=1)
        votes = np.exp(experts.votes(points)) * experts.classes.prior
        dissent = 1 - votes.max(axis=1) / votes.sum(axis=1)
        found.append(np.sqrt(squares * (1 + dissent)))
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
