"""The pieces of a line as cells, with the outputs on each."""

from collections.abc import Iterable, Iterator

import numpy as np

from firstspike._graph.description import Description
from firstspike._support.arrays import Floats
from firstspike._support.progress import share_done
from firstspike.regions._cells import Cells, ClassPieces, Jump
from firstspike.regions._engines.program import Program
from firstspike.regions._engines.tiling.search import CORNER
from firstspike.regions._engines.walk.events import output_events
from firstspike.regions._mesh import Mesh
from firstspike.regions._outputs import classify
from firstspike.regions._seams import SIDE, Jumps, sides_of


def intervals(edges: Floats, forms: Floats, sizes: Floats) -> Cells:
    return Cells(edges.repeat(2)[1:-1, None].copy(), 2 * np.arange(len(edges)), forms, sizes)


def walked_cells(program: Program, forms: Floats, sizes: Floats, edges: Floats) -> Iterator[Cells]:
    """Walk again, and give each piece between `edges` the outputs that hold at its middle."""
    middles, done = (edges[:-1] + edges[1:]) / 2, 0
    places, outputs = np.zeros(0), np.zeros((0, len(program.outputs), 3))
    with share_done("outputs on the line") as reach:
        for new_places, new_outputs, reached in output_events(program, forms, sizes):
            places, outputs = np.append(places[-1:], new_places), np.concatenate([outputs[-1:], new_outputs])
            end = len(middles) if reached >= 1 else int(middles.searchsorted(reached))
            if end > done:
                own = outputs[places.searchsorted(middles[done:end], "right") - 1]
                own[np.isinf(own[..., 0]), 1:] = 0
                yield intervals(edges[done : end + 1], own[..., :2].copy(), own[..., 2].copy())
                done = end
            reach(reached)


def _strip(cells: Cells) -> tuple[Mesh, Cells]:
    """Rectangles of height one over the pieces, so that the plane's code serves."""
    corners = np.zeros(4 * len(cells.forms), CORNER)
    corners["x"] = cells.vertices.reshape(-1, 2)[:, [0, 1, 1, 0]].ravel()
    corners["y"][2::4] = corners["y"][3::4] = 1
    mesh = Mesh([corners], 2 * cells.starts)
    return mesh, Cells(mesh.points, mesh.starts, np.pad(cells.forms, [(0, 0), (0, 0), (0, 1)]), cells.sizes)


def class_pieces(description: Description, batches: Iterable[Cells]) -> Iterator[ClassPieces]:
    """Cut the pieces of a line where the class changes."""
    for mesh, cells in map(_strip, batches):
        for pieces in classify(description, mesh, cells).pieces(cells):
            yield pieces._replace(points=pieces.points[:, :1])


def line_jump(batches: Iterable[Cells], spreads: Floats) -> Jump | None:
    """`spreads` is how far rounding may have moved the start of each piece."""
    jumps, sides, done = Jumps(), np.zeros(0, SIDE), 0
    for cells in batches:
        (lows, highs), skipped = cells.vertices.reshape(-1, 2).T, int(not done)
        sides = np.concatenate([sides[-1:], sides_of(_strip(cells)[1], highs - lows)])
        places = np.broadcast_to(lows[skipped:, None, None], (len(sides) - 1, 2, 2))
        jumps.add(places, spreads[done + skipped : done + len(lows)], sides[:-1], sides[1:])
        done += len(lows)
    return jumps.found and Jump(jumps.found.place[:1], jumps.found.centres[:, :1])
