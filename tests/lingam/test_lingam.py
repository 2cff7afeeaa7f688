import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sklearn_bcs import LiNGAM
from sklearn_bcs.datasets import make_lingam
from support import graph_errors, is_acyclic, seeds

methods = st.sampled_from(["direct", "ica"])


def chain(n=3000, seed=0):
    """rain → wet → slip, and rain → slip."""
    e = np.random.default_rng(seed).laplace(size=(3, n))
    rain = 10 + e[0]
    wet = 2 * rain + e[1]
    return pd.DataFrame({"slip": 3 * wet - rain + e[2], "rain": rain, "wet": wet})


@pytest.mark.parametrize("method", ["direct", "ica"])
def test_small_samples_give_few_errors(method):
    draws = [make_lingam(300, 10, random_state=seed) for seed in range(20)]
    fits = [(LiNGAM(method=method).fit(X).adjacency_matrix_, B) for X, B in draws]
    assert np.mean([graph_errors(*pair) for pair in fits]) < 0.7


def test_skewed_and_bounded_noise_shows_edges_that_least_squares_misses():
    noise = ["exponential", "uniform"]
    draws = [make_lingam(150, 8, noise=noise, random_state=seed) for seed in range(40)]
    assert np.mean([graph_errors(LiNGAM().fit(X).adjacency_matrix_, B) for X, B in draws]) < 0.45


def test_a_dense_graph_on_few_rows_lowers_the_cost_of_an_edge():
    draws = [make_lingam(100, 10, random_state=seed) for seed in range(40)]
    assert np.mean([graph_errors(LiNGAM().fit(X).adjacency_matrix_, B) for X, B in draws]) < 2.4


def test_ica_orders_nearly_collinear_columns():
    B = np.tril(8.0 ** np.subtract.outer(np.arange(5), np.arange(1, 6)), -1)
    X = np.linalg.solve(np.eye(5) - B, np.random.default_rng(1).uniform(size=(5, 8000))).T
    assert LiNGAM(method="ica").fit(X).causal_order_.tolist() == [0, 1, 2, 3, 4]


@given(seeds, methods, st.booleans(), st.sampled_from([0, 0.3, 1, 5]))
def test_graph_follows_its_order_and_transform_is_undone(seed, method, refine, penalty):
    X, _ = make_lingam(60, 6, random_state=seed)
    model = LiNGAM(method=method, refine=refine, penalty=penalty).fit(X)
    order, B = model.causal_order_, model.adjacency_matrix_
    assert not np.triu(B[np.ix_(order, order)]).any()
    assert len(model.edges_) == (15 if penalty == 0 else np.count_nonzero(B))
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)
    np.testing.assert_allclose(
        model.total_effects_, np.linalg.inv(np.eye(6) - B) - np.eye(6), atol=1e-9
    )


@given(seeds, methods)
def test_units_and_column_order_do_not_matter(seed, method):
    rng, (X, _) = np.random.default_rng(seed), make_lingam(150, 7, random_state=seed)
    units, shuffle = 10 ** rng.uniform(-6, 6, 7) * rng.choice([-1, 1], 7), rng.permutation(7)
    B = LiNGAM(method=method).fit(X).adjacency_matrix_
    moved = LiNGAM(method=method).fit((X * units)[:, shuffle]).adjacency_matrix_
    np.testing.assert_allclose(
        moved, (B * units[:, None] / units)[np.ix_(shuffle, shuffle)], rtol=1e-6
    )
    np.testing.assert_allclose(LiNGAM(method=method).fit(X + 1e9).adjacency_matrix_, B, rtol=1e-4)


