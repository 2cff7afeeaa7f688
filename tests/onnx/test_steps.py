"""Other packages' steps against scikit-learn, and the check that guards them."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn import decomposition, ensemble, impute, preprocessing, svm, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_approximation import AdditiveChi2Sampler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_bcs import CollaborativeBNClassifier, SONGClassifier
from sklearn_bcs.onnx import make_inputs, to_onnx
from sklearn_bcs.onnx._steps import borrowed, maths
from support import numeric_frame, run

pytestmark = pytest.mark.filterwarnings("ignore")

FRAME, y = numeric_frame()
X = np.abs(FRAME.to_numpy()).round(1) + 0.1  # positive, with ties
cells = st.sampled_from([0.0, 0.1, 1.0, 2.5]) | st.floats(-1e3, 1e3).map(lambda x: round(x, 4))


def python_or_none(method, rows):
    try:
        result = method(rows)
    except ValueError:
        return None
    return result.toarray() if sparse.issparse(result) else result


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.MaxAbsScaler(clip=True),
        preprocessing.RobustScaler(),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
        preprocessing.Binarizer(threshold=1),
        preprocessing.PowerTransformer(),
        preprocessing.PowerTransformer("box-cox"),
        preprocessing.QuantileTransformer(),
        preprocessing.QuantileTransformer(output_distribution="normal"),
        preprocessing.KBinsDiscretizer(),
        preprocessing.PolynomialFeatures(),
        decomposition.PCA(2, whiten=True),
        decomposition.TruncatedSVD(2),
        decomposition.FastICA(2, random_state=0),
        LinearDiscriminantAnalysis(),
        impute.SimpleImputer(add_indicator=True),
        impute.MissingIndicator(features="all"),
        FunctionTransformer(partial(np.clip, a_min=0.5, a_max=None)),
        FunctionTransformer(np.round, kw_args={"decimals": 1}),
        FunctionTransformer(np.nan_to_num),
        *(FunctionTransformer(function) for function in maths.ELEMENTWISE),
    ],
    ids=lambda step: " ".join(repr(step).split()).partition(" at 0x")[0],
)
def test_a_numeric_step_agrees_on_any_row_or_refuses_it(step):
    # A step follows, because a classifier that comes last is exported for its predictions.
    fitted = make_pipeline(clone(step), FunctionTransformer(np.negative)).fit(X, y)
    if isinstance(step, impute.MissingIndicator) or getattr(step, "func", None) is np.isnan:
        fitted = fitted[0]  # whose booleans cannot be negated
    graph = to_onnx(fitted, X[:5])

    @given(arrays(float, (1, 4), elements=cells | st.just(np.nan)))
    def agrees(row):
        if (expected := python_or_none(fitted.transform, row)) is None:
            with pytest.raises(ValueError, match="the model takes no"):
                make_inputs(graph, row)
        else:
            np.testing.assert_allclose(run(graph, row)["variable"], expected, 1e-7, 1e-7)

    agrees()


def with_holes(rows, seed):
    return np.where(np.random.default_rng(seed).random(rows.shape) < 0.25, np.nan, rows)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_missing_values_come_from_the_nearest_rows(weights):
    rows = FRAME.to_numpy()
    step = impute.KNNImputer(weights=weights, add_indicator=True).fit(with_holes(rows, 0))
    fresh = np.vstack([with_holes(1.1 * rows, 1), np.full(4, np.nan)])
    found = run(to_onnx(step, rows[:5]), fresh)["variable"]
    np.testing.assert_allclose(found, step.transform(fresh), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(10, random_state=0),
        ensemble.ExtraTreesRegressor(3, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=8),
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_trees_agree_on_thresholds_tied_votes_and_missing_values(model, n_classes):
    model = clone(model).fit(with_holes(X, 0), np.arange(len(X)) % n_classes)
    midpoints = with_holes(X + 0.05, 1)
    first, *rest = run(to_onnx(model, X[:5]), midpoints).values()
    np.testing.assert_allclose(first.ravel(), model.predict(midpoints), atol=1e-6)
    if is_classifier(model):
        np.testing.assert_allclose(rest[0], model.predict_proba(midpoints), atol=1e-6)


def test_words_with_accents_are_counted_as_python_counts_them():
    table = pd.DataFrame({"text": np.where(y, "red car", "blue van")})
    words = make_column_transformer((CountVectorizer(lowercase=False), "text"), sparse_threshold=0)
    fresh = pd.DataFrame({"text": ["redé car", "blue,blue 大 van_", "x"]})
    found = run(to_onnx(words.fit(table), table), fresh)["variable"]
    assert found.tolist() == words.transform(fresh).tolist()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (FunctionTransformer(lambda rows: 2 * rows), "'functiontransformer'.*before the model"),
        (AdditiveChi2Sampler(), "'additivechi2sampler'.*register a converter"),
    ],
)
def test_a_step_without_a_converter_is_named_with_what_to_do(step, message):
    with pytest.raises(ValueError, match=message):
        to_onnx(make_pipeline(step, LogisticRegression()).fit(X, y), X)


@pytest.mark.parametrize(
    "is_special",
    [lambda x: x == 0, lambda x: x < 0, lambda x: x > X.max(), np.isnan],
    ids=["zero", "negative", "large", "missing"],
)
def test_the_check_finds_a_fault_that_the_sample_does_not_show(is_special):
    class Special(StandardScaler):
        def transform(self, rows):
            return np.where(is_special(rows), 99.0, super().transform(rows))

    model = make_pipeline(Special(), impute.SimpleImputer()).fit(X, y)
    to_onnx(model, X[:5], check=False)
    with pytest.raises(ValueError, match="disagrees with Python at the Special step"):
        to_onnx(model, X[:5])


class Cautious(SONGClassifier):
    """Says 1 only where it is nearly sure, which the parent's converter cannot know."""

    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.9).astype(int)


