"""What Python gives for the outputs of a graph or of a part of one, and what it refuses.

A graph cannot raise, so the file's description tells its callers which values to stop.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from ..._core import Array
from ..._tables import is_missing
from ..._tables.cells import to_seconds
from .._description import (
    FRACTION,
    MISSING_VALUE,
    NEGATIVE,
    NUMBER,
    UNKNOWN,
    UNUSED,
    ZERO,
    ColumnDescription,
)
from .._graph import STRING, Tensor, by_column
from .._inputs import MISSING, split, to_python
from .._steps import Part, chain, quietly
from .._steps.encoders import unseen_value

REFUSALS = (ValueError, TypeError, ArithmeticError, AttributeError, LookupError)
_METHODS = {
    "label": "predict",
    "probabilities": "predict_proba",
    "joint_label": "predict_joint",
    "joint_probabilities": "predict_joint_proba",
    "scores": "decision_function",
    "score_samples": "score_samples",
    "disturbances": "transform",
    "transform": "transform",
}
_FEWEST_TO_SPLIT = 4  # a refused group of probes this small is dropped whole
_MOST_TRIALS = 256  # the columns of a wider matrix are tried in this many blocks
_JUST_BELOW_ZERO = -1e-9  # whatever refuses this refuses every negative number
_UNUSUAL_FRACTION = 0.140625  # exact in float32, and hardly anybody's category


def _call(model: Any, method: str, X: Any) -> Any:
    """A method of the model, or of its last step if the model does not pass that on."""
    X = X.copy() if hasattr(X, "copy") else X  # a step with copy=False writes to its input
    if not hasattr(model, method):
        *earlier, model = (step for _, step in chain(model))
        for step in earlier:
            X = step.transform(X)
    return getattr(model, method)(X)


def _by_output(model: Any, X: Any, outputs: list[str]) -> dict[str, Any]:
    """Python's answer for each output that a method of the model stands for."""
    last = chain(model)[-1][1]
    methods = _METHODS | {"variable": "predict" if hasattr(last, "predict") else "transform"}
    results: dict[str, Any] = {}
    answers = {}
    for output in outputs:
        kind, _, target = output.rpartition("_") if output[-1].isdigit() else (output, "", "")
        if not hasattr(last, method := methods.get(kind, "")):
            continue
        if method not in results:
            results[method] = _call(model, method, X)
        result = results[method]
        if target:
            is_listed = isinstance(result, list)
            result = result[int(target)] if is_listed else np.asarray(result)[:, int(target)]
        answers[output] = result
    return answers


class Answers:
    """Python's side of a part: cells go in, and each output tensor's values come out.

    `like` is a table in the container that the step takes; without it, the step gets an array.
    """

    def __init__(self, part: Part, like: Any = None) -> None:
        self.part = part
        self.like = like

    def __call__(self, cells: Array) -> dict[str, Array]:
        """The answers for cells as the graph takes them."""
        rows = to_python(self.part.inputs, cells, self.like)
        return self.of_table(rows.ravel() if isinstance(self.part.step, CountVectorizer) else rows)

    def of_table(self, X: Any) -> dict[str, Array]:
        """The answers for a table as Python takes it."""
        with quietly():
            answers = _by_output(self.part.step, X, list(self.part.outputs))
        arrays: dict[str, Array] = {}
        for output, tensors in self.part.outputs.items():
            if output not in answers:
                continue
            result = answers[output]
            cells = np.array(result.toarray() if sparse.issparse(result) else result)
            cells = cells[:, None] if cells.ndim == 1 else cells
            for j in (j for j, tensor in enumerate(by_column(tensors)) if tensor.is_time):
                cells[:, j] = [to_seconds(cell, j) for cell in cells[:, j]]
            arrays |= split(tensors, cells)
            for tensor in (tensor for tensor in tensors if tensor.dtype == STRING):
                values = arrays[tensor.name]
                values.flat[:] = ["" if is_missing(cell) else str(cell) for cell in values.flat]
        return arrays

    def accepts(self, cells: Array) -> bool:
        """Whether Python answers for these rows."""
        try:
            self(cells)
        except REFUSALS:
            return False
        return True

    def accepted(self, groups: list[Array]) -> list[Array]:
        """Groups of rows, less those that Python refuses. They are found by halving."""
        groups = [group for group in groups if len(group)]
        if not groups or self.accepts(np.concatenate(groups)):
            return groups
        if len(groups) == 1:
            if len(groups[0]) <= _FEWEST_TO_SPLIT:
                return []
            groups = np.array_split(groups[0], 2)
        half = len(groups) // 2
        return self.accepted(groups[:half]) + self.accepted(groups[half:])


def _trial_values(column: ColumnDescription, tensor: Tensor, sampled: Array) -> dict[str, Any]:
    """A value of each case that could be refused in a column."""
    if column.kind == UNUSED:
        return {}
    values = {MISSING_VALUE: MISSING[tensor.dtype]}
    if column.categories:
        values[UNKNOWN] = unseen_value(column.categories, tensor.dtype == STRING)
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
