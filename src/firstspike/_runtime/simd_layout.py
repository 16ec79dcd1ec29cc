"""These functions move parts of matrices in and out of lanes: a row's ragged end, or a transposed block."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import LANES, Lanes, address, full, intrinsic, lane_count, prefetch, store

_SQUARE_BYTES = 32
_ALIGNMENT = ir.IntType(32)(4)


def empty_tiles(dtype: np.dtype, *shape: int) -> np.ndarray:
    """Allocate an array with one more axis, for the lanes. Unlike NumPy, torch aligns it to cache lines."""
    size = LANES[dtype.itemsize] * dtype.itemsize
    return torch.empty(*shape, size, dtype=torch.uint8, device="cpu").numpy().view(dtype)


def _masked(builder: Any, name: str, count: Any, vector: Any) -> tuple[str, Any]:
    """Give the full name of one of LLVM's masked moves, and the mask of a vector's first `count` lanes."""
    number, numbers = ir.IntType(32), ir.VectorType(ir.IntType(32), vector.count)
    first = builder.insert_element(numbers(ir.Undefined), builder.trunc(count, number), number(0))
    mask = builder.icmp_signed(
        "<", numbers(list(range(vector.count))), builder.shuffle_vector(first, first, numbers(None))
    )
    return f"llvm.masked.{name}.v{vector.count}{vector.element.intrinsic_name}.p0", mask


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _if_whole(builder: Any, count: Any, vector: Any) -> Any:
    return builder.if_else(builder.icmp_signed(">=", count, count.type(vector.count)), likely=True)


def write_first(builder: Any, place: Any, count: Any, value: Any) -> None:
    """Emit a store of a vector that touches at most `count` elements."""
    with _if_whole(builder, count, value.type) as (whole, ragged):
        with whole:
            builder.store(value, place, align=4)
        with ragged:
            name, mask = _masked(builder, "store", count, value.type)
            _call(builder, name, ir.VoidType(), value, place, _ALIGNMENT, mask)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Read lanes as `load` does, but at most `count` elements. The other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        lanes = cgutils.alloca_once(builder, vector)
        place = address(context, builder, array, values[0], values[1], vector.count, values[2])
        with _if_whole(builder, values[2], vector) as (whole, ragged):
            with whole:
                builder.store(builder.load(place, align=4), lanes)
            with ragged:
                name, mask = _masked(builder, "load", values[2], vector)
                builder.store(_call(builder, name, vector, place, _ALIGNMENT, mask, vector(None)), lanes)
        return builder.load(lanes)

    return Lanes(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Write lanes as `store` does, but at most `count` elements."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = address(context, builder, array, values[0], values[1], Lanes(array.dtype).count, values[2])
        write_first(builder, place, values[2], values[3])

    return types.void(array, types.intp, types.intp, Lanes(array.dtype)), generate


@intrinsic
def _square_side(_: Any, array: Any) -> Any:
    side = 8 * _SQUARE_BYTES // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, side)


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit the columns of a square whose rows are vectors."""
    side = len(rows)
    picks = ir.VectorType(ir.IntType(32), side)
    # Each round swaps one bit of the row's number with the same bit of the column's.
    for bit in (1, 2, 4, 8)[: side.bit_length() - 1]:
        low = picks([side + c - bit if c & bit else c for c in range(side)])
        high = picks([side + c if c & bit else c + bit for c in range(side)])
        rows = [
            builder.shuffle_vector(rows[r & ~bit], rows[r | bit], high if r & bit else low)
            for r in range(side)
        ]
    return rows


@intrinsic
def _transpose_square(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Move the square at `source[row, column]` to `target[0, row]`."""
    side = 8 * _SQUARE_BYTES // source.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def places(which: int, top: Any, left: Any) -> list[Any]:
            kind, matrix = signature.args[which], values[which]
            width = builder.extract_value(context.make_array(kind)(context, builder, matrix).shape, 1)
            starts = (builder.mul(builder.add(top, top.type(k)), width) for k in range(side))
            return [address(context, builder, kind, matrix, builder.add(at, left), side) for at in starts]

        rows = [builder.load(place, align=4) for place in places(0, values[2], values[3])]
        for result, place in zip(
            transposed(builder, rows), places(1, values[3].type(0), values[2]), strict=True
        ):
            builder.store(result, place, align=4)

    return types.void(source, target, types.intp, types.intp), generate


@subroutine
def transpose(source: np.ndarray, left: int, right: int, target: np.ndarray) -> None:
    """Copy `source[:, left:right].T` into the top left of `target`. Both are contiguous."""
    height, width, side = len(source), right - left, _square_side(source)
    rows, columns = height - height % side, width - width % side
    for column in range(0, columns, side):
        for row in range(0, rows, side):
            _transpose_square(source, target[column:], row, left + column)
    for row in range(height):
        for column in range(columns if row < rows else 0, width):
            target[np.uintp(column), row] = source[row, np.uintp(left + column)]


@subroutine
def pack_tile(rows: np.ndarray, tile: np.ndarray) -> None:
    """Lay out some rows so that a column is one load. Lanes without a row are zero."""
    for at in range(0, tile.size if len(rows) < tile.shape[1] else 0, lane_count(tile)):
        store_first(tile, at, tile.size - at, full(tile, 0))
    transpose(rows, 0, len(tile), tile)


@subroutine
def copy_tile(matrix: np.ndarray, left: int, tile: np.ndarray) -> None:
    """Copy the lanes of each row that start at the column `left`."""
    lanes, width = lane_count(matrix), matrix.shape[1]
    for row in range(len(matrix)):
        prefetch(matrix, row * width + left + lanes)
        store(tile, row * lanes, load_first(matrix, row * width + left, width - left))
