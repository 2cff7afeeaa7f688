"""Classifiers that are built from other classifiers.

Each function is one of a wrapper's methods, and calls its members' through the walk. Sums are in
scikit-learn's order, so that what ties there ties here.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier

from ..._core import Array
from ..._core.sklearn_private import positive_label
from .._graph import DOUBLE, INT64, LAST_PLACES, GraphBuilder, Tensor, total_width
from .._labels import best_label, label_at
from . import maths
from .predictors import with_complement
from .walk import Walk

_MOST_OF_A_RAMP = 1e-6  # between two isotonic knots: the share that may count as one of them


def _first_method(model: Any, methods: Sequence[str]) -> str:
    return next(method for method in methods if hasattr(model, method))


def _column(g: GraphBuilder, matrix: str, j: int) -> str:
    return g.Slice(matrix, [j], [j + 1], [1])


def _mean(g: GraphBuilder, terms: list[str], width: int | None, weights: Any = None) -> Tensor:
    total = float(len(terms) if weights is None else np.sum(weights))
    if weights is not None:
        terms = [g.Mul(term, float(weight)) for term, weight in zip(terms, weights, strict=True)]
    return Tensor(g.Div(reduce(g.Add, terms), total), DOUBLE, width)


def _spread(g: GraphBuilder, matrix: str, places: Any, n_classes: int) -> str:
    """A member's columns at their classes' places, and zeros for classes that it never saw."""
    if len(places) == n_classes:
        return matrix
    sources = np.full(n_classes, len(places), INT64)
    sources[places] = np.arange(len(places))
    return g.Gather(g.Pad(matrix, [0, 0, 0, 1]), sources, axis=1)


def _normalized(g: GraphBuilder, matrix: str, of_zeros: float) -> str:
    total = g.sum(matrix, 1, keep=True)
    return g.Where(g.Equal(total, 0.0), of_zeros, g.Div(matrix, total))


def _vote(walk: Walk, member: Any, inputs: list[Tensor], n_classes: int) -> str:
    """1 for the class that a member predicts. Its labels are the classes' positions."""
    label = walk.numbers(member, "predict", inputs)
    return walk.g.cast(walk.g.Equal(label, np.arange(n_classes, dtype=DOUBLE)), DOUBLE)


def _most_probable(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    return best_label(walk.g, model.classes_, walk.numbers(model, "predict_proba", inputs))


def _calibration_scores(walk: Walk, member: Any, calibration: str, inputs: list[Tensor]) -> str:
    """What a member's calibrators are given: by preference the logits of its probabilities."""
    g = walk.g
    method = _first_method(member, ["predict_proba", "decision_function"])
    scores = walk.numbers(member, method, inputs)
    is_binary = len(member.classes_) == 2
    if method == "decision_function":
        return g.Mul(scores, [-1.0, 1.0]) if is_binary and calibration == "temperature" else scores
    if is_binary:
        scores = _column(g, scores, 1)
    if calibration != "isotonic":
        dtype = walk.probability_type(member, inputs)
        margin = float(np.finfo(dtype).eps)
        # A probability near 1 is 1 over a sum, and its logit shows how that sum was rounded.
        totals = g.cast(g.cast(g.Div(1.0, scores), dtype), DOUBLE)
        scores = g.Clip(g.cast(g.cast(g.Div(1.0, totals), dtype), DOUBLE), margin, 1 - margin)
    if calibration == "temperature":
        return g.Log(with_complement(g, scores) if is_binary else scores)
    if calibration == "sigmoid":
        return g.Log(g.Div(scores, g.Sub(1.0, scores)))
    return scores


def _widened(knots: Array) -> Array:
    """Each isotonic knot as two, so that a score on it gets its height in spite of rounding."""
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:])
    reach = np.minimum(LAST_PLACES * np.abs(knots), _MOST_OF_A_RAMP * nearest)
    return np.column_stack([knots - reach, knots + reach]).ravel()


