"""This module turns chosen rows of a narrow matrix into columns, faster than a gather of single floats."""

from typing import Any

from llvmlite import ir
from numba import types

from firstspike._runtime.simd import LANES, address, intrinsic

ROW_BYTES = LANES[4]
"""A row fills one of the processor's vectors."""


@intrinsic
def gather_square(_: Any, source: Any, index: Any, first: Any, target: Any) -> Any:
    """Set `target[:side, first + k] = source[index[first + k]]` for each `k` below `side`.

    All arrays are contiguous, `index` holds int64, and `side` is the number of floats in `ROW_BYTES`.
    """
    side = 8 * ROW_BYTES // source.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        number, rows = values[2].type, []
        chosen = context.make_array(index)(context, builder, values[1]).data
        for k in range(side):
            row = builder.load(builder.gep(chosen, [builder.add(values[2], number(k))]))
            at = address(context, builder, source, values[0], builder.mul(row, number(side)), side)
            rows.append(builder.load(at, align=4))
        # Interleaving the two halves of the rows moves one bit of a row's number to the column's.
        picks = ir.VectorType(ir.IntType(32), side)
        halves = [picks([(half + c) // 2 + c % 2 * side for c in range(side)]) for half in (0, side)]
        for _ in range(side.bit_length() - 1):
            rows = [
                builder.shuffle_vector(rows[r // 2], rows[(r + side) // 2], halves[r % 2])
                for r in range(side)
            ]
        width = builder.extract_value(context.make_array(target)(context, builder, values[3]).shape, 1)
        for k, row in enumerate(rows):
            offset = builder.add(builder.mul(width, number(k)), values[2])
            builder.store(row, address(context, builder, target, values[3], offset, side), align=4)

    return types.void(source, index, types.intp, target), generate
