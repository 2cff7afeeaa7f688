"""Fitting and predicting on Dask collections, with a small sample so that small data is split."""

import os
import pickle
import signal
import sys
from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask import config, delayed
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from sklearn_bcs import (
    CollaborativeBNClassifier,
    LatentClassLiNGAM,
    LiNGAM,
    SONGClassifier,
    dask,
)
from sklearn_bcs.dask import _fit, _job
from sklearn_bcs.datasets import make_lingam
from support import answer, assert_onnx_agrees, numeric_frame, printer_frames

USERS = CollaborativeBNClassifier(user_column="user", random_state=0)
GROVE = SONGClassifier(6, random_state=0)
LOGS, CHOICES = printer_frames([20] * 400)


@pytest.fixture(autouse=True, scope="module")
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_job, "_SAMPLE_ROWS", 3000)
        patch.setattr(_job, "_TASK_ROWS", 2000)
        yield


def split(data, cuts=(0, 700, 700, 3000, 5500)):
    """A Dask frame cut at these rows. Equal cuts make empty partitions."""
    bounds = [0, *cuts, len(data)]
    parts = [delayed(data.iloc[start:stop]) for start, stop in pairwise(bounds)]
    with config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, meta=data.iloc[:0])


def fit(estimator, X, y=None):
    return dask.fit(estimator, split(X), None if y is None else split(y), progress=False)


@settings(max_examples=10)
@given(
    st.lists(st.integers(0, 400), min_size=1, max_size=60),
    st.lists(st.integers(0, 12_000), max_size=6).map(sorted),
)
def test_the_sample_has_whole_users_and_every_class_however_rows_are_cut(sizes, cuts):
    users = np.random.default_rng(0).permutation(np.repeat(range(len(sizes) + 1), [1, *sizes]))
    X = pd.DataFrame({"user": users, "row": range(len(users))})
    y = pd.Series(users % 7)
    options = {"user_column": "user"}
    job = _job.start_job(USERS, split(X, cuts), {"y": split(y, cuts)}, False, **options)
    sample = job.sample()
    assert job.survey.n_rows == len(X)
    assert set(sample.y) == set(y)
    assert (sample.X.user % 7 == sample.y).all()
    drawn = sample.X[sample.X.row.isin(job.survey.sample.x1)]
    assert len(sample.X) == min(len(X), 3000)
    latest = X.groupby("user").tail(150).row
    assert len(latest) < 3000 or drawn.row.isin(latest).all()
    uncut = _job.start_job(USERS, split(X, ()), {"y": split(y, ())}, False, **options)
    assert set(job.survey.sample.x1) & set(latest) == set(uncut.survey.sample.x1) & set(latest)


