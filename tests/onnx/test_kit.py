"""The deployment kit. KIT_PYTHON names an interpreter without scikit-learn to run score.py in."""

import json
import os
import subprocess
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder

from choice_logs import cycles
from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.onnx import to_onnx
from support import numeric_frame, printer_frames, python_outputs

KIT = Path(__file__).parents[2] / "onnx"
ESTIMATORS = [CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier]
needs_node = pytest.mark.skipif(
    not (KIT / "node_modules").exists(), reason="needs `npm install` in onnx/"
)


@cache
def fitted(kind):
    """A model, and raw rows for it: text, missing values and, for the network, ids and times."""
    if kind is CollaborativeBNClassifier:
        X, y = printer_frames()
        when = pd.Timestamp("2024-03-01") + pd.to_timedelta(X.index * 997.5, "s")
        pages = np.where(y.duplex == "duplex", 1.5, np.nan)
        X = X.assign(user=X.user.map("{:03}".format), pages=pages, when=when)
        model = kind(user_column="user", time_column="when", random_state=0)
        return model.fit(X, y.assign(duplex=y.duplex == "duplex")), X
    X, y = numeric_frame()
    X = X.round(6).assign(site=np.where(X.a > 0, "north", "süd"))
    X.loc[::11, "b"] = np.nan
    return kind(random_state=0).fit(X, np.array(["=1+1", "-2"])[y]), X


ORDERS = pd.DataFrame(
    {
        "price": [0.35, 1250.5, 3.0, 40.0] * 5,
        "shop": ["007", "Malmö", "007", "x"] * 5,
        "size": [1, 2, 2, 1] * 5,
        "day": pd.Timestamp("2024-01-01"),
    }
)
ORDERS_CSV = "price,shop,size\n0.35,007,1\n1250.5,Malmö,2\n"


@cache
def strict_pipeline():
    """It needs a positive price and a known size, and drops the day. It has an edge at 0.35."""
    columns = make_column_transformer(
        (FunctionTransformer(np.log), ["price"]),
        (Binarizer(threshold=0.35), ["price"]),
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
        (OneHotEncoder(), ["size"]),
    )
    return make_pipeline(columns, LogisticRegression()).fit(ORDERS, [0, 1, 0, 1] * 5)


@pytest.fixture
def orders(tmp_path):
    onnx.save(to_onnx(strict_pipeline(), ORDERS), tmp_path / "model.onnx")
    return tmp_path


