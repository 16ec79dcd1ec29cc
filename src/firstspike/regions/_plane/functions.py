"""These functions find every region on a rectangle of a plane, and keep, sum up or only count them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.legend import Decision
from firstspike.regions import _limits
from firstspike.regions._arguments import network_at, point
from firstspike.regions._limits import kept_polygons, limits_for, whole_number
from firstspike.regions._plane.count import PlaneCount, count_of
from firstspike.regions._plane.exact import ExactPlane
from firstspike.regions._plane.frames import Frame, frame, frame_through
from firstspike.regions._plane.result import PlaneRegions, PlaneSurvey
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._plane.streamed import StreamedPlane
from firstspike.regions._search import TooManyRegionsError

DEFAULT_PIXELS = 1024


def plane(
    network: Any,
    origin: Any,
    u: Any = None,
    v: Any = None,
    box: Any = None,
    *,
    exact: bool = False,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> PlaneRegions:
    """Find every linear region among the inputs `origin + a·u + b·v`, for `(a, b)` in a box.

    A plane past ten million polygons is refused; `plane_survey` and `plane_count` go on from there.

    Args:
        network: A piecewise-linear module in eval mode.
        origin: An input, as a list, array or tensor, in the shape that the network takes. Where it is
            `+inf`, the input never spikes. A `Frame`, such as `frame_through` makes, stands for this argument
            and the next three.
        u: The first direction.
        v: The second direction.
        box: The ranges of `a` and `b`, as `[[a0, a1], [b0, b1]]`.
        exact: Take the stored floats at face value, and use rational arithmetic throughout, which is far
            slower. By default, boundaries that coincide up to rounding are one.
        max_regions: Refuse a plane that has more polygons than this, in place of the default limits.
        decision: Whether the `"largest"` or the `"smallest"` output wins in `decisions`. By default the
            network's legend says, or else the first spike wins if the outputs are times, and otherwise the
            largest.
        coordinates: `"exponential"` for a purely spiking network with one finite time constant `τ`. Points
            and results are then in `z = exp(t / τ)`.

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> found = plane(neuron, origin=[0, 0, 0], u=[0, 1, 0], v=[0, 0, 1], box=[[-4, 4], [-4, 4]])
    >>> found.count, float(found.areas.sum())
    (7, 64.0)
    """
    description, window = plane_arguments(network, origin, u, v, box, decision, coordinates)
    limits = limits_for(description, "plane", max_regions, exact=exact)
    return (ExactPlane if exact else PlaneRegions)(PlaneSearch(description, limits, exact, window))


def plane_through(
    network: Any,
    first: Any,
    second: Any,
    third: Any,
    *,
    margin: float = 0.1,
    exact: bool = False,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> PlaneRegions:
    """Find every region on the plane that `frame_through` lays through three samples.

    The keywords after `margin` are those of `plane`. In exponential coordinates the box shrinks about the
    samples' centre as far as `z > 0` requires.

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> plane_through(neuron, [3, 0, 0], [0, 3, 0], [0, 0, 3]).count
    7
    """
    description = network_at(network, "the first sample", first, decision, coordinates=coordinates)
    through = frame_through(first, second, third, margin, coordinates=coordinates)
    point("the first sample", first, description.inputs)
    return plane(description, through, exact=exact, max_regions=max_regions, coordinates=coordinates)


def plane_survey(
    network: Any,
    origin: Any,
    u: Any = None,
    v: Any = None,
    box: Any = None,
    *,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
    pixels: int = DEFAULT_PIXELS,
) -> PlaneSurvey:
    """Find the count, classes, decision boundary and picture of a plane, up to the size of `plane_count`.

    The arguments are those of `plane`. A plane of up to about 50,000 polygons keeps them, and comes back as
    `PlaneRegions`. A larger one is summed up while the search runs, and drawn on `pixels` by `pixels`.

    With several threads, the last digits of a large plane's areas and the choice among equally good witnesses
    vary from run to run. Beside the boundary, a survey keeps 20 bytes a pixel, 4 more for each of up to 12
    layers with states, and 40 bytes for each of the first ten million polygons.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values(weight=[[2, 1], [1, 2]], threshold=[1, 1])
    >>> plane_survey(race, [0, 0], [1, 0], [0, 1], [[0, 2], [0, 2]]).class_areas.round(6).tolist()
    [2.0, 2.0]
    """
    description, window = plane_arguments(network, origin, u, v, box, decision, coordinates)
    pixels = whole_number("pixels", pixels, 2, _limits.PIXELS)
    return survey(
        PlaneSearch(description, limits_for(description, "plane count", max_regions), False, window), pixels
    )


def plane_count(
    network: Any,
    origin: Any,
    u: Any = None,
    v: Any = None,
    box: Any = None,
    *,
    part: tuple[int, int] = (0, 1),
    max_regions: int | None = None,
    coordinates: CoordinateSystem = "time",
) -> PlaneCount:
    """Count the regions of `plane` without keeping them.

    Memory does not grow with the count, except by 8 bytes a region where there are negative weights.
    `part=(k, n)` does the `k`-th of `n` shares of the search; `PlaneCount.combine` joins them.

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> plane_count(neuron, [0, 0, 0], [0, 1, 0], [0, 0, 1], [[-4, 4], [-4, 4]])
    PlaneCount(count=7)
    """
    description, window = plane_arguments(network, origin, u, v, box, None, coordinates)
    if not 0 <= part[0] < part[1]:
        raise ValueError(f"part must be (k, n) with 0 ≤ k < n, not {part}")
    limits = limits_for(description, "plane count", max_regions, shares=part[1])
    return count_of(PlaneSearch(description, limits, False, window, part))


def survey(search: PlaneSearch, pixels: int = DEFAULT_PIXELS) -> PlaneSurvey:
    """Keep the polygons of a small plane, and stream those of a large one."""
    few = search.limits._replace(cells=min(search.limits.cells, kept_polygons(search.description)))
    with suppress(TooManyRegionsError):
        return PlaneRegions(replace(search, limits=few, advises=False))
    return StreamedPlane(search, pixels)


def plane_arguments(
    network: Any,
    origin: Any,
    u: Any,
    v: Any,
    box: Any,
    decision: Decision | None,
    coordinates: str,
    *,
    any_leak: bool = False,
) -> tuple[Description, Frame]:
    """Check the arguments that all functions of a plane share. The origin may be a whole `Frame`."""
    given = origin if isinstance(origin, Frame) else None
    if any((one is None) == (given is None) for one in (u, v, box)):
        raise ValueError("a plane takes either a Frame alone, or all of origin, u, v and box")
    if given is not None:
        origin, u, v, box = given.entries.values()
        origin = origin if given.shape is None else origin.reshape(given.shape)
    description = network_at(network, "origin", origin, decision, coordinates=coordinates, any_leak=any_leak)
    window = frame(description.inputs, origin, u, v, box)
    return description, window if given is None else replace(window, samples=given.samples, shape=given.shape)
