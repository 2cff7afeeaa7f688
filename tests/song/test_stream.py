"""What a stream keeps, and what it lets go."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song import _memory
from support import seeds

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def stream(X, y, batch, n_estimators=12, **options):
    model = SONGClassifier(n_estimators, random_state=0, **options)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    return model


def hits(X, y, batch, **options):
    """Whether each row was predicted right before it was learned."""
    model = SONGClassifier(12, label_delay=0, random_state=0, **options)
    model.partial_fit(X[:batch], y[:batch])
    right = [np.zeros(batch, bool)]
    for start in range(batch, len(X), batch):
        own = slice(start, start + batch)
        right.append(model.predict(X[own]) == y[own])
        model.partial_fit(X[own], y[own])
    return np.concatenate(right)


@pytest.mark.parametrize("batch", [1, 100, len(X)])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_stream_is_about_as_good_as_a_fit(batch, by_class):
    order = np.argsort(-y, kind="stable") if by_class else np.arange(len(y))
    assert stream(X[order], y[order].astype(str), batch).score(X_test, y_test.astype(str)) > 0.96


@pytest.mark.parametrize("options", [{}, {"max_nodes": 300}])
def test_a_sorted_stream_too_long_to_remember_keeps_its_early_classes(monkeypatch, options):
    monkeypatch.setattr(_memory, "_ROW_BOUNDS", (200, 200))
    order = np.argsort(y, kind="stable")
    assert stream(X[order], y[order], 20, **options).score(X_test, y_test) > 0.93


@pytest.mark.parametrize(("batch", "by_class"), [(1, False), (100, False), (100, True)])
def test_a_steady_noisy_stream_loses_nothing_to_the_watch_for_drift(rng, batch, by_class):
    rows = rng.normal(size=(30_000, 4))
    labels = rng.random(30_000) < expit(rows[:, 0] + rows[:, 1] * rows[:, 2])
    order = np.argsort(labels[:20_000], kind="stable") if by_class else np.arange(20_000)
    model = stream(rows[order], labels[order], batch, 24)
    whole = SONGClassifier(random_state=0).fit(rows[:20_000], labels[:20_000])
    ours, best = (log_loss(labels[20_000:], m.predict_proba(rows[20_000:])) for m in (model, whole))
    assert ours < best * (1.05 if by_class else 1.02)
    assert not len(model.drifts_)


@pytest.mark.parametrize("change", ["labels flip", "other columns matter"])
def test_it_recovers_from_an_abrupt_change(rng, change):
    rows = rng.normal(size=(21_500, 8))
    before = rows[:, 0] * rows[:, 1] > 0
    after = ~before if change == "labels flip" else rows[:, 2] + rows[:, 3] > 0
    labels = np.where(np.arange(21_500) < 20_000, before, after)
    assert hits(rows, labels, 100)[-500:].mean() > 0.9
    assert hits(rows, labels, 100, max_nodes=None)[-500:].mean() < 0.8  # it forgets nothing


def test_a_first_batch_of_one_class_keeps_its_detail(rng, monkeypatch):
    monkeypatch.setattr(_memory, "_ROW_BOUNDS", (600, 600))
    rows = rng.random((12_000, 2))
    labels = (rows * 6).astype(int).sum(axis=1) % 2
    model = SONGClassifier(8, random_state=0)
    for label in (0, 1):
        own = np.flatnonzero(labels[:10_000] == label)
        model.partial_fit(rows[own], labels[own])
    assert model.score(rows[10_000:], labels[10_000:]) > 0.9


def test_it_follows_clusters_that_turn(rng):
    labels = rng.integers(4, size=3000)
    angles = np.pi * (labels / 2 + np.arange(3000) / 300)
    rows = rng.normal(size=(3000, 2)) + 5 * np.c_[np.cos(angles), np.sin(angles)]
    assert hits(rows, labels, 1)[500:].mean() > 0.95


def test_it_uses_runs_of_one_label_only_where_they_help(rng):
    labels = np.cumsum(rng.random(3000) < 0.08) % 2
    assert hits(rng.normal(size=(3000, 3)), labels, 1)[500:].mean() > 0.88


def test_a_change_spares_a_class_that_had_stopped(rng):
    rows = rng.normal(size=(6000, 2))
    labels = 1 * ((rows[:, 0] > 0) ^ (np.arange(6000) >= 4000))
    rows[:900:3] += 9
    labels[:900:3] = 2
    model = stream(rows, labels, 100)
    assert model.predict([[9, 9], [1, 0], [-1, 0]]).tolist() == [2, 0, 1]


@pytest.mark.parametrize("asleep", [0, np.nan])
def test_a_feature_that_wakes_up_late(rng, asleep):
    rows = rng.normal(size=(28_000, 4))
    rows[:20_000, 0] = 0
    labels = rows[:, 0] + rows[:, 1] > 0
    rows[:, 0] *= 1e-6
    rows[:20_000, 0] = asleep
    model = stream(rows[:26_000], labels[:26_000], 200, max_nodes=None)
    assert model.score(rows[26_000:], labels[26_000:]) > 0.94


def test_new_categories_are_learned_in_mid_stream(rng):
    codes = np.r_[rng.integers(6, size=9000), rng.integers(10, size=700)]
    table = pd.DataFrame({"k": codes.astype(str), "noise": rng.normal(size=9700)})
    model = SONGClassifier(random_state=0).fit(table[:9000], codes[:9000] % 2)
    model.partial_fit(table[9000:9200], codes[9000:9200] % 2)
    assert model.score(table[9200:], codes[9200:] % 2) > 0.98


def test_the_effects_of_many_new_categories_are_learned_without_a_review(rng):
    codes = np.r_[rng.integers(300, size=20_000), rng.integers(420, size=16_000)]
    truth = expit(rng.normal(0, 1.5, 420))[codes]
    labels = rng.random(len(codes)) < truth
    rows = np.c_[codes, rng.normal(size=(len(codes), 3))]
    model = SONGClassifier(8, categorical_features=[0], random_state=0)
    model.fit(rows[:20_000], labels[:20_000])
    for start in range(20_000, 32_000, 500):
        model.partial_fit(rows[start : start + 500], labels[start : start + 500])
    assert model._fitted.n_fitted == 20_000
    new = np.flatnonzero(codes[32_000:] >= 300) + 32_000
    assert np.abs(model.predict_proba(rows[new])[:, 1] - truth[new]).mean() < 0.09


def test_a_text_column_that_is_empty_at_first(rng, monkeypatch):
    monkeypatch.setattr(_memory, "_ROW_BOUNDS", (600, 600))
    table = pd.DataFrame({"k": rng.choice(["a", "b", "c"], 7000), "x": rng.normal(size=7000)})
    table.loc[:3000, "k"] = None
    labels = (table.x > 0) ^ (table.k == "b")
    model = stream(table[:6000], labels[:6000], 100, max_nodes=None)
    assert model.score(table[6000:], labels[6000:]) > 0.95


def test_a_column_of_times_that_is_empty_at_first(rng, monkeypatch):
    monkeypatch.setattr(_memory, "_ROW_BOUNDS", (600, 600))
    when = pd.date_range("2020", periods=5000, freq="h").to_series().reset_index(drop=True)
    table = pd.DataFrame({"when": when.astype(str).mask(when.index < 1500), "x": rng.random(5000)})
    labels = (when.dt.hour < 8) & table.when.notna()
    assert stream(table[:4500], labels[:4500], 100).score(table[4500:], labels[4500:]) > 0.95


def test_an_unbounded_grove_forgets_nothing():
    rows = np.arange(100_000.0)[:, None]
    labels = np.arange(100_000) // 500 % 2
    model = stream(rows, labels, 10_000, 3, max_nodes=None)
    assert model.score(rows[250::500], labels[250::500]) > 0.9


def test_a_new_class_costs_no_copy_of_the_forest():
    model = (
        SONGClassifier(random_state=0).fit(X, y).partial_fit(X[:1], y[:1]).partial_fit(X[:2], y[:2])
    )
    points = model._fitted.experts.forest.points
    model.partial_fit(X_test[:1], [-1])
    assert model._fitted.experts.forest.points is points
    assert model.classes_[0] == -1
    assert model.score(X_test, y_test) > 0.96


def test_a_declared_class_stays_out_of_the_answers():
    model = SONGClassifier(random_state=0).partial_fit(X, y, classes=range(12))
    assert model.partial_fit(X[:50], y[:50]).predict_proba(X_test)[:, 10:].max() < 1e-3


@given(
    st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 3)), min_size=1, max_size=120),
    st.integers(3, 30),
    st.sampled_from([1, 7, 200]),
)
def test_max_nodes_holds(pairs, max_nodes, batch):
    rows, labels = np.array(pairs).T
    assert stream(rows[:, None], labels, batch, 2, max_nodes=max_nodes).n_nodes_.max() <= max_nodes


def test_an_endless_noisy_stream_stops_growing(rng):
    model = SONGClassifier(4, max_nodes=1000, random_state=0)
    sizes = []
    for _ in range(60):
        model.partial_fit(rng.normal(size=(2000, 12)), rng.integers(2, size=2000))
        sizes.append(len(pickle.dumps(model)))
    assert max(sizes[30:]) < 1.1 * max(sizes[:30]) < 4e6
    assert len(model._fitted.experts.forest.nodes) < 30_000


def test_a_rare_class_is_not_overstated_at_the_budget():
    rows, labels = make_classification(20_000, 8, weights=[0.99], flip_y=0, random_state=0)
    model = stream(rows[:15_000], labels[:15_000], 100, max_nodes=150)
    assert 0.007 < model.predict_proba(rows[15_000:])[:, 1].mean() < 0.014
    assert model.score(rows[15_000:], labels[15_000:]) > 0.985


def test_changed_parameters_take_effect_or_raise():
    model = SONGClassifier(3, random_state=0).fit(X, y)
    model.set_params(max_nodes=50, min_samples_split=7, class_weight={3: 1e30}).partial_fit(
        X[:1], y[:1]
    )
    assert model.n_nodes_.max() <= 50
    assert model.min_samples_split_ == 7
    assert set(model.predict(X_test)) == {3}
    with pytest.raises(ValueError, match="n_estimators was changed"):
        model.set_params(n_estimators=4).partial_fit(X, y)


@pytest.mark.parametrize(
    "labels", [[True, False], ["a", "bb"], np.array([3, 7], np.uint8), [1.0, 2.0]]
)
def test_labels_keep_their_type(labels):
    labels = np.asarray(labels)
    model = SONGClassifier().partial_fit([[0.0]], labels[:1]).partial_fit([[1.0]], labels[1:])
    predicted = model.predict([[0.0], [1.0]])
    assert (predicted.tolist(), predicted.dtype) == (list(labels), labels.dtype)


@given(seeds, st.sampled_from([{"max_nodes": 100}, {"merge_threshold": 0.6}]))
def test_pickling_changes_nothing_later_in_a_stream(seed, options):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(400, 4))
    labels = rng.integers(2, size=400)
    model = SONGClassifier(4, random_state=0, **options)
    for part in np.split(np.arange(400), 20):
        model = pickle.loads(pickle.dumps(model.partial_fit(rows[part], labels[part])))
    twin = stream(rows, labels, 20, 4, **options)
    np.testing.assert_array_equal(model.predict_proba(rows), twin.predict_proba(rows))
