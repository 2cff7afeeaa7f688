"""From a table to a fitted form: the outline of `LiNGAM.fit`.

`prepare` cleans a table and lays it out in time. `Training.fit` searches it for a graph, rates the
arrows, and estimates the equations from every cell that is not shown to be bad.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core import Array, Constraints, check_limit
from .._tables import TIME, Table
from ._fitted import UNKNOWN, FittedLiNGAM, Rows
from ._model import model_of
from ._wild_cells import wild_cells
from .preprocessing._adjustments import (
    CODE,
    DETERMINED,
    DRIFT,
    EFFECT,
    LOGARITHM,
    Adjustment,
    of_cells,
    of_suspects,
)
from .preprocessing._calendar import calendar_terms, explained
from .preprocessing._cleaning import Cells, find_codes, find_suspects, masked
from .preprocessing._columns import (
    MAX_VARIABLES,
    ColumnModel,
    Sorted,
    check_columns,
    describe_columns,
    sorted_rows,
)
from .preprocessing._context import Context
from .preprocessing._roles import Knowledge, Roles
from .preprocessing._sample import NEGLIGIBLY_MISSING, Sample, sample_of
from .preprocessing._time import BEFORE_START, check_one_row_a_time, series_codes, windows_of
from .search._confidence import judge_edges
from .search._contexts import experiment_confidence, is_effect
from .search._curves import without_curve_edges
from .search._discover import Graph, Progress, discover
from .search._equations import Equations, fit_equations
from .search._logarithms import disturbance_entropy, skewed_columns
from .search._series import choose_lags, is_serial, with_drift, with_whitened_parents


class Design(NamedTuple):
    """The variables and then their lags, less what contexts and time explain.

    Attributes
    ----------
    columns : (q, n) for the rows that have a whole past.
    kinds : the column model of the p variables.
    context : the contexts' shifts.
    shifts : (p, n) all that was taken out of the variables, or None.
    courses : (q, n) what trends and seasons made of that, or None.
    hidden : cells of `columns` that count as missing.
    """

    columns: Array
    kinds: ColumnModel
    context: Context
    shifts: Array | None = None
    courses: Array | None = None
    hidden: Sequence[Cells] = ()

    @property
    def readings(self) -> Array:
        """The columns, with NaN in the hidden cells."""
        return masked(self.columns, self.hidden)

    def without_copy(self, readings: Array, columns: Array, hidden: list[Cells]) -> Design:
        """If it holds only `readings`, with the `columns` and cells that those were made from.

        A few cells are not worth keeping a copy of a large table.
        """
        return self._replace(columns=columns, hidden=hidden) if self.columns is readings else self

    def sample(self, weights: Array) -> Sample:
        """The standardised rows."""
        sample = sample_of(self.readings, weights, self.kinds, self.shifts)
        if sample.observed is None or sample.outcomes is not None:
            return sample
        n_missing = len(weights) - min(map(np.count_nonzero, sample.observed))
        is_negligible = n_missing < NEGLIGIBLY_MISSING * len(weights)
        return sample._replace(observed=None) if is_negligible else sample

    def with_courses_removed(self, terms: Array, levels: Array) -> Design:
        """With what these functions of time explain taken out, as further shifts."""
        if not len(terms):
            return self
        if self.context.columns:
            terms = terms - self.context.fitted_to(terms, levels).shift_at(levels).T
        moved = explained(self.columns, terms)
        shifts = moved if self.shifts is None else self.shifts + moved
        return self._replace(columns=self.columns - moved, shifts=shifts, courses=moved)

    def with_past(self, earlier: Array) -> Design:
        """With the lags, and without the first rows of each series."""
        if not len(earlier):
            return self
        kept = earlier[-1] != BEFORE_START

        def windows(columns: Array, absent: tuple[float, float]) -> Array:
            return windows_of(columns, earlier, absent).compress(kept, axis=1)

        return self._replace(
            columns=windows(self.columns, UNKNOWN),
            shifts=None if self.shifts is None else self.shifts[:, kept],
            courses=None if self.courses is None else windows(self.courses, (0, 0)),
        )


def _design(
    columns: Array, context: Context, levels: Array, precedes: Array, some: Sorted | None = None
) -> Design:
    """The columns less their contexts' shifts. `precedes` is as `Context.after` takes it.

    `some` are the columns' `sorted_rows`, if those are at hand.
    """
    kinds = describe_columns(columns, some)
    if not context.columns:
        return Design(columns, kinds, context)
    context = context.fitted_to(columns, levels).after(precedes, columns, levels)
    shifts = np.ascontiguousarray(context.shift_at(levels).T)
    adjusted = np.subtract(columns, shifts, order="C")
    # What contexts determine is a constant, but for the error with which they were solved.
    tolerance = 1e-9 if len(context.columns) == 1 else 1e-3
    extent = np.fmax.reduce(adjusted, axis=1) - np.fmin.reduce(adjusted, axis=1)
    for i in np.flatnonzero(extent < tolerance * np.abs(shifts).max(axis=1)):
        adjusted[i] = np.nanmean(adjusted[i])
    return Design(adjusted, kinds, context, shifts)


@dataclass(frozen=True)
class Training:
    """A table that is ready for the search.

    Attributes
    ----------
    roles : what its columns are for.
    precedes : (contexts, p) a mask of the variables that are in an earlier tier than a context.
    known : the constraints that the search obeys, among the variables and their lags.
    rows : in time order, with NaN for codes. `order` holds their positions in the table.
    codes : (variable, value) for each of those codes.
    suspects : the far cells that the search goes without.
    terms : (terms, n) the trends and seasons that are taken out.
    searched : the rows as the search sees them.
    weights : under 1 by the share of the rows that fitting the shifts has used up.
    adjustments : what has been set aside so far.
    method, penalty : the estimator's.
    refines : False keeps to the published algorithms, which know no curves or experiments.
    cleans : whether weights allow for drift, and the search may take logarithms.
    """

    roles: Roles
    precedes: Array
    known: Constraints
    rows: Rows
    codes: tuple[tuple[int, float], ...]
    suspects: list[Cells]
    terms: Array
    searched: Design
    weights: Array
    adjustments: list[Adjustment]
    method: str
    penalty: float
    refines: bool
    cleans: bool

    def is_serial(self, sample: Sample) -> bool:
        """Whether rows depend on earlier ones, with no lags to account for it."""
        return not len(self.rows.earlier) and is_serial(sample, self.rows.columns)

    def graph(self, sample: Sample, serial: bool, progress: Progress = iter) -> Graph:
        """The graph of a sample of these rows."""
        known = self.known
        penalty = self.penalty
        find = partial(discover, start=self.method, refine=self.refines, penalty=penalty)
        graph = find(sample, known, progress=progress)
        if self.refines and self.searched.context.columns:
            _, backward = experiment_confidence(sample, graph.parents, self.searched.context)
            if (revised := _reversed(known, backward > 0)) is not None:
                graph = find(sample, revised, progress=progress)
        if self.refines and penalty:
            graph = without_curve_edges(sample, graph, known.required, penalty)
        return with_whitened_parents(sample, graph, known, penalty) if serial else graph

    def equations(self, sample: Sample, graph: Graph, serial: bool) -> Equations:
        """The graph's weights in a sample."""
        parents = graph.parents[: len(self.roles.variables)]
        equations = fit_equations(sample, parents)
        return with_drift(sample, parents, equations, self.cleans) if serial else equations

    def in_logarithms(self, sample: Sample, graph: Graph) -> Training:
        """With logarithms of the skewed columns, if the graph's equations fit those better."""
        if not self.cleans:
            return self
        two_valued = self.searched.kinds.two_valued
        skewed = skewed_columns(masked(self.rows.columns, self.suspects), two_valued)
        if not len(skewed):
            return self
        columns = np.array(masked(self.rows.columns, self.suspects), order="C")
        columns[skewed] = np.log(columns[skewed])
        design = self._design_of(columns, [])
        parents = graph.parents[: len(columns)]
        counted = ~two_valued & ~sample.constant[: len(columns)]
        log_jacobian = np.nanmean(columns[skewed[counted[skewed]]], axis=1).sum()
        nats = disturbance_entropy(design.sample(self.weights), parents, counted) + log_jacobian
        if nats >= disturbance_entropy(sample, parents, counted):
            return self
        records = [Adjustment(self.roles.variables[i], LOGARITHM) for i in skewed]
        return replace(self, searched=design, adjustments=self.adjustments + records)

    def fit(self, progress: Progress = iter) -> tuple[FittedLiNGAM, Training, Design]:
        """The fitted form; the table as the search saw it; and the rows that gave the weights."""
        design = self.searched
        sample = design.sample(self.weights)
        serial = self.is_serial(sample)
        graph = self.graph(sample, serial, progress)
        final = self.in_logarithms(sample, graph)
        if final is not self:
            graph = final.graph(final.searched.sample(self.weights), serial, progress)
        equations = self.equations(sample, graph, serial)
        verdicts = judge_edges(sample, equations, graph.parents, self.known)
        if self.refines and design.context.columns:
            verdicts = verdicts.raised_to(
                experiment_confidence(sample, graph.parents, design.context)[0]
            )
        model = model_of(sample, graph, design.kinds, equations, verdicts, design.courses)
        columns, levels, earlier, order = self.rows
        variables = self.roles.variables
        adjustments = list(final.adjustments)
        if self.suspects:
            del sample, equations  # as large as the table, and made again from the cells that stay
            means = model.mean + design.context.shift_at(levels)
            wild = wild_cells(model, columns, means, earlier, self.suspects)
            adjustments += of_suspects(self.suspects, wild, variables, order)
            design = self._design_of(columns, wild)
            sample = design.sample(self.weights)
            equations = self.equations(sample, graph, serial)
            model = model_of(sample, graph, design.kinds, equations, verdicts, design.courses)
        adjustments += [Adjustment(variables[i], DRIFT) for i in equations.drifting]
        fitted = FittedLiNGAM(
            schema=self.roles.schema,
            variables=variables,
            context=design.context,
            series_column=self.roles.series,
            clock=self.roles.clock,
            model=model,
            adjustments=adjustments,
            codes=self.codes,
            n_rows=sample.size,
        )
        return fitted, final, design

    def _design_of(self, columns: Array, hidden: list[Cells]) -> Design:
        _, levels, earlier, _ = self.rows
        readings = masked(columns, hidden)
        design = _design(readings, self.searched.context, levels, self.precedes)
        design = design.with_courses_removed(self.terms, levels).with_past(earlier)
        return design.without_copy(readings, columns, hidden)


