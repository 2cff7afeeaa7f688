"""What one fit learns from tables as they come."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.feature_selection import RFE
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song import _input, _partitions, _settings
from support import python

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)


def fit(X, y, sample_weight=None, **options):
    return SONGClassifier(random_state=0, **options).fit(X, y, sample_weight)


def half_score(X, y, **options):
    return fit(X[::2], y[::2], **options).score(X[1::2], y[1::2])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_units_and_a_wild_value_do_not_matter(rng):
    units = 10.0 ** rng.integers(-6, 7, 64)
    wild = (X + 1e6) * units
    wild[0, 20] *= 1e12
    assert fit(wild, y).score((X_test + 1e6) * units, y_test) > 0.97


def test_columns_keep_a_common_unit_only_if_they_have_one(rng):
    labels = rng.integers(8, size=1200)
    sizes = np.r_[np.ones(24), np.full(16, 0.05)]  # the faint ones are noise
    rows = (
        rng.normal(size=(1200, 40)) + rng.normal(size=(8, 40))[labels] * (sizes == 1) / 2
    ) * sizes
    assert np.ptp(fit(rows, labels)._fitted.experts.metric.features.width) == 0
    assert np.ptp(fit(rows / sizes**2, labels)._fitted.experts.metric.features.width) > 0


@pytest.mark.parametrize("code", [np.nan, -999])
def test_missing_values_and_their_codes(rng, code):
    cells, benign = load_breast_cancer(return_X_y=True)
    assert half_score(np.where(rng.random(cells.shape) < 0.12, code, cells), benign) > 0.94


def test_a_code_does_not_hide_an_interaction(rng):
    rows = rng.normal(size=(4000, 6))
    labels = rows[:, 0] * rows[:, 1] > 0
    rows[:, 2:][rng.random((4000, 4)) < 0.2] = -999
    rows[rng.random(4000) < 0.12, 0] = 9999
    model = fit(rows[::2], labels[::2])
    bins = model._fitted.experts.bins
    assert bins.terms[bins.is_code].tolist() == [0, 2, 3, 4, 5]
    assert model.score(rows[1::2], labels[1::2]) > 0.88


@pytest.mark.parametrize("codes", [[0], [997, 998, 999]])
def test_a_suspected_code_is_neither_missing_nor_another_code(rng, codes):
    volts = rng.normal(230, 5, 3000)
    volts[:900] = rng.choice([np.nan, *codes], 900)
    model = fit(np.c_[volts, rng.normal(size=3000)], volts == codes[0])
    found = model.predict_proba([[value, 0] for value in (*codes, np.nan, 230)])[:, 1]
    np.testing.assert_allclose(found, np.arange(len(found)) == 0, atol=0.1)


def test_a_control_group_can_matter_only_together_with_another_column(rng):
    dose = rng.normal(100, 5, 3000) * (rng.random(3000) < 0.7)
    age = rng.normal(size=3000)
    assert half_score(np.c_[dose, age], (dose == 0) ^ (age > 0)) > 0.97


def test_pairs_of_thresholds_among_weak_columns(rng):
    rows = rng.normal(size=(10_000, 10))
    truth = expit(0.4 * rows.sum(axis=1) + 4 * (rows[:, 0] > 0.5) * (rows[:, 1] < 0) - 0.5)
    labels = rng.random(10_000) < truth
    model = fit(rows[::2], labels[::2])
    assert sorted(model._fitted.experts.bins.pairs[0]) == [0, 1]
    best = log_loss(labels[1::2], truth[1::2])
    assert log_loss(labels[1::2], model.predict_proba(rows[1::2])) < best + 0.04
    assert len(fit(rows, rng.random(10_000) < expit(rows[:, 0]))._fitted.experts.bins.pairs) <= 1


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("part", ["order", "hour", "weekday"])
def test_times(rng, part, as_text):
    when = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(20_000, size=2000), unit="h")
    labels = {"order": when.year > 2020, "hour": when.hour < 8, "weekday": when.day_of_week == 2}[
        part
    ]
    table = pd.DataFrame({"when": when.astype(str) if as_text else when, "idle": rng.random(2000)})
    model = fit(table[::2], labels[::2])
    assert model.score(table[1::2], labels[1::2]) > 0.97
    assert model.feature_importances_[0] > 0.9
    assert model.prototypes(table[:3]).shape == (3, 24, 2)


def test_a_missing_value_can_be_the_signal(rng):
    rows = rng.normal(size=(2000, 3))
    labels = rng.random(2000) < 0.3
    rows[labels, 0] = np.nan
    assert half_score(rows, labels) > 0.99


@pytest.mark.parametrize("metric", ["learned", "euclidean"])
@pytest.mark.parametrize("n_levels", [2, 12])
def test_categories_that_matter_only_together(rng, metric, n_levels):
    codes = rng.integers(n_levels, size=(6000, 2))
    table = pd.DataFrame(codes.astype(str), columns=["a", "b"])
    assert half_score(table, codes.sum(axis=1) % 2, metric=metric) > 0.97


def test_numbers_can_be_declared_categories_and_an_id_does_no_harm(rng):
    table = pd.DataFrame({"shop": rng.integers(300, size=6000), "id": np.arange(6000).astype(str)})
    labels = rng.random(300)[table.shop] > 0.5
    assert half_score(table, labels, categorical_features=["shop"]) > 0.99


def test_a_column_keeps_its_commonest_categories(monkeypatch):
    monkeypatch.setattr(_input, "MOST_CATEGORIES", 4)
    model = fit(np.array([*"zzzyyyxx", *"abcdef"])[:, None], np.arange(14) % 2)
    model.partial_fit([["new"]], [0])
    assert model._fitted.schema.vocabularies[0].keys() == ["a", "x", "y", "z"]


def test_a_sharp_threshold_among_weak_columns(rng):
    rows = rng.normal(size=(16_000, 12))
    truth = expit(0.3 * rows[:, 1:].sum(axis=1) + 3 * (np.abs(rows[:, 0] - 0.5) < 0.15) - 1)
    labels = rng.random(16_000) < truth
    found = fit(rows[::2], labels[::2]).predict_proba(rows[1::2])
    assert log_loss(labels[1::2], found) < log_loss(labels[1::2], truth[1::2]) + 0.015


def test_noisy_labels_make_small_trees_and_clean_ones_keep_their_detail(rng):
    rows = rng.normal(size=(8000, 3))
    noisy = fit(rows, rng.random(8000) < expit(rows[:, 0]))
    assert noisy.min_samples_split_ >= 12
    assert noisy.n_nodes_.max() < 2000
    assert fit(X, y).min_samples_split_ <= 5
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert fit(corners, [0, 1, 1, 0]).score(corners, [0, 1, 1, 0]) == 1


@pytest.mark.parametrize("is_additive", [True, False])
def test_a_rare_class_ranks_well_and_is_not_overstated(rng, is_additive):
    rows = rng.normal(size=(150_000, 6))
    labels = rng.random(150_000) < 0.002
    rows[labels, :2] += 1.5
    if not is_additive:
        rows[:, :2] *= rng.choice([-1, 1], (150_000, 1))
    p = fit(rows[:100_000], labels[:100_000]).predict_proba(rows[100_000:])[:, 1]
    assert roc_auc_score(labels[100_000:], p) > (0.89 if is_additive else 0.83)
    assert 0.0015 < p.mean() < 0.003


@pytest.mark.parametrize("n_classes", [2, 7])
def test_equal_rows_follow_their_frequencies(rng, n_classes):
    shares = rng.dirichlet(np.full(n_classes, 2), 4)
    cells = rng.integers(4, size=8000)
    labels = (rng.random((8000, 1)) > shares.cumsum(axis=1)[cells]).sum(axis=1)
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    np.testing.assert_allclose(
        fit(corners[cells], labels).predict_proba(corners), shares, atol=0.05
    )


@given(st.data(), st.sampled_from(["learned", "euclidean"]))
def test_neither_order_nor_repeats_for_weights_change_a_fit(data, metric):
    cells = st.sampled_from([np.nan, -1.5, 0, 1, 2, 70])
    rows = data.draw(arrays(float, (70, 3), elements=cells))
    labels = data.draw(arrays(int, 70, elements=st.integers(0, 2)))
    repeats = data.draw(arrays(int, 70, elements=st.integers(1, 3)))
    order = data.draw(st.permutations(np.repeat(np.arange(70), repeats).tolist()))
    weighted = fit(rows, labels, repeats, metric=metric, n_estimators=3)
    repeated = fit(rows[order], labels[order], metric=metric, n_estimators=3)
    np.testing.assert_array_equal(weighted.predict_proba(rows), repeated.predict_proba(rows))


@pytest.mark.parametrize("scale", [1, 1e-7, 1e9])
def test_sample_and_class_weights_shift_the_odds_alike(rng, scale):
    rows = rng.normal(size=(6000, 3))
    logits = rows[:, 0] - 2
    labels = rng.random(6000) < expit(logits)
    by_row = fit(rows, labels, scale * np.where(labels, 5, 1))
    by_class = fit(rows, labels, class_weight={True: 5})
    for model in (by_row, by_class):
        assert np.abs(model.predict_proba(rows)[:, 1] - expit(logits + np.log(5))).mean() < 0.05
    balanced = fit(rows, labels, class_weight="balanced").predict(rows)
    assert balanced[labels].mean() == pytest.approx(1 - balanced[~labels].mean(), abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {"0": 2}}, "names none of the classes"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"sample_weight": np.full(len(y), 1e30)}, "Rescale the weights"),
        ({"categorical_features": ["age"]}, "unknown column"),
    ],
)
def test_bad_weights_and_columns_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, **options)


def test_a_budget_holds_whatever_the_order_of_the_rows(rng):
    rows = rng.random((13_000, 2))
    labels = (rows * 4).astype(int).sum(axis=1) % 2
    order = np.argsort(rows[:10_000, 0])
    model = fit(rows[order], labels[order], max_nodes=500)
    assert model.n_nodes_.max() <= 500
    assert model.score(rows[10_000:], labels[10_000:]) > 0.94


def test_merging_shrinks_noisy_trees_and_auto_keeps_the_accuracy():
    rows, labels = make_classification(3000, 6, flip_y=0.3, random_state=0)
    whole, merged, auto = (fit(rows[::2], labels[::2], merge_threshold=t) for t in (1, 0.6, "auto"))
    assert merged.n_nodes_.sum() < 0.7 * whole.n_nodes_.sum()
    assert auto.score(rows[1::2], labels[1::2]) > whole.score(rows[1::2], labels[1::2]) - 0.02


def test_sparse_rows_are_read_as_dense_ones():
    np.testing.assert_array_equal(
        fit(sparse.csr_array(X), y).predict_proba(sparse.coo_array(X_test)),
        fit(X, y).predict_proba(X_test),
    )


@pytest.mark.parametrize("n_levels", [30, 300])
def test_a_one_hot_pipeline(rng, n_levels):
    codes = rng.integers(n_levels, size=(20 * n_levels, 1))
    pipeline = make_pipeline(OneHotEncoder(), SONGClassifier(random_state=0))
    assert pipeline.fit(codes, codes[:, 0] % 2).score(codes, codes[:, 0] % 2) > 0.95


def test_a_very_wide_sparse_matrix_is_folded(rng):
    labels = rng.integers(2, size=2000)
    words = np.c_[
        rng.integers(90_000, size=(2000, 20)),
        rng.integers(30, size=(2000, 3)) * 3001 + labels[:, None],
    ]
    counts = sparse.csr_array(
        (np.ones(words.size), words.ravel(), np.arange(2001) * 23), (2000, 90_000)
    )
    model = fit(counts[::2], labels[::2])
    assert model.score(counts[1::2], labels[1::2]) > 0.9
    assert len(pickle.dumps(model)) < 25e6


@pytest.mark.parametrize("n_columns", [600, 5000])
def test_wide_rows_are_projected(rng, n_columns):
    labels = rng.integers(3, size=500)
    rows = rng.normal(size=(500, n_columns))
    rows[:, -30:] += rng.normal(size=(3, 30))[labels]
    model = fit(rows[::2], labels[::2])
    assert model._fitted.experts.metric.width <= 48
    assert model.score(rows[1::2], labels[1::2]) > 0.95


@given(
    arrays(float, (70, 2), elements=st.floats(allow_infinity=False)),
    st.sampled_from(["learned", "euclidean"]),
)
def test_any_numbers_give_probabilities(rows, metric):
    labels = np.arange(70) % 3
    model = fit(rows[:60], labels[:60], n_estimators=2, metric=metric)
    model.partial_fit(rows[60:], labels[60:])
    np.testing.assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_importances_select_the_columns_that_matter(rng):
    rows = rng.normal(size=(3000, 8))
    labels = rows[:, 1] * rows[:, 4] + rows[:, 6] > 0
    assert fit(rows, labels).feature_importances_[[1, 4, 6]].sum() > 0.9
    selector = RFE(SONGClassifier(8, random_state=0), n_features_to_select=3, step=3)
    assert selector.fit(rows, labels).get_support(indices=True).tolist() == [1, 4, 6]


def test_novelty_sees_new_classes_idle_columns_and_new_categories(rng):
    assert roc_auc_score(y_test == 4, fit(X[y != 4], y[y != 4]).novelty(X_test)) > 0.9
    table = pd.DataFrame(rng.normal(size=(1100, 2)), columns=["a", "idle"]).assign(
        k=["u", "v"] * 550
    )
    model = fit(table[:1000], table.a[:1000] > 0)
    usual = np.quantile(model.novelty(table[1000:]), 0.9)
    for odd in ({"idle": 30}, {"k": "new"}):
        assert model.novelty(table[1000:].assign(**odd)).min() > usual


def test_prototypes_are_in_the_datas_units(rng):
    table = pd.DataFrame(rng.normal([5, -3000], [1, 100], (40, 2)), columns=["a", "b"])
    table["k"] = rng.choice(["u", "v", "w"], 40)
    model = fit(table, np.arange(40), n_estimators=3)  # no two rows can merge
    for a, b, k in model.prototypes(table).reshape(120, 3):
        assert (np.hypot(table.a - a, table.b - b)[table.k == k] < 1e-2).any()
    leaves = model.apply(table)
    assert leaves.shape == (40, 3)
    assert (leaves < model.n_nodes_).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).apply(table), leaves)


def test_an_oversized_grove_is_refused_early(rng):
    with pytest.raises(ValueError, match=r"nodes × columns.*limit is 2,000,000,000"):
        fit(
            rng.normal(size=(9000, 64)),
            np.arange(9000) % 50,
            n_estimators=30_000,
            metric="euclidean",
        )


def from_partitions(estimator, X, y, partitions, fan_in):
    pilot = clone(estimator).fit(X[::10], y[::10])
    plan = pickle.loads(pickle.dumps(_partitions.make_plan(pilot, len(X))))
    parts = [_partitions.make_part(plan, X[rows], y[rows]) for rows in partitions]
    while len(parts) > 1:
        groups = range(0, len(parts), fan_in)
        parts = [_partitions.merge_parts(plan, parts[k : k + fan_in]) for k in groups]
        assert max(len(part.rows.labels) for part in parts) <= plan.most_rows
    return _partitions.finish(pilot, parts[0])


def test_partitions_that_fit_the_budget_give_the_fit():
    estimator = SONGClassifier(random_state=0)
    model = from_partitions(estimator, X, y, np.array_split(np.argsort(y), 7), 2)
    np.testing.assert_array_equal(model.predict_proba(X_test), fit(X, y).predict_proba(X_test))
    assert model.partial_fit(X_test, y_test).n_samples_seen_ == len(X) + len(X_test)


def test_more_rows_than_the_budget_can_use(monkeypatch):
    monkeypatch.setattr(_settings, "_ROW_BOUNDS", (16_000, 2**20))
    rows, labels = make_classification(90_000, 6, weights=[0.9], flip_y=0.1, random_state=0)
    rows, test = np.split(rows, [60_000])
    labels, truth = np.split(labels, [60_000])
    estimator = SONGClassifier(max_nodes=500, random_state=0)
    partitions = np.array_split(np.argsort(labels, kind="stable"), 9)
    first, second = (from_partitions(estimator, rows, labels, partitions, k) for k in (2, 9))
    np.testing.assert_array_equal(first.predict_proba(test), second.predict_proba(test))
    whole = log_loss(truth, estimator.fit(rows, labels).predict_proba(test))
    assert log_loss(truth, first.predict_proba(test)) < 1.01 * whole


def test_it_runs_without_the_compiler():
    script = (
        "from sklearn.datasets import load_iris; from sklearn_bcs import SONGClassifier;"
        "X, y = load_iris(return_X_y=True); m = SONGClassifier(2, max_nodes=12, random_state=0);"
        "print(m.fit(X[::2], y[::2]).partial_fit(X[::7], y[::7]).score(X, y))"
    )
    assert (
        float(python(script, NUMBA_DISABLE_JIT="1", PYTHONWARNINGS="error::RuntimeWarning")) > 0.85
    )
