"""Models that release 0.1.0 saved, beyond what test_saving.py covers."""

import gzip
import pickle
from pathlib import Path

import numpy as np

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
