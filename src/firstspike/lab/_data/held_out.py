"""Knowing a training table again, with its rows in any order, and which of them were held out.

The rows are put in an order that depends only on their content. A network keeps one digest of the whole table
in that order, and one bit for each row that says whether it was held out. It keeps nothing of a single row.
"""

import base64
import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstspike._graph.legend import HeldOutRows
from firstspike._runtime.threads import pieces
from firstspike._support.arrays import Indices, Mask

_VALUES_PER_BLOCK = 2**16
_ODD = np.uint64(0x9E3779B97F4A7C15)


def remember(x: NDArray[Any], labels: Indices, is_held_out: Mask) -> HeldOutRows:
    order, digest = _order_and_digest(x, labels)
    return HeldOutRows(len(x), digest, base64.b64encode(np.packbits(is_held_out[order]).tobytes()).decode())


def recognise(x: NDArray[Any], labels: Indices, known: HeldOutRows) -> Mask | None:
    """Whether each row of the training table was held out, if these rows begin with that table."""
    if len(x) < known.rows:
        return None
    order, digest = _order_and_digest(x[: known.rows], labels[: known.rows])
    if digest != known.digest:
        return None
    is_held_out = np.empty(known.rows, bool)
    is_held_out[order] = np.unpackbits(
        np.frombuffer(base64.b64decode(known.bits), np.uint8), count=known.rows
    )
    return is_held_out


def mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A hash of each word. Network files depend on it, so it must never change."""
    for _ in range(2):
        words = (words ^ (words >> np.uint64(32))) * _ODD
    return words


def _order_and_digest(x: NDArray[Any], labels: Indices) -> tuple[Indices, str]:
    hashes, sums = mixed(labels.astype(np.uint64)), np.empty(len(x))
    places = np.arange(1, x.shape[1] + 1, dtype=np.uint64)
    for rows in pieces(range(len(x)), 1 + _VALUES_PER_BLOCK // x.shape[1]):
        with np.errstate(over="ignore", invalid="ignore"):
            # In float32, since a program that sorts a table may change the last digit of its numbers.
            words = (x[rows].astype(np.float32) + np.float32(0)).view(np.uint32)
            # The sums only order the rows that float32 cannot tell apart, as with time stamps.
            sums[rows] = (np.nan_to_num(x[rows], posinf=0) * np.sqrt(places)).sum(1)
        hashes[rows] += mixed(words + (places << np.uint64(32))).sum(1)
    order = np.lexsort((sums, hashes))
    return order, hashlib.sha256(hashes[order].astype("<u8").tobytes()).hexdigest()[:16]
