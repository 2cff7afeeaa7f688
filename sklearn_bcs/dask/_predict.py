"""Predictions as a lazy Dask collection."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._graph import constant
from ._past import find_lagged_model, pasts
from ._rows import check_collection

_ONE_NUMBER_A_ROW = ("score_samples", "novelty")
_A_NUMBER_A_CLASS = ("predict_proba", "predict_log_proba")
_METHODS = ("predict", *_A_NUMBER_A_CLASS, "predict_joint", "transform", *_ONE_NUMBER_A_ROW)


def _steps(model: Any) -> list[Any]:
    """The estimators that a row passes through."""
    if isinstance(model, FrozenEstimator):
        return _steps(model.estimator)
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


def _answer(X: Any, model: Any, method: str, no_rows: Any, past: Sequence[Any] = ()) -> Any:
    """A partition's answer: an array for an array, and for a frame, one like `no_rows`."""
    values = no_rows.to_numpy()
    if len(X):
        result = getattr(model, method)(pd.concat([past, pd.DataFrame(X)]) if len(past) else X)
        values = np.hstack(result) if isinstance(result, list) else np.asarray(result)
        values = values[len(past) :]
    if isinstance(X, np.ndarray):
        return values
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
    arguments = (constant(fitted), method, constant(no_rows))
    lagged = find_lagged_model(_steps(fitted))
    if isinstance(X, dd.DataFrame):
        past = ()
        if lagged:
            past = dd.from_delayed(pasts(lagged, X.to_delayed()), X._meta, verify_meta=False)
        return X.map_partitions(_answer, *arguments, past, meta=no_rows.set_axis(X._meta.index))
    parts = X.rechunk({1: -1}).to_delayed().ravel()
    earlier = pasts(lagged, parts) if lagged else [()] * len(parts)
    blocks = []
    for rows, past, n_rows in zip(parts, earlier, X.chunks[0], strict=True):
        block = delayed(_answer)(rows, *arguments, past)
        blocks.append(da.from_delayed(block, (n_rows, *no_rows.shape[1:]), meta=no_rows.to_numpy()))
    return da.concatenate(blocks)