def score(folder, *arguments):
    python = os.environ.get("KIT_PYTHON", sys.executable)
    command = [python, KIT / "score.py", "model.onnx", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def score_text(folder, text, *arguments):
    (folder / "in.csv").write_bytes(text.encode())
    return score(folder, "in.csv", "out.csv", *arguments)


def assert_first_orders_are_scored(folder, name="out.csv"):
    found = pd.read_csv(folder / name).filter(like="probabilities")
    np.testing.assert_allclose(found, strict_pipeline().predict_proba(ORDERS[:2]))


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("source", ["in.csv.gz", "in.parquet"])
def test_score_py_agrees_with_python(kind, source, tmp_path):
    model, X = fitted(kind)
    onnx.save(to_onnx(model, X), tmp_path / "model.onnx")
    shuffled = X.iloc[:, ::-1].assign(note="extra")
    shuffled.to_csv(tmp_path / "in.csv.gz", index=False)
    shuffled.to_parquet(tmp_path / "in.parquet")
    result = score(tmp_path, source, "out.parquet", "--batch-size", "70", "--keep", "note")
    assert f"{len(X)} rows scored" in result.stderr
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert (found.note == "extra").all()
    for name, expected in python_outputs(model, X).items():
        title = f"{name[:-1]}{model.target_names_[int(name[-1])]}" if name[-1].isdigit() else name
        if "label" in name:
            assert found[title].tolist() == expected.tolist()
        else:
            values = found.filter(regex=f"^{title}").to_numpy().reshape(expected.shape)
            np.testing.assert_allclose(values, expected, atol=1e-6)


def test_a_model_with_lags_reads_across_batches(tmp_path):
    X, _ = numeric_frame()
    X["b"] += 0.8 * X.a.shift(1, fill_value=0)
    model = LiNGAM(lags=1).fit(X)
    onnx.save(to_onnx(model, X), tmp_path / "model.onnx")
    score_text(tmp_path, X.to_csv(index=False), "--batch-size", "70")
    found = pd.read_csv(tmp_path / "out.csv")[[f"disturbances_{name}" for name in X]]
    np.testing.assert_allclose(found, model.transform(X), atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        'Orders, "March"\r\n\r\n' + ORDERS_CSV.replace("\n", "\r\n"),
        "\ufeffsep=;\nPrice ;shop;size\n0,35;007;1\n1250,5;Malmö;2\n",
        'price,shop,size,note\n0.35,007,1,"two\nlines"\n"1,250.5",Malmö,2,27" screen\n',
        "price;shop;size\n0,35;007;1\n1.250,5;Malmö;2\n",
        "size\tshop\tday\tprice\n1.0\t007 \t?\t 0.35\n\n  \n2\tMalmo\u0308\t\t1.2505e3",
    ],
)
def test_files_as_people_save_them(text, orders):
    assert score_text(orders, text).returncode == 0
    assert_first_orders_are_scored(orders)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("price,shop\n1,x\n", "no columns named 'size'"),
        ("price,shop,size\n", "no rows"),
        (ORDERS_CSV + '"3,000",x,1\n', "column 'price', row 3: '3,000' is not a number"),
        (ORDERS_CSV + '3,"x,1\n4,x,1\n', "line 4 has a stray quote"),
        (ORDERS_CSV + '3,"x,1\n4,"x,1\n', "line 4 has a stray quote"),
        (ORDERS_CSV + "3,5,x,1\n", "Expected 3 columns, got 4"),
        (ORDERS_CSV + ",x,1\n", "column 'price', row 3: '' is missing"),
        (ORDERS_CSV + "0,x,1\n", "row 3: '0' is zero"),
        (ORDERS_CSV + "1e999,x,1\n", "row 3: '1e999' is infinite"),
        (ORDERS_CSV + "3,x,9\n", "column 'size', row 3: '9' is unknown"),
        (ORDERS_CSV + "3,7,1\n", "'7' is new, but the model knows '007'"),
        (ORDERS_CSV + "3,MALMÖ,1\n", "the model knows 'Malmö'"),
        ("price;shop;size\n1.250;x;1\n", "may have decimals or thousands"),
        ("price;shop;size\n0,5;x;1\n1.250;x;1\n", "row 2: '1.250' is not a number"),
    ],
)
def test_a_bad_file_is_named_and_leaves_the_old_output(text, message, orders):
    (orders / "out.csv").write_text("old")
    result = score_text(orders, text)
    assert result.returncode == 1
    assert message in result.stderr
    assert (orders / "out.csv").read_text() == "old"
    assert len(list(orders.iterdir())) == 3


def test_a_number_that_may_have_thousands_is_read_as_the_option_or_its_file_says(orders):
    score_text(orders, 'price,shop,size\n"1,250",x,1\n1250,x,1\n', "--decimal", ".")
    assert len(pd.read_csv(orders / "out.csv").drop_duplicates()) == 1
    score_text(orders, "price;shop;size\n1.250;x;1\n1.250,00;x;1\n1250;x;1\n")
    assert pd.read_csv(orders / "out.csv").duplicated().tolist() == [False, True, True]


