"""CollaborativeBNClassifier's graph gives Python's answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from choice_logs import PRICES, cycles, kinds, logs, model, tastes, trips
from sklearn_bcs.bayesnet._users import only_users
from sklearn_bcs.onnx import make_inputs, to_onnx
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


def test_rows_that_are_no_longer_kept_count_in_the_graph_too():
    X, y = cycles(40, 5)
    long, labels = cycles(1, 4200, 100)
    X = pd.concat([X, long.assign(user=99)])
    y = np.append(y, labels)
    fitted = model(time_column="time").fit(X, y)
    assert len(fitted._fitted.log.totals.labels)
    assert_onnx_agrees(fitted, X[::101])


def test_a_catalogue_with_factors():
    X, y = tastes(300)
    fitted = model(time_column="time").fit(X, y)
    assert fitted._fitted.history.catalogue.factors.size
    assert_onnx_agrees(fitted, X[::17])


def _served(graph, X, history):
    return run(graph, make_inputs(graph, X, history=history))


@settings(max_examples=15)
@given(logs(), logs(), logs())
def test_a_given_history_is_what_with_history_sees(learned, past, asked):
    fitted = model(time_column="time", categories={"place": ["home", "work"]}).fit(*learned)
    graph = to_onnx(fitted, learned[0], history="input")
    past, X = (past[0].assign(user="new " + past[0].user), past[1]), asked[0]
    X = X.assign(user="new " + X.user)
    expected = fitted.with_history(*past).predict_proba(X)
    np.testing.assert_allclose(_served(graph, X, past)["probabilities"], expected, atol=1e-6)
    np.testing.assert_allclose(run(graph, X)["probabilities"], fitted.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("time_column", [None, "time"])
def test_one_file_serves_known_users_and_holds_none(time_column):
    X, y = tastes(150)
    X = X.assign(user=X.user.map("person-{}".format), mail=X.user.map("{}@example.org".format))
    fitted = model(time_column=time_column).fit(X, y)
    graph = to_onnx(fitted, X[:20], history="input", top_k=3)
    assert b"person-" not in graph.SerializeToString()
    assert b"@example" not in graph.SerializeToString()
    past = X[:40].assign(user="new " + X.user)
    asked = past[::8].assign(time=99, mail="new")
    found = _served(graph, asked, (past, y[:40]))
    _, probabilities = fitted.with_history(past, y[:40]).predict_top_k(asked, 3)
    np.testing.assert_allclose(found["top_probabilities"], probabilities, atol=1e-6)


def test_a_given_history_passes_through_a_pipeline_with_several_targets():
    X, y = cycles(10, 40)
    X = X.assign(x=100 * (y % 3), time=pd.Timestamp("2024") + pd.to_timedelta(X.time, "D"))
    y = np.column_stack([y // 4, y % 4])
    scale = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale, model(time_column="time")).set_output(transform="pandas")
    graph = to_onnx(pipeline.fit(X, y), X[:5], history="input")
    found = _served(graph, X, (X, y))["joint_probabilities"]
    expected = pipeline[-1].predict_joint_proba(pipeline[0].transform(X))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_an_array_without_users_takes_a_history():
    X, y = cycles(1, 200)
    X = X[["time", "x"]].to_numpy()
    fitted = model(user_column=None, time_column=0).fit(X, y)
    found = _served(to_onnx(fitted, X, history="input"), X, (X, y))["probabilities"]
    np.testing.assert_allclose(found, fitted.predict_proba(X), atol=1e-6)


def test_a_history_is_refused_where_it_would_be_ignored():
    X, y = cycles(4, 20)
    timed = model(time_column="time").fit(X, y)
    with pytest.raises(ValueError, match="with history"):
        to_onnx(model().fit(X, y), X, history="input")
    with pytest.raises(ValueError, match="give no users"):
        to_onnx(timed, X, users=[1], history="input")
    with pytest.raises(ValueError, match="takes a history"):
        make_inputs(to_onnx(timed, X), X, history=(X, y))
    with pytest.raises(ValueError, match="80 rows"):
        make_inputs(to_onnx(timed, X, history="input"), X, history=(X, y[1:]))
