"""Every linear region on a rectangle of a plane: kept, summed up or only counted."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.legend import Decision
from firstspike.regions import _limits
from firstspike.regions._arguments import network_at, point
from firstspike.regions._coordinates import check_domain
from firstspike.regions._limits import kept_polygons, limits_for, whole_number
from firstspike.regions._plane.count import PlaneCount, count_of
from firstspike.regions._plane.exact import ExactPlane
from firstspike.regions._plane.frames import Frame, above_zero, frame, frame_through
from firstspike.regions._plane.result import PlaneRegions, PlaneSurvey
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._plane.streamed import StreamedPlane
from firstspike.regions._search import TooManyRegionsError

DEFAULT_PIXELS = 1024


def plane(
    network: Any,
    origin: Any,
    u: Any,
    v: Any,
    box: Any,
    *,
    exact: bool = False,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> PlaneRegions:
    """Find every linear region among the inputs `origin + a·u + b·v`, for `(a, b)` in a box.

    Past ten million polygons it refuses; `plane_survey` and `plane_count` go on from there.

    Args:
        network: A piecewise-linear module in eval mode.
        origin: An input, as a list, array or tensor, in the shape that the network takes. Where it is
            `+inf`, the input never spikes.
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
    description = network_at(network, "origin", origin, decision, coordinates=coordinates)
    return tile(description, frame(description.inputs, origin, u, v, box), exact, max_regions)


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
    return tile(description, frame_for(description, (first, second, third), margin), exact, max_regions)


def plane_survey(
    network: Any,
    origin: Any,
    u: Any,
    v: Any,
    box: Any,
    *,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
    pixels: int = DEFAULT_PIXELS,
) -> PlaneSurvey:
    """Find the count, classes, decision boundary and picture of a plane, up to the size of `plane_count`.

    It takes the arguments of `plane`. A plane of up to about 50,000 polygons keeps them, and comes back as
    `PlaneRegions`. A larger one is summed up while the search runs, and drawn on `pixels` by `pixels`.

    With several threads, the last digits of a large plane's areas and the choice among equally good witnesses
    vary from run to run. Beside the boundary it keeps 20 bytes a pixel, 4 more for each of up to 12 layers
    with states, and 40 bytes for each of the first ten million polygons.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values(weight=[[2, 1], [1, 2]], threshold=[1, 1])
    >>> plane_survey(race, [0, 0], [1, 0], [0, 1], [[0, 2], [0, 2]]).class_areas.round(6).tolist()
    [2.0, 2.0]
    """
    description = network_at(network, "origin", origin, decision, coordinates=coordinates)
    pixels = whole_number("pixels", pixels, 2, _limits.PIXELS)
    return survey(description, frame(description.inputs, origin, u, v, box), max_regions, pixels)


def plane_count(
    network: Any,
    origin: Any,
    u: Any,
    v: Any,
    box: Any,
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
    description = network_at(network, "origin", origin, coordinates=coordinates)
    if not 0 <= part[0] < part[1]:
        raise ValueError(f"part must be (k, n) with 0 ≤ k < n, not {part}")
    limits = limits_for(description, "plane count", max_regions, shares=part[1])
    return count_of(
        PlaneSearch(description, limits, False, frame(description.inputs, origin, u, v, box), part)
    )


def frame_for(description: Description, samples: Sequence[Any], margin: float) -> Frame:
    """The frame through three samples, within the inputs that the network takes."""
    through = frame_through(samples[0], samples[1], samples[2], margin)
    point("the first sample", samples[0], description.inputs)
    if description.coordinates == "time":
        return through
    check_domain(
        description, np.array([point("a sample", one, description.inputs) for one in samples]), "a sample"
    )
    return above_zero(through)


def tile(
    description: Description, window: Frame, exact: bool = False, max_regions: int | None = None
) -> PlaneRegions:
    """`plane` on a frame."""
    search = PlaneSearch(
        description, limits_for(description, "plane", max_regions, exact=exact), exact, window
    )
    return ExactPlane(search) if exact else PlaneRegions(search)


def survey(
    description: Description, window: Frame, max_regions: int | None = None, pixels: int = DEFAULT_PIXELS
) -> PlaneSurvey:
    """`plane_survey` on a frame."""
    limits = limits_for(description, "plane count", max_regions)
    few = limits._replace(cells=min(limits.cells, kept_polygons(description)))
    with suppress(TooManyRegionsError):
        return PlaneRegions(PlaneSearch(description, few, False, window, advises=False))
    return StreamedPlane(PlaneSearch(description, limits, False, window), pixels)
