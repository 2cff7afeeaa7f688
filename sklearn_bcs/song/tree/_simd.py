"""The operations on points, in explicit vectors.

Rows are short, and a loop that numba vectorises spends most of its time on set-up and remainder.
Arrays here are contiguous float32 matrices of whole vectors. Each operation is first written in
NumPy, which is what runs under NUMBA_DISABLE_JIT.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES = 8  # rows are padded with zeros to a multiple of this
_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.IntType(8).as_pointer()


def _in_place_of(plain: Callable[..., Any]) -> Callable[[Any], Any]:
    """Make a function that generates code an intrinsic, unless nothing is compiled."""
    return lambda generator: plain if numba.config.DISABLE_JIT else intrinsic(generator)  # type: ignore[attr-defined]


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
        yield [builder.bitcast(builder.gep(row, [offset]), _VECTOR.as_pointer()) for row in starts]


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
    """A vector of the squared distances from eight rows to a ninth."""
    totals = [cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, None)) for _ in rows[1:]]
    with _each_vector(builder, queries, rows) as pointers:
        *points, query = (builder.load(pointer, align=4) for pointer in pointers)
        for point, total in zip(points, totals, strict=True):
            _add_square(builder, total, builder.fsub(point, query))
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


def _eight_rows(builder: Any, points: Any, start: Any, last: Any) -> list[Any]:
    """Pointers to eight rows from `start`. The last point stands in for any past it."""
    rows = [_row(builder, points, start)]
    end = _row(builder, points, last)
    for _ in range(LANES - 1):
        row = builder.gep(rows[-1], [builder.extract_value(points.shape, 1)])
        rows.append(builder.select(builder.icmp_unsigned("<", row, end), row, end))
    return rows


def _vector_at(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    cell = builder.gep(_row(builder, matrix, row), [column])
    return builder.bitcast(cell, _VECTOR.as_pointer())


def _for_each_eight(builder: Any, count: Any, generate: Callable[[Any], None]) -> None:
    """Generate code for each rank below `count` that is a multiple of eight.

    Few nodes have more children than that, and a loop would slow the others down.
    """
    generate(count.type(0))
    eight = count.type(LANES)
    with (
        cgutils.if_unlikely(builder, builder.icmp_signed(">", count, eight)),
        cgutils.for_range_slice(builder, eight, count, eight) as (rank, _),
    ):
        generate(rank)


def _plain_measure(points: Any, first: int, count: int, queries: Any, gaps: Any, q: int) -> None:
    gaps[q, :count] = np.square(points[first : first + count] - queries[q]).sum(axis=1)


@_in_place_of(_plain_measure)
def measure(
    typing: Any, points: Any, first: Any, count: Any, queries: Any, gaps: Any, q: Any
) -> Any:
    """gaps[q] = the squared distances from queries[q] to `count` points from `first`.

    The last is repeated to fill a vector. This is apart from `nearest` because a processor overlaps
    many short chains of operations better than a few long ones.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        points, queries, gaps = _matrices(context, builder, signature, arguments)
        _, first, count, _, _, q = arguments
        last = builder.add(first, builder.sub(count, q.type(1)))

        def eight(rank: Any) -> None:
            rows = _eight_rows(builder, points, builder.add(first, rank), last)
            distances = _distances(builder, queries, [*rows, _row(builder, queries, q)])
            builder.store(distances, _vector_at(builder, gaps, q, rank), align=4)

        _for_each_eight(builder, count, eight)

    return types.void(points, types.intp, types.intp, queries, gaps, types.intp), generate


