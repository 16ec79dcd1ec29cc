"""The questions that lines, planes and boxes answer for all their regions at once.

Each question is one file here, with its result class, its `Reducer` and its compiled passes. To add a
question, write that file, and give `Questions` a property that returns
`self._scan(partial(NewReducer, self._domain)).result()`. Every kind of result then answers it.
"""

from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_array
from firstspike.regions._cells import Cells, Jump, may_jump
from firstspike.regions._domain import Domain
from firstspike.regions._questions.class_shares import ClassShares, ShareReducer
from firstspike.regions._questions.jumps import Discontinuity, RimReducer
from firstspike.regions._questions.lipschitz import Lipschitz, SlopeReducer
from firstspike.regions._questions.other_decision import NearestReducer, OtherDecision
from firstspike.regions._questions.output_ranges import OutputRanges, RangeReducer
from firstspike.regions._questions.reducer import AnyReducer, Fresh


class SharedScan(NamedTuple):
    """The reducers that cost little beside a search, and so share one."""

    ranges: RangeReducer
    slopes: SlopeReducer
    rim: RimReducer

    @staticmethod
    def of(domain: Domain) -> "SharedScan":
        rim = RimReducer(domain)
        return SharedScan(RangeReducer(domain, rim), SlopeReducer(domain), rim)

    def add(self, cells: Cells) -> None:
        for reducer in self:
            reducer.add(cells)

    def result(self) -> "SharedScan":
        return self


class Questions:
    """The questions that lines, planes and spaces answer for all their regions at once."""

    # A subclass supplies `_domain`, `_scan` and `_scan_by_class`. The other hooks are optional.
    _finds_jumps: ClassVar[bool] = False

    @cached_property
    def output_ranges(self) -> OutputRanges:
        """The least and the greatest value of each output, with points that reach them."""
        return self._shared_scan.ranges.result(self._discontinuity)

    @cached_property
    def lipschitz(self) -> Lipschitz:
        """The Lipschitz constant within the domain, with two points that show it."""
        return self._shared_scan.slopes.result(self._discontinuity)

    @cached_property
    def class_shares(self) -> ClassShares:
        """Each class's share of the domain's length, area or volume, with a point of each class."""
        return self._shares.result()

    def nearest_other_decision(self, point: Any) -> OtherDecision:
        """Find the nearest point of the domain with another class than `point` has.

        Args:
            point: A point in the domain's own coordinates: `s` on a line, `(a, b)` on a plane, and in a
                space those of its box.
        """
        domain, given = self._domain, as_array("point", point).reshape(-1)
        if len(given) != len(domain.box):
            raise ValueError(f"point has {len(given)} coordinates, but the domain has {len(domain.box)}")
        if not np.array_equal(given, given.clip(*domain.box.T)):
            raise ValueError(f"point {given.tolist()} lies outside the domain, {domain.box.tolist()}")
        start = domain.to_local(given)
        return self._scan_near(partial(NearestReducer, domain, start, domain.class_at(given)), start).result()

    @cached_property
    def _domain(self) -> Domain:
        raise NotImplementedError

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        """Add all `Cells` of the domain to a fresh reducer, and return it."""
        raise NotImplementedError

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        """Cut the cells along the decision boundary, and add those `ClassPieces` to a fresh reducer."""
        raise NotImplementedError

    def _scan_near(self, fresh: Fresh[NearestReducer], start: Floats) -> NearestReducer:
        """Scan at least the cells that may hold the change of class nearest to the local point `start`."""
        return self._scan(fresh)

    @cached_property
    def _jump(self) -> Jump | None:
        """A jump between two cells. If the class `_finds_jumps`, None means that there is none."""
        return None

    @cached_property
    def _shared_scan(self) -> SharedScan:
        return self._scan(partial(SharedScan.of, self._domain))

    @cached_property
    def _shares(self) -> ShareReducer:
        return self._scan_by_class(partial(ShareReducer, self._domain))

    @cached_property
    def _discontinuity(self) -> Discontinuity | None:
        if not may_jump(self._domain.description):
            return None
        on_rim = self._shared_scan.rim.result()
        if not self._finds_jumps:
            cause = "the outputs may jump, since a weight is negative or a latency code has silent inputs"
            return Discontinuity(cause, on_rim)
        if self._jump is not None:
            return Discontinuity("the outputs jump here", self._jump)
        return on_rim and Discontinuity("the outputs jump on the rim of the domain", on_rim)
