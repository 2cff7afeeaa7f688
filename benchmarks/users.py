"""CollaborativeBNClassifier beside LightGBM, mixed logit, CatBoost and pyAgrum.

Only the tables whose names end in "speed" have timings.
"""

import pickle
from functools import partial
from itertools import chain, islice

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
from sklearn_bcs.bayesnet import neg_joint_log_loss
from sklearn_bcs.datasets import make_printer_logs

from ._choice_rivals import mixed_logit, next_choice_rivals
from ._logs import TRAIN_SHARE, fresh_logs, movies, panels, progress, tuned_logs
from ._measure import beside, read, seconds, shown, warm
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


def split(data, name):
    """X, y, and masks of the training rows and the test rows."""
    table = read(data, f"users/{name}")
    context, targets = SETS[name]
    if name in ("verbagg", "swissmetro", "coupon"):
        table = table.sample(frac=1, random_state=0)
    table = table[table.user.isin(np.unique(table.user)[:500])]
    if name == "nasa_jobs":
        table = table.groupby("user").head(100)
    if name == "insteval":
        table = table.astype({"lecturer": str, "dept": str})
    early = first_rows(table)
    return table.filter(regex=f"^user$|{context}"), table[targets], early, ~early


def joined(labels):
    return np.array(["|".join(map(str, row)) for row in np.asarray(labels, dtype=object)])


def log_loss(likelihoods):
    return float(-np.log(likelihoods).mean())


def table_loss(model, X, y):
    """The log loss of the joint target. Probabilities count from 1e-4, for the rivals' sake."""
    if isinstance(model, CollaborativeBNClassifier):
        probabilities = model.predict_joint_proba(X)
        is_true = joined(y)[:, None] == joined(model.joint_classes_)
    else:
        probabilities = model.predict_proba(X)
        is_true = joined(y)[:, None] == model.classes_
    return log_loss(np.maximum((probabilities * is_true).sum(axis=1), 1e-4))


def _over_best(loss, *rivals):
    return loss / min(rivals) - 1


def _compared(name, loss, *rivals):
    return name, *(f"{each:.3f}" for each in (loss, *rivals)), f"{_over_best(loss, *rivals):+.1%}"


def _mean(results):
    gains = [_over_best(*losses) for losses in results]
    return "Mean", *[""] * len(results[0]), f"{np.mean(gains):+.1%}"


def online(X, y):
    """The test rows' likelihoods, where each is predicted and then learned."""
    is_test = progress(X.user) > TRAIN_SHARE
    model = ours(time_column="time").fit(X[~is_test], y[~is_test])
    test = np.flatnonzero(is_test)
    turns = X[is_test].groupby("user").cumcount().to_numpy()
    likelihoods = np.empty(len(y))
    for turn in range(turns.max() + 1):  # each user's next row
        rows = test[turns == turn]
        batch = X.iloc[rows]
        is_true = y[rows, None] == model.classes_
        likelihoods[rows] = np.maximum((model.predict_proba(batch) * is_true).sum(axis=1), 1e-15)
        model.partial_fit(batch, y[rows])
    return likelihoods[is_test]


def next_choice(data):
    yield "Log loss", "ours", "Mixed counts", "LightGBM", "Over the better"
    for logs in (tuned_logs, fresh_logs):
        results = []
        for name, X, y in logs(data):
            results.append([log_loss(each) for each in (online(X, y), *next_choice_rivals(X, y))])
            yield _compared(f"{name}, {y.max() + 1} classes", *results[-1])
        yield _mean(results)


def alternatives(data):
    yield "Log loss", "ours", "Mixed logit", "Over it"
    results = []
    for name, X, y, options in panels(data):
        train = progress(X.user) <= TRAIN_SHARE
        loss = -neg_joint_log_loss(ours(**options).fit(X[train], y[train]), X[~train], y[~train])
        results.append([loss, log_loss(mixed_logit(X, y, train, **options))])
        yield _compared(name, *results[-1])
    yield _mean(results)


def _codes(X):
    return list(dict.fromkeys(["user", *X.select_dtypes(exclude="number")]))


def _catboost(X):
    options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return CatBoostClassifier(200, cat_features=_codes(X), **options)


def without_time(data):
    yield "Log loss", "ours", "CatBoost", "Best logistic", "Over the better"
    results = []
    for name, X, y, train, test in chain(((n, *split(data, n)) for n in SETS), user_tables()):
        one_hot = OneHotEncoder(handle_unknown="ignore")
        scaled = make_column_transformer((one_hot, _codes(X)), remainder=StandardScaler())
        rivals = [make_pipeline(e, LogisticRegression(max_iter=1000)) for e in (one_hot, scaled)]
        boosted, *logistic = (
            table_loss(rival.fit(X[train], joined(y[train])), X[test], y[test])
            for rival in (_catboost(X), *rivals)
        )
        loss = table_loss(ours().fit(X[train], y[train]), X[test], y[test])
        results.append([loss, boosted, min(logistic)])
        yield _compared(name, *results[-1])
    yield _mean(results)


