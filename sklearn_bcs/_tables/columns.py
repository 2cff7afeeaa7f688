"""One column of any container, read so that no value changes type on the way."""

from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_series

from .._core import Array
from .cells import Name, is_missing, is_text
from .times import is_time, seconds

_OBJECT = np.dtype(object)
_FEWEST_TO_SORT = 200  # below this many numbers, a dict finds the distinct ones sooner


def factorize(values: Any) -> tuple[list[Any], Array]:
    """The distinct values, as Python objects, and each value's position among them."""
    if not isinstance(getattr(values, "dtype", _OBJECT), np.dtype) and is_pandas_series(values):
        # pandas' own place for a missing value rounds large codes, and pandas 2 can omit it.
        positions, distinct = values.array.factorize()
        is_absent = positions < 0
        missing = [values.dtype.na_value] if is_absent.any() else []
        return distinct.tolist() + missing, np.where(is_absent, len(distinct), positions)
    values = np.asarray(values)
    if values.dtype.kind in "fiub" and len(values) >= _FEWEST_TO_SORT:
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct.tolist(), positions
    items = values.tolist()
    index = {item: position for position, item in enumerate(dict.fromkeys(items))}
    return list(index), np.fromiter(map(index.__getitem__, items), np.int64, len(items))


class Column(NamedTuple):
    """A column's cells.

    Attributes
    ----------
    values : ndarray
        Numbers, with NaN where one is missing; or else each row's position in `distinct`.
    distinct : list, or None
        The distinct cells, as Python objects, unless the data type is numeric.
    is_categorical : bool
        Whether the data type is a categorical one.
    is_time : bool
        Whether the numbers are seconds since 1970.
    """

    values: Array
    distinct: list[Any] | None = None
    is_categorical: bool = False
    is_time: bool = False

    def levels(self) -> tuple[list[Any], Array]:
        """The distinct cells, and each row's position among them."""
        return factorize(self.values) if self.distinct is None else (self.distinct, self.values)


def _from_objects(values: Any, name: Name) -> Column:
    try:
        distinct, positions = factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {name!r}: each argument must be a string or a number ({error})."
        ) from None
    return Column(positions, distinct)


def from_array(values: Array, name: Name) -> Column:
    """A column of a NumPy array."""
    if values.dtype.kind in "fiub":
        return Column(values)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    if values.dtype.kind in "mM":
        return Column(seconds(values), is_time=values.dtype.kind == "M")
    return _from_objects(values, name)


def _as_level(cell: Any) -> Any:
    """A categorical's level. One that is no plain value, such as pd.cut's, goes by its text."""
    is_plain = is_text(cell) or is_time(cell) or isinstance(cell, Real | Decimal | np.bool_)
    return cell if is_plain or is_missing(cell) else str(cell)


def from_pandas(series: Any, name: Name) -> Column:
    """A column of a pandas frame."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(series.to_numpy(), name)
    if isinstance(dtype, get_pandas().SparseDtype):
        return from_pandas(series.sparse.to_dense(), name)
    if dtype.kind == "f":
        return Column(series.to_numpy(dtype=dtype.numpy_dtype, na_value=np.nan))
    if isinstance(dtype, get_pandas().DatetimeTZDtype):
        return from_array(series.dt.tz_convert(None).to_numpy(), name)
    column = _from_objects(series, name)
    if dtype.name.startswith(("category", "dictionary")):
        levels = [_as_level(cell) for cell in column.levels()[0]]
        return Column(column.values, levels, is_categorical=True)
    return column


def from_narwhals(series: Any, name: Name) -> Column:
    """A column of a polars frame, a pyarrow table or any other that narwhals reads."""
    dtype = series.dtype
    if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
        return from_array(series.to_numpy(), name)
    if dtype in (nw.Datetime, nw.Duration):
        if getattr(dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return from_array(series.to_numpy(), name)
    column = _from_objects(np.fromiter(series.to_list(), object, len(series)), name)
    return column._replace(is_categorical=dtype in (nw.Categorical, nw.Enum))
