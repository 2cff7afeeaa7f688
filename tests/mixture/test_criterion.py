"""The parts of the criterion, against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, stats

from sklearn_bcs.lingam.mixture._censored import (
    Causes,
    distribution,
    fit_equation,
    scales_of,
    standardized,
)
from sklearn_bcs.lingam.mixture._criterion import Score
from sklearn_bcs.lingam.mixture._curves import fit_curve
from sklearn_bcs.lingam.search._density import KNOTS, STEP, log_density

N = 40
NOISE = np.random.default_rng(0).normal(size=(4, N))


@given(
    arrays(float, (4, N), elements=st.floats(-1, 1)), arrays(float, N, elements=st.floats(0.1, 1))
)
def test_a_curve_with_nothing_to_add_is_weighted_least_squares(jitter, weights):
    target, *causes = NOISE + jitter
    given = standardized(np.array(causes), weights)
    fitted, cost = fit_curve(target, weights, weights.sum(), given, given[:0], given[:0])
    basis = np.vstack([np.ones(N), causes]).T
    root = np.sqrt(weights)
    expected = basis @ np.linalg.lstsq(basis * root[:, None], target * root)[0]
    np.testing.assert_allclose(fitted, expected, atol=1e-4)
    assert cost == 0


@given(st.integers(0, 3), st.integers(0, 3), st.floats(1, 5))
def test_a_product_is_found(a, b, weight):
    causes, noise = np.split(np.random.default_rng(0).uniform(-1, 1, (5, 500)), [4])
    weights = np.ones(500)
    causes = standardized(causes, weights)
    curve = weight * causes[a] * causes[b]
    fitted, _ = fit_curve(curve + noise[0], weights, 500, causes[:0], causes, causes)
    assert np.std(fitted - curve) < 0.1


@given(arrays(float, KNOTS, elements=st.floats(0.1, 1)), st.floats(-8, 8), st.floats(0, 4))
def test_an_intervals_probability_is_the_integral_of_the_density(table, low, width):
    totals = integrate.cumulative_trapezoid(table, dx=STEP, initial=0)
    z = np.linspace(low, low + width, 2001)
    heights = np.exp(log_density(z[None], np.ones(1), table[None]))
    below, above = distribution(z[[0, -1]], table, totals)
    assert above - below == pytest.approx(integrate.trapezoid(heights, z), abs=1e-4)


@given(arrays(int, st.integers(2, 6), elements=st.integers(30, 300)))
def test_a_rating_of_any_shape_costs_about_its_entropy(counts):
    column = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)) ** 2.0, counts))
    _, ranked = scales_of(column[None])
    none = np.empty((0, len(column)), np.float32)
    fit = fit_equation(ranked, 0, Causes(none, none, none), np.ones(len(column), np.float32))
    assert -fit.values.mean() == pytest.approx(stats.entropy(counts), abs=0.02)


def test_overlap_is_charged_only_as_far_as_classes_bend():
    one = Score(curved=0, misfit=50, overlap=0)
    assert Score(curved=100, misfit=0, overlap=400).gain_over(one) == 100
    assert Score(curved=100, misfit=300, overlap=5).gain_over(one) == 95
    assert Score(curved=100, misfit=300, overlap=400).gain_over(one) == -200
