"""`local_counts` finds how many regions lie around each of a batch of samples."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._runtime.threads import run_together
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.coercion import as_array
from firstspike._support.progress import progress
from firstspike.regions._arguments import network_at, point
from firstspike.regions._engines.driver import Report, Team
from firstspike.regions._limits import limits_for, whole_number
from firstspike.regions._line.functions import line
from firstspike.regions._local.input_ranges import InputRanges, input_ranges
from firstspike.regions._plane.count import count_of
from firstspike.regions._plane.frames import frame
from firstspike.regions._plane.search import PlaneSearch

_TO_SPARE = 1.01
"""A corner must not touch the end of a range, where a boundary lies."""
_SAMPLES_A_THREAD = 4
"""With fewer samples for each thread, all threads work on one square at a time."""


@dataclass(frozen=True, eq=False)
class LocalCounts:
    """The regions on a small square or segment about each sample."""

    counts: Indices
    """The number of regions about each sample."""
    radius: float
    directions: Floats = field(repr=False)
    """The orthonormal `u` and `v` of each sample's plane, as `[samples, dimensions, inputs]`."""
    centres: Floats = field(repr=False)
    """The middle of each square, as `[samples, inputs]`. It is the sample, unless the square slid."""

    @property
    def mean(self) -> float:
        return float(self.counts.mean())


def local_counts(
    network: Any,
    samples: Any,
    radius: float,
    *,
    dimensions: int = 2,
    seed: int = 0,
    coordinates: CoordinateSystem = "time",
) -> LocalCounts:
    """Count every region on a square about each sample, in a random plane through it.

    The square stays within the range of a latency code, and within a converted network's box. Inputs that
    would leave it, such as black and white pixels, are held fixed. If too few inputs are left, as in an image
    without grey, only the silent ones are held, and the square slides inwards until it fits.

    Args:
        network: A piecewise-linear module in eval mode.
        samples: A batch of inputs. An input that is `+inf` in a sample stays silent around it.
        radius: Half the square's side, as a Euclidean length in the inputs. The count and its cost grow
            with the square of the radius.
        dimensions: Give 1 for a segment in place of the square, which is far cheaper.
        seed: The seed and a sample's place in the batch decide its directions, so that networks and epochs
            can be compared on the same squares.
        coordinates: `"exponential"` for a purely spiking network with one finite time constant `τ`. The
            samples and the radius are then in `z = exp(t / τ)`.

    The first sample lies where the second input starts to be causal, so two regions meet there:

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values([[1, 1]], [1])
    >>> local_counts(neuron, [[0, 1], [0, 0]], radius=0.1).counts.tolist()
    [2, 1]
    """
    batch = as_array("samples", samples)
    if batch.ndim < 2 or not len(batch):
        raise ValueError(f"samples must be a batch of one or more inputs, but has shape {list(batch.shape)}")
    if not 0 < radius < math.inf:
        raise ValueError(f"radius must be finite and above zero, not {radius}")
    if dimensions not in (1, 2):
        raise ValueError(f"dimensions must be 1 or 2, not {dimensions}")
    seed = whole_number("seed", seed, 0)
    description = network_at(network, "a sample", batch[0], coordinates=coordinates)
    points, ranges = [], input_ranges(description)
    for k, given in enumerate(batch):
        points.append(point(f"sample {k}", given, description.inputs))
        description.check_within(points[-1], f"sample {k}")
    squares = [_square(x, ranges, radius, int(dimensions), seed, k) for k, x in enumerate(points)]
    centres, directions = map(np.array, zip(*squares, strict=True))
    return LocalCounts(
        _count_all(description, centres, directions, radius), float(radius), directions, centres
    )


@dataclass(eq=False)
class _SquareSearch(PlaneSearch):
    """The search of one square among many. It takes one thread, and ends early once `stop` is set."""

    stop: threading.Event = field(default_factory=threading.Event)

    uses_threads = False

    @property
    def starts_slowly(self) -> bool:
        # Most squares are done in less time than an estimate takes.
        return False

    def reports(self, team: Team, wanted: tuple[str, ...]) -> Iterator[Report]:
        return takewhile(lambda _: not self.stop.is_set(), super().reports(team, wanted))


def _count_all(description: Description, centres: Floats, directions: Floats, radius: float) -> Indices:
    counts, numbers, stop = np.zeros(len(centres), np.int64), iter(range(len(centres))), threading.Event()
    limits, threads = limits_for(description, "plane count"), torch.get_num_threads()
    is_shared = directions.shape[1] == 2 and len(centres) >= _SAMPLES_A_THREAD * threads

    def count(x: Floats, u: Floats, v: Floats | None = None) -> int:
        if v is None:
            return line(
                description, x - radius * u, x + radius * u, coordinates=description.coordinates
            ).count
        job = description, limits, False, frame(description.inputs, x, u, v, [[-radius, radius]] * 2)
        return count_of(_SquareSearch(*job, stop=stop) if is_shared else PlaneSearch(*job)).count

    def work(_: int) -> None:
        # The interpreter's lock gives each number to one thread.
        for k in takewhile(lambda _: not stop.is_set(), numbers):
            try:
                counts[k] = count(centres[k], *directions[k])
            except ValueError as error:
                raise ValueError(f"within a radius of {radius:g} of sample {k}: {error}") from None
            bar.update()

    with progress("local counts", len(centres), "sample") as bar:
        run_together(work, range(threads if is_shared else 1), stop.set)
    return counts


def _square(
    x: Floats, ranges: InputRanges, radius: float, dimensions: int, seed: int, number: int
) -> tuple[Floats, Floats]:
    """Choose the centre and the directions of a square about one sample, within the ranges of the inputs."""
    drawn = np.random.default_rng([seed, number]).normal(size=(dimensions, len(x)))
    spikes = ~ranges.is_silent(x)
    if spikes.sum() < dimensions:
        raise ValueError(
            f"sample {number} has {spikes.sum()} inputs that spike, too few for dimensions={dimensions}"
        )
    room = np.zeros(len(x))
    room[spikes] = np.minimum(x[spikes] - ranges.low[spikes], ranges.high[spikes] - x[spikes])
    # Holding one input lets the others reach further, so this may take several rounds.
    moves = room > 0
    while moves.sum() >= dimensions:
        directions, reach = _spanning(drawn, moves, radius)
        if (reach[moves] < room[moves]).all():
            return x, directions
        moves &= reach < room
    directions, reach = _spanning(drawn, spikes, radius)
    low, high = ranges.low + reach, ranges.high - reach
    if (low > high).any():
        raise ValueError(
            f"a radius of {radius:g} about sample {number} does not fit in the range that the network takes "
            f"for input {(low > high).argmax()}; choose a smaller one"
        )
    return np.where(spikes, x.clip(low, high), x), directions


def _spanning(drawn: Floats, moves: Mask, radius: float) -> tuple[Floats, Floats]:
    """Find orthonormal directions among the inputs that move, and a bit more than the square moves each."""
    directions = np.zeros_like(drawn)
    directions[:, moves] = np.linalg.qr(drawn[:, moves].T)[0].T
    return directions, _TO_SPARE * radius * abs(directions).sum(0)
