"""These functions decide which networks and domains the geometry takes, in time or in `z = exp(t / τ)`."""

import math
from typing import Any, get_args

import numpy as np

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.exponential import Exponential, obstacle
from firstspike._graph.primitives import CurvedNeurons
from firstspike._support.arrays import Floats

_SAMPLED = (
    "regions.sampled (regions line --sampled) counts the patterns of any network on a line, in time, and "
    "regions.plane_sketch (regions plane --sketch) draws its decisions"
)
# The geometry squares its numbers.
_SMALLEST_POWER, _LARGEST_POWER = -100, 130


def check_coordinates(coordinates: str) -> None:
    if coordinates not in get_args(CoordinateSystem):
        raise ValueError(f'coordinates must be "time" or "exponential", not {coordinates!r}')


def in_coordinates(description: Description, coordinates: str, *, any_leak: bool = False) -> Description:
    """Restate a network in coordinates in which it is piecewise linear, or refuse it.

    With `any_leak`, a leaky network is taken in time too.
    """
    check_coordinates(coordinates)
    if isinstance(description, Exponential):
        description = description.in_time
    if coordinates == "exponential":
        if cause := obstacle(description):
            raise ValueError(
                'coordinates="exponential" needs a purely spiking network whose layers share one finite time '
                f"constant, but {cause}; {_SAMPLED}"
            )
        return Exponential.of(description)
    if not any_leak and (layer := first_leaky_layer(description)) is not None:
        other = 'coordinates="exponential" (--coordinates exponential) finds them in z = exp(t / τ), and '
        raise ValueError(
            f"{description.name(layer)} has a leak, so its regions are not polyhedra in time; "
            f"{'' if obstacle(description) else other}{_SAMPLED}"
        )
    return description


def first_leaky_layer(description: Description) -> int | None:
    return next((one.layer for one in description.stages if isinstance(one.primitive, CurvedNeurons)), None)


def check_above_zero(corners: Floats, name: str, *, is_box: bool = False) -> None:
    """Refuse points `[count, inputs]` outside `z > 0`. The edge of a box may touch zero."""
    lowest, highest = corners.min(0), corners.max(0)
    if (outside := ((lowest < 0) | (highest == 0)) if is_box else lowest <= 0).any():
        raise ValueError(
            f"{name} reaches z = {lowest[outside.argmax()]:.6g} in input {outside.argmax()}, but "
            f"z = exp(t / τ) is above zero{', or zero on the edge of a box' * is_box}"
        )


def check_domain(
    description: Description, corners: Floats | None, name: str, *, is_box: bool = False
) -> None:
    """Refuse a domain with `corners [count, inputs]` that leaves `z > 0`, or the range of float64."""
    if not isinstance(description, Exponential):
        return
    powers = description.fixed_times / description.tau / math.log(10)
    if corners is not None:
        check_above_zero(corners, name, is_box=is_box)
        highest = corners.max(0)
        powers = np.append(powers, np.log10(highest[highest < math.inf]))
    powers = powers if len(powers) else np.zeros(1)
    for power in powers.min(), powers.max() + description.longest_delay / description.tau / math.log(10):
        if not _SMALLEST_POWER <= power <= _LARGEST_POWER:
            raise ValueError(
                f"z = exp(t / τ) reaches 1e{power:+.0f} with these inputs, deadlines and delays, and the "
                f"limits are 1e{_SMALLEST_POWER} and 1e+{_LARGEST_POWER}; shift all times towards zero, or "
                f"leave out a deadline that is never met; {_SAMPLED}"
            )


def coordinate_fields(description: Description) -> dict[str, Any]:
    """Return the fields that name a result's coordinates in JSON. A result in time has none."""
    if not isinstance(description, Exponential):
        return {}
    return {"coordinates": description.coordinates, "tau": description.tau}


def coordinate_note(description: Description) -> str:
    """Return the words that name a result's coordinates for a reader. A result in time has none."""
    return f"z = exp(t / {description.tau:.6g})" if isinstance(description, Exponential) else ""
