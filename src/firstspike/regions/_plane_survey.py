"""A plane of any size: all that can be known of it without keeping its polygons."""

import itertools
import operator
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.legend import Decision
from firstspike._support.arrays import Floats
from firstspike.regions._arguments import network_at
from firstspike.regions._cells import Cells, Jump, may_jump
from firstspike.regions._domain import Domain
from firstspike.regions._engines.program import has_signed_stage
from firstspike.regions._engines.tiling.job import Job
from firstspike.regions._engines.tiling.search import Results
from firstspike.regions._frames import Frame, frame
from firstspike.regions._mesh import Mesh, rows_of
from firstspike.regions._outputs import Classified, MapPrints, classify, count_distinct, map_prints
from firstspike.regions._picture import MAX_PIXELS, Picture
from firstspike.regions._plane import POLYGON_LIMIT, distinct, search_job, tile
from firstspike.regions._plane_rational import rational_plane
from firstspike.regions._plane_regions import PlaneSurvey
from firstspike.regions._precision import second_opinion
from firstspike.regions._questions import SharedScan
from firstspike.regions._questions.class_shares import ShareReducer
from firstspike.regions._questions.other_decision import NearestReducer
from firstspike.regions._questions.reducer import AnyReducer, Fresh, Reducer, fed
from firstspike.regions._seams import SIDE, Borders, Seams, sides_of

KEPT_POLYGONS = 50_000
PIXELS = 1024
_KEPT_OUTPUTS = 1 << 21
_WINDOW = 2.0**-10


class _TooLargeToKeepError(Exception):
    pass


def plane_survey(
    network: Any,
    origin: Any,
    u: Any,
    v: Any,
    box: Any,
    *,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
    pixels: int = PIXELS,
) -> PlaneSurvey:
    """The count, classes, decision boundary and picture of a plane, up to the size of `plane_count`.

    It takes the arguments of `plane`. A plane of up to about 50,000 polygons keeps them, and comes back as
    `PlaneRegions`. A larger one is summed up while the search runs, and drawn on `pixels` by `pixels`.

    With several threads, the last digits of a large plane's areas and the choice among equally good witnesses
    vary from run to run. Beside the boundary it keeps 20 bytes a pixel, 4 more for each of up to 12 layers
    with states, and 40 bytes for each of the first ten million polygons.
    """
    description = network_at(network, "origin", origin, decision, coordinates=coordinates)
    if not hasattr(pixels, "__index__") or not 2 <= operator.index(pixels) <= MAX_PIXELS:
        raise ValueError(f"pixels must be a whole number from 2 to {MAX_PIXELS:,}, not {pixels}")
    return survey(description, frame(description.inputs, origin, u, v, box), int(pixels))