@given(seeds, methods, st.booleans(), st.booleans())
@pytest.mark.filterwarnings("ignore:Column .* is an exact linear function")
def test_constraints_always_hold(seed, method, refine, degenerate):
    rng, (X, _) = np.random.default_rng(seed), make_lingam(100, 7, random_state=seed)
    if degenerate:
        X[:, 0], X[:, 1] = X[:, 2] - X[:, 3], 5
    order = rng.permutation(7).tolist()
    pairs = [
        (order[a], order[b]) for a, b in rng.permutation(np.argwhere(np.triu(np.ones((7, 7)), 1)))
    ]
    tiers, required, forbidden = [order[:2], order[3:5], order[5:]], pairs[:3], pairs[3:9]
    model = LiNGAM(
        method=method,
        refine=refine,
        required_edges=required,
        forbidden_edges=forbidden,
        tiers=tiers,
    ).fit(X)
    edges = {(int(cause[1:]), int(effect[1:])) for cause, effect, *_ in model.edges_.tolist()}
    level = {column: k for k, tier in enumerate(tiers) for column in tier}
    assert set(required) <= edges
    assert not set(forbidden) & edges
    assert all(level.get(cause, 0) <= level.get(effect, 9) for cause, effect in edges)
    assert is_acyclic(model.adjacency_matrix_)
    assert np.isfinite(model.score_samples(X)).all()


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"required_edges": [("rain", "wet"), ("wet", "slip"), ("slip", "rain")]}, "cycle"),
        ({"required_edges": [("wet", "rain")], "tiers": [["rain"], ["wet"]]}, "cycle"),
        ({"required_edges": [("wet", "wet")]}, "cycle"),
        ({"forbidden_edges": [("snow", "wet")]}, "unknown column, 'snow'"),
        ({"required_edges": [(0, 1)], "forbidden_edges": [("slip", "rain")]}, "both"),
        ({"required_edges": ["rain", "wet"]}, "pairs"),
        ({"tiers": [["rain"], ["rain"]]}, "two tiers"),
        ({"tiers": ["rain", "wet"]}, "lists"),
    ],
)
def test_impossible_knowledge_is_refused(knowledge, message):
    with pytest.raises(ValueError, match=message):
        LiNGAM(**knowledge).fit(chain(50))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (chain(3), "more rows than columns"),
        (chain(9).assign(wet=np.inf), "infinity"),
        (pd.DataFrame({"site": ["a", "b"] * 5}), "no numeric column"),
        (chain(9).assign(wet=1e200), "Column 'wet' has values near"),
        (np.zeros((2002, 2001)), "limit is 2,000"),
    ],
)
def test_bad_tables_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        LiNGAM().fit(X)


def test_constant_and_empty_columns_are_isolated():
    model = LiNGAM().fit(chain().assign(unit=0.1, blank=np.nan))
    assert len(model.edges_) == 3
    assert not {"unit", "blank"} & {*model.edges_["cause"], *model.edges_["effect"]}
    assert (model.sample(5)[:, 3] == 0.1).all()


def test_derived_columns_are_named_and_get_no_confidence():
    X = chain().assign(total=lambda t: 10 * t.rain)
    with pytest.warns(UserWarning, match=r"'total' is an exact linear function of \['rain'\]"):
        model = LiNGAM().fit(X)
    assert model.edges_[model.edges_["effect"] == "total"].tolist() == [
        ("rain", "total", pytest.approx(10), 0.5)
    ]
    assert len(model.edges_) == 4
    assert np.isfinite(model.score_samples(X)).all()


def test_independent_columns_get_no_edges():
    fits = (
        LiNGAM().fit(make_lingam(500, 10, edges_per_feature=0, random_state=s)[0])
        for s in range(100)
    )
    assert np.mean([len(model.edges_) for model in fits]) < 0.1


@given(seeds, st.sampled_from([60, 500, 5000]))
def test_gaussian_data_gives_no_confident_arrow(seed, n):
    model = LiNGAM().fit(make_lingam(n, 8, noise="gaussian", random_state=seed)[0])
    assert model.direction_confidence_.max() < 0.8


def test_interventions_and_counterfactuals():
    X = chain()
    model = LiNGAM(random_state=0).fit(X)
    assert model.total_effects_[0, 1] == pytest.approx(5, abs=0.15)
    assert stats.ks_2samp(model.sample(3000)[:, 0], X.slip).statistic < 0.05
    slip, rain, wet = model.sample(20_000, do={"wet": 0}).T
    assert (wet == 0).all()
    assert (slip.mean(), rain.mean()) == pytest.approx((-10, 10), abs=0.7)
    changed = model.counterfactual(X, {"wet": X.wet + 1})
    np.testing.assert_allclose(changed - X, [[3, 0, 1]] * len(X), atol=0.05)
    with pytest.raises(ValueError, match="finite number"):
        model.sample(do={"wet": np.nan})


