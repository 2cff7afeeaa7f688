"""The estimator: its graphs, its invariances and its errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from sklearn_bcs import LatentClassLiNGAM
from sklearn_bcs.datasets import make_latent_class_lingam, make_latent_class_paper
from sklearn_bcs.lingam import estimate_effect
from support import graph_errors, is_acyclic, seeds

methods = st.sampled_from(["em", "beta"])


def errors(model, drawn):
    return sum(
        min(graph_errors(found, true) for found in model.adjacency_matrices_)
        for true in drawn.adjacencies
    )


@pytest.mark.parametrize("method", ["em", "beta"])
@pytest.mark.parametrize("experiment", ["example1", "example2", "simulation"])
def test_the_papers_experiments(experiment, method):
    draws = [make_latent_class_paper(experiment, random_state=seed) for seed in range(5)]
    models = [LatentClassLiNGAM(method=method, random_state=0).fit(d.data) for d in draws]
    assert (
        sum(m.n_components_ == 2 and errors(m, d) == 0 for m, d in zip(models, draws, strict=True))
        >= 4
    )


def test_classes_that_differ_only_in_their_graphs():
    drawn = make_latent_class_lingam((800, 800, 800), 6, random_state=0)
    model = LatentClassLiNGAM(random_state=0).fit(drawn.data)
    assert (model.n_components_, errors(model, drawn)) == (3, 0)
    assert min(model.bic_scores_, key=model.bic_scores_.get) == 3
    assert model.bic(drawn.data) < LatentClassLiNGAM(2, random_state=0).fit(drawn.data).bic(
        drawn.data
    )


def test_four_overlapping_classes_on_few_columns():
    drawn = make_latent_class_lingam([500] * 4, 4, random_state=4)
    assert errors(LatentClassLiNGAM(4, random_state=0).fit(drawn.data), drawn) <= 1


def test_a_small_class_is_found_among_outliers():
    drawn = make_latent_class_lingam((2700, 300), 6, separation=1, random_state=0)
    drawn.data[:30] = np.random.default_rng(0).uniform(-50, 50, (30, 6))
    model = LatentClassLiNGAM(random_state=0).fit(drawn.data)
    np.testing.assert_allclose(model.weights_, [0.9, 0.1], atol=0.02)
    assert errors(model, drawn) == 0


@settings(max_examples=5)
@given(
    seeds,
    methods,
    arrays(float, 4, elements=st.floats(-6, 6)),
    arrays(bool, 4),
    st.permutations(range(4)),
)
def test_units_and_column_order_do_not_matter(seed, method, exponents, negated, order):
    X = make_latent_class_lingam((300, 200), separation=4, random_state=seed).data
    moved = (X * 10**exponents * np.where(negated, -1, 1))[:, order]
    first, second = (
        LatentClassLiNGAM(2, method=method, random_state=0).fit(data) for data in (X, moved)
    )
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(moved), atol=0.01)


@given(seeds, methods, st.integers(1, 3), st.sampled_from([0, 2]))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_is_a_mixture_of_its_components(seed, method, n_classes, decimals):
    X = make_latent_class_lingam((40, 30), random_state=seed).data.round(decimals)
    model = LatentClassLiNGAM(
        n_classes,
        method=method,
        n_init=2,
        required_edges=[(0, 1)],
        tiers=[[2], [3]],
        random_state=seed,
    ).fit(X)
    joint = np.log(model.weights_) + np.column_stack(
        [c.score_samples(X) for c in model.components_]
    )
    np.testing.assert_allclose(model.score_samples(X), logsumexp(joint, axis=1))
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert len(model.components_) == n_classes
    for component in model.components_:
        assert is_acyclic(component.adjacency_matrix_)
        assert ("x0", "x1") in component.edges_[["cause", "effect"]].tolist()
        assert component.adjacency_matrix_[2, 3] == 0


def test_many_rows_are_fitted_from_a_sample():
    drawn = make_latent_class_lingam((6000, 3000), 5, random_state=2)
    model = LatentClassLiNGAM(2, random_state=0).fit(drawn.data)
    assert errors(model, drawn) == 0
    rows, labels = model.sample(20_000)
    assert labels.mean() == pytest.approx(1 / 3, abs=0.03)
    np.testing.assert_allclose(np.cov(rows.T), np.cov(drawn.data.T), atol=0.12)


def test_rows_beyond_those_searched_get_their_classes():
    drawn = make_latent_class_lingam((20_000, 10_000), 3, separation=3, random_state=0)
    model = LatentClassLiNGAM(2, random_state=0).fit(drawn.data)
    np.testing.assert_allclose(model.weights_, [2 / 3, 1 / 3], atol=0.005)
    np.testing.assert_allclose(model.means_, drawn.means, atol=0.05)


def test_a_derived_column_changes_no_membership():
    X = make_latent_class_lingam(random_state=0).data
    wider = np.column_stack([X, 10 * X[:, 0], np.ones(len(X))])
    with pytest.warns(UserWarning, match="exact linear function"):
        model = LatentClassLiNGAM(2, random_state=0).fit(wider)
    np.testing.assert_allclose(
        model.predict_proba(wider),
        LatentClassLiNGAM(2, random_state=0).fit(X).predict_proba(X),
        atol=0.02,
    )


def test_too_few_rows_and_too_few_iterations():
    X = make_latent_class_lingam((10, 10), random_state=0).data
    assert LatentClassLiNGAM().fit(X).n_components_ == 1
    with pytest.raises(ValueError, match="n_components=3 needs at least 33 rows"):
        LatentClassLiNGAM(3).fit(X)
    with pytest.warns(ConvergenceWarning):
        assert not LatentClassLiNGAM(max_iter=1).fit(X).converged_


@settings(max_examples=20)
@given(
    arrays(
        float,
        st.tuples(st.integers(30, 60), st.integers(1, 4)),
        elements=st.sampled_from([0, 1, -999, np.nan]) | st.floats(-5, 5, width=16),
    ),
    st.sampled_from(["auto", 2]),
    methods,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_small_table_gets_probabilities(X, n_components, method):
    X = np.column_stack([X, np.sin(np.arange(len(X)))])
    model = LatentClassLiNGAM(n_components, method=method, n_init=2, random_state=0).fit(X)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.differences().standard_error).all()


def test_a_code_says_nothing_about_the_class_and_marks_an_outlier():
    X = make_latent_class_lingam(separation=1, random_state=0).data
    model = LatentClassLiNGAM(2, random_state=0).fit(X)
    coded, missing = (np.column_stack([np.full(len(X), v), X[:, 1:]]) for v in (-999, np.nan))
    np.testing.assert_array_equal(model.predict_proba(coded), model.predict_proba(missing))
    assert model.score_samples(coded).max() < model.score_samples(X).min()


def test_ratings_simulated_with_the_commonest_seed_are_one_class():
    X = np.random.default_rng(0).laplace(size=(4, 800)).T
    X[:, 1] += 0.8 * X[:, 0]
    ratings = (1.5 * X / X.std(axis=0) + 4).round().clip(1, 7)
    assert LatentClassLiNGAM(max_components=3, random_state=0).fit(ratings).n_components_ == 1


@pytest.mark.parametrize("by_name", [False, True])
def test_a_component_has_the_knowledge_about_its_own_columns(by_name):
    age, dose, noise = np.random.default_rng(0).normal(size=(3, 500))
    X = pd.DataFrame({"age": age, "dose": dose, "outcome": 2 * dose + noise})
    first, second, third = X.columns if by_name else range(3)
    model = LatentClassLiNGAM(
        1,
        membership_columns=[first],
        tiers=[[first], [second], [third]],
        forbidden_edges=[(first, third)],
        clean=False,
    ).fit(X)
    (component,) = model.components_
    found = estimate_effect(component, X[["dose", "outcome"]], "dose", "outcome")
    assert found.estimate[0] == pytest.approx(2, abs=0.3)
    assert not component.clean
