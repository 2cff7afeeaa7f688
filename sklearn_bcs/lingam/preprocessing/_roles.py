"""What each column of a table is for, and what the user knows of the graph."""

from typing import Any, NamedTuple

import numpy as np

from ..._core import Array, Constraints, resolve_constraints
from ..._tables import NUMERIC, TIME, Schema, Table
from ._adjustments import Adjustment, leave_out
from ._time import Clock, index_times

# Series at least this long each get their own mean under "auto". In shorter ones that would bias
# every autocorrelation, by about one over their length.
_LONG_SERIES = 20


class Roles(NamedTuple):
    """What each column of a table is for, by position.

    Attributes
    ----------
    schema : how the table is read.
    variables : the columns that the equations explain.
    context : the categories that may shift those.
    guessed : those of them that the user did not name as such.
    series : the column that tells series apart, or None.
    clock : where the rows' times are.
    left_out : the other columns, and why.
    """

    schema: Schema
    variables: list[int]
    context: list[int]
    guessed: list[int]
    series: int | None
    clock: Clock
    left_out: list[Adjustment]


def _find_clock(table: Table, schema: Schema, time_column: Any) -> Clock:
    if time_column is None:
        return Clock()
    if time_column == "auto":
        if len(schema.time_columns) == 1:
            return Clock(schema.time_columns[0])
        return Clock(reads_index=index_times(table) is not None)
    column = schema.header.position(time_column, "time_column")
    if schema.kinds[column] not in (TIME, NUMERIC):
        raise ValueError(f"time_column {time_column!r} must hold datetimes or numbers.")
    return Clock(column)


def assign_roles(
    table: Table, context_columns: Any, series_column: Any, time_column: Any
) -> tuple[Roles, Array]:
    """The columns' roles, and the encoded table."""
    header = table.header
    ids = [] if series_column is None else [header.position(series_column, "series_column")]
    is_auto = isinstance(context_columns, str)
    given = [] if is_auto or context_columns is None else context_columns
    context = sorted(set(header.positions(given, "context_columns")))
    numeric = [] if is_auto else [j for j in range(len(header)) if j not in context + ids]
    declared = Schema.declare(header, categorical=context, numeric=numeric, ids=ids)
    schema, encoded = declared.learn(table)
    clock = _find_clock(table, schema, time_column)
    schema, left_out = leave_out(schema, table.n_rows, [clock.column])
    guessed = [j for j in sorted(schema.vocabularies) if j not in context + ids]
    if is_auto:
        long = [j for j in ids if schema.n_categories(j) * _LONG_SERIES <= table.n_rows]
        context = sorted(guessed + long)
    taken = {*context, *ids, *(each.column for each in left_out), clock.column}
    variables = [j for j in range(len(header)) if j not in taken]
    if not variables:
        raise ValueError("X has no numeric column to explain: each is text, a time or a series.")
    series = ids[0] if ids else None
    return Roles(schema, variables, context, guessed, series, clock, left_out), encoded


class Knowledge(NamedTuple):
    """What the user's constraints say. Matrices are indexed [effect, cause].

    Attributes
    ----------
    of_table : the constraints among all the table's columns.
    same_time : those among the variables.
    lag_allowed : a mask of the lagged edges among the variables that are allowed.
    """

    of_table: Constraints
    same_time: Constraints
    lag_allowed: Array

    def with_lags(self, lags: int) -> Constraints:
        """The constraints on a window: lagged values come first, and nothing explains them."""
        if not lags:
            return self.same_time
        p = len(self.lag_allowed)
        required, allowed, after = np.zeros((3, p * (lags + 1), p * (lags + 1)), bool)
        required[:p, :p] = self.same_time.required
        allowed[:p] = np.hstack([self.same_time.allowed, *[self.lag_allowed] * lags])
        after[:p, :p] = self.same_time.after
        after[:p, p:] = True
        return Constraints(required, allowed, after)


def resolve_knowledge(roles: Roles, required: Any, forbidden: Any, tiers: Any) -> Knowledge:
    """Forbidden edges and tiers hold at every lag. A required edge is a same-time one."""
    header = roles.schema.header
    variables = roles.variables
    known = resolve_constraints(header, required, forbidden, tiers)
    # A required edge rules out its reversal now, but not later.
    unforced = known if required is None else resolve_constraints(header, None, forbidden, tiers)
    lag_allowed = unforced.allowed | np.eye(len(header), dtype=bool)
    for effect, cause in np.argwhere(known.required).tolist():
        if effect not in variables or cause not in variables + roles.context:
            raise ValueError(
                f"required_edges has an edge into {header.shown(effect)!r} from "
                f"{header.shown(cause)!r}, but an effect must be a numeric column, and a cause a "
                "numeric one or a context. Convert the other to numbers."
            )
    for edge in () if forbidden is None else forbidden:
        cause, effect = header.positions(edge, "forbidden_edges")
        lag_allowed[effect, cause] = False
        if cause in roles.context and effect in variables and not known.after[cause, effect]:
            raise ValueError(
                f"forbidden_edges rules out an effect of {header.shown(cause)!r} on "
                f"{header.shown(effect)!r}, but a context may shift every variable that is in no "
                "earlier tier. Give tiers, or convert it to numbers."
            )
    if len(variables) == len(header):
        return Knowledge(known, known, lag_allowed)
    among = np.ix_(variables, variables)
    return Knowledge(known, known.subset(np.array(variables)), lag_allowed[among])
