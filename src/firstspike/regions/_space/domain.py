"""The domain of `space` is all inputs, a box or a slice. The engines see it in local coordinates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gmpy2 import mpq

from firstspike._graph.description import Description
from firstspike._graph.legend import Decision
from firstspike._graph.primitives import Linear, RampNeurons
from firstspike._graph.reading import describe_at
from firstspike._graph.slices import Slice, _putting_back, common_offset, restrict
from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_array
from firstspike.regions import _limits
from firstspike.regions._arguments import check_takes_silence, checked_box, network_at, points
from firstspike.regions._coordinates import check_domain, in_coordinates
from firstspike.regions._domain import Domain, output_offset
from firstspike.regions._engines.rational import Partition
from firstspike.regions._engines.rational.coordinates import Coordinates, choose_coordinates


@dataclass(frozen=True, eq=False)
class SpaceDomain:
    """Results are in `x`: the inputs, or on a slice the coordinates of `origin + x @ directions`."""

    description: Description
    box: Floats | None
    origin: Floats | None = None
    directions: Floats | None = None

    @cached_property
    def local(self) -> Coordinates:
        return choose_coordinates(self.description, self.box, self.directions)

    @cached_property
    def anchor(self) -> Floats:
        """The `x` at which the local coordinates are zero."""
        return np.array(self.local.origin, np.float64)

    @cached_property
    def steps(self) -> Floats:
        """The step in `x` of each local coordinate, as `[axes, len(x)]`."""
        steps = np.zeros((len(self.local.free), len(self.anchor)))
        steps[np.arange(len(steps)), self.local.free] = self.local.units
        return steps

    @property
    def unit_volume(self) -> float:
        """The volume in `x` of the local coordinates' unit cube."""
        return float(self.steps.sum(1).prod())

    @cached_property
    def local_box(self) -> Floats:
        """The box in local coordinates, with infinities where a side has no end."""
        if self.box is not None:
            return np.array(self.local.local_box(self.box), np.float64).reshape(-1, 2)
        lowest = -math.inf if self.description.coordinates == "time" else 0
        return np.tile([lowest, math.inf], (len(self.steps), 1))

    @cached_property
    def corners(self) -> Floats | None:
        """The least and the greatest value of each input, as `[2, inputs]`."""
        if self.box is None or self.directions is None:
            return None if self.box is None else self.box.T
        ends = np.sort(self.box.T[..., None] * self.directions, axis=0)
        return self.origin + ends.sum(1)

    @cached_property
    def bounded(self) -> Domain:
        """The domain as the questions see it. They read the vertices of cells, so they need a box."""
        if self.box is None:
            raise ValueError("the shares of the classes and the other questions need a box")
        origin = np.zeros(len(self.box)) if self.origin is None else self.origin
        place = origin, self.directions, self.box, self.anchor, self.steps.sum(1)
        return Domain(self.description, *place, self.restricted[1], self.local.free)

    @cached_property
    def restricted(self) -> tuple[Slice, float]:
        """The network in local coordinates, and the offset that its outputs lack there."""
        if self.directions is None or self.origin is None:
            base, view = self.anchor, restrict(self.description, self.anchor, self.steps)
        else:
            base = self.origin + self.anchor @ self.directions
            view = restrict(self.description, self.origin, self.directions, self.anchor)
            view = replace(view, forms=np.column_stack([view.forms[:, 0], view.forms[:, 1:] @ self.steps.T]))
        restated, delay = _without_common_delays(view)
        return restated, output_offset(view, base) + delay

    def partition(self, exact: bool) -> Partition:
        origin: Any = self.local.origin
        directions = self.steps
        if self.directions is not None and self.origin is not None:
            directions = self.steps @ self.directions
            origin = [
                start
                if start == math.inf
                else mpq(start) + sum(mpq(a) * b for a, b in zip(row, origin, strict=True))
                for start, row in zip(self.origin.tolist(), self.directions.T.tolist(), strict=True)
            ]
        unbounded = None if self.description.coordinates == "time" else [[0, None]] * len(directions)
        box: Any = unbounded if self.box is None else self.local.local_box(self.box)
        return Partition(self.description, origin, directions.tolist(), box, exact)

    def from_local(self, vectors: Floats) -> Floats:
        """Turn local points `(1, z)` and directions `(0, z)` into `x`."""
        found = vectors @ np.vstack([self.anchor, self.steps])
        return found if self.box is None else found.clip(*self.box.T, out=found)

    def functions(self, forms: Floats, gains: Any = 0) -> tuple[Floats, Floats]:
        """Turn forms `[..., 1 + axes]` into slopes and constants in `x`."""
        slopes = np.zeros((*forms.shape[:-1], len(self.anchor)))
        slopes[..., self.local.free] = forms[..., 1:] / self.steps.sum(1)
        if self.local.gains is not None:
            slopes[..., 0] = np.where(forms[..., 0] < math.inf, gains - slopes.sum(-1), 0)
        return slopes, forms[..., 0] - slopes @ self.anchor


