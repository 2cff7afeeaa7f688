"""Building and running Dask graphs whose results do not depend on the workers."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import batched
from typing import Any

import dask
import distributed
from dask import delayed
from dask.base import get_scheduler
from dask.diagnostics import ProgressBar


def tree_reduce(merge: Callable[..., Any], parts: Sequence[Any], *arguments: Any) -> Any:
    """A delayed `merge(first, second, *arguments)` of all parts, always in the same pairs."""
    while len(parts) > 1:
        pairs = batched(parts, 2, strict=False)
        parts = [delayed(merge)(*pair, *arguments) if pair[1:] else pair[0] for pair in pairs]
    return parts[0]


def constant(value: Any) -> Any:
    """A value as one task of a graph, which a worker receives once however many tasks need it."""
    return delayed(value, traverse=False)


def run(task: Any, title: str, progress: bool) -> Any:
    """Compute a delayed value, or a list of them, under a progress bar if one is wanted."""
    progress = progress and sys.stdout.isatty()  # a log would get a line for each redraw
    if progress:
        print(title, flush=True)
    client = getattr(get_scheduler(), "__self__", None)
    if not isinstance(client, distributed.Client):
        with ProgressBar() if progress else nullcontext():
            return dask.compute(task)[0]
    if isinstance(task, list):
        return _collect(client.compute(task), progress)
    future = client.compute(task)
    if progress:
        distributed.progress(future, notebook=False)
        print()
    return future.result()


def _collect(futures: list[distributed.Future], progress: bool) -> list[Any]:
    """The results in order. Each leaves its worker at once, since no worker could hold them all."""
    results = {}
    for future in distributed.as_completed(futures):
        results[future.key] = future.result()
        future.release()
        if progress:
            end = "\n" if len(results) == len(futures) else ""
            print(f"\r{len(results) / len(futures):.0%} Completed", end=end, flush=True)
    return [results[future.key] for future in futures]
