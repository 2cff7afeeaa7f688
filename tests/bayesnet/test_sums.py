"""Every row counts, though a model keeps only some; and what a weight counts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from choice_logs import PRICES, logs, model, tastes, trips
from sklearn_bcs.bayesnet import _training, neg_joint_log_loss
from support import assert_onnx_agrees

KINDS_WITH_SUMS = [
    {},
    {"time_column": "time"},
    {"alternatives": {"a": {0: "x"}}},
    {"alternatives": {"a": {0: "x"}}, "time_column": "time"},
]


@pytest.fixture
def few_rows(monkeypatch):
    """A model keeps 16 rows of each user, as if there were very many users."""
    monkeypatch.setattr(_training, "_SAMPLE_ROWS", 0)


def habits(n_rows, seed=0, n_users=100):
    """Each user has a liking of their own for each shop, and for large numbers."""
    likings = np.random.default_rng(0).normal(size=(n_users, 4))
    rng = np.random.default_rng(seed + 1)
    users = np.tile(np.arange(n_users), n_rows)
    shops = rng.integers(3, size=len(users))
    x = rng.normal(size=len(users))
    y = likings[users, shops] + likings[users, 3] * x + rng.logistic(size=len(users)) > 0
    return pd.DataFrame({"user": users, "shop": np.array(list("bcd"))[shops], "x": x}), 2 * y


@pytest.mark.usefixtures("few_rows")
def test_a_model_does_not_grow_with_its_users_rows():
    small, large = (len(pickle.dumps(model().fit(*habits(n_rows)))) for n_rows in (60, 480))
    assert large < 1.3 * small


@pytest.mark.usefixtures("few_rows")
def test_a_stream_through_full_fits_is_as_good_as_one_fit():
    X, y = habits(200)
    streamed = model()
    for rows in np.array_split(np.arange(len(y)), 20):
        streamed.partial_fit(X.iloc[rows], y[rows])
    assert streamed._fitted.log.kept.counts(np.arange(101)).max() < 45
    found, expected = (neg_joint_log_loss(m, *habits(60, 1)) for m in (streamed, model().fit(X, y)))
    assert found > expected - 0.015  # a model of the kept rows alone loses 0.06


@pytest.mark.usefixtures("few_rows")
def test_sums_outlast_a_new_class_and_a_new_category():
    fitted = model().fit(*habits(200))
    test = habits(60, 1)
    before = neg_joint_log_loss(fitted, *test)
    fitted.partial_fit(test[0][:5].assign(shop=["a", "a", None, "a", "a"], user=777), [1] * 5)
    assert fitted._fitted.age.since == 0
    assert neg_joint_log_loss(fitted, *test) > before - 0.015


@pytest.mark.usefixtures("few_rows")
def test_sums_hold_a_users_slope():
    X, y, _ = trips(60, 200)
    fitted = model(alternatives=PRICES, available={"car": "has_car"}).fit(X, y)
    before = fitted._fitted.models.slopes[1:61].copy()
    fitted.partial_fit(X[::200], y[::200])
    assert np.abs(fitted._fitted.models.slopes[1:61] - before).mean() < 0.03


@pytest.mark.usefixtures("few_rows")
def test_one_more_row_changes_little_where_many_rows_are_equal():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(10), 2000)
    X = pd.DataFrame(
        {"user": users, "x": rng.integers(2, size=len(users)) * rng.random(len(users))}
    )
    y = rng.random(len(X)) < np.where(X.x == 0, 0.05, 0.4) + 0.04 * users
    fitted = model().fit(X, y)
    asked = pd.DataFrame({"user": range(10), "x": 0.0})
    before = fitted.predict_proba(asked)
    fitted.partial_fit(asked.assign(x=0.5), [False] * 10)
    np.testing.assert_allclose(fitted.predict_proba(asked), before, atol=0.01)


def test_a_favourite_outlasts_thousands_of_other_choices():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(16), 4000)
    y = np.where(rng.random(len(users)) < 1 / 3, users, rng.integers(16, 3000, len(users)))
    fitted = model().fit(pd.DataFrame({"user": users}), y)
    found = fitted.predict_proba(pd.DataFrame({"user": range(16)})).diagonal()
    assert found.mean() == pytest.approx(1 / 3, abs=0.05)
    np.testing.assert_allclose(found, 1 / 3, atol=0.12)


def test_a_trend_reaches_everybody_without_a_full_fit():
    X, y = tastes(300, 20)
    fitted = model(time_column="time").fit(X, y)
    fitted.partial_fit(X[X.time < 5].assign(time=X.time + 20), [7] * 1500)
    assert fitted._fitted.age.since == 1500
    assert fitted.predict(pd.DataFrame({"user": [-1], "time": [30]})).tolist() == [7]


def test_forgetting_a_small_user_leaves_a_large_ones_old_rows_counted():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(41), [12_000] + [50] * 40)
    X = pd.DataFrame({"user": users, "time": np.arange(len(users))})
    fitted = model(time_column="time").fit(X, rng.integers(np.where(users == 0, 5, 50)))
    before = fitted.predict_proba(X[-1:].assign(user=-1))
    assert np.abs(fitted.forget([40]).predict_proba(X[-1:].assign(user=-1)) - before).sum() < 0.1


@given(st.floats(1e-6, 1e6), st.booleans(), st.sampled_from(["hierarchical", "per_user"]))
def test_the_same_weight_on_every_row_changes_nothing(weight, is_coarse, method):
    X, y = habits(12, n_users=25)
    X = X.drop(columns=["x"] * is_coarse)
    weighted = model(method=method).fit(X, y, sample_weight=weight)
    plain = model(method=method).fit(X, y)
    weighted.partial_fit(X[:3], y[:3], sample_weight=weight)
    plain.partial_fit(X[:3], y[:3])
    np.testing.assert_allclose(weighted.predict_proba(X), plain.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("weight", [0.5, 1.3, 5])
def test_the_same_weight_changes_nothing_where_every_row_repeats_or_in_a_later_fit(weight):
    X, y = habits(60)
    X = X[["user"]]
    is_repeated = X.groupby([X.user, y]).transform("size") > 1
    X, y = X[is_repeated], y[is_repeated]
    weighted = model().fit(X, y, sample_weight=weight).partial_fit(X[:1], [7], sample_weight=weight)
    plain = model().fit(X, y).partial_fit(X[:1], [7])
    np.testing.assert_allclose(weighted.predict_proba(X), plain.predict_proba(X), atol=1e-6)


def test_columns_that_describe_the_user_do_not_make_repeated_choices_count_less():
    X, y = habits(30)
    traits = pd.DataFrame(np.random.default_rng(0).integers(50, size=(100, 6))).add_prefix("trait")
    X = X[["user"]].join(traits, on="user")
    X.loc[2000:, "trait0"] += X.user < 5  # a few birthdays
    assert model().fit(X, y)._fitted.log.weight == len(y)


def test_the_counts_of_a_small_table_stay_counts():
    X = pd.DataFrame({"user": 0, "group": list("aabb")})
    fitted = model().fit(X, [0, 1, 0, 1], sample_weight=[600, 400, 400, 600])
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 0], [0.6, 0.6, 0.4, 0.4], atol=0.01)


@settings(max_examples=25)
@given(st.lists(logs(), min_size=2, max_size=4), st.sampled_from(KINDS_WITH_SUMS), st.booleans())
def test_any_stream_loses_no_weight_and_exports(batches, options, has_two_targets):
    fitted = model(**options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_training, "rows_to_keep", lambda *_: 3)
        for number, (X, y) in enumerate(batches):
            y = y + 30 * number * (np.arange(len(y)) % 2)
            if has_two_targets and "alternatives" not in options:
                y = np.column_stack([y % 3, y // 3])
            fitted.partial_fit(X, y)
    assert fitted._fitted.log.weight * fitted._fitted.unit_weight == pytest.approx(
        sum(len(y) for _, y in batches)
    )
    assert_onnx_agrees(fitted, X)
