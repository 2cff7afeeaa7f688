"""History, large catalogues and collaboration in them."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from choice_logs import cycles, logs, model, tastes
from sklearn_bcs.bayesnet import neg_joint_log_loss
from sklearn_bcs.bayesnet.history import _ranker
from sklearn_bcs.bayesnet.history._recall import N_LAGS, Asked

# In a small random log, each user's times may all be equal.
pytestmark = pytest.mark.filterwarnings("ignore:No user has rows at two different times")


def online_score(X, y, is_test, **options):
    """The test rows' mean log-probability, each given the rows before it."""
    fitted = model(time_column="time", **options).fit(X[~is_test], y[~is_test])
    return neg_joint_log_loss(fitted, X[is_test], y[is_test])


def test_it_learns_sequences_that_differ_between_users():
    X, y = cycles()
    late = X.time >= 48
    without = model().fit(X[~late], y[~late])
    assert online_score(X, y, late) > -0.8
    assert neg_joint_log_loss(without, X[late], y[late]) < -1.4


def test_it_learns_how_fast_old_choices_fade():
    rng = np.random.default_rng(0)
    X, _ = cycles(20, 200)
    favourites = rng.integers(30, size=len(X))[np.cumsum(rng.random(len(X)) < 0.05)]
    y = np.where(rng.random(len(X)) < 0.3, rng.integers(30, size=len(X)), favourites)
    assert online_score(X, y, X.time >= 160) > -2.0  # counts without decay get about -3.3


def test_datetimes_give_each_users_own_hours():
    rng = np.random.default_rng(0)
    X, _ = cycles(30, 100)
    hours = rng.choice([2, 9, 15, 21], len(X))
    late = X.time >= 80
    X["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(24 * X.time + hours, "h")
    y = rng.integers(20, size=(30, 24))[X.user, hours]
    assert online_score(X, y, late) > -0.2


def test_datetimes_give_the_weekday_without_history():
    days = pd.DataFrame({"day": pd.date_range("1969-06-01", periods=400)})
    y = days.day.dt.day_of_week.to_numpy() == 2
    fitted = model(user_column=None).fit(days[:300], y[:300])
    assert fitted.score(days[300:], y[300:]) == 1
    assert fitted.network() == [("day_weekday", "y")]


@pytest.mark.parametrize("method", ["hierarchical", "per_user"])
@pytest.mark.parametrize("dtype", ["datetime64[s]", str])
def test_times_keep_their_order(method, dtype):
    days = pd.Series(pd.date_range("2020", periods=800)).sample(frac=1, random_state=0)
    X = days.astype(dtype).to_frame("joined")
    y = days >= pd.Timestamp("2021-02-04")
    assert model(user_column=None, method=method).fit(X[:600], y[:600]).score(X, y) > 0.95


@given(logs(), st.data())
def test_a_row_sees_only_rows_strictly_before_it(log, data):
    X, y = log
    fitted = model(time_column="time").fit(X, y)
    time = data.draw(st.integers(-4, 13))
    asked = X.assign(time=data.draw(st.sampled_from([time, np.nan])))
    later = X[:3].assign(time=time + np.array([0, np.nan, 5])[: len(X)])
    view = fitted.with_history(later, y[-len(later) :])
    np.testing.assert_array_equal(view.predict_proba(asked), fitted.predict_proba(asked))


def test_random_labels_are_not_foreseen_under_a_shuffled_split():
    X, _ = cycles(40, 50)
    rng = np.random.default_rng(0)
    y = rng.integers(200, size=len(X))
    test = rng.random(len(X)) < 0.3
    fitted = model(time_column="time").fit(X[~test], y[~test])
    assert neg_joint_log_loss(fitted, X[test], y[test]) == pytest.approx(-np.log(200), abs=0.2)


def test_users_own_habits_do_not_pass_for_the_populations():
    rng = np.random.default_rng(0)
    X, _ = cycles(10, 150)
    shops = rng.integers(40, size=len(X))
    X["shop"] = shops.astype(str)
    has_habit = rng.random(len(X)) < 0.5
    habits = rng.integers(12, size=(10, 40))
    y = np.where(has_habit, habits[X.user, shops], rng.integers(12, size=len(X)))
    # A ranker that is trained beside a network which has seen its rows gets -2.18.
    assert online_score(X, y, X.time >= 120) > -2.08


@given(logs())
def test_the_counts_equal_plain_loops(log):
    X, y = log
    fitted = model(time_column="time").fit(X, y)._fitted
    channels = fitted.history.channels.of(np.array([2, 3]), np.array([0.5, 1.0]), True)
    history = replace(fitted.history, channels=channels)
    rows = fitted.log.kept.all_rows()
    asked = Asked.of(fitted.log, rows.users, rows.values, 1)
    states = fitted.population.coding.binning.states(rows.values)
    found = history.evidence(fitted.log, asked, states, 1).found
    counts = np.zeros((len(rows), history.catalogue.n_classes, channels.size))
    counts[found.rows, found.classes] = found.counts[found.owns]
    expected = np.zeros_like(counts)
    for row, (user, values) in enumerate(zip(rows.users, rows.values, strict=True)):
        seen = np.flatnonzero((rows.users == user) & (user > 0) & (rows.values[:, 1] < values[1]))
        labels = rows.labels[seen].tolist()
        for k, r in enumerate(seen):
            bits = [lag <= k and labels[k - lag] == labels[-lag] for lag in range(1, N_LAGS + 1)]
            bits += list(np.abs(rows.values[r, 2:4] - values[2:4]) <= channels.radii)
            pattern = sum(int(bit) << place for place, bit in enumerate(bits))
            weights = channels.by_age[len(seen) - 1 - k] * channels.by_pattern[pattern]
            expected[row, labels[k]] += rows.weights[r] * weights
    np.testing.assert_allclose(counts, expected, rtol=1e-6)
    np.testing.assert_allclose(found.totals[:, :-1], expected.sum(axis=1), rtol=1e-6)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.randoms())
