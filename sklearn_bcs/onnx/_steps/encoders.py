"""Imputers and encoders. skl2onnx's have no float64, no fractions and no missing text."""

import warnings
from collections.abc import Callable
from copy import copy
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from ..._core import Array
from ..._core.sklearn_private import encoded_widths, training_rows
from ..._tables import is_missing
from ..._tables.cells import to_seconds
from .._graph import DOUBLE, FLOAT, INT64, STRING, GraphBuilder, Tensor, by_column, real_type
from .._inputs import EXACT_IN_DOUBLE, ask_for, ask_for_missing
from .._tables import look_up_whole

_CHUNK_CELLS = 2**22  # the most distances held at once, if every cell of a chunk is missing


def unseen_value(known: list[Any], is_text: bool) -> Any:
    """Text, or a small whole number, that is not among the known values."""
    taken = set(known)
    candidates = (f"unseen {k}" if is_text else k + 1 for k in range(len(taken) + 1))
    return next(value for value in candidates if value not in taken)


def _seconds(column: Tensor, times: list[Any]) -> list[float]:
    """A step's times as the graph has them. The column learns how the step spells each."""
    seconds = [to_seconds(time, column.name) for time in times]
    if len(set(seconds)) < len(seconds):
        raise ValueError("It tells apart two spellings of one time. Give it datetimes.")
    if column.spellings is not None:
        column.spellings.update(zip(seconds, times, strict=True))
    return seconds


def _replaced_text(step: Any, missing: Any) -> list[str]:
    """The text that a step replaces. It takes None for a value, unless told that it is missing."""
    if isinstance(step.missing_values, str) or not is_missing(step.missing_values):
        return [step.missing_values]
    stays = isinstance(missing, str) or (missing is None and isinstance(step.missing_values, float))
    return [] if stays else [""]


def _is_replaced(g: GraphBuilder, step: Any, x: Tensor) -> str:
    if x.dtype == STRING:
        texts = [text for text in _replaced_text(step, x.missing) if isinstance(text, str)]
        return g.cast(g.look_up(x.name, np.array(texts, STRING), np.ones(len(texts), INT64)), bool)
    if is_missing(step.missing_values) or isinstance(step.missing_values, str):
        return g.IsNaN(x.name)
    return g.Equal(x.name, x.dtype.type(step.missing_values))


