"""Predictions from the fitted form, a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, kernel
from .._tables import TEXT, Table, hash_rows, key_of
from ._fitted import Fitted
from ._reading import check_available
from .history._recall import ROWS_AT_ONCE, Asked
from .network._coding import Batch
from .network._imputation import N_DRAWS
from .network._records import Log
from .network._rows import Rows

_CELLS_AT_ONCE = 2**19  # of probabilities, or of a sparse table
_FEWEST_DRAWN_ROWS = 64  # at a time, of those with missing numbers
_MOST_TO_INSERT = 128  # of the best classes; for more, a sort is quicker


class Chunk(NamedTuple):
    """The probabilities of some rows' joint classes, with the log that has those rows' users."""

    joint: Array
    log: Log
    users: Array


@dataclass(frozen=True)
class Predictor:
    """A fitted form, and further rows that it sees without having learned them.

    Attributes
    ----------
    fitted : Fitted
    seen : Rows or None
    visitors : dict
        Numbers, after the users', for the ids in `seen` that the model does not know.
    """

    fitted: Fitted
    seen: Rows | None = None
    visitors: dict[Any, int] = field(default_factory=dict)

    def read(self, table: Table) -> tuple[Array, Array]:
        """The variables' values, and each row's user or visitor."""
        layout = self.fitted.layout
        values, users = layout.split(layout.read(self.fitted.schema, table))
        if self.visitors and not users.all():
            ids, positions = self._ids(table)
            numbers = np.array([self.visitors.get(each, 0) for each in ids], np.int32)
            users = np.where(users > 0, users, numbers[positions])
        return values, users

    def _ids(self, table: Table) -> tuple[list[Any], Array]:
        """The distinct ids as text, and each row's among them."""
        distinct, positions = table.column(self.fitted.layout.user).levels()
        return [key_of(cell, TEXT, "user") for cell in distinct], positions

    def seeing(self, table: Table, labels: Array, *, joins_anonymous: bool) -> Predictor:
        """One that also sees these rows, but for those with the label -1.

        If it `joins_anonymous`, the rows without an id are one visitor's.
        """
        visitors = dict(self.visitors)
        values, users = self.read(table)
        if not users.all():
            ids, positions = self._ids(table)
            numbers = np.zeros(len(ids), np.int32)
            for k in np.unique(positions[users == 0]).tolist():
                if ids[k] is not None or joins_anonymous:
                    number = self.fitted.log.n_users + len(visitors) + 1
                    numbers[k] = visitors.setdefault(ids[k], number)
            users = np.where(users > 0, users, numbers[positions])
        rows = Rows(values, labels.astype(np.int32), np.ones(len(labels)), users)
        rows = rows.where((labels >= 0) & (users > 0))
        seen = rows if self.seen is None else Rows.concatenate([self.seen, rows])
        return Predictor(self.fitted, seen, visitors)

    def log_of(self, users: Array) -> tuple[Log, Array]:
        """A log with the learned and the seen rows of some users, and their numbers in it."""
        log = self.fitted.log
        if self.seen is None:
            return log, users
        asked = np.unique(users[users > 0])
        learned = log.take(asked[asked <= log.n_users])
        seen = self.seen.where(np.isin(self.seen.users, asked))
        seen = Rows(seen.values, seen.labels, seen.weights, _numbers(seen.users, asked))
        rows = _together(learned.kept.all_rows(), seen, self.fitted.layout.time_variable)
        return Log.of(rows, len(asked), learned.totals.all_rows()), _numbers(users, asked)

    def chunks(self, table: Table) -> Iterator[Chunk]:
        """The predictions, for a few rows after another."""
        fitted = self.fitted
        width = max(fitted.targets.n_joint, fitted.population.network.width)
        step = _CELLS_AT_ONCE // max(width, fitted.models.weights.shape[1]) + 1
        if fitted.history is not None:
            step = min(step, ROWS_AT_ONCE)
        n_read = table.n_rows
        if table.sparse is not None:
            n_read = _CELLS_AT_ONCE // len(fitted.layout.columns) + 1
        for first in range(0, table.n_rows, n_read):
            part = table if n_read >= table.n_rows else table.rows(first, first + n_read)
            values, users = self.read(part)
            models = users * (users < fitted.models.n_models) if self.visitors else users
            log, users = self.log_of(users)
            for start in range(0, len(users), step):
                some = slice(start, start + step)
                joint = _probabilities(fitted, log, values[some], models[some], users[some])
                yield Chunk(joint, log, users[some])

    def joints(self, table: Table) -> Iterator[Array]:
        """The probabilities of the joint classes, for a few rows after another."""
        return (chunk.joint for chunk in self.chunks(table))

    def as_deployed(self, table: Table, labels: Array) -> Predictor:
        """One for scoring these rows: with times, each sees those before it."""
        if self.fitted.layout.time < 0:
            return self
        return self.seeing(table, labels, joins_anonymous=False)


