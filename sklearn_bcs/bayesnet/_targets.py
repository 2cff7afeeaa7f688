"""One or several targets, each with labels of its own type."""

from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from .._core import Array, free_name
from .._labels import encode_labels
from .._validation import is_frame


def read_targets(y: Any) -> tuple[list[Any], list[str] | None]:
    """The targets one by one, and their names if they have any."""
    if sparse.issparse(y):
        raise TypeError("Sparse y is not supported: pass a dense array.")
    if is_frame(y):
        names = list(y.columns)
        if len(set(names)) < len(names):
            raise ValueError(f"y has two targets of one name: {names}.")
        columns = [y[name] for name in names]
    elif nw.dependencies.is_into_series(y):
        columns, names = [y], [getattr(y, "name", None)]
    else:
        array = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
        if array.ndim not in (1, 2) or array.shape[-1] == 0:
            raise ValueError(f"y must have one or more columns of labels, not shape {array.shape}.")
        columns = list(array.reshape(len(array), -1).T)
        names = [None] * len(columns)
    return columns, names if all(isinstance(name, str) and name for name in names) else None


def name_targets(names: list[str] | None, n_targets: int, taken: list[str]) -> list[str]:
    """The targets' own names, or y, or y0, y1, ...; with underscores until no column has them."""
    unique: list[str] = []
    for name in names or (["y"] if n_targets == 1 else [f"y{k}" for k in range(n_targets)]):
        unique.append(free_name(name, taken + unique))
    return unique


def encode_targets(
    columns: list[Any], known: list[Array | None], names: list[str]
) -> tuple[list[Array], Array]:
    """Each target's classes, and the labels' states from 1, as (rows, targets)."""
    encoded = [
        encode_labels(c, classes, name)
        for c, classes, name in zip(columns, known, names, strict=True)
    ]
    return [classes for classes, _ in encoded], np.column_stack([codes + 1 for _, codes in encoded])


def side_by_side(columns: list[Array]) -> Array:
    """Label columns as one array, of objects if their types differ."""
    same = len({column.dtype.kind for column in columns}) == 1
    return np.column_stack([column if same else column.astype(object) for column in columns])
