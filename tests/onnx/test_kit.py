"""The deployment kit. KIT_PYTHON names an interpreter without scikit-learn to run score.py in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.onnx import to_onnx
from support import numeric_frame, printer_frames, python_outputs

KIT = Path(__file__).parents[2] / "onnx"


def exported(kind, folder):
    """A fitted model, saved as model.onnx, and rows for it."""
    if kind is CollaborativeBNClassifier:
        X, y = printer_frames()
        X = X.assign(
            user=X.user.map("{:03}".format), pages=np.where(y.duplex == "duplex", 1.5, np.nan)
        )
        model = kind(user_column="user", random_state=0).fit(
            X, y.assign(duplex=y.duplex == "duplex")
        )
    else:
        X, y = numeric_frame()
        model = kind(random_state=0).fit(X, np.array(["=1+1", "-2"])[y])
    onnx.save(to_onnx(model, X), folder / "model.onnx")
    return model, X


def score(folder, *arguments):
    command = [
        os.environ.get("KIT_PYTHON", sys.executable),
        KIT / "score.py",
        "model.onnx",
        *arguments,
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


each_kind = pytest.mark.parametrize(
    "kind", [CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier]
)


@each_kind
@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
def test_score_py_agrees_with_python(kind, source, tmp_path):
    model, X = exported(kind, tmp_path)
    shuffled = X.iloc[:, ::-1].assign(note="extra")
    shuffled.to_csv(tmp_path / "in.csv", index=False)
    shuffled.to_parquet(tmp_path / "in.parquet")
    assert (
        f"{len(X)} rows scored"
        in score(tmp_path, source, "out.parquet", "--batch-size", "70", "--keep", "note").stderr
    )
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert (found.note == "extra").all()
    for name, expected in python_outputs(model, X).items():
        title = f"{name[:-1]}{model.target_names_[int(name[-1])]}" if name[-1].isdigit() else name
        if "label" in name:
            assert found[title].tolist() == expected.tolist()
        else:
            np.testing.assert_allclose(
                found.filter(regex=f"^{title}").to_numpy().reshape(expected.shape),
                expected,
                atol=1e-6,
            )


def test_labels_do_not_become_formulas(tmp_path):
    exported(SONGClassifier, tmp_path)[1].to_csv(
        tmp_path / "in.csv", index=False, sep=";", encoding="utf-16"
    )
    score(tmp_path, "in.csv", "out.csv", "--encoding", "utf-16")
    assert set(pd.read_csv(tmp_path / "out.csv").label) == {"'=1+1", "-2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n", "no columns named 'd'"),
        ('a,b,c,d\n1,2,3,4\n1,"2,5",3,4\n', "column 'b', row 2: '2,5' is not a number"),
        ("a,b,c,d\n1,2,3,4\n1,2,,4\n", "column 'c', row 2: the model needs a finite number"),
        ("a,b,c,d\n1,2,3,4\n1,2,5,3,4\n", "does not fit under the header"),
        ("a,b,c,d\n", "no rows"),
    ],
)
def test_a_bad_file_is_named_and_leaves_the_old_output(text, message, tmp_path):
    exported(LiNGAM, tmp_path)
    (tmp_path / "in.csv").write_text(text)
    (tmp_path / "out.csv").write_text("old")
    result = score(tmp_path, "in.csv", "out.csv", "--batch-size", "1")
    assert result.returncode == 1
    assert message in result.stderr
    assert (tmp_path / "out.csv").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


@each_kind
@pytest.mark.skipif(not (KIT / "node_modules").exists(), reason="needs `npm install` in onnx/")
def test_javascript_agrees_with_python(kind, tmp_path):
    model, X = exported(kind, tmp_path)
    X = X.round(6)
    X.to_json(tmp_path / "rows.json", orient="records")
    found = json.loads(
        subprocess.check_output(
            ["node", KIT / "example.mjs", "model.onnx", "rows.json"], cwd=tmp_path
        )
    )
    for name, expected in python_outputs(model, X).items():
        if "label" in name:
            assert list(map(str, found[name])) == list(map(str, expected))
        else:
            np.testing.assert_allclose(found[name], expected, atol=1e-5)


def test_near_spellings_are_mended_or_named(tmp_path):
    exported(CollaborativeBNClassifier, tmp_path)
    header = "user,docExt,docPages,pages\n"
    (tmp_path / "in.csv").write_text(
        f"{header}007,pdf,1,\n007 ,\u00a0pdf, 1,NA\n7,pdf,1,\n", "utf-8"
    )
    assert "1 row(s) have a 'user' new" in score(tmp_path, "in.csv", "out.csv").stderr
    clean, spaced, stranger = (
        pd.read_csv(tmp_path / "out.csv").select_dtypes(float).round(9).to_numpy().tolist()
    )
    assert clean == spaced != stranger
    (tmp_path / "in.csv").write_text(f"{header}007,PDF,1,\n")
    assert "knows 'pdf', not 'PDF'" in score(tmp_path, "in.csv", "out.csv").stderr
    assert score(tmp_path, "in.csv", "out.csv", "--exact-text").returncode == 0


def test_score_py_unpacks_gzip_and_refuses_damaged_ids(tmp_path):
    model, X = exported(CollaborativeBNClassifier, tmp_path)
    X.to_csv(tmp_path / "in.csv.gz", index=False)
    assert score(tmp_path, "in.csv.gz", "out.csv").returncode == 0
    assert pd.read_csv(tmp_path / "out.csv").iloc[:, 0].tolist() == model.predict(X)[:, 0].tolist()
    X.assign(user=2.0**60).to_parquet(tmp_path / "in.parquet")
    assert "'user' holds ids as floats" in score(tmp_path, "in.parquet", "out.csv").stderr
