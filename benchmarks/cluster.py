"""`sklearn_bcs.dask` on Parquet files and a local cluster of two workers. Linux only."""

import logging
import pickle
import tempfile
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import log_loss

from sklearn_bcs import CollaborativeBNClassifier, LiNGAM, SONGClassifier, dask
from sklearn_bcs.datasets import make_printer_logs

from ._measure import cost, peak_memory

FILE_ROWS = 100_000
IN_MEMORY_BYTES = 1e9  # of Parquet files, up to which one `fit` is run beside the cluster's
USERS = CollaborativeBNClassifier(user_column="user", random_state=0)
GROVE = SONGClassifier(random_state=0)


def logs(n_rows):
    """Files of print jobs in time order, ten for each user, so every file has many users."""
    drawn = make_printer_logs([11] * (n_rows // 10), random_state=0)
    table = pd.DataFrame(drawn.data).assign(target=drawn.target["modelName"])
    turn = np.arange(len(table)) % 11
    training = table.iloc[np.argsort(turn, kind="stable")[:n_rows]]
    files = (training[start : start + FILE_ROWS] for start in range(0, n_rows, FILE_ROWS))
    return files, table[turn == 10][:50_000]


def measurements(n_rows, n_columns=20):
    """Files of a linear causal chain, each sorted by a noisy class that is not linear in it."""

    def draw(seed):
        rng = np.random.default_rng(seed)
        X = rng.laplace(size=(FILE_ROWS, n_columns))
        for j in range(1, n_columns):
            X[:, j] += 0.5 * X[:, j - 1]
        odds = np.c_[X[:, 0] * X[:, 5] / 2, 2 * np.sin(X[:, 2]), X[:, 9] - X[:, 3]]
        chance = softmax(odds, axis=1).cumsum(axis=1)
        target = (rng.random((FILE_ROWS, 1)) > chance[:, :2]).sum(axis=1)
        return pd.DataFrame(X).add_prefix("x").assign(target=target).sort_values("target")

    return map(draw, range(1, 1 + n_rows // FILE_ROWS)), draw(0)


def readings(n_rows):
    """The files of `measurements`, from 20,000 users who each favour a class of their own."""

    def with_users(rows, seed):
        rng = np.random.default_rng(seed)
        users = rng.integers(20_000, size=len(rows))
        return rows.assign(
            user=users, target=rows.target.mask(rng.random(len(rows)) < 0.3, users % 3)
        )

    files, test = measurements(n_rows)
    return (with_users(rows, seed) for seed, rows in enumerate(files, 1)), with_users(test, 0)


@contextmanager
def parquet(files):
    with tempfile.TemporaryDirectory() as folder:
        for number, rows in enumerate(files):
            rows.to_parquet(f"{folder}/{number:05}.parquet", index=False, compression=None)
        yield Path(folder)


@contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(2, threads_per_worker=1, memory_limit="1GB", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def fit(estimator, folder):
    X = dd.read_parquet(folder)
    return dask.fit(estimator, X.drop(columns="target"), X.target, progress=False)


def loss(model, test):
    X = test.drop(columns="target")
    if isinstance(model, LiNGAM):
        return -model.score(X)
    return log_loss(test.target, model.predict_proba(X))


JOBS = [  # the estimator, its data and the sizes
    (USERS, logs, [1_000_000, 10_000_000]),
    (USERS, readings, [4_000_000]),
    (GROVE, measurements, [2_000_000, 20_000_000]),
    (LiNGAM(random_state=0), measurements, [2_000_000, 20_000_000]),
]


def growth(_, jobs=JOBS):
    yield (
        *("Estimator", "Rows", "Parquet", "Time, and the caller's memory", "A worker's peak"),
        *("Model", "Log loss", "Of one `fit`"),
    )
    for estimator, make, sizes in jobs:
        with two_workers() as client:
            with parquet(make(3 * FILE_ROWS)[0]) as folder:
                fit(estimator, folder)  # loads the kernels
            for n_rows in sizes:
                files, test = make(n_rows)
                with parquet(files) as folder:
                    size = sum(path.stat().st_size for path in folder.iterdir())
                    model, spent = cost(fit, estimator, folder)
                    reference = ""
                    if size < IN_MEMORY_BYTES:
                        X = pd.read_parquet(folder)
                        y = X.pop("target")
                        reference = f"{loss(clone(estimator).fit(X, y), test):.4f}"
                yield (
                    *(type(model).__name__, f"{n_rows:,}", f"{size / 1e6:,.0f} MB", spent),
                    f"{max(client.run(peak_memory).values()):,.0f} MB",
                    f"{len(pickle.dumps(model)) / 1e6:,.1f} MB",
                    *(f"{loss(model, test):.4f}", reference),
                )


def wide_users(_):
    """The row of `growth` in which users have many rows of many numbers."""
    return growth(None, JOBS[1:2])


TABLES = [growth]
