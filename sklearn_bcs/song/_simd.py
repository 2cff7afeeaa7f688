"""The operations on points, in explicit vectors.

Rows are short, and a loop that numba vectorises spends most of its time on set-up and remainder.
Arrays here are contiguous matrices of one width.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES = 8  # rows are padded with zeros to a multiple of this
_INDEX, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
# In prediction the k-th child is set back by k × HANDICAP × (|w|² - 2 w·q + REACH × |x|²), for a
# row x stretched to q. That is above float64 rounding and near float32 resolution, so ties fall
# the same way in any runtime. REACH is over twice the largest squared stretch.
HANDICAP = 2.0**-46
REACH = 64.0
_intrinsic: Any = intrinsic  # callers do not pass the typing context, as its type would demand


def _matrices(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, arguments, strict=True)
        if isinstance(kind, types.Array)
    ]


def _row(builder: Any, matrix: Any, index: Any) -> Any:
    return builder.gep(matrix.data, [builder.mul(index, builder.extract_value(matrix.shape, 1))])


@contextmanager
def _each_vector(builder: Any, matrix: Any, starts: list[Any]) -> Iterator[list[Any]]:
    """Loop along rows as wide as `matrix`; yields a pointer into each."""
    width = builder.extract_value(matrix.shape, 1)
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (offset, _):
        yield [
            builder.bitcast(
                builder.gep(start, [offset]), ir.VectorType(start.type.pointee, LANES).as_pointer()
            )
            for start in starts
        ]


def _shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, LANES), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    return _shuffle(builder, builder.insert_element(empty, value, _INDEX(0)), empty, [0] * LANES)


def _add_square(builder: Any, total: Any, vector: Any) -> None:
    square = builder.fmul(vector, vector, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), square, flags=["contract"]), total)


def _fold(builder: Any, combine: Any, vector: Any) -> Any:
    """Every lane combined with all the others."""
    for gap in (1, 2, 4):
        vector = combine(vector, _shuffle(builder, vector, vector, (k ^ gap for k in range(LANES))))
    return vector


def _distances(builder: Any, queries: Any, rows: list[Any]) -> Any:
    """A vector of the squared distances from eight rows to a ninth, in the ninth's precision."""
    wide = ir.VectorType(queries.data.type.pointee, LANES)
    totals = [cgutils.alloca_once_value(builder, ir.Constant(wide, None)) for _ in rows[1:]]
    with _each_vector(builder, queries, rows) as pointers:
        *points, query = (builder.load(pointer, align=4) for pointer in pointers)
        for point, total in zip(points, totals, strict=True):
            _add_square(builder, total, builder.fsub(builder.fpext(point, wide), query))
    sums = [builder.load(total) for total in totals]
    for gap in (1, 2, 4):  # each round halves the vectors, and ends with row k's sum in lane k
        near = [k + LANES if k & gap else k for k in range(LANES)]
        sums = [
            builder.fadd(
                _shuffle(builder, a, b, near), _shuffle(builder, a, b, (k ^ gap for k in near))
            )
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]


def _first_least(builder: Any, vector: Any) -> tuple[Any, Any]:
    """The first lane with the least value, and that value."""
    least = _fold(
        builder, lambda a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a), vector
    )
    equal = builder.bitcast(builder.fcmp_unordered("==", vector, least), ir.IntType(LANES))
    return builder.cttz(equal, cgutils.false_bit), builder.extract_element(least, _INDEX(0))


