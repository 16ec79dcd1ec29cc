"""Convex polygons that tile a rectangle, in flat arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from firstspike._support.arrays import Floats, Indices, joined, rows_of

BOX_EDGE = -1


class Ragged(Sequence[np.ndarray]):
    """A sequence of arrays that lie end to end in `flat`; number `k` starts at `starts[k]`."""

    def __init__(self, flat: np.ndarray, starts: Indices) -> None:
        self.flat, self.starts = flat, starts

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[k] for k in chosen]
        return self.flat[self.starts[chosen] : self.starts[chosen + 1]]

    def __repr__(self) -> str:
        return f"<{len(self):,} arrays>"


class Contacts(NamedTuple):
    """Stretches of edge that two polygons share."""

    polygons: Indices
    """The two polygons of each stretch, as `[stretches, 2]`."""
    segments: Floats
    """The ends of each stretch, as `[stretches, 2 ends, 2]`."""
    layers: np.ndarray


class Edges(NamedTuple):
    ends: Floats
    """The ends of each edge, as `[edges, 2 ends, 2]`."""
    spreads: np.ndarray
    """How far rounding may have moved each end, as `[edges, 2 ends]`."""
    cuts: np.ndarray


def runs(firsts: Indices, lengths: Indices) -> Indices:
    """Count up from each of `firsts` for its length, and join those runs end to end."""
    return np.arange(lengths.sum()) + np.repeat(firsts - (lengths.cumsum() - lengths), lengths)


def _following(starts: Indices) -> Indices:
    following = np.arange(1, starts[-1] + 1)
    following[starts[1:] - 1] = starts[:-1]
    return following


def polygon_areas(points: Floats, starts: Indices) -> Floats:
    points = points - points[starts[:-1]].repeat(np.diff(starts), 0)
    after = points[_following(starts)]
    return np.add.reduceat(points[:, 0] * after[:, 1] - points[:, 1] * after[:, 0], starts[:-1]) / 2


def overlaps(edges: Edges) -> tuple[Indices, Floats]:
    """Find the pairs of edges from one cut that run opposite ways and overlap, and the shared segments."""
    if not len(edges.cuts):
        return np.zeros((0, 2), np.int64), np.zeros((0, 2, 2))
    points, spreads = edges.ends.reshape(-1, 2), edges.spreads.reshape(-1)
    by_cut = edges.cuts.argsort()
    tails, heads, cuts = 2 * by_cut, 2 * by_cut + 1, edges.cuts[by_cut]
    is_first = np.concatenate([[True], cuts[1:] != cuts[:-1]])
    line, steps = is_first.cumsum() - 1, points.take(heads, 0) - points.take(tails, 0)
    axis = np.add.reduceat(abs(steps), np.flatnonzero(is_first)).argmax(1)[line]

    def along(ends: Indices) -> Floats:
        return points.take(2 * ends + axis)

    forward = along(tails) < along(heads)
    lows = np.where(forward, tails, heads)
    # Two quick sorts take a fraction of the time of `lexsort`.
    rank, places = np.arange(len(tails)), np.empty(len(tails), np.int64)
    places[along(lows).argsort()] = rank
    order = (line * len(tails) + places).argsort()
    lows, forward = lows[order], forward[order]
    highs = lows ^ 1

    # Edges on one side do not overlap, so each can meet only the latest to start on the other side.
    latest = [np.maximum.accumulate(np.where(forward == side, rank, -1)) for side in (False, True)]
    other = np.where(forward, *latest)
    ends = np.where(along(highs) < along(highs[other]), highs, highs[other])
    # The search would not have made an edge of no length, so half of one is enough however short.
    lengths = along(highs) - along(lows)
    slack = np.minimum((spreads[lows] + spreads[ends]) / 4, np.minimum(lengths, lengths[other]) / 2)
    met = (other >= 0) & (line[other] == line) & (along(ends) - along(lows) > slack)
    return np.column_stack([lows[met], lows[other[met]]]) // 2, points.take(
        np.column_stack([lows[met], ends[met]]), 0
    )


@dataclass(frozen=True, eq=False)
class Mesh:
    runs: list[np.ndarray]
    """The `corners`, in the pieces in which they were found."""
    starts: Indices
    known_contacts: Contacts | None = None
    mend_layers: Callable[[Indices, np.ndarray], np.ndarray] | None = None
    """With negative weights, this finds the layer that parts two polygons, if the cutting one may not."""

    @property
    def corners(self) -> np.ndarray:
        """The counter-clockwise vertices (`x`, `y`, `spread`), each with its next edge (`cut`, `layer`)."""
        if len(pieces := self.runs.copy()) > 1:
            self.runs[:] = [joined(pieces)]
        return self.runs[0]

    @property
    def points(self) -> Floats:
        return self.points_in(np.zeros(2), np.ones(2))

    def points_in(self, anchor: Floats, unit: Floats) -> Floats:
        points, done = np.empty((self.starts[-1], 2)), 0
        for run in self.runs.copy():
            for axis, name in enumerate("xy"):
                np.multiply(run[name], unit[axis], out=points[done : done + len(run), axis])
            done += len(run)
        if anchor.any():
            points += anchor
        return points

    @property
    def owners(self) -> Indices:
        """The polygon of each corner."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def following(self) -> Indices:
        """The next corner around its polygon, for each corner."""
        return _following(self.starts)

    def part(self, polygons: slice) -> "Mesh":
        first, stop, _ = polygons.indices(len(self.starts) - 1)
        starts = self.starts[first : stop + 1]
        return Mesh([self.corners[starts[0] : starts[-1]]], starts - starts[0])

    def chosen(self, polygons: Indices) -> "Mesh":
        sides = np.diff(self.starts)[polygons]
        return Mesh([rows_of(self.corners, runs(self.starts[polygons], sides))], np.append(0, sides.cumsum()))

    def areas(self) -> Floats:
        return polygon_areas(self.points, self.starts)

    @cached_property
    def contacts(self) -> Contacts:
        if self.known_contacts is not None:
            return self.known_contacts
        corners = self.corners
        tails = np.flatnonzero(corners["layer"] != BOX_EDGE)
        ends = np.column_stack([tails, self.following[tails]])
        met, segments = overlaps(
            Edges(self.points.take(ends, 0), corners["spread"][ends], corners["cut"][tails])
        )
        here, there = tails[met].T
        pairs, layers = self.owners[tails[met]], corners["layer"][here].astype(np.int32)
        if self.mend_layers is not None:
            # A later layer's boundary may run along a cut that only made a region's parts convex.
            alike = corners["state"][here] == corners["state"][there]
            layers[alike] = self.mend_layers(pairs[alike], layers[alike])
        return Contacts(pairs, segments, layers)
