import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs.bayesnet import neg_joint_log_loss
from sklearn_bcs.bayesnet.hierarchical import _softmax
from support import printer_frames, seeds


def fit(X, y, **options):
    return CollaborativeBNClassifier(user_column="user", random_state=0, **options).fit(X, y)


@given(seeds, st.integers(2, 5), st.booleans())
def test_newton_steps_reach_the_ridge_solution(seed, n_classes, scaled):
    rng = np.random.default_rng(seed)
    cells = rng.integers(4, size=1500, dtype=np.uint32)
    labels = rng.integers(n_classes, size=1500, dtype=np.int32)
    values = rng.normal(size=1500 * scaled).astype("f")
    state = _softmax.start_fit(labels, np.ones(1500), np.zeros((n_classes, 1500), "f"))
    weights = np.zeros((n_classes, 4), "f")
    for _ in range(40):
        _softmax.newton_step(
            state, _softmax.Design(cells, values, 4), weights, np.full(n_classes, 0.1), False
        )
    design = np.eye(4)[cells] * (values[:, None] if scaled else 1)
    ridge = LogisticRegression(C=0.1 * (1 + (n_classes == 2)), fit_intercept=False, tol=1e-9).fit(
        design, labels
    )
    np.testing.assert_allclose(
        softmax(state.logits.T, axis=1), ridge.predict_proba(design), atol=1e-3
    )


def test_it_beats_the_paper_and_logistic_regression():
    X, y = printer_frames([16] * 150)
    train, y = X.groupby("user").cumcount() < 10, y.modelName
    rival = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X[train], y[train])
    rivals = np.log(
        rival.predict_proba(X[~train])[y[~train].to_numpy()[:, None] == rival.classes_]
    ).mean()
    ours, paper = (
        neg_joint_log_loss(fit(X[train], y[train], method=m), X[~train], y[~train])
        for m in ("hierarchical", "per_user")
    )
    assert ours > max(rivals, paper) + 0.02


def test_collaboration_helps_users_with_few_rows_and_finds_their_like():
    X, y = printer_frames([60] * 60, n_habits=3)
    few = X.user < 20
    train = X.groupby("user").cumcount() < np.where(few, 5, 45)
    together, alone = (fit(X[train], y[train], collaborate=c) for c in (True, False))
    gains = [
        neg_joint_log_loss(together, X[r], y[r]) - neg_joint_log_loss(alone, X[r], y[r])
        for r in (few & ~train, ~few & ~train)
    ]
    assert gains[0] > 0.1
    assert gains[1] > -0.001
    assert alone.similar_users(3).tolist() == [(3, 1.0)]
    assert together.similar_users(3)["weight"].sum() == pytest.approx(1)
    # Lighter neighbours would take as long to predict with, and change nothing.
    assert min(together.similar_users(user)["weight"].min() for user in range(60)) > 0.009


def test_nobody_borrows_where_users_have_nothing_in_common():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(300), 6)
    y = rng.logistic(size=len(users)) < rng.normal(0, 1.5, 300)[users]
    assert len(fit(pd.DataFrame({"user": users}), y).similar_users(0)) == 1


def test_the_network_shows_what_matters():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.integers(2, size=(4000, 4)).astype(str), columns=["a", "b", "noise", "more"]
    )
    X = X.assign(user=rng.integers(40, size=4000), price=rng.normal(size=4000))
    y = pd.Series(
        3 * (X.a == X.b) + rng.normal(size=40)[X.user] * X.price + rng.logistic(size=4000) > 1.5,
        name="buys",
    )
    assert set(fit(X, y).network()) == {("a", "buys"), ("b", "buys"), ("price", "buys")}


def test_an_unknown_user_gets_the_population():
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=6000)
    y = rng.random(6000) < np.where(users < 60, 0.95, 0.02)
    strangers = pd.DataFrame({"user": [999, None]})
    np.testing.assert_allclose(
        fit(pd.DataFrame({"user": users}), y).predict_proba(strangers)[:, 1], y.mean(), atol=0.05
    )


def test_many_rows_are_searched_on_a_sample():
    X, y = printer_frames([12] * 6000)
    test = X.groupby("user").cumcount() == 0
    small = X.user < 500
    scores = [
        neg_joint_log_loss(
            fit(X[~test & r], y.duplex[~test & r]), X[test & small], y.duplex[test & small]
        )
        for r in (small, True)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.03)


def test_a_habit_is_found_among_many_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 25))).add_prefix("noise")
    X = X.assign(user=np.arange(4000) // 50, evening=rng.random(4000) < 0.5)
    y = (X.user % 2 == 0) == X.evening
    assert fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


@pytest.mark.parametrize("method", ["hierarchical", "per_user"])
def test_a_missing_category_says_what_it_said_in_training(method):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"user": 0, "plan": rng.choice(["a", "b", None], 2000)})
    y = rng.random(2000) < np.where(X.plan.isna(), 0.95, 0.05)
    found = fit(X, y, method=method).predict_proba(X[:2].assign(plan=[None, "unseen"]))[:, 1]
    np.testing.assert_allclose(found, [0.95, 0.3], atol=0.2)
    assert found[0] > 0.9


@pytest.mark.parametrize("share_in_training", [0, 0.02, 0.3])
@pytest.mark.parametrize("missing", [["b"], ["b", "c"]])
def test_missing_numbers_cost_no_more_than_a_model_without_them(missing, share_in_training):
    rng = np.random.default_rng(0)
    common = rng.normal(size=8000)
    X = pd.DataFrame({name: common + 0.3 * rng.normal(size=8000) for name in "abcd"}).assign(user=0)
    y = 6 * (X.a - X.b + X.c - X.d) + 2 * common + rng.logistic(size=8000) > 0
    holes = dict.fromkeys(missing, np.nan)
    train = X[:6000].copy()
    train.loc[rng.random(6000) < share_in_training, missing] = np.nan
    found, without = (
        neg_joint_log_loss(fit(table, y[:6000]), X[6000:].assign(**holes), y[6000:])
        for table in (train, train.assign(**holes))
    )
    assert found > without - 0.03


def test_a_wide_sparse_matrix_is_screened_and_never_dense():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    noise = sparse.random_array((3000, 200_000), density=1e-5, rng=rng)
    X = sparse.hstack([noise, sparse.csr_array(np.eye(3)[y])]).tocsr()
    model = CollaborativeBNClassifier(random_state=0).fit(X[:2000], y[:2000])
    assert model.partial_fit(X[:9], y[:9]).score(X[2000:], y[2000:]) == 1


def test_a_one_hot_pipeline_needs_no_dense_output():
    X = pd.DataFrame({"k": np.arange(600) % 30})
    pipeline = make_pipeline(OneHotEncoder(), CollaborativeBNClassifier())
    assert pipeline.fit(X, X.k % 2).score(X, X.k % 2) == 1
