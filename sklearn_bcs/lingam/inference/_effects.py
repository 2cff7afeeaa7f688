"""How large a total effect is: least squares, with an interval that holds in awkward data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..._core import Array, resolve_constraints
from ..._core.results import Table
from ..._core.sklearn_private import validate_params
from ..._tables import Table as Source
from ..._tables import check_same_length, match_by_index, read_features, read_table
from .._fitted import UNKNOWN, FittedLiNGAM
from .._lingam import LiNGAM
from ..preprocessing._adjustments import SEASON, TREND
from ..preprocessing._calendar import calendar_terms, is_sorted
from ..preprocessing._columns import MANY_ROWS, some_rows
from ..preprocessing._context import Context
from ..preprocessing._time import Timeline, autocorrelations, windows_of
from ..search._prune import EXACT
from ..search._series import DRIFTING, is_autocorrelated
from ._adjustment_sets import adjustment_sets, link_text_cause, same_time_links

_LEVEL = 0.975  # of the upper end of a 95% interval
_NEARLY_WHOLE = 0.95  # a column that is adjusted for only as a precaution may cost few rows
_BLOCKS = 16  # stretches of a series, which count as independent where its rows are not


class _Regression(NamedTuple):
    """Rows in time order, each array with one column of the table a row.

    Attributes
    ----------
    outcome : (n,)
    treatments : (m, n) the cause; or for a text cause, an indicator of each value but the first.
    candidates : (p, n) the variables, some of which are adjusted for.
    controls : (k, n) what is always adjusted for: the past, trends and seasons.
    context, levels : the contexts that are adjusted for, and each row's levels of them.
    clusters : (n,) each row's group, from 0; or None.
    """

    outcome: Array
    treatments: Array
    candidates: Array
    controls: Array
    context: Context
    levels: Array
    clusters: Array | None

    def mapped(self, change: Callable[[Array], Array]) -> _Regression:
        """With one change to the outcome, the treatments, the candidates and the controls."""
        return _Regression._make([*map(change, self[:4]), *self[4:]])


class _Fit(NamedTuple):
    """A regression's slopes (m,), and on the rows that it used, what each adds to them."""

    slopes: Array
    rows: Array
    residuals: Array
    influence: Array  # (m, rows) slopes = influence @ outcome
    leverage: Array
    spare: float  # the share of the rows that the other terms have not used up


def _least_squares(regression: _Regression, chosen: Array) -> _Fit | None:
    """On the rows that lack nothing. None if those are too few, or the cause does not vary."""
    outcome, treatments, candidates, controls, context, levels, _ = regression
    m = len(treatments)
    terms = np.vstack([outcome, treatments, candidates[chosen], controls])
    rows = np.flatnonzero(~np.isnan(terms.sum(axis=0)))
    if len(rows) <= len(terms) + 1:
        return None
    terms = terms.take(rows, axis=1) if len(rows) < len(outcome) else terms
    terms -= terms.mean(axis=1, keepdims=True)
    units = np.linalg.norm(terms, axis=1) + 1e-300
    terms /= units[:, None]
    n_terms = len(terms) - 1
    if context.columns:
        context = context.fitted_to(terms, levels[rows])
        terms -= context.shift_at(levels[rows]).T
        n_terms += context.n_shifts
    ends, others = terms[: m + 1], terms[m + 1 :]
    ends -= np.linalg.lstsq(others @ others.T, others @ ends.T, rcond=EXACT)[0].T @ others
    products = ends[1:] @ ends[1:].T
    if len(rows) <= n_terms + 1 or np.linalg.eigvalsh(products)[0] < EXACT:
        return None
    influence = np.linalg.solve(products, ends[1:])
    slopes = influence @ ends[0]
    return _Fit(
        slopes=slopes * units[0] / units[1 : m + 1],
        rows=rows,
        residuals=(ends[0] - slopes @ ends[1:]) * units[0],
        influence=influence / units[1 : m + 1, None],
        leverage=np.einsum("kr,kr->r", influence, ends[1:]),
        spare=1 - n_terms / len(rows),
    )