def test_a_few_large_users_fill_the_sample_from_all_seasons():
    X = pd.DataFrame({"user": np.arange(12_000) % 3, "season": np.arange(12_000) // 3000})
    job = _job.start_job(USERS, split(X), {"y": split(X.user)}, False, user_column="user")
    assert np.bincount(job.sample().X.season).min() > 300


def test_arrays_from_separate_shuffles_are_refused():
    X, y = numeric_frame()
    frame = dd.from_pandas(X.assign(y=y), npartitions=3).shuffle("a")
    for labels in (frame.y, frame.y.to_dask_array()):
        with pytest.raises(ValueError, match="separate shuffles"):
            dask.fit(GROVE, frame[["a", "b"]].to_dask_array(), labels)
    both = frame.to_dask_array()
    assert dask.fit(GROVE, both[:, :-1], both[:, -1]).score(X.to_numpy(), y) > 0.8


def test_columns_persisted_apart_need_an_index_that_names_the_rows():
    X, y = numeric_frame()
    frame = dd.from_pandas(X.assign(y=y, key=np.arange(len(y)) % 7), npartitions=3)
    merged = frame.merge(dd.from_pandas(pd.DataFrame({"key": range(7)}), 2), broadcast=False)
    for rows in (merged, frame.set_index("key")):
        with pytest.raises(ValueError, match="persisted apart"):
            dask.fit(GROVE, rows[list(X)].persist(), rows.y.persist())
        whole = rows.persist()
        assert dask.fit(GROVE, whole[list(X)], whole.y).score(X, y) > 0.8
    assert dask.fit(GROVE, frame[list(X)].persist(), frame.y.persist()).score(X, y) > 0.8


def test_arrays_of_a_frame_that_were_persisted_apart_are_refused():
    X, y = numeric_frame()
    frame = dd.from_pandas(X.assign(y=y), npartitions=3).shuffle("a")
    features = frame[list(X)]
    for rows, labels in [
        (features.values.persist(), frame.y.values.persist()),
        (features.to_dask_array(lengths=True).persist() / 2, frame.y.values.persist()),
        (features.persist().values, frame.y.persist().values),
    ]:
        with pytest.raises(ValueError, match="persisted apart"):
            dask.fit(GROVE, rows, labels)
    whole = frame.persist()
    for rows, labels in [
        (whole[list(X)].values, whole.y.values),
        (da.from_array(X.to_numpy(), 99).persist(), da.from_array(y, 70).persist()),
    ]:
        assert dask.fit(GROVE, rows, labels).score(X.to_numpy(), y) > 0.8


def test_arrays_of_one_file_may_have_different_blocks(tmp_path):
    X, y = numeric_frame()
    dd.from_pandas(X.assign(y=y), 6).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    model = dask.fit(GROVE, frame[["a", "b", "c"]].values, frame.y.values)
    rows = X[["a", "b", "c"]].to_numpy()
    np.testing.assert_array_equal(answer(model, rows), answer(clone(GROVE).fit(rows, y), rows))


def test_numbers_among_objects_stay_numbers():
    cells = np.array([[k, "abc"[k % 3]] for k in range(400)], dtype=object)
    y = np.arange(400) > 200
    model = dask.fit(GROVE, da.from_array(cells[::2], 50), da.from_array(y[::2], 50))
    assert model.score(cells[1::2], y[1::2]) > 0.97


@pytest.mark.parametrize(
    "spell",
    [
        lambda rows: (rows / 8).astype(pd.ArrowDtype(pa.decimal128(12, 3))),
        lambda rows: (rows / 8).astype(str),
        lambda rows: "row " + rows.astype(str),
        lambda rows: pd.to_datetime(rows, unit="h").astype(str),
    ],
    ids=["decimals", "numbers as text", "ids", "times as text"],
)
def test_a_column_that_differs_in_every_row_leaves_the_sample_uniform(spell):
    rows = pd.Series(range(12_000))
    X = pd.DataFrame({"row": rows, "cell": spell(rows)})
    sample = _job.start_job(GROVE, split(X), {}, False).sample()
    assert (sample.weights == 1).all()


def test_rare_categories_of_many_columns_share_the_sample():
    X = pd.DataFrame(np.random.default_rng(0).zipf(1.2, (20_000, 12))).astype(str)
    X[12] = np.where(X.index == 19_999, "rare", "usual")
    sample = _job.start_job(GROVE, split(X), {}, False).sample()
    assert len(sample.X) <= 3000
    assert "rare" in set(sample.X[12])


CELLS = {
    "float64": st.floats(-100, 100) | st.just(np.nan),
    "Int64": st.integers(-5, 5) | st.none(),
    "string": st.sampled_from(["a", "b", "c", None]),
    "category": st.sampled_from([2**60, 2**60 + 1, 7]),
    "datetime64[us]": st.datetimes(pd.Timestamp("2020"), pd.Timestamp("2021")),
}


@st.composite
def partitioned_tables(draw):
    n_rows = draw(st.integers(4, 40))
    dtypes = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=3))
    columns = [draw(st.lists(CELLS[dtype], min_size=n_rows, max_size=n_rows)) for dtype in dtypes]
    X = pd.DataFrame({f"c{j}": pd.array(columns[j], dtype) for j, dtype in enumerate(dtypes)})
    y = pd.Series(draw(st.lists(st.sampled_from("pqr"), min_size=n_rows, max_size=n_rows)))
    return X, y, sorted(draw(st.lists(st.integers(0, n_rows), max_size=4)))


