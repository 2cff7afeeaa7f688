"""How large an effect is, and what broke."""

import numpy as np
import pandas as pd
import pytest
from causal_tables import chain, with_holes
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.signal import lfilter

from sklearn_bcs import LiNGAM
from sklearn_bcs.lingam import estimate_effect, find_root_causes

TIERS = [["age", "site"], ["arm"], ["visits"], ["cost"]]


def study(effects=(0.5, 1), slope=1, n=600):
    """age → arm → visits → cost, and age → cost. The arm is one of three words."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=n)
    arm = np.digitize(age + rng.normal(size=n), [-0.5, 0.5])
    site = rng.integers(3, size=n)
    visits = np.array([0, *effects])[arm] + rng.exponential(size=n)
    cost = visits + slope * age + site + rng.lognormal(size=n)
    words = {"arm": np.array([*"abc"])[arm], "site": site.astype(str)}
    return pd.DataFrame({"age": age, "visits": visits, "cost": cost, **words})


@settings(max_examples=15)
@given(arrays(float, 2, elements=st.floats(-2, 2)), st.floats(-3, 3), st.sampled_from([0, 0.1]))
def test_given_tiers_it_is_the_adjusted_regression(effects, slope, missing):
    X = study(effects, slope)
    X[["age", "cost"]] = with_holes(X[["age", "cost"]], missing)
    found = estimate_effect(LiNGAM(tiers=TIERS).fit(X), X, "arm", "cost")
    rows = X.dropna()
    design = pd.get_dummies(rows[["arm", "site"]], drop_first=True).assign(age=rows.age, one=1)
    influence = np.linalg.pinv(design.to_numpy(float))
    residuals = rows.cost - design.to_numpy(float) @ influence @ rows.cost
    np.testing.assert_allclose(found.estimate, influence[:2] @ rows.cost, atol=1e-8)
    sandwich = np.sqrt(influence[:2] ** 2 @ residuals**2)
    np.testing.assert_allclose(found.standard_error, sandwich, rtol=0.03)
    assert found.contrast.tolist() == ["b against a", "c against a"]
    assert found.to_frame().adjusted_for.tolist() == [("age", "site")] * 2


def skewed(rng):
    arm = rng.random(400) < 0.3
    return [arm, rng.lognormal(0, 1.2, 400) * (1 + 0.3 * arm)], 0.3 * np.exp(0.72), None


def clustered(rng):
    school = rng.integers(16, size=600)
    return [school % 2, school % 2 + rng.normal(size=16)[school] + rng.normal(size=600)], 1, school


def confounder(rng):
    z, a, b = rng.normal(size=(3, 400))
    return [z + a, 0.5 * (z + a) + z + b, z], 0.5, None


def mediator(rng):
    x, a, b, c = rng.normal(size=(4, 400))
    return [x, 0.5 * (x + a) + b, x + a, 0.5 * (x + a) + b + c], 0.5, None


def weak_confounder(rng):
    z, a, b = rng.laplace(size=(3, 400))
    return [0.12 * z + a, 0.1 * (0.12 * z + a) + 2 * z + b, z], 0.1, None


def persistent(rng, by=0.7):
    x, noise = lfilter([1], [1, -by], rng.laplace(size=(2, 400)))
    return [x, 0.8 * x + noise], 0.8, None


def walks(rng):
    return persistent(rng, by=1)


@pytest.mark.parametrize(
    "draw", [skewed, clustered, confounder, mediator, weak_confounder, persistent, walks]
)
def test_intervals_cover_the_truth(draw):
    covered = []
    for seed in range(100):
        columns, truth, groups = draw(np.random.default_rng(seed))
        X = np.column_stack(columns)
        found = estimate_effect(LiNGAM().fit(X), X, 0, 1, groups=groups)
        covered.append(found.low[0] <= truth <= found.high[0])
    assert np.mean(covered) >= 0.87


def test_decided_arrows_give_a_narrow_interval_and_codes_are_missing():
    X = chain().assign(c=lambda t: t.c.mask(t.index % 40 == 0, -999))
    found = estimate_effect(LiNGAM().fit(X), X, "a", "c")
    assert found.low[0] < 0.64 < found.high[0] < found.low[0] + 0.15
    assert "b" not in found.adjusted_for[0]


def test_a_large_table_spans_both_readings_of_an_undecided_edge():
    z, a, b = np.random.default_rng(0).normal(size=(3, 50_000))
    X = np.column_stack([z + a, 0.5 * (z + a) + z + b, z])
    found = estimate_effect(LiNGAM().fit(X), X, 0, 1)
    np.testing.assert_allclose([found.low[0], found.high[0]], [0.5, 1], atol=0.03)


def test_a_cause_that_is_set_by_store_is_compared_between_stores():
    rng = np.random.default_rng(0)
    store = rng.integers(40, size=2000)
    sales = 3 * (store % 2) + rng.normal(size=40)[store] + rng.laplace(size=2000)
    X = pd.DataFrame({"store": store.astype(str), "promo": store % 2, "sales": sales})
    model = LiNGAM().fit(X)
    found = estimate_effect(model, X, "promo", "sales")
    assert found.low[0] < 3 < found.high[0]
    assert found.standard_error[0] == pytest.approx(np.sqrt(4 / 40), rel=0.35)
    assert estimate_effect(model, X, "promo", "sales", groups="store").low == pytest.approx(
        found.low
    )


def test_an_effect_in_words_is_the_chance_of_its_later_value():
    X = chain().assign(left=lambda t: np.where(t.a + t.d > 0, "yes", "no"))
    found = estimate_effect(LiNGAM(tiers=[["d"], ["a"], ["left"]]).fit(X), X, "a", "left")
    slopes = np.linalg.lstsq(X[["a", "d"]] - X[["a", "d"]].mean(), X.left == "yes")[0]
    assert found.estimate[0] == pytest.approx(slopes[0])


def plant(n=3000):
    e = np.random.default_rng(0).laplace(size=(2, n))
    heat = lfilter([1], [1, -0.6], e[0])
    X = pd.DataFrame({"heat": heat, "wear": lfilter([0, 0.5], [1], heat) + e[1]})
    return X.set_index(pd.date_range("2000", periods=n))


def test_with_lags_each_has_a_row_in_any_order_of_rows():
    X = plant().sample(frac=0.9, random_state=0)
    found = estimate_effect(LiNGAM(lags=2).fit(X), X, "heat", "wear")
    assert found.lag.tolist() == [0, 1, 2]
    np.testing.assert_allclose(found.estimate, [0, 0.5, 0.3], atol=0.07)


def test_a_shared_season_is_no_effect():
    day = 3 * np.sin(2 * np.pi * np.arange(1200) / 24)
    X = day[:, None] + np.random.default_rng(0).laplace(size=(1200, 2))
    found = estimate_effect(LiNGAM().fit(X), X, 0, 1)
    assert found.low[0] < 0 < found.high[0] < 0.15


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"cause": "cost", "effect": "age"}, "other order"),
        ({"cause": "age", "effect": "age"}, "same column"),
        ({"cause": "age", "effect": "arm"}, "two values"),
        ({"cause": "height", "effect": "cost"}, "unknown column"),
        ({"cause": "age", "effect": "cost", "groups": [1, 2]}, "inconsistent numbers"),
        ({"cause": "age", "effect": "cost", "groups": [1] * 600}, "two groups"),
    ],
)
def test_impossible_questions_are_refused(question, message):
    X = study()
    with pytest.raises(ValueError, match=message):
        estimate_effect(LiNGAM(tiers=TIERS).fit(X), X, **question)


CHAIN_MODEL = LiNGAM().fit(chain())
FOLLOWERS = {"a": [1, 0.8, 0.64, 0], "b": [0, 1, 0.8, 0], "c": [0, 0, 1, 0], "d": [0, 0, 0, 1]}


@given(st.sampled_from("abcd"), st.floats(20, 1e6) | st.floats(-1e6, -20), st.integers(1, 9))
def test_the_column_that_broke_comes_first(root, fault, n_rows):
    rows = chain(seed=1)[:n_rows] + fault * np.array(FOLLOWERS[root])
    assert find_root_causes(CHAIN_MODEL, rows).column[0] == root
    found = find_root_causes(CHAIN_MODEL, rows, target="c").to_frame().set_index("column")
    assert found.share.sum() == pytest.approx(1)
    assert found.score["d"] == found.share["d"] == 0
    assert root == "d" or found.share[root] == pytest.approx(1, abs=0.35)


def test_usual_rows_have_no_root_cause_but_a_noisy_sensor_is_one():
    rows = chain(seed=1)[:50]
    assert find_root_causes(CHAIN_MODEL, rows).score.max() < 3.5
    noisy = rows.assign(c=rows.c + [6, -6] * 25, a=np.nan)
    found = find_root_causes(CHAIN_MODEL, noisy)
    assert (found.column[0], found.column[-1], found.score[-1]) == ("c", "a", 0)


def test_a_constant_that_moves_comes_first():
    model = LiNGAM().fit(chain().assign(up=100.0, version=3))
    found = find_root_causes(model, chain()[:1].assign(up=99.5, version=3, c=9), target="c")
    assert (found.column[:2].tolist(), found.score[0]) == (["up", "c"], np.inf)


def test_a_fault_that_takes_time_is_traced_to_its_start():
    model = LiNGAM(lags=1).fit(plant())
    rows = plant()[100:104] + np.array([[0, 0], [30, 0], [18, 15], [10.8, 9]])
    found = find_root_causes(model, rows[::-1], target="wear")
    assert found.column[0] == "heat"
    assert found.share[0] == pytest.approx(1, abs=0.25)


def test_a_code_is_a_root_cause_only_if_the_usual_rows_lacked_it():
    usual = np.random.default_rng(0).laplace(size=(1000, 3)).cumsum(axis=1)
    usual[::20, 0] = -999
    model = LiNGAM().fit(usual)
    found = find_root_causes(model, [[-999, 0, 15]])
    assert found.column[0] == "x2"
    assert found.score[1] < 1
    assert find_root_causes(model, [[0, 0, -999]]).score[0] > 100


def test_many_usual_rows_do_not_show_up_the_errors_of_a_small_fit():
    rng = np.random.default_rng(0)
    draws = (np.split(rng.laplace(size=(5200, 3)).cumsum(axis=1), [200]) for _ in range(10))
    scores = [find_root_causes(LiNGAM().fit(few), many).score[0] for few, many in draws]
    assert np.median(scores) < 2.5
