"""Exports in onnxruntime."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from sklearn_bcs import LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.onnx import make_inputs, to_onnx

from . import song, users
from ._measure import read, seconds, session, shown, times, warm


def speed(data):
    X, y, X_test, _ = song.load_letter(data)
    forest, X_test = RandomForestClassifier(random_state=0).fit(X, y), X_test.astype("f")
    baseline = seconds(forest.predict, X_test[:1])
    cells = np.log(read(data, "causal/sachs").drop(columns="condition").to_numpy())
    logs = users.split(data, "nasa_jobs")
    cases = {
        "RandomForest(100), letter": (forest, X_test),
        "SONG, letter": (SONGClassifier(random_state=0).fit(X, y), X_test),
        "LiNGAM, log Sachs": (LiNGAM().fit(cells), cells),
        "LatentClassLiNGAM(3), log Sachs": (LatentClassLiNGAM(3, random_state=0).fit(cells), cells),
        "CollaborativeBN, nasa_jobs": (users.ours().fit(*logs[:2]), logs[0]),
    }
    yield (
        "Model",
        "File",
        "Rows",
        "Batch",
        "Over Python's time",
        "One row",
        f"Faster than RandomForest's `predict`, {shown(baseline)}",
    )
    for name, (model, rows) in cases.items():
        graph = to_onnx(model, rows)  # for the forest, this is skl2onnx's graph
        runtime, inputs = session(graph), make_inputs(graph, rows)
        batch = warm(runtime.run, None, inputs)
        one = warm(runtime.run, None, {k: v[:1] for k, v in inputs.items()})
        methods = (
            [model.transform, model.score_samples] if isinstance(model, LiNGAM) else [model.predict]
        )
        python = sum(warm(method, rows) for method in methods)
        yield (
            name,
            f"{graph.ByteSize() / 1e6:.2g} MB",
            f"{len(rows):,}",
            shown(batch),
            times(batch / python),
            shown(one),
            times(baseline / one),
        )


def _cases(data):
    for path in sorted((data / "classification").iterdir()):
        X, y = song.load(data, path.name.split(".")[0])
        yield SONGClassifier(random_state=0).fit(X[::2], y[::2]), X[:10_000]
    for name in ("abalone", "airfoil", "auto_mpg", "galton", "sachs", "wine_quality"):
        X = read(data, f"causal/{name}").select_dtypes("number").dropna().to_numpy(float)
        yield from ((model.fit(X), X) for model in (LiNGAM(), LatentClassLiNGAM(3, random_state=0)))
    for name in users.SETS:
        X, y, train, *_ = users.split(data, name)
        yield from (
            (users.ours(method=m).fit(X[train], y[train]), X) for m in ("hierarchical", "per_user")
        )


def agreement(data):
    yield (
        "Every data set",
        "Rows",
        "Labels that differ",
        "Largest difference in probability",
        "In log-likelihood",
    )
    for dtype in (np.float32, np.float64):
        n_rows, n_wrong, gaps = 0, 0, {"probabilities": 0.0, "score_samples": 0.0}
        for model, X in _cases(data):
            X = (
                X.astype(dict.fromkeys(X.select_dtypes(float), dtype))
                if isinstance(X, pd.DataFrame)
                else X.astype(dtype)
            )
            graph, n_rows = to_onnx(model, X), n_rows + len(X)
            found = dict(
                zip(
                    [o.name for o in graph.graph.output],
                    session(graph).run(None, make_inputs(graph, X)),
                    strict=True,
                )
            )
            if labels := [values for name, values in found.items() if name.startswith("label")]:
                n_wrong += (
                    np.column_stack([v.astype(object) for v in labels])
                    != model.predict(X).reshape(len(X), -1)
                ).sum()
                predict = getattr(model, "predict_joint_proba", model.predict_proba)
                p = found.get("joint_probabilities", found.get("probabilities"))
                gaps["probabilities"] = max(gaps["probabilities"], np.abs(p - predict(X)).max())
            if "score_samples" in found:
                gaps["score_samples"] = max(
                    gaps["score_samples"],
                    np.abs(found["score_samples"] - model.score_samples(X)).max(),
                )
        yield dtype.__name__, f"{n_rows:,}", n_wrong, *(f"{gap:.0e}" for gap in gaps.values())


TABLES = [speed, agreement]
