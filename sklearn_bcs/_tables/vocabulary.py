"""The categories of one column, numbered from 1."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isqrt
from typing import Any, Self

import numpy as np

from .._core import saved_as

UNSEEN = 0  # the code of a category that the vocabulary does not have


@saved_as("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """Keys, as `key_of` spells them, and their codes. It never changes: `extended` makes another.

    The latest keys are kept apart, so that one more user does not copy a million.
    """

    settled: dict[Any, int] = field(default_factory=dict)
    recent: dict[Any, int] = field(default_factory=dict)

    @classmethod
    def of(cls, keys: Iterable[Any]) -> Self:
        """A vocabulary with these keys, numbered in their order."""
        return cls({key: code for code, key in enumerate(dict.fromkeys(keys), start=1)})

    def __len__(self) -> int:
        return len(self.settled) + len(self.recent)

    def __contains__(self, key: Any) -> bool:
        return key in self.settled or key in self.recent

    def code(self, key: Any) -> int:
        """A key's code, or `UNSEEN`."""
        return self.settled.get(key) or self.recent.get(key, UNSEEN)

    def keys(self) -> list[Any]:
        """The keys, in the order of their codes."""
        return [*self.settled, *self.recent]

    def extended(self, keys: Iterable[Any]) -> Vocabulary:
        """With the new ones among `keys`, numbered on in sorted order. Itself, if none is new."""
        new = sorted(key for key in set(keys) if key is not None and key not in self)
        if not new:
            return self
        recent = self.recent | {key: code for code, key in enumerate(new, start=len(self) + 1)}
        if len(recent) > isqrt(len(self.settled)):  # where the two kinds of copy cost the same
            return Vocabulary(self.settled | recent)
        return Vocabulary(self.settled, recent)

    def to_fields(self) -> dict[str, Any]:
        """The keys alone, as an array if that holds them exactly."""
        keys = self.keys()
        if all(type(key) is int and abs(key) < 2**63 for key in keys):
            return {"keys": np.array(keys, dtype=np.int64)}
        return {"keys": keys}

    @classmethod
    def from_fields(cls, keys: Any) -> Self:
        """The inverse of `to_fields`."""
        return cls.of(keys.tolist() if isinstance(keys, np.ndarray) else keys)
