"""CollaborativeBNClassifier as a graph. It holds the tables and the users' ids, and no rows."""

from itertools import islice
from math import prod
from typing import Any

import numpy as np

from .._core import Array
from ..bayesnet import CollaborativeBNClassifier
from ..bayesnet._columns import CODES, TEXT
from ..bayesnet._model import LENGTH, PARTS, SCALED_BY, START, Model, resized
from ._graph import DOUBLE, FLOAT, INT64, STRING, GraphBuilder, Tensor
from ._labels import portable

_CHUNK_CELLS = 2**17


def _as_whole_number(key: Any) -> Any:
    """The number that a text key spells, as Python reads numbers in a text column."""
    return (
        int(key)
        if isinstance(key, str) and key.removeprefix("-").isdecimal() and str(int(key)) == key
        else key
    )


def _codes(g: GraphBuilder, column: Tensor, keys: list[Any], kind: str, name: str) -> str:
    """A categorical column's codes."""
    if kind == TEXT and column.dtype == STRING:
        return g.look_up_text(column, keys)
    numbers = [_as_whole_number(key) for key in keys]

    def look_up(value: str, dtype: np.dtype, of: type) -> str:
        codes = np.flatnonzero([type(key) is of for key in numbers])
        if of is int and any(not -(2**63) <= numbers[k] < 2**63 for k in codes):
            raise ValueError(f"Column {name!r} has values that do not fit in int64: use text.")
        return g.look_up(
            g.cast(value, dtype), np.array([numbers[k] for k in codes], dtype), codes + 1
        )

    if column.origin in g.integer_inputs:
        return look_up(column.name, INT64, int)
    x = g.cast(column.name, DOUBLE)
    whole = g.Equal(g.cast(g.cast(x, INT64), DOUBLE), x)
    fractions = look_up(x, FLOAT, float) if any(type(key) is float for key in numbers) else 0
    return g.Where(whole, look_up(x, INT64, int), fractions)


def _keep_ids_exact(
    g: GraphBuilder, column: Tensor, keys: list[Any], kind: str, name: str, is_user: bool
) -> None:
    """Make an integer input int64 if it holds ids; refuse ids that the input would round."""
    if kind == TEXT and column.dtype == STRING:
        return
    largest = max((abs(key) for key in map(_as_whole_number, keys) if type(key) is int), default=0)
    # Steps that skl2onnx has converted may have passed through float32, whatever their output.
    bits = 53 if column.origin and column.dtype != FLOAT else 24
    if column.dtype == INT64 and column.origin and (is_user or largest >= 2**bits):
        g.integer_inputs.add(column.origin)
    elif largest >= 2**bits:
        raise ValueError(
            f"Column {name!r} has ids up to {largest}, which this graph would round: they reach "
            f"the classifier through floating point that is exact below 2^{bits}. Give them as "
            "integers or text, pass them through unchanged, and use sklearn_bcs.onnx.to_onnx."
        )


def _bins(g: GraphBuilder, x: str, edges: Array) -> str:
    """The states of numeric columns, by binary search."""
    starts, step = edges.shape[1] * np.arange(len(edges)), (edges.shape[1] + 1) // 2
    table, below = g.constant(edges.ravel()), g.Expand(starts, g.Shape(x))
    while step:
        edge = g.Gather(table, g.Add(below, step - 1))
        below, step = g.Add(below, g.Mul(g.cast(g.Greater(x, edge), INT64), step)), step // 2
    return g.Where(g.IsNaN(x), 0, g.Sub(below, starts - 1))


def _states(
    g: GraphBuilder, model: CollaborativeBNClassifier, inputs: list[Tensor], used: list[int]
) -> str:
    """The user, then the states of the `used` columns, the numeric ones last."""
    schema, bins, parts = model._schema, model._bins, []
    numeric = [j for j in used if bins.numeric[j]]
    for j in [schema.user, *used[: len(used) - len(numeric)]]:
        if j < 0 or schema.kinds[j] not in (TEXT, CODES):
            parts.append(g.Expand([int(j < 0)], g.Concat(g.rows(inputs[0].name), [1], axis=0)))
            continue
        (column,) = g.pick(inputs, [j])
        size = schema.sizes[j] if j == schema.user else bins.n_states[j]
        keys = list(islice(schema.vocabularies[j], size))
        _keep_ids_exact(g, column, keys, schema.kinds[j], schema.names[j], j == schema.user)
        parts.append(_codes(g, column, keys, schema.kinds[j], schema.names[j]))
    if numeric:
        parts.append(_bins(g, g.matrix(g.pick(inputs, numeric)), bins.edges[numeric]))
    return g.Concat(*parts, axis=1)


