"""The paper estimates a line's regions by the distinct patterns among evenly spaced points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from firstspike._graph.description import CoordinateSystem
from firstspike._graph.evaluation import rows_at_once
from firstspike._graph.patterns import states_of_batch
from firstspike._graph.slices import Slice, restrict
from firstspike._support.arrays import Floats
from firstspike._support.progress import progress
from firstspike.regions._arguments import segment, step_between
from firstspike.regions._limits import INTERVALS, whole_number
from firstspike.regions._result import RegionCount, counted
from firstspike.regions._state_hashes import add_state_hashes, keys_for


@dataclass(frozen=True)
class SampledRegions(RegionCount):
    """The number of patterns among the sample points. A region that falls between two points is missed.

    A saved file holds `points`, and `lower_bound`, which is true.
    """

    count: int
    """A lower bound on the number of regions, unless a point lies exactly on a boundary."""
    points: int
    """The number of sample points."""

    def _entries(self, suffix: str) -> dict[str, Any]:
        return {"points": self.points, "lower_bound": True}

    def _facts(self) -> tuple[str, dict[str, object]]:
        return f"At least {counted(self.count, 'region')} on a line", {"Sample points": f"{self.points:,}"}

    def __repr__(self) -> str:
        return f"SampledRegions(count={self.count:,}, a lower bound from {self.points:,} points)"


def sampled(
    network: Any, start: Any, end: Any, intervals: int = 20_000, *, coordinates: CoordinateSystem = "time"
) -> SampledRegions:
    """Count the distinct patterns at `intervals + 1` evenly spaced points from `start` to `end`.

    This is the estimate of Singh, Montúfar and Kutyniok, kept for comparison. It is a lower bound and can
    never pass the number of points; `line` gives the true count. It takes neurons with any leak. With
    `coordinates="exponential"` the ends are in `z = exp(t / τ)`, and the points are evenly spaced in `z`.

    This line has three regions, and its two ends alone miss the middle one:

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> [sampled(neuron, [0, 2, -2], [0, 2, 2], intervals).count for intervals in (1, 10)]
    [2, 3]
    """
    description, start, end = segment(network, start, end, coordinates, any_leak=True)
    intervals = whole_number("intervals", intervals, 1, INTERVALS)
    view, points = restrict(description, start, step_between(start, end)[None]), intervals + 1
    keys = keys_for(description)
    hashes, step = np.zeros(points, np.uint64), rows_at_once(view)
    with progress("sample points", points, "point") as bar:
        for first in range(0, points, step):
            s = np.arange(first, min(first + step, points)) / intervals
            _hash_patterns(view, s, keys, hashes[first : first + step])
            bar.update(len(s))
    return SampledRegions(len(np.unique(hashes)), points)


def _hash_patterns(view: Slice, s: Floats, keys: np.ndarray, hashes: np.ndarray) -> None:
    start, direction = torch.from_numpy(view.forms.T.copy())
    inputs = torch.addr(start, torch.from_numpy(s), direction)
    # The estimate stays as cheap as one forward pass.
    found = states_of_batch(view, inputs, lambda row: (view, s[row : row + 1]), find_grazes=False)
    for index, states in found.items():
        add_state_hashes(view.stages[index], states, keys, hashes)
