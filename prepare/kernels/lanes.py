"""Vector operations that numba has no spelling for. LLVM fits them to any CPU.

They check no bounds, even under NUMBA_BOUNDSCHECK, so a caller touches the last lane itself.
"""

from typing import Any

from llvmlite import ir
from numba import float32 as f32
from numba import int64 as i64
from numba import uint64 as u64
from numba import void
from numba.extending import intrinsic

LANES = 32
COPIED = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def place(context: Any, builder: Any, array_type: Any, array: Any, at: Any, kind: Any) -> Any:
    """A pointer to `array[at]`, as one to `kind`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


def spread(builder: Any, value: Any, lanes: int) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes)(None))


def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest set bit, or 64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return u64(u64), build


def _bit_count(typing_context: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return i64(u64), build


def _below(typing_context: Any, values: Any, at: Any, bound: Any) -> Any:
    """A bit for each of the LANES float32 from `values[at]`, set where it is below `bound`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = builder.load(place(context, builder, values, args[0], args[1], _FLOATS), align=4)
        flags = builder.fcmp_ordered("<", found, spread(builder, args[2], LANES))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return u64(values, i64, f32), build


def _square_distances(
    typing_context: Any, xyz: Any, at: Any, stride: Any, point: Any, out: Any
) -> Any:
    """From `point` to LANES points from `at`, whose axes lie `stride` apart, into `out[at]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, start = None, args[1]
        for coordinate in range(3):
            axis = builder.load(place(context, builder, xyz, args[0], start, _FLOATS), align=4)
            own = spread(builder, builder.extract_value(args[3], coordinate), LANES)
            gap = builder.fsub(axis, own)
            square = builder.fmul(gap, gap)
            total = square if total is None else builder.fadd(total, square)
            start = builder.add(start, args[2])
        builder.store(total, place(context, builder, out, args[4], args[1], _FLOATS), align=4)

    return void(xyz, i64, i64, point, out), build


def _copy(typing_context: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """COPIED values of 32 bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), COPIED)
        values = builder.load(place(context, builder, source, args[0], args[1], kind), align=4)
        builder.store(values, place(context, builder, target, args[2], args[3], kind), align=4)

    return void(source, i64, target, i64), build


lowest_bit, bit_count, below, square_distances, copy = map(
    intrinsic, (_lowest_bit, _bit_count, _below, _square_distances, _copy)
)
