"""A doubt is settled by searching its cell in rational arithmetic.

The cell's walls are only as good as float64 made them. So the search covers a slightly larger cell, and keeps
the part in which the units that were already decided have their states. That part has the true walls.
"""

import math
from collections.abc import Iterator

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.rational.cell import RationalCell, Vector
from firstspike.regions._engines.rational.forms import integers
from firstspike.regions._engines.rational.partition import Part, Partition, packed_state

_OVERHANG = 256 * ROUNDING
"""A wall is moved outwards by this share of its size. A thinner strip might be taken for rounding."""
_WALL_ERROR = 8 * ROUNDING


def parts_of_doubt(partition: Partition, doubt: Doubt, leading: int) -> Iterator[Part]:
    """Yield the convex parts that fill a doubt's cell. The program has left out some `leading` stages."""
    guide = integers([1, *doubt.point.tolist()])[0] if doubt.states is None else None
    for part in partition.within(_wider_walls(doubt), _known_states(partition, doubt, leading), guide):
        # With negative weights a wall may only have made a region convex, so that no state ends there.
        if cell := part.cell.clip(_normals(doubt.walls[_passed_walls(part.cell, doubt)])):
            yield part._replace(cell=cell)


def parts_around_doubt(partition: Partition, doubt: Doubt) -> Iterator[Part]:
    """Return the parts of the slightly larger cell, among which are all neighbours of the doubt's own."""
    return partition.within(_wider_walls(doubt), {})


def _known_states(partition: Partition, doubt: Doubt, leading: int) -> dict[int, int | None]:
    """Return the state of each decided unit by its node, or None if the doubt does not say which it is."""
    known: dict[int, int | None] = {}
    for k, stage in enumerate(partition.description.stages[leading:][: doubt.stage + 1]):
        if not stage.primitive.is_affine:
            for unit in np.setdiff1d(
                np.arange(len(stage.nodes)), doubt.open_units if k == doubt.stage else []
            ):
                known[int(stage.nodes[unit])] = (
                    None if doubt.states is None else packed_state(doubt.states[k][unit])
                )
    return known


def _wider_walls(doubt: Doubt) -> list[Vector]:
    """Return the doubt's walls, moved outwards.

    No wall is sure all along a cell without end, so such a cell gets none, and only the known states bound
    it.
    """
    if doubt.reach == math.inf:
        return []
    walls = doubt.walls.copy()
    walls[:, 0] += _OVERHANG * (doubt.sizes @ [1, doubt.reach])
    return _normals(walls)


def _normals(walls: Floats) -> list[Vector]:
    return [integers(wall)[0] for wall in walls.tolist()]


def _passed_walls(cell: RationalCell, doubt: Doubt) -> np.ndarray:
    """Return which of the doubt's walls the cell reaches beyond, by more than their rounding."""
    vectors = np.array([[float(entry / max(map(abs, one))) for entry in one] for one in cell.spanning()])
    reaches = np.column_stack([vectors[:, 0], abs(vectors[:, 1:]).sum(1)])
    return (doubt.walls @ vectors.T < -_WALL_ERROR * doubt.sizes @ reaches.T).any(1)