def _reversed(known: Constraints, backward: Array) -> Constraints | None:
    """Constraints that turn these edges round, as far as the others allow; None if none do."""
    after = known.after.copy()
    for effect, cause in np.argwhere(backward).tolist():
        if not after[effect, cause] and known.allowed[cause, effect]:
            later = after[:, cause].copy()
            later[cause] = True
            after[later] |= after[effect]
            after[later, effect] = True
    if (after == known.after).all():
        return None
    return Constraints(known.required, known.allowed & ~after.T, after)


def _without_effects(
    roles: Roles, knowledge: Knowledge, columns: Array, encoded: Array, cleans: bool
) -> Roles:
    """Without the text columns that are effects: adjusting for one would link its causes."""
    if not roles.guessed:
        return roles
    if cleans:
        columns = masked(columns, find_codes(columns)[0])
    after = knowledge.of_table.after
    effects = []
    for j in roles.guessed:
        is_last = after[j, roles.variables].all()
        is_placed = after[roles.variables, j].any() or after[j, roles.variables].any()
        if is_last or (not is_placed and is_effect(columns, encoded[:, j])):
            effects.append(j)
    return roles._replace(
        context=[j for j in roles.context if j not in effects],
        left_out=roles.left_out + [Adjustment(j, EFFECT) for j in effects],
    )


