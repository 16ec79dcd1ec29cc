"""The pieces of a line as cells, with the outputs on each."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._support.arrays import Floats, joined
from firstspike.regions._cells import Cells, ClassPieces, Jump
from firstspike.regions._engines.tiling.search import CORNER
from firstspike.regions._engines.walk.steps import EVENT, Steps
from firstspike.regions._line.search import LineSearch
from firstspike.regions._plane.mesh import Mesh
from firstspike.regions._plane.outputs import classify
from firstspike.regions._plane.seams import SIDE, Jumps, sides_of


def visit_cells(search: LineSearch, visit: Callable[[Cells, Floats], object]) -> None:
    """Walk the line again, and pass on its pieces in order, with the spread of each one's start."""
    outputs = search.description.outputs
    held = [Steps(np.zeros(0, EVENT), np.zeros((0, outputs, 3)))]

    def add(_: None, batch: Any) -> None:
        # A piece ends where the next begins, so the last of a batch waits.
        events = joined([held[0].events, batch.events])
        forms = np.concatenate([held[0].outputs, batch.outputs])
        held[0] = Steps(events[-1:], forms[-1:])
        if len(events) > 1:
            vertices, starts = events["s"].repeat(2)[1:-1, None].copy(), 2 * np.arange(len(events))
            visit(
                Cells(vertices, starts, forms[:-1, :, :2].copy(), forms[:-1, :, 2].copy()),
                events["spread"][:-1],
            )

    search.stream(lambda: None, add, "outputs")
    add(None, Steps(np.array([(1, 0, 0, 0, -1)], EVENT), np.zeros((1, outputs, 3))))


def _strip(cells: Cells) -> tuple[Mesh, Cells]:
    """Raise the pieces to rectangles of height one, so that the plane's code serves."""
    corners = np.zeros(4 * len(cells.forms), CORNER)
    corners["x"] = cells.vertices.reshape(-1, 2)[:, [0, 1, 1, 0]].ravel()
    corners["y"][2::4] = corners["y"][3::4] = 1
    mesh = Mesh([corners], 2 * cells.starts)
    return mesh, Cells(mesh.points, mesh.starts, np.pad(cells.forms, [(0, 0), (0, 0), (0, 1)]), cells.sizes)


def class_pieces(description: Description, cells: Cells) -> Iterator[ClassPieces]:
    """Cut the pieces of a line where the class changes."""
    mesh, rectangles = _strip(cells)
    for pieces in classify(description, mesh, rectangles).pieces(rectangles):
        yield pieces._replace(points=pieces.points[:, :1])


def line_jump(search: LineSearch) -> Jump | None:
    """Find a breakpoint at which the outputs jump, if there is one."""
    jumps, last = Jumps(), [np.zeros(0, SIDE)]

    def compare(cells: Cells, spreads: Floats) -> None:
        (lows, highs), skipped = cells.vertices.reshape(-1, 2).T, 1 - len(last[0])
        sides = np.concatenate([last[0], sides_of(_strip(cells)[1], highs - lows)])
        places = np.broadcast_to(lows[skipped:, None, None], (len(sides) - 1, 2, 2))
        jumps.add(places, spreads[skipped:], sides[:-1], sides[1:])
        last[0] = sides[-1:]

    visit_cells(search, compare)
    return jumps.found and Jump(jumps.found.place[:1], jumps.found.centres[:, :1])
