"""The CollaborativeBNClassifier estimator."""

from collections.abc import Mapping
from functools import partial
from math import prod
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from .._core import Array, Header, check_limit, draw_seed, fit_method, resolve_constraints
from .._core.sklearn_private import HasMethods, Interval, StrOptions
from .._labels import check_same_length, encode_labels, require_target
from ._columns import key_of
from ._hierarchy import describe
from ._learning import Options, fit_hierarchical, fit_per_user, refresh_users
from ._networks import Learner
from ._predictor import Predictor
from ._records import Records, sorted_records
from ._schema import by_column, declare, fit_bins, learn_values, to_users
from ._targets import encode_targets, name_targets, read_targets

MAX_COLUMNS = 2000
MAX_JOINT_CLASSES = 10_000
MAX_BINS = 1024
_AUTO_BINS = {"hierarchical": 64, "per_user": 4}
_GROWTH = {"hierarchical": 0.2, "per_user": 1.0}  # of the rows, before all is fitted again
_NOVEL_SHARE = 0.02  # of rows with a category that the model lacks, before it is fitted again


class CollaborativeBNClassifier(Predictor):
    """Predict a user's choices from a Bayesian network, borrowing from similar users.

    X is a raw table, with the user's id as one of its columns. Text, categoricals and booleans
    are categories; numbers are binned. Gaps, unseen values and unknown users are allowed. y has
    one or several targets. A fitted model keeps its training rows, for :meth:`partial_fit`.

    Parameters
    ----------
    user_column : str, int or None, default=None
        The column of user ids. With None there is one user.
    method : {"hierarchical", "per_user"}, default="hierarchical"
        "hierarchical" learns one structure, and shrinks each user's local models toward the
        population's. "per_user" is the paper: a network of tables from each user's rows alone.
    collaborate : bool, default=True
        Average over the users whose models explain a user's rows. False uses the user's own.
    categorical_features : "auto", list of columns or mask, default="auto"
        Numeric columns that hold codes without an order.
    categories : dict, default=None
        Maps columns to all their categories. Any other value is treated as a gap.
    n_bins : int or "auto", default="auto"
        The most bins of a numeric column. "auto" is 64 for "hierarchical" and 4 for "per_user".
    bin_edges : dict, default=None
        Maps numeric columns to their inner edges. A value on an edge is in the bin below.
    equivalent_sample_size : float, default=5.0
        For "per_user": the pseudo-counts of the BDeu prior. "hierarchical" fits its priors.
    user_prior : dict, default=None
        Maps user ids to relative prior weights as lenders. Users not listed weigh 1.
    required_edges : list of (cause, effect), default=None
        Edges that every network has. Ends are columns or targets, by name or by index; the
        targets are numbered on from the columns.
    forbidden_edges : list of (cause, effect), default=None
        Edges that no network has.
    n_jobs : int, default=None
        Workers for the targets, and for batches of users.
    random_state : int, RandomState instance or None, default=None
        Fixes the restarts, and the samples of users that settings are fitted on.

    Attributes
    ----------
    classes_ : ndarray, or list of ndarray with several targets
        Each target's labels, sorted.
    joint_classes_ : ndarray of shape (n_joint_classes, n_outputs)
        Every combination of labels, the last target's fastest.
    users_ : ndarray of shape (n_users,)
        The known user ids. Empty without a user column.
    target_names_ : list of str
        From y's columns, else "y", or "y0", "y1" and so on.
    n_outputs_ : int
        Number of targets.
    n_features_in_ : int
        Number of columns, the user's included.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame with string names.

    Examples
    --------
    >>> from sklearn_bcs import CollaborativeBNClassifier
    >>> X = [[user, day] for user in ("ann", "bob") for day in ("work", "free")] * 10
    >>> y = ["train", "bike", "car", "bike"] * 10
    >>> model = CollaborativeBNClassifier(user_column=0, random_state=0).fit(X, y)
    >>> model.predict([["bob", "work"], ["someone new", "free"]]).tolist()
    ['car', 'bike']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "user_column": [str, Integral, None],
        "method": [StrOptions(set(_AUTO_BINS))],
        "collaborate": ["boolean"],
        "categorical_features": [StrOptions({"auto"}), "array-like"],
        "categories": [Mapping, None],
        "n_bins": [StrOptions({"auto"}), Interval(Integral, 2, MAX_BINS, closed="both")],
        "bin_edges": [Mapping, None],
        "equivalent_sample_size": [Interval(Real, 1e-6, 1e9, closed="both")],
        "user_prior": [HasMethods("items"), None],
        "required_edges": ["array-like", set, None],
        "forbidden_edges": ["array-like", set, None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        user_column: str | int | None = None,
        method: str = "hierarchical",
        collaborate: bool = True,
        categorical_features: Any = "auto",
        categories: Any = None,
        n_bins: int | str = "auto",
        bin_edges: Any = None,
        equivalent_sample_size: float = 5.0,
        user_prior: Any = None,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.user_column = user_column
        self.method = method
        self.collaborate = collaborate
        self.categorical_features = categorical_features
        self.categories = categories
        self.n_bins = n_bins
        self.bin_edges = bin_edges
        self.equivalent_sample_size = equivalent_sample_size
        self.user_prior = user_prior
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fit_method
    def fit(self, X: Any, y: Any) -> Self:
        """Learn the networks and who lends to whom.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id. Rows without an id inform only the population's
            weights, which "per_user" does not have.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The choices.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._learn(*self._read(X, y, None, reset=True))
        return self

    @fit_method
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from more rows, which may bring new users, categories and classes.

        The batch's users are fitted again from all their rows. The structure, the bins, the
        population's weights and the set of lenders stay fixed, until the whole model is fitted
        again: when a class is new, when 2% of all rows have a new category, or when the rows
        have grown by a fifth ("per_user": doubled). Where users do not differ, or there is one,
        2% more rows are enough.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            As in :meth:`fit`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The choices.
        classes : array-like, or list of array-like with several targets, default=None
            Labels to list in `classes_` before they are seen. Never needed.

        Returns
        -------
        self
            The updated estimator.
        """
        if not self.__sklearn_is_fitted__():
            self._learn(*self._read(X, y, classes, reset=True))
            return self
        before, n_context = self._classes, self.n_features_in_
        values, users = self._read(X, y, classes, reset=False)
        records = self._records = self._records.append(values, users)
        coded = ~self._bins.numeric & (np.arange(n_context) != self._schema.user)
        codes = values[:, :n_context][:, coded]  # or numbers, in a column that had only gaps
        self._n_novel += int(((codes > self._bins.n_states[coded]) | (codes < 1)).any(axis=1).sum())
        new_classes = any(old is not new for old, new in zip(before, self._classes, strict=True))
        personal = self._fitted.model.personal.shape[1] > 0
        due = records.size >= records.n_sorted * (
            1 + (_GROWTH[self.method] if personal else _NOVEL_SHARE)
        )
        stale = due or self._n_novel > _NOVEL_SHARE * records.size
        if new_classes or stale:
            values = np.array(records.values[: records.size])
            for j, (old, new) in enumerate(
                zip(before, self._classes, strict=True), start=n_context
            ):
                earlier = values[: records.size - len(users), j]
                earlier[:] = 1 + np.searchsorted(new, old)[earlier.astype(int) - 1]
            self._learn(values, records.users[: records.size])
        elif users.any():
            named, first = np.unique(users, return_index=True)
            # Without terms of their own, users need a place in the model and no fitting.
            rows = (
                records.rows_of(named[named > 0]) if personal else records.size - len(users) + first
            )
            batch = self._batch(records, rows)
            self._fitted = refresh_users(self._fitted, batch, self._options())
        return self

    def _read(self, X: Any, y: Any, classes: Any, *, reset: bool) -> tuple[Array, Array]:
        """Learn the batch's categories and classes; return its values and targets, and users."""
        require_target(self, y)
        columns, (targets, names) = self._columns(X, reset=reset), read_targets(y)
        check_same_length(len(columns[0].values), len(targets[0]))
        if reset:
            check_limit("columns", len(columns) + len(targets), MAX_COLUMNS, "Select fewer.")
            self._seed, self.n_outputs_ = draw_seed(self.random_state), len(targets)
            self._schema = declare(
                self._column_names(), self.user_column, self.categorical_features, self.categories
            )
            self.target_names_ = name_targets(names, len(targets), self._schema.names)
        else:
            self._check_targets(targets, names)
        known: list[Any] = [None] * len(targets) if reset else list(self._classes)
        if classes is not None:
            nested = len(classes) == len(targets) and np.ndim(classes[0]) == 1
            for k in range(len(targets)):
                known[k], _ = encode_labels(classes[k] if nested else classes, known[k], "classes")
        self._classes, labels = encode_targets(targets, known, self.target_names_)
        n_joint = prod(map(len, self._classes))
        check_limit(
            "joint target values", n_joint, MAX_JOINT_CLASSES, "Fit the targets in separate models."
        )
        self._schema, values = learn_values(self._schema, columns)
        return np.hstack([values, labels]), to_users(self._schema, values)

    def _options(self) -> Options:
        schema, listed = self._schema, {}
        for user, weight in () if self.user_prior is None else self.user_prior.items():
            if schema.user < 0 or not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise ValueError(
                    f"user_prior needs a user_column, and weights of 0 or more, not {weight!r}."
                )
            key = key_of(user, schema.kinds[schema.user], "user_prior")
            listed[schema.vocabularies[schema.user].get(key, 0)] = float(weight)

        def prior_of(users: Array) -> Array:
            return np.array([listed.get(user, 1.0) for user in users.tolist()])

        return Options(bool(self.collaborate), self._seed, self.n_jobs, prior_of)

    def _learn(self, values: Array, users: Array) -> None:
        """Fit everything from these rows."""
        schema, n_context = self._schema, self.n_features_in_
        if not users.any():
            raise ValueError(f"Column {schema.names[schema.user]!r} holds no user id, only gaps.")
        known = resolve_constraints(
            Header(self._variable_names()), self.required_edges, self.forbidden_edges
        )
        if schema.user >= 0:
            if known.required[schema.user].any() or known.required[:, schema.user].any():
                raise ValueError(
                    f"required_edges names the user column, {schema.names[schema.user]!r}."
                )
            known.allowed[schema.user] = known.allowed[:, schema.user] = False
        n_bins = _AUTO_BINS[self.method] if self.n_bins == "auto" else int(self.n_bins)
        self._bins = fit_bins(
            schema, values, n_bins, by_column(self.bin_edges, schema.names, "bin_edges")
        )
        self._records: Records = sorted_records(values, users)
        batch, self._n_novel = self._batch(self._records, slice(None)), 0
        if self.method == "per_user":
            learner = Learner(
                self._n_states(), n_context, known, float(self.equivalent_sample_size), self._seed
            )
            progress = partial(self._progress, name="users", total=None)
            self._fitted = fit_per_user(learner, batch, self._options(), progress)
        else:
            variables = describe(self._bins, self._n_states(), batch.states, self._records.values)
            progress = partial(self._progress, name="target", total=self.n_outputs_)
            self._fitted = fit_hierarchical(
                variables, n_context, known, batch, self._options(), progress
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.classifier_tags.multi_label = True
        return tags
