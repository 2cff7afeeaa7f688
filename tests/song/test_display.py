"""What StreamDisplay shows."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from sklearn_bcs import SONGClassifier
from sklearn_bcs.plotting import StreamDisplay

X = np.random.default_rng(0).normal(size=(3000, 2))
y = (X[:, 0] > 0) ^ (np.arange(3000) >= 2000)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_it_marks_drift_and_draws_the_sources_that_count():
    display = StreamDisplay.from_estimator(SONGClassifier(6, random_state=0), X, y)
    (found,) = display.drifts
    assert 2000 < found <= 2400
    assert display.ax_.lines[-1].get_xdata()[0] == found
    lines = {line.get_label(): line.get_ydata() for line in display.figure_.axes[1].lines}
    assert lines.keys() == {"vote", "additive", "rarity"}
    np.testing.assert_array_equal(lines["vote"], display.evidence_weights["vote"])


def test_labels_come_as_late_as_the_estimator_is_told():
    model = SONGClassifier(6, label_delay=500, random_state=0)
    display = StreamDisplay.from_estimator(model, X, y, ax=plt.gca())
    assert display.n_seen[display.accuracy < 0.2][0] == 1500
