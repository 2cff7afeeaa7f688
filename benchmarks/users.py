"""CollaborativeBNClassifier beside CatBoost, logistic regression and pyAgrum."""

import time
from functools import partial

import numpy as np
import pandas as pd
import pyagrum
from catboost import CatBoostClassifier
from pgmpy.structure_score import BDeu
from pyagrum.skbn import createBNClassifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs.bayesnet import _learning
from sklearn_bcs.datasets import make_printer_logs

from ._measure import beside, read, seconds, warm
from ._rdatasets import first_rows, user_tables

SETS = {  # context, as a pattern, and targets
    "cracker": ("disp_|feat_|price_", ["choice"]),
    "margarine": ("^P", ["brand", "form"]),
    "swissmetro": ("PURPOSE|^GA|CAR_AV|_TT|_CO|_HE", ["CHOICE"]),
    "coupon": ("^(destination|passanger|weather|time|coupon|expiration|direction_same)$", ["Y"]),
    "verbagg": ("Gender|Anger|scenario|mode", ["curse", "scold", "shout"]),
    "nasa_jobs": ("group|daypart|weekend|prev_", ["procs", "runtime_class"]),
    "insteval": ("age|service|dept|lecturer", ["rating"]),
}
ours = partial(CollaborativeBNClassifier, user_column="user", random_state=0)


