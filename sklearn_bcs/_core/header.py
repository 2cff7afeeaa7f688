"""The names of a table's columns, and how a user points to one."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from .saving import saved_as

_MOST_SHOWN = 20  # columns listed in an error message


@saved_as("header")
@dataclass(frozen=True)
class Header:
    """The columns of a table.

    Attributes
    ----------
    names : list of str
        A frame's labels if they are all text, else x0, x1 and so on, as in scikit-learn.
    labels : list of int, or None
        A frame's labels if they are all integers. An integer then names a label, not a position.
    """

    names: list[str]
    labels: list[int] | None = None

    @classmethod
    def of(cls, labels: Sequence[Any] | None, n_columns: int) -> Self:
        """The header of a frame with these labels, or of an array if there are none."""
        if labels is not None and all(isinstance(label, str) for label in labels):
            return cls([str(label) for label in labels])
        names = [f"x{j}" for j in range(n_columns)]
        if labels is None or not all(isinstance(label, Integral) for label in labels):
            return cls(names)
        if list(labels) == list(range(n_columns)):  # pandas' default, where the two agree
            return cls(names)
        return cls(names, [int(label) for label in labels])

    def __len__(self) -> int:
        return len(self.names)

    def with_targets(self, targets: Sequence[str]) -> Header:
        """The columns, then some targets, which are numbered on from the columns."""
        names = [*self.names, *targets]
        if self.labels is None:
            return Header(names)
        first = max(self.labels) + 1
        return Header(names, [*self.labels, *range(first, first + len(targets))])

    def subset(self, columns: Sequence[int]) -> Header:
        """Some of the columns, which integers go on naming as they did in the whole table."""
        if list(columns) == list(range(len(self))):
            return self
        labels = self.labels or range(len(self))
        return Header([self.names[j] for j in columns], [labels[j] for j in columns])

    def shown(self, column: int) -> str | int:
        """A column as the user knows it, for messages."""
        return self.names[column] if self.labels is None else self.labels[column]

    def position(self, column: Any, parameter: str) -> int:
        """Where the column is that `parameter` gives by name, by label or by position."""
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        if isinstance(column, Integral):
            number = int(column)
            if self.labels is None and -len(self) <= number < len(self):
                return number % len(self)
            if self.labels is not None and number in self.labels:
                return self.labels.index(number)
        listed = [repr(self.shown(j)) for j in range(min(len(self), _MOST_SHOWN))]
        if len(self) > _MOST_SHOWN:
            listed.append("...")
        raise ValueError(
            f"{parameter} names an unknown column, {column!r}. The columns are {', '.join(listed)}."
        )

    def positions(self, columns: Any, parameter: str) -> list[int]:
        """Where the columns are that `parameter` gives as a list or as a mask."""
        listed = list(columns)
        if not listed or not all(isinstance(flag, bool | np.bool_) for flag in listed):
            return [self.position(column, parameter) for column in listed]
        if len(listed) != len(self):
            raise ValueError(
                f"{parameter} is a mask of {len(listed)} flags, but X has {len(self)} columns."
            )
        return np.flatnonzero(listed).tolist()


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, with underscores added until it is not taken."""
    while name in taken:
        name += "_"
    return name
