"""Data and comparisons that several test files use."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from sklearn.pipeline import Pipeline

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.datasets import make_latent_class_lingam, make_printer_logs
from sklearn_bcs.onnx import make_inputs, to_onnx

seeds = st.integers(0, 2**31 - 1)

VARIANTS = [
    LiNGAM(),
    LiNGAM(method="ica"),
    LiNGAM(refine=False),
    LatentClassLiNGAM(n_init=3, random_state=0),
    LatentClassLiNGAM(method="beta", random_state=0),
    CollaborativeBNClassifier(random_state=0),
    CollaborativeBNClassifier(method="per_user", random_state=0),
    SONGClassifier(random_state=0),
    SONGClassifier(metric="euclidean", max_children=None, merge_threshold="auto", random_state=0),
]


def python(script, cwd=None, **variables):
    """What a script prints in a new process."""
    command, variables = [sys.executable, "-c", script], {**os.environ, **variables}
    return subprocess.check_output(command, env=variables, cwd=cwd, text=True, timeout=600).strip()


def numeric_frame(seed=0, n=150):
    """Two classes of four named columns, and the classes."""
    drawn = make_latent_class_lingam((n, n), separation=3, random_state=seed)
    return pd.DataFrame(drawn.data, columns=list("abcd")), drawn.target


def printer_frames(rows_per_user=(40,) * 12, seed=0, **options):
    logs = make_printer_logs(rows_per_user, random_state=seed, **options)
    return pd.DataFrame(logs.data), pd.DataFrame(logs.target)


def graph_errors(found, true):
    """The structural Hamming distance."""
    differs = (found != 0) != (true != 0)
    return int(np.triu(differs | differs.T).sum())


def is_acyclic(mask):
    return not np.linalg.matrix_power((np.asarray(mask) != 0).astype(float), len(mask)).any()


def answer(model, X):
    """A model's numeric answer, whichever kind it is."""
    for method in ("predict_joint_proba", "predict_proba", "score_samples"):
        if hasattr(model, method):
            return getattr(model, method)(X)
    raise TypeError(model)


def run(graph, X, reference=False):
    """A graph's outputs by name."""
    runtime = (
        ReferenceEvaluator(graph)
        if reference
        else onnxruntime.InferenceSession(graph.SerializeToString())
    )
    results = runtime.run(None, X if isinstance(X, dict) else make_inputs(graph, X))
    return dict(zip([output.name for output in graph.graph.output], results, strict=True))


def python_outputs(model, X):
    last = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(last, LiNGAM):
        return {"disturbances": model.transform(X), "score_samples": model.score_samples(X)}
    labels, probabilities = model.predict(X), model.predict_proba(X)
    if isinstance(last, LatentClassLiNGAM):
        return {
            "label": labels,
            "probabilities": probabilities,
            "score_samples": model.score_samples(X),
        }
    if labels.ndim == 1:
        return {"label": labels, "probabilities": probabilities}
    X = model[:-1].transform(X) if isinstance(model, Pipeline) else X
    outputs = {"joint_probabilities": last.predict_joint_proba(X)}
    for k, joint in enumerate(last.predict_joint(X).T):
        outputs |= {
            f"label_{k}": labels[:, k],
            f"probabilities_{k}": probabilities[k],
            f"joint_label_{k}": joint,
        }
    return outputs


def assert_onnx_agrees(model, X, graph=None, reference=False):
    graph = graph or to_onnx(model, X, check=False)
    onnx.checker.check_model(graph, full_check=True)
    found, expected = run(graph, X, reference), python_outputs(model, X)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if "label" in name:
            assert found[name].tolist() == values.tolist()
        else:
            np.testing.assert_allclose(found[name], values, atol=1e-5, rtol=1e-6)
    return graph