def _strides(terms: Array, used: list[int]) -> Array:
    """A matrix that takes the user and the states to each term's cell."""
    place, matrix = {j: k + 1 for k, j in enumerate(used)}, np.zeros((len(used) + 1, len(terms)))
    for t, term in enumerate(terms.tolist()):
        for column, stride in zip(term[PARTS::2], term[PARTS + 1 :: 2], strict=True):
            matrix[place.get(column, 0), t] += stride
    return matrix


def _look_ups(
    g: GraphBuilder, fitted: Model, terms: Array, used: list[int], states: str
) -> tuple[str, str | None]:
    """Each term's cell for each row, and its factor if some term has one."""
    cells = g.cast(g.MatMul(g.cast(states, DOUBLE), _strides(terms, used)), np.int32)
    if (terms[:, SCALED_BY] < 0).all():
        return cells, None
    columns, n_bins = terms[:, SCALED_BY], fitted.scores.shape[1]
    scores = np.where(columns[:, None] < 0, 1.0, fitted.scores[columns])
    bins = g.Gather(states, [used.index(j) + 1 if j >= 0 else 0 for j in columns], axis=1)
    return cells, g.Gather(
        scores.ravel(),
        g.Add(g.Mul(bins, (columns >= 0).astype(int)), n_bins * np.arange(len(terms))),
    )


def _sum_rows(
    g: GraphBuilder, table: str, rows: str, factors: str | None, shape: tuple[int, int]
) -> str:
    """The sum of table rows (terms, samples), each times its factor. `shape` is (terms, logits)."""
    picked = g.cast(g.Gather(table, rows), DOUBLE)
    picked = picked if factors is None else g.Mul(picked, g.Unsqueeze(factors, [2]))
    total = g.MatMul(np.ones((1, shape[0])), g.Flatten(picked))  # faster than ReduceSum
    return g.Reshape(total, [-1, shape[1]])


def _chain(g: GraphBuilder, logits: str, blocks: list[int], weights: str | None) -> str:
    """Joint probabilities from the blocks' softmaxes, times the weights."""
    joint, start, groups = weights, 0, 1
    for size in blocks:
        part = g.Slice(logits, [start], [start + groups * size], [1]) if len(blocks) > 1 else logits
        local = g.Softmax(g.Reshape(part, [-1, size]), axis=1)
        joint = local if joint is None else g.Mul(local, g.Reshape(joint, [-1, 1]))
        start, groups = start + groups * size, groups * size
    return g.Reshape(joint, [-1, groups])


def _predict(g: GraphBuilder, fitted: Model, used: list[int], states: str) -> str:
    """Σ_u w_s(u) p_u(t | x), over the pairs of a row and one of its user's lenders."""
    table, logits, blocks = g.constant(fitted.table), [], fitted.blocks.tolist()
    width = fitted.table.shape[1]
    if len(fitted.shared):
        cells, factors = _look_ups(g, fitted, fitted.shared, used, states)
        rows = g.Transpose(g.Add(cells, fitted.shared[:, START]))
        logits.append(
            _sum_rows(g, table, rows, factors and g.Transpose(factors), (len(fitted.shared), width))
        )
    if not fitted.personal.shape[1]:
        return _chain(g, logits[0], blocks, None)
    counts, weights = (fitted.weights > 0).sum(axis=1), fitted.weights.astype(np.float64)
    user = g.Gather(states, 0, axis=1)
    n_lenders = g.GatherElements(counts, user)
    pairs = g.NonZero(g.Less(np.arange(counts.max()), g.Unsqueeze(n_lenders, [1])))
    row, slot = g.Gather(pairs, 0), g.Gather(pairs, 1)
    place = g.Add(g.GatherElements(g.GatherElements(np.cumsum(counts) - counts, user), row), slot)
    lender = g.GatherElements(fitted.lenders[weights > 0], place)
    # Users' terms are of few kinds, whose cells are worked out once a row.
    shapes = fitted.personal.reshape(-1, fitted.personal.shape[2]).copy()
    shapes[:, START] = 0
    kinds, kind = np.unique(shapes.view(f"V{shapes[0].nbytes}").ravel(), return_inverse=True)
    cells, factors = _look_ups(
        g, fitted, kinds.view(np.int32).reshape(len(kinds), -1), used, states
    )
    own_kinds = g.Transpose(
        g.Gather(kind.reshape(fitted.personal.shape[:2]).astype(np.int32), lender)
    )
    entry = g.Add(own_kinds, g.Mul(g.cast(row, np.int32), np.int32(len(kinds))))
    starts = g.Transpose(g.Gather(fitted.personal[..., START], lender))
    rows = g.Add(starts, g.Gather(g.Reshape(cells, [-1]), entry))
    factors = factors and g.Gather(g.Reshape(factors, [-1]), entry)
    own = _sum_rows(g, table, rows, factors, (fitted.personal.shape[1], width))
    own = g.Add(own, g.Gather(logits[0], row)) if logits else own
    joint = _chain(
        g, own, blocks, g.cast(g.GatherElements(fitted.weights[weights > 0], place), DOUBLE)
    )
    running = g.Pad(g.Gather(g.CumSum(joint, 0), g.Sub(g.CumSum(n_lenders, 0), 1)), [1, 0, 0, 0])
    mixed = g.Sub(g.Slice(running, [1], [2**62]), g.Slice(running, [0], [-1]))
    return g.Div(mixed, g.sum(mixed, 1, keep=True))


