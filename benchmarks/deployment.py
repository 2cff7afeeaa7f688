"""Exports in onnxruntime."""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import skl2onnx
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.datasets import make_printer_logs
from sklearn_bcs.onnx import make_inputs, to_onnx

from ._measure import cost, peak_memory, read, session, shown, times, warm


def _runtime(graph, rows):
    """The time of a batch in onnxruntime, and of one row."""
    runtime = session(graph)
    inputs = make_inputs(graph, rows)
    first = {name: values[:1] for name, values in inputs.items()}
    return warm(runtime.run, None, inputs), warm(runtime.run, None, first)


def _letter(data):
    X = read(data, "classification/letter")
    y = X.pop("target").to_numpy()
    X = X.to_numpy(np.float32)
    return X[:16_000], y[:16_000], X[16_000:]


def speed(data):
    X, y, X_test = _letter(data)
    forest = RandomForestClassifier(random_state=0).fit(X, y)
    cells = np.log(read(data, "causal/sachs").drop(columns="condition").to_numpy())
    logs, choices = _logs(20_000)
    cases = {
        "RandomForest(100) by skl2onnx, letter": (forest, X_test),
        "SONG, letter": (SONGClassifier(random_state=0).fit(X, y), X_test),
        "LiNGAM, log Sachs": (LiNGAM().fit(cells), cells),
        "LatentClassLiNGAM(3), log Sachs": (LatentClassLiNGAM(3, random_state=0).fit(cells), cells),
        "CollaborativeBN, printer logs": (_network().fit(logs, choices), logs),
    }
    yield "Model", "File", "Rows", "Batch", "Over Python's time", "One row"
    for name, (model, rows) in cases.items():
        if model is forest:
            graph = skl2onnx.to_onnx(forest, rows[:1], options={"zipmap": False})
        else:
            graph = to_onnx(model, rows)
        batch, one = _runtime(graph, rows)
        methods = ["transform", "score_samples"] if isinstance(model, LiNGAM) else ["predict"]
        python = sum(warm(getattr(model, method), rows) for method in methods)
        size = f"{graph.ByteSize() / 1e6:.2g} MB"
        yield name, size, f"{len(rows):,}", shown(batch), times(batch / python), shown(one)


def one_row(data):
    """From a raw row to its probabilities."""
    X, y, _ = _letter(data)
    letters = pd.DataFrame(X).add_prefix("x")
    logs, choices = _logs(20_000)
    song = SONGClassifier(random_state=0)
    on_array, on_frame = clone(song).fit(X, y), song.fit(letters, y)
    network = _network().fit(logs, choices.modelName)
    cases = {
        "SONG, letter": (on_array, X, {"array": X[:1], "list": X[:1].tolist()}),
        "SONG, letter as a frame": (on_frame, letters, _as_frames(letters[:1])),
        "CollaborativeBN, printer logs": (network, logs, _as_frames(logs[:1])),
    }
    yield "Model", "Row", "make_inputs", "onnxruntime", "Both over Python's time"
    for name, (model, sample, rows) in cases.items():
        graph = to_onnx(model, sample, check=False)
        runtime = session(graph)
        for form, row in rows.items():
            clocks = warm(make_inputs, graph, row), warm(runtime.run, None, make_inputs(graph, row))
            yield (
                name,
                form,
                *map(shown, clocks),
                times(sum(clocks) / warm(model.predict_proba, row)),
            )


def _as_frames(rows):
    return {"pandas": rows, "polars": pl.from_pandas(rows)}


