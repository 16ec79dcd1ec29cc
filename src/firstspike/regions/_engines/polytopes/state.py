"""The working memory of one thread of the search for polytopes.

A *form* is a row of `LANES` numbers: the constant, a slope for each axis, zeros, and then its sizes. A
*point* is `(1, z)` for a vertex or `(0, z)` for a direction, in such a row, followed by `CHANNELS` made-up
errors for each axis. The search goes depth first, so every pool is a stack. A full pool raises
`OverflowError`, and the job starts again with larger ones.
"""

from typing import NamedTuple

import numpy as np

from firstspike._graph.ties import CHANNELS, draws
from firstspike._runtime.simd import SHORT_LANES
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.driver import Room
from firstspike.regions._engines.noise import input_noise
from firstspike.regions._engines.program import EXTREME, HINGE, LANES, Program, aligned_zeros

SLOPES, CONSTANT_SIZE, SLOPE_SIZE = range(LANES - 3, LANES)
"""The last entries of a form. `SLOPES` is the sum of their magnitudes."""
NORM, REACH = range(LANES - 2, LANES)
"""The last entries of a point: the sum of its coordinates' magnitudes, and that plus their errors."""
DRAWS = 1024
NO_WALL = -1
MOST_POSTPONED = 7
_MOST_ROOM = Room(64, 256)

FRESH, BENT, SETTLED, SCOUTING, FOLLOWING, GATHERING, CARVING = range(7)
"""What a cell on the stack waits for.

A `FRESH` one goes on with its next unit. That is a hinge whose state is `choice` if it is `BENT`, and has the
state in the row `choice` of `sets` if it is `SETTLED`. Where a neuron or a maximum has several states, the
cell waits as `GATHERING` while pieces of it look for them: one that is `SCOUTING` takes the state at its
inner point, and is then `FOLLOWING` that state. A state met in several pieces is had from the whole cell by
`CARVING`.
"""

SHAPE = [
    # Its run of `members`, of which the first few are lines, and the last of its `walls`.
    *((name, np.int64) for name in ("first", "count", "lines", "wall")),
]
CELL = np.dtype(
    [
        *SHAPE,
        ("mode", np.int64),
        ("choice", np.int64),
        ("stage", np.int64),
        # Its place among the stage's open units. After those come the ones that were postponed for a doubt.
        ("place", np.int64),
        ("postponed", np.int32),
        ("postponed_units", np.int32, (MOST_POSTPONED,)),
        # The conditions of its state before this one hold all over it.
        ("resume", np.int64),
        ("pattern", np.uint64),
        ("name", np.uint64),
        # Its share of the search tree, and its task once a thread has claimed it or an ancestor.
        ("share", np.float64),
        ("task", np.int64),
        # How full the pools are, siblings included.
        *((name, np.int64) for name in ("point_top", "member_top", "wall_top", "set_top")),
    ]
)
SET = np.dtype([*SHAPE, ("pieces", np.int64)])
"""In how many pieces a state was met, and the shape of the last."""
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
        # Of the cell whose states are being looked for.
        ("visit", np.int64),
        ("pieces", np.int64),
        ("gathering", np.int64),
        ("tasks_seen", np.int64),
        ("task_held", np.int64),
        ("done", np.float64),
        # Roughly the operations so far.
        ("work", np.int64),
        # If not zero, the search takes one branch at random, and this is the state of its generator.
        ("luck", np.uint64),
        ("silenced_layer", np.int64),
        # Of the results.
        *((name, np.int64) for name in ("parts", "vertices", "facets", "full")),
        # The scale of the form in hand, and whether a test on the current cell has met a doubtful tie.
        ("scale", np.float64),
        ("in_doubt", np.int64),
        # Whether the search has paused to hand the current cell on, as a doubt.
        ("hands_on", np.int64),
    ]
)


class Heard(NamedTuple):
    """The inputs that one neuron hears in one cell, and then its deadline."""

    forms: Floats
    noise: Floats
    weights: Floats
    inputs: Indices
    times: Floats
    """At the inner point."""
    order: Indices
    counted: np.ndarray
    values: Floats
    """`[inputs, columns]`, at each column of the outline."""
    excess: Floats
    """Of a potential over the threshold, likewise."""


