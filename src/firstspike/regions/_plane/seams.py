"""Where two polygons meet, the class may change or the outputs may jump. This module finds both."""

from typing import NamedTuple

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats, Indices, joined, rows_of
from firstspike.regions._cells import Cells, Jump
from firstspike.regions._engines.program import CLEAR
from firstspike.regions._plane.mesh import BOX_EDGE, Edges, Mesh, overlaps
from firstspike.regions._plane.outputs import projections, without_silence

SIDE = np.dtype(
    [
        ("winner", np.int64),
        ("pattern", np.uint64),
        # A random sum of the outputs that fire, its size, and a hash of those that do not.
        ("form", np.float64, (3,)),
        ("size", np.float64),
        ("silent", np.uint64),
        ("centre", np.float64, (2,)),
        ("area", np.float64),
    ]
)
"""An edge remembers these facts of its polygon."""
_EDGE = np.dtype(
    [
        ("ends", np.float64, (2, 2)),
        ("spreads", np.float32, (2,)),
        ("cut", np.uint64),
        ("layer", np.int64),
        # Its length, along the axes, that has met no other edge yet.
        ("unmet", np.float64),
        ("side", SIDE),
    ]
)
_EDGES_AT_ONCE = 1 << 16


def sides_of(cells: Cells, areas: Floats) -> np.ndarray:
    """Make the `SIDE` of each cell, and leave its winner and pattern to the caller."""
    sides, weights = np.zeros(len(areas), SIDE), projections(cells.forms.shape[1])[:, 0, 0]
    forms, sides["silent"] = without_silence(cells.forms)
    sides["form"], sides["size"] = weights @ forms, cells.sizes @ abs(weights)
    sides["centre"], sides["area"] = cells.centres(), areas
    return sides


class Jumps:
    """This keeps the jump that is easiest to confirm: a high one between large polygons."""

    def __init__(self) -> None:
        self.found: Jump | None = None
        self._rank = -1.0

    def add(self, segments: Floats, spreads: Floats, here: np.ndarray, there: np.ndarray) -> None:
        """Look for jumps across segments, whose two `SIDE`s are `here` and `there`."""
        change, size = here["form"] - there["form"], here["size"] + there["size"] + 1e-300
        slack = CLEAR * ROUNDING * size + 4 * abs(change[:, 1:]).sum(1) * spreads
        # An affine difference that is zero at two points is so on the whole segment.
        for share in (0.25, 0.75):
            places = segments[:, 0] + share * (segments[:, 1] - segments[:, 0])
            gaps = abs(change[:, 0] + change[:, 1] * places[:, 0] + change[:, 2] * places[:, 1])
            gaps[here["silent"] != there["silent"]] = np.inf
            ranks = np.minimum(here["area"], there["area"]) * (np.minimum(gaps, size) / size)
            ranks[gaps <= slack] = -1
            if len(ranks) and ranks[k := ranks.argmax()] > self._rank:
                centres = np.array([here["centre"][k], there["centre"][k]])
                self.found, self._rank = Jump(places[k].copy(), centres), ranks[k]


class Borders(NamedTuple):
    """Stretches of edge between different patterns."""

    segments: Floats
    layers: Indices


class Seams:
    """The seams match edges of polygons that come in any order. An edge is kept until all of it has been met.

    The search goes depth first, so few wait at any time.
    """

    def __init__(self) -> None:
        self.jumps, self._boundary = Jumps(), [np.zeros((0, 2, 2))]
        self._waiting, self._new = np.zeros(0, _EDGE), list[np.ndarray]()

    @staticmethod
    def edges_of(mesh: Mesh, sides: np.ndarray) -> np.ndarray:
        corners, points = mesh.corners, mesh.points
        tails = np.flatnonzero(corners["layer"] != BOX_EDGE)
        edges, ends = np.empty(len(tails), _EDGE), np.column_stack([tails, mesh.following[tails]])
        edges["ends"], edges["spreads"] = points.take(ends, 0), corners["spread"][ends]
        edges["cut"], edges["layer"] = corners["cut"][tails], corners["layer"][tails]
        edges["unmet"], edges["side"] = _lengths(edges["ends"]), rows_of(sides, mesh.owners[tails])
        return edges

    def add(self, edges: np.ndarray) -> Borders | None:
        self._new.append(edges)
        # Each edge is sorted only a few times, however many wait.
        is_due = sum(map(len, self._new)) > max(_EDGES_AT_ONCE, len(self._waiting))
        return self.match() if is_due else None

    def match(self) -> Borders:
        edges, earlier = joined([self._waiting, *self._new]), len(self._waiting)
        pairs, segments = overlaps(Edges(edges["ends"], edges["spreads"], edges["cut"]))
        is_new = pairs.max(1, initial=0) >= earlier
        pairs, segments = pairs[is_new], segments[is_new]
        here, there = (rows_of(edges, one) for one in pairs.T)
        spreads = np.maximum(here["spreads"], there["spreads"]).max(1, initial=0)
        self.jumps.add(segments, spreads, here["side"], there["side"])
        self._boundary.append(segments[here["side"]["winner"] != there["side"]["winner"]])
        met = np.bincount(pairs.ravel(), _lengths(segments).repeat(2), len(edges))
        edges["unmet"] -= met
        is_done = (met > 0) & (edges["unmet"] <= edges["spreads"].sum(1) / 2 + 4 * ROUNDING * met)
        self._waiting, self._new = rows_of(edges, np.flatnonzero(~is_done)), []
        real = here["side"]["pattern"] != there["side"]["pattern"]
        return Borders(segments[real], here["layer"][real])

    @property
    def boundary(self) -> Floats:
        """The segments between classes, in an order that does not depend on the threads."""
        segments = np.concatenate(self._boundary)
        return segments[np.lexsort(segments.reshape(-1, 4).T)]


def _lengths(segments: Floats) -> Floats:
    return abs(segments[:, 1, 0] - segments[:, 0, 0]) + abs(segments[:, 1, 1] - segments[:, 0, 1])
