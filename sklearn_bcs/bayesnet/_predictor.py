"""Predictions from the fitted form, a few rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core import Array, kernel
from .._tables import Table, read_features
from ._fitted import Fitted
from ._reading import check_available, read_known_labels
from .history._recall import earlier_rows, recall
from .network._coding import Batch
from .network._imputation import N_DRAWS

_CELLS_AT_ONCE = 2**19  # of probabilities
_READ_AT_ONCE = 2**22  # cells of a sparse table
_ROWS_WITH_HISTORY = 256  # at once; each has up to a thousand candidates
_MOST_TO_INSERT = 128  # of the best classes; for more, a sort is quicker
_LEAST_PROBABILITY = 1e-15


def _network_probabilities(fitted: Fitted, batch: Batch) -> Array:
    """The probability of each outcome, with missing numbers summed out."""
    network = fitted.population.network
    imputer = fitted.population.imputer
    probabilities = network.predict(fitted.models, batch)
    incomplete = imputer.incomplete(batch.states) if len(imputer.variables) else ()
    step = len(batch) // N_DRAWS + 1  # so that the draws take no more memory than the batch
    for start in range(0, len(incomplete), max(step, 64)):
        rows = np.asarray(incomplete[start : start + max(step, 64)])
        drawn = network.predict(fitted.models, imputer.draw(batch.take(rows), network.scores))
        probabilities[rows] = drawn.reshape(len(rows), N_DRAWS, -1).mean(axis=1)
    return probabilities


def _probabilities(fitted: Fitted, values: Array, users: Array) -> Array:
    """The probability of each joint class."""
    coding = fitted.population.coding
    history = fitted.population.history
    batch = coding.context(values, fitted.models_of(users))
    check_available(batch.unavailable)
    probabilities = _network_probabilities(fitted, batch)
    if history is None:
        is_in_order = coding.targets == sorted(coding.targets)
        return probabilities if is_in_order else probabilities.take(coding.outcomes, axis=1)
    spans = earlier_rows(fitted.records, users, values, fitted.layout.time_variable)
    found = recall(history.channels, history.catalogue, fitted.records, spans, values, batch.states)
    lifts = history.lifts(probabilities, history.masses(coding.outcomes))
    odds = lifts.take(coding.outcomes, axis=1)
    own_lifts = odds[found.rows, found.classes]
    popularity = history.popularity(found, coding.outcomes)
    factors = history.ranker.factors(history.features(found, own_lifts, popularity))
    odds *= history.catalogue.popularity
    odds[found.rows, found.classes] = own_lifts * popularity * factors
    odds /= odds.sum(axis=1, keepdims=True)
    return history.with_new_habits(odds, found, coding.outcomes)


def joint_chunks(fitted: Fitted, table: Table) -> Iterator[Array]:
    """The probabilities of the joint classes, for a few rows after another."""
    width = max(fitted.targets.n_joint, fitted.population.network.width)
    step = _CELLS_AT_ONCE // max(width, fitted.models.weights.shape[1]) + 1
    if fitted.population.history is not None:
        step = min(step, _ROWS_WITH_HISTORY)
    n_read = table.n_rows
    if table.sparse is not None:
        n_read = _READ_AT_ONCE // len(fitted.layout.columns) + 1
    for first in range(0, table.n_rows, n_read):
        part = table if n_read >= table.n_rows else table.rows(first, first + n_read)
        values, users = fitted.layout.split(fitted.layout.read(fitted.schema, part))
        for start in range(0, len(users), step):
            yield _probabilities(fitted, values[start : start + step], users[start : start + step])


def gathered(chunks: Iterator[Array], n_rows: int) -> Array:
    """The chunks as one array, without holding them twice."""
    first = next(chunks)
    if len(first) == n_rows:
        return first
    result = np.empty((n_rows, *first.shape[1:]), first.dtype)
    result[: len(first)] = first
    start = len(first)
    for chunk in chunks:
        result[start : start + len(chunk)] = chunk
        start += len(chunk)
    return result


def marginals(joint: Array, shape: tuple[int, ...]) -> list[Array]:
    """Each target's probabilities."""
    if len(shape) == 1:
        return [joint]
    codes = np.indices(shape).reshape(len(shape), -1)
    return [
        joint @ (code[:, None] == np.arange(size)) for code, size in zip(codes, shape, strict=True)
    ]


def top_k(probabilities: Array, k: int) -> tuple[Array, Array]:
    """Each row's k likeliest classes and their probabilities; the lowest index first in a tie."""
    if k > _MOST_TO_INSERT:
        classes = np.argsort(-probabilities, axis=1, kind="stable")[:, :k]
        return classes, np.take_along_axis(probabilities, classes, axis=1)
    classes = np.zeros((len(probabilities), k), np.int64)
    best = np.full(classes.shape, -1.0)
    _insert_largest(probabilities, classes, best)
    return classes, best


@kernel(allocates=False)
def _insert_largest(probabilities: Array, classes: Array, best: Array) -> None:
    last = best.shape[1] - 1
    for row in range(len(best)):
        for label in range(probabilities.shape[1]):
            value = probabilities[row, label]
            if value > best[row, last]:
                place = last
                while place and value > best[row, place - 1]:
                    best[row, place] = best[row, place - 1]
                    classes[row, place] = classes[row, place - 1]
                    place -= 1
                best[row, place] = value
                classes[row, place] = label


# Pickled searches name this function by its module, so it stays here.
def neg_joint_log_loss(estimator: Any, X: Any, y: Any) -> float:
    """Score by the mean log-probability of the true combination of targets.

    Pass it as `scoring` to a search. A label that the model has never seen, as happens when a
    fold lacks a class, counts as half a row among all that were learned. That is the same for
    every candidate of a search, and does not drown the other rows.

    Parameters
    ----------
    estimator : CollaborativeBNClassifier, or a Pipeline or search that ends in one
        A fitted model.
    X : table of shape (n_samples, n_features)
        Context columns and the user's id.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The true choices.

    Returns
    -------
    float
        Higher is better.

    See Also
    --------
    CollaborativeBNClassifier.predict_joint_proba : The probabilities that are scored.
    """
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        if hasattr(estimator, "steps"):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        else:
            estimator = estimator.best_estimator_
    table = read_features(estimator, X, reset=False, takes_sparse=True)
    fitted = estimator._fitted
    labels = read_known_labels(estimator, fitted, y, table)
    unseen = 0.5 / (fitted.age.fitted + fitted.age.since + 1)
    total = 0.0
    start = 0
    for joint in joint_chunks(fitted, table):
        chosen = labels[start : start + len(joint)]
        found = np.where(chosen < 0, unseen, joint[np.arange(len(joint)), chosen])
        total += np.log(np.maximum(found, _LEAST_PROBABILITY)).sum()
        start += len(joint)
    return float(total / table.n_rows)
