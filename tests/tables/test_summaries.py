"""What the families share beyond the reader: bins, codes, hashes and the parts of a time."""

from datetime import datetime

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sklearn_bcs._tables import (
    Binning,
    hash_rows,
    hour_and_weekday,
    quantile_edges,
    repeats_by_chance,
)

NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([-0.0, 0.0, 1.0])


@given(st.lists(NUMBERS, unique=True).map(sorted), st.lists(NUMBERS, min_size=1))
def test_a_number_is_in_the_bin_that_numpy_finds(edges, numbers):
    numbers = np.array([*numbers, *edges])
    states = Binning.of_edges([np.array(edges)]).states(numbers[:, None])
    np.testing.assert_array_equal(states[:, 0], np.searchsorted(edges, numbers) + 1)


@given(st.lists(st.tuples(st.integers(-20, 20), st.integers(1, 4)), min_size=1), st.integers(2, 9))
def test_weights_give_the_edges_of_repeated_numbers(pairs, n_bins):
    numbers, counts = np.array(pairs).T
    weighted = quantile_edges(1.0 * numbers, 1.0 * counts, n_bins)
    np.testing.assert_array_equal(weighted, quantile_edges(numbers.repeat(counts), None, n_bins))
    assert len(weighted) < n_bins


@given(arrays(float, (30, 2), elements=st.sampled_from([0.0, -0.0, 1.0, 2.0, np.nan, -np.nan])))
def test_rows_have_one_hash_only_if_they_are_equal(rows):
    hashes = hash_rows(rows)
    are_equal = ((rows[:, None] == rows) | (np.isnan(rows[:, None]) & np.isnan(rows))).all(axis=2)
    np.testing.assert_array_equal(hashes[:, None] == hashes, are_equal)


def test_coarse_columns_repeat_by_chance_and_measurements_do_not():
    rng = np.random.default_rng(0)
    assert repeats_by_chance(rng.integers(5, size=(4, 300)))
    assert not repeats_by_chance(rng.normal(size=(4, 300)))


@given(st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), min_size=1))
def test_hours_and_weekdays_are_those_of_pandas(moments):
    times = pd.DatetimeIndex(moments).as_unit("s")
    hours, weekdays = hour_and_weekday(1.0 * times.asi8)
    assert hours.tolist() == times.hour.tolist()
    assert weekdays.tolist() == times.day_of_week.tolist()
