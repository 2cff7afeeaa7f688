"""Membership columns, as the features of a regression for the class."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._core import Array, check_limit, saved_as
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
        return cls(
            columns=np.array([feature.column for feature in features], np.int64),
            codes=np.array([feature.code for feature in features], np.int64),
            lows=np.array([feature.low for feature in features]),
            highs=np.array([feature.high for feature in features]),
            centres=np.zeros(len(features)),
            scales=np.ones(len(features)),
        )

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
