"""The fitted form of LiNGAM: how a table is read, and the equations among its columns."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._core import Array, saved_as
from .._tables import Schema, Table
from ._model import StructuralModel
from .preprocessing._bad_cells import Screen
from .preprocessing._context import Context
from .preprocessing._series import previous_rows, windows_of


class Observations(NamedTuple):
    """A table as the model sees it.

    Attributes
    ----------
    values : (n, p) the variables, with NaN for a missing value.
    means : (p,) or (n, p): what each row's context leads one to expect.
    levels : (n, context columns) or None.
    previous : (n,) the row before each in its series, or -1. None without lags.
    """

    values: Array
    means: Array
    levels: Array | None
    previous: Array | None


def series_codes(schema: Schema, table: Table, column: int | None) -> Array | None:
    """A number for each row's series. New series get new numbers, and rows without one share 0."""
    if column is None:
        return None
    return np.nan_to_num(schema.with_categories(table).encode_column(table, column))


@saved_as("fitted_lingam")
@dataclass(frozen=True, eq=False)
class FittedLiNGAM:
    """How a table is read, and the equations among its columns.

    Attributes
    ----------
    schema : of all the table's columns.
    variables : the positions of the p columns that the equations explain.
    context : the columns that shift those.
    series_column : the position of the column that tells series apart, or None.
    screen, rough_context : find the bad cells of training rows, less these median shifts.
    model : the equations.
    is_detrended : whether trends or seasons were taken out of the training rows.
    """

    schema: Schema
    variables: list[int]
    context: Context
    series_column: int | None
    screen: Screen
    rough_context: Context
    model: StructuralModel
    is_detrended: bool

    @classmethod
    def plain(cls, schema: Schema, model: StructuralModel) -> Self:
        """The form of a model whose variables are all of a table's columns."""
        p = len(model.order)
        context = Context.unfitted(schema, [], p)
        screen = Screen.passing_all(p)
        return cls(schema, list(range(p)), context, None, screen, context, model, False)

    @property
    def names(self) -> list[str]:
        """The variables' names."""
        return [self.schema.header.names[j] for j in self.variables]

    @property
    def lags(self) -> int:
        """How many earlier rows the equations use."""
        p, q = self.model.weights.shape
        return int(q // p - 1)

    def read(self, table: Table) -> Observations:
        """The table's variables, contexts and order in time."""
        encoded = self.schema.encode(table)
        values = encoded if len(self.variables) == table.n_columns else encoded[:, self.variables]
        means = self.model.mean
        levels = previous = None
        if self.context.columns:
            levels = self.context.levels(encoded)
            means = means + self.context.shift_at(levels)
        if self.lags:
            series = series_codes(self.schema, table, self.series_column)
            previous = previous_rows(series, table.n_rows)
        return Observations(values, means, levels, previous)

    def screened(self, rows: Observations) -> tuple[Array, Array]:
        """Masks (n, p) of the bad cells, and of those among them that are implausible too."""
        shifts = 0 if rows.levels is None else self.rough_context.shift_at(rows.levels)
        columns = (rows.values - shifts).T
        bad = self.screen.bad_cells(columns)
        return bad.T, self.screen.implausible(columns, bad).T

    def windows(self, rows: Observations, before_start: float) -> Array:
        """(n, q): each row's deviations from its means, then those of its lags."""
        deviations = rows.values - rows.means
        if rows.previous is None:
            return np.asarray(deviations)
        return windows_of(deviations, rows.previous, self.lags, before_start)

    def filled_windows(self, rows: Observations) -> Array:
        """With conditional means for missing values. A series is at its mean before it starts."""
        return self.model.filled(self.windows(rows, 0.0))

    def disturbances(self, rows: Observations) -> Array:
        """(n, p): what each variable's parents leave unexplained."""
        return np.asarray(self.filled_windows(rows) @ self.model.unmixing.T)

    def log_likelihood(self, rows: Observations) -> Array:
        """The log density of each row's observed cells, given its context and its past."""
        return self.model.window_log_likelihood(self.windows(rows, np.nan), rows.means)
