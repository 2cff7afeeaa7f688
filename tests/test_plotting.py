from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.patches import Polygon

from sklearn_bcs import (
    CollaborativeBNClassifier,
    LatentClassLiNGAM,
    LiNGAM,
    SONGClassifier,
    plotting,
)
from sklearn_bcs.datasets import make_latent_class_paper, make_lingam
from sklearn_bcs.plotting._display import ACCENT
from support import numeric_frame, printer_frames

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(ax):
    ax.figure.canvas.draw()
    return {text.get_text().replace("\n", ""): text for text in ax.texts}


def edge_table(rows):
    fields = [("cause", object), ("effect", object), ("weight", float), ("confidence", float)]
    return np.array(rows, fields)


def n_heads(ax):
    return sum(isinstance(artist, Polygon) for artist in ax.get_children())


def assert_names_apart(drawn, names):
    for a, b in combinations(names, 2):
        assert not drawn[a].get_window_extent().overlaps(drawn[b].get_window_extent())


@st.composite
def graphs(draw):
    name = st.text('ab $\\{"<>-_', min_size=1, max_size=12)
    names = draw(st.lists(name, min_size=2, max_size=6, unique=True))
    pairs = draw(st.lists(st.sampled_from(list(combinations(names, 2))), unique=True, max_size=7))
    weights = st.floats(-3, 3)
    confidences = st.sampled_from([0.5, 1.0])
    return names, edge_table([(*pair, draw(weights), draw(confidences)) for pair in pairs])


@settings(max_examples=10)
@given(graphs())
def test_causes_are_above_effects_and_names_stay_apart_and_literal(graph):
    names, edges = graph
    ax = plotting.CausalGraphDisplay(names, edges).plot().ax_
    drawn = texts(ax)
    for cause, effect, *_ in edges:
        assert drawn[cause].get_position()[1] > drawn[effect].get_position()[1]
    assert_names_apart(drawn, names)
    assert n_heads(ax) == (edges["confidence"] == 1).sum()
    plt.close("all")


def test_a_direction_that_the_user_gave_is_drawn_as_an_arrow():
    X = make_lingam(500, 2, noise="gaussian", random_state=0)[0]
    for tiers, n_arrows in ((None, 0), ([[0], [1]], 1)):
        model = LiNGAM(tiers=tiers).fit(X)
        assert model.edges_["confidence"] < 0.9
        ax = plotting.CausalGraphDisplay.from_estimator(model).ax_
        assert n_heads(ax) == sum(text.endswith("given") for text in texts(ax)) == n_arrows
        assert ("dir=none" in model.to_dot()) == (tiers is None)


def test_forty_long_names_fit_a_page():
    names = [f"service_{k}_latency_average_in_milliseconds" for k in range(40)]
    model = LiNGAM().fit(pd.DataFrame(make_lingam(1000, 40, random_state=0)[0], columns=names))
    display = plotting.CausalGraphDisplay.from_estimator(model)
    drawn = texts(display.ax_)
    assert max(display.figure_.get_size_inches()) < 17
    assert drawn[names[0]].get_fontsize() > 6
    assert_names_apart(drawn, names)
    _, small = plt.subplots(figsize=(5, 5))
    assert_names_apart(texts(display.plot(small).ax_), names)


def test_widths_ignore_the_units():
    X = make_lingam(1000, 4, random_state=0)[0]
    widths = []
    for table in (X, X * [1, 1e3, 1e-3, 7]):
        ax = plotting.CausalGraphDisplay.from_estimator(LiNGAM().fit(table)).ax_
        widths.append([patch.get_linewidth() for patch in ax.patches])
    np.testing.assert_allclose(*widths, rtol=0.02)


def test_a_threshold_and_a_focus_leave_edges_out():
    edges = edge_table(
        [("a", "b", 0.9, 1), ("b", "c", -0.5, 1), ("d", "b", 0.1, 1), ("a", "e", 0.5, 0.5)]
    )

    def shown(**options):
        display = plotting.CausalGraphDisplay(list("abcde"), edges, **options).plot()
        return "".join(sorted(set(texts(display.ax_)) & set("abcde")))

    assert shown(focus="b") == "abde"  # e may be a cause of a
    assert shown(focus="b", threshold=0.6) == "ab"
    with pytest.raises(ValueError, match="focus names an unknown column, 'z'"):
        shown(focus="z")


def test_a_matrix_is_in_causal_order():
    model = LiNGAM().fit(make_lingam(300, 7, random_state=0)[0])
    display = plotting.AdjacencyMatrixDisplay.from_estimator(model)
    assert len(display.ax_.texts) == len(model.edges_)
    assert not np.triu(display.matrix).any()


@pytest.mark.parametrize(("experiment", "differ"), [("example1", False), ("example2", True)])
def test_classes_share_a_layout_and_their_differences_are_marked(experiment, differ):
    X = make_latent_class_paper(experiment, random_state=1).data
    model = LatentClassLiNGAM(2, random_state=0).fit(X)
    panels = plotting.ClassGraphsDisplay.from_estimator(model).ax_
    for ax in panels:
        assert any(text.get_color() == ACCENT for text in ax.texts) == differ
    for name in ("x0", "x1"):
        assert texts(panels[0])[name].get_position() == texts(panels[1])[name].get_position()


def test_a_users_network_and_neighbours():
    model = CollaborativeBNClassifier(user_column="user", method="per_user")
    model.fit(*printer_frames([40] * 9 + [2]))
    ax = plotting.NetworkDisplay.from_estimator(model, 0).ax_
    assert n_heads(ax) == len(model.network(0))
    assert set(model.target_names_) <= set(texts(ax))
    bars = plotting.SimilarUsersDisplay.from_estimator(model, 9).ax_.patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], model.similar_users(9)["weight"])


def test_a_stream_leaves_the_estimator_unfitted():
    model = SONGClassifier(random_state=0)
    display = plotting.StreamDisplay.from_estimator(model, *numeric_frame(), batch_size=100)
    assert display.n_seen.tolist() == [100, 200]
    assert display.accuracy.min() > 0.9
    assert not hasattr(model, "classes_")


def test_an_integer_focus_is_a_label_where_the_labels_are_integers():
    X = pd.DataFrame(np.random.default_rng(0).laplace(size=(500, 3)), columns=[2, 0, 1])
    graph = plotting.CausalGraphDisplay.from_estimator(LiNGAM().fit(X), focus=2)
    classes = plotting.ClassGraphsDisplay.from_estimator(LatentClassLiNGAM(1).fit(X), focus=2)
    assert graph.focus == classes.focus == "x0"


def test_a_graph_is_drawn_on_a_subfigure():
    model = LiNGAM().fit(np.random.default_rng(0).random((200, 2)).cumsum(axis=1))
    ax = plt.figure().subfigures(1, 2)[0].subplots()
    assert {"x0", "x1"} <= {
        text.get_text()
        for text in plotting.CausalGraphDisplay.from_estimator(model, ax=ax).ax_.texts
    }


def test_root_causes_are_bars_with_the_likeliest_on_top():
    usual = np.random.default_rng(0).laplace(size=(1000, 3)).cumsum(axis=1)
    model = LiNGAM().fit(np.column_stack([usual, np.ones(1000)]))
    ax = plotting.RootCauseDisplay.from_estimator(model, [[0, 10, 10, 2]], 2, n_columns=2).ax_
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x3", "x1"]
    assert "was constant" in ax.texts[0].get_text()
    assert ax.patches[1].get_width() == pytest.approx(10 / np.sqrt(2), rel=0.1)
