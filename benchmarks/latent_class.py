"""LatentClassLiNGAM beside GaussianMixture, DirectLiNGAM and jamica."""

import time
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from sklearn_bcs import LatentClassLiNGAM, LiNGAM
from sklearn_bcs.datasets import make_latent_class_lingam, make_latent_class_paper

from ._class_data import (
    classic_tables,
    flawed_populations,
    further_tables,
    random_tables,
    trial,
    tunnel_pairs,
    tunnel_runs,
    with_covariates,
)
from ._measure import beside, graph_errors, seconds, shown, warm

SEEDS = range(1000, 1020)
ours = partial(LatentClassLiNGAM, random_state=0)


def matched(found, true):
    """Pairs of a found and a true graph, so that the errors are fewest."""
    errors = [[graph_errors(f, t) for t in true] for f in found]
    return [(found[a], true[b]) for a, b in zip(*linear_sum_assignment(errors), strict=True)]


def errors(found, true):
    return sum(graph_errors(*pair) for pair in matched(found, true))


def by_class(make, X, labels):
    parts = [X[labels == k] for k in range(labels.max() + 1)]
    return [
        make().fit(x).adjacency_matrix_ if len(x) > 2 * X.shape[1] else np.zeros((X.shape[1],) * 2)
        for x in parts
    ]


def paper(_):
    def directions(found, drawn):
        return np.mean([(f[t != 0] != 0).mean() for f, t in matched(found, drawn.adjacencies)])

    yield (
        "Experiment, 15 draws",
        "Method",
        "K right",
        "True edges found",
        "LiNGAM told the classes",
    )
    for experiment in ("example1", "example2", "simulation"):
        draws = [
            make_latent_class_paper(experiment, random_state=1000 + seed) for seed in range(15)
        ]
        told = np.mean([directions(by_class(LiNGAM, d.data, d.target), d) for d in draws])
        for method in ("em", "beta"):
            models = [ours(method=method).fit(d.data) for d in draws]
            right = np.mean(
                [directions(m.adjacency_matrices_, d) for m, d in zip(models, draws, strict=True)]
            )
            yield (
                experiment,
                method,
                f"{np.mean([m.n_components_ == 2 for m in models]):.0%}",
                f"{right:.1%}",
                f"{told:.1%}",
            )


def overlapping(_):
    import lingam

    yield (
        "Classes × rows × variables",
        "K right",
        "Errors, K given",
        "GaussianMixture + DirectLiNGAM",
    )
    for k, n, p in ((4, 500, 4), (3, 500, 4), (2, 500, 4), (3, 1000, 6), (4, 500, 10)):
        rows = []
        seeds = SEEDS if p == 4 else SEEDS[:4]
        for drawn in (make_latent_class_lingam([n] * k, p, random_state=seed) for seed in seeds):
            X, true = drawn.data, drawn.adjacencies
            rival = by_class(
                lingam.DirectLiNGAM, X, GaussianMixture(k, random_state=0).fit_predict(X)
            )
            rows.append(
                [
                    ours().fit(X).n_components_ == k,
                    errors(ours(k).fit(X).adjacency_matrices_, true),
                    errors(rival, true),
                ]
            )
        right, *means = np.mean(rows, axis=0)
        yield f"{k} × {n:,} × {p}", f"{right:.0%}", *means


def by_bic(X, most=6):
    """GaussianMixture with the number of classes that its BIC picks."""
    models = [GaussianMixture(k, random_state=0).fit(X) for k in range(1, most + 1)]
    return min(models, key=lambda model: model.bic(X))


def rand_indices(tables):
    yield (
        "Adjusted Rand index",
        "K given: ours",
        "GaussianMixture",
        "K found: ours",
        "GaussianMixture by BIC",
    )
    rows = []
    for name, table, labels in tables:
        X = np.asarray(table, float)
        k = len(set(labels))
        peers = [GaussianMixture(k, random_state=seed).fit(X) for seed in range(3)]
        row = [
            np.mean([adjusted_rand_score(labels, model.predict(X)) for model in models])
            for models in ([ours(k).fit(X)], peers, [ours().fit(X)], [by_bic(X, 10)])
        ]
        rows.append(row)
        yield name, *(f"{score:.2f}" for score in row)
    yield "Mean", *(f"{score:.3f}" for score in np.mean(rows, axis=0))


def real(data):
    yield from rand_indices([*classic_tables(data), *tunnel_pairs(data)])


def more_real(data):
    yield from rand_indices(further_tables(data))


def unchosen(_):
    """Whether a second run finds the same classes in real tables that nobody chose."""
    yield "K found in random tables", "ours"
    same_seed, same_rows, counts, times = [], [], [], []
    ours().fit(make_latent_class_lingam(random_state=0).data)  # compiles
    for X in random_tables(30):
        start = time.perf_counter()
        labels = ours().fit_predict(X)
        times.append(time.perf_counter() - start)
        counts.append(len(set(labels)))
        fewer = X.sample(frac=0.9, random_state=0)
        same_seed.append(adjusted_rand_score(labels, ours(random_state=1).fit_predict(X)))
        same_rows.append(adjusted_rand_score(labels, ours().fit(fewer).predict(X)))
    for name, holds in (
        ("More than one class", np.array(counts) > 1),
        ("The same classes from another seed", np.array(same_seed) > 0.9),
        ("The same classes without a tenth of the rows", np.array(same_rows) > 0.9),
    ):
        yield name, f"{holds.sum()} of {len(holds)}"
    yield "Time to fit, median", shown(np.median(times))
    yield "Time to fit, longest", shown(max(times))


