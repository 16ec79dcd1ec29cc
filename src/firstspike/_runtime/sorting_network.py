"""Many short rows of integers are sorted side by side, each in one lane of the processor's vectors.

Batcher's odd-even merge sort compares the same places whatever the values are. It also sorts if each place is
a sorted block, and each comparison merges two blocks. Those fit in the registers, which spares most stores.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.scratch import reused
from firstspike._runtime.simd import LANES, address, intrinsic
from firstspike._runtime.simd_layout import empty_tiles, transpose

LARGEST = 2**32 - 1
_ROWS = LANES[4] // 4
_BLOCK = 8
_LONGEST = 1000
"""NumPy is quicker on longer rows, and on fewer than fill the lanes."""


def sort_rows(keys: np.ndarray, columns: int) -> None:
    """Sort the first columns of each row of a contiguous uint32 matrix."""
    if len(keys) < _ROWS or columns > _LONGEST:
        keys[:, :columns].sort()
        return
    _sort(keys, columns, *_merges_and_room(-(-columns // _BLOCK)))


@reused
def _merges_and_room(blocks: int) -> tuple[np.ndarray, np.ndarray]:
    return _merges(blocks), empty_tiles(np.dtype(np.uint32), blocks * _BLOCK // 4).reshape(-1, _ROWS)


def _comparisons(places: int, run: int = 1) -> Iterator[tuple[int, int]]:
    """List the pairs that Batcher's network compares, if each `run` of places is sorted already."""
    while run < places:
        for gap in (run >> shift for shift in range(run.bit_length())):
            for start in range(gap % run, places - gap, 2 * gap):
                for low in range(start, min(start + gap, places - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
        run *= 2


@cache
def _merges(blocks: int) -> np.ndarray:
    return np.array(list(_comparisons(blocks)), np.uint16).reshape(-1, 2)


@intrinsic
def _sort_blocks(_: Any, columns: Any, blocks: Any) -> Any:
    """Sort one block in each lane, or merge two sorted ones."""
    size = len(blocks) * _BLOCK

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        places, word = [], ir.IntType(64)
        for k in range(size):
            start = builder.mul(builder.extract_value(values[1], k // _BLOCK), word(_BLOCK * _ROWS))
            offset = builder.add(start, word(k % _BLOCK * _ROWS))
            places.append(address(context, builder, columns, values[0], offset, _ROWS))
        keys = [builder.load(place, align=4) for place in places]
        for low, high in _comparisons(size, _BLOCK if size > _BLOCK else 1):
            a, b = keys[low], keys[high]
            in_order = builder.icmp_unsigned("<", a, b)
            keys[low], keys[high] = builder.select(in_order, a, b), builder.select(in_order, b, a)
        for key, place in zip(keys, places, strict=True):
            builder.store(key, place, align=4)

    return types.void(columns, types.UniTuple(types.intp, len(blocks))), generate


@lean_kernel
def _sort(keys: np.ndarray, count: int, merges: np.ndarray, columns: np.ndarray) -> None:
    for top in range(0, len(keys), _ROWS):
        # The last rows overlap those before them.
        rows = keys[min(top, len(keys) - _ROWS) :][:_ROWS]
        transpose(rows, 0, count, columns)
        for at in range(count * _ROWS, columns.size):
            columns.flat[at] = LARGEST
        for block in range(len(columns) // _BLOCK):
            _sort_blocks(columns, (block,))
        for k in range(len(merges)):
            _sort_blocks(columns, (np.intp(merges[k, 0]), np.intp(merges[k, 1])))
        transpose(columns[:count], 0, _ROWS, rows)
