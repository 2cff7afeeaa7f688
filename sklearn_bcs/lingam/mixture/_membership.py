"""Membership columns, and the softmax regression by which they predict the class."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._core import Array, check_limit, saved_as
from ..._core.results import Table
from ..._core.softmax import fit_softmax, log_softmax, standard_errors
from ..._tables import UNSEEN, Schema

VALUE = 0  # in place of a category's code: the feature is the column's number
MISSING = -1  # the feature says whether the column is missing

MAX_FEATURES = 500
_MOST_CATEGORIES = 50  # of one column that get an effect; the rest share the reference
_LEAST_ROWS = 5  # that a category needs for an effect
_REACH = 10.0  # a number is held this many median deviations from its median, as -999 must be


class _Feature(NamedTuple):
    column: int
    code: int
    low: float = 0.0
    high: float = 1.0


def _category_features(schema: Schema, j: int, present: Array) -> list[_Feature]:
    codes, counts = np.unique(present.astype(int), return_counts=True)
    if len(codes) == len(present) > _LEAST_ROWS:
        raise ValueError(
            f"Column {schema.header.shown(j)!r} is different in every row, so it cannot predict "
            "the class. Drop it."
        )
    ranking = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    common = ranking[counts[ranking] >= _LEAST_ROWS]
    # The commonest category is the reference, unless the rare ones are enough to be it.
    if len(present) - counts[common].sum() < _LEAST_ROWS:
        common = common[1:]
    return [_Feature(j, int(code)) for code in np.sort(codes[common])]


def _number_features(j: int, present: Array) -> list[_Feature]:
    if not len(present) or present.min() == present.max():
        return []
    median = np.median(present)
    distances = np.abs(present - median)
    reach = _REACH * np.median(distances[distances > 0])
    return [_Feature(j, VALUE, median - reach, median + reach)]


@saved_as("covariates")
@dataclass(frozen=True, eq=False)
class Covariates:
    """How the features are made from an encoded table. Each array has one entry a feature.

    Attributes
    ----------
    columns : its column's position in the table.
    codes : the category that it indicates, `VALUE` or `MISSING`.
    lows, highs : the range that it is held in.
    centres : its mean. A missing value or an unknown category counts as this.
    scales : a number's deviation; 1 for an indicator.
    """

    columns: Array
    codes: Array
    lows: Array
    highs: Array
    centres: Array
    scales: Array

    @classmethod
    def of(cls, features: list[_Feature]) -> Self:
        """These features, not yet standardised."""
        columns, codes, lows, highs = np.reshape(features, (-1, len(_Feature._fields))).T.copy()
        positions = columns.astype(np.int64), codes.astype(np.int64)
        return cls(*positions, lows, highs, np.zeros(len(features)), np.ones(len(features)))

    @classmethod
    def learn(cls, schema: Schema, values: Array, columns: list[int]) -> Self:
        """The features of some columns."""
        features: list[_Feature] = []
        for j in columns:
            present = values[~np.isnan(values[:, j]), j]
            if schema.n_categories(j):
                features += _category_features(schema, j, present)
            else:
                features += _number_features(j, present)
            if min(len(present), len(values) - len(present)) >= _LEAST_ROWS:
                features.append(_Feature(j, MISSING))
        advice = "Pass fewer membership_columns."
        check_limit("membership features", len(features), MAX_FEATURES, advice)
        raw = cls.of(features)
        found = raw._uncentred(values)
        scales = np.where(raw.codes == VALUE, np.nanstd(found, axis=0), 1.0)
        return replace(raw, centres=np.nanmean(found, axis=0), scales=scales)

    @property
    def is_number(self) -> Array:
        """A mask of the rows of `design` that are no indicators."""
        return np.append(False, self.codes == VALUE)

    def _uncentred(self, values: Array) -> Array:
        """The features (rows, features), NaN where they are unknown."""
        cells = values[:, self.columns]
        is_missing = np.isnan(cells)
        indicators = np.where(is_missing | (cells == UNSEEN), np.nan, cells == self.codes)
        found = np.where(self.codes == VALUE, np.clip(cells, self.lows, self.highs), indicators)
        return np.where(self.codes == MISSING, is_missing, found)

    def design(self, values: Array) -> Array:
        """A row of ones, then the standardised features: (1 + features, rows)."""
        design = np.ones((1 + len(self.columns), len(values)))
        if len(self.columns):
            standard = (self._uncentred(values) - self.centres) / self.scales
            design[1:] = np.where(np.isnan(standard), 0, standard).T
        return design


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

    @classmethod
    def fit(cls, covariates: Covariates, design: Array, memberships: Array) -> Self:
        """The model of these memberships (classes, rows)."""
        if len(design) == 1:
            return cls.of_shares(memberships.sum(axis=1, dtype=np.float64))
        coefficients = fit_softmax(design, memberships)
        return cls(covariates, coefficients, standard_errors(design, memberships, coefficients))

    def log_priors(self, values: Array) -> Array:
        """Log probabilities (classes, rows), or (classes, 1) if they are the same in every row."""
        if not len(self.covariates.columns):
            return np.asarray(self.coefficients - np.logaddexp.reduce(self.coefficients))
        return log_softmax(self.coefficients @ self.covariates.design(values))

    def effects(self, schema: Schema) -> Table:
        """What `LatentClassLiNGAM.membership_effects` gives."""
        covariates = self.covariates
        n_others = len(self.coefficients) - 1
        features = zip(covariates.columns.tolist(), covariates.codes.tolist(), strict=True)
        levels = np.array([_level(schema, column, code) for column, code in features], dtype=str)
        return Table(
            latent_class=np.arange(1, n_others + 1).repeat(len(levels)),
            column=np.tile(np.array(schema.header.names)[covariates.columns], n_others),
            category=np.tile(levels, n_others),
            log_odds=(self.coefficients[1:, 1:] / covariates.scales).ravel(),
            standard_error=(self.standard_errors[1:, 1:] / covariates.scales).ravel(),
        )


def _level(schema: Schema, column: int, code: int) -> str:
    if code == VALUE:
        return ""
    if code == MISSING:
        return "(missing)"
    return str(schema.vocabularies[column].keys()[code - 1])