def outputs(model: CollaborativeBNClassifier) -> list[Tensor]:
    """What `convert` returns."""
    suffixes = [""] if model.n_outputs_ == 1 else [f"_{k}" for k in range(model.n_outputs_)]
    results = []
    for suffix, classes in zip(suffixes, model._classes, strict=True):
        results.append(Tensor(f"label{suffix}", portable(classes).dtype, None))
        results.append(Tensor(f"probabilities{suffix}", DOUBLE, len(classes)))
    if model.n_outputs_ == 1:
        return results
    joint = [label._replace(name=f"joint_{label.name}") for label in results[::2]]
    return [*results, *joint, Tensor("joint_probabilities", DOUBLE, prod(map(len, model._classes)))]


def convert(g: GraphBuilder, model: CollaborativeBNClassifier, inputs: list[Tensor]) -> list[str]:
    """Add the model's nodes."""
    fitted, lending, *_ = model._fitted
    fitted = resized(fitted, (model._schema.n_users + 1, *fitted.personal.shape[1:]))
    fitted.personal[fitted.personal[..., LENGTH] == 0, SCALED_BY] = -1
    columns: set[int] = set()
    for terms in (fitted.shared, fitted.personal):
        columns.update(np.unique(terms[..., PARTS::2][terms[..., PARTS + 1 :: 2] > 0]).tolist())
        columns.update(np.unique(terms[..., SCALED_BY]).tolist())
    used = sorted(columns - {-1}, key=lambda j: (model._bins.numeric[j], j))
    states = Tensor(_states(g, model, inputs, used), INT64, len(used) + 1)
    n_joint = prod(lending.n_classes)
    n_lenders = np.count_nonzero(fitted.weights) / len(fitted.weights)
    n_terms = len(fitted.shared) + n_lenders * fitted.personal.shape[1]
    size = int(_CHUNK_CELLS / (fitted.table.shape[1] * n_terms)) + 1
    joint = g.in_chunks(
        states, min(size, 2048), n_joint, lambda body, rows: _predict(body, fitted, used, rows)
    )
    order = np.arange(n_joint).reshape(lending.n_classes).transpose(np.argsort(lending.targets))
    if lending.targets != sorted(lending.targets):
        joint = g.Gather(joint, order.ravel(), axis=1)
    labels = [portable(c) for c in model._classes]
    best = g.first_best(joint)
    if len(labels) == 1:
        return [g.Gather(labels[0], best), joint]
    results, joint_labels = [], []
    for classes, codes in zip(
        labels, np.indices(order.shape).reshape(len(labels), -1), strict=True
    ):
        marginal = g.MatMul(joint, g.cast(g.Equal(codes[:, None], np.arange(len(classes))), DOUBLE))
        results += [g.Gather(classes, g.first_best(marginal)), marginal]
        joint_labels.append(g.Gather(classes, g.Gather(codes, best)))
    return [*results, *joint_labels, joint]