def test_the_rankers_gradient_equals_finite_differences(sizes, random):
    rng = np.random.default_rng(random.getrandbits(32))
    n = sum(sizes)
    firsts = np.cumsum(sizes) - sizes
    is_chosen = np.isin(np.arange(n), firsts[::2])  # the other rows chose among the rest
    rests, weights = rng.random((2, len(sizes)))
    of_pairs = rng.normal(size=(n, 2))
    of_rows = rng.normal(size=(len(sizes), 1))
    features = np.hstack([of_pairs, of_rows.repeat(sizes, axis=0)])
    sizes = np.array(sizes)
    choices = _ranker.Choices(of_pairs, of_rows, -np.ones(n), is_chosen, sizes, rests, weights)
    floors = np.append(np.zeros(_ranker._UNITS - 1), -np.inf)

    def loss(parameters):
        scores = np.maximum(features @ parameters[:-1], floors) @ parameters[-1] - 1
        totals = np.add.reduceat(np.exp(scores), firsts) + rests
        return weights @ (np.log(totals) - np.add.reduceat(scores * is_chosen, firsts))

    parameters, direction = rng.normal(0, 0.5, (2, 4, _ranker._UNITS))
    slope = (loss(parameters + 1e-7 * direction) - loss(parameters - 1e-7 * direction)) / 2e-7
    gradient = _ranker._gradient(choices, parameters, floors)
    assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("time_column", [None, "time"])
def test_similar_users_help_a_user_with_few_rows(time_column):
    X, y = tastes()
    test = (X.user < 120) & (X.time >= 2)
    together, alone = (
        model(time_column=time_column, collaborate=collaborate).fit(X[~test], y[~test])
        for collaborate in (True, False)
    )
    gain = neg_joint_log_loss(together, X[test], y[test]) - neg_joint_log_loss(
        alone, X[test], y[test]
    )
    assert gain > (0.1 if time_column else 1.5)  # with times, what follows a class says much too
    assert set(together.similar_users(7)["user"] % 30) == {7}
    assert alone.similar_users(7).tolist() == [(7, 1.0)]


