"""From a table to the problem that is searched, and from its solution to a fitted form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from ..._core import Array, Constraints, resolve_constraints
from ..._tables import Schema, Table
from .._fitted import FittedLiNGAM, Rows
from .._model import LEAST_NOISE, StructuralModel, estimate_model, model_of
from ..preprocessing._adjustments import (
    CODE,
    FAR,
    IDENTIFIER,
    TIMES,
    WILD,
    Adjustment,
    identifiers,
    without_columns,
)
from ..preprocessing._cleaning import Cells, find_codes, find_far_cells, masked
from ..preprocessing._columns import ColumnModel, check_columns, describe_columns
from ..preprocessing._sample import standardize, with_outcomes
from ..search._confidence import Verdicts
from ..search._discover import Graph, free_columns, search
from ..search._equations import fit_equations
from ._em import Mixture, top_up, transfer
from ._fitted import FittedMixture, class_moments
from ._membership import Covariates, MembershipModel
from ._problem import Problem, min_class_size, pose

HEAP = "heap"  # a kind of adjustment

_TIGHT = 0.25  # far values are a group if their quartiles are this share of their distance apart
# A value is a heap if it holds this share of the rows, and this many times any other's.
_HEAP_SHARE = 0.02
_HEAP_RATIO = 4
_PLAUSIBLE_WIDTHS = 2.0  # how far beyond the range that was seen a value may lie, in such ranges


class Solution(NamedTuple):
    """The classes, the largest first, and how their run ended.

    Attributes
    ----------
    memberships : (classes, rows) of every row.
    typical : (rows,) the probability that a row is in any class, and no outlier.
    orders : each class's order of the free columns.
    stability : (classes,) how far each is found again.
    """

    memberships: Array
    typical: Array
    orders: list[Array]
    stability: Array
    n_iter: int
    converged: bool


def _read(
    table: Table, membership_columns: Any
) -> tuple[Schema, Array, list[int], list[Adjustment]]:
    """The schema, the encoded table, the membership columns, and the columns that are left out."""
    header = table.header
    if isinstance(membership_columns, str):
        schema, values = Schema.declare(header).learn(table)
        left_out = [Adjustment(j, IDENTIFIER) for j in identifiers(schema, table.n_rows)]
        membership = sorted(set(schema.vocabularies) - {each.column for each in left_out})
    else:
        given = [] if membership_columns is None else membership_columns
        membership = sorted(set(header.positions(given, "membership_columns")))
        others = [j for j in range(len(header)) if j not in membership]
        schema, values = Schema.declare(header, numeric=others).learn(table)
        left_out = []
    left_out += [Adjustment(j, TIMES) for j in schema.time_columns if j not in membership]
    return without_columns(schema, [each.column for each in left_out]), values, membership, left_out


def _constraints(schema: Schema, variables: list[int], knowledge: tuple[Any, ...]) -> Constraints:
    known = resolve_constraints(schema.header, *knowledge)
    for j in set(np.argwhere(known.required).ravel().tolist()) - set(variables):
        raise ValueError(
            f"required_edges names {schema.header.shown(j)!r}, which is a membership column, "
            "a time or an identifier. Those are in no graph."
        )
    return known.subset(np.array(variables))


def _is_group(columns: Array, cells: Cells) -> bool:
    """Whether far cells are many, distinct and close together, as a small class's are."""
    column = columns[cells.variable]
    if len(np.unique(column[cells.rows])) < min_class_size(len(columns)):
        return False
    low, middle, high = np.quantile(column[cells.rows], [0.25, 0.5, 0.75])
    return bool(high - low < _TIGHT * abs(middle - np.nanmedian(column)))


def _heaps(columns: Array, kinds: ColumnModel) -> Iterator[Cells]:
    """The cells of a value inside a column's range that is far commoner than any other.

    It may stand for "unknown", as 0 or the mean often does, and its rows would be a class.
    """
    for i in np.flatnonzero((kinds.rounding > 0) & ~kinds.two_valued).tolist():
        values, counts = np.unique(columns[i, ~np.isnan(columns[i])], return_counts=True)
        second, first = np.argsort(counts)[-2:]
        is_heap = counts[first] > _HEAP_RATIO * counts[second] + _HEAP_SHARE * counts.sum()
        if is_heap and 0 < first < len(values) - 1:
            yield Cells(i, np.flatnonzero(columns[i] == values[first]))


