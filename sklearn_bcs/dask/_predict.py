"""Predictions as a lazy Dask collection."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._graph import constant
from ._past import find_lagged_model, pasts
from ._rows import as_frame, check_collection

_ONE_NUMBER_A_ROW = ("score_samples", "novelty")
_A_NUMBER_A_CLASS = ("predict_proba", "predict_log_proba")
_METHODS = ("predict", *_A_NUMBER_A_CLASS, "predict_joint", "transform", *_ONE_NUMBER_A_ROW)


def _steps(model: Any) -> list[Any]:
    """The estimators that a row passes through."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [] if model in (None, "passthrough") else [model]
    return [inner for _, step in model.steps for inner in _steps(step)]


def _no_rows(model: Any, method: str) -> pd.Series | pd.DataFrame:
    """The result's columns and types, which Dask must know before it reads anything."""
    if method in _ONE_NUMBER_A_ROW:
        return pd.Series(name=method, dtype=float)
    if method == "transform":
        return pd.DataFrame(columns=model.get_feature_names_out(), dtype=float)
    final = _steps(model)[-1]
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


def _answer_as_frame(
    X: pd.DataFrame, model: Any, method: str, no_rows: Any, past: Sequence[Any] = ()
) -> Any:
    rows = pd.concat([past, X]) if len(past) and len(X) else X
    values = _answer(rows, model, method, no_rows)[len(rows) - len(X) :]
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
        The rows. With `lags`, each series must run forward in time from partition to partition.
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
    model = constant(fitted)
    template = constant(no_rows)
    arguments = (model, method, template)
    lagged = find_lagged_model(_steps(fitted))
    if isinstance(X, dd.DataFrame):
        past = ()
        if lagged:
            past = dd.from_delayed(pasts(lagged, X.to_delayed()), X._meta, verify_meta=False)
        return X.map_partitions(
            _answer_as_frame, *arguments, past, meta=no_rows.set_axis(X._meta.index)
        )
    if lagged:
        parts = as_frame(X).to_delayed()
        blocks = []
        for rows, past, n_rows in zip(parts, pasts(lagged, parts), X.chunks[0], strict=True):
            block = delayed(_answer_as_frame)(rows, *arguments, past).to_numpy()
            shape = (n_rows, *no_rows.shape[1:])
            blocks.append(da.from_delayed(block, shape, meta=no_rows.to_numpy()))
        return da.concatenate(blocks)
    whole_rows = X.rechunk({1: -1})
    axes = "ik"[: no_rows.ndim]
    return da.blockwise(
        _answer,
        axes,
        *(whole_rows, "ij", model, None, method, None, template, None),
        new_axes={"k": no_rows.shape[1]} if no_rows.ndim == 2 else {},
        concatenate=True,
        meta=no_rows.to_numpy(),
    )
