"""The convex cells of one region are matched by the hash of their pattern."""

import threading

import numpy as np

from firstspike._support.arrays import Indices

_WAITING_SHARE = 4
"""New hashes are merged once they are more than the known ones over this."""
_MANY = 1 << 20


def number_in_order(hashes: np.ndarray) -> Indices:
    """Give equal values one number, counting up as they first occur."""
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


class DistinctHashes:
    """The different hashes among those that threads add, in little more than their own memory."""

    def __init__(self) -> None:
        self._merged = [np.zeros(0, np.uint64)]
        """Sorted hashes, in one array or, once they are many, in one for each value of their first bits."""
        self._new, self._waiting, self._count = list[np.ndarray](), 0, 0
        self._lock = threading.Lock()

    def add(self, hashes: np.ndarray) -> None:
        with self._lock:
            self._new.append(hashes.copy())
            self._waiting += len(hashes)
            if _WAITING_SHARE * self._waiting > self._count:
                self._merge()

    def __len__(self) -> int:
        self._merge()
        return self._count

    def sorted(self) -> np.ndarray:
        self._merge()
        return np.concatenate(self._merged)

    def _merge(self) -> None:
        if not self._new:
            return
        new, self._new, self._waiting = _distinct(*self._new), [], 0
        if len(self._merged) == 1 and self._count > _MANY:
            self._merged = _by_first_bits(self._merged[0])
        for k, some in enumerate([new] if len(self._merged) == 1 else _by_first_bits(new)):
            self._merged[k] = _distinct(self._merged[k], some)
        self._count = sum(map(len, self._merged))


def _distinct(*hashes: np.ndarray) -> np.ndarray:
    # Newer versions of `np.unique` fill a hash table, which takes many times the time and memory.
    ordered = np.concatenate(hashes)
    ordered.sort()
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def _by_first_bits(ordered: np.ndarray) -> list[np.ndarray]:
    return np.split(ordered, ordered.searchsorted(np.arange(1, 64, dtype=np.uint64) << np.uint64(58)))