def responders(_):
    yield "A treatment works for half of 2,000 rows, 10 draws", "Both effects within 0.4"
    for name, effect, columns in (
        ("One deviation, and age predicts who responds", 1, ["age"]),
        ("Two deviations, and age predicts who responds", 2, ["age"]),
        ("Two deviations, and nothing predicts it", 2, []),
        ("Four deviations, and nothing predicts it", 4, []),
    ):
        right = []
        for seed in SEEDS[:10]:
            X = trial(seed, effect)[["treated", "y", *columns]]
            model = ours(membership_columns=columns, tiers=[["treated"], ["y"]]).fit(X)
            found = np.sort(model.adjacency_matrices_[:, 1, 0])
            right.append(len(found) == 2 and np.allclose(found, [0, effect], atol=0.4))
        yield name, f"{np.mean(right):.0%}"


def one_population(data):
    yield "One class is found", "ours", "GaussianMixture by BIC"
    cases = {"the light tunnel's runs, each alone": [*map(np.asarray, tunnel_runs(data).values())]}
    for seed in SEEDS[:10]:
        for name, X in flawed_populations(seed).items():
            cases.setdefault(name, []).append(X)
    for name, tables in cases.items():
        right = np.mean([ours().fit(X).n_components_ == 1 for X in tables])
        if np.isnan(tables[0]).any():
            yield name, f"{right:.0%}", "refuses"
        else:
            yield (
                name,
                f"{right:.0%}",
                f"{np.mean([by_bic(X, 3).n_components == 1 for X in tables]):.0%}",
            )


def robustness(_):
    yield "Two classes, 5 variables", "K right", "Errors when it is"
    for name, sizes in (
        ("1,800 and 200 rows", [1800, 200]),
        ("700 rows each, 1% wild rows", [700, 700]),
        ("700 rows each, 15% missing cells", [700, 700]),
    ):
        counts = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            drawn = make_latent_class_lingam(sizes, 5, random_state=seed)
            if "wild" in name:
                drawn.data[:14] = rng.normal(0, 20, (14, 5))
            if "missing" in name:
                drawn.data[rng.random(drawn.data.shape) < 0.15] = np.nan
            model = ours().fit(drawn.data)
            if model.n_components_ == 2:
                counts.append(errors(model.adjacency_matrices_, drawn.adjacencies))
        yield name, f"{len(counts) / 20:.0%}", np.mean(counts)


def covariates(_):
    yield "3 × 300 × 4, 12 draws", "K right", "Rand index, K given", "Errors, K given"
    for name, strength, columns in (
        ("No membership columns", 0, []),
        ("Two that say nothing", 0, ["age", "site"]),
        ("Two informative ones", 1, ["age", "site"]),
    ):
        rows = []
        for seed in SEEDS[:12]:
            frame, drawn = with_covariates(seed, strength)
            X = frame if columns else frame.drop(columns=["age", "site"])
            found = ours(membership_columns=columns).fit(X).n_components_
            model = ours(3, membership_columns=columns).fit(X)
            rand_index = adjusted_rand_score(drawn.target, model.predict(X))
            rows.append(
                [found == 3, rand_index, errors(model.adjacency_matrices_, drawn.adjacencies)]
            )
        right, *means = np.mean(rows, axis=0)
        yield name, f"{right:.0%}", *means


def speed(_):
    import jamica

    yield (
        "K given, 5 variables × 2,000 rows",
        "ours",
        "jamica",
        "ratio",
        "Rand index, ours",
        "jamica",
    )
    rows = []
    for seed in SEEDS[:5]:
        drawn = make_latent_class_lingam([1000, 1000], 5, random_state=seed)
        start = time.perf_counter()
        rival = jamica.Amica(jamica.AmicaConfig(num_models=2), random_state=0).fit(drawn.data.T)
        peer = time.perf_counter() - start
        labels = (ours(2).fit_predict(drawn.data), np.argmax(rival.model_posteriors_, axis=0))
        rows.append(
            [
                warm(ours(2).fit, drawn.data, budget=0.3),
                peer,
                *(adjusted_rand_score(drawn.target, found) for found in labels),
            ]
        )
    means = np.mean(rows, axis=0)
    yield "Mean of 5 draws", *beside(*means[:2]), *means[2:]


def fit_times(data):
    yield "Seconds to fit", "K given", "K found", "GaussianMixture, K = 1 to 6"
    pairs = {name: X for name, X, _ in tunnel_pairs(data)}
    gaps = make_latent_class_lingam([1000] * 2, 5, random_state=0).data
    gaps[np.random.default_rng(0).random(gaps.shape) < 0.15] = np.nan
    for name, k, X in (
        ("light tunnel, 2,000 × 20", 2, np.asarray(pairs["light tunnel, red_strong"])),
        ("wine, 178 × 13", 3, load_wine().data),
        ("2 × 1,000 × 5", 2, make_latent_class_lingam([1000] * 2, 5, random_state=0).data),
        ("the same, 15% missing", 2, gaps),
        ("4 × 500 × 4", 4, make_latent_class_lingam([500] * 4, 4, random_state=0).data),
        ("3 × 30,000 × 10", 3, make_latent_class_lingam([30_000] * 3, 10, random_state=0).data),
    ):
        peer = "refuses" if X is gaps else shown(seconds(by_bic, X, budget=0.3))
        yield name, *(shown(warm(model.fit, X, budget=0.3)) for model in (ours(k), ours())), peer


TABLES = [
    real,
    more_real,
    one_population,
    responders,
    paper,
    overlapping,
    robustness,
    covariates,
    unchosen,
    speed,
    fit_times,
]
