"""SONGClassifier beside scikit-learn's forests and river."""

import pickle
import time

import numpy as np
from river.forest import AMFClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedShuffleSplit
from sklearn.utils import gen_batches

from sklearn_bcs import SONGClassifier

from ._measure import read, seconds, shown, times, warm
from ._rdatasets import classification_tables


def load(data, name):
    table = read(data, f"classification/{name}")
    return np.ascontiguousarray(table.drop(columns="target"), float), np.unique(
        table.target, return_inverse=True
    )[1]


def load_letter(data):
    X, y = load(data, "letter")
    return X[:16_000], y[:16_000], X[16_000:], y[16_000:]


def letter(data):
    X, y, X_test, y_test = load_letter(data)
    yield "letter", "Accuracy, 5 seeds", "fit", "predict 4,000", "Pickle"
    models = {
        "ours": SONGClassifier(),
        "RandomForest(100)": RandomForestClassifier(),
        "ExtraTrees(100)": ExtraTreesClassifier(),
        "the paper's settings": SONGClassifier(25, metric="euclidean", max_children=None),
    }
    rows = []
    for name, model in models.items():
        right = np.mean(
            [
                model.set_params(random_state=s).fit(X, y).score(X_test, y_test)
                for s in range(10, 15)
            ]
        )
        rows.append(
            np.array(
                [
                    seconds(model.fit, X, y, budget=2),
                    seconds(model.predict, X_test),
                    len(pickle.dumps(model)),
                ]
            )
        )
        yield name, f"{right:.4f}", *map(shown, rows[-1][:2]), f"{rows[-1][2] / 1e6:.0f} MB"
    yield "RandomForest over ours", "", *map(times, rows[1] / rows[0])


def accuracy(data):
    names = sorted(path.name.split(".")[0] for path in (data / "classification").iterdir())
    return _beside_the_forest((name, *load(data, name)) for name in names)


def other_data(_):
    return _beside_the_forest(classification_tables())


def _beside_the_forest(sets):
    yield "Accuracy / log loss", "ours", "RandomForest(100)", "fit ratio"
    means = []
    for name, X, y in sets:
        splitter = (
            StratifiedShuffleSplit(2, test_size=0.25, random_state=7)
            if len(X) > 2500
            else RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=7)
        )
        scores = []
        for seed, (train, test) in enumerate(splitter.split(X, y)):
            for make in (SONGClassifier, RandomForestClassifier):
                start, model = time.perf_counter(), make(random_state=seed).fit(X[train], y[train])
                took, p = time.perf_counter() - start, model.predict_proba(X[test])
                scores.append(
                    [
                        np.mean(p.argmax(axis=1) == y[test]),
                        log_loss(y[test], p, labels=model.classes_),
                        took,
                    ]
                )
        means.append(np.reshape(scores, (-1, 2, 3)).mean(axis=0))
        yield (
            name,
            *(f"{a:.3f} / {b:.3f}" for a, b, _ in means[-1]),
            times(means[-1][1, 2] / means[-1][0, 2]),
        )
    yield "Mean", *(f"{a:.4f} / {b:.3f}" for a, b, _ in np.mean(means, axis=0)), ""


def stream(X, y, batch, predict=False):
    """The model, its accuracy on each batch before learning it, and its rows a second."""
    model, right, start = SONGClassifier(random_state=0), 0, time.perf_counter()
    for rows in gen_batches(len(X), batch):
        if predict and rows.start:
            right += np.count_nonzero(model.predict(X[rows]) == y[rows])
        model.partial_fit(X[rows], y[rows])
    return model, right / len(X), len(X) / (time.perf_counter() - start)


def stream_river(X, y, predict=False):
    rows = [dict(enumerate(x)) for x in X.tolist()]
    model = AMFClassifier(seed=0)
    right = 0
    start = time.perf_counter()
    for x, label in zip(rows, y.tolist(), strict=True):
        right += predict and model.predict_one(x) == label
        model.learn_one(x, label)
    return model, right / len(X), len(X) / (time.perf_counter() - start)


def streams(data):
    X, y, X_test, y_test = load_letter(data)
    yield "One pass", "Accuracy", "Sorted by class", "Rows a second", "Over river's"
    stream(X, y, 100, predict=True)
    rival, _, peer = stream_river(X, y)
    right = np.mean([rival.predict_one(dict(enumerate(x))) for x in X_test] == y_test)
    yield "letter, river's AMFClassifier", f"{right:.3f}", "", f"{peer:,.0f}", ""
    order = np.argsort(y, kind="stable")
    for batch in (1, 100, 1000):
        (model, _, rate), by_class = stream(X, y, batch), stream(X[order], y[order], batch)[0]
        yield (
            f"letter, batches of {batch:,}",
            *(f"{m.score(X_test, y_test):.3f}" for m in (model, by_class)),
            f"{rate:,.0f}",
            times(rate / peer),
        )
    X, y = load(data, "electricity")
    _, right, peer = stream_river(X, y, predict=True)
    yield "electricity, predict then learn, river", f"{right:.3f}", "", f"{peer:,.0f}", ""
    for batch in (1, 100):
        _, right, rate = stream(X, y, batch, predict=True)
        yield (
            f"electricity, the same, batches of {batch}",
            f"{right:.3f}",
            "",
            f"{rate:,.0f}",
            times(rate / peer),
        )


def threads(data):
    yield "Two threads over one", "fit", "predict"
    sets = {name: load(data, name) for name in ("letter", "electricity")}
    for name, (X, y) in {**sets, "simulated": make_classification(200_000, random_state=0)}.items():
        models = [SONGClassifier(n_jobs=n, random_state=0) for n in (1, 2)]
        fits = [warm(m.fit, X, y, budget=2) for m in models]
        predictions = [warm(m.predict, X) for m in models]
        yield (
            f"{name}, {len(X):,} rows",
            times(fits[0] / fits[1]),
            times(predictions[0] / predictions[1]),
        )


TABLES = [letter, accuracy, other_data, streams, threads]