def collaboration(data):
    """A fifth of the users have three rows to learn from, and are tested on their next five."""
    yield "Log loss of users with 3 rows", "Together", "Alone", "Change"
    films = movies().groupby("user").head(40)
    checkins = read(data, "users/checkins")
    lectures = read(data, "users/insteval")
    jobs, procs, *_ = split(data, "nasa_jobs")
    tasks = [
        ("films, with times", films[["user", "time"]], films.movieId, {"time_column": "time"}),
        ("films", films[["user"]], films.movieId, {}),
        ("venues", checkins[["user", "hour"]], checkins.venue, {}),
        ("lecturers", lectures.sample(frac=1, random_state=0)[["user"]], lectures.lecturer, {}),
        ("nasa_jobs", jobs, procs, {}),
        ('nasa_jobs, "per_user"', jobs, procs, {"method": "per_user"}),
    ]
    for name, X, y, options in tasks:
        y = y.loc[X.index]
        turn = X.groupby("user").cumcount()
        is_new = pd.factorize(X.user)[0] % 5 == 0
        train = ~is_new | (turn < 3)
        test = ~train & (turn < 8)
        losses = [
            -neg_joint_log_loss(model.fit(X[train], y[train]), X[test], y[test])
            for model in (ours(collaborate=flag, **options) for flag in (True, False))
        ]
        yield _compared(f"{name}, {len(y.drop_duplicates()):,} classes", *losses)


def speed(data):
    yield "Task", "ours", "Rival", "ratio"
    for name, X, y in islice(tuned_logs(data), 3):
        rival = seconds(next_choice_rivals, X, y)
        yield f"{name}, the whole run; LightGBM", *beside(warm(online, X, y), rival)
    for name, X, y, options in islice(panels(data), 3):
        train = progress(X.user) <= TRAIN_SHARE
        rival = seconds(partial(mixed_logit, X, y, train, **options))

        def fit_and_predict(X=X, y=y, train=train, options=options):
            return ours(**options).fit(X[train], y[train]).predict_proba(X[~train])

        yield f"{name}, fit and predict; mixed logit", *beside(warm(fit_and_predict), rival)
    for name in ("cracker", "coupon"):
        X, y, *_ = split(data, name)
        rival = seconds(_catboost(X).fit, X, joined(y))
        yield f"{name}, fit; CatBoost", *beside(warm(ours().fit, X, y), rival)


def catalogue_speed(_):
    """Simulated: each user favours 50 classes, and chooses any other in two rows of five."""
    n_rows = 600_000
    rng = np.random.default_rng(0)
    users = np.arange(n_rows) % 20_000
    favourites = users % 400 * 50 + rng.zipf(1.5, n_rows) % 50
    y = np.where(rng.random(n_rows) < 0.6, favourites, rng.integers(20_000, size=n_rows))
    X = pd.DataFrame(
        {"user": users, "time": np.arange(n_rows), "hour": rng.integers(24, size=n_rows)}
    )
    model = ours(time_column="time")
    model.fit(X[:2000], y[:2000]).predict_top_k(X[:2], 10)
    fit = seconds(model.fit, X, y)
    size = len(pickle.dumps(model))
    new_labels = iter(range(-1, -1000, -1))
    row = X[:1].assign(time=n_rows)
    new_class = seconds(lambda: model.partial_fit(row, [next(new_labels)]), budget=0.2)
    yield "20,000 users × 20,000 classes × 600,000 rows", "ours"
    yield "`fit`", shown(fit)
    yield "Saved", f"{size / 1e6:.0f} MB"
    yield "A row with a new class", f"{shown(new_class)}, {new_class / fit:.2%} of the fit"
    yield "A row with a known class", shown(seconds(model.partial_fit, row, [0], budget=0.2))
    yield "`predict_top_k`, 1,000 rows", shown(seconds(model.predict_top_k, X[-1000:], 10))


def learn_with_pyagrum(table, template=None):
    learner = pyagrum.BNLearner(table, template) if template else pyagrum.BNLearner(table)
    learner.setNumberOfThreads(1)
    structure = learner.useScoreBDeu().useGreedyHillClimbing().learnDAG()
    return learner.useScoreBIC().useSmoothingPrior(1).learnParameters(structure)


def paper_speed(data):
    yield "Task", "ours", "pyAgrum", "ratio"
    pyagrum.setNumberOfThreads(1)
    logs = make_printer_logs(random_state=0)
    X = pd.DataFrame(logs.data)
    y = pd.DataFrame(logs.target)
    whole = pd.concat([X.drop(columns="user"), y], axis=1)
    template = learn_with_pyagrum(whole)
    parts = [part for _, part in whole.groupby(X.user)]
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


TABLES = [
    next_choice,
    alternatives,
    without_time,
    collaboration,
    speed,
    catalogue_speed,
    paper_speed,
]
