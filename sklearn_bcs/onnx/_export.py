"""`to_onnx`: convert a model, check the graph, and describe it."""

import json
from hashlib import sha256
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import onnx
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.validation import check_is_fitted

from .. import __version__
from .._core import Array
from .._tables import Table, is_frame, read_table
from ..lingam import LiNGAM
from . import _check
from ._converters import converter_of, leaving_type, signature
from ._description import DIGEST, MISSING_VALUE, UNUSED, ColumnDescription, kind_of
from ._graph import GraphBuilder, Tensor, by_column
from ._history import anonymous, check_history, take_history
from ._inputs import MISSING, InputTypeChange, read_column, suggest_inputs
from ._jumps import settle_jumps
from ._labels import best_k
from ._steps import WRAPPERS, Part, Walk, chain
from ._users import check_no_other_users, with_only

_MOST_CHECKED_ROWS = 1000
_MOST_CHECKED_CELLS = 2**21  # so that a wide table or a large catalogue takes little memory
_FEWEST_CHECKED_ROWS = 16
_STOCK_OUTPUTS = ["label", "probabilities", "variable", "scores"]


def _classes(model: Any) -> list[Array] | None:
    """The classes of each target, or None if the model has none."""
    last = chain(model)[-1][1]
    if converter_of(last) and hasattr(last, "n_components_"):
        return [np.arange(last.n_components_)]
    classes = getattr(last, "classes_", None)
    return classes if classes is None or isinstance(classes, list) else [np.asarray(classes)]


