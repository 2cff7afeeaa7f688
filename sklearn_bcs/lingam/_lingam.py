"""The LiNGAM estimator."""

import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state, check_scalar

from .._core import Array, Constraints, Estimator, Header, fit_method, resolve_constraints
from .._core.sklearn_private import Interval, StrOptions
from .._tables import Schema
from .._validation import check_numeric, column_index, is_frame
from ._density import draw
from ._fitted import FittedLiNGAM
from ._format1 import migrate
from ._model import StructuralModel, estimate_model, total_effects
from ._sample import Sample, as_columns, rounding_blur, standardize, temper
from .search._discover import Graph, search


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


class LiNGAM(OneToOneFeatureMixin, TransformerMixin, CausalEstimator):
    """Find a linear acyclic causal model with non-Gaussian disturbances.

    The model is ``x - mean = B @ (x - mean) + e``, with independent `e`. The graph does not
    depend on the columns' units or order.

    Parameters
    ----------
    method : {"direct", "ica"}, default="direct"
        How the first causal order is found: DirectLiNGAM, or the ICA algorithm.
    refine : bool, default=True
        Move variables within that order while the penalised likelihood improves, and give
        gross outliers less weight. False gives the published order.
    penalty : float, default=1.0
        Scales the cost of an edge, which is the extended BIC's at 1. 0 keeps every edge.
    required_edges : list of (cause, effect), default=None
        Edges that the graph must have. Columns go by name or index.
    forbidden_edges : list of (cause, effect), default=None
        Edges that the graph must not have.
    tiers : list of lists of columns, default=None
        No column causes one in an earlier tier. Columns in no tier are free.
    n_jobs : int, default=None
        Workers for :func:`~sklearn_bcs.lingam.bootstrap_graph`. One fit is sequential.
    random_state : int, RandomState instance or None, default=None
        The default seed of :meth:`sample` and of the bootstrap. Fitting is deterministic.

    Attributes
    ----------
    adjacency_matrix_ : ndarray of shape (n_features, n_features)
        Entry [i, j] is the direct effect of column j on column i, in the data's units.
    total_effects_ : ndarray of shape (n_features, n_features)
        Entry [i, j] is the effect of column j on column i along all paths.
    direction_confidence_ : ndarray of shape (n_features, n_features)
        For each edge, the probability that it points the right way, if the model's assumptions
        hold. 0.5 means that the data cannot tell. 0 where there is no edge.
    edges_ : structured ndarray of shape (n_edges,)
        Fields `cause`, `effect`, `weight` and `confidence`, in causal order.
    causal_order_ : ndarray of shape (n_features,)
        Column indices, causes first.
    mean_ : ndarray of shape (n_features,)
        The columns' means; without lone outliers if those move one by a fifth of a deviation.
    n_features_in_ : int
        Number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame with string names.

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
        **CausalEstimator._parameter_constraints,
        "method": [StrOptions({"direct", "ica"})],
        "refine": ["boolean"],
    }

    def __init__(
        self,
        *,
        method: str = "direct",
        refine: bool = True,
        penalty: float = 1.0,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tiers: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.refine = refine
        self.penalty = penalty
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.tiers = tiers
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fit_method
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the graph, its weights and the disturbances' densities.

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
        samples = self._samples(columns)
        del columns
        progress = partial(self._progress, name="variable", total=self.n_features_in_)
        model = estimate_model(*samples, known, self._search(progress=progress))
        self._adopt(FittedLiNGAM(Schema.of_numbers(Header(self._column_names())), model))
        self._warn_of_derived(model.exact, self.adjacency_matrix_)
        return self

    def _samples(self, columns: Array) -> tuple[Sample, Sample]:
        """The rows as the means and densities weigh them, and as the search does."""
        sample = standardize(columns, np.ones(columns.shape[1], np.float32), rounding_blur(columns))
        searched = temper(columns, sample) if self.refine else sample
        gross = (np.abs(sample.mean - searched.mean) > searched.scale / 5).any()
        return searched if gross else sample, searched

    def _search(self, **options: Any) -> partial[Graph]:
        penalty = float(self.penalty)
        return partial(search, start=self.method, refine=self.refine, penalty=penalty, **options)

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        state["_fitted"] = migrate(state)
        return state

    def _adopt(self, fitted: FittedLiNGAM) -> None:
        """Keep the fitted form, and name its parts."""
        self._fitted = fitted
        order, parents = fitted.model.order, fitted.model.parents
        self.mean_ = fitted.model.mean
        self.causal_order_ = order
        self.adjacency_matrix_ = fitted.model.weights
        self.total_effects_ = total_effects(self.adjacency_matrix_, order)
        self.direction_confidence_ = fitted.model.confidence
        causes, effects = order[np.argwhere(parents[np.ix_(order, order)].T).T]
        names = np.array(self._column_names())
        fields = [
            ("cause", names.dtype),
            ("effect", names.dtype),
            ("weight", float),
            ("confidence", float),
        ]
        self.edges_ = np.empty(len(causes), dtype=fields)
        self.edges_["cause"], self.edges_["effect"] = names[causes], names[effects]
        self.edges_["weight"] = self.adjacency_matrix_[effects, causes]
        self.edges_["confidence"] = self.direction_confidence_[effects, causes]

    def _log_likelihood(self, X: Array) -> Array:
        return self._fitted.model.log_likelihood(X)

    def transform(self, X: Any) -> Array:
        """Compute the disturbances: what each variable's parents leave unexplained.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the data's units.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Disturbances, in the same units.
        """
        X = check_numeric(self, X, reset=False)
        return self._fitted.model.disturbances(X).T

    def inverse_transform(self, X: Any) -> Array:
        """Compute the rows that given disturbances produce.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Disturbances.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Rows in the data's units.
        """
        self._check_fitted()
        names = self._column_names()
        if is_frame(X) and set(X.columns) == set(names) and list(X.columns) != names:
            raise ValueError(f"X must have the columns in the order seen in fit: {names}.")
        X = check_array(X, dtype=np.float64, input_name="X")
        if X.shape[1] != len(names):
            raise ValueError(
                f"X has {X.shape[1]} features, but LiNGAM is expecting {len(names)} "
                "features as input."
            )
        return self._propagate(X, {})

    def _propagate(self, disturbances: Array, do: Any) -> Array:
        """Solve the equations, with those of the columns in `do` replaced by their values."""
        if not isinstance(do, Mapping):
            raise TypeError(f"do must be a dict of {{column: value}}, not {type(do).__name__}.")
        names = self._column_names()
        adjacency = self.adjacency_matrix_.copy()
        inputs = disturbances.copy()
        fixed = {}
        for column, given in do.items():
            i, value = column_index(column, names, "do"), np.asarray(given)
            numeric = value.dtype.kind in "fiub" and np.isfinite(value).all()
            if not numeric or value.shape not in ((), (len(inputs),)):
                raise ValueError(f"do[{column!r}] must be a finite number, or one for each row.")
            adjacency[i], inputs[:, i], fixed[i] = 0, value - self.mean_[i], value
        rows = inputs + inputs @ total_effects(adjacency, self.causal_order_).T + self.mean_
        for i, value in fixed.items():
            rows[:, i] = value
        return np.asarray(rows)

    def sample(self, n_samples: int = 1, *, do: Any = None, random_state: Any = None) -> Array:
        """Draw rows from the model, optionally under an intervention.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        do : dict, default=None
            Maps columns, by name or index, to the values that they are held at.
        random_state : int, RandomState instance or None, default=None
            The seed. None takes the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Rows in the data's units.
        """
        self._check_fitted()
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        return self._propagate(
            draw(self._fitted.model.quantiles, n_samples, rng), {} if do is None else do
        )

    def to_dot(self) -> str:
        """Write the graph for Graphviz.

        Returns
        -------
        str
            DOT text. Edges carry their weight and confidence, and are dashed below 0.9.
        """
        self._check_fitted()
        index, lines = {name: j for j, name in enumerate(self._column_names())}, ["digraph {"]
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})
        lines += [f'  n{j} [label="{name.translate(escapes)}"];' for name, j in index.items()]
        for cause, effect, weight, confidence in self.edges_.tolist():
            look = f'label="{weight:.3g} ({confidence:.0%})"' + ", style=dashed" * (
                confidence < 0.9
            )
            lines.append(f"  n{index[cause]} -> n{index[effect]} [{look}];")
        return "\n".join([*lines, "}\n"])

    def counterfactual(self, X: Any, do: Any) -> Array:
        """Compute what each row would have been under an intervention.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Observed rows. Each keeps its own disturbances.
        do : dict
            Maps columns, by name or index, to a value or to one value a row.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Rows in the data's units.
        """
        X = check_numeric(self, X, reset=False)
        return self._propagate(self._fitted.model.disturbances(X).T, do)


def build_lingam(schema: Schema, model: StructuralModel, **parameters: Any) -> LiNGAM:
    """A fitted LiNGAM with these parameters, whose variables are the columns of `schema`."""
    estimator = LiNGAM(**parameters)
    names = schema.header.names
    estimator.n_features_in_ = len(names)
    if names != Header.of(None, len(names)).names:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    estimator._adopt(FittedLiNGAM(schema, model))
    estimator._record_parameters()
    return estimator
