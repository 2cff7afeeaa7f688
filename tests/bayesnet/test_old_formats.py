"""Models that earlier releases saved, beyond what test_saving.py covers."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import assert_onnx_agrees

SAVED = Path(__file__).parents[1] / "saved"


def test_habits_in_a_numeric_column_open_export_and_go_on_learning():
    model, X, y, expected = pickle.loads(gzip.decompress((SAVED / "habits-1.pkl.gz").read_bytes()))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    own = X[:, 0] == 0
    newcomer = X[own] + [50, 0]
    assert model.partial_fit(newcomer, y[own]).score(newcomer, y[own]) > 0.9
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    assert_onnx_agrees(model, np.vstack([X, newcomer]))
    assert model.forget([0]).users_.tolist() == [*range(1, 8), 50]


@pytest.mark.parametrize(
    "name", ["history", "long", "catalogue", "alternatives", "timed alternatives"]
)
def test_history_and_alternatives_of_format_2_keep_their_answers_and_go_on_learning(name):
    saved = pickle.loads(
        gzip.decompress(Path(__file__).with_name("features-2.pkl.gz").read_bytes())
    )
    model, columns, y, expected = pickle.loads(saved[name])
    X = pd.DataFrame(columns)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(again.predict_proba(X), expected, atol=1e-9)
    assert_onnx_agrees(model, X)
    accuracy = model.score(X, y)
    assert model.partial_fit(X[:2].assign(user=77), y[:2]).score(X, y) > accuracy - 0.25
    assert 0 not in again.forget([0]).users_
    np.testing.assert_allclose(again.predict_proba(X).sum(axis=1), 1)
