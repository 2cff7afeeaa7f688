from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from sklearn_bcs import (
    CollaborativeBNClassifier,
    LatentClassLiNGAM,
    LiNGAM,
    SONGClassifier,
    plotting,
)
from sklearn_bcs._drawing import ACCENT
from sklearn_bcs.datasets import make_latent_class_paper, make_lingam
from support import numeric_frame, printer_frames, seeds


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(ax):
    ax.figure.canvas.draw()
    return {text.get_text(): text for text in ax.texts}


@settings(max_examples=5)
@given(seeds)
def test_causes_are_above_effects_and_names_stay_apart_and_literal(seed):
    names = [rf"$\bad{{ {k} a long name$" for k in range(7)]
    model = LiNGAM().fit(pd.DataFrame(make_lingam(300, 7, random_state=seed)[0], columns=names))
    drawn = texts(plotting.CausalGraphDisplay.from_estimator(model).ax_)
    for cause, effect, *_ in model.edges_:
        assert drawn[cause].get_position()[1] > drawn[effect].get_position()[1]
    for a, b in combinations(names, 2):
        assert not drawn[a].get_window_extent().overlaps(drawn[b].get_window_extent())
    matrix = plotting.AdjacencyMatrixDisplay.from_estimator(model)
    assert len(matrix.ax_.texts) == len(model.edges_)
    assert not np.triu(matrix.matrix).any()
    matrix.figure_.canvas.draw()


@pytest.mark.parametrize(("experiment", "differ"), [("example1", False), ("example2", True)])
def test_edges_that_differ_between_classes_are_marked(experiment, differ):
    model = LatentClassLiNGAM(2, random_state=0).fit(
        make_latent_class_paper(experiment, random_state=1).data
    )
    for ax in plotting.ClassGraphsDisplay.from_estimator(model).ax_:
        assert any(text.get_color() == ACCENT for text in ax.texts) == differ


def test_a_users_network_and_lenders():
    model = CollaborativeBNClassifier(user_column="user", method="per_user").fit(
        *printer_frames([40] * 9 + [2])
    )
    ax = plotting.NetworkDisplay.from_estimator(model, 0).ax_
    assert len(ax.patches) == len(model.network(0))
    assert set(model.target_names_) <= set(texts(ax))
    bars = plotting.SimilarUsersDisplay.from_estimator(model, 9).ax_.patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], model.similar_users(9)["weight"])


def test_a_stream_leaves_the_estimator_unfitted():
    model = SONGClassifier(random_state=0)
    display = plotting.StreamDisplay.from_estimator(model, *numeric_frame(), batch_size=100)
    assert display.n_seen.tolist() == [100, 200]
    assert display.accuracy.min() > 0.9
    assert not hasattr(model, "classes_")