def _indicate(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> list[Tensor]:
    dtype = real_type(inputs)
    flags = []
    for column in g.pick(inputs, step.features_):
        x = column if column.dtype == STRING else Tensor(g.matrix([column], dtype), dtype, 1)
        flags.append(Tensor(g.cast(_is_replaced(g, step, x), dtype), dtype, 1))
    return flags


def _fill(g: GraphBuilder, step: Any, x: Tensor, values: Any) -> Tensor:
    filled = g.Where(_is_replaced(g, step, x), np.array(values, x.dtype), x.name)
    g.note_copy(filled, g.sources([x]))
    return x._replace(name=filled)


def _fill_numbers(
    g: GraphBuilder, step: Any, columns: list[Tensor], values: Any, dtype: Any
) -> Tensor:
    """Impute columns of numbers together."""
    for column, value in zip(by_column(columns), values, strict=True):
        if isinstance(value, str):
            ask_for(column, STRING)
            raise ValueError(f"It fills a column of numbers with the text {value!r}.")
    origins = tuple(origin for tensor in columns for origin in tensor.origins)
    spellings = next((tensor.spellings for tensor in columns if tensor.spellings), None)
    x = Tensor(g.matrix(columns, dtype), dtype, len(values), origins, spellings=spellings)
    g.note_copy(x.name, g.sources(columns))
    return _fill(g, step, x if len(origins) == len(values) else x._replace(origins=()), values)


def _impute(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> list[Tensor]:
    holds_numbers = [t.dtype != STRING and not t.is_time for t in by_column(inputs)]
    values = step.statistics_
    # A column that had no values in `fit` is dropped.
    kept = [j for j, value in enumerate(values) if value == value or step.keep_empty_features]
    outputs = []
    for are_numbers, group in groupby(kept, holds_numbers.__getitem__):
        run = list(group)
        if are_numbers:
            columns = g.select(inputs, run)
            outputs.append(_fill_numbers(g, step, columns, values[run], real_type(inputs)))
            continue
        for j, column in zip(run, g.pick(inputs, run), strict=True):
            if is_missing(step.missing_values):
                ask_for_missing(column, step.missing_values)
            fill = ["" if values[j] is None else str(values[j])]
            given = _seconds(column, fill) if column.is_time else fill
            outputs.append(_fill(g, step, column, given))
    return outputs + (_indicate(g, step.indicator_, inputs) if step.add_indicator else [])


def _from_neighbours(g: GraphBuilder, step: Any, rows: str) -> str:
    """Rows with each NaN replaced by the mean of the nearest training rows that have the column."""
    donors = training_rows(step).astype(DOUBLE)
    has_value = ~np.isnan(donors)
    values = np.nan_to_num(donors)
    cells = g.NonZero(g.IsNaN(rows))  # from here on, a row for each missing cell
    column = g.Gather(cells, 1)
    x = g.Gather(rows, g.Gather(cells, 0))
    is_present = g.cast(g.Not(g.IsNaN(x)), DOUBLE)
    x = g.Where(g.IsNaN(x), 0.0, x)
    table = g.constant(values.T)
    mask = g.constant(has_value.T)
    flags = g.cast(mask, DOUBLE)

    # The mean squared difference over the columns that both rows have.
    squares = g.Add(g.MatMul(g.Mul(x, x), flags), g.MatMul(is_present, g.Mul(table, table)))
    squares = g.Max(g.Sub(squares, g.MatMul(g.Mul(x, 2.0), table)), 0.0)
    n_shared = g.MatMul(is_present, flags)
    can_give = g.And(g.Gather(mask, column), g.Greater(n_shared, 0.0))
    distances = g.Where(can_give, g.Div(squares, n_shared), np.inf)
    k = min(step.n_neighbors, len(donors))
    nearest, places = g.top_k(distances, k, largest=False)

    weights = g.cast(g.Less(nearest, np.inf), DOUBLE)
    if step.weights == "distance":  # rows at no distance share all the weight
        is_equal = g.Equal(nearest, 0.0)
        has_equal = g.Slice(is_equal, [0], [1], [1])
        weights = g.Where(has_equal, g.cast(is_equal, DOUBLE), g.Div(1.0, g.Sqrt(nearest)))
    places = g.Add(places, g.Unsqueeze(g.Mul(column, len(donors)), [1]))
    given = g.Gather(g.Reshape(table, [-1]), places)
    total = g.sum(weights, 1)
    means = values.sum(axis=0) / np.maximum(has_value.sum(axis=0), 1)
    mean = g.Div(g.sum(g.Mul(weights, given), 1), total)
    filled = g.Where(g.Equal(total, 0.0), g.Gather(means, column), mean)
    return g.ScatterND(rows, g.Transpose(cells), filled)


def _impute_from_neighbours(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> list[Tensor]:
    if callable(step.metric) or callable(step.weights) or not is_missing(step.missing_values):
        raise ValueError("Give it missing_values=nan, and no function as metric or weights.")
    donors = training_rows(step)
    width = donors.shape[1]
    chunk_size = _CHUNK_CELLS // donors.size + 1
    rows = Tensor(g.matrix(inputs), DOUBLE, width)
    filled = g.in_chunks(rows, chunk_size, width, lambda body, x: _from_neighbours(body, step, x))
    kept = np.flatnonzero(step.keep_empty_features | ~np.isnan(donors).all(axis=0))
    dtype = real_type(inputs)
    filled = g.cast(filled, dtype)
    g.note_copy(filled, g.sources(inputs))
    outputs = g.select([Tensor(filled, dtype, width)], kept)
    return outputs + (_indicate(g, step.indicator_, inputs) if step.add_indicator else [])


def _case_numbers(g: GraphBuilder, column: Tensor, known: list[Any]) -> str:
    """Which case each cell is: 0 if unseen, then the known categories, and last a missing value."""
    numbers = np.arange(1, len(known) + 2, dtype=INT64)
    if column.dtype == STRING:
        g.note_categories(column, [str(category) for category in known])
        return g.look_up(column.name, np.array([*map(str, known), ""], STRING), numbers)
    known = _seconds(column, known) if column.is_time else known
    for category in known:
        if not isinstance(category, int | float) or abs(category) > EXACT_IN_DOUBLE:
            raise ValueError(
                f"Its category {category!r} is not exact in float64. Give that column as text."
            )
    values = np.array(known, DOUBLE)
    g.note_categories(column, values.tolist())
    x = g.matrix([column])
    if (values == np.floor(values)).all():
        found = look_up_whole(g, x, values.astype(INT64), numbers[:-1], 0)
    else:
        matches = g.cast(g.Equal(x, values), DOUBLE)
        found = g.cast(g.MatMul(matches, numbers[:-1, None].astype(DOUBLE)), INT64)
    return g.Where(g.IsNaN(x), numbers[-1], found)


def _encode_cases(step: Any, known: list[list[Any]], columns: list[Tensor]) -> Any:
    """What the step makes of each case, a row for each. Where it would raise, no category."""
    lenient = copy(step)
    vars(lenient).pop("feature_names_in_", None)
    lenient._sklearn_output_config = {"transform": "default"}
    lenient.sparse_output = True
    if getattr(step, "handle_unknown", None) == "error":
        lenient.handle_unknown = (
            "ignore" if isinstance(step, OneHotEncoder) else "use_encoded_value"
        )
        lenient.unknown_value = -1
    cases = np.empty((max(map(len, known)) + 2, len(columns)), object)
    for j, column in enumerate(columns):
        cases[:, j] = unseen_value(known[j], column.dtype == STRING or column.is_time)
        cases[1 : len(known[j]) + 1, j] = known[j]
        for category in filter(is_missing, step.categories_[j]):
            if column.dtype != STRING or repr(category) == repr(column.missing):
                cases[len(known[j]) + 1, j] = category
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of the unseen values
        return lenient.transform(cases)


def _encode(g: GraphBuilder, step: Any, inputs: list[Tensor]) -> list[Tensor]:
    columns = g.pick(inputs)
    # tolist would turn times in nanoseconds into integers.
    listed = (list(c) if c.dtype.kind == "M" else c.tolist() for c in step.categories_)
    known = [[category for category in each if not is_missing(category)] for each in listed]
    for column, categories in zip(columns, step.categories_, strict=True):
        if any(isinstance(category, str) for category in categories) and not column.is_time:
            ask_for(column, STRING)
        if len(missing := list(filter(is_missing, categories))) == 1:
            ask_for_missing(column, missing[0])
    encoded = _encode_cases(step, known, columns)
    is_one_hot = isinstance(step, OneHotEncoder)
    widths = encoded_widths(step) if is_one_hot else [encoded.shape[1] // len(known)] * len(known)
    dtype = FLOAT if encoded.dtype == FLOAT else DOUBLE
    outputs = []
    for j, (width, stop) in enumerate(zip(widths, np.cumsum(widths), strict=True)):
        case = _case_numbers(g, columns[j], known[j])
        table: Array = encoded[: len(known[j]) + 2, stop - width : stop]
        if not is_one_hot:
            value = g.Flatten(g.Gather(table.astype(dtype), case))
        else:
            places = np.arange(1, width + 1, dtype=INT64)
            value = g.cast(g.Equal(g.Gather((table @ places).astype(INT64), case), places), dtype)
        if width:  # `drop` may leave nothing of a column
            outputs.append(Tensor(value, dtype, width))
    return outputs


COLUMN_STEPS: dict[type, Callable[[GraphBuilder, Any, list[Tensor]], list[Tensor]]] = {
    KNNImputer: _impute_from_neighbours,
    MissingIndicator: _indicate,
    OneHotEncoder: _encode,
    OrdinalEncoder: _encode,
    SimpleImputer: _impute,
    TargetEncoder: _encode,
}
