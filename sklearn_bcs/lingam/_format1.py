"""A LiNGAM saved by release 0.1.0, in today's form."""

from typing import Any

from .._core import Header
from .._tables import Schema
from ._fitted import FittedLiNGAM
from ._model import StructuralModel


def migrate(state: dict[str, Any]) -> FittedLiNGAM:
    """Take the private arrays out of `state`, and make the fitted form of them."""
    names = state.get("feature_names_in_")
    header = Header.of(None if names is None else names.tolist(), state["n_features_in_"])
    model = StructuralModel(
        order=state["causal_order_"],
        parents=state["direction_confidence_"] > 0,
        weights=state["adjacency_matrix_"],
        confidence=state["direction_confidence_"],
        mean=state["mean_"],
        exact=state.pop("_exact"),
        scales=state.pop("_scales"),
        tables=state.pop("_tables"),
        quantiles=state.pop("_quantiles"),
    )
    return FittedLiNGAM(Schema.of_numbers(header), model)
