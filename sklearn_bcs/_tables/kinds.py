"""Decide what a column holds from its first cells, and refuse a column that is ambiguous."""

import math
import re
from typing import Any

import numpy as np

from .cells import (
    CODES,
    EMPTY,
    NUMBER_TEXT,
    NUMERIC,
    TEXT,
    TIME,
    Name,
    is_missing,
    is_text,
    spells_number,
)
from .columns import Column
from .times import is_time, parse_time

# Text such as "1.5" with more distinct values than this is a measurement, not a list of versions.
_MOST_NUMERIC_CATEGORIES = 20
# A few distinct words among such text, such as "n/a" and "?", are stray cells in numbers or times.
_MOST_STRAY_WORDS = 3
# Writers drop the ".0" of whole values, so this share of fractions is enough to show a measurement.
_LEAST_FRACTIONS = 0.1
# Python also takes 20240131 and 20240131-0042 for times, which are as likely to be ids.
_ISO_DATE = re.compile(r"\s*(\d{4}-\d\d-\d\d([T ]|$)|\d{8}T)")
_NUMBER_WITH_COMMA = re.compile(r"\s*[-+]?\d[\d.]*(,\d+)+(\.\d+)?\s*")


def _is_measurement(texts: list[str], n_rows: int, name: Name) -> bool:
    """Whether distinct texts are fractional numbers that a file's reader left as text.

    Whole numbers are left as categories: as text, they are mostly ids and postal codes.
    """
    if len(texts) <= min(_MOST_NUMERIC_CATEGORIES, n_rows // 2):
        return False
    words = []
    commas = []
    n_fractions = 0
    for text in texts:
        if NUMBER_TEXT.fullmatch(text):
            n_fractions += "." in text or "e-" in text.lower()
        elif _NUMBER_WITH_COMMA.fullmatch(text):
            commas.append(text)
        elif text.strip().lower() not in ("", "nan"):
            words.append(text)
            if len(words) > _MOST_STRAY_WORDS:
                return False
    if n_fractions + len(commas) <= _LEAST_FRACTIONS * len(texts):
        return False
    if not commas and not words:
        return True
    if len(texts) <= _MOST_NUMERIC_CATEGORIES:
        return False
    raise ValueError(
        f"Column {name!r} holds numbers written as text, and among them {(commas + words)[0]!r}. "
        "Convert it to numbers, with the right decimal mark and missing values, or make it "
        "categorical."
    )


def _are_times(texts: list[str], name: Name) -> bool:
    """Whether distinct texts are times in ISO 8601."""
    words = []
    for text in texts:
        if not _ISO_DATE.match(text) or parse_time(text) is None:
            words.append(text)
            if len(words) > _MOST_STRAY_WORDS:
                return False
    if not words or len(texts) <= _MOST_NUMERIC_CATEGORIES:
        return not words
    raise ValueError(
        f"Column {name!r} holds times written as text, and among them {words[0]!r}. Convert it to "
        "datetimes, with the right missing values, or make it categorical."
    )


def _present_cells(column: Column) -> list[Any]:
    assert column.distinct is not None
    return [cell for cell in column.distinct if not is_missing(cell)]


def _is_empty(column: Column) -> bool:
    if column.distinct is None:
        return math.isnan(column.values[0]) and bool(np.isnan(column.values).all())
    return all(map(is_missing, column.distinct))


def kind_of_categories(column: Column) -> str:
    """The kind of a column that is known to hold categories."""
    if _is_empty(column):
        return EMPTY
    has_text = any(is_text(cell) and cell != "" for cell in column.distinct or ())
    return TEXT if has_text else CODES


def kind_of_quantities(column: Column) -> str:
    """The kind of a column that is known to hold numbers or times."""
    if _is_empty(column):
        return EMPTY
    if column.distinct is None:
        return TIME if column.is_time else NUMERIC
    first = next(cell for cell in column.distinct if not is_missing(cell))
    may_spell_time = isinstance(first, str) and first[0].isdigit() and not spells_number(first)
    return TIME if is_time(first) or may_spell_time else NUMERIC


def infer_kind(column: Column, name: Name, boolean_kind: str) -> str:
    """The kind of a column that the user has said nothing about."""
    if column.is_categorical or _is_empty(column):
        return kind_of_categories(column)
    if column.distinct is None:
        if column.values.dtype.kind == "b":
            return boolean_kind
        return TIME if column.is_time else NUMERIC
    cells = _present_cells(column)
    texts = [str(cell) for cell in cells if is_text(cell)]
    if len(texts) == len(cells):
        if _are_times(texts, name):
            return TIME
        return NUMERIC if _is_measurement(texts, len(column.values), name) else TEXT
    if any(map(is_time, cells)):
        return TIME
    for word in (text for text in texts if text.strip() and not spells_number(text)):
        raise TypeError(
            f"Column {name!r} mixes numbers with text such as {word!r}. Clean it, or make it "
            "categorical."
        )
    return boolean_kind if all(isinstance(cell, bool | np.bool_) for cell in cells) else NUMERIC


def check_ids(column: Column, name: Name) -> None:
    """Refuse ids that floating point has damaged, or may have."""
    ids = column.values
    if column.distinct is not None:
        ids = np.array([cell for cell in column.distinct if isinstance(cell, float | np.floating)])
    if ids.dtype.kind != "f":
        return
    bits = np.finfo(ids.dtype).nmant + 1
    damaged = ids[(np.abs(ids) >= 2.0**bits) | (np.floor(ids) < ids)]
    if len(damaged):
        raise ValueError(
            f"The id {damaged[0]} in column {name!r} is fractional, or too large to be exact "
            f"in {ids.dtype} (2^{bits}). Pass ids as integers or text, past any scaling step."
        )