def _interval(fit: _Fit, clusters: Array | None) -> Array:
    """(4, m): the slopes, their standard errors, and the ends of their intervals.

    The errors are the jackknife's over rows or clusters, which allows for any spread. The degrees
    of freedom count the clusters that carry weight (Satterthwaite 1946), and a skewed estimate gets
    more room on its long side (Johnson 1978).
    """

    def totals(values: Array) -> Array:
        if clusters is None:
            return values
        return np.array([np.bincount(clusters[fit.rows], row) for row in values])

    left_in = np.maximum(1 - totals(fit.leverage[None]), 1e-6)
    scores = totals(fit.influence * fit.residuals) / left_in / np.sqrt(fit.spare)
    errors = np.linalg.norm(scores, axis=1)
    shares = totals(fit.influence**2)
    freedom = shares.sum(axis=1) ** 2 / np.square(shares).sum(axis=1) - 1
    t = stdtrit(np.maximum(freedom, 1), _LEVEL)
    skew = ((scores / (errors[:, None] + 1e-300)) ** 3).sum(axis=1) * (2 * t**2 + 1) / 6
    low = fit.slopes - errors * (t - np.minimum(skew, 0))
    high = fit.slopes + errors * (t + np.maximum(skew, 0))
    return np.array([fit.slopes, errors, low, high])


def _allowing_for_time(regression: _Regression, fit: _Fit, before: Array | None) -> _Regression:
    """In steps from the row `before` if the residuals drift; in blocks if rows are dependent."""
    if regression.clusters is not None or is_sorted(regression.outcome[None])[0]:
        return regression
    n = len(regression.outcome)
    blocks = np.arange(n) * _BLOCKS // n
    if before is not None and autocorrelations(fit.residuals) > DRIFTING:
        steps = regression.mapped(lambda x: np.where(before < 0, np.nan, x - x[..., before]))
        return steps._replace(clusters=blocks)
    is_serial = is_autocorrelated(fit.influence * fit.residuals).any()
    return regression._replace(clusters=blocks) if is_serial else regression


def _read_groups(groups: Any, table: Source) -> Array:
    """Each row's group, from 0. Rows without one are a group together."""
    if np.ndim(groups):
        given = match_by_index(groups, table, "groups")
        column = read_table(np.asarray(given).reshape(-1, 1)).column(0)
        check_same_length(table.n_rows, len(column.values))
    else:
        column = table.column(table.header.position(groups, "groups"))
    distinct, positions = column.levels()
    if len(distinct) < 2:
        raise ValueError("groups must tell at least two groups of rows apart.")
    return np.asarray(positions % len(distinct))


def _is_nested(treatments: Array, codes: Array) -> bool:
    """Whether the cause is the same in all the rows that share a code."""
    pairs = np.vstack([np.nan_to_num(codes), treatments])[:, ~np.isnan(treatments[0])]
    pairs = pairs[:, np.argsort(pairs[0])]
    steps = np.diff(pairs, axis=1)
    return not steps[1:, steps[0] == 0].any()


