"""The table reader, on generated cells in every container and data type."""

import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import LabelEncoder

from sklearn_bcs import CollaborativeBNClassifier, SONGClassifier
from sklearn_bcs._core import saving
from sklearn_bcs._tables import (
    CODES,
    EMPTY,
    NUMERIC,
    TEXT,
    TIME,
    UNSEEN,
    Schema,
    Vocabulary,
    encode_labels,
    match_by_index,
    read_labels,
    read_table,
    read_weights,
)

EPOCH = datetime(1970, 1, 1)


def learn(X, **options):
    table = read_table(X, takes_sparse=True)
    return Schema.declare(table.header, **options).learn(table)


def encode(schema, X):
    return schema.encode(read_table(X, takes_sparse=True))


def cells_of(values):
    """Columns on both sides of the length at which the reader changes its method."""
    lengths = st.sampled_from([1, 1, 20])
    cells = st.lists(st.none() | values, min_size=1, max_size=12).filter(
        lambda cells: any(cell is not None for cell in cells)
    )
    return st.builds(lambda cells, repeats: cells * repeats, cells, lengths)


def containers(cells, pandas_dtypes, arrow_type):
    """The one column in each form that holds it exactly."""
    arrow = pa.table({"c": pa.array(cells, arrow_type)})
    yield from (pd.DataFrame({"c": pd.array(cells, dtype)}) for dtype in pandas_dtypes)
    yield from (arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype))
    yield [[cell] for cell in cells]
    for missing in (np.nan, pd.NA, ""):
        filled = [missing if cell is None else cell for cell in cells]
        yield pd.DataFrame({"c": pd.Series(filled, dtype=object)})


def ranks(cells):
    order = sorted({cell for cell in cells if cell is not None})
    return [np.nan if cell is None else order.index(cell) + 1 for cell in cells]


def assert_read_as(forms, kind, expected, **options):
    forms = list(forms)
    first, _ = learn(forms[0], **options)
    for form in forms:
        schema, values = learn(form, **options)
        assert schema.kinds == [kind]
        np.testing.assert_array_equal(values[:, 0], np.array(expected, dtype=float))
        np.testing.assert_array_equal(encode(first, form), values)


@given(cells_of(st.floats(allow_nan=False, allow_infinity=False)))
def test_numbers_are_the_same_in_every_container(cells):
    forms = containers(cells, ["float64", "Float64", pd.SparseDtype(float)], pa.float64())
    assert_read_as(forms, NUMERIC, cells)


@given(cells_of(st.text("abcé東 _", min_size=1, max_size=3)))
def test_text_is_numbered_in_sorted_order(cells):
    forms = containers(cells, [pd.Series([""]).dtype, "string", "category"], pa.string())
    assert_read_as(forms, TEXT, ranks(cells))


@given(cells_of(st.integers(2**64 - 5, 2**64 - 1) | st.integers(0, 2**64 - 1)))
def test_unsigned_ids_stay_exact(cells):
    assert_read_as(containers(cells, ["UInt64"], pa.uint64()), CODES, ranks(cells), ids=[0])


@given(cells_of(st.integers(-(2**60) - 4, -(2**60)) | st.integers(-(10**30), 10**30)))
def test_ids_are_the_same_as_integers_decimals_and_text(cells):
    decimals = [None if cell is None else Decimal(cell) for cell in cells]
    assert_read_as(containers(decimals, [], pa.decimal128(38)), CODES, ranks(cells), ids=[0])
    schema, values = learn([[cell] for cell in cells], ids=[0])
    as_text = [[None if cell is None else str(cell)] for cell in cells]
    np.testing.assert_array_equal(encode(schema, as_text), values)


@given(cells_of(st.booleans()), st.sampled_from([CODES, NUMERIC]))
def test_booleans_are_codes_or_numbers(cells, kind):
    expected = ranks(cells) if kind == CODES else cells
    assert_read_as(containers(cells, ["boolean"], pa.bool_()), kind, expected, boolean_kind=kind)
    schema, values = learn([[cell] for cell in cells], boolean_kind=kind)
    as_text = [[None if cell is None else str(cell)] for cell in cells]
    np.testing.assert_array_equal(encode(schema, as_text), values)


