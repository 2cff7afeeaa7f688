"""Rows that are unlike the sample, so that a graph cannot agree with Python by luck."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core import Array
from ..._tables.times import DAYS_A_WEEK, SECONDS_A_DAY
from .._description import MISSING_VALUE, NUMBER, TEXT, TIME, UNKNOWN, UNUSED, ColumnDescription
from .._graph import by_column
from .._inputs import EXACT_IN_DOUBLE, MISSING
from .._jumps import MOST_PROBED
from .._steps.encoders import unseen_value
from .answers import Answers

_GROUP_ROWS = 16  # of each kind of probe
_MIXED_ROWS = 128
_FACTORS = (0.0, -1.0, 1e-3, 0.37, 10.0, 1e3)
_MOST_COLUMNS = 128  # that get a probe each; in a wider table, a probe changes several
_BESIDE = 1e-5  # relative to a threshold: near it, and further than float32 rounds
_SECONDS_A_WEEK = DAYS_A_WEEK * SECONDS_A_DAY
_N_LINES = 8  # between rows of different labels
_POINTS_A_LINE = 12
_TEXT_CHANGES = ("{}é", "{0} {0}", " {}", "Ünï-{}'s 大小, ß_1.", "x")


class Probes:
    """Makes groups of probe rows from a sample's cells. The same sample gives the same probes."""

    def __init__(self, answers: Answers, cells: Array, columns: list[ColumnDescription]) -> None:
        self._answers = answers
        self._cells = cells
        self._columns = columns
        self._rng = np.random.default_rng(0)
        is_free = [column.kind == NUMBER and not column.categories for column in columns]
        self._free = np.flatnonzero(is_free)  # the columns that may hold any number

    def _rows(self, n_rows: int = _GROUP_ROWS) -> Array:
        return self._cells[self._rng.integers(len(self._cells), size=n_rows)]

    def _numbers(self, rows: Array) -> Array:
        return rows[:, self._free].astype(float)

    def _scaled(self) -> Iterator[Array]:
        """Zeros, and negated, small and large numbers: in every column, then in some."""
        for factor in _FACTORS:
            rows = self._rows()
            rows[:, self._free] = factor * self._numbers(rows)
            yield rows
        rows = self._rows(_MIXED_ROWS)
        numbers = self._numbers(rows)
        is_changed = self._rng.random(numbers.shape) < self._rng.random((len(rows), 1)) / 2
        factors = self._rng.choice(_FACTORS, numbers.shape)
        rows[:, self._free] = np.where(is_changed, factors * numbers, numbers)
        yield rows

    def _mixed(self) -> Array:
        """Each cell from another row, so that whole numbers stay whole."""
        picks = self._rng.integers(len(self._cells), size=(_MIXED_ROWS, len(self._columns)))
        return np.take_along_axis(self._cells, picks, axis=0)

    def _shuffled(self) -> Array:
        """Mixed rows with other categories, and with numbers and times moved."""
        rng = self._rng
        rows = self._mixed()
        numbers = self._numbers(rows)
        # Half of the rows keep their signs, for steps that take only positive numbers.
        numbers[::2] += rng.normal(size=numbers[::2].shape)
        rows[:, self._free] = numbers * rng.lognormal(0, 0.5, numbers.shape)
        for j, column in enumerate(self._columns):
            if column.kind == TIME:
                rows[:, j] += np.round(rng.exponential(_SECONDS_A_WEEK, len(rows)))
            elif column.categories:
                chosen = rng.permutation(len(column.categories))[: len(rows)]
                rows[: len(chosen), j] = [column.categories[k] for k in chosen]
        return np.concatenate([rows[::2], rows[1::2]])

    def _each_column(self, values: dict[int, Any]) -> Iterator[Array]:
        """A value in each of some columns by itself, then in all at once."""
        rows = self._rows(2 * min(len(values), _MOST_COLUMNS))
        for k, (j, value) in enumerate(values.items()):
            rows[k % _MOST_COLUMNS :: min(len(values), _MOST_COLUMNS), j] = value
        yield rows
        rows = self._rows(1 if values else 0)
        rows[:, list(values)] = np.array(list(values.values()), rows.dtype)
        yield rows

    def _missing_and_unseen(self) -> Iterator[Array]:
        dtypes = [t.dtype for t in by_column(self._answers.part.inputs)]
        missing = {}
        unseen = {}
        for j, column in enumerate(self._columns):
            if column.kind != UNUSED and MISSING_VALUE not in column.refuses:
                missing[j] = MISSING[dtypes[j]]
            if column.categories and UNKNOWN not in column.refuses:
                unseen[j] = unseen_value(column.categories, column.kind == TEXT)
        yield from self._each_column(missing)
        yield from self._each_column(unseen)

    def _respelled(self) -> Iterator[Array]:
        """Text with accents, capitals, spaces and punctuation."""
        is_open = [c.kind == TEXT and UNKNOWN not in c.refuses for c in self._columns]
        for change in (str.upper, *(pattern.format for pattern in _TEXT_CHANGES)):
            rows = self._rows(_GROUP_ROWS // 2 if any(is_open) else 0)
            for j in np.flatnonzero(is_open):
                rows[:, j] = [change(text) for text in rows[:, j]]
            yield rows

    def near(self, thresholds: dict[int, Array]) -> list[Array]:
        """Rows on each threshold, just to each side of it, and on the nearest whole number."""
        rows = self._rows(MOST_PROBED if any(map(len, thresholds.values())) else 0)
        groups = [rows.copy() for _ in range(4)]
        for j, values in thresholds.items():
            finite = np.asarray(values, float)[np.abs(values) < EXACT_IN_DOUBLE]
            if j < len(self._columns) and self._columns[j].kind in (NUMBER, TIME) and len(finite):
                chosen = np.resize(self._rng.permutation(finite), MOST_PROBED)
                step = _BESIDE * np.where(chosen == 0, 1.0, np.abs(chosen))
                nearby: list[Array] = [chosen, chosen - step, chosen + step, np.round(chosen)]
                for group, numbers in zip(groups, nearby, strict=True):
                    group[:, j] = np.round(numbers) if self._columns[j].kind == TIME else numbers
        return self._answers.accepted(groups)

    def _across_boundaries(self, rows: Array) -> list[Array]:
        """Rows along lines between neighbours whose labels differ."""
        label = self._answers.part.outputs["label"][0].name
        labels = self._answers(rows).get(label, np.zeros(len(rows))).ravel()
        starts = self._rng.permutation(np.flatnonzero(labels[1:] != labels[:-1]))[:_N_LINES]
        lines = []
        for start in starts:
            line = np.repeat(rows[start : start + 1], _POINTS_A_LINE, axis=0)
            first, last = self._numbers(rows[start : start + 2])
            line[:, self._free] = np.linspace(first, last, len(line))
            lines.append(line)
        return self._answers.accepted(lines)

    def unlike_sample(self) -> list[Array]:
        """Every kind of probe that needs no knowledge of the step, where Python accepts it."""
        scaled = self._scaled() if len(self._free) else ()
        groups = [*scaled, self._mixed(), self._shuffled(), *self._missing_and_unseen()]
        groups = self._answers.accepted([*groups, *self._respelled()])
        if "label" in self._answers.part.outputs and len(self._free):
            lines = [self._cells, *groups]
            for _ in range(2):  # the second time, within the step of each line that crosses
                lines = self._across_boundaries(np.concatenate(lines)) if lines else []
                groups += lines
        return groups
