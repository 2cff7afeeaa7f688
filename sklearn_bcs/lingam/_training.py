"""From a table to a fitted form: its columns' roles, its bad cells, its context and its past."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Constraints, check_limit, resolve_constraints
from .._tables import Schema, Table
from ._fitted import FittedLiNGAM, series_codes
from ._model import model_of
from .preprocessing._bad_cells import Screen, code_cells, learn_screen, lie_apart
from .preprocessing._calendar import calendar_terms, explained
from .preprocessing._columns import MAX_VARIABLES, ColumnModel, as_columns, describe_columns
from .preprocessing._context import Context
from .preprocessing._sample import NEGLIGIBLY_MISSING, Sample, standardize, with_outcomes
from .preprocessing._series import (
    choose_lags,
    has_whole_past,
    is_serial,
    previous_rows,
    serial_inflation,
    steps_of,
    windows_of,
    with_lags,
    without_drift_edges,
)
from .search._curves import without_curve_edges
from .search._discover import Graph, discover

# Series at least this long each get their own mean under "auto". In shorter ones that would bias
# every autocorrelation, by about one over their length.
_LONG_SERIES = 20
_ROWS_FOR_A_MEDIAN = 5  # with fewer, a level's median could be a bad cell
_LEAST_ROWS_A_CATEGORY = 2

Finder = Callable[[Sample, Constraints], Graph]


class Roles(NamedTuple):
    """What each column of a table is for, by position."""

    schema: Schema
    variables: list[int]
    context: list[int]
    series: int | None


def assign_roles(table: Table, context_columns: Any, series_column: Any) -> tuple[Roles, Array]:
    """The columns' roles, and the encoded table."""
    header = table.header
    ids = [] if series_column is None else [header.position(series_column, "series_column")]
    is_auto = isinstance(context_columns, str)
    given = [] if is_auto or context_columns is None else context_columns
    context = sorted(set(header.positions(given, "context_columns")))
    numeric = [] if is_auto else [j for j in range(len(header)) if j not in context + ids]
    declared = Schema.declare(header, categorical=context, numeric=numeric, ids=ids)
    schema, encoded = declared.learn(table)
    if is_auto:
        short = [j for j in ids if schema.n_categories(j) * _LONG_SERIES > table.n_rows]
        context = [j for j in sorted(schema.vocabularies) if j not in short]
    for j in context:
        if schema.n_categories(j) > max(table.n_rows / _LEAST_ROWS_A_CATEGORY, 1):
            raise ValueError(
                f"Column {header.shown(j)!r} has {schema.n_categories(j):,} different values in "
                f"{table.n_rows:,} rows, too many for a context such as a site. Drop it, or "
                "convert it to numbers and leave it out of context_columns."
            )
    variables = [j for j in range(len(header)) if j not in context + ids]
    if not variables:
        raise ValueError("X has no numeric column to explain: each is a context or a series.")
    return Roles(schema, variables, context, ids[0] if ids else None), encoded


class Knowledge(NamedTuple):
    """The constraints on same-time edges, and a mask of the lagged edges that are allowed."""

    same_time: Constraints
    lag_allowed: Array


def resolve_knowledge(roles: Roles, required: Any, forbidden: Any, tiers: Any) -> Knowledge:
    """Forbidden edges and tiers hold at every lag. A required edge is a same-time one."""
    header = roles.schema.header
    variables = roles.variables
    known = resolve_constraints(header, required, forbidden, tiers)
    for j in set(np.flatnonzero(known.required.any(axis=1)).tolist()) - set(variables):
        raise ValueError(
            f"required_edges has an edge into {header.shown(j)!r}, which is a context or a series "
            "column. Nothing explains those."
        )
    for i, j in np.argwhere(~known.allowed[np.ix_(variables, roles.context)]):
        raise ValueError(
            f"tiers or forbidden_edges rule out an effect of {header.shown(roles.context[j])!r} on "
            f"{header.shown(variables[i])!r}, but a context column may shift every variable. Put "
            "it in the first tier, or convert it to numbers and leave it out of context_columns."
        )
    # A required edge rules out its reversal now, but not later.
    unforced = known if required is None else resolve_constraints(header, None, forbidden, tiers)
    lag_allowed = unforced.allowed.copy()
    np.fill_diagonal(lag_allowed, True)
    for edge in () if forbidden is None else forbidden:
        cause, effect = header.positions(edge, "forbidden_edges")
        lag_allowed[effect, cause] = False
    return Knowledge(known.subset(np.array(variables)), lag_allowed[np.ix_(variables, variables)])


class _Cleaned(NamedTuple):
    """Variables without their bad cells and their context's shifts, one a row."""

    columns: Array
    tails: Array | None  # the same with the far cells that may be real, if there are any
    shifts: Array | None
    kinds: ColumnModel
    context: Context
    screen: Screen
    rough_context: Context
    courses: Array | None = None  # the part of the shifts that trends and seasons make


