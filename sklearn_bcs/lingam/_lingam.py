"""The LiNGAM estimator."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar

from .._core import Array, Estimator, Header, fit_method
from .._core.results import Table
from .._core.sklearn_private import Interval, StrOptions
from .._tables import Schema, read_features, read_table
from . import _edges, _interventions
from ._fitted import FittedLiNGAM
from ._migration import from_format_1, from_format_2
from ._model import StructuralModel, total_effects
from ._training import Training, prepare
from .preprocessing._adjustments import adjustment_records
from .preprocessing._roles import assign_roles, resolve_knowledge


class LiNGAM(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Find a linear acyclic causal model with non-Gaussian disturbances.

    The model is ``x - mean = B @ (x - mean) + e``, with independent `e`. Its variables are the
    numeric columns that are not a context, the series or the time. The graph does not depend on
    their units or order. Every method takes missing values.

    Parameters
    ----------
    method : {"direct", "ica"}, default="direct"
        How the first causal order is found: DirectLiNGAM [2]_, or the ICA algorithm [1]_.
    refine : bool, default=True
        Move variables within that order while the penalised likelihood improves. False gives the
        published order, of the table as it is: it implies `clean=False`.
    clean : bool, default=True
        Treat codes such as -999, and far cells that their effects ignore, as missing. Take out
        shared trends and seasons, and allow for drift. Where effects multiply, find the graph
        among logarithms. `adjustments_` lists what was done.
    penalty : float, default=1.0
        Scales the cost of an edge, which is the extended BIC's at 1. 0 keeps every edge.
    required_edges : list of (cause, effect), default=None
        Same-time edges that the graph must have. Columns go by name or index.
    forbidden_edges : list of (cause, effect), default=None
        Edges that the graph must not have, at any lag.
    tiers : list of lists of columns, default=None
        No column causes one in an earlier tier, at any lag. Columns in no tier are free.
    context_columns : "auto" or list of columns, default="auto"
        Categories, such as a site or an experiment, that may shift the variables and are not
        explained themselves. "auto" takes the text and categorical columns that are neither names
        nor clearly effects, and the series column if its series average 20 rows or more.
    lags : int or "auto", default=0
        How many earlier steps in time may have effects [3]_. "auto" chooses up to 12, by the
        extended BIC.
    series_column : column, default=None
        Tells apart the series in a table that holds several.
    time_column : "auto", column or None, default="auto"
        When each row was taken, as datetimes or numbers. Rows may then come in any order, and with
        holes. "auto" takes the only column of datetimes, or else a DatetimeIndex. Without times,
        rows are in time order within each series.
    n_jobs : int, default=None
        Workers for :func:`~sklearn_bcs.lingam.bootstrap_graph`. One fit is sequential.
    random_state : int, RandomState instance or None, default=None
        The default seed of :meth:`sample` and of the bootstrap. Fitting is deterministic.

    Attributes
    ----------
    adjacency_matrix_ : ndarray of shape (n_variables, n_variables)
        Entry [i, j] is the direct, same-time effect of variable j on variable i, in the data's
        units. On a two-valued variable it is the average change in its expected value.
    total_effects_ : ndarray of shape (n_variables, n_variables)
        Entry [i, j] is the same-time effect of variable j on variable i along all paths.
    direction_confidence_ : ndarray of shape (n_variables, n_variables)
        For each edge, the probability that it points the right way, from the data alone. 0.5 means
        that the data cannot tell, or that the model does not fit the edge. 0 where there is none.
    edges_ : structured ndarray of shape (n_edges,)
        Fields `cause`, `effect`, `weight` and `confidence` of the same-time edges, in causal order.
    lagged_matrices_ : ndarray of shape (n_lags, n_variables, n_variables)
        Entry [k, i, j] is the direct effect on variable i of variable j, k + 1 rows earlier.
    lagged_edges_ : structured ndarray of shape (n_lagged_edges,)
        Fields `cause`, `effect`, `lag` and `weight`.
    causal_order_ : ndarray of shape (n_variables,)
        The variables' indices, causes first.
    mean_ : ndarray of shape (n_variables,)
        The variables' means, without their codes and wild cells. A missing cell counts as what the
        rest of its row predicts, so they can differ from the means of the observed cells.
    adjustments_ : record array of shape (n_adjustments,)
        All that was set aside, removed or left out. Fields `column`, `kind` and `rows`, which holds
        the positions of the cells, and is empty for a column as a whole.
    n_features_in_ : int
        Number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame with string names.

    See Also
    --------
    LatentClassLiNGAM : For rows that come from several unknown groups.
    sklearn_bcs.lingam.estimate_effect : How large an effect is, with an interval.
    sklearn_bcs.lingam.find_root_causes : Which equation broke in some unusual rows.
    sklearn_bcs.lingam.bootstrap_graph : How much the graph depends on the rows drawn.
    sklearn_bcs.lingam.check_assumptions : Tests of the model.

    References
    ----------
    .. [1] Shimizu, Hoyer, Hyvärinen and Kerminen, "A linear non-Gaussian acyclic model for causal
       discovery", JMLR 7, 2006.
    .. [2] Shimizu et al., "DirectLiNGAM: a direct method for learning a linear non-Gaussian
       structural equation model", JMLR 12, 2011.
    .. [3] Hyvärinen, Zhang, Shimizu and Hoyer, "Estimation of a structural vector autoregression
       model using non-Gaussianity", JMLR 11, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_bcs import LiNGAM
    >>> rain, noise = np.random.default_rng(0).laplace(size=(2, 1000))
    >>> model = LiNGAM().fit(np.column_stack([2 * rain + noise, rain]))
    >>> model.edges_[["cause", "effect"]].tolist()
    [('x1', 'x0')]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "method": [StrOptions({"direct", "ica"})],
        "refine": ["boolean"],
        "clean": ["boolean"],
        "penalty": [Interval(Real, 0, None, closed="left")],
        "required_edges": ["array-like", set, None],
        "forbidden_edges": ["array-like", set, None],
        "tiers": ["array-like", None],
        "context_columns": [StrOptions({"auto"}), "array-like", None],
        "lags": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
        "series_column": [str, Integral, None],
        "time_column": [str, Integral, None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        method: str = "direct",
        refine: bool = True,
        clean: bool = True,
        penalty: float = 1.0,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tiers: Any = None,
        context_columns: Any = "auto",
        lags: int | str = 0,
        series_column: str | int | None = None,
        time_column: str | int | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.refine = refine
        self.clean = clean
        self.penalty = penalty
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.tiers = tiers
        self.context_columns = context_columns
        self.lags = lags
        self.series_column = series_column
        self.time_column = time_column
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fit_method
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the graph, its weights and the disturbances' densities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A table with more rows than columns.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        training = self._prepare(X)
        progress = partial(self._progress, name="variable", total=len(training.known.allowed))
        fitted, *_ = training.fit(progress)
        self._adopt(fitted)
        warn_of_derived(fitted.names, fitted.model.exact, fitted.model.weights)
        return self

    def _prepare(self, X: Any) -> Training:
        table = read_features(self, X, reset=True)
        roles, encoded = assign_roles(
            table, self.context_columns, self.series_column, self.time_column
        )
        knowledge = resolve_knowledge(roles, self.required_edges, self.forbidden_edges, self.tiers)
        return prepare(
            table,
            roles,
            encoded,
            knowledge,
            lags=self.lags,
            method=self.method,
            penalty=float(self.penalty),
            refines=self.refine,
            cleans=self._cleans,
        )

    @property
    def _cleans(self) -> bool:
        return bool(self.clean and self.refine)

    @property
    def adjustments_(self) -> Array:
        """All that `fit` set aside, removed or left out."""
        self._check_fitted()
        return adjustment_records(self._fitted.adjustments, self._fitted.schema.header.names)

    def _adopt(self, fitted: FittedLiNGAM) -> None:
        """Keep the fitted form, and name its parts."""
        self.__dict__.update(_attributes(fitted))
        self._fitted = fitted

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        fitted = from_format_1(state)
        return {**state, **_attributes(fitted), "_fitted": fitted}

    def _from_format_2(self, state: dict[str, Any]) -> dict[str, Any]:
        return super()._from_format_2({**state, "_fitted": from_format_2(state["_fitted"])})

    def transform(self, X: Any) -> Array:
        """Compute the disturbances: what each variable's causes and context leave unexplained.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the data's units. A missing value counts as what the rest of its row predicts.
            With lags, each series is taken to have been at its mean before its first row.

        Returns
        -------
        ndarray of shape (n_samples, n_variables)
            Disturbances, in the same units.
        """
        table = read_features(self, X, reset=False)
        return self._fitted.disturbances(self._fitted.read(table))

    def inverse_transform(self, X: Any) -> Array:
        """Compute the rows that given disturbances produce, as one series in the average context.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_variables)
            Disturbances. A missing one counts as 0.

        Returns
        -------
        ndarray of shape (n_samples, n_variables)
            Rows in the data's units.
        """
        self._check_fitted()
        table = read_table(X)
        names = self._fitted.names
        if table.n_columns != len(names):
            raise ValueError(
                f"X has {table.n_columns} features, but LiNGAM is expecting {len(names)} "
                "features as input."
            )
        if set(table.labels or ()) == set(names) and table.labels != names:
            raise ValueError(f"X must have the columns in the order seen in fit: {names}.")
        schema = Schema.of_numbers(self._fitted.schema.header.subset(self._fitted.variables))
        moves = _interventions.responses(self._fitted, np.nan_to_num(schema.encode(table)))
        return np.asarray(moves + self._fitted.model.mean)

    def score_samples(self, X: Any) -> Array:
        """Compute the log-likelihood of each row's observed cells, given its context and past.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log densities, in the data's units.
        """
        table = read_features(self, X, reset=False)
        return self._fitted.log_likelihood(self._fitted.read(table))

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

    def sample(self, n_samples: int = 1, *, do: Any = None, random_state: Any = None) -> Array:
        """Draw rows from the model, optionally under an intervention.

        An intervention is refused if an undecided edge at a column that it sets decides the answer.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows. With lags they are one series.
        do : dict, default=None
            Maps columns, by name or index, to the values that they are held at. A context that is
            not given is drawn as often as it was seen.
        random_state : int, RandomState instance or None, default=None
            The seed. None takes the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_variables)
            Rows in the data's units. Columns keep their two values, floors and ceilings.
        """
        self._check_fitted()
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        held = _interventions.read_intervention(self._fitted, {} if do is None else do, n_samples)
        return _interventions.sample(self._fitted, n_samples, held, rng)

    def counterfactual(self, X: Any, do: Any) -> Array:
        """Compute what each row would have been under an intervention.

        It is refused if an undecided edge at a column that is set decides the answer.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Observed rows. Each keeps its own disturbances.
        do : dict
            Maps columns, by name or index, to a value or to one value a row. A pandas Series is
            matched by its index. A context column takes one value.

        Returns
        -------
        ndarray of shape (n_samples, n_variables)
            Rows in the data's units. A missing value, and a two-valued variable that the
            intervention may have switched, get their expected values.
        """
        table = read_features(self, X, reset=False)
        held = _interventions.read_intervention(self._fitted, do, table.n_rows, table)
        return _interventions.counterfactual(self._fitted, table, held)

    def summary(self) -> Table:
        """List the edges, with what is known of each.

        Returns
        -------
        sklearn_bcs.lingam.Table
            A row for each `cause`, `effect` and `lag`. `standardized_weight` is the `weight` in
            standard deviations. `standard_error` takes the graph as given. `doubt` is empty if the
            `confidence` is 0.9 or more, or if the constraints fix the direction. Otherwise it says
            why the direction is undecided.
        """
        self._check_fitted()
        return _edges.summarize(self._fitted)

    def to_dot(self) -> str:
        """Write the graph for Graphviz or DoWhy.

        Returns
        -------
        str
            DOT text. Nodes are named by column, and a lagged cause as in "x[t-1]". Edges carry
            their weight and confidence. An undecided one is dashed, with no arrowhead. A context
            is a box, with an edge to each variable that it shifts directly.
        """
        self._check_fitted()
        return _edges.to_dot(self._fitted)

    def to_networkx(self) -> Any:
        """Make a graph for networkx, which must be installed.

        Returns
        -------
        networkx.DiGraph
            The nodes of :meth:`to_dot`. Edges carry the columns of :meth:`summary`. Those from a
            context carry only `lag`, `confidence` and `doubt`.
        """
        self._check_fitted()
        return _edges.to_networkx(self._fitted)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the variables: the columns of :meth:`transform` and of the matrices.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names. They must be `feature_names_in_`, if that exists.

        Returns
        -------
        ndarray of shape (n_variables,)
            The names, without those of context, series and time columns.
        """
        return np.asarray(super().get_feature_names_out(input_features)[self._fitted.variables])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags


def _attributes(fitted: FittedLiNGAM) -> dict[str, Any]:
    """The estimator's public attributes."""
    model = fitted.model
    p = len(model.order)
    by_lag = np.ascontiguousarray(model.weights.reshape(p, -1, p).transpose(1, 0, 2))
    summary = _edges.summarize(fitted)
    is_lagged = summary.lag > 0
    return {
        "mean_": model.mean,
        "causal_order_": model.order,
        "adjacency_matrix_": by_lag[0],
        "lagged_matrices_": by_lag[1:],
        "total_effects_": total_effects(by_lag[0], model.order),
        "direction_confidence_": model.confidence,
        "edges_": _edges.records(summary, ~is_lagged, ["cause", "effect", "weight", "confidence"]),
        "lagged_edges_": _edges.records(summary, is_lagged, ["cause", "effect", "lag", "weight"]),
    }


def warn_of_derived(names: list[str], derived: Array, weights: Array) -> None:
    """Name the `derived` columns that have same-time causes. Call it from `fit`."""
    for i in np.flatnonzero(derived):
        if causes := [names[j] for j in np.flatnonzero(weights[i, : len(names)])]:
            warnings.warn(
                f"Column {names[i]!r} is an exact linear function of {causes}, so the data cannot "
                "tell which of them is the effect. Consider dropping it.",
                stacklevel=6,
            )


def build_lingam(schema: Schema, model: StructuralModel, **parameters: Any) -> LiNGAM:
    """A fitted LiNGAM with these parameters, whose variables are the columns of `schema`."""
    estimator = LiNGAM(**parameters)
    names = schema.header.names
    estimator.n_features_in_ = len(names)
    if names != Header.of(None, len(names)).names:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    estimator._adopt(FittedLiNGAM.plain(schema, model))
    estimator._record_parameters()
    return estimator
