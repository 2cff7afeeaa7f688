"""Threads, processes and a Dask cluster give the results of one core."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.model_selection import GridSearchCV

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.lingam import bootstrap_graph
from support import VARIANTS, answer, numeric_frame, printer_frames, python

X, y = numeric_frame(n=1200)
LOGS = printer_frames([110] * 200)


def jobs(n_jobs):
    """One result for each kind of parallel work."""
    options = {"n_jobs": n_jobs, "random_state": 0}
    grove = SONGClassifier(6, **options).fit(X, y).partial_fit(X, 1 - y).partial_fit(2 * X, y)
    search = GridSearchCV(
        SONGClassifier(2, random_state=0), {"max_children": [2, 8]}, cv=2, n_jobs=n_jobs
    )
    return [
        grove.predict_proba(X),
        *(
            LatentClassLiNGAM(2, method=m, n_init=4, **options).fit(X).score_samples(X)
            for m in ("em", "beta")
        ),
        *(
            answer(
                CollaborativeBNClassifier(user_column="user", method=m, **options).fit(*LOGS),
                LOGS[0][::50],
            )
            for m in ("hierarchical", "per_user")
        ),
        bootstrap_graph(LiNGAM(**options), X, n_resamples=30).direct_low,
        search.fit(X, y).cv_results_["mean_test_score"],
    ]


def assert_same_as_one_core(results):
    for found, expected in zip(results, jobs(1), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_local_backends(backend):
    with joblib.parallel_config(backend):
        results = jobs(2)
    assert_same_as_one_core(results)


class KillAWorker(FitCallback):
    """A callback that kills a worker when the first task has come back."""

    def __init__(self, pid):
        self.pid = pid

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        if self.pid:
            self.pid = os.kill(self.pid, signal.SIGKILL)


def test_a_dask_cluster_even_when_it_loses_a_worker():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    grove = SONGClassifier(60, random_state=0)
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        results = jobs(-1)
        ran_here = client.run(lambda dask_worker: dask_worker.state.executed_count)
        killer = KillAWorker(next(iter(client.run(os.getpid).values())))
        survivor = clone(grove).set_params(n_jobs=-1).set_callbacks(killer).fit(X, y)
    assert min(ran_here.values()) > 0
    assert killer.pid is None
    assert_same_as_one_core(results)
    np.testing.assert_array_equal(survivor.apply(X), grove.fit(X, y).apply(X))


@pytest.mark.parametrize("estimator", VARIANTS[2::2], ids=repr)
def test_threads_may_predict_at_once(estimator):
    model, parts = clone(estimator).fit(X, y), [X[k::16] for k in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for part, found in zip(
            parts, pool.map(lambda part: answer(model, part), parts), strict=True
        ):
            np.testing.assert_array_equal(found, answer(model, part))


INTERRUPTED = """
import signal, threading, numpy as np, sklearn_bcs
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
estimator = sklearn_bcs.{}
rows = np.random.default_rng(0).normal(size=(200_000, 4))
type(estimator)(2).fit(rows[:3000], rows[:3000, 0] > 0)  # LLVM's callbacks would swallow a signal
try:
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    estimator.fit(rows, rows[:, 0] > 0)
except KeyboardInterrupt:
    print("fitted" if hasattr(estimator, "n_features_in_") else "as before")
"""


@pytest.mark.parametrize("call", ["SONGClassifier(2000)", "LatentClassLiNGAM(6, n_init=50_000)"])
def test_ctrl_c_ends_a_long_fit(call):
    # In a process of its own: here, Hypothesis's garbage collection hook could swallow the signal.
    assert python(INTERRUPTED.format(call)) == "as before"