def _determined(roles: Roles, knowledge: Knowledge, rows: Rows, design: Design) -> list[Adjustment]:
    """The variables that vary only between contexts. A required edge at one is refused."""
    if not roles.context:
        return []

    def varies(columns: Array) -> Array:
        return np.asarray(np.fmax.reduce(columns, axis=1) > np.fmin.reduce(columns, axis=1))

    hidden = np.flatnonzero(varies(rows.columns) & ~varies(design.columns)).tolist()
    header = roles.schema.header
    required = knowledge.same_time.required
    for i in (i for i in hidden if required[i].any() or required[:, i].any()):
        moves = [np.abs(design.context.shifts[block, i]).max() for block in design.context.blocks]
        raise ValueError(
            f"{header.shown(roles.variables[i])!r} varies only between the values of the context "
            f"{header.shown(roles.context[np.argmax(moves)])!r}, which hides its required edge. "
            "Drop that column from X; estimate_effect can take it as groups."
        )
    return [Adjustment(roles.variables[i], DETERMINED) for i in hidden]


def _check_rows(roles: Roles, rows: Rows, n_shifts: int) -> None:
    p, n = rows.columns.shape
    if n - n_shifts <= p:
        raise ValueError(
            f"A causal graph needs more rows than columns and context values together, but X has "
            f"{n} rows, {p} columns and {n_shifts + len(roles.context)} values."
        )
    if lags := len(rows.earlier):
        q = p * (lags + 1)
        check_limit("columns with their lags", q, MAX_VARIABLES, "Use fewer lags or columns.")
        if (n_whole := np.count_nonzero(rows.earlier[-1] >= 0)) <= q:
            raise ValueError(
                f"lags={lags} needs more than {q} rows that have a row {lags} steps earlier in "
                f"their series, but X has {n_whole}."
            )