def _logs(n_rows):
    drawn = make_printer_logs([20] * (n_rows // 20), random_state=0)
    return pd.DataFrame(drawn.data), pd.DataFrame(drawn.target)


def _network(**options):
    return CollaborativeBNClassifier(user_column="user", random_state=0, **options)


def one_user(_):
    yield "Users in the model", "Whole file", "One user's file", "To make", "Without the check"
    for n_rows in (20_000, 200_000):
        X, y = _logs(n_rows)
        model = _network().fit(X, y)
        export = partial(to_onnx, model, X[:20], users=[3])
        sizes = to_onnx(model, X, check=False).ByteSize(), export().ByteSize()
        clocks = warm(export), warm(partial(export, check=False))
        yield f"{n_rows // 20:,}", *(f"{size / 1e3:,.0f} kB" for size in sizes), *map(shown, clocks)


def _peak(call):
    """How far a call raises the resident memory, in bytes."""
    cost(int)  # which resets the peak
    before = peak_memory()
    call()
    return 1.024e6 * (peak_memory() - before)


def _peak_to_export(folder):
    model, X = joblib.load(folder / "model.pkl")
    to_onnx(StandardScaler().fit([[0], [1]]), [[0.0]])  # loads the libraries
    model.predict(X)  # and the kernels
    return _peak(lambda: onnx.save(to_onnx(model, X), folder / "model.onnx"))


def _peak_to_load(folder):
    to_onnx(StandardScaler().fit([[0], [1]]), [[0.0]])
    return _peak(partial(onnxruntime.InferenceSession, folder / "model.onnx"))


def memory(_):
    """Each figure comes from a new process, on Linux."""
    X, y = make_classification(100_000, 20, n_informative=10, n_classes=4, random_state=0)
    cases = {
        "SONG, 100,000 × 20": (SONGClassifier(random_state=0), X, y),
        "CollaborativeBN, 50,000 users": (_network(), *_logs(1_000_000)),
    }
    yield "Model", "File", "Peak to export, check and save", "Peak to load"
    for name, (model, rows, labels) in cases.items():
        with TemporaryDirectory() as name_of_folder:
            folder = Path(name_of_folder)
            joblib.dump((model.fit(rows, labels), rows[:1000]), folder / "model.pkl")
            peaks = []
            for measure in (_peak_to_export, _peak_to_load):
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    peaks.append(fresh.submit(measure, folder).result())
            size = (folder / "model.onnx").stat().st_size
        yield name, f"{size / 1e6:.1f} MB", *(f"{p / 1e6:.0f} MB, {times(p / size)}" for p in peaks)


def _models(X):
    """The classifiers by themselves and inside wrappers, all for raw frames."""
    song = SONGClassifier(8, random_state=0)
    network = CollaborativeBNClassifier(random_state=0)
    numbers = make_pipeline(SimpleImputer(), PowerTransformer())
    columns = make_column_transformer(
        (numbers, X.select_dtypes("number").columns),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=30),
    )
    members = [
        ("song", song),
        ("network", network),
        ("forest", make_pipeline(columns, RandomForestClassifier(20, random_state=0))),
    ]
    return {
        "SONG": song,
        "CollaborativeBN": network,
        "Imputer, PowerTransformer, one-hot, SONG": make_pipeline(columns, song),
        "Isotonic calibration of SONG": CalibratedClassifierCV(song, method="isotonic", cv=2),
        "Voting of both and a forest": VotingClassifier(members, voting="soft"),
    }


def agreement(data):
    """Fit on up to 2,000 rows, export from five, and compare on up to 2,000 others."""
    results = defaultdict(list)
    for path in sorted((data / "classification").iterdir()):
        X = read(data, f"classification/{path.name.split('.')[0]}")
        X = X.sample(min(len(X), 4000), random_state=0)
        y = X.pop("target")
        is_common = y.map(y[::2].value_counts()) >= 2  # calibration needs a class in each fold
        for name, model in _models(X).items():
            model = clone(model).fit(X[::2][is_common[::2]], y[::2][is_common[::2]])
            graph = to_onnx(model, X[:5])
            labels, probabilities = session(graph).run(None, make_inputs(graph, X[1::2]))
            n_wrong = np.count_nonzero(labels != model.predict(X[1::2]))
            difference = np.abs(probabilities - model.predict_proba(X[1::2])).max()
            results[name].append((len(labels), n_wrong, difference))
    yield "Model", "Data sets", "Rows", "Labels that differ", "Largest difference in probability"
    for name, listed in results.items():
        n_rows, n_wrong, differences = zip(*listed, strict=True)
        yield name, len(listed), f"{sum(n_rows):,}", sum(n_wrong), f"{max(differences):.0e}"


TABLES = [speed, one_row, one_user, memory, agreement]
