"""The sizes of causal sets on a plane, by which figures and the explorer colour its regions."""

import math
from typing import NamedTuple

import numpy as np
import torch

from firstspike._graph.evaluation import rows_at_once
from firstspike._graph.patterns import states_of_batch
from firstspike._graph.primitives import Kink, RampNeurons
from firstspike._graph.slices import Slice
from firstspike._support.arrays import Floats, Mask
from firstspike._support.progress import progress
from firstspike.regions._plane.result import PlaneRegions, PlaneSurvey
from firstspike.regions._plane.streamed import StreamedPlane

_MOST_PASSES = 1 << 17


class SetSizes(NamedTuple):
    """A measure of how active the network is, with the label that a legend gives it."""

    label: str
    values: Floats
    """The measure has one value for each region, or for each pixel."""


def set_sizes(plane: PlaneRegions) -> SetSizes:
    """Find the mean size of the causal sets on each region, or count the active units if none spikes."""
    frame, (vertices, starts) = plane.frame, (plane.polygons.flat, plane.polygons.starts)
    centres = np.add.reduceat((vertices - frame.anchor) / frame.unit, starts[:-1]) / np.diff(starts)[:, None]
    points = np.empty((plane.count, 2))
    points[plane.region_of_polygon] = centres
    return _sizes_at(plane, points)


def set_sizes_of_pixels(plane: StreamedPlane) -> SetSizes:
    """Find `set_sizes` at the centre of each pixel, or of each small block of pixels if there are many."""
    centres = plane.picture.centres.view(np.complex128)[..., 0]
    step = math.ceil((min(plane.polygon_count, centres.size) / _MOST_PASSES) ** 0.5)
    middles = np.minimum(np.arange(len(centres)) // step * step + step // 2, len(centres) - 1)
    points, inverse = np.unique(centres[np.ix_(middles, middles)], return_inverse=True)
    label, values = _sizes_at(plane, points.view(np.float64).reshape(-1, 2))
    return SetSizes(label, values[inverse].reshape(centres.shape))


def _sizes_at(plane: PlaneSurvey, points: Floats) -> SetSizes:
    view = plane.frame.restrict(plane.description)
    neurons = sum(len(stage.nodes) for stage in view.stages if isinstance(stage.primitive, RampNeurons))
    counts, step = [], rows_at_once(view, by_synapse=True)
    with progress("causal sets", len(points), "regions") as bar:
        for first in range(0, len(points), step):
            counts.append(_count(view, points[first : first + step], RampNeurons if neurons else Kink))
            bar.update(len(counts[-1]))
    if neurons:
        return SetSizes("mean causal-set size", np.concatenate(counts) / neurons)
    hinges = (stage for stage in view.stages if isinstance(stage.primitive, Kink))
    titles = {plane.description.layers[stage.layer].title for stage in hinges}
    return SetSizes("active ReLU units" if titles == {"ReLU"} else "active units", np.concatenate(counts))


def _count(view: Slice, points: Floats, kind: type) -> Floats:
    """Count at each point the causal synapses, or the units that pass their input on unchanged."""
    inputs = torch.from_numpy(view.forms[:, 0] + points @ view.forms[:, 1:].T)
    states = states_of_batch(view, inputs, lambda row: (view, points[row]))
    counts = np.zeros(len(points))
    passing: dict[int, Mask] = {}
    for index, own in states.items():
        stage = view.stages[index]
        if kind is RampNeurons and isinstance(stage.primitive, RampNeurons):
            counts += own.counts()
        elif kind is Kink and isinstance(stage.primitive, Kink):
            # The hinges of one layer, such as a clamp's two, make one unit.
            passes = own if stage.primitive.on_slope else ~own
            passing[stage.layer] = passing.get(stage.layer, True) & passes[:, stage.rows.argsort()]
    return sum((passes.sum(1) for passes in passing.values()), counts)
