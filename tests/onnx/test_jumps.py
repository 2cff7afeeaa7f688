"""The whole graph against Python, where one step's rounding meets the next step's jump."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import ensemble, preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier

from sklearn_bcs import CollaborativeBNClassifier, LiNGAM, SONGClassifier
from sklearn_bcs.onnx import _jumps, to_onnx
from support import run

pytestmark = pytest.mark.filterwarnings("ignore")

LOG = FunctionTransformer(np.log1p)
MONOTONE = [
    LOG,
    *map(FunctionTransformer, (np.arcsinh, np.cbrt, np.sqrt)),
    preprocessing.PowerTransformer(),
    preprocessing.QuantileTransformer(n_quantiles=30),
    preprocessing.QuantileTransformer(n_quantiles=30, output_distribution="normal"),
    make_pipeline(LOG, preprocessing.StandardScaler()),
    make_pipeline(LOG, SimpleImputer(), FunctionTransformer(np.negative)),
    make_pipeline(LOG, preprocessing.QuantileTransformer(n_quantiles=30)),
    make_column_transformer((LOG, [2, 0]), (preprocessing.PowerTransformer(), [1])),
    FeatureUnion([("log", LOG)], transformer_weights={"log": 0.3}),
]
JUMPING = [
    make_pipeline(KBinsDiscretizer(5), LogisticRegression()),
    make_pipeline(preprocessing.OneHotEncoder(handle_unknown="ignore"), LogisticRegression()),
    make_pipeline(preprocessing.Binarizer(threshold=np.log1p(2)), LogisticRegression()),
    make_pipeline(FunctionTransformer(np.floor), LogisticRegression()),
    DecisionTreeClassifier(random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=2),
    CollaborativeBNClassifier(random_state=0),
    SONGClassifier(2, random_state=0),
]
BOOSTING = ensemble.HistGradientBoostingClassifier(max_iter=10)
MIXING = [PCA(), preprocessing.Normalizer(), preprocessing.PolynomialFeatures()]


def title(model):
    return " ".join(repr(model).split())[:60]


def counts(seed, n_rows=300):
    rng = np.random.default_rng(seed)
    X = rng.poisson([2, 12, 9000], (n_rows, 3)) * 1.0
    return X, X[:, 0] + X[:, 1] / 2 + rng.normal(size=n_rows) > 8


def assert_same_probabilities(model, graph, X):
    found = run(graph, X)
    expected = model.predict_proba(X)
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-4)
    is_clear = np.abs(expected[:, 0] - 0.5) > 1e-4
    assert (found["label"] == model.predict(X))[is_clear].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("first", "last"),
    [*((step, JUMPING[0]) for step in MONOTONE), *((LOG, step) for step in JUMPING[1:])],
    ids=title,
)
def test_a_monotone_function_before_a_jump_is_exact_on_unsampled_rows(first, last, dtype):
    X, y = counts(0)
    model = clone(make_pipeline(first, last)).fit(X.astype(dtype), y)
    rows = np.vstack([X, counts(1)[0]]).astype(dtype)
    assert_same_probabilities(model, to_onnx(model, rows[:2]), rows)


@pytest.mark.parametrize("last", [JUMPING[0], BOOSTING], ids=title)
@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.PolynomialFeatures(3)],
        [preprocessing.StandardScaler(), preprocessing.Normalizer("l1")],
        [preprocessing.PowerTransformer(), preprocessing.PolynomialFeatures()],
        [preprocessing.PowerTransformer(), PCA(svd_solver="covariance_eigh")],
        [preprocessing.PowerTransformer(), LiNGAM(random_state=0), preprocessing.MinMaxScaler()],
    ],
    ids=lambda steps: title(steps[-2:]),
)
def test_training_rows_on_the_edges_stay_on_their_side_after_columns_are_mixed(steps, last):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(401, 5)).cumsum(axis=1), columns=list("abcde"))
    model = clone(make_pipeline(*steps, last)).fit(X, rng.random(len(X)) < 0.5)
    assert_same_probabilities(model, to_onnx(model, X[:5]), X)


def test_a_projection_of_exact_columns_is_left_as_it_is():
    X, y = counts(0)
    model = clone(make_pipeline(PCA(svd_solver="full"), BOOSTING)).fit(X, y)
    assert "Where" not in {node.op_type for node in to_onnx(model, X, check=False).graph.node}


def test_a_sample_row_that_rounding_takes_across_a_jump_is_not_forgiven():
    class Rounding(preprocessing.Normalizer):
        def transform(self, rows):
            return np.nextafter(super().transform(rows), np.inf)

    X, y = counts(0, 101)
    model = clone(make_pipeline(Rounding("max"), JUMPING[0])).fit(X + 0.1, y)
    with pytest.raises(ValueError, match=r"step 'rounding'.*magnifies"):
        to_onnx(model, X + 0.1)


def test_prices_on_the_edges_of_bins_stay_in_their_bins():
    X = counts(0)[0] / 100 + 0.01
    model = make_pipeline(preprocessing.PowerTransformer("box-cox"), KBinsDiscretizer(9)).fit(X)
    assert (run(to_onnx(model, X[:2]), X)["variable"] == model.transform(X).toarray()).all()


def test_the_number_of_digits_is_exact():
    X = 10.0 ** np.arange(15)[:, None]
    model = make_pipeline(FunctionTransformer(np.log10), FunctionTransformer(np.floor)).fit(X)
    assert run(to_onnx(model, X[:1]), X)["variable"].ravel().tolist() == list(range(15))


def test_the_check_finds_a_jump_out_of_place_that_the_sample_does_not_show(monkeypatch):
    monkeypatch.setattr(_jumps, "_hold", lambda g, *given: g.Mul(given[-1], 1 - 1e-15))
    X, y = counts(0)
    model = clone(make_pipeline(LOG, JUMPING[0])).fit(X, y)
    with pytest.raises(ValueError, match=r"step 'functiontransformer'.*magnifies"):
        to_onnx(model, X[:2] + 0.25)


@given(
    arrays(float, (1, 3), elements=st.floats(-1e6, 1e6, width=32)), st.sampled_from(["f4", "f8"])
)
def test_bisection_finds_the_least_number_past_a_jump(levels, dtype):
    found = _jumps._least(lambda x: x >= levels, levels.shape, np.dtype(dtype))
    assert found.tolist() == levels.tolist()


@pytest.mark.parametrize("n_positive", range(1, 10))
def test_a_leaf_on_the_threshold_reaches_it(n_positive):
    X = np.repeat([[0.0], [1.0]], 10, axis=0)
    y = np.arange(20) >= 20 - n_positive
    model = FixedThresholdClassifier(DecisionTreeClassifier(), threshold=n_positive / 10).fit(X, y)
    assert run(to_onnx(model, X[:1]), X)["label"].tolist() == [False] * 10 + [True] * 10


@pytest.mark.parametrize("decimals", [-1, 1])
def test_float32_is_rounded_in_float32(decimals):
    X = np.float32([[0.95], [0.35], [25], [35]])
    model = FunctionTransformer(np.round, kw_args={"decimals": decimals}).fit(X)
    assert run(to_onnx(model, X), X)["variable"].tolist() == model.transform(X).tolist()


@st.composite
def whole_numbers(draw):
    """Rows from a few values a column, so that edges and splits fall on them."""
    values = st.lists(
        st.integers(0, 40) | st.integers(0, 10**6), min_size=3, max_size=12, unique=True
    )
    pools = [np.array(draw(values)) for _ in range(3)]
    picks = draw(arrays(int, (40, 3), elements=st.integers(0, 11), fill=st.nothing()))
    X = np.column_stack([pool[k % len(pool)] for pool, k in zip(pools, picks.T, strict=True)])
    return X.astype(draw(st.sampled_from([float, int, np.float32])))


@settings(max_examples=2 * settings().max_examples)
@given(
    whole_numbers(),
    st.lists(st.sampled_from(MONOTONE + MIXING), min_size=1, max_size=2),
    st.sampled_from(JUMPING),
)
def test_any_pipeline_on_whole_numbers_agrees_with_its_file_or_is_refused(X, steps, last):
    try:
        model = make_pipeline(*map(clone, [*steps, last])).fit(X, np.arange(len(X)) % 3 == 0)
        model.predict(X)
    except ValueError:  # such as a logarithm of negative numbers
        assume(False)
    try:
        graph = to_onnx(model, X)
    except ValueError:  # only where columns are mixed, as they are in SONG's distances
        assert any(step in MIXING for step in steps) or isinstance(last, SONGClassifier)
        event("refused")
    else:
        assert_same_probabilities(model, graph, X)