def _without_codes(columns: Array, levels: Array) -> Array:
    """With NaN for codes, which may be most of a level's cells and so its median.

    A level with no other value may be a setting and not a dead sensor. Then it moves others too.
    """
    is_code = code_cells(columns)
    readings = np.where(is_code, np.nan, columns)
    for i in np.flatnonzero(is_code.any(axis=1)):
        is_read = ~np.isnan(readings[i])
        is_held = is_code[i] & ~np.isin(levels, levels[is_read]).all(axis=1)
        if is_held.any() and lie_apart(readings[:, is_held], readings[:, is_read]):
            readings[i, is_held] = columns[i, is_held]
    return readings


def _clean(columns: Array, context: Context, levels: Array, refines: bool) -> _Cleaned:
    screen = Screen.passing_all(len(columns))
    rough = context
    tails = None
    if refines:
        judged = columns
        if context.columns:
            readings = _without_codes(columns, levels)
            rough = context.with_median_shifts(readings, levels, _ROWS_FOR_A_MEDIAN)
            rough.shifts[:, describe_columns(columns).two_valued] = 0
            judged = columns - rough.shift_at(levels).T
        screen = learn_screen(judged, written=columns)
        bad = screen.bad_cells(judged)
        if bad.any():
            implausible = screen.implausible(judged, bad)
            if (implausible != bad).any():
                tails = np.where(implausible, np.nan, columns)
            columns[bad] = np.nan
    kinds = describe_columns(columns)
    if not context.columns:
        return _Cleaned(columns, tails, None, kinds, context, screen, rough)
    context = context.fitted_to(columns, levels)
    shifts = np.ascontiguousarray(context.shift_at(levels).T)
    adjusted = columns - shifts
    # What a context determines is a constant, though rounding errors may be left of it.
    extent = np.fmax.reduce(adjusted, axis=1) - np.fmin.reduce(adjusted, axis=1)
    for i in np.flatnonzero(extent < 1e-5 * np.abs(shifts).max(axis=1)):
        adjusted[i] = np.nanmean(adjusted[i])
    tails = None if tails is None else tails - shifts
    return _Cleaned(adjusted, tails, shifts, kinds, context, screen, rough)


def _without_courses(cleaned: _Cleaned, levels: Array, terms: Array) -> _Cleaned:
    """With what these functions of time explain taken out, as further shifts."""
    if not len(terms):
        return cleaned
    if cleaned.context.columns:
        terms = terms - cleaned.context.fitted_to(terms, levels).shift_at(levels).T
    moved = explained(cleaned.columns, terms)
    return cleaned._replace(
        columns=cleaned.columns - moved,
        tails=None if cleaned.tails is None else cleaned.tails - moved,
        shifts=moved if cleaned.shifts is None else cleaned.shifts + moved,
        courses=moved,
    )


