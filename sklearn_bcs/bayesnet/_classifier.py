"""The CollaborativeBNClassifier estimator."""

import warnings
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags

from .._core import Array, Estimator, fit_method, results
from .._core.sklearn_private import HasMethods, Interval, StrOptions
from .._tables import Table, read_features
from ._answers import Answers
from ._bif import bif_of
from ._fitted import Fitted
from ._inspection import (
    coefficients_of,
    edges_of,
    fellow_choosers,
    has_only_tied_times,
    neighbours_of,
    variable_names,
)
from ._migration import from_format_1, from_format_2
from ._predictor import Predictor
from ._reading import AUTO_BINS, read_batch, read_first_batch, read_known_labels, read_settings
from ._training import fit_all, update
from ._users import forget_users, known_prior, known_users
from ._view import HistoryView

MAX_BINS = 1024


class CollaborativeBNClassifier(Answers, MultiOutputMixin, ClassifierMixin, Estimator):
    """Predict a user's next choice from context, history and similar users.

    X is a raw table, with the user's id as one of its columns. Text, categoricals and booleans
    are categories, numbers and times are binned, and times also give the hour and the weekday.
    Missing values, unseen values and unknown users are allowed. y has one or several targets. A
    fitted model keeps some of each user's rows, and sums that stand for the others.

    Parameters
    ----------
    user_column : str, int or None, default=None
        The column of user ids. With None there is one user.
    time_column : str, int or None, default=None
        A column of numbers or datetimes, which turns history on. A row sees its user's rows
        strictly before its time, in `fit` as in `predict`; one without a time sees none. Rows may
        come in any order.
    alternatives : dict, default=None
        `{attribute: {class: column}}`, such as `{"price": {"bus": "fare", "car": "fuel"}}`. An
        attribute has one weight for all classes, with each user's deviation, and acts through its
        own class alone. A class that is left out has 0, and a missing value counts as its
        column's mean.
    available : dict, default=None
        `{class: column}`. Where the column is false or 0, the class has probability 0, and its
        attributes count as missing.
    method : {"hierarchical", "per_user"}, default="hierarchical"
        "hierarchical" learns one structure, and shrinks each user's local models toward the
        population's. "per_user" is the paper: a network of tables from each user's rows alone.
    collaborate : bool, default=True
        Borrow from the users whose choices are like a user's. False leaves the user's own rows
        and the population.
    categorical_features : "auto", list of columns or mask, default="auto"
        Numeric columns that hold codes without an order.
    categories : dict, default=None
        Maps columns to all their categories. Any other value counts as never seen.
    n_bins : int or "auto", default="auto"
        The most bins of a numeric column. "auto" is 255 for "hierarchical" and 4 for "per_user".
    bin_edges : dict, default=None
        Maps numeric columns to their inner edges. A value on an edge is in the bin below.
    equivalent_sample_size : float, default=5.0
        For "per_user": the pseudo-counts of the BDeu prior. "hierarchical" fits its priors.
    user_prior : dict, default=None
        Maps user ids to relative prior weights as neighbours. Users not listed weigh 1.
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

    See Also
    --------
    sklearn_bcs.bayesnet.neg_joint_log_loss : The scorer to tune it by.
    sklearn_bcs.plotting.NetworkDisplay : Draws a user's network.
    SONGClassifier : For rows that belong to no user.

    References
    ----------
    .. [1] J. Hirayama et al., "Bayesian Collaborative Predictors for General User Modeling
       Tasks", ICONIP 2007, LNCS 4984.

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
        "time_column": [str, Integral, None],
        "alternatives": [Mapping, None],
        "available": [Mapping, None],
        "method": [StrOptions(set(AUTO_BINS))],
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

    _adjustable_parameters = frozenset({"n_jobs", "collaborate"})

    def __init__(
        self,
        *,
        user_column: str | int | None = None,
        time_column: str | int | None = None,
        alternatives: Any = None,
        available: Any = None,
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
        self.time_column = time_column
        self.alternatives = alternatives
        self.available = available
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the population and its users.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Context columns and the user's id. Rows without an id inform only the population,
            which "per_user" does not have. Of a large sparse matrix, the columns that say most
            about y are kept.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The choices.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Their scale does not matter, unless they are whole
            numbers and the columns have so few values that they may be counts of equal rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(X, y, sample_weight)
        if has_only_tied_times(self._fitted):
            warnings.warn(
                f"No user has rows at two different times in column {self.time_column!r}, so no "
                "row has a history and the model cannot learn users' habits. Give finer times, or "
                "no time_column.",
                stacklevel=5,  # past the wrappers of fit_method
            )
        return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None, n_users: int = 0
    ) -> Self:
        table = read_features(self, X, reset=True, takes_sparse=True)
        training = read_first_batch(self, table, y, sample_weight, classes)
        self.n_outputs_ = len(training.targets.names)
        self.target_names_ = training.targets.names
        self._fitted: Fitted = fit_all(training, read_settings(self, training), n_users)
        return self

    @fit_method
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, which may bring new users, categories and classes.

        The rows count at once: in their users' history and own weights, and in what the catalogue
        knows of each class. The population's network is fitted again from the kept rows: when 2%
        of all rows have a new category, or when the rows have grown by a fifth (with history, by
        half; "per_user", doubled; where users do not differ, by 2%). A new class needs no such
        fit if there is one target, with a `time_column` or over 64 classes. A change of
        `collaborate` brings one on.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            As in :meth:`fit`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The choices.
        classes : array-like, or list of array-like with several targets, default=None
            Labels to list in `classes_` before they are seen. Never needed.
        sample_weight : array-like of shape (n_samples,), default=None
            As in :meth:`fit`.

        Returns
        -------
        self
            The updated estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self._fit(X, y, sample_weight, classes)
        training = read_batch(self, self._fitted, self._table(X), y, sample_weight, classes)
        self._fitted = update(self._fitted, training, read_settings(self, training))
        return self

    def forget(self, users: Any) -> Self:
        """Remove some users: their ids, their rows and their own weights, also as neighbours.

        Categories that only they had go too. The population's weights and its classes stay.

        Parameters
        ----------
        users : list of str or int
            Ids. One that the model does not know is skipped.

        Returns
        -------
        self
            The estimator, to which these users are unknown.
        """
        self._check_fitted()
        fitted = forget_users(self._fitted, users, self)
        prior = known_prior(self.user_prior, self._fitted, fitted)
        recorded = self._fitted_parameters | {"user_prior": prior}
        self.__dict__.update(_fitted=fitted, user_prior=prior, _fitted_parameters=recorded)
        return self

    @property
    def classes_(self) -> Any:
        """Each target's labels."""
        self._check_fitted()
        classes = self._fitted.targets.classes
        return classes[0] if self.n_outputs_ == 1 else classes

    @property
    def joint_classes_(self) -> Array:
        """Every combination of labels."""
        self._check_fitted()
        return self._fitted.targets.labels(np.arange(self._fitted.targets.n_joint))

    @property
    def users_(self) -> Array:
        """The known user ids."""
        self._check_fitted()
        ids = self._fitted.ids
        array = np.array(ids)
        return array if array.dtype.kind in "iu" else np.array(ids, dtype=object)

    def _table(self, X: Any) -> Table:
        return read_features(self, X, reset=False, takes_sparse=True)

    def _labels(self, y: Any, table: Table) -> Array:
        return read_known_labels(self, self._fitted, y, table)

    def _predictor(self) -> Predictor:
        return Predictor(self._fitted)

    def with_history(self, X: Any, y: Any) -> HistoryView:
        """Make a view of the model that also sees some earlier choices, and learns nothing.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The earlier rows, if any. Their users need not be known, and the rows without an id are
            those of one anonymous visitor. A row that the model has learned, with the same user,
            time and choice, counts once.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The choices. A label that the model does not know is skipped.

        Returns
        -------
        HistoryView
            It has `classes_`, `score` and all the `predict` methods, and follows the model's
            later updates.
        """
        self._check_fitted()
        return HistoryView(self, X, y)

    def coefficients(self) -> results.Table:
        """List the weights of the attributes in `alternatives`.

        Returns
        -------
        table
            With `to_frame()`, and a row for each `attribute`. `weight` is the mean over users of
            what one unit adds to a class's log odds, `standard_error` the error of that mean, and
            `spread` the standard deviation of the users' own weights.
        """
        self._check_fitted()
        attributes = list(self._fitted_parameters["alternatives"] or {})
        if not attributes:
            raise ValueError("coefficients needs a model that was fitted with alternatives.")
        return coefficients_of(self._fitted, attributes)

    def _user(self, user: Any) -> int:
        """A user's number. None is the population, where there is one, or the only user."""
        self._check_fitted()
        if self._fitted.layout.user < 0:
            return 1
        if user is None and self._fitted.population.network.shared.table.size:
            return 0
        return min(known_users(self._fitted, [user]))

    def similar_users(self, user: Any) -> Array:
        """List the users whom a user's predictions borrow from.

        With history or a large catalogue, they are those who chose what the user chose lately.

        Parameters
        ----------
        user : str or int
            One of `users_`.

        Returns
        -------
        structured ndarray of shape (n_similar,)
            Fields `user` and `weight`, heaviest first. The weights sum to 1, the user's own
            included.
        """
        code = self._user(user)
        if self._fitted.layout.user < 0 or user is None:
            raise ValueError("similar_users needs a model with a user_column, and one of users_.")
        fitted = self._fitted
        if fitted.history is None or not fitted.collaborate:
            users, weights = neighbours_of(fitted, code)
        else:
            prior = read_settings(self, fitted).prior_of(np.arange(fitted.log.n_users + 1))
            users, weights = fellow_choosers(fitted, code, prior)
        ids = self.users_
        similar = np.empty(len(users), dtype=[("user", ids.dtype), ("weight", float)])
        similar["user"] = ids[users - 1]
        similar["weight"] = weights
        return similar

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
            Pairs of cause and effect, among the columns and the targets. A column of times
            `when` may also appear as `when_hour` and `when_weekday`.
        """
        code = self._user(user)
        names = variable_names(self._fitted)
        return [(names[j], names[i]) for j, i in np.argwhere(edges_of(self._fitted, code).T)]

    def to_bif(self, user: Any = None) -> str:
        """Write a user's own network, before collaboration, in the BIF format.

        Columns with one value are left out. In names, `<`, `>`, `=` and `+` become `lt`, `gt`, `eq`
        and `plus`, letters lose their accents or become codes such as `u6771`, and other
        characters become underscores. BIF cannot hold history or alternatives. A category that
        only one other user has is not named.

        Parameters
        ----------
        user : str or int, default=None
            One of `users_`. With the hierarchical method, None gives the shared weights alone.

        Returns
        -------
        str
            Text that pgmpy and pyAgrum read.
        """
        code = self._user(user)
        return bif_of(self._fitted, code)

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        return from_format_1(state)

    def _from_format_2(self, state: dict[str, Any]) -> dict[str, Any]:
        return from_format_2(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags
