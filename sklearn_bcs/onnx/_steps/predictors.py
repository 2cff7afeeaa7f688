"""The stock predictors that most often stand beside this package's in an ensemble.

skl2onnx's converters break a forest's tied votes at random, round boosted trees' thresholds, and
send some missing values the wrong way. Each converter here returns the outputs by public name.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier

from ..._core import Array
from ..._core.sklearn_private import boosted_trees
from .._graph import DOUBLE, FLOAT, GraphBuilder, Tensor
from .._labels import best_label
from . import maths
from .borrowed import borrow

_FLOAT_BITS = np.finfo(FLOAT).nmant
_MOST_PIECES = 3  # of float32, which hold a float64


def with_complement(g: GraphBuilder, positive: str) -> str:
    """The probabilities of two classes, from the second's."""
    return g.Concat(g.Sub(1.0, positive), positive, axis=1)


def _linear_scores(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> Tensor:
    """A linear classifier's `decision_function`, with one column if it has two classes."""
    weights = model.coef_.toarray() if sparse.issparse(model.coef_) else np.atleast_2d(model.coef_)
    product = g.MatMul(g.matrix(inputs), weights.T.astype(DOUBLE))
    return Tensor(g.Add(product, np.asarray(model.intercept_, DOUBLE)), DOUBLE, len(weights))


def _label_of_scores(g: GraphBuilder, model: Any, scores: Tensor) -> Tensor:
    by_class = g.Mul(scores.name, [-1.0, 1.0]) if scores.width == 1 else scores.name
    return best_label(g, model.classes_, by_class)


def _from_logits(g: GraphBuilder, model: Any, scores: Tensor) -> dict[str, Tensor]:
    if scores.width == 1:
        probabilities = with_complement(g, maths.expit(g, scores.name))
    else:
        probabilities = g.Softmax(scores.name, axis=1)
    return {
        "label": _label_of_scores(g, model, scores),
        "probabilities": Tensor(probabilities, DOUBLE, len(model.classes_)),
    }


def _sgd(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    # skl2onnx takes the label from the probabilities, which tie where they saturate.
    label = _label_of_scores(g, model, _linear_scores(g, model, inputs))
    return borrow(g, model, inputs) | {"label": label}


def _logistic(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    return _from_logits(g, model, _linear_scores(g, model, inputs))


class _Tree(NamedTuple):
    """A value for each node. A row goes left if its feature is at most the threshold."""

    is_leaf: Array
    feature: Array
    threshold: Array
    left: Array
    right: Array
    missing_goes_left: Array
    values: Array  # (nodes, outputs)


def _tree_attributes(number: int, nodes: _Tree) -> dict[str, Array]:
    is_leaf = nodes.is_leaf.astype(bool)
    is_listed = nodes.values != 0
    is_listed[:, 0] |= ~is_listed.any(axis=1)  # onnxruntime needs a weight in every leaf
    leaves, outputs = np.nonzero(is_leaf[:, None] & is_listed)
    return {
        "nodes_treeids": np.full(len(is_leaf), number),
        "nodes_nodeids": np.arange(len(is_leaf)),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": np.where(is_leaf, 0, nodes.feature),
        "nodes_values_as_tensor": nodes.threshold,
        "nodes_truenodeids": np.where(is_leaf, 0, nodes.left),
        "nodes_falsenodeids": np.where(is_leaf, 0, nodes.right),
        "nodes_missing_value_tracks_true": np.where(is_leaf, 0, nodes.missing_goes_left),
        "target_treeids": np.full(len(leaves), number),
        "target_nodeids": leaves,
        "target_ids": outputs,
        "target_weights_as_tensor": nodes.values[leaves, outputs],
    }


def _in_pieces(values: list[Array]) -> list[Array]:
    """Each tree's values as pieces, side by side, whose sums over the trees float32 holds."""
    by_piece: list[list[Array]] = []
    while len(by_piece) < _MOST_PIECES:
        largest_sum = sum(np.abs(rest).max() for rest in values)
        if by_piece and not largest_sum:
            break
        unit = 2.0 ** (np.frexp(largest_sum)[1] - _FLOAT_BITS)
        by_piece.append([np.round(rest / unit) * unit for rest in values])
        values = [rest - piece for rest, piece in zip(values, by_piece[-1], strict=True)]
    return [np.hstack(pieces) for pieces in zip(*by_piece, strict=True)]


def _sum_of_trees(g: GraphBuilder, trees: list[_Tree], x: str) -> str:
    """The sum of the leaves that float64 rows reach. The operator gives float32, hence pieces."""
    width = trees[0].values.shape[1]
    pieces = _in_pieces([nodes.values * nodes.is_leaf[:, None] for nodes in trees])
    each = [_tree_attributes(k, nodes._replace(values=pieces[k])) for k, nodes in enumerate(trees)]
    attributes: dict[str, Any] = {"n_targets": pieces[0].shape[1]}
    for key in each[0]:
        joined = np.concatenate([one[key] for one in each])
        is_tensor = key.endswith("_as_tensor")
        attributes[key] = numpy_helper.from_array(joined) if is_tensor else joined.tolist()
    sums = g.cast(g.TreeEnsembleRegressor(x, domain="ai.onnx.ml", **attributes), DOUBLE)
    starts = range(0, attributes["n_targets"], width)
    return reduce(g.Add, (g.Slice(sums, [start], [start + width], [1]) for start in starts))


def _forest(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    if is_classifier(model) and model.n_outputs_ > 1:
        raise ValueError("It has several targets. Fit a model for each.")
    trees = [
        _Tree(
            is_leaf=nodes.children_left < 0,
            feature=nodes.feature,
            threshold=nodes.threshold,
            left=nodes.children_left,
            right=nodes.children_right,
            missing_goes_left=nodes.missing_go_to_left,
            values=nodes.value.reshape(nodes.node_count, -1),
        )
        for nodes in (member.tree_ for member in getattr(model, "estimators_", [model]))
    ]
    x = g.cast(g.matrix(inputs, FLOAT), DOUBLE)  # scikit-learn's trees round their input too
    # Dividing last keeps ties: the votes of pure leaves are whole numbers, whose sum is exact.
    total = _sum_of_trees(g, trees, x)
    mean = Tensor(g.Div(total, float(len(trees))), DOUBLE, trees[0].values.shape[1])
    if not is_classifier(model):
        return {"variable": mean}
    return {"label": best_label(g, model.classes_, mean.name), "probabilities": mean}


def _boosted_scores(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> Tensor:
    if model.is_categorical_ is not None:
        raise ValueError("It has categorical features. Encode them in an earlier step.")
    baseline, rounds = boosted_trees(model)
    outputs = np.eye(baseline.size)
    trees = [
        _Tree(
            is_leaf=nodes["is_leaf"],
            feature=nodes["feature_idx"],
            threshold=nodes["num_threshold"],
            left=nodes["left"],
            right=nodes["right"],
            missing_goes_left=nodes["missing_go_to_left"],
            values=np.outer(nodes["value"], output),
        )
        for one_round in rounds
        for nodes, output in zip(one_round, outputs, strict=True)
    ]
    total = g.Add(_sum_of_trees(g, trees, g.matrix(inputs)), baseline.ravel())
    return Tensor(total, DOUBLE, baseline.size)


def _boosted(g: GraphBuilder, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
    return _from_logits(g, model, _boosted_scores(g, model, inputs))


PREDICTORS: dict[type, Callable[[GraphBuilder, Any, list[Tensor]], dict[str, Tensor]]] = {
    LinearDiscriminantAnalysis: _logistic,
    LogisticRegression: _logistic,
    LogisticRegressionCV: _logistic,
    SGDClassifier: _sgd,
    ensemble.ExtraTreesClassifier: _forest,
    ensemble.ExtraTreesRegressor: _forest,
    ensemble.HistGradientBoostingClassifier: _boosted,
    ensemble.RandomForestClassifier: _forest,
    ensemble.RandomForestRegressor: _forest,
    tree.DecisionTreeClassifier: _forest,
    tree.DecisionTreeRegressor: _forest,
}


def scorer_of(model: Any) -> Callable[[GraphBuilder, Any, list[Tensor]], Tensor] | None:
    """What converts a classifier's `decision_function`; None if skl2onnx must."""
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        return _boosted_scores
    is_linear = hasattr(model, "coef_") and not hasattr(model, "support_vectors_")
    return _linear_scores if is_linear else None
