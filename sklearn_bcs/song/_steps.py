"""Work that goes in short steps: a generator that yields between them and returns its result."""

from collections.abc import Callable, Generator, Iterator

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
