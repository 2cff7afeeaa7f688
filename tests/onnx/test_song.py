"""SONGClassifier's graph gives Python's answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from sklearn_bcs import SONGClassifier
from sklearn_bcs.onnx import to_onnx
from sklearn_bcs.onnx._estimators import song_trees as _song_trees
from sklearn_bcs.song import _input
from sklearn_bcs.song.tree import _forest
from support import assert_onnx_agrees, numeric_frame, seeds

metrics = st.sampled_from(["learned", "euclidean"])


@given(
    seeds,
    st.sampled_from("fd"),
    metrics,
    st.sampled_from([2, 8, None]),
    st.integers(1, 12),
    st.sampled_from([1, 5, 300]),
)
def test_on_a_grid_where_distances_and_votes_tie(seed, dtype, metric, max_children, d, n):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (n + 200, d)).astype(dtype)
    model = SONGClassifier(4, metric=metric, max_children=max_children, random_state=seed)
    assert_onnx_agrees(model.fit(X[:n], rng.integers(3, size=n)), np.r_[X, X / 2])


@given(st.data(), metrics, st.sampled_from([None, "balanced"]))
def test_on_a_raw_stream_with_new_categories_and_classes(data, metric, class_weight):
    def column(cells, dtype):
        return data.draw(arrays(dtype, 120, elements=cells, fill=st.nothing()))

    table = pd.DataFrame(
        {
            "word": column(st.sampled_from(["", "a", "b", "c", "é", "f", "g"]), object),
            "number": column(st.integers(0, 60) | st.sampled_from([np.nan, -999]), float),
        }
    )
    table.loc[0, "word"] = "a"
    labels = column(st.sampled_from(["x", "y", "z"]), object)
    model = SONGClassifier(3, metric=metric, class_weight=class_weight, random_state=0)
    model.fit(table[:80], labels[:80]).partial_fit(table[80:100].assign(word="late"), ["a"] * 20)
    assert_onnx_agrees(model, pd.concat([table, table.assign(word="late"), table.assign(word="?")]))


def test_on_the_edges_of_many_bins():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    model = SONGClassifier(2, random_state=0).fit(X, np.sin(9 * X[:, 0]) > X[:, 1])
    edges = model._fitted.experts.bins.edges
    edges = edges[np.isfinite(edges)]
    assert len(edges) > 400
    assert_onnx_agrees(model, np.r_[edges, np.nextafter(edges, 9)][:, None].repeat(2, axis=1))


def test_a_model_that_leans_on_the_latest_rows():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=905)
    X = rng.normal(size=(905, 2)) + np.c_[3 * labels + np.arange(905) / 20, 0 * labels]
    model = SONGClassifier(3, label_delay=0, random_state=0)
    for k in range(905):
        model.partial_fit(X[k : k + 1], labels[k : k + 1])
    assert model._fitted.uses_window
    assert_onnx_agrees(model, X)


def test_times_pairs_codes_and_a_young_class():
    rng = np.random.default_rng(0)
    when = pd.Timestamp("1969") + pd.to_timedelta(rng.integers(10**8, size=3000), unit="s")
    table = pd.DataFrame(
        {"when": when, "a": rng.normal(size=3000), "k": rng.choice([*"xyz"], 3000)}
    )
    labels = 1 * ((when.hour < 8) ^ (table.a > 0) | (when.day_of_week == 5) & (table.k == "x"))
    table.loc[:200, "a"] = rng.choice([np.nan, -98, -99], 201)
    table.loc[::50, "when"] = pd.NaT
    model = SONGClassifier(3, random_state=0).fit(table, labels).partial_fit(table[:5], [2] * 5)
    grove = model._fitted
    assert len(grove.experts.bins.pairs) and grove.experts.bins.is_code.any() and grove.young[2]
    assert_onnx_agrees(model, table, to_onnx(model, table))


def test_a_projected_and_folded_model(monkeypatch):
    monkeypatch.setattr(_input, "FOLDED", 90)
    X = np.random.default_rng(0).poisson(0.3, (200, 250)).astype(float)
    assert_onnx_agrees(SONGClassifier(3, random_state=0).fit(sparse.csr_array(X), X[:, 0] > 0), X)


def test_a_large_forest_is_rounded_to_two_bytes_unless_it_needs_more(monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 16))
    y = np.argsort(X[:, :9]).argmax(axis=1)
    plain = SONGClassifier(16, min_samples_split=2, random_state=0).fit(X, y)
    monkeypatch.setattr(_forest, "_FEWEST_TO_ROUND", 0)
    rounded = SONGClassifier(16, min_samples_split=2, random_state=0).fit(X, y)
    assert (rounded.predict(-X) == plain.predict(-X)).mean() > 0.99
    assert assert_onnx_agrees(rounded, -X).ByteSize() < 0.7 * to_onnx(plain, X[:9]).ByteSize()
    assert len(pickle.dumps(rounded)) < 0.9 * len(pickle.dumps(plain))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rounded)).apply(X), rounded.apply(X))
    line = np.r_[1e-5 * np.arange(300), 1e3 * np.arange(300)][:, None]
    fine = SONGClassifier(2, random_state=0).fit(line, np.arange(600) // 10 % 2)
    assert fine._fitted.experts.forest.to_fields()["points"].dtype == np.float32


def test_values_of_every_magnitude():
    X = np.c_[1.5 ** np.arange(600.0)]
    assert_onnx_agrees(SONGClassifier(3, random_state=0).fit(X, np.arange(600) % 2), X)


def test_a_large_grove_is_exported_in_groups_of_trees(monkeypatch):
    X, y = numeric_frame()
    model = SONGClassifier(3, random_state=0).fit(X, y)
    n_whole = str(to_onnx(model, X)).count("Transpose")
    monkeypatch.setattr(_song_trees, "_GROUP_BYTES", 1)
    assert str(assert_onnx_agrees(model, X)).count("Transpose") == 3 * n_whole > 0
    monkeypatch.setattr(_song_trees, "MAX_TREE_BYTES", 10)
    with pytest.raises(ValueError, match="bytes for one tree"):
        to_onnx(model, X)
