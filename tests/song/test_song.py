import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song._forest import packed
from sklearn_bcs.song._stream import buffer_size
from sklearn_bcs.song._tree import CHILDREN
from support import seeds

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)


def stream(X, y, batch, n_estimators=12, **options):
    model = SONGClassifier(n_estimators, random_state=0, **options)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    return model


def depth(model):
    """The most levels of any tree."""
    deepest = 0
    for nodes in packed(model._forest).nodes:
        start, stop, levels = 0, 1, 0
        while stop > start:
            start, stop, levels = stop, stop + nodes[start:stop, CHILDREN].sum(), levels + 1
        deepest = max(deepest, levels)
    return deepest


@pytest.mark.parametrize("batch", [1, 100, len(X)])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_stream_is_about_as_good_as_a_fit(batch, by_class):
    order = np.argsort(-y, kind="stable") if by_class else np.arange(len(y))
    assert stream(X[order], y[order].astype(str), batch).score(X_test, y_test.astype(str)) > 0.96


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_a_feature_that_wakes_up_late(scale):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12_000, 4))
    rows[:6000, 0] = 0
    labels = rows[:, 0] + rows[:, 1] > 0
    rows[:, 0] *= scale
    assert stream(rows[:10_000], labels[:10_000], 50).score(rows[10_000:], labels[10_000:]) > 0.94


def test_units_and_a_wild_value_do_not_matter():
    units = 10.0 ** np.random.default_rng(0).integers(-6, 7, 64)
    wild = (X + 1e6) * units
    wild[0, 20] *= 1e12
    assert SONGClassifier(random_state=0).fit(wild, y).score((X_test + 1e6) * units, y_test) > 0.97


@pytest.mark.parametrize("batch", [1, 2000])
def test_equal_rows_follow_their_frequencies(batch):
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(2000, 1))
    model = stream(rows, rng.random(2000) < 0.2 + 0.5 * rows[:, 0], batch)
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.2, 0.7], atol=0.05)
    assert depth(model) <= 5


@pytest.mark.parametrize("batch", [1, 20])
def test_a_monotone_stream_keeps_the_trees_shallow(batch):
    n = 5000
    model = stream(
        np.arange(n)[:, None], np.random.default_rng(0).integers(3, size=n), batch, n_estimators=2
    )
    assert depth(model) <= 45


@given(seeds, st.integers(3, 60), st.sampled_from([1, 7, 200]))
def test_max_nodes_holds(seed, max_nodes, batch):
    rng = np.random.default_rng(seed)
    rows, labels = rng.normal(size=(200, 2)).round(1), rng.integers(4, size=200)
    assert stream(rows, labels, batch, 2, max_nodes=max_nodes).n_nodes_.max() <= max_nodes


def test_it_follows_drift_in_bounded_memory():
    rows = np.random.default_rng(0).normal(size=(90_000, 5))
    labels = np.where(np.arange(len(rows)) < 50_000, rows[:, 0] > 0, rows[:, 3] * rows[:, 4] > 0)
    model = stream(rows[:-2000], labels[:-2000], 500, 6, max_nodes=300)
    assert model.score(rows[-2000:], labels[-2000:]) > 0.88
    assert len(model._buffer.rows) + model._n_waiting < 2 * buffer_size(5)
    assert model._forest.nodes.shape[1] < 3000


@pytest.mark.parametrize(("batch", "by_class"), [(4000, False), (20, False), (100, True)])
def test_noisy_labels_make_more_rows_vote_together(batch, by_class):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 3))
    truth = expit(2 * rows[:, 0])
    labels = rng.random(9000) < truth
    order = np.argsort(labels[:4000], kind="stable") if by_class else np.arange(4000)
    errors = [
        np.abs(model.predict_proba(rows[4000:])[:, 1] - truth[4000:]).mean()
        for split in ("auto", 2)
        for model in [stream(rows[order], labels[order], batch, min_samples_split=split)]
    ]
    assert errors[0] < 0.6 * errors[1]


def test_clean_classes_and_toy_data_keep_their_detail():
    assert SONGClassifier(random_state=0).fit(X, y).min_samples_split_ <= 5
    corners, parity = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert SONGClassifier(random_state=0).fit(corners, parity).score(corners, parity) == 1


