"""What every estimator's export has in common: inputs, outputs, metadata, users and top_k."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skl2onnx
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from sklearn_bcs import (
    CollaborativeBNClassifier,
    LiNGAM,
    SONGClassifier,
    __version__,
)
from sklearn_bcs.onnx import _graph, _runtime, make_inputs, to_onnx
from support import VARIANTS, assert_onnx_agrees, numeric_frame, printer_frames, run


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


def test_large_constants_are_checked_from_files_and_exported_in_the_model(monkeypatch):
    monkeypatch.setattr(_runtime, "_LARGE_BYTES", 500)
    X, y = numeric_frame()
    model = SONGClassifier(2, random_state=0).fit(X, y)
    assert_onnx_agrees(model, X, to_onnx(model, X))


def test_an_oversized_model_is_refused(monkeypatch):
    monkeypatch.setattr(_graph, "MAX_BYTES", 1000)
    X, y = numeric_frame()
    with pytest.raises(ValueError, match="bytes for an ONNX file"):
        to_onnx(SONGClassifier().fit(X, y), X)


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


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table])
def test_columns_go_by_name_in_every_kind_of_frame(form):
    X, y = numeric_frame()
    graph = to_onnx(SONGClassifier(2, random_state=0).fit(X, y), form(X))
    inputs = make_inputs(graph, form(X[list("dcba")].assign(note="extra")))
    assert {name: values.ravel().tolist() for name, values in inputs.items()} == X.to_dict("list")
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        make_inputs(graph, form(X[list("abd")]))


def test_integer_labels_are_names_too():
    X, y = numeric_frame()
    X.columns = [3, 1, 0, 2]
    graph = to_onnx(SONGClassifier(2, random_state=0).fit(X, y), X)
    assert make_inputs(graph, X[[0, 1, 2, 3]])["x0"].ravel().tolist() == X[3].tolist()


def test_a_sparse_matrix_is_one_dense_input():
    X = sparse.random_array((200, 30), density=0.2, rng=0, format="csr")
    model = SONGClassifier(2, random_state=0).fit(X, X[:, 0].toarray() > 0)
    assert_onnx_agrees(model, X, to_onnx(model, X))


def timed_log():
    """Text ids with leading zeros, and times."""
    X, y = printer_frames()
    when = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(X.index * 997, "s")
    return X.assign(user=X.user.map("{:03}".format) + "@id", when=when), y


@pytest.mark.parametrize("spell", [lambda when: when, lambda when: when.astype(str)])
def test_times_are_seconds_in_the_graph(spell):
    X, y = timed_log()
    given = X.assign(when=spell(X.when))
    model = CollaborativeBNClassifier(user_column="user", time_column="when", random_state=0)
    model = make_pipeline("passthrough", model).fit(given, y.duplex)
    graph = assert_onnx_agrees(model, given, to_onnx(model, given[:5]))
    assert make_inputs(graph, given)["when"][1, 0] == X.when[1].timestamp()


def test_an_id_that_lost_its_zeros_is_refused():
    X, y = printer_frames()
    padded = X.assign(user=X.user.map("{:03}".format))
    graph = to_onnx(CollaborativeBNClassifier(user_column="user").fit(padded, y), padded)
    with pytest.raises(ValueError, match="knows the text '000'"):
        make_inputs(graph, X)


def collaborative(**options):
    return CollaborativeBNClassifier(user_column="user", random_state=0, **options)


def before(step, columns):
    """A step on some columns, then the classifier on a frame of all of them."""
    first = make_column_transformer(
        (step, columns), remainder="passthrough", verbose_feature_names_out=False
    )
    return make_pipeline(first.set_output(transform="pandas"), collaborative())


@pytest.mark.parametrize(
    "model",
    [
        collaborative(),
        collaborative(time_column="when"),
        before(OrdinalEncoder(), ["docExt"]),
        CalibratedClassifierCV(collaborative(), cv=2),
    ],
    ids=["plain", "history", "pipeline", "calibrated"],
)
def test_one_users_file_has_their_answers_and_nobody_else(model):
    X, y = timed_log()
    model = clone(model).fit(X, y.duplex)
    graph = to_onnx(model, X, users=["003@id"])
    assert_onnx_agrees(model, X[X.user == "003@id"], graph)
    content = graph.SerializeToString()
    assert [user for user in X.user.unique() if user.encode() in content] == ["003@id"]
    unknown = model.predict_proba(X.assign(user="nobody"))
    np.testing.assert_allclose(run(graph, X.assign(user="004@id"))["probabilities"], unknown, 1e-5)
    with pytest.raises(ValueError, match="Unknown user 'nobody'"):
        to_onnx(model, X, users=["nobody"])


def test_a_user_whom_one_member_never_met():
    X, y = timed_log()
    X.loc[0, "user"] = "once"
    model = CalibratedClassifierCV(collaborative(time_column="when"), cv=2).fit(X, y.duplex)
    assert_onnx_agrees(model, X.assign(user="once"), to_onnx(model, X, users="once"))


def test_users_is_refused_where_another_step_holds_the_ids():
    X, y = timed_log()
    with pytest.raises(ValueError, match="would hold every user's id"):
        to_onnx(before(OrdinalEncoder(), ["user"]).fit(X, y.duplex), X, users=[3])
    numbers = X.assign(n=X.index % 5.0)
    with pytest.raises(ValueError, match="'knnimputer' would hold other users' ids or rows"):
        to_onnx(before(KNNImputer(), ["n"]).fit(numbers, y.duplex), numbers, users=["003@id"])
    X, y = numeric_frame()
    with pytest.raises(ValueError, match="needs a CollaborativeBNClassifier"):
        to_onnx(SONGClassifier(2).fit(X, y), X, users=[3])


@pytest.mark.parametrize("k", [1, 3, 1000])
@pytest.mark.parametrize("targets", ["modelName", ["duplex", "modelName"]], ids=str)
def test_top_k_is_predict_top_k(targets, k):
    X, y = printer_frames()
    model = collaborative().fit(X, y[targets])
    graph = to_onnx(model, X, top_k=k)
    assert len(run(graph, X[:0])["top_probabilities"]) == 0
    *labels, probabilities = run(graph, X).values()
    expected_labels, expected = model.predict_top_k(X, k)
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)
    found = np.stack(labels, axis=-1).reshape(expected_labels.shape)
    is_clear = (np.abs(expected[..., None] - expected[:, None]) < 1e-9).sum(axis=2) == 1
    assert found[is_clear].tolist() == expected_labels[is_clear].tolist()


@pytest.mark.parametrize(
    ("model", "k", "message"),
    [(LiNGAM(), 2, "needs a classifier"), (SONGClassifier(2), 0, "whole number from 1")],
)
def test_top_k_is_refused_without_classes_to_rank(model, k, message):
    X, y = numeric_frame()
    with pytest.raises(ValueError, match=message):
        to_onnx(model.fit(X, y), X, top_k=k)
