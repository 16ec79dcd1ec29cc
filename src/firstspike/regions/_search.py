"""Lines, planes and spaces share one pipeline: estimate, refuse, search, and settle the doubts.

A compiled engine searches the domain in float64, and reports batches of convex cells. Where it cannot trust a
tie it reports a `Doubt` instead, and the rational engine searches that piece alone. With `exact=True` the
whole domain is one doubt.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from firstspike._graph.description import Description
from firstspike._graph.slices import Slice
from firstspike._support.arrays import Floats
from firstspike._support.progress import progress, share_done
from firstspike.regions._engines.assembly import assemble
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report, Room, Team, new_team, run_team, with_enough_room
from firstspike.regions._engines.program import Program, has_signed_stage, stage_hashes
from firstspike.regions._engines.rational import Part, Pattern, states_of
from firstspike.regions._limits import Limits

Kept = TypeVar("Kept")

_ESTIMATE_ERROR, _ESTIMATE_SLACK = 1.5, 1000
"""A job is refused unseen only if its estimate passes the limit by this factor, and by this number."""
_BRIEF_SECONDS, _BRIEF_EXACT_SECONDS = 0.1, 2.0
"""A search that ends within this time pays for no estimate."""
_CLEAR_OF_THE_LIMIT = 10
"""Neither does one whose progress points to a count that is this many times below the limit."""
_LEAST_SHARE = 0.01


class TooManyRegionsError(ValueError):
    """A job is past one of its limits."""


@dataclass(eq=False)
class Search(ABC):
    """A search holds a network on one domain, and can run as often as its results need.

    Each run finds the same cells. A subclass supplies the engine and what is particular to its domain.
    """

    description: Description
    limits: Limits
    exact: bool
    cells: int | None = field(default=None, init=False)
    """This is the number of convex cells, once a run has ended."""
    _settled: dict[Hashable, Any] = field(default_factory=dict, init=False)

    noun: ClassVar[str]
    """Messages call the domain by this noun."""
    uses_threads: ClassVar[bool] = True

    @property
    @abstractmethod
    def view(self) -> Slice:
        """Return the network in the domain's local coordinates."""

    @abstractmethod
    def rational_parts(self, doubt: Doubt) -> Iterator[Part]:
        """Yield the parts of a doubt in rational arithmetic, in local coordinates."""

    @abstractmethod
    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        """Run the compiled engine on one thread. `wanted` names the facts that its batches must hold."""

    @abstractmethod
    def estimate(self, harmless: float) -> float:
        """Estimate the number of cells. The estimate may be rough once it is surely below `harmless`."""

    @abstractmethod
    def batch_of(self, doubt: Doubt, parts: list[Part]) -> Any:
        """Make a batch with all facts of a doubt's rational parts. Its length is its number of cells."""

    @abstractmethod
    def advice(self, expected: float) -> str:
        """Say what to do about a job that is too large, with about this many cells."""

    @abstractmethod
    def name_place(self, local: Floats) -> str:
        """Name a point of the domain in the coordinates that the user knows."""

    @property
    def starts_slowly(self) -> bool:
        """Return whether the first report may take so long that the estimate must come before it."""
        return False

    @cached_property
    def assembled(self) -> tuple[Program, Floats, Floats]:
        """These are the program of the compiled engines, and the forms and sizes of its inputs."""
        return assemble(self.view)

    @property
    def is_signed(self) -> bool:
        """In a signed network a region can have several cells, which are matched by their hashes."""
        return has_signed_stage(self.assembled[0])

    def collect(self, keep: Callable[[Any], Kept], *wanted: str) -> list[Kept]:
        """Return what `keep` makes of each batch, in an order that does not depend on the threads."""
        return with_enough_room(lambda room: _Run(self, keep, (*wanted, "order"), room).finish())

    def stream(self, fresh: Callable[[], Kept], add: Callable[[Kept, Any], object], *wanted: str) -> Kept:
        """Add all batches to a tally, from all threads at once. A search that restarts takes a fresh one."""

        def attempt(room: Room) -> Kept:
            tally = fresh()
            _Run(self, lambda batch: add(tally, batch) and None, wanted, room).finish()
            return tally

        return with_enough_room(attempt)

    def stage_hashes(self, pattern: Pattern) -> np.ndarray:
        """Return each term of the hash that the compiled engines give to a rational part's pattern."""
        states = states_of(self.description, pattern)
        return stage_hashes(self.assembled[0], {k - self.leading: state for k, state in states.items()})

    def hash_of(self, pattern: Pattern) -> np.uint64:
        return np.bitwise_xor.reduce(self.stage_hashes(pattern))

    @property
    def leading(self) -> int:
        """So many linear stages come before the first stage of the program."""
        return len(self.view.stages) - len(self.assembled[0].stages)


class _Run:
    """A run is one attempt at a search. It watches the limits and shows the progress."""

    def __init__(
        self, search: Search, keep: Callable[[Any], Any], wanted: tuple[str, ...], room: Room
    ) -> None:
        self.search, self.keep, self.wanted = search, keep, wanted
        self.team = new_team(torch.get_num_threads() if search.uses_threads and not search.exact else 1, room)
        self.found, self.settled, self.done = (
            [0] * self.team.threads,
            [0] * self.team.threads,
            [0.0] * self.team.threads,
        )
        self.is_first = search.cells is None
        self.expected: float | None = None
        self.started = time.perf_counter()

    def finish(self) -> list[Any]:
        if self.is_first and self.search.starts_slowly:
            self._estimate()
        with share_done(f"regions of the {self.search.noun}") as self.reach:
            kept = run_team(self.team, self._reports, self._take)
        if self.is_first:
            self.search.cells = sum(self.found)
        return [one for some in kept for one in some]

    def _reports(self, team: Team) -> Iterator[Report]:
        if not self.search.exact:
            return self.search.reports(team, self.wanted)
        size = self.search.view.forms.shape[1]
        return iter(
            [
                Report(
                    0.0, 0, [(0, Doubt("all", np.zeros((0, size)), np.zeros((0, 2)), np.zeros(size - 1), 0))]
                )
            ]
        )

    def _take(self, thread: int, report: Report) -> list[list[Any]]:
        self.found[thread] += report.found
        self.done[thread] = report.done
        self._watch(thread)
        kept = []
        for _, find in report.finds:
            batches = self._settle(thread, find) if isinstance(find, Doubt) else [find]
            kept.append(list(map(self.keep, batches)))
        return kept

    def _settle(self, thread: int, doubt: Doubt) -> list[Any]:
        """Return the batch that takes a doubt's place, unless it has no cell."""
        search, parts = self.search, list[Part]()
        if doubt.name not in search._settled:
            with progress("rational arithmetic", 0, " cells") as bar:
                for part in search.rational_parts(doubt):
                    if self.team.stop.is_set():
                        return []
                    parts.append(part)
                    self.settled[thread] += 1
                    self._watch_doubts(thread, doubt, len(parts))
                    bar.total = max(round(self.expected or 0), len(parts)) * search.exact
                    bar.update()
            search._settled[doubt.name] = search.batch_of(doubt, parts) if parts else ()
        batch = search._settled[doubt.name]
        self.found[thread] += len(batch)
        self._watch(thread)
        return [batch] if len(batch) else []

    def _watch(self, thread: int, pending: int = 0) -> None:
        """Refuse a first run that is, or will be, past its limit."""
        found, done, limit = sum(self.found) + pending, min(sum(self.done), 1), self.search.limits.cells
        if self.is_first and found > limit:
            raise self._too_many(
                f"more than {limit:,} regions, or convex parts of them, which is the limit",
                found / min(max(done, _LEAST_SHARE), 0.9),
            )
        if thread or done == 1:
            return
        is_brief = time.perf_counter() - self.started < (
            _BRIEF_EXACT_SECONDS if self.search.exact else _BRIEF_SECONDS
        )
        if (
            self.is_first
            and self.expected is None
            and not is_brief
            and _CLEAR_OF_THE_LIMIT * found >= limit * done
        ):
            self._estimate()
        self.reach(done)

    def _watch_doubts(self, thread: int, doubt: Doubt, pending: int) -> None:
        self._watch(thread, pending)
        settled, limit = sum(self.settled), self.search.limits.settled_cells
        if (
            settled > limit * min(1, _CLEAR_OF_THE_LIMIT * max(sum(self.done), _LEAST_SHARE))
            and not self.search.exact
        ):
            raise TooManyRegionsError(
                f"float64 cannot tell the regions apart near {self.search.name_place(doubt.point)}, where "
                f"the network is very steep or flat, and the {self.search.noun} has more such regions than "
                f"the {limit:,} that rational arithmetic settles in good time; leave that place out, or set "
                "max_regions and wait"
            )

    def _estimate(self) -> None:
        limit = self.search.limits.cells
        self.expected = self.search.estimate(limit / 100)
        if self.expected > _ESTIMATE_ERROR * limit + _ESTIMATE_SLACK:
            raise self._too_many(
                f"about {self.expected:.1e} regions, and the limit is {limit:,}", self.expected
            )

    def _too_many(self, finding: str, expected: float) -> TooManyRegionsError:
        # The advice may take a while, and the other threads need not go on.
        self.team.stop.set()
        return TooManyRegionsError(f"the {self.search.noun} has {finding}; {self.search.advice(expected)}")
