import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.onnx import to_onnx
from support import assert_onnx_agrees, numeric_frame, printer_frames, run

X, y = numeric_frame()


def mixed_table():
    rng = np.random.default_rng(0)
    table = X.assign(
        colour=np.where(
            y, "red", rng.choice(["blue", "green", "rare"], len(y), p=[0.5, 0.48, 0.02])
        ),
        size=rng.integers(3, size=len(y)),
    )
    table.loc[::7, ["a", "colour"]] = np.nan
    return table


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), LiNGAM()],
        [SimpleImputer(), RobustScaler(), LatentClassLiNGAM(2, random_state=0)],
        [KNNImputer(), SONGClassifier(random_state=0)],
        [LiNGAM(), "passthrough", SONGClassifier(random_state=0)],
        [MinMaxScaler(), PCA(3), CollaborativeBNClassifier()],
        [KBinsDiscretizer(encode="ordinal"), SONGClassifier(random_state=0)],
        [make_union(LatentClassLiNGAM(2, random_state=0), LiNGAM()), LogisticRegression()],
    ],
    ids=str,
)
def test_numeric_pipelines(steps, dtype):
    for table in (X.astype(dtype), X.to_numpy(dtype)):
        pipeline = make_pipeline(*steps).fit(table, y)
        found = run(to_onnx(pipeline, table[:5]), table)
        if hasattr(pipeline, "predict"):
            assert found["label"].tolist() == pipeline.predict(table).tolist()
        else:
            np.testing.assert_allclose(found["disturbances"], pipeline.transform(table), atol=1e-5)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=10, drop="first"),
        OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        ),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        ),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_column_transformer_with_missing_values_and_unseen_categories(encoder):
    table = mixed_table()
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, ["a", "b"]),
        (encoder, ["colour", "size"]),
        ("drop", ["c"]),
        remainder="passthrough",
    )
    pipeline = make_pipeline(columns, SONGClassifier(random_state=0)).fit(table, y)
    graph = to_onnx(pipeline, table)
    assert_onnx_agrees(pipeline, pd.concat([table, table.assign(colour="pink", size=9)]), graph)
    assert_onnx_agrees(pipeline, table[:9], graph, reference=True)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_ids_pass_a_column_transformer_exactly_or_not_at_all(library):
    table, targets = printer_frames()
    table = table.assign(user=table.user + 2**53, n=np.arange(len(table)) % 17.0)
    columns = make_column_transformer(
        (StandardScaler(), ["n"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(
        columns, CollaborativeBNClassifier(user_column="user", random_state=0)
    ).set_output(transform=library)
    given = pl.from_pandas(table) if library == "polars" else table
    assert_onnx_agrees(pipeline.fit(given, targets), given, to_onnx(pipeline, given))
    with pytest.raises(ValueError, match="would round"):
        skl2onnx.to_onnx(pipeline, table[:1])


def test_skl2onnx_joins_small_ids_and_text():
    table, targets = printer_frames()
    columns = make_column_transformer(
        ("passthrough", ["user"]),
        ("passthrough", ["docExt", "docPages"]),
        verbose_feature_names_out=False,
    )
    pipeline = make_pipeline(
        columns, CollaborativeBNClassifier(user_column="user", random_state=0)
    ).set_output(transform="pandas")
    assert_onnx_agrees(pipeline.fit(table, targets), table, skl2onnx.to_onnx(pipeline, table[:1]))


@pytest.mark.parametrize(
    "middle",
    [
        LiNGAM(),
        LatentClassLiNGAM(2, random_state=0),
        make_column_transformer((LiNGAM(), [0, 1, 2])),
    ],
    ids=str,
)
@pytest.mark.parametrize("last", [SONGClassifier(random_state=0), LogisticRegression()], ids=str)
def test_a_middle_step_through_skl2onnx(middle, last):
    rows = X.to_numpy(np.float32)
    pipeline = make_pipeline(middle, StandardScaler(), last).fit(rows, y)
    graph = skl2onnx.to_onnx(pipeline, rows[:1], options={id(last): {"zipmap": False}})
    assert (run(graph, rows)["label"] == pipeline.predict(rows)).mean() > 0.99


@pytest.mark.parametrize("search", [GridSearchCV, RandomizedSearchCV])
@pytest.mark.filterwarnings("ignore:The total space")
def test_searches(search):
    rows, model = X.to_numpy(), SONGClassifier(random_state=0)
    for fitted in (
        search(model, {"max_children": [4, 8]}, cv=2).fit(rows, y),
        search(
            make_pipeline(StandardScaler(), model), {"songclassifier__max_children": [4]}, cv=2
        ).fit(rows, y),
    ):
        assert_onnx_agrees(fitted, rows, to_onnx(fitted, rows))
        if search is GridSearchCV:
            assert_onnx_agrees(fitted, rows, skl2onnx.to_onnx(fitted, rows[:1]))


def through(step, columns, table, last=None):
    """The fitted Pipeline of one step on some columns, then a classifier."""
    first = make_column_transformer((step, columns), remainder="passthrough")
    pipeline = make_pipeline(first, last or CollaborativeBNClassifier(random_state=0))
    return pipeline.set_output(transform=type(table).__module__.partition(".")[0]).fit(table, y)


@pytest.mark.parametrize("form", ["pandas", "None", "polars"])
@pytest.mark.parametrize(
    "step", [SimpleImputer(strategy="most_frequent"), TargetEncoder()], ids=str
)
def test_missing_text_is_treated_as_the_samples_kind_of_table_does(step, form):
    table = mixed_table()[["colour", "size"]]
    if form == "None":
        table["colour"] = table.colour.astype(object).where(table.colour.notna(), None)
    table = pl.from_pandas(table) if form == "polars" else table
    if isinstance(step, SimpleImputer) and form != "pandas":
        step = SimpleImputer(strategy="constant", fill_value="blue")  # None cannot be sorted
    pipeline = through(step, ["colour"], table)
    assert_onnx_agrees(pipeline, table, to_onnx(pipeline, table if form == "None" else table[1:7]))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_dropped_column_may_hold_anything(form):
    when = pd.Timestamp("2020-01-01")
    table = form(X.assign(when=when, day=when.date(), empty=None))
    pipeline = through("drop", ["when", "day", "empty"], table, SONGClassifier(random_state=0))
    assert_onnx_agrees(pipeline, table, to_onnx(pipeline, table))


@pytest.mark.parametrize(("dtype", "missing"), [("string", pd.NA), (object, None)])
def test_an_imputer_may_name_its_missing_value(dtype, missing):
    colour = pd.Series(np.where(y, "red", "blue"), dtype=dtype)
    colour[::7] = missing
    table = X.assign(colour=colour)
    step = SimpleImputer(missing_values=missing, strategy="most_frequent")
    pipeline = through(step, ["colour"], table)
    assert_onnx_agrees(pipeline, table, to_onnx(pipeline, table[1:7]))


def test_a_numeric_step_beside_text():
    table = X.assign(colour=np.where(y, "red", "blue"))
    pipeline = through(PowerTransformer(), ["a"], table)
    assert (run(to_onnx(pipeline, table), table)["label"] == pipeline.predict(table)).all()


def test_an_encoder_of_ids_that_would_round_is_refused():
    table = X.assign(id=2**60 + y)
    with pytest.raises(ValueError, match="as text"):
        to_onnx(through(OrdinalEncoder(), ["id"], table), table)


def test_skl2onnx_still_converts_a_step_with_a_parameter_named_steps():
    rows = X.to_numpy(np.float32)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, y)
    model[0].steps = 3
    graph = skl2onnx.to_onnx(model, rows[:1], options={"zipmap": False})
    assert run(graph, rows)["label"].tolist() == model.predict(rows).tolist()


def test_damaged_ids_are_not_fed_to_a_graph():
    table = X.assign(id=2**60 + y)
    graph = to_onnx(CollaborativeBNClassifier(user_column="id").fit(table, y), table)
    with pytest.raises(ValueError, match="too large to be exact"):
        run(graph, table.astype(float))
