"""A `Searcher` is the working memory of one thread of the search for polytopes.

A form is a row of `LANES` numbers: the constant, a slope for each axis, zeros, and then its sizes. A point is
`(1, z)` for a vertex or `(0, z)` for a direction, in such a row, followed by `CHANNELS` made-up errors for
each axis. The search goes depth first, so every pool is a stack. A full pool raises `OverflowError`, and the
search starts again with larger pools.
"""

from typing import NamedTuple

import numpy as np

from firstspike._graph.ties import CHANNELS, draws
from firstspike._runtime.simd import SHORT_LANES
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.driver import Room
from firstspike.regions._engines.noise import input_noise
from firstspike.regions._engines.program import EXTREME, HINGE, LANES, Program, aligned_zeros
from firstspike.regions._engines.windows import Ranking, first_orders

SLOPES, CONSTANT_SIZE, SLOPE_SIZE = range(LANES - 3, LANES)
"""A form ends with the sum of its slopes' magnitudes, the size of its constant and the size of its slopes."""
NORM, REACH = range(LANES - 2, LANES)
"""A point's row ends with the sum of its coordinates' magnitudes, and that sum plus their errors."""
DRAWS = 1024
NO_WALL = -1
MOST_POSTPONED = 7
_MOST_ROOM = Room(64, 256)
UNDECIDED, FOLDED, DROPPED = range(3)

FRESH, BENT, SETTLED, SCOUTING, FOLLOWING, GATHERING, CARVING = range(7)
"""The mode of a cell on the stack says how the search goes on with it.

A `FRESH` cell goes on with its next unit, whose state is unknown. In a `BENT` cell that unit is a hinge with
the state `choice`. In a `SETTLED` cell it has the state in the row `choice` of `sets`.

Where a neuron or a maximum has several states, the cell waits as `GATHERING` while pieces of it look for
them. A `SCOUTING` piece takes the state at its inner point, and is then `FOLLOWING` that state to its bounds.
If several pieces have one state, `CARVING` cuts that state's whole region out of the cell anew.
"""

SHAPE = [
    # A shape is a run of `members`, of which the first few are lines, and the last of its `walls`.
    *((name, np.int64) for name in ("first", "count", "lines", "wall")),
]
CELL = np.dtype(
    [
        *SHAPE,
        ("mode", np.int64),
        ("choice", np.int64),
        ("stage", np.int64),
        # The next unit is at this place among the stage's open units, which the postponed ones follow.
        ("place", np.int64),
        ("postponed", np.int32),
        ("postponed_units", np.int32, (MOST_POSTPONED,)),
        # The conditions of its state before this one hold all over it.
        ("resume", np.int64),
        ("pattern", np.uint64),
        ("name", np.uint64),
        # A cell has a share of the search tree, and a task once a thread has claimed it or an ancestor.
        ("share", np.float64),
        ("task", np.int64),
        # How full the pools are, siblings included.
        *((name, np.int64) for name in ("point_top", "member_top", "wall_top", "set_top")),
    ]
)
SET = np.dtype([*SHAPE, ("pieces", np.int64)])
"""A set tells in how many pieces a state was met, and keeps the shape of the last piece."""
SEEN = np.dtype([("key", np.uint64), ("visit", np.int64), ("row", np.int64)])
WALL = np.dtype([("earlier", np.int64), ("bit", np.int64), ("stage", np.int64)])
TOPS = np.dtype(
    [
        *((name, np.int64) for name in ("cell", "point", "member", "wall", "set")),
        # The length of a point without its sizes, and the columns of the outline before the inner point.
        ("size", np.int64),
        ("columns", np.int64),
        # How many stages have values that are read. Of the others, only the states matter.
        ("valued", np.int64),
        # How many inputs the unit in hand hears.
        ("heard", np.int64),
        # These describe its window, as `windows` explains.
        *((name, np.int64) for name in ("must_fire", "timed", "monotone")),
        ("folded_until", np.float64),
        # The stage whose inputs are ranked in the current cell starts at this node, and has so many ranks.
        ("ranked", np.int64),
        ("ranks", np.int64),
        # A cell that gathers its states has a serial number, a count of its pieces, and a place on the stack.
        ("visit", np.int64),
        ("pieces", np.int64),
        ("gathering", np.int64),
        ("tasks_seen", np.int64),
        ("task_held", np.int64),
        ("done", np.float64),
        # This counts the operations so far, roughly.
        ("work", np.int64),
        # If not zero, the search takes one branch at random, and this is the state of its generator.
        ("seed", np.uint64),
        ("silenced_layer", np.int64),
        # These count what the results hold so far, and tell whether they are full.
        *((name, np.int64) for name in ("parts", "vertices", "facets", "full")),
        # The scale of the cut, and whether a test on the current cell has met a doubtful tie.
        ("scale", np.float64),
        ("in_doubt", np.int64),
        # Whether the search has paused to hand the current cell on, as a doubt.
        ("hands_on", np.int64),
    ]
)


