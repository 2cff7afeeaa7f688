"""X and y as one Dask frame, so that a row and its label stay together through any shuffle."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import config

from .._tables import check_same_length, follow_rows, read_table

# The joined frame has the columns x0, x1, ..., y0, y1, ..., and these.
POSITION = "position"  # grows with a row's place in X
DATE = "date"  # X's index, if that holds times
KEY = "key"  # a hash of the row's user, or else of its position: uniform, for samples and shuffles

_ROW_BITS = 32  # a position is the partition's number, then the row's within it

# Dask's names for the tasks of a frame's shuffle, on disk or between workers. Neither keeps order.
_SHUFFLE_TASKS = ("zpartd-", "shuffle-transfer-")
_PERSISTED = "fromgraph"  # and for the expression of a persisted frame, whose past it forgets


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
    categorical: list[int]

    @classmethod
    def of(cls, data: Any, prefix: str) -> Form:
        """The form of a Dask collection."""
        is_flat = data.ndim == 1
        if isinstance(data, da.Array):
            return cls(prefix, list(range(1 if is_flat else data.shape[1])), True, is_flat, [])
        labels = [data.name] if is_flat else list(data.columns)
        dtypes = [data.dtype] if is_flat else data.dtypes
        categorical = [j for j, dtype in enumerate(dtypes) if dtype.name == "category"]
        return cls(prefix, labels, False, is_flat, categorical)

    @property
    def columns(self) -> list[str]:
        """The joined frame's names for these columns."""
        return [f"{self.prefix}{j}" for j in range(len(self.labels))]

    def store(self, data: Any) -> pd.DataFrame:
        """A partition's columns in the joined frame.

        Categoricals become their values, in a type that is exact beside a gap: where partitions
        have different categories, pandas would round them and Dask cannot shuffle them.
        """
        rows = pd.DataFrame(data).set_axis(self.columns, axis=1).reset_index(drop=True)
        for label in (self.columns[j] for j in self.categorical):
            cells = rows[label].cat
            values = pd.array(cells.categories.tolist(), None if len(cells.categories) else object)
            rows[label] = values.take(cells.codes.to_numpy(), allow_fill=True)
        return rows

    def restore(self, rows: pd.DataFrame) -> Any:
        """These columns of a joined partition, as the user would pass them."""
        index = pd.Index(rows[DATE]) if DATE in rows else pd.RangeIndex(len(rows))
        data = rows[self.columns].set_axis(index)
        data = data.astype({self.columns[j]: "category" for j in self.categorical})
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


def _fixed_orders(data: Any) -> set[str]:
    """The shuffles that an array is committed to, or the persisted frames that a frame is from.

    Each may have left the rows in an order of its own. A frame's other shuffles are planned later,
    for X and y together.
    """
    if isinstance(data, da.Array):
        names = (key[0] if isinstance(key, tuple) else key for key in data.dask)
        return {name for name in names if str(name).startswith(_SHUFFLE_TASKS)}
    return {step._name for step in data.expr.walk() if type(step).__name__.lower() == _PERSISTED}


def _refuse_separate_orders() -> ValueError:
    return ValueError(
        "X and y were persisted apart or come from separate shuffles, and no index tells which row "
        "is which. Pass columns of one Dask frame, and persist that frame, not X and y."
    )


def _in_equal_blocks(X: da.Array, y: da.Array) -> tuple[da.Array, da.Array]:
    """Arrays cut at the same rows. Where their blocks are unknown and differ, it takes a pass."""
    if X.numblocks[0] != y.numblocks[0] and np.isnan(X.shape[0] + y.shape[0]):
        X = X.copy().compute_chunk_sizes()
        y = y.copy().compute_chunk_sizes()
    if np.isnan(X.shape[0] + y.shape[0]):
        return X, y
    check_same_length(len(X), len(y))
    return X, y.rechunk({0: X.chunks[0]})


def as_frame(data: Any) -> Any:
    """A Dask array as a frame with the same cells. Anything else, unchanged."""
    if not isinstance(data, da.Array):
        return data
    with config.set({"dataframe.convert-string": False}):  # or numbers among objects become text
        return dd.from_dask_array(data.rechunk({1: -1}) if data.ndim == 2 else data)


def _join(
    X: Any, y: Any, forms: Forms, needs_index: bool, partition_info: Any = None
) -> pd.DataFrame:
    if needs_index and not (X.index.is_unique and X.index.isin(y.index).all()):
        raise _refuse_separate_orders()
    parts = [forms.X.store(X)]
    if forms.y is not None:
        check_same_length(len(X), len(y))
        y = follow_rows(y, read_table(X), "y") if len(X) else y
        parts.append(forms.y.store(y))
    rows = pd.concat(parts, axis=1)
    if isinstance(X.index, pd.DatetimeIndex | pd.PeriodIndex):
        rows[DATE] = X.index
    number = partition_info["number"] if partition_info else 0
    return rows.assign(**{POSITION: (number << _ROW_BITS) + np.arange(len(rows))})


def join(X: Any, y: Any) -> tuple[dd.DataFrame, Forms]:
    """The joined frame, without `KEY`, and how to take it apart again."""
    check_collection(X, "X")
    if y is not None:
        check_collection(y, "y")
    forms = Forms(Form.of(X, "x"), None if y is None else Form.of(y, "y"))
    needs_index = y is not None and _fixed_orders(X) != _fixed_orders(y)
    if needs_index and not all(getattr(data, "known_divisions", False) for data in (X, y)):
        raise _refuse_separate_orders()
    if isinstance(X, da.Array) and isinstance(y, da.Array):
        X, y = _in_equal_blocks(X, y)
    X = as_frame(X)
    y = as_frame(y)
    if y is not None and y.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions and y has {y.npartitions}. Take both from one Dask "
            "frame, so that each row stays beside its label."
        )
    meta = _join(X._meta, None if y is None else y._meta, forms, needs_index)
    return X.map_partitions(_join, y, forms, needs_index, meta=meta, clear_divisions=True), forms
