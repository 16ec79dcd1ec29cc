"""A `Tiling` runs the compiled search, and gives its tiles and doubts to the driver as reports."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._modules.silence import silent_input_error
from firstspike._support.arrays import Floats
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report, Room, Team, runs_of_tasks, with_enough_room
from firstspike.regions._engines.program import CONSTANT_SIZE, Program, synapses
from firstspike.regions._engines.tiling.search import CORNER, TILE, Tiles, advance
from firstspike.regions._engines.tiling.state import Tiler, begin, rectangle

_PAUSE_SECONDS = 0.05
_TASKS_A_THREAD = 48
_TASKS_A_PART = 256
_FIRST_WORK = 1 << 23
_TILES_AT_ONCE = 1 << 16
_OUTPUTS_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False)
class Tiling:
    """A program is tiled on a rectangle in local coordinates. The search has `parts`, and this is `part`."""

    program: Program
    forms: Floats
    sizes: Floats
    box: Floats
    part: int = 0
    parts: int = 1

    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        """`wanted` may name `"corners"` and `"outputs"`, and `"order"` if the order of the tiles matters."""
        tiler, steps = self._begin(team.room), self._first_steps()
        tops, outputs = tiler.tops[0], len(self.program.outputs) * ("outputs" in wanted)
        capacity = max(1, min(_TILES_AT_ONCE, _OUTPUTS_AT_ONCE // max(outputs, 1)))
        # Parts must agree on the tasks, whatever their threads.
        tasks = _TASKS_A_THREAD * team.threads if self.parts == 1 else _TASKS_A_PART * self.parts
        is_interleaved = "order" in wanted and team.threads > 1
        while tops["cell"]:
            corners = (5 * capacity + 64 * len(tiler.scratch.polygons[0])) * ("corners" in wanted)
            buffer = self._buffer(capacity, corners, outputs > 0)
            tops["tiles"] = tops["corners"] = 0
            finds: list[tuple[int, Tiles | Doubt]] = []
            is_over = False
            while not is_over:
                started, before = time.perf_counter(), tops["tiles"]
                advance(self.program, tiler, team.counter, self.part, self.parts, tasks, buffer, steps)
                is_quick = time.perf_counter() - started < _PAUSE_SECONDS
                steps = min(4 * steps, 8 * capacity) if is_quick else max(steps // 2, 1)
                if tops["silenced_layer"] >= 0:
                    raise silent_input_error(int(tops["silenced_layer"]))
                if is_over := bool(tops["full"] or tops["hands_on"] or not tops["cell"]):
                    finds += _by_task(_filled(buffer, tops["tiles"], tops["corners"]), is_interleaved)
                if tops["hands_on"]:
                    finds.append((int(tiler.cells["task"][-1]), _doubt(self.program, tiler)))
                yield Report(float(tops["done"]) * self.parts, int(tops["tiles"] - before), finds)

    def first_tiles(self, most: int) -> tuple[int, float]:
        """Return how many tiles one thread finds, up to `most`, and the share of the area that they cover."""

        def attempt(room: Room) -> tuple[int, float]:
            tiler, buffer, doubts = self._begin(room), self._buffer(most, 0, False), 0
            tops, counter = tiler.tops[0], np.zeros(1, np.int64)
            while tops["cell"] and not tops["full"] and doubts < most:
                advance(self.program, tiler, counter, 0, 1, 1, buffer, self._first_steps())
                doubts += int(tops["hands_on"])
            return int(tops["tiles"]) + doubts, min(float(tops["done"]), 0.99) if tops["cell"] else 1.0

        return with_enough_room(attempt)

    def _begin(self, room: Room) -> Tiler:
        return begin(self.program, self.forms, self.sizes, rectangle(self.box), room.pools)

    def _first_steps(self) -> int:
        return max(1, _FIRST_WORK // (1 + synapses(self.program)))

    def _buffer(self, tiles: int, corners: int, outputs: bool) -> Tiles:
        shape = tiles * outputs, len(self.program.outputs)
        return Tiles(np.empty(tiles, TILE), np.empty(corners, CORNER), np.empty((*shape, 3)), np.empty(shape))


def _filled(buffer: Tiles, tiles: int, corners: int) -> Tiles:
    filled = Tiles(
        buffer.tiles[:tiles], buffer.corners[:corners], buffer.outputs[:tiles], buffer.sizes[:tiles]
    )
    if 16 * tiles >= len(buffer.tiles):
        return filled
    # What is kept would hold on to its whole buffer.
    tiles_copy, corners_copy = (one.view(np.uint8).copy().view(one.dtype) for one in filled[:2])
    return Tiles(tiles_copy, corners_copy, filled.outputs.copy(), filled.sizes.copy())


def _by_task(found: Tiles, is_interleaved: bool) -> list[tuple[int, Tiles]]:
    tiles, corners, outputs, sizes = found
    if not (len(tiles) and is_interleaved):
        return [(int(task), found) for task in tiles["task"][:1]]
    starts = runs_of_tasks(tiles["task"])
    firsts = np.append(0, np.add.reduceat(tiles["corners"], starts[:-1]).cumsum())
    return [
        (int(tiles["task"][a]), Tiles(tiles[a:b], corners[c:d], outputs[a:b], sizes[a:b]))
        for a, b, c, d in zip(starts[:-1], starts[1:], firsts[:-1], firsts[1:], strict=True)
    ]


def _doubt(program: Program, tiler: Tiler) -> Doubt:
    """Describe the cell at which `advance` has paused."""
    cell = tiler.cells[-1]
    rim = tiler.vertices[cell["first_vertex"] :][: cell["vertices"]].copy()
    points, edges = np.column_stack([rim["x"], rim["y"]]), rim["edge"][rim["layer"] >= 0]
    nodes = tiler.units["node"][tiler.indices[cell["first_open"] :][: cell["open"]]]
    open_units = nodes - program.stages["first_node"][cell["stage"]]
    # A cut that passed within rounding of a vertex has left that vertex where it was.
    missed = -(edges[:, :1] + edges[:, 1:CONSTANT_SIZE] @ points.T).min(1, initial=0)
    sizes = edges[:, CONSTANT_SIZE:] + np.outer(missed / ROUNDING, [1, 0])
    place = edges[:, :CONSTANT_SIZE], sizes, points.mean(0), float(abs(points).sum(1).max())
    return Doubt((int(cell["name"]), points.tobytes()), *place, int(cell["stage"]), open_units, rim=rim)
