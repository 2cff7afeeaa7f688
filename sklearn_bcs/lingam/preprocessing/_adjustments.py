"""The record of all that a fit set aside, removed or left out: `adjustments_`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core import Array, saved_as
from ..._tables import EMPTY, Schema

# The kinds of adjustment. docs/lingam.md says what each means.
CODE, WILD, FAR = "code", "wild", "far"
TREND, SEASON, DRIFT = "trend", "season", "drift"
LOGARITHM = "logarithm"
IDENTIFIER, TIMES, EFFECT, DETERMINED = "identifier", "time", "effect", "set by a context"

_LEAST_ROWS_A_CATEGORY = 2


@saved_as("adjustment")
class Adjustment(NamedTuple):
    """Something that was done to one column.

    Attributes
    ----------
    column : its position in the table.
    kind : what was done, and why.
    rows : the positions of the cells concerned. Empty if it is the column as a whole.
    """

    column: int
    kind: str
    rows: Array = np.empty(0, np.int64)


def adjustment_records(adjustments: Sequence[Adjustment], names: list[str]) -> Array:
    """The public form, a record array. `names` are those of all the table's columns."""
    ordered = sorted(adjustments, key=lambda adjustment: adjustment.column)
    records = np.recarray(len(ordered), [(field, object) for field in Adjustment._fields])
    for k, (column, kind, rows) in enumerate(ordered):
        records[k] = names[column], kind, rows
    return records


def identifiers(schema: Schema, n_rows: int) -> list[int]:
    """The text columns that differ in most rows, as names do, and were not declared categories."""
    most = max(n_rows / _LEAST_ROWS_A_CATEGORY, 1)
    undeclared = sorted(set(schema.vocabularies) - set(schema.categorical))
    return [j for j in undeclared if schema.n_categories(j) > most]


def without_columns(schema: Schema, columns: list[int]) -> Schema:
    """A schema that reads these columns as missing, and keeps none of their values."""
    if not columns:
        return schema
    kinds = [EMPTY if j in columns else kind for j, kind in enumerate(schema.kinds)]
    kept = {j: found for j, found in schema.vocabularies.items() if j not in columns}
    return replace(schema, kinds=kinds, vocabularies=kept)
