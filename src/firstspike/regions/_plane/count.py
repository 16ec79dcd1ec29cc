"""The number of regions on a plane, found whole or in shares."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike.regions._hashes import DistinctHashes
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._result import RegionCount, counted


@dataclass(frozen=True, eq=False)
class PlaneCount(RegionCount):
    """The number of regions on a plane, or in one share of its search. Its file holds any `hashes` too."""

    count: int
    hashes: np.ndarray | None = None
    """With negative weights, a hash of each pattern, since several shares may find parts of one region."""

    @staticmethod
    def combine(parts: "Iterable[PlaneCount]") -> "PlaneCount":
        """Join the counts of all shares into that of the whole plane."""
        count, patterns = 0, DistinctHashes()
        for part in parts:
            if part.hashes is None:
                count += part.count
            else:
                patterns.add(part.hashes)
        hashes = patterns.sorted()
        return PlaneCount(len(hashes), hashes) if len(hashes) else PlaneCount(count)

    def _entries(self, suffix: str) -> dict[str, Any]:
        return {"hashes": self.hashes}

    def _facts(self) -> tuple[str, dict[str, object]]:
        return f"{counted(self.count, 'region')} on a plane", {"Kept": "only the count"}

    def __repr__(self) -> str:
        return f"PlaneCount(count={self.count:,})"


def count_of(search: PlaneSearch) -> PlaneCount:
    if not search.is_signed:
        search.stream(lambda: None, lambda *_: None)
        return PlaneCount(search.cells or 0)
    hashes = search.stream(DistinctHashes, lambda found, batch: found.add(batch.tiles["pattern"])).sorted()
    return PlaneCount(len(hashes), hashes)
