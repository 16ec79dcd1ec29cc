"""The search of a rectangle on a plane."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from firstspike._graph.slices import Slice
from firstspike._support.arrays import Floats
from firstspike.regions._domain import Domain, output_offset
from firstspike.regions._engines.assembly import assemble
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report, Team
from firstspike.regions._engines.estimate import estimate_plane, is_slow_to_tile
from firstspike.regions._engines.rational import Part, Partition
from firstspike.regions._engines.rational.forms import rationals
from firstspike.regions._engines.rational.rectangles import tiles_of
from firstspike.regions._engines.rational.settling import parts_of_doubt
from firstspike.regions._engines.tiling.tiles import Tiling
from firstspike.regions._limits import limits_for, raising_advice
from firstspike.regions._plane.frames import Frame
from firstspike.regions._plane.settled import SettledTiles
from firstspike.regions._search import Search, TooManyRegionsError

_QUICKLY_SETTLED = 1 << 15
"""A network that may have this many rational cells is small enough to settle a doubt in seconds."""
_MOST_SHRINKINGS = 8
"""Where many boundaries meet in a box's centre, no shrinking gets rid of them."""


@dataclass(eq=False)
class PlaneSearch(Search):
    """The inputs of a frame. Its batches are `Tiles` or `SettledTiles`, in the frame's local coordinates."""

    frame: Frame
    share: tuple[int, int] = (0, 1)
    """The search does the `k`-th of `n` shares of the work."""
    window: Floats | None = None
    """A smaller box in local coordinates, to which the search keeps."""
    advises: bool = True
    """Whether a refusal works out a smaller box, which takes several estimates."""

    noun = "plane"

    @cached_property
    def view(self) -> Slice:
        return self.frame.restrict(self.description)

    @cached_property
    def domain(self) -> Domain:
        frame, offset = self.frame, output_offset(self.view, self.frame.inputs(self.frame.anchor))
        directions = np.array([frame.u, frame.v])
        return Domain(self.description, frame.origin, directions, frame.box, frame.anchor, frame.unit, offset)

    @property
    def local_box(self) -> Floats:
        return self.frame.local_box if self.window is None else self.window

    @cached_property
    def partition(self) -> Partition:
        frame = self.frame
        (a, b), units, u, v = map(rationals, (frame.anchor, frame.unit, frame.u, frame.v))
        origin = [
            x if x == math.inf else x + a * du + b * dv
            for x, du, dv in zip(rationals(frame.origin), u, v, strict=True)
        ]
        directions = [
            [unit * step for step in direction] for unit, direction in zip(units, (u, v), strict=True)
        ]
        box = [
            [(end - low) / unit for end in rationals(side)]
            for side, low, unit in zip(frame.box, (a, b), units, strict=True)
        ]
        return Partition(
            self.description, origin, directions, box if self.exact else self.local_box.tolist(), self.exact
        )

    @property
    def starts_slowly(self) -> bool:
        return is_slow_to_tile(self.assembled[0])

    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        return Tiling(*self.assembled, self.local_box, *self.share).reports(team, wanted)

    def estimate(self, harmless: float) -> float:
        return estimate_plane(*self.assembled, self.local_box, harmless)

    def rational_parts(self, doubt: Doubt) -> Iterator[Part]:
        return parts_of_doubt(self.partition, doubt, self.leading)

    def batch_of(self, doubt: Doubt, parts: list[Part]) -> SettledTiles:
        return SettledTiles(self, doubt, tiles_of(self.description, parts, self.exact))

    def advice(self, expected: float) -> str:
        if not self.advises:
            return ""
        other_mode = ""
        if self.exact and expected <= limits_for(self.description, "plane").cells:
            other_mode = "leave out exact, "
        elif self.limits.cells < expected <= limits_for(self.description, "plane count").cells:
            other_mode = (
                "count them without polygons (plane_count; plane_survey also draws them, and so does the "
                "command without --explorer and --export), "
            )
        box = self._smaller_box(self.frame, expected)
        raising = raising_advice(
            self.description, "plane" if self.exact else "plane count", expected, exact=self.exact
        )
        sketch = "estimate the count and draw a sketch (plane_sketch, or --sketch)"
        return f"{other_mode}{raising}{sketch}, or take a smaller box such as {box}"

    def name_place(self, local: Floats) -> str:
        return "(a, b) = ({:.12g}, {:.12g})".format(*self.frame.from_local(local))

    def _smaller_box(self, whole: Frame, expected: float) -> list[list[float]]:
        """Find a box estimated to hold well under the limit: around the first sample, or in the middle."""
        window, centre, most = whole, whole.box.mean(1), self.limits.cells
        around_sample = bool(whole.samples is not None and (np.diff(np.sign(whole.box), axis=1) > 0).all())
        half, before = np.ptp(whole.box, axis=1) / 2, expected
        for _ in range(_MOST_SHRINKINGS):
            if expected <= max(most / 3, 1.5):
                break
            shrink = math.sqrt(most / expected / 6)
            half, digits = half * shrink, 2 - math.floor(math.log10(half.min() * shrink))
            if around_sample:
                # The first sample is the origin.
                centre = np.zeros(2).clip(whole.box[:, 0] + half, whole.box[:, 1] - half)
            window = replace(window, box=np.column_stack([centre - half, centre + half]).round(digits))
            expected, last = (
                estimate_plane(*assemble(window.restrict(self.description)), window.local_box),
                expected,
            )
            if around_sample and expected > max(0.75 * last, most / 3):
                # Too many boundaries meet in the sample itself, as those of a latency code's zeros do.
                return self._smaller_box(replace(whole, samples=None), before)
        return window.box.tolist()


class SmallSearch(PlaneSearch):
    """A search that is one of many on a plane. It takes one thread and no estimate, and gives no advice."""

    uses_threads = False
    waits_for_doubts = False
    """Whether it settles a doubt even in a large network, where that takes minutes. Otherwise it refuses."""

    @staticmethod
    def within(whole: PlaneSearch, window: Floats | None, cells: int) -> "SmallSearch":
        """Search a local window for up to so many cells, without reading the network again."""
        limits = whole.limits._replace(cells=cells)
        search = SmallSearch(whole.description, limits, False, whole.frame, window=window, advises=False)
        search.view, search.assembled = whole.view, whole.assembled
        return search

    @property
    def starts_slowly(self) -> bool:
        return False

    def estimate(self, harmless: float) -> float:
        return 0

    def rational_parts(self, doubt: Doubt) -> Iterator[Part]:
        if self.limits.settled_cells < _QUICKLY_SETTLED and not self.waits_for_doubts:
            raise TooManyRegionsError(
                f"float64 cannot tell the regions apart near {self.name_place(doubt.point)}"
            )
        return super().rational_parts(doubt)