def kept_polygons(description: Description) -> int:
    return max(1, min(KEPT_POLYGONS, _KEPT_OUTPUTS // description.outputs))


def survey(description: Description, window: Frame, pixels: int = PIXELS) -> PlaneSurvey:
    with suppress(_TooLargeToKeepError):
        return tile(description, window, False, kept_polygons(description), _TooLargeToKeepError)
    return stream(description, window, pixels)


def stream(description: Description, window: Frame, pixels: int = PIXELS) -> PlaneSurvey:
    job, domain = search_job(window.restrict(description), window, None), Domain.of_frame(description, window)
    tally, precision = job.stream(
        partial(_Tally, domain, window, pixels, has_signed_stage(job.program)), _Tally.add
    )
    in_rationals = partial(rational_plane, description, window, False)
    if settled := second_opinion(description, precision, in_rationals):
        return settled
    tally.draw(tally.seams.match())
    count = len(distinct(*tally.hashes)) if tally.hashes else precision.pieces
    tally.hashes.clear()
    return StreamedPlane(
        count, precision.pieces, window, description, tally.picture, job, tally, in_rationals
    )


def _cells_of(results: Results) -> tuple[Mesh, Cells]:
    mesh = Mesh([results.corners], np.append(0, results.tiles["corners"].cumsum(dtype=np.int64)))
    return mesh, Cells(mesh.points, mesh.starts, results.outputs, results.sizes)


def _add_cells(reducer: Reducer, results: Results) -> None:
    reducer.add(_cells_of(results)[1])


class _Tally:
    def __init__(self, domain: Domain, window: Frame, pixels: int, is_signed: bool) -> None:
        self.domain, self.description, self.is_signed = domain, domain.description, is_signed
        self.shared_scan, self.shares, self.seams = SharedScan.of(domain), ShareReducer(domain), Seams()
        self.picture = Picture(self.description, window, pixels)
        self.hashes, self.polygons = list[np.ndarray](), 0
        # Only what is written takes memory.
        self.prints: MapPrints | None = MapPrints.room_for(POLYGON_LIMIT)
        self._may_jump, self._numbers, self._lock = (
            may_jump(self.description),
            itertools.count(),
            threading.Lock(),
        )

    def add(self, results: Results) -> None:
        mesh, cells = _cells_of(results)
        self.shared_scan.add(cells)
        found = classify(self.description, mesh, cells, next(self._numbers))
        fed(self.shares, found.pieces(cells))
        edges = self._edges(mesh, cells, found, results.tiles["pattern"])
        prints = self.prints and map_prints(cells.forms, cells.sizes)
        if self.is_signed:
            self.hashes.append(distinct(results.tiles["pattern"]))
        self.picture.fill(cells.vertices, cells.starts, found.classes)
        self.picture.fill(found.parts.points, found.parts.starts, found.part_classes)
        if not self.is_signed:
            self.picture.stroke(cells.vertices, cells.starts, mesh.corners["layer"])
        with self._lock:
            first, self.polygons = self.polygons, self.polygons + len(found.classes)
            self.prints = self.prints if self.polygons <= POLYGON_LIMIT else None
            for kept, new in zip(self.prints or (), prints or (), strict=False):
                kept[first : self.polygons] = new
            for some in edges:
                self.draw(self.seams.add(some))

    def draw(self, borders: Borders | None) -> None:
        """With negative weights, only its other side tells whether an edge parts two regions."""
        if borders is not None and self.is_signed:
            self.picture.stroke_segments(*borders)

    def _edges(self, mesh: Mesh, cells: Cells, found: Classified, patterns: np.ndarray) -> list[np.ndarray]:
        """Those on which the class may change."""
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


@dataclass(frozen=True, eq=False)
class StreamedPlane(PlaneSurvey):
    """A plane whose polygons are not kept. What its first search did not answer takes another search."""

    count: int
    polygon_count: int
    frame: Frame
    description: Description
    picture: Picture
    _job: Job = field(repr=False)
    _tally: _Tally = field(repr=False)
    _in_rationals: Callable[[int], PlaneSurvey] = field(repr=False)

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
        settled = second_opinion(
            self.description, maps._replace(pieces=self.polygon_count), self._in_rationals
        )
        self._tally.prints = None
        return settled.distinct_maps if settled else maps.pieces

    @cached_property
    def _shared_scan(self) -> SharedScan:
        return self._tally.shared_scan

    @cached_property
    def _shares(self) -> ShareReducer:
        return self._tally.shares

    @cached_property
    def _jump(self) -> Jump | None:
        return self._tally.seams.jumps.found

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return self._job.stream(fresh, _add_cells)[0]

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        def add(reducer: AnyReducer, results: Results) -> None:
            mesh, cells = _cells_of(results)
            fed(reducer, classify(self.description, mesh, cells).pieces(cells))

        return self._job.stream(fresh, add)[0]

    def _scan_near(self, fresh: Fresh[NearestReducer], start: Floats) -> NearestReducer:
        """The boundary is known, so two small windows will do: at its nearest point, and at the start."""
        places, metric = [start], self._domain.metric
        if len(segments := self._tally.seams.boundary):
            tails, steps = (segments[:, 0] - start) @ metric, (segments[:, 1] - segments[:, 0]) @ metric
            shares = (-(tails * steps).sum(1) / (steps**2).sum(1).clip(min=1e-300)).clip(0, 1)[:, None]
            k = np.linalg.norm(tails + shares * steps, axis=1).argmin()
            places.append(segments[k, 0] + shares[k] * (segments[k, 1] - segments[k, 0]))
        # Cells that come twice do not change which is nearest.
        reducer = fresh()
        for place in places:
            box = (place[:, None] + [-_WINDOW, _WINDOW]).clip(*self._job.box.T[..., None])
            replace(self._job, box=box).stream(lambda: reducer, _add_cells)
        return reducer

    def __repr__(self) -> str:
        return f"PlaneSurvey(count={self.count:,}, box={self.frame.box.tolist()})"
