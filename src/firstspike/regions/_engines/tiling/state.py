"""A `Tiler` is the working memory of one thread of the tiling.

The search goes depth first, so every pool is a stack. A full pool raises `OverflowError`, and the job
starts again with larger ones.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine
from firstspike._support.arrays import Floats
from firstspike.regions._engines.noise import input_noise
from firstspike.regions._engines.program import (
    CONSTANT_SIZE,
    EXTREME,
    LANES,
    Program,
    aligned_zeros,
    padded,
    sparse_zeros,
)
from firstspike.regions._engines.tiling.polygon import VERTEX
from firstspike.regions._engines.windows import Ranking, first_orders

CELL = np.dtype(
    [
        ("first_vertex", np.int64),
        ("vertices", np.int64),
        ("stage", np.int64),
        # These units of that stage had several states in the parent cell.
        ("first_open", np.int64),
        ("open", np.int64),
        # This tells whether one of those units is open only because of a doubt.
        ("is_wary", np.int32),
        # So many of its ancestors were cut in half to narrow a doubt down.
        ("halvings", np.int32),
        ("pattern", np.uint64),
        ("name", np.uint64),
        # A cell has a share of the search tree, and a task once a thread has claimed it or an ancestor.
        ("share", np.float64),
        ("task", np.int64),
        # The last split decided the state of this node, which has this form here.
        ("node", np.int64),
        ("form", np.float64, (5,)),
        # The outputs start from this row of `sums` and `varying`, or from their stage's row if it is 0.
        ("settled", np.int64),
        # These tell how full the pools are, siblings included.
        ("vertex_top", np.int64),
        ("unit_top", np.int64),
        ("index_top", np.int64),
    ]
)
UNIT = np.dtype(
    [
        ("node", np.int64),
        # These sum the folded inputs: the threshold plus Σ w·arrival, Σ w less the drain, and the keys.
        ("charge", np.float64, (5,)),
        ("weight", np.float64),
        ("members", np.uint64),
        ("drain", np.float64),
        # These are the drain plus the folded inhibitions' magnitude, and the latest folded arrival.
        ("opposing", np.float64),
        ("folded_until", np.float64),
        # This tells whether a signed neuron's potential rises whichever undecided inputs have come.
        ("monotone", np.int64),
        # This is the charge at the point where the unit was last solved.
        ("level", np.float64),
        # The undecided inputs are listed in `indices`. `timed` tells whether the deadline is undecided.
        ("first_undecided", np.int64),
        ("undecided", np.int64),
        ("timed", np.int64),
        # If the unit is `simple`, this line decides its state. Otherwise it lies above its spike time.
        ("simple", np.int64),
        ("line", np.float64, (5,)),
    ]
)
SEEN = np.dtype([("state", np.uint64), ("visit", np.int64), ("cell", np.int64)])
TOPS = np.dtype(
    [
        ("cell", np.int64),
        ("vertex", np.int64),
        ("unit", np.int64),
        ("index", np.int64),
        ("visit", np.int64),
        ("tasks_seen", np.int64),
        ("task_held", np.int64),
        # The rectangle has this area, and this share of it is done.
        ("area", np.float64),
        ("done", np.float64),
        ("silenced_layer", np.int64),
        # These count what the results hold so far, and tell whether they are full.
        ("tiles", np.int64),
        ("corners", np.int64),
        ("full", np.int64),
        # These describe the current cell's outline.
        ("points", np.int64),
        ("blur", np.float64),
        # So many stages have their noise up to date.
        ("traced", np.int64),
        # This tells whether the search has paused to hand the current cell on, as a doubt.
        ("hands_on", np.int64),
    ]
)


class Scratch(NamedTuple):
    """These arrays serve one neuron in one cell, with a row for each of its undecided inputs."""

    arrivals: Floats
    """A row holds an input's form, its weight, its value at a point and its node."""
    noise: Floats
    """Unlike the others, this has a row for every node."""
    order: np.ndarray
    counted: np.ndarray
    marks: np.ndarray
    values: Floats
    """This holds the spike time at each point of the outline, and then each arrival."""
    polygons: np.ndarray
    """Clipping works in these three buffers."""
    weights: Floats
    in_doubt: np.ndarray
    """This one flag is raised when a test on the current cell has met a doubtful tie."""