def test_times_with_one_meaning_are_read_and_others_name_the_option(tmp_path):
    X = pd.DataFrame({"when": pd.date_range("2025-08-14", periods=72, freq="h")})
    onnx.save(to_onnx(OneHotEncoder().fit(X), X), tmp_path / "model.onnx")  # refuses other times

    def hours(texts, *arguments):
        score_text(tmp_path, pd.DataFrame({"when": texts}).to_csv(index=False), *arguments)
        return pd.read_csv(tmp_path / "out.csv").to_numpy().argmax(axis=1).tolist()

    days = ["2025-08-15", "15.08.2025", "2025/08/15", "15 Aug 2025", "8/15/2025", "Aug 15, 2025"]
    assert hours(days) == [24] * 6
    clocks = ["15/08/2025 14:00", "8/15/2025 2:00:00 PM", "2025/08/15 16:00+02:00"]
    assert hours(clocks) == [38] * 3
    assert hours(["15|08|25"], "--time-format", "%d|%m|%y") == [24]
    message = score_text(tmp_path, "when\n01/02/2025\n").stderr
    assert "row 1: '01/02/2025' is 2025-01-02 or 2025-02-01. Give --time-format" in message


def test_text_can_be_taken_as_written(orders):
    result = score_text(orders, ORDERS_CSV + "3,7,1\n", "--exact-text")
    assert "1 row(s) have a 'shop' new" in result.stderr


def test_parquet_is_known_by_its_content(orders):
    ORDERS[:2].to_parquet(orders / "in.pq")
    score(orders, "in.pq", "out.csv")
    assert_first_orders_are_scored(orders)


def test_parquet_decimals_are_exact_and_rounded_ids_are_refused(orders):
    rows = ORDERS[:2].assign(price=[Decimal("0.35"), Decimal("1250.50")])
    rows.to_parquet(orders / "in.parquet")
    score(orders, "in.parquet", "out.csv")
    assert_first_orders_are_scored(orders)
    rows.assign(shop=2.0**60).to_parquet(orders / "in.parquet")
    assert "may be a rounded id" in score(orders, "in.parquet", "out.csv").stderr


def test_the_output_is_packed_as_its_name_says_and_keeps_its_permissions(orders):
    (orders / "in.csv").write_text(ORDERS_CSV, "utf-16")
    (orders / "out.csv.gz").touch(0o600)
    mode = (orders / "out.csv.gz").stat().st_mode
    score(orders, "in.csv", "out.csv.gz", "--encoding", "utf-16")
    assert_first_orders_are_scored(orders, "out.csv.gz")
    assert (orders / "out.csv.gz").stat().st_mode == mode


def test_every_row_of_one_column_is_scored(tmp_path):
    X = pd.DataFrame({"x": [1, np.nan, 3, 4] * 25})
    model = CollaborativeBNClassifier().fit(X, [0, 1, 1, 0] * 25)
    onnx.save(to_onnx(model, X, top_k=1), tmp_path / "model.onnx")
    score_text(tmp_path, 'x\n1\n\n""\n4\n')
    expected = model.predict(X.iloc[[0, 1, 1, 3]])
    assert pd.read_csv(tmp_path / "out.csv").top_labels_1.tolist() == expected.tolist()


def test_text_does_not_become_a_formula(tmp_path):
    model, X = fitted(SONGClassifier)
    onnx.save(to_onnx(model, X), tmp_path / "model.onnx")
    X.assign(note=pd.Categorical(["@SUM(A1)"] * len(X))).to_parquet(tmp_path / "in.parquet")
    score(tmp_path, "in.parquet", "out.csv", "--keep", "note")
    found = pd.read_csv(tmp_path / "out.csv")
    assert {*found.label, *found.note} == {"'=1+1", "-2", "'@SUM(A1)"}


@needs_node
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_javascript_agrees_with_python(kind, tmp_path):
    model, X = fitted(kind)
    onnx.save(to_onnx(model, X), tmp_path / "model.onnx")
    X.to_json(tmp_path / "rows.json", orient="records", date_format="iso")
    command = ["node", KIT / "example.mjs", "model.onnx", "rows.json"]
    found = json.loads(subprocess.check_output(command, cwd=tmp_path))
    for name, expected in python_outputs(model, X).items():
        if "label" in name:
            assert list(map(str, found[name])) == list(map(str, expected))
        else:
            np.testing.assert_allclose(np.array(found[name], float), expected, atol=1e-5)


