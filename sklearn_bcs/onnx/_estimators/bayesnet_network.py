"""The graph of `bayesnet.network`: inference and imputation."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._core import Array
from ...bayesnet._fitted import Fitted
from ...bayesnet.network._imputation import N_DRAWS, SOLVED, SOLVER_STEPS
from ...bayesnet.network._inference import UNAVAILABLE_LOGIT
from ...bayesnet.network._terms import Lookups
from .._graph import DOUBLE, INT64, GraphBuilder
from .._tables import find_bins

_TO_THE_END = 2**62


class Chunk(NamedTuple):
    """Some rows. Both matrices have a column for the user, then one for each of `variables`."""

    values: str
    states: str
    variables: list[int]

    def places(self, variables: Iterable[int]) -> Array:
        """Where some variables are in the matrices. One that is not there is at 0."""
        places = {v: k for k, v in enumerate(self.variables, start=1)}
        return np.array([places.get(v, 0) for v in variables], np.int64)


class _TermGraph:
    """Some models' terms. They are of few kinds, whose cells are worked out once for each row."""

    def __init__(self, g: GraphBuilder, lookups: Lookups, scores: Array, chunk: Chunk) -> None:
        is_term = lookups.lengths > 0
        n_models, self._n_terms = is_term.shape
        self._width = lookups.table.shape[1]
        scaled_by = np.where(is_term, lookups.scaled_by, -1)
        shapes = np.concatenate([scaled_by[..., None], lookups.variables, lookups.strides], axis=2)
        shapes = np.ascontiguousarray(shapes.reshape(n_models * self._n_terms, -1))
        keys = shapes.view(f"V{shapes[0].nbytes}").ravel()
        _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
        kinds = kinds.reshape(is_term.shape).astype(np.int32)
        self._is_uniform = bool((kinds == kinds[0]).all())
        firsts = np.arange(self._n_terms) if self._is_uniform else firsts
        examples = np.unravel_index(firsts, is_term.shape)
        self._n_kinds = len(firsts)
        self._strides = np.zeros((1 + len(chunk.variables), self._n_kinds))
        for kind, term in enumerate(zip(*examples, strict=True)):
            places = chunk.places(lookups.variables[term].tolist())
            np.add.at(self._strides[:, kind], places, lookups.strides[term])
        scales = scaled_by[examples]
        self._is_scaled = scales >= 0
        self._scale_places = chunk.places(scales.tolist())
        self._scores = np.where(self._is_scaled[:, None], scores[scales], 1.0)
        # Padding picks one more row, of zeros.
        self._table = g.constant(np.pad(lookups.table, ((0, 1), (0, 0))))
        self._starts = g.constant(np.where(is_term, lookups.starts, np.int32(len(lookups.table))))
        self._kinds = "" if self._is_uniform else g.constant(kinds)

    def logits(self, g: GraphBuilder, states: str, rows: str = "", owners: str = "") -> str:
        """The sum of each owner's terms on its row. Without those: model 0's, on every row."""
        cells = g.cast(g.MatMul(g.cast(states, DOUBLE), self._strides), np.int32)
        # Terms are on the first axis: onnxruntime is slow over a short last one.
        entries = None
        if not self._is_uniform:
            firsts = g.Mul(g.cast(rows, np.int32), np.int32(self._n_kinds))
            entries = g.Add(g.Transpose(g.Gather(self._kinds, owners)), firsts)

        def by_term(by_kind: str) -> str:
            if entries is not None:
                return g.Gather(g.Reshape(by_kind, [-1]), entries)
            return g.Transpose(g.Gather(by_kind, rows) if rows else by_kind)

        starts = g.Transpose(g.Gather(self._starts, owners) if owners else self._starts)
        picked = g.cast(g.Gather(self._table, g.Add(starts, by_term(cells))), DOUBLE)
        if self._is_scaled.any():
            bins = g.Mul(g.Gather(states, self._scale_places, axis=1), self._is_scaled.astype(int))
            places = g.Add(bins, self._scores.shape[1] * np.arange(self._n_kinds))
            factors = by_term(g.Gather(self._scores.ravel(), places))
            picked = g.Mul(picked, g.Unsqueeze(factors, [2]))
        total = g.MatMul(np.ones((1, self._n_terms)), g.Flatten(picked))  # faster than ReduceSum
        return g.Reshape(total, [-1, self._width])


