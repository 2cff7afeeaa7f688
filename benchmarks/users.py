"""CollaborativeBNClassifier beside LightGBM, recommenders, mixed logit, CatBoost and pyAgrum.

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
from sklearn_bcs.onnx import make_inputs, to_onnx

from ._choice_rivals import (
    alternating_least_squares,
    boosted_lags,
    ease,
    mixed_logit,
    next_choice_rivals,
    sequence_neighbours,
    user_items,
)
from ._logs import (
    TRAIN_SHARE,
    catalogues,
    event_logs,
    further_logs,
    movies,
    panels,
    progress,
    tuned_logs,
)
from ._measure import beside, read, seconds, session, shown, warm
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
    for logs in (tuned_logs, further_logs):
        results = []
        for name, X, y in logs(data):
            results.append([log_loss(each) for each in (online(X, y), *next_choice_rivals(X, y))])
            yield _compared(f"{name}, {y.max() + 1} classes", *results[-1])
        yield _mean(results)


def _ranking(best, truth):
    """HR and NDCG of each row's list."""
    is_hit = best == truth[:, None]
    gains = is_hit @ (1 / np.log2(np.arange(best.shape[1]) + 2))
    return is_hit.any(axis=1).mean(), gains.mean()


def _best_unseen(scores_of, chosen):
    """Each user's ten items with the highest scores, of those that they have not had."""
    lists = []
    for some in np.array_split(np.arange(chosen.shape[0]), chosen.shape[0] // 500 + 1):
        scores = scores_of(some)
        scores[chosen[some].nonzero()] = -np.inf
        best = np.argpartition(-scores, 10, axis=1)[:, :10]
        order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1)
        lists.append(np.take_along_axis(best, order, axis=1))
    return np.concatenate(lists)


def next_item(data):
    """Each user's last row is the test. EASE is left out where its matrix takes minutes."""
    yield "HR@10 / NDCG@10", "ours", "Sequence neighbours", "ALS", "EASE", "NDCG over the best"
    for name, X, y, is_test in catalogues(data):
        model = ours(time_column="time").fit(X[~is_test], y[~is_test])
        lists = [model.predict_top_k(X[is_test], 10, exclude="seen")[0]]
        train = X.user[~is_test].to_numpy(), y[~is_test], y.max() + 1
        rivals = [sequence_neighbours, alternating_least_squares, *[ease] * (name != "beauty")]
        lists += [_best_unseen(rival(*train), user_items(*train)) for rival in rivals]
        results = [_ranking(best, y[is_test]) for best in lists]
        cells = [f"{rate:.3f} / {gain:.3f}" for rate, gain in results]
        lead = results[0][1] / max(gain for _, gain in results[1:]) - 1
        yield f"{name}, {y.max() + 1:,} items", *[*cells, ""][:4], f"{lead:+.0%}"


def next_activity(data):
    """The first two thirds of the cases train."""
    yield "Log loss in new cases", "ours", "LightGBM on lags", "Over it"
    for name, X, y, is_test in event_logs(data):
        model = ours(time_column="time").fit(X[~is_test], y[~is_test])
        loss = -neg_joint_log_loss(model, X[is_test], y[is_test])
        yield _compared(name, loss, log_loss(boosted_lags(X, y, is_test)))


def updates(_):
    """MovieLens in order of time: 70% are fitted, 25% come in 50 batches, the rest is scored."""
    yield "Log loss", "After `partial_fit`", "A new `fit`", "Over it"
    films = movies()
    X = films[["user", "time"]]
    y = films.movieId.to_numpy()
    first, last = (int(share * len(y)) for share in (0.7, 0.95))
    updated = ours(time_column="time").fit(X[:first], y[:first])
    for rows in np.array_split(np.arange(first, last), 50):
        updated.partial_fit(X.iloc[rows], y[rows])
    anew = ours(time_column="time").fit(X[:last], y[:last])
    losses = (-neg_joint_log_loss(model, X[last:], y[last:]) for model in (updated, anew))
    yield _compared("MovieLens", *losses)


def _wrong_signs(model, X, prices):
    """The share of rows and brands in which a tenth more on the price makes the brand likelier."""
    before = model.predict_proba(X)
    rises = []
    for label, column in prices.items():
        after = model.predict_proba(X.assign(**{column: 1.1 * X[column]}))
        rises.append((after - before)[:, model.classes_ == label] > 1e-9)
    return np.mean(rises)


def prices(data):
    yield "A dearer class becomes likelier", "Without times", "With times"
    for name, X, y, options in panels(data):
        given = options["alternatives"]
        columns = next(given[key] for key in ("price", "pf", "CO") if key in given)
        train = progress(X.user) <= TRAIN_SHARE
        timed = X.assign(time=np.arange(len(X)))
        shares = [
            _wrong_signs(ours(**options, **more).fit(rows[train], y[train]), rows[~train], columns)
            for rows, more in ((X, {}), (timed, {"time_column": "time"}))
        ]
        yield name, *(f"{share:.1%}" for share in shares)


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


def next_item_speed(data):
    yield "Task", "ours", "Rival", "ratio"
    for name, X, y, is_test in catalogues(data):
        model = ours(time_column="time")
        fit = warm(model.fit, X[~is_test], y[~is_test], budget=0.1)
        train = X.user[~is_test].to_numpy(), y[~is_test], y.max() + 1
        yield f"{name}, fit; ALS", *beside(fit, seconds(alternating_least_squares, *train))
        if name != "beauty":
            yield f"{name}, fit; EASE", *beside(fit, seconds(ease, *train))


def serving_speed(data):
    """A visitor with 20 earlier choices asks for the ten best items."""
    yield (
        "Catalogue",
        "`with_history`",
        "and `predict_top_k`",
        "From one file",
        "File",
        "A row of 1,000",
    )
    for name, X, y, is_test in catalogues(data):
        model = ours(time_column="time").fit(X[~is_test], y[~is_test])
        past = pd.DataFrame({"user": -1, "time": range(20)}), y[:20]
        row = pd.DataFrame({"user": [-1], "time": [20]})
        graph = to_onnx(model, X[:5], top_k=10, history="input")
        run = session(graph).run

        def in_python(model=model, past=past, row=row):
            return model.with_history(*past).predict_top_k(row, 10, exclude="seen")

        def from_file(graph=graph, run=run, past=past, row=row):
            return run(None, make_inputs(graph, row, history=past))

        batch = X[is_test].sample(1000, replace=True, random_state=0)
        calls = partial(model.with_history, *past), in_python, from_file
        yield (
            name,
            *(shown(warm(call, budget=0.2)) for call in calls),
            f"{graph.ByteSize() / 1e6:.1f} MB",
            shown(warm(model.predict_top_k, batch, 10, "seen", budget=0.2) / len(batch)),
        )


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
    next_item,
    next_activity,
    updates,
    alternatives,
    prices,
    without_time,
    collaboration,
    speed,
    serving_speed,
    next_item_speed,
    catalogue_speed,
    paper_speed,
]
