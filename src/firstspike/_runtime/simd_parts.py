"""Lanes in equal *parts* that lie at different places in memory, so that narrow rows can fill them together.

`starts` is a tuple with a flat offset for each part. Numba compiles a kernel anew for each length of it.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import LANES, Lanes, address, intrinsic
from firstspike._runtime.simd_layout import transposed, write_first


def _width(array: Any, starts: Any) -> int:
    return Lanes(array.dtype).count // len(starts)


def _offsets(builder: Any, starts: Any, offset: Any) -> list[Any]:
    return [builder.add(builder.extract_value(starts, part), offset) for part in range(starts.type.count)]


def _picks(numbers: Any) -> Any:
    return ir.VectorType(ir.IntType(32), len(numbers))(list(numbers))


def _joined(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        both, pairs = _picks(range(2 * vectors[0].type.count)), zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.shuffle_vector(low, high, both) for low, high in pairs]
    return vectors[0]


@subroutine
def pack_parts(rows: np.ndarray, tile: np.ndarray, is_fresh: bool) -> bool:
    """Lay out some rows so that a column is one part, and return whether all their values are finite.

    Lanes without a row repeat the last one, or may keep what they hold unless the tile `is_fresh`.
    """
    (columns, width), side, last = tile.shape, _square_side(tile), len(rows) - 1
    is_finite, lanes = True, width if is_fresh else len(rows)
    for top in range(0, lanes if columns >= side else 0, side):
        for left in range(0, columns, side):
            # The last square overlaps the one before it.
            is_finite &= _move_square(rows, tile, top, min(left, columns - side))
    for column in range(columns if columns < side else 0):
        for lane in range(lanes):
            tile[column, lane] = value = rows[min(lane, last), column]
            is_finite &= abs(value) < np.inf
    return is_finite


def _side(array: Any) -> int:
    """Give the elements in one of the processor's vectors, of which float32 lanes have four."""
    return 8 * LANES[4] // array.dtype.bitwidth


@intrinsic
def _square_side(_: Any, array: Any) -> Any:
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _side(array))


@intrinsic
def _move_square(_: Any, rows: Any, tile: Any, top: Any, left: Any) -> Any:
    """Transpose the square at `rows[top, left]` to `tile[left, top]`, and return whether it is finite."""
    side = _side(rows)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def places(which: int, top: Any, left: Any) -> Iterator[Any]:
            kind, matrix = signature.args[which], values[which]
            shape = context.make_array(kind)(context, builder, matrix).shape
            height, width = (builder.extract_value(shape, axis) for axis in range(2))
            last = builder.sub(height, height.type(1))
            for k in range(side):
                row = builder.add(top, top.type(k))
                row = builder.select(builder.icmp_signed("<", row, last), row, last)
                yield address(
                    context, builder, kind, matrix, builder.add(builder.mul(row, width), left), side
                )

        vectors = [builder.load(place, align=4) for place in places(0, values[2], values[3])]
        # A value less itself is zero, unless it is NaN or infinite.
        zeros = reduce(builder.fadd, [builder.fsub(vector, vector) for vector in vectors])
        for vector, place in zip(transposed(builder, vectors), places(1, values[3], values[2]), strict=True):
            builder.store(vector, place, align=4)
        bits = builder.bitcast(builder.fcmp_unordered("uno", zeros, zeros), ir.IntType(side))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return types.boolean(rows, tile, types.intp, types.intp), generate


@intrinsic
def row_starts(_: Any, parts: Any, first: Any, rows: Any, length: Any) -> Any:
    """Give the start of a row for each part, from the `first` row on. The last of the `rows` repeats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = values[1].type(1)
        numbers, last = [values[1]], builder.sub(values[2], one)
        while len(numbers) < len(parts):
            has_next = builder.icmp_signed("<", numbers[-1], last)
            numbers.append(builder.select(has_next, builder.add(numbers[-1], one), last))
        return context.make_tuple(
            builder, signature.return_type, [builder.mul(k, values[3]) for k in numbers]
        )

    return types.UniTuple(types.intp, len(parts))(parts, types.intp, types.intp, types.intp), generate


@intrinsic
def load_repeated(_: Any, array: Any, parts: Any, offset: Any) -> Any:
    """Read one part at a flat offset, and put it in all."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = address(context, builder, array, values[0], values[2], _width(array, parts))
        return _joined(builder, [builder.load(place, align=4)] * len(parts))

    return Lanes(array.dtype)(array, parts, types.intp), generate


@intrinsic
def look_up_parts(_: Any, table: Any, index: Any, starts: Any, offset: Any) -> Any:
    """From a table that is one part wide, read for each part the row `index.flat[start + offset]`."""
    width = _width(table, starts)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors, word = [], values[3].type
        entries = context.make_array(index)(context, builder, values[1]).data
        for at in _offsets(builder, values[2], values[3]):
            start = builder.mul(builder.zext(builder.load(builder.gep(entries, [at])), word), word(width))
            vectors.append(builder.load(address(context, builder, table, values[0], start, width), align=4))
        return _joined(builder, vectors)

    return Lanes(table.dtype)(table, index, starts, types.intp), generate


@intrinsic
def full_parts(_: Any, array: Any, starts: Any, offset: Any) -> Any:
    """Fill each part with the one element `array.flat[start + offset]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets, everywhere = _offsets(builder, values[1], values[2]), _picks([0] * _width(array, starts))
        elements = (
            builder.load(address(context, builder, array, values[0], at, 1), align=4) for at in offsets
        )
        return _joined(builder, [builder.shuffle_vector(one, one, everywhere) for one in elements])

    return Lanes(array.dtype)(array, starts, types.intp), generate


@intrinsic
def store_parts(_: Any, array: Any, starts: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Write at most `count` of each part's first lanes, at `start + offset`."""
    width = _width(array, starts)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for part, at in enumerate(_offsets(builder, values[1], values[2])):
            own = builder.shuffle_vector(
                values[4], values[4], _picks(range(part * width, (part + 1) * width))
            )
            write_first(
                builder, address(context, builder, array, values[0], at, width, values[3]), values[3], own
            )

    return types.void(array, starts, types.intp, types.intp, Lanes(array.dtype)), generate
