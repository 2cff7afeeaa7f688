"""Which rows to hold out, so that they are as new to the model as the rows it will be asked."""

import numpy as np

from .._core import Array
from .._tables import repeats_by_chance
from ._rows import HOLDING_OUT, Rows, boosts, dense, hash_keys

_FOLDS = 5  # a fold is one in so many rows, but no more than:
_MOST_HELD = 1024
_FEWEST_TRIALS = 64  # rows, or groups; until there are so many, another fold is tried
_SMALLEST_HELD_CLASS = 4
_SPELL = 128  # rows
_TWIN_CELLS = 2**16  # among which some rows look for their twins
_TWIN_SEEKERS = 32
# The share of implied groups that are kept whole. The others' rows stand for known subjects, so
# that the model still knows those if the guess is wrong.
_KEPT_WHOLE = 0.5
_SHARED = 0.6  # of the twins agree on a column that describes their subject
_FAR_FEWER = 10  # times, than chance would give


def _rates(labels: Array) -> Array:
    """Each class's share of rows in a fold. It is higher for a rare class."""
    counts = np.bincount(labels)
    boost = boosts(counts)
    rates = np.minimum(_MOST_HELD * boost / (counts @ boost), 1 / _FOLDS)
    return np.asarray(rates * (counts >= _SMALLEST_HELD_CLASS))


def _with_known_classes(is_held: Array, labels: Array) -> Array:
    """Without the rows of a class that would have no others: nobody asks for such a class."""
    return np.asarray(is_held & (np.bincount(labels, ~is_held) > 0)[labels])


def folds(rows: Rows) -> list[Array]:
    """Masks of rows to test on, one after another. A group's rows fall on the same side."""
    draws = rows.draws(HOLDING_OUT)
    rates = _rates(rows.labels)[rows.labels]
    if not np.isnan(rows.groups).all():
        draws = np.where(np.isnan(rows.groups), draws, rows.groups)
        # As ranks, so that a few large groups are shared out too.
        draws = np.searchsorted(np.sort(draws), draws) / len(draws)
        rates = (rates > 0) * rates.mean()
    masks = []
    n_trials = 0
    for k in range(_FOLDS):
        is_held = _with_known_classes((k * rates <= draws) & (draws < (k + 1) * rates), rows.labels)
        if is_held.any():
            masks.append(is_held)
            n_trials += len(np.unique(draws[is_held]))
        if n_trials >= _FEWEST_TRIALS:
            break
    return masks


def in_spells(rows: Rows) -> Array:
    """Groups for rows in time order: runs of them, since a row may be much like the last few."""
    n_rows = len(rows.labels)
    spells = np.arange(n_rows) // min(_SPELL, n_rows // _FOLDS**2 + 1)
    return np.where(np.isnan(rows.groups), hash_keys(1.0 * spells[:, None], 0), rows.groups)


def _shared_by_twins(values: Array) -> Array:
    """The columns on which rows agree with their twins: those that share their rarest values."""
    surprises = []
    agreements = []
    columns = np.ascontiguousarray(values.T)
    ones = np.ones(len(values), np.float32)
    for r in range(min(_TWIN_SEEKERS, len(values))):
        is_equal = (columns == values[r, :, None]).astype(np.float32)
        surprise = np.log(len(values) / (is_equal @ ones + 1)) @ is_equal
        surprise[r] = -np.inf
        twin = surprise.argmax()
        surprises.append(surprise[twin])
        agreements.append(is_equal[:, twin])
    is_clear = np.array(surprises) >= np.median(surprises)
    return np.flatnonzero(np.mean(agreements, axis=0, where=is_clear[:, None]) >= _SHARED)


def _have_own_labels(attributes: Array, labels: Array) -> bool:
    """Whether rows repeat a few of their columns' combinations, each with one label."""
    _, firsts, subjects = np.unique(
        hash_keys(attributes, 0), return_index=True, return_inverse=True
    )
    n_combinations = np.prod([len(np.unique(column)) for column in attributes.T], dtype=float)
    n_repeats = len(labels) - len(firsts)
    n_other_labels = np.count_nonzero(labels != labels[firsts][subjects])
    chance_of_another = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    are_few = _FAR_FEWER * len(firsts) < n_combinations
    return bool(are_few and _FAR_FEWER * n_other_labels < chance_of_another * n_repeats)


def group_columns(rows: Rows) -> list[int]:
    """The columns in which rows seem to repeat one subject's attributes; often none.

    A patient's visits agree on more columns than chance allows, or on the label too. Testing on
    one after learning another would say nothing about new patients.
    """
    some = dense(rows.values[: _TWIN_CELLS // rows.values.shape[1] + 2])
    columns = _shared_by_twins(np.nan_to_num(some))
    if len(columns) < 2:
        return []
    attributes = some[:, columns]
    subjects = np.unique(hash_keys(attributes, 0), return_index=True)[1]
    labels = rows.labels[: len(some)]
    if repeats_by_chance(attributes[subjects].T) and not _have_own_labels(attributes, labels):
        return []
    n_subjects = len(np.unique(hash_keys(rows.values[:, columns], 0)))
    return [] if 2 * n_subjects > len(rows.labels) else columns.tolist()  # most rows have no twin


def grouped_by(rows: Rows, columns: list[int]) -> Rows:
    """With a group for some of the subjects that these columns tell apart."""
    groups = hash_keys(rows.values[:, columns], 0)
    is_kept_whole = hash_keys(groups[:, None], 0) < _KEPT_WHOLE
    return rows._replace(groups=np.where(is_kept_whole, groups, np.nan))