def _calibrate(walk: Walk, calibrated: Any, inputs: list[Tensor]) -> str:
    """The probabilities of one member and its calibrators."""
    g = walk.g
    member = calibrated.estimator
    calibrators = calibrated.calibrators
    n_classes = len(calibrated.classes)
    scores = _calibration_scores(walk, member, calibrated.method, inputs)
    if calibrated.method == "temperature":
        return g.Softmax(g.Mul(scores, float(calibrators[0].beta_)), axis=1)
    if calibrated.method == "isotonic":
        walk.note_calibrators(member, calibrators)
        scores = g.cast(g.cast(scores, calibrators[0].X_thresholds_.dtype), DOUBLE)
        knots = [_widened(calibrator.X_thresholds_.astype(DOUBLE)) for calibrator in calibrators]
        heights = [np.repeat(calibrator.y_thresholds_, 2) for calibrator in calibrators]
        shares = maths.interpolate(g, scores, knots, heights)
    else:
        slopes = np.array([calibrator.a_ for calibrator in calibrators], DOUBLE)
        intercepts = np.array([calibrator.b_ for calibrator in calibrators], DOUBLE)
        shares = maths.expit(g, g.Neg(g.Add(g.Mul(scores, slopes), intercepts)))
    if n_classes == 2:
        return with_complement(g, shares)
    places = np.searchsorted(calibrated.classes, member.classes_)[: len(calibrators)]
    return _normalized(g, _spread(g, shares, places, n_classes), 1 / n_classes)