@given(cells_of(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1))))
def test_times_are_seconds_whatever_the_unit_or_zone(cells):
    frame = pd.DataFrame({"c": pd.array(cells, "datetime64[us]")})
    schema, values = learn(frame)
    oracle = [np.nan if cell is None else (cell - EPOCH).total_seconds() for cell in cells]
    np.testing.assert_allclose(values[:, 0], oracle, rtol=0, atol=2e-6)
    zoned = frame.assign(c=frame.c.dt.tz_localize(UTC).dt.tz_convert(timezone(timedelta(hours=9))))
    forms = [*containers(cells, ["datetime64[ns]"], pa.timestamp("us")), zoned, pa.table(zoned)]
    assert_read_as(forms, TIME, values[:, 0])
    as_text = [[cell and cell.isoformat()] for cell in cells]
    assert_read_as([as_text], TIME, values[:, 0])
    with pytest.raises(ValueError, match="'c' holds times, but also 5"):
        encode(schema, [[5]])


def test_dates_durations_and_uuids():
    rows = [[date(1970, 1, 2), timedelta(minutes=1), UUID(int=7)]]
    for form in (rows, pd.DataFrame(rows), pd.DataFrame(rows * 20)):
        schema, values = learn(form)
        assert schema.kinds == [TIME, NUMERIC, TEXT]
        assert values[0].tolist() == [86400, 60, 1]


@given(st.lists(st.lists(st.sampled_from("abcdefghijklmnop"), min_size=1, max_size=20), min_size=1))
def test_a_category_keeps_its_code_and_older_schemas_do_not_change(batches):
    schema, _ = learn([[None]])
    assert schema.kinds == [EMPTY]
    codes = {}
    for batch in batches:
        rows = [[cell] for cell in batch]
        older = schema
        schema, values = schema.learn(read_table(rows))
        if codes:
            assert encode(older, rows)[:, 0].tolist() == [codes.get(c, UNSEEN) for c in batch]
        for cell in sorted(batch):
            codes.setdefault(cell, len(codes) + 1)
        assert values[:, 0].tolist() == [codes[cell] for cell in batch]


@given(st.lists(st.integers(), unique=True) | st.lists(st.text(), unique=True))
def test_a_vocabulary_is_saved_exactly(keys):
    saved = pickle.dumps(saving.pack(Vocabulary.of(keys)))
    assert saving.unpack(pickle.loads(saved)).keys() == keys


@given(st.lists(st.lists(st.sampled_from([0, 0, 1.5, np.nan]), min_size=3, max_size=3), min_size=1))
def test_sparse_matrices_are_read_as_dense_ones(rows):
    rows = [[1, 1, 1], *rows]
    _, expected = learn(np.array(rows), categorical=[1])
    for form in (sparse.csr_array(rows), sparse.coo_matrix(rows), sparse.csc_array(rows)):
        np.testing.assert_array_equal(learn(form, categorical=[1])[1], expected)


def test_masked_cells_are_missing():
    masked = np.ma.masked_equal([[1, -999], [2, 3]], -999)
    np.testing.assert_array_equal(learn(masked)[1], [[1, np.nan], [2, 3]])
    times = np.ma.array(np.array([[10**9], [0]], "M8[ns]"), mask=[[False], [True]])
    np.testing.assert_array_equal(learn(times)[1], [[1], [np.nan]])


@pytest.mark.parametrize("numbers", [np.arange(50) / 2, np.arange(1, 10) / 1e7])
def test_text_of_whole_and_fractional_numbers_is_numeric(numbers):
    schema, values = learn(pd.DataFrame({"x": [f"{number:g}" for number in numbers]}))
    assert schema.kinds == [NUMERIC]
    np.testing.assert_allclose(values[:, 0], numbers)


def test_numbers_left_as_text():
    measured = [f"{k / 8:.3f}" for k in range(50)]
    schema, values = learn(pd.DataFrame({"x": measured, "zip": [f"{k:05}" for k in range(50)]}))
    assert schema.kinds == [NUMERIC, TEXT]
    np.testing.assert_array_equal(values[:, 0], np.arange(50) / 8)
    for damaged in ([*measured, "n/a"], [text.replace(".", ",") for text in measured]):
        with pytest.raises(ValueError, match="'x' holds numbers written as text"):
            learn(pd.DataFrame({"x": damaged}))


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([1.0, np.inf], {}, "infinity in column 'c'"),
        ([1j, 2j], {}, "Complex data not supported, in column 'c'"),
        ([1.5, "n/a"], {}, "'c' mixes numbers with text such as 'n/a'"),
        ([{}, {}], {}, "'c': each argument must be a string or a number"),
        (["a", "b"], {"numeric": [0]}, "'c' holds numbers, but also the text 'a'"),
        ([0.5, 1.0], {"ids": [0]}, "fractional"),
        ([2.0**53, 1.0], {"ids": [0]}, r"2\^53"),
        (list(np.float32([2**24, 1])), {"ids": [0]}, r"2\^24"),
    ],
)
def test_bad_cells_name_the_column(cells, options, message, repeats):
    with pytest.raises((ValueError, TypeError), match=message):
        learn(pd.DataFrame({"c": cells * repeats}), **options)