def prepare(
    table: Table,
    roles: Roles,
    encoded: Array,
    knowledge: Knowledge,
    *,
    lags: int | str,
    method: str,
    penalty: float,
    refines: bool,
    cleans: bool,
) -> Training:
    """Put a table in time order, clean it, and lay out its lags."""
    series = series_codes(roles.schema, table, roles.series)
    times = roles.clock.times(table, encoded)
    are_dates = roles.clock.column is None or roles.schema.kinds[roles.clock.column] == TIME
    roles = roles._replace(clock=roles.clock.set_by(times, series, are_dates))
    timeline = roles.clock.timeline(times, series, table.n_rows)
    if lags != 0:
        check_one_row_a_time(timeline)
    is_timed = times is not None or series is not None
    if is_timed:
        encoded = encoded[timeline.order]
    values = encoded if len(roles.variables) == table.n_columns else encoded[:, roles.variables]
    columns = check_columns(values, [roles.schema.header.names[j] for j in roles.variables])

    roles = _without_effects(roles, knowledge, columns, encoded, cleans)
    context = Context.unfitted(roles.schema, roles.context, len(columns))
    levels = context.levels(encoded)
    some = sorted_rows(columns)
    codes, suspects = find_suspects(columns, levels, some) if cleans else ([], [])
    rows = Rows(masked(columns, codes), levels, timeline.earlier(0), timeline.order)
    readings = masked(rows.columns, suspects)
    precedes = knowledge.of_table.after.take(roles.context, 0).take(roles.variables, 1)
    design = _design(readings, context, levels, precedes, some if readings is columns else None)
    adjustments = roles.left_out + of_cells(CODE, codes, roles.variables, timeline.order)
    adjustments += _determined(roles, knowledge, rows, design)

    terms = np.empty((0, table.n_rows))
    if cleans:
        in_time_order = is_timed or lags != 0
        terms, courses = calendar_terms(design.columns, readings, timeline.dates, in_time_order)
        adjustments += [Adjustment(j, kind) for kind in courses for j in roles.variables]
        design = design.with_courses_removed(terms, levels)
    if isinstance(lags, str):
        lags = choose_lags(design.columns, timeline, knowledge.lag_allowed)
    rows = rows._replace(earlier=timeline.earlier(int(lags)))
    n_shifts = design.context.n_shifts
    _check_rows(roles, rows, n_shifts)
    design = design.with_past(rows.earlier).without_copy(readings, rows.columns, suspects)
    unused = (1 - n_shifts / table.n_rows) * (1 - len(terms) / table.n_rows)
    return Training(
        roles=roles,
        precedes=precedes,
        known=knowledge.with_lags(int(lags)),
        rows=rows,
        codes=tuple((int(i), x) for i, at in codes for x in np.unique(columns[i, at]).tolist()),
        suspects=suspects,
        terms=terms,
        searched=design,
        weights=np.full(design.columns.shape[1], unused, np.float32),
        adjustments=adjustments,
        method=method,
        penalty=penalty,
        refines=refines,
        cleans=cleans,
    )
