"""LatentClassLiNGAM beside GaussianMixture, DirectLiNGAM and jamica."""

import time
from functools import partial

import jamica
import lingam
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from sklearn_bcs import LatentClassLiNGAM, LiNGAM
from sklearn_bcs.datasets import make_latent_class_lingam, make_latent_class_paper

from ._measure import beside, graph_errors, read, warm

SEEDS = range(1000, 1040)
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
        "Experiment, 100 draws",
        "Method",
        "K right",
        "True edges found",
        "LiNGAM told the classes",
    )
    for experiment in ("example1", "example2", "simulation"):
        draws = [
            make_latent_class_paper(experiment, random_state=1000 + seed) for seed in range(100)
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
    yield (
        "Classes × rows × variables",
        "K right",
        "Errors, K given",
        "GaussianMixture + DirectLiNGAM",
    )
    for k, n, p in ((2, 500, 4), (3, 500, 4), (4, 500, 4), (3, 1000, 6), (4, 500, 10)):
        rows = []
        for drawn in (make_latent_class_lingam([n] * k, p, random_state=seed) for seed in SEEDS):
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


def robustness(_):
    yield "Data, 5 variables", "K right", "Errors when it is"
    cases = {
        f"One class of 1,000, {noise}": {"class_sizes": [1000], "noise": noise}
        for noise in ("student", "lognormal", "uniform")
    }
    cases |= {
        "Classes of 1,800 and 200": {"class_sizes": [1800, 200]},
        "Two classes of 700, 1% outliers": {"class_sizes": [700, 700]},
    }
    for name, case in cases.items():
        counts = []
        for seed in SEEDS:
            drawn = make_latent_class_lingam(n_features=5, random_state=seed, **case)
            if "outliers" in name:
                drawn.data[:14] = np.random.default_rng(seed).normal(0, 20, (14, 5))
            model = ours().fit(drawn.data)
            counts += [errors(model.adjacency_matrices_, drawn.adjacencies)] * (
                model.n_components_ == len(drawn.means)
            )
        yield name, f"{len(counts) / len(SEEDS):.0%}", np.mean(counts)


def real(data):
    yield "Adjusted Rand index, K given, 5 seeds", "ours", "GaussianMixture"
    sets, scores = {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}, []
    for name, label in (
        ("wine_quality", "type"),
        ("sachs", "condition"),
        ("abalone", "Sex"),
        ("galton", "Gender"),
    ):
        table = read(data, f"causal/{name}")
        X = table.drop(columns=[label, "family"], errors="ignore").to_numpy(float)
        sets[name] = np.log(X) if name == "sachs" else X, table[label]
    for name, (X, y) in sets.items():
        scores.append(
            [
                np.mean(
                    [
                        adjusted_rand_score(y, make(len(set(y)), random_state=s).fit_predict(X))
                        for s in range(5)
                    ]
                )
                for make in (ours, GaussianMixture)
            ]
        )
        yield name, *(f"{score:.3f}" for score in scores[-1])
    yield "Mean", *np.mean(scores, axis=0)
    X = np.random.default_rng(0).permutation(sets["sachs"][0])
    yield (
        "log Sachs, held-out log-likelihood a row",
        *(
            f"{make(9, random_state=0).fit(X[:5000]).score(X[5000:]):.2f}"
            for make in (ours, GaussianMixture)
        ),
    )


def speed(_):
    yield (
        "K given, 5 variables × 2,000 rows",
        "ours",
        "jamica",
        "ratio",
        "Rand index, ours",
        "jamica",
    )
    rows = []
    for seed in SEEDS[:8]:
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
    yield "Mean of 8 draws", *beside(*means[:2]), *means[2:]


TABLES = [paper, overlapping, robustness, real, speed]
