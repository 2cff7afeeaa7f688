"""Raw tables, read column by column so that no value changes type on the way."""

import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe
from scipy import sparse
from sklearn.utils import check_array

from .._core import Array
from .._labels import factorize

# What a column holds: nothing yet; ordered numbers; categories that are numbers; or are text.
EMPTY, NUMERIC, CODES, TEXT = "empty", "numeric", "codes", "text"
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_TRUTHS = {"true": 1, "false": 0}


class Column(NamedTuple):
    """A numeric array; or else positions in a list of distinct objects."""

    values: Array
    distinct: list[Any] | None = None
    categorical: bool = False  # by its data type

    def levels(self) -> tuple[list[Any], Array]:
        """The distinct values, and each row's position among them."""
        return factorize(self.values) if self.distinct is None else (self.distinct, self.values)


def _from_array(values: Array, name: Any, categorical: bool = False) -> Column:
    if values.dtype.kind in "fiub":
        return Column(values, None, categorical or values.dtype.kind == "b")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    if values.dtype.kind in "mM":
        raise TypeError(f"Column {name!r} holds times: derive numbers or categories from them.")
    try:
        distinct, positions = factorize(values)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r}: each argument must be a string or a number ({error})."
        ) from None
    return Column(positions, distinct, categorical)


def _from_pandas(series: Any, name: Any) -> Column:
    if isinstance(series.dtype, np.dtype):
        return _from_array(series.to_numpy(), name)
    if series.dtype.kind == "f":
        return Column(series.to_numpy(dtype=series.dtype.numpy_dtype, na_value=np.nan))
    distinct, positions = factorize(series)
    if categorical := series.dtype == "category":  # levels such as pd.cut's go by their text
        distinct = [
            v if isinstance(v, str | Real | np.bool_) or is_gap(v) else str(v) for v in distinct
        ]
    return Column(positions, distinct, categorical)


def _from_narwhals(series: Any, name: Any) -> Column:
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return Column(series.to_numpy())
    categorical = series.dtype in (nw.Categorical, nw.Enum)
    return _from_array(np.fromiter(series.to_list(), object, len(series)), name, categorical)


def read_columns(X: Any) -> list[Column]:
    """The columns of a data frame, an array or a list of rows."""
    if is_pandas_dataframe(X):
        columns = [_from_pandas(series, name) for name, series in X.items()]
    elif not isinstance(X, np.ndarray) and is_into_dataframe(X):
        columns = [_from_narwhals(s, s.name) for s in nw.from_native(X).iter_columns()]
    else:
        if not sparse.issparse(X):
            X = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
        if sparse.issparse(X) or X.ndim != 2 or X.size == 0:
            check_array(X, dtype=None, ensure_all_finite=False, input_name="X")  # which raises
        columns = [_from_array(values, j) for j, values in enumerate(X.T)]
    if not columns or not len(columns[0].values):
        raise ValueError("X is empty, while a minimum of 1 sample and 1 feature is required.")
    return columns


def is_gap(value: Any) -> bool:
    """Whether a value is None, NaN, pandas' NA or the empty string."""
    if isinstance(value, str):
        return not value
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _number(value: Any, name: str) -> int | float:
    """A value as a Python number; whole numbers stay exact."""
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if not isinstance(value, Real | Decimal | str):
        raise TypeError(
            f"Column {name!r}: each argument must be a string or a number, not {value!r}."
        )
    try:
        number = float(value)
    except ValueError:
        raise ValueError(f"Column {name!r} holds numbers, but also the text {value!r}.") from None
    if number - number != 0 and number == number:
        raise ValueError(f"Input X contains infinity in column {name!r}.")
    return int(value) if isinstance(value, str) and value.isdecimal() else number


def key_of(value: Any, kind: str, name: str) -> Any:
    """The one spelling of a category, so that 3 and 3.0 are the same; None for a gap."""
    if type(value) is (str if kind == TEXT else int):
        return None if value == "" else value
    if is_gap(value):
        return None
    if kind == TEXT and isinstance(value, str | bool | np.bool_):
        return str(value)
    number = _number(value, name)
    if number != number:
        return None
    if number == int(number):
        return str(int(number)) if kind == TEXT else int(number)
    return str(number) if kind == TEXT else float(np.float32(number))


