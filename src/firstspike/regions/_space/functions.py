"""These functions find every region of a network on few inputs or on a slice, in a box or without one."""

from typing import Any

from firstspike._graph.description import CoordinateSystem
from firstspike._graph.legend import Decision
from firstspike.regions._limits import limits_for
from firstspike.regions._space.domain import domain_of
from firstspike.regions._space.result import Space, SpaceCount
from firstspike.regions._space.search import SpaceSearch


def space(
    network: Any,
    box: Any = None,
    exact: bool = False,
    *,
    origin: Any = None,
    directions: Any = None,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> Space:
    """Find every region of a network on up to eight inputs, or on a slice of up to eight directions.

    In exponential coordinates a box may start at 0, and a slice needs one. Threads change no count or order.

    Args:
        network: A piecewise-linear module in eval mode.
        box: `[[low, high], ...]`, one pair per input or direction. Equal ends fix it. Without a box, all
            inputs, unbounded regions included, or the box of a converted network.
        exact: Take the stored floats at face value, and use rational arithmetic throughout, which is far
            slower. By default, boundaries that coincide up to rounding are one.
        origin: With `directions`, take the slice of the inputs `origin + x @ directions`. The box and the
            results are then in `x`. Where the origin is `+inf`, the input never spikes.
        directions: One input for each coordinate of the slice.
        max_regions: Refuse a space that has more convex parts than this, in place of the default limits.
        decision: Whether the `"largest"` or the `"smallest"` output wins in `class_shares`. By default the
            network's legend says, or else the first spike wins if the outputs are times, and otherwise the
            largest.
        coordinates: `"exponential"` for a purely spiking network with one finite time constant `τ`. Points
            and results are then in `z = exp(t / τ)`, and all inputs are all `z > 0`.

    >>> from firstspike import SpikeLayer
    >>> two_thresholds = SpikeLayer.from_values(weight=[[1, 1, 1]] * 2, threshold=[1, 2])
    >>> space(two_thresholds).count
    19
    """
    domain = domain_of(network, box, origin, directions, decision, coordinates)
    limits = limits_for(domain.description, "space", max_regions, exact=exact)
    return Space(SpaceSearch(domain.description, limits, exact, domain))


def space_count(
    network: Any,
    box: Any = None,
    *,
    origin: Any = None,
    directions: Any = None,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> SpaceCount:
    """Count the regions of `space` without keeping them.

    Memory does not grow with the count, except by a hash for each region where there are negative weights. So
    the default limits are far higher than those of `space`.

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> space_count(neuron, box=[[0, 4], [0, 4], [0, 4]]).count
    7
    """
    domain = domain_of(network, box, origin, directions, decision, coordinates)
    limits = limits_for(domain.description, "space count", max_regions)
    return SpaceCount(SpaceSearch(domain.description, limits, False, domain, keeps=False))
