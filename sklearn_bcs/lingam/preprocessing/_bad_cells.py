"""Codes such as -999 and wild readings, told apart from real rare events.

Both lie far from what the rest of their row predicts. But a real event moves the variable's
descendants along with it, so one of the row's far cells is predicted well by the others. A bad
cell moves nothing. It can then be treated as a missing value.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri, pdtrc

from ..._core import Array, saved_as
from ._columns import has_two_values, some_rows, sorted_rows
from ._missing import complete, precision_of
from ._sample import standardize

# Distances, in robust deviations. Skewed and heavy-tailed noise seldom reaches the first. Where
# many cells do, bad cells are about, and those beyond the second would still add false edges.
_FAR = 8.0
_SUSPECT = 4.0
_REMOTE = 50.0  # cells beyond this say nothing of how many are near
_INFESTED = 0.004  # the share of a column's cells that is "many"
_MOST_BAD = 0.08  # a larger share of far cells is part of what the column is
_MOST_CODES = 5  # at one end of a column, as a survey has 97, 98 and 99 for its kinds of gap
_EXPLAINED = 0.1  # a cell is predicted well if this share of its distance is left
_RESPONSE = 3.0  # deviations by which a prediction must move for the rest of a row to respond
_LEAST_RESPONSE = 0.05  # and the share of the cell's own distance
_FULL_RESPONSE = 0.5  # the same without a witness to an event, or among many wild cells
_IN_STEP = 0.9  # the squared cosine of two columns' far cells, if one event moves both
_BY_CHANCE = 0.01  # that any two columns of a table share so many far rows
_LONGEST_TAILS = 3.0  # the most by which the tails may widen the spread of a column's body
_MOST_GROWTH = 12.0  # between two quantiles of a real tail; more is a heap of bad cells
_TAIL_REACH = 2.5  # a power of the growth between two quantiles; 9 deviations if normal
_LEAST_ROWS = 20  # below this, and twice the columns, no cell stands out reliably
_LEARNING_ROWS = 1000  # the covariance of ordinary cells is learned from these,
_ROWS_A_COLUMN = 4  # and these more for each column
_ROUNDS = 3


@saved_as("screen")
@dataclass(frozen=True, eq=False)
class Screen:
    """What ordinary rows look like. It judges each row by itself.

    Attributes
    ----------
    centre, spread : (p,) robust ones, which define the units of the rest.
    precision : (p, p) the inverse covariance of the ordinary cells.
    threshold : (p,) the distance beyond which a cell is far; infinite if none is bad.
    is_infested : (p,) a mask of the columns with many wild cells, two of which in one row may
        look like an event by chance.
    codes : (p, 2) the low and the high value from which on cells stand for "missing", or NaN.
    moves_with : (p, p) a mask of the columns whose far cells come together.
    reach : (p, 2) the lowest and the highest value that the column's tails make plausible.
    """

    centre: Array
    spread: Array
    precision: Array
    threshold: Array
    is_infested: Array
    codes: Array
    moves_with: Array
    reach: Array

    @classmethod
    def passing_all(cls, p: int) -> Self:
        """The screen that finds no bad cell."""
        return cls(
            centre=np.zeros(p),
            spread=np.ones(p),
            precision=np.eye(p),
            threshold=np.full(p, np.inf),
            is_infested=np.zeros(p, bool),
            codes=np.full((p, 2), np.nan),
            moves_with=np.zeros((p, p), bool),
            reach=np.tile([-np.inf, np.inf], (p, 1)),
        )

    def bad_cells(self, columns: Array) -> Array:
        """A mask of the cells of `columns`, one variable a row, to treat as missing."""
        bad = self._is_code(columns)
        if np.isinf(self.threshold).all():
            return bad
        rows = np.flatnonzero(self._may_be_far(columns, bad))
        if len(rows):
            z = np.where(bad[:, rows], np.nan, self._standardized(columns[:, rows]))
            bad[:, rows] |= self._wild(z.T).T
        return bad

    def implausible(self, columns: Array, bad: Array) -> Array:
        """Those `bad` cells that are no part of a long tail either.

        A far value of a variable without descendants may be real. The graph loses nothing without
        it, but the variable's mean and density would.
        """
        found = self._is_code(columns) & bad
        variables, rows = np.divmod(np.flatnonzero(bad), columns.shape[1])
        values = columns[variables, rows]
        low, high = self.reach[variables].T
        found[variables, rows] |= (values < low) | (values > high)
        return np.asarray(found)

    def _is_code(self, columns: Array) -> Array:
        found = np.zeros(columns.shape, bool)
        for i in np.flatnonzero(~np.isnan(self.codes).all(axis=1)):
            low, high = self.codes[i]
            found[i] = (columns[i] <= low) | (columns[i] >= high)
        return found

    def _standardized(self, columns: Array) -> Array:
        z = columns - self.centre[:, None]
        z /= self.spread[:, None]
        return np.asarray(z)

    def _surprise(self, rows: Array) -> Array:
        """How far each cell is from what the rest of its row predicts, in deviations."""
        return np.asarray(np.abs(rows @ (self.precision / np.sqrt(self.precision.diagonal()))))

    def _filled(self, rows: Array, hidden: Array | bool = False) -> Array:
        rows = np.where(hidden, np.nan, rows)
        return complete(rows, self.precision).rows if np.isnan(rows).any() else rows

    def _may_be_far(self, columns: Array, is_code: Array) -> Array:
        """A mask of the rows that `_wild` has to look at. Most pass in single precision."""
        z = np.empty(columns.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(columns - self.centre[:, None], 1 / self.spread[:, None], out=z)
            z[is_code] = np.nan
            incomplete = np.flatnonzero(np.isnan(z.sum(axis=0)))
            z[:, incomplete] = self._filled(z[:, incomplete].T).T
            to_surprise = self.precision / np.sqrt(self.precision.diagonal()[:, None])
            distances = np.abs(to_surprise.astype(np.float32) @ z)
            np.maximum(distances, np.abs(z, out=z), out=distances)
        return np.asarray(~(distances <= self.threshold[:, None].astype(np.float32)).all(axis=0))

    def _wild(self, rows: Array) -> Array:
        """Which cells of standardised rows (n, p) are far, with no response in their row."""
        far = np.abs(rows) > self.threshold
        ordinary = self._filled(rows, far)
        for _ in range(_ROUNDS):  # a bad cell makes its neighbours surprising: take the worst
            excess = self._surprise(ordinary) / self.threshold
            open_rows = np.flatnonzero(excess.max(axis=1) > 1)
            if not len(open_rows):
                break
            far[open_rows, excess[open_rows].argmax(axis=1)] = True
            ordinary[open_rows] = self._filled(rows[open_rows], far[open_rows])
        far &= ~np.isnan(rows)
        distance = np.abs(rows - ordinary) * np.sqrt(self.precision.diagonal())
        surprise = self._surprise(self._filled(rows))
        is_witness = far & (surprise < np.maximum(_SUSPECT / 2, _EXPLAINED * distance))
        # One shock explains every far cell but its own. Among many wild ones, some fit by chance.
        is_event = 2 * is_witness.sum(axis=1, keepdims=True) >= far.sum(axis=1, keepdims=True)
        far &= ~(is_witness & is_event) | self.is_infested
        response = self._filled(rows, far) * np.sign(rows)
        least = np.where(is_event & ~self.is_infested, _LEAST_RESPONSE, _FULL_RESPONSE)
        far &= response < np.maximum(_RESPONSE, least * np.abs(rows))
        if self.moves_with.any():  # a row is an event if each of its far cells has a companion
            is_rare = np.abs(rows) > _SUSPECT
            is_alone = ~(is_rare @ self.moves_with)
            far &= is_alone | (far & is_rare & is_alone).any(axis=1, keepdims=True)
        return np.asarray(far)


def _quantiles(ordered: Array, counts: Array, levels: list[float]) -> Array:
    """(levels, p), interpolated alike from both ends, so that a column's sign does not matter."""
    last = np.maximum(counts - 1, 0)
    positions = np.outer(levels, last)
    below = positions.astype(int)
    columns = np.arange(len(ordered))
    lower = ordered[columns, below]
    upper = ordered[columns, np.minimum(below + 1, last)]
    return np.nan_to_num(lower + (positions - below) * (upper - lower))  # type: ignore[no-any-return]


