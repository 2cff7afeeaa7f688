"""SONGClassifier beside LightGBM, scikit-learn's random forest and river's ARF and SRP."""

import pickle
import time

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from river.ensemble import SRPClassifier
from river.forest import ARFClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.utils import gen_batches

from sklearn_bcs import SONGClassifier

from ._measure import read, seconds, shown, times, warm
from ._rdatasets import raw_tables
from ._streams import streams

LOCAL_TABLES = "adult covertype_sample electricity magic satimage spambase vehicle"
BATCH = 100


def load(data, name):
    table = read(data, f"classification/{name}")
    labels = np.unique(table.pop("target"), return_inverse=True)[1]
    return np.ascontiguousarray(table, float), labels


def load_letter(data):
    X, y = load(data, "letter")
    return X[:16_000], y[:16_000], X[16_000:], y[16_000:]


def megabytes(model):
    return len(pickle.dumps(model)) / 1e6


def _splits(data):
    """Each raw table, 70% to train. Text is categorical, which is how LightGBM takes it."""
    tables = []
    for name in LOCAL_TABLES.split():
        table = read(data, f"classification/{name}")
        tables.append((name, table, pd.factorize(table.pop("target"))[0]))
    for name, X, y in [*tables, *raw_tables()]:
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
        X.columns = [f"x{j}" for j in range(X.shape[1])]
        yield name, *train_test_split(X, y, test_size=0.3, stratify=y, random_state=1)


def _lightgbm():
    return LGBMClassifier(n_jobs=1, verbose=-1)


def _for_the_forest(X):
    """One-hot, without the columns of over 30 categories, and missing values at the median."""
    many = [c for c in X.select_dtypes("category") if len(X[c].cat.categories) > 30]
    X = pd.get_dummies(X.drop(columns=many if len(X) < 10_000 else [])).astype(float)
    return X.fillna(X.median())


def tables(data):
    yield "Raw tables", "Rows", "Log loss", "LightGBM", "MB", "RandomForest's MB"
    rows = []
    for name, X, X_test, y, y_test in _splits(data):
        models = SONGClassifier(random_state=0).fit(X, y), _lightgbm().fit(X, y)
        losses = [log_loss(y_test, model.predict_proba(X_test)) for model in models]
        # A forest's size is proportional to its trees.
        forest = RandomForestClassifier(10, random_state=0).fit(_for_the_forest(X), y)
        rows.append([len(X), *losses, megabytes(models[0]), 10 * megabytes(forest)])
        yield name, *rows[-1]
    sizes, ours, theirs, our_bytes, their_bytes = np.transpose(rows)
    for name, own in (("all", sizes > 0), ("3,000 rows or more", sizes >= 3000)):
        yield f"Mean of {own.sum()}: {name}", "", ours[own].mean(), theirs[own].mean(), "", ""
    yield "Median ratio", "", np.median(ours / theirs), "", np.median(our_bytes / their_bytes), ""


def table_speed(data):
    yield "fit", "Ours", "LightGBM", "Ratio"
    ratios = []
    for name, X, _, y, _ in _splits(data):
        if y.max() >= 15:  # LightGBM grows a tree for each class, and would take minutes
            continue
        ours = warm(SONGClassifier(random_state=0).fit, X, y, budget=0.2)
        theirs = seconds(_lightgbm().fit, X, y, budget=0.2)
        ratios.append(theirs / ours)
        yield name, shown(ours), shown(theirs), times(ratios[-1])
    yield "Median, and least", "", "", f"{times(np.median(ratios))}, {times(min(ratios))}"


def _letter_models():
    return {
        "ours": SONGClassifier(),
        "the paper's settings": SONGClassifier(25, metric="euclidean", max_children=None),
        "RandomForest(100)": RandomForestClassifier(),
    }


def letter(data):
    X, y, X_test, y_test = load_letter(data)
    yield "letter", "Accuracy, 5 seeds", "MB"
    for name, model in _letter_models().items():
        scores = [
            model.set_params(random_state=s).fit(X, y).score(X_test, y_test) for s in range(10, 15)
        ]
        yield name, f"{np.mean(scores):.4f}", megabytes(model)


