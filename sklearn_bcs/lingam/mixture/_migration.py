"""A LatentClassLiNGAM saved by release 0.1.0, in today's form."""

from typing import Any

import numpy as np

from .._model import StructuralModel
from ._differences import Moments
from ._fitted import FittedMixture, MembershipModel


def _implied_moments(model: StructuralModel) -> Moments:
    """That release kept no count of rows, so the standard errors are unknown."""
    mixing = np.linalg.inv(model.unmixing) * model.noise
    return Moments(model.mean, mixing @ mixing.T, np.full(mixing.shape, np.nan))


def migrate(state: dict[str, Any]) -> FittedMixture:
    """The fitted form. The components in `state` have migrated already."""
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
