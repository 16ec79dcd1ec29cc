"""These kernels compute with forms on the plane, and cut a convex polygon by one.

A form is `(constant, x slope, y slope, size of the constant, size of the slopes)`. A polygon is a run of
counter-clockwise vertices, each of which also carries the edge that leaves it.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.records import copy_record
from firstspike._runtime.short_loops import short_subroutine
from firstspike.regions._engines.program import CONSTANT, CONSTANT_SIZE, SLOPE_SIZE, X_SLOPE, Y_SLOPE
from firstspike.regions._engines.ties import CROSSES, is_doubtful, place_of, sign_of

Form = tuple[float, float, float, float, float]

VERTEX = np.dtype(
    [
        ("x", np.float64),
        ("y", np.float64),
        # Two vectors span the parallelogram in which rounding may have left the vertex.
        ("first_error", np.float64, (2,)),
        ("second_error", np.float64, (2,)),
        # The form of the edge is positive inside.
        ("edge", np.float64, (5,)),
        # Polygons on the two sides of one cut give it the same number.
        ("cut", np.uint64),
        ("layer", np.int64),
    ]
)


@short_subroutine
def read(numbers: np.ndarray) -> Form:
    return numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]


@short_subroutine
def write(numbers: np.ndarray, form: Form) -> None:
    numbers[0], numbers[1], numbers[2], numbers[3], numbers[4] = form


@short_subroutine
def constant(value: float) -> Form:
    return value, 0.0, 0.0, abs(value), 0.0


@short_subroutine
def plus(form: Form, weight: float, other: Form) -> Form:
    return (
        form[CONSTANT] + weight * other[CONSTANT],
        form[X_SLOPE] + weight * other[X_SLOPE],
        form[Y_SLOPE] + weight * other[Y_SLOPE],
        form[CONSTANT_SIZE] + abs(weight) * other[CONSTANT_SIZE],
        form[SLOPE_SIZE] + abs(weight) * other[SLOPE_SIZE],
    )


@short_subroutine
def times(form: Form, weight: float) -> Form:
    return (
        weight * form[CONSTANT],
        weight * form[X_SLOPE],
        weight * form[Y_SLOPE],
        abs(weight) * form[CONSTANT_SIZE],
        abs(weight) * form[SLOPE_SIZE],
    )


@short_subroutine
def at(form: Form, x: float, y: float) -> float:
    return form[CONSTANT] + form[X_SLOPE] * x + form[Y_SLOPE] * y


@short_subroutine
def tolerance(form: Form, x: float, y: float) -> float:
    return ROUNDING * (form[CONSTANT_SIZE] + form[SLOPE_SIZE] * (abs(x) + abs(y)))


@short_subroutine
def spread(vertex: Any) -> float:
    first, second = vertex.first_error, vertex.second_error
    return abs(first[0]) + abs(first[1]) + abs(second[0]) + abs(second[1])


@short_subroutine
def _change(form: Form, step: np.ndarray) -> float:
    return abs(form[X_SLOPE] * step[0] + form[Y_SLOPE] * step[1])


@short_subroutine
def side(form: Form, vertex: Any) -> int:
    """Return the sign of a form at a vertex, or zero if rounding in either could explain it."""
    slack = _change(form, vertex.first_error) + _change(form, vertex.second_error)
    return sign_of(at(form, vertex.x, vertex.y), slack + tolerance(form, vertex.x, vertex.y))


@short_subroutine
def locate(form: Form, polygon: np.ndarray) -> int:
    """Return where a polygon lies against the half-plane on which a form is positive."""
    positive = negative = False
    for vertex in polygon:
        sign = side(form, vertex)
        positive |= sign > 0
        negative |= sign < 0
    return place_of(positive, negative)


@short_subroutine
def _terms(form: Form, x: float, y: float) -> float:
    return abs(form[CONSTANT]) + abs(form[X_SLOPE] * x) + abs(form[Y_SLOPE] * y)


@short_subroutine
def is_doubtful_at(form: Form, x: float, y: float, level: Form, scale: float) -> bool:
    """Return whether a form's tie at a point is doubtful. The form subtracts values of about `level`."""
    return is_doubtful(at(form, x, y), _terms(form, x, y) + _terms(level, x, y), at(level, x, y), scale)


