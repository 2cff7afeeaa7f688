"""CollaborativeBNClassifier's graph gives Python's answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from choice_logs import PRICES, cycles, kinds, logs, model, tastes, trips
from sklearn_bcs.bayesnet._users import only_users
from sklearn_bcs.onnx import to_onnx
from support import assert_onnx_agrees, printer_frames, run

# In a small random log, each user's times may all be equal.
pytestmark = pytest.mark.filterwarnings("ignore:No user has rows at two different times")


@settings(max_examples=25)
@given(logs(), logs(), kinds)
def test_any_small_log_agrees(first, second, options):
    fitted = model(**options).fit(*first)
    rows = pd.concat([first[0], second[0]])
    assert_onnx_agrees(fitted, rows)
    assert_onnx_agrees(fitted.partial_fit(second[0][-3:], second[1][-3:]), rows)


@pytest.mark.parametrize("method", ["hierarchical", "per_user"])
def test_several_targets_in_another_order_and_one_users_extract(method):
    X, y = printer_frames([40] * 20 + [3] * 20, n_habits=2)
    fitted = model(method=method, required_edges=[(y.columns[2], y.columns[0])]).fit(X, y)
    assert_onnx_agrees(fitted, X)
    assert_onnx_agrees(only_users(fitted, [25]), X)


@pytest.mark.parametrize("time_column", [None, "time"])
def test_a_large_catalogue_with_a_class_added_later(time_column):
    X, y = tastes(120)
    X = X.assign(shop=(y // 10).astype(str))
    fitted = model(time_column=time_column).fit(X, y)
    fitted.partial_fit(X[:4].assign(time=4.5), [-1, 55, -1, -1])
    assert_onnx_agrees(fitted, X[::3].assign(time=X.time[::3] ** 3))
    graph = to_onnx(fitted, X, check=False)
    assert run(graph, X[:0])["probabilities"].shape == (0, len(fitted.classes_))


def test_a_history_longer_than_the_window():
    X, y = cycles(2, 1300)
    assert_onnx_agrees(model(time_column="time").fit(X, y), X[::37])


def test_datetimes_before_and_after_1970():
    X, y = cycles(6)
    X = X.assign(time=pd.Timestamp("1969-12-20") + pd.to_timedelta(X.time * 11, "h"))
    y = np.where(X.time.dt.day_of_week > 4, 0, np.where(X.time.dt.hour < 6, 1, y))
    assert_onnx_agrees(model(time_column="time").fit(X, y), X)


@pytest.mark.parametrize("time_column", [None, "time"])
def test_alternatives_with_missing_prices(time_column):
    X, y, _ = trips(40)
    X = X.assign(time=np.arange(len(X)), car_price=X.car_price.where(X.has_car, 1e9))
    options = {"alternatives": PRICES, "available": {"car": "has_car"}, "time_column": time_column}
    assert_onnx_agrees(model(**options).fit(X, y), X.assign(bus_price=X.bus_price[::2]))


def test_missing_numbers_are_summed_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 6)) + rng.normal(size=(900, 1))).add_prefix("x")
    y = X.sum(axis=1) + rng.logistic(size=900) > 0
    fitted = model(user_column=None).fit(X, y)
    assert_onnx_agrees(fitted, X.mask(rng.random(X.shape) < 0.4))
