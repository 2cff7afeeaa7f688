"""Confidence in a direction, and graphs where the model does not hold."""

import numpy as np
import pandas as pd
import pytest
from causal_tables import arrows

from sklearn_bcs import LiNGAM
from sklearn_bcs.datasets import make_lingam


@pytest.mark.parametrize("noise", ["exponential", "uniform", "laplace"])
def test_sound_edges_are_confident(noise):
    fits = [LiNGAM().fit(make_lingam(2500, 8, noise=noise, random_state=s)[0]) for s in range(15)]
    assert np.concatenate([model.edges_["confidence"] > 0.95 for model in fits]).mean() > 0.85


@pytest.mark.parametrize("flaw", ["curve", "changing spread", "hidden cause"])
@pytest.mark.parametrize("seed", range(3))
def test_an_edge_that_does_not_fit_is_undecided(flaw, seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(-1, 1, (2, 3000))
    hidden = 2 * rng.exponential(size=3000)
    pair = {
        "curve": (x, x + 0.4 * x**2 + noise),
        "changing spread": (x, x + (1 + 0.4 * x) * noise),
        "hidden cause": (
            hidden + rng.laplace(size=3000) / 2,
            hidden + rng.laplace(size=3000),
        ),
    }[flaw]
    summary = LiNGAM().fit(np.column_stack(pair)).summary()
    assert summary.confidence.tolist() == [0.5]
    assert flaw in summary.doubt[0]


def test_a_gross_misfit_puts_the_rest_of_its_equation_in_doubt():
    a, b, noise = np.random.default_rng(0).uniform(-1, 1, (3, 3000))
    summary = LiNGAM().fit(np.column_stack([a, b, a + a**2 + b + noise])).summary()
    doubts = dict(zip(summary.cause, summary.doubt, strict=True))
    assert doubts == {"x0": "curve or hidden cause", "x1": "misfit next to it"}


def test_an_arrow_forced_against_the_data_is_rated_as_a_coin_toss():
    cause, noise = np.random.default_rng(0).laplace(size=(2, 300))
    model = LiNGAM(tiers=[[1], [0]]).fit(np.column_stack([cause, cause + noise]))
    assert model.edges_["confidence"].tolist() == [0.5]


def test_a_two_valued_cause_is_confident_only_with_non_normal_noise():
    rng = np.random.default_rng(0)
    given = rng.random(3000) < 0.4
    skewed = LiNGAM().fit(np.column_stack([given + rng.exponential(size=3000), given]))
    assert arrows(skewed) == {("x1", "x0")}
    assert skewed.edges_["confidence"][0] > 0.95
    normal = LiNGAM().fit(np.column_stack([given + rng.normal(size=3000), given]))
    assert normal.edges_["confidence"][0] < 0.6


@pytest.mark.parametrize("seed", range(5))
def test_an_effect_with_a_floor_is_not_vouched_for_as_a_cause(seed):
    rng = np.random.default_rng(seed)
    age = rng.normal(size=2000)
    X = np.column_stack([age, age > 0.5, rng.exponential(np.exp(0.2 * age))])
    for cause in (0, 1):
        assert LiNGAM().fit(X[:, [cause, 2]]).direction_confidence_[0, 1] < 0.9


@pytest.mark.parametrize("noise", ["laplace", "uniform", "exponential"])
def test_two_readings_of_a_hidden_cause_seldom_get_a_confident_arrow(noise):
    draws = (getattr(np.random.default_rng(seed), noise)(size=(3, 3000)) for seed in range(20))
    fits = (LiNGAM().fit(np.column_stack([u + 0.35 * a, u + b])) for u, a, b in draws)
    assert sum(model.direction_confidence_.max() >= 0.9 for model in fits) <= 4


def experiments(seed, shifted):
    """x → y → z with normal noise. Each run shifts the disturbances that `shifted` lists for it."""
    rng = np.random.default_rng(seed)
    run = rng.integers(len(shifted), size=4000)
    e = rng.normal(size=(4000, 3)) + np.array(shifted)[run]
    return pd.DataFrame(e.cumsum(axis=1), columns=[*"xyz"]).assign(run=run.astype(str))


@pytest.mark.parametrize("seed", range(4))
def test_an_experiment_decides_arrows_that_normal_noise_cannot(seed):
    X = experiments(seed, [[0, 0, 0], [3, 0, 0]])
    summary = LiNGAM().fit(X).summary().to_frame()
    assert summary[["cause", "effect", "doubt"]].to_numpy().tolist() == [[*"xy", ""], [*"yz", ""]]
    assert LiNGAM().fit(X.drop(columns="run")[X.run == "0"]).direction_confidence_.max() < 0.8


@pytest.mark.parametrize("seed", range(4))
def test_a_site_that_shifts_every_variable_decides_nothing(seed):
    X = experiments(seed, [[0, 0, 0], [1, 2, -1], [2, -1, 2]])
    assert LiNGAM().fit(X).direction_confidence_.max() < 0.9


def lamps(seed, n=10_000):
    """Three randomised settings, and two sensors whose response bends and whose noise grows."""
    rng = np.random.default_rng(seed)
    settings = rng.integers(86, size=(3, n))
    light = np.array([[6, 3.5, 2.5], [6, 3.4, 2.6]]) @ settings
    bend = 0.0004 * (light - 500) ** 2
    return np.vstack([settings, light + bend + (25 + 0.045 * light) * rng.normal(size=(2, n))]).T


@pytest.mark.parametrize("seed", range(3))
def test_settings_are_causes_and_a_shared_curve_is_no_edge(seed):
    expected = {(cause, effect) for cause in ("x0", "x1", "x2") for effect in ("x3", "x4")}
    assert arrows(LiNGAM().fit(lamps(seed))) == expected