def test_a_rare_class_neither_bloats_a_stream_nor_is_overstated():
    rows, labels = make_classification(20_000, 8, weights=[0.99], flip_y=0, random_state=0)
    assert stream(rows, labels, 100).n_nodes_.max() < 3000
    bounded = stream(rows[:15_000], labels[:15_000], 100, max_nodes=150)
    assert bounded.predict_proba(rows[15_000:])[:, 1].mean() < 0.03
    assert bounded.score(rows[15_000:], labels[15_000:]) > 0.985


def test_a_bounded_sorted_stream_keeps_its_early_classes():
    order = np.argsort(y, kind="stable")
    assert stream(X[order], y[order], 20, max_nodes=300).score(X_test, y_test) > 0.85


def test_merging_shrinks_noisy_trees_and_auto_keeps_the_accuracy():
    rows, labels = make_classification(3000, 6, flip_y=0.3, random_state=0)
    models = [
        SONGClassifier(merge_threshold=t, random_state=0).fit(rows[:2000], labels[:2000])
        for t in (1.0, 0.6, "auto")
    ]
    assert models[1].n_nodes_.sum() < 0.7 * models[0].n_nodes_.sum()
    assert (
        models[2].score(rows[2000:], labels[2000:])
        > models[0].score(rows[2000:], labels[2000:]) - 0.02
    )
    assert (
        models[2]._forest.nodes[:, 0, 3].tolist() == [2000] * 24
    )  # the held-out rows are learned too


def test_prototypes_are_in_the_datas_units():
    rows = np.random.default_rng(0).normal([5, -3000], [1, 100], (40, 2))
    model = SONGClassifier(3, random_state=0).fit(rows, np.arange(40))  # no two rows can merge
    prototypes, leaves = model.prototypes(rows), model.apply(rows)
    assert prototypes.shape == (40, 3, 2)
    assert (np.abs(prototypes[:, :, None] - rows).max(axis=3).min(axis=2) < 1e-3).all()
    assert (leaves < model.n_nodes_).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).apply(rows), leaves)


@given(
    arrays(float, (40, 2), elements=st.floats(allow_nan=False, allow_infinity=False)),
    st.sampled_from(["learned", "euclidean"]),
)
def test_any_finite_numbers_give_probabilities(rows, metric):
    probabilities = stream(rows[:30], np.arange(30) % 3, 4, 2, metric=metric).predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_wide_rows_get_a_diagonal_metric():
    rows, labels = make_classification(
        200,
        1100,
        n_informative=100,
        n_redundant=900,
        n_clusters_per_class=1,
        class_sep=2,
        random_state=0,
    )
    assert (
        SONGClassifier(8, random_state=0)
        .fit(rows[:150], labels[:150])
        .score(rows[150:], labels[150:])
        > 0.8
    )


@pytest.mark.parametrize(
    "labels", [[True, False], ["a", "bb"], np.array([3, 7], np.uint8), [1.0, 2.0]]
)
def test_labels_keep_their_type(labels):
    model = SONGClassifier().partial_fit([[0.0]], labels[:1]).partial_fit([[1.0]], labels[1:])
    predicted = model.predict([[0.0], [1.0]])
    assert (predicted.tolist(), predicted.dtype) == (list(labels), np.asarray(labels).dtype)


def test_an_oversized_grove_is_refused_after_one_tree():
    with pytest.raises(ValueError, match=r"nodes × columns.*limit is 2,000,000,000"):
        SONGClassifier(30_000).fit(X, np.arange(len(X)) % 50)


@pytest.mark.parametrize(("odd", "message"), [(np.nan, "NaN"), (1, "mixes text and numeric")])
def test_a_gap_or_number_among_text_labels_is_refused(odd, message):
    with pytest.raises(ValueError, match=message):
        SONGClassifier().fit(X[:3], ["a", "b", odd])


def test_many_noisy_features_do_not_make_a_chain():
    rng = np.random.default_rng(0)
    model = SONGClassifier(2, random_state=0).fit(
        rng.normal(size=(3000, 300)), rng.integers(4, size=3000)
    )
    assert depth(model) < 25


@given(seeds, st.sampled_from([{"max_nodes": 100}, {"merge_threshold": 0.6}]))
def test_pickling_changes_nothing_later_in_a_stream(seed, options):
    rng = np.random.default_rng(seed)
    rows, labels = rng.normal(size=(600, 4)), rng.integers(2, size=600)
    model = SONGClassifier(4, random_state=0, **options)
    for part in np.split(np.arange(600), 30):
        model = pickle.loads(pickle.dumps(model.partial_fit(rows[part], labels[part])))
    np.testing.assert_array_equal(
        model.apply(rows), stream(rows, labels, 20, 4, **options).apply(rows)
    )
