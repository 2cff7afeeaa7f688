"""LiNGAM beside the lingam package, and beside causal-learn's BOSS and GES."""

import random

import lingam
import numpy as np
from causallearn.search.PermutationBased.BOSS import boss
from causallearn.search.ScoreBased.GES import ges

from sklearn_bcs import LiNGAM
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam import bootstrap_graph, check_assumptions

from ._causal_data import FLAWS, cause_effect_pairs, make_series, real_graphs, tiered_tables
from ._measure import beside, graph_errors, read, seconds, shown, warm

SMALL_SAMPLES = {
    "8 × 150, skewed and bounded": {
        "n_samples": 150,
        "n_features": 8,
        "noise": ["exponential", "uniform"],
    },
    "10 × 100": {"n_samples": 100},
    "10 × 200": {"n_samples": 200},
    "20 × 300": {"n_samples": 300, "n_features": 20},
    "10 × 300, skewed": {"n_samples": 300, "noise": ["exponential", "gumbel", "lognormal"]},
    "10 × 300, heavy-tailed": {"n_samples": 300, "noise": ["student", "laplace"]},
}


def _marks(graph):
    """causal-learn's graph as [effect, cause]: 1 for an arrow, and a half each way for a line."""
    ends = graph.graph
    return ((ends == 1) & (ends.T == -1)) + ((ends == -1) & (ends.T == -1)) / 2


def _boss(X):
    random.seed(0)
    return _marks(boss(X, verbose=False))


PEERS = {
    "BOSS": _boss,
    "GES": lambda X: _marks(ges(X)["G"]),
    "DirectLiNGAM": lambda X: lingam.DirectLiNGAM().fit(X).adjacency_matrix_ != 0,
    "VARLiNGAM": lambda X: lingam.VARLiNGAM(criterion=None).fit(X).adjacency_matrices_[0] != 0,
}


def _for_peers(table):
    """Standardised numbers, centred within each context, with medians for missing values."""
    numbers = table.select_dtypes("number")
    for context in table.columns.difference(numbers.columns):
        numbers = numbers - numbers.groupby(table[context]).transform("mean")
    X = numbers.fillna(numbers.median()).to_numpy(float)
    varies = X.std(axis=0) > 1e-12 * np.abs(X).max(axis=0)
    return (X[:, varies] - X[:, varies].mean(axis=0)) / X[:, varies].std(axis=0), varies


def _f1(found, true):
    return 2 * (found * true).sum() / (found.sum() + true.sum())


def real(data):
    yield "Directed F1", "ours", *PEERS
    rows = []
    for name, table, true in real_graphs(data):
        scores = [_f1(LiNGAM().fit(table).adjacency_matrix_ != 0, true)]
        X, varies = _for_peers(table)
        for peer in PEERS.values():
            found = np.zeros(true.shape)
            found[np.ix_(varies, varies)] = peer(X)
            scores.append(_f1(found, true))
        rows.append(scores)
        yield name, *(f"{score:.2f}" for score in scores)
    yield "Mean", *(f"{score:.2f}" for score in np.mean(rows, axis=0))


def confidence(data):
    yield "Arrows of known direction", "right", "backward", "above 0.95: right", "backward"
    forward = np.array([[False, False], [True, False]])
    groups = {
        "Real graphs": [(table, true) for _, table, true in real_graphs(data)],
        "Tiered tables": [(table, true) for _, table, true in tiered_tables(data)],
        "Cause-effect pairs": [(pair, forward) for pair in cause_effect_pairs(data)],
    }
    for name, tables in groups.items():
        counts = np.zeros(4, int)
        for table, true in tables:
            rated = LiNGAM().fit(table).direction_confidence_
            counts += [((rated > bar) & way).sum() for bar in (0, 0.95) for way in (true, true.T)]
        yield name, *counts


def flaws(_):
    yield "Flaw, 9 × 2,500", "Graph errors, mean of 30 draws", "Edges above 0.95"
    for name, spoil in FLAWS.items():
        errors = []
        confident = []
        for seed in range(1000, 1030):
            X, B = make_lingam(2500, 9, random_state=seed)
            model = LiNGAM().fit(spoil(X, np.random.default_rng(seed)))
            errors.append(graph_errors(model.adjacency_matrix_, B))
            confident += list(model.edges_["confidence"] > 0.95)
        yield name, np.mean(errors), f"{np.mean(confident):.0%}"


def small_samples(_):
    models = {
        "ours": LiNGAM,
        'ours, "ica"': lambda: LiNGAM(method="ica"),
        "DirectLiNGAM": lingam.DirectLiNGAM,
    }
    yield "Graph errors, mean of 20 draws", *models
    totals = np.zeros(len(models))
    for name, setting in SMALL_SAMPLES.items():
        draws = [make_lingam(**setting, random_state=1000 + seed) for seed in range(20)]
        means = [
            np.mean([graph_errors(make().fit(X).adjacency_matrix_, B) for X, B in draws])
            for make in models.values()
        ]
        totals += means
        yield name, *means
    yield "Sum", *totals


