"""Training from partitions that never meet in one process.

A grove within its budget can use only so many rows, and `fit` draws that many at random. Here
each partition makes such a draw among its own rows, and a merge repeats it. So the memory is
bounded, sorted partitions do no harm, and the trees grow from
rows of all of them, by the code that `fit` runs.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import Array
from .._tables import Schema, encode_labels, read_labels, read_table, read_weights
from ._experts import frequencies
from ._grove import Tally
from ._input import read_values, with_weight
from ._reviews import tally_of
from ._rows import Rows, concatenate, draw, hash_keys
from ._song import SONGClassifier


class Plan(NamedTuple):
    """What every partition must agree on."""

    schema: Schema
    n_columns: int
    classes: Array
    counts: Array  # of each class in the sample, which decide how far rare classes are favoured
    most_rows: int
    seed: int


class Part(NamedTuple):
    """The rows that some partitions offer to the grove, and a count of all their rows."""

    rows: Rows
    tally: Tally
    n_rows: int


def make_plan(pilot: SONGClassifier) -> Plan:
    """From an estimator fitted on a uniform sample that holds every category and class."""
    grove = pilot._fitted
    counts = grove.tally.counts[grove.class_numbers]
    most_rows = grove.settings.most_rows(grove.n_columns)
    return Plan(grove.schema, grove.n_columns, pilot.classes_, counts, most_rows, grove.seed)


def _drawn(plan: Plan, rows: Rows) -> Rows:
    return rows.take(draw(rows.labels, rows.keys, plan.most_rows, plan.counts))


def make_part(plan: Plan, X: Any, y: Any, sample_weight: Any = None) -> Part:
    """One partition's part. It must have a row."""
    table = read_table(X, takes_sparse=True)
    classes, labels = encode_labels(read_labels(SONGClassifier(), y, table), plan.classes)
    if classes is not plan.classes:
        new = np.setdiff1d(classes, plan.classes)
        raise ValueError(f"A partition has the class {new[0]!r}, which the sample does not.")
    values = read_values(plan.schema, table, plan.n_columns)
    weights = read_weights(sample_weight, table, may_be_zero=True)
    values, labels, weights = with_weight(values, labels, weights)
    rows = Rows(values, labels, weights, _keys(values, plan.seed))
    return Part(_drawn(plan, rows), tally_of(rows, len(classes)), table.n_rows)


def _keys(values: Any, seed: int) -> Array:
    """Random keys that follow from the partition's content, and differ between equal rows."""
    hashes = hash_keys(values, seed)
    return np.random.default_rng([seed, len(hashes), *hashes[:16].view(np.uint64)]).random(
        len(hashes)
    )


def merge_parts(plan: Plan, parts: Sequence[Part]) -> Part:
    """One part for several, with no more rows than one may have. Any grouping gives the same."""
    totals = np.sum([part.tally.totals for part in parts], axis=0)
    counts = np.sum([part.tally.counts for part in parts], axis=0)
    rows = _drawn(plan, concatenate([part.rows for part in parts]))
    return Part(
        rows, Tally(counts, totals, frequencies(totals)), sum(part.n_rows for part in parts)
    )


def finish(pilot: SONGClassifier, part: Part) -> SONGClassifier:
    """An ordinary fitted estimator with the pilot's parameters, from the merge of all parts."""
    model = copy.copy(pilot)
    grove = model._grow(pilot._fitted.schema, part.rows, part.tally, pilot._fitted.seed)
    return model._adopt(grove, pilot.classes_, part.n_rows)
