"""Attributes of the alternatives, and which are available."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from choice_logs import MODES, PRICES, model, trips
from sklearn_bcs.bayesnet import neg_joint_log_loss

CAR = {"car": "has_car"}
X, y, truth = trips()
late = X.groupby("user").cumcount() >= 9


@pytest.mark.parametrize("time_column", [None, "time"])
def test_each_users_own_slope_comes_close_to_the_truth(time_column):
    table = X.assign(time=np.arange(len(X)))
    fitted = model(alternatives=PRICES, available=CAR, time_column=time_column)
    fitted.fit(table[~late], y[~late])
    best = np.log(truth[y[:, None] == np.array(MODES)])[late].mean()
    assert neg_joint_log_loss(fitted, table[late], y[late]) > best - 0.09
    assert neg_joint_log_loss(fitted, table[late].assign(user=None), y[late]) < best - 0.15


def test_one_user_and_two_classes_give_logistic_regression_on_the_difference():
    rng = np.random.default_rng(0)
    prices = rng.normal(100, 20, (3000, 2))
    chose = (prices[:, 0] - prices[:, 1]) / 25 + 0.5 + rng.logistic(size=3000) > 0
    fitted = model(user_column=None, alternatives={"price": {False: 0, True: 1}}).fit(prices, chose)
    difference = prices[:, :1] - prices[:, 1:]
    expected = LogisticRegression(C=1e6).fit(difference, chose).predict_proba(difference)
    np.testing.assert_allclose(fitted.predict_proba(prices), expected, atol=2e-3)


@given(st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_units_do_not_matter(scale, shift):
    few = X[:240]
    other = few.assign(**{name: (few[name] + shift) * scale for name in PRICES["price"].values()})
    found, expected = (
        model(alternatives=PRICES, collaborate=False).fit(table, y[:240]).predict_proba(table)
        for table in (other, few)
    )
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_partial_fit_learns_a_new_users_slope():
    fitted = model(alternatives=PRICES).fit(X, y)
    prices = X[list(PRICES["price"].values())].to_numpy()
    dearest = np.array(MODES)[prices.argmax(axis=1)]
    newcomer = X.assign(user=999)
    assert fitted.score(newcomer, dearest) < 0.2
    assert fitted.partial_fit(newcomer[:20], dearest[:20]).score(newcomer, dearest) > 0.8


@pytest.mark.parametrize("options", [{}, {"method": "per_user"}, {"time_column": "bus_price"}])
def test_an_unavailable_class_has_probability_zero(options):
    fitted = model(available=CAR, **options).fit(X, y)
    probabilities = fitted.predict_proba(X)
    np.testing.assert_array_equal(probabilities[:, 1] > 0, X.has_car)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert fitted.predict_proba(X.assign(has_car=None))[:, 1].all()


@pytest.mark.parametrize("filler", [0, 9999, -1e9])
def test_a_filler_for_an_unavailable_class_is_no_price(filler):
    filled, empty = (X.assign(car_price=X.car_price.where(X.has_car, v)) for v in (filler, np.nan))
    options = {"alternatives": PRICES, "available": CAR}
    expected = model(**options).fit(empty[~late], y[~late])
    found = model(**options).fit(filled[~late], y[~late])
    best = neg_joint_log_loss(expected, empty[late], y[late])
    assert neg_joint_log_loss(found, filled[late], y[late]) > best - 0.01
    np.testing.assert_array_equal(expected.predict_proba(filled), expected.predict_proba(empty))


def test_a_fold_may_lack_a_class():
    fitted = model(alternatives=PRICES).fit(X[y != "car"], y[y != "car"])
    assert fitted.classes_.tolist() == MODES
    assert fitted.predict_proba(X)[:, 1].mean() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alternatives": {"price": {"buss": "bus_price"}}}, "'buss', which y does not have"),
        ({"alternatives": {"price": {"bus": "fare"}}}, "unknown column, 'fare'"),
        ({"alternatives": {"price": ["bus_price"]}}, "must map classes to columns"),
        ({"alternatives": {"price": {"bus": "user"}}}, "cannot also be the user's"),
        ({"alternatives": PRICES, "method": "per_user"}, 'need method="hierarchical"'),
        ({"available": {"bus": "has_car"}}, "chose 'bus', and its column 'has_car'"),
    ],
)
def test_a_wrong_declaration_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        model(**options).fit(X, y)


def test_a_row_without_any_available_class_is_refused():
    table = X.assign(has_car=True)
    fitted = model(available=dict.fromkeys(MODES, "has_car")).fit(table, y)
    with pytest.raises(ValueError, match="no class is available"):
        fitted.predict(X)


def test_coefficients_find_the_mean_and_the_spread_in_the_columns_units():
    table, labels, _ = trips(400, 60)
    table[list(PRICES["price"].values())] *= 100
    fitted = model(alternatives=PRICES, available=CAR).fit(table, labels)
    found = fitted.coefficients().to_frame().set_index("attribute").loc["price"]
    assert found.weight == pytest.approx(-0.01, abs=0.002)
    assert found.spread == pytest.approx(0.015, abs=0.003)
    assert found.standard_error == pytest.approx(found.spread / 400**0.5, rel=0.3)
    with pytest.raises(ValueError, match="fitted with alternatives"):
        model().fit(X, y).coefficients()


@pytest.mark.parametrize("time_column", [None, "time"])
def test_a_price_that_also_marks_the_shop_never_sells_more_for_rising(time_column):
    rng = np.random.default_rng(0)
    table = X.assign(time=np.arange(len(X)), bus_price=rng.choice([3.0, 4, 5, 6], len(X)))
    prices = table[list(PRICES["price"].values())].to_numpy()
    logits = -prices + 2 * (prices == 5) + rng.gumbel(size=prices.shape)
    fitted = model(alternatives=PRICES, time_column=time_column)
    fitted.fit(table, np.array(MODES)[logits.argmax(axis=1)])
    shares = [fitted.predict_proba(table.assign(bus_price=price))[:, 0] for price in (3, 4, 5, 6)]
    assert (np.diff(shares, axis=0) < 0).all()
