"""Work in pieces: tasks on whichever joblib backend the caller has chosen, and short steps."""

from collections.abc import Callable, Generator, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed


def _boxed(function: Callable[..., Any], *task: Any) -> SimpleNamespace:
    """Dask pickles an object, but takes containers apart and loses named tuples' types."""
    return SimpleNamespace(result=function(*task))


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
    boxes = parallel(delayed(_boxed)(function, *task) for task in tasks)
    return (box.result for box in boxes)


# A generator that yields between its steps, and returns its result.
type Steps[T] = Generator[None, None, T]


class Job[T]:
    """The steps that `start` returns. Iterating takes them, and then there is a `result`."""

    result: T

    def __init__(self, start: Callable[[], Steps[T]]) -> None:
        self._start = start
        self.restart()

    def restart(self) -> None:
        """Forget the steps that were taken."""
        self._n_taken = 0
        self._is_done = False
        self._steps = self._run()

    def _run(self) -> Iterator[None]:
        self.result = yield from self._start()
        self._is_done = True

    def __iter__(self) -> Iterator[None]:
        return self._steps

    def advance(self, n_steps: float) -> bool:
        """Go on until so many steps have been taken in all; whether the work is done."""
        while self._n_taken < n_steps and not self._is_done:
            next(self._steps, None)
            self._n_taken += 1
        return self._is_done


def finished[T](steps: Steps[T]) -> T:
    """The result of taking all the steps."""
    job = Job(lambda: steps)
    job.advance(float("inf"))
    return job.result
