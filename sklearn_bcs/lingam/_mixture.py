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

from .._core import (
    Array,
    Constraints,
    Estimator,
    Header,
    draw_seed,
    first_best,
    fit_method,
    resolve_constraints,
)
from .._core.sklearn_private import Interval, StrOptions
from .._tables import Schema
from .._validation import check_numeric
from ._columns import as_columns, describe_columns, rounding_noise
from ._lingam import build_lingam
from ._model import StructuralModel, estimate_model
from ._sample import Sample, standardize
from .mixture._beta import choose_beta, extract_classes
from .mixture._em import Mixture, bic, complexity, maximize, top_up, transfer
from .mixture._problem import Problem, make_problem, min_class_size, ordinary_rows
from .mixture._restarts import fit_classes, grow_classes, most_classes, rank
from .search._discover import Graph, free_columns, search

_COUNT = Interval(Integral, 1, None, closed="left")


def _search_from(order: Array, penalty: float, sample: Sample, known: Constraints) -> Graph:
    """Polish a class's order, unless a column is constant or derived in this class alone."""
    return search(
        sample, known, start=order if len(order) == len(sample.z) else "direct", penalty=penalty
    )


class CausalEstimator(Estimator):
    """What LiNGAM and its mixture have in common."""

    required_edges: Any
    forbidden_edges: Any
    tiers: Any

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "penalty": [Interval(Real, 0, None, closed="left")],
        "required_edges": ["array-like", set, None],
        "forbidden_edges": ["array-like", set, None],
        "tiers": ["array-like", None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def _read(self, X: Any) -> tuple[Array, Constraints]:
        """Training data as one variable a row, and the constraints on its graph."""
        X = check_numeric(self, X, reset=True)
        names = self._column_names()
        columns = as_columns(X, names)
        return columns, resolve_constraints(
            Header(names), self.required_edges, self.forbidden_edges, self.tiers
        )

    def _warn_of_derived(self, derived: Array, adjacency: Array) -> None:
        names = np.array(self._column_names(), dtype=object)
        for i in np.flatnonzero(derived & adjacency.any(axis=1)):
            warnings.warn(
                f"Column {names[i]!r} is an exact linear function of "
                f"{names[adjacency[i] != 0].tolist()}, so the data cannot tell which of them is "
                "the effect. Consider dropping it.",
                stacklevel=5,
            )

    def score_samples(self, X: Any) -> Array:
        """Compute each row's log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log densities, in the data's units.
        """
        return self._log_likelihood(check_numeric(self, X, reset=False))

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

    def _log_likelihood(self, X: Array) -> Array:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags


class LatentClassLiNGAM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CausalEstimator):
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
    penalty : float, default=1.0
        Scales the cost of an edge, as in :class:`LiNGAM`.
    required_edges : list of (cause, effect), default=None
        Edges that every class must have. Columns go by name or index.
    forbidden_edges : list of (cause, effect), default=None
        Edges that no class may have.
    tiers : list of lists of columns, default=None
        In every class, no column causes one in an earlier tier.
    n_init : int, default=12
        For "em": starts for each number of classes. The best two run to convergence.
    max_iter : int, default=200
        The most iterations of one run.
    tol : float, default=2e-4
        A run ends when the gain in log-likelihood a row and iteration ("em"), or the gradient
        ("beta"), is below this.
    n_jobs : int, default=None
        Workers for the starts, or for the values of β.
    random_state : int, RandomState instance or None, default=None
        Fixes the starts, and is the default seed of :meth:`sample`.

    Attributes
    ----------
    n_components_ : int
        Number of classes.
    components_ : list of LiNGAM
        A fitted model for each class.
    weights_ : ndarray of shape (n_components,)
        The classes' shares.
    means_ : ndarray of shape (n_components, n_features)
        The classes' means.
    adjacency_matrices_ : ndarray of shape (n_components, n_features, n_features)
        Entry [k, i, j] is the direct effect of column j on column i in class k.
    causal_orders_ : ndarray of shape (n_components, n_features)
        Each class's column indices, causes first.
    bic_scores_ : dict
        For "em": the search's BIC for each number of classes tried, infinite where a class
        collapsed or rests on rounding. It sets gross outliers aside and standardises the columns,
        so it differs from :meth:`bic`. Empty for "beta".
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

    Examples
    --------
    >>> from sklearn_bcs import LatentClassLiNGAM
    >>> from sklearn_bcs.datasets import make_latent_class_lingam
    >>> X = make_latent_class_lingam((700, 300), random_state=0).data
    >>> LatentClassLiNGAM(random_state=0).fit(X).weights_.round(1)
    array([0.7, 0.3])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CausalEstimator._parameter_constraints,
        "n_components": [_COUNT, StrOptions({"auto"})],
        "method": [StrOptions({"em", "beta"})],
        "beta": [Interval(Real, 0, 10, closed="right"), StrOptions({"auto"})],
        "max_components": [_COUNT],
        "n_init": [_COUNT],
        "max_iter": [_COUNT],
        "tol": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        method: str = "em",
        beta: float | str = "auto",
        max_components: int = 10,
        penalty: float = 1.0,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tiers: Any = None,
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
        self.penalty = penalty
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.tiers = tiers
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
            Finite numbers, with more rows than columns.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        columns, known = self._read(X)
        n, rounding = columns.shape[1], rounding_noise(columns)
        free = free_columns(standardize(columns, np.ones(n, np.float32), rounding), known)
        self._check_enough_rows(n, int(free.sum()))
        self.beta_: float | None = None
        self.bic_scores_: dict[int, float] = {}
        mixture = Mixture(np.ones((1, n), np.float32), n_iter=1, converged=True)
        starts = [np.empty(0, int)]
        if free.any():
            among = known.subset(np.flatnonzero(free))
            problem, order = make_problem(columns[free], rounding[free], among, float(self.penalty))
            fit = self._fit_em if self.method == "em" else self._fit_beta
            searched = problem.take(ordinary_rows(problem))
            mixture = fit(searched, draw_seed(self.random_state))
            if searched.columns.shape[1] < n:
                mixture = mixture._replace(memberships=transfer(searched, mixture, problem)[0])
            starts = [order[graph.order] for graph in mixture.graphs]
        self._adopt(columns, rounding, known, free, mixture, starts)
        self._warn_of_derived(~free, self.adjacency_matrices_[0])
        if not self.converged_:
            message = f"The best run did not converge in max_iter={self.max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

    def _check_enough_rows(self, n: int, n_free: int) -> None:
        if self.n_components in ("auto", 1):
            return
        needed = int(self.n_components) * min_class_size(n_free)
        if n < needed or n_free == 0:
            raise ValueError(
                f"n_components={self.n_components} needs at least {needed} rows for {n_free} "
                f"varying columns, and at least one such column; X has {n} rows."
            )

    def _fit_em(self, problem: Problem, seed: int) -> Mixture:
        fit = partial(
            fit_classes,
            problem,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            n_jobs=self.n_jobs,
            seed=seed,
        )
        if self.n_components == "auto":
            mixtures = grow_classes(problem, fit, min(self.max_components, most_classes(problem)))
        else:
            mixtures = map(fit, [int(self.n_components)], [None])
        tried = list(self._progress(mixtures, "class count", None))
        for mixture in tried:
            k, score = len(mixture.graphs), np.inf if mixture.collapsed else bic(mixture)
            self.bic_scores_[k] = min(score, self.bic_scores_.get(k, np.inf))
        return min(tried, key=rank)

    def _fit_beta(self, problem: Problem, seed: int) -> Mixture:
        # At a large β the descent can turn on the last bits, which depend on the data's units.
        problem = problem._replace(columns=np.round(problem.columns, 6))
        least, most = 1, min(self.max_components, most_classes(problem))
        if self.n_components != "auto":
            least = most = int(self.n_components)
        extract = partial(
            extract_classes, least=least, most=most, max_iter=self.max_iter, tol=self.tol
        )
        if self.beta == "auto":
            progress = partial(self._progress, name="beta", total=None)
            self.beta_ = choose_beta(problem, extract, least, seed, self.n_jobs, progress)
        else:
            self.beta_ = float(self.beta)
        found = extract(problem, self.beta_)
        # The classes stay, but the rows at their borders settle, which the edges depend on.
        settled = maximize(problem, found, 16, 0.0)
        return found._replace(memberships=settled.memberships, graphs=settled.graphs)

    def _adopt(
        self,
        columns: Array,
        rounding: Array,
        known: Constraints,
        free: Array,
        mixture: Mixture,
        starts: list[Array],
    ) -> None:
        """Set every fitted attribute: a LiNGAM on all the columns for each class."""
        memberships = top_up(mixture.memberships, int(free.sum()))
        sizes = memberships.sum(axis=1, dtype=np.float64)
        ranking = np.argsort(-sizes, kind="stable")
        shared = {name: getattr(self, name) for name in CausalEstimator._parameter_constraints}
        models: list[StructuralModel] = []
        for k in ranking:
            find = partial(_search_from, starts[k], self.penalty)
            model = estimate_model(
                columns,
                memberships[k],
                describe_columns(columns),
                known,
                find,
                cautious=len(ranking) > 1,
            )
            if models:  # a derived column has no disturbance, so its density must favour no class
                scales = np.where(free, model.scales, models[0].scales)
                tables = np.where(free[:, None], model.tables, models[0].tables)
                model = replace(model, scales=scales, tables=tables)
            models.append(model)
        schema = Schema.of_numbers(Header(self._column_names()))
        self.components_ = [build_lingam(schema, model, **shared) for model in models]
        self.n_components_ = self._n_features_out = len(ranking)
        self.weights_ = sizes[ranking] / sizes.sum()
        self.means_ = np.array([c.mean_ for c in self.components_])
        self.adjacency_matrices_ = np.array([c.adjacency_matrix_ for c in self.components_])
        self.causal_orders_ = np.array([c.causal_order_ for c in self.components_])
        self.converged_, self.n_iter_ = bool(mixture.converged), int(mixture.n_iter)

    def _posterior(self, X: Array) -> tuple[Array, Array]:
        joint = np.array([c._fitted.model.log_likelihood(X) for c in self.components_])
        joint += np.log(self.weights_)[:, None]
        largest = joint.max(axis=0)
        odds = np.exp(joint - largest)
        total = odds.sum(axis=0)
        return (odds / total).T, largest + np.log(total)

    def _log_likelihood(self, X: Array) -> Array:
        return self._posterior(X)[1]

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
        return self._posterior(check_numeric(self, X, reset=False))[0]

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
            Finite numbers, with more rows than columns.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class numbers.
        """
        return self.fit(X).predict(X)

    def bic(self, X: Any) -> float:
        """Compute the Bayesian information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that the model was fitted on.

        Returns
        -------
        float
            Lower is better. A class counts for 5 parameters, a disturbance for 2 and an edge for
            1, each times the logarithm of the rows of an average class. A class of m rows
            and q parameters adds 2q(q + 1) / m.
        """
        scores = self.score_samples(X)
        n_edges = [len(component.edges_) for component in self.components_]
        return complexity(self.n_features_in_, n_edges, len(scores) * self.weights_) - 2 * float(
            scores.sum()
        )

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
        X : ndarray of shape (n_samples, n_features)
            Rows in the data's units.
        labels : ndarray of shape (n_samples,)
            Their classes.
        """
        self._check_fitted()
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        labels = rng.choice(self.n_components_, n_samples, p=self.weights_)
        rows = np.empty((n_samples, self.n_features_in_))
        for k, count in zip(*np.unique(labels, return_counts=True), strict=True):
            rows[labels == k] = self.components_[k].sample(count, do=do, random_state=rng)
        return rows, labels
