"""`Schema.encode` as a graph: an estimator's columns as numbers, times and categories' codes."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from .._core import Array, check_limit
from .._tables import CODES, EMPTY, NUMERIC, TEXT, TIME, UNSEEN, Schema
from .._tables.times import DAYS_A_WEEK, EPOCH_WEEKDAY, HOURS_A_DAY, SECONDS_AN_HOUR
from ._graph import DOUBLE, FLOAT, INT64, NO_ID, STRING, GraphBuilder, Tensor, by_column
from ._inputs import ask_for

_FLOAT_BITS = 24  # float32 holds every whole number below 2^24
_DOUBLE_BITS = 53


def ask_for_types(schema: Schema, inputs: list[Tensor]) -> None:
    """Make the graph's inputs that reach an estimator unchanged follow its schema."""
    for j, (kind, column) in enumerate(zip(schema.kinds, by_column(inputs), strict=True)):
        if kind == TEXT:
            ask_for(column, STRING)
        elif kind == CODES and (j in schema.ids or _largest_key(schema, j) >= 2**_DOUBLE_BITS):
            ask_for(column, INT64)
        elif kind == TIME or (kind != EMPTY and column.dtype == STRING):
            ask_for(column, DOUBLE, is_time=kind == TIME)


def _largest_key(schema: Schema, j: int) -> Any:
    return max(map(abs, schema.vocabularies[j].keys()), default=0)


def encode(
    g: GraphBuilder, schema: Schema, inputs: list[Tensor], columns: Sequence[int] | None = None
) -> str:
    """The float64 matrix that `schema.encode` gives, or those of its columns that are listed."""
    chosen = list(range(len(schema.kinds)) if columns is None else columns)
    if not chosen:
        return g.filled(0.0, inputs[0].name, 0)
    holders = by_column(inputs)
    encoded = []
    for is_plain, group in groupby(chosen, lambda j: schema.kinds[j] in (NUMERIC, TIME)):
        run = list(group)
        if not is_plain:
            pairs = zip(run, g.pick(inputs, run), strict=True)
            encoded += [_encode_categories(g, schema, j, column) for j, column in pairs]
            continue
        for j in (j for j in run if schema.kinds[j] == TIME and holders[j].dtype == STRING):
            raise ValueError(
                f"Column {schema.header.shown(j)!r} holds times, but reaches the estimator as "
                "text from an earlier step. Give it as datetimes."
            )
        encoded += g.select(inputs, run)
    return g.matrix(encoded)


def codes(g: GraphBuilder, schema: Schema, inputs: list[Tensor], j: int) -> str:
    """A categorical column's codes as int64, (rows, 1). A missing value is `UNSEEN` too."""
    if schema.kinds[j] == EMPTY:
        return g.filled(UNSEEN, inputs[0].name, 1)
    (column,) = g.pick(inputs, [j])
    return _look_up(g, schema, j, column, np.int64(UNSEEN))


def _encode_categories(g: GraphBuilder, schema: Schema, j: int, column: Tensor) -> Tensor:
    if schema.kinds[j] == EMPTY:
        return Tensor(g.filled(np.nan, column.name, 1), DOUBLE, 1)
    # A look-up gives float32 or int64, and only the first has NaN.
    check_limit("categories to export", schema.n_categories(j), 2**_FLOAT_BITS, "Use fewer.")
    return Tensor(_look_up(g, schema, j, column, np.float32(np.nan)), FLOAT, 1)


def _look_up(g: GraphBuilder, schema: Schema, j: int, column: Tensor, missing: Any) -> str:
    """A column's codes, in the type of `missing`, which stands for a missing value."""
    keys = schema.vocabularies[j].keys()
    values = np.arange(1, len(keys) + 1, dtype=missing.dtype)
    if column.dtype == STRING and schema.kinds[j] == TEXT:
        g.note_categories(column, keys)
        return g.look_up(column.name, np.array([*keys, ""], STRING), np.append(values, missing))

    numbers = [_spelled_number(key) for key in keys] if schema.kinds[j] == TEXT else keys
    is_whole = np.array([type(number) is int for number in numbers], dtype=bool)
    whole = _whole_keys(schema, j, column, [n for n in numbers if type(n) is int])
    g.note_categories(column, [number for number in numbers if not isinstance(number, str)])
    if column.dtype == INT64:
        return g.look_up(column.name, np.append(whole, NO_ID), np.append(values[is_whole], missing))

    x = g.matrix([column])  # from text too, into which skl2onnx joins numbers
    of_fraction: Any = missing.dtype.type(UNSEEN)
    is_fraction = np.array([type(number) is float for number in numbers], dtype=bool)
    if is_fraction.any():
        fractions = np.array([n for n in numbers if type(n) is float], dtype=FLOAT)
        of_fraction = g.look_up(g.cast(x, FLOAT), fractions, values[is_fraction])
    found = look_up_whole(g, x, whole, values[is_whole], of_fraction)
    return found if missing == UNSEEN else g.Where(g.IsNaN(x), missing, found)


