"""X and y as one Dask frame, so that a row and its label stay together through any shuffle."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from .._tables import check_same_length, follow_rows, read_table

# The joined frame has the columns x0, x1, ..., y0, y1, ..., and these.
POSITION = "position"  # grows with a row's place in X
KEY = "key"  # a hash of the row's user, or else of its position: uniform, for samples and shuffles

_ROW_BITS = 32  # a position is the partition's number, then the row's within it

# Dask's names for the tasks of a frame's shuffle, on disk or between workers. Neither keeps order.
_SHUFFLE_TASKS = ("zpartd-", "shuffle-transfer-")


def check_collection(data: Any, name: str) -> None:
    """Refuse what is no Dask table of two dimensions, or for y, of one."""
    is_dask = isinstance(data, dd.DataFrame | dd.Series | da.Array)
    if not is_dask:
        raise TypeError(
            f"{name} must be a Dask data frame or array, not {type(data).__name__}. For data in "
            "memory, call the estimator's own method."
        )
    if isinstance(data, da.Array) and not isinstance(data._meta, np.ndarray):
        raise TypeError(f"{name} must be made of NumPy arrays, not {type(data._meta).__name__}.")
    if data.ndim != 2 and (name == "X" or data.ndim != 1):
        raise ValueError(f"{name} must have rows and columns, not {data.ndim} dimensions.")


@dataclass(frozen=True)
class Form:
    """The container that X or y came in, to give a partition back in the same."""

    prefix: str
    labels: list[Any]
    is_array: bool
    is_flat: bool

    @classmethod
    def of(cls, data: Any, prefix: str) -> "Form":
        """The form of a Dask collection."""
        is_flat = data.ndim == 1
        if isinstance(data, da.Array):
            return cls(prefix, list(range(1 if is_flat else data.shape[1])), True, is_flat)
        return cls(prefix, [data.name] if is_flat else list(data.columns), False, is_flat)

    @property
    def columns(self) -> list[str]:
        """The joined frame's names for these columns."""
        return [f"{self.prefix}{j}" for j in range(len(self.labels))]

    def restore(self, rows: pd.DataFrame) -> Any:
        """These columns of a joined partition, as the user would pass them."""
        data = rows[self.columns].reset_index(drop=True)
        if self.is_flat:
            data = data.iloc[:, 0].rename(self.labels[0])
        else:
            data = data.set_axis(self.labels, axis=1)
        return data.to_numpy() if self.is_array else data


@dataclass(frozen=True)
class Forms:
    """The forms of X and y."""

    X: Form
    y: Form | None

    def split(self, rows: pd.DataFrame) -> tuple[Any, Any]:
        """X and y of a joined partition, in their first order, which a shuffle does not keep."""
        rows = rows.sort_values(POSITION)
        return self.X.restore(rows), self.y and self.y.restore(rows)


def _shuffles(data: Any) -> set[str]:
    """The shuffles that an array is committed to. A frame's are planned later, for X and y both."""
    if not isinstance(data, da.Array):
        return set()
    names = (key[0] if isinstance(key, tuple) else key for key in data.dask)
    return {name for name in names if str(name).startswith(_SHUFFLE_TASKS)}


def _check_shuffled_together(X: Any, y: Any) -> None:
    """Refuse arrays that `to_dask_array` has given a shuffle each, with its own order of rows."""
    if _shuffles(X) != _shuffles(y):
        raise ValueError(
            "X and y come from separate shuffles or merges, so their rows may be in different "
            "orders. Pass columns of one Dask frame, without to_dask_array or values."
        )


def _as_frame(data: Any) -> Any:
    if isinstance(data, da.Array):
        return dd.from_dask_array(data.rechunk({1: -1}) if data.ndim == 2 else data)
    return data


def _join(X: Any, y: Any, forms: Forms, partition_info: Any = None) -> pd.DataFrame:
    parts = [X.set_axis(forms.X.columns, axis=1)]
    if forms.y is not None:
        check_same_length(len(X), len(y))
        y = follow_rows(y, read_table(X), "y") if len(X) else y
        parts.append(pd.DataFrame(y).set_axis(forms.y.columns, axis=1))
    rows = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    number = partition_info["number"] if partition_info else 0
    return rows.assign(**{POSITION: (number << _ROW_BITS) + np.arange(len(rows))})


def join(X: Any, y: Any) -> tuple[dd.DataFrame, Forms]:
    """The joined frame, without `KEY`, and how to take it apart again."""
    check_collection(X, "X")
    if y is not None:
        check_collection(y, "y")
        _check_shuffled_together(X, y)
    forms = Forms(Form.of(X, "x"), None if y is None else Form.of(y, "y"))
    if isinstance(X, da.Array) and isinstance(y, da.Array) and np.isfinite(X.shape[0] + y.shape[0]):
        check_same_length(len(X), len(y))
        y = y.rechunk({0: X.chunks[0]})
    X = _as_frame(X)
    y = _as_frame(y)
    if y is not None and y.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions and y has {y.npartitions}. Take both from one Dask "
            "frame, so that each row stays beside its label."
        )
    meta = _join(X._meta, None if y is None else y._meta, forms)
    return X.map_partitions(_join, y, forms, meta=meta, clear_divisions=True), forms
