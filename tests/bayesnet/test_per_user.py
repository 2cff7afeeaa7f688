"""The paper's method against pgmpy and pyAgrum."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyagrum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader
from pgmpy.structure_score import BDeu
from scipy.special import softmax

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs.bayesnet.per_user import _structure
from sklearn_bcs.bayesnet.per_user._structure import bdeu
from support import is_acyclic, printer_frames, seeds


def one_user(seed, n=150):
    X, y = printer_frames([n], seed)
    X = X.drop(columns="user").assign(docPages="p" + X.docPages.str.replace("-", "_"))
    return X, y, pd.concat([X, y], axis=1).astype("category")


@given(seeds, st.floats(0.1, 50))
def test_bdeu_equals_pgmpys(seed, prior):
    table = one_user(seed)[2]
    counts = table.groupby(["docExt", "duplex", "modelName"], observed=False).size().to_numpy(float)
    expected = BDeu(table, equivalent_sample_size=prior).local_score(
        "modelName", ("docExt", "duplex")
    )
    assert bdeu(counts.copy(), table.modelName.nunique(), prior) == pytest.approx(expected)


@settings(max_examples=8)
@given(seeds)
def test_no_single_move_improves_pgmpys_score(seed):
    X, y, table = one_user(seed)
    names, score = list(table), BDeu(table, equivalent_sample_size=5)
    edges = set(CollaborativeBNClassifier(method="per_user", random_state=seed).fit(X, y).network())

    def total(edges):
        if not is_acyclic([[(a, b) in edges for a in names] for b in names]):
            return -np.inf
        return sum(score.local_score(b, tuple(a for a in names if (a, b) in edges)) for b in names)

    best = total(edges)
    assert np.isfinite(best)
    for a, b in ((a, b) for a in names for b in names if a != b):
        assert total(edges ^ {(a, b)}) < best + 1e-6
        assert total(edges - {(a, b)} | {(b, a)}) < best + 1e-6


@pytest.mark.parametrize("method", ["per_user", "hierarchical"])
@pytest.mark.parametrize("seed", range(2))
def test_bif_readers_infer_the_same_probabilities(method, seed, tmp_path):
    X, y, _ = one_user(seed, 400)
    model = CollaborativeBNClassifier(method=method, random_state=0).fit(X, y)
    (tmp_path / "n.bif").write_text(model.to_bif())
    network = BIFReader(string=model.to_bif()).get_model()
    engine = pyagrum.LazyPropagation(pyagrum.loadBN(str(tmp_path / "n.bif")))
    assert set(network.edges) == set(model.network())
    for k in range(4):
        row, evidence = X[k : k + 1], X.iloc[k].to_dict()
        joint = VariableElimination(network).query(list(y), evidence, show_progress=False)
        expected = [
            joint.get_value(**dict(zip(y, labels, strict=True))) for labels in model.joint_classes_
        ]
        np.testing.assert_allclose(model.predict_joint_proba(row)[0], expected, atol=1e-6)
        engine.setEvidence(evidence)
        np.testing.assert_allclose(
            model.predict_proba(row)[1][0], engine.posterior("duplex").toarray(), atol=1e-5
        )


def test_tables_are_the_bdeu_posterior_means():
    X, y, table = one_user(0)
    network = BIFReader(
        string=CollaborativeBNClassifier(method="per_user").fit(X, y).to_bif()
    ).get_model()
    for cpd in network.get_cpds():
        counts = (
            table.groupby(cpd.variables, observed=False).size().to_numpy().reshape(cpd.cardinality)
            + 5 / cpd.values.size
        )
        np.testing.assert_allclose(cpd.values, counts / counts.sum(axis=0))


def test_awkward_names_survive_both_readers(tmp_path):
    values = [
        "a b",
        "a_b",
        "}; //",
        "é",
        "1",
        "-1",
        "1.5",
        "007",
        "table",
        "default",
        "variable x {",
        "2-5",
    ]
    X = pd.DataFrame(
        {"my variable": values * 5, "2": np.arange(60) / 7 - 3, "type": [True, False] * 30}
    )
    text = (
        CollaborativeBNClassifier(method="per_user")
        .fit(X, pd.Series(values * 5, name="y | z"))
        .to_bif()
    )
    (tmp_path / "n.bif").write_text(text)
    network = pyagrum.loadBN(str(tmp_path / "n.bif"))
    assert sorted(network.variable(name).domainSize() for name in network.names()) == [2, 4, 12, 12]
    assert sorted(BIFReader(string=text).get_model().get_cardinality().values()) == [2, 4, 12, 12]


@given(seeds, st.booleans())
def test_collaboration_is_the_papers_posterior(seed, weighted):
    X, y = printer_frames([60, 30, 20, 5, 1], seed)
    prior = np.array([3, 0, 1, 0.5, 1]) if weighted else np.ones(5)
    options = {
        "user_column": "user",
        "method": "per_user",
        "user_prior": dict(enumerate(prior)),
        "random_state": 0,
    }
    alone = CollaborativeBNClassifier(collaborate=False, **options).fit(X, y)
    model = CollaborativeBNClassifier(**options).fit(X, y)
    p = np.array([alone.predict_joint_proba(X.assign(user=u)) for u in range(5)])
    chosen = (y.to_numpy()[:, None] == model.joint_classes_).all(axis=2).argmax(axis=1)
    for user in range(6):  # the last is unknown, and has no rows
        rows = np.flatnonzero(X.user == user)
        with np.errstate(divide="ignore"):
            weights = softmax(np.log(prior) + np.log(p[:, rows, chosen[rows]]).sum(axis=1))
        np.testing.assert_allclose(
            model.predict_joint_proba(X.assign(user=user)), np.tensordot(weights, p, 1), atol=1e-6
        )
        for lender, weight in model.similar_users(user) if len(rows) else ():
            assert weight == pytest.approx(weights[lender], abs=1e-6)


def test_a_gap_falls_back_on_the_table_without_that_parent():
    X, y, _ = one_user(1, 300)

    def fit(columns):
        edges = [(column, "duplex") for column in columns]
        return CollaborativeBNClassifier(method="per_user", required_edges=edges).fit(
            X[columns], y.duplex
        )

    both, one = fit(["docExt", "docPages"]), fit(["docExt"])
    np.testing.assert_allclose(
        both.predict_proba(X.assign(docPages=None)), one.predict_proba(X[["docExt"]]), atol=1e-6
    )


def test_tied_scores_give_one_network_under_any_hash_seed():
    script = (
        "from sklearn_bcs import CollaborativeBNClassifier as C;"
        "X = [[v, v, v] for v in 'abc' * 9];"
        "print([C(method=m, random_state=0).fit(X, list('xyz' * 9)).to_bif()"
        " for m in ('per_user', 'hierarchical')])"
    )
    runs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": s}
        )
        for s in "12"
    }
    assert len(runs) == 1


def test_restarts_find_a_better_network(monkeypatch):
    rng = np.random.default_rng(0)
    columns = list(rng.random((3, 1000)) < 0.5)
    for _ in range(11):  # each column is a noisy AND of two earlier ones
        a, b = rng.choice(len(columns), 2, replace=False)
        columns.append((columns[a] & ~columns[b]) ^ (rng.random(1000) < 0.1))
    table = pd.DataFrame(np.transpose(columns)).add_prefix("c")
    score = BDeu(table.astype("category"), equivalent_sample_size=5)

    def total_score():
        model = CollaborativeBNClassifier(method="per_user", random_state=0)
        edges = model.fit(table.iloc[:, 1:], table.c0).network()
        return sum(score.local_score(b, tuple(a for a, c in edges if c == b)) for b in table)

    with_restarts = total_score()
    monkeypatch.setattr(_structure, "_MOST_RESTARTS", 0)
    assert with_restarts > total_score() + 5
