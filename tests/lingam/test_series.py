"""Rows that depend on earlier rows."""

import gzip
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from causal_tables import CHAIN, arrows, chain, with_holes
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.signal import lfilter
from sklearn.datasets import load_iris

from sklearn_bcs import LiNGAM, dask
from sklearn_bcs.lingam import bootstrap_graph, check_assumptions, find_root_causes
from sklearn_bcs.lingam.preprocessing._time import BEFORE_START, IN_HOLE, Clock

LAGGED = {("heat", "heat", 1), ("heat", "wear", 2)}


def persistent(noise, by=0.95):
    return lfilter([1], [1, -by], noise, axis=0)


def plant(n=1500, seed=0):
    """heat follows itself, moves load at once, and moves wear two rows later."""
    e = np.random.default_rng(seed).laplace(size=(3, n + 2))
    heat = persistent(e[0], 0.6)
    wear = e[2, 2:] + 0.5 * heat[:-2]
    return pd.DataFrame({"load": 0.7 * heat[2:] + e[1, 2:], "heat": heat[2:], "wear": wear})


def lagged_arrows(model):
    return set(model.lagged_edges_[["cause", "effect", "lag"]].tolist())


@pytest.mark.parametrize("by", [0.8, 0.95, 1.0])
@pytest.mark.parametrize("trend", [0, 0.1])
def test_unrelated_series_get_no_edges(by, trend):
    draws = (np.random.default_rng(seed).laplace(size=(1000, 5)) for seed in range(10))
    assert sum(len(LiNGAM().fit(persistent(e + trend, by)).edges_) for e in draws) <= 3


STEPS = np.arange(1200)[:, None]
courses = st.one_of(
    st.floats(0.003, 0.05).map(lambda slope: slope * STEPS),
    st.floats(5, 200).map(lambda period: 3 * np.sin(2 * np.pi * STEPS / period)),
    st.integers(5, 24).map(lambda period: 6 * (STEPS % period) / period),
)


@settings(max_examples=15)
@given(courses, arrays(float, 4, elements=st.floats(0.7, 1.5)), st.sampled_from([0, "auto"]))
def test_a_shared_trend_or_season_is_no_effect(course, sizes, lags):
    X = np.random.default_rng(0).laplace(size=(len(STEPS), 4)) + course * sizes
    X[:, 1] += 0.6 * X[:, 0]
    model = LiNGAM(lags=lags).fit(X)
    assert (arrows(model), lagged_arrows(model)) == ({("x0", "x1")}, set())
    assert model.adjacency_matrix_[1, 0] == pytest.approx(0.6, abs=0.08)
    np.testing.assert_allclose(model.sample(5000, random_state=0).std(axis=0), X.std(0), rtol=0.3)


def test_seasons_are_found_in_a_panel_with_holes():
    rng = np.random.default_rng(0)
    weekend = np.arange(3000) // 30 % 7 > 4
    X = pd.DataFrame(rng.laplace(size=(3000, 4)) + 3 * weekend[:, None]).add_prefix("x")
    X = with_holes(X, 0.1).assign(shop=np.arange(3000) % 30)
    model = LiNGAM(lags=1, series_column="shop").fit(X)
    assert (arrows(model), lagged_arrows(model)) == (set(), set())


@pytest.mark.parametrize(
    "time", [STEPS / 100, STEPS % 12 / 2, STEPS % 150 / 20, 3 * np.sin(STEPS / 10)]
)
def test_a_column_that_tells_the_time_keeps_its_effects(time):
    X = np.hstack([time, time + np.random.default_rng(0).laplace(size=(len(STEPS), 2))])
    assert arrows(LiNGAM(tiers=[[0], [1, 2]]).fit(X)) == {("x0", "x1"), ("x0", "x2")}


def test_a_year_explains_the_trend_and_not_the_seasons():
    years = STEPS // 12
    noise = np.random.default_rng(0).laplace(size=(len(STEPS), 2))
    X = np.hstack([years, years / 20 + 3 * np.sin(np.pi * STEPS / 6) + noise])
    assert arrows(LiNGAM(tiers=[[0], [1, 2]]).fit(X)) == {("x0", "x1"), ("x0", "x2")}


