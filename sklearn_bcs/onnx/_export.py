"""`to_onnx`, and its check against Python."""

import json
import warnings
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import onnx
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .. import __version__
from .._core import Array
from .._core.sklearn_private import input_columns
from .._tables import is_frame
from ._converters import converter_of, leaving_type, signature
from ._graph import DOUBLE, INT64, STRING, GraphBuilder, Tensor
from ._inputs import blank, describe_inputs, feed
from ._register import nested
from ._steps import best_of, finish, is_identity, start_session, transform

_CHECKED_ROWS = 1000
_STOCK_OUTPUTS = ["label", "probabilities", "variable", "scores"]


class _Stage(NamedTuple):
    name: str
    step: Any
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    nodes: slice


def _flatten(model: Any, name: str) -> list[tuple[str, Any]]:
    model = best_of(model)
    if isinstance(model, Pipeline):
        return [pair for label, step in model.steps for pair in _flatten(step, label)]
    return [] if is_identity(model) else [(name, model)]


def _expected(step: Any, output: str, X: Any) -> Array:
    """What Python gives for one of the last step's outputs."""
    kind, _, target = output.rpartition("_") if output[-1].isdigit() else (output, "", "")
    methods = {
        "label": "predict",
        "probabilities": "predict_proba",
        "joint_label": "predict_joint",
        "joint_probabilities": "predict_joint_proba",
        "score_samples": "score_samples",
        "disturbances": "transform",
        "variable": "predict" if hasattr(step, "predict") else "transform",
    }
    if not hasattr(step, methods.get(kind, "")):
        return np.empty(0)
    result = getattr(step, methods[kind])(X)
    if target:
        return np.asarray(
            result[int(target)] if isinstance(result, list) else result[:, int(target)]
        )
    return np.asarray(_dense(result))


def _dense(X: Any) -> Any:
    return X.toarray() if sparse.issparse(X) else X


