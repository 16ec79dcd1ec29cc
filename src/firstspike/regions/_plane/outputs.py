"""The outputs on a tiled plane give its distinct affine maps and its decisions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats, Indices, Mask, rows_of
from firstspike._support.progress import progress
from firstspike.regions._cells import Cells, ClassPieces, may_jump
from firstspike.regions._engines.program import node_keys
from firstspike.regions._engines.tiling.winners import NO_ROOM, PART, cut_contested, find_winners
from firstspike.regions._plane.frames import Frame
from firstspike.regions._plane.mesh import Mesh, Ragged, runs

_POLYGONS_AT_ONCE = 1 << 14
_PROJECTIONS = 3
"""A second and a third random projection tell apart the maps that the first one confuses."""


class OutputForms(NamedTuple):
    """The outputs on each polygon, as the `forms` and `sizes` of `Cells` hold them."""

    forms: Floats
    sizes: Floats


@dataclass(frozen=True, eq=False)
class Decisions:
    """The decisions say which class wins where. Polygons are cut along the decision boundary."""

    class_areas: Floats
    boundary: Floats
    """The decision boundary, as segments `[segments, 2 ends, 2]`."""
    polygons: Ragged
    classes: Indices
    """For each polygon here, its class, or −1 where every output is silent."""
    parents: Indices
    """For each polygon here, the polygon of the partition that it is part of."""
    _pieces: ClassPieces = field(repr=False)
    """The same polygons in local coordinates, which keep the digits that `(a, b)` loses far from zero."""

    def __repr__(self) -> str:
        return f"Decisions(class_areas={np.array2string(self.class_areas, precision=4, threshold=12)})"


class MapPrints(NamedTuple):
    """A map's print tells it from other maps, and takes the same room however many outputs there are."""

    values: Floats
    """The random projections of each map, as `[polygons, projections]`."""
    slacks: Floats
    silent: np.ndarray

    @staticmethod
    def room_for(polygons: int) -> "MapPrints":
        return MapPrints(
            np.empty((polygons, _PROJECTIONS)), np.empty(polygons), np.empty(polygons, np.uint64)
        )


@lru_cache(4)
def projections(outputs: int) -> Floats:
    """Draw fixed random weights, as `[outputs, 3, projections]`."""
    return np.random.default_rng(0).uniform(-1, 1, (outputs, 3, _PROJECTIONS))


def without_silence(forms: Floats) -> tuple[Floats, np.ndarray]:
    """Put zero for each silent output, and give each polygon a hash of which outputs are silent."""
    if not (silent := np.isinf(forms[..., 0])).any():
        return forms, np.zeros(len(forms), np.uint64)
    return np.where(silent[..., None], 0, forms), silent @ node_keys(forms.shape[1])


def map_prints(forms: Floats, sizes: Floats) -> MapPrints:
    (forms, silent), directions = without_silence(forms), projections(forms.shape[1])
    values = forms.reshape(len(forms), -1) @ directions.reshape(-1, _PROJECTIONS)
    return MapPrints(values, ROUNDING * (sizes @ abs(directions).max((1, 2))), silent)


def count_distinct(prints: MapPrints) -> int:
    """Count the different maps among the polygons, up to rounding."""
    rows, groups, alone = np.arange(len(prints.silent)), prints.silent, 0
    for values in prints.values.T:
        if not len(rows):
            break
        order = values[rows].argsort()
        if groups.any():
            order = order[groups[order].argsort(kind="stable")]
        rows, groups = rows[order], groups[order]
        del order
        slack = np.convolve(prints.slacks[rows], [1, 1])[1:-1]
        gaps = np.diff(values[rows])
        gaps[groups[1:] != groups[:-1]] = np.inf
        apart = np.concatenate([[True], gaps > slack, [True]])
        shared = ~(apart[:-1] & apart[1:])
        rows, groups, alone = rows[shared], apart[:-1][shared].cumsum(), alone + int((~shared).sum())
    return alone + int(groups.max(initial=0))


