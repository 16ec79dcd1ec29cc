"""These functions measure one cell, also when some of its vertices are very far away."""

from gmpy2 import mpq

from firstspike.regions._engines.rational.cell import RationalCell, Vector, dot, rational_point
from firstspike.regions._engines.rational.rounding import margin, thin

_NEAR = 2**12


def central_point(cell: RationalCell) -> Vector:
    """Return an interior point that is not much further from the origin than it must be."""
    point = cell.inner_point()
    reach = max(map(abs, point[1:]), default=0)
    radius = 16
    while radius * _NEAR * point[0] < reach:
        if (core := _within(cell, radius)) and not thin(core):
            return (_within(cell, 2 * radius) or core).inner_point()
        radius *= 16
    return point


def is_bounded(cell: RationalCell, facets: list[int], point: Vector) -> bool:
    """Return whether the cell ends in every direction. Facets that are parallel up to rounding never meet."""
    if cell.lines:
        return False
    halfspaces = [cell.halfspaces[index] for index in facets]
    for generator in cell.generators:
        direction = [a * point[0] - b * generator[0] for a, b in zip(generator, point, strict=True)]
        if any(direction) and all(
            dot(side.normal, direction) >= -margin(cell, side, direction) for side in halfspaces
        ):
            return False
    return True


def _within(cell: RationalCell, radius: int) -> RationalCell | None:
    return cell.within([(mpq(-radius), mpq(radius))] * (len(cell.generators[0]) - 1))


def volume(cell: RationalCell) -> mpq:
    """Return the volume of a cell that has no rays or lines."""
    corners = [rational_point(generator) for generator in cell.generators]
    walls = [{k for k, tight in enumerate(cell.tight) if tight >> index & 1} for index in cell.facets()]

    def pyramids(face: frozenset[int], steps: list[list[mpq]]) -> mpq:
        """Sum the pyramids from a face's first vertex. `steps` lead to the earlier tips, in echelon form."""
        if len(steps) == len(corners[0]):
            return mpq(1)
        total, tip = mpq(0), min(face)
        for base in {face & wall for wall in walls if tip not in wall} - {frozenset()}:
            step = [a - b for a, b in zip(corners[min(base)], corners[0], strict=True)]
            for earlier in steps:
                axis = next(k for k, entry in enumerate(earlier) if entry)
                factor = step[axis] / earlier[axis]
                step = [a - factor * b for a, b in zip(step, earlier, strict=True)]
            # A base that is too small for a facet runs out of vertices, and adds nothing.
            total += abs(next(filter(None, step))) * pyramids(base, [*steps, step])
        return total / (len(steps) + 1)

    return pyramids(frozenset(range(len(corners))), [])
