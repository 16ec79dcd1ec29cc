"""Every limit on the size of a geometric job stands here."""

import math
import operator
from typing import Any, Literal, NamedTuple

from firstspike._graph.description import Description
from firstspike._graph.primitives import RampNeurons

Job = Literal["line", "plane", "plane count", "plane overview", "space", "space count"]


class Ceiling(NamedTuple):
    """One kind of job finds at most this many convex cells by default."""

    cells: int
    signed_cells: int
    """This limit holds with negative weights, where a count must keep a hash of each cell."""
    exact_cells: int
    work: int
    """Cells times the `cost_of_a_cell` stay below this, which keeps a job to about two hours."""


CEILINGS: dict[Job, Ceiling] = {
    "line": Ceiling(50_000_000, 50_000_000, 50_000_000, 2**47),
    "plane": Ceiling(10_000_000, 10_000_000, 1_000_000, 2**46),
    "plane count": Ceiling(10_000_000_000, 400_000_000, 0, 2**46),
    "plane overview": Ceiling(2_000_000_000, 400_000_000, 0, 2**45),
    "space": Ceiling(10_000_000, 10_000_000, 100_000, 2**41),
    "space count": Ceiling(1_000_000_000, 400_000_000, 0, 2**41),
}
SETTLING_WORK = 2**31
"""A search spends at most this much work on its doubts, at about a microsecond a unit."""
NODES = 2**23
"""A network has at most this many inputs and units."""
AXES = 8
"""A space has at most this many free inputs, or directions."""
NUMBERS = 2**29
"""No array that a space returns has more numbers than this."""
OUTPUT_MAPS = 100_000_000
"""A plane that keeps its polygons answers questions up to this many polygons times outputs."""
KEPT_POLYGONS, KEPT_OUTPUT_MAPS = 50_000, 2**21
"""A survey keeps its polygons if they are no more than this, and have no more maps of outputs."""
PIXELS = 4096
"""A survey's picture has at most this many pixels on each side."""
INTERVALS = 100_000_000
"""`sampled` divides a line into at most this many intervals."""
SKETCH_WORK, SKETCH_CELLS = 2**40, (2**12, 2**20)
"""A sketch searches this many cells times the `cost_of_a_cell`, but keeps the cells within this range."""
SKETCH_SYNAPSES, SKETCH_PASSES = 2**37, (2**11, 2**15)
"""A sketch's forward passes go through this many synapses in all, but their number stays in this range."""

_FEWEST_CELLS = 16
_WORTH_WAITING = 5
_WIDE, _SPIKING_COST = 10, 4
_WORK_OF_A_UNIT = 40


class Limits(NamedTuple):
    """One search stays within these limits."""

    cells: int
    settled_cells: int
    """The search may find this many cells in rational arithmetic."""


def limits_for(
    description: Description, job: Job, max_regions: Any = None, *, exact: bool = False, shares: int = 1
) -> Limits:
    """Return the limits of a job, or of each of its `shares`. A user's `max_regions` replaces them all."""
    if max_regions is not None:
        if not max_regions >= 1:
            raise ValueError(f"max_regions must be at least 1, not {max_regions}")
        return Limits(*[int(min(max_regions, 2**62))] * 2)
    ceiling, primitives = CEILINGS[job], [stage.primitive for stage in description.stages]
    is_signed = any(isinstance(one, RampNeurons) and one.may_jump for one in primitives)
    cells = ceiling.exact_cells if exact else ceiling.signed_cells if is_signed else ceiling.cells
    cells = min(cells, max(ceiling.work * shares // cost_of_a_cell(description), _FEWEST_CELLS))
    synapses = sum(one.synapses for one in primitives)
    settling = SETTLING_WORK // (synapses + _WORK_OF_A_UNIT * description.size)
    return Limits(cells, cells if exact else max(settling, _FEWEST_CELLS))


def cost_of_a_cell(description: Description) -> int:
    """Count the synapses through which a search passes anew for each cell. A spiking one counts four times.

    Nearly all cells come from the first layer in which a unit hears many others, or from later ones. So that
    layer, and all before it, are paid for only now and then.
    """
    stages = description.stages
    first = next((one.layer for one in stages if one.primitive.synapses >= _WIDE * len(one.nodes)), -1)
    later = (one.primitive for one in stages if one.layer > first)
    return 1 + sum(one.synapses * (_SPIKING_COST if isinstance(one, RampNeurons) else 1) for one in later)


def raising_advice(description: Description, job: Job, expected: float, *, exact: bool) -> str:
    """Suggest a higher limit, unless a job of this many cells would then take days."""
    return "raise max_regions, " * bool(
        expected <= _WORTH_WAITING * limits_for(description, job, exact=exact).cells
    )


def sketch_cells(description: Description) -> int:
    return min(max(SKETCH_WORK // cost_of_a_cell(description), SKETCH_CELLS[0]), SKETCH_CELLS[1])


def sketch_passes(description: Description) -> int:
    synapses = 1 + sum(stage.primitive.synapses for stage in description.stages)
    return min(max(SKETCH_SYNAPSES // synapses, SKETCH_PASSES[0]), SKETCH_PASSES[1])


def kept_polygons(description: Description) -> int:
    return max(1, min(KEPT_POLYGONS, KEPT_OUTPUT_MAPS // description.outputs))


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Check that a user's argument is an integer in this range."""
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        end = "up" if most == math.inf else f"to {most:,}"
        raise ValueError(f"{name} must be a whole number from {least} {end}, not {value}")
    return operator.index(value)