def letter_speed(data):
    X, y, X_test, _ = load_letter(data)
    yield "letter", "fit", "predict 4,000"
    for name, model in _letter_models().items():
        yield name, shown(warm(model.fit, X, y)), shown(warm(model.predict, X_test))


def _our_stream(X, y, batch):
    """The share of rows that are predicted right before they are learned."""
    X = X.to_numpy()
    model = SONGClassifier(random_state=0)
    n_right = 0
    for rows in gen_batches(len(X), batch):
        if rows.start:
            n_right += np.count_nonzero(model.predict(X[rows]) == y[rows])
        model.partial_fit(X[rows], y[rows])
    return n_right / len(X)


def _river_stream(model, X, y, batch):
    rows = X.to_dict("records")
    labels = y.tolist()
    n_right = 0
    for own in gen_batches(len(rows), batch):
        pairs = list(zip(rows[own], labels[own], strict=True))
        n_right += sum(model.predict_one(row) == label for row, label in pairs)
        for row, label in pairs:
            model.learn_one(row, label)
    return n_right / len(rows)


def _river_models(X):
    nominal = list(X.select_dtypes(exclude="number"))
    srp = SRPClassifier(seed=0)
    srp = SRPClassifier(srp.model.clone({"nominal_attributes": nominal}), seed=0)
    return ARFClassifier(seed=0, nominal_attributes=nominal), srp


def drift(data):
    yield "Predict, then learn", "Ours", "ARF", "SRP", f"Ours, batches of {BATCH}", "ARF, the same"
    rows = []
    for name, X, y in streams(data):
        one_by_one = [_river_stream(model, X, y, 1) for model in _river_models(X)]
        in_batches = _our_stream(X, y, BATCH), _river_stream(_river_models(X)[0], X, y, BATCH)
        rows.append([_our_stream(X, y, 1), *one_by_one, *in_batches])
        yield name, *(f"{accuracy:.3f}" for accuracy in rows[-1])
    yield "Mean", *(f"{accuracy:.3f}" for accuracy in np.mean(rows, axis=0))


def drift_speed(data):
    yield "Predict, then learn", "ARF's rows a second", "Ours, row by row", f"Batches of {BATCH}"
    ratios = []
    for name, X, y in streams(data):
        _our_stream(X[:1000], y[:1000], 1)  # compiles
        start = time.perf_counter()
        _river_stream(_river_models(X)[0], X, y, 1)
        theirs = time.perf_counter() - start
        ratios.append(
            [theirs / seconds(_our_stream, X, y, size, budget=0.5) for size in (1, BATCH)]
        )
        yield name, f"{len(X) / theirs:,.0f}", *map(times, ratios[-1])
    yield "Median", "", *map(times, np.median(ratios, axis=0))


def steady(data):
    X, y, X_test, y_test = load_letter(data)
    yield "letter as a stream", "Accuracy", "Sorted by class"
    for batch in (1, BATCH):
        scores = []
        for order in (np.arange(len(y)), np.argsort(y, kind="stable")):
            model = SONGClassifier(random_state=0)
            for rows in gen_batches(len(y), batch):
                model.partial_fit(X[order[rows]], y[order[rows]])
            scores.append(model.score(X_test, y_test))
        yield f"batches of {batch}", *scores


def endless(_):
    yield "12 columns, 30% of labels random", "Nodes a tree", "MB saved"
    X, y = make_classification(2_000_000, 12, flip_y=0.3, random_state=0)
    model = SONGClassifier(random_state=0)
    for rows in gen_batches(len(X), 10_000):
        model.partial_fit(X[rows], y[rows])
        if rows.stop % 500_000 == 0:
            yield f"{rows.stop:,} rows", int(model.n_nodes_.max()), megabytes(model)


def rare_class(_):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 6))
    y = rng.random(len(X)) < 0.002
    X[y, :2] += 1.5
    yield "0.2% positives", "AUC", "Mean probability"
    for model in (SONGClassifier(random_state=0), LogisticRegression(), _lightgbm()):
        p = model.fit(X[::2], y[::2]).predict_proba(X[1::2])[:, 1]
        yield type(model).__name__, roc_auc_score(y[1::2], p), p.mean()


TABLES = [
    tables,
    letter,
    drift,
    steady,
    endless,
    rare_class,
    table_speed,
    letter_speed,
    drift_speed,
]
