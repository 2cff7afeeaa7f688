"""SONGClassifier beside LightGBM, scikit-learn's random forest and river's ARF."""

import pickle
import time

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, early_stopping
from river.forest import ARFClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from sklearn.utils import gen_batches

from sklearn_bcs import SONGClassifier

from ._measure import read, seconds, shown, times, warm
from ._rdatasets import people_tables, raw_tables
from ._streams import flights, real_streams, streams

LOCAL_TABLES = "adult covertype_sample electricity magic satimage spambase vehicle"
BATCH = 100
REFIT_EVERY, WINDOW = 500, 5000  # rows, for LightGBM on a stream
PAPER = {"n_estimators": 25, "metric": "euclidean", "max_children": None}


def load(data, name):
    table = read(data, f"classification/{name}")
    labels = np.unique(table.pop("target"), return_inverse=True)[1]
    return np.ascontiguousarray(table, float), labels


def load_letter(data):
    X, y = load(data, "letter")
    return X[:16_000], y[:16_000], X[16_000:], y[16_000:]


def megabytes(model):
    return len(pickle.dumps(model)) / 1e6


def _with_categories(X):
    """Text as categories, which is how LightGBM takes it."""
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)


def _splits(data):
    """Each raw table with under 15 classes, 70% to train. LightGBM grows a tree for each class."""
    tables = []
    for name in LOCAL_TABLES.split():
        table = read(data, f"classification/{name}")
        table = table.sample(min(len(table), 10_000), random_state=0)
        tables.append((name, table, pd.factorize(table.pop("target"))[0]))
    for name, X, y in [*tables, *raw_tables()]:
        if y.max() < 15:
            X = _with_categories(X)
            yield name, *train_test_split(X, y, test_size=0.3, stratify=y, random_state=2)


def _lightgbm(**options):
    return LGBMClassifier(n_jobs=1, verbose=-1, **options)


def _stopped_early(X, y):
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.15, stratify=y, random_state=0)
    stop = early_stopping(20, verbose=False)
    return _lightgbm(n_estimators=1000).fit(X, y, eval_set=[(X_held, y_held)], callbacks=[stop])


def _mean_ratio(ours, theirs):
    return float(np.exp(np.log(np.divide(ours, theirs)).mean()))


def tables(data):
    yield "Raw tables", "Rows", "Log loss", "LightGBM, stopped early"
    rows = []
    for name, X, X_test, y, y_test in _splits(data):
        models = SONGClassifier(random_state=0).fit(X, y), _stopped_early(X, y)
        rows.append([len(X), *(log_loss(y_test, model.predict_proba(X_test)) for model in models)])
        yield name, *rows[-1]
    sizes, ours, theirs = np.transpose(rows)
    for name, own in (("under 1,500 rows", sizes < 1500), ("larger", sizes >= 1500)):
        ratios = _mean_ratio(ours[own], theirs[own]), np.median(ours[own] / theirs[own])
        yield f"Ratio on {own.sum()} {name}: mean, median", "", *(f"{r:.3f}" for r in ratios)


def table_speed(data):
    yield "fit", "Ours", "LightGBM, stopped early", "Ratio"
    ratios = []
    for name, X, _, y, _ in _splits(data):
        ours = warm(SONGClassifier(random_state=0).fit, X, y, budget=0.2)
        theirs = seconds(_stopped_early, X, y, budget=0.2)
        ratios.append(theirs / ours)
        yield name, shown(ours), shown(theirs), times(ratios[-1])
    yield "Median, and least", "", "", f"{times(np.median(ratios))}, {times(min(ratios))}"


def new_people(_):
    yield "Log loss on new people", "Ours", "With groups", "RandomForest", "The prior"
    rows = []
    for name, X, y, persons in people_tables():
        known, new = next(GroupShuffleSplit(test_size=0.4, random_state=0).split(X, y, persons))
        plain = pd.get_dummies(X).astype(float)
        plain = plain.fillna(plain.median()).to_numpy()
        model = SONGClassifier(random_state=0)
        answers = [
            model.fit(X.iloc[known], y[known], groups=groups).predict_proba(X.iloc[new])
            for groups in (None, persons[known])
        ]
        forest = RandomForestClassifier(random_state=0).fit(plain[known], y[known])
        prior = np.tile(np.bincount(y[known]) / len(known), (len(new), 1))
        answers += [forest.predict_proba(plain[new]).clip(1e-3, 1 - 1e-3), prior]
        rows.append([_log_loss(y[new], answer) for answer in answers])
        yield name, *rows[-1]
    losses = np.transpose(rows)
    yield "Over RandomForest's", *(_mean_ratio(own, losses[2]) for own in losses)


