"""Class labels, for classifiers that may meet new ones in any batch."""

from bisect import bisect_left
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from .._core import Array
from .columns import factorize
from .rows import check_same_length, follow_rows
from .table import Table, is_frame

_MOST_TO_LIST = 64  # classes, which are searched sooner as a list than as an array
_MOST_TO_BISECT = 16  # distinct labels in a batch; for more, a dict of the classes pays


def _require_target(estimator: Any, y: Any) -> None:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray and sparse.issparse(y):
        raise TypeError("Sparse y is not supported: pass a dense array.")


def _as_labels(y: Any) -> Any:
    """A pandas Series as it is, and anything else as an array."""
    if nw.dependencies.is_pandas_series(y):
        return y
    if hasattr(y, "to_pylist") and y.null_count:
        y = y.to_pylist()  # NumPy would fill an Arrow dictionary's nulls in
    return np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)


def read_labels(estimator: Any, y: Any, table: Table) -> Any:
    """One target, with a label for each row of the table, ready for `encode_labels`."""
    if type(y) is np.ndarray and y.shape == (table.n_rows,):
        return y
    _require_target(estimator, y)
    y = follow_rows(y, table, "y")
    if is_frame(y) and y.shape[1] == 1:
        column_or_1d(np.empty(y.shape), warn=True)  # scikit-learn's warning
        (y,), _ = read_targets(estimator, y, table)
    y = _as_labels(y)
    if y.ndim != 1:
        y = column_or_1d(y, warn=True)
    check_same_length(table.n_rows, len(y))
    return y


def read_targets(estimator: Any, y: Any, table: Table) -> tuple[list[Any], list[str] | None]:
    """Any number of targets, each as for `read_labels`, and their names if they have any."""
    _require_target(estimator, y)
    y = follow_rows(y, table, "y")
    if is_frame(y):
        names = list(getattr(y, "column_names", y.columns))  # pyarrow's `columns` are the data
        if len(set(names)) < len(names):
            raise ValueError(f"y has two targets of one name: {names}.")
        columns = [_as_labels(y[name]) for name in names]
    elif type(y) is not np.ndarray and nw.dependencies.is_into_series(y):
        columns = [_as_labels(y)]
        names = [getattr(y, "name", None)]
    else:
        array = _as_labels(y)
        if array.ndim not in (1, 2) or array.shape[-1] == 0:
            raise ValueError(f"y must have one or more columns of labels, not shape {array.shape}.")
        columns = list(array.reshape(len(array), -1).T)
        names = [None] * len(columns)
    if not columns:
        raise ValueError("y must have one or more columns of labels.")
    check_same_length(table.n_rows, len(columns[0]))
    return columns, names if all(isinstance(name, str) and name for name in names) else None


def _check_labels(labels: list[Any], name: str) -> None:
    for label in labels:
        if not isinstance(label, str | Real | np.bool_) or label != label:
            raise ValueError(
                f"Input {name} contains NaN or a value that is no label: {label!r}. Labels are "
                "text, integers or booleans."
            )
        if isinstance(label, float | np.floating) and not float(label).is_integer():
            raise ValueError(
                f"Unknown label type: continuous. Input {name} contains "
                f"{'infinity' if np.isinf(label) else label}, and a classifier needs classes."
            )
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(f"{name} mixes text and numeric labels, within a batch or across batches.")


def _known_codes(labels: list[Any], classes: Array) -> list[int] | None:
    """The labels' positions among the classes, or None if one of them is new."""
    if len(labels) > _MOST_TO_BISECT:
        index = {label: code for code, label in enumerate(classes.tolist())}
        return [index[label] for label in labels] if set(labels) <= index.keys() else None
    known: Any = classes.tolist() if len(classes) <= _MOST_TO_LIST else classes
    codes = []
    try:
        for label in labels:
            code = bisect_left(known, label)
            if code == len(known) or known[code] != label:
                return None
            codes.append(code)
    except TypeError:  # a label of another type, which `_check_labels` will name
        return None
    return codes


def _extended(classes: Array | None, labels: list[Any], dtype: np.dtype[Any], name: str) -> Array:
    """The sorted classes with these labels among them, in a type that holds them all."""
    known = [] if classes is None else classes.tolist()
    _check_labels(known[:1] + labels, name)
    merged = sorted(dict.fromkeys(known + labels))
    if isinstance(merged[0], str):
        return np.array(merged, dtype=str if dtype.kind == "U" else object)
    if dtype.kind == "O":
        return np.array(merged)
    return np.array(merged, dtype if classes is None else np.result_type(dtype, classes))


def encode_labels(y: Any, classes: Array | None, name: str = "y") -> tuple[Array, Array]:
    """The sorted classes, and y as indices into them. `classes` itself, if y has no new one."""
    is_one_row = type(y) is np.ndarray and y.shape == (1,)
    distinct, positions = (y.tolist(), slice(None)) if is_one_row else factorize(y)
    codes = None if classes is None else _known_codes(distinct, classes)
    if classes is None or codes is None:
        classes = _extended(classes, distinct, np.asarray(y).dtype, name)
        codes = _known_codes(distinct, classes)
    return classes, np.array(codes, dtype=np.int32)[positions]
