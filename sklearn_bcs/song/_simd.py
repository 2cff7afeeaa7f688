"""The two operations on points, in explicit vectors.

Rows are short, and a loop that numba vectorises spends most of its time on set-up and remainder.
Arrays here are contiguous matrices of one width.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES = 8  # rows are padded with zeros to a multiple of this
_INDICES = ir.VectorType(ir.IntType(32), LANES)
_intrinsic: Any = intrinsic  # callers do not pass the typing context, as its type would demand


@contextmanager
def _each_vector(context: Any, builder: Any, signature: Any, arguments: Any) -> Iterator[list[Any]]:
    """Loop over two rows, given as (matrix, index, matrix, index); yields pointers into both."""
    starts = []
    for k in (0, 2):
        matrix = context.make_array(signature.args[k])(context, builder, arguments[k])
        width = builder.extract_value(matrix.shape, 1)
        starts.append(builder.gep(matrix.data, [builder.mul(arguments[k + 1], width)]))
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (offset, _):
        yield [
            builder.bitcast(
                builder.gep(start, [offset]), ir.VectorType(start.type.pointee, LANES).as_pointer()
            )
            for start in starts
        ]


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_INDICES, lanes))


@_intrinsic
def squared_distance(typing: Any, points: Any, i: Any, queries: Any, j: Any) -> Any:
    """|points[i] - queries[j]|² for float32 `points`, in the precision of `queries`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(context.get_value_type(queries.dtype), LANES)
        total = cgutils.alloca_once_value(builder, ir.Constant(wide, None))
        with _each_vector(context, builder, signature, arguments) as pointers:
            point, query = (builder.load(pointer, align=4) for pointer in pointers)
            difference = builder.fsub(builder.fpext(point, wide), query)
            square = builder.fmul(difference, difference)
            builder.store(builder.fadd(builder.load(total), square), total)
        result = builder.load(total)
        for half in (4, 2, 1):
            result = builder.fadd(
                result, _shuffle(builder, result, [k ^ half for k in range(LANES)])
            )
        return builder.extract_element(result, _INDICES.element(0))

    return queries.dtype(points, types.intp, queries, types.intp), generate


@_intrinsic
def move(typing: Any, points: Any, i: Any, goals: Any, j: Any, rate: Any) -> Any:
    """points[i] += rate * (goals[j] - points[i]) in float32; an exact copy at a rate of 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        empty, step = ir.Constant(ir.VectorType(ir.FloatType(), LANES), None), arguments[4]
        rates = _shuffle(
            builder, builder.insert_element(empty, step, _INDICES.element(0)), [0] * LANES
        )
        whole = builder.fcmp_ordered("==", step, step.type(1))
        with _each_vector(context, builder, signature, arguments) as pointers:
            point, goal = (builder.load(pointer, align=4) for pointer in pointers)
            moved = builder.fadd(point, builder.fmul(rates, builder.fsub(goal, point)))
            builder.store(builder.select(whole, goal, moved), pointers[0], align=4)

    return types.void(points, types.intp, goals, types.intp, types.float32), generate