def _chain(g: GraphBuilder, logits: str, blocks: list[int], weights: str | None) -> str:
    """Joint probabilities from the blocks' softmaxes, times the weights."""
    joint = weights
    start = 0
    n_groups = 1
    for size in blocks:
        stop = start + n_groups * size
        part = g.Slice(logits, [start], [stop], [1]) if len(blocks) > 1 else logits
        local = g.Softmax(g.Reshape(part, [-1, size]), axis=1)
        joint = local if joint is None else g.Mul(local, g.Reshape(joint, [-1, 1]))
        start = stop
        n_groups *= size
    return g.Reshape(joint, [-1, n_groups])


def _sum_runs(g: GraphBuilder, matrix: str, lengths: str) -> str:
    """The sum of each run of rows."""
    running = g.Pad(g.Gather(g.CumSum(matrix, 0), g.Sub(g.CumSum(lengths, 0), 1)), [1, 0, 0, 0])
    return g.Sub(g.Slice(running, [1], [_TO_THE_END]), g.Slice(running, [0], [-1]))


class NetworkGraph:
    """The network's large constants, which are stored once however often `predict` uses them."""

    def __init__(self, g: GraphBuilder, fitted: Fitted, used: list[int]) -> None:
        self._fitted = fitted
        self._network = fitted.population.network
        self._alternatives = fitted.population.coding.alternatives
        models = fitted.models.compact()
        columns = Chunk("", "", [*used, *self._network.views.numbers.values()])
        self._shared, self._own = (
            _TermGraph(g, lookups, self._network.scores, columns) if lookups.starts.size else None
            for lookups in (self._network.shared, models.lookups)
        )
        self._slopes = g.constant(models.slopes) if models.slopes.size else ""
        self._most_neighbours = 0
        if self._own or self._slopes:
            is_used = models.weights[: fitted.log.n_users + 1] > 0
            counts = is_used.sum(axis=1)
            self._most_neighbours = int(counts.max())
            self._counts = g.constant(counts)
            self._firsts = g.constant(np.cumsum(counts) - counts)
            self._neighbours = g.constant(models.neighbours[is_used.nonzero()])
            self._weights = g.constant(models.weights[is_used.nonzero()])

    def predict(self, g: GraphBuilder, chunk: Chunk) -> str:
        """The probability of each outcome, with missing numbers summed out."""
        probabilities = self._mix(g, chunk)
        imputer = self._fitted.population.imputer
        if not len(imputer.variables):
            return probabilities
        drawn = g.Gather(chunk.states, chunk.places(imputer.variables[imputer.is_drawn]), axis=1)
        is_incomplete = g.Equal(g.reduce("ReduceMin", drawn), 0)
        rows = g.Gather(g.NonZero(is_incomplete), 0)

        def with_draws(inner: GraphBuilder) -> list[str]:
            found = self._mix(inner, self._draw(inner, chunk, rows))
            by_row = inner.Reshape(found, [-1, N_DRAWS, self._network.n_outcomes])
            means = inner.Div(inner.sum(by_row, 1), float(N_DRAWS))
            return [inner.ScatterND(probabilities, inner.Unsqueeze(rows, [1]), means)]

        return g.If(
            g.Greater(g.Size(rows), 0),
            then_branch=g.subgraph([], [DOUBLE], with_draws),
            else_branch=g.subgraph([], [DOUBLE], lambda inner: [inner.Identity(probabilities)]),
        )

    def _draw(self, g: GraphBuilder, chunk: Chunk, rows: str) -> Chunk:
        """The twin of `Imputer.draw`."""
        imputer = self._fitted.population.imputer
        places = chunk.places(imputer.variables)
        copies = g.Reshape(g.Expand(g.Unsqueeze(rows, [1]), [1, N_DRAWS]), [-1])
        all_states = g.Gather(chunk.states, copies)
        states = g.Gather(all_states, places, axis=1)
        is_missing = g.Equal(states, 0)
        mask = g.cast(is_missing, DOUBLE)
        scores = self._network.scores[imputer.variables]
        known = g.Gather(scores.ravel(), g.Add(states, scores.shape[1] * np.arange(len(scores))))
        precision = g.constant(imputer.precision)
        noise = g.Tile(imputer.noise, g.Concat(g.rows(rows), [1], axis=0))

        def dot(left: str, right: str) -> str:
            return g.sum(g.Mul(left, right), 1, keep=True)

        residual = g.Mul(mask, g.Sub(noise, g.MatMul(known, precision)))
        drawn = g.Sub(mask, mask)
        direction = residual
        size = dot(residual, residual)
        for _ in range(SOLVER_STEPS):
            product = g.Mul(mask, g.MatMul(direction, precision))
            step = g.Div(size, g.Add(dot(direction, product), SOLVED))
            drawn = g.Add(drawn, g.Mul(step, direction))
            residual = g.Sub(residual, g.Mul(step, product))
            previous_size = size
            size = dot(residual, residual)
            direction = g.Add(residual, g.Mul(g.Div(size, g.Add(previous_size, SOLVED)), direction))
        bins = find_bins(g, drawn, imputer.bins.edges)
        filled = g.Where(g.And(is_missing, imputer.is_drawn), bins, states)
        all_states = g.ScatterElements(
            all_states, g.Expand(places, g.Shape(filled)), filled, axis=1
        )
        return Chunk(g.Gather(chunk.values, copies), all_states, chunk.variables)

    def _attributes(self, g: GraphBuilder, chunk: Chunk) -> str:
        variables = self._alternatives.variables
        places = chunk.places(variables.ravel().tolist()).reshape(variables.shape)
        centred = g.Sub(g.Gather(chunk.values, places, axis=1), self._alternatives.means)
        is_unknown = g.IsNaN(centred)
        if self._alternatives.available.size:
            is_unknown = g.Or(is_unknown, g.Unsqueeze(self._unavailable(g, chunk), [1]))
        return g.Where(is_unknown, 0.0, g.Mul(centred, self._alternatives.scales))

    def _unavailable(self, g: GraphBuilder, chunk: Chunk) -> str:
        available = self._alternatives.available
        flags = g.Gather(chunk.values, chunk.places(available.tolist()), axis=1)
        return g.And(g.Equal(flags, 0.0), available >= 0)

    def _mix(self, g: GraphBuilder, chunk: Chunk) -> str:
        """The twin of `Network.predict`."""
        views = self._network.views
        if views.variables:
            states = g.Gather(chunk.states, chunk.places(views.variables), axis=1)
            places = g.Add(states, views.offsets.astype(INT64))
            levels = g.Gather(views.levels.ravel().astype(INT64), places)
            chunk = chunk._replace(states=g.Concat(chunk.states, levels, axis=1))
        if self._shared is None:
            shared = g.filled(0.0, chunk.states, self._network.width)
        else:
            shared = self._shared.logits(g, chunk.states)
        if not self._alternatives.available.size:
            return self._over_neighbours(g, chunk, shared)
        is_off = self._unavailable(g, chunk)
        mixed = self._over_neighbours(g, chunk, g.Where(is_off, UNAVAILABLE_LOGIT, shared))
        return g.Where(is_off, 0.0, mixed)

    def _over_neighbours(self, g: GraphBuilder, chunk: Chunk, shared: str) -> str:
        """Σ_u w_s(u) p_u(t | x), over the pairs of a row and one of its user's neighbours."""
        blocks = self._network.blocks.tolist()
        if not self._most_neighbours:
            return _chain(g, shared, blocks, None)
        users = g.Gather(chunk.states, 0, axis=1)
        counts = g.GatherElements(self._counts, users)
        pairs = g.NonZero(g.Less(np.arange(self._most_neighbours), g.Unsqueeze(counts, [1])))
        rows = g.Gather(pairs, 0)
        firsts = g.GatherElements(g.GatherElements(self._firsts, users), rows)
        places = g.Add(firsts, g.Gather(pairs, 1))
        owners = g.GatherElements(self._neighbours, places)
        logits = g.Gather(shared, rows)
        if self._own is not None:
            logits = g.Add(logits, self._own.logits(g, chunk.states, rows, owners))
        if self._slopes:
            slopes = g.Unsqueeze(g.Gather(self._slopes, owners), [2])
            attributes = g.Gather(self._attributes(g, chunk), rows)
            logits = g.Add(logits, g.sum(g.Mul(slopes, attributes), 1))
        joint = _chain(g, logits, blocks, g.cast(g.GatherElements(self._weights, places), DOUBLE))
        mixed = _sum_runs(g, joint, counts)
        return g.Div(mixed, g.sum(mixed, 1, keep=True))
