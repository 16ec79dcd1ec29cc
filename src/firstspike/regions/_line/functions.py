"""`line` finds every linear region on a segment."""

from dataclasses import replace
from typing import Any

from firstspike._graph.description import CoordinateSystem
from firstspike._graph.legend import Decision
from firstspike.regions._arguments import segment
from firstspike.regions._limits import limits_for
from firstspike.regions._line.result import LineRegions
from firstspike.regions._line.search import LineSearch


def line(
    network: Any,
    start: Any,
    end: Any,
    *,
    exact: bool = False,
    max_regions: int | None = None,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> LineRegions:
    """Find every linear region on the segment from `start` to `end`, by walking from boundary to boundary.

    Args:
        network: A piecewise-linear module in eval mode.
        start: An input, as a list, array or tensor, in the shape that the network takes.
        end: Another input. One that never spikes is `+inf` in both.
        exact: Take the stored floats at face value, and use rational arithmetic throughout, which is far
            slower. By default, boundaries that coincide up to rounding are one.
        max_regions: Refuse a line that has more pieces than this, in place of the default limits.
        decision: Whether the `"largest"` or the `"smallest"` output names the class, as in `plane`.
        coordinates: `"exponential"` for a purely spiking network with one finite time constant `τ`. Points
            and results are then in `z = exp(t / τ)`.

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> line(neuron, start=[0, 2, -2], end=[0, 2, 2]).breakpoints.tolist()
    [0.25, 0.75]
    """
    description, start, end = segment(network, start, end, coordinates)
    if decision is not None:
        description = replace(description, decision=decision)
    limits = limits_for(description, "line", max_regions, exact=exact)
    return LineRegions(LineSearch(description, limits, exact, start, end))