def split(data, name, cut=False, seed=0):
    """X, y, and masks of the training rows, the test rows and a fifth of the users."""
    table = read(data, f"users/{name}")
    (context, targets) = SETS[name]
    rng = np.random.RandomState(seed)
    if name in ("verbagg", "swissmetro", "coupon"):
        table = table.sample(frac=1, random_state=rng)
    table = table[table.user.isin(np.unique(table.user)[:500])]
    table = table.groupby("user").head(100) if name == "nasa_jobs" else table
    table = table.astype({"lecturer": str, "dept": str}) if name == "insteval" else table
    turn, users, early = table.groupby("user").cumcount(), table.user.unique(), first_rows(table)
    few = table.user.isin(rng.permutation(users)[: len(users) // 5])
    return (
        table.filter(regex=f"^user$|{context}"),
        table[targets],
        early & ~(cut & few & (turn >= 5)),
        ~early,
        few,
    )


def joined(labels):
    return np.array(["|".join(map(str, row)) for row in np.asarray(labels, dtype=object)])


def row_scores(model, X, y):
    """Whether each row's joint target is right, and its log loss. Probabilities count from 1e-4."""
    if isinstance(model, CollaborativeBNClassifier):
        p, classes = model.predict_joint_proba(X), joined(model.joint_classes_)
    else:
        p, classes = model.predict_proba(X), model.classes_
    true = joined(y)[:, None] == classes
    return np.array(
        [
            true[np.arange(len(p)), p.argmax(axis=1)],
            -np.log(np.maximum((p * true).sum(axis=1), 1e-4)),
        ]
    )


def accuracy(data, cut=False):
    return _beside_the_rivals((name, *split(data, name, cut)[:4]) for name in SETS)


def other_data(_):
    return _beside_the_rivals(user_tables())


def _beside_the_rivals(sets):
    yield (
        "Accuracy / log loss",
        "ours",
        '"per_user"',
        "CatBoost",
        "Best logistic",
        "Best rival's loss",
        "fit",
        "CatBoost's",
        "ratio",
    )
    results = []
    for name, X, y, train, test in sets:
        codes = list(dict.fromkeys(["user", *X.select_dtypes(exclude="number")]))
        labels = joined(y[train])
        one_hot, start = OneHotEncoder(handle_unknown="ignore"), time.perf_counter()
        boosted = CatBoostClassifier(
            200, thread_count=1, verbose=0, cat_features=codes, allow_writing_files=False
        ).fit(X[train], labels)
        peer = time.perf_counter() - start
        speed = beside(warm(ours().fit, X[train], y[train]), peer)
        encoders = one_hot, make_column_transformer((one_hot, codes), remainder=StandardScaler())
        models = [ours(method=m).fit(X[train], y[train]) for m in ("hierarchical", "per_user")] + [
            boosted
        ]
        models += [
            make_pipeline(e, LogisticRegression(max_iter=1000)).fit(X[train], labels)
            for e in encoders
        ]
        scores = [row_scores(model, X[test], y[test]).mean(axis=1) for model in models]
        results.append(
            [*scores[:3], min(scores[3:], key=lambda s: s[1]), min(scores[2:], key=lambda s: s[1])]
        )
        yield name, *_cells(results[-1]), *speed
    yield "Mean", *_cells(np.mean(results, axis=0)), "", "", ""


def _cells(scores):
    return *(f"{right:.3f} / {loss:.3f}" for right, loss in scores[:4]), f"{scores[4][1]:.3f}"


def accuracy_with_few_rows(data):
    header, *_, mean = accuracy(data, cut=True)
    yield "A fifth of the users cut to 5 rows", *header[1:6]
    yield mean[:6]


def changes(data):
    """Each is a difference in log loss, in the mean over the sets and three splits."""
    yield "Change in log loss", "hierarchical", '"per_user"'
    names = [
        "Collaboration, users with 5 rows",
        "Collaboration, the other users",
        "The caps on lenders, against every user lending",
        "The last third by `partial_fit` in 20 batches, against `fit`",
    ]
    columns = [
        np.mean([_changes(data, name, method, seed) for name in SETS for seed in range(3)], axis=0)
        for method in ("hierarchical", "per_user")
    ]
    for name, row in zip(names, np.transpose(columns), strict=True):
        yield name, *(f"{value:+.1%}" if "third" in name else f"{value:+.4f}" for value in row)


def _changes(data, name, method, seed):
    X, y, train, test, few = split(data, name, True, seed)

    def losses(model):
        return row_scores(model, X[test], y[test])[1]

    together, alone = (
        losses(ours(method=method, collaborate=c).fit(X[train], y[train])) for c in (True, False)
    )
    caps = {cap: getattr(_learning, cap) for cap in ("_EXACT_USERS", "_POOL", "_SLOTS")}
    vars(_learning).update(dict.fromkeys(caps, 501))
    exact = losses(ours(method=method).fit(X[train], y[train]))
    vars(_learning).update(caps)
    last = train & (
        X[train].groupby("user").cumcount(ascending=False)
        < X[train].groupby("user").user.transform("size") // 3
    ).reindex(X.index, fill_value=False)
    model = ours(method=method).fit(X[train & ~last], y[train & ~last])
    for rows in np.array_split(np.flatnonzero(last), 20):
        model.partial_fit(X.iloc[rows], y.iloc[rows])
    updated = losses(model)
    gain, few = together - alone, few[test].to_numpy()
    return (
        gain[few].mean(),
        gain[~few].mean(),
        (together - exact).mean(),
        updated.mean() / together.mean() - 1,
    )


def learn_with_pyagrum(table, template=None):
    learner = pyagrum.BNLearner(table, template) if template else pyagrum.BNLearner(table)
    learner.setNumberOfThreads(1)
    structure = learner.useScoreBDeu().useGreedyHillClimbing().learnDAG()
    return learner.useScoreBIC().useSmoothingPrior(1).learnParameters(structure)


def speed(data):
    yield "Task", "ours", "pyAgrum", "ratio"
    pyagrum.setNumberOfThreads(1)
    logs = make_printer_logs(random_state=0)
    X, y = pd.DataFrame(logs.data), pd.DataFrame(logs.target)
    whole = pd.concat([X.drop(columns="user"), y], axis=1)
    template, parts = learn_with_pyagrum(whole), [part for _, part in whole.groupby(X.user)]
    peer = seconds(lambda: [learn_with_pyagrum(part, template) for part in parts])
    yield (
        f'`"per_user"` fit, 76 users, {len(X):,} rows',
        *beside(warm(ours(method="per_user").fit, X, y), peer),
    )
    rows = X.sample(10_000, random_state=0)
    rival = createBNClassifier(learningMethod="GHC", scoringType="BDeu").fit(
        X.drop(columns="user"), y.modelName
    )
    peer = seconds(rival.predict_proba, rows.drop(columns="user"))
    for method in ("hierarchical", "per_user"):
        yield (
            f"`predict_proba`, 10,000 rows, {method}",
            *beside(warm(ours(method=method).fit(X, y.modelName).predict_proba, rows), peer),
        )
    pyagrum.initRandom(1)
    alarm = pyagrum.generateSample(
        pyagrum.loadBN(str(data / "networks/alarm.bif")), 20_000, with_labels=True
    )[0].astype(str)
    model = ours(user_column=None, method="per_user", equivalent_sample_size=1)
    yield (
        "One network, 20,000 ALARM rows",
        *beside(
            warm(model.fit, alarm.iloc[:, 1:], alarm.iloc[:, 0]),
            seconds(learn_with_pyagrum, alarm, budget=3),
        ),
    )
    theirs = learn_with_pyagrum(alarm)
    score = BDeu(alarm.astype("category"), equivalent_sample_size=1)
    graphs = (
        model.network(),
        [tuple(theirs.variable(end).name() for end in arc) for arc in theirs.arcs()],
    )
    yield (
        "Its BDeu score; higher is better",
        *(
            f"{sum(score.local_score(b, tuple(a for a, c in edges if c == b)) for b in alarm):,.0f}"
            for edges in graphs
        ),
        "",
    )


TABLES = [accuracy, other_data, accuracy_with_few_rows, changes, speed]
