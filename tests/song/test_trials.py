"""Trials like the predictions to come: later classes, late labels, new people."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song._classes import Classes
from sklearn_bcs.song._holdout import folds, group_columns
from sklearn_bcs.song._rows import Rows, canonical

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def grove(**options):
    return SONGClassifier(12, random_state=0, **options)


def feed(model, X, y, batch):
    for start in range(0, len(y), batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    return model


def as_rows(values, labels, groups=np.nan):
    ones = np.ones(len(labels))
    return Rows(np.array(values, float), np.array(labels, np.int32), ones, groups * ones, ones)


def test_a_few_rows_of_each_new_class():
    model = grove().fit(X[y < 6], y[y < 6])
    for digit in range(6, 10):
        model.partial_fit(X[y == digit][:20], y[y == digit][:20])
        assert (model.predict(X_test[y_test == digit]) == digit).mean() > 0.6
    assert model.score(X_test, y_test) > 0.89


@pytest.mark.parametrize("label_delay", ["auto", 0])
@pytest.mark.parametrize(("at_once", "batch"), [(1, 7), (2, 1), (2, 32), (3, 900)])
def test_overlapping_classes_in_any_order_equal_one_fit(rng, at_once, batch, label_delay):
    labels = rng.choice(6, 6000, p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.1])
    rows = rng.normal(size=(6000, 5)) + 0.8 * rng.normal(size=(6, 5))[labels]
    order = np.argsort(labels[:3000] // at_once, kind="stable")
    model = feed(grove(label_delay=label_delay), rows[order], labels[order], batch)
    whole = grove().fit(rows[:3000], labels[:3000])
    assert model.score(rows[3000:], labels[3000:]) > whole.score(rows[3000:], labels[3000:]) - 0.03
    assert not len(model.drifts_)


def test_an_incident_is_drift_and_so_is_its_end(rng):
    rows = rng.normal(size=(8000, 4))
    usual = rows[:, 0] > 1.3
    model = feed(grove().fit(rows[:5000], usual[:5000]), rows[5000:6000], [True] * 1000, 50)
    assert model.predict(rows[7000:]).mean() > 0.9
    assert 5000 < model.drifts_[0] <= 5400
    assert (
        feed(model, rows[6000:7000], usual[6000:7000], 50).score(rows[7000:], usual[7000:]) > 0.95
    )


@pytest.mark.parametrize("which", ["any", "missed"])
def test_more_examples_of_one_class_are_no_incident(rng, which):
    rows = rng.normal(size=(30_000, 4))
    labels = rng.random(30_000) < expit(4 * rows[:, 0] - 4)
    model = grove().fit(rows[:5000], labels[:5000])
    is_extra = labels & ~model.predict(rows) if which == "missed" else labels
    feed(model, rows[5000:][is_extra[5000:]][:300], [True] * 300, 50)
    assert model.score(rows[-3000:], labels[-3000:]) > 0.85


def wandering(rng, n_rows):
    """A stream whose rows resemble the last few, which share a cause that no column shows."""
    spells = np.arange(n_rows) // 40
    rows = rng.normal(size=(n_rows, 3))[spells] + 0.05 * rng.normal(size=(n_rows, 3))
    return rows, rows[:, 0] + 1.5 * rng.normal(size=n_rows)[spells] > 0


def predicted_ahead(model, rows, labels, delay):
    found = []
    for start in range(0, len(rows) - delay - 10, 10):
        model.partial_fit(
            rows[start : start + 10], labels[start : start + 10], classes=[False, True]
        )
        found.append(model.predict_proba(rows[start + delay + 10 :][:10])[:, 1])
    return np.concatenate(found)[-3000:]


@pytest.mark.parametrize("label_delay", ["auto", 300])
def test_late_labels_are_no_reason_to_be_sure(rng, label_delay):
    rows, labels = wandering(rng, 8000)
    late, fresh = (
        log_loss(labels[-3000:], predicted_ahead(grove(label_delay=told), rows, labels, 300))
        for told in (label_delay, 0)
    )
    assert late < 0.85
    assert late < 0.92 * fresh


def test_labels_that_come_at_once_are_used(rng):
    rows, labels = wandering(rng, 5000)
    model = grove(label_delay=0)
    assert np.mean((predicted_ahead(model, rows, labels, 0) > 0.5) == labels[-3000:]) > 0.86
    assert model._fitted.uses_window
    assert (
        not model.set_params(label_delay="auto")
        .partial_fit(rows[:9], labels[:9])
        ._fitted.uses_window
    )


def patients(rng, n_patients, n_visits, jitter):
    """The outcome is the patient's, and the columns tell little about it."""
    own = rng.normal(size=(n_patients, 3))
    outcomes = own[:, 0] + rng.logistic(size=n_patients) > 0
    ids = np.repeat(np.arange(n_patients), n_visits)
    rows = own[ids] + jitter * rng.normal(size=(len(ids), 3))
    return np.c_[rows, rng.normal(size=len(ids))], outcomes[ids], ids


@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_new_people(rng, how):
    rows, labels, ids = patients(rng, 300, 8, 0.01)
    model = grove()
    if how == "partial_fit":
        for part in np.array_split(np.arange(len(ids)), 23):
            model.partial_fit(rows[part], labels[part], groups=[f"p{k}" for k in ids[part]])
    else:
        model.fit(rows, labels, groups=ids)
    others, truth, _ = patients(rng, 3000, 1, 0)
    assert log_loss(truth, model.predict_proba(others)) < 0.68


