"""Membership columns, and the tables of effects and differences."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize
from scipy.special import expit, log_softmax, logsumexp
from sklearn.metrics import adjusted_rand_score

from sklearn_bcs import LatentClassLiNGAM
from sklearn_bcs._core.softmax import fit_softmax
from sklearn_bcs.datasets import make_latent_class_lingam


def patients(n=2000, shift=3.0, seed=0):
    """Class 1 is likelier with age and in the north. It has a higher dose and another effect."""
    rng = np.random.default_rng(seed)
    age = rng.normal(50, 10, n)
    site = rng.choice(["south", "north", "west"], n, p=[0.5, 0.3, 0.2])
    labels = rng.random(n) < expit(-1.2 + 0.1 * (age - 50) + 1.5 * (site == "north"))
    noise = rng.laplace(size=(3, n))
    response = np.where(labels, -0.8, 0.8) * noise[0] + noise[1]
    variables = {"dose": noise[0] + shift * labels, "response": response}
    variables["side"] = 0.5 * response + noise[2]
    return pd.DataFrame({"site": site, **variables, "age": age}), labels


@pytest.fixture(scope="module")
def model():
    return LatentClassLiNGAM(membership_columns=["age", "site"], random_state=0).fit(patients()[0])


def test_effects_are_recovered(model):
    effects = model.membership_effects().to_frame().set_index(["column", "category"])
    assert effects.index.tolist() == [("site", "north"), ("site", "west"), ("age", "")]
    assert (np.abs(effects.log_odds - [1.5, 0, 0.1]) < 3 * effects.standard_error).all()
    assert (effects.standard_error < [0.2, 0.25, 0.012]).all()


def test_membership_columns_are_in_no_graph(model):
    assert model.adjacency_matrices_.shape == (2, 3, 3)
    assert model.sample(5)[0].shape == (5, 3)
    for component in model.components_:
        assert component.edges_[["cause", "effect"]].tolist() == [
            ("dose", "response"),
            ("response", "side"),
        ]


def test_differences_are_the_true_ones(model):
    table = model.differences().to_frame()
    assert table[["kind", "cause", "column"]].to_numpy().tolist() == [
        ["mean", "", "dose"],
        ["edge", "dose", "response"],
    ]
    change = table.second_value - table.first_value
    assert (np.abs(change - [3, -1.6]) < 3 * table.standard_error).all()


def test_the_prior_is_all_that_is_left_without_variables(model):
    rows = pd.DataFrame({"site": ["north", "south", "moon", None], "age": [70, 30, np.nan, 1e9]})
    rows = rows.reindex(columns=model.feature_names_in_)
    chances = model.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(chances[:3], expit([2.3, -3.2, -0.75]), atol=0.06)
    np.testing.assert_allclose(model.score_samples(rows), 0, atol=1e-9)
    assert chances[3] > 0.9


def test_they_tell_overlapping_classes_apart():
    X, labels = patients(shift=0)
    found = LatentClassLiNGAM(2, membership_columns=["age", "site"], random_state=0).fit_predict(X)
    plain = LatentClassLiNGAM(2, random_state=0).fit_predict(X.drop(columns=["age", "site"]))
    assert adjusted_rand_score(labels, found) > adjusted_rand_score(labels, plain) + 0.08


def test_an_idle_column_of_many_categories_hides_no_class():
    drawn = make_latent_class_lingam((500, 500), random_state=0)
    X = pd.DataFrame(drawn.data).add_prefix("x")
    X["town"] = np.random.default_rng(0).integers(40, size=len(X)).astype(str)
    assert LatentClassLiNGAM(random_state=0).fit(X).n_components_ == 2


def test_text_is_found_by_itself_in_any_frame():
    X = patients(400)[0].drop(columns="age")
    first, second = (LatentClassLiNGAM(2, random_state=0).fit(x) for x in (X, pl.from_pandas(X)))
    assert set(first.membership_effects().column) == {"site"}
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(pl.from_pandas(X)))


def test_being_missing_may_predict_the_class():
    X, labels = patients(1000)
    X["age"] = X.age.mask(np.random.default_rng(1).random(len(X)) < np.where(labels, 0.5, 0.1))
    fitted = LatentClassLiNGAM(2, membership_columns=["age", "site"], random_state=0).fit(X)
    effects = fitted.membership_effects()
    assert effects.log_odds[effects.category == "(missing)"] > 1.5


def test_one_class_has_empty_tables():
    fitted = LatentClassLiNGAM(1).fit(patients(100)[0])
    assert fitted.differences().to_frame().shape == (0, 9)
    assert fitted.membership_effects().to_frame().shape == (0, 5)


@pytest.mark.parametrize(
    ("parameters", "extra", "message"),
    [
        ({"membership_columns": ["sight"]}, {}, "unknown column, 'sight'"),
        ({"membership_columns": ["age"]}, {}, "'site'"),
        ({"membership_columns": [True] * 5}, {}, "no numeric column"),
        ({"required_edges": [("site", "dose")]}, {}, "'site', which is a membership column"),
        (
            {"membership_columns": ["site", "name"]},
            {"name": [f"p{k}" for k in range(100)]},
            "'name' is different in every row",
        ),
    ],
)
def test_errors_name_the_column(parameters, extra, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LatentClassLiNGAM(**parameters).fit(patients(100)[0].assign(**extra))


@given(
    arrays(float, (2, 12), elements=st.floats(-3, 3)),
    arrays(float, (3, 12), elements=st.floats(0, 1)),
)
def test_softmax_regression_finds_the_posterior_mode(features, counts):
    design = np.vstack([np.ones(12), features])

    def loss(flat):
        coefficients = flat.reshape(3, 3)
        prior = (coefficients**2 / np.array([10, 2.5, 2.5]) ** 2).sum() / 2
        return prior - (counts * log_softmax(coefficients @ design, axis=0)).sum()

    best = optimize.minimize(loss, np.zeros(9), tol=1e-10).x.reshape(3, 3)
    np.testing.assert_allclose(fit_softmax(design, counts, None, 50), best - best[0], atol=0.01)


def test_the_score_is_conditional_on_the_membership_columns(model):
    X = patients(50, seed=1)[0]
    variables = ["dose", "response", "side"]
    priors = model.predict_proba(X.assign(**dict.fromkeys(variables, np.nan)))
    densities = np.column_stack([each.score_samples(X[variables]) for each in model.components_])
    np.testing.assert_allclose(model.score_samples(X), logsumexp(densities, b=priors, axis=1))


def trial(effect, shift=0.0, n=2000):
    """A treatment works for the older half. With a `shift`, for all, and age moves the outcome."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=n)
    treated = rng.integers(2, size=n)
    responds = (3 * age + rng.logistic(size=n) > 0) | bool(shift)
    y = effect * treated * responds + shift * age + rng.normal(size=n)
    return pd.DataFrame({"treated": treated, "y": y, "age": age})


def treatment_effects(X, columns):
    model = LatentClassLiNGAM(
        membership_columns=columns, tiers=[["treated"], ["y"]], random_state=0
    )
    return np.sort(model.fit(X).adjacency_matrices_[:, 1, 0]).tolist()


@pytest.mark.parametrize("effect", [1, 2])
def test_responders_are_found(effect):
    assert treatment_effects(trial(effect), ["age"]) == pytest.approx([0, effect], abs=0.3)


def test_a_large_response_needs_no_membership_column():
    X = trial(4).drop(columns="age")
    assert treatment_effects(X, None) == pytest.approx([0, 4], abs=0.6)


def test_a_treatment_that_works_for_all_makes_no_classes():
    assert treatment_effects(trial(2, shift=1), ["age"]) == pytest.approx([2], abs=0.3)
