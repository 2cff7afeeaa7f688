"""Undo what an unfinished update changed in place.

An update should build new objects and assign them to the estimator. Where a copy would cost too
much, such as one user's row of a large array, it changes the old object through this module.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .arrays import Array

# The running update's undo steps, oldest first.
undo_log: ContextVar[list[Callable[[], object]] | None] = ContextVar("undo_log", default=None)


def on_rollback(undo: Callable[[], object]) -> None:
    """Call `undo` if the running `fit_method` does not finish. Register it before the change.

    Only the thread that called the method has its log: workers return results and change nothing.
    """
    log = undo_log.get()
    if log is not None:
        log.append(undo)


def overwrite(array: Array, index: Any, values: Any) -> None:
    """Do `array[index] = values`, in a way that is undone if the update does not finish."""
    before = array[index].copy()
    on_rollback(lambda: array.__setitem__(index, before))
    array[index] = values
