"""What the compiled passes of the questions share."""

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine
from firstspike.regions._cells import Cells


@inlined_subroutine
def value_at(cells: Cells, cell: int, output: int, vertex: int) -> float:
    """The value of one of a cell's forms at one of its vertices."""
    form, point = cells.forms[np.uintp(cell), np.uintp(output)], cells.vertices[np.uintp(vertex)]
    value = form[0]
    for axis in range(len(point)):
        value += form[axis + 1] * point[axis]
    return value
