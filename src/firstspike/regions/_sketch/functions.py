"""These functions give a picture of any plane: always a sketch, or a sketch only where one is needed."""

from contextlib import suppress
from typing import Any

from firstspike._graph.description import CoordinateSystem
from firstspike._graph.legend import Decision
from firstspike.regions._coordinates import first_leaky_layer
from firstspike.regions._limits import limits_for, sketch_cells, whole_number
from firstspike.regions._plane.functions import plane_arguments, survey
from firstspike.regions._plane.result import PlaneSurvey
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._search import TooManyRegionsError
from firstspike.regions._sketch.result import PlaneSketch

_FEWEST_CELLS = 1000


def plane_sketch(
    network: Any,
    origin: Any,
    u: Any = None,
    v: Any = None,
    box: Any = None,
    seed: int = 0,
    *,
    budget: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> PlaneSketch:
    """Sample the decisions on a plane of any size, and estimate its number of regions.

    The network may be any that `sampled` takes, and the other arguments are those of `plane`. The decisions
    come from forward passes on a grid, which is refined along their boundary. They miss any patch of a class
    that fits between 33 by 33 points. The count comes from full searches of random tiles, so it needs a
    network that is piecewise linear in the chosen coordinates.

    The count estimates the regions themselves, not their convex parts. With negative weights a region may lie
    in separate pieces, and then counts once for each piece that no tile shares with another.

    Args:
        seed: The seed chooses the tiles. Neither the threads nor the speed of the machine change the result.
        budget: About how many convex cells to search. Four times as many nearly halve the interval. The
            default depends on the size of the network, and takes a minute or so for a large one.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values(weight=[[2, 1], [1, 2]], threshold=[1, 1])
    >>> sketch = plane_sketch(race, [0, 0], [1, 0], [0, 1], [[0, 2], [0, 2]])
    >>> sketch.count, sketch.is_estimate, sketch.class_areas.round(1).tolist()
    (5, False, [2.0, 2.0])
    """
    description, frame = plane_arguments(network, origin, u, v, box, decision, coordinates, any_leak=True)
    cells = sketch_cells(description) if budget is None else whole_number("budget", budget, _FEWEST_CELLS)
    return PlaneSketch(description, frame, cells, whole_number("seed", seed, 0))


def plane_overview(
    network: Any,
    origin: Any,
    u: Any = None,
    v: Any = None,
    box: Any = None,
    seed: int = 0,
    *,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> PlaneSurvey | PlaneSketch:
    """Survey a plane if that takes less than about an hour, and otherwise sketch it.

    The arguments are those of `plane_survey` and `plane_sketch`. A plane past `max_regions` is sketched too,
    and so is a leaky network in time. Either result has `plot()`, and its class tells which it is.

    >>> from firstspike import SpikeLayer
    >>> for tau in float("inf"), 2:
    ...     race = SpikeLayer.from_values(weight=[[2, 1], [1, 2]], threshold=[1, 1], tau_mem=tau)
    ...     print(type(plane_overview(race, [0, 0], [1, 0], [0, 1], [[0, 2], [0, 2]])).__name__)
    PlaneRegions
    PlaneSketch
    """
    description, frame = plane_arguments(network, origin, u, v, box, decision, coordinates, any_leak=True)
    limits, seed = limits_for(description, "plane overview", max_regions), whole_number("seed", seed, 0)
    search = PlaneSearch(description, limits, False, frame, advises=False)
    if (
        first_leaky_layer(description) is None
        and search.estimate(limits.cells / 100) <= limits.cells + _FEWEST_CELLS
    ):
        with suppress(TooManyRegionsError):
            return survey(search)
    return PlaneSketch(description, frame, sketch_cells(description), seed)
