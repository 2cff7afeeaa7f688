"""Flaws and curves in one population do not become classes."""

import numpy as np
import pytest

from sklearn_bcs import LatentClassLiNGAM
from sklearn_bcs.datasets import make_lingam

N = 1500


def chain():
    """a -> b -> c, and d alone."""
    X = np.random.default_rng(0).laplace(size=(N, 4))
    X[:, 1] += 0.8 * X[:, 0]
    X[:, 2] += 0.8 * X[:, 1]
    return X


def with_b(change):
    X = chain()
    X[:, 1] = change(X[:, 1])
    return X


def beside(column):
    return np.column_stack([chain(), column])


def spiky():
    """A chain whose noise is lognormal, and much narrower at its peak than its first cause."""
    rng = np.random.default_rng(0)
    noise = rng.lognormal(0, 1.5, (3, 2000))
    cause = 8 * rng.laplace(size=2000)
    return np.column_stack([cause, cause + noise[0], noise[1] - noise[0] - cause])


rng = np.random.default_rng(1)
lots = rng.random(N)
FLAWS = {
    "five codes": with_b(lambda b: np.where(np.arange(N) < 5, -999, b)),
    "many codes": with_b(lambda b: np.where(lots < 0.1, -999, b)),
    "wild cells": np.where(rng.random((N, 4)) < 0.01, rng.normal(0, 50, (N, 4)), chain()),
    "wild rows": np.where(lots[:, None] < 0.02, rng.normal(0, 12, (N, 4)), chain()),
    "floor": with_b(lambda b: b.clip(np.quantile(b, 0.2))),
    "floor and ceiling": with_b(lambda b: b.clip(*np.quantile(b, [0.3, 0.8]))),
    "mean for unknown": with_b(lambda b: np.where(lots < 0.25, b.mean(), b)),
    "lognormal column": beside(rng.lognormal(0, 1.5, N)),
    "exponentiated": with_b(lambda b: np.exp(b / 2)),
    "coin": beside(lots < 0.3),
    "0/1 cause": np.column_stack([chain() + np.outer(lots < 0.4, [0, 0, 0, 6]), lots < 0.4]),
    "0/1 effect": beside(chain()[:, 1] + rng.logistic(size=N) > 0),
    "rounded": (chain() / 2).round(),
    "ratings": rng.integers(1, 6, (N, 4)),
    "counts": rng.poisson(2, (N, 4)),
    "one row repeated": np.where(lots[:, None] < 0.2, chain()[0], chain()),
    "every row repeated": np.repeat(chain()[:150], 6, axis=0),
    "missing cells": np.where(rng.random((N, 4)) < 0.25, np.nan, chain()),
    "curve": beside(chain()[:, 3] ** 2 / 2 + rng.uniform(-1, 1, N)),
    "product": beside(chain()[:, 3] * chain()[:, 0] + rng.uniform(-1, 1, N)),
    "growing spread": beside(np.exp(chain()[:, 3].clip(-3, 3) / 2) * rng.uniform(-1, 1, N)),
    "spiky noise": spiky(),
    "two noise levels": rng.normal(size=(N, 4)) * np.where(lots < 0.5, 1, 3)[:, None],
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_is_no_class(flaw):
    model = LatentClassLiNGAM(random_state=0).fit(FLAWS[flaw])
    assert model.n_components_ == 1
    assert min(model.bic_scores_, key=model.bic_scores_.get) == 1
    assert np.isfinite(model.score_samples(FLAWS[flaw])).all()


@pytest.mark.parametrize("flaw", ["five codes", "floor", "coin", "rounded", "one row repeated"])
def test_nor_is_it_for_the_papers_method(flaw):
    assert LatentClassLiNGAM(method="beta", random_state=0).fit(FLAWS[flaw]).n_components_ == 1


@pytest.mark.parametrize("noise", ["student", "exponential", "uniform", "gaussian"])
def test_no_shape_of_noise_is_split(noise):
    X, _ = make_lingam(N, 4, noise=noise, random_state=0)
    assert LatentClassLiNGAM(random_state=0).fit(X).n_components_ == 1


def test_a_membership_column_that_only_shifts_a_variable_makes_no_classes():
    age = np.random.default_rng(0).uniform(20, 80, N)
    X = np.column_stack([chain() + np.outer(age / 8, [0, 0, 0, 1]), age])
    assert LatentClassLiNGAM(membership_columns=[4], random_state=0).fit(X).n_components_ == 1


def population(seed, n=N):
    shapes = ["laplace", "uniform", "exponential", "student", "gumbel"]
    return make_lingam(n, 4, edges_per_feature=1, noise=shapes, random_state=seed)[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("flaw", ["a high floor", "three or four values"])
def test_harsh_flaws_in_any_graph(flaw, seed):
    X = population(seed)
    if flaw == "a high floor":
        X[:, 3] = X[:, 3].clip(np.quantile(X[:, 3], 0.44))
    else:
        X = (population(seed + 5) / 1.45).round()
    assert LatentClassLiNGAM(random_state=0).fit(X).n_components_ == 1


def test_what_curves_leave_of_a_gain_is_no_class_however_many_the_rows():
    X = population(1, n=8000)
    X[:, 1] = np.exp(X[:, 1].clip(-5, 5))
    assert LatentClassLiNGAM(random_state=0).fit(X).n_components_ == 1
