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
    "encoded_widths",
    "fit_context",
    "input_columns",
    "validate_params",
]


def input_columns(transformer: Any, name: str) -> list[int]:
    """The positions of the columns that a ColumnTransformer gives to one of its members."""
    return list(transformer._transformer_to_input_indices[name])


def encoded_widths(encoder: Any) -> list[int]:
    """How many columns a OneHotEncoder makes of each."""
    return list(encoder._n_features_outs)
