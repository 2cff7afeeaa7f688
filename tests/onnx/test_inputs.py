"""`make_inputs` on any container, and times and booleans on their way through a Pipeline."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_bcs import CollaborativeBNClassifier, SONGClassifier
from sklearn_bcs.onnx import make_inputs, to_onnx
from support import assert_onnx_agrees, run

SONG = SONGClassifier(2, random_state=0)
ONE_HOT = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
CELLS = {
    "user": st.integers(2**60, 2**60 + 3),
    "shop": st.sampled_from(["a", "é", "007"]),
    "price": st.floats(-1e9, 1e9),
    "when": st.datetimes(pd.Timestamp("1950"), pd.Timestamp("2100")),
}
DTYPES = {"user": "Int64", "shop": "string", "price": float, "when": "datetime64[us]"}


def frame_of(rows):
    return pd.DataFrame(rows, columns=list(CELLS), dtype=object).astype(DTYPES)


def test_a_row_gives_the_same_inputs_alone_and_in_a_batch_from_any_container():
    train = frame_of([(2**60 + k % 2, "a", k, pd.Timestamp(2020 + k, 1, 1)) for k in range(20)])
    model = CollaborativeBNClassifier(user_column="user").fit(train, [0, 1] * 10)
    graph = to_onnx(model, train)

    @given(st.tuples(*(cells | st.none() for cells in CELLS.values())))
    def agrees(row):
        expected = make_inputs(graph, frame_of([row] * 40))
        one = frame_of([row])
        for form in (one, one.iloc[:, ::-1], pl.from_pandas(one), [list(row)]):
            for name, values in make_inputs(graph, form).items():
                assert values.dtype == expected[name].dtype
                np.testing.assert_array_equal(values, expected[name][:1])

    agrees()


@pytest.mark.parametrize("n_rows", [1, 40])
@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.from_pandas, np.asarray, lambda X: X.values.tolist()]
)
@pytest.mark.parametrize(("bad", "case"), [(np.nan, "missing"), (np.inf, "infinity"), (0, "zero")])
def test_what_python_refuses_is_refused_from_any_container(bad, case, form, n_rows):
    X = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]})
    model = make_pipeline(FunctionTransformer(np.log), LogisticRegression()).fit(X, [0, 1])
    with pytest.raises(ValueError, match=case):
        make_inputs(to_onnx(model, X, check=False), form(X.iloc[[0] * n_rows].assign(b=bad)))


def test_graphs_with_the_same_columns_keep_their_own_types_and_refusals():
    X = np.array([[1.0], [2.0]])
    for dtype in (np.float32, np.float64):
        graph = to_onnx(StandardScaler().fit(X), X.astype(dtype))
        assert make_inputs(graph, [[np.nan]])["X"].dtype == dtype
    with pytest.raises(ValueError, match="no missing value"):
        make_inputs(to_onnx(LogisticRegression().fit(X, [0, 1]), X), [[np.nan]])


def dated(spelling):
    rng = np.random.default_rng(0)
    day = pd.Series(pd.Timestamp("2024") + pd.to_timedelta(rng.integers(30, size=200), "D"))
    y = (day > "2024-01-15") ^ (rng.random(200) < 0.1)
    day[::9] = pd.NaT
    days = day.dt.strftime("%Y-%m-%d") if spelling == "text" else day
    return pd.DataFrame({"day": days, "x": rng.normal(size=200)}), y


def on_days(step, last):
    columns = make_column_transformer((step, ["day"]), (StandardScaler(), ["x"]))
    return make_pipeline(columns, last)


def kind_of_days(graph, X):
    return "text" if make_inputs(graph, X)["day"].dtype == object else "time"


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("spelling", ["text", "datetimes"])
@pytest.mark.parametrize("last", [SONG, CollaborativeBNClassifier(random_state=0)], ids=str)
def test_times_pass_through_a_pipeline(last, spelling, library):
    X, y = dated(spelling)
    X = pl.from_pandas(X) if library == "polars" else X
    model = on_days("passthrough", clone(last)).set_output(transform=library).fit(X, y)
    assert kind_of_days(assert_onnx_agrees(model, X, to_onnx(model, X[1:4])), X) == "time"


IMPUTER = SimpleImputer(strategy="most_frequent")
ENCODED = on_days(ONE_HOT, LogisticRegression())


@pytest.mark.parametrize(
    ("model", "spelling", "kind"),
    [
        (ENCODED, "text", "text"),
        (ENCODED, "datetimes", "time"),
        (on_days(make_pipeline(IMPUTER, ONE_HOT), SONG), "text", "text"),
        (on_days(IMPUTER, SONG), "text", "time"),
        (VotingClassifier([("a", ENCODED), ("b", SONG)], voting="soft"), "text", "time"),
    ],
)
def test_dates_are_text_or_times_as_the_steps_read_them(model, spelling, kind):
    X, y = dated(spelling)
    model = clone(model).fit(X[:60], y[:60])
    assert kind_of_days(assert_onnx_agrees(model, X, to_onnx(model, X[1:4])), X) == kind


@pytest.mark.parametrize("step", [ONE_HOT, make_pipeline(IMPUTER, ONE_HOT)], ids=str)
def test_booleans_with_a_blank(step):
    X = pd.DataFrame({"member": [True, False, np.nan, True], "plan": list("abab")})
    for model in (clone(step), make_column_transformer((step, ["member"]))):
        found = run(to_onnx(model.fit(X), X[:2]), X)["variable"]
        assert found.tolist() == model.transform(X).tolist()