@given(partitioned_tables(), st.sampled_from([GROVE, clone(USERS).set_params(user_column=None)]))
def test_any_partitioning_of_a_small_table_gives_the_ordinary_fit(table, estimator):
    X, y, cuts = table
    model = dask.fit(estimator, split(X, cuts), split(y, cuts))
    found = dask.predict(model, split(X, cuts), "predict_proba").compute()
    np.testing.assert_allclose(found, clone(estimator).fit(X, y).predict_proba(X), atol=1e-6)


@settings(max_examples=8)
@given(
    st.lists(st.floats(0.4, 2), min_size=1, max_size=3),
    st.lists(st.integers(0, 9000), max_size=6).map(sorted),
)
def test_any_partitioning_of_a_large_table_gives_the_weights_of_one_fit(weights, cuts):
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (9000, len(weights) + 1)))
    for cause, weight in enumerate(weights):
        X[cause + 1] += weight * X[cause]
    found = dask.fit(LiNGAM(random_state=0), split(X, cuts)).adjacency_matrix_
    np.testing.assert_allclose(found, LiNGAM(random_state=0).fit(X).adjacency_matrix_, atol=0.005)


def test_small_data_gets_an_ordinary_fit():
    X, y = numeric_frame()
    y = pd.Series(y)
    for estimator in (GROVE, LiNGAM(), CollaborativeBNClassifier(random_state=0)):
        model = fit(estimator, X, y)
        np.testing.assert_array_equal(answer(model, X), answer(clone(estimator).fit(X, y), X))
        assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize("method", ["hierarchical", "per_user"])
def test_users_are_fitted_about_as_well_as_in_one_process(method):
    estimator = clone(USERS).set_params(method=method)
    is_test = LOGS.groupby("user").cumcount() >= 16
    X = LOGS[~is_test].sample(frac=1, random_state=0)
    y = CHOICES.modelName[X.index]
    models = [fit(estimator, X, y), clone(estimator).fit(X, y)]
    found, expected = (
        log_loss(CHOICES.modelName[is_test], model.predict_proba(LOGS[is_test])) for model in models
    )
    assert found < 1.03 * expected
    assert sorted(models[0].users_) == list(range(400))


def test_sorted_partitions_give_the_grove_of_one_fit():
    X, y = numeric_frame(n=4000)
    order = np.argsort(y)
    X = X.iloc[order]
    y = pd.Series(y[order], X.index)
    expected = clone(GROVE).fit(X, y).predict_proba(X[::20])
    np.testing.assert_allclose(fit(GROVE, X, y).predict_proba(X[::20]), expected, atol=1e-6)


@pytest.mark.parametrize("n_rows", [2000, 4000])
def test_groups_stay_with_their_rows(n_rows):
    X, y = numeric_frame(n=n_rows)
    groups = X.a.round(1).astype(str)
    found = dask.fit(GROVE, split(X), split(pd.Series(y)), groups=split(groups)).predict_proba(X)
    expected = clone(GROVE).fit(X, y, groups=groups).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert not np.allclose(found, clone(GROVE).fit(X, y).predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="takes no groups"):
        dask.fit(LiNGAM(), split(X), groups=split(groups))


@pytest.mark.parametrize("estimator", [USERS, GROVE], ids=repr)
def test_the_result_is_an_ordinary_model_that_knows_what_one_partition_had(estimator):
    X = LOGS.assign(docExt=LOGS.docExt.mask(LOGS.user == 399, "rare"), late=np.nan)
    X.loc[7999, "late"] = 1.0
    y = CHOICES.duplex.mask(X.user == 399, "booklet")
    model = pickle.loads(pickle.dumps(fit(estimator, X, y)))
    assert model.predict(X[-20:]).tolist() == ["booklet"] * 20
    assert_onnx_agrees(model, X[::80])
    assert "poster" in model.partial_fit(X[:5], ["poster"] * 5).classes_