@pytest.mark.parametrize("n_blocks", [1, 20])
def test_sorting_by_an_absent_effect_does_not_link_its_causes(n_blocks):
    blocks = np.random.default_rng(0).uniform(size=(n_blocks, 6000 // n_blocks, 4))
    X = np.vstack([block[np.argsort(block.sum(axis=1)), :3] for block in blocks])
    assert not len(LiNGAM().fit(X).adjustments_)


def test_a_table_that_is_sorted_by_group_gives_the_same_graph():
    X = load_iris().data
    shuffled = np.random.default_rng(0).permutation(X)
    assert arrows(LiNGAM().fit(X)) == arrows(LiNGAM().fit(shuffled))


def test_levels_that_jump_and_walks_that_wander_are_no_trend():
    noise = np.random.default_rng(0).laplace(size=(1200, 4))
    for X in (noise + 5 * (STEPS // 150 == 3), persistent(noise + 0.3, 1)):
        assert "trend" not in LiNGAM(lags=1).fit(X).adjustments_.kind


def test_related_series_keep_their_edges_with_wider_errors():
    X = pd.DataFrame(persistent(chain(), 0.75), columns=[*"abcd"])
    model = LiNGAM().fit(X)
    assert {frozenset(edge) for edge in arrows(model)} == set(map(frozenset, CHAIN))
    shuffled = LiNGAM().fit(X.sample(frac=1, random_state=0))
    assert model.summary().standard_error.min() > 1.5 * shuffled.summary().standard_error[:2].min()
    assert not check_assumptions(model, X).serially_independent.any()


@pytest.mark.parametrize("column", "abcd")
def test_a_sorted_table_is_not_a_time_series(column):
    X = chain()
    model = LiNGAM().fit(X.sort_values(column))
    assert arrows(model) == CHAIN
    expected = LiNGAM().fit(X).summary().standard_error
    np.testing.assert_allclose(model.summary().standard_error, expected, rtol=0.02)


@pytest.mark.parametrize("lags", [2, 3, "auto"])
@pytest.mark.parametrize("missing", [0, 0.15])
def test_lagged_effects_are_found(lags, missing):
    X = with_holes(plant(), missing)
    model = LiNGAM(lags=lags).fit(X)
    assert arrows(model) == {("heat", "load")}
    assert lagged_arrows(model) == LAGGED
    assert model.lagged_matrices_.shape == (3 if lags == 3 else 2, 3, 3)
    assert model.lagged_matrices_[1, 2, 1] == pytest.approx(0.5, abs=0.06)
    assert (check_assumptions(model, X).serial_p > 0.001).all()
    assert '"heat[t-2]" -> "wear"' in model.to_dot()


def test_independent_rows_need_no_lags():
    assert LiNGAM(lags="auto").fit(chain()).lagged_matrices_.shape == (0, 4, 4)


def test_constraints_hold_at_every_lag():
    X = plant()
    for knowledge in ({"forbidden_edges": [("heat", "wear")]}, {"tiers": [["wear"], ["heat"]]}):
        found = lagged_arrows(LiNGAM(lags=2, **knowledge).fit(X))
        assert ("heat", "heat", 1) in found
        assert not any(edge[:2] == ("heat", "wear") for edge in found)
    assert lagged_arrows(LiNGAM(lags=2, required_edges=[("wear", "heat")]).fit(X)) >= LAGGED


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 12)), min_size=1, unique=True))
def test_each_lag_finds_its_row(rows):
    def earlier(series, time):
        if (series, time) in rows:
            return rows.index((series, time))
        return IN_HOLE if any(s == series and t < time for s, t in rows) else BEFORE_START

    series, times = np.array(rows, float).T
    found = Clock(step=1).timeline(times, series, len(rows)).earlier_in_table(3)
    assert found.tolist() == [[earlier(s, t - lag) for s, t in rows] for lag in (1, 2, 3)]


@pytest.mark.parametrize("beat", ["D", "B", "h", "MS", "W"])
@pytest.mark.parametrize("place", ["index", "column", "text"])
def test_rows_with_times_may_come_in_any_order_and_with_holes(beat, place):
    X = plant().set_index(pd.date_range("1990", periods=1500, freq=beat, name="day"))
    X = X.sample(frac=0.75, random_state=0)
    if place != "index":
        X = X.reset_index().astype({"day": str} if place == "text" else {})
    model = LiNGAM(lags=3).fit(X)
    assert (arrows(model), lagged_arrows(model)) == ({("heat", "load")}, LAGGED)
    assert model.lagged_matrices_[1, 2, 1] == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(model.transform(X[::-1]), model.transform(X)[::-1])
    np.testing.assert_allclose(model.score_samples(X[::-1]), model.score_samples(X)[::-1])
    raised = model.counterfactual(X, {"heat": 1})
    np.testing.assert_allclose(model.counterfactual(X[::-1], {"heat": 1}), raised[::-1])