def _centre_and_spread(ordered: Array, counts: Array) -> tuple[Array, Array]:
    """The medians, and deviations that follow long tails but not a tenth of bad cells."""
    levels = [0.05, 0.15, 0.5, 0.85, 0.95]
    lowest, low, median, high, highest = _quantiles(ordered, counts, levels)
    body = (high - low) / (2 * ndtri(levels[3]))
    tails = (highest - lowest) / (2 * ndtri(levels[4]))
    spread = np.clip(tails, body, _LONGEST_TAILS * body)
    for i in np.flatnonzero(body == 0):  # mostly one value: the others show the column's unit
        distances = np.abs(ordered[i, : counts[i]] - median[i])
        spread[i] = np.quantile(distances[distances > 0], 0.7) if distances.any() else 1.0
    return median, spread


def _reach(ordered: Array, counts: Array) -> Array:
    """How far each tail would go if it kept growing as it does among the ordinary rows."""
    levels = _quantiles(ordered, counts, [0.05, 0.2, 0.5, 0.8, 0.95])
    outer = levels[[0, 4]] - levels[2]
    inner = levels[[1, 3]] - levels[2]
    growth = np.divide(outer, inner, out=np.full(outer.shape, 2.0), where=inner != 0)
    return np.asarray(levels[2] + outer * np.minimum(growth, _MOST_GROWTH) ** _TAIL_REACH).T


