"""From a table to the problem that is searched, and from its solution to a fitted form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core import Array, Constraints, resolve_constraints
from ..._core.softmax import fit_softmax, standard_errors
from ..._tables import Schema, Table
from .._model import StructuralModel, estimate_model
from ..preprocessing._columns import ColumnModel, as_columns, describe_columns
from ..preprocessing._sample import standardize
from ..search._discover import free_columns, search
from ._classes import top_up
from ._covariates import Covariates
from ._differences import class_moments
from ._em import Mixture, transfer
from ._fitted import FittedMixture, MembershipModel
from ._flaws import searched_rows, without_bad_cells, without_defaults
from ._problem import Problem, make_problem, min_class_size

_NEWTON_STEPS = 50
_INDICATOR_VALUES = 3  # yes, no, and its mean where it is unknown
_PLAUSIBLE_WIDTHS = 2.0  # how far beyond the range that was seen a value may lie, in such ranges


class Solution(NamedTuple):
    """Every row's memberships, each class's order of the free columns, and how the run ended."""

    memberships: Array
    orders: list[Array]
    n_iter: int
    converged: bool


def _read(table: Table, membership_columns: Any) -> tuple[Schema, Array, list[int]]:
    """The schema, the encoded table, and the positions of the membership columns."""
    header = table.header
    if isinstance(membership_columns, str):
        schema, values = Schema.declare(header).learn(table)
        return schema, values, sorted(schema.vocabularies)
    given = [] if membership_columns is None else membership_columns
    positions = sorted(set(header.positions(given, "membership_columns")))
    others = [j for j in range(len(header)) if j not in positions]
    return *Schema.declare(header, numeric=others).learn(table), positions


def _constraints(schema: Schema, variables: list[int], *knowledge: Any) -> Constraints:
    known = resolve_constraints(schema.header, *knowledge)
    for j in set(np.argwhere(known.required).ravel().tolist()) - set(variables):
        raise ValueError(
            f"required_edges names {schema.header.shown(j)!r}, which is a membership column. "
            "Those are in no graph."
        )
    return known.subset(np.array(variables))


@dataclass(frozen=True)
class Training:
    """A table that is ready for the search.

    Attributes
    ----------
    schema : how it is read.
    variables : the positions of the p columns that are in the graphs.
    columns : (p, n) their values, with NaN for a missing or bad cell.
    kinds : their column model.
    free : (p,) a mask of those that are neither constant nor a function of the others.
    known : the constraints on their graphs.
    covariates, design : the membership columns' features, and their values.
    """

    schema: Schema
    variables: list[int]
    columns: Array
    kinds: ColumnModel
    free: Array
    known: Constraints
    covariates: Covariates
    design: Array

    @classmethod
    def of(
        cls, table: Table, membership_columns: Any, required: Any, forbidden: Any, tiers: Any
    ) -> Self:
        """Read a table, and set its bad cells aside."""
        schema, values, membership = _read(table, membership_columns)
        variables = [j for j in range(table.n_columns) if j not in membership]
        if not variables:
            raise ValueError("X has no numeric column to explain: each is a membership column.")
        names = [schema.header.names[j] for j in variables]
        columns = without_bad_cells(as_columns(values[:, variables], names))
        kinds = describe_columns(columns)
        known = _constraints(schema, variables, required, forbidden, tiers)
        whole = standardize(columns, np.ones(table.n_rows, np.float32), kinds.rounding)
        covariates = Covariates.learn(schema, values, membership)
        return cls(
            schema=schema,
            variables=variables,
            columns=columns,
            kinds=kinds,
            free=free_columns(whole, known),
            known=known,
            covariates=covariates,
            design=covariates.design(values),
        )

    def solve(self, find: Callable[[Problem], Mixture], penalty: float, least: int) -> Solution:
        """`find` at least `least` classes among the free columns, and give every row its class."""
        n = self.columns.shape[1]
        free = np.flatnonzero(self.free)
        needed = least * min_class_size(len(free))
        if least > 1 and (n < needed or not len(free)):
            raise ValueError(
                f"n_components={least} needs at least {needed} rows for {len(free)} varying "
                f"columns, and at least one such column; X has {n} rows."
            )
        if not len(free):
            return Solution(np.ones((1, n), np.float32), [free], n_iter=1, converged=True)
        kinds = self.kinds.subset(free)
        columns = without_defaults(self.columns[free], kinds)
        is_quantity = np.array(
            [len(np.unique(feature)) > _INDICATOR_VALUES for feature in self.design]
        )
        known = self.known.subset(free)
        problem, order = make_problem(columns, kinds, self.design, is_quantity, known, penalty)
        rows = searched_rows(columns, needed)
        searched = problem.take(rows)
        mixture = find(searched)
        memberships = mixture.memberships
        if len(rows) < n:
            others = np.delete(np.arange(n), rows)
            memberships = np.empty((len(memberships), n), np.float32)
            memberships[:, rows] = mixture.memberships
            memberships[:, others] = transfer(searched, mixture, problem.take(others))[0]
        orders = [order[graph.order] for graph in mixture.graphs]
        return Solution(memberships, orders, mixture.n_iter, mixture.converged)

    def _class_models(
        self, memberships: Array, orders: list[Array], penalty: float
    ) -> list[StructuralModel]:
        models: list[StructuralModel] = []
        for weights, order in zip(memberships, orders, strict=True):
            find = partial(search, start=order, penalty=penalty)
            model = estimate_model(
                self.columns, weights, self.kinds, self.known, find, cautious=len(orders) > 1
            )
            if models:  # a derived column has no disturbance, so its density must favour no class
                model = replace(
                    model,
                    noise=np.where(self.free, model.noise, models[0].noise),
                    scales=np.where(self.free, model.scales, models[0].scales),
                    tables=np.where(self.free[:, None], model.tables, models[0].tables),
                )
            models.append(model)
        return models

    def _membership_model(self, memberships: Array, shares: Array) -> MembershipModel:
        if len(self.design) == 1:
            return MembershipModel.of_shares(shares)
        coefficients = fit_softmax(self.design, memberships, None, _NEWTON_STEPS)
        errors = standard_errors(self.design, memberships, coefficients)
        return MembershipModel(self.covariates, coefficients, errors)

    def fitted(self, solution: Solution, penalty: float) -> FittedMixture:
        """A LiNGAM on all the variables for each class, the largest first."""
        memberships = top_up(solution.memberships, int(self.free.sum()))
        sizes = memberships.sum(axis=1, dtype=np.float64)
        ranking = np.argsort(-sizes, kind="stable")
        memberships = memberships[ranking]
        shares = sizes[ranking] / sizes.sum()
        low = np.fmin.reduce(self.columns, axis=1)
        high = np.fmax.reduce(self.columns, axis=1)
        margin = np.where(high > low, _PLAUSIBLE_WIDTHS * (high - low), np.inf)
        return FittedMixture(
            schema=self.schema,
            variables=np.array(self.variables),
            lowest=np.nan_to_num(low) - margin,
            highest=np.nan_to_num(high) + margin,
            classes=self._class_models(memberships, [solution.orders[k] for k in ranking], penalty),
            moments=[class_moments(self.columns, weights) for weights in memberships],
            shares=shares,
            membership=self._membership_model(memberships, shares),
        )
