"""The fitted form of LatentClassLiNGAM."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._core import Array, saved_as
from ..._core.softmax import log_softmax
from ..._tables import Schema
from .._model import StructuralModel
from ._covariates import Covariates
from ._differences import Moments

# The log-likelihood of a cell outside its plausible range: so low that its row is an outlier.
BAD_CELL = -50.0


@saved_as("membership_model")
@dataclass(frozen=True, eq=False)
class MembershipModel:
    """The classes' probabilities before a row's variables are seen.

    Attributes
    ----------
    covariates : the features of the membership columns; there may be none.
    coefficients : (classes, 1 + features) of a softmax regression; class 0 has zeros.
    standard_errors : the same shape.
    """

    covariates: Covariates
    coefficients: Array
    standard_errors: Array

    @classmethod
    def of_shares(cls, shares: Array) -> Self:
        """The model without membership columns."""
        log_odds = np.log(shares / shares[0])[:, None]
        return cls(Covariates.of([]), log_odds, np.zeros_like(log_odds))

    def log_priors(self, values: Array) -> Array:
        """Log probabilities (classes, rows), or (classes, 1) if they are the same in every row."""
        if not len(self.covariates.columns):
            return log_softmax(self.coefficients)
        return log_softmax(self.coefficients @ self.covariates.design(values))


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
    """

    schema: Schema
    variables: Array
    lowest: Array
    highest: Array
    classes: list[StructuralModel]
    moments: list[Moments]
    shares: Array
    membership: MembershipModel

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