def look_up_whole(g: GraphBuilder, x: str, keys: Array, values: Array, of_fraction: Any) -> str:
    """Look float64 numbers up among int64 keys. One that is not whole gets `of_fraction`."""
    rounded = g.cast(x, INT64)
    is_whole = g.Equal(g.cast(rounded, DOUBLE), x)
    return g.Where(is_whole, g.look_up(rounded, keys, values), of_fraction)


def _spelled_number(key: str) -> Any:
    """The number that Python reads as this category of a text column, or else the text."""
    for number_type in (int, float):
        try:
            number = number_type(key)
        except ValueError:
            continue
        if str(number) == key and (number_type is int or number % 1 > 0):
            return number
    return key


def _whole_keys(schema: Schema, j: int, column: Tensor, keys: list[int]) -> Array:
    """Whole keys as int64. Ids that would be rounded on their way here are refused."""
    name = schema.header.shown(j)
    largest = max(map(abs, keys), default=0)
    if largest > np.iinfo(np.int64).max:
        raise ValueError(f"Column {name!r} has values that do not fit in int64: use text.")
    # Steps that skl2onnx has converted may have passed through float32, whatever their output.
    bits = _DOUBLE_BITS if column.origins and column.dtype != FLOAT else _FLOAT_BITS
    if largest >= 2**bits and not (column.dtype == INT64 and column.origins):
        raise ValueError(
            f"Column {name!r} has ids up to {largest}, which this graph would round: they reach "
            f"the estimator through floating point that is exact below 2^{bits}. Give them as "
            "integers or text, pass them through unchanged, and use sklearn_bcs.onnx.to_onnx."
        )
    return np.array(keys, dtype=INT64)


def search(g: GraphBuilder, x: str, edges: Sequence[Array]) -> tuple[str, int]:
    """Binary search of each column of x in its own sorted edges.

    Returns the number of edges at or below each value, plus `stride` times its column, and
    `stride`. That is a position in a table of `stride` entries a column.
    """
    stride = 2 ** max(map(len, edges), default=0).bit_length()
    table = np.full((len(edges), stride), np.nan)
    for row, values in zip(table, edges, strict=True):
        row[1 : len(values) + 1] = values
    flat = g.constant(table.ravel())
    position = g.Expand(stride * np.arange(len(edges), dtype=INT64), g.Shape(x))
    step = stride // 2
    while step:
        is_past = g.GreaterOrEqual(x, g.Gather(flat, g.Add(position, step)))
        position = g.Add(position, g.Mul(g.cast(is_past, INT64), step))
        step //= 2
    return position, stride


def find_bins(g: GraphBuilder, numbers: str, edges: Array) -> str:
    """Each number's bin, from 1, among its column's edges. A bin holds its upper edge."""
    position, stride = search(g, numbers, list(np.nextafter(edges, np.inf)))
    return g.Sub(position, stride * np.arange(len(edges), dtype=INT64) - 1)


def _remainder(g: GraphBuilder, whole: str, divisor: float) -> str:
    # Mod takes the sign of the dividend for floats, and times may be before 1970.
    return g.Sub(whole, g.Mul(g.Floor(g.Div(whole, divisor)), divisor))


def hour(g: GraphBuilder, times: str) -> str:
    """The hours of `hour_and_weekday`."""
    return _remainder(g, g.Floor(g.Div(times, SECONDS_AN_HOUR)), HOURS_A_DAY)


def weekday(g: GraphBuilder, times: str) -> str:
    """The weekdays of `hour_and_weekday`."""
    days = g.Floor(g.Div(g.Floor(g.Div(times, SECONDS_AN_HOUR)), HOURS_A_DAY))
    return _remainder(g, g.Add(days, EPOCH_WEEKDAY), DAYS_A_WEEK)