class Tiler(NamedTuple):
    tops: np.ndarray
    cells: np.ndarray
    vertices: np.ndarray
    units: np.ndarray
    indices: np.ndarray
    forms: Floats
    """The forms have the shape `[5, nodes]`, and are valid for the nodes that are decided in the cell."""
    sums: Floats
    """A linear stage keeps its sums over the inputs that do not vary in the parent cell, and a screened stage
    keeps its last forms. The rows of `settle_outputs` follow, and the last row is a scratch."""
    varying: np.ndarray
    """Each row of `sums` has a row here, with the number of inputs that do vary, and then those inputs."""
    patterns: np.ndarray
    """These are the current cell's hashes before any layer, and after each."""
    outline: Floats
    """The first row holds the points' x, and the second their y."""
    screen: Floats
    clearance: Floats
    pieces: np.ndarray
    piece_ends: np.ndarray
    seen: np.ndarray
    orders: np.ndarray
    """Beside the program's sources is the order of each stage's inputs in the last cell that ranked them."""
    shared_ranking: Ranking
    """This ranks the inputs of the stage that is being opened."""
    members_before: np.ndarray
    """For each of its ranks, this is the sum of the keys of the inputs before that rank."""
    gathered: Floats
    """The forms of that stage's inputs are copied here if they are not consecutive nodes."""
    heard: Floats
    """`hear_tile` writes its findings here."""
    unit_ranking: Ranking
    """This ranks the undecided inputs of the neuron in hand."""
    scratch: Scratch


def begin(program: Program, forms: Floats, sizes: Floats, corners: np.ndarray, room: int) -> Tiler:
    stages = program.stages
    choosing = stages[stages["kind"] >= EXTREME]
    inputs, units = int(choosing["taps"].max(initial=1)), int(stages["units"].max(initial=1))
    synapses = int((choosing["taps"] * choosing["units"]).max(initial=1))
    cells = room * (256 + 4 * max(inputs, min(units, 1024)))
    rows = len(stages) + units.bit_length()
    tiler = Tiler(
        np.zeros(1, TOPS),
        np.empty(cells, CELL),
        np.empty(8 * cells, VERTEX),
        np.empty(room * 16 * (units + len(program.keys)), UNIT),
        np.empty(room * (4096 + 8 * synapses + 16 * len(program.keys)), np.uint32),
        np.zeros((5, len(program.keys) + padded(1))),
        # A block of a linear stage may start anywhere, and so end a tile later.
        sparse_zeros(rows + 1, 5, padded(units) + LANES),
        sparse_zeros(rows, 1 + units, dtype=np.int64),
        np.zeros(stages["layer"].max(initial=0) + 2, np.uint64),
        np.empty((2, 64 * room)),
        aligned_zeros(2 * inputs * LANES),
        np.empty(padded(units)),
        np.empty(2 * cells, VERTEX),
        np.empty(cells, np.int64),
        np.zeros(1 << (2 * cells).bit_length(), SEEN),
        first_orders(program),
        Ranking.with_room(inputs),
        np.zeros(inputs + 1, np.uint64),
        np.zeros((5, padded(inputs))),
        aligned_zeros(10, LANES),
        Ranking.with_room(inputs),
        Scratch(
            np.empty((inputs + 1, 8)),
            input_noise(program, sizes),
            np.empty(inputs + 1, np.uint32),
            np.empty(inputs + 1, np.uint32),
            np.empty(inputs + 1, np.int8),
            np.empty((inputs + 1) * 64 * room),
            np.empty((3, 64 * room), VERTEX),
            np.empty(inputs),
            np.zeros(1, np.bool_),
        ),
    )
    tiler.forms[:CONSTANT_SIZE, : len(forms)], tiler.forms[CONSTANT_SIZE:, : len(forms)] = forms.T, sizes.T
    tiler.vertices[:4] = corners
    root = np.zeros((), CELL)
    root["vertices"], root["vertex_top"], root["share"] = 4, 4, 1
    # Names are scrambled sums of a name and a small number, and zero scrambles to zero.
    root["name"] = 0x9E3779B97F4A7C15
    root["stage"] = root["task"] = root["node"] = -1
    tiler.cells[0] = root
    tiler.tops["cell"], tiler.tops["area"] = 1, np.ptp(corners["x"]) * np.ptp(corners["y"])
    tiler.tops["task_held"] = tiler.tops["silenced_layer"] = -1
    return tiler


@inlined_subroutine
def postpones(tiler: Tiler, cell: Any) -> bool:
    """Return whether the last test has met a doubt. Its unit stays open while others divide the cell."""
    in_doubt = tiler.scratch.in_doubt
    if not in_doubt[0]:
        return False
    in_doubt[0], cell.is_wary = False, True
    return True


def rectangle(box: Floats) -> np.ndarray:
    (left, right), (bottom, top) = box
    corners = np.zeros(4, VERTEX)
    corners["x"], corners["y"] = [left, right, right, left], [bottom, bottom, top, top]
    corners["edge"][:, :3] = [[-bottom, 0, 1], [right, -1, 0], [top, 0, -1], [-left, 1, 0]]
    corners["layer"] = -1
    return corners