def _numbers(users: Array, asked: Array) -> Array:
    """Users' positions from 1 among the sorted `asked`; 0 for nobody."""
    return np.searchsorted(asked, users, "right").astype(np.int32)


def _together(learned: Rows, seen: Rows, time: int) -> Rows:
    """Both in order, where a choice that was learned is not seen a second time."""

    def keys(rows: Rows) -> Array:
        return hash_rows(np.column_stack([rows.users, rows.values[:, time], rows.labels]))

    if time >= 0 and len(learned):
        seen = seen.where(~np.isin(keys(seen), keys(learned)))
    return Rows.concatenate([learned, seen]).by_user(time)


def _network_probabilities(fitted: Fitted, batch: Batch) -> Array:
    """The probability of each outcome, with missing numbers summed out."""
    network = fitted.population.network
    imputer = fitted.population.imputer
    probabilities = network.predict(fitted.models, batch)
    incomplete = imputer.incomplete(batch.states) if len(imputer.variables) else ()
    step = max(len(batch) // N_DRAWS + 1, _FEWEST_DRAWN_ROWS)  # about the batch's own memory
    for start in range(0, len(incomplete), step):
        rows = np.asarray(incomplete[start : start + step])
        drawn = network.predict(fitted.models, imputer.draw(batch.take(rows), network.scores))
        probabilities[rows] = drawn.reshape(len(rows), N_DRAWS, -1).mean(axis=1)
    return probabilities


def _probabilities(fitted: Fitted, log: Log, values: Array, models: Array, users: Array) -> Array:
    """The probability of each joint class, for rows with these models, and users in the log."""
    coding = fitted.population.coding
    batch = coding.context(values, models)
    check_available(batch.unavailable)
    probabilities = _network_probabilities(fitted, batch)
    if fitted.history is None:
        is_in_order = coding.targets == sorted(coding.targets)
        return probabilities if is_in_order else probabilities.take(coding.outcomes, axis=1)
    time = fitted.layout.time_variable
    evidence = fitted.history.evidence(log, Asked.of(log, users, values, time), batch.states, time)
    return fitted.history.predict(evidence, probabilities, coding.outcomes)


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


def top_k(
    chunks: Iterator[Chunk], k: int, excludes_seen: bool, candidates: Any
) -> tuple[Array, Array]:
    """Each row's k likeliest classes and their probabilities; the lowest index first in a tie.

    `candidates` is None, or a sparse mask of the classes, with one row for all or one for each. A
    class that is ruled out comes last, with probability 0.
    """
    found = []
    start = 0
    for joint, log, users in chunks:
        if candidates is not None:
            mask = candidates[start : start + len(joint)] if candidates.shape[0] > 1 else candidates
            np.copyto(joint, -1, where=~mask.toarray())
        if excludes_seen:
            for user in np.unique(users[users > 0]):
                rows = np.flatnonzero(users == user)[:, None]
                joint[rows, np.unique(log.classes_of(user))] = -1
        found.append(_largest(joint, k))
        start += len(joint)
    classes, probabilities = map(np.concatenate, zip(*found, strict=True))
    return classes, np.maximum(probabilities, 0)


def _largest(probabilities: Array, k: int) -> tuple[Array, Array]:
    if k > _MOST_TO_INSERT:
        classes = np.argsort(-probabilities, axis=1, kind="stable")[:, :k]
        return classes, np.take_along_axis(probabilities, classes, axis=1)
    classes = np.zeros((len(probabilities), k), np.int64)
    best = np.full(classes.shape, -np.inf)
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

    Pass it as `scoring` to a search. With a `time_column`, each row sees its user's scored rows
    before it, as it would in a deployed model. A label that the model has never seen, as happens
    when a fold lacks a class, counts as half a row among all that were learned. That is the same
    for every candidate of a search, and does not drown the other rows.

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
    table = estimator._table(X)
    fitted = estimator._fitted
    labels = estimator._labels(y, table)
    unseen = 0.5 / (fitted.age.fitted + fitted.age.since + 1)
    total = 0.0
    start = 0
    for joint in estimator._predictor().as_deployed(table, labels).joints(table):
        chosen = labels[start : start + len(joint)]
        found = np.where(chosen < 0, unseen, joint[np.arange(len(joint)), chosen])
        total += np.log(np.maximum(found, np.finfo(float).eps)).sum()
        start += len(joint)
    return float(total / table.n_rows)
