"""Models that release 0.2.0 saved, in states that its plainest ones do not have."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

from support import assert_onnx_agrees

SAVED = gzip.decompress(Path(__file__).with_name("format-2.pkl.gz").read_bytes())


@pytest.mark.parametrize("name", ["codes", "window", "sorted", "published"])
def test_it_keeps_its_answers_and_goes_on_learning(name):
    rows, models = pickle.loads(SAVED)
    model, expected = models[name]
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-9)
    assert_onnx_agrees(pickle.loads(pickle.dumps(model)), rows)
    rng = np.random.default_rng(0)
    for _ in range(20):
        batch = rows[rng.integers(len(rows), size=50)]
        batch[:, 2] = rng.normal(9, 1, 50)
        model.partial_fit(batch, [7] * 50)
    assert (model.predict(batch) == 7).mean() > 0.9
    assert (model.predict(rows) != 7).mean() > 0.7
    assert model.evidence_weights_["latest_labels"] == 0  # labels are now taken to come late
