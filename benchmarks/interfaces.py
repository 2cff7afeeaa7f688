"""Each public call through each interface, and the time to start."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_bcs
from sklearn_bcs.datasets import make_latent_class_lingam
from sklearn_bcs.lingam import estimate_effect, find_root_causes

from ._measure import seconds, shown, warm


def calls(_):
    yield "8 columns", "Call", "Rows", "array", "pandas", "polars", "Pipeline", "GridSearchCV"
    drawn = make_latent_class_lingam([10_000] * 2, 8, separation=0.5, random_state=5)
    names, y = list("abcdefgh"), drawn.target
    forms = [drawn.data, pd.DataFrame(drawn.data, columns=names), pl.DataFrame(drawn.data, names)]
    models = [
        sklearn_bcs.LiNGAM(),
        sklearn_bcs.LatentClassLiNGAM(2),
        sklearn_bcs.CollaborativeBNClassifier(),
        sklearn_bcs.SONGClassifier(),
        RandomForestClassifier(),
    ]
    for model in (m.set_params(random_state=0) for m in models):
        cases = [(clone(model), X) for X in forms]
        cases += [
            (make_pipeline(clone(model)), forms[0]),
            (GridSearchCV(model, {}, cv=2), forms[0]),
        ]
        predict = "predict" if hasattr(model, "predict") else "transform"
        steps = [("fit", 200), ("fit", 20_000), (predict, 1), (predict, 20_000)] + [
            ("partial_fit", 1)
        ] * hasattr(model, "partial_fit")
        for call, n in steps:
            measure = seconds if model is models[-1] else warm
            cells = [
                shown(measure(getattr(m, call), X[:n], *[y[:n]] * ("fit" in call), budget=0.2))
                if hasattr(m, call)
                else ""
                for m, X in cases
            ]
            yield type(model).__name__, f"`{call}`", f"{n:,}", *cells


def questions(_):
    yield "Call", "Rows", "array", "pandas", "polars"
    X = make_latent_class_lingam([100_000], 8, random_state=5).data
    rng = np.random.default_rng(0)
    log = np.column_stack([np.arange(100_000) % 2000, np.arange(100_000)])
    items = rng.zipf(1.3, len(log)) % 3000
    cells = defaultdict(list)
    for form in (
        lambda cells, _: cells,
        lambda cells, names: pd.DataFrame(cells, None, names),
        pl.DataFrame,
    ):
        rows = form(X, list("abcdefgh"))
        graph = sklearn_bcs.LiNGAM().fit(rows)
        cause, effect = graph.causal_order_[[0, -1]].tolist()
        clicks = form(log, ["user", "time"])
        users = sklearn_bcs.CollaborativeBNClassifier(user_column=0, time_column=1, random_state=0)
        users.fit(clicks[:90_000], items[:90_000])
        later = clicks[90_000:]
        for name, n, call in [
            *(
                ("estimate_effect", n, partial(estimate_effect, graph, rows[:n], cause, effect))
                for n in (1000, 100_000)
            ),
            *(
                ("find_root_causes", n, partial(find_root_causes, graph, rows[:n]))
                for n in (1, 100_000)
            ),
            *(
                ("with_history", n, partial(users.with_history, later[:n], items[90_000:][:n]))
                for n in (10, 10_000)
            ),
            *(
                (
                    "predict_top_k, unseen",
                    n,
                    partial(users.predict_top_k, later[:n], 10, exclude="seen"),
                )
                for n in (1, 1000)
            ),
        ]:
            cells[name, n].append(shown(warm(call, budget=0.2)))
    for (name, n), row in cells.items():
        yield name, f"{n:,}", *row


def start_up(_):
    yield "A new process imports, fits iris and scores it", "First ever", "After that"
    for module, name in [
        *(("sklearn_bcs", name) for name in sklearn_bcs.__all__),
        ("sklearn.ensemble", "RandomForestClassifier"),
    ]:
        script = (
            f"from {module} import {name} as Model; from sklearn.datasets import load_iris;"
            "X, y = load_iris(return_X_y=True); Model(random_state=0).fit(X, y).score(X, y)"
        )
        with tempfile.TemporaryDirectory() as cache:

            def run(script=script, cache=cache):
                subprocess.run(
                    [sys.executable, "-c", script],
                    env={**os.environ, "NUMBA_CACHE_DIR": cache},
                    check=True,
                )

            yield name, shown(seconds(run, budget=1e-9)), shown(seconds(run, budget=4))


TABLES = [calls, questions, start_up]
