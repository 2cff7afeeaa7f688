"""The bootstrap and the tests of assumptions."""

import pickle

import numpy as np
import pytest

from sklearn_bcs import LiNGAM
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam import bootstrap_graph, check_assumptions


def test_bootstrap_is_repeatable_and_changes_nothing():
    X, _ = make_lingam(200, 5, random_state=0)
    model = LiNGAM(
        random_state=np.random.RandomState(0),
        required_edges=[(0, 1)],
        forbidden_edges=[(2, 3)],
        tiers=[[0], [4]],
    ).fit(X)
    before = pickle.dumps(model)
    table = bootstrap_graph(model, X, n_resamples=35).to_frame()
    assert table.equals(bootstrap_graph(model, X, n_resamples=35, n_jobs=2).to_frame())
    assert pickle.dumps(model) == before
    frequency = table.set_index(["cause", "effect"]).frequency
    assert frequency["x0", "x1"] == 1
    assert frequency.get(("x2", "x3"), 0) == frequency.get(("x4", "x0"), 0) == 0


def test_intervals_cover_the_truth():
    covered = []
    for seed in range(15):
        X, B = make_lingam(500, 5, random_state=seed)
        table = bootstrap_graph(LiNGAM(), X, n_resamples=100, random_state=seed)
        true = np.array(
            [B[int(e[1:]), int(c[1:])] for c, e in zip(table.cause, table.effect, strict=True)]
        )
        covered += list(((table.direct_low <= true) & (true <= table.direct_high))[true != 0])
    assert 0.89 < np.mean(covered) < 0.995
    assert str(table).split()[:3] == ["cause", "effect", "frequency"]


def checked(X):
    return check_assumptions(LiNGAM().fit(X), X)


def test_tests_are_calibrated():
    fine = [checked(make_lingam(800, 5, random_state=s)[0]) for s in range(80)]
    normal = [checked(make_lingam(300, 5, noise="gaussian", random_state=s)[0]) for s in range(80)]
    assert 0.01 < np.mean([~table.independent for table in fine]) < 0.1
    assert np.mean([table.non_gaussian for table in fine]) > 0.98
    assert 0.02 < np.mean([table.non_gaussian for table in normal]) < 0.12


@pytest.mark.parametrize("broken", ["confounded", "nonlinear"])
def test_dependence_is_found(broken):
    hidden, a, b, c = np.random.default_rng(0).uniform(-1, 1, (4, 3000))
    pair = (a + 2 * hidden, b + 2 * hidden) if broken == "confounded" else (a, b + a**2)
    table = checked(np.column_stack([*pair, c, c > 5]))
    assert table.independent.tolist() == [False, False, True, True]
    assert table.partner[:2].tolist() == ["x1", "x0"]
    assert table.continuous.tolist() == [True, True, True, False]


def test_the_bootstrap_shows_that_a_frequent_arrow_is_arbitrary():
    dose, noise = np.random.default_rng(0).normal(size=(2, 2000))
    table = bootstrap_graph(LiNGAM(), np.column_stack([dose, dose > noise]), n_resamples=20)
    assert np.nanmax(table.confidence) < 0.55


def test_each_edge_is_told_what_looks_wrong():
    a, b, c, d = np.random.default_rng(0).uniform(-1, 1, (4, 3000))
    X = np.column_stack([a, a + a**2 + b, a + (1.5 + a) * c, a + d])
    model = LiNGAM(tiers=[[0], [1, 2, 3]]).fit(X)
    problems = check_assumptions(model, X).edge_problems.tolist()
    assert problems == ["", "x0: curve or hidden cause", "x0: changing spread or hidden cause", ""]


def test_missing_values_leave_the_tests_calibrated():
    tables = []
    for seed in range(40):
        X, _ = make_lingam(1000, 5, random_state=seed)
        tables.append(
            checked(np.where(np.random.default_rng(seed).random(X.shape) < 0.1, np.nan, X))
        )
    assert np.mean([~table.independent for table in tables]) < 0.12
    assert np.mean([~table.serially_independent for table in tables]) < 0.1
    assert np.mean([table.non_gaussian for table in tables]) > 0.95


def test_the_independence_test_is_calibrated_on_sparse_counts():
    draws = np.random.default_rng(0).poisson(0.2, (60, 500, 10))
    passed = [check_assumptions(LiNGAM().fit(X), X).independent.mean() for X in draws]
    assert np.mean(passed) > 0.9


def test_the_bootstrap_keeps_the_long_tail_of_an_outcome():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=3000)
    X = np.column_stack([arm, rng.lognormal(3, 1.6, 3000) * (1 + 0.3 * arm)])
    model = LiNGAM(required_edges=[(0, 1)], random_state=0).fit(X)
    assert "far" in model.adjustments_.kind
    table = bootstrap_graph(model, X, n_resamples=60)
    assert table.direct[0] == pytest.approx(np.polyfit(*X.T, 1)[0], rel=0.2)
