"""The walk through a model, which converts each step that it meets."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

from ..._core.sklearn_private import input_columns
from .._converters import convert, converter_of
from .._graph import DOUBLE, STRING, GraphBuilder, Tensor, real_type, total_width
from .._inputs import ask_for
from .borrowed import borrow
from .encoders import COLUMN_STEPS
from .numeric import NUMERIC_STEPS
from .predictors import PREDICTORS, scorer_of

_OUTPUT_OF = {"predict": "label", "predict_proba": "probabilities"}


class StepError(ValueError):
    """A refusal that already names its step."""


class Part(NamedTuple):
    """A step's piece of the graph, which the check compares with the step.

    Attributes
    ----------
    name : str
        As the user knows the step.
    step : estimator
    inputs : list of Tensor
    outputs : dict
        The tensors of each output, side by side, by its public name or as "transform".
    is_borrowed : bool
        Whether skl2onnx converted it.
    calibrators : sequence of IsotonicRegression
        Those that read the last columns of its last output.
    """

    name: str
    step: Any
    inputs: list[Tensor]
    outputs: dict[str, list[Tensor]]
    is_borrowed: bool = False
    calibrators: Sequence[Any] = ()

    def results(self) -> list[Tensor]:
        """The tensors of all the outputs."""
        return [tensor for tensors in self.outputs.values() for tensor in tensors]


def _passes_through(step: Any) -> bool:
    if step is None or isinstance(step, str):
        return True
    if isinstance(step, FunctionTransformer):
        return step.func in (None, np.asarray, np.array) and not step.kw_args
    return hasattr(step, "fit_resample") and not hasattr(step, "transform")  # only used in `fit`


def chain(model: Any, name: str = "") -> list[tuple[str, Any]]:
    """The named steps that a row passes in turn, out of Pipelines, searches and frozen models."""
    if isinstance(model, FrozenEstimator):
        return chain(model.estimator, name)
    if hasattr(model, "best_params_"):
        if not hasattr(model, "best_estimator_"):
            raise ValueError("A search needs refit=True to be exported.")
        return chain(model.best_estimator_, name)
    if isinstance(model, Pipeline):
        return [pair for label, step in model.steps for pair in chain(step, label)]
    return [] if _passes_through(model) else [(name or type(model).__name__, model)]


def _entry[T](table: Mapping[type, T], step: Any) -> T | None:
    return next((table[kind] for kind in type(step).__mro__ if kind in table), None)


@contextmanager
def _naming(name: str, step: Any) -> Iterator[None]:
    """Turn whatever stops a step's conversion into a refusal that names the step."""
    try:
        yield
    except StepError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise StepError(f"Cannot export {title(name, step)}. {error}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Steps warn of unknown categories, of overflow and of rows without column names."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def title(name: str, step: Any) -> str:
    """A step, as messages call it."""
    kind = type(step).__name__
    return f"the step {name!r}" if name == kind else f"the {kind} step {name!r}"


class Walk:
    """Adds a model's methods to a graph, and lists the parts that it is made of.

    `wrappers` has, for each class that is built from other models, a converter for each method.
    """

    def __init__(self, g: GraphBuilder, wrappers: Mapping[type, dict[str, Any]]) -> None:
        self.g = g
        self._wrappers = wrappers
        self.parts: list[Part] = []
        self._done: dict[tuple[Any, ...], Any] = {}

    def _once[T](
        self, task: Callable[..., T], name: str, step: Any, inputs: list[Tensor], *more: str
    ) -> T:
        """Convert a step once, though both its labels and its probabilities are asked for."""
        key = (task, id(step), *more, *(tensor.name for tensor in inputs))
        if key not in self._done:
            with _naming(name, step):
                self._done[key] = task(name, step, inputs, *more)
        result: T = self._done[key]
        return result

    def transform(self, model: Any, inputs: list[Tensor], name: str = "") -> list[Tensor]:
        """The columns that a transformer gives."""
        for label, step in chain(model, name):
            inputs = self._once(self._transform, label, step, inputs)
        return inputs

    def _reach_last(self, model: Any, inputs: list[Tensor]) -> tuple[str, Any, list[Tensor]]:
        *earlier, (name, last) = chain(model)
        for label, step in earlier:
            inputs = self.transform(step, inputs, label)
        return name, last, inputs

    def call(self, model: Any, method: str, inputs: list[Tensor]) -> Tensor:
        """What a classifier's `predict`, `predict_proba` or `decision_function` gives."""
        return self._once(self._call, *self._reach_last(model, inputs), method)

    def numbers(self, model: Any, method: str, inputs: list[Tensor]) -> str:
        """The same as a float64 matrix."""
        answer = self.call(model, method, inputs)
        value = self.g.matrix([answer])
        return value if answer.width else self.g.Unsqueeze(value, [1])

    def note_calibrators(self, model: Any, calibrators: Sequence[Any]) -> None:
        """Tell the check what reads the scores of the model that was converted last."""
        if self.parts[-1].step is chain(model)[-1][1]:
            self.parts[-1] = self.parts[-1]._replace(calibrators=calibrators)

    def probability_type(self, model: Any, inputs: list[Tensor]) -> np.dtype[Any]:
        """The type of a model's probabilities in Python. A linear model keeps to float32."""
        weights = getattr(chain(model)[-1][1], "coef_", np.empty(0))
        return np.result_type(real_type(inputs), weights.dtype)

    def outputs(self, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
        """The whole graph's outputs, by their public names."""
        name, last, inputs = self._reach_last(model, inputs)
        if isinstance(last, MultiOutputClassifier):
            return {
                f"{output}_{target}": self.call(member, method, inputs)
                for target, member in enumerate(last.estimators_)
                for method, output in _OUTPUT_OF.items()
                if hasattr(member, method)
            }
        if _entry(self._wrappers, last) and is_classifier(last):
            outputs = {"label": self.call(last, "predict", inputs)}
            if hasattr(last, "predict_proba") or isinstance(last, VotingClassifier):
                outputs["probabilities"] = self.call(last, "predict_proba", inputs)
            elif hasattr(last, "decision_function"):
                outputs["scores"] = self.call(last, "decision_function", inputs)
            return outputs
        if converter_of(last) or hasattr(last, "predict"):
            return self._once(self._predict, name, last, inputs)
        columns = self.transform(last, inputs, name)
        if any(column.dtype == STRING for column in columns):
            raise ValueError(f"Cannot export {title(name, last)}. It ends in text: encode it.")
        dtype = real_type(columns)
        return {"variable": Tensor(self.g.matrix(columns, dtype), dtype, total_width(columns))}

    def _call(self, name: str, model: Any, inputs: list[Tensor], method: str) -> Tensor:
        if methods := _entry(self._wrappers, model):
            answer: Tensor = methods[method](self, model, inputs)
            return answer
        if method == "decision_function":
            return self._decide(name, model, inputs)
        outputs = self._once(self._predict, name, model, inputs)
        if not is_classifier(model) and "variable" in outputs:
            return outputs["variable"]
        if _OUTPUT_OF[method] not in outputs:
            raise ValueError("Inside a wrapper it must have one target. Fit a model for each.")
        return outputs[_OUTPUT_OF[method]]

    def _predict(self, name: str, model: Any, inputs: list[Tensor]) -> dict[str, Tensor]:
        own = _entry(PREDICTORS, model)
        if converter_of(model):
            outputs = convert(self.g, model, inputs, transform_only=False)
        elif own:
            outputs = own(self.g, model, _as_numbers(inputs))
        else:
            outputs = borrow(self.g, model, inputs)
        listed = {key: [tensor] for key, tensor in outputs.items()}
        self.parts.append(Part(name, model, inputs, listed, not (own or converter_of(model))))
        return outputs

    def _decide(self, name: str, model: Any, inputs: list[Tensor]) -> Tensor:
        if scorer := scorer_of(model):
            scores = scorer(self.g, model, _as_numbers(inputs))
        else:
            scores = list(borrow(self.g, model, inputs, raw_scores=True).values())[-1]
            if len(model.classes_) == 2 and scores.width == 2:
                (scores,) = self.g.pick([scores], [1])
        self.parts.append(Part(name, model, inputs, {"scores": [scores]}, scorer is None))
        return scores

    def _transform(self, name: str, step: Any, inputs: list[Tensor]) -> list[Tensor]:
        g = self.g
        if isinstance(step, ColumnTransformer | FeatureUnion):
            return self._side_by_side(step, inputs)
        if isinstance(step, SelectorMixin):
            return g.select(inputs, step.get_support(indices=True))
        if of_wrapper := (_entry(self._wrappers, step) or {}).get("transform"):
            return list(of_wrapper(self, step, inputs))
        is_borrowed = False
        if converter_of(step):
            columns = list(convert(g, step, inputs, transform_only=True).values())
        elif encoder := _entry(COLUMN_STEPS, step):
            columns = encoder(g, step, inputs)
        elif numeric := _entry(NUMERIC_STEPS, step):
            dtype = real_type(_as_numbers(inputs))
            matrix = Tensor(g.matrix(inputs, dtype), dtype, total_width(inputs))
            columns = [numeric(g, step, matrix)]
        else:
            is_borrowed = True
            if is_classifier(step):
                raise ValueError("skl2onnx converts its predictions, and not its transform.")
            columns = list(borrow(g, step, inputs).values())[-1:]
        self.parts.append(Part(name, step, inputs, {"transform": columns}, is_borrowed))
        return columns

    def _side_by_side(self, step: Any, inputs: list[Tensor]) -> list[Tensor]:
        is_union = isinstance(step, FeatureUnion)
        outputs = []
        for name, member, *_ in step.transformer_list if is_union else step.transformers_:
            chosen = inputs if is_union else self.g.select(inputs, input_columns(step, name))
            if member == "drop" or not chosen:
                continue
            columns = self.transform(member, chosen, name)
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                columns = self.transform(_scaler(weight, total_width(columns)), columns, name)
            outputs += columns
        return outputs


def _scaler(weight: float, width: int) -> MinMaxScaler:
    """A transformer's weight as a step, so that jumps are followed back through it."""
    scaler = MinMaxScaler().fit(np.zeros((1, width)))
    scaler.scale_ *= weight
    return scaler


def _as_numbers(inputs: list[Tensor]) -> list[Tensor]:
    """The inputs of a step that takes only numbers, though the sample may spell them as text."""
    for tensor in inputs:
        if tensor.dtype == STRING:
            ask_for(tensor, DOUBLE)
        if tensor.dtype == STRING or tensor.is_time:
            raise ValueError("It gets text or times. Give it numbers.")
    return inputs
