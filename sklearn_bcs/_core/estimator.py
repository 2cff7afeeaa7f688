"""The base of the four estimators: all-or-nothing fits, progress and saved state."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache, wraps
from numbers import Number
from typing import Any, ClassVar, cast

import joblib
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from . import saving
from .rollback import undo_log
from .sklearn_private import CallbackSupportMixin, fit_context


def draw_seed(random_state: Any) -> int:
    """One integer from a scikit-learn `random_state`, to seed a Generator or a kernel."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def check_limit(what: str, size: float, limit: int, advice: str) -> None:
    """Refuse a job past one of the limits listed in docs/scaling.md."""
    if size > limit:
        raise ValueError(f"Too many {what}: {int(size):,}, and the limit is {limit:,}. {advice}")


def _interrupt_behind(error: BaseException) -> KeyboardInterrupt | None:
    """Ctrl-C while numba wraps up a result comes out under a SystemError for each array."""
    cause: BaseException | None = error
    while isinstance(cause, SystemError):
        cause = cause.__cause__ or cause.__context__
    return cause if cause is not error and isinstance(cause, KeyboardInterrupt) else None


def fit_method[Method: Callable[..., Any]](method: Method) -> Method:
    """Validate the parameters, and leave the estimator as it was if `method` does not finish.

    The attributes are put back, and so is whatever was changed through `rollback`.
    """
    is_update = method.__name__ == "partial_fit"

    @wraps(method)
    def reporting(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        given = inspect.signature(method).bind(self, *args, **kwargs).arguments
        self._root_task(n_steps=0).call_on_fit_task_end(
            estimator=self, X=given["X"], y=given.get("y"), reconstruction_attributes={}
        )
        return result

    validating = fit_context(prefer_skip_nested_validation=True)
    with_callbacks = validating(reporting)
    validated = validating(method)

    def learn(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        if not (is_update and self.__sklearn_is_fitted__()):
            result = (with_callbacks if self._has_callbacks() else validated)(self, *args, **kwargs)
            self._record_parameters()
            return result
        self._check_changed_parameters()
        # scikit-learn's wrapper would check nothing here, yet take longer than one row.
        return (with_callbacks if self._has_callbacks() else method)(self, *args, **kwargs)

    @wraps(method)
    def all_or_nothing(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        attributes = dict(self.__dict__)
        outer_log = undo_log.get()
        log: list[Callable[[], object]] = []
        try:
            undo_log.set(log)
            return learn(self, *args, **kwargs)
        except BaseException as error:
            for undo in reversed(log):
                undo()
            self.__dict__ = attributes
            if interrupt := _interrupt_behind(error):
                raise interrupt from None
            raise
        finally:
            undo_log.set(outer_log)

    return cast(Method, all_or_nothing)


def _same_setting(old: Any, new: Any) -> bool:
    if isinstance(old, Number | str) and isinstance(new, Number | str):
        return bool(old == new)
    return old is new or joblib.hash(old) == joblib.hash(new)


class Estimator(CallbackSupportMixin, BaseEstimator):
    """Base of the four estimators."""

    # The parameters that `partial_fit` follows when they change. It refuses any other change.
    _adjustable_parameters: ClassVar[frozenset[str]] = frozenset({"n_jobs"})

    @classmethod
    @cache  # scikit-learn reads the signature at every call, which takes 5% of a small fit
    def _get_param_names(cls) -> list[str]:
        return list(super()._get_param_names())

    def _record_parameters(self) -> None:
        self._fitted_parameters = self.get_params(deep=False)

    def _check_changed_parameters(self) -> None:
        """Validate what `set_params` changed since the last batch; refuse what cannot apply."""
        before = self._fitted_parameters
        replaced = [name for name, old in before.items() if self.__dict__[name] is not old]
        if not replaced:
            return
        self._validate_params()
        for name in replaced:
            new = self.__dict__[name]
            if name not in self._adjustable_parameters and not _same_setting(before[name], new):
                raise ValueError(
                    f"{name} was changed from {before[name]!r} to {new!r}, and partial_fit cannot "
                    "apply that to what is already learned. Set it back, or call fit."
                )
        self._record_parameters()

    def _has_callbacks(self) -> bool:
        return "_skl_callbacks" in self.__dict__ or "_parent_callback_ctx" in self.__dict__

    def _root_task(self, n_steps: int | None) -> Any:
        """The running fit as the callbacks know it. The first call begins it."""
        if "_callback_fit_ctx" not in self.__dict__:
            self._init_callback_context(max_subtasks=n_steps).call_on_fit_task_begin(estimator=self)
        return self._callback_fit_ctx

    def _progress[T](self, steps: Iterable[T], name: str, total: int | None) -> Iterator[T]:
        """Report each of `steps` to the callbacks, from this process. Call it once a fit."""
        if not self._has_callbacks():
            yield from steps
            return
        root = self._root_task(total)
        for step in steps:
            task = root.subcontext(task_name=name).call_on_fit_task_begin(estimator=self)
            yield step
            task.call_on_fit_task_end(estimator=self)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def _check_fitted(self) -> None:
        # check_is_fitted builds the tags, which takes longer than predicting a row.
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        """Today's attributes of a fitted model, from those that release 0.1.0 saved."""
        return state

    def _from_format_2(self, state: dict[str, Any]) -> dict[str, Any]:
        """The same for release 0.2.0, whose records come as `saving.pack` left them."""
        return dict(saving.unpack(state))

    def __getstate__(self) -> dict[str, Any]:
        return {**saving.pack(super().__getstate__()), "_format_version": saving.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > saving.FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version} by a newer "
                f"sklearn-bcs; this release reads up to format {saving.FORMAT_VERSION}. "
                "Upgrade sklearn-bcs."
            )
        if version == saving.FORMAT_VERSION:
            super().__setstate__(saving.unpack(state))
            return
        parameters = inspect.signature(type(self)).parameters
        state = {name: parameter.default for name, parameter in parameters.items()} | state
        is_fitted = "n_features_in_" in state
        migrate = self._from_format_1 if version == 1 else self._from_format_2
        super().__setstate__(migrate(state) if is_fitted else state)
        if is_fitted:
            at_fit = self.__dict__.get("_fitted_parameters", {})
            self._fitted_parameters = self.get_params(deep=False) | at_fit
