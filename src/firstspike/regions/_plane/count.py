"""The number of regions on a plane, found whole or in shares."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from firstspike.regions._hashes import DistinctHashes
from firstspike.regions._plane.search import PlaneSearch


@dataclass(frozen=True, eq=False)
class PlaneCount:
    """How many regions a plane has, or one share of the search has found."""

    count: int
    hashes: np.ndarray | None = None
    """With negative weights, a hash of each pattern, since several shares may find parts of one region."""

    @staticmethod
    def combine(parts: "Iterable[PlaneCount]") -> "PlaneCount":
        """The count of a whole plane from those of all its shares."""
        count, patterns = 0, DistinctHashes()
        for part in parts:
            if part.hashes is None:
                count += part.count
            else:
                patterns.add(part.hashes)
        hashes = patterns.sorted()
        return PlaneCount(len(hashes), hashes) if len(hashes) else PlaneCount(count)

    def __repr__(self) -> str:
        return f"PlaneCount(count={self.count:,})"


def count_of(search: PlaneSearch) -> PlaneCount:
    if not search.is_signed:
        search.stream(lambda: None, lambda *_: None)
        return PlaneCount(search.cells or 0)
    hashes = search.stream(DistinctHashes, lambda found, batch: found.add(batch.tiles["pattern"])).sorted()
    return PlaneCount(len(hashes), hashes)