def series(_):
    def errors(same_time, lagged, true):
        return graph_errors(same_time, true[0]) + ((lagged != 0) != (true[1:] != 0)).sum()

    counts = []
    for seed in range(1000, 1010):
        X, true = make_series(1500, 12, 2, seed)
        ours = LiNGAM(lags=2).fit(X)
        theirs = np.array(lingam.VARLiNGAM(lags=2, criterion=None).fit(X).adjacency_matrices_)
        counts.append(
            [
                errors(ours.adjacency_matrix_, ours.lagged_matrices_, true),
                errors(theirs[0], theirs[1:], true),
            ]
        )
    yield "Graph errors, mean of 10 draws", "ours", "VARLiNGAM"
    yield "12 × 1,500, two lags", *np.mean(counts, axis=0)


def unrelated_series(data):
    """Four years of six weather readings, each from other years, so they share only the seasons."""
    weather = read(data, "streams/weather").drop(columns="target").to_numpy()
    n_days = 1461
    yield "False edges in six tables", "ours", "VARLiNGAM"
    counts = np.zeros(2, int)
    for first in range(6):
        X = np.column_stack([weather[(first + k) * n_days :][:n_days, k] for k in range(6)])
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        ours = LiNGAM(lags=2).fit(X)
        theirs = lingam.VARLiNGAM(lags=2, criterion=None).fit(X).adjacency_matrices_
        for k, matrices in enumerate([[ours.adjacency_matrix_, *ours.lagged_matrices_], theirs]):
            counts[k] += np.count_nonzero(np.array(matrices) * (1 - np.eye(6)))
    yield "6 × 1,461, two lags", *counts


def speed(data):
    yield "Fit", "ours", "peer", "ratio", "the peer"
    for p in (10, 50):
        X, _ = make_lingam(5000, p, random_state=100 + p)
        ours = warm(LiNGAM().fit, X)
        direct = seconds(lingam.DirectLiNGAM().fit, X)
        ica = seconds(lingam.ICALiNGAM(random_state=0).fit, X)
        yield f"{p} × 5,000", *beside(ours, direct), "DirectLiNGAM"
        yield f'{p} × 5,000, "ica"', *beside(warm(LiNGAM(method="ica").fit, X), ica), "ICALiNGAM"
    for share in (0.1, 0.25):
        holed = np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)
        timed = beside(warm(LiNGAM().fit, holed), direct)
        yield f"50 × 5,000, {share:.0%} missing", *timed, "DirectLiNGAM, none missing"
    X, _ = make_series(1500, 12, 2, 0)
    theirs = seconds(lingam.VARLiNGAM(lags=2, criterion=None).fit, X)
    yield "12 × 1,500, two lags", *beside(warm(LiNGAM(lags=2).fit, X), theirs), "VARLiNGAM"
    name, table, _ = next(real_graphs(data))
    yield name, *beside(warm(LiNGAM().fit, table), seconds(_boss, _for_peers(table)[0])), "BOSS"
    for n in (1050, 5000):
        X, _ = make_lingam(n, 1000, random_state=0)
        yield f"1,000 × {n:,}", shown(seconds(LiNGAM().fit, X)), "", "", ""


def calibration(_):
    yield "Measure", "Result"
    empty = (
        make_lingam(500, 10, edges_per_feature=0, random_state=1000 + s)[0] for s in range(1000)
    )
    yield (
        "False edges a fit, 10 × 500 independent columns",
        np.mean([len(LiNGAM().fit(X).edges_) for X in empty]),
    )
    covered = {"direct": [], "total": []}
    for seed in range(60):
        X, B = make_lingam(500, 6, random_state=seed)
        table = bootstrap_graph(LiNGAM(), X, random_state=seed)
        pairs = tuple([int(name[1:]) for name in table[end]] for end in ("effect", "cause"))
        for kind, true in (("direct", B[pairs]), ("total", np.linalg.inv(np.eye(6) - B)[pairs])):
            inside = (table[f"{kind}_low"] <= true) & (true <= table[f"{kind}_high"])
            covered[kind] += list(inside[np.abs(true) > 1e-9])
    for kind, hits in covered.items():
        yield f"Nonzero {kind} effects inside their 95% interval, 6 × 500", f"{np.mean(hits):.1%}"
    normal = (make_lingam(500, 10, noise="gaussian", random_state=s)[0] for s in range(200))
    yield (
        "Highest confidence in 200 fits to Gaussian data",
        max(LiNGAM().fit(X).direction_confidence_.max() for X in normal),
    )
    valid = [make_lingam(1000, 6, random_state=s)[0] for s in range(300)]
    alarms = [~check_assumptions(LiNGAM().fit(X), X).independent for X in valid]
    yield "False alarms of the 5% independence test", f"{np.mean(alarms):.1%}"


TABLES = [real, confidence, flaws, small_samples, series, unrelated_series, calibration, speed]
