"""How many regions lie around each of a batch of samples."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from firstspike._graph.description import CoordinateSystem
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.coercion import as_array
from firstspike._support.progress import progress
from firstspike.regions._arguments import network_at, point
from firstspike.regions._line.functions import line
from firstspike.regions._local.input_ranges import InputRanges, input_ranges
from firstspike.regions._plane.functions import plane_count

_TO_SPARE = 1.01
"""A corner must not touch the end of a range, where a boundary lies."""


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
        radius: Half the square's side, as a Euclidean length in the inputs.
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
    if not hasattr(seed, "__index__") or operator.index(seed) < 0:
        raise ValueError(f"seed must be a whole number from 0 up, not {seed}")
    description = network_at(network, "a sample", batch[0], coordinates=coordinates)
    points, ranges = [], input_ranges(description)
    for k, given in enumerate(batch):
        points.append(point(f"sample {k}", given, description.inputs))
        description.check_within(points[-1], f"sample {k}")
    squares = [_square(x, ranges, radius, int(dimensions), seed, k) for k, x in enumerate(points)]
    centres, directions = map(np.array, zip(*squares, strict=True))
    counts, box = [], [[-radius, radius]] * 2
    with progress("local counts", len(centres), "sample") as bar:
        for k, (x, (u, *v)) in enumerate(zip(centres, directions, strict=True)):
            try:
                if v:
                    counts.append(plane_count(description, x, u, v[0], box, coordinates=coordinates).count)
                else:
                    counts.append(
                        line(description, x - radius * u, x + radius * u, coordinates=coordinates).count
                    )
            except ValueError as error:
                raise ValueError(f"within a radius of {radius:g} of sample {k}: {error}") from None
            bar.update()
    return LocalCounts(np.array(counts), float(radius), directions, centres)


def _square(
    x: Floats, ranges: InputRanges, radius: float, dimensions: int, seed: int, number: int
) -> tuple[Floats, Floats]:
    """The centre and the directions of a square about one sample, within the ranges of the inputs."""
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
    """Orthonormal directions among the inputs that move, and a little more than the square moves each."""
    directions = np.zeros_like(drawn)
    directions[:, moves] = np.linalg.qr(drawn[:, moves].T)[0].T
    return directions, _TO_SPARE * radius * abs(directions).sum(0)
