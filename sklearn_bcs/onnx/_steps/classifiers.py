"""The stock classifiers that most often stand beside this package's in an ensemble.

skl2onnx computes them in float32, which breaks a forest's tied votes at random. Each converter
returns the outputs by their public names.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.tree import DecisionTreeClassifier

from ..._core import Array
from .._graph import DOUBLE, FLOAT, GraphBuilder, Tensor
from .._labels import portable
from . import maths


def label_at(g: GraphBuilder, classes: Array, index: str) -> Tensor:
    """The classes at these positions."""
    labels = portable(np.asarray(classes))
    return Tensor(g.Gather(labels, index), labels.dtype, None)


def best_label(g: GraphBuilder, classes: Array, scores: str) -> Tensor:
    """The class with the highest score; the first of those that tie."""
    return label_at(g, classes, g.ArgMax(scores, axis=1, keepdims=0))


def with_complement(g: GraphBuilder, positive: str) -> str:
    """The probabilities of two classes, from the second's."""
    return g.Concat(g.Sub(1.0, positive), positive, axis=1)


def linear_scores(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> Tensor:
    """A linear classifier's `decision_function`, with one column if it has two classes."""
    weights = model.coef_.toarray() if sparse.issparse(model.coef_) else np.atleast_2d(model.coef_)
    product = g.MatMul(g.matrix(inputs), weights.T.astype(DOUBLE))
    return Tensor(g.Add(product, np.asarray(model.intercept_, DOUBLE)), DOUBLE, len(weights))


def _logistic(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    scores = linear_scores(g, model, inputs)
    if scores.width == 1:
        probabilities = with_complement(g, maths.expit(g, scores.name))
        label = best_label(g, model.classes_, g.Mul(scores.name, [-1.0, 1.0]))
    else:
        probabilities = g.Softmax(scores.name, axis=1)
        label = best_label(g, model.classes_, scores.name)
    return {"label": label, "probabilities": Tensor(probabilities, DOUBLE, len(model.classes_))}


def _tree_attributes(number: int, tree: Any) -> dict[str, Array]:
    """One tree, as the attributes of a TreeEnsembleRegressor with a target for each class."""
    is_leaf = tree.children_left < 0
    # scikit-learn compares float32 values with a float64 threshold, so that is rounded down.
    rounded = tree.threshold.astype(FLOAT)
    thresholds = np.where(rounded > tree.threshold, np.nextafter(rounded, -np.inf), rounded)
    shares = tree.value[:, 0]
    leaves, classes = np.nonzero(is_leaf[:, None] & (shares > 0))
    return {
        "nodes_treeids": np.full(tree.node_count, number),
        "nodes_nodeids": np.arange(tree.node_count),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": np.maximum(tree.feature, 0),
        "nodes_values": thresholds,
        "nodes_truenodeids": np.maximum(tree.children_left, 0),
        "nodes_falsenodeids": np.maximum(tree.children_right, 0),
        "nodes_missing_value_tracks_true": np.where(is_leaf, 0, tree.missing_go_to_left),
        "target_treeids": np.full(len(leaves), number),
        "target_nodeids": leaves,
        "target_ids": classes,
        "target_weights": shares[leaves, classes],
    }


def _forest(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    if model.n_outputs_ > 1:
        raise ValueError("It has several targets. Fit a model for each.")
    members = getattr(model, "estimators_", [model])
    trees = [_tree_attributes(number, member.tree_) for number, member in enumerate(members)]
    attributes = {key: np.concatenate([tree[key] for tree in trees]).tolist() for key in trees[0]}
    n_classes = len(model.classes_)
    # The votes of pure leaves are whole numbers, whose float32 sum is exact.
    votes = g.TreeEnsembleRegressor(
        g.matrix(inputs, FLOAT), domain="ai.onnx.ml", n_targets=n_classes, **attributes
    )
    probabilities = g.Div(g.cast(votes, DOUBLE), float(len(trees)))
    return {
        "label": best_label(g, model.classes_, probabilities),
        "probabilities": Tensor(probabilities, DOUBLE, n_classes),
    }


CLASSIFIERS: dict[type, Callable[[GraphBuilder, Any, list[Tensor]], dict[str, Tensor]]] = {
    DecisionTreeClassifier: _forest,
    ExtraTreesClassifier: _forest,
    LogisticRegression: _logistic,
    LogisticRegressionCV: _logistic,
    RandomForestClassifier: _forest,
}
