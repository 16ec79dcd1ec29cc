"""A plane of any size is summed up while the search runs, without keeping its polygons."""

import itertools
import threading
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.patterns import States
from firstspike._support.arrays import Floats, rows_of
from firstspike.regions import _limits
from firstspike.regions._cells import Cells, Jump, may_jump
from firstspike.regions._domain import Domain
from firstspike.regions._engines.tiling.search import Tiles
from firstspike.regions._hashes import DistinctHashes
from firstspike.regions._plane.frames import Frame
from firstspike.regions._plane.mesh import Mesh
from firstspike.regions._plane.outputs import Classified, MapPrints, classify, count_distinct, map_prints
from firstspike.regions._plane.picture import Picture
from firstspike.regions._plane.result import PlaneSurvey
from firstspike.regions._plane.seams import SIDE, Borders, Seams, sides_of
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._plane.settled import SettledTiles
from firstspike.regions._questions import SharedScan
from firstspike.regions._questions.class_shares import ShareReducer
from firstspike.regions._questions.other_decision import NearestReducer
from firstspike.regions._questions.reducer import AnyReducer, Fresh, Reducer, fed
from firstspike.regions._result import not_kept

_WINDOW = 2.0**-10
_ALL_FACTS = "corners", "outputs"


def _cells_of(results: Tiles) -> tuple[Mesh, Cells]:
    mesh = Mesh([results.corners], np.append(0, results.tiles["corners"].cumsum(dtype=np.int64)))
    return mesh, Cells(mesh.points, mesh.starts, results.outputs, results.sizes)


def _classified(
    description: Description, found: Tiles | SettledTiles, mesh: Mesh, cells: Cells, number: int = 0
) -> Classified:
    return (
        found.classified() if isinstance(found, SettledTiles) else classify(description, mesh, cells, number)
    )


def _add_cells(reducer: Reducer, results: Tiles) -> None:
    reducer.add(_cells_of(results)[1])


class _Tally:
    def __init__(self, domain: Domain, window: Frame, pixels: int, is_signed: bool) -> None:
        self.domain, self.description, self.is_signed = domain, domain.description, is_signed
        self.shared_scan, self.shares, self.seams = SharedScan.of(domain), ShareReducer(domain), Seams()
        self.picture = Picture(self.description, window, pixels)
        self.hashes, self.polygons = DistinctHashes(), 0
        # Only what is written takes memory.
        self.prints: MapPrints | None = MapPrints.room_for(_limits.CEILINGS["plane"].cells)
        self._may_jump, self._numbers, self._lock = (
            may_jump(self.description),
            itertools.count(),
            threading.Lock(),
        )

    def add(self, results: Tiles) -> None:
        mesh, cells = _cells_of(results)
        self.shared_scan.add(cells)
        found = _classified(self.description, results, mesh, cells, next(self._numbers))
        fed(self.shares, found.pieces(cells))
        edges = self._edges(mesh, cells, found, results.tiles["pattern"])
        prints = self.prints and map_prints(cells.forms, cells.sizes)
        if self.is_signed:
            self.hashes.add(results.tiles["pattern"])
        self.picture.fill(cells.vertices, cells.starts, found.classes)
        self.picture.fill(found.parts.points, found.parts.starts, found.part_classes)
        if not self.is_signed:
            self.picture.stroke(cells.vertices, cells.starts, mesh.corners["layer"])
        with self._lock:
            first, self.polygons = self.polygons, self.polygons + len(found.classes)
            self.prints = self.prints if self.polygons <= _limits.CEILINGS["plane"].cells else None
            for kept, new in zip(self.prints or (), prints or (), strict=False):
                kept[first : self.polygons] = new
            for some in edges:
                self.draw(self.seams.add(some))

    def draw(self, borders: Borders | None) -> None:
        """Draw matched edges. With negative weights, only the match tells whether an edge parts regions."""
        if borders is not None and self.is_signed:
            self.picture.stroke_segments(*borders)

    def _edges(self, mesh: Mesh, cells: Cells, found: Classified, patterns: np.ndarray) -> list[np.ndarray]:
        """List the edges on which the class may change."""
        if not self._may_jump:
            sides = np.zeros(len(found.parents), SIDE)
            sides["winner"] = found.part_classes
            return [Seams.edges_of(found.parts, sides)] if len(sides) else []
        sides, clear = sides_of(cells, found.areas), np.flatnonzero(~found.contested)
        sides["winner"], sides["pattern"] = found.classes, patterns
        of_parts = rows_of(sides, found.parents)
        of_parts["winner"] = found.part_classes
        return [
            Seams.edges_of(mesh.chosen(clear), rows_of(sides, clear)),
            Seams.edges_of(found.parts, of_parts),
        ]


