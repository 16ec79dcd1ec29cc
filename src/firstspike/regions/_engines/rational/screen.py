"""A first look in float64 spares the rational engine most neurons of a wide layer.

On a small cell nearly every neuron keeps one causal set, and by a wide margin. Floats can show that, since
each arrival is rounded only once, from its exact value at a vertex.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firstspike._graph.primitives import RampNeurons
from firstspike._support.arrays import Floats, Mask
from firstspike.regions._engines.rational.cell import RationalCell, dot
from firstspike.regions._engines.rational.forms import Form

NEAR_TIE_BITS = 20
"""A potential is examined for a tie only if it agrees with the threshold to this many bits."""
_NEAR_A_TIE = 2.0 ** (1 - NEAR_TIE_BITS)
_FLOAT_ERROR = 2.0**-36
"""A sum of floats is off by less than this share of its terms."""
_FEWEST_INPUTS = 8
"""Integers are quicker for a neuron with fewer inputs."""
_NUMBERS_AT_ONCE = 1 << 18


class Outlook(NamedTuple):
    """An outlook is what floats can tell of one neuron on a cell, and so on every part of that cell."""

    causal: list[int] | None = None
    """This is the neuron's causal set, if it surely has only one."""
    harmless: Mask | None = None
    """An input is marked if the potential surely stays below the threshold at its arrival."""


class Screen:
    """A screen looks at the neurons of a stage whose inputs have these forms. A silent input has None."""

    def __init__(self, layer: RampNeurons, sources: Sequence[Form | None]) -> None:
        self._layer, self._forms = layer, [form for form in sources if form]
        self._spiking = np.flatnonzero([form is not None for form in sources])
        self._cell: RationalCell | None = None
        self._times = np.zeros((0, 0))

    def outlooks(self, cell: RationalCell, units: range) -> list[Outlook]:
        is_bounded = not cell.lines and all(generator[0] for generator in cell.generators)
        if len(self._forms) < _FEWEST_INPUTS or not is_bounded:
            return [Outlook()] * len(units)
        if cell is not self._cell:
            self._cell, self._times = cell, _values_at_vertices(self._forms, cell)
        step = max(1, _NUMBERS_AT_ONCE // self._times.size)
        with np.errstate(all="ignore"):
            chunks = [self._look(slice(first, min(first + step, units.stop))) for first in units[::step]]
        return [outlook for chunk in chunks for outlook in chunk]

    def _look(self, units: slice) -> list[Outlook]:
        layer, spiking = self._layer, self._spiking
        weight, arrivals = layer.weight[units][:, spiking], self._times[:, None]
        if layer.factor is not None:
            arrivals = arrivals * layer.factor[units][:, spiking]
        elif layer.delay is not None:
            arrivals = arrivals + layer.delay[units][:, spiking]
        values = weight, layer.threshold[units, None], layer.drain[units, None]
        causal, is_sure, harmless = _examine(arrivals, *values, layer.deadline)
        by_input = np.zeros((len(weight), layer.weight.shape[1]), bool)
        by_input[:, spiking] = harmless
        return [
            Outlook(spiking[members].tolist() if sure else None, row)
            for members, sure, row in zip(causal, is_sure, by_input, strict=True)
        ]


def _values_at_vertices(forms: Sequence[Form], cell: RationalCell) -> Floats:
    return np.array(
        [
            [float(dot(form.numerator, vertex) / (form.denominator * vertex[0])) for form in forms]
            for vertex in cell.generators
        ]
    )


def _examine(
    arrivals: Floats, weight: Floats, threshold: Floats, drain: Floats, deadline: float | None
) -> tuple[Mask, Mask, Mask]:
    """Return each neuron's causal set at the centre, whether it holds everywhere, and the harmless arrivals.

    `arrivals` is `[vertices, units or 1, inputs]`. A deadline is taken as one more arrival, of no weight.
    """
    inputs, is_timed = weight.shape[1], deadline is not None
    if deadline is not None:
        arrivals = np.pad(arrivals, [(0, 0), (0, 0), (0, 1)], constant_values=deadline)
        weight = np.pad(weight, [(0, 0), (0, 1)])
    is_deadline, centre = np.arange(weight.shape[1]) == inputs, arrivals.mean(0, keepdims=True)
    magnitude, reach = abs(weight).sum(1, keepdims=True) + drain, abs(arrivals).max(0)
    margin = _FLOAT_ERROR * ((abs(weight) * reach).sum(1, keepdims=True) + magnitude * reach)
    margin += _NEAR_A_TIE * (threshold + (drain > 0) * magnitude * reach.max(1, keepdims=True))

    # Excitation counts once it has come, and inhibition if it has at the centre. That bound is convex.
    bound = _potentials(arrivals, weight.clip(min=0), arrivals) - drain * arrivals
    bound += _potentials(arrivals, weight.clip(max=0), centre)
    harmless = bound.max(0) < threshold - margin

    is_past = _potentials(centre, weight, centre)[0] - drain * centre[0] >= threshold
    first_past = np.where(is_past, centre[0], np.inf).min(1, keepdims=True)
    causal = (centre[0] < first_past) & (weight != 0)
    slope = (weight * causal).sum(1, keepdims=True) - drain
    lack = threshold + (weight * causal * arrivals).sum(2, keepdims=True) - slope * arrivals
    is_in_place = np.where(causal, lack.min(0) > margin, lack.max(0) < -margin)
    is_in_place |= (weight == 0) & ~is_deadline
    fires = (is_in_place & (harmless | ~causal | (weight > 0))).all(1)
    fires &= (slope > _FLOAT_ERROR * magnitude)[:, 0]

    is_summit = (weight < 0) | is_deadline
    if is_timed:
        rests = (harmless | ~is_summit | ((arrivals.min(0) - deadline) * magnitude > margin)).all(1)
    else:
        falls = weight.sum(1, keepdims=True) - drain < -_FLOAT_ERROR * magnitude
        rests = (harmless | ~is_summit).all(1) & falls[:, 0]
    return (causal & fires[:, None])[:, :inputs], fires | rests, harmless[:, :inputs]


def _potentials(arrivals: Floats, weight: Floats, sorted_by: Floats) -> Floats:
    """Return the potential at each arrival, from the inputs before it in the order of `sorted_by`."""
    order = sorted_by.argsort(2)
    times, weights = np.take_along_axis(arrivals, order, 2), np.take_along_axis(weight[None], order, 2)
    potentials = weights.cumsum(2) * times - (weights * times).cumsum(2)
    return np.take_along_axis(potentials, order.argsort(2), 2)