def test_irregular_times_give_only_the_order():
    X = plant()
    timed = X.assign(at=np.random.default_rng(0).exponential(size=1500).cumsum())[::-1]
    found = LiNGAM(lags=2, time_column="at").fit(timed).lagged_matrices_
    np.testing.assert_allclose(found, LiNGAM(lags=2).fit(X).lagged_matrices_)


def test_rows_at_one_time_need_a_series_column_only_with_lags():
    X = plant().assign(day=pd.date_range("2020", periods=750).repeat(2))
    assert ("heat", "load") in arrows(LiNGAM().fit(X))
    with pytest.raises(ValueError, match=r"Rows 0 and 1 have the same time.*series_column"):
        LiNGAM(lags=1).fit(X)
    assert lagged_arrows(LiNGAM(lags=2, time_column=None).fit(X)) == LAGGED


@pytest.mark.parametrize("seed", range(8))
def test_weights_between_random_walks_allow_for_their_drift(seed):
    x, noise = np.random.default_rng(seed).laplace(size=(2, 1000)).cumsum(axis=1)
    model = LiNGAM(tiers=[[0], [1]]).fit(np.c_[x, 0.8 * x + noise])
    assert model.adjacency_matrix_[1, 0] == pytest.approx(0.8, abs=0.12)
    assert "drift" in model.adjustments_.kind


def test_a_trial_that_is_sorted_by_arm_and_outcome_does_not_drift():
    arm = np.repeat([0, 1], 300)
    outcome = np.sort(np.random.default_rng(0).laplace(size=(2, 300))).ravel() + arm
    found = LiNGAM(tiers=[[0], [1]]).fit(np.c_[arm, outcome]).adjacency_matrix_[1, 0]
    assert found == pytest.approx(np.polyfit(arm, outcome, 1)[0])


def test_a_repeating_dose_with_a_gap_is_no_season():
    dose = np.tile([0, 5, 10, 20, 40.0], 40)
    X = np.c_[dose, 0.2 * dose + np.random.default_rng(0).laplace(size=200)]
    X[7, 0] = np.nan
    assert LiNGAM(tiers=[[0], [1]]).fit(X).adjacency_matrix_[1, 0] == pytest.approx(0.2, abs=0.03)


def test_series_may_be_interleaved_shifted_and_new():
    parts = [(plant(300, seed) + 5 * seed).assign(unit=seed) for seed in range(5)]
    X = pd.concat(parts).sort_index(kind="stable")
    model = LiNGAM(lags=2, series_column="unit").fit(X)
    assert (arrows(model), lagged_arrows(model)) == ({("heat", "load")}, LAGGED)
    np.testing.assert_allclose(model.transform(X)[X.unit == 3], model.transform(parts[3]))
    new = model.score_samples(X.assign(unit=X.unit + 10))
    np.testing.assert_allclose(new[X.unit == 3], model.score_samples(parts[3].assign(unit=13)))


