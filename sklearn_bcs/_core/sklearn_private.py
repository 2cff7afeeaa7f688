"""Every private or experimental scikit-learn name that this package uses."""

from typing import Any

from sklearn.base import _fit_context as fit_context
from sklearn.callback import CallbackSupportMixin
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params

__all__ = [
    "CallbackSupportMixin",
    "HasMethods",
    "Interval",
    "StrOptions",
    "boosted_trees",
    "encoded_widths",
    "fit_context",
    "input_columns",
    "positive_label",
    "power_scaler",
    "training_rows",
    "validate_params",
]


def input_columns(transformer: Any, name: str) -> list[int]:
    """The positions of the columns that a ColumnTransformer gives to one of its members."""
    return list(transformer._transformer_to_input_indices[name])


def encoded_widths(encoder: Any) -> list[int]:
    """How many columns a OneHotEncoder makes of each."""
    return list(encoder._n_features_outs)


def power_scaler(transformer: Any) -> Any:
    """The StandardScaler inside a PowerTransformer."""
    return transformer._scaler


def positive_label(tuned: Any) -> Any:
    """The class whose score a TunedThresholdClassifierCV compares; None for the second."""
    return tuned._curve_scorer._get_pos_label()


def training_rows(imputer: Any) -> Any:
    """The rows among which a KNNImputer finds neighbours."""
    return imputer._fit_X


def boosted_trees(model: Any) -> tuple[Any, list[list[Any]]]:
    """A histogram boosting model's starting scores, and each round's nodes for each score."""
    rounds = [[tree.nodes for tree in one_round] for one_round in model._predictors]
    return model._baseline_prediction, rounds
