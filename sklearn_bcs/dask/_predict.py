"""Predictions as a lazy Dask collection."""

from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._graph import constant
from ._rows import check_collection

_ONE_NUMBER_A_ROW = ("score_samples", "novelty")
_A_NUMBER_A_CLASS = ("predict_proba", "predict_log_proba")
_METHODS = ("predict", *_A_NUMBER_A_CLASS, "predict_joint", "transform", *_ONE_NUMBER_A_ROW)


def _final_step(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    return _final_step(model[-1]) if isinstance(model, Pipeline) else model


def _no_rows(model: Any, method: str) -> pd.Series | pd.DataFrame:
    """The result's columns and types, which Dask must know before it reads anything."""
    if method in _ONE_NUMBER_A_ROW:
        return pd.Series(name=method, dtype=float)
    if method == "transform":
        return pd.DataFrame(columns=model.get_feature_names_out(), dtype=float)
    final = _final_step(model)
    classes = final.classes_ if hasattr(final, "classes_") else np.arange(final.n_components_)
    if not isinstance(classes, list):
        if method in _A_NUMBER_A_CLASS:
            return pd.DataFrame(columns=classes, dtype=float)
        return pd.Series(classes, name="prediction")[:0]
    targets = dict(zip(final.target_names_, classes, strict=True))
    if method in _A_NUMBER_A_CLASS:
        columns = [f"{name}={label}" for name, labels in targets.items() for label in labels]
        return pd.DataFrame(columns=columns, dtype=float)
    return pd.DataFrame({name: pd.Series(labels)[:0] for name, labels in targets.items()})


def _answer(X: Any, model: Any, method: str, no_rows: Any) -> np.ndarray[Any, Any]:
    if not len(X):
        return np.asarray(no_rows.to_numpy())
    result = getattr(model, method)(X)
    return np.hstack(result) if isinstance(result, list) else np.asarray(result)


def _answer_as_frame(X: pd.DataFrame, model: Any, method: str, no_rows: Any) -> Any:
    values = _answer(X, model, method, no_rows)
    if no_rows.ndim == 1:
        return pd.Series(values, X.index, dtype=no_rows.dtype, name=no_rows.name)
    frame = pd.DataFrame(values, X.index, no_rows.columns)
    return frame if values.dtype == float else frame.astype(no_rows.dtypes)


def predict(fitted: Any, X: Any, method: str = "predict") -> Any:
    """Call a fitted model's method on each partition, when the result is computed.

    The model is one task of the graph, so each worker receives it once.

    Parameters
    ----------
    fitted : estimator
        One of this package's, alone or at the end of a Pipeline.
    X : dask.dataframe.DataFrame or dask.array.Array
        The rows.
    method : str, default="predict"
        `"predict"`, `"predict_proba"`, `"predict_log_proba"`, `"predict_joint"`, `"transform"`,
        `"score_samples"` or `"novelty"`.

    Returns
    -------
    dask.dataframe.Series, dask.dataframe.DataFrame or dask.array.Array
        For a data frame, a Series or a frame with its index; for an array, an array. The
        probabilities of several targets stand side by side, in columns named `target=class`.

    See Also
    --------
    fit : Fit on a Dask collection.
    """
    check_is_fitted(fitted)
    check_collection(X, "X")
    offered = [name for name in _METHODS if hasattr(fitted, name)]
    if method not in offered:
        raise ValueError(f"method must be one of {offered}, not {method!r}.")
    no_rows = _no_rows(fitted, method)
    arguments = (constant(fitted), method)
    if isinstance(X, dd.DataFrame):
        meta = no_rows.set_axis(X._meta.index)
        return X.map_partitions(_answer_as_frame, *arguments, constant(no_rows), meta=meta)
    whole_rows = X.rechunk({1: -1})
    axes = "ik"[: no_rows.ndim]
    return da.blockwise(
        _answer,
        axes,
        *(whole_rows, "ij", arguments[0], None, method, None, constant(no_rows), None),
        new_axes={"k": no_rows.shape[1]} if no_rows.ndim == 2 else {},
        concatenate=True,
        meta=no_rows.to_numpy(),
    )