class _Question:
    """A table in time order, and the two of its columns that are asked about."""

    def __init__(self, model: LiNGAM, table: Source, cause: Any, effect: Any) -> None:
        self.fitted: FittedLiNGAM = model._fitted
        fitted = self.fitted
        header = fitted.schema.header
        self.cause = header.position(cause, "cause")
        self.effect = header.position(effect, "effect")
        knowledge = model.required_edges, model.forbidden_edges, model.tiers
        self.after = resolve_constraints(header, *knowledge).after
        if self.cause == self.effect or self.after[self.cause, self.effect]:
            raise ValueError(
                f"{cause!r} must be able to precede {effect!r}, but they are the same column, or "
                "tiers or required_edges put them in the other order."
            )
        rows = fitted.read(table)
        if model._cleans:
            rows = fitted.cleaned(rows, spared=self.effect)
        encoded = fitted.schema.encode(table)
        self.timeline: Timeline = fitted.timeline(table, encoded)
        self.encoded = encoded[self.timeline.order]
        self.columns = rows.columns[:, self.timeline.order]
        self.is_declared = not isinstance(model.context_columns, str)

    def _terms(self, j: int) -> tuple[Array, list[str]]:
        """A variable; or indicators of a text column's values but the first, and their names."""
        fitted = self.fitted
        if j in fitted.variables:
            return self.columns[[fitted.variables.index(j)]], [""]
        codes = self.encoded[:, j]
        seen = np.unique(codes[codes > 0]).astype(int)
        if j not in fitted.schema.vocabularies or len(seen) < 2:
            name = fitted.schema.header.shown(j)
            raise ValueError(f"Column {name!r} must be a variable, or have two categories or more.")
        keys = fitted.schema.vocabularies[j].keys()
        first, *others = (keys[code - 1] for code in seen)
        indicators = np.where(codes > 0, np.equal.outer(seen[1:], codes), np.nan)
        return indicators, [f"{value} against {first}" for value in others]

    def regression(self, clusters: Array | None) -> tuple[_Regression, list[str]]:
        """The same-time regression, and the name of each treatment."""
        fitted = self.fitted
        treatments, contrasts = self._terms(self.cause)
        outcomes, _ = self._terms(self.effect)
        if len(outcomes) > 1:
            raise ValueError("An effect in words must have two values. Convert it to numbers.")
        ends = [self.cause, self.effect]
        is_later = self.after[:, self.cause] | self.after[:, self.effect]
        contexts = [j for j in fitted.context.columns if j not in ends and not is_later[j]]
        clusters = None if clusters is None else clusters[self.timeline.order]
        # A cause that was assigned by store cannot be compared within stores. They are its units.
        units = [j for j in contexts if _is_nested(treatments, self.encoded[:, j])]
        if units and clusters is None:
            coarsest = min(units, key=fitted.schema.n_categories)
            clusters = np.nan_to_num(self.encoded[:, coarsest]).astype(int)
        context = Context.unfitted(fitted.schema, [j for j in contexts if j not in units], 0)
        controls = windows_of(self.columns, self.timeline.earlier(fitted.lags), UNKNOWN)
        controls = controls[len(self.columns) :]
        controls = controls[~np.isnan(controls).all(axis=1)]
        if fitted.adjusted(TREND, SEASON):
            shifts = np.transpose(fitted.context.shift_at(fitted.context.levels(self.encoded)))
            terms, _ = calendar_terms(
                self.columns - shifts, self.columns, self.timeline.dates, True
            )
            controls = np.vstack([controls, terms])
        levels = context.levels(self.encoded)
        found = _Regression(
            outcomes[0], treatments, self.columns, controls, context, levels, clusters
        )
        return found, contrasts

    def sets(self, regression: _Regression) -> list[Array]:
        """Masks (p,) of the variables to adjust for."""
        fitted = self.fitted
        links = same_time_links(fitted)
        if self.cause not in fitted.variables:
            codes = self.encoded[:, self.cause]
            link_text_cause(links, fitted, self.cause, codes, self.columns, self.is_declared)
        has_ends = ~np.isnan(regression.outcome + regression.treatments[0])
        present = np.zeros(len(self.after))
        present[fitted.variables] = (self.columns == self.columns) @ (
            has_ends / max(has_ends.sum(), 1)
        )
        ends = self.cause, self.effect
        found = adjustment_sets(links, self.after, present > 0, *ends, present >= _NEARLY_WHOLE)
        return [mask[fitted.variables] for mask in found]

    def names(self, regression: _Regression, chosen: Array) -> tuple[str, ...]:
        """The columns that a regression adjusts for, in the table's order."""
        columns = [*np.compress(chosen, self.fitted.variables), *regression.context.columns]
        return tuple(self.fitted.schema.header.names[j] for j in sorted(columns))


def _estimate(
    regression: _Regression, sets: list[Array], before: Array | None
) -> tuple[Array, Array]:
    """The `_interval` of the first set that fits, widened to span the others'; and that set."""
    found: list[tuple[Array, Array]] = []
    for chosen in sets:
        fit = _least_squares(regression, chosen)
        if fit is not None and not found:
            timed = _allowing_for_time(regression, fit, before)
            fit = fit if timed is regression else _least_squares(timed, chosen)
            regression = timed
        if fit is not None:
            found.append((_interval(fit, regression.clusters), chosen))
    if not found:
        raise ValueError(
            "The effect cannot be estimated: too few rows have the cause, the effect and all the "
            "columns that precede the cause, or those columns determine the cause."
        )
    intervals = np.array([interval for interval, _ in found])
    spanning = [*intervals[0, :2], intervals[:, 2].min(axis=0), intervals[:, 3].max(axis=0)]
    return np.array(spanning), found[0][1]