def test_lingam_takes_its_weights_from_all_rows():
    X, adjacency = make_lingam(60_000, 5, random_state=1)
    model = dask.fit(LiNGAM(random_state=0), da.from_array(X, (7000, 2)), progress=False)
    centred = X - X.mean(axis=0)
    for effect, row in enumerate(adjacency):
        oracle = np.linalg.lstsq(centred[:, row != 0], centred[:, effect])[0]
        np.testing.assert_allclose(model.adjacency_matrix_[effect, row != 0], oracle, atol=1e-3)


def test_lags_are_found_from_runs_of_rows(monkeypatch):
    monkeypatch.setattr(_fit, "_RUN_LENGTH", 500)
    a, noise = np.random.default_rng(0).laplace(size=(2, 9000))
    X = pd.DataFrame({"a": a, "b": 0.6 * np.roll(a, 1) + noise})
    (edge,) = fit(LiNGAM(lags=1, random_state=0), X).lagged_edges_.tolist()
    assert edge == ("a", "b", 1, pytest.approx(0.6, abs=0.03))


def test_a_shared_trend_stays_out_of_the_weights():
    a, noise = np.random.default_rng(0).laplace(size=(2, 9000)) + np.arange(9000) / 500
    X = pd.DataFrame({"a": a, "b": 0.6 * a + noise})
    (edge,) = fit(LiNGAM(lags=1, random_state=0), X).edges_.tolist()
    assert edge[:3] == ("a", "b", pytest.approx(0.6, abs=0.03))


@pytest.mark.parametrize(("n_series", "n_days"), [(3000, 8), (600, 40), (8, 3000)])
def test_a_panel_may_be_partitioned_by_date(n_series, n_days):
    rng = np.random.default_rng(0)
    a, noise = rng.laplace(size=(2, n_days, n_series))
    b = 0.6 * np.roll(a, 1, axis=0) + noise
    means = rng.normal(scale=3 if n_days > 20 else 0, size=n_series)
    ids = np.tile(range(n_series), n_days)
    X = pd.DataFrame({"id": ids, "a": (a + means).ravel(), "b": (b + means).ravel()})
    estimator = LiNGAM(lags=1, series_column="id", random_state=0)
    model = dask.fit(estimator, dd.from_pandas(X, npartitions=8), progress=False)
    edges = [edge for edge in model.lagged_edges_.tolist() if abs(edge[3]) > 0.1]
    assert edges == [("a", "b", 1, pytest.approx(0.6, abs=0.05))]
    assert not len(model.edges_)


def test_categories_that_differ_between_partitions_stay_exact_categories():
    codes = 2**60 + np.arange(8000) // 100
    X = pd.DataFrame({"code": pd.array(codes, dtype="Int64")})
    X.loc[5, "code"] = None
    y = pd.Series(codes % 2)
    model = dask.fit(GROVE, split(X).astype("category"), split(y), progress=False)
    assert model.score(X, y) > 0.99


def test_latent_classes_come_from_a_uniform_sample():
    X, y = numeric_frame(n=4000)
    model = fit(LatentClassLiNGAM(2, random_state=0), X.iloc[np.argsort(y)])
    np.testing.assert_allclose(model.weights_, 0.5, atol=0.04)