class Heard(NamedTuple):
    """These arrays describe the arrivals at one neuron in one cell, and after them its deadline."""

    forms: Floats
    noise: Floats
    weights: Floats
    inputs: Indices
    times: Floats
    """These are the times of the arrivals at the cell's inner point."""
    order: Indices
    counted: np.ndarray
    """The potential that is being examined sums the arrivals that are marked here."""
    in_bound: Indices
    """The bound on the potential at a summit sums the arrivals that are marked here."""
    values: Floats
    """These are the times of the arrivals at each column of the outline, as `[inputs, columns]`."""
    excess: Floats
    """This is how far the bound on the potential lies above the threshold, at each column of the outline."""
    marks: np.ndarray
    """Each input of the stage is marked as `UNDECIDED`, `FOLDED` or `DROPPED`."""
    folded_charge: Floats
    """The charge of the folded inputs is kept as its form, its two rows of noise, and its numbers."""


class Searcher(NamedTuple):
    tops: np.ndarray
    """This one record holds the top of each stack, and all other single numbers."""
    cells: np.ndarray
    """This is the stack of cells. Its last entry is kept for the cell that is being searched."""
    points: Floats
    members: Indices
    tight: np.ndarray
    """Each member has a bit for each wall on which it lies. Bit 0 is the wall at infinity."""
    walls: np.ndarray
    wall_forms: Floats
    sets: np.ndarray
    set_states: np.ndarray
    seen: np.ndarray
    forms: Floats
    """Each node that is decided in the current cell has its form here. The last but one is always zero."""
    noise: Floats
    states: np.ndarray
    """A hinge has a byte for being on. Other units have one for each input, if it is causal or wins."""
    first_states: Indices
    """The `states` of each stage begin here."""
    open_units: Indices
    """Each stage lists its open units here, from the place of its first node on."""
    open_counts: Indices
    domain: Floats
    """The domain is where all these forms are positive."""
    outline: Floats
    """The columns are the current cell's members, then its lines reversed, then copies of an inner point."""
    inner: Floats
    """This is the inner point before it is normalised."""
    cut: Floats
    """This is the form whose sign on the current cell is being tested."""
    level: Floats
    """This form is about as large as the two values whose difference is the cut."""
    values: Floats
    """These are the values of the cut at the columns of the outline, and `signs` are their signs."""
    signs: np.ndarray
    above: Indices
    """A split lists the members `above` and `below` the cut, and the first word of walls of those below."""
    below: Indices
    below_walls: np.ndarray
    near: Indices
    """These members below the cut may share an edge with one member above it."""
    facet_walls: np.ndarray
    """Recording facets needs two rows of bits: the walls met so far, and those common to one facet."""
    faces: Indices
    """A volume is summed over nested faces. Each depth has a face's members, their count, and its walls."""
    face_sizes: Indices
    face_walls: np.ndarray
    term_rows: Indices
    """A weighted sum lists the row of weights and the node of each of its terms that is not zero."""
    term_nodes: Indices
    draws: Floats
    heard: Heard
    ranking: Ranking
    orders: np.ndarray
    """Beside the program's sources is the order of each stage's inputs in the last cell that ranked them."""


def first_states(stages: np.ndarray) -> Indices:
    sizes = np.where(stages["kind"] >= HINGE, stages["units"] * stages["taps"], 0)
    return np.append(0, sizes.cumsum())