class NearlyLinear(LogisticRegression):
    """Its threshold differs so little that only rows on the boundary show it."""

    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.52).astype(int)


@pytest.mark.parametrize("last", [Cautious(4, random_state=0), NearlyLinear()], ids=str)
def test_the_check_finds_another_threshold_from_five_clear_rows(last):
    model = make_pipeline(StandardScaler(), last).fit(FRAME, y)
    clearest = np.argsort(model.predict_proba(FRAME)[:, 1])[[0, 1, 2, -2, -1]]
    with pytest.raises(ValueError, match=f"step '{type(last).__name__.lower()}', in label"):
        to_onnx(model, FRAME.iloc[clearest])


def test_the_check_finds_a_fault_that_lies_only_on_a_bin_edge():
    class ClosedAbove(preprocessing.KBinsDiscretizer):
        def transform(self, rows):
            return super().transform(np.nextafter(rows, -np.inf))

    step = ClosedAbove(4, encode="ordinal", strategy="uniform").fit([[1.0], [9.0]])
    with pytest.raises(ValueError, match=r"the row \[[357]\]"):
        to_onnx(step, np.array([[1.37], [8.21]]))


def test_a_missing_locale_is_named(monkeypatch):
    options = borrowed._options
    monkeypatch.setattr(borrowed, "_options", lambda step: options(step) | {"locale": "absent"})
    table = pd.DataFrame({"text": ["Red car", "blue van"]})
    with pytest.raises(ValueError, match="locale, which this system lacks"):
        to_onnx(make_column_transformer((CountVectorizer(), "text")).fit(table), table)


def test_the_check_finds_a_fault_on_accents_from_plain_text(monkeypatch):
    monkeypatch.setattr(borrowed, "_UNICODE_WORD", "[a-zA-Z0-9_]{2,}")
    table = pd.DataFrame({"text": ["red car", "blue van"]})
    words = make_column_transformer((CountVectorizer(lowercase=False), "text")).fit(table)
    with pytest.raises(ValueError, match="step 'countvectorizer'"):
        to_onnx(words, table)


def test_one_wrong_row_in_a_thousand_is_not_forgiven():
    class Special(StandardScaler):
        def transform(self, rows):
            return np.where(rows == 777, 0, super().transform(rows))

    rows = np.tile(X, (4, 1))[:1000]
    rows[-1, 0] = 777
    with pytest.raises(ValueError, match=r"step 'special'.*the row \[777,"):
        to_onnx(make_pipeline(Special(), LogisticRegression()).fit(X, y), rows)


def test_a_step_that_writes_to_its_input_leaves_the_sample_alone():
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(X.copy(), y)
    sample = X.copy()
    to_onnx(model, sample)
    assert (sample == X).all()


def test_rounding_in_a_float32_step_is_forgiven():
    rows = X + 1e4  # float32 keeps three decimals of these
    model = svm.SVC(gamma=0.5).fit(rows, y)
    assert (run(to_onnx(model, rows), rows)["label"] == model.predict(rows)).mean() > 0.99


def test_two_kinds_of_missing_text_that_a_step_tells_apart_are_refused():
    table = pd.DataFrame({"colour": pd.Series(["red", None, np.nan] * 4, dtype=object)})
    with pytest.raises(ValueError, match="such as None and NaN"):
        to_onnx(OneHotEncoder().fit(table), table)


def test_the_file_says_what_python_refuses_in_each_column():
    table = pd.DataFrame(X, columns=list("abcd")).assign(code=y, day=pd.Timestamp("2020-01-01"))
    columns = make_column_transformer(
        (impute.SimpleImputer(), ["a"]),
        (FunctionTransformer(np.log), ["b"]),
        (OneHotEncoder(), ["code"]),
        ("passthrough", ["c"]),
    )
    graph = to_onnx(make_pipeline(columns, LogisticRegression()).fit(table, y), table[:5])
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert json.loads(metadata["inputs"]) == [
        {"name": "a", "kind": "number", "refuses": []},
        {"name": "b", "kind": "number", "refuses": ["missing", "negative", "zero"]},
        {"name": "c", "kind": "number", "refuses": ["missing"]},
        {"name": "d", "kind": "unused", "refuses": []},
        {"name": "code", "kind": "number", "refuses": ["missing", "unknown"], "categories": [0, 1]},
        {"name": "day", "kind": "unused", "refuses": []},
    ]
    assert json.loads(metadata["accepts_gaps"]) == [True, False, False, True, False, True]
    with pytest.raises(ValueError, match=r"'code' has 9\.0 in row 0.*no unknown value"):
        make_inputs(graph, table.assign(code=9))


def test_a_flag_that_only_some_rows_need_is_not_taken_for_required():
    table = pd.DataFrame({"bus": np.arange(40) % 3 != 1, "car": np.arange(40) % 3 != 0})
    choices = np.where(table.bus, "bus", "car")
    model = CollaborativeBNClassifier(available={"bus": "bus", "car": "car"}).fit(table, choices)
    assert run(to_onnx(model, table[:1]), table)["label"].tolist() == model.predict(table).tolist()
