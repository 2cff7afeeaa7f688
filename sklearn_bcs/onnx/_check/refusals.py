"""Find out which values Python refuses in each column, by trying them.

A graph cannot raise, so the file's description tells its callers what to stop.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core import Array
from .._description import (
    FRACTION,
    ID,
    MISSING_VALUE,
    NEGATIVE,
    NUMBER,
    UNKNOWN,
    UNUSED,
    ZERO,
    ColumnDescription,
)
from .._graph import Tensor, by_column
from .._inputs import MISSING
from .._steps.encoders import unseen_value
from .answers import Answers

_MOST_TRIALS = 256  # the columns of a wider matrix are tried in this many blocks
_JUST_BELOW_ZERO = -1e-9  # whatever refuses this refuses every negative number
_UNUSUAL_FRACTION = 0.140625  # exact in float32, and hardly anybody's category


def _trial_values(column: ColumnDescription, tensor: Tensor, sampled: Array) -> dict[str, Any]:
    """A value of each case that could be refused in a column."""
    if column.kind == UNUSED:
        return {}
    values = {MISSING_VALUE: MISSING[tensor.dtype]}
    if column.categories:
        values[UNKNOWN] = unseen_value(column.categories, column.kind not in (NUMBER, ID))
        if column.kind == NUMBER:
            values[FRACTION] = values[UNKNOWN] + _UNUSUAL_FRACTION
    elif column.kind == NUMBER:
        values[ZERO] = 0.0
        if not (sampled.astype(float) < 0).any():
            values[NEGATIVE] = _JUST_BELOW_ZERO
    return values


def _refused(answers: Answers, rows: Array, values: dict[int, Any]) -> set[int]:
    """The columns in which Python refuses the given value, whichever of the rows it is put in."""

    def is_accepted(columns: Any) -> bool:
        changed = rows.copy()
        changed[:, columns] = np.array([values[j] for j in columns], rows.dtype)
        return any(answers.accepts(row[None]) for row in changed)

    if not values or is_accepted(list(values)):
        return set()
    is_matrix = len(answers.part.inputs) == 1
    n_blocks = min(len(values), _MOST_TRIALS) if is_matrix else len(values)
    blocks = np.array_split(list(values), n_blocks)
    return {j for block in blocks if not is_accepted(block) for j in block.tolist()}


def describe_columns(
    answers: Answers, cells: Array, columns: list[ColumnDescription]
) -> list[ColumnDescription]:
    """The columns, with what Python refuses in each. `cells` are rows that it accepts."""
    tensors = by_column(answers.part.inputs)
    trials = [_trial_values(*each) for each in zip(columns, tensors, cells.T, strict=True)]
    refused = {}
    for case in (MISSING_VALUE, UNKNOWN, FRACTION, NEGATIVE, ZERO):
        values = {j: trial[case] for j, trial in enumerate(trials) if case in trial}
        rows = cells[:1]
        if case == ZERO:  # a row may need one of several flags, so it is also tried with all set
            rows = np.repeat(rows, 2, axis=0)
            rows[1, list(values)] = 1.0
        refused[case] = _refused(answers, rows, values)
    refused[FRACTION] -= refused[UNKNOWN]  # there, the known fractions are accepted
    return [
        replace(column, refuses=[case for case in refused if j in refused[case]])
        for j, column in enumerate(columns)
    ]