def _extreme_sets(regression: _Regression, sets: list[Array]) -> list[Array]:
    """For a large table: the first set, and those with the extreme estimates on some rows."""
    rows = some_rows(len(regression.outcome), MANY_ROWS)
    if isinstance(rows, slice):
        return sets
    some = regression.mapped(lambda x: x[..., rows])._replace(levels=regression.levels[rows])
    fits = [_least_squares(some, chosen) for chosen in sets]
    if any(fit is None for fit in fits):
        return sets
    slopes = np.array([fit.slopes for fit in fits if fit is not None])
    return [sets[k] for k in sorted({0, *slopes.argmin(axis=0), *slopes.argmax(axis=0)})]


@validate_params({"model": [LiNGAM], "X": ["array-like"]}, prefer_skip_nested_validation=True)
def estimate_effect(model: LiNGAM, X: Any, cause: Any, effect: Any, *, groups: Any = None) -> Table:
    """Estimate the total effect of one column on another, with a 95% interval.

    Asking says that `cause` precedes `effect`. The estimate is a regression on the cause and on
    what precedes it, whether or not the graph has a path between the two. It holds if no cause of
    both is missing from the table.

    Parameters
    ----------
    model : LiNGAM
        A fitted model. Its graph and its `tiers` say what to adjust for.
    X : array-like of shape (n_samples, n_features)
        The rows, usually those that it was fitted on. A regression uses those that have all its
        columns. Codes count as missing, and every other value of the effect counts.
    cause : column
        By name or index. Each value of a text column is compared with the first in sorted order.
    effect : column
        Of a text column with two values, it is the chance of the later one in sorted order.
    groups : column or array-like of shape (n_samples,), default=None
        Rows of one group, such as a school, may depend on each other.

    Returns
    -------
    Table
        A row for each `lag`, and for a text cause, for each `contrast`. `estimate` is the change
        in the effect for one unit of the cause, and `standard_error` its error, when the columns
        in `adjusted_for` are held. `low` and `high` span the intervals of every adjustment that
        the undecided arrows allow. They allow for skew, and for a spread that changes.

    See Also
    --------
    find_root_causes : Which equation broke in some unusual rows.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_bcs.lingam import LiNGAM, estimate_effect
    >>> age, chance, noise = np.random.default_rng(0).laplace(size=(3, 2000))
    >>> dose = age + chance
    >>> X = np.column_stack([age, dose, 2 * dose - 3 * age + noise])
    >>> found = estimate_effect(LiNGAM().fit(X), X, cause=1, effect=2)
    >>> found.estimate.round(1), found.adjusted_for[0]
    (array([2.]), ('x0',))
    """
    table = read_features(model, X, reset=False)
    question = _Question(model, table, cause, effect)
    regression, contrasts = question.regression(
        None if groups is None else _read_groups(groups, table)
    )
    sets = question.sets(regression)
    lags = question.fitted.lags
    earlier = question.timeline.earlier(max(lags, 1))
    before = earlier[0] if model._cleans and not lags else None
    results = []
    adjusted_for = np.empty(lags + 1, object)
    for lag, sources in enumerate([np.arange(table.n_rows), *earlier[:lags]]):
        # A local projection (Jordà 2005): the effect some steps later, on the cause now.
        outcome = np.full(table.n_rows + 2, np.nan)
        outcome[sources] = regression.outcome
        later = regression._replace(outcome=outcome[:-2])
        result, chosen = _estimate(later, _extreme_sets(later, sets), before)
        results.append(result)
        adjusted_for[lag] = question.names(regression, chosen)
    estimate, standard_error, low, high = np.hstack(results)
    return Table(
        contrast=np.tile(contrasts, lags + 1),
        lag=np.repeat(np.arange(lags + 1), len(contrasts)),
        estimate=estimate,
        standard_error=standard_error,
        low=low,
        high=high,
        adjusted_for=np.repeat(adjusted_for, len(contrasts)),
    )