def test_short_series_share_their_mean():
    X = chain(6000).assign(unit=np.arange(6000) // 4)
    assert not len(LiNGAM(lags=1, series_column="unit").fit(X).lagged_edges_)
    with pytest.raises(ValueError, match="lags=4 needs more than 20 rows"):
        LiNGAM(lags=4, series_column="unit").fit(X)


def test_effects_run_on_through_time():
    X = plant()
    model = LiNGAM(lags=2, random_state=0).fit(X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)
    change = model.counterfactual(X, {"heat": X.heat + (X.index == 10)}) - X
    np.testing.assert_allclose(change.wear[10:14], [0, 0, 0.5, 0], atol=0.05)
    drawn = pd.DataFrame(model.sample(20_000), columns=X.columns)
    assert drawn.heat.autocorr() == pytest.approx(0.6, abs=0.05)
    fresh = plant(seed=1)
    assert model.score(fresh) == pytest.approx(-3 * stats.laplace.entropy(), abs=0.1)
    # A row with no past is scored by how the series is spread in general.
    first = [model.score_samples(fresh[r : r + 1])[0] for r in range(0, 1500, 5)]
    assert np.mean(first) == pytest.approx(LiNGAM().fit(X).score(fresh[::5]), abs=0.2)


def test_the_bootstrap_respects_time():
    table = bootstrap_graph(LiNGAM(lags=2), plant(), n_resamples=20, random_state=0).to_frame()
    table = table.set_index(["cause", "effect", "lag"])
    assert table.frequency["heat", "wear", 2] == 1
    assert table.total["heat", "load", 1] == pytest.approx(0.6 * 0.7, abs=0.06)
    X = pd.DataFrame(persistent(chain()[["a", "b"]], 0.9), columns=["a", "b"])
    model = LiNGAM(tiers=[["a"], ["b"]], clean=False, random_state=0)
    in_time, shuffled = (
        bootstrap_graph(model, rows, n_resamples=60)
        for rows in (X, X.sample(frac=1, random_state=0))
    )
    widths = [table.direct_high[0] - table.direct_low[0] for table in (in_time, shuffled)]
    assert widths[0] > 2 * widths[1]


def test_a_growing_series_is_sampled_from_its_mean():
    X = persistent(np.random.default_rng(0).laplace(1, size=(200, 2)), by=1.02)
    rows = LiNGAM(lags=1).fit(X).sample(5, random_state=0)
    assert np.abs(rows).max() < X.max()


@pytest.mark.parametrize("is_dated", [False, True])
def test_dask_finds_seasons_that_its_sample_cannot_show(is_dated, monkeypatch):
    monkeypatch.setattr("sklearn_bcs.dask._job._SAMPLE_ROWS", 5000)
    hours = np.arange(30_000)
    noise = np.random.default_rng(0).laplace(size=(30_000, 2))
    X = pd.DataFrame(2 * np.sin(2 * np.pi * hours / 24)[:, None] + noise, columns=[*"ab"])
    if is_dated:
        X = X.assign(at=pd.to_datetime(hours, unit="h")).sample(
            frac=1, random_state=0, ignore_index=True
        )
    model = dask.fit(LiNGAM(random_state=0), dd.from_pandas(X, 6), progress=False)
    assert (arrows(model), set(model.adjustments_.kind)) == (set(), {"season"})
    X["a"] += 4 * (X["at"] > X["at"].median() if is_dated else hours > 15_000)
    with pytest.raises(ValueError, match="seasons"):
        dask.fit(LiNGAM(random_state=0), dd.from_pandas(X, 6), progress=False)


def test_dask_takes_dated_rows_in_either_order_and_no_other(monkeypatch):
    monkeypatch.setattr("sklearn_bcs.dask._job._SAMPLE_ROWS", 15_000)
    X = plant(40_000).assign(at=pd.date_range("2000", periods=40_000, freq="h"))

    def fit(rows):
        parts = dd.from_pandas(rows.reset_index(drop=True), 4)
        return dask.fit(LiNGAM(lags=2, random_state=0), parts, progress=False)

    expected = LiNGAM(lags=2).fit(X).lagged_matrices_
    np.testing.assert_allclose(fit(X[::-1]).lagged_matrices_, expected, atol=0.002)
    with pytest.raises(ValueError, match="sort X by time"):
        fit(X.sample(frac=1, random_state=0))


def test_a_model_of_format_2_with_series_lags_and_codes_keeps_its_answers():
    saved = Path(__file__).with_name("series-2.pkl.gz").read_bytes()
    model, rows, answers = pickle.loads(gzip.decompress(saved))
    X = pd.DataFrame(rows)
    found = (
        model.transform(X),
        model.score_samples(X),
        model.counterfactual(X, {"heat": 1}),
        model.sample(5),
    )
    for new, old in zip(found, answers, strict=True):
        np.testing.assert_allclose(new, old, atol=1e-9)
    assert not len(model.adjustments_)
    assert find_root_causes(model, X.assign(load=X.load + 9)).column[0] == "load"
    assert len(model.fit(X).edges_)


def test_a_spike_that_later_rows_ignore_is_listed_by_its_place_in_the_table():
    X = plant().drop(columns="load").set_index(pd.date_range("2020", periods=1500))
    X.iloc[::100, 0] = np.linspace(20, 40, 15)
    X = X.sample(frac=1, random_state=0)
    model = LiNGAM(lags=2).fit(X)
    column, kind, rows = model.adjustments_[0]
    assert (column, kind, rows.tolist()) == ("heat", "wild", np.flatnonzero(X.heat >= 20).tolist())
    assert model.lagged_matrices_[0, 0, 0] == pytest.approx(0.6, abs=0.06)
