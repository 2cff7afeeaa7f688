"""Which module converts which estimator, and in which types its outputs leave a graph.

A converter is a module with these functions:

- `outputs(model)`: the tensors that `convert` gives, under their public names.
- `convert(g, model, inputs)`: add the nodes, and return the name of each output.
- `transform(g, model, inputs)`, for a transformer: the same for the one output with a width.
- `thresholds(model)`, optional: by column, the values at which an answer jumps. The check probes
  on and beside them.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..bayesnet import CollaborativeBNClassifier
from ..lingam import LatentClassLiNGAM, LiNGAM
from ..song import SONGClassifier
from ._estimators import bayesnet as _bayesnet
from ._estimators import latent_class as _latent_class
from ._estimators import lingam as _lingam
from ._estimators import song as _song
from ._graph import DOUBLE, FLOAT, INT64, STRING, GraphBuilder, Tensor, total_width
from ._tables import ask_for_types

CONVERTERS: dict[type, ModuleType] = {
    CollaborativeBNClassifier: _bayesnet,
    LatentClassLiNGAM: _latent_class,
    LiNGAM: _lingam,
    SONGClassifier: _song,
}


def converter_of(model: Any) -> Any:
    """The converter of one of this package's estimators; None for any other."""
    return next((module for kind, module in CONVERTERS.items() if isinstance(model, kind)), None)


def signature(model: Any, transform_only: bool) -> list[Tensor]:
    """The estimator's outputs, or only what `transform` gives."""
    model._check_fitted()
    outputs = converter_of(model).outputs(model)
    return [tensor for tensor in outputs if tensor.width is not None] if transform_only else outputs


def convert(
    g: GraphBuilder, model: Any, inputs: list[Tensor], transform_only: bool
) -> dict[str, Tensor]:
    """Add an estimator's nodes; return its outputs by their public names."""
    outputs = signature(model, transform_only)
    if (width := total_width(inputs)) != model.n_features_in_:
        raise ValueError(
            f"{type(model).__name__} takes {model.n_features_in_} columns, not {width}."
        )
    ask_for_types(model._fitted.schema, inputs)
    module = converter_of(model)
    names = (module.transform if transform_only else module.convert)(g, model, inputs)
    return {t.name: t._replace(name=name) for t, name in zip(outputs, names, strict=True)}


def leaving_type(name: str, dtype: np.dtype, inputs: Sequence[np.dtype]) -> np.dtype:
    """Real outputs are float32 if the numeric inputs are, and otherwise float64. Labels stay."""
    real = set(inputs) - {STRING, INT64}
    return FLOAT if dtype == DOUBLE and "label" not in name and real == {FLOAT} else dtype
