"""A small neural network that scores a candidate class. All classes share its weights."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ..._core import Array, kernel, saved_as

_UNITS = 32  # with the linear part; a whole number of vector registers
_BATCH_ROWS = 128
_EPOCHS = 14
_FEWEST_STEPS = 100
_RATE = 0.01  # at the start; it falls to 0
_PRECISION = 18.0  # of each weight's Gaussian prior
_MEMORY = (0.9, 0.99)  # Adam's, of the gradients and of their squares
_LEAST_SPREAD = 0.05  # a feature that varies less is not blown up to a unit spread
MOST_SCORE = 30.0  # keeps the exponential finite, far from any training row


@saved_as("bn_ranker")
@dataclass(frozen=True)
class Ranker:
    """One hidden layer of rectified units, beside a linear part.

    Attributes
    ----------
    weights : ndarray of shape (n_features, n_hidden + 1)
        For a pair's features, then its row's. The last column is the linear part.
    biases, outputs, floors : ndarray of shape (n_hidden + 1,)
        The floor is 0 for a rectified unit, and out of reach for the linear part.
    """

    weights: Array
    biases: Array
    outputs: Array
    floors: Array

    @classmethod
    def silent(cls, n_features: int) -> Self:
        """One that scores everything 0."""
        return cls(np.zeros((n_features, 1)), np.zeros(1), np.zeros(1), np.zeros(1))

    def factors(self, of_pairs: Array, of_rows: Array, rows: Array) -> Array:
        """What each pair's probability is multiplied by, from its features and its row's."""
        hidden = of_pairs @ self.weights[: of_pairs.shape[1]]
        by_row = of_rows @ self.weights[of_pairs.shape[1] :] + self.biases
        scores = np.empty(len(rows))
        _output_layer(hidden, by_row, rows, self.floors, self.outputs, scores)
        return np.asarray(np.exp(np.clip(scores, -MOST_SCORE, MOST_SCORE)))


@kernel(reorder=True, allocates=False)
def _output_layer(
    hidden: Array, by_row: Array, rows: Array, floors: Array, outputs: Array, scores: Array
) -> None:
    for pair in range(len(rows)):
        row = np.uint64(rows[pair])
        score = 0.0
        for unit in range(len(outputs)):
            score += max(hidden[pair, unit] + by_row[row, unit], floors[unit]) * outputs[unit]
        scores[pair] = score


def _slices(bounds: Array) -> list[slice]:
    return [slice(*ends) for ends in pairwise(bounds)]


class Choices(NamedTuple):
    """Training rows, each with some pairs, which are in order of row. Numbers are float32.

    Attributes
    ----------
    of_pairs, of_rows : ndarray of shapes (n_pairs, n_pair_features) and (n_rows, n_row_features)
    log_priors : ndarray of shape (n_pairs,)
        What a pair's score is added to.
    is_chosen : ndarray of shape (n_pairs,)
        A row that has none chose one of the other classes.
    sizes : ndarray of shape (n_rows,)
        Each row's number of pairs.
    rests : ndarray of shape (n_rows,)
        The prior probability of the other classes.
    weights : ndarray of shape (n_rows,)
    """

    of_pairs: Array
    of_rows: Array
    log_priors: Array
    is_chosen: Array
    sizes: Array
    rests: Array
    weights: Array

    def batches(self) -> list[Choices]:
        """The rows in runs of about `_BATCH_ROWS`."""
        n_rows = len(self.sizes)
        bounds = np.linspace(0, n_rows, -(-n_rows // _BATCH_ROWS) + 1).astype(int)
        ends = np.append(0, np.cumsum(self.sizes))[bounds]
        return [
            Choices(
                of_pairs=self.of_pairs[pairs],
                of_rows=self.of_rows[rows],
                log_priors=self.log_priors[pairs],
                is_chosen=self.is_chosen[pairs],
                sizes=self.sizes[rows],
                rests=self.rests[rows],
                weights=self.weights[rows],
            )
            for rows, pairs in zip(_slices(bounds), _slices(ends), strict=True)
        ]


@kernel(reorder=True, allocates=False)
def _backward(
    choices: Choices,
    hidden: Array,
    by_row: Array,
    floors: Array,
    outputs: Array,
    odds: Array,
    of_outputs: Array,
) -> None:
    """Turn the units' inputs, by pair and by row, into the log loss's gradient in them.

    Add its gradient in the outputs to `of_outputs`. `odds` is room to work in.
    """
    first = 0
    for row in range(len(by_row)):
        last = first + choices.sizes[row]
        total = choices.rests[row]
        for pair in range(first, last):
            score = choices.log_priors[pair]
            for unit in range(_UNITS):
                active = max(hidden[pair, unit] + by_row[row, unit], floors[unit])
                hidden[pair, unit] = active
                score += active * outputs[unit]
            odds[pair] = math.exp(min(max(score, -MOST_SCORE), MOST_SCORE))
            total += odds[pair]
        for unit in range(_UNITS):
            by_row[row, unit] = 0
        for pair in range(first, last):
            error = np.float32(odds[pair] / total - choices.is_chosen[pair]) * choices.weights[row]
            for unit in range(_UNITS):
                active = hidden[pair, unit]
                of_outputs[unit] += error * active
                hidden[pair, unit] = error * outputs[unit] * np.float32(active > floors[unit])
                by_row[row, unit] += hidden[pair, unit]
        first = last


def _gradient(choices: Choices, parameters: Array, floors: Array) -> Array:
    """The gradient of the log loss in the weights of the pairs, of the rows and of the outputs."""
    n_of_pairs = choices.of_pairs.shape[1]
    hidden = choices.of_pairs @ parameters[:n_of_pairs]
    by_row = choices.of_rows @ parameters[n_of_pairs:-1]
    gradient = np.zeros_like(parameters)
    odds = np.empty(len(hidden))
    _backward(choices, hidden, by_row, floors, parameters[-1], odds, gradient[-1])
    np.matmul(choices.of_pairs.T, hidden, out=gradient[:n_of_pairs])
    np.matmul(choices.of_rows.T, by_row, out=gradient[n_of_pairs:-1])
    return gradient


@kernel(reorder=True, allocates=False)
def _adam_step(parameters: Array, gradient: Array, moments: Array, rate: float) -> None:
    """Move flat parameters. `moments` has the running means of the gradient and of its square."""
    for k in range(len(parameters)):
        moments[0, k] += (1 - _MEMORY[0]) * (gradient[k] - moments[0, k])
        moments[1, k] += (1 - _MEMORY[1]) * (gradient[k] * gradient[k] - moments[1, k])
        moved = parameters[k] - rate * moments[0, k] / (math.sqrt(moments[1, k]) + 1e-8)
        parameters[k] = moved if abs(moved) > 1e-8 else 0  # subnormal numbers are very slow


def _standardise(features: Array) -> tuple[Array, Array]:
    """Standardise features in place, and return their means and spreads."""
    sample = features[:: len(features) // 10_000 + 1].astype(np.float64)
    means = sample.mean(axis=0)
    spreads = np.maximum(sample.std(axis=0), _LEAST_SPREAD)
    features -= means.astype(np.float32)
    features /= spreads.astype(np.float32)
    return means, spreads


def fit_ranker(choices: Choices, linear: list[int], rng: np.random.Generator) -> Ranker:
    """Maximise the posterior of a softmax over each row's candidates, by Adam.

    The rows are in random order. The `linear` features stay out of the hidden layer, so that each
    acts in one direction.
    """
    n_rows = len(choices.sizes)
    n_features = choices.of_pairs.shape[1] + choices.of_rows.shape[1]
    if not choices.sizes.any():
        return Ranker.silent(n_features)
    means, spreads = np.hstack([_standardise(choices.of_pairs), _standardise(choices.of_rows)])
    precision = _PRECISION / float(choices.weights.sum())
    batches = choices._replace(
        of_rows=np.pad(choices.of_rows, ((0, 0), (0, 1)), constant_values=1),  # for the biases
        weights=choices.weights / (choices.weights.mean() * min(n_rows, _BATCH_ROWS)),
    ).batches()

    parameters = rng.normal(0, n_features**-0.5, (n_features + 2, _UNITS)).astype(np.float32)
    # The scores start at 0: the linear part has no weights yet, and the units no outputs.
    is_linear = np.arange(_UNITS) == _UNITS - 1
    parameters[:, is_linear] = 0
    parameters[linear] = 0
    parameters[-1] = is_linear
    is_free = np.ones_like(parameters)
    is_free[linear] = is_linear
    is_free[-1] = ~is_linear
    floors = is_linear * np.finfo(np.float32).min
    moments = np.zeros((2, parameters.size))
    n_epochs = max(_EPOCHS, _FEWEST_STEPS // len(batches))
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(n_epochs)])
    for step, batch in enumerate(order.tolist()):
        gradient = _gradient(batches[batch], parameters, floors)
        gradient += precision * parameters
        gradient *= is_free
        rate = _RATE * (1 - step / len(order)) * (1 - _MEMORY[1] ** (step + 1)) ** 0.5
        _adam_step(parameters.ravel(), gradient.ravel(), moments, rate)
    weights = parameters[:n_features] / spreads[:, None]
    biases = parameters[n_features] - means @ weights
    return Ranker(weights, biases, parameters[-1].astype(np.float64), floors.astype(np.float64))
