"""History as an input, scores as deployed, and lists of the best classes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from choice_logs import PRICES, cycles, kinds, logs, model, tastes, trips
from sklearn_bcs.bayesnet import neg_joint_log_loss

# In a small random log, each user's times may all be equal.
pytestmark = pytest.mark.filterwarnings("ignore:No user has rows at two different times")


@given(logs(), logs(), kinds)
def test_a_view_leaves_the_model_as_it_was(log, past, options):
    fitted = model(**options).fit(*log)
    before = pickle.dumps(fitted)
    rows = past[0].assign(user=past[0].user.replace("bob", "visitor"))
    view = fitted.with_history(rows, past[1])
    np.testing.assert_allclose(view.predict_proba(rows).sum(axis=1), 1)
    assert pickle.dumps(fitted) == before


@pytest.mark.parametrize("visitor", [999, "guest", None])
def test_a_visitor_with_a_users_rows_gets_that_users_answers(visitor):
    X, y = cycles()
    fitted = model(time_column="time").fit(X, y)
    own = X[X.user == 3]
    rows = own.assign(user=visitor)
    view = fitted.with_history(rows[::-1], y[own.index][::-1])
    np.testing.assert_allclose(view.predict_proba(rows), fitted.predict_proba(own))
    stranger = own.assign(user=-5)
    np.testing.assert_array_equal(view.predict_proba(stranger), fitted.predict_proba(stranger))


def test_a_row_that_was_learned_counts_once_and_a_view_follows_updates():
    X, y = cycles()
    fitted = model(time_column="time").fit(X, y)
    view = fitted.with_history(X, y)
    np.testing.assert_array_equal(view.predict_proba(X), fitted.predict_proba(X))
    fitted.forget([0]).partial_fit(X[-1:].assign(time=99), [-1])
    np.testing.assert_allclose(view.predict_proba(X[60:]), fitted.predict_proba(X[60:]))


@pytest.mark.parametrize("options", [{"alternatives": PRICES}, {"method": "per_user"}])
def test_without_history_a_view_answers_as_an_update_would(options):
    X, y, _ = trips()
    fitted = model(**options).fit(X, y)
    rows = X[:12].assign(user=[0, 999] * 6)
    found = fitted.with_history(rows, y[12:24]).predict_proba(rows)
    np.testing.assert_allclose(found, fitted.partial_fit(rows, y[12:24]).predict_proba(rows))


@given(logs(), logs())
def test_a_score_lets_each_row_see_the_named_rows_before_it(log, test):
    fitted = model(time_column="time").fit(*log)
    X, y = test
    y = fitted.classes_[y % len(fitted.classes_)]
    is_named = X.user.notna().to_numpy()
    probabilities = fitted.with_history(X[is_named], y[is_named]).predict_proba(X)
    expected = np.log(probabilities[y[:, None] == fitted.classes_]).mean()
    assert neg_joint_log_loss(fitted, X, y) == pytest.approx(expected)


def test_a_search_sees_that_history_helps():
    X, y = cycles(10, 80)
    order = np.argsort(X.time, kind="stable")
    for scoring in (None, neg_joint_log_loss):
        grid = {"time_column": [None, "time"]}
        search = GridSearchCV(model(), grid, scoring=scoring, cv=TimeSeriesSplit(2), refit=False)
        assert search.fit(X.iloc[order], y[order]).best_params_ == {"time_column": "time"}


def test_a_stale_history_makes_the_model_less_sure():
    rng = np.random.default_rng(0)
    X, _ = cycles(10, 400)
    y = rng.integers(10, size=len(X))[np.cumsum(rng.random(len(X)) < 0.1)]
    fitted = model(time_column="time").fit(X, y)
    fresh, stale = (fitted.predict_proba(X[::400].assign(time=time)) for time in (400, 600))
    assert fresh.max(axis=1).mean() > 0.8
    assert stale.max(axis=1).mean() < 0.4


@given(logs(), kinds, st.integers(1, 6), st.sampled_from([None, "seen"]), st.data())
def test_top_k_is_the_head_of_what_is_left(log, options, k, exclude, data):
    X, y = log
    fitted = model(**options).fit(X, y)
    some = st.lists(st.integers(-1, 4)).map(lambda labels: [0, *labels])
    candidates = data.draw(st.none() | some | st.lists(some, min_size=len(X), max_size=len(X)))
    labels, probabilities = fitted.predict_top_k(X, k, exclude=exclude, candidates=candidates)
    for row, whole in enumerate(fitted.predict_proba(X)):
        is_left = np.ones(len(whole), bool)
        if candidates is not None:
            listed = candidates[row] if isinstance(candidates[0], list) else candidates
            is_left &= np.isin(fitted.classes_, listed)
        if exclude:
            is_left &= ~np.isin(fitted.classes_, y[X.user == X.user[row]])
        order = np.argsort(-np.where(is_left, whole, -1), kind="stable")[:k]
        np.testing.assert_array_equal(labels[row], fitted.classes_[order])
        np.testing.assert_array_equal(probabilities[row], (whole * is_left)[order])


def test_seen_means_all_of_a_users_rows_and_a_visitors():
    X, y = tastes(200)
    first = pd.DataFrame({"user": 0, "time": np.arange(10, 4300)})
    X = pd.concat([X, first])
    y = np.append(y, np.full(len(first), 299))
    fitted = model(time_column="time").fit(X, y)
    view = fitted.with_history(X[:3].assign(user=-1), y[:3])
    labels, _ = view.predict_top_k(X[:2].assign(user=[0, -1], time=9999), 280, exclude="seen")
    assert not set(labels[0]) & set(y[X.user == 0])
    assert not set(labels[1]) & set(y[:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": [1]}, "exclude must be"),
        ({"candidates": 3}, "a list of labels"),
        ({"candidates": ["1", "2"]}, "None of the candidates"),
        ({"candidates": [[1], [2]]}, "2 lists of labels, and X has 3 rows"),
    ],
)
def test_a_wrong_filter_is_named(options, message):
    X, y = cycles(3, 20)
    with pytest.raises(ValueError, match=message):
        model().fit(X, y).predict_top_k(X[:3], 2, **options)


def test_a_history_may_be_empty_but_not_of_another_type():
    X, y = cycles(3, 20)
    fitted = model(time_column="time").fit(X, y)
    assert fitted.with_history(X[:0], []).score(X, y) == fitted.score(X, y)
    with pytest.raises(ValueError, match="history has the label '"):
        fitted.with_history(X, y.astype(str))
