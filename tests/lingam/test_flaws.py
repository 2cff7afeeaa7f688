"""Missing values, bad cells, two-valued columns, limits and contexts."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from causal_tables import CHAIN, arrows, chain, with_holes
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sklearn_bcs import LiNGAM
from sklearn_bcs._tables import read_table
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam import bootstrap_graph, check_assumptions
from sklearn_bcs.lingam._sums import sum_rows, with_sums
from support import graph_errors, is_acyclic


def wild(X, rng):
    readings = rng.choice([-1, 1], X.shape) * rng.uniform(5, 30, X.shape)
    return np.where(rng.random(X.shape) < 0.02, readings, X)


@pytest.mark.parametrize(
    "spoil",
    [
        wild,
        lambda X, rng: np.where(rng.random(X.shape) < 0.03, -999, X),
        lambda X, rng: np.where(rng.random((len(X), 1)) < 0.02, 9999, X),
        lambda X, rng: np.where(rng.random((len(X), 1)) < 0.003, rng.normal(0, 15, X.shape), X),
        lambda X, rng: X + rng.uniform(8, 40, X.shape) * (rng.random(X.shape) < 0.04),
        lambda X, rng: np.where(rng.random(X.shape) < 0.25, np.nan, X),
        lambda X, rng: with_holes(wild(X, rng), 0.1, seed=99),
    ],
    ids=["wild", "codes", "rows of codes", "garbled rows", "spikes", "missing", "wild and missing"],
)
def test_flawed_cells_leave_the_graph(spoil):
    errors = []
    for seed in range(10):
        X, B = make_lingam(2500, 9, random_state=seed)
        model = LiNGAM().fit(spoil(X, np.random.default_rng(seed)))
        errors.append(graph_errors(model.adjacency_matrix_, B))
    assert np.mean(errors) <= 0.6


def set_aside(model, *kinds):
    """The (column, row) of each cell with one of these kinds of adjustment."""
    listed = (each for each in model.adjustments_ if each.kind in kinds)
    return {(each.column, row) for each in listed for row in each.rows.tolist()}


spoilt_cells = st.tuples(
    st.sampled_from("ab"), st.floats(1e3, 1e8) | st.floats(-1e8, -1e3)
) | st.tuples(
    st.sampled_from("abcd"), st.sampled_from([-99, -999, -9999.9, 9999, 99998, 1e30, -3.4e38])
)


@given(spoilt_cells, st.sets(st.integers(0, 1999), min_size=1, max_size=30))
def test_codes_and_cells_that_their_effects_ignore_change_nothing(spoilt, rows):
    column, value = spoilt
    X = chain()
    model = LiNGAM().fit(X.assign(**{column: X[column].mask(X.index.isin(rows), value)}))
    assert arrows(model) == CHAIN
    assert set_aside(model, "code", "wild") == {(column, row) for row in rows}
    np.testing.assert_allclose(model.edges_["weight"], 0.8, atol=0.05)
    np.testing.assert_allclose(model.mean_, X.mean(), atol=0.03)
    np.testing.assert_allclose(model.sample(20_000, random_state=0).std(0), X.std(), rtol=0.07)


@given(st.dictionaries(st.integers(0, 1999), st.integers(101, 900), min_size=1, max_size=60))
def test_large_values_of_an_outcome_stay_in_its_weights_and_mean(orders):
    X = chain()
    X.loc[list(orders), "c"] = list(orders.values())
    model = LiNGAM(required_edges=list(CHAIN)).fit(X[[*"abc"]])
    assert not set_aside(model, "code", "wild")
    np.testing.assert_allclose(model.mean_, X[[*"abc"]].mean())
    parents = X[[*"abc"]].columns[model.adjacency_matrix_[2] != 0]
    slopes = np.linalg.lstsq(X[parents] - X[parents].mean(), X.c)[0]
    np.testing.assert_allclose(model.adjacency_matrix_[2][model.adjacency_matrix_[2] != 0], slopes)


@pytest.mark.parametrize(("usual", "setting"), [(100, 0), (20, 99), (20, 999), (50, 9.99)])
def test_a_repeated_setting_that_its_effect_follows_is_no_code(usual, setting):
    rng = np.random.default_rng(0)
    dose = np.where(rng.random(1000) < 0.3, setting, rng.normal(usual, 2, 1000))
    model = LiNGAM(tiers=[[0], [1]]).fit(np.c_[dose, 0.1 * dose + 3 * rng.laplace(size=1000)])
    assert model.adjacency_matrix_[1, 0] == pytest.approx(0.1, abs=0.02)
    assert not len(model.adjustments_)


@pytest.mark.parametrize("seed", range(5))
def test_an_effect_that_shows_only_in_a_long_tail_is_found(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1.5, 1000)
    assert LiNGAM().fit(np.c_[x, 0.05 * x + rng.laplace(size=1000)]).adjacency_matrix_[1, 0]


def test_a_tail_whose_effect_levels_off_is_real():
    rng = np.random.default_rng(0)
    income = rng.lognormal(0, 1.3, 3000)
    model = LiNGAM(tiers=[[0], [1]]).fit(np.c_[income, np.log(income) + rng.normal(size=3000)])
    assert model.mean_[0] == pytest.approx(income.mean())


@pytest.mark.parametrize("seed", range(3))
def test_a_given_arrow_shows_wild_cells_but_spares_a_tail_that_its_effect_ignores(seed):
    rng = np.random.default_rng(seed)
    dose, noise = rng.normal(size=(2, 3000))
    model = LiNGAM(tiers=[[0], [1]])
    misread = np.where(np.arange(3000) % 50, dose, rng.uniform(10, 30, 3000))
    assert model.fit(np.c_[misread, dose + noise]).adjacency_matrix_[1, 0] == pytest.approx(
        1, abs=0.06
    )
    visits = rng.lognormal(0, 1.4, 3000)
    assert model.fit(np.c_[visits, visits * (visits < 15) + 3 * noise]).mean_[0] == pytest.approx(
        visits.mean()
    )


def test_clean_false_leaves_every_cell_and_still_refines():
    X = chain().assign(d=lambda t: t.d.mask(t.index % 50 == 0, -999))
    model = LiNGAM(clean=False).fit(X)
    assert (arrows(model), len(model.adjustments_)) == (CHAIN, 0)
    np.testing.assert_allclose(model.mean_, X.mean())


def test_names_and_further_times_are_left_out_and_not_kept():
    days = pd.date_range("2020", periods=2000)
    X = chain().assign(name=[f"person {k}" for k in range(2000)], born=days, seen=days[::-1])
    model = LiNGAM().fit(X)
    assert arrows(model) == CHAIN
    listed = model.adjustments_[["column", "kind"]].tolist()
    assert listed == [("name", "identifier"), ("born", "time"), ("seen", "time")]
    assert b"person 7" not in pickle.dumps(model)
    assert model.transform(X).shape == (2000, 4)


def test_a_code_close_to_the_readings_is_found_from_the_other_columns():
    X = chain() + 12
    assert arrows(LiNGAM().fit(X.assign(b=X.b.mask(X.index % 30 == 0, 0)))) == CHAIN


def test_moderate_wild_cells_are_looked_for_where_wild_ones_are_common():
    X = chain(3000)
    X.loc[::40, "a"] = np.linspace(7, 30, 75)
    assert set_aside(LiNGAM().fit(X), "wild") >= {("a", row) for row in range(80, 3000, 40)}


def test_a_code_in_a_third_of_the_rows_is_missing():
    X = chain()
    assert arrows(LiNGAM().fit(X.assign(b=X.b.mask(X.index % 3 == 0, -999)))) == CHAIN


@pytest.mark.parametrize("n_events", [2, 10])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_an_effect_that_only_rare_events_show_is_found(n_events, jitter):
    noise = np.random.default_rng(0).uniform(-1, 1, (2, 1000))
    event = (np.arange(1000) % 37 == 0) * (np.arange(1000) < 37 * n_events)
    X = np.column_stack([event + jitter * noise[0], 20 * event + noise[1]])
    assert LiNGAM(tiers=[[0], [1]]).fit(X).adjacency_matrix_[1, 0] == pytest.approx(20, rel=0.15)


def test_one_shock_that_reaches_the_descendants_is_no_bad_cell():
    X = chain()
    X.iloc[0, :3] += 60 * 0.8 ** np.arange(3)
    X.iloc[1, 1] = 90
    assert set_aside(LiNGAM().fit(X), "code", "wild") == {("b", 1)}


def test_a_distant_mode_is_part_of_its_column():
    X = chain().assign(d=lambda t: t.d + 500 * (t.index % 9 == 0))
    model = LiNGAM().fit(X)
    assert not set_aside(model, "code", "wild")
    assert (model.sample(9000, random_state=0)[:, 3] > 400).mean() > 0.09


def test_the_wet_hours_of_a_mostly_dry_column_are_no_bad_cells():
    rng = np.random.default_rng(0)
    X = chain(5000).assign(d=rng.exponential(size=5000) * (rng.random(5000) < 0.03))
    assert LiNGAM().fit(X).mean_[3] == pytest.approx(X.d.mean())


def test_a_long_tail_stays_in_the_mean():
    X = np.random.default_rng(0).lognormal(0, 1.2, (5000, 2))
    np.testing.assert_allclose(LiNGAM().fit(X).mean_, X.mean(axis=0), rtol=0.02)


def test_no_row_need_be_complete():
    X = chain().mask(np.arange(2000)[:, None] % 4 == np.arange(4))
    model = LiNGAM().fit(X)
    assert arrows(model) == CHAIN
    np.testing.assert_allclose(model.edges_["weight"], 0.8, atol=0.06)
    assert (model.edges_["confidence"] > 0.95).all()
    assert bootstrap_graph(model, X, n_resamples=20).frequency[:2].min() >= 0.9


def test_missing_values_make_no_false_edges():
    draws = (make_lingam(500, 10, edges_per_feature=0, random_state=s)[0] for s in range(40))
    assert np.mean([len(LiNGAM().fit(with_holes(X, 0.4)).edges_) for X in draws]) < 0.2


@pytest.mark.parametrize("column", "abcd")
def test_the_score_of_a_row_with_a_gap_is_near_its_integral(column):
    X = pd.DataFrame(make_lingam(4000, 4, noise="gaussian", random_state=0)[0], columns=[*"abcd"])
    model = LiNGAM().fit(X)
    grid = np.linspace(-8, 8, 2001)
    row = X.iloc[[1]]
    densities = np.exp(model.score_samples(row.iloc[[0] * len(grid)].assign(**{column: grid})))
    found = model.score_samples(row.assign(**{column: np.nan}))[0]
    assert found == pytest.approx(np.log(np.trapezoid(densities, grid)), abs=0.15)
    assert model.score_samples(row * np.nan)[0] == pytest.approx(0, abs=1e-9)


cells = st.sampled_from([0, 1, 2.5, -999, np.nan]) | st.floats(-9, 9, width=16)


@settings(max_examples=60)
@given(arrays(float, st.tuples(st.integers(14, 45), st.integers(1, 4)), elements=cells), st.data())
@pytest.mark.filterwarnings("ignore:Column .* is an exact linear function")
def test_any_table_gives_finite_answers(values, data):
    X = pd.DataFrame(values).add_prefix("x")
    if data.draw(st.booleans()):
        sites = st.sampled_from(["u", "v", None])
        X["site"] = ["u", *data.draw(st.lists(sites, min_size=len(X) - 1, max_size=len(X) - 1))]
    model = LiNGAM(lags=data.draw(st.sampled_from([0, 0, 1, "auto"])), random_state=0).fit(X)
    assert is_acyclic(model.adjacency_matrix_)
    assert (model.edges_["confidence"] >= 0.5).all()
    answers = (
        model.transform(X),
        model.score_samples(X),
        model.sample(3),
        model.counterfactual(X, {}),
    )
    assert all(np.isfinite(answer).all() for answer in answers)
    if len(X) >= 20:
        assert np.isfinite(check_assumptions(model, X).independence_p).all()


def treated(n=3000, seed=0):
    """age → treated → outcome, and age → outcome."""
    rng = np.random.default_rng(seed)
    age = rng.laplace(size=n)
    given = age + rng.logistic(size=n) > 0
    outcome = 1.5 * given + age + rng.laplace(size=n) / 2
    return pd.DataFrame({"outcome": outcome, "treated": np.where(given, 7, 3), "age": age})


@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize("seed", range(4))
def test_a_two_valued_treatment_is_oriented_and_estimated(seed, missing):
    model = LiNGAM().fit(with_holes(treated(seed=seed), missing))
    assert arrows(model) == {("age", "treated"), ("treated", "outcome"), ("age", "outcome")}
    assert 4 * model.total_effects_[0, 1] == pytest.approx(1.5, abs=0.12)


def test_a_two_valued_column_keeps_its_values_and_its_probabilities():
    X = treated()
    model = LiNGAM(random_state=0).fit(X)
    drawn = model.sample(20_000, do={"age": 1})[:, 1]
    assert set(drawn) == {3, 7}
    assert (drawn == 7).mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)
    np.testing.assert_allclose(model.counterfactual(X, {"age": X.age}), X, atol=1e-6)
    assert model.counterfactual(X, {"age": 1})[:, 1].mean() == pytest.approx(drawn.mean(), abs=0.12)
    both = pd.DataFrame({"outcome": np.nan, "treated": [3, 7, np.nan], "age": 0.5})
    low, high, either = np.exp(model.score_samples(both))
    assert low + high == pytest.approx(either)


def test_samples_keep_to_a_floor():
    X = chain().assign(c=lambda t: t.c.clip(0))
    assert LiNGAM(random_state=0).fit(X).sample(500)[:, 2].min() == 0


def at_sites(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    site, shift = rng.integers(4, size=n), rng.integers(3, size=n)
    moved = chain(n, seed) + rng.normal(0, 3, (4, 4))[site] + rng.normal(0, 3, (3, 4))[shift]
    return moved.assign(site=np.array(list("wxyz"))[site], shift=shift)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_contexts_are_adjusted_for(missing):
    X = at_sites()
    X[[*"abcd"]] = with_holes(X[[*"abcd"]], missing)
    X.loc[:9, "b"] = -999
    model = LiNGAM(context_columns=["site", "shift"]).fit(X)
    assert arrows(model) == CHAIN
    assert model.get_feature_names_out().tolist() == [*"abcd"]
    disturbances = pd.DataFrame(model.transform(X[10:]))
    assert disturbances.groupby(X.site[10:].to_numpy()).mean().abs().max().max() < 0.1
    auto = LiNGAM().fit(X.astype({"shift": "category"}))
    np.testing.assert_allclose(auto.adjacency_matrix_, model.adjacency_matrix_)


def test_codes_that_coincide_in_a_row_are_no_event():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, B = make_lingam(2500, 9, random_state=seed)
        site = rng.integers(5, size=2500)
        coded = np.where(rng.random(X.shape) < 0.02, -999, X + rng.normal(size=(5, 9))[site])
        model = LiNGAM(context_columns=[9]).fit(np.column_stack([coded, site]))
        assert graph_errors(model.adjacency_matrix_, B) <= 1


def test_a_small_distant_site_is_not_bad_cells():
    X = chain().assign(site=lambda t: np.where(t.index % 50, "main", "annex"))
    X.loc[X.site == "annex", "d"] += 300
    assert LiNGAM().fit(X).sample(200, do={"site": "annex"})[:, 3].mean() > 299


def test_contexts_can_be_set_and_may_be_unknown():
    X = at_sites().astype({"shift": str})
    model = LiNGAM(random_state=0).fit(X)
    np.testing.assert_allclose(model.sample(20_000).std(axis=0), X[[*"abcd"]].std(), rtol=0.06)
    moved = model.counterfactual(X, {"site": "x"})
    np.testing.assert_allclose(moved.mean(axis=0), X[X.site == "x"][[*"abcd"]].mean(), atol=0.4)
    assert np.isfinite(model.score_samples(X.assign(site="new"))).all()
    with pytest.raises(ValueError, match="one value that this context column had"):
        model.sample(do={"site": "new"})
    with pytest.raises(ValueError, match="an edge into 'site'"):
        LiNGAM(required_edges=[("a", "site")]).fit(X)


def test_a_column_that_two_nearly_equal_contexts_determine_has_no_edge():
    rng = np.random.default_rng(0)
    season = np.arange(1000) % 16
    cast = season + rng.integers(2, size=1000)
    X = np.column_stack([season + 2 * cast, rng.laplace(size=1000), season, cast])
    model = LiNGAM(context_columns=[2, 3]).fit(X)
    assert ("x0", "set by a context") in model.adjustments_[["column", "kind"]].tolist()
    assert not len(model.edges_)


def test_many_small_contexts_make_no_false_edges():
    draws = (make_lingam(400, 10, edges_per_feature=0, random_state=s)[0] for s in range(40))
    tables = (np.column_stack([X, np.arange(400) // 2]) for X in draws)
    assert np.mean([len(LiNGAM(context_columns=[10]).fit(X).edges_) for X in tables]) < 0.2


@settings(max_examples=10)
@given(st.sets(st.integers(1, 59).map(lambda k: 100 * k), max_size=4), st.sampled_from([0, 0.1]))
def test_sums_over_parts_give_the_model_of_all_rows(cuts, missing):
    X = at_sites(6000).astype({"shift": str})
    X[[*"abcd"]] = with_holes(X[[*"abcd"]], missing)
    X.loc[::400, "b"] = -999
    model = LiNGAM().fit(X[::7])
    bounds = [0, *sorted(cuts), len(X)]
    parts = [read_table(X[a:b]) for a, b in pairwise(bounds)]
    first, *rest = (sum_rows(model._fitted, part, True) for part in parts)
    model._adopt(with_sums(model._fitted, sum(rest, first)))
    whole = LiNGAM().fit(X)
    tolerance = 0.003 + missing / 8
    np.testing.assert_allclose(model.adjacency_matrix_, whole.adjacency_matrix_, atol=tolerance)
    np.testing.assert_allclose(
        model.transform(X[1:9]), whole.transform(X[1:9]), atol=10 * tolerance
    )
    errors = model.summary().standard_error, whole.summary().standard_error
    np.testing.assert_allclose(*errors, rtol=0.05)


@pytest.mark.parametrize("has_sites", [False, True])
@pytest.mark.parametrize(
    ("n", "codes"),
    [(2000, [-999] * 40), (2000, [-999, -998] * 20), (300, [97, 98, 99] * 3), (40_000, [-999] * 4)],
    ids=["one code", "two codes", "a survey's codes", "a rare code"],
)
def test_codes_that_two_columns_have_in_the_same_rows(n, codes, has_sites):
    rng = np.random.default_rng(1)
    X = chain(n)
    X.loc[rng.choice(n, len(codes), replace=False), ["a", "d"]] = np.c_[codes, codes]
    if has_sites:
        X["site"] = rng.choice([*"uvw"], n)
    assert arrows(LiNGAM().fit(X)) == CHAIN


@pytest.mark.parametrize("lags", [0, 1])
def test_a_counterfactual_leaves_the_observed_cells_that_it_does_not_reach(lags):
    X = chain()
    X["t"] = 1.0 * (X.a + np.random.default_rng(1).logistic(size=len(X)) > 0)
    X["c"] += 2 * X.t + X.b.shift(fill_value=0)
    X = with_holes(X, 0.2)
    model = LiNGAM(lags=lags, tiers=[[*"abct"], ["d"]]).fit(X)
    rows = pd.DataFrame(model.counterfactual(X, {"d": 3}), columns=X.columns)
    assert (rows - X).drop(columns="d").abs().max(axis=None) < 1e-6
    assert rows.t.between(0, 1).all()


def test_a_forbidden_edge_that_a_context_would_break_is_refused():
    X = chain(200).assign(site=["u", "v"] * 100)
    with pytest.raises(ValueError, match="effect of 'site' on 'a'"):
        LiNGAM(forbidden_edges=[("site", "a")]).fit(X)
    LiNGAM(tiers=[["site", "a"], ["b"]], forbidden_edges=[("a", "site")]).fit(X)


def test_a_context_in_a_later_tier_shifts_only_what_follows_it():
    X = treated().assign(treated=lambda t: np.where(t.treated == 7, "yes", "no"))
    model = LiNGAM(tiers=[["age"], ["treated"], ["outcome"]]).fit(X)
    change = model.counterfactual(X, {"treated": "yes"}) - model.counterfactual(
        X, {"treated": "no"}
    )
    np.testing.assert_allclose(change.mean(axis=0), [1.5, 0], atol=0.08)
    assert model.adjacency_matrix_[0, 1] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("noise", ["laplace", "normal", "uniform"])
@pytest.mark.parametrize("words", [["no", "yes"], ["low", "middle", "high"]])
def test_an_outcome_in_words_is_not_adjusted_for_but_a_site_is(noise, words):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(getattr(rng, noise)(size=(3000, 2)), columns=["price", "outages"])
    X /= X.std()
    risk = X.price + X.outages + rng.logistic(size=3000) / 2
    model = LiNGAM().fit(X.assign(churn=pd.qcut(risk, len(words), words).astype(str)))
    assert (arrows(model), model.adjustments_.kind.tolist()) == (set(), ["effect"])
    site = rng.integers(len(words), size=3000)
    model = LiNGAM().fit((X + site[:, None]).assign(site=np.array(words)[site]))
    assert (arrows(model), len(model.adjustments_)) == (set(), 0)
    assert set(model.to_networkx().edges) == {("site", "price"), ("site", "outages")}
    assert '"site" -> "price";' in model.to_dot()


def test_a_cause_in_words_stays_a_context_where_its_shifts_hide_a_link():
    rng = np.random.default_rng(0)
    is_male = rng.random(400) < 0.5
    species, depth, mass = rng.normal(size=(3, 400))
    X = pd.DataFrame({"depth": depth + 0.6 * species, "mass": mass - 0.6 * species})
    X = (X + 1.2 * is_male[:, None]).assign(sex=np.where(is_male, "male", "female"))
    assert "effect" not in LiNGAM().fit(X).adjustments_.kind.tolist()


@pytest.mark.parametrize("missing", [0, 0.1])
def test_effects_that_multiply_are_found_among_logarithms_and_weighed_as_given(missing):
    X = with_holes(np.exp(chain() / chain().std()), missing)
    model = LiNGAM().fit(X)
    assert arrows(model) == CHAIN
    assert (model.adjustments_.kind == "logarithm").sum() == X.shape[1]
    assert "logarithm" not in LiNGAM(clean=False).fit(X).adjustments_.kind.tolist()
    if not missing:
        slope = np.polyfit(X.a, X.b, 1)[0]
        assert model.adjacency_matrix_[1, 0] == pytest.approx(slope)
        first = bootstrap_graph(model, X, n_resamples=20, random_state=0).to_frame()
        edge = first.set_index(["cause", "effect"]).loc["a", "b"]
        assert edge.frequency == 1
        assert edge.direct_low < slope < edge.direct_high


@pytest.mark.parametrize("missing", [0, 0.2])
def test_skewed_effects_that_add_keep_their_scale(missing):
    X = np.random.default_rng(0).lognormal(size=(2000, 4)).cumsum(axis=1)
    model = LiNGAM().fit(with_holes(pd.DataFrame(X, columns=[*"abcd"]), missing))
    assert "logarithm" not in model.adjustments_.kind.tolist()


def test_words_that_are_cut_from_one_variable_are_its_effect():
    X = chain().assign(level=lambda t: np.where(t.b > 0, "high", "low"))
    model = LiNGAM().fit(X)
    np.testing.assert_allclose(model.edges_["weight"], [0.8, 0.8], atol=0.05)
    assert not len(LiNGAM(context_columns=["level"]).fit(X).adjustments_)


def test_a_context_that_hides_a_required_edge_is_named():
    store = np.arange(2000) % 40
    X = chain().assign(store=store.astype(str), promo=store % 2)
    assert LiNGAM().fit(X).adjustments_[["column", "kind"]].tolist() == [
        ("promo", "set by a context")
    ]
    with pytest.raises(ValueError, match=r"'promo' varies only .* 'store'"):
        LiNGAM(required_edges=[("promo", "a")]).fit(X)


@pytest.mark.parametrize("last_reading", [-1, 600])
def test_a_site_whose_readings_are_mostly_or_all_codes(last_reading):
    X = chain().assign(site=[*"uvwx"] * 500)
    X.loc[(X.site == "u") & (X.index > last_reading), "b"] = -999
    model = LiNGAM().fit(X)
    assert arrows(model) == CHAIN
    assert np.abs(model.mean_).max() < 0.3


def test_a_far_setting_that_other_columns_follow_is_no_code():
    e = np.random.default_rng(0).laplace(size=(2, 2000))
    X = pd.DataFrame({"run": [*"uvwx"] * 500})
    X["lamp"] = np.where(X.run == "u", 255, e[0])
    X["light"] = 2 * X.lamp + e[1]
    drawn = LiNGAM().fit(X).sample(500, do={"run": "u"}, random_state=0)
    np.testing.assert_allclose(drawn.mean(axis=0), [255, 510], atol=1)
