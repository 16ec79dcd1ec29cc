"""One neuron's lifted polytope, and the test that recognises its vertices (section 4.3)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.theory._arguments import CausalSet, floats
from firstspike.theory._pieces import pieces


@dataclass(frozen=True, eq=False)
class Polytope:
    """The convex hull of `vertices`, `[2^d − 1, d + 1]`. Vertex `k` is `(−slope, −offset)` of `sets[k]`."""

    sets: tuple[CausalSet, ...]
    vertices: Floats
    ratios: Floats
    """Each weight over the threshold."""

    def __repr__(self) -> str:
        return f"Polytope({len(self.sets)} vertices in {len(self.ratios)} dimensions)"

    @property
    def box_corners(self) -> Floats:
        """The corner of the box `[0, ratios]` whose central projection each vertex is (Theorem 4.1)."""
        return np.where(self.vertices[:, :-1] < 0, self.ratios, 0.0)

    @property
    def upper_hull(self) -> tuple[tuple[int, ...], ...]:
        """The vertices of each upper facet. Facet `i` joins the sets that hold input `i`."""
        return tuple(tuple(np.flatnonzero(column).tolist()) for column in self.box_corners.T)

    def height(self, p: Any) -> Floats:
        """The upper hull over points `[..., d]` of the negated simplex: `min_i p_i / ratios_i`."""
        p = floats("p", p)
        if p.shape[-1:] != self.ratios.shape:
            raise ValueError(f"p has shape {list(p.shape)}, but needs [..., {len(self.ratios)}]")
        return (p / self.ratios).min(axis=-1)


@dataclass(frozen=True, eq=False)
class Recognition:
    """The answer of `recognise_neuron`: true, with `ratios`, or false, with a `reason`."""

    ratios: Floats | None = None
    """Each weight over the threshold."""
    reason: str | None = None
    """The first condition that fails."""

    def __bool__(self) -> bool:
        return self.ratios is not None


def lifted_polytope(weight: Any, threshold: float = 1.0) -> Polytope:
    """The polytope of Definition 4.2, for up to 16 inputs."""
    affine = pieces(weight, threshold)
    vertices = 0.0 - np.column_stack([affine.slopes, affine.offsets])
    return Polytope(affine.sets, vertices, 1 / affine.offsets[: affine.slopes.shape[1]])


def recognise_neuron(points: Any, tolerance: float = 1e-9) -> Recognition:
    """Test whether points `[n, d + 1]`, in any order, are the lifted points of a neuron (Theorem 4.2).

    `tolerance` is relative, so the unit of time does not matter. Raise it to about 1e-5 for
    points that were computed in float32.
    """
    points = floats("points", points)
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError(f"points has shape {list(points.shape)}, but needs [n, inputs + 1]")
    if not 0 <= tolerance < 0.5:
        raise ValueError(f"tolerance must be at least 0 and below 0.5, not {tolerance}")
    p, heights = points[:, :-1], points[:, -1]
    inputs = p.shape[1]
    if len(points) != 2**inputs - 1:
        return Recognition(
            reason=f"a neuron with {inputs} inputs has 2^{inputs} − 1 points, not {len(points)}"
        )
    if heights.max() >= 0:
        return Recognition(reason="a height is not below zero")
    if np.abs(p.sum(axis=1) + 1).max() > tolerance:
        return Recognition(reason="a point is off the hyperplane on which p sums to −1 (equation 20)")

    # A neuron's points project back to a box's corners, whose entries are 0 or the input's ratio.
    corners = p / heights[:, None]
    inside = corners > corners.max(axis=0) / 2
    if not inside.any(axis=1).all() or len(np.unique(inside, axis=0)) < len(points):
        return Recognition(reason="the points do not belong to one nonempty set each (equations 26 and 27)")
    alone = inside & (inside.sum(axis=1, keepdims=True) == 1)
    ratios = -1 / heights[alone.argmax(axis=0)]
    errors = {
        "a point is not zero outside its set (equations 25 and 26)": np.where(inside, 0.0, p),
        "reciprocal heights do not add up (equation 28)": heights * (inside @ ratios) + 1,
        "a point's entries do not match the heights (equation 27)": np.where(
            inside, corners / ratios - 1, 0.0
        ),
    }
    for reason, error in errors.items():
        if np.abs(error).max() > tolerance:
            return Recognition(reason=reason)
    return Recognition(ratios)