class StreamedPlane(PlaneSurvey):
    """A plane whose polygons are not kept. What its first search did not answer takes another search.

    A saved file holds `origin`, `u`, `v`, `box`, `class_areas` and `decision_boundary`.
    """

    def __init__(self, search: PlaneSearch, pixels: int) -> None:
        super().__init__(search)
        fresh = partial(_Tally, search.domain, search.frame, pixels, search.is_signed)
        self._tally = tally = search.stream(fresh, _Tally.add, *_ALL_FACTS)
        tally.draw(tally.seams.match())
        self.picture, self.polygon_count = tally.picture, tally.polygons
        self.count = len(tally.hashes) if search.is_signed else tally.polygons
        del tally.hashes

    @cached_property
    def class_areas(self) -> Floats:
        return self._tally.shares.volumes[1:] * self.frame.unit.prod()

    @cached_property
    def decision_boundary(self) -> Floats:
        return self.frame.from_local(self._tally.seams.boundary)

    @cached_property
    def distinct_maps(self) -> int | None:
        if not self._tally.prints:
            return None
        maps = count_distinct(MapPrints(*(one[: self.polygon_count] for one in self._tally.prints)))
        self._tally.prints = None
        return maps

    @cached_property
    def _shared_scan(self) -> SharedScan:
        return self._tally.shared_scan

    @cached_property
    def _shares(self) -> ShareReducer:
        return self._tally.shares

    @cached_property
    def _jump(self) -> Jump | None:
        return self._tally.seams.jumps.found

    def _states(self, k: int) -> States:
        raise not_kept("plane_survey", "plane")

    def _entries(self, suffix: str) -> dict[str, Any]:
        return super()._entries(suffix) | {
            "class_areas": self.class_areas,
            "decision_boundary": self.decision_boundary,
        }

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return self._search.stream(fresh, _add_cells, *_ALL_FACTS)

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        def add(reducer: AnyReducer, results: Tiles) -> None:
            mesh, cells = _cells_of(results)
            fed(reducer, _classified(self.description, results, mesh, cells).pieces(cells))

        return self._search.stream(fresh, add, *_ALL_FACTS)

    def _scan_near(self, fresh: Fresh[NearestReducer], start: Floats) -> NearestReducer:
        """Scan two small windows: one at the known boundary's nearest point, and one at the start."""
        places, metric = [start], self._domain.metric
        if len(segments := self._tally.seams.boundary):
            tails, steps = (segments[:, 0] - start) @ metric, (segments[:, 1] - segments[:, 0]) @ metric
            shares = (-(tails * steps).sum(1) / (steps**2).sum(1).clip(min=1e-300)).clip(0, 1)[:, None]
            k = np.linalg.norm(tails + shares * steps, axis=1).argmin()
            places.append(segments[k, 0] + shares[k] * (segments[k, 1] - segments[k, 0]))
        # Cells that come twice do not change which is nearest.
        reducer = fresh()
        for place in places:
            box = (place[:, None] + [-_WINDOW, _WINDOW]).clip(*self._search.local_box.T[..., None])
            replace(self._search, window=box).stream(lambda: reducer, _add_cells, *_ALL_FACTS)
        return reducer

    def __repr__(self) -> str:
        return f"PlaneSurvey(count={self.count:,}, box={self.frame.box.tolist()})"
