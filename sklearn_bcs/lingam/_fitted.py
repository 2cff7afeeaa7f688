"""The fitted form of LiNGAM: how a table is read, and the equations among its columns."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._core import Array, saved_as
from .._tables import Schema, Table
from ._model import StructuralModel
from ._wild_cells import wild_cells
from .preprocessing._adjustments import Adjustment
from .preprocessing._cleaning import find_suspects, masked
from .preprocessing._context import Context
from .preprocessing._time import Clock, Timeline, series_codes, windows_of

UNKNOWN = (np.nan, np.nan)  # what stands in for the rows in a hole, and before a series' start
AT_MEAN = (0.0, 0.0)


class Rows(NamedTuple):
    """A table as the model sees it.

    Attributes
    ----------
    columns : (p, n) the variables, with NaN for a missing value.
    levels : (n, context columns) each row's level of each context.
    earlier : (lags, n) the row that each lag refers to, or `IN_HOLE` or `BEFORE_START`.
    order : (n,) the rows by series and time, or None if that is how they stand.
    """

    columns: Array
    levels: Array
    earlier: Array
    order: Array | None = None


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
    clock : where the rows' times are, and their step.
    model : the equations.
    adjustments : what the fit set aside, removed or left out.
    codes : (variable, value) for each value that the fit took to mean "missing".
    n_rows : the rows that gave the weights; infinite if that is not known.
    """

    schema: Schema
    variables: list[int]
    context: Context
    series_column: int | None
    clock: Clock
    model: StructuralModel
    adjustments: list[Adjustment]
    codes: tuple[tuple[int, float], ...] = ()
    n_rows: float = np.inf

    @classmethod
    def plain(cls, schema: Schema, model: StructuralModel) -> Self:
        """The form of a model whose variables are all of a table's columns."""
        p = len(model.order)
        return cls(
            schema, list(range(p)), Context.unfitted(schema, [], p), None, Clock(), model, []
        )

    @property
    def names(self) -> list[str]:
        """The variables' names."""
        return [self.schema.header.names[j] for j in self.variables]

    @property
    def lags(self) -> int:
        """How many earlier rows the equations use."""
        p, q = self.model.weights.shape
        return int(q // p - 1)

    def adjusted(self, *kinds: str) -> list[int]:
        """The positions of the columns that had an adjustment of one of these kinds."""
        return [column for column, kind, _ in self.adjustments if kind in kinds]

    def timeline(self, table: Table, encoded: Array) -> Timeline:
        """The table's rows by series and time."""
        series = series_codes(self.schema, table, self.series_column)
        return self.clock.timeline(self.clock.times(table, encoded), series, table.n_rows)

    def read(self, table: Table) -> Rows:
        """The table's variables, contexts and order in time."""
        encoded = self.schema.encode(table)
        values = encoded if len(self.variables) == table.n_columns else encoded[:, self.variables]
        levels = self.context.levels(encoded)
        if not self.lags:
            return Rows(values.T, levels, np.empty((0, table.n_rows), np.int64))
        timeline = self.timeline(table, encoded)
        return Rows(values.T, levels, timeline.earlier_in_table(self.lags), timeline.order)

    def means(self, rows: Rows) -> Array:
        """(p,) or (n, p): what each row's context leads one to expect."""
        return np.asarray(self.model.mean + self.context.shift_at(rows.levels))

    def windows(self, rows: Rows, absent: tuple[float, float]) -> Array:
        """(n, q): each row's deviations from its means, then those of its lags."""
        return windows_of((rows.columns.T - self.means(rows)).T, rows.earlier, absent).T

    def filled_windows(self, rows: Rows) -> Array:
        """With conditional means for missing values. A series is at its mean before it starts."""
        return self.model.filled(self.windows(rows, (np.nan, 0.0)))

    def disturbances(self, rows: Rows) -> Array:
        """(n, p): what each variable's parents leave unexplained."""
        return np.asarray(self.filled_windows(rows) @ self.model.unmixing.T)

    def log_likelihood(self, rows: Rows) -> Array:
        """The log density of each row's observed cells, given its context and its past."""
        return self.model.window_log_likelihood(self.windows(rows, UNKNOWN), self.means(rows))

    def cleaned(self, rows: Rows, spared: int | None = None) -> Rows:
        """With NaN for the codes and the wild cells, found as `fit` finds them.

        The column at the position `spared` loses only its codes.
        """
        codes, suspects = find_suspects(rows.columns, rows.levels)
        suspects = [cells for cells in suspects if self.variables[cells.variable] != spared]
        columns = masked(rows.columns, codes)
        wild = wild_cells(self.model, columns, self.means(rows), rows.earlier, suspects)
        return rows._replace(columns=masked(columns, wild))
