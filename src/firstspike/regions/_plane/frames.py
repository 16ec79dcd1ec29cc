"""A rectangle on a plane of inputs."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.slices import Slice, restrict
from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_array
from firstspike.regions._arguments import (
    check_same_silence,
    check_takes_silence,
    checked_box,
    point,
    points,
    step_between,
)
from firstspike.regions._coordinates import check_above_zero, check_coordinates, check_domain

_ROOM_ABOVE_ZERO = 0.01


@dataclass(frozen=True, eq=False)
class Frame:
    """The inputs `origin + a·u + b·v` for `(a, b)` in `box = [[a0, a1], [b0, b1]]`."""

    origin: Floats
    u: Floats
    v: Floats
    box: Floats
    samples: Floats | None = None
    """The `(a, b)` of the three samples that the plane was laid through, if it was."""
    shape: tuple[int, ...] | None = None
    """The shape in which the inputs were given, for a network that does not show its own."""

    @staticmethod
    def of(origin: Any, u: Any, v: Any, box: Any) -> "Frame":
        """Make a frame from lists, arrays or tensors, and check that they span a plane."""
        given = as_array("origin", origin)
        return replace(frame(given.size, origin, u, v, box), shape=given.shape)

    def with_box(self, box: Any) -> "Frame":
        """Take another window on the same plane."""
        return replace(self, box=_checked_window(box))

    @property
    def samples_in_box(self) -> dict[int, Floats]:
        """The `(a, b)` of each sample that lies in the box, by its number from 0 to 2."""
        samples = enumerate([] if self.samples is None else self.samples)
        return {k: at for k, at in samples if np.array_equal(at, at.clip(*self.box.T))}

    @property
    def entries(self) -> dict[str, Floats]:
        """The `origin`, `u`, `v` and `box` by name, as a saved plane holds them."""
        return {"origin": self.origin, "u": self.u, "v": self.v, "box": self.box}

    def inputs(self, coordinates: Any) -> Floats:
        """Give the network's inputs at points `[..., 2]` of the plane."""
        return self.origin + np.asarray(coordinates) @ np.stack([self.u, self.v])

    # The geometry works in local coordinates: from the box's point nearest to (0, 0), in powers of two.

    @cached_property
    def anchor(self) -> Floats:
        return np.minimum(np.maximum(0, self.box[:, 0]), self.box[:, 1])

    @cached_property
    def unit(self) -> Floats:
        return np.ldexp(1.0, np.frexp(self.box[:, 1] - self.box[:, 0])[1] - 1)

    @cached_property
    def local_box(self) -> Floats:
        return (self.box - self.anchor[:, None]) / self.unit[:, None]

    def from_local(self, points: Floats) -> Floats:
        return self.anchor + points * self.unit

    @cached_property
    def corners(self) -> Floats:
        """The inputs at the box's corners, as `[4, inputs]`. One that nearly cancels gets its true sign."""
        places, axes = (
            np.array([(1, *place) for place in product(*self.box)]),
            np.array([self.origin, self.u, self.v]),
        )
        corners = places @ axes
        for k, i in np.argwhere(abs(corners) < ROUNDING * (abs(places) @ abs(axes))):
            corners[k, i] = sum(Fraction(a) * Fraction(b) for a, b in zip(places[k], axes[:, i], strict=True))
        return corners

    def restrict(self, description: Description) -> Slice:
        check_takes_silence(description, self.origin, "the plane")
        if description.is_converted:
            description.check_within(self.inputs(list(product(*self.box))), "the plane")
        if description.coordinates != "time":
            check_domain(description, self.corners, "the plane", is_box=True)
        directions = np.array([self.u, self.v]) * self.unit[:, None]
        return restrict(description, self.origin, directions, self.anchor / self.unit)

    def __repr__(self) -> str:
        return f"Frame({len(self.origin)} inputs, box={self.box.tolist()})"


def frame(inputs: int, origin: Any, u: Any, v: Any, box: Any) -> Frame:
    origin, u, v = points(inputs, origin=origin, u=u, v=v)
    for name, direction in ("u", u), ("v", v):
        if np.isinf(direction).any():
            raise ValueError(f"{name} holds infinity; an input that never spikes is +inf in the origin alone")
    u, v = np.where(origin < math.inf, (u, v), 0)
    if _basis(u, v, np.abs(u).max(), np.abs(v).max()) is None:
        among = " among the inputs that spike" * bool(np.isinf(origin).any())
        raise ValueError(f"u and v are collinear (parallel, or one is zero){among}, so they span no plane")
    return Frame(origin, u, v, _checked_window(box))


def _checked_window(box: Any) -> Floats:
    box = checked_box(box, 2, "direction")
    point("box", box, 4)
    return box


def frame_through(
    first: Any, second: Any, third: Any, margin: float = 0.1, *, coordinates: CoordinateSystem = "time"
) -> Frame:
    """Lay a plane through three samples, with its origin at the first and orthonormal axes.

    The box is the smallest that holds the samples, widened on each side by `margin` times its size. With
    `coordinates="exponential"` it shrinks about the samples' centre as far as `z > 0` requires.

    Every function of a plane takes the frame in place of `origin`, `u`, `v` and `box`. Figures then mark the
    samples.

    >>> frame = frame_through([1, 1, 1], [1, 3, 1], [1, 1, 5], margin=0.5)
    >>> frame.samples.tolist(), frame.box.tolist()
    ([[0.0, 0.0], [2.0, 0.0], [0.0, 4.0]], [[-1.0, 3.0], [-2.0, 6.0]])
    """
    given = as_array("the first sample", first)
    inputs = given.size
    names = "the first sample", "the second sample", "the third sample"
    points = np.array([point(*pair, inputs) for pair in zip(names, (first, second, third), strict=True)])
    if not 0 <= margin < math.inf:
        raise ValueError(f"margin must be finite and not negative, not {margin}")
    check_same_silence(**dict(zip(names, points, strict=True)))
    steps, size = step_between(points[0], points), np.abs(points).max(initial=0, where=points < math.inf)
    basis = _basis(steps[1], steps[2], size, size)
    if basis is None:
        raise ValueError("the three samples are collinear (or two are equal), so they span no plane")
    samples = steps @ basis.T
    room = margin * np.ptp(samples, axis=0)
    box = np.column_stack([samples.min(0) - room, samples.max(0) + room])
    through = Frame(points[0], basis[0], basis[1], box, samples, given.shape)
    if coordinates == "time":
        return through
    check_coordinates(coordinates)
    check_above_zero(points, "a sample")
    return _above_zero(through)


def _above_zero(through: Frame) -> Frame:
    """Shrink a frame through positive samples about their centre, until all its inputs are positive."""
    assert through.samples is not None
    centre = through.samples.mean(0)
    middle = through.inputs(centre)
    spikes = middle < math.inf
    if (fall := (1 - through.corners[:, spikes] / middle[spikes]).max()) < 1:
        return through
    return replace(
        through, box=centre[:, None] + (through.box - centre[:, None]) * (1 - _ROOM_ABOVE_ZERO) / fall
    )


def _basis(u: Floats, v: Floats, u_size: float, v_size: float) -> Floats | None:
    """Find orthonormal axes for two vectors, or None if rounding at those sizes could make them collinear."""
    if np.abs(u).max() <= ROUNDING * u_size:
        return None
    first = u / (length := math.sqrt(u @ u))
    across = v - first * (first @ v)
    across -= first * (first @ across)
    if np.abs(across).max() <= ROUNDING * (v_size + u_size * math.sqrt(v @ v) / length):
        return None
    return np.array([first, across / math.sqrt(across @ across)])
