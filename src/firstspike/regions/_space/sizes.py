"""A histogram of the volumes in a space, which takes the same memory however many there are."""

import threading
from collections import Counter

import numpy as np

from firstspike._support.arrays import Floats

BINS_A_DECADE = 4
_SMALLEST = 1e-40
"""Slivers below this share of the unit volume go into one bin, since rounding may have made them zero."""


class SizeHistogram:
    """The histogram bins volumes by their logarithm. They come in local units, each of this `volume`."""

    def __init__(self, volume: float) -> None:
        self.counts, self.bounded, self.unbounded = Counter[int](), 0, 0
        self._volume, self._lock = volume, threading.Lock()

    def add(self, volumes: Floats) -> None:
        decades = np.log10(volumes[volumes < np.inf].clip(min=_SMALLEST)) + np.log10(self._volume)
        bins, counts = np.unique(np.floor(BINS_A_DECADE * decades).astype(int), return_counts=True)
        with self._lock:
            self.counts.update(dict(zip(bins.tolist(), counts.tolist(), strict=True)))
            self.bounded += len(decades)
            self.unbounded += len(volumes) - len(decades)
