"""A small neural network that scores a candidate class. All classes share its weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._core import Array, kernel, ranges, saved_as

_HIDDEN = 32
_BATCH_ROWS = 128
_EPOCHS = 10
_FEWEST_STEPS = 100
_RATE = 0.012  # at the start; it falls to 0
_PRECISION = 16.0  # of each weight's Gaussian prior
_MOMENTUM = 0.9
_SCALE_MEMORY = 0.99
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


@dataclass(frozen=True)
class Choices:
    """Training rows. Each has one or more pairs, which are in order of row.

    Attributes
    ----------
    features : ndarray of shape (n_pairs, n_features)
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

    features: Array
    log_priors: Array
    is_chosen: Array
    sizes: Array
    rests: Array
    weights: Array

    @classmethod
    def concatenate(cls, parts: list["Choices"]) -> Self:
        """The parts, one after another."""
        return cls(
            **{
                name: np.concatenate([vars(part)[name] for part in parts])
                for name in vars(parts[0])
            }
        )

    def take(self, rows: Array) -> "Choices":
        """Some of the rows."""
        pairs = ranges(self.starts[rows], self.sizes[rows])
        return Choices(
            features=self.features.take(pairs, axis=0),
            log_priors=self.log_priors[pairs],
            is_chosen=self.is_chosen[pairs],
            sizes=self.sizes[rows],
            rests=self.rests[rows],
            weights=self.weights[rows],
        )

    @cached_property
    def starts(self) -> Array:
        """Where each row's pairs begin."""
        return np.asarray(np.cumsum(self.sizes) - self.sizes)


def _gradient(choices: Choices, parameters: Array, floors: Array) -> Array:
    """The gradient of the log loss. The last row of `parameters` is the output layer."""
    outputs = parameters[-1]
    hidden = choices.features @ parameters[:-1]
    is_active = hidden > floors
    hidden *= is_active
    odds = np.exp(np.minimum(hidden @ outputs + choices.log_priors, MOST_SCORE))
    totals = np.add.reduceat(odds, choices.starts) + choices.rests
    errors = odds / np.repeat(totals, choices.sizes) - choices.is_chosen
    errors *= np.repeat(choices.weights, choices.sizes)
    gradient = np.empty_like(parameters)
    gradient[:-1] = choices.features.T @ (is_active * errors[:, None]) * outputs
    gradient[-1] = errors @ hidden
    return gradient


def fit_ranker(choices: Choices, linear: list[int], rng: np.random.Generator) -> Ranker:
    """Maximise the posterior of a softmax over each row's candidates, by Adam.

    The `linear` features stay out of the hidden layer, so that each acts in one direction.
    """
    n_rows = len(choices.sizes)
    n_features = choices.features.shape[1]
    if not n_rows:
        return Ranker.silent(n_features)
    sample = choices.features[:: len(choices.features) // 10_000 + 1].astype(np.float64)
    means = sample.mean(axis=0)
    spreads = np.maximum(sample.std(axis=0), _LEAST_SPREAD)
    standard = np.ones((len(choices.features), n_features + 1), np.float32)  # the last, for biases
    standard[:, :-1] = (choices.features - means.astype("f")) / spreads.astype("f")
    precision = _PRECISION / float(choices.weights.sum())
    weights = choices.weights / (choices.weights.mean() * min(n_rows, _BATCH_ROWS))
    choices = replace(choices, features=standard, weights=weights.astype(np.float32))
    order = rng.permutation(n_rows)
    batches = [choices.take(rows) for rows in np.array_split(order, -(-n_rows // _BATCH_ROWS))]

    parameters = rng.normal(0, n_features**-0.5, (n_features + 2, _HIDDEN + 1)).astype(np.float32)
    # The scores start at 0: the linear part has no weights yet, and the units no outputs.
    parameters[:, -1] = 0
    parameters[linear] = 0
    parameters[-1] = np.arange(_HIDDEN + 1) == _HIDDEN
    floors = np.append(np.zeros(_HIDDEN), np.finfo(np.float32).min).astype(np.float32)
    momentum = np.zeros_like(parameters)
    scale = np.zeros_like(parameters)
    n_steps = max(_EPOCHS * len(batches), _FEWEST_STEPS)
    for step in range(n_steps):
        gradient = _gradient(batches[step % len(batches)], parameters, floors)
        gradient += precision * parameters
        gradient[linear, :-1] = 0
        gradient[-1, -1] = 0  # the linear part's output stays 1
        momentum += (1 - _MOMENTUM) * (gradient - momentum)
        scale += (1 - _SCALE_MEMORY) * (gradient * gradient - scale)
        rate = _RATE * (1 - step / n_steps) * (1 - _SCALE_MEMORY ** (step + 1)) ** 0.5
        parameters -= rate * momentum / (np.sqrt(scale) + 1e-8)
    weights = parameters[:n_features] / spreads[:, None]
    biases = parameters[n_features] - means @ weights
    return Ranker(weights, biases, parameters[-1].astype(np.float64), floors.astype(np.float64))
