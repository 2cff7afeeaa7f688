"""The compiled parts beside the trees, each against a few lines of NumPy or SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import approx_fprime, minimize
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_normal

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song import _memory
from sklearn_bcs.song._blend import Blend, Trials
from sklearn_bcs.song._experts import points_of
from sklearn_bcs.song.additive._additive import _walk_forward
from sklearn_bcs.song.additive._bins import GRID, Bins
from sklearn_bcs.song.additive._pairs import _CELL_VARIANCE, pair_gains
from sklearn_bcs.song.metric._neighbours import neighbour_gradient
from sklearn_bcs.song.stream._drift import change_point
from support import seeds

finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.sets(finite, max_size=40), st.lists(finite | st.just(np.nan), min_size=1))
def test_a_number_falls_in_its_bin(edges, others):
    edges = np.array(sorted(edges)) + 0.0
    values = np.r_[edges, others]
    found = Bins.of(1, {0: edges}, {}).locate(values[:, None].copy())[:, 0]
    expected = np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))
    np.testing.assert_array_equal(found, expected)


@given(seeds, st.integers(1, 20))
def test_the_embedding_is_its_formula(seed, n_columns):
    X = np.random.default_rng(seed).standard_cauchy((60, n_columns))
    _, bins, _, metric, *_ = SONGClassifier(1, random_state=0).fit(X, X[:, 0] > 0)._fitted.experts
    expected = np.arcsinh((X - metric.features.centre) / metric.features.width) @ metric.mixing
    found = points_of(X, bins, metric)[:, : expected.shape[1]]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@given(seeds)
def test_neighbour_gradient(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(12, 3))
    labels = rng.integers(2, size=12, dtype=np.int32)

    groups = np.where(np.arange(12) % 4, np.nan, 0.5).astype("f")
    is_far = np.eye(5, 12) + (groups[:5, None] == groups)

    def objective(flat):
        z = flat.reshape(12, 3)
        odds = softmax(-((z[:5, None] - z) ** 2).sum(axis=2) - 1e9 * is_far, axis=1)
        return np.log((odds * (labels[:5, None] == labels)).sum(axis=1) + 0.02).sum()

    found = 2 * neighbour_gradient(points.astype("f"), labels, groups, 5)
    np.testing.assert_allclose(found.ravel(), approx_fprime(points.ravel(), objective), atol=1e-3)


@given(
    arrays(float, 6, elements=st.floats(-3, 3)),
    arrays(float, 6, elements=st.floats(0.1, 50)),
    st.booleans(),
)
def test_a_walks_likelihood_is_that_of_its_gaussian(seen, masses, is_ordered):
    steps = np.minimum.outer(np.arange(6), np.arange(6))
    prior = 0.3 + 0.3 * steps if is_ordered else 0.3 * np.eye(6)
    noise = np.diag(1 / masses)
    with_walk, without = (multivariate_normal(cov=c).logpdf(seen) for c in (prior + noise, noise))
    means = np.empty(6)
    found = _walk_forward(seen * masses, masses, float(is_ordered), 0.3, 0.3, means, np.empty(6))
    np.testing.assert_allclose(found, 2 * (with_walk - without), atol=1e-8)
    np.testing.assert_allclose(
        means[-1], (prior @ np.linalg.solve(prior + noise, seen))[-1], atol=1e-9
    )


@given(
    arrays(float, (3, 20, 3), elements=st.floats(-2, 2)),
    arrays(np.int32, 20, elements=st.integers(0, 2)),
)
def test_the_blend_finds_the_posteriors_mode(evidence, labels):
    before = Blend.before_any_row()
    log_prior = np.log([0.2, 0.3, 0.5])

    def objective(weights):
        logs = log_softmax(log_prior + np.tensordot(weights[:3], evidence, 1), axis=1)
        gap = weights - before.weights
        return gap @ before.precision @ gap / 2 - logs[np.arange(20), labels].sum()

    best = minimize(
        objective, before.weights, bounds=[(low, None) for low in (0, 0, -0.5, 0, 0, 0)]
    )
    after = before.updated(Trials(evidence, log_prior, labels, np.ones(20)), 20)
    assert objective(after.weights) < best.fun + 0.05


@given(
    arrays(np.float32, (12, 8), elements=st.integers(-3, 3)),
    arrays(np.int32, 11, elements=st.integers(0, 1)),
)
def test_the_window_weighs_rows_by_distance_and_age(points, labels):
    prior = np.array([0.4, 0.6])
    found = np.zeros((3, 1, 2))
    _memory._window_votes(points, labels, np.ones(11), points[11:], np.array([10]), prior, found)
    distances = np.square(points[:10] - points[11], dtype=float).sum(axis=1)
    nearness = (distances + distances.min() + 1e-4) ** -4
    for source, memory in enumerate(_memory.MEMORIES):
        weights = np.exp(np.arange(10) / memory) * (nearness if source < 2 else 1)
        shares = np.bincount(labels[:10], weights, 2) / weights.sum()
        np.testing.assert_allclose(np.exp(found[source, 0]) * prior, 0.9 * shares + 0.1 * prior)


@given(
    arrays(int, (30, 3), elements=st.integers(0, 3)), arrays(float, 30, elements=st.floats(-1, 1))
)
def test_a_pairs_gain_is_that_of_its_cells(groups, residuals):
    cells = groups[:, 0] * GRID + groups[:, 2]
    noise = np.eye(30) / 0.2
    with_cells = multivariate_normal(cov=noise + _CELL_VARIANCE * (cells == cells[:, None]))
    expected = with_cells.logpdf(residuals / 0.2) - multivariate_normal(cov=noise).logpdf(
        residuals / 0.2
    )
    found = pair_gains(groups, residuals[None], np.full((1, 30), 0.2))
    np.testing.assert_allclose(found[0, 2], 2 * expected, atol=1e-4)


@given(st.integers(50, 900))
def test_a_rise_in_the_loss_is_placed_and_a_fall_is_not(change):
    losses = np.random.default_rng(0).exponential(0.2, 1000) + 1.0 * (np.arange(1000) >= change)
    assert abs(change_point(losses, 0.2) - change) <= 4
    assert change_point(-losses, -0.2) is None


def test_losses_that_come_in_spells_raise_few_alarms():
    rng = np.random.default_rng(0)
    spells = rng.exponential(0.5, (100, 40)).repeat(25, axis=1)
    assert np.mean([change_point(losses, 0.5) is not None for losses in spells]) < 0.2