def test_mistakes_are_named(monkeypatch):
    X = split(LOGS)
    y = split(CHOICES.duplex)
    monkeypatch.setattr(_fit, "MOST_USER_CELLS", 3000)
    cases = [
        (USERS, LOGS, y, "must be a Dask data frame or array"),
        (USERS, X, None, "requires y"),
        (USERS, X, y.repartition(npartitions=2), "X has 6 partitions and y has 2"),
        (USERS, X, split(CHOICES.duplex, (1, 2, 3, 4, 5)), "inconsistent numbers of samples"),
        (USERS, X[X.user < 0], y[X.user < 0], "X is empty"),
        (USERS, X.assign(user=X.user.mask(X.user > 99, 7)), y, "rows of the user 7: 6,020"),
        (SONGClassifier(max_nodes=None), X, y, "Set max_nodes"),
        (make_pipeline(GROVE), X, y, "not a Pipeline"),
    ]
    for estimator, features, labels, message in cases:
        with pytest.raises((TypeError, ValueError), match=message):
            dask.fit(estimator, features, labels, progress=False)
    with pytest.raises(TypeError, match=r"sklearn_bcs\.dask\.fit"):
        clone(USERS).fit(X, y)


def test_progress_goes_to_a_terminal_only(capsys, monkeypatch):
    dask.fit(GROVE, split(LOGS), split(CHOICES.duplex))
    assert not capsys.readouterr().out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    dask.fit(GROVE, split(LOGS), split(CHOICES.duplex))
    assert capsys.readouterr().out.count("100% Completed") >= 2


def test_predictions_are_lazy_and_equal_the_models_own():
    X, y = numeric_frame()
    cases = [
        (make_pipeline(StandardScaler(), GROVE), ["predict", "predict_proba"]),
        (LiNGAM(), ["transform", "score_samples"]),
        (LatentClassLiNGAM(2, random_state=0), ["predict", "predict_proba"]),
    ]
    for estimator, methods in cases:
        for table, lazy in ((X, split(X, (0, 99))), (X.to_numpy(), da.from_array(X.values, 70))):
            model = clone(estimator).fit(table, np.array(["no", "yes"])[y])
            for method in methods:
                found = np.asarray(dask.predict(model, lazy, method).compute())
                expected = getattr(model, method)(table)
                if method == "predict":
                    assert found.tolist() == expected.tolist()
                else:
                    np.testing.assert_allclose(found, expected)
    unreadable = split(X).map_partitions(lambda rows: 1 / 0, meta=X[:0])
    assert dask.predict(LiNGAM().fit(X), unreadable, "transform").columns.tolist() == list("abcd")


def test_predictions_stay_beside_their_rows_when_index_labels_repeat():
    X = LOGS.set_axis(np.arange(len(LOGS)) % 1000)
    model = clone(USERS).fit(LOGS[:500], CHOICES.duplex[:500])
    lazy = split(X)
    scored = lazy.assign(guess=dask.predict(model, lazy[list(X)])).compute()
    assert scored.guess.tolist() == model.predict(X).tolist()


def test_several_targets_stand_side_by_side():
    model = clone(USERS).fit(LOGS[:500], CHOICES[:500])
    labels = dask.predict(model, split(LOGS)).compute()
    assert labels.columns.tolist() == CHOICES.columns.tolist()
    assert labels.to_numpy().tolist() == model.predict(LOGS).tolist()
    probabilities = dask.predict(model, split(LOGS), "predict_proba").compute()
    np.testing.assert_allclose(probabilities["duplex=simplex"], model.predict_proba(LOGS)[1][:, 1])


