"""Calibration, thresholds and ensembles around this package's classifiers."""

import numpy as np
import pandas as pd
import pytest
import skl2onnx
from hypothesis import assume, event, given
from hypothesis import strategies as st
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC, LinearSVC

from sklearn_bcs import CollaborativeBNClassifier, LiNGAM, SONGClassifier
from sklearn_bcs.onnx import to_onnx
from support import run

pytestmark = pytest.mark.filterwarnings("ignore")

SONG = SONGClassifier(3, random_state=0)
NETWORK = CollaborativeBNClassifier(user_column="user", random_state=0)
NUMBERS = ["a", "b", "c"]


def raw_table(seed, n_classes, n_rows=150):
    """Numbers, missing values, text and users; and text labels that depend on them."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.laplace(size=(n_rows, 3)), columns=NUMBERS)
    table["colour"] = rng.choice(["red", "blue", "grün"], n_rows)
    table["user"] = rng.integers(6, size=n_rows)
    score = table.a + table.b + (table.colour == "red") + table.user % 2 + rng.normal(size=n_rows)
    table.loc[rng.random(n_rows) < 0.1, "b"] = np.nan
    table.loc[rng.random(n_rows) < 0.1, "colour"] = np.nan
    return table, np.array(["low", "mid", "high"])[pd.qcut(score, n_classes, labels=False)]


def fresh_table(seed):
    table, _ = raw_table(seed, 2, 200)
    table.loc[::5, NUMBERS] *= -30
    table.loc[1::9, ["colour", "user"]] = ["pink", 77]
    table.loc[2, NUMBERS] = 0
    return table


def as_array(table):
    return table[NUMBERS].fillna(0.25).to_numpy()


def assert_same_answers(model, graph, rows):
    assert len(run(graph, rows[:0])["label"]) == 0
    found = run(graph, rows)
    is_clear = np.ones(len(rows), bool)
    if hasattr(model, "predict_proba"):
        expected = model.predict_proba(rows)
        np.testing.assert_allclose(found["probabilities"], expected, atol=1e-5)
        second, best = np.sort(expected, axis=1)[:, -2:].T
        is_clear = (best == second) | (best - second > 1e-9)  # else rounding picks in Python too
    assert found["label"][is_clear].tolist() == model.predict(rows)[is_clear].tolist()


def wrappers(member, other):
    """Every wrapper that works with any number of classes."""
    pair = [("ours", member), ("gone", "drop"), ("other", other)]
    methods = ("sigmoid", "isotonic", "temperature")
    return [
        *(CalibratedClassifierCV(member, method=method, cv=2) for method in methods),
        VotingClassifier(pair, voting="soft", weights=[2, 5, 1]),
        VotingClassifier(pair, weights=[2, 5, 1]),
        StackingClassifier(pair, cv=2),
        OneVsRestClassifier(member),
    ]


def thresholds(member):
    return [
        TunedThresholdClassifierCV(member, scoring="balanced_accuracy", cv=2),
        FixedThresholdClassifier(member, threshold=0.2, pos_label="low"),
    ]


def title(model):
    return " ".join(repr(model).split())[:70]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        *wrappers(SONG, LogisticRegression()),
        *wrappers(LogisticRegression(), GaussianNB())[:3],
        CalibratedClassifierCV(SVC(), cv=2, ensemble=False),
        StackingClassifier([("a", SONG), ("b", LinearSVC())], SONG, cv=2, passthrough=True),
        BaggingClassifier(SONG, 3, max_features=2, bootstrap_features=True, random_state=0),
        BaggingClassifier(LinearSVC(), 3, random_state=0),
        OneVsRestClassifier(LinearSVC()),
        GaussianNB(),
        SGDClassifier("log_loss", random_state=0),
        RFE(SONG, n_features_to_select=2),
    ],
    ids=title,
)
def test_a_wrapper_on_an_array(model, n_classes):
    table, y = raw_table(0, n_classes)
    model = clone(model).fit(as_array(table), y)
    assert_same_answers(model, to_onnx(model, as_array(table)[:5]), as_array(fresh_table(1)))


@pytest.mark.parametrize("model", wrappers(NETWORK, SONG) + thresholds(NETWORK), ids=title)
def test_a_wrapper_on_a_raw_frame(model):
    table, y = raw_table(0, 2)
    model = clone(model).fit(table, y)
    assert_same_answers(model, to_onnx(model, table[:5]), fresh_table(1))


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_a_frozen_model_calibrated_on_other_rows(method):
    frozen = FrozenEstimator(clone(NETWORK).fit(*raw_table(0, 3)))
    table, y = raw_table(2, 3)
    model = CalibratedClassifierCV(frozen, method=method).fit(table, y)
    assert_same_answers(model, to_onnx(model, table), fresh_table(1))


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
@pytest.mark.parametrize("positive", ["low", "mid"])
def test_a_threshold_moves_the_labels(positive, method):
    table, y = raw_table(0, 2)
    X = as_array(table)
    plain = LogisticRegression().fit(X, y)
    model = FixedThresholdClassifier(
        plain, threshold=0.9, pos_label=positive, response_method=method
    )
    assert (model.predict(X) != plain.predict(X)).any()
    assert_same_answers(model, to_onnx(model, X[:5]), X)


@pytest.mark.parametrize("labels", [["low", "mid"], [False, True], [3, 2**60]], ids=str)
def test_top_k_starts_with_the_label_that_a_threshold_gives(labels):
    table, y = raw_table(0, 2)
    y = np.where(y == "low", *labels)
    model = FixedThresholdClassifier(SONG, threshold=0.2).fit(table, y)
    found = run(to_onnx(model, table[:5], top_k=2), table)
    assert found["top_labels"][:, 0].tolist() == model.predict(table).tolist()
    assert (found["top_probabilities"][:, 0] < 0.5).any()
    places = np.searchsorted(model.classes_, found["top_labels"])
    expected = np.take_along_axis(model.predict_proba(table), places, axis=1)
    np.testing.assert_allclose(found["top_probabilities"], expected, atol=1e-5)


def test_a_model_for_each_target():
    table, y = raw_table(0, 3)
    model = MultiOutputClassifier(SONG).fit(table, np.column_stack([y, np.sort(y)]))
    found = run(to_onnx(model, table[:5]), table)
    assert list(found) == ["label_0", "probabilities_0", "label_1", "probabilities_1"]
    assert found["label_1"].tolist() == model.predict(table)[:, 1].tolist()


def test_a_member_that_never_saw_a_class():
    table, y = raw_table(0, 2)
    y[0] = "abs"
    X = as_array(table)
    model = BaggingClassifier(make_pipeline(SONG), 4, max_samples=0.5, random_state=0).fit(X, y)
    assert min(len(member.classes_) for member in model.estimators_) == 2
    assert_same_answers(model, to_onnx(model, X), X)


@pytest.mark.parametrize(
    "model",
    [
        BaggingClassifier(SONG, 2),
        wrappers(SONG, SONG)[3],
    ],
    ids=title,
)
def test_skl2onnx_makes_a_file_that_loads_of_a_wrapper(model):
    table, y = raw_table(0, 3)
    X = as_array(table).astype(np.float32)
    model = clone(model)
    if isinstance(model, VotingClassifier):
        model.set_params(flatten_transform=False, weights=None, estimators=model.estimators[::2])
    graph = skl2onnx.to_onnx(model.fit(X, y), X[:1], options={id(model): {"zipmap": False}})
    np.testing.assert_allclose(run(graph, X)["probabilities"], model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("method", ["sigmoid", "temperature"])
def test_calibration_of_a_model_that_is_sure_in_single_precision(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2)).astype(np.float32)
    sure = FrozenEstimator(LogisticRegression(C=1e4).fit(X, X[:, 0] > 0))
    model = CalibratedClassifierCV(sure, method=method).fit(X, X[:, 0] + rng.normal(size=600) > 0)
    far = X[np.abs(X[:, 0]) > 0.5]
    found = run(to_onnx(model, X), far)["probabilities"]
    np.testing.assert_allclose(found, model.predict_proba(far), atol=1e-4)


def test_isotonic_calibration_is_refused_where_it_magnifies_a_converters_rounding():
    X, y = load_breast_cancer(return_X_y=True)
    X = preprocessing.scale(X)
    exact, rounding = (
        CalibratedClassifierCV(member, method="isotonic", cv=2).fit(X[::2], y[::2])
        for member in (GaussianNB(), BernoulliNB())
    )
    assert_same_answers(exact, to_onnx(exact, X[:5]), X)
    with pytest.raises(ValueError, match=r"BernoulliNB.*isotonic calibration magnifies"):
        to_onnx(rounding, X[:5])


numeric_steps = st.recursive(
    st.sampled_from(
        [
            preprocessing.StandardScaler(),
            preprocessing.MaxAbsScaler(clip=True),
            preprocessing.Normalizer("max"),
            preprocessing.PowerTransformer(),
            preprocessing.QuantileTransformer(n_quantiles=20),
            preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
            preprocessing.PolynomialFeatures(interaction_only=True),
            preprocessing.FunctionTransformer(np.arcsinh),
            preprocessing.FunctionTransformer(np.log1p),
            preprocessing.SplineTransformer(),
            SimpleImputer(add_indicator=True),
            SelectKBest(k=2),
            PCA(2),
            LiNGAM(),
        ]
    ),
    lambda steps: st.builds(make_pipeline, steps, steps) | st.builds(make_union, steps, steps),
    max_leaves=3,
)
encoders = st.sampled_from(
    [
        preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        preprocessing.TargetEncoder(),
        "drop",
    ]
)


@st.composite
def pipelines(draw):
    numbers = make_pipeline(SimpleImputer(), draw(numeric_steps))
    columns = make_column_transformer((numbers, NUMBERS), (draw(encoders), ["colour", "user"]))
    forest = RandomForestClassifier(4, random_state=0)
    lasts = [SONG, LogisticRegression(), forest, BaggingClassifier(SONG, 2, random_state=0)]
    return make_pipeline(columns, draw(st.sampled_from(lasts)))


@st.composite
def wrapped(draw, members):
    member = draw(members)
    search = GridSearchCV(member, {}, cv=2)
    return draw(st.sampled_from([*wrappers(member, draw(members)), *thresholds(member), search]))


models = st.recursive(pipelines() | st.sampled_from([SONG, NETWORK]), wrapped, max_leaves=3)


@given(models, st.integers(2, 3), st.integers(0, 99), st.sampled_from([1, 5, 150]))
def test_any_composition_agrees_on_fresh_rows_or_is_refused(model, n_classes, seed, n_sampled):
    table, y = raw_table(seed, n_classes)
    fresh = fresh_table(seed + 1)
    try:
        model = clone(model).fit(table, y)
        model.predict(fresh)
    except ValueError, AttributeError:  # scikit-learn does not take this composition
        assume(False)
    try:
        graph = to_onnx(model, table[:n_sampled])
    except ValueError as error:
        assert "SplineTransformer" in str(error)  # the one step here that has no converter
        event("refused")
    else:
        assert_same_answers(model, graph, fresh)
