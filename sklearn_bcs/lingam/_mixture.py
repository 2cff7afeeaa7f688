"""The LatentClassLiNGAM estimator."""

import warnings
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state, check_scalar

from .._core import Array, Estimator, draw_seed, first_best, fit_method
from .._core.results import Table
from .._core.sklearn_private import Interval, StrOptions
from .._tables import Schema, read_features
from ._lingam import build_lingam, warn_of_derived
from ._migration import mixture_from_format_1
from .mixture._beta import DEFAULT_BETA, Extraction, choose_beta
from .mixture._differences import difference_table
from .mixture._em import Mixture, complexity
from .mixture._fitted import FittedMixture
from .mixture._problem import Problem
from .mixture._selection import ClassSearch, bic_scores, most_classes
from .mixture._training import Training
from .preprocessing._adjustments import adjustment_records

_COUNT = Interval(Integral, 1, None, closed="left")
_KNOWLEDGE = "required_edges", "forbidden_edges", "tiers"
_SHARED = "penalty", *_KNOWLEDGE, "clean", "n_jobs", "random_state"


class LatentClassLiNGAM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Find hidden classes of rows, each with its own LiNGAM.

    It is used like :class:`~sklearn.mixture.GaussianMixture`. Classes are numbered from the
    largest, and do not depend on the columns' units or order.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Number of classes. "auto" finds it.
    method : {"em", "beta"}, default="em"
        "em" maximises the likelihood, and separates classes that overlap. "beta" is the paper's
        minimum β-divergence, for classes that lie apart.
    beta : float or "auto", default="auto"
        For "beta": how sharply far rows are discounted. "auto" cross-validates it.
    max_components : int, default=10
        The most classes that "auto" considers.
    membership_columns : "auto", list of columns or None, default="auto"
        Columns, numeric or categorical, that predict the class and are in no graph. "auto" takes
        the text and categorical ones, apart from names and ids. The other columns are the
        variables, apart from times.
    penalty : float, default=1.0
        Scales the cost of an edge, as in :class:`LiNGAM`.
    required_edges : list of (cause, effect), default=None
        Edges that every class must have. Columns go by name or index.
    forbidden_edges : list of (cause, effect), default=None
        Edges that no class may have.
    tiers : list of lists of columns, default=None
        In every class, no column causes one in an earlier tier.
    clean : bool, default=True
        Whether codes such as -999, wild cells and heaps on one value are set aside.
    n_init : int, default=12
        For "em": starts for a given number of classes. "auto" takes fewer as the classes grow.
    max_iter : int, default=200
        The most iterations of one run.
    tol : float, default=2e-4
        A run ends when the gain in log-likelihood a row and iteration ("em"), or the gradient
        ("beta"), is below this.
    n_jobs : int, default=None
        Workers for the starts, or for the values of β.
    random_state : int, RandomState instance or None, default=None
        Fixes the lots of stochastic EM, which runs where classes differ mainly in their graphs,
        and the folds for β. The starts follow from the rows alone. It is also the default seed of
        :meth:`sample`.

    Attributes
    ----------
    n_components_ : int
        Number of classes.
    components_ : list of LiNGAM
        A fitted model of the variables for each class.
    weights_ : ndarray of shape (n_components,)
        The classes' shares.
    means_ : ndarray of shape (n_components, n_variables)
        The classes' means.
    adjacency_matrices_ : ndarray of shape (n_components, n_variables, n_variables)
        Entry [k, i, j] is the direct effect of variable j on variable i in class k.
    causal_orders_ : ndarray of shape (n_components, n_variables)
        Each class's variables, causes first.
    stability_ : ndarray of shape (n_components,)
        How far each class is found again when each half of the rows is searched by itself: the
        correlation of its memberships with those of its closest match. With "em", "auto" reports
        no class under 0.85. NaN in a model from an earlier release.
    adjustments_ : record array
        What was set aside or left out, as in :class:`LiNGAM`: `column`, `kind` and `rows`.
    bic_scores_ : dict
        For "em": the search's BIC for each number of classes tried. It is infinite where it is
        lower than the chosen one's, but the further classes are pieces of a curve, too small, too
        alike or not found again. The search standardises the columns, so it differs from
        :meth:`bic`.
    beta_ : float or None
        The β used; None for "em".
    converged_ : bool
        Whether the chosen run converged.
    n_iter_ : int
        Its iterations.
    n_features_in_ : int
        Number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame with string names.

    See Also
    --------
    LiNGAM : The model of one class. Its `context_columns` suit groups that are recorded.
    sklearn.mixture.GaussianMixture : Classes without graphs.

    References
    ----------
    S. Shimizu and A. Hyvärinen, "Discovery of Linear Non-Gaussian Acyclic Models in the Presence
    of Latent Classes", ICONIP 2007, LNCS 4984.

    Examples
    --------
    >>> from sklearn_bcs import LatentClassLiNGAM
    >>> from sklearn_bcs.datasets import make_latent_class_lingam
    >>> X = make_latent_class_lingam((700, 300), random_state=0).data
    >>> LatentClassLiNGAM(random_state=0).fit(X).weights_.round(1)
    array([0.7, 0.3])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [_COUNT, StrOptions({"auto"})],
        "method": [StrOptions({"em", "beta"})],
        "beta": [Interval(Real, 0, 10, closed="right"), StrOptions({"auto"})],
        "max_components": [_COUNT],
        "membership_columns": [StrOptions({"auto"}), "array-like", None],
        "penalty": [Interval(Real, 0, None, closed="left")],
        "required_edges": ["array-like", set, None],
        "forbidden_edges": ["array-like", set, None],
        "tiers": ["array-like", None],
        "clean": ["boolean"],
        "n_init": [_COUNT],
        "max_iter": [_COUNT],
        "tol": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        method: str = "em",
        beta: float | str = "auto",
        max_components: int = 10,
        membership_columns: Any = "auto",
        penalty: float = 1.0,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tiers: Any = None,
        clean: bool = True,
        n_init: int = 12,
        max_iter: int = 200,
        tol: float = 2e-4,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.beta = beta
        self.max_components = max_components
        self.membership_columns = membership_columns
        self.penalty = penalty
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.tiers = tiers
        self.clean = clean
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fit_method
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the classes and their graphs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A table with more rows than variables. Values may be missing.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = read_features(self, X, reset=True)
        knowledge = self.required_edges, self.forbidden_edges, self.tiers
        training = Training.of(table, self.membership_columns, knowledge, self.clean, self.penalty)
        least = 1 if self.n_components == "auto" else int(self.n_components)
        self.beta_: float | None = None
        self.bic_scores_: dict[int, float] = {}
        find = self._find_by_likelihood if self.method == "em" else self._find_by_divergence
        fitted, run, self.stability_ = training.fit(find, least)
        self._adopt(fitted)
        self.converged_ = bool(run.converged)
        self.n_iter_ = int(run.n_iter)
        names = [table.header.names[j] for j in training.variables]
        warn_of_derived(names, ~training.free, self.adjacency_matrices_[0])
        if not self.converged_:
            message = f"The best run did not converge in max_iter={self.max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

    def _class_counts(self, problem: Problem) -> tuple[int, int]:
        """The fewest and the most classes to consider."""
        if self.n_components == "auto":
            return 1, min(self.max_components, most_classes(problem))
        return int(self.n_components), int(self.n_components)

    def _search(self, problem: Problem) -> ClassSearch:
        seed = draw_seed(self.random_state)
        return ClassSearch(problem, self.n_init, self.max_iter, self.tol, self.n_jobs, seed)

    def _find_by_likelihood(self, problem: Problem) -> tuple[Mixture, Array]:
        search = self._search(problem)
        least, most = self._class_counts(problem)
        run = search.grow(most) if least < most else search.split_into(least)
        steps = list(self._progress(run, "class count", None))
        self.bic_scores_ = bic_scores(steps if least < most else steps[-1:])
        return steps[-1].best, steps[-1].stability

    def _find_by_divergence(self, problem: Problem) -> tuple[Mixture, Array]:
        least, most = self._class_counts(problem)
        extraction = Extraction(DEFAULT_BETA, least, most, self.max_iter, self.tol)
        if self.beta == "auto":
            progress = partial(self._progress, name="beta", total=None)
            seed = draw_seed(self.random_state)
            self.beta_ = choose_beta(problem, extraction, seed, self.n_jobs, progress)
        else:
            self.beta_ = float(self.beta)
        mixture = replace(extraction, beta=self.beta_).extract(problem)
        return mixture, self._search(problem).stability(mixture)

    def _component_parameters(self) -> dict[str, Any]:
        """The parameters of a class's LiNGAM, whose table holds the variables alone."""
        shared = {name: getattr(self, name) for name in _SHARED}
        position = self._fitted.schema.header.position
        variables = self._fitted.variables
        for name in _KNOWLEDGE:
            if shared[name] is not None and len(variables) < self.n_features_in_:
                kept = (
                    [c for c in each if position(c, name) in variables] for each in shared[name]
                )
                shared[name] = [each for each in kept if name == "tiers" or len(each) == 2]
        return shared

    def _adopt(self, fitted: FittedMixture) -> None:
        """Keep the fitted form, and name its parts."""
        self._fitted = fitted
        schema = Schema.of_numbers(fitted.schema.header.subset(fitted.variables.tolist()))
        shared = self._component_parameters()
        self.components_ = [build_lingam(schema, model, **shared) for model in fitted.classes]
        self.n_components_ = self._n_features_out = len(fitted.classes)
        self.weights_ = fitted.shares
        self.means_ = np.array([model.mean for model in fitted.classes])
        self.adjacency_matrices_ = np.array([model.weights for model in fitted.classes])
        self.causal_orders_ = np.array([model.order for model in fitted.classes])

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        unknown = np.full(state["n_components_"], np.nan)
        return state | {"_fitted": mixture_from_format_1(state), "stability_": unknown}

    def _from_format_2(self, state: dict[str, Any]) -> dict[str, Any]:
        unknown = np.full(state["n_components_"], np.nan)
        return super()._from_format_2(state) | {"stability_": unknown}

    @property
    def adjustments_(self) -> Array:
        """What the fit set aside or left out, as records with `column`, `kind` and `rows`."""
        self._check_fitted()
        return adjustment_records(self._fitted.adjustments, self._fitted.schema.header.names)

    def _posterior(self, X: Any) -> tuple[Array, Array]:
        table = read_features(self, X, reset=False)
        return self._fitted.posterior(self._fitted.schema.encode(table))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags

    def predict_proba(self, X: Any) -> Array:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Posterior probabilities.
        """
        return self._posterior(X)[0]

    def transform(self, X: Any) -> Array:
        """Compute the class probabilities, as features for a later step.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            What :meth:`predict_proba` gives.
        """
        return self.predict_proba(X)

    def predict(self, X: Any) -> Array:
        """Find each row's likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class numbers.
        """
        return first_best(self.predict_proba(X))

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit, then find each row's likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A table with more rows than variables. Values may be missing.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class numbers.
        """
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> Array:
        """Compute each row's log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log density of the observed variables, given the membership columns.
        """
        return self._posterior(X)[1]

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of :meth:`score_samples`.
        """
        return float(self.score_samples(X).mean())

    def differences(self) -> Table:
        """List the means and edges that set each two classes apart, the largest first.

        Returns
        -------
        Table
            `kind` is "mean" or "edge", which runs from `cause` to `column`. `first_class` has
            `first_value`, `second_class` has `second_value`, and `standard_error` is of their
            difference. `size` is how far that moves the column, in deviations of its disturbance.
            A row has a size of at least 0.25, and differs by at least three standard errors. An
            edge that a class lacks has the weight that it would have had, or 0 if it is reversed.
        """
        self._check_fitted()
        return difference_table(self._fitted)

    def membership_effects(self) -> Table:
        """List how the membership columns change the odds of each class against class 0.

        Returns
        -------
        Table
            With `latent_class`, `column`, `category`, `log_odds` and `standard_error`. A number's
            effect is for one unit. A category's is against those that are not listed: the
            commonest, or else the rare ones together.
        """
        self._check_fitted()
        return self._fitted.membership.effects(self._fitted.schema)

    def bic(self, X: Any) -> float:
        """Compute the Bayesian information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that the model was fitted on.

        Returns
        -------
        float
            Lower is better. A class and an edge count for one parameter and a disturbance for two,
            each times the logarithm of the rows of an average class. A class of m rows and q
            parameters adds 2q(q + 1) / m, and an effect of a membership column adds 2. No class
            counts for fewer than ten.
        """
        scores = self.score_samples(X)
        n_edges = [int(model.parents.sum()) for model in self._fitted.classes]
        cost = complexity(len(self._fitted.variables), n_edges, len(scores) * self.weights_)
        n_effects = self._fitted.membership.coefficients[1:, 1:].size
        return cost + 2 * n_effects - 2 * float(scores.sum())

    def sample(
        self, n_samples: int = 1, *, do: Any = None, random_state: Any = None
    ) -> tuple[Array, Array]:
        """Draw rows from the mixture, optionally under an intervention.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        do : dict, default=None
            Maps columns, by name or index, to the number that each is held at.
        random_state : int, RandomState instance or None, default=None
            The seed. None takes the estimator's.

        Returns
        -------
        X : ndarray of shape (n_samples, n_variables)
            Rows in the data's units, without the membership columns.
        labels : ndarray of shape (n_samples,)
            Their classes.
        """
        self._check_fitted()
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        labels = rng.choice(self.n_components_, n_samples, p=self.weights_)
        rows = np.empty((n_samples, len(self._fitted.variables)))
        for k, count in zip(*np.unique(labels, return_counts=True), strict=True):
            rows[labels == k] = self.components_[k].sample(count, do=do, random_state=rng)
        return rows, labels
