"""Fitted objects as dicts of named fields.

A saved model then holds only arrays and builtins. It names no private class, so classes can move
between releases, and skops has nothing to trust but the estimator.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3

_TAG = "__saved_as__"
_CLASSES: dict[str, Any] = {}
_TAGS: dict[type, str] = {}


def saved_as[Class: type](tag: str) -> Callable[[Class], Class]:
    """Let a dataclass or a NamedTuple be part of a saved model, under a tag that never changes.

    Its fields are saved by name. A class that holds spare room or derived values instead defines
    `to_fields(self) -> dict` and the classmethod `from_fields(cls, **fields)`.
    """

    def register(cls: Class) -> Class:
        _CLASSES[tag] = cls
        _TAGS[cls] = tag
        return cls

    return register


def _fields(value: Any) -> dict[str, Any]:
    if hasattr(value, "to_fields"):
        return dict(value.to_fields())
    if isinstance(value, tuple):
        return dict(value._asdict())  # type: ignore[attr-defined]
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _map_members(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: convert(member) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(convert, value))
    return value


def pack(value: Any) -> Any:
    """`value`, with a tagged dict in place of each object that is `saved_as` something."""
    if type(value) in _TAGS:
        value = {_TAG: _TAGS[type(value)], **_fields(value)}
    return _map_members(pack, value)


def unpack(value: Any) -> Any:
    """The inverse of `pack`."""
    value = _map_members(unpack, value)
    if type(value) is not dict or _TAG not in value:
        return value
    cls = _CLASSES[value.pop(_TAG)]
    return getattr(cls, "from_fields", cls)(**value)