@_intrinsic
def nearest_of_eight(
    typing: Any, points: Any, first: Any, rank: Any, count: Any, queries: Any, q: Any, norm: Any
) -> Any:
    """Of `count` points from `first`, the nearest to queries[q] among the eight from `rank` on.

    Returns its index and its squared distance. Float64 queries are predictions: their distances
    have the handicap, for which `norm` is REACH × |x|² - |q|².
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        points, queries = _matrices(context, builder, signature, arguments)
        _, first, rank, count, _, q, norm = arguments
        start, last = builder.add(first, rank), builder.add(first, builder.sub(count, q.type(1)))

        rows, end = [_row(builder, points, start)], _row(builder, points, last)
        for _ in range(LANES - 1):  # the last point stands in for any past it
            row = builder.gep(rows[-1], [builder.extract_value(points.shape, 1)])
            rows.append(builder.select(builder.icmp_unsigned("<", row, end), row, end))
        found = _distances(builder, queries, [*rows, _row(builder, queries, q)])
        if found.type.element == norm.type:
            ranks = _repeat(builder, builder.sitofp(rank, norm.type))
            ranks = builder.fadd(ranks, ir.Constant(found.type, list(map(float, range(LANES)))))
            shares = builder.fmul(ranks, _repeat(builder, norm.type(HANDICAP)))
            sizes = builder.fadd(found, _repeat(builder, norm))
            found = builder.fadd(found, builder.fmul(shares, sizes))
        lane, least = _first_least(builder, found)
        results = builder.add(start, builder.zext(lane, q.type)), least
        return context.make_tuple(builder, signature.return_type, results)

    index, result = types.intp, types.Tuple((types.intp, queries.dtype))
    return result(points, index, index, index, queries, index, types.float64), generate


@_intrinsic
def move(typing: Any, points: Any, i: Any, goals: Any, j: Any, rate: Any) -> Any:
    """points[i] += rate * (goals[j] - points[i]) in float32; an exact copy at a rate of 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        points, goals = _matrices(context, builder, signature, arguments)
        _, i, _, j, rate = arguments
        rates, whole = _repeat(builder, rate), builder.fcmp_ordered("==", rate, rate.type(1))
        with _each_vector(
            builder, points, [_row(builder, points, i), _row(builder, goals, j)]
        ) as pointers:
            point, goal = (builder.load(pointer, align=4) for pointer in pointers)
            moved = builder.fadd(point, builder.fmul(rates, builder.fsub(goal, point)))
            builder.store(builder.select(whole, goal, moved), pointers[0], align=4)

    return types.void(points, types.intp, goals, types.intp, types.float32), generate


@_intrinsic
def stretch(typing: Any, queries: Any, q: Any, rows: Any, r: Any, factors: Any, t: Any) -> Any:
    """queries[q] = rows[r] * factors[t]; returns |rows[r]|² and |queries[q]|², in its precision."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrices = _matrices(context, builder, signature, arguments)
        rows = [_row(builder, *row) for row in zip(matrices, arguments[1::2], strict=True)]
        wide = ir.VectorType(rows[0].type.pointee, LANES)
        totals = [cgutils.alloca_once_value(builder, ir.Constant(wide, None)) for _ in range(2)]
        with _each_vector(builder, matrices[0], rows) as pointers:
            row, factor = (builder.fpext(builder.load(p, align=4), wide) for p in pointers[1:])
            builder.store(query := builder.fmul(row, factor), pointers[0], align=4)
            _add_square(builder, totals[0], row)
            _add_square(builder, totals[1], query)
        sums = [_fold(builder, builder.fadd, builder.load(total)) for total in totals]
        lengths = [builder.extract_element(vector, _INDEX(0)) for vector in sums]
        return context.make_tuple(builder, signature.return_type, lengths)

    index, result = types.intp, types.UniTuple(queries.dtype, 2)
    return result(queries, index, rows, index, factors, index), generate


@_intrinsic
def prefetch(typing: Any, matrix: Any, first: Any, count: Any) -> Any:
    """Start to load a few places across `count` rows. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (matrix,), (_, first, count) = _matrices(context, builder, signature, arguments), arguments
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INDEX, _INDEX, _INDEX])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_row(builder, matrix, first), _BYTES)
        size = builder.mul(count, builder.extract_value(matrix.strides, 0))
        places = LANES if signature.args[0].dtype == types.float32 else 2  # points are longer
        step = builder.udiv(size, size.type(places))
        for _ in range(places):
            builder.call(hint, [address, _INDEX(0), _INDEX(3), _INDEX(1)])  # to read, keep, as data
            address = builder.gep(address, [step])

    return types.void(matrix, types.intp, types.intp), generate
