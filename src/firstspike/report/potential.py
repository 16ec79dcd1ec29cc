"""The picture of one neuron's potential."""

import math
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from firstspike._modules.layer import SpikeLayer
from firstspike._modules.steady import SteadyLayer
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_floats
from firstspike.neuron._function import crossings
from firstspike.neuron._response import Response

__all__ = ["potential_figure"]

_POINTS = 600
_CONSTANTS_SHOWN = 4


@torch.no_grad()
def potential_figure(layer: SpikeLayer, t: Any, neuron: int = 0) -> Figure:
    """One neuron's potential up to its spike, above the inputs that did and did not cause it.

    A neuron that does not reach its threshold is drawn up to the deadline, or past its last arrival.

    Args:
        t: The spike times of one sample, `[in_features]`.
    """
    if not isinstance(layer, SpikeLayer):
        raise ValueError(f"layer must be a SpikeLayer, not a {type(layer).__name__}")
    if (t := as_floats("t", t, torch.float64).cpu()).numel() != layer.in_features:
        raise ValueError(f"t has shape {list(t.shape)}, but needs one sample of {layer.in_features} times")
    if not 0 <= neuron < layer.out_features:
        raise ValueError(f"neuron must be from 0 to {layer.out_features - 1}, not {neuron}")
    weights, thresholds, delays = layer._values()
    if isinstance(layer, SteadyLayer):
        # The steady current is drawn as what it is: one more input.
        t = torch.cat([t.flatten(), layer.onset.cpu().double()[None]])
        weights = torch.cat([weights, layer.current[:, None]], 1)
    row, level = weights[[neuron]].cpu().double(), thresholds[[neuron]].cpu().double()
    arriving = t.flatten() + (0 if delays is None else delays[neuron].cpu())
    time, last, _ = map(float, crossings(arriving, row, level, None, layer.deadline, layer.response))
    arrivals, weight, threshold = arriving.numpy(), row[0].numpy(), float(level)
    comes, fires = np.isfinite(arrivals) & (weight != 0), last > -math.inf
    if not comes.any():
        raise ValueError(f"no spike reaches neuron {neuron}, so there is no potential to draw")
    first, final = min(arrivals[comes].min(), time), arrivals[comes].max()
    end = time if time < math.inf else final + _tail(layer.response, final - first)
    heard = comes & (arrivals <= last if fires else arrivals < end)
    moments, potential = _curve(
        arrivals[heard], weight[heard], layer.response, first - (end - first) / 10, end
    )

    figure = Figure(figsize=(8, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    above.plot(moments, potential, color="C0", label="potential")
    above.axhline(threshold, color="0.3", linestyle="--", linewidth=1, label="threshold")
    if time < math.inf:
        above.plot(
            [time], potential[-1:], "o", color="C3", label="spike" if fires else "spike at the deadline"
        )
        for axes in (above, below):
            axes.axvline(time, color="C3", linewidth=0.8)
    above.set_ylabel("potential")
    above.legend(loc="best")
    for chosen, color, name in (
        (heard, "C0", "causal set" if fires else "arrived"),
        (comes & ~heard, "0.7", "too late"),
    ):
        below.vlines(arrivals[chosen], 0, weight[chosen], color=color, linewidth=1)
        below.plot(arrivals[chosen], weight[chosen], ".", color=color, label=f"{name} ({chosen.sum()})")
    below.set(xlabel="time", ylabel="input weight")
    below.legend(loc="upper right")
    return figure


def _tail(response: Response, span: float) -> float:
    return _CONSTANTS_SHOWN * max(response.constants.values(), default=0) or span / 4 or 1.0


def _curve(
    arrivals: Floats, weight: Floats, response: Response, start: float, end: float
) -> tuple[Floats, Floats]:
    """Each point is an arrival of weight zero. Some follow each true one closely, for a quick response."""
    shortest = min(response.constants.values(), default=math.inf)
    offsets = shortest * np.geomspace(0.125, 16, 15) if shortest < (end - start) / 50 else np.zeros(0)
    soon = (arrivals[:, None] + offsets).ravel()
    moments = np.concatenate([arrivals, np.linspace(start, end, _POINTS), soon[soon < end]])
    order = moments.argsort()
    weights = np.pad(weight, (0, len(moments) - len(weight)))
    potentials = response.potentials(torch.from_numpy(moments[order]), torch.from_numpy(weights[order]))
    return moments[order], potentials.numpy()
