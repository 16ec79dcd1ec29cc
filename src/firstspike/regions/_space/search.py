"""The search of a box, a slice or the whole input space."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firstspike._graph.primitives import RampNeurons
from firstspike._graph.slices import Slice
from firstspike._support.arrays import Floats
from firstspike._support.progress import progress
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report, Team
from firstspike.regions._engines.polytopes.dissection import Dissection
from firstspike.regions._engines.rational import Part, Partition
from firstspike.regions._engines.rational.settling import parts_of_doubt
from firstspike.regions._limits import limits_for, raising_advice
from firstspike.regions._search import Search
from firstspike.regions._space.domain import SpaceDomain
from firstspike.regions._space.rational import RationalParts

_HOPELESS = 1000
"""A probe of the estimate ends once it stands for this many times the limit."""
_LARGE_FAN_IN = 8
"""A neuron with more inputs can have too many causal sets for rational arithmetic to list."""


@dataclass(eq=False)
class SpaceSearch(Search):
    """The inputs of a `SpaceDomain`. Its batches are `Polytopes` or `RationalParts`.

    If `"classes"` are wanted, the compiled engine also cuts its cells where the class changes.
    """

    space: SpaceDomain
    keeps: bool = True
    """Whether the result keeps its regions."""

    noun = "space"

    @property
    def view(self) -> Slice:
        return self.space.restricted[0]

    @cached_property
    def partition(self) -> Partition:
        return self.space.partition(self.exact)

    @cached_property
    def dissection(self) -> Dissection:
        return Dissection.of_box(*self.assembled, self.space.local_box)

    @property
    def starts_slowly(self) -> bool:
        stages = self.description.stages
        return self.exact and any(
            isinstance(one.primitive, RampNeurons) and len(one.sources) > _LARGE_FAN_IN for one in stages
        )

    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        dissection, decider = self.dissection, self.description.decider
        if "classes" in wanted:
            dissection = dissection.deciding(decider.class_count, -1 if decider.smallest_wins else 1)
        return dissection.reports(team, wanted)

    def estimate(self, harmless: float) -> float:
        with progress("estimate", 0, " steps") as bar:
            return self.dissection.estimate(_HOPELESS * self.limits.cells, bar.update)

    def rational_parts(self, doubt: Doubt) -> Iterator[Part]:
        return parts_of_doubt(self.partition, doubt, self.leading)

    def batch_of(self, doubt: Doubt, parts: list[Part]) -> RationalParts:
        return RationalParts(self.space, self.exact, parts, [doubt])

    def advice(self, expected: float) -> str:
        can_count = self.keeps and expected <= limits_for(self.description, "space count").cells
        other_mode = "count them without keeping them (space_count, or --count-only), " * can_count
        other_mode = "leave out exact, " if self.exact and can_count else other_mode
        raising = raising_advice(
            self.description, "space" if self.exact else "space count", expected, exact=self.exact
        )
        return f"{other_mode}choose a smaller box, {raising}or count a plane or a line"

    def name_place(self, local: Floats) -> str:
        return str([float(f"{one:.12g}") for one in self.space.from_local(np.append(1, local))])
