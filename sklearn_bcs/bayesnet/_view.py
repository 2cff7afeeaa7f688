"""A model together with earlier choices that it has not learned."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core import Array
from .._tables import Table
from ._answers import Answers
from ._fitted import Fitted
from ._predictor import Predictor
from ._reading import check_label_types, read_settings
from ._training import with_users_fitted


def _with_own_weights(predictor: Predictor, estimator: Any) -> Predictor:
    """With a copy of the users' models, in which those who have seen rows are fitted to them."""
    fitted = predictor.fitted
    assert predictor.seen is not None
    users = np.unique(predictor.seen.users)
    rows = predictor.log_of(users)[0].kept.all_rows()
    rows = replace(rows, users=users[rows.users - 1])
    n_models = fitted.models.n_models + len(predictor.visitors)
    fitted = replace(fitted, models=fitted.models.compact().extended(n_models))
    settings = read_settings(estimator, fitted)
    return replace(predictor, fitted=with_users_fitted(fitted, rows, settings))


class HistoryView(Answers):
    """What :meth:`CollaborativeBNClassifier.with_history` returns. It predicts as the model does.

    Parameters
    ----------
    model : CollaborativeBNClassifier
        Fitted.
    X, y : array-like
        The earlier rows, if any, and their choices.
    """

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        self.model = model
        self._rows = model._table(X) if len(y) else None
        self._y = y
        self._read()

    def _read(self) -> None:
        self._read_for = self._fitted
        self._seeing = Predictor(self._fitted)
        if self._rows is None:
            return
        labels = self._labels(self._y, self._rows)
        if labels[0] < 0:
            first = np.asarray(self._y, dtype=object)[0]
            check_label_types(
                list(np.ravel(np.array(first, object))),
                [c[0] for c in self._fitted.targets.classes],
            )
        self._seeing = self._seeing.seeing(self._rows, labels, joins_anonymous=True)
        # Without history, a user's rows count through that user's own weights.
        if self._fitted.history is None and self._fitted.population.learner.users_differ:
            self._seeing = _with_own_weights(self._seeing, self.model)

    @property
    def _fitted(self) -> Fitted:  # type: ignore[override]
        return self.model._fitted  # type: ignore[no-any-return]

    @property
    def classes_(self) -> Any:
        """The model's."""
        return self.model.classes_

    def _table(self, X: Any) -> Table:
        return self.model._table(X)  # type: ignore[no-any-return]

    def _labels(self, y: Any, table: Table) -> Array:
        return self.model._labels(y, table)  # type: ignore[no-any-return]

    def _predictor(self) -> Predictor:
        if self._read_for is not self._fitted:  # an update may renumber users and classes
            self._read()
        return self._seeing
