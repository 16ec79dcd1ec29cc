"""The outline is the current cell as a row of points, so that a form is evaluated at all of them at once.

An inner point comes first. The vertices follow, and copies of one of them pad the row to whole vectors.
"""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    all_less,
    any_less,
    full_short,
    load_short,
    multiply_add,
    store,
)
from firstspike.regions._engines.program import CONSTANT, X_SLOPE, Y_SLOPE
from firstspike.regions._engines.ties import CROSSES, INSIDE, OUTSIDE
from firstspike.regions._engines.tiling.polygon import Form, blur, inner_point, margin
from firstspike.regions._engines.tiling.state import Tiler

UNSURE = -1


@short_subroutine
def trace(tiler: Tiler, polygon: np.ndarray) -> None:
    tops, outline = tiler.tops[0], tiler.outline
    points = (len(polygon) // SHORT_LANES + 1) * SHORT_LANES
    if points > outline.shape[1]:
        raise OverflowError
    store(outline[0], points - SHORT_LANES, full_short(outline, polygon[0].x))
    store(outline[1], points - SHORT_LANES, full_short(outline, polygon[0].y))
    length = 0.0
    for k, vertex in enumerate(polygon):
        outline[0, k + 1], outline[1, k + 1] = vertex.x, vertex.y
        length = max(length, blur(vertex))
    outline[0, 0], outline[1, 0] = inner_point(polygon, 0)
    tops.points, tops.blur = points, length


@short_subroutine
def at_points(form: Form, outline: np.ndarray, first: int) -> Any:
    x, y = load_short(outline, first), load_short(outline, outline.shape[1] + first)
    return multiply_add(y, form[Y_SLOPE], multiply_add(x, form[X_SLOPE], form[CONSTANT]))


@short_subroutine
def locate_quickly(tiler: Tiler, line: Form) -> int:
    """Return where the traced polygon lies against a line, or `UNSURE` if it may be tied at a vertex."""
    sure = margin(line, tiler.tops[0].blur)
    above = below = False
    inside = outside = True
    for first in range(0, tiler.tops[0].points, SHORT_LANES):
        values = at_points(line, tiler.outline, first)
        above, inside = above | any_less(sure, values), inside & all_less(sure, values)
        below, outside = below | any_less(values, -sure), outside & all_less(values, -sure)
    if inside | outside:
        return INSIDE if inside else OUTSIDE
    return CROSSES if above & below else UNSURE
