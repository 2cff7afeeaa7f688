"""What is set aside, what is kept, and how both can be seen."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_bcs import LatentClassLiNGAM


def table(n=1000):
    """Two classes that lie apart, in which a causes b."""
    rng = np.random.default_rng(0)
    a, b, c = rng.laplace(size=(3, n)) + 8 * (np.arange(n) % 2)
    return pd.DataFrame({"a": a, "b": b + a, "c": c})


def listed(model):
    return {(column, kind): rows.tolist() for column, kind, rows in model.adjustments_}


def test_a_clean_table_is_left_alone():
    assert listed(LatentClassLiNGAM(random_state=0).fit(table())) == {}


def test_codes_wild_cells_and_heaps_are_listed():
    X = table()
    X.loc[:9, "b"] = -999
    X.loc[[20, 31], "a"] = [400, -300]
    X.loc[900:, "c"] = 4
    model = LatentClassLiNGAM(random_state=0).fit(X)
    assert listed(model) == {
        ("a", "wild"): [20, 31],
        ("b", "code"): list(range(10)),
        ("c", "heap"): list(range(900, 1000)),
    }
    np.testing.assert_allclose(model.adjacency_matrices_[:, 1, 0], [1, 1], atol=0.15)


def test_clean_false_keeps_every_cell():
    X = table()
    X.loc[:9, "b"] = -999
    model = LatentClassLiNGAM(1, clean=False).fit(X)
    assert listed(model) == {}
    np.testing.assert_allclose(model.means_[0], X.mean(), rtol=1e-5)


def test_a_stopped_machine_keeps_its_zeros():
    rng = np.random.default_rng(0)
    speed = (rng.random(1000) > 0.3) * rng.normal(1500, 30, 1000)
    X = np.column_stack([speed, speed / 250 + 2 * rng.laplace(size=1000)])
    model = LatentClassLiNGAM(random_state=0).fit(X)
    assert model.weights_ @ model.means_[:, 0] == pytest.approx(speed.mean(), rel=0.01)


def test_a_long_tail_counts_in_the_means():
    X = table().assign(order=np.random.default_rng(1).lognormal(0, 2, 1000))
    model = LatentClassLiNGAM(random_state=0).fit(X)
    assert set(listed(model)) == {("order", "far")}
    assert model.n_components_ == 2
    assert model.weights_ @ model.means_[:, 3] == pytest.approx(X.order.mean(), rel=0.05)


@pytest.mark.parametrize("columns", ["auto", None])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_time_is_no_variable(as_text, columns):
    X = table()
    when = pd.date_range("2024-01-01", periods=len(X))
    timed = X.assign(when=when.strftime("%Y-%m-%d") if as_text else when)
    model = LatentClassLiNGAM(2, membership_columns=columns, random_state=0).fit(timed)
    assert listed(model) == {("when", "time"): []}
    plain = LatentClassLiNGAM(2, random_state=0).fit(X)
    np.testing.assert_allclose(model.predict_proba(timed), plain.predict_proba(X))


def test_a_time_may_predict_the_class():
    X = pd.concat([table()[::2], table()[1::2]]).assign(when=pd.date_range("2024", periods=1000))
    model = LatentClassLiNGAM(membership_columns=["when"], random_state=0).fit(X)
    effects = model.membership_effects()
    assert effects.column.tolist() == ["when"]
    assert abs(effects.log_odds[0]) > 3 * effects.standard_error[0]


def test_names_are_left_out():
    model = LatentClassLiNGAM(2, random_state=0).fit(
        table().assign(name=lambda X: "p" + X.index.astype(str))
    )
    assert listed(model) == {("name", "identifier"): []}


def test_a_model_of_format_2_with_membership_columns_and_codes_keeps_its_answers():
    saved = Path(__file__).with_name("membership-2.pkl.gz").read_bytes()
    model, X, probabilities, scores, log_odds = pickle.loads(gzip.decompress(saved))
    np.testing.assert_allclose(model.predict_proba(X), probabilities, atol=1e-9)
    np.testing.assert_allclose(model.score_samples(X), scores, atol=1e-9)
    np.testing.assert_allclose(model.membership_effects().log_odds, log_odds)
    assert np.isnan(model.stability_).all()
    assert listed(model) == {}
    assert model.fit(X).stability_.min() > 0.85
