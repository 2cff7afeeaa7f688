"""LiNGAM beside the lingam package."""

import lingam
import numpy as np

from sklearn_bcs import LiNGAM
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam import bootstrap_graph, check_assumptions

from ._measure import beside, graph_errors, read, seconds, shown, times, warm

MODELS = {
    "ours": LiNGAM,
    'ours, "ica"': lambda: LiNGAM(method="ica"),
    "DirectLiNGAM": lingam.DirectLiNGAM,
    "ICALiNGAM": lambda: lingam.ICALiNGAM(random_state=0),
}
SETTINGS = {
    "10 × 100": {"n_samples": 100},
    "10 × 200": {"n_samples": 200},
    "20 × 300": {"n_samples": 300, "n_features": 20},
    "20 × 1,000, twice the edges": {"n_features": 20, "edges_per_feature": 4},
    "10 × 300, skewed": {"n_samples": 300, "noise": ["exponential", "gumbel", "lognormal"]},
    "10 × 300, heavy-tailed": {"n_samples": 300, "noise": ["student", "laplace"]},
}


def speed(_):
    yield (
        "Variables × 5,000 rows",
        "ours",
        "DirectLiNGAM",
        "ratio",
        "ICALiNGAM",
        "ratio",
        'ours, "ica"',
        "ratio to ICALiNGAM",
    )
    for p in (10, 30, 50):
        X, _ = make_lingam(5000, p, random_state=100 + p)
        ours, ica, direct, theirs = (seconds(make().fit, X, budget=3) for make in MODELS.values())
        yield p, *beside(ours, direct), *beside(ours, theirs)[1:], shown(ica), times(theirs / ica)
    yield 500, shown(seconds(LiNGAM().fit, make_lingam(5000, 500, random_state=0)[0])), *[""] * 6


def accuracy(_):
    yield "Graph errors, mean of 20 draws", *MODELS
    totals = np.zeros(len(MODELS))
    for name, setting in SETTINGS.items():
        draws = [make_lingam(**setting, random_state=1000 + seed) for seed in range(20)]
        means = [
            np.mean([graph_errors(make().fit(X).adjacency_matrix_, B) for X, B in draws])
            for make in MODELS.values()
        ]
        totals += means
        yield name, *means
    yield "Sum", *totals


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
    X, _ = make_lingam(100_000, 20, random_state=0)
    yield "`check_assumptions`, 20 × 100,000", shown(warm(check_assumptions, LiNGAM().fit(X), X))


def real(data):
    yield "Data", "Measure", *MODELS
    table = read(data, "causal/sachs").drop(columns="condition")
    edges = read(data, "causal/sachs_edges")
    true = np.array(
        [[((edges.cause == j) & (edges.effect == i)).any() for j in table] for i in table]
    )
    for name, X in (("Sachs", table), ("log Sachs", np.log(table))):
        found = [make().fit(X).adjacency_matrix_ != 0 for make in MODELS.values()]
        yield (
            name,
            "F1 / errors",
            *(
                f"{2 * (f & true).sum() / (f.sum() + true.sum()):.2f} / {graph_errors(f, true)}"
                for f in found
            ),
        )
    for name, tiers in read(data, "causal/tiers").groupby("dataset"):
        table = (
            read(data, f"causal/{name}")
            .select_dtypes("number")
            .drop(columns="family", errors="ignore")
            .dropna()
        )
        level = table.columns.map(tiers.set_index("variable").tier).to_numpy(float)
        backward, across = level[:, None] < level, np.abs(level[:, None] - level) > 0
        found = [make().fit(table.astype(float)).adjacency_matrix_ != 0 for make in MODELS.values()]
        yield (
            name,
            "backward / all edges across tiers",
            *(f"{(f & backward).sum()} / {(f & across).sum()}" for f in found),
        )


TABLES = [speed, accuracy, calibration, real]