def _calibrated_probabilities(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    terms = [_calibrate(walk, member, inputs) for member in model.calibrated_classifiers_]
    return _mean(walk.g, terms, len(model.classes_))


def _inner(model: Any) -> Any:
    return getattr(model, "estimator_", model.estimator)


def _of_inner(method: str, walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    return walk.call(_inner(model), method, inputs)


def _label_by_threshold(
    walk: Walk, model: Any, inputs: list[Tensor], positive: Any, threshold: Any
) -> Tensor:
    g = walk.g
    method = model.response_method
    if method == "auto":
        method = _first_method(_inner(model), ["predict_proba", "decision_function"])
    if threshold == "auto":
        threshold = 0.5 if method == "predict_proba" else 0.0
    place = 1 if positive is None else model.classes_.tolist().index(positive)
    scores = walk.numbers(_inner(model), method, inputs)
    if method == "predict_proba":
        scores = _column(g, scores, place)
    elif place == 0:
        scores = g.Neg(scores)
    is_positive = g.GreaterOrEqual(g.Reshape(scores, [-1]), float(threshold))
    return label_at(g, model.classes_[[1 - place, place]], g.cast(is_positive, INT64))


def _fixed_label(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    return _label_by_threshold(walk, model, inputs, model.pos_label, model.threshold)


def _tuned_label(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    threshold = model.best_threshold_ - LAST_PLACES  # it can be a score, which must still reach it
    return _label_by_threshold(walk, model, inputs, positive_label(model), threshold)


def _voting_probabilities(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    """The mean probabilities; for hard voting, each class's share of the votes."""
    n_classes = len(model.classes_)
    if model.voting == "soft":
        terms = [walk.numbers(member, "predict_proba", inputs) for member in model.estimators_]
    else:
        terms = [_vote(walk, member, inputs, n_classes) for member in model.estimators_]
    weights = model.weights
    if weights is not None:
        pairs = zip(weights, model.estimators, strict=True)
        weights = [weight for weight, (_, member) in pairs if member != "drop"]
    return _mean(walk.g, terms, n_classes, weights)


def _bagging_probabilities(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    terms = []
    for member, features in zip(model.estimators_, model.estimators_features_, strict=True):
        columns = walk.g.select(inputs, features)
        if hasattr(member, "predict_proba"):
            own = walk.numbers(member, "predict_proba", columns)
            terms.append(_spread(walk.g, own, member.classes_, model.n_classes_))
        else:
            terms.append(_vote(walk, member, columns, model.n_classes_))
    return _mean(walk.g, terms, model.n_classes_)


def _bagging_scores(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    pairs = zip(model.estimators_, model.estimators_features_, strict=True)
    scores = [walk.call(m, "decision_function", walk.g.select(inputs, f)) for m, f in pairs]
    return _mean(walk.g, [walk.g.matrix([tensor]) for tensor in scores], scores[0].width)


def _stack(walk: Walk, model: Any, inputs: list[Tensor]) -> list[Tensor]:
    """A StackingClassifier's `transform`: the columns that its final estimator takes."""
    if isinstance(model.classes_, list):
        raise ValueError("It has several targets. Fit a model for each.")
    columns = []
    for member, method in zip(model.estimators_, model.stack_method_, strict=True):
        answer = walk.call(member, method, inputs)
        values = Tensor(walk.numbers(member, method, inputs), DOUBLE, total_width([answer]))
        is_redundant = method == "predict_proba" and len(model.classes_) == 2
        columns += walk.g.pick([values], [1]) if is_redundant else [values]
    return columns + inputs if model.passthrough else columns


def _of_final(method: str, walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    return walk.call(model.final_estimator_, method, walk.transform(model, inputs))


def _stacking_label(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    place = _of_final("predict", walk, model, inputs)
    return label_at(walk.g, model.classes_, walk.g.Reshape(walk.g.cast(place.name, INT64), [-1]))


def _against_rest(method: str, walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    """Each member's answer for its own class."""
    if model.multilabel_:
        raise ValueError("It has several labels for a row. Fit a model for each.")
    answers = [walk.numbers(member, method, inputs) for member in model.estimators_]
    if method == "predict_proba":
        answers = [_column(walk.g, answer, 1) for answer in answers]
    return Tensor(walk.g.Concat(*answers, axis=1), DOUBLE, len(answers))


def _one_vs_rest_probabilities(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    own = _against_rest("predict_proba", walk, model, inputs)
    shares = with_complement(walk.g, own.name) if own.width == 1 else own.name
    return Tensor(_normalized(walk.g, shares, 0.0), DOUBLE, len(model.classes_))


def _one_vs_rest_label(walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    g = walk.g
    method = _first_method(model.estimators_[0], ["decision_function", "predict_proba"])
    own = _against_rest(method, walk, model, inputs)
    if own.width != 1:
        return best_label(g, model.classes_, own.name)
    is_positive = g.Greater(g.Reshape(own.name, [-1]), 0.5 if method == "predict_proba" else 0.0)
    return label_at(g, model.classes_, g.cast(is_positive, INT64))


def _of_selected(method: str, walk: Walk, model: Any, inputs: list[Tensor]) -> Tensor:
    return walk.call(model.estimator_, method, walk.transform(model, inputs))


def _each(function: Callable[..., Tensor]) -> dict[str, Any]:
    methods = ("predict", "predict_proba", "decision_function")
    return {method: partial(function, method) for method in methods}


WRAPPERS: dict[type, dict[str, Any]] = {
    BaggingClassifier: {
        "predict": _most_probable,
        "predict_proba": _bagging_probabilities,
        "decision_function": _bagging_scores,
    },
    CalibratedClassifierCV: {"predict": _most_probable, "predict_proba": _calibrated_probabilities},
    FixedThresholdClassifier: _each(_of_inner) | {"predict": _fixed_label},
    OneVsRestClassifier: {
        "predict": _one_vs_rest_label,
        "predict_proba": _one_vs_rest_probabilities,
        "decision_function": partial(_against_rest, "decision_function"),
    },
    RFE: _each(_of_selected),
    StackingClassifier: _each(_of_final) | {"predict": _stacking_label, "transform": _stack},
    TunedThresholdClassifierCV: _each(_of_inner) | {"predict": _tuned_label},
    VotingClassifier: {"predict": _most_probable, "predict_proba": _voting_probabilities},
}
