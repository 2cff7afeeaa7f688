"""The record of all that a fit set aside, removed or left out: `adjustments_`."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core import Array, saved_as
from ..._tables import EMPTY, Schema
from ._cleaning import Cells

# The kinds of adjustment. docs/lingam.md says what each means.
CODE, WILD, FAR, HEAP = "code", "wild", "far", "heap"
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


def of_cells(
    kind: str, cells: list[Cells], variables: list[int], order: Array | None = None
) -> list[Adjustment]:
    """A record of each variable's cells. `variables` and `order` are the places in the table."""
    return [
        Adjustment(variables[i], kind, np.sort(rows if order is None else order[rows]))
        for i, rows in cells
        if len(rows)
    ]


def of_suspects(
    suspects: list[Cells], wild: list[Cells], variables: list[int], order: Array | None = None
) -> list[Adjustment]:
    """The same for the suspects that are `wild`, and for the others, which are only far."""
    set_aside = dict(wild)
    far = [Cells(i, np.setdiff1d(rows, set_aside.get(i, []))) for i, rows in suspects]
    return of_cells(WILD, wild, variables, order) + of_cells(FAR, far, variables, order)


def leave_out(
    schema: Schema, n_rows: int, used: Container[int | None]
) -> tuple[Schema, list[Adjustment]]:
    """A schema that reads times and identifiers as missing, unless they are `used`; their records.

    An identifier is text that differs in most rows, as names do, and was not declared a category.
    """
    most = max(n_rows / _LEAST_ROWS_A_CATEGORY, 1)
    undeclared = sorted(set(schema.vocabularies) - set(schema.categorical))
    reasons = {j: IDENTIFIER for j in undeclared if schema.n_categories(j) > most}
    reasons |= dict.fromkeys(schema.time_columns, TIMES)
    left_out = {j: reason for j, reason in reasons.items() if j not in used}
    if not left_out:
        return schema, []
    kinds = [EMPTY if j in left_out else kind for j, kind in enumerate(schema.kinds)]
    kept = {j: found for j, found in schema.vocabularies.items() if j not in left_out}
    records = [Adjustment(j, reason) for j, reason in left_out.items()]
    return replace(schema, kinds=kinds, vocabularies=kept), records
