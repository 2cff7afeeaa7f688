"""What one cell of a table means: a missing value, a number, a time or a category."""

import math
import re
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np

from .times import is_time, parse_time, seconds, since_1970

# The kinds of column.
EMPTY = "empty"  # only missing values so far
NUMERIC = "numeric"
TIME = "time"  # seconds since 1970, in UTC
CODES = "codes"  # categories that are numbers or booleans
TEXT = "text"  # categories that are text

Name = str | int  # a column, as the user knows it

NUMBER_TEXT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?\s*", re.ASCII)
_TRUTHS = {"true": 1, "false": 0}


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, NaT, pandas' NA or the empty string."""
    if isinstance(cell, str):
        return not cell
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def is_text(cell: Any) -> bool:
    """Whether a cell is text, or an id that is written as text."""
    return isinstance(cell, str | UUID)


def spells_number(text: str) -> bool:
    """Whether text is a number or a boolean, written out."""
    return bool(NUMBER_TEXT.fullmatch(text)) or text.lower() in _TRUTHS


def to_seconds(cell: Any, name: Name) -> float:
    """A time as seconds since 1970, or NaN if it is missing."""
    if is_missing(cell):
        return math.nan
    moment = parse_time(cell) if isinstance(cell, str) else cell
    if not is_time(moment):
        raise ValueError(
            f"Column {name!r} holds times, but also {cell!r}. Pass datetimes, or text such as "
            "'2024-12-31 23:59'."
        )
    return since_1970(moment)


def refuse_infinity(name: Name) -> ValueError:
    """The error for a column with an infinite number, in scikit-learn's words."""
    return ValueError(f"Input X contains infinity in column {name!r}.")


def refuse_times(name: Name) -> TypeError:
    """The error for times where numbers belong."""
    return TypeError(f"Column {name!r} holds times, where the model expects numbers.")


def _parse(text: str, name: Name) -> Decimal | int | float:
    """Text as the number that it spells, with every digit."""
    if NUMBER_TEXT.fullmatch(text):
        return Decimal(text)
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    try:
        return float(text.strip() or "nan")
    except ValueError:
        raise ValueError(f"Column {name!r} holds numbers, but also the text {text!r}.") from None


def to_number(cell: Any, name: Name) -> int | float:
    """A cell as a finite Python number, or NaN if it is missing. Whole numbers stay exact."""
    if type(cell) is int or (type(cell) is float and not math.isinf(cell)):
        return cell
    if is_missing(cell):
        return math.nan
    if isinstance(cell, np.timedelta64):  # before Integral, which it passes for
        return float(seconds(cell))
    if isinstance(cell, timedelta):
        return cell / timedelta(seconds=1)
    if isinstance(cell, Integral | np.bool_):
        return int(cell)
    if isinstance(cell, str):
        cell = _parse(cell, name)
    if is_time(cell):
        raise refuse_times(name)
    if not isinstance(cell, Real | Decimal):
        raise TypeError(
            f"Column {name!r}: each argument must be a string or a number, not {cell!r}."
        )
    number = float(cell)
    if math.isinf(number):
        raise refuse_infinity(name)
    return int(cell) if isinstance(cell, Decimal) and cell == int(cell) else number


def key_of(cell: Any, kind: str, name: Name) -> Any:
    """The one spelling of a category, so that 3 and 3.0 are the same; None if it is missing."""
    if type(cell) is (str if kind == TEXT else int):
        return None if cell == "" else cell
    if is_missing(cell):
        return None
    if kind == TEXT and isinstance(cell, str | UUID | bool | np.bool_):
        return str(cell)
    number = to_seconds(cell, name) if is_time(cell) else to_number(cell, name)
    if number != number:
        return None
    if number == int(number):
        return str(int(number)) if kind == TEXT else int(number)
    # Rounded, so that a category is the same in float32 as in float64.
    return str(number) if kind == TEXT else float(np.float32(number))
