"""The search of a segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gmpy2 import mpq

from firstspike._graph.slices import Slice, restrict
from firstspike._support.arrays import Floats
from firstspike.regions._arguments import step_between
from firstspike.regions._domain import Domain, output_offset, rounded_forms
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report, Team
from firstspike.regions._engines.estimate import estimate_line
from firstspike.regions._engines.rational import Part
from firstspike.regions._engines.rational.segments import Piece, Segment, pieces_of
from firstspike.regions._engines.walk.pieces import Walker
from firstspike.regions._engines.walk.steps import EVENT
from firstspike.regions._limits import raising_advice
from firstspike.regions._search import Search


@dataclass(frozen=True, eq=False)
class SettledSteps:
    """Pieces from rational arithmetic, with the fields of the walk's `Steps` beside them."""

    pieces: list[Piece]
    events: np.ndarray
    outputs: Floats

    def __len__(self) -> int:
        return len(self.pieces)


@dataclass(eq=False)
class LineSearch(Search):
    """The inputs `start + s·(end − start)` for `s` from 0 to 1. Its batches are `Steps` or `SettledSteps`."""

    start: Floats
    end: Floats

    noun = "line"
    uses_threads = False

    @cached_property
    def view(self) -> Slice:
        return restrict(self.description, self.start, step_between(self.start, self.end)[None])

    @cached_property
    def domain(self) -> Domain:
        step, offset = step_between(self.start, self.end)[None], output_offset(self.view, self.start)
        return Domain(
            self.description, self.start, step, np.array([[0.0, 1.0]]), np.zeros(1), np.ones(1), offset
        )

    @cached_property
    def segment(self) -> Segment:
        return Segment(self.description, self.start, self.end, self.exact)

    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        return Walker(*self.assembled).reports(wanted)

    def estimate(self, harmless: float) -> float:
        return estimate_line(*self.assembled, harmless)

    def rational_parts(self, doubt: Doubt) -> Iterator[Part]:
        return self.segment.parts_between(*map(mpq, _ends(doubt)))

    def batch_of(self, doubt: Doubt, parts: list[Part]) -> SettledSteps:
        # Unless the doubt lies at the start, its first piece has begun before it.
        pieces = pieces_of(parts)[int(_ends(doubt)[0] > 0) :]
        events = np.zeros(len(pieces), EVENT)
        events["s"] = np.array([piece.start for piece in pieces], np.float64).clip(max=np.nextafter(1, 0))
        events["pattern"] = [self.hash_of(piece.pattern) for piece in pieces]
        forms, sizes = rounded_forms([piece.outputs for piece in pieces], self.domain)
        return SettledSteps(pieces, events, np.dstack([forms, sizes]))

    def advice(self, expected: float) -> str:
        share = self.limits.cells / expected / 2
        raising = raising_advice(self.description, "line", expected, exact=self.exact)
        return (
            f"take a segment about {share:.1g} times as long, {raising}or count a lower bound with "
            "regions.sampled (--sampled)"
        )

    def name_place(self, local: Floats) -> str:
        return f"s = {local[0]:.12g}"


def _ends(doubt: Doubt) -> tuple[float, float]:
    return (-doubt.walls[0, 0], doubt.walls[1, 0]) if len(doubt.walls) else (0.0, 1.0)