def test_implied_groups_keep_it_from_being_wildly_sure(rng):
    rows, labels, _ = patients(rng, 300, 8, 0)
    others, truth, _ = patients(rng, 3000, 1, 0)
    guessed, overruled = (
        log_loss(truth, grove().fit(rows, labels, groups=groups).predict_proba(others))
        for groups in (None, range(len(rows)))
    )
    assert guessed < 0.7 * overruled


def test_implied_groups_cost_little_if_the_same_subjects_come_again(rng):
    subjects = rng.integers(150, size=4000)
    rows = np.c_[rng.normal(size=(150, 3))[subjects], rng.normal(size=4000)]
    labels = (rng.random(150) < 0.3)[subjects]
    assert grove().fit(rows[::2], labels[::2]).score(rows[1::2], labels[1::2]) > 0.9
    told = grove().fit(rows[::2], labels[::2], groups=range(2000))
    assert log_loss(labels[1::2], told.predict_proba(rows[1::2])) < 0.05


def test_few_attributes_imply_groups_if_the_label_is_the_subjects_own(rng):
    subjects = np.arange(800) // 10
    values = np.c_[rng.integers(40, size=(80, 2))[subjects], rng.normal(size=800)]
    for labels, is_implied in ((subjects % 2, True), (np.arange(800) % 2, False)):
        assert grove().fit(values, labels).group_columns_.tolist() == [0, 1] * is_implied
    assert not len(grove().fit(values, subjects % 2, groups=subjects).group_columns_)


def test_ordinary_tables_imply_no_groups(rng):
    codes = rng.integers(4, size=(3000, 6))
    for values in (X, codes, np.c_[codes, codes[:, 0] * 2, rng.normal(size=3000).round(1)]):
        assert not group_columns(canonical(as_rows(values, [0] * len(values)), 0))


def test_groups_are_matched_by_index_and_checked():
    frame = pd.DataFrame(X[:200], index=np.arange(200) + 5)
    groups = pd.Series(np.arange(200) // 4, frame.index).mask(lambda ids: ids == 3)
    first, second = (grove().fit(frame, y[:200], groups=g) for g in (groups, groups[::-1]))
    assert first.evidence_weights_ == second.evidence_weights_
    with pytest.raises(ValueError, match="inconsistent numbers"):
        grove().fit(X, y, groups=[1, 2])
    with pytest.raises(ValueError, match="groups must have one value"):
        grove().fit(X, y, groups=X)


def test_forty_rows_of_noise(rng):
    models = [grove().fit(rng.normal(size=(40, 3)), np.arange(40) % 2) for _ in range(12)]
    found = [model.predict_proba(rng.normal(size=(300, 3))) for model in models]
    assert np.mean([log_loss(np.arange(300) % 2, p) for p in found]) < 0.8


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 12)), min_size=1, max_size=150))
def test_folds_keep_groups_whole_and_leave_each_class_something(pairs):
    labels, groups = np.array(pairs * 4).T
    rows = as_rows(np.arange(len(labels))[:, None], labels, groups / 13)
    masks = folds(canonical(rows, 0)._replace(labels=rows.labels, groups=rows.groups))
    assert np.max(sum(masks)) <= 1
    for is_held in masks:
        assert set(labels[~is_held]) == set(labels)
        assert set(np.array(pairs * 4)[is_held] @ [13, 1]).isdisjoint(
            (13 * labels + groups)[~is_held]
        )


@pytest.mark.parametrize("by_class", [False, True])
def test_rows_that_are_sorted_by_a_column_are_no_drift(rng, by_class):
    rows = rng.uniform(-3, 3, (8000, 3))
    labels = np.sin(2 * rows[:, 0]) + 0.2 * rng.normal(size=8000) > rows[:, 1] / 2
    order = np.lexsort([rows[:6000, 0], labels[:6000] * by_class])
    model = feed(grove(), rows[order], labels[order], 200)
    whole = grove().fit(rows[:6000], labels[:6000])
    assert model.score(rows[6000:], labels[6000:]) > whole.score(rows[6000:], labels[6000:]) - 0.04


@given(st.lists(st.lists(st.integers(0, 3), min_size=1), min_size=1))
def test_ages_and_absences_count_back_to_the_first_and_the_last_row(batches):
    classes = Classes.of(np.zeros(4, int), np.zeros(4))
    for batch in batches:
        classes = classes.extended(np.array(batch), np.ones(len(batch)))
    labels = np.concatenate(batches).tolist()
    for k in set(labels):
        assert classes.ages[k] == len(labels) - labels.index(k)
        assert classes.absences[k] == labels[::-1].index(k)


def test_a_refit_is_spread_over_single_rows_and_survives_saving(rng):
    rows = rng.normal(size=(1400, 3))
    labels = rows[:, 0] * rows[:, 1] > 0
    model, twin = (grove().fit(rows[:300], labels[:300]) for _ in range(2))
    n_spread = 0
    for k in range(300, 1400):
        for each in (model, twin):
            each.partial_fit(rows[k : k + 1], labels[k : k + 1])
        if model._fitted.refit_schema is not None:
            n_spread += 1
            model = pickle.loads(pickle.dumps(model)) if n_spread % 4 == 0 else model
    assert n_spread > 8
    assert model._fitted.n_fitted > 300
    np.testing.assert_array_equal(model.predict_proba(rows), twin.predict_proba(rows))
