"""The convex cells of one region are matched by the hash of their pattern."""

import threading

import numpy as np

from firstspike._support.arrays import Indices


def number_in_order(hashes: np.ndarray) -> Indices:
    """Give equal values one number, counting up as they first occur."""
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


class DistinctHashes:
    """This set keeps the distinct hashes that threads add, in at most about twice their own memory."""

    def __init__(self) -> None:
        self._merged, self._new, self._waiting = np.zeros(0, np.uint64), list[np.ndarray](), 0
        self._lock = threading.Lock()

    def add(self, hashes: np.ndarray) -> None:
        with self._lock:
            self._new.append(hashes.copy())
            self._waiting += len(hashes)
            if 4 * self._waiting > len(self._merged):
                self.sorted()

    def sorted(self) -> np.ndarray:
        # Newer versions of `np.unique` fill a hash table, which takes many times the time and memory.
        merged, self._new, self._waiting = np.concatenate([self._merged, *self._new]), [], 0
        merged.sort()
        self._merged = merged[np.append(True, merged[1:] != merged[:-1])[: len(merged)]]
        return self._merged
