"""Numeric input checks that name the column, and cost little on one row."""

from collections.abc import Sequence
from math import isfinite
from numbers import Integral
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from sklearn.utils.validation import validate_data

from ._core import Array, Estimator


def is_frame(X: Any) -> bool:
    """Whether X is a pandas or polars data frame."""
    return type(X) is not np.ndarray and (is_pandas_dataframe(X) or is_polars_dataframe(X))


def has_fitted_columns(estimator: Estimator, X: Any) -> bool:
    """Whether X is plainly a non-empty table with the columns seen in `fit`."""
    names = getattr(estimator, "feature_names_in_", None)
    if type(X) is np.ndarray:
        same = names is None and X.ndim == 2 and X.shape[1] == estimator.n_features_in_
    else:
        same = names is not None and is_frame(X) and list(X.columns) == names.tolist()
    return same and len(X) > 0


def _name_text_column(X: Any) -> None:
    """Raise for the first column that holds something other than numbers, if there is one."""
    cells = np.asarray(X, dtype=object)
    if cells.ndim != 2:
        return
    labels = list(X.columns) if is_frame(X) else range(cells.shape[1])
    for label, column in zip(labels, cells.T, strict=True):
        try:
            column.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Column {label!r} is not numeric: {error}.") from None


def check_numeric(estimator: Estimator, X: Any, *, reset: bool) -> Array:
    """X as a finite float64 matrix; its columns are recorded if `reset`, else compared."""
    if not reset:
        estimator._check_fitted()
    matrix = None
    if not reset and has_fitted_columns(estimator, X):
        matrix = X.to_numpy() if is_frame(X) else X
    if matrix is None or matrix.dtype.kind not in "fiub":
        for label, dtype in zip(X.columns, X.dtypes, strict=True) if is_frame(X) else ():
            if str(dtype).lower().startswith(("date", "time", "duration")):
                raise TypeError(f"Column {label!r} holds {dtype} values: convert it to numbers.")
        try:
            matrix = validate_data(
                estimator,
                X,
                reset=reset,
                dtype=np.float64,
                ensure_all_finite=False,
            )
        except (TypeError, ValueError) as error:
            if "convert" in str(error) or "float()" in str(error):
                _name_text_column(X)
            raise
    matrix = np.asarray(matrix, dtype=np.float64)
    flat = matrix.ravel("K")
    if not isfinite(np.vdot(flat, flat)) and not np.isfinite(flat).all():  # the first is quicker
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        cause = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise ValueError(
            f"Input X contains {cause} in column {estimator._column_names()[column]!r}, row "
            f"{row}. {type(estimator).__name__} needs finite numbers: drop or impute those rows."
        )
    return matrix


def column_index(column: Any, names: Sequence[str], parameter: str) -> int:
    """The position of a column that `parameter` gives by name or by index."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    raise ValueError(f"{parameter} names an unknown column, {column!r}. The columns are {shown}.")