def _bad_and_suspect_cells(columns: Array) -> tuple[list[Cells], list[Cells]]:
    """The codes for "missing", and the far cells that no other column follows."""
    codes, repeated = find_codes(columns)
    absurd, far = find_far_cells(masked(columns, codes + repeated))
    return codes + absurd, repeated + [cells for cells in far if not _is_group(columns, cells)]


@dataclass(frozen=True)
class Training:
    """A table that is ready for the search.

    Attributes
    ----------
    schema : how it is read.
    variables : the positions of the p columns that are in the graphs.
    columns : (p, n) their values, with NaN for a missing cell or a code.
    suspects, heaps : the far cells and the heaped ones, which the search for classes goes without.
    kinds : their column model.
    free : (p,) a mask of those that are neither constant nor a function of the others.
    known : the constraints on their graphs.
    covariates, design : the membership columns' features, and their values.
    adjustments : the columns that were left out, the codes and the heaps.
    """

    schema: Schema
    variables: list[int]
    columns: Array
    suspects: list[Cells]
    heaps: list[Cells]
    kinds: ColumnModel
    free: Array
    known: Constraints
    covariates: Covariates
    design: Array
    adjustments: list[Adjustment]

    @classmethod
    def of(
        cls, table: Table, membership_columns: Any, knowledge: tuple[Any, ...], clean: bool
    ) -> Self:
        """Read a table. `knowledge` is the required edges, the forbidden ones and the tiers."""
        schema, values, membership, adjustments = _read(table, membership_columns)
        others = {*membership, *(each.column for each in adjustments)}
        variables = [j for j in range(table.n_columns) if j not in others]
        if not variables:
            raise ValueError(
                "X has no numeric column to explain: each is a membership column, a time or an "
                "identifier."
            )
        columns = check_columns(values[:, variables], [schema.header.names[j] for j in variables])
        codes, suspects = _bad_and_suspect_cells(columns) if clean else ([], [])
        columns = masked(columns, codes)
        trusted = masked(columns, suspects)
        kinds = describe_columns(trusted)
        heaps = list(_heaps(trusted, kinds)) if clean else []
        for kind, found in ((CODE, codes), (HEAP, heaps)):
            adjustments += [Adjustment(variables[i], kind, rows) for i, rows in found]
        known = _constraints(schema, variables, knowledge)
        whole = standardize(trusted, np.ones(table.n_rows, np.float32), kinds.rounding)
        covariates = Covariates.learn(schema, values, membership)
        return cls(
            schema=schema,
            variables=variables,
            columns=columns,
            suspects=suspects,
            heaps=heaps,
            kinds=kinds,
            free=free_columns(whole, known),
            known=known,
            covariates=covariates,
            design=covariates.design(values),
            adjustments=adjustments,
        )

    def solve(
        self, find: Callable[[Problem], tuple[Mixture, Array]], penalty: float, least: int
    ) -> Solution:
        """`find` at least `least` classes and their stability, and give every row its class."""
        n = self.columns.shape[1]
        free = np.flatnonzero(self.free)
        needed = least * min_class_size(len(free))
        if least > 1 and (n < needed or not len(free)):
            raise ValueError(
                f"n_components={least} needs at least {needed} rows for {len(free)} varying "
                f"columns, and at least one such column; X has {n} rows."
            )
        ones = np.ones(n, np.float32)
        if not len(free):
            return Solution(ones[None], ones, [free], np.ones(1), n_iter=1, converged=True)
        problem, rows, order, scaled = pose(
            masked(self.columns, self.suspects + self.heaps)[free],
            self.kinds.subset(free),
            self.design,
            self.covariates.is_number,
            self.known.subset(free),
            penalty,
            needed,
        )
        mixture, stability = find(problem)
        memberships = np.zeros((mixture.n_classes, n), np.float32)
        memberships[:, rows] = mixture.memberships
        typical = memberships.sum(axis=0)
        if len(rest := np.flatnonzero(typical < 0.5)):  # not searched, or outliers
            others = problem._replace(columns=scaled[:, rest], design=self.design[:, rest])
            searched = problem._replace(columns=scaled[:, rows])
            nowhere = np.full(len(rest), -np.inf)
            memberships[:, rest], likelihoods = transfer(searched, mixture, others, nowhere)
            typical[rest] = expit(likelihoods - others.background - logit(mixture.background_share))
        memberships = top_up(memberships / memberships.sum(axis=0), len(free))
        ranking = np.argsort(-memberships.sum(axis=1, dtype=np.float64), kind="stable")
        return Solution(
            memberships=memberships[ranking],
            typical=typical,
            orders=[order[mixture.graphs[k].order] for k in ranking],
            stability=stability[ranking],
            n_iter=mixture.n_iter,
            converged=mixture.converged,
        )

    def _class_models(self, solution: Solution, penalty: float) -> list[StructuralModel]:
        """Each class's graph and equations, without the suspect cells and the outlying rows."""
        columns = masked(self.columns, self.suspects)
        models = []
        memberships = top_up(solution.memberships * solution.typical, int(self.free.sum()))
        for weights, order in zip(memberships, solution.orders, strict=True):
            find = partial(search, start=order, penalty=penalty)
            models.append(estimate_model(columns, weights, self.kinds, self.known, find))
        return models

    def _refitted(
        self, model: StructuralModel, columns: Array, weights: Array, cautious: bool
    ) -> StructuralModel:
        """The same graph, fitted to these columns. `cautious` densities have one mode."""
        sample = with_outcomes(
            standardize(columns, weights, self.kinds.rounding), columns, self.kinds
        )
        graph = Graph(model.order, model.parents)
        equations = fit_equations(sample, model.parents)
        verdicts = Verdicts(model.confidence, model.doubts)
        return model_of(sample, graph, self.kinds, equations, verdicts, cautious=cautious)

    def _wild_cells(self, models: list[StructuralModel], memberships: Array) -> Array:
        """A mask of the suspect cells that their effects ignore, each in its likeliest class."""
        n = self.columns.shape[1]
        rows = Rows(self.columns, np.empty((n, 0), int), np.empty((0, n), int))
        labels = memberships.argmax(axis=0)
        is_wild = np.zeros(self.columns.shape, bool)
        for k, model in enumerate(models if self.suspects else []):
            own = [Cells(i, places[labels[places] == k]) for i, places in self.suspects]
            for cells in FittedLiNGAM.plain(self.schema, model).wild_cells(rows, own):
                is_wild[cells] = True
        return is_wild

    def _comparable(self, models: list[StructuralModel]) -> list[StructuralModel]:
        """With densities that can be weighed against each other, even in rows that lack cells.

        A derived column has no disturbance, so it must favour no class. One that is constant in a
        class keeps a little noise, in the units of the whole table.
        """
        first = models[0]
        least_noise = LEAST_NOISE * np.max([model.spread for model in models], axis=0)
        return [
            replace(
                model,
                noise=np.maximum(np.where(self.free, model.noise, first.noise), least_noise),
                scales=np.where(self.free, model.scales, first.scales),
                tables=np.where(self.free[:, None], model.tables, first.tables),
            )
            for model in models
        ]

    def fitted(self, solution: Solution, penalty: float, clean: bool) -> FittedMixture:
        """A LiNGAM on all the variables for each class.

        Its weights and means get the outlying rows back, and every far cell that is not wild.
        """
        memberships = solution.memberships
        models = self._class_models(solution, penalty)
        is_wild = self._wild_cells(models, memberships)
        columns = np.where(is_wild, np.nan, self.columns)
        pairs = zip(models, memberships, strict=True)
        models = [
            self._refitted(model, columns, weights, len(models) > 1) for model, weights in pairs
        ]
        adjustments = list(self.adjustments)
        for i, rows in self.suspects:
            for kind, own in ((WILD, rows[is_wild[i, rows]]), (FAR, rows[~is_wild[i, rows]])):
                adjustments += [Adjustment(self.variables[i], kind, own)] if len(own) else []
        low = np.fmin.reduce(columns, axis=1)
        high = np.fmax.reduce(columns, axis=1)
        margin = np.where((high > low) & clean, _PLAUSIBLE_WIDTHS * (high - low), np.inf)
        sizes = memberships.sum(axis=1, dtype=np.float64)
        return FittedMixture(
            schema=self.schema,
            variables=np.array(self.variables),
            lowest=np.nan_to_num(low) - margin,
            highest=np.nan_to_num(high) + margin,
            classes=self._comparable(models),
            moments=[class_moments(columns, weights) for weights in memberships],
            shares=sizes / sizes.sum(),
            membership=MembershipModel.fit(self.covariates, self.design, memberships),
            adjustments=adjustments,
        )
