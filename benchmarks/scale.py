"""Time and memory at a usual size and at ten times that. Linux only: it reads /proc."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs.datasets import make_latent_class_lingam, make_lingam, make_printer_logs
from sklearn_bcs.onnx import make_inputs, to_onnx

from ._measure import cost, session, shown, warm


def logs(n):
    drawn = make_printer_logs([20] * (n // 20), random_state=0)
    return pd.DataFrame(drawn.data), pd.DataFrame(drawn.target)


def classes(n, d=20):
    return make_classification(n, d, n_informative=min(d // 2, 40), n_classes=4, random_state=0)


def graph(n):
    return make_lingam(n, 20, random_state=0)[0], None


def mixture(n):
    return make_latent_class_lingam([n // 3] * 3, 20, random_state=0).data, None


def wide(n):
    return classes(n, 784)


def job(model, make, n):
    model.set_params(random_state=0)
    clone(model).fit(*make(3000 if make is not wide else 100))  # loads the kernels
    X, y = make(n)
    cells = [cost(model.fit, X, y)[1]]
    if isinstance(model, RandomForestClassifier):
        return [*cells, "", "", ""]
    exported, exporting = cost(to_onnx, model, X[:100])
    running = cost(session(exported).run, None, make_inputs(exported, X[:100_000]))[1]
    update = shown(warm(model.partial_fit, X[:20], y[:20], budget=0.2)) if y is not None else ""
    return [*cells, f"{exporting}; {exported.ByteSize() / 1e6:,.1f} MB file", running, update]


JOBS = {
    "LiNGAM, 20 variables": (LiNGAM(), graph, 100_000, 1_000_000),
    "LatentClassLiNGAM(3), 20 variables": (LatentClassLiNGAM(3), mixture, 10_000, 100_000),
    "CollaborativeBN, 20 rows a user": (
        CollaborativeBNClassifier(user_column="user"),
        logs,
        200_000,
        2_000_000,
    ),
    "SONG, 20 features": (SONGClassifier(), classes, 100_000, 1_000_000),
    "RandomForest(100), 20 features": (RandomForestClassifier(), classes, 100_000),
    "SONG, 784 features": (SONGClassifier(), wide, 10_000),
    "RandomForest(100), 784 features": (RandomForestClassifier(), wide, 10_000),
}


def growth(_):
    yield "Model", "Rows", "fit", "Export", "ONNX, up to 100,000 rows", "`partial_fit`, 20 rows"
    for name, (model, make, *sizes) in JOBS.items():
        for n in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                yield name, f"{n:,}", *fresh.submit(job, model, make, n).result()


TABLES = [growth]