@short_subroutine
def has_doubtful_tie(form: Form, vertex: Any, level: Form, scale: float) -> bool:
    return not side(form, vertex) and is_doubtful_at(form, vertex.x, vertex.y, level, scale)


@short_subroutine
def locate_warily(form: Form, polygon: np.ndarray, level: Form, scale: float, in_doubt: np.ndarray) -> int:
    """Do as `locate`, and raise the flag `in_doubt[0]` if a doubtful tie has spared the polygon a cut."""
    place = locate(form, polygon)
    for vertex in polygon[: 0 if place == CROSSES else len(polygon)]:
        in_doubt[0] |= has_doubtful_tie(form, vertex, level, scale)
    return place


@short_subroutine
def encloses(form: Form, polygon: np.ndarray) -> bool:
    """Return whether a form is surely positive at every vertex."""
    for vertex in polygon:  # noqa: SIM110, since Numba has no generator expressions
        if side(form, vertex) <= 0:
            return False
    return True


@short_subroutine
def extent(form: Form, polygon: np.ndarray) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for vertex in polygon:
        value = at(form, vertex.x, vertex.y)
        low, high = min(low, value), max(high, value)
    return low, high


@short_subroutine
def blur(vertex: Any) -> float:
    """Return a length that, times a form's slope size, is more than `side` allows at the vertex."""
    return 2 * spread(vertex) + 4 * ROUNDING * (abs(vertex.x) + abs(vertex.y))


@short_subroutine
def margin(form: Form, length: float) -> float:
    """Return a value beyond which a form's sign is sure, given the largest `blur` in the polygon."""
    return 4 * ROUNDING * form[CONSTANT_SIZE] + form[SLOPE_SIZE] * length


@short_subroutine
def _uneven_share(k: int, attempt: int) -> float:
    """Weigh a vertex in an inner point. The weight is irregular, to miss a symmetric network's lines."""
    turn = 0.5 + (k + 1) * (0.6180339887498949 + 0.1414213562373095 * attempt)
    return 0.3 + (turn - np.floor(turn)) ** 2


@short_subroutine
def inner_point(polygon: np.ndarray, attempt: int) -> tuple[float, float]:
    x = y = total = 0.0
    for k, vertex in enumerate(polygon):
        share = _uneven_share(k, attempt)
        x, y, total = x + share * vertex.x, y + share * vertex.y, total + share
    return x / total, y / total


@short_subroutine
def area(polygon: np.ndarray) -> float:
    twice, first = 0.0, polygon[0]
    for k in range(2, len(polygon)):
        near, far = polygon[k - 1], polygon[k]
        twice += (near.x - first.x) * (far.y - first.y) - (near.y - first.y) * (far.x - first.x)
    return twice / 2


@short_subroutine
def perimeter(polygon: np.ndarray) -> float:
    """Return the length of a polygon's edges along the axes."""
    length, last = 0.0, polygon[-1]
    for vertex in polygon:
        length, last = length + abs(vertex.x - last.x) + abs(vertex.y - last.y), vertex
    return length


@short_subroutine
def copy(polygon: np.ndarray, target: np.ndarray) -> None:
    if len(polygon) > len(target):
        raise OverflowError
    for k in range(len(polygon)):
        copy_record(polygon[k], target[k])


