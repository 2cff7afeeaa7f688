"""What the estimators share: all-or-nothing fits, progress, parallel tasks, saved state."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from ._jit import kernel
from ._sklearn import CallbackSupportMixin, fit_context

Array = NDArray[Any]
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

FORMAT_VERSION = 1

# Probabilities this close are a tie, which the lowest index wins, here and in ONNX alike.
TIE_TOLERANCE = 1e-6


@kernel
def first_best(probabilities: Array) -> Array:
    """Index of each row's largest probability; the lowest index in a near-tie."""
    found = np.zeros(len(probabilities), np.int64)
    for r in range(len(found)):
        best = 0.0
        for k in range(probabilities.shape[1]):
            best = max(best, probabilities[r, k])
        for k in range(probabilities.shape[1] - 1, -1, -1):
            found[r] = k if probabilities[r, k] >= best - TIE_TOLERANCE else found[r]
    return found


def ranges(starts: Array, counts: Array) -> Array:
    """start, start + 1, ... for each start, `count` numbers each, one run after another."""
    return np.asarray(
        np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    )


def draw_seed(random_state: Any) -> int:
    """One integer from a scikit-learn `random_state`, to seed a Generator or a kernel."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def fit_method(method: Method) -> Method:
    """Validate the parameters, and put the attributes back if `method` does not finish."""

    @wraps(method)
    def all_or_nothing(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(self.__dict__)
        try:
            # scikit-learn's wrapper would check nothing here, yet take longer than one row.
            bare = updates and self.__sklearn_is_fitted__() and not self._has_callbacks()
            return (method if bare else validated)(self, *args, **kwargs)
        except BaseException as error:
            self.__dict__ = before
            # Ctrl-C while numba wraps up a result comes out under a SystemError for each array.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__ or cause.__context__
            if cause is not error and isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise

    updates = method.__name__ == "partial_fit"
    validated = fit_context(prefer_skip_nested_validation=True)(method)
    return cast(Method, all_or_nothing)


def run_tasks(
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[T]:
    """Yield `function(*task)` for each task, in order. Workers may be remote."""
    if len(tasks) == 1 or effective_n_jobs(n_jobs) == 1:
        return (function(*task) for task in tasks)
    parallel = Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator")
    return cast(Iterator[T], parallel(delayed(function)(*task) for task in tasks))


class Estimator(CallbackSupportMixin, BaseEstimator):
    """Base of the four estimators."""

    def _has_callbacks(self) -> bool:
        return "_skl_callbacks" in self.__dict__ or "_parent_callback_ctx" in self.__dict__

    def _progress(self, steps: Iterable[T], name: str, total: int | None) -> Iterator[T]:
        """Report each of `steps` to the callbacks, from this process. Call it once a fit."""
        if not self._has_callbacks():
            yield from steps
            return
        root = self._init_callback_context(max_subtasks=total)
        root.call_on_fit_task_begin(estimator=self)
        for step in steps:
            task = root.subcontext(task_name=name).call_on_fit_task_begin(estimator=self)
            yield step
            task.call_on_fit_task_end(estimator=self)
        root.call_on_fit_task_end(estimator=self)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def _check_fitted(self) -> None:
        # check_is_fitted builds the tags, which takes longer than predicting a row.
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _column_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{i}" for i in range(self.n_features_in_)]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version} by a newer "
                f"sklearn-bcs; this release reads up to format {FORMAT_VERSION}. "
                "Upgrade sklearn-bcs."
            )
        super().__setstate__(state)
