"""Training from partitions that never meet in one process.

A grove within its budget can use only so many rows, and `fit` draws that many at random. Here
each partition draws its share of them. So the memory is bounded, sorted partitions do no harm, and
the trees grow from rows of all partitions, by the code that `fit` runs.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from .._core import Array
from .._tables import Schema, encode_labels, read_labels, read_table, read_weights
from ._classes import Classes
from ._input import read_values, weighted_rows, with_hours
from ._rows import Rows, boosts, concatenate, draw, hash_keys
from ._song import SONGClassifier

# Partitions offer a few more rows than the grove takes, since the sample's counts are not exact.
_SPARE = 1.03


class Plan(NamedTuple):
    """What every partition must agree on."""

    schema: Schema
    time_columns: list[int]
    n_columns: int
    classes: Array
    counts: Array  # of each class in the sample, which decide how far rare classes are favoured
    most_rows: int
    chances: Array  # for each class, that a partition offers a row of it
    seed: int


class Part(NamedTuple):
    """The rows that some partitions offer to the grove, and a count of all their rows."""

    rows: Rows
    classes: Classes
    n_rows: int


def _chances(counts: Array, n_rows: int, most_rows: int) -> Array:
    """Each class's chance of being drawn, so that a little over `most_rows` are, of `n_rows`."""
    wanted = _SPARE * most_rows
    if n_rows <= wanted:
        return np.ones(len(counts))
    expected = counts * (n_rows / counts.sum())
    favour = boosts(counts)
    scale = brentq(lambda scale: expected @ np.minimum(scale * favour, 1) - wanted, 0, 1)
    return np.asarray(np.minimum(scale * favour, 1))


def make_plan(pilot: SONGClassifier, n_rows: int) -> Plan:
    """From an estimator fitted on a uniform sample of `n_rows`, with every category and class."""
    grove = pilot._fitted
    counts = grove.experts.classes.counts[grove.class_numbers]
    most_rows = grove.settings.most_rows(grove.n_columns)
    chances = _chances(counts, n_rows, most_rows)
    return Plan(
        grove.schema,
        grove.time_columns,
        grove.n_columns,
        pilot.classes_,
        counts,
        most_rows,
        chances,
        grove.seed,
    )


def make_part(plan: Plan, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Part:
    """One partition's part. It must have a row."""
    table = read_table(X, takes_sparse=True)
    classes, labels = encode_labels(read_labels(SONGClassifier(), y, table), plan.classes)
    if classes is not plan.classes:
        new = np.setdiff1d(classes, plan.classes)
        raise ValueError(f"A partition has the class {new[0]!r}, which the sample does not.")
    values = with_hours(read_values(plan.schema, table, plan.n_columns), plan.time_columns)
    weights = read_weights(sample_weight, table, may_be_zero=True)
    rows = weighted_rows(table, values, labels, weights, groups)
    rows = rows._replace(keys=_keys(rows.values, plan.seed))
    offered = rows.take(np.flatnonzero(rows.keys < plan.chances[rows.labels]))
    return Part(offered, Classes.among(rows, len(classes)), table.n_rows)


def _keys(values: Any, seed: int) -> Array:
    """Random keys that follow from the partition's content, and differ between equal rows."""
    hashes = hash_keys(values, seed)
    return np.random.default_rng([seed, len(hashes), *hashes[:16].view(np.uint64)]).random(
        len(hashes)
    )


def merge_parts(plan: Plan, parts: Sequence[Part]) -> Part:
    """One part for several, with no more rows than one may have. Any grouping gives the same."""
    totals = np.sum([part.classes.totals for part in parts], axis=0)
    counts = np.sum([part.classes.counts for part in parts], axis=0)
    rows = concatenate([part.rows for part in parts])
    rows = rows.take(draw(rows.labels, rows.keys, plan.most_rows, plan.counts))
    return Part(rows, Classes.of(counts, totals), sum(part.n_rows for part in parts))


def finish(pilot: SONGClassifier, part: Part) -> SONGClassifier:
    """An ordinary fitted estimator with the pilot's parameters, from the merge of all parts."""
    model = copy.copy(pilot)
    grove = model._grow(pilot._fitted.schema, part.rows, part.classes, pilot._fitted.seed)
    return model._adopt(grove, pilot.classes_, part.n_rows)
