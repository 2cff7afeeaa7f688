"""Parallel work, on whichever joblib backend the caller has chosen."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed


def run_tasks[T](
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[T]:
    """Yield `function(*task)` for each task, in order. Workers may be remote."""
    if len(tasks) == 1 or effective_n_jobs(n_jobs) == 1:
        return (function(*task) for task in tasks)
    backend, _ = get_active_backend(prefer="threads")
    # A generator lets progress be reported, and results be freed, as the tasks end.
    return_as = "generator" if backend.supports_return_generator else "list"
    parallel = Parallel(n_jobs=n_jobs, prefer="threads", return_as=return_as)
    return iter(parallel(delayed(function)(*task) for task in tasks))