def _compare(stage: _Stage, name: str, found: Array, expected: Array) -> None:
    """Raise if an output differs from Python's by more than rounding."""
    ours = converter_of(stage.step) is not None
    found, expected = (side.reshape(len(found), -1) for side in (found, expected))
    if name.startswith(("label", "joint_label")) or found.dtype.kind != "f":
        same = found == expected
    else:
        expected = expected.astype(float)
        size = np.maximum(np.nan_to_num(np.abs(expected)).max(axis=0), 1)
        same = np.isclose(found, expected, 0, (1e-5 if ours else 1e-3) * size, equal_nan=True)
    n_wrong = np.count_nonzero(~np.all(same, axis=1))
    # A stock step may run in float32, where a few rows fall on the other side of a threshold.
    if n_wrong > (
        0 if ours or found.dtype == STRING else min(1 + len(found) // 50, len(found) - 1)
    ):
        raise ValueError(
            f"The ONNX graph disagrees with Python at the step {stage.name!r}, in {name}, "
            f"on {n_wrong} of {len(found)} rows."
        )


def _check(g: GraphBuilder, stages: list[_Stage], X: Any) -> None:
    """Run each step's nodes on the input that the step gets in Python.

    So rounding in one step cannot hide a fault in the next, nor be blamed on it.
    """
    for stage in stages:
        inputs = [_declared(g, tensor) for tensor in stage.inputs]
        outputs = [_declared(g, tensor) for tensor in stage.outputs.values()]
        part = g.model(list(dict.fromkeys(inputs)), list(dict.fromkeys(outputs)), stage.nodes)
        given = feed(inputs, X)  # kept alive: a column that is passed through comes back as a view
        results = start_session(part).run([tensor.name for tensor in outputs], given)
        if stage is stages[-1]:
            for name, found in zip(stage.outputs, results, strict=True):
                if (expected := _expected(stage.step, name, X)).size:
                    _compare(stage, name, found, expected)
        else:
            X = _dense(stage.step.transform(X))
            wanted = feed(outputs, X)
            for tensor, found in zip(outputs, results, strict=True):
                _compare(stage, f"its output {tensor.origin}".strip(), found, wanted[tensor.name])


def _declared(g: GraphBuilder, tensor: Tensor) -> Tensor:
    """An integer input is float64, which has gaps, unless it holds ids."""
    loose = tensor.dtype == INT64 and tensor.origin and tensor.origin not in g.integer_inputs
    return tensor._replace(dtype=DOUBLE) if loose else tensor


def _takes_gap(model: Any, row: Any, column: int) -> bool:
    """Whether Python answers for a row with NaN in this column."""
    if is_frame(row):
        row = blank(row, [row.columns[column]])
    else:
        row = np.array(row, dtype=float if np.asarray(row).dtype.kind in "fiub" else object)
        row[0, column] = np.nan
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as an encoder's, of a value it has not seen
            (model.predict if hasattr(model, "predict") else model.transform)(row)
    except (ValueError, TypeError):
        return False
    return True


def _accepts_gaps(model: Any, X: Any, n_columns: int) -> list[bool]:
    """For each column, whether NaN is valid input. A graph cannot refuse it, but its caller can."""
    if any(isinstance(step, ColumnTransformer) for step in nested([model])):
        return [_takes_gap(model, _head(X, 1), column) for column in range(n_columns)]
    return [_takes_gap(model, _head(X, 1), 0)] * n_columns


def _unreadable_and_dropped(first: Any, X: Any) -> list[str]:
    """The columns that the first step drops, and that no input could hold, such as dates."""
    if not (isinstance(first, ColumnTransformer) and is_frame(X)):
        return []
    members = (name for name, member, _ in first.transformers_ if member != "drop")
    used, found = {j for name in members for j in input_columns(first, name)}, []
    for name in (name for j, name in enumerate(X.columns) if j not in used):
        try:
            feed(describe_inputs(column := _head(X[[name]], _CHECKED_ROWS), [], None), column)
        except (TypeError, ValueError):
            found.append(name)
    return found


def _head(X: Any, n_rows: int) -> Any:
    return nw.from_native(X).head(n_rows).to_native() if is_frame(X) else X[:n_rows]


def _metadata(
    steps: list[Any], categories: list[list[str] | None], gaps: list[bool]
) -> dict[str, str]:
    first, last = steps[0], steps[-1]
    classes, targets = getattr(last, "classes_", None), getattr(last, "target_names_", None)
    if hasattr(last, "n_components_") and converter_of(last):
        classes = np.arange(last.n_components_)
    entries = {
        "columns": getattr(first, "feature_names_in_", np.array(None)).tolist(),
        "target_names": targets,
        "categories": categories if any(categories) else None,
        "accepts_gaps": gaps,
        "classes": [c.tolist() for c in classes]
        if isinstance(classes, list)
        else np.asarray(classes).tolist(),
    }
    texts = {key: json.dumps(value) for key, value in entries.items() if value is not None}
    return {**texts, "sklearn_bcs_version": __version__}


def to_onnx(model: Any, X: Any, *, check: bool = True) -> onnx.ModelProto:
    """Export a fitted estimator, Pipeline or search.

    Parameters
    ----------
    model : estimator
        Fitted. Steps from other packages need a skl2onnx converter.
    X : array-like or data frame
        A few rows, as `model` takes them. A numeric array gives one input, `X`, and any other
        table an input of shape (N, 1) for each column.
    check : bool, default=True
        Run the graph on up to 1,000 rows of X, and raise if a step disagrees with Python.

    Returns
    -------
    onnx.ModelProto
        The graph. Save it with `onnx.save`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_bcs import SONGClassifier
    >>> from sklearn_bcs.onnx import to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> [output.name for output in to_onnx(SONGClassifier().fit(X, y), X).graph.output]
    ['label', 'probabilities']
    """
    check_is_fitted(model)
    steps = _flatten(model, type(model).__name__)
    first, last = steps[0][1], steps[-1][1]
    fitted_names = list(getattr(first, "feature_names_in_", []))
    if fitted_names and is_frame(X) and list(X.columns) != fitted_names:
        raise ValueError(f"X must have the columns seen in fit, in the same order: {fitted_names}.")
    if np.shape(X)[1:] != (getattr(first, "n_features_in_", np.shape(X)[-1]),):
        raise ValueError(f"X must be rows of the columns seen in fit, not of shape {np.shape(X)}.")
    X = blank(X, _unreadable_and_dropped(first, X))
    public = [t.name for t in signature(last, False)] if converter_of(last) else _STOCK_OUTPUTS
    schema = getattr(getattr(first, "_fitted", None), "schema", getattr(first, "_schema", None))
    inputs = describe_inputs(X, public, schema.kinds if schema and converter_of(first) else None)
    g, stages, columns = GraphBuilder.avoiding([tensor.name for tensor in inputs]), [], inputs
    for position, (name, step) in enumerate(steps, start=1):
        start = len(g.nodes)
        if position < len(steps):
            outputs = {str(k): tensor for k, tensor in enumerate(transform(g, step, columns))}
        else:
            outputs = finish(g, step, columns)
        stages.append(_Stage(name, step, columns, outputs, slice(start, len(g.nodes))))
        columns = list(outputs.values())
    types = [tensor.dtype for tensor in inputs]
    leaving = [
        Tensor(name, leaving_type(name, t.dtype, types), t.width) for name, t in outputs.items()
    ]
    for result, tensor in zip(columns, leaving, strict=True):
        g.publish(result.name, tensor.name, tensor.dtype)
    declared = [_declared(g, tensor) for tensor in inputs]
    if check:
        _check(g, stages, _head(X, _CHECKED_ROWS))
    exported = g.model(declared, leaving)
    exported.producer_name, exported.producer_version = "sklearn-bcs", __version__
    gaps = _accepts_gaps(best_of(model), X, sum(tensor.width or 1 for tensor in inputs))
    categories = [g.known_text.get(tensor.name) for tensor in inputs]
    onnx.helper.set_model_props(exported, _metadata([step for _, step in steps], categories, gaps))
    return exported
