"""Names, and class labels for classifiers that may meet new ones in any batch."""

from numbers import Real
from typing import Any, cast

import numpy as np
from narwhals.dependencies import is_pandas_series

from ._core import Array

_OBJECT = np.dtype(object)


def factorize(values: Any) -> tuple[list[Any], Array]:
    """The distinct values, as Python objects, and each value's position among them."""
    if not isinstance(getattr(values, "dtype", _OBJECT), np.dtype) and is_pandas_series(values):
        positions, distinct = values.array.factorize(use_na_sentinel=False)
        return distinct.tolist(), positions
    values = np.asarray(values)
    if values.dtype.kind in "fiub" and len(values) > 200:
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct.tolist(), positions
    items = values.tolist()
    index = {item: position for position, item in enumerate(dict.fromkeys(items))}
    return list(index), np.fromiter(map(index.__getitem__, items), np.int64, len(items))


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


def encode_labels(y: Any, classes: Array | None, name: str = "y") -> tuple[Array, Array]:
    """The sorted classes, and y as indices into them. `classes` itself, if y has no new one."""
    labels = [] if classes is None else classes.tolist()
    if type(y) is np.ndarray and y.shape == (1,) and y.dtype != object and y.item() in labels:
        return cast(Array, classes), np.array([labels.index(y.item())], np.int32)  # row by row
    distinct, positions = factorize(y)
    index = {label: code for code, label in enumerate(labels)}
    if new := [label for label in distinct if label not in index]:
        _check_labels(labels + new, name)
        labels = sorted(labels + new)
        index = {label: code for code, label in enumerate(labels)}
        dtype = np.asarray(y).dtype
        if isinstance(labels[0], str):
            classes = np.array(labels, dtype=str if dtype.kind == "U" else object)
        elif dtype.kind == "O":
            classes = np.array(labels)
        else:
            classes = np.array(labels, dtype if classes is None else np.result_type(dtype, classes))
    assert classes is not None
    return classes, np.array([index[label] for label in distinct], dtype=np.int32)[positions]


def require_target(estimator: Any, y: Any) -> None:
    """Refuse a missing y in scikit-learn's words."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def check_same_length(n_rows: int, n_labels: int) -> None:
    """Refuse X and y of different lengths in scikit-learn's words."""
    if n_rows != n_labels:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n_rows, n_labels]}"
        )