def infer_kind(column: Column, categorical: bool, name: str) -> str:
    """What a column holds. `categorical` is whether the user says that it holds categories."""
    categorical |= column.categorical
    if column.distinct is None:
        return EMPTY if np.isnan(column.values).all() else CODES if categorical else NUMERIC
    types = {type(value): value for value in column.distinct if not is_gap(value)}
    text = [value for value in types.values() if isinstance(value, str)]
    if text and len(text) < len(types) and not categorical:
        raise TypeError(
            f"Column {name!r} mixes numbers with text such as {text[0]!r}. Clean it, or name it "
            "in categorical_features."
        )
    if text or not types:
        return TEXT if text else EMPTY
    return CODES if categorical or set(types) <= {bool, np.bool_} else NUMERIC


def check_ids(column: Column, name: str) -> None:
    """Refuse user ids that floating point has damaged, or may have."""
    ids = column.values
    if column.distinct is not None:
        ids = np.array([v for v in column.distinct if isinstance(v, float | np.floating)])
    if ids.dtype.kind == "f":
        bits = np.finfo(ids.dtype).nmant + 1
        for value in ids[(np.abs(ids) >= 2.0**bits) | (np.floor(ids) < ids)][:1]:
            raise ValueError(
                f"The user id {value} in column {name!r} is fractional, or too large to be exact "
                f"in {ids.dtype} (2^{bits}). Pass ids as integers or text, past any scaling step."
            )


def as_numbers(column: Column, name: str) -> Array:
    """A numeric column as float64, with NaN for gaps."""
    if column.distinct is not None:
        numbers = [np.nan if is_gap(v) else _number(v, name) for v in column.distinct]
        return np.array(numbers, dtype=np.float64)[column.values]
    if np.isinf(column.values).any():
        raise ValueError(f"Input X contains infinity in column {name!r}.")
    return column.values.astype(np.float64)


def add_keys(vocabulary: dict[Any, int], keys: Iterable[Any]) -> None:
    """Number the new keys on from the last, in sorted order; 0 is for the unknown."""
    new = sorted({key for key in keys if key is not None and key not in vocabulary})
    vocabulary.update(
        zip(new, range(len(vocabulary) + 1, len(vocabulary) + 1 + len(new)), strict=True)
    )


def _check_padding(
    distinct: list[Any], keys: list[Any], vocabulary: dict[Any, int], name: str
) -> None:
    """Refuse numbers that look like known text whose leading zeros were lost on the way."""
    pairs = zip(distinct, keys, strict=True)
    new = (
        key for value, key in pairs if key and key not in vocabulary and not isinstance(value, str)
    )
    for key in islice(new, 50):
        for known in filter(vocabulary.__contains__, map(key.zfill, range(2, 21))):
            raise ValueError(
                f"Column {name!r} has the number {key}, and the model knows the text {known!r}. "
                "Read the column as text, so that it keeps its leading zeros."
            )


def as_codes(
    column: Column, kind: str, vocabulary: dict[Any, int], name: str, learn: bool
) -> Array:
    """A categorical column as numbers from its vocabulary, which grows if `learn`."""
    distinct, positions = column.levels()
    if kind == CODES and column.distinct is not None:
        distinct = [_TRUTHS.get(v.lower(), v) if isinstance(v, str) else v for v in distinct]
    if kind == CODES and not learn:  # a word among codes is one more value never seen
        distinct = [
            None if isinstance(v, str) and not _NUMBER.fullmatch(v) else v for v in distinct
        ]
    keys = [key_of(value, kind, name) for value in distinct]
    if kind == TEXT:
        _check_padding(distinct, keys, vocabulary, name)
    if learn:
        add_keys(vocabulary, keys)
    return np.array([vocabulary.get(key, 0) for key in keys], dtype=np.float64)[positions]
