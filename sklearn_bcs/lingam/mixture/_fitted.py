"""The fitted form of LatentClassLiNGAM."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._core import Array, saved_as
from ..._tables import Schema
from .._model import StructuralModel
from ..preprocessing._adjustments import Adjustment
from ._membership import MembershipModel

# The log-likelihood of a cell outside its plausible range: so low that its row is an outlier.
BAD_CELL = -50.0


@saved_as("class_moments")
class Moments(NamedTuple):
    """A class's mean and covariance, and the rows that each covariance is worth.

    A row counts by the square of its membership, since one whose class is in doubt says little
    about either class.
    """

    mean: Array
    covariance: Array
    n_rows: Array


def class_moments(columns: Array, memberships: Array) -> Moments:
    """The moments of weighted rows, each from the rows that have its columns."""
    present = ~np.isnan(columns)
    weighted = present * memberships.astype(np.float64)
    filled = np.where(present, columns, 0)
    mean = (filled * weighted).sum(axis=1) / (weighted.sum(axis=1) + 1e-300)
    centred = (filled - mean[:, None]) * present
    covariance = (centred * weighted) @ centred.T / (weighted @ present.T + 1e-300)
    return Moments(mean, covariance, weighted @ weighted.T)


@saved_as("fitted_mixture")
@dataclass(frozen=True, eq=False)
class FittedMixture:
    """Classes of rows, the largest first.

    Attributes
    ----------
    schema : how a table is read.
    variables : the positions of the columns that are in the graphs.
    lowest, highest : each variable's plausible range. A value outside it, such as a code of -999,
        says nothing about the class.
    classes : each class's equations among those.
    moments : each class's means and covariances, for standard errors.
    shares : (classes,) of the training rows.
    membership : how the other columns predict the class.
    adjustments : what the fit set aside or left out.
    """

    schema: Schema
    variables: Array
    lowest: Array
    highest: Array
    classes: list[StructuralModel]
    moments: list[Moments]
    shares: Array
    membership: MembershipModel
    adjustments: list[Adjustment] = field(default_factory=list)

    def posterior(self, values: Array) -> tuple[Array, Array]:
        """The class probabilities (rows, classes) and log-likelihoods of an encoded table."""
        X = values if len(self.variables) == values.shape[1] else values[:, self.variables]
        is_bad = (self.lowest > X) | (self.highest < X)
        has_bad = is_bad.any()
        if has_bad:
            X = np.where(is_bad, np.nan, X)
        joint = np.array([model.log_likelihood(X) for model in self.classes])
        joint += self.membership.log_priors(values)
        largest = joint.max(axis=0)
        odds = np.exp(joint - largest)
        total = odds.sum(axis=0)
        likelihoods = largest + np.log(total)
        if has_bad:
            likelihoods += BAD_CELL * is_bad.sum(axis=1)
        return (odds / total).T, likelihoods