def _high_code(column: Array, written: Array, ordered: Array) -> float:
    """Where the highest cells start, if they repeat a few values and a wide gap parts them.

    `written` is the column as the table has it, and `ordered` is a sorted sample of `column`.
    """
    n_present = np.count_nonzero(~np.isnan(column))
    is_code = np.zeros(len(column), bool)
    highest = np.nanargmax(column)
    start = np.nan
    for n_values in range(1, _MOST_CODES + 1):
        is_code |= written == written[highest]
        n_cells = np.count_nonzero(is_code)
        # Several values that fill many rows are more likely the steps of a setting.
        if n_cells >= n_present * (0.5 if n_values == 1 else _MOST_BAD):
            break
        highest = np.nanargmax(np.where(is_code, np.nan, column))
        rest = ordered[ordered <= column[highest]]
        if n_cells >= 2 * n_values and len(rest) and rest[0] < rest[-1]:
            _, spread = _centre_and_spread(rest[None], np.array([len(rest)]))
            if column[is_code].min() - column[highest] > _FAR * spread[0]:
                start = column[is_code].min()
    return float(start)


def _has_tied_end(ordered: Array, counts: Array) -> Array:
    """A mask of the sorted columns that repeat their lowest or their highest value."""
    lowest, second_lowest, second_highest, highest = ordered[
        np.arange(len(ordered)), [0 * counts, 0 * counts + 1, counts - 2, counts - 1]
    ]
    return np.asarray((lowest == second_lowest) | (second_highest == highest))


def _repeats_a_value(written: Array, chosen: Array) -> Array:
    """A mask of the columns in which two of the `chosen` cells are equal."""
    cells = [column[mask].tolist() for column, mask in zip(written, chosen, strict=True)]
    return np.array([len(set(values)) < len(values) for values in cells])


def _columns_in_step(screen: Screen, columns: Array, is_rare: Array) -> Array:
    """Which columns have their rare values in the same rows, and in a steady ratio."""
    p, n = columns.shape
    rows = np.flatnonzero(is_rare.sum(axis=0, dtype=np.uint16) > 1)
    marks = is_rare[:, rows].astype(float)
    together = marks @ marks.T
    np.fill_diagonal(together, 0)
    in_step = together > 1
    if in_step.any():
        values = np.where(marks, screen._standardized(columns[:, rows]), 0.0).clip(-1e50, 1e50)
        squares = values**2 @ marks.T
        products = (values @ values.T) ** 2
        in_step &= products > _IN_STEP * squares * squares.T
        # The rows that carry that ratio: a few huge coincidences are not many rows.
        n_carrying = np.round(products[in_step] / (values**2 @ values.T**2)[in_step])
        counts = np.array([np.count_nonzero(row) for row in is_rare])
        by_chance = np.outer(counts, counts)[in_step] / n
        in_step[in_step] = pdtrc(n_carrying - 1, by_chance) < _BY_CHANCE / p**2
    return np.asarray(in_step)


def _beyond(screen: Screen, columns: Array, distance: Array | float) -> Array:
    """A mask of the cells that are farther than this from their column's centre."""
    reach = screen.spread * distance
    low = screen.centre - reach
    high = screen.centre + reach
    return np.asarray((columns < low[:, None]) | (columns > high[:, None]))


