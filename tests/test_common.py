"""scikit-learn's contract, for every estimator and method."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpydoc.docscrape import NumpyDocString
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

from sklearn_bcs import dask, datasets, lingam, onnx, plotting
from sklearn_bcs.bayesnet import neg_joint_log_loss
from support import VARIANTS, answer, numeric_frame

each_variant = pytest.mark.parametrize("estimator", VARIANTS, ids=repr)
X, y = numeric_frame()


@checks.parametrize_with_checks(VARIANTS)
@pytest.mark.filterwarnings("ignore:Column .* is an exact linear function")
def test_estimator_checks(estimator, check):
    check(estimator)


@each_variant
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_checks_that_check_estimator_leaves_out(estimator):
    extra = [checks.check_dataframe_column_names_consistency, checks.check_param_validation]
    if hasattr(estimator, "transform"):
        extra += [
            checks.check_get_feature_names_out_error,
            checks.check_transformer_get_feature_names_out,
            checks.check_transformer_get_feature_names_out_pandas,
            checks.check_set_output_transform,
            checks.check_set_output_transform_pandas,
            checks.check_global_output_transform_pandas,
            checks.check_set_output_transform_polars,
            checks.check_global_set_output_transform_polars,
        ]
    for check in extra:
        check(type(estimator).__name__, clone(estimator))


@each_variant
def test_search_over_a_pipeline(estimator):
    name = next(p for p in ("penalty", "max_nodes", "n_bins") if hasattr(estimator, p))
    pipeline = make_pipeline(StandardScaler(), estimator)
    search = GridSearchCV(
        pipeline, {f"{pipeline.steps[-1][0]}__{name}": [4, 30]}, cv=2, error_score="raise"
    )
    search.fit(X, y if is_classifier(estimator) else None)
    assert search.best_score_ > (0.85 if is_classifier(estimator) else -6)
    assert np.isfinite(cross_validate(estimator, X, y, cv=2)["test_score"]).all()


def _read_only(array, _):
    array = array.copy()
    array.flags.writeable = False
    return array


def _memory_mapped(array, folder):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


@each_variant
def test_containers_and_layouts_give_one_result(estimator, tmp_path):
    array = np.ascontiguousarray(X)
    expected = answer(clone(estimator).fit(array, y), array)
    wide = np.repeat(np.repeat(array, 2, axis=0), 2, axis=1)
    forms = [
        X,
        pl.from_pandas(X),
        pa.table(X),
        array.tolist(),
        np.asfortranarray(array),
        wide[::2, ::2],
    ]
    for form in [
        *forms,
        _read_only(array, None),
        _memory_mapped(array, tmp_path),
        X.astype("Float64"),
    ]:
        np.testing.assert_allclose(answer(clone(estimator).fit(form, y), form), expected, atol=1e-9)


@each_variant
def test_fitting_leaves_the_data_alone(estimator):
    array = np.asfortranarray(X).copy(order="F")
    answer(clone(estimator).fit(array, y), array)
    np.testing.assert_array_equal(array, X)


@each_variant
def test_reordered_columns_are_refused(estimator):
    for table in (X, X.set_axis([7, 5, 3, 1], axis=1)):
        model = clone(estimator).fit(table, y)
        with pytest.raises(ValueError, match="same order"):
            answer(model, table.iloc[:, [1, 0, 2, 3]])


@each_variant
def test_the_classifiers_take_sparse_matrices(estimator):
    matrix = sparse.csr_array(X)
    if not is_classifier(estimator):
        with pytest.raises(TypeError, match="Sparse data was passed"):
            clone(estimator).fit(matrix, y)
        return
    expected = answer(clone(estimator).fit(X, y), X)
    np.testing.assert_allclose(answer(clone(estimator).fit(matrix, y), matrix), expected, atol=1e-6)


@each_variant
def test_every_spelling_of_a_missing_value_gives_one_result(estimator):
    is_missing = np.random.default_rng(0).random(X.shape) < 0.05
    expected = answer(clone(estimator).fit(X.mask(is_missing), y), X.mask(is_missing))
    forms = [X.astype(object).mask(is_missing, cell) for cell in (None, "", pd.NA)]
    for form in [*forms, pa.table(X.mask(is_missing)), X.mask(is_missing).astype("Sparse[float]")]:
        np.testing.assert_allclose(answer(clone(estimator).fit(form, y), form), expected, atol=1e-9)


@each_variant
@pytest.mark.parametrize(
    ("column", "error", "cause"),
    [
        (np.inf, ValueError, "infinity"),
        ([{}] * len(X), TypeError, "number"),
    ],
)
def test_bad_input_names_the_column_and_keeps_the_model(estimator, column, error, cause):
    model = clone(estimator).fit(X, y)
    fresh = clone(estimator)
    before = pickle.dumps(model)
    for victim in (model, fresh):
        with pytest.raises(error, match=cause) as caught:
            victim.fit(X.assign(extra=column), y)
        assert "'extra'" in str(caught.value)
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        answer(fresh, X)


class Recorder(FitCallback):
    def __init__(self):
        self.ended = []

    def setup(self, estimator, context):
        self.ended.clear()

    def teardown(self, estimator, context):
        self.ended.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.ended.append(context.task_name)


@each_variant
def test_progress_is_reported(estimator):
    recorder = Recorder()
    clone(estimator).set_params(n_jobs=2).set_callbacks(recorder, ProgressBar()).fit(X, y)
    assert len(recorder.ended) > 2
    assert recorder.ended[-2:] == ["fit", "teardown"]


@each_variant
def test_a_monitor_gets_the_score_of_the_finished_model(estimator):
    monitor = ScoringMonitor(scoring_train={"score": lambda model, X, y: model.score(X, y)})
    model = clone(estimator).set_callbacks(monitor).fit(X, y=y)
    logs = monitor.get_logs()
    (row, *_) = logs.train_scores
    assert row["score"] == model.score(X, y)


def _documented():
    for estimator in {type(variant) for variant in VARIANTS}:
        yield estimator
        for name, member in inspect.getmembers(estimator, inspect.isfunction):
            if name[0] != "_" and inspect.unwrap(member).__module__.startswith("sklearn_bcs"):
                yield member
    for module in (dask, datasets, onnx, plotting):
        yield from (getattr(module, name) for name in module.__all__)
    yield from (lingam.bootstrap_graph, lingam.check_assumptions, neg_joint_log_loss)
    yield from (lingam.estimate_effect, lingam.find_root_causes)


def test_docstrings_match_signatures():
    for member in _documented():
        documented = [p.name for p in NumpyDocString(inspect.getdoc(member))["Parameters"]]
        assert documented == [p for p in inspect.signature(member).parameters if p != "self"], (
            member
        )
