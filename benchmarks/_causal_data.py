"""Tables with a known causal graph: real ones, and simulated ones with the flaws of real ones."""

import numpy as np
import pandas as pd

from sklearn_bcs.datasets import make_lingam

from ._measure import read


def _adjacency(names, edges):
    true = pd.DataFrame(False, index=names, columns=names)
    for cause, effect in zip(edges.cause, edges.effect, strict=True):
        if cause in names and effect in names:
            true.loc[effect, cause] = True
    return true.to_numpy()


def real_graphs(data):
    """Each table's name, the table, and its true edges among the numeric columns."""
    tunnel = read(data, "causal/light_tunnel")
    experiments = read(data, "causal/light_tunnel_experiments")
    petshop = read(data, "causal/petshop_high")
    full_columns = petshop.loc[:, petshop.isna().mean() < 0.05]
    sachs = read(data, "causal/sachs")
    proteins = sachs.drop(columns="condition")
    tables = {
        "light tunnel": ("light_tunnel", tunnel),
        "light tunnel, experiments": ("light_tunnel", experiments),
        "petshop, complete part": ("petshop_high", full_columns.dropna()),
        "petshop, as it comes": ("petshop_high", petshop),
        "Sachs": ("sachs", proteins),
        "log Sachs": ("sachs", np.log(proteins)),
        "log Sachs, conditions": ("sachs", np.log(proteins).assign(c=sachs.condition.astype(str))),
    }
    for name, (source, table) in tables.items():
        names = list(table.select_dtypes("number"))
        yield name, table, _adjacency(names, read(data, f"causal/{source}_edges"))


def tiered_tables(data):
    """Each table's name, its numeric columns, and a mask of the edges that go forward in time."""
    for name, tiers in read(data, "causal/tiers").groupby("dataset"):
        table = read(data, f"causal/{name}").select_dtypes("number")
        table = table.drop(columns="family", errors="ignore").astype(float)
        tier = table.columns.map(tiers.set_index("variable").tier).to_numpy(float)
        yield name, table, tier[:, None] > tier


def cause_effect_pairs(data):
    """Tables of two columns, the cause first."""
    for _, pair in read(data, "causal/pairs").groupby("pair"):
        yield pair[["cause", "effect"]]


def _wild_cells(X, rng):
    wild = rng.choice([-1, 1], X.shape) * rng.uniform(5, 30, X.shape)
    return np.where(rng.random(X.shape) < 0.02, wild, X)


def _site_shifts(X, rng):
    site = rng.integers(5, size=len(X))
    shifted = X + rng.normal(0, 1.5, (5, X.shape[1]))[site]
    return pd.DataFrame(shifted).add_prefix("x").assign(site=[f"site {k}" for k in site])


FLAWS = {
    "none": lambda X, rng: X,
    "2% wild cells": _wild_cells,
    "2% codes of -999": lambda X, rng: np.where(rng.random(X.shape) < 0.02, -999, X),
    "25% missing cells": lambda X, rng: np.where(rng.random(X.shape) < 0.25, np.nan, X),
    "shifts at five sites": _site_shifts,
}


def make_series(n_rows, n_columns, lags, seed):
    """A stable structural autoregression: its rows, and its weights at lag 0 and on."""
    rng = np.random.default_rng(seed)
    X, same_time = make_lingam(n_rows + 100, n_columns, edges_per_feature=1, random_state=seed)
    mixing = np.linalg.inv(np.eye(n_columns) - same_time)
    shape = (lags, n_columns, n_columns)
    while True:
        lagged = rng.uniform(0.15, 0.4, shape) * rng.choice([-1, 1], shape)
        lagged *= rng.random(shape) < 1 / n_columns
        np.fill_diagonal(lagged[0], rng.uniform(0.2, 0.5, n_columns))
        companion = np.eye(lags * n_columns, k=-n_columns)
        companion[:n_columns] = np.hstack(mixing @ lagged)
        if np.abs(np.linalg.eigvals(companion)).max() < 0.95:
            break
    for t in range(lags, len(X)):
        X[t] += companion[:n_columns] @ X[t - lags : t][::-1].ravel()
    return X[100:], np.concatenate([same_time[None], lagged])