class Searcher(NamedTuple):
    tops: np.ndarray
    cells: np.ndarray
    points: Floats
    members: Indices
    tight: np.ndarray
    """Beside each member, words with a bit for each wall on which it lies. Bit 0 is the wall at infinity."""
    walls: np.ndarray
    wall_forms: Floats
    sets: np.ndarray
    set_states: np.ndarray
    seen: np.ndarray
    forms: Floats
    """Valid for every node that is decided in the current cell. The last but one is always zero."""
    noise: Floats
    states: np.ndarray
    """For each such unit, a byte that says if a hinge is on, or one for each input that is causal or wins."""
    first_states: Indices
    """By stage."""
    open_units: Indices
    """From a stage's first node on, its units that had several states in the cell that began it."""
    open_counts: Indices
    domain: Floats
    """The forms that are positive inside it."""
    outline: Floats
    """The current cell's points as columns, then its lines reversed, then copies of an inner point."""
    line: Floats
    """The form in hand."""
    level: Floats
    """A form about as large as the values whose difference is in hand."""
    values: Floats
    signs: np.ndarray
    sides: Indices
    """Scratch lists of members."""
    masks: np.ndarray
    """Scratch rows like those of `tight`."""
    active: Indices
    draws: Floats
    heard: Heard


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
    own = Searcher(
        np.zeros(1, TOPS),
        np.zeros(cells, CELL),
        np.empty((16 * columns + 4 * cells, LANES + CHANNELS * (size - 1))),
        np.empty(64 * columns + 16 * cells, np.int64),
        np.empty((64 * columns + 16 * cells, words), np.uint64),
        np.empty(4 * cells, WALL),
        np.empty((4 * cells, LANES)),
        np.empty(sets, SET),
        np.empty((sets, taps), np.uint8),
        np.zeros(2 * sets, SEEN),
        aligned_zeros(nodes, LANES),
        input_noise(program, sizes),
        np.zeros(starts[-1], np.uint8),
        starts,
        np.empty(nodes, np.int64),
        np.zeros(len(stages) + 1, np.int64),
        domain,
        aligned_zeros(LANES, columns + SHORT_LANES),
        aligned_zeros(LANES),
        aligned_zeros(LANES),
        np.empty(columns + SHORT_LANES),
        np.empty(columns, np.int8),
        np.empty((LANES, columns), np.int64),
        np.empty((columns, words), np.uint64),
        np.empty((2, int(stages["taps"].max(initial=1))), np.int64),
        draws(DRAWS + LANES),
        Heard(
            aligned_zeros(taps + 1, LANES),
            aligned_zeros(taps + 1, 2 * CHANNELS),
            np.empty(taps + 1),
            np.empty(taps + 1, np.int64),
            np.empty(taps + 1),
            np.empty(taps + 1, np.int64),
            np.empty(taps + 1, np.uint8),
            np.empty((taps + 1, columns + SHORT_LANES)),
            np.empty(columns + SHORT_LANES),
        ),
    )
    given = own.forms[: len(forms)]
    given[:, :size], given[:, SLOPES], given[:, CONSTANT_SIZE:] = forms, abs(forms[:, 1:]).sum(1), sizes
    readers = np.flatnonzero((stages["trailing"] == 0) | (stages["may_hear_silence"] != 0))
    own.tops["size"], own.tops["valued"] = size, len(stages) if outputs else readers.max(initial=0)
    start_again(own)
    return own


def start_again(own: Searcher) -> None:
    """Put all of space on the stack: a line along each axis, and the origin."""
    size = int(own.tops["size"][0])
    own.points[:size], own.tight[:size], own.members[:size] = 0, 0, np.roll(np.arange(size), -1)
    own.points[:size, :size], own.points[1:size, NORM:LANES] = np.eye(size), 1
    root = np.zeros((), CELL)
    root["count"] = root["point_top"] = root["member_top"] = size
    # Names are scrambled sums of a name and a small number, and zero scrambles to zero.
    root["lines"], root["share"], root["name"] = size - 1, 1, 0x9E3779B97F4A7C15
    root["stage"] = root["task"] = own.tops["task_held"] = own.tops["silenced_layer"] = -1
    root["wall"] = NO_WALL
    own.cells[0], own.tops["cell"] = root, 1