@_in_place_of(lambda gaps, q, count: gaps[q, :count].argmin())
def nearest(typing: Any, gaps: Any, q: Any, count: Any) -> Any:
    """The first place of the least of the `count` distances that `measure` left in gaps[q]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (gaps,) = _matrices(context, builder, signature, arguments)
        _, q, count = arguments
        best = cgutils.alloca_once_value(builder, q.type(0))
        least = cgutils.alloca_once_value(builder, _VECTOR.element(np.inf))

        def eight(rank: Any) -> None:
            distances = builder.load(_vector_at(builder, gaps, q, rank), align=4)
            lane, distance = _first_least(builder, distances)
            place = builder.add(rank, builder.zext(lane, q.type))
            is_nearer = builder.fcmp_ordered("<", distance, builder.load(least))
            builder.store(builder.select(is_nearer, place, builder.load(best)), best)
            builder.store(builder.select(is_nearer, distance, builder.load(least)), least)

        _for_each_eight(builder, count, eight)
        return builder.load(best)

    return types.intp(gaps, types.intp, types.intp), generate


@_in_place_of(lambda gaps, q, count, bar: np.count_nonzero(gaps[q, :count] <= bar))
def count_within(typing: Any, gaps: Any, q: Any, count: Any, bar: Any) -> Any:
    """How many of those distances are at most `bar`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (gaps,) = _matrices(context, builder, signature, arguments)
        _, q, count, bar = arguments
        total = cgutils.alloca_once_value(builder, q.type(0))

        def eight(rank: Any) -> None:
            distances = builder.load(_vector_at(builder, gaps, q, rank), align=4)
            n_left = _repeat(builder, builder.trunc(builder.sub(count, rank), _INDEX))
            is_real = builder.icmp_signed("<", ir.Constant(n_left.type, [*range(LANES)]), n_left)
            is_within = builder.fcmp_ordered("<=", distances, _repeat(builder, bar))
            bits = builder.bitcast(builder.and_(is_real, is_within), ir.IntType(LANES))
            found = builder.ctpop(builder.zext(bits, q.type))
            builder.store(builder.add(builder.load(total), found), total)

        _for_each_eight(builder, count, eight)
        return builder.load(total)

    return types.intp(gaps, types.intp, types.intp, types.float32), generate


def _plain_move(points: Any, i: int, goals: Any, j: int, rate: float) -> None:
    points[i] = goals[j] if rate == 1 else points[i] + rate * (goals[j] - points[i])


@_in_place_of(_plain_move)
def move(typing: Any, points: Any, i: Any, goals: Any, j: Any, rate: Any) -> Any:
    """points[i] += rate * (goals[j] - points[i]) in float32; an exact copy at a rate of 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        points, goals = _matrices(context, builder, signature, arguments)
        _, i, _, j, rate = arguments
        rates = _repeat(builder, rate)
        is_copy = builder.fcmp_ordered("==", rate, rate.type(1))
        rows = [_row(builder, points, i), _row(builder, goals, j)]
        with _each_vector(builder, points, rows) as pointers:
            point, goal = (builder.load(pointer, align=4) for pointer in pointers)
            moved = builder.fadd(point, builder.fmul(rates, builder.fsub(goal, point)))
            builder.store(builder.select(is_copy, goal, moved), pointers[0], align=4)

    return types.void(points, types.intp, goals, types.intp, types.float32), generate


def _plain_stretch(queries: Any, q: int, rows: Any, r: int, factors: Any, t: int) -> Any:
    queries[q] = rows[r] * factors[t]
    return rows[r] @ rows[r], queries[q] @ queries[q]


@_in_place_of(_plain_stretch)
def stretch(typing: Any, queries: Any, q: Any, rows: Any, r: Any, factors: Any, t: Any) -> Any:
    """queries[q] = rows[r] * factors[t]; returns |rows[r]|² and |queries[q]|²."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrices = _matrices(context, builder, signature, arguments)
        rows = [_row(builder, *row) for row in zip(matrices, arguments[1::2], strict=True)]
        totals = [cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, None)) for _ in range(2)]
        with _each_vector(builder, matrices[0], rows) as pointers:
            row, factor = (builder.load(p, align=4) for p in pointers[1:])
            query = builder.fmul(row, factor)
            builder.store(query, pointers[0], align=4)
            _add_square(builder, totals[0], row)
            _add_square(builder, totals[1], query)
        sums = [_fold(builder, builder.fadd, builder.load(total)) for total in totals]
        lengths = [builder.extract_element(vector, _INDEX(0)) for vector in sums]
        return context.make_tuple(builder, signature.return_type, lengths)

    index = types.intp
    return types.UniTuple(queries.dtype, 2)(queries, index, rows, index, factors, index), generate


@_in_place_of(lambda array, first, count: None)
def prefetch(typing: Any, array: Any, first: Any, count: Any) -> Any:
    """Start to load a few places across `count` rows. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (array,) = _matrices(context, builder, signature, arguments)
        _, first, count = arguments
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INDEX, _INDEX, _INDEX])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        row_bytes = builder.extract_value(array.strides, 0)
        address = builder.gep(builder.bitcast(array.data, _BYTES), [builder.mul(first, row_bytes)])
        n_places = LANES if signature.args[0].ndim == 2 else 3  # points are longer than nodes
        step = builder.udiv(builder.mul(count, row_bytes), count.type(n_places))
        for _ in range(n_places):
            builder.call(hint, [address, _INDEX(0), _INDEX(3), _INDEX(1)])  # to read, keep, as data
            address = builder.gep(address, [step])

    return types.void(array, types.intp, types.intp), generate
