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
_PERSISTED = "FromGraph"  # for the expression of a persisted frame, whose past it forgets
_FRAME_VALUES = "values-"  # and for the layer that turns a frame into an array, persisted or not


def check_collection(data: Any, name: str) -> None:
    """Refuse what is no Dask table of two dimensions, or for y, of one."""
    if not isinstance(data, dd.DataFrame | dd.Series | da.Array):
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
    """The forms of X, and of the other arguments of `fit` that have a value for each row."""

    X: Form
    per_row: dict[str, Form]

    def split(self, rows: pd.DataFrame) -> dict[str, Any]:
        """A joined partition as those arguments, in their first order, which a shuffle loses."""
        rows = rows.sort_values(POSITION)
        return {name: form.restore(rows) for name, form in {"X": self.X, **self.per_row}.items()}


def _fixed_orders(data: Any) -> set[str]:
    """The persisted frames that a collection is from, and the shuffles that an array is from.

    Each may have left the rows in an order of its own. A frame's other shuffles are planned later,
    for X and y together.
    """
    if not isinstance(data, da.Array):
        return {step._name for step in data.expr.walk() if type(step).__name__ == _PERSISTED}
    orders = set()
    for title, layer in data.dask.layers.items():
        for key, task in layer.items():
            name = str(key[0] if isinstance(key, tuple) else key)
            is_persisted = _FRAME_VALUES in title and not callable(task)
            if is_persisted or name.startswith(_SHUFFLE_TASKS):
                orders.add(name)
    return orders


def _refuse_separate_orders(name: str) -> ValueError:
    return ValueError(
        f"X and {name} were persisted apart or come from separate shuffles, and no index tells "
        "which row is which. Pass columns of one Dask frame, and persist that frame, not its parts."
    )


def _cut_like(X: da.Array, y: da.Array) -> da.Array:
    """y in the blocks of X. Where the blocks are unknown and differ, it takes a pass."""
    if X.numblocks[0] != y.numblocks[0] and np.isnan(X.shape[0] + y.shape[0]):
        X = X.copy().compute_chunk_sizes()
        y = y.copy().compute_chunk_sizes()
    if np.isnan(X.shape[0] + y.shape[0]):
        return y
    check_same_length(len(X), len(y))
    return y.rechunk({0: X.chunks[0]})


def _as_frame(data: Any) -> Any:
    """A Dask array as a frame with the same cells. Anything else, unchanged."""
    if not isinstance(data, da.Array):
        return data
    with config.set({"dataframe.convert-string": False}):  # or numbers among objects become text
        return dd.from_dask_array(data.rechunk({1: -1}) if data.ndim == 2 else data)


def _beside(X: Any, values: Any, name: str) -> Any:
    """Values for X's rows, as a frame or a Series with X's partitions."""
    if isinstance(X, da.Array) and isinstance(values, da.Array):
        values = _cut_like(X, values)
    values = _as_frame(values)
    if values.npartitions != (n_partitions := _as_frame(X).npartitions):
        raise ValueError(
            f"X has {n_partitions} partitions and {name} has {values.npartitions}. Take both from "
            "one Dask frame, so that each row stays beside its label."
        )
    return values


def _join(
    X: Any, forms: Forms, apart: list[str], *per_row: Any, partition_info: Any = None
) -> pd.DataFrame:
    parts = [forms.X.store(X)]
    for (name, form), values in zip(forms.per_row.items(), per_row, strict=True):
        if name in apart and not (X.index.is_unique and X.index.isin(values.index).all()):
            raise _refuse_separate_orders(name)
        check_same_length(len(X), len(values))
        parts.append(form.store(follow_rows(values, read_table(X), name) if len(X) else values))
    rows = pd.concat(parts, axis=1)
    if isinstance(X.index, pd.DatetimeIndex | pd.PeriodIndex):
        rows[DATE] = X.index
    number = partition_info["number"] if partition_info else 0
    return rows.assign(**{POSITION: (number << _ROW_BITS) + np.arange(len(rows))})


def join(X: Any, per_row: dict[str, Any]) -> tuple[dd.DataFrame, Forms]:
    """The joined frame, without `KEY`, and how to take it apart again."""
    for name, data in {"X": X, **per_row}.items():
        check_collection(data, name)
    forms = Forms(Form.of(X, "x"), {name: Form.of(data, name) for name, data in per_row.items()})
    apart = [name for name, data in per_row.items() if _fixed_orders(data) != _fixed_orders(X)]
    for name in apart:
        if not all(getattr(data, "known_divisions", False) for data in (X, per_row[name])):
            raise _refuse_separate_orders(name)
    others = [_beside(X, data, name) for name, data in per_row.items()]
    X = _as_frame(X)
    meta = _join(X._meta, forms, apart, *(data._meta for data in others))
    return X.map_partitions(_join, forms, apart, *others, meta=meta, clear_divisions=True), forms
