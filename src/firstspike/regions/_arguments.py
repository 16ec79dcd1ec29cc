"""These functions check the networks, points and boxes that users pass to the geometry."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.legend import Decision
from firstspike._graph.reading import describe_at
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_array
from firstspike.regions._coordinates import check_domain, in_coordinates

_LARGEST = 1e100


def network_at(
    network: Any,
    name: str,
    values: Any,
    decision: Decision | None = None,
    *,
    coordinates: str = "time",
    any_leak: bool = False,
) -> Description:
    """Return the graph of a network that takes this point, in whichever shape the point comes."""
    description = describe_at(network, tuple(getattr(values, "shape", None) or as_array(name, values).shape))
    description = in_coordinates(description, coordinates, any_leak=any_leak)
    return description if decision is None else replace(description, decision=decision)


def segment(
    network: Any, start: Any, end: Any, coordinates: str, *, any_leak: bool = False
) -> tuple[Description, Floats, Floats]:
    description = network_at(network, "start", start, coordinates=coordinates, any_leak=any_leak)
    start, end = points(description.inputs, start=start, end=end)
    check_same_silence(start=start, end=end)
    check_takes_silence(description, start, "the line")
    description.check_within(np.array([start, end]), "the line")
    check_domain(description, np.array([start, end]), "the line")
    return description, start, end


def check_same_silence(**named: Floats) -> None:
    """Refuse points of which only some have a silent input, since no line leads from a time to `+inf`."""
    silent = np.isinf(list(named.values()))
    for index in np.flatnonzero(silent.any(0) & ~silent.all(0))[:1]:
        never, spikes = (list(named)[k] for k in (silent[:, index].argmax(), silent[:, index].argmin()))
        raise ValueError(
            f"input {index} never spikes in {never} but does in {spikes}; an input must be +inf in all "
            "of the points or in none"
        )


def check_takes_silence(description: Description, x: Floats, name: str) -> None:
    silent = np.flatnonzero(np.isinf(x))
    for stage in description.stages if len(silent) else ():
        if stage.primitive.is_affine and len(read := np.intersect1d(stage.sources, silent)):
            raise ValueError(
                f"{name} has +inf as input {read[0]}, which stands for a spike that never comes, but "
                f"{description.name(stage.layer)} computes with that input"
            )


def step_between(start: Floats, end: Floats) -> Floats:
    """Return `end − start`, with zero for an input that never spikes."""
    return np.subtract(end, start, out=np.zeros_like(end), where=end < math.inf)


def points(inputs: int, **named: Any) -> list[Floats]:
    """Check and flatten points that belong together.

    They must have one shape, since flattening would hide that one of them has its channels last.
    """
    arrays = {name: as_array(name, values) for name, values in named.items()}
    flat = [point(name, array, inputs) for name, array in arrays.items()]
    shaped = {name: array for name, array in arrays.items() if array.squeeze().ndim > 1}
    if len({array.squeeze().shape for array in shaped.values()}) > 1:
        shapes = " and ".join(f"{name} has shape {list(array.shape)}" for name, array in shaped.items())
        raise ValueError(f"{shapes}; give them one shape")
    return flat


def point(name: str, values: Any, inputs: int) -> Floats:
    """Check a user's point or direction, and return it flat and in float64. A silent input is `+inf`."""
    array = as_array(name, values).reshape(-1)
    if array.size != inputs:
        raise ValueError(f"{name} has {array.size} values, but the network takes {inputs} inputs")
    if not array.min() > -math.inf:
        raise ValueError(f"{name} holds NaN or -inf; an input must be finite, or +inf if it never spikes")
    if (sizes := np.where(array < math.inf, np.abs(array), 0)).max() > _LARGEST:
        raise ValueError(f"{name} holds {array[sizes.argmax()]}; the limit is ±{_LARGEST}")
    return array


def checked_box(box: Any, sides: int, each: str, *, may_fix: bool = False) -> Floats:
    """Check a user's box, and return it as `[sides, 2]`.

    `each` says what a side stands for, in messages. With `may_fix`, the ends of a side may be equal.
    """
    bounds = as_array("box", box)
    if bounds.ndim < 2 or bounds.shape[-1] != 2 or bounds.size != 2 * sides:
        raise ValueError(
            f"box needs a [low, high] for each of {sides} {each}s, but has shape {list(bounds.shape)}"
        )
    bounds = bounds.reshape(sides, 2)
    if not np.isfinite(bounds).all():
        raise ValueError("box holds NaN or infinity; its ends must be finite")
    for index, (low, high) in enumerate(bounds):
        if low > high or (low == high and not may_fix):
            raise ValueError(f"box is empty: {each} {index} runs from {low} to {high}")
    return bounds
