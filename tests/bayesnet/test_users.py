"""Forgetting users, extracting them, fitting them in parts, and the rows that they keep."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from choice_logs import PRICES, cycles, kinds, logs, model, trips
from sklearn_bcs.bayesnet import _training, neg_joint_log_loss
from sklearn_bcs.bayesnet._parts import fit_population, fit_users, merge
from sklearn_bcs.bayesnet._users import only_users
from sklearn_bcs.bayesnet.network._records import Log, Records
from sklearn_bcs.bayesnet.network._rows import Rows
from support import printer_frames

# In a small random log, each user's times may all be equal.
pytestmark = pytest.mark.filterwarnings("ignore:No user has rows at two different times")


def _printers(**options):
    X, y = printer_frames([50] * 20 + [4] * 30, n_habits=3)
    return X, y.modelName.to_numpy(), options


CASES = {
    "hierarchical": _printers(),
    "per_user": _printers(method="per_user"),
    "history": (*cycles(50, 20), {"time_column": "time"}),
    "alternatives": (*trips(50)[:2], {"alternatives": PRICES}),
}


@pytest.fixture(params=CASES)
def case(request):
    X, y, options = CASES[request.param]
    return X.assign(user=X.user.map("person-{:02}".format)), y, options


def test_a_forgotten_user_is_unknown_and_nobodys_neighbour(case):
    X, y, options = case
    fitted = model(user_prior={"person-03": 9, "person-30": 2}, **options).fit(X, y)
    gone = [f"person-{k:02}" for k in range(10)]
    rest = ~X.user.isin(gone)
    before = neg_joint_log_loss(fitted, X[rest], y[rest])
    assert fitted.forget([*gone, "never seen"]) is fitted
    saved = pickle.dumps(fitted)
    assert not any(user.encode() in saved for user in gone)
    assert len(fitted.users_) == 40
    assert fitted._fitted.log.weight == rest.sum()
    assert fitted._fitted.models.n_models == 41
    np.testing.assert_array_equal(
        fitted.predict_proba(X[~rest]), fitted.predict_proba(X[~rest].assign(user="stranger"))
    )
    assert neg_joint_log_loss(fitted, X[rest], y[rest]) > before - 0.05
    assert gone[0] in fitted.partial_fit(X[:5], y[:5]).users_


def test_forget_leaves_no_trace_in_the_cues():
    X, y = cycles(10, 20)
    y[X.user == 0] += 100
    fitted = model(time_column="time").fit(X, y).forget([0])
    catalogue = fitted._fitted.history.catalogue
    assert (fitted.classes_[catalogue.suggested[catalogue.tallies > 0]] < 100).all()


def test_a_table_or_a_mask_is_not_taken_for_ids():
    X, y = cycles(10, 20)
    fitted = model().fit(X, y)
    with pytest.raises(ValueError, match="one column of ids"):
        fitted.forget(X[["user"]])
    with pytest.raises(ValueError, match="not a mask"):
        fitted.forget(fitted.users_ == 3)
    assert fitted.forget(np.array(9)).users_.tolist() == list(range(9))


def test_everyone_can_be_forgotten(case):
    X, y, options = case
    fitted = model(**options).fit(X, y)
    fitted = pickle.loads(pickle.dumps(fitted.forget(fitted.users_)))
    np.testing.assert_allclose(fitted.predict_proba(X).sum(axis=1), 1)
    assert fitted.partial_fit(X[:3], y[:3]).users_.tolist() == ["person-00"]


def test_an_extract_predicts_the_same_and_names_nobody_else(case):
    X, y, options = case
    fitted = model(user_prior={"person-03": 2}, **options).fit(X, y)
    chosen = ["person-41", "person-07"]
    extract = only_users(fitted, chosen)
    rows = pd.concat([X[X.user.isin(chosen)], X[:5].assign(user="stranger")])
    np.testing.assert_allclose(extract.predict_proba(rows), fitted.predict_proba(rows), atol=1e-12)
    assert pickle.dumps(extract).count(b"person-") == 2
    assert extract._fitted.log.weight == X.user.isin(chosen).sum()
    assert len(fitted.users_) == 50
    with pytest.raises(ValueError, match="Unknown user 'nobody'"):
        only_users(fitted, ["nobody"])


def _in_parts(population, X, y, groups):
    before = pickle.dumps(population)
    parts = [fit_users(population, X[groups == k], y[groups == k]) for k in np.unique(groups)]
    assert pickle.dumps(population) == before
    return merge(population, pickle.loads(pickle.dumps(parts)))


def test_a_fit_in_parts_is_the_whole_fit_however_users_are_divided(case):
    X, y, options = case
    X = X.assign(user=X.user.mask(X.index % 50 == 49))
    numbers = pd.factorize(X.user)[0]
    numbers = np.where(numbers < 0, X.index // 50, numbers)
    whole = model(**options).fit(X, y)
    population = pickle.loads(pickle.dumps(fit_population(model(**options), X, y)))
    assert not len(population._fitted.log.kept.labels)
    for groups in (numbers % 3, numbers // 25):
        merged = _in_parts(population, X, y, groups)
        np.testing.assert_allclose(merged.predict_proba(X), whole.predict_proba(X), atol=1e-5)
    for each in (merged, whole):
        each.partial_fit(X[-6:], y[:6][::-1] if "alternatives" not in options else y[-6:])
    assert merged.score(X, y) == pytest.approx(whole.score(X, y), abs=0.02)


def test_a_population_from_a_sample_serves_the_other_users(case):
    X, y, options = case
    numbers = pd.factorize(X.user)[0]
    sample = numbers % 3 > 0
    population = fit_population(model(**options), X[sample], y[sample], n_users=50)
    merged = _in_parts(population, X, y, numbers % 4)
    assert len(merged.users_) == 50
    whole = model(**options).fit(X, y)
    assert merged.score(X, y) > whole.score(X, y) - 0.04


def test_parts_refuse_a_divided_user_and_an_unsampled_class():
    X, y = cycles(6, 20)
    population = fit_population(model(), X, y)
    part = fit_users(population, X, y)
    with pytest.raises(ValueError, match="two parts"):
        merge(population, [part, part])
    with pytest.raises(ValueError, match="sample lacked"):
        fit_users(population, X, y + 1)
    with pytest.raises(ValueError, match="needs a user_column"):
        fit_population(model(user_column=None), X, y)


batches = st.lists(
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9), st.integers(1, 3)), min_size=1),
    max_size=12,
)


def _rows(batch, label):
    users, times, weights = np.array(batch, np.int32).reshape(-1, 3).T
    return Rows(times[:, None] * 1.0, np.full(len(batch), label, np.int32), weights * 1.0, users)


@given(batches)
def test_records_equal_sorted_lists(batches):
    records = Records.of(_rows([], 0), 4)
    expected = {user: [] for user in range(1, 5)}
    for number, batch in enumerate(batches):
        records = records.with_rows(_rows(batch, number).by_user(0), 0)
        for user, kept in expected.items():
            kept[:] = sorted(kept + [(time, number) for u, time, _ in batch if u == user])
            found = records.rows_of(np.array([user]))
            assert list(zip(found.values[:, 0], found.labels, strict=True)) == kept


@given(batches, st.sampled_from([-1, 0]))
def test_a_log_loses_no_choice(batches, time):
    log = Log.of(_rows([], 0), 4)
    expected = np.zeros((5, 3))
    for number, batch in enumerate(batches):
        rows = _rows(batch, number % 3).by_user(time)
        np.add.at(expected, (rows.users, rows.labels), rows.weights)
        rows, dropped = log.admit(rows, time, number)
        log, _ = log.with_rows(rows, time).cut(rows.users, dropped, 3, time, number)
    found = np.zeros((5, 3))
    for rows in (log.kept.all_rows(), log.totals.all_rows()):
        np.add.at(found, (rows.users, rows.labels), rows.weights)
    np.testing.assert_allclose(found, expected)
    assert log.totals.counts(np.arange(5)).max() <= 3
    assert time < 0 or log.kept.counts(np.arange(5)).max() <= 6


@given(logs(), kinds, st.data())
def test_weights_equal_repeated_rows_in_any_order(log, options, data):
    X, y = log
    weights = np.array(data.draw(st.lists(st.integers(1, 3), min_size=len(y), max_size=len(y))))
    rows = np.array(data.draw(st.permutations(np.repeat(np.arange(len(y)), weights).tolist())))
    weighted = model(**options).fit(X, y, sample_weight=weights)
    repeated = model(**options).fit(X.iloc[rows], y[rows])
    np.testing.assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))


def test_rows_without_weight_teach_nothing(case):
    X, y, options = case
    fitted = model(**options).fit(X, y, sample_weight=X.user != "person-05")
    before = fitted.predict_proba(X)
    rows = X[X.user == "person-05"]
    np.testing.assert_allclose(
        fitted.predict_proba(rows), fitted.predict_proba(rows.assign(user="stranger"))
    )
    fitted.partial_fit(X[:9], y[:9], sample_weight=np.zeros(9))
    np.testing.assert_array_equal(fitted.predict_proba(X), before)


@pytest.mark.parametrize("spell", ["{}@example.org".format, lambda k: 5550100 + k])
def test_a_category_that_one_user_has_is_that_users(case, spell):
    X, y, options = case
    numbers = pd.factorize(X.user)[0]
    X = X.assign(contact=list(map(spell, numbers)), city=np.array(["Oslo", "Rome"])[numbers % 2])
    fitted = model(categorical_features=["contact"], **options).fit(X, y)

    def categories(estimator):
        vocabularies = estimator._fitted.schema.vocabularies.values()
        return set().union(*(known.keys() for known in vocabularies))

    everyone = set(X.contact)
    assert categories(only_users(fitted, ["person-07"])) & everyone == {spell(7)}
    assert categories(fitted.forget(["person-07"])) & everyone == everyone - {spell(7)}
    assert categories(only_users(fitted, ["person-08"])) > {"Oslo", "Rome"}
    assert fitted.partial_fit(X, y).score(X, y) > 0.4


@pytest.mark.parametrize("method", ["hierarchical", "per_user"])
def test_a_users_bif_names_no_other_users_own_category(method):
    X, y = cycles(6, 20)
    X = X[["user"]].assign(contact=X.user.map("mail{}".format), city=["Oslo", "Rome"] * 60)
    text = model(method=method).fit(X, y).to_bif(2)
    assert {name for name in (*X.contact, *X.city) if name in text} == {"mail2", "Oslo", "Rome"}


def test_an_extract_holds_nothing_of_what_follows_other_users_choices():
    X, y = cycles(10, 20)
    y[X.user > 0] += 100
    catalogue = only_users(model(time_column="time").fit(X, y), [0])._fitted.history.catalogue
    assert np.count_nonzero(catalogue.totals) < 60


@pytest.mark.parametrize("name", ["hierarchical", "alternatives"])
def test_parts_give_the_sums_of_one_fit(name, monkeypatch):
    monkeypatch.setattr(_training, "rows_to_keep", lambda *_: 5)
    X, y, options = CASES[name]
    whole = model(**options).fit(X, y)
    merged = _in_parts(fit_population(model(**options), X, y), X, y, X.user % 3)
    assert merged._fitted.log.weight == len(y)
    for each in (merged, whole):
        each.partial_fit(X[::40], y[::40])
    np.testing.assert_allclose(merged.predict_proba(X), whole.predict_proba(X), atol=1e-3)
