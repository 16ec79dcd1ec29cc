"""A dissection runs the search for polytopes on behalf of the driver, and estimates how large it will be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from firstspike._graph.patterns import States
from firstspike._graph.ties import draws
from firstspike._modules.silence import silent_input_error
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report, Room, Team, runs_of_tasks, with_enough_room
from firstspike.regions._engines.polytopes.record import PART, Polytopes
from firstspike.regions._engines.polytopes.search import advance
from firstspike.regions._engines.polytopes.state import (
    CONSTANT_SIZE,
    NO_WALL,
    SLOPE_SIZE,
    Searcher,
    begin,
    start_again,
)
from firstspike.regions._engines.program import EXTREME, HINGE, LANES, LINEAR, STAGE, Program, node_keys

_TASKS_A_THREAD = 256
# Work is counted in the search's own units, of which about a thousand million take a second.
_WORK_AT_ONCE = 1 << 25
_WORK_OF_ESTIMATE = 1 << 30
_PROBES, _GROUPS = 240, 3
_PARTS_AT_ONCE = 1 << 14
_NUMBERS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Dissection:
    """A dissection is a program on a polyhedron of up to eight dimensions, in local coordinates."""

    program: Program
    forms: Floats
    sizes: Floats
    domain: Floats
    """The polyhedron is where all these forms are positive."""
    last_states: int | None = None
    """If this is given, only so many of the last bytes of `Searcher.states` are reported."""

    @classmethod
    def of_box(cls, program: Program, forms: Floats, sizes: Floats, box: Floats) -> "Dissection":
        """Dissect a box `[axes, 2]`, which has infinities where a side has no end."""
        axes, ends = np.nonzero(np.isfinite(box))
        domain, signs = np.zeros((len(axes), LANES)), 1 - 2 * ends
        domain[:, 0], domain[np.arange(len(axes)), 1 + axes] = -signs * box[axes, ends], signs
        domain[:, CONSTANT_SIZE], domain[:, SLOPE_SIZE] = abs(domain[:, 0]), 1
        # Two more nodes: one that stays zero, and one for `deciding`.
        nodes = len(program.draws) + 2
        program = program._replace(
            draws=draws(2 * nodes).reshape(nodes, -1), keys=node_keys(len(program.keys) + 2)
        )
        return cls(program, forms, sizes, domain)

    def deciding(self, classes: int, sign: int) -> "Dissection":
        """Add a last unit that takes the winner among the outputs, or between a single output and zero."""
        program, nodes = self.program, len(self.program.draws)
        rivals: Indices = np.append(np.full(classes - len(program.outputs), nodes - 2), program.outputs)
        stages = np.append(program.stages, np.zeros(1, STAGE))
        stages["trailing"], last = 0, stages[-1]
        last["kind"], last["units"], last["taps"], last["sign"] = EXTREME, 1, classes, sign
        last["first_node"], last["first_source"] = nodes - 1, len(program.sources)
        last["scale"] = next(iter(program.stages["scale"][::-1]), np.inf)
        program = program._replace(
            stages=stages,
            sources=np.append(program.sources, rivals),
            keys=node_keys(len(program.keys) + classes),
        )
        return replace(self, program=program, last_states=classes)

    def begin(self, room: Room, outputs: bool = False) -> Searcher:
        return begin(self.program, self.forms, self.sizes, self.domain, room, outputs)

    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        """Search, and yield a report after each call of the kernel.

        `wanted` may name fields of `Polytopes`, `"volumes"`, and `"order"` if the order of the parts matters.
        """
        searcher = self.begin(team.room, "outputs" in wanted)
        tops, buffer = searcher.tops[0], self._buffer(searcher, wanted, _PARTS_AT_ONCE)
        tasks = _TASKS_A_THREAD * team.threads if team.threads > 1 else 1
        while tops["cell"]:
            before, finds = tops["parts"], list[tuple[int, Polytopes | Doubt]]()
            advance(self.program, searcher, team.counter, tasks, buffer, tops["work"] + _WORK_AT_ONCE)
            if tops["silenced_layer"] >= 0:
                raise silent_input_error(int(tops["silenced_layer"]))
            found = int(tops["parts"] - before)
            if tops["full"] or tops["hands_on"] or not tops["cell"]:
                finds += _by_task(buffer, tops["parts"], "order" in wanted)
                tops["parts"] = tops["vertices"] = tops["facets"] = 0
            if tops["hands_on"]:
                finds.append((int(searcher.cells["task"][-1]), _doubt(self.program, searcher)))
            yield Report(float(tops["done"]), found, finds)

    def estimate(self, hopeless: float, beat: Callable[[], object]) -> float:
        """Estimate the number of parts by Knuth's method: a random descent stands for one over its chance.

        The median of a few means errs low. A descent ends once it stands for a `hopeless` number.
        """
        return with_enough_room(lambda room: self._estimate(self.begin(room), hopeless, beat))

    def _estimate(self, searcher: Searcher, hopeless: float, beat: Callable[[], object]) -> float:
        tops, buffer, weights = searcher.tops[0], self._buffer(searcher, (), 1), list[float]()
        while len(weights) < _PROBES and (len(weights) < _GROUPS or tops["work"] < _WORK_OF_ESTIMATE):
            start_again(searcher)
            tops["seed"], tops["parts"], tops["gathering"], tops["done"] = len(weights) + 1, 0, 0, 0
            weight = 0.0
            while tops["cell"] and weight < hopeless:
                # No task is ever claimed by another.
                tops["tasks_seen"], tops["task_held"] = 0, -1
                advance(
                    self.program,
                    searcher,
                    np.zeros(1, np.int64),
                    1,
                    buffer,
                    tops["work"] + _WORK_AT_ONCE // 16,
                )
                weight = 1 / searcher.cells["share"][-1]
                beat()
            weights.append(weight if tops["parts"] or tops["cell"] or tops["hands_on"] else 0.0)
            if len(weights) >= _GROUPS and np.median(weights) >= hopeless:
                break
        return float(np.median([np.mean(weights[group::_GROUPS]) for group in range(_GROUPS)]))

    def _buffer(self, searcher: Searcher, wanted: tuple[str, ...], most: int) -> Polytopes:
        size, outputs = self.forms.shape[1], len(self.program.outputs)
        states = self.last_states or len(searcher.states)
        numbers = ("outputs" in wanted) * outputs * size + ("states" in wanted) * states // 8
        most = max(1, min(most, _NUMBERS_AT_ONCE // (1 + numbers)))
        return Polytopes(
            np.empty(most, PART),
            np.empty((most * ("points" in wanted), size)),
            np.empty((most * ("states" in wanted), states), np.uint8),
            np.empty(((16 * most + len(searcher.signs)) * ("vertices" in wanted), size)),
            np.empty(((8 * most + 64 * searcher.tight.shape[1]) * ("facets" in wanted), 2, size + 2)),
            np.empty((most * ("outputs" in wanted), outputs, size + 2)),
            np.empty((size * ("volumes" in wanted), LANES)),
        )


def _by_task(buffer: Polytopes, count: int, is_ordered: bool) -> list[tuple[int, Polytopes]]:
    """Return copies of the filled rows of a buffer."""
    if not count:
        return []
    parts = buffer.parts[:count]
    starts = runs_of_tasks(parts["task"]) if is_ordered else np.array([0, count])
    vertices, facets = (np.append(0, parts[name].cumsum())[starts] for name in ("vertices", "facets"))
    rows = starts, starts, starts, vertices, facets, starts, 0 * starts
    return [
        (
            int(parts["task"][starts[k]]),
            Polytopes(
                *(array[ends[k] : ends[k + 1]].copy() for array, ends in zip(buffer, rows, strict=True))
            ),
        )
        for k in range(len(starts) - 1)
    ]


def _doubt(program: Program, searcher: Searcher) -> Doubt:
    """Describe the cell at which `advance` has paused as a doubt."""
    cell, size = searcher.cells[-1], searcher.tops["size"][0]
    members = slice(cell["first"], cell["first"] + cell["count"])
    points, numbers, number = searcher.points[searcher.members[members], :size], [], cell["wall"]
    while number != NO_WALL:
        numbers += [number] * bool(searcher.walls["stage"][number] >= 0)
        number = searcher.walls["earlier"][number]
    walls, stage = searcher.wall_forms[numbers], int(cell["stage"])
    listed: Indices | list[int] = (
        searcher.open_units[program.stages["first_node"][stage] :][: searcher.open_counts[stage]]
        if stage >= 0
        else []
    )
    open_units = np.append(listed, cell["postponed_units"][: cell["postponed"]])[cell["place"] :]
    lengths, inner = abs(points[:, 1:]).sum(1), points[cell["lines"] :].sum(0)
    return Doubt(
        (int(cell["name"]), stage, points.tobytes()),
        walls[:, :size],
        abs(walls[:, CONSTANT_SIZE:]),
        inner[1:] / inner[0],
        float(lengths.max()) if points[:, 0].all() else np.inf,
        stage,
        open_units,
        _states(program.stages[: stage + 1], searcher),
    )


def _states(stages: np.ndarray, searcher: Searcher) -> States:
    states: States = {}
    for k, (kind, units, taps) in enumerate(stages[["kind", "units", "taps"]].tolist()):
        if kind != LINEAR:
            bits = searcher.states[searcher.first_states[k] :][: units * taps].reshape(units, taps) != 0
            states[k] = bits[:, 0] if kind == HINGE else bits.argmax(1) if kind == EXTREME else bits
    return states