def test_context_picks_among_rare_classes_for_an_unknown_user():
    X, y = tastes()
    X = X.assign(city=(y // 10).astype(str))
    fitted = model(time_column="time").fit(X, y)
    assert neg_joint_log_loss(fitted, X.assign(user=None), y) > -2.8  # -2.3 at best, -5.7 without


def test_a_new_class_needs_no_refit_and_is_predicted_at_once():
    X, y = tastes()
    fitted = model(time_column="time").fit(X, 2 * y)
    network = fitted._fitted.population.network
    others = X[X.user % 30 > 0][:200]
    before = fitted.predict_proba(others)
    fitted.partial_fit(pd.DataFrame({"user": 0, "time": np.arange(10, 40)}), [31] * 30)
    assert fitted._fitted.population.network is network
    assert fitted.predict(pd.DataFrame({"user": [0], "time": [40]})).tolist() == [31]
    np.testing.assert_allclose(
        fitted.predict_proba(others)[:, fitted.classes_ != 31], before, atol=0.01
    )


def test_a_new_class_is_as_good_a_habit_as_any_other():
    rng = np.random.default_rng(0)
    X, _ = cycles(200, 20)
    y = rng.integers(20, size=len(X))[np.cumsum(rng.random(len(X)) < 0.2)]
    y = np.where(rng.random(len(X)) < 0.1, 100 + X.index, y)  # nobody returns to a rare class
    fitted = model(time_column="time").fit(X, y)
    fitted.partial_fit(pd.DataFrame({"user": 0, "time": [20, 21], "x": 0}), [-1, -1])
    assert fitted.predict_proba(X[:1].assign(time=22))[0, 0] > 0.5


def test_memory_follows_the_rows_and_top_k_needs_no_full_matrix():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"user": np.arange(24_000) % 3000})
    fitted = model().fit(X, rng.integers(12_000, size=len(X)))
    assert len(pickle.dumps(fitted)) < 6e6
    tracemalloc.start()
    labels, _ = fitted.predict_top_k(X[:2000], 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.shape == (2000, 5)
    assert peak < 8 * 2000 * len(fitted.classes_) / 4


def test_the_scorer_stays_usable_with_new_labels():
    X, y = tastes(100)
    fitted = model().fit(X, y)
    assert neg_joint_log_loss(fitted, X, -1 - y) == pytest.approx(np.log(0.5 / 801))


def test_several_targets_have_history_too():
    X, y = cycles()
    assert online_score(X, np.column_stack([y // 4, y % 4]), X.time >= 48) > -0.8


def test_fit_warns_if_no_row_has_an_earlier_one(recwarn):
    X, y = cycles(5, 10)
    model(time_column="time").fit(X, y)
    assert not [each for each in recwarn if "different times" in str(each.message)]
    with pytest.warns(UserWarning, match="two different times in column 'time'") as caught:
        model(time_column="time").fit(X.assign(time=X.user), y)
    assert caught[0].filename == __file__


def test_it_learns_the_order_of_steps_that_all_cases_share():
    rng = np.random.default_rng(0)
    X, _ = cycles(500, 6)
    y = rng.integers(1, 5, size=(500, 6))
    y[:, 0] = 0
    y[:, 4] = 5 + (y[:, 1] + y[:, 3]) % 2
    fitted = model(time_column="time").fit(X[:2400], y.ravel()[:2400])
    probabilities = fitted.with_history(X, y.ravel()).predict_proba(X[2400:]).reshape(100, 6, -1)
    assert probabilities[:, 0, 0].min() > 0.9
    assert probabilities[np.arange(100), 4, y[400:, 4]].mean() > 0.8


def test_a_batch_too_long_to_keep_does_not_pass_for_many_starts():
    rng = np.random.default_rng(0)
    X, _ = cycles(2000, 10)
    fitted = model(time_column="time").fit(X, rng.integers(1, 6, len(X)) * (X.time > 0))
    batch = X[:6000].assign(user=5, time=np.arange(10, 6010))
    fitted.partial_fit(batch, rng.integers(1, 6, len(batch)))
    assert fitted._fitted.age.since == len(batch)
    assert fitted.predict_proba(X[:1].assign(user=-1))[0, 0] > 0.9


@given(logs(), st.integers(1, 40))
def test_the_catalogues_counts_equal_plain_loops_however_rows_arrive(log, n_first):
    X, y = log
    X = X.assign(time=np.arange(len(X)), user=X.user.fillna("dee"))
    fitted = model(time_column="time").partial_fit(X[:n_first], y[:n_first], classes=range(5))
    for row in range(n_first, len(X)):
        fitted.partial_fit(X[row : row + 1], y[row : row + 1])
    catalogue = fitted._fitted.history.catalogue
    nearness = catalogue.cues.nearness
    expected = np.zeros((5, 2, 5))  # by class: as the last choice, and as a recent one
    for labels in pd.Series(y).groupby(X.user).agg(list):
        for k, label in enumerate(labels):
            for lag, earlier in enumerate(labels[:k][::-1][: nearness.shape[1]]):
                expected[earlier, 0, label] += lag == 0
                expected[earlier, 1, label] += nearness[0, lag] * (earlier != label)
                expected[label, 1, earlier] += nearness[1, lag] * (earlier != label)
    found = np.zeros((10, 5))
    cues = slice(catalogue.cues.first_item, None)
    np.add.at(found, (np.arange(10)[:, None], catalogue.suggested[cues]), catalogue.tallies[cues])
    np.testing.assert_allclose(found, expected.reshape(10, 5), rtol=1e-5)
    np.testing.assert_allclose(catalogue.counts, np.bincount(y, minlength=5) + 0.5)
