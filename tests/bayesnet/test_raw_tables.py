"""Raw tables, limits and partial_fit, for both methods."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyagrum
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs._tables import quantile_edges
from sklearn_bcs.bayesnet import neg_joint_log_loss
from support import is_acyclic, printer_frames, seeds

X, y = printer_frames()


@pytest.fixture(params=["hierarchical", "per_user"], scope="module")
def make(request):
    return partial(
        CollaborativeBNClassifier, user_column="user", method=request.param, random_state=0
    )


@given(st.lists(st.integers(-50, 50), min_size=1), st.integers(2, 20))
def test_edges_lie_midway_between_observed_values(numbers, n_bins):
    edges = quantile_edges(np.array([*numbers, np.nan]), np.ones(len(numbers) + 1), n_bins)
    seen = np.unique(numbers)
    assert set(edges) <= set((seen[1:] + seen[:-1]) / 2)
    assert len(edges) < n_bins
    assert len(seen) > n_bins or len(edges) == len(seen) - 1


def test_every_kind_of_gap_and_unseen_value_is_the_same(make):
    model = make().fit(X, y)
    gaps = [None, np.nan, pd.NA, "", "never seen"]
    for column in ("docExt", "user"):
        rows = X.iloc[[0] * 5].assign(
            **{column: np.array([*gaps[:4], 777 if column == "user" else gaps[4]], dtype=object)}
        )
        joint = model.predict_joint_proba(rows)
        np.testing.assert_allclose(joint.sum(axis=1), 1)
        np.testing.assert_array_equal(joint, joint[[0] * 5])


@pytest.mark.parametrize("declared", ["auto", ["size"]])
def test_a_column_may_come_back_in_another_type(make, declared):
    table = pd.DataFrame({"user": X.user, "size": X.docExt.str[0].map(ord)})
    model = make(categorical_features=declared).fit(table, y)
    forms = [table.astype(t) for t in (float, "float32", "Int64", "category", object)]
    forms += [pl.from_pandas(table), table.astype(pd.CategoricalDtype(range(200, -1, -1)))]
    for form in forms:
        np.testing.assert_array_equal(
            model.predict_joint_proba(form), model.predict_joint_proba(table)
        )


@pytest.mark.parametrize("form", ["pandas", "nullable", "polars", "lists"])
def test_large_ids_stay_distinct(make, form):
    rows = [[2**53 + k, 0.5] for k in (0, 1)] * 20 + [[None, 0.5]] * (form != "pandas")
    table = pd.DataFrame(
        {"user": pd.array([r[0] for r in rows], "int64" if form == "pandas" else "Int64"), "x": 0.5}
    )
    table = {"lists": rows, "polars": pl.from_pandas(table)}.get(form, table)
    labels = np.arange(len(rows)) % 2
    model = make(user_column=0).fit(table, labels)
    assert model.users_.tolist() == [2**53, 2**53 + 1]
    assert model.predict(table)[:40].tolist() == labels[:40].tolist()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (X.assign(user=X.user / 7), {}, "fractional"),
        (X.assign(user=X.user + 2.0**53), {}, r"2\^53"),
        (X.assign(user=np.float32(2**24)), {}, r"2\^24"),
        (X.assign(user=None), {}, "no user id"),
        (X.assign(price=[1.5, "n/a"] * 240), {}, "'price' mixes numbers with text such as 'n/a'"),
        (X, {"user_column": "id"}, "user_column names an unknown column, 'id'"),
        (X, {"required_edges": [("user", "duplex")]}, "user column"),
        (X, {"required_edges": [("docExt", "duplex"), ("duplex", "docExt")]}, "cycle"),
        (X, {"bin_edges": {"docExt": [1]}}, "categorical"),
        (X, {"bin_edges": {"user": [1]}}, "categorical"),
        (X.assign(n=1), {"bin_edges": {"n": [2, 1]}}, "increasing"),
        (X, {"categories": {"user": [1, 99]}}, "users come from X"),
        (X, {"user_prior": {1: -1}}, "weights of 0 or more"),
        (X, {"user_prior": dict.fromkeys(range(12), 0)}, "no weight"),
    ],
)
def test_bad_input_is_named(make, table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(**options).fit(table, y)


def test_limits_are_named(make):
    with pytest.raises(ValueError, match="joint target values: 16,384, and the limit is 10,000"):
        make().fit(X, np.random.default_rng(0).integers(2, size=(len(X), 14)))
    wide = X.assign(**{name: np.arange(len(X)).astype(str) for name in "abcd"})
    model = make(required_edges=[(name, "duplex") for name in "abcd"])
    if model.method == "per_user":
        with pytest.raises(ValueError, match="table cells"):
            model.fit(wide, y)
    else:
        with pytest.raises(ValueError, match="BIF table"):
            model.fit(wide, y).to_bif(0)


def test_declared_categories_and_bins(make):
    table = pd.DataFrame({"user": 0, "n": [1, 2, 5, 6] * 30, "kind": ["a", "b", "c"] * 40})
    model = make(bin_edges={"n": [1, 5]}, categories={"kind": ["b", "a", "z"]}).fit(
        table, table.n.isin([2, 5])
    )
    assert model.predict(table[:4].assign(n=[1, 1.01, 5, 5.01])).tolist() == [
        False,
        True,
        True,
        False,
    ]
    assert "{ b, a, z }" in model.to_bif(0)


def test_targets_keep_their_types(make):
    targets = pd.DataFrame(
        {"flag": y.duplex == "duplex", "size": y.modelName.str[2].astype(int), "mode": y.colorMode}
    )
    model = make().fit(X, targets)
    for labels in (model.predict(X), model.predict_joint(X), model.joint_classes_):
        assert [type(label) for label in labels[0]] == [bool, int, str]
    assert model.score(X, targets) == (model.predict(X) == targets).all(axis=1).mean()
    with pytest.raises(ValueError, match="in this order"):
        model.score(X, targets[["size", "flag", "mode"]])


def test_hundreds_of_columns_and_degenerate_ones(make):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    table = pd.DataFrame((rng.random((200, 300)) < 0.1) ^ labels[:, None].astype(bool)).add_prefix(
        "c"
    )
    table = pd.concat(
        [
            table,
            pd.DataFrame(
                {
                    "user": np.arange(200) == 0,
                    "same": "x",
                    "empty": None,
                    "unique": np.arange(200).astype(str),
                }
            ),
        ],
        axis=1,
    )
    model = make().fit(table, labels)
    assert model.score(table, labels) > 0.95
    np.testing.assert_allclose(model.predict_proba(table).sum(axis=1), 1)


@given(seeds)
def test_constraints_hold_and_marginals_match_the_joint(make, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation([*X.columns[1:], *y]).tolist()
    pairs = [
        (names[a], names[b]) for a, b in rng.permutation(np.argwhere(np.triu(np.ones((5, 5)), 1)))
    ]
    model = make(required_edges=pairs[:2], forbidden_edges=pairs[2:5]).fit(X[:130], y[:130])
    edges = set(model.network(seed % 4))
    assert set(pairs[:2]) <= edges
    assert not set(pairs[2:5]) & edges
    assert is_acyclic([[(a, b) in edges for a in names] for b in names])
    joint = model.predict_joint_proba(X)
    for k, (classes, marginal) in enumerate(
        zip(model.classes_, model.predict_proba(X), strict=True)
    ):
        np.testing.assert_allclose(marginal, joint @ (model.joint_classes_[:, [k]] == classes))
    assert neg_joint_log_loss(model, X[:130], y[:130]) > -2.6


def test_ids_pass_through_a_tuned_pipeline(make):
    scale = make_column_transformer(
        (StandardScaler(), ["n"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale, make()).set_output(transform="pandas")
    table = X.assign(n=np.arange(len(X))).sample(frac=1, random_state=0)
    search = GridSearchCV(
        pipeline,
        {"collaborativebnclassifier__collaborate": [True, False]},
        scoring=neg_joint_log_loss,
        cv=2,
    )
    assert search.fit(table, y.loc[table.index]).best_score_ > -2.6


def test_the_last_third_by_partial_fit_is_about_as_good(make):
    table, targets = printer_frames([40] * 50)
    turn = table.groupby("user").cumcount()
    early, late, test = (turn < 22) & (table.user < 46), (turn < 30), turn >= 30
    model = make().fit(table[early], targets[early])
    for _, rows in table[late & ~early].groupby("user"):
        model.partial_fit(rows, targets.loc[rows.index])
    assert model._fitted.age.since > 0  # the last users came without a full fit
    whole = make().fit(table[late], targets[late])
    found, expected = (neg_joint_log_loss(m, table[test], targets[test]) for m in (model, whole))
    assert found == pytest.approx(expected, rel=0.03)


def test_partial_fit_learns_new_users_categories_and_classes(make):
    model = make().fit(X, y.duplex)
    others = model.predict_proba(X[X.user != 0])
    model.partial_fit(X[:30].assign(user=-5), ["simplex"] * 30)
    assert model.predict(X[:30].assign(user=-5)).tolist() == ["simplex"] * 30
    np.testing.assert_array_equal(model.predict_proba(X[X.user != 0]), others)
    before = model.score(X, y.duplex)
    model.partial_fit(X[:60].assign(docExt="md"), ["booklet"] * 60)
    assert model.predict(X[:5].assign(docExt="md")).tolist() == ["booklet"] * 5
    assert model.score(X, y.duplex) > before - 0.05


def test_a_stream_may_start_with_one_row_of_gaps(make):
    model = make().partial_fit(
        X[:1].assign(docExt=None), y[:1], classes=[y[name].unique() for name in y]
    )
    for k in range(1, 200):
        model.partial_fit(X[k : k + 1], y[k : k + 1])
    expected = neg_joint_log_loss(make().fit(X[:200], y[:200]), X[:200], y[:200])
    assert neg_joint_log_loss(model, X[:200], y[:200]) > expected - 0.2


def test_cut_columns_words_for_ids_and_clashing_names(make):
    table = X.assign(y=pd.cut(np.arange(len(X)) % 9, 3))
    labels = table.y.cat.codes.to_numpy()
    model = make().fit(table, labels)
    assert model.score(table, labels) == 1
    assert {"y", "y_"} in map(set, model.network(0))
    guest, stranger = (model.predict_proba(table.assign(user=user)) for user in ("guest", 999))
    np.testing.assert_array_equal(guest, stranger)
    with pytest.raises(ValueError, match="two targets of one name"):
        make().fit(X, y[["duplex", "duplex"]])


def test_a_column_that_was_empty_is_learned_when_it_fills(make):
    labels = np.random.default_rng(0).integers(2, size=len(X))
    model, later = make().fit(X.assign(e=np.nan), labels), X[:120].assign(e=-1.0 - labels[:120])
    assert model.partial_fit(later, labels[:120]).score(later, labels[:120]) > 0.95


def test_an_unseen_category_does_not_get_what_gaps_showed(make):
    rng = np.random.default_rng(0)
    labels = rng.random(3000) < 0.5
    colour = np.where(labels & (rng.random(3000) < 0.3), None, rng.choice(["a", "b"], 3000))
    table = pd.DataFrame({"user": 1, "colour": colour})
    found = make().fit(table, labels).predict_proba(table[:1].assign(colour="new"))
    assert found[0, 1] == pytest.approx(0.5, abs=0.15)


def test_booleans_may_come_back_as_text_but_ids_not_without_their_zeros(make):
    table = X.assign(user=X.user.map("{:03}".format), flag=y.duplex == "duplex")
    model = make().fit(table, y)
    np.testing.assert_array_equal(model.predict(table.astype({"flag": str})), model.predict(table))
    for call in (model.predict, partial(model.partial_fit, y=y)):
        with pytest.raises(ValueError, match=r"'user' has the number 0.*'000'"):
            call(table.assign(user=X.user))


def test_renamed_targets_are_refused(make):
    with pytest.raises(ValueError, match="must have the targets"):
        make().fit(X, y).partial_fit(X, y.iloc[:, ::-1].rename(columns=str.upper))


def test_bif_keeps_names_apart_and_leaves_out_a_constant(make, tmp_path):
    city = np.array(["東京", "Zürich", "<5"])[np.arange(len(X)) % 3]
    model = make().fit(X[["user"]].assign(city=city, constant=1), y.duplex)
    (tmp_path / "user.bif").write_text(model.to_bif(0))
    network = pyagrum.loadBN(str(tmp_path / "user.bif"))
    assert network.names() == {"city", "duplex"}
    assert network.variable("city").labels() == ("lt5", "Zurich", "u6771u4eac")


def test_bif_tells_close_edges_apart(make):
    table = X[["user"]].assign(x=1e6 + np.linspace(0, 1, len(X)))
    assert "upto_1000000p" in make(n_bins=4).fit(table, y.duplex).to_bif(0)
