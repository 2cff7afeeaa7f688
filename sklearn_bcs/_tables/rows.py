"""Values that go with a table's rows: matching them to the rows, and sample weights."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from .._core import Array
from .table import Table


def check_same_length(n_rows: int, n_values: int) -> None:
    """Refuse X and y of different lengths in scikit-learn's words."""
    if n_rows != n_values:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n_rows, n_values]}"
        )


def _has_other_index(values: Any, table: Table) -> bool:
    if table.index is None or not (is_pandas_series(values) or is_pandas_dataframe(values)):
        return False
    return not values.index.equals(table.index)


def match_by_index(values: Any, table: Table, name: str) -> Any:
    """A pandas Series as one value for each row of a pandas table. Anything else, unchanged."""
    if not _has_other_index(values, table):
        return values
    if not values.index.is_unique:
        raise ValueError(f"{name} cannot be matched to X: its index has a label twice.")
    positions = values.index.get_indexer(table.index)
    if (positions < 0).any():
        raise ValueError(
            f"{name} has no value for the row labelled {table.index[positions.argmin()]}. A Series "
            "is matched by its index; pass an array to match by position."
        )
    return values.iloc[positions]


def _counts_rows(index: Any) -> bool:
    """Whether an index is pandas' default, which may say nothing about which row is which."""
    return bool(index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))))


def follow_rows(values: Any, table: Table, name: str) -> Any:
    """Labels or weights, in the table's order if their index has its rows in another.

    An index with other labels is ignored, as everywhere in scikit-learn.
    """
    if not _has_other_index(values, table) or len(values) != table.n_rows:
        return values
    is_unique = values.index.is_unique and table.index.is_unique
    if not is_unique or not values.index.isin(table.index).all():
        return values
    if _counts_rows(values.index) or _counts_rows(table.index):
        raise ValueError(
            f"X and {name} have the same index labels in different orders, and one of them may "
            f"only have been renumbered. Pass {name}.loc[X.index] to match the rows by label, or "
            f"{name}.to_numpy() to match them by position."
        )
    return match_by_index(values, table, name)


def read_weights(sample_weight: Any, table: Table, *, may_be_zero: bool = False) -> Array | None:
    """A finite weight of 0 or more for each row, or None. All may be 0 only if `may_be_zero`."""
    if sample_weight is None:
        return None
    weights = np.array(follow_rows(sample_weight, table, "sample_weight"), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(table.n_rows, weights)
    if weights.shape != (table.n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(table.n_rows,)}!")
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError("sample_weight must be finite and not negative, with no missing value.")
    if not may_be_zero and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights
