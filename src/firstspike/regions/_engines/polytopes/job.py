"""Running the search for polytopes on all threads, with an estimate, progress, a limit and a clean stop."""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch

from firstspike._graph.ties import draws
from firstspike._modules.silence import silent_input_error
from firstspike._runtime.threads import run_together
from firstspike._support.arrays import Floats, Indices
from firstspike._support.progress import progress
from firstspike.regions._engines.polytopes.record import PART, Results
from firstspike.regions._engines.polytopes.search import advance
from firstspike.regions._engines.polytopes.state import (
    CONSTANT_SIZE,
    OUT_OF_BITS,
    SLOPE_SIZE,
    Room,
    Searcher,
    begin,
    start_again,
)
from firstspike.regions._engines.program import BLIND, EXTREME, LANES, STAGE, Program, node_keys
from firstspike.regions._precision import Precision

Result = TypeVar("Result")
Wanted = Literal["points", "states", "vertices", "facets", "outputs", "volumes"]

_TASKS_A_THREAD = 256
# In the search's own units of work, of which about a thousand million take a second.
_WORK_AT_ONCE = 1 << 25
_WORK_OF_ESTIMATE = 1 << 30
_PROBES, _GROUPS = 240, 3
_ESTIMATE_ERROR = 1.5
_HOPELESS = 1000
"""A probe ends once it stands for this many times the limit."""
_PRIOR_SHARE = 0.05
"""The estimate counts for as much as having done this share of the search."""
_PARTS_AT_ONCE = 1 << 14
_NUMBERS_AT_ONCE = 1 << 21
_MOST_ROOM = Room(64, 256)


@dataclass(frozen=True, eq=False)
class Job:
    program: Program
    forms: Floats
    sizes: Floats
    domain: Floats
    """Forms that are positive inside it."""
    limit: float
    """The most parts that may be found."""
    too_many: Callable[[float | None], Exception]
    """The error past the limit, given an estimate of the total unless the count itself has passed it."""
    coarseness: float = 0.0
    """What is known of it beforehand."""
    expected: int | None = None
    """The number of parts, once that is known."""
    last_states: int | None = None
    """How many of the bytes of `Searcher.states` to report, if not all."""

    @classmethod
    def of(
        cls, program: Program, forms: Floats, sizes: Floats, box: Floats, *rest: Any, **named: Any
    ) -> "Job":
        """`box` is `[axes, 2]`, with infinities where a side has no end."""
        axes, ends = np.nonzero(np.isfinite(box))
        domain, signs = np.zeros((len(axes), LANES)), 1 - 2 * ends
        domain[:, 0], domain[np.arange(len(axes)), 1 + axes] = -signs * box[axes, ends], signs
        domain[:, CONSTANT_SIZE], domain[:, SLOPE_SIZE] = abs(domain[:, 0]), 1
        # Two more nodes: one that stays zero, and one for `deciding`.
        nodes = len(program.draws) + 2
        program = program._replace(
            draws=draws(2 * nodes).reshape(nodes, -1), keys=node_keys(len(program.keys) + 2)
        )
        return cls(program, forms, sizes, domain, *rest, **named)

    def deciding(self, classes: int, sign: int) -> "Job":
        """With a last unit that takes the winner of the outputs. A lone one may stand against zero."""
        program, nodes = self.program, len(self.program.draws)
        rivals: Indices = np.append(np.full(classes - len(program.outputs), nodes - 2), program.outputs)
        stages = np.append(program.stages, np.zeros(1, STAGE))
        stages["trailing"], last = 0, stages[-1]
        last["kind"], last["units"], last["taps"], last["sign"] = EXTREME, 1, classes, sign
        last["first_node"], last["first_source"], last["scale"] = nodes - 1, len(program.sources), np.inf
        program = program._replace(
            stages=stages,
            sources=np.append(program.sources, rivals),
            keys=node_keys(len(program.keys) + classes),
        )
        return replace(self, program=program, last_states=classes)

    def run(
        self, label: str, keep: Callable[[Results], Any], *wanted: Wanted, ordered: bool = True
    ) -> tuple[list[Any], Precision]:
        """What `keep` makes of each batch of parts. If `ordered`, threads change nothing in their order.

        If the precision is useless, the search may have ended early.
        """
        return with_enough_room(lambda room: _Search(self, label, wanted, room).run(keep, ordered))

    def stream(
        self, label: str, fresh: Callable[[], Result], add: Callable[[Result, Results], None], *wanted: Wanted
    ) -> tuple[Result, Precision]:
        """Add all parts to a tally, from all threads at once. A search that restarts takes a fresh one."""

        def attempt(room: Room) -> tuple[Result, Precision]:
            tally = fresh()
            return tally, _Search(self, label, wanted, room).run(partial(add, tally), False)[1]

        return with_enough_room(attempt)

    def begin(self, room: Room, outputs: bool = False) -> Searcher:
        return begin(self.program, self.forms, self.sizes, self.domain, room, outputs)


def with_enough_room(attempt: Callable[[Room], Result]) -> Result:
    room = Room()
    while room.pools <= _MOST_ROOM.pools and room.words <= _MOST_ROOM.words:
        try:
            return attempt(room)
        except OverflowError as error:
            lacks_bits = OUT_OF_BITS in error.args
            room = room._replace(words=2 * room.words) if lacks_bits else room._replace(pools=4 * room.pools)
    raise ValueError(
        "a cell has too many vertices or facets, or one unit has too many states in it; choose a smaller "
        "box, or fewer inputs or directions"
    )


class _Search:
    """One attempt at a job, on all threads."""

    def __init__(self, job: Job, label: str, wanted: Collection[Wanted], room: Room) -> None:
        self.job, self.label, self.wanted, self.room = job, label, wanted, room
        self.threads = range(torch.get_num_threads())
        self.counter, self.stop = np.zeros(1, np.int64), threading.Event()
        self.precision, self.done = [Precision() for _ in self.threads], [0.0 for _ in self.threads]
        self.expected: float | None = job.expected
        self.bar: Any = None

    def run(self, keep: Callable[[Results], Any], ordered: bool) -> tuple[list[Any], Precision]:
        with ExitStack() as self.bars:
            shares = run_together(partial(self._work, keep, ordered), self.threads, cancel=self.stop.set)
        in_order = sorted((pair for share in shares for pair in share), key=lambda pair: pair[0])
        known = Precision(coarseness=self.job.coarseness)
        return [kept for _, kept in in_order], Precision.join([*self.precision, known])

    def _work(self, keep: Callable[[Results], Any], ordered: bool, thread: int) -> list[tuple[int, Any]]:
        own, kept = self.job.begin(self.room, "outputs" in self.wanted), []
        tops, results = own.tops[0], self._results(own, self.wanted, _PARTS_AT_ONCE)
        tasks = _TASKS_A_THREAD * len(self.threads) if len(self.threads) > 1 else 1
        while tops["cell"] and not self.stop.is_set():
            before = tops["parts"]
            advance(self.job.program, own, self.counter, tasks, results, tops["work"] + _WORK_AT_ONCE)
            self._take_stock(thread, own, int(tops["parts"] - before))
            if tops["full"] or not tops["cell"]:
                kept += [(task, keep(batch)) for task, batch in _batches(results, tops["parts"], ordered)]
                tops["parts"] = tops["vertices"] = tops["facets"] = 0
        return kept

    def _results(self, own: Searcher, wanted: Collection[Wanted], most: int) -> Results:
        size, outputs = self.job.forms.shape[1], len(self.job.program.outputs)
        states = self.job.last_states or len(own.states)
        numbers = ("outputs" in wanted) * outputs * size + ("states" in wanted) * states // 8
        most = max(1, min(most, _NUMBERS_AT_ONCE // (1 + numbers)))
        return Results(
            np.empty(most, PART),
            np.empty((most * ("points" in wanted), size)),
            np.empty((most * ("states" in wanted), states), np.uint8),
            np.empty(((16 * most + len(own.signs)) * ("vertices" in wanted), size)),
            np.empty(((8 * most + 64 * own.tight.shape[1]) * ("facets" in wanted), 2, size + 2)),
            np.empty((most * ("outputs" in wanted), outputs, size + 2)),
            np.empty((size * ("volumes" in wanted), LANES)),
        )

    def _take_stock(self, thread: int, own: Searcher, new_parts: int) -> None:
        job, tops = self.job, own.tops[0]
        noted = (tops[name].item() for name in Precision._fields[1:])
        self.precision[thread] = Precision(self.precision[thread].pieces + new_parts, *noted)
        self.done[thread] = float(tops["done"])
        if tops["silenced_layer"] >= 0:
            raise silent_input_error(int(tops["silenced_layer"]))
        if tops["coarseness"] > BLIND:
            self.stop.set()
        found = sum(one.pieces for one in self.precision)
        # Each state that one unit has in one cell is at least one part.
        gathered = tops["set"] - own.cells["set_top"][tops["gathering"] - 1] if tops["gathering"] else 0
        if max(found, gathered) > job.limit:
            raise job.too_many(None)
        if thread == 0 and tops["cell"] and not self.stop.is_set():
            self._show(found, min(sum(self.done), 1))

    def _show(self, found: int, done: float) -> None:
        """Brief work never comes here, and so pays for neither a bar nor an estimate."""
        if self.bar is None:
            self.bar = self.bars.enter_context(progress(self.label, 0, " parts"))
            self.bar.unit_scale = True
        if self.expected is None:
            self.expected = self._estimate()
            if self.expected > _ESTIMATE_ERROR * self.job.limit:
                raise self.job.too_many(self.expected)
        total = self.job.expected or found + (1 - done) * (found + _PRIOR_SHARE * self.expected) / (
            done + _PRIOR_SHARE
        )
        self.bar.total = max(found, round(total))
        self.bar.update(found - self.bar.n)

    def _estimate(self) -> float:
        """Knuth's: a random descent stands for one over its chance. The median of a few means errs low."""
        own, weights, most = self.job.begin(self.room), list[float](), _HOPELESS * self.job.limit
        tops, results = own.tops[0], self._results(own, (), 1)
        while len(weights) < _PROBES and (len(weights) < _GROUPS or tops["work"] < _WORK_OF_ESTIMATE):
            start_again(own)
            tops["luck"], tops["parts"], tops["gathering"], tops["done"] = len(weights) + 1, 0, 0, 0
            tops["coarseness"] = weight = 0.0
            while tops["cell"] and weight < most and tops["coarseness"] <= BLIND:
                # No task is ever claimed by another.
                tops["tasks_seen"], tops["task_held"] = 0, -1
                work = tops["work"] + _WORK_AT_ONCE // 16
                advance(self.job.program, own, np.zeros(1, np.int64), 1, results, work)
                weight = 1 / own.cells["share"][-1]
                self.bar.update(0)
            weights.append(weight if tops["parts"] or tops["cell"] else 0.0)
            if len(weights) >= _GROUPS and np.median(weights) >= most:
                break
        return float(np.median([np.mean(weights[group::_GROUPS]) for group in range(_GROUPS)]))


def _batches(results: Results, count: int, ordered: bool) -> list[tuple[int, Results]]:
    """The filled rows, cut where tasks are skipped, since another thread's parts belong in between."""
    if not count:
        return []
    parts = results.parts[:count]
    cuts = np.flatnonzero((np.diff(parts["task"]) > 1) & ordered) + 1
    starts = np.array([0, *cuts, count])
    vertices, facets = (np.append(0, parts[name].cumsum())[starts] for name in ("vertices", "facets"))
    rows = starts, starts, starts, vertices, facets, starts, 0 * starts
    return [
        (
            int(parts["task"][starts[k]]),
            Results(
                *(array[ends[k] : ends[k + 1]].copy() for array, ends in zip(results, rows, strict=True))
            ),
        )
        for k in range(len(starts) - 1)
    ]
