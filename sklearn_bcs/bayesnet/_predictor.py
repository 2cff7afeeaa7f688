"""What a fitted CollaborativeBNClassifier answers: predictions, lenders and networks."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.utils.validation import validate_data

from .._core import Array, Estimator, first_best
from .._labels import check_same_length, factorize
from .._validation import has_fitted_columns, is_frame
from ._bif import bin_names, write_bif
from ._columns import Column, key_of, read_columns
from ._inspection import edges_of, tables_of
from ._learning import Fitted
from ._model import predict_joint, shared_logits
from ._records import Batch, Records
from ._saving import flatten, restore
from ._schema import Bins, Schema, read_values, to_states, to_users
from ._targets import name_targets, read_targets, side_by_side

_CELLS_AT_ONCE = 2**19


class Predictor(MultiOutputMixin, ClassifierMixin, Estimator):
    """The fitted half of CollaborativeBNClassifier."""

    n_outputs_: int
    target_names_: list[str]
    _classes: list[Array]
    _schema: Schema
    _bins: Bins
    _records: Records
    _fitted: Fitted

    def _columns(self, X: Any, *, reset: bool) -> list[Column]:
        if not reset:
            self._check_fitted()
        if is_frame(X):  # so that wrong names are reported before wrong values
            if reset or not has_fitted_columns(self, X):
                validate_data(self, X, reset=reset, skip_check_array=True)
            return read_columns(X)
        columns = read_columns(X)
        if reset or not has_fitted_columns(self, X):
            validate_data(
                self,
                X if hasattr(X, "shape") else np.empty((1, len(columns))),
                reset=reset,
                skip_check_array=True,
            )
        return columns

    def _check_targets(self, targets: list[Any], names: list[str] | None) -> None:
        unnamed = name_targets(None, self.n_outputs_, self._schema.names)
        named = names and self.n_outputs_ > 1 and self.target_names_ != unnamed
        renamed = (
            named and name_targets(names, len(targets), self._schema.names) != self.target_names_
        )
        if len(targets) != self.n_outputs_ or renamed:
            raise ValueError(
                f"y must have the targets {self.target_names_} in this order, "
                f"not {names or len(targets)}."
            )

    def _variable_names(self) -> list[str]:
        return self._schema.names + self.target_names_

    def _n_states(self) -> Array:
        return np.append(self._bins.n_states, [len(classes) for classes in self._classes])

    def _batch(self, records: Records, rows: Array | slice) -> Batch:
        values, n_context = records.values[rows], self.n_features_in_
        labels = values[:, n_context:].astype(np.int32)
        return Batch(
            np.hstack([to_states(self._bins, values[:, :n_context]), labels]), records.users[rows]
        )

    @property
    def classes_(self) -> Any:
        """Each target's labels."""
        self._check_fitted()
        return self._classes[0] if self.n_outputs_ == 1 else self._classes

    @property
    def joint_classes_(self) -> Array:
        """Every combination of labels."""
        self._check_fitted()
        return self._labels(np.arange(np.prod(self._n_states()[self.n_features_in_ :])))

    @property
    def users_(self) -> Array:
        """The known user ids."""
        self._check_fitted()
        schema = self._schema
        ids = (
            list(schema.vocabularies[schema.user])[: schema.sizes[schema.user]]
            if schema.user >= 0
            else []
        )
        array = np.array(ids)
        return array if array.dtype.kind in "iu" else np.array(ids, dtype=object)

    def _labels(self, joint: Array) -> Array:
        codes = np.unravel_index(joint, [len(classes) for classes in self._classes])
        return side_by_side(
            [classes[code] for classes, code in zip(self._classes, codes, strict=True)]
        )

    def _joint(self, X: Any) -> Array:
        """Probabilities with an axis for the rows, then one for each target."""
        columns = self._columns(X, reset=False)
        values, (model, lending, *_) = read_values(self._schema, columns), self._fitted
        states, users = to_states(self._bins, values), to_users(self._schema, values)
        joint = np.empty((len(states), *lending.n_classes))
        step = _CELLS_AT_ONCE // model.table.shape[1] + 1
        for rows in (slice(start, start + step) for start in range(0, len(states), step)):
            base = shared_logits(model, states[rows])
            predict_joint(
                model, states[rows], users[rows], base, joint[rows].reshape(len(base), -1)
            )
        return joint.transpose(0, *(1 + np.argsort(lending.targets)))

    def _marginals(self, X: Any) -> list[Array]:
        joint = self._joint(X)
        if joint.ndim == 2:
            return [joint]
        flat = joint.reshape(len(joint), -1)
        codes = np.indices(joint.shape[1:]).reshape(joint.ndim - 1, -1)
        return [flat @ (code[:, None] == np.arange(code[-1] + 1.0)).astype(float) for code in codes]

    def predict_proba(self, X: Any) -> Any:
        """Compute each target's class probabilities.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or a list with several targets
            In the order of `classes_`.
        """
        marginals = self._marginals(X)
        return marginals[0] if self.n_outputs_ == 1 else marginals

    def predict(self, X: Any) -> Array:
        """Find each target's likeliest class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_outputs) with several targets
            Labels.
        """
        marginals = self._marginals(X)
        labels = [
            classes[first_best(p)] for classes, p in zip(self._classes, marginals, strict=True)
        ]
        return labels[0] if self.n_outputs_ == 1 else side_by_side(labels)

    def predict_joint_proba(self, X: Any) -> Array:
        """Compute the probability of each combination of classes.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray of shape (n_samples, n_joint_classes)
            In the order of `joint_classes_`.
        """
        joint = self._joint(X)
        return joint.reshape(len(joint), -1)

    def predict_joint(self, X: Any) -> Array:
        """Find the likeliest combination of classes, as the paper does.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.

        Returns
        -------
        ndarray
            Labels, shaped as those of :meth:`predict`.
        """
        labels = self._labels(first_best(self.predict_joint_proba(X)))
        return labels[:, 0] if self.n_outputs_ == 1 else labels

    def _codes(self, y: Any, n_rows: int) -> Array:
        """Labels as indices into the classes, as (targets, rows); -1 for one never seen."""
        targets, names = read_targets(y)
        self._check_targets(targets, names)
        check_same_length(n_rows, len(targets[0]))
        codes = []
        for column, classes in zip(targets, self._classes, strict=True):
            index = {c: k for k, c in enumerate(classes.tolist())}
            (distinct, positions) = factorize(column)
            codes.append(np.array([index.get(label, -1) for label in distinct])[positions])
        return np.array(codes)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the share of rows for which :meth:`predict` has every target right.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true choices.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        float
            The accuracy.
        """
        best = np.array([first_best(p) for p in self._marginals(X)])
        return float(
            np.average((best == self._codes(y, best.shape[1])).all(axis=0), weights=sample_weight)
        )

    def _user(self, user: Any) -> int:
        self._check_fitted()
        schema = self._schema
        if schema.user < 0 or (user is None and len(self._fitted.model.shared)):
            return int(schema.user < 0)
        code = schema.vocabularies[schema.user].get(
            key_of(user, schema.kinds[schema.user], "user"), 0
        )
        if not 0 < code <= schema.sizes[schema.user]:
            raise ValueError(f"Unknown user {user!r}: give one of users_.")
        return code

    def similar_users(self, user: Any) -> Array:
        """List the users whose models make up a user's predictions.

        Parameters
        ----------
        user : str or int
            One of `users_`.

        Returns
        -------
        structured ndarray of shape (n_lenders,)
            Fields `user` and `weight`, heaviest first. The weights sum to 1, the user's own
            included.
        """
        code, model, ids = self._user(user), self._fitted.model, self.users_
        if self._schema.user < 0 or user is None:
            raise ValueError("similar_users needs a model with a user_column, and one of users_.")
        weights = model.weights[code][model.weights[code] > 0].astype(np.float64)
        lenders = np.empty(len(weights), dtype=[("user", ids.dtype), ("weight", float)])
        lenders["user"] = ids[model.lenders[code, : len(weights)] - 1]
        lenders["weight"] = weights / weights.sum()
        return lenders

    def network(self, user: Any = None) -> list[tuple[str, str]]:
        """List the edges of a user's network.

        Parameters
        ----------
        user : str or int, default=None
            One of `users_`. Not needed with one user, or with the hierarchical method, where
            all users have the same edges.

        Returns
        -------
        list of (str, str)
            Pairs of cause and effect, among the columns and the targets.
        """
        code, names = self._user(user), self._variable_names()
        return [
            (names[j], names[i]) for j, i in np.argwhere(edges_of(self._fitted, code, len(names)).T)
        ]

    def to_bif(self, user: Any = None) -> str:
        """Write a user's own network, before collaboration, in the BIF format.

        Columns with one value are left out. In names, `<`, `>`, `=` and `+` become `lt`, `gt`, `eq`
        and `plus`, letters lose their accents or become codes such as `u6771`, and other
        characters become underscores.

        Parameters
        ----------
        user : str or int, default=None
            One of `users_`. With the hierarchical method, None gives the shared weights alone.

        Returns
        -------
        str
            Text that pgmpy and pyAgrum read.
        """
        code, n_states, bins = self._user(user), self._n_states(), self._bins
        rows = self._records.rows_of(np.array([code])) if code else slice(self._records.size)
        families = tables_of(self._fitted, code, self._batch(self._records, rows).states, n_states)
        states = [
            bin_names(bins.edges[j, : n_states[j] - 1])
            if bins.numeric[j]
            else list(vocabulary)[: n_states[j]]
            for j, vocabulary in enumerate(self._schema.vocabularies)
        ] + [classes.tolist() for classes in self._classes]
        return write_bif(self._variable_names(), [list(map(str, s)) for s in states], families)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_fitted" in state:
            state["_flat"] = flatten(*map(state.pop, ("_schema", "_bins", "_records", "_fitted")))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_flat" in state:
            self._schema, self._bins, self._records, self._fitted = restore(
                self.__dict__.pop("_flat")
            )


def neg_joint_log_loss(estimator: Any, X: Any, y: Any) -> float:
    """Score by the mean log-probability of the true combination of targets.

    Pass it as `scoring` to a search. A label that the model has never seen, as happens when a
    fold lacks a class, counts as a probability of 1e-15.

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
    """
    while not isinstance(estimator, Predictor):
        if hasattr(estimator, "steps"):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1] if hasattr(estimator, "steps") else estimator.best_estimator_
    joint = estimator._joint(X)
    codes = estimator._codes(y, len(joint))
    chosen = joint[(np.arange(len(joint)), *codes)] * (codes >= 0).all(axis=0)
    return float(np.log(np.maximum(chosen, 1e-15)).mean())