@short_subroutine
def split(
    polygon: np.ndarray, form: Form, cut: np.uint64, layer: int, inside: np.ndarray, outside: np.ndarray
) -> tuple[int, int]:
    """Write the two parts of a polygon that a form `CROSSES`, and return their numbers of vertices."""
    count = len(polygon)
    if count + 1 > min(len(inside), len(outside)):
        raise OverflowError
    line = times(form, 1 / (abs(form[X_SLOPE]) + abs(form[Y_SLOPE])))
    leave = enter = changes = 0
    after = side(form, polygon[0])
    for k in range(count - 1, -1, -1):
        here = side(form, polygon[np.uintp(k)])
        leave, enter = leave + k * (here > after), enter + k * (here < after)
        changes, after = changes + (here != after) + (here == 0), here
    leaves_at_vertex = enters_at_vertex = False
    if changes != 2:
        leave, leaves_at_vertex = _crossing(polygon, form, 1)
        enter, enters_at_vertex = _crossing(polygon, form, -1)

    copy_record(polygon[enter], inside[0])
    copy_record(polygon[leave], outside[0])
    if not enters_at_vertex:
        _move_to(inside[0], line)
    if not leaves_at_vertex:
        _move_to(outside[0], line)
    inner = _close(polygon, enter, leave, leaves_at_vertex, inside, outside[0], line, cut, layer)
    outer = _close(polygon, leave, enter, enters_at_vertex, outside, inside[0], times(line, -1.0), cut, layer)
    return inner, outer


@short_subroutine
def clip(polygons: np.ndarray, count: int, bound: Form, cut: np.uint64, layer: int) -> int:
    """Clip the polygon in the first of three buffers to where a form that `CROSSES` it is positive."""
    kept, _ = split(polygons[0, :count], bound, cut, layer, polygons[1], polygons[2])
    copy(polygons[1, :kept], polygons[0])
    return kept


@short_subroutine
def _crossing(polygon: np.ndarray, form: Form, sign: int) -> tuple[int, bool]:
    """Go on from where the form has most of a sign, to the edge or vertex at which it loses that sign."""
    start, most = 0, 0.0
    for k in range(len(polygon)):
        value = sign * at(form, polygon[k].x, polygon[k].y) * abs(side(form, polygon[k]))
        if value > most:
            start, most = k, value
    found, at_vertex, nearest, k = start, False, np.inf, start
    while True:
        k = k + 1 if k + 1 < len(polygon) else 0
        here = side(form, polygon[k]) * sign
        if here < 0:
            return found, at_vertex
        distance = abs(at(form, polygon[k].x, polygon[k].y))
        if here > 0:
            found, at_vertex, nearest = k, False, np.inf
        elif distance < nearest:
            found, at_vertex, nearest = k, True, distance


@short_subroutine
def _move_to(vertex: Any, line: Form) -> None:
    """Slide a vertex along its edge to a line.

    Starting from the edge's point nearest the origin, not from a far corner, keeps the error local.
    """
    edge = read(vertex.edge)
    foot = -edge[CONSTANT] / (edge[X_SLOPE] ** 2 + edge[Y_SLOPE] ** 2)
    inverse = 1 / (edge[X_SLOPE] * line[Y_SLOPE] - edge[Y_SLOPE] * line[X_SLOPE])
    along = -at(line, foot * edge[X_SLOPE], foot * edge[Y_SLOPE]) * inverse
    x, y = foot * edge[X_SLOPE] - along * edge[Y_SLOPE], foot * edge[Y_SLOPE] + along * edge[X_SLOPE]
    on_edge, on_line = tolerance(line, x, y) * inverse, tolerance(edge, x, y) * inverse
    vertex.x, vertex.y = x, y
    vertex.first_error[0], vertex.first_error[1] = -edge[Y_SLOPE] * on_edge, edge[X_SLOPE] * on_edge
    vertex.second_error[0], vertex.second_error[1] = -line[Y_SLOPE] * on_line, line[X_SLOPE] * on_line


@short_subroutine
def _close(
    polygon: np.ndarray,
    first: int,
    last: int,
    ends_at_vertex: bool,
    part: np.ndarray,
    end: Any,
    line: Form,
    cut: np.uint64,
    layer: int,
) -> int:
    """Continue `part` with the vertices after `first` up to `last`, and close it along the cut from `end`."""
    count, k = 1, first
    while k != last:
        k = k + 1 if k + 1 < len(polygon) else 0
        copy_record(polygon[k], part[count])
        count += 1
    count -= ends_at_vertex
    copy_record(end, part[count])
    write(part[count].edge, line)
    part[count].cut, part[count].layer = cut, layer
    return count + 1
