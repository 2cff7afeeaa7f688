"""Models saved by an earlier release, in today's form."""

from typing import Any

import numpy as np

from .._core import Header
from .._tables import Schema
from ._fitted import FittedLiNGAM
from ._model import LEAST_NOISE, StructuralModel
from .mixture._fitted import FittedMixture, Moments
from .mixture._membership import MembershipModel
from .preprocessing._columns import ColumnModel
from .preprocessing._time import Clock
from .search._confidence import DECIDED, WEAK_EVIDENCE
from .search._density import LEVELS


def from_format_1(state: dict[str, Any]) -> FittedLiNGAM:
    """Take the private arrays out of `state`, and make the fitted form of them.

    Release 0.1.0 treated every column as continuous, and kept nothing that gives standard errors.
    """
    p = state["n_features_in_"]
    names = state.get("feature_names_in_")
    header = Header.of(None if names is None else names.tolist(), p)
    confidence = state["direction_confidence_"]
    parents = confidence > 0
    parents |= state["adjacency_matrix_"] != 0
    quantiles = state.pop("_quantiles").astype(np.float64)
    scales = state.pop("_scales")
    noise = np.maximum(np.sqrt(np.trapezoid(quantiles**2, LEVELS)), LEAST_NOISE * scales)
    spread = np.linalg.norm((np.eye(p) + state["total_effects_"]) * noise, axis=1)
    unbounded = np.full(p, np.inf)
    model = StructuralModel(
        order=state["causal_order_"],
        parents=parents,
        weights=state["adjacency_matrix_"],
        standard_errors=np.where(parents, np.nan, 0),
        scarcity=parents.astype(float),
        confidence=confidence,
        doubts=np.where(parents & (confidence < DECIDED), WEAK_EVIDENCE, 0).astype(np.int8),
        mean=state["mean_"],
        spread=spread,
        noise=np.maximum(noise, LEAST_NOISE * spread),
        exact=state.pop("_exact"),
        scales=scales,
        tables=state.pop("_tables"),
        quantiles=quantiles,
        kinds=ColumnModel(np.zeros(p), np.zeros(p, bool), -unbounded, unbounded),
        logit_weights=np.empty((0, p)),
        logit_constants=np.empty(0),
        past_precision=np.empty((0, 0)),
    )
    return FittedLiNGAM.plain(Schema.of_numbers(header), model)


def from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """The fitted form's fields. Release 0.2.0 read no times, and kept no list of adjustments."""
    dropped = ("screen", "rough_context", "is_detrended")
    kept = {name: value for name, value in fields.items() if name not in dropped}
    return {**kept, "clock": Clock(), "adjustments": []}


def _implied_moments(model: StructuralModel) -> Moments:
    """Format 1 kept no count of rows, so the standard errors are unknown."""
    mixing = np.linalg.inv(model.unmixing) * model.noise
    return Moments(model.mean, mixing @ mixing.T, np.full(mixing.shape, np.nan))


def mixture_from_format_1(state: dict[str, Any]) -> FittedMixture:
    """The fitted form of a model that release 0.1.0 saved.

    The components in `state` have migrated already.
    """
    forms = [component._fitted for component in state["components_"]]
    p = state["n_features_in_"]
    return FittedMixture(
        schema=forms[0].schema,
        variables=np.arange(p),
        lowest=np.full(p, -np.inf),
        highest=np.full(p, np.inf),
        classes=[form.model for form in forms],
        moments=[_implied_moments(form.model) for form in forms],
        shares=state["weights_"],
        membership=MembershipModel.of_shares(state["weights_"]),
    )
