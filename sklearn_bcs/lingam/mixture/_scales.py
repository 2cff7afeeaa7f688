"""The columns as one population with curves sees them: as recorded, or on logarithmic scales."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core import Array
from ._curves import Fit, event_fit, value_fit
from ._problem import Problem, filled_columns

_MOST_STEPS = 7  # a column with no more values than this is a ladder of yes-or-no events
_LEAST_ROWS = 5.0
_SOFTNESS = 0.5  # spreads from a limit within which a value is taken on a logarithmic scale
_NEAREST = 1e-3  # spreads from a limit; the logarithm stops there
_VERY_SKEWED = 2.0  # how many times as long one side of a column is as the other
_SIDES = (0.05, 0.5, 0.95)  # the quantiles that those are measured between


def _among(weights: Array, rows: Array) -> Array:
    """The weights of some rows, with a few rows' worth spread over them if they have less."""
    kept = weights.astype(np.float64) * rows
    return np.asarray(kept + rows * max(_LEAST_ROWS - kept.sum(), 0) / max(rows.sum(), 1) + 1e-30)


def _unbounded(values: Array, low: float, high: float) -> tuple[Array, Array]:
    """Values stretched near their limits so that they have none; and the log slope of that."""
    stretched = values.copy()
    slopes = np.ones(len(values))
    for limit, side in ((low, 1), (high, -1)):
        distances = np.maximum(side * (values - limit), _NEAREST) / _SOFTNESS
        kept = -np.expm1(-distances)
        stretched += side * _SOFTNESS * np.log(kept)
        slopes += 1 / kept - 1
    return stretched, np.log(slopes)


class Scale(NamedTuple):
    """One way to measure the columns.

    Attributes
    ----------
    problem : its columns are the causes: as recorded, with a draw for each missing value.
    targets : the same as effects: with rounded values spread over their intervals.
    steps : the values of each column that has only a few, by its position.
    log_jacobian : each row's, from the problem's units to these.
    """

    problem: Problem
    targets: Array
    steps: dict[int, Array]
    log_jacobian: Array

    def _events(self, i: int) -> list[Array]:
        """Masks of the rows on each value that has a probability. A ladder's last is implied."""
        column = self.problem.columns[i]
        if i in self.steps:
            return [column <= middle for middle in (self.steps[i][1:] + self.steps[i][:-1]) / 2]
        kinds = self.problem.kinds
        return [rows for rows in (column <= kinds.low[i], column >= kinds.high[i]) if rows.any()]

    def column_fit(self, i: int, straight: Array, causes: Array, weights: Array) -> Fit:
        """A hurdle model: whether a column is on each step or limit in turn, and else its value."""
        values = np.zeros(self.problem.n_rows)
        cost = 0.0
        left = np.ones(self.problem.n_rows, bool)
        for happened in self._events(i):
            fit = event_fit(happened, straight, causes, _among(weights, left))
            values += left * fit.values
            cost += fit.cost + len(straight)
            left &= ~happened
        if i in self.steps:
            return Fit(values, cost)
        weights = _among(weights, left)
        fit = value_fit(self.targets[i], straight, causes, weights)
        if not left.all():  # a limit cuts the noise off, at a place that moves with the causes
            kinds = self.problem.kinds
            stretched, log_slopes = _unbounded(self.targets[i], kinds.low[i], kinds.high[i])
            rival = value_fit(stretched, straight, causes, weights)
            rival = Fit(rival.values + log_slopes, rival.cost)
            fit = max(fit, rival, key=lambda each: each.worth(weights))
        return Fit(values + left * fit.values, cost + fit.cost)


def _as_recorded(problem: Problem) -> Scale:
    kinds = problem.kinds
    targets = filled_columns(problem).clip(kinds.low[:, None], kinds.high[:, None])
    is_missing = np.isnan(problem.recorded)
    steps = {}
    for i, column in enumerate(problem.recorded):
        if len(np.unique(column[: 8 * _MOST_STEPS])) <= _MOST_STEPS + 1:  # a quick look first
            values = np.unique(column[~is_missing[i]])
            if len(values) <= _MOST_STEPS:
                steps[i] = values
    columns = np.where(is_missing, targets, problem.recorded)
    return Scale(problem._replace(columns=columns), targets, steps, np.zeros(problem.n_rows))


def _on_logarithms(recorded: Scale) -> Scale:
    """With each very skewed column made symmetric by a shifted logarithm."""
    kinds = recorded.problem.kinds
    columns = recorded.problem.columns.copy()
    targets = recorded.targets.copy()
    kinds = kinds._replace(low=kinds.low.copy(), high=kinds.high.copy())
    within = ~kinds.on_limit(columns)
    within[list(recorded.steps)] = False
    log_jacobian = np.zeros(columns.shape[1])
    for i in np.flatnonzero(within.any(axis=1)):
        low, middle, high = np.quantile(targets[i, within[i]], _SIDES)
        short, long = sorted([middle - low, high - middle])
        if 0 < _VERY_SKEWED * short < long:
            distance = short * long / (long - short)  # from the median to the logarithm's zero
            zero = middle - np.copysign(distance, high + low - 2 * middle)
            unit = (distance - short) / 2  # arcsinh is a logarithm from here on, and finite before
            log_jacobian -= within[i] * np.log(np.hypot(targets[i] - zero, unit))
            for values in (columns, targets, kinds.low, kinds.high):
                values[i] = np.arcsinh((values[i] - zero) / unit)
    problem = recorded.problem._replace(columns=columns, kinds=kinds)
    return Scale(problem, targets, recorded.steps, log_jacobian)


def scales_of(problem: Problem) -> Iterator[Scale]:
    """The columns as recorded; then on logarithms, if any is very skewed."""
    yield (recorded := _as_recorded(problem))
    logarithms = _on_logarithms(recorded)
    if logarithms.log_jacobian.any():
        yield logarithms
