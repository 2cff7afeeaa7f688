"""The compiled kernels against plain NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import LogisticRegression

from sklearn_bcs import LiNGAM
from sklearn_bcs._core.exp import exp2_double, exp2_single
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam.preprocessing._columns import describe_columns
from sklearn_bcs.lingam.preprocessing._missing import complete
from sklearn_bcs.lingam.preprocessing._sample import standardize
from sklearn_bcs.lingam.search import _density, _direct, _ica, _prune
from sklearn_bcs.lingam.search._likelihood import fit_logistic
from support import seeds


def plain_negentropy(u):
    u = (u - u.mean()) / u.std()
    return (
        79.047 * (np.log(np.cosh(u)).mean() - 0.37457) ** 2
        + 7.4129 * (u * np.exp(-(u**2) / 2)).mean() ** 2
    )


def plain_direct_order(X):
    def residual(a, b):
        return a - np.polyfit(b, a, 1)[0] * b

    def evidence(a, b):
        forward = plain_negentropy(a) + plain_negentropy(residual(b, a))
        return forward - plain_negentropy(b) - plain_negentropy(residual(a, b))

    left, order = dict(enumerate(X.T)), []
    while left:
        score = {
            i: sum(min(0, evidence(left[i], left[j])) ** 2 for j in left if j != i) for i in left
        }
        assume(sum(value < 1e-12 for value in score.values()) < 2)  # float32 could tip it
        order.append(min(score, key=score.get))
        cause = left.pop(order[-1])
        left = {i: residual(x, cause) for i, x in left.items()}
    return order


def sample_of(X, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    return standardize(X.T.copy(), weights.astype("f"), np.zeros(X.shape[1]))


@given(st.floats(-59, 0))
def test_exponentials(x):
    assert exp2_single(np.float32(x)) == pytest.approx(2.0 ** float(np.float32(x)), rel=5e-7, abs=0)
    assert exp2_double(16 * x) == pytest.approx(2.0 ** (16 * x), rel=1e-12, abs=0)


@given(seeds, st.integers(2, 8), st.integers(50, 3000))
def test_direct_order_equals_a_plain_implementation(seed, p, n):
    X, _ = make_lingam(n, p, random_state=seed)
    assert LiNGAM(refine=False).fit(X).causal_order_.tolist() == plain_direct_order(X)


@given(seeds, st.integers(5, 1500))
def test_weighted_moments(seed, n):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(1e3, [1, 1e-3, 50], (n, 3)), rng.integers(1, 4, n)
    sample, repeated = sample_of(X, weights), np.repeat(X, weights, axis=0)
    np.testing.assert_allclose(sample.correlation, np.corrcoef(repeated.T), atol=1e-8)
    np.testing.assert_allclose(sample.z.T, (X - repeated.mean(0)) / repeated.std(0), atol=1e-5)
    found = _direct.negentropy(sample.z[0], sample.z[0], 1.0, 0.0, sample.weights, sample.size)
    assert found == pytest.approx(plain_negentropy(repeated[:, 0]), abs=1e-5)


@given(seeds)
def test_pruning_stops_where_no_single_change_helps(seed):
    X, _ = make_lingam(80, 6, random_state=seed)
    sample, order, cost = sample_of(X), np.random.default_rng(seed).permutation(6), 3.0
    parents = _prune.prune(
        sample.correlation,
        order,
        ~np.eye(6, dtype=bool),
        np.zeros((6, 6), bool),
        np.full((6, 6), cost),
        80.0,
    )
    weights, *_ = _prune.least_squares(sample.correlation, parents)
    z = stats.zscore(X)

    def fit(i, mask):
        solution = np.linalg.lstsq(z[:, mask], z[:, i])[0]
        return 40 * np.log(np.var(z[:, i] - z[:, mask] @ solution)) + cost * mask.sum(), solution

    for position, i in enumerate(order):
        best, solution = fit(i, parents[i])
        np.testing.assert_allclose(weights[i, parents[i]], solution, atol=1e-8)
        assert not parents[i, order[position:]].any()
        for j in order[:position]:
            assert fit(i, parents[i] ^ (np.arange(6) == j))[0] > best - 1e-4


@pytest.mark.parametrize(
    "truth", [stats.norm, stats.laplace, stats.uniform, stats.expon, stats.t(3)]
)
@pytest.mark.parametrize("unimodal", [False, True])
def test_densities_integrate_to_one_and_are_near_the_truth(truth, unimodal):
    e, fresh = truth.rvs(size=(2, 1, 5000), random_state=0).astype("f") - np.float32(truth.mean())
    ones = np.ones(5000, "f")
    fitted = _density.fit_densities(e, ones, 5000.0, np.zeros(1), unimodal)[:2]
    grid = np.sinh(np.linspace(-12, 12, 200_001))
    assert np.trapezoid(np.exp(_density.log_density(grid[None], *fitted)), grid) == pytest.approx(
        1, abs=1e-4
    )
    assert -_density.log_density(fresh, *fitted).mean() == pytest.approx(truth.entropy(), abs=0.06)
    assert _density.entropy(e[0], ones, 5000.0, 0.0) == pytest.approx(truth.entropy(), abs=0.1)


def test_entropy_sees_the_sharp_edges_of_a_randomised_setting():
    e = np.random.default_rng(0).uniform(-0.5, 0.5, 10_000).astype("f")
    assert _density.entropy(e, np.ones_like(e), 10_000.0, 0.0) == pytest.approx(0, abs=0.03)


@given(seeds, st.integers(1, 20))
def test_log_density_is_the_interpolated_table(seed, p):
    rng = np.random.default_rng(seed)
    e = rng.standard_cauchy((p, 600))
    scales = rng.uniform(0.1, 9, p)
    tables = rng.uniform(1e-6, 2, (p, 129))
    z = e / scales[:, None]
    heights = [
        np.interp(u, np.linspace(-1, 1, 129), t)
        for u, t in zip(z / np.hypot(3, z), tables, strict=True)
    ]
    expected = np.log(heights * (9 / np.hypot(3, z) ** 3) / scales[:, None]).sum(axis=0)
    np.testing.assert_allclose(_density.log_density(e, scales, tables), expected, atol=1e-6)


@given(seeds)
def test_ica_steps_recover_a_scrambled_unmixing_matrix(seed):
    rng, (_, B) = np.random.default_rng(seed), make_lingam(10, 6, random_state=seed)
    scrambled = (rng.uniform(0.5, 2, (6, 1)) * (np.eye(6) - B))[rng.permutation(6)]
    np.testing.assert_allclose(_ica.connection_strengths(scrambled), B, atol=1e-12)
    order = _ica.ica_order(scrambled)
    assert not np.triu(B[np.ix_(order, order)]).any()


@given(arrays(float, 129, elements=st.floats(1e-3, 100)))
def test_one_mode_is_an_isotonic_regression_from_each_end(table):
    density = table * _density._SLOPE
    mode = density.argmax()
    weights = 1 / _density._SLOPE
    rising = isotonic_regression(density[: mode + 1], sample_weight=weights[: mode + 1])
    _density._make_unimodal(table, np.empty((3, 129)))
    found = table * _density._SLOPE
    np.testing.assert_allclose(found[: mode + 1], rising)
    assert (np.diff(found[mode:]) <= 1e-9).all()
    assert table.sum() == pytest.approx((density * weights).sum())


@given(st.data(), st.integers(1, 6))
def test_missing_cells_get_their_conditional_normal(data, p):
    root = data.draw(arrays(float, (p, p), elements=st.floats(-2, 2)))
    row = data.draw(arrays(float, p, elements=st.floats(-9, 9) | st.just(np.nan)))
    covariance = root @ root.T + 0.1 * np.eye(p)
    lacks = np.isnan(row)
    slopes = covariance[lacks][:, ~lacks] @ np.linalg.inv(covariance[~lacks][:, ~lacks])
    conditional = covariance[lacks][:, lacks] - slopes @ covariance[~lacks][:, lacks]
    found = complete(row[None], np.linalg.inv(covariance))
    np.testing.assert_allclose(found.rows[0, lacks], slopes @ row[~lacks], atol=1e-8)
    np.testing.assert_array_equal(found.rows[0, ~lacks], row[~lacks])
    np.testing.assert_allclose(found.uncertainty[lacks][:, lacks], conditional, atol=1e-8)
    assert found.log_determinants[0] == pytest.approx(-np.linalg.slogdet(conditional)[1], abs=1e-8)


def test_em_corrects_for_cells_that_are_missing_because_of_their_cause():
    X = np.random.default_rng(0).laplace(size=(20_000, 4)).cumsum(axis=1) / 2
    holed = X.copy()
    holed[X[:, 0] > 0.3, 1:3] = np.nan
    sample = sample_of(holed)
    np.testing.assert_allclose(sample.mean, X.mean(axis=0), atol=0.03)
    np.testing.assert_allclose(sample.correlation, np.corrcoef(X.T), atol=0.03)


@given(arrays(float, 3, elements=st.floats(-2, 2)))
def test_logistic_regression_is_scikit_learns(true):
    rng = np.random.default_rng(0)
    z = rng.laplace(size=(2, 600)).astype("f")
    y = (true[:2] @ z + true[2] + rng.logistic(size=600) > 0).astype("f")
    weights = rng.uniform(0.5, 2, 600).astype("f")
    found = np.empty(3)
    nats = fit_logistic(z, np.arange(2), y, np.zeros(600, "f"), weights, found)
    oracle = LogisticRegression(C=100, tol=1e-8).fit(z.T, y, weights)
    np.testing.assert_allclose(found, [*oracle.coef_[0], *oracle.intercept_], atol=0.02)
    likelihoods = oracle.predict_log_proba(z.T)[np.arange(600), y.astype(int)]
    assert nats == pytest.approx(-weights @ likelihoods, abs=0.1)


def test_rounding_noise_is_that_of_the_grid():
    x = np.random.default_rng(0).normal(0, 3, 3000)
    np.testing.assert_allclose(
        describe_columns(np.array([x, x.round()])).rounding, [0, 12**-0.5], atol=0.02
    )


def test_two_values_floors_and_ceilings_are_found():
    x = np.random.default_rng(0).normal(size=500)
    kinds = describe_columns(np.array([x, x.clip(-1, 0.5), np.where(x > 1, np.nan, 3 + (x > 0))]))
    assert kinds.two_valued.tolist() == [False, False, True]
    assert kinds.low.tolist() == [-np.inf, -1, 3]
    assert kinds.high.tolist() == [np.inf, 0.5, 4]