def test_lost_leading_zeros_are_refused():
    schema, _ = learn([["007"], ["008"]], ids=[0])
    for rows in ([[7]], [[7]] * 20):
        for call in (schema.encode, schema.learn):
            with pytest.raises(ValueError, match=r"number 7.*'007'"):
                call(read_table(rows))


def test_column_labels_are_checked():
    frame = pd.DataFrame([[1.0, 2.0]], columns=[5, 3])
    with pytest.raises(ValueError, match="same order"):
        encode(learn(frame)[0], frame[[3, 5]])
    with pytest.raises(ValueError, match="more than one column named 5"):
        learn(frame[[5, 5]])


@given(st.permutations(range(6)), st.permutations(range(6)))
def test_a_series_follows_its_index(row_order, series_order):
    frame = pd.DataFrame({"a": range(6)}, index=list("uvwxyz"))
    table = read_table(frame.iloc[row_order])
    series = frame.a.iloc[series_order]
    assert match_by_index(series, table, "do").tolist() == row_order
    assert read_labels(None, series, table).tolist() == row_order
    assert read_weights(series, table).tolist() == row_order
    assert read_labels(None, series.reset_index(drop=True), table).tolist() == series_order


def test_an_index_that_cannot_be_trusted_is_refused():
    frame = pd.DataFrame({"a": range(6)})
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
        read_labels(None, frame.a[::-1], read_table(frame))
    with pytest.raises(ValueError, match="no value for the row labelled 0"):
        match_by_index(frame.a[1:], read_table(frame), "do")


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1, np.inf], [0, 0], [1], [[1, 1]]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match=r"(?i)sample.weight"):
        read_weights(weights, read_table([[1], [2]]))


@given(
    st.sampled_from([st.integers(-30, 30), st.text("ab", max_size=5), st.booleans()]).flatmap(
        lambda labels: st.lists(st.lists(labels, min_size=1, max_size=40), min_size=1, max_size=4)
    )
)
def test_labels_are_encoded_as_scikit_learn_does(batches):
    classes = None
    seen = []
    for batch in batches:
        seen += batch
        classes, codes = encode_labels(np.array(batch), classes)
        oracle = LabelEncoder().fit(seen)
        np.testing.assert_array_equal(classes, oracle.classes_)
        np.testing.assert_array_equal(codes, oracle.transform(batch))


@given(cells_of(st.sampled_from(["a", "b", "c"])))
def test_nulls_in_an_arrow_dictionary_are_missing(cells):
    table = pa.table({"c": pa.array(cells).dictionary_encode()})
    assert_read_as([table, table.to_pandas(types_mapper=pd.ArrowDtype)], TEXT, ranks(cells))


@pytest.mark.parametrize("estimator", [SONGClassifier(2), CollaborativeBNClassifier()], ids=repr)
def test_a_null_label_in_an_arrow_dictionary_is_refused(estimator):
    table = pa.table({"y": pa.array(["a", None, "b"] * 9).dictionary_encode()})
    as_pandas = table.to_pandas(types_mapper=pd.ArrowDtype)
    for y in (table, table["y"], table["y"].chunk(0), as_pandas, as_pandas.y):
        with pytest.raises(ValueError, match="contains NaN"):
            estimator.fit(np.arange(27)[:, None], y)


@given(cells_of(st.integers(2**60, 2**60 + 3)))
def test_large_categories_stay_exact_beside_a_gap(cells):
    levels = sorted(set(cells) - {None})
    codes = [-1 if cell is None else levels.index(cell) for cell in cells]
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, levels)})
    assert_read_as([frame], CODES, ranks(cells))


@pytest.mark.parametrize(
    "spelling", ["%Y%m%d", "%Y%m%d-0042", "%Y-%m-%d-0042", "%Y-%m", "A%Y-%m-%d"]
)
def test_ids_that_begin_with_a_date_are_no_times(spelling):
    frame = pd.DataFrame({"c": pd.date_range("2020", periods=99).strftime(spelling)})
    assert learn(frame)[0].kinds == [TEXT]


def test_a_stray_word_among_times_is_named():
    days = list(pd.date_range("2020", periods=99).astype(str))
    with pytest.raises(ValueError, match="'c' holds times written as text, and among them 'n/a'"):
        learn(pd.DataFrame({"c": [*days, "n/a"]}))
    assert learn(pd.DataFrame({"c": [*days[:3], "never"]}))[0].kinds == [TEXT]
    assert learn(pd.DataFrame({"c": days}), categorical=[0])[0].kinds == [TEXT]