def test_a_cluster_gives_the_same_model_even_when_it_loses_a_worker(tmp_path):
    def kill_one_worker(rows, marker, partition_info):
        """End the process that reads partition 4 in the second pass. Local, so sent by value."""
        if partition_info["number"] == 4:
            with marker.open("a") as file:
                file.write("x")
            if marker.read_text() == "xx":
                os.kill(os.getpid(), signal.SIGKILL)
        return rows

    y = CHOICES.modelName
    expected = [fit(estimator, LOGS, y) for estimator in (USERS, GROVE)]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        for number, model in enumerate(expected):
            marker = tmp_path / str(number)
            X = split(LOGS).map_partitions(kill_one_worker, marker, meta=LOGS[:0])
            found = dask.fit(model, X, split(y))
            assert len(marker.read_text()) > 2
            np.testing.assert_array_equal(found.predict_proba(LOGS), model.predict_proba(LOGS))
        shops = split(LOGS.assign(shop=LOGS.index // 30), range(2000, 8000, 2000))
        by_shop = dask.fit(USERS, shops.astype({"shop": "category"}), shops.user % 2)
        assert len(by_shop.users_) == 400
        lazy = dask.predict(model, split(LOGS))
        assert lazy.compute().tolist() == model.predict(LOGS).tolist()
    graph = dict(lazy.optimize().dask)
    assert sum(b"_format_version" in pickle.dumps(task) for task in graph.values()) == 1


def panel(n_series, n_days):
    """Series in which `a` drives `b` two days later, by date."""
    a, noise = np.random.default_rng(0).laplace(size=(2, n_days, n_series))
    days = pd.date_range("2000", periods=n_days).repeat(n_series)
    columns = {"a": a, "b": 0.9 * np.roll(a, 2, axis=0) + noise, "id": 0 * a + range(n_series)}
    return pd.DataFrame({name: cells.ravel() for name, cells in columns.items()}, days)


@settings(max_examples=10)
@given(
    st.integers(1, 5),
    st.sets(st.integers(0, 199)),
    st.lists(st.integers(0, 200), max_size=8).map(sorted),
    st.sampled_from(["transform", "score_samples"]),
    st.sampled_from(["index", "column", "order"]),
)
def test_partitions_keep_their_past(n_series, holes, cuts, method, times):
    X = panel(n_series, 200)
    X = X if times == "index" else X.reset_index(drop=times == "order")
    model = LiNGAM(lags=2, series_column="id").fit(X)
    X = X[[row not in holes for row in range(len(X))]]
    found = dask.predict(model, split(X, cuts), method).compute()
    np.testing.assert_allclose(found, getattr(model, method)(X), atol=1e-9)
    assert found.index.equals(X.index)


def test_an_array_keeps_its_past_through_a_pipeline():
    X = panel(1, 300)[["a", "b"]].to_numpy()
    model = make_pipeline(StandardScaler(), LiNGAM(lags=2)).fit(X)
    found = dask.predict(model, da.from_array(X, (7, 1)), "transform")
    assert found.shape == X.shape
    np.testing.assert_allclose(found, model.transform(X), atol=1e-9)


def test_a_wrapped_model_keeps_its_past_or_is_refused():
    X = panel(1, 300)[["a", "b"]]
    model = LiNGAM(lags=2).fit(X)
    found = dask.predict(FrozenEstimator(model), split(X, [150]), "transform")
    np.testing.assert_allclose(found.compute(), model.transform(X), atol=1e-9)
    with pytest.raises(ValueError, match="given its past"):
        dask.predict(make_union(model, StandardScaler()).fit(X), split(X, [150]), "transform")


def test_an_array_with_unknown_and_empty_blocks_is_predicted():
    X, y = numeric_frame()
    model = clone(GROVE).fit(X.to_numpy(), y)
    found = dask.predict(model, split(X, (0, 99)).values, "predict_proba").compute()
    np.testing.assert_allclose(found, model.predict_proba(X.to_numpy()))


def test_partitions_that_run_backward_are_refused():
    X = panel(1, 300)[["a", "b"]]
    with pytest.raises(ValueError, match="Sort the frame by time"):
        dask.predict(LiNGAM(lags=2).fit(X), split(X[::-1], [150]), "transform").compute()


def test_an_index_of_times_reaches_the_fit(monkeypatch):
    monkeypatch.setattr(_fit, "_RUN_LENGTH", 500)
    X = panel(1, 12_000)[["a", "b"]].sample(frac=0.7, random_state=0).sort_index()[::-1]
    (edge,) = fit(LiNGAM(lags=2, random_state=0), X).lagged_edges_.tolist()
    assert edge == ("a", "b", 2, pytest.approx(0.9, abs=0.06))
