"""The box is cut into strata, which are smaller where the regions are likely to be dense.

Random tiles would miss a small cluster of regions. But the boundaries that meet there run on through the
plane, so the patterns at the corners of any rectangle around the cluster differ in many states. That gives a
guess of a rectangle's regions. A poor guess only widens the interval; it never biases the estimate.
"""

import math
from functools import partial

import numpy as np
from torch import Tensor

from firstspike._graph.evaluation import evaluate
from firstspike._graph.primitives import Causes, Spiking
from firstspike._graph.slices import Slice
from firstspike._graph.stages import Stage
from firstspike._support.arrays import Floats
from firstspike.regions._sketch.decisions import at_points

_WATCHED_STATES = 1 << 15
_SMALLEST = 2.0**-16
"""No stratum below this share of the box's side is split, since many boundaries may meet in one point."""
_UNKNOWN = -1
_REACH = 0.25
"""A guess looks this share of a side beyond its box, so that a cluster at the edge lies well inside."""
_THROUGH, _ANY = 4.5, 0.1
"""Random lines meet 4.5 times in a square for each pair that runs through it, one across and one up."""
_JITTER = 0.05
"""Cuts move at random by this share of a side, so that none lies along a boundary of the network."""


def choose_strata(view: Slice, box: Floats, most: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Cut a local box into up to `most` boxes `[strata, 2, 2]`, and guess the number of regions in each."""
    guess = _Guesser(view, box, random)
    boxes = _split(box, math.isqrt(most // 4), random)
    guesses = guess(boxes)
    while room := (most - len(boxes)) // 3:
        ranks = np.where(np.ptp(boxes[:, 0], axis=1) > _SMALLEST * np.ptp(box[0]), guesses, 0)
        chosen = np.argsort(-ranks, kind="stable")[: min(room, (3 * ranks >= ranks.max()).sum())]
        quarters = np.concatenate([_split(one, 2, random) for one in boxes[chosen]])
        boxes = np.concatenate([np.delete(boxes, chosen, 0), quarters])
        guesses = np.append(np.delete(guesses, chosen), guess(quarters))
    return boxes, guesses


def _split(box: Floats, parts: int, random: np.random.Generator) -> Floats:
    shares = (np.arange(1, parts) + random.uniform(-_JITTER, _JITTER, (2, parts - 1))) / parts
    a, b = np.column_stack([box[:, 0], box[:, :1] + shares * np.ptp(box, axis=1)[:, None], box[:, 1]])
    return np.array([[a[i : i + 2], b[j : j + 2]] for i in range(parts) for j in range(parts)])


class _Guesser:
    """A guesser compares a random share of all states, of units or of synapses, at the corners of boxes."""

    def __init__(self, view: Slice, box: Floats, random: np.random.Generator) -> None:
        sizes = {
            stage.index: one.weight.size if isinstance(one := stage.primitive, Spiking) else len(stage.nodes)
            for stage in view.stages
            if not stage.primitive.is_affine
        }
        self._view, self._share = view, min(1, _WATCHED_STATES / max(sum(sizes.values()), 1))
        self._watched = {
            index: random.choice(size, math.ceil(self._share * size), replace=False)
            for index, size in sizes.items()
        }
        self._box = box

    def __call__(self, boxes: Floats) -> Floats:
        wide = (boxes + _REACH * np.ptp(boxes, axis=2)[..., None] * [-1, 1]).clip(*self._box.T[..., None])
        corners = np.stack([wide[:, 0, [0, 1, 1, 0]], wide[:, 1, [0, 0, 1, 1]]], 2)
        states = at_points(self._view, corners.reshape(-1, 2), self._observe).reshape(len(boxes), 4, -1)
        # The sides of a box go round from its bottom.
        crosses = (states != np.roll(states, -1, 1)) & (states != _UNKNOWN).all(1, keepdims=True)
        on_sides, through = crosses.sum(2), (crosses[:, :2] & crosses[:, 2:]).sum(2)
        # Boundaries that run through a box in its two directions must meet there. Others only may.
        meetings = _THROUGH * through.prod(1) + _ANY * np.minimum(on_sides[:, :2], on_sides[:, 2:]).prod(1)
        return 1 + meetings / (self._share * (1 + 2 * _REACH)) ** 2

    def _observe(self, x: Tensor) -> np.ndarray:
        columns = [np.zeros((len(x), 0), np.int8)]
        evaluate(self._view, x, partial(self._step, columns))
        return np.hstack(columns)

    def _step(self, columns: list[np.ndarray], stage: Stage, sources: Tensor) -> Tensor:
        values, states, _ = stage.primitive.observe(sources)
        if isinstance(states, Causes):
            neurons, inputs = np.unravel_index(self._watched[stage.index], states.neurons.weight.shape)
            delay, last = states.neurons.delay, states.last[:, neurons]
            arrivals = states.times[:, inputs] + (0 if delay is None else delay[neurons, inputs])
            # A spike that appears changes many synapses at once, but is only one boundary.
            columns.append(
                np.where(np.isinf(arrivals) | np.isinf(last), _UNKNOWN, arrivals <= last).astype(np.int8)
            )
        elif states is not None:
            columns.append((states[:, self._watched[stage.index]] % 128).astype(np.int8))
        return values