def begin(
    program: Program, forms: Floats, sizes: Floats, domain: Floats, room: Room, outputs: bool
) -> Searcher:
    if room.pools > _MOST_ROOM.pools or room.words > _MOST_ROOM.words:
        raise ValueError(
            "a cell has too many vertices or facets, or one unit has too many states in it; choose a smaller "
            "box, or fewer inputs or directions"
        )
    stages, size, nodes = program.stages, forms.shape[1], len(program.draws)
    taps = int(stages["taps"][stages["kind"] >= EXTREME].max(initial=1))
    columns, words = room.pools * max(128, 16 << size), room.words
    # Each unit can add to the depth of the search.
    cells = room.pools * (512 + min(int(stages["units"][stages["kind"] >= HINGE].sum()), 1 << 14))
    starts, sets = first_states(stages), room.pools**2 * 1024
    members, widest = 64 * columns + 16 * cells, int(stages["taps"].max(initial=1))
    searcher = Searcher(
        tops=np.zeros(1, TOPS),
        cells=np.zeros(cells, CELL),
        points=np.empty((16 * columns + 4 * cells, LANES + CHANNELS * (size - 1))),
        members=np.empty(members, np.int64),
        tight=np.empty((members, words), np.uint64),
        walls=np.empty(4 * cells, WALL),
        wall_forms=np.empty((4 * cells, LANES)),
        sets=np.empty(sets, SET),
        set_states=np.empty((sets, taps), np.uint8),
        seen=np.zeros(2 * sets, SEEN),
        forms=aligned_zeros(nodes, LANES),
        noise=input_noise(program, sizes),
        states=np.zeros(starts[-1], np.uint8),
        first_states=starts,
        open_units=np.empty(nodes, np.int64),
        open_counts=np.zeros(len(stages) + 1, np.int64),
        domain=domain,
        outline=aligned_zeros(LANES, columns + SHORT_LANES),
        inner=aligned_zeros(LANES),
        cut=aligned_zeros(LANES),
        level=aligned_zeros(LANES),
        values=np.empty(columns + SHORT_LANES),
        signs=np.empty(columns, np.int8),
        above=np.empty(columns, np.int64),
        below=np.empty(columns, np.int64),
        below_walls=np.empty(columns, np.uint64),
        near=np.empty(columns, np.int64),
        facet_walls=np.empty((2, words), np.uint64),
        faces=np.empty((size, columns), np.int64),
        face_sizes=np.empty(size, np.int64),
        face_walls=np.empty((2 * size, words), np.uint64),
        term_rows=np.empty(widest, np.int64),
        term_nodes=np.empty(widest, np.int64),
        draws=draws(DRAWS + LANES),
        heard=Heard(
            forms=aligned_zeros(taps + 1, LANES),
            noise=aligned_zeros(taps + 1, 2 * CHANNELS),
            weights=np.empty(taps + 1),
            inputs=np.empty(taps + 1, np.int64),
            times=np.empty(taps + 1),
            order=np.empty(taps + 1, np.int64),
            counted=np.empty(taps + 1, np.uint8),
            in_bound=np.empty(taps + 1, np.int64),
            values=np.empty((taps + 1, columns + SHORT_LANES)),
            excess=np.empty(columns + SHORT_LANES),
            marks=np.empty(taps, np.uint8),
            folded_charge=aligned_zeros(4, LANES),
        ),
        ranking=Ranking.with_room(taps),
        orders=first_orders(program),
    )
    given = searcher.forms[: len(forms)]
    given[:, :size], given[:, SLOPES], given[:, CONSTANT_SIZE:] = forms, abs(forms[:, 1:]).sum(1), sizes
    readers = np.flatnonzero((stages["trailing"] == 0) | (stages["may_hear_silence"] != 0))
    searcher.tops["size"], searcher.tops["valued"] = size, len(stages) if outputs else readers.max(initial=0)
    start_again(searcher)
    return searcher


def start_again(searcher: Searcher) -> None:
    """Put all of space on the stack: a line along each axis, and the origin."""
    size = int(searcher.tops["size"][0])
    searcher.points[:size] = 0
    searcher.tight[:size] = 0
    searcher.members[:size] = np.roll(np.arange(size), -1)
    searcher.points[:size, :size], searcher.points[1:size, NORM:LANES] = np.eye(size), 1
    root = np.zeros((), CELL)
    root["count"] = root["point_top"] = root["member_top"] = size
    # Names are scrambled sums of a name and a small number, and zero scrambles to zero.
    root["lines"], root["share"], root["name"] = size - 1, 1, 0x9E3779B97F4A7C15
    root["stage"] = root["task"] = searcher.tops["task_held"] = searcher.tops["silenced_layer"] = -1
    root["wall"] = NO_WALL
    searcher.cells[0], searcher.tops["cell"] = root, 1
