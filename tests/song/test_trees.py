"""The trees against a plain rendering of the paper, and their invariants."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song._experts import points_of
from sklearn_bcs.song.tree._forest import merged, within_budget
from sklearn_bcs.song.tree._nodes import Forest
from sklearn_bcs.song.tree._votes import HANDICAP, REACH, find_ends, vote
from support import seeds


@dataclass
class Node:
    rows: list
    label: int
    children: list = field(default_factory=list)

    def distance(self, x):
        return ((np.mean(self.rows, axis=0) - x) ** 2).sum()


def plain_tree(X, y):
    root = Node([X[0]], y[0])
    for x, label in zip(X[1:], y[1:], strict=True):
        path = [root]
        while (
            winner := min([*path[-1].children, path[-1]], key=lambda n: n.distance(x))
        ) is not path[-1]:
            path.append(winner)
        if not winner.children:
            winner.children.append(Node(list(winner.rows), winner.label))
        winner.children.append(Node([x], label))
        if all(not child.children and child.label == label for child in winner.children):
            winner.children = []
        for node in path:
            node.rows.append(x)
    return root


def plain_merge(node, threshold):
    for child in node.children:
        plain_merge(child, threshold)
    if node.children and not any(child.children for child in node.children):
        label, count = Counter(c.label for c in node.children for _ in c.rows).most_common(1)[0]
        if count >= threshold * len(node.rows):
            node.label = label
            node.children = []


def assert_same_tree(experts, forest, root):
    nodes = [root]
    for node in nodes:
        nodes += node.children
    assert forest.nodes["count"].tolist() == [len(node.rows) for node in nodes]
    assert forest.nodes["label"].tolist() == [-1 if n.children else n.label for n in nodes]
    features = experts.metric.to_features(forest.points)
    means = experts.metric.features.to_values(features, experts.bins, {})
    np.testing.assert_allclose(means, [np.mean(n.rows, axis=0) for n in nodes], atol=1e-4)


@given(seeds, st.integers(1, 10), st.sampled_from([0.55, 0.7, 0.9]))
def test_growth_pruning_and_descent_are_the_papers(seed, n_columns, threshold):
    rng = np.random.default_rng(seed)
    X, queries = np.split(rng.normal(size=(100, n_columns)), [80])
    y = rng.integers(3, size=80)
    model = SONGClassifier(1, metric="euclidean", max_children=None)
    for k in range(80):
        model.partial_fit(X[k : k + 1], y[k : k + 1], classes=[0, 1, 2])
    experts = model._fitted.experts
    root = plain_tree(X, y)
    assert_same_tree(experts, experts.forest.packed(), root)
    for query, shares in zip(queries, model.predict_proba(queries), strict=True):
        node = root
        while node.children:
            node = min(node.children, key=lambda n: n.distance(query))
        np.testing.assert_allclose(shares, np.arange(3) == node.label, atol=1e-12)
    plain_merge(root, threshold)
    assert_same_tree(experts, merged(experts.forest, threshold, 3), root)


def test_the_papers_trees_take_every_row_however_noisy():
    rng = np.random.default_rng(0)
    model = SONGClassifier(2, metric="euclidean", max_children=None)
    model.fit(rng.normal(size=(60_000, 2)), rng.integers(9, size=60_000))
    forest = model._fitted.experts.forest
    assert forest.nodes["count"][forest.roots].tolist() == [60_000] * 2
    assert model.n_nodes_.min() > 2**15


def children(nodes, slot):
    return nodes["first"][slot] + np.arange(nodes["n_children"][slot])


def assert_nodes_sum_their_children(forest, most_children):
    nodes = forest.nodes
    assert len(nodes) == forest.sizes.sum()
    for slot in np.flatnonzero(nodes["n_children"]):
        below = children(nodes, slot)
        assert 2 <= len(below) <= most_children
        assert nodes["count"][slot] == nodes["count"][below].sum()
        mean = np.average(forest.points[below], axis=0, weights=nodes["weight"][below])
        np.testing.assert_allclose(forest.points[slot], mean, atol=1e-3)


@st.composite
def labelled_grids(draw):
    """Rows with many ties, three classes, and weights."""
    n_rows = draw(st.integers(1, 150))
    shape = n_rows, draw(st.integers(1, 10))
    X = draw(arrays(float, shape, elements=st.integers(-4, 4), fill=st.nothing()))
    y = draw(arrays(int, n_rows, elements=st.integers(0, 2), fill=st.nothing()))
    return X, y, draw(arrays(float, n_rows, elements=st.sampled_from([0.5, 1, 3])))


@given(labelled_grids(), st.sampled_from([2, 8]), st.sampled_from([1, 7, 200]), st.integers(3, 40))
def test_a_node_is_the_mean_of_its_rows(data, max_children, batch, budget):
    X, y, weights = data
    model = SONGClassifier(2, metric="euclidean", max_children=max_children, random_state=0)
    for start in range(0, len(X), batch):
        own = slice(start, start + batch)
        model.partial_fit(X[own], y[own], sample_weight=weights[own])
    experts = model._fitted.experts
    forest = experts.forest.packed()
    mean = np.average(points_of(X, experts.bins, experts.metric), axis=0, weights=weights)
    np.testing.assert_allclose(forest.points[forest.roots], [mean, mean], atol=1e-3)
    assert_nodes_sum_their_children(forest, max(max_children, 3))  # equal rows: one a class
    thinned = within_budget(forest, budget, experts.classes.counts).packed()
    assert 1 <= thinned.sizes.min() <= thinned.sizes.max() <= budget
    assert_nodes_sum_their_children(thinned, max(max_children, 3))


@given(seeds, st.integers(1, 20), st.sampled_from([2, 8, 20]), st.sampled_from([2, 6, 40, 500]))
def test_a_vote_is_that_of_the_rows_under_the_node_reached(seed, d, max_children, min_split):
    rng = np.random.default_rng(seed)
    X, queries = np.split(rng.normal(size=(209, d)), [200])
    X[:40] = X[40:80]
    model = SONGClassifier(3, max_children=max_children, min_samples_split=min_split)
    experts = model.set_params(random_state=0).fit(X, np.arange(200) % 3)._fitted.experts
    forest = experts.forest
    nodes = forest.nodes
    points = points_of(queries, experts.bins, experts.metric)

    def classes(slot):
        own = nodes["weight"][slot] * (np.arange(3) == nodes["label"][slot])
        return own + sum(map(classes, children(nodes, slot)))

    votes = np.zeros((9, 3))
    for root, stretch in zip(forest.roots, forest.stretch, strict=True):
        for tally, query in zip(votes, points * stretch.astype(float), strict=True):
            slot = root
            while nodes["label"][slot] == -1 and nodes["count"][slot] >= min_split:
                rivals = children(nodes, slot)
                slot = rivals[np.square(forest.points[rivals] - query).sum(axis=1).argmin()]
            tally += classes(slot) / nodes["weight"][slot] ** 0.75
    prior = np.array([0.5, 0.3, 0.2])
    found = np.zeros((9, 3))
    vote(forest[:], experts.voting[:], points, prior, found)
    doubt = 0.4 / 7
    expected = (1 - doubt) * votes / votes.sum(axis=1, keepdims=True) + doubt * prior
    np.testing.assert_allclose(np.exp(found) * prior, expected, rtol=1e-5)


@given(
    arrays(np.float32, (12, 8), elements=st.sampled_from([0, 2**-20, 1, 1 + 2**-23, 1000])),
    arrays(np.float32, (3, 8), elements=st.sampled_from([0, 2**-21, 0.5, 1, 500])),
)
def test_a_descent_tells_children_apart_that_float32_cannot(rows, queries):
    forest = Forest.allocate(np.ones((1, 8)), 12)
    forest.nodes[0] = 1, 12, 12, -1, 12, 12, 0
    forest.points[1:] = rows
    forest.usage[0] = 13, 12
    for query, end in zip(queries.astype(float), find_ends(forest, queries, 2), strict=True):
        distances = np.square(rows - query).sum(axis=1)
        handicap = 12 * HANDICAP * (distances.min() + REACH * query @ query)
        assert distances[end - 1] <= distances.min() + handicap


def depth(model):
    """The most levels of any tree."""
    forest = model._fitted.experts.forest
    level = forest.roots
    n_levels = 0
    while len(level):
        level = np.concatenate([children(forest.nodes, slot) for slot in level])
        n_levels += 1
    return n_levels


@pytest.mark.parametrize("batch", [1, 9])
def test_a_monotone_stream_keeps_the_trees_shallow(batch):
    model = SONGClassifier(2, metric="euclidean")
    labels = np.random.default_rng(0).integers(3, size=1500)
    for start in range(0, 1500, batch):
        model.partial_fit(
            np.arange(1500)[start : start + batch, None], labels[start : start + batch]
        )
    assert depth(model) <= 45
    assert_nodes_sum_their_children(model._fitted.experts.forest.packed(), 8)


def test_many_noisy_features_do_not_make_a_chain():
    rng = np.random.default_rng(0)
    model = SONGClassifier(2, metric="euclidean", random_state=0)
    assert depth(model.fit(rng.normal(size=(3000, 300)), rng.integers(4, size=3000))) < 25