def _without_common_delays(view: Slice) -> tuple[Slice, float]:
    """Take out the delay that all paths share, so that it causes no rounding, and return that delay too."""
    in_turn = all(stage.reads.blocks == (stage.index,) for stage in view.stages)
    if not in_turn or view.result.blocks != (len(view.stages),) or view.description.coordinates != "time":
        return view, 0.0
    stages, lacking = [], 0.0
    for stage in view.stages:
        primitive = stage.primitive
        if isinstance(primitive, RampNeurons) and primitive.delay is not None and primitive.weight.any():
            common = common_offset(primitive.delay[primitive.weight != 0])
            lacking += common
            primitive = replace(primitive, delay=(primitive.delay - common).clip(0)) if common else primitive
        if isinstance(primitive, Linear):
            primitive, lacking = _putting_back(primitive, len(stage.sources), lacking), 0.0
        elif lacking:
            primitive, lacking = primitive.without_offset(lacking + getattr(primitive, "offset", 0.0))
        stages.append(replace(stage, primitive=primitive))
    return replace(view, stages=tuple(stages)), lacking


def domain_of(
    network: Any, box: Any, origin: Any, directions: Any, decision: Decision | None, coordinates: str
) -> SpaceDomain:
    if (origin is None) != (directions is None):
        raise ValueError("a slice needs both an origin and directions")
    if origin is None:
        # An empty shape leaves it to the network, and `describe_at` remembers one that has not changed.
        description = describe_at(network, (0,) if box is None else as_array("box", box).shape[:-1])
        description = in_coordinates(description, coordinates)
        domain = _inputs(description if decision is None else replace(description, decision=decision), box)
    else:
        description = network_at(network, "origin", origin, decision, coordinates=coordinates)
        domain = _slice(description, box, origin, directions)
    if domain.corners is not None:
        description.check_within(domain.corners, "box" if origin is None else "the slice")
    check_domain(description, domain.corners, "the box" if origin is None else "the slice", is_box=True)
    return domain


def _inputs(description: Description, box: Any) -> SpaceDomain:
    # A converted network has no outputs outside its box.
    if box is None and description.box is None and description.is_converted:
        raise ValueError(
            "a network that was converted by calibration holds only near its samples; give a box"
        )
    bounds = _box(description.box if box is None else box, description.inputs, "input")
    free = description.inputs if bounds is None else int(np.count_nonzero(np.ptp(bounds, axis=1)))
    if free > _limits.AXES:
        raise ValueError(
            f"the network has {free} inputs{' that the box leaves free' * (free < description.inputs)}, and "
            f"space handles at most {_limits.AXES}; fix the others with equal ends in the box, give an "
            "origin and directions, or use regions.plane, regions.line or regions.around"
        )
    return SpaceDomain(description, bounds)


def _box(box: Any, sides: int, each: str) -> Floats | None:
    return None if box is None else checked_box(box, sides, each, may_fix=True)


def _slice(description: Description, box: Any, origin: Any, directions: Any) -> SpaceDomain:
    given = as_array("directions", directions)
    if given.ndim < 2 or not 1 <= len(given) <= _limits.AXES:
        raise ValueError(
            f"directions must be 1 to {_limits.AXES} inputs of the network, but has shape {list(given.shape)}"
        )
    start, *rows = points(
        description.inputs, origin=origin, **{f"direction {k}": one for k, one in enumerate(given)}
    )
    if np.isinf(rows).any():
        raise ValueError("directions holds infinity; an input that never spikes is +inf in the origin alone")
    steps = np.where(start < math.inf, rows, 0)
    lengths = abs(steps).max(1, keepdims=True)
    if not lengths.all() or np.linalg.matrix_rank(steps / lengths, ROUNDING) < len(steps):
        among = " among the inputs that spike" * bool(np.isinf(start).any())
        raise ValueError(
            f"the directions are linearly dependent{among}, so they span less than {len(steps)} dimensions"
        )
    if box is None and (description.is_converted or description.coordinates != "time"):
        cause = "of a converted network" if description.is_converted else "in exponential coordinates"
        raise ValueError(f"a slice {cause} needs a box")
    check_takes_silence(description, start, "the slice")
    return SpaceDomain(description, _box(box, len(steps), "direction"), start, steps)
