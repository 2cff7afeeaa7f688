"""From a table to the problem that is searched, and from its solution to a fitted form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from ..._core import Array, Constraints, resolve_constraints
from ..._tables import Schema, Table
from .._model import LEAST_NOISE, StructuralModel, model_of
from .._wild_cells import wild_cells
from ..preprocessing._adjustments import CODE, HEAP, Adjustment, leave_out, of_cells, of_suspects
from ..preprocessing._cleaning import Cells, by_variable, find_suspects, masked
from ..preprocessing._columns import ColumnModel, check_columns, describe_columns
from ..preprocessing._sample import sample_of
from ..search._confidence import Verdicts, judge_edges
from ..search._discover import Graph, discover, free_columns
from ..search._equations import fit_equations
from ._em import Mixture, top_up, transfer
from ._fitted import FittedMixture, class_moments
from ._membership import Covariates, MembershipModel
from ._problem import Problem, min_class_size, pose

type Finder = Callable[[Problem], tuple[Mixture, Array]]  # gives classes and their stability

_TIGHT = 0.25  # far values are a group if their quartiles are this share of their distance apart
# A value is a heap if it holds this share of the rows, and this many times any other's.
_HEAP_SHARE = 0.02
_HEAP_RATIO = 4
_PLAUSIBLE_WIDTHS = 2.0  # how far beyond the range that was seen a value may lie, in such ranges


def _read(
    table: Table, membership_columns: Any
) -> tuple[Schema, Array, list[int], list[Adjustment]]:
    """The schema, the encoded table, the membership columns, and the columns that are left out."""
    header = table.header
    is_auto = isinstance(membership_columns, str)
    given = [] if is_auto or membership_columns is None else membership_columns
    named = set(header.positions(given, "membership_columns"))
    numeric = [] if is_auto else [j for j in range(len(header)) if j not in named]
    schema, values = Schema.declare(header, numeric=numeric).learn(table)
    schema, left_out = leave_out(schema, table.n_rows, named)
    return schema, values, sorted({*named, *schema.vocabularies}), left_out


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
    clean, penalty : the estimator's.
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
    clean: bool
    penalty: float

    @classmethod
    def of(
        cls, table: Table, membership_columns: Any, knowledge: Any, clean: bool, penalty: float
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
        codes, suspects = find_suspects(columns) if clean else ([], [])
        suspects = [cells for cells in suspects if not _is_group(columns, cells)]
        columns = masked(columns, codes)
        trusted = masked(columns, suspects)
        kinds = describe_columns(trusted)
        heaps = list(_heaps(trusted, kinds)) if clean else []
        adjustments += of_cells(CODE, codes, variables) + of_cells(HEAP, heaps, variables)
        known = _constraints(schema, variables, knowledge)
        whole = sample_of(trusted, np.ones(table.n_rows, np.float32), kinds)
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
            clean=clean,
            penalty=float(penalty),
        )

    def _solve(self, find: Finder, least: int) -> tuple[Mixture, Array, Array]:
        """`find` at least `least` classes, with memberships of all rows and orders of free columns.

        With them come their stability, and each row's probability to be in any class.
        """
        n = self.columns.shape[1]
        free = np.flatnonzero(self.free)
        needed = least * min_class_size(len(free))
        if least > 1 and (n < needed or not len(free)):
            raise ValueError(
                f"n_components={least} needs at least {needed} rows for {len(free)} varying "
                f"columns, and at least one such column; X has {n} rows."
            )
        if not len(free):
            ones = np.ones(n, np.float32)
            graph = Graph(free, np.empty((0, 0), bool))
            return Mixture(ones[None], (graph,), n_iter=1, converged=True), np.ones(1), ones
        problem, rows, order, scaled = pose(
            masked(self.columns, self.suspects + self.heaps)[free],
            self.kinds.subset(free),
            self.design,
            self.covariates.is_number,
            self.known.subset(free),
            self.penalty,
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
        back = np.ix_(*[np.argsort(order)] * 2)
        graphs = [Graph(order[each.order], each.parents[back]) for each in mixture.graphs]
        mixture = mixture._replace(
            memberships=memberships[ranking], graphs=tuple(graphs[k] for k in ranking)
        )
        return mixture, stability[ranking], typical

    def _search_class(self, weights: Array, start: Graph) -> StructuralModel:
        """A class's graph among all the variables, without the suspect cells."""
        sample = sample_of(masked(self.columns, self.suspects), weights, self.kinds)
        graph = discover(sample, self.known, start=start.order, penalty=self.penalty)
        equations = fit_equations(sample, graph.parents)
        verdicts = judge_edges(sample, equations, graph.parents, self.known)
        return model_of(sample, graph, self.kinds, equations, verdicts)

    def _refitted(
        self, model: StructuralModel, columns: Array, weights: Array, cautious: bool
    ) -> StructuralModel:
        """The same graph, fitted to these columns. `cautious` densities have one mode."""
        sample = sample_of(columns, weights, self.kinds)
        graph = Graph(model.order, model.parents)
        equations = fit_equations(sample, model.parents)
        verdicts = Verdicts(model.confidence, model.doubts)
        return model_of(sample, graph, self.kinds, equations, verdicts, cautious=cautious)

    def _wild_cells(self, models: list[StructuralModel], labels: Array) -> list[Cells]:
        """The suspect cells that their effects ignore, each in its row's class."""
        no_lags = np.empty((0, len(labels)), int)
        wild = []
        for k, model in enumerate(models):
            own = [Cells(i, rows[labels[rows] == k]) for i, rows in self.suspects]
            wild += wild_cells(model, self.columns, model.mean, no_lags, own)
        return by_variable(wild)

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

    def fit(self, find: Finder, least: int) -> tuple[FittedMixture, Mixture, Array]:
        """The fitted form of at least `least` classes, the run that found them, their stability.

        A class's graph is found without the outlying rows. Its weights and means get those back,
        and every far cell that is not wild.
        """
        mixture, stability, typical = self._solve(find, least)
        memberships = mixture.memberships
        inliers = top_up(memberships * typical, int(self.free.sum()))
        models = list(map(self._search_class, inliers, mixture.graphs, strict=True))
        wild = self._wild_cells(models, memberships.argmax(axis=0))
        columns = masked(self.columns, wild)
        pairs = zip(models, memberships, strict=True)
        models = [self._refitted(model, columns, own, len(models) > 1) for model, own in pairs]
        low = np.fmin.reduce(columns, axis=1)
        high = np.fmax.reduce(columns, axis=1)
        margin = np.where((high > low) & self.clean, _PLAUSIBLE_WIDTHS * (high - low), np.inf)
        fitted = FittedMixture(
            schema=self.schema,
            variables=np.array(self.variables),
            lowest=np.nan_to_num(low) - margin,
            highest=np.nan_to_num(high) + margin,
            classes=self._comparable(models),
            moments=[class_moments(columns, weights) for weights in memberships],
            shares=mixture.sizes / mixture.sizes.sum(),
            membership=MembershipModel.fit(self.covariates, self.design, memberships),
            adjustments=self.adjustments + of_suspects(self.suspects, wild, self.variables),
        )
        return fitted, mixture, stability