def test_an_intervention_at_an_undecided_edge_is_refused():
    a, b, c = np.random.default_rng(0).normal(size=(3, 1000))
    X = pd.DataFrame({"dose": a, "pain": a + b, "age": c})
    model = LiNGAM().fit(X)
    for ask in (lambda do: model.sample(do=do), lambda do: model.counterfactual(X, do)):
        with pytest.raises(ValueError, match=r"'(dose|pain)' causes '(dose|pain)'.*tiers="):
            ask({"dose": 1})
        assert ask({"age": 1})[0, 2] == ask({"dose": 1, "pain": 1})[0, 1] == 1
    given = LiNGAM(tiers=[["dose"], ["pain"]], random_state=0).fit(X)
    assert given.sample(2000, do={"dose": 1})[:, 1].mean() == pytest.approx(1, abs=0.15)


def test_score_is_near_the_true_likelihood():
    assert LiNGAM().fit(chain()).score(chain(seed=1)) == pytest.approx(
        -3 * stats.laplace.entropy(), abs=0.08
    )


def test_integer_labels_name_columns():
    model = LiNGAM(random_state=0).fit(chain().set_axis([1, 2, 3], axis=1))
    assert (model.sample(9, do={1: 10})[:, 0] == 10).all()


def test_a_series_in_do_follows_its_index():
    X = chain()
    rows = X.sort_values("slip")
    changed = LiNGAM().fit(X).counterfactual(rows, {"rain": X.rain + 1})
    np.testing.assert_allclose((changed - rows).rain, 1)


def test_summary_has_the_standard_errors_of_least_squares():
    X = chain(400)
    summary = LiNGAM().fit(X).summary().to_frame().set_index(["cause", "effect"])
    line = stats.linregress(X.rain, X.wet)
    edge = summary.loc["rain", "wet"]
    assert (edge.weight, edge.standard_error) == pytest.approx((line.slope, line.stderr))
    assert edge.standardized_weight == pytest.approx(line.rvalue)
    assert (edge.lag, edge.doubt) == (0, "")


@given(
    st.lists(
        st.text(
            st.characters(codec="utf-8", min_codepoint=32) | st.sampled_from('"\\\n&;'), min_size=1
        ),
        min_size=3,
        max_size=3,
        unique=True,
    )
)
def test_names_stay_text_in_dot(names):
    pygraphviz = pytest.importorskip("pygraphviz")
    model = LiNGAM().fit(chain(300).set_axis(names, axis=1))
    graph = pygraphviz.AGraph(string=model.to_dot())
    assert (graph.number_of_nodes(), graph.number_of_edges()) == (3, len(model.edges_))


def test_graphs_name_the_columns_and_show_doubt():
    rng = np.random.default_rng(0)
    X = chain(seed=1).assign(alone=rng.random(3000), a=rng.normal(size=3000))
    model = LiNGAM().fit(X.assign(b=X.a + rng.normal(size=3000)))
    lines = model.to_dot().splitlines()
    assert any(line.startswith('  "rain" -> "wet"') and "dashed" not in line for line in lines)
    assert sum("style=dashed, dir=none" in line for line in lines) == 1
    graph = model.to_networkx()
    assert list(graph) == [*X, "b"]
    assert graph.edges["rain", "wet"]["weight"] == pytest.approx(2, abs=0.1)


def test_heavy_tails_make_few_false_edges():
    draws = np.random.default_rng(0).lognormal(0, 1.5, (60, 500, 10))
    assert np.mean([len(LiNGAM().fit(X).edges_) for X in draws]) < 0.15


def test_samples_of_skewed_data_look_like_it():
    X = np.random.default_rng(1).lognormal(0, 2, (2000, 2))
    drawn = LiNGAM().fit(X).sample(100_000, random_state=0)
    assert drawn.min() > 0
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(drawn, levels, 0), np.quantile(X, levels, 0), rtol=0.05)


def test_reordered_disturbances_are_refused():
    X = pd.DataFrame(make_lingam(200, 3, random_state=0)[0], columns=list("abc"))
    with pytest.raises(ValueError, match="order seen in fit"):
        LiNGAM().fit(X).inverse_transform(X[list("bac")])
