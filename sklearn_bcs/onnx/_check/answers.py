"""What Python gives for the outputs of a graph, or of a part of one."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from ..._core import Array
from ..._tables import is_missing
from .._graph import STRING
from .._inputs import split, to_python
from .._steps import Part, chain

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


@contextmanager
def _quietly() -> Iterator[None]:
    """Steps warn of unknown categories, of overflow and of rows without column names."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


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
        with _quietly():
            answers = _by_output(self.part.step, X, list(self.part.outputs))
        arrays: dict[str, Array] = {}
        for output, tensors in self.part.outputs.items():
            if output not in answers:
                continue
            result = answers[output]
            cells = np.asarray(result.toarray() if sparse.issparse(result) else result)
            cells = cells[:, None] if cells.ndim == 1 else cells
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