class Classified(NamedTuple):
    classes: Indices
    contested: Mask
    """The polygons where several classes win or tie. Only a jump puts the boundary on another polygon."""
    areas: Floats
    parts: Mesh
    """The contested polygons, cut until one class wins on each part."""
    part_classes: Indices
    parents: Indices

    def pieces(self, cells: Cells) -> Iterator[ClassPieces]:
        """Yield the polygons of `cells` that one class holds, and then the parts of the others."""
        yield ClassPieces(cells.vertices, cells.starts, self.classes, np.where(self.contested, 0, self.areas))
        if len(self.parents):
            yield ClassPieces(self.parts.points, self.parts.starts, self.part_classes, self.parts.areas())


def classify(description: Description, mesh: Mesh, cells: Cells, batch: int = 0) -> Classified:
    """Cut polygons by class. Each batch of a plane needs its own number, from which new cuts get names."""
    count, scores = len(cells.forms), cells.scores(description.decider)
    classes, contested, areas = np.empty(count, np.int64), np.empty(count, bool), np.empty(count)
    polygons = mesh.corners, mesh.starts, scores.forms, scores.sizes
    find_winners(*polygons, classes, contested, areas)
    chosen, room, found = np.flatnonzero(contested), 1, NO_ROOM
    while found == NO_ROOM:
        parts, room = np.empty(room * (16 + 3 * len(chosen)), PART), 4 * room
        pool = np.empty(8 * len(parts), mesh.corners.dtype)
        found = cut_contested(*polygons, chosen, len(description.layers), (batch + 1) << 32, pool, parts)
    parts = parts[:found]
    cut = Mesh(
        [rows_of(pool, runs(parts["first"], parts["corners"]))], np.append(0, parts["corners"].cumsum())
    )
    return Classified(classes, contested, areas, cut, parts["winner"].copy(), parts["parent"].copy())


def batches(mesh: Mesh, outputs: OutputForms, cuts: Iterable[int] = ()) -> Iterator[tuple[int, Mesh, Cells]]:
    """Yield runs of polygons, each with the number of its first. A run begins at each of `cuts`."""
    count = len(outputs.forms)
    with progress("outputs", count, "polygons") as bar:
        for first, end in pairwise(sorted({*cuts, *range(0, count, _POLYGONS_AT_ONCE), count})):
            part = mesh.part(chunk := slice(first, end))
            yield first, part, Cells(part.points, part.starts, outputs.forms[chunk], outputs.sizes[chunk])
            bar.update(end - first)


def decide(
    description: Description, frame: Frame, tiles: Mesh, outputs: OutputForms, known: dict[int, Classified]
) -> Decisions:
    """Cut a whole plane by class. `known` holds the runs that are cut already, by their first polygon."""
    clear, cut, done = [], [], 0
    cuts = [first + shift for first, found in known.items() for shift in (0, len(found.classes))]
    for first, part, cells in batches(tiles, outputs, cuts):
        if first < done:
            continue
        found = known[first] if first in known else classify(description, part, cells, first)
        done = first + len(found.classes)
        kept = np.flatnonzero(~found.contested)
        whole = part.chosen(kept)
        clear.append((whole.corners, np.diff(whole.starts), found.classes[kept], first + kept))
        cut.append(
            (found.parts.corners, np.diff(found.parts.starts), found.part_classes, first + found.parents)
        )
    corners, *facts = zip(*clear, *cut, strict=True)
    sides, classes, parents = map(np.concatenate, facts)
    mesh = Mesh(list(corners), np.append(0, sides.cumsum()))
    first = 0 if may_jump(description) else sum(len(one[1]) for one in clear)
    pairs, segments, _ = mesh.part(slice(first, None)).contacts
    centres = np.add.reduceat(mesh.points, mesh.starts[:-1]) / sides[:, None]
    pieces = ClassPieces.around(centres, classes, mesh.areas())
    class_areas = np.bincount(classes + 1, pieces.volumes, 1 + description.decider.class_count)[1:]
    boundary = frame.from_local(segments[np.not_equal(*classes[first + pairs].T)])
    polygons = Ragged(frame.from_local(mesh.points), mesh.starts)
    return Decisions(class_areas * frame.unit.prod(), boundary, polygons, classes, parents, pieces)