def _marginal_screen(columns: Array, written: Array) -> Screen:
    """What each column shows by itself, and which columns have far cells together."""
    ordered, counts = sorted_rows(columns)
    centre, spread = _centre_and_spread(ordered, counts)
    threshold = np.where(counts >= _LEAST_ROWS, _FAR, np.inf)
    codes = np.full((len(columns), 2), np.nan)
    is_tied = _has_tied_end(*((ordered, counts) if written is columns else sorted_rows(written)))
    for i in np.flatnonzero(is_tied):
        if has_two_values(columns[i]):
            # Never bad. In these units the other value is far, as an event that others may follow.
            spread[i] = np.nanmax(np.abs(columns[i] - centre[i])) / _FAR
            threshold[i] = np.inf
            is_tied[i] = False
    screen = replace(
        Screen.passing_all(len(columns)),
        centre=centre,
        spread=spread,
        threshold=threshold,
        codes=codes,
        reach=_reach(ordered, counts),
    )
    is_rare = _beyond(screen, columns, _SUSPECT)
    # The sorted rows may lack a rare code, and a common one widens the spread until it is not rare.
    for i in np.flatnonzero(is_tied | (_repeats_a_value(written, is_rare) & (threshold < np.inf))):
        some = ordered[i, : counts[i]]
        codes[i, 0] = -_high_code(-columns[i], written[i], -some[::-1])
        codes[i, 1] = _high_code(columns[i], written[i], some)
    has_codes = ~np.isnan(codes).all(axis=1)
    if has_codes.any():  # a repeated value that other columns' readings follow is a real setting
        codes[_columns_in_step(screen, columns, is_rare)[:, ~has_codes].any(axis=1)] = np.nan
        is_rare &= ~screen._is_code(columns)
    return replace(screen, moves_with=_columns_in_step(screen, columns, is_rare))


def code_cells(columns: Array) -> Array:
    """A mask of the cells that hold a code, as far as that shows without a context."""
    if columns.shape[1] < _LEAST_ROWS:
        return np.zeros(columns.shape, bool)
    return _marginal_screen(columns, columns)._is_code(columns)


def lie_apart(some: Array, usual: Array) -> bool:
    """Whether any column's median in `some` rows is far from its values in the `usual` ones."""
    centre, spread = _centre_and_spread(*sorted_rows(usual))
    ordered, counts = sorted_rows(some)
    (median,) = _quantiles(ordered, counts, [0.5])
    return bool(((counts > 0) & (np.abs(median - centre) > _FAR * spread)).any())


def _with_precision(screen: Screen, columns: Array, hidden: Array) -> Screen:
    """The screen in the units of the cells that are not `hidden`, with their precision."""
    p, n = columns.shape
    sample = standardize(np.where(hidden, np.nan, columns), np.ones(n, np.float32), np.zeros(p))
    # A column that is mostly one value varies far less than its other values lie apart.
    n_usual = (columns == screen.centre[:, None]).sum(axis=1)
    is_sparse = sample.constant | (2 * n_usual > (~np.isnan(columns)).sum(axis=1))
    is_judged = np.isfinite(screen.threshold)
    spread = np.where(is_judged & ~is_sparse, sample.scale, screen.spread)
    units = np.where(sample.constant, 1, spread / sample.scale)
    slack = np.maximum(units**2 - 1, 0) * is_judged
    precision = precision_of(sample.correlation + np.diag(slack)) * np.outer(units, units)
    return replace(screen, centre=sample.mean, spread=spread, precision=precision)


def learn_screen(columns: Array, written: Array | None = None) -> Screen:
    """Learn what ordinary rows look like, from `columns`, which holds one variable a row.

    If a context's shifts were taken from them, a code repeats only in the `written` columns.
    """
    p, n = columns.shape
    if n < _LEAST_ROWS + 2 * p:
        return Screen.passing_all(p)
    marginal = _marginal_screen(columns, columns if written is None else written)
    columns = columns[:, some_rows(n, _LEARNING_ROWS + _ROWS_A_COLUMN * p)]
    present = (~np.isnan(columns)).sum(axis=1)
    many = np.maximum(_INFESTED * present, 2)
    is_code = marginal._is_code(columns)
    hidden = is_code | _beyond(marginal, columns, marginal.threshold * (_SUSPECT / _FAR))
    threshold = marginal.threshold
    is_infested = marginal.is_infested
    for _ in range(_ROUNDS):
        screen = _with_precision(marginal, columns, hidden)
        screen = replace(screen, threshold=threshold, is_infested=is_infested)
        bad = screen.bad_cells(columns)
        wild = bad & ~is_code
        has_many_near = (wild & ~_beyond(screen, columns, _REMOTE)).sum(axis=1) > many
        is_natural = wild.sum(axis=1) > _MOST_BAD * present
        threshold = np.select([is_natural, has_many_near], [np.inf, _SUSPECT], threshold)
        is_infested = (is_infested | (wild.sum(axis=1) > many)) & np.isfinite(threshold)
        if (threshold == screen.threshold).all() and ((bad & ~hidden).sum(axis=1) <= many).all():
            break
        hidden = np.where(is_natural[:, None], is_code, bad)
    return replace(screen, threshold=threshold, is_infested=is_infested)
