"""Tables of what sets the classes apart, and of what predicts them."""

import numpy as np

from .._table import Table
from ._covariates import MISSING, VALUE
from ._differences import MEAN, ClassSummary, Difference, material_differences
from ._fitted import FittedMixture

_SURE = 0.9  # the confidence from which an arrow's direction is taken as known


def difference_table(fitted: FittedMixture) -> Table:
    """What `LatentClassLiNGAM.differences` gives."""
    summaries = [
        ClassSummary(moments, model.weights, model.confidence >= _SURE)
        for model, moments in zip(fitted.classes, fitted.moments, strict=True)
    ]
    found = material_differences(summaries)
    fields = {
        name: np.array([getattr(each, name) for each in found]) for name in Difference._fields
    }
    names = np.array(fitted.schema.header.names)[fitted.variables]
    causes = fields["cause"].astype(int)
    return Table(
        kind=np.where(causes == MEAN, "mean", "edge"),
        cause=np.where(causes == MEAN, "", names[causes]),
        column=names[fields["column"].astype(int)],
        first_class=fields["first_class"].astype(int),
        second_class=fields["second_class"].astype(int),
        first_value=fields["first_value"],
        second_value=fields["second_value"],
        standard_error=fields["standard_error"],
        size=fields["size"],
    )


def _level(fitted: FittedMixture, column: int, code: int) -> str:
    if code == VALUE:
        return ""
    if code == MISSING:
        return "(missing)"
    return str(fitted.schema.vocabularies[column].keys()[code - 1])


def effect_table(fitted: FittedMixture) -> Table:
    """What `LatentClassLiNGAM.membership_effects` gives."""
    membership = fitted.membership
    covariates = membership.covariates
    n_others = len(fitted.classes) - 1
    features = zip(covariates.columns.tolist(), covariates.codes.tolist(), strict=True)
    levels = np.array([_level(fitted, column, code) for column, code in features], dtype=str)
    return Table(
        latent_class=np.arange(1, n_others + 1).repeat(len(levels)),
        column=np.tile(np.array(fitted.schema.header.names)[covariates.columns], n_others),
        category=np.tile(levels, n_others),
        log_odds=(membership.coefficients[1:, 1:] / covariates.scales).ravel(),
        standard_error=(membership.standard_errors[1:, 1:] / covariates.scales).ravel(),
    )