def javascript_errors(folder, rows):
    """The message that `predict` throws for each row, or "" if it gives an answer."""
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ load }} from {json.dumps((KIT / "predict.mjs").as_uri())};
        const predict = await load(readFileSync("model.onnx"));
        for (const row of {json.dumps(rows)}) {{
          console.log(await predict([row]).then(() => "", (error) => error.message));
        }}"""
    command = ["node", "--input-type=module", "-e", script]
    return subprocess.check_output(command, cwd=folder, text=True).splitlines()


@needs_node
def test_javascript_refuses_what_python_refuses(orders):
    good = {"price": "3.5", "shop": "new", "size": 2}
    changes = {
        "is not a number": {"price": "3,000"},
        "is missing": {"price": None},
        "is negative": {"price": -1},
        "is infinite": {"price": "1e999"},
        "is unknown": {"size": 9},
        'knows the text "007"': {"shop": 7},
        "is not text": {"shop": ["x"]},
    }
    first, *errors = javascript_errors(orders, [good, *(good | c for c in changes.values())])
    assert first == ""
    for message, error in zip(changes, errors, strict=True):
        assert message in error


@needs_node
def test_a_row_without_an_available_class_stops_both(tmp_path):
    X = pd.DataFrame({"bus": [True, False] * 10, "car": [False, True] * 10})
    model = CollaborativeBNClassifier(available={name: name for name in X}).fit(X, list(X) * 10)
    onnx.save(to_onnx(model, X), tmp_path / "model.onnx")
    assert "row 2 leaves no class" in score_text(tmp_path, "bus,car\n0,1\n0,0\n").stderr
    errors = javascript_errors(tmp_path, [[0, 1], [0, 0]])
    assert ["leaves no class" in error for error in errors] == [False, True]


@needs_node
def test_javascript_does_not_wrap_or_round_an_id(tmp_path):
    X = pd.DataFrame({"user": [2**60, 5] * 10})
    model = CollaborativeBNClassifier(user_column="user").fit(X, [0, 1] * 10)
    onnx.save(to_onnx(model, X), tmp_path / "model.onnx")
    ids = [str(2**60), None, str(2**64 + 5), 2**60, 5.5, "0x5"]
    errors = javascript_errors(tmp_path, [{"user": user} for user in ids])
    assert ["exact 64-bit id" in error for error in errors] == [False] * 2 + [True] * 4


@needs_node
def test_javascript_gives_each_row_its_own_users_history(tmp_path):
    X, y = cycles(8, 30)
    X = X.assign(shop=(y % 3).astype(str))
    model = CollaborativeBNClassifier(user_column="user", time_column="time", random_state=0)
    onnx.save(to_onnx(model.fit(X, y), X, history="input"), tmp_path / "model.onnx")
    past = X.assign(user=X.user + 100, time=X.time.mask(X.index % 9 == 0)).sample(
        90, random_state=0
    )
    labels = np.where(past.index % 7, y[past.index], -1)
    rows = X[::11].assign(user=X.user + 101)
    rows.to_json(tmp_path / "rows.json", orient="records")
    history = [json.loads(past.to_json(orient="records")), labels.tolist()]
    (tmp_path / "history.json").write_text(json.dumps(history))
    command = ["node", KIT / "example.mjs", "model.onnx", "rows.json"]
    for more, python in ((["history.json"], model.with_history(past, labels)), ([], model)):
        found = json.loads(subprocess.check_output([*command, *more], cwd=tmp_path))
        np.testing.assert_allclose(found["probabilities"], python.predict_proba(rows), atol=1e-6)
    assert "takes a history" in score_text(tmp_path, "user,time\n1,2\n").stderr
