"""The trees against a plain rendering of the paper, and their invariants."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import softmax

from sklearn_bcs import SONGClassifier
from sklearn_bcs.song._forest import merged, packed
from sklearn_bcs.song._metric import neighbour_gradient
from sklearn_bcs.song._tree import CHILDREN, COUNT, FIRST, LABEL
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
            node.label, node.children = label, []


def assert_same_tree(model, forest, root):
    nodes = [root]
    for node in nodes:
        nodes += node.children
    assert forest.nodes[0, :, COUNT].tolist() == [len(node.rows) for node in nodes]
    assert forest.nodes[0, :, LABEL].tolist() == [
        -1 if node.children else node.label for node in nodes
    ]
    np.testing.assert_allclose(
        model._metric.restore(forest.points[0]), [np.mean(n.rows, axis=0) for n in nodes], atol=1e-4
    )


@given(seeds, st.integers(1, 10), st.sampled_from([0.55, 0.7, 0.9]))
def test_growth_pruning_and_descent_are_the_papers(seed, d, threshold):
    rng = np.random.default_rng(seed)
    X, y, queries = rng.normal(size=(80, d)), rng.integers(3, size=80), rng.normal(size=(20, d))
    model, root = SONGClassifier(1, metric="euclidean", max_children=None), plain_tree(X, y)
    for k in range(80):
        model.partial_fit(X[k : k + 1], y[k : k + 1], classes=[0, 1, 2])
    assert_same_tree(model, packed(model._forest), root)
    for query, label in zip(queries, model.predict(queries), strict=True):
        node = root
        while node.children:
            node = min(node.children, key=lambda n: n.distance(query))
        assert node.label == label
    plain_merge(root, threshold)
    assert_same_tree(model, merged(model._forest, threshold, 3), root)


@given(
    seeds,
    st.sampled_from(["learned", "euclidean"]),
    st.sampled_from([2, 8]),
    st.sampled_from([0, 3]),
)
def test_a_node_is_the_mean_of_its_rows(seed, metric, max_children, decimals):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(300, 3)).round(decimals), rng.integers(3, size=300)
    model = SONGClassifier(2, metric=metric, max_children=max_children, random_state=seed)
    for rows in np.split(np.arange(300), np.unique(rng.integers(1, 300, 5))):
        model.partial_fit(X[rows], y[rows])
    forest = packed(model._forest)
    for points, nodes, stretch in zip(forest.points, forest.nodes, forest.stretch, strict=True):
        np.testing.assert_allclose(
            points[0], (model._metric.embed(X) * stretch).mean(axis=0), atol=1e-4
        )
        for node in np.flatnonzero(nodes[:, CHILDREN]):
            children = slice(nodes[node, FIRST], nodes[node, FIRST] + nodes[node, CHILDREN])
            assert nodes[node, COUNT] == nodes[children, COUNT].sum()
            assert nodes[node, CHILDREN] <= max(max_children, 3)  # equal rows: one a class
            np.testing.assert_allclose(
                points[node], np.average(points[children], 0, nodes[children, COUNT]), atol=1e-4
            )


@given(seeds, st.integers(1, 20), st.sampled_from([2, 8, 20]), st.sampled_from([2, 6, 40, 500]))
def test_a_vote_is_that_of_the_rows_under_the_node_reached(seed, d, max_children, min_split):
    rng = np.random.default_rng(seed)
    X, y, queries = rng.normal(size=(200, d)), rng.integers(3, size=200), rng.normal(size=(9, d))
    X[:40] = X[40:80]
    model = SONGClassifier(
        3, max_children=max_children, min_samples_split=min_split, random_state=0
    ).fit(X, y)
    forest, expected = packed(model._forest), np.zeros((9, 3))

    def children(nodes, node):
        return nodes[node, FIRST] + np.arange(nodes[node, CHILDREN])

    def classes(nodes, node):
        own = nodes[node, COUNT] * (np.arange(3) == nodes[node, LABEL])
        return own + sum(classes(nodes, child) for child in children(nodes, node))

    for points, nodes, stretch in zip(forest.points, forest.nodes, forest.stretch, strict=True):
        for votes, query in zip(expected, model._metric.embed(queries), strict=True):
            node = 0
            while nodes[node, LABEL] == -1 and nodes[node, COUNT] >= min_split:
                rivals = children(nodes, node)
                node = rivals[
                    ((points[rivals] - query * stretch.astype(float)) ** 2).sum(1).argmin()
                ]
            votes += classes(nodes, node) / nodes[node, COUNT] ** 0.75
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        model.predict_proba(queries), expected + (1 / 3 - expected) * 0.4 / 7
    )


@given(seeds, st.integers(1, 20))
def test_the_embedding_is_its_formula(seed, d):
    X = np.random.default_rng(seed).standard_cauchy((60, d))
    metric = SONGClassifier(1, random_state=0).fit(X, X[:, 0] > 0)._metric
    expected = np.arcsinh((X - metric.centre) / metric.width) @ metric.mixing
    np.testing.assert_allclose(metric.embed(X)[:, :d], expected, rtol=1e-6, atol=1e-9)


@given(seeds)
def test_neighbour_gradient(seed):
    rng = np.random.default_rng(seed)
    points, labels = rng.normal(size=(12, 3)), rng.integers(2, size=12, dtype=np.int32)

    def objective(flat):
        z = flat.reshape(12, 3)
        odds = softmax(-((z[:5, None] - z) ** 2).sum(axis=2) - 1e9 * np.eye(5, 12), axis=1)
        return np.log((odds * (labels[:5, None] == labels)).sum(axis=1) + 0.02).sum()

    found = 2 * neighbour_gradient(points.astype("f"), labels, 5)
    np.testing.assert_allclose(found.ravel(), approx_fprime(points.ravel(), objective), atol=1e-3)