def _log_loss(y, probabilities):
    return float(-np.log(probabilities[np.arange(len(y)), y].clip(1e-4)).mean())


def _load_intents(data):
    intents = np.load(data / "streams/banking77.npz")
    return [intents[name] for name in ("X", "y", "X_test", "y_test")]


def _many_classes(data):
    yield "letter", *load_letter(data)
    yield "banking77", *_load_intents(data)
    for name in ("covertype_sample", "optdigits", "satimage", "segment", "vehicle"):
        X, X_test, y, y_test = train_test_split(*load(data, name), random_state=2)
        yield name, X, y, X_test, y_test


def _streamed(model, X, y, order, batch):
    for rows in gen_batches(len(y), batch):
        model.partial_fit(X[order[rows]], y[order[rows]])
    return model


def later_classes(data):
    yield "Accuracy", "One fit", "Shuffled", "A class at a time", "A seventh at a time"
    for name, X, y, X_test, y_test in _many_classes(data):
        shuffled = np.random.default_rng(0).permutation(len(y))
        models = [SONGClassifier(random_state=0).fit(X, y)]
        for at_once in (y.max() + 1, 1, max((y.max() + 1) // 7, 2)):
            order = shuffled[np.argsort(y[shuffled] // at_once, kind="stable")]
            models.append(_streamed(SONGClassifier(random_state=0), X, y, order, BATCH))
        yield name, *(model.score(X_test, y_test) for model in models)


def unknown_classes(data):
    X, y, X_test, y_test = _load_intents(data)
    yield "AUC for 19 unseen intents", "novelty", "Top probability", "Nearest neighbour"
    rows = []
    for seed in range(10, 15):
        unseen = np.random.default_rng(seed).choice(77, 19, replace=False)
        is_known = ~np.isin(y, unseen)
        model = SONGClassifier(random_state=0).fit(X[is_known], y[is_known])
        distances = pairwise_distances_argmin_min(X_test, X[is_known])[1]
        scores = model.novelty(X_test), -model.predict_proba(X_test).max(axis=1), distances
        rows.append([roc_auc_score(np.isin(y_test, unseen), score) for score in scores])
    yield "banking77, mean of 5 draws", *np.mean(rows, axis=0)


def beside_the_paper(data):
    yield "Accuracy after ten batches", "Ours", "The paper's settings"
    for name, X, y, X_test, y_test in _many_classes(data):
        order = np.random.default_rng(0).permutation(len(y))
        models = SONGClassifier(random_state=0), SONGClassifier(**PAPER, random_state=0)
        yield (
            name,
            *(_streamed(m, X, y, order, len(y) // 10 + 1).score(X_test, y_test) for m in models),
        )


def _letter_models():
    return {
        "ours": SONGClassifier(),
        "the paper's settings": SONGClassifier(**PAPER),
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


def _our_stream(X, y, batch, delay=0, **options):
    """Each row's probabilities, from the labels that have come by then."""
    X = X.to_numpy()
    model = SONGClassifier(random_state=0, **options).partial_fit(X[:1], y[:1], np.unique(y))
    found = np.zeros((len(y), len(model.classes_)))
    for start in range(1, len(y) - delay, batch):
        ahead = slice(start + delay, start + delay + batch)
        found[ahead] = model.predict_proba(X[ahead])
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    return found


def _river_stream(X, y, delay=0):
    model = ARFClassifier(seed=0, nominal_attributes=list(X.select_dtypes(exclude="number")))
    rows = X.to_dict("records")
    found = np.zeros((len(y), y.max() + 1))
    for k, label in enumerate(y[: len(y) - delay].tolist()):
        for known, chance in model.predict_proba_one(rows[k + delay]).items():
            found[k + delay, known] = chance
        model.learn_one(rows[k], label)
    return found


def _refitted_lightgbm(X, y, delay):
    """With smaller steps and trees than its defaults, which are too sure on a stream."""
    X = _with_categories(X)
    found = np.zeros((len(y), y.max() + 1))
    for stop in range(REFIT_EVERY, len(y) - delay, REFIT_EVERY):
        known = slice(max(stop - WINDOW, 0), stop)
        ahead = slice(stop + delay, stop + delay + REFIT_EVERY)
        model = _lightgbm(learning_rate=0.05, num_leaves=15).fit(X[known], y[known])
        found[ahead, model.classes_] = model.predict_proba(X[ahead])
    return found


def _numbered(named_streams):
    return ((name, X, np.unique(y, return_inverse=True)[1]) for name, X, y in named_streams)


def late_labels(data):
    yield "Accuracy / log loss", "Rows late", "Ours", "LightGBM on a window", "ARF"
    rows = []
    for name, X, y in _numbered(real_streams(data)):
        for delay in (300, 1000):
            scored = slice(REFIT_EVERY + delay, None)
            answers = _our_stream(X, y, 50, delay), _refitted_lightgbm(X, y, delay)
            answers = [found[scored] for found in (*answers, _river_stream(X, y, delay))]
            rows.append([_log_loss(y[scored], found) for found in answers])
            hits = [np.mean(found.argmax(axis=1) == y[scored]) for found in answers]
            yield name, delay, *map("{:.3f} / {:.3f}".format, hits, rows[-1], strict=True)
    losses = np.transpose(rows)
    yield "Log loss over LightGBM's", "", *(_mean_ratio(own, losses[1]) for own in losses)


def labels_at_once(data):
    yield "Predict, then learn, row by row", "label_delay=0", "The default", "ARF"
    rows = []
    for name, X, y in _numbered(streams(data)):
        answers = _our_stream(X, y, 1, label_delay=0), _our_stream(X, y, 1), _river_stream(X, y)
        rows.append([np.mean(found.argmax(axis=1) == y) for found in answers])
        yield name, *(f"{accuracy:.3f}" for accuracy in rows[-1])
    yield "Mean", *(f"{accuracy:.3f}" for accuracy in np.mean(rows, axis=0))


def stream_speed(data):
    yield "Predict, then learn", "ARF's rows a second", "Ours, row by row", f"Batches of {BATCH}"
    ratios = []
    for name, X, y in _numbered(streams(data)):
        _our_stream(X[:1000], y[:1000], 1)  # compiles
        theirs = seconds(_river_stream, X, y, budget=0.1)
        ours = [seconds(_our_stream, X, y, size, budget=0.5) for size in (1, BATCH)]
        ratios.append(np.divide(theirs, ours))
        yield name, f"{len(X) / theirs:,.0f}", *map(times, ratios[-1])
    yield "Median", "", *map(times, np.median(ratios, axis=0))


def _call_times(X, y):
    model = SONGClassifier(random_state=0)
    clocks = []
    for k in range(len(y)):
        start = time.perf_counter()
        model.partial_fit(X[k : k + 1], y[k : k + 1])
        clocks.append(time.perf_counter() - start)
    return clocks


def slowest_call(_):
    yield "partial_fit of one row", "Median", "Slowest"
    table, is_late = flights(1)
    wide = make_classification(8000, 384, n_informative=30, n_classes=10, random_state=0)
    for name, X, y in (("flights", table.to_numpy(), is_late), ("384 columns", *wide)):
        clocks = np.minimum(_call_times(X, y), _call_times(X, y))  # the first run compiles
        yield name, shown(np.median(clocks)), shown(clocks.max())


def two_threads(_):
    X, y = make_classification(200_000, 20, n_informative=10, n_classes=4, random_state=0)
    yield "200,000 × 20", "One thread", "Two", "Ratio"
    models = [SONGClassifier(n_jobs=n_jobs, random_state=0) for n_jobs in (1, 2)]
    for name, arguments in (("fit", (X, y)), ("predict", (X,))):
        one, two = (warm(getattr(model, name), *arguments) for model in models)
        yield name, shown(one), shown(two), times(one / two)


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
    late_labels,
    labels_at_once,
    later_classes,
    unknown_classes,
    tables,
    new_people,
    letter,
    beside_the_paper,
    endless,
    rare_class,
    table_speed,
    letter_speed,
    stream_speed,
    slowest_call,
    two_threads,
]