def _read_sample(model: Any, X: Any) -> tuple[Any, Table]:
    """The first rows of X, which must have the columns seen in `fit`."""
    first = chain(model)[0][1]
    table = read_table(X, takes_sparse=True)
    names = list(getattr(first, "feature_names_in_", []))
    if names and table.labels is not None and table.labels != names:
        raise ValueError(f"X must have the columns seen in fit, in the same order: {names}.")
    if table.n_columns != (n_fitted := getattr(first, "n_features_in_", table.n_columns)):
        raise ValueError(
            f"X has {table.n_columns} columns, and the model was fitted on {n_fitted}."
        )
    n_cells = table.n_columns + sum(map(len, _classes(model) or []))
    n_rows = int(np.clip(_MOST_CHECKED_CELLS // n_cells, _FEWEST_CHECKED_ROWS, _MOST_CHECKED_ROWS))
    if table.sparse is not None:
        sample = table.sparse[:n_rows]
    elif is_frame(X):
        sample = nw.from_native(X).head(n_rows).to_native()
    else:
        sample = X[:n_rows]
    return sample, read_table(sample, takes_sparse=True)


def _output_names(model: Any, top_k: int | None) -> list[str]:
    """The names that no input may have."""
    last = chain(model)[-1][1]
    names = [t.name for t in signature(last, False)] if converter_of(last) else _STOCK_OUTPUTS
    targets = range(len(_classes(model) or []))
    if len(targets) > 1:
        names = [*names, *(f"{name}_{k}" for name in ("label", "probabilities") for k in targets)]
    if top_k is None:
        return names
    return [*names, "top_probabilities", "top_labels", *(f"top_labels_{k}" for k in targets)]


def _convert(model: Any, inputs: list[Tensor]) -> tuple[Walk, Part]:
    """The model's graph, and the part that is all of it."""
    while True:  # an input that has changed cannot change back
        walk = Walk(GraphBuilder.avoiding([tensor.name for tensor in inputs]), WRAPPERS)
        try:
            outputs = walk.outputs(model, inputs)
        except InputTypeChange as change:
            inputs = [change.applied_to(tensor) for tensor in inputs]
        else:
            listed = {name: [tensor] for name, tensor in outputs.items()}
            return walk, Part(type(model).__name__, model, inputs, listed)


def _columns(g: GraphBuilder, whole: Part, table: Table) -> list[ColumnDescription]:
    """The input columns, as far as the graph tells."""
    names: list[Any] = list(getattr(chain(whole.step)[0][1], "feature_names_in_", []))
    if not names and table.labels == table.header.names:  # not every wrapper records its names
        names = table.header.names
    names = names or table.header.labels or [None] * table.n_columns
    live = g.needed(tensor.name for tensor in whole.results())
    columns = []
    for j, (name, tensor) in enumerate(zip(names, by_column(whole.inputs), strict=True)):
        if tensor.name not in live:
            columns.append(ColumnDescription(name, UNUSED))
            continue
        categories = [value for value in dict.fromkeys(g.categories.get(j, [])) if value != ""]
        columns.append(ColumnDescription(name, kind_of(tensor), categories=categories))
    return columns


def _sample_cells(inputs: list[Tensor], table: Table, columns: list[ColumnDescription]) -> Array:
    """The sample as the graph takes it. A column that the graph does not use may hold anything."""
    is_real = all(tensor.dtype.kind == "f" for tensor in inputs)
    cells = np.empty((table.n_rows, table.n_columns), float if is_real else object)
    for j, tensor in enumerate(by_column(inputs)):
        try:
            cells[:, j] = read_column(tensor, table, j)
        except TypeError, ValueError:
            if columns[j].kind != UNUSED:
                raise
            cells[:, j] = MISSING[tensor.dtype]
    return cells


def _metadata(model: Any, parts: list[Part], columns: list[ColumnDescription]) -> dict[str, str]:
    classes = [values.tolist() for values in _classes(model) or []]
    last = chain(model)[-1][1]
    lags = [part.step._fitted.lags for part in parts if isinstance(part.step, LiNGAM)]
    entries = {
        "columns": [c.name for c in columns] if isinstance(columns[0].name, str) else None,
        "inputs": [column.to_json() for column in columns],
        "accepts_gaps": [MISSING_VALUE not in column.refuses for column in columns],
        "lags": sum(lags) or None,
        "target_names": getattr(last, "target_names_", None),
        "disturbances": last.get_feature_names_out().tolist() if isinstance(last, LiNGAM) else None,
        "classes": (classes[0] if len(classes) == 1 else classes) or None,
    }
    texts = {
        key: json.dumps(value, default=str) for key, value in entries.items() if value is not None
    }
    digest = sha256(texts["inputs"].encode()).hexdigest()
    return {**texts, "sklearn_bcs_version": __version__, DIGEST: digest}


def to_onnx(
    model: Any,
    X: Any,
    users: Any = None,
    top_k: int | None = None,
    *,
    history: str = "stored",
    check: bool = True,
) -> onnx.ModelProto:
    """Export a fitted estimator, Pipeline, search or wrapper.

    The graph gives Python's answers, or the export raises and names the step at fault.

    Parameters
    ----------
    model : estimator
        Fitted. An uncommon step from another package needs a skl2onnx converter.
    X : array-like, sparse matrix or data frame
        A few rows, as `model` takes them. A numeric array gives one input, `X`, and any other
        table an input of shape (N, 1) for each column.
    users : list, default=None
        For a :class:`~sklearn_bcs.CollaborativeBNClassifier`: the only users that the file is to
        know. They get their own answers, and anybody else those of an unknown user.
    top_k : int, default=None
        Return only each row's `top_k` best classes, as the outputs `top_labels` and
        `top_probabilities`, of shape (N, top_k): the predicted one, then the most probable others.
    history : {"stored", "input"}, default="stored"
        For a :class:`~sklearn_bcs.CollaborativeBNClassifier` with history. With "input" the file
        holds no user's id or rows, and takes the earlier choices as inputs, as `with_history` does.
    check : bool, default=True
        Compare the graph with Python, on up to 1,000 rows of X and on rows that are unlike them.

    Returns
    -------
    onnx.ModelProto
        The graph. Save it with `onnx.save`.

    Raises
    ------
    ValueError
        If a step cannot be converted, or disagrees with Python.

    See Also
    --------
    make_inputs : Turn a table into the graph's inputs.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_bcs import SONGClassifier
    >>> from sklearn_bcs.onnx import to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> [output.name for output in to_onnx(SONGClassifier().fit(X, y), X).graph.output]
    ['label', 'probabilities']
    """
    is_prefit = isinstance(model, FixedThresholdClassifier) and not hasattr(model, "estimator_")
    check_is_fitted(model.estimator if is_prefit else model)
    if top_k is not None and (not isinstance(top_k, Integral) or top_k is True or top_k < 1):
        raise ValueError(f"top_k must be a whole number from 1, not {top_k!r}.")
    if not chain(model):
        raise ValueError("The model has no step to export.")
    if not (isinstance(history, str) and history in ("stored", "input")):
        raise ValueError(f'history must be "stored" or "input", not {history!r}.')
    if history == "input":
        model = anonymous(model, users)
    elif users is not None:
        model = with_only(model, users)
    sample, table = _read_sample(model, X)
    walk, whole = _convert(model, suggest_inputs(sample, table, _output_names(model, top_k)))
    g = walk.g
    if users is not None or history == "input":
        check_no_other_users(walk.parts)

    columns = _columns(g, whole, table)
    cells = _sample_cells(whole.inputs, table, columns)
    answers = _check.Answers(whole, sample)
    if not answers.accepts(cells[:1]):
        answers.of_table(sample)  # to raise Python's own error, if the fault is in X
        raise ValueError("The model needs data types in X that a graph's inputs do not have.")
    columns = _check.describe_columns(answers, cells, columns)
    outputs = {name: tensor for name, (tensor,) in whole.outputs.items()}
    parts = list(walk.parts)
    metadata = _metadata(model, parts, columns)
    further: list[Tensor] = []
    if history == "input":  # before the jumps are settled, since the earlier rows have them too
        outputs, further, metadata["history"] = take_history(walk, whole, metadata["classes"])
    jumps = settle_jumps(g, walk.parts, whole.inputs)
    if check:
        _check.check(g, parts, answers, cells, columns, jumps)
    if check and history == "input":
        check_history(g, whole, outputs, metadata["history"], cells, sample)

    if top_k is not None:
        is_own = converter_of(chain(model)[-1][1]) is not None
        outputs = best_k(g, outputs, _classes(model), int(top_k), is_own)
    types = [tensor.dtype for tensor in whole.inputs]
    public = [Tensor(n, leaving_type(n, t.dtype, types), t.width) for n, t in outputs.items()]
    for result, tensor in zip(outputs.values(), public, strict=True):
        g.publish(result.name, tensor.name, tensor.dtype)
    exported = g.model([*whole.inputs, *further], public)
    for value in exported.graph.input[len(whole.inputs) : -1]:  # the last has a row for each of X
        value.type.tensor_type.shape.dim[0].dim_param = "H"
    exported.producer_name = "sklearn-bcs"
    exported.producer_version = __version__
    onnx.helper.set_model_props(exported, metadata)
    return exported
