"""Each estimator's graph against Python."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_bcs import (
    CollaborativeBNClassifier,
    LatentClassLiNGAM,
    LiNGAM,
    SONGClassifier,
    __version__,
)
from sklearn_bcs.datasets import make_latent_class_lingam
from sklearn_bcs.onnx import _graph, _song_trees, make_inputs, to_onnx
from support import VARIANTS, assert_onnx_agrees, numeric_frame, printer_frames, run, seeds

dtypes = st.sampled_from([np.float32, np.float64])
methods = st.sampled_from(["hierarchical", "per_user"])


@pytest.mark.parametrize("estimator", VARIANTS, ids=repr)
def test_every_way_to_export_and_run(estimator):
    frame, y = numeric_frame()
    X = frame.to_numpy(np.float32)
    model = clone(estimator).fit(X, y)
    graph = assert_onnx_agrees(model, np.tile(X, (30, 1)), to_onnx(model, X))
    assert_onnx_agrees(model, X[:7], graph, reference=True)
    assert_onnx_agrees(model, X[:1], graph)
    assert {len(output) for output in run(graph, {"X": X[:0]}).values()} == {0}
    for opset in (None, 16):
        assert_onnx_agrees(
            model, X, skl2onnx.to_onnx(model, X[:1], target_opset=opset, options={"zipmap": False})
        )
    model.fit(frame, y)
    assert_onnx_agrees(model, frame, skl2onnx.to_onnx(model, frame[:1]))
    graph = assert_onnx_agrees(model, pl.from_pandas(frame))
    assert [value.name for value in graph.graph.input] == list("abcd")
    with pytest.raises(NotFittedError):
        to_onnx(clone(estimator), X)


@given(seeds, dtypes, st.integers(1, 3), st.integers(1, 9), st.sampled_from([1e-3, 1, 1e4]))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_causal_models(seed, dtype, n_classes, p, unit):
    X = (unit * make_latent_class_lingam((70, 70), p, random_state=seed).data).astype(dtype)
    model = (
        LiNGAM() if n_classes == 1 else LatentClassLiNGAM(n_classes, n_init=1, random_state=seed)
    )
    assert_onnx_agrees(model.fit(X), np.vstack([X, X * dtype(1e12)]))


@given(
    seeds,
    dtypes,
    st.sampled_from(["learned", "euclidean"]),
    st.sampled_from([2, 8, None]),
    st.integers(1, 5),
    st.sampled_from([1, 30, 300]),
)
def test_song_on_a_grid_where_distances_and_votes_tie(seed, dtype, metric, max_children, d, n):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(4, size=(n, d)).astype(dtype), rng.integers(3, size=n)
    model = SONGClassifier(4, metric=metric, max_children=max_children, random_state=seed).fit(X, y)
    model.partial_fit(X[::2] + 1, y[::2] + 1)
    assert_onnx_agrees(
        model, np.vstack([rng.integers(-2, 10, size=(300, d)) / 2, X, 1e20 * X]).astype(dtype)
    )


@given(seeds, dtypes, methods, st.integers(1, 3), st.sampled_from([int, str, float]), st.booleans())
def test_networks_with_edges_gaps_and_strangers(seed, dtype, method, n_targets, id_type, updated):
    rng, (X, y) = np.random.default_rng(seed), printer_frames([30] * 8 + [2], seed)
    price = rng.integers(8, size=len(X)) + (y.duplex == "duplex") * (X.user % 3)
    X = X.assign(
        user=X.user.astype(id_type),
        price=price.astype(dtype),
        code=(price / 10).astype(dtype),
        flag=price > 3,
    )
    X.loc[::9, ["docExt", "price"]] = None
    y = (
        y.assign(duplex=y.duplex == "duplex", modelName=y.modelName.str[2].astype(int))
        .iloc[:, ::-1]
        .iloc[:, :n_targets]
    )
    edges = [("price", 6), ("code", 6), ("flag", 6), (7, 6)][: 3 + (n_targets > 1)]
    model = CollaborativeBNClassifier(
        user_column="user",
        method=method,
        categorical_features=["code"],
        required_edges=edges,
        random_state=seed,
    ).fit(X, y)
    if updated:
        model.partial_fit(X[:3].assign(user=id_type(77), docExt="md"), y[:3])
    strange = X.assign(
        user=id_type(77),
        docExt="md",
        docPages=None,
        price=X.price + dtype(0.5),
        code=X.code + dtype(0.3),
    )
    assert_onnx_agrees(
        model,
        pd.concat([X, strange, strange.assign(user=id_type(78))]),
        to_onnx(model, X, check=False),
    )


@pytest.mark.parametrize("method", ["hierarchical", "per_user"])
def test_text_tables_on_other_runtimes_and_exporters(method):
    X, y = printer_frames()
    model = CollaborativeBNClassifier(user_column="user", method=method, random_state=0).fit(X, y)
    graph = assert_onnx_agrees(model, X[::40], reference=True)
    assert [
        value.dtype for value in make_inputs(graph, X[["docExt", "user", "docPages"]]).values()
    ] == [np.int64, object, object]
    assert_onnx_agrees(model, X, skl2onnx.to_onnx(model, X[:1]))
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert json.loads(metadata["target_names"]) == list(y)
    assert json.loads(metadata["classes"])[1] == ["duplex", "simplex"]
    assert metadata["sklearn_bcs_version"] == __version__


def test_awkward_column_names_and_nullable_columns():
    X, y = numeric_frame()
    names = ["label", "größe 大", "_0", "label_"]
    X = X.set_axis(names, axis=1).round().astype("Int64")
    graph = assert_onnx_agrees(SONGClassifier(random_state=0).fit(X, y > 0), X)
    assert json.loads(graph.metadata_props[0].value) == names
    X = X.abs().set_axis(range(4), axis=1)
    X.iloc[::5] = pd.NA
    assert_onnx_agrees(CollaborativeBNClassifier(user_column=0, random_state=0).fit(X, y), X)


def test_ids_in_an_array_are_kept_or_refused():
    X = np.array([[2**24 + k, 1] for k in (0, 1)] * 20)
    model = CollaborativeBNClassifier(user_column=0).fit(X, X[:, 0] % 2)
    for sample in (X, X.astype(float), X.tolist(), X.astype(object)):
        assert_onnx_agrees(model, sample)
    with pytest.raises(ValueError, match="would round"):
        to_onnx(model, X.astype(np.float32), check=False)


def test_an_oversized_model_is_refused(monkeypatch):
    monkeypatch.setattr(_graph, "MAX_BYTES", 1000)
    X, y = numeric_frame()
    with pytest.raises(ValueError, match="bytes for an ONNX file"):
        to_onnx(SONGClassifier().fit(X, y), X)


def test_a_large_grove_is_exported_in_groups_of_trees(monkeypatch):
    monkeypatch.setattr(_song_trees, "_GROUP_BYTES", 1)
    X, y = numeric_frame()
    graph = assert_onnx_agrees(SONGClassifier(3, random_state=0).fit(X, y), X)
    assert str(graph).count("ArgMin") >= 3


def test_song_on_values_of_every_magnitude():
    X = np.c_[1.5 ** np.arange(600.0)]
    assert_onnx_agrees(SONGClassifier(3, random_state=0).fit(X, np.arange(600) % 2), X)


def test_the_sample_does_not_decide_what_the_graph_can_take():
    X, y = printer_frames()
    X = X.assign(n=pd.array((y.duplex == "duplex") * 5, "Int64"), user=X.user.astype("Int64"))
    model = CollaborativeBNClassifier(user_column="user", random_state=0).fit(X, y)
    gaps = X[:1].assign(docExt=np.nan, n=pd.array([None], "Int64"), user=None)
    graph = assert_onnx_agrees(model, X, to_onnx(model, gaps))
    assert len(run(graph, X[:0])["label_0"]) == 0
    whole = X[["user", "n"]].to_numpy(int)
    model = CollaborativeBNClassifier(user_column=0).fit(whole, y.duplex)
    assert_onnx_agrees(model, np.array([[1, np.nan], [2, 2.6]]), to_onnx(model, whole))
