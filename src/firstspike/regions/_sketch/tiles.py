"""A small tile is searched in full, and gives its share of the plane's count.

A region that crosses the tile's side also lies in another tile. So each of the tile's regions counts as one,
less a half for each side that it touches, plus a quarter for each corner that it holds. Over any cut of the
box into tiles, those shares of a convex region add up to one. That is Euler's formula, and needs no other
tile to be known. The box's own rim gives back a half for each boundary that crosses it, and one in all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from firstspike._support.arrays import Floats, Indices
from firstspike.regions._plane.mesh import BOX_EDGE, Mesh
from firstspike.regions._plane.search import PlaneSearch, SmallSearch
from firstspike.regions._search import TooManyRegionsError

_EXCESS = 16
"""A tile may hold this many times the cells that it is meant to, before a part of it is taken instead."""
_THINNESS = 1 / 32
_MOST_RETRIES = 8
_PILOT_SHARE = 1 / 6
_MOST_PARTS = 1 << 24


class TileCount(NamedTuple):
    """What the search of one tile has found."""

    cells: int
    regions: int
    on_sides: Indices
    """The number of regions that touch each side, as `[axis, low or high]`."""

    @property
    def share(self) -> float:
        return self.regions - self.on_sides.sum() / 2 + 1


class Pilot(NamedTuple):
    """A first look at a stratum, which sets the size of its tiles and is no part of the estimate."""

    parts: int
    """The stratum is cut into `parts` by `parts` tiles."""
    cells: float
    """Roughly the number of convex cells that a search of the whole plane would find in the stratum."""


@dataclass(eq=False)
class Stratum:
    """A stratum is a box in local coordinates, whose tiles are to hold about `target` cells each."""

    whole: PlaneSearch
    box: Floats
    target: int
    random: np.random.Generator
    searched: int = 0
    """The number of cells in the tiles so far."""
    _retries: int = 0

    def pilot(self, guess: float) -> Pilot:
        wanted, parts = _PILOT_SHARE * self.target, _parts(guess / (_PILOT_SHARE * self.target))
        cells, share = self._draw(self.box, (parts, parts), self._cells_and_share)
        while parts > 1 and cells < wanted / 2 * parts**2:
            parts = min(max(_parts(cells / wanted), parts // 8), parts - 1)
            cells, share = self._draw(self.box, (parts, parts), self._cells_and_share)
        return Pilot(_parts(cells / self.target), share)

    def estimates(self, parts: int) -> Floats:
        """Make two independent, unbiased estimates of the stratum's share of the count."""
        found = np.array([self._draw(self.box, (parts, parts), self._share) for _ in range(2)])
        for axis, end in np.argwhere(self.box == self.whole.local_box):
            found += [self._crossings(axis, end, parts) / 2 for _ in range(2)]
        return found

    def _crossings(self, axis: int, end: int, parts: int) -> float:
        """Estimate how many boundaries cross one side, from a thin tile along a random stretch of it."""
        side, sides = self.box.copy(), np.ptp(self.box, axis=1)
        side[axis] = side[axis, end]

        def measure(stretch: Floats) -> int:
            depth, strip = (
                _THINNESS * sides[axis] * np.ptp(stretch[1 - axis]) / sides[1 - axis],
                stretch.copy(),
            )
            strip[axis, 1 - end] += -depth if end else depth
            return self._count(strip).on_sides[axis, end] - 1

        return self._draw(side, (parts, 1) if axis else (1, parts), measure)

    def _draw(self, box: Floats, parts: tuple[int, int], measure: Callable[[Floats], Any]) -> Any:
        """Measure one random tile of a grid on the box, and multiply by the number of tiles."""
        tiles, self._retries = 1, 0
        while True:
            shares = (self.random.integers(parts)[:, None] + [0, 1]) / np.array(parts)[:, None]
            box, tiles = box[:, :1] + shares * np.ptp(box, axis=1)[:, None], tiles * parts[0] * parts[1]
            try:
                return float(tiles) * measure(box)
            except TooManyRegionsError:
                if self._retries == _MOST_RETRIES:
                    raise
            self._retries += 1
            # The tile is too full, or has a costly doubt. A random part stands for it, without bias.
            parts = (4 if np.ptp(box[0]) else 1, 4 if np.ptp(box[1]) else 1)

    def _share(self, tile: Floats) -> float:
        return self._count(tile).share

    def _cells_and_share(self, tile: Floats) -> Floats:
        found = self._count(tile)
        return np.array([found.cells, found.share * found.cells / found.regions])

    def _count(self, tile: Floats) -> TileCount:
        search = SmallSearch.within(self.whole, tile, _EXCESS * self.target)
        search.waits_for_doubts = self._retries == _MOST_RETRIES
        found = count_tile(search)
        self.searched += found.cells
        return found


def _parts(tiles: float) -> int:
    return min(max(round(tiles**0.5), 1), _MOST_PARTS)


def count_tile(search: PlaneSearch) -> TileCount:
    batches, box = search.collect(lambda batch: batch, "corners"), search.local_box
    sides, patterns = (
        np.concatenate([one.tiles[name] for one in batches]) for name in ("corners", "pattern")
    )
    mesh = Mesh([one.corners for one in batches], np.append(0, sides.cumsum(dtype=np.int64)))
    regions = np.unique(patterns, return_inverse=True)[1] if search.is_signed else np.arange(len(sides))
    tails, points = np.flatnonzero(mesh.corners["layer"] == BOX_EDGE), mesh.points
    middles = (points[tails] + points[mesh.following[tails]]) / 2
    nearest = (abs(middles[..., None] - box) / np.ptp(box, axis=1)[:, None]).reshape(-1, 4).argmin(1)
    touches = np.unique(4 * regions[mesh.owners[tails]] + nearest)
    return TileCount(len(sides), int(regions.max()) + 1, np.bincount(touches % 4, minlength=4).reshape(2, 2))