@dataclass(frozen=True)
class Training:
    """A table that is ready for the search.

    Attributes
    ----------
    roles : what its columns are for.
    cleaned : its variables and then their lags, (q, n), for the rows that have a whole past.
    known : the constraints among those q columns.
    weights : (n,) under 1 by the share of the rows that fitting the shifts has used up.
    refines : False keeps to the published algorithms, which know no bad cells or curves.
    """

    roles: Roles
    cleaned: _Cleaned
    known: Constraints
    weights: Array
    refines: bool

    @property
    def n_variables(self) -> int:
        """p."""
        return len(self.roles.variables)

    def sample(self, counts: Array | None = None) -> Sample:
        """The standardised rows, each taken `counts` times."""
        columns, _, shifts, kinds, *_ = self.cleaned
        weights = self.weights if counts is None else (self.weights * counts).astype(np.float32)
        rounding = np.resize(kinds.rounding, len(columns))
        sample = standardize(columns, weights, rounding)
        if sample.observed is not None:
            n_missing = len(weights) - min(map(np.count_nonzero, sample.observed))
            if n_missing < NEGLIGIBLY_MISSING * len(weights) and not kinds.two_valued.any():
                sample = sample._replace(observed=None)
        return with_outcomes(sample, columns, kinds, shifts)

    def filled_if_nearly_whole(self, sample: Sample) -> "Training":
        """With the sample's values for a few missing cells, so that resamples need no EM."""
        columns = self.cleaned.columns
        if sample.observed is None:
            expected = sample.mean[:, None] + sample.scale[:, None] * sample.z
            columns = np.where(np.isnan(columns), expected, columns)
        return replace(self, cleaned=self.cleaned._replace(columns=columns, tails=None))

    def is_serial(self, sample: Sample) -> bool:
        """Whether rows depend on earlier ones, with no lags to account for it."""
        columns, _, shifts, *_ = self.cleaned
        if len(columns) > self.n_variables:
            return False
        return is_serial(sample, columns if shifts is None else columns + shifts)

    def graph(self, sample: Sample, find: Finder, penalty: float, serial: bool) -> Graph:
        """The graph of a sample of these rows."""
        graph = discover(sample, self.known, find)
        if self.refines and penalty:
            graph = without_curve_edges(sample, graph, self.known.required, penalty)
        return without_drift_edges(sample, graph, self.known.required, penalty) if serial else graph

    def fit(self, find: Finder, penalty: float) -> FittedLiNGAM:
        """Find the graph and fit its equations."""
        sample = self.sample()
        serial = self.is_serial(sample)
        graph = self.graph(sample, find, penalty, serial)
        model = model_of(
            sample,
            graph,
            self.cleaned.kinds,
            self.known,
            with_tails=self._with_tails(sample),
            courses=self.cleaned.courses,
            serial_inflation=serial_inflation(sample, graph.parents) if serial else None,
        )
        return FittedLiNGAM(
            schema=self.roles.schema,
            variables=self.roles.variables,
            context=self.cleaned.context,
            series_column=self.roles.series,
            screen=self.cleaned.screen,
            rough_context=self.cleaned.rough_context,
            model=model,
            is_detrended=self.cleaned.courses is not None,
        )

    def _with_tails(self, sample: Sample) -> Sample | None:
        """The sample with the far cells that may be real put back, in the same units."""
        tails = self.cleaned.tails
        if tails is None:
            return None
        observed = ~np.isnan(tails)
        cells = np.flatnonzero(observed & np.isnan(self.cleaned.columns))
        variables = cells // len(self.weights)
        z = sample.z.copy()
        z.flat[cells] = (tails.flat[cells] - sample.mean[variables]) / sample.scale[variables]
        moved = np.bincount(variables, z.flat[cells] - sample.z.flat[cells], len(z)) / z.shape[1]
        z -= moved[:, None].astype(np.float32)
        return sample._replace(
            z=z,
            mean=sample.mean + moved * sample.scale,
            observed=None if sample.observed is None else observed,
        )


def prepare(
    table: Table, roles: Roles, encoded: Array, knowledge: Knowledge, lags: int | str, refines: bool
) -> Training:
    """Clean a table, and lay out its lags."""
    names = [roles.schema.header.names[j] for j in roles.variables]
    series = series_codes(roles.schema, table, roles.series)
    if series is not None:  # each series in one piece, so that neighbouring rows are so in time
        by_series = np.argsort(series, kind="stable")
        encoded = encoded[by_series]
        series = series[by_series]
    values = encoded if len(names) == table.n_columns else encoded[:, roles.variables]
    context = Context.unfitted(roles.schema, roles.context, len(names))
    levels = context.levels(encoded)
    cleaned = _clean(as_columns(values, names), context, levels, refines)
    n_terms = 0
    if refines:
        in_time_order = lags != 0 or series is not None
        terms = calendar_terms(cleaned.columns, steps_of(series, table.n_rows), in_time_order)
        cleaned = _without_courses(cleaned, levels, terms)
        n_terms = len(terms)
    previous = previous_rows(series, table.n_rows)
    if isinstance(lags, str):
        lags = choose_lags(cleaned.columns, previous, knowledge.lag_allowed)
    known = knowledge.same_time
    if lags:
        cleaned = _with_past(cleaned, previous, int(lags))
        known = with_lags(known, knowledge.lag_allowed, int(lags))
    n_shifts = np.count_nonzero(cleaned.context.counts) - len(roles.context)
    if table.n_rows - n_shifts <= len(names):
        raise ValueError(
            f"A causal graph needs more rows than columns and context values together, but X has "
            f"{table.n_rows} rows, {len(names)} columns and {n_shifts + len(roles.context)} values."
        )
    unused = (1 - n_shifts / table.n_rows) * (1 - n_terms / table.n_rows)
    weights = np.full(cleaned.columns.shape[1], unused, np.float32)
    return Training(roles, cleaned, known, weights, refines)


def _with_past(cleaned: _Cleaned, previous: Array, lags: int) -> _Cleaned:
    q = len(cleaned.columns) * (lags + 1)
    check_limit("columns with their lags", q, MAX_VARIABLES, "Use fewer lags or columns.")
    rows = has_whole_past(previous, lags)
    if rows.sum() <= q:
        raise ValueError(
            f"lags={lags} needs more than {q} rows that have {lags} earlier rows in their series, "
            f"but X has {rows.sum()}."
        )

    def windows(columns: Array) -> Array:
        return np.ascontiguousarray(windows_of(columns.T, previous, lags)[rows].T)

    return cleaned._replace(
        columns=windows(cleaned.columns),
        tails=None if cleaned.tails is None else windows(cleaned.tails),
        shifts=None if cleaned.shifts is None else cleaned.shifts[:, rows],
        courses=None if cleaned.courses is None else windows(cleaned.courses),
    )
