"""A piece of the domain that float64 could not decide, as a compiled engine hands it on."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from firstspike._graph.patterns import States
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Doubt:
    """A convex cell in local coordinates, in which an engine has met a doubtful tie.

    The states of all units before some point hold all over the cell. Every pattern that begins with those
    states and occurs in the cell is still to be found.
    """

    name: Hashable
    """The same in every search that meets this cell."""
    walls: Floats
    """`[walls, 1 + d]`: forms that are positive inside the cell. The domain's own walls are left out."""
    sizes: Floats
    """`[walls, 2]`: the size of each wall's constant, and that of its slopes."""
    point: Floats
    """A point inside the cell."""
    reach: float
    """The largest sum of the magnitudes of a vertex's coordinates, or `inf` if the cell has no end."""
    stage: int = -1
    """The stage of the program that was under way. Earlier stages have their states."""
    open_units: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    """The units of that stage whose states are still to be found."""
    states: States | None = None
    """The states by stage of the program, if the engine keeps them. Otherwise they are those at `point`."""
    rim: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The vertices of a polygon. Its neighbours know its edges by the names that these hold."""
