"""The compiled kernels against plain NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import optimize, stats

from sklearn_bcs import LiNGAM
from sklearn_bcs._core.exp import exp2_double, exp2_single
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam import _density
from sklearn_bcs.lingam._sample import rounding_blur, standardize
from sklearn_bcs.lingam.mixture import _beta
from sklearn_bcs.lingam.search import _direct, _ica, _prune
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
        sample.correlation, order, ~np.eye(6, dtype=bool), np.zeros((6, 6), bool), cost, 80.0
    )
    weights, _ = _prune.least_squares(sample.correlation, parents)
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


@given(seeds, st.floats(0.1, 2))
def test_beta_divergence_gradient(seed, beta):
    rng = np.random.default_rng(seed)
    step = np.eye(4, 3).ravel() + rng.normal(0, 0.1, 12)
    arguments = (rng.normal(size=(3, 50)), rng.random(3) < 0.5, beta)
    numeric = optimize.approx_fprime(step, lambda s: _beta.beta_divergence(s, *arguments)[0])
    np.testing.assert_allclose(_beta.beta_divergence(step, *arguments)[1], numeric, atol=1e-4)


def test_blur_is_the_rounding_noise():
    x = np.random.default_rng(0).normal(0, 3, 3000)
    np.testing.assert_allclose(rounding_blur(np.array([x, x.round()])), [0, 12**-0.5], atol=0.02)
