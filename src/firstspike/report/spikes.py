"""The picture of a sample's spikes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from torch import Tensor, nn

from firstspike._graph.legend import legend_of
from firstspike._modules.events import Events
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.sequence import network_dtype
from firstspike._modules.spike_graph import SpikeGraph
from firstspike._modules.wide_times import network_input
from firstspike._support.coercion import as_tensor

__all__ = ["spike_figure"]

_MOST_PANELS, _MOST_NAMES = 24, 20
_LATE, _DECIDING = "0.75", "C3"


def spike_figure(network: nn.Module, sample: Any) -> Figure:
    """A sample's spikes, with a panel for the inputs and one for each spiking layer.

    If the network's outputs are spikes, a line and a ring mark the first, which is the decision. Spikes after
    it are grey, since they could not change it, and the picture ends soon after. A silent neuron has no tick.

    Args:
        network: Any module that calls spiking layers. It runs in eval mode, and is left as it was.
        sample: One input, such as `x[0]`, or the `Events` of one sample.
    """
    (heard, *_), layers, outputs = _watched(network, sample)
    panels = {"input": sample if isinstance(sample, Events) else heard}
    panels |= {f"layer {number}": times for number, times in enumerate(layers, 1)}
    if len(panels) > _MOST_PANELS:
        raise ValueError(
            f"the network calls {len(layers)} spiking layers, and a figure holds {_MOST_PANELS - 1}"
        )
    if not np.array_equal(outputs, layers[-1]):
        return raster_figure(panels)
    panels["output"], decision = panels.pop(f"layer {len(layers)}"), float(outputs.min())
    figure = raster_figure(panels, decision)
    names = legend_of(network).class_names or ()
    names = names if len(names) == len(outputs) else tuple(map(str, range(len(outputs))))
    if len(names) <= _MOST_NAMES:
        figure.axes[-1].set_yticks(range(len(names)), [name[:24] for name in names], parse_math=False)
    if decision == math.inf:
        verdict = "no output fires"
    else:
        winners = np.flatnonzero(outputs == decision)
        figure.axes[-1].plot(outputs[winners], winners, "o", color=_DECIDING)
        verdict = (
            f"{names[winners[0]][:24]} fires first" if len(winners) == 1 else f"{len(winners)} outputs tie"
        )
        verdict += f", at {decision:.6g}"
    figure.axes[-1].set_title(verdict, loc="right", color=_DECIDING, parse_math=False)
    return figure


def _watched(network: nn.Module, sample: Any) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """What each spiking layer hears and sends, and the outputs. All are flat."""
    heard, sent, device = [], [], next(network.parameters(), torch.empty(0)).device

    def flat(times: Tensor) -> np.ndarray:
        return times.as_subclass(Tensor).cpu().double().flatten().numpy()

    def keep(layer: nn.Module, args: tuple[Any, ...], times: Tensor) -> None:
        heard.append(flat(args[0].times if isinstance(args[0], Events) else args[0]))
        if isinstance(layer, SpikeGraph):
            hidden = sorted({*range(layer.in_features, layer.nodes)} - {*layer.outputs.tolist()})
            sent.extend([flat(layer.node_times(*args)[..., hidden])] * bool(hidden))
        sent.append(flat(times))

    if isinstance(sample, Events) and len(sample) != 1:
        raise ValueError(f"sample must be one sample, but holds the events of {len(sample):,}")
    x: Any = sample
    if not isinstance(sample, Events):
        x = network_input(as_tensor("sample", sample), network_dtype(network))
        x = x if x.ndim in (2, 4) and len(x) == 1 else x[None]
    modes = {module: module.training for module in network.modules()}
    hooks = [one.register_forward_hook(keep) for one in modes if isinstance(one, SpikeParameters)]
    try:
        with torch.no_grad():
            outputs = network.eval()(x.to(device))
    finally:
        for hook in hooks:
            hook.remove()
        for module, mode in modes.items():
            module.training = mode
    if not sent:
        raise ValueError("the network calls no spiking layer")
    if outputs.shape[:-1].numel() != 1 and outputs.ndim < 4:
        raise ValueError(f"sample must be one sample, but gives outputs of shape {list(outputs.shape)}")
    return heard, sent, flat(outputs)


def raster_figure(layers: Mapping[str, ArrayLike | Events], decision: float = math.inf) -> Figure:
    """One panel for each named layer, with a tick at each spike, up to soon after a `decision`."""
    figure = Figure(figsize=(8, 0.6 + 1.9 * len(layers)), layout="constrained")
    panels, first = figure.subplots(len(layers), sharex=True, squeeze=False)[:, 0], math.inf
    for index, (axes, (name, values)) in enumerate(zip(panels, layers.items(), strict=True)):
        if isinstance(values, Events):
            times, senders = (one.numpy(force=True) for one in (values.times.double(), values.senders))
            count = values.inputs
        else:
            times = np.asarray(values, dtype=float)
            senders, count = np.arange(len(times)), len(times)
        first = min(first, times.min(initial=math.inf))
        size, is_dense = float(np.clip(100 / count, 2, 8)) ** 2, len(times) > 10_000
        for chosen, color in ((times <= decision, f"C{index % 3}"), (times > decision, _LATE)):
            chosen &= np.isfinite(times)
            axes.scatter(times[chosen], senders[chosen], size, color, marker="|", rasterized=is_dense)
        axes.set_title(name, loc="left", parse_math=False)
        axes.set(ylabel="input" if name == "input" else "neuron", ylim=(-0.5, count - 0.5))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        if decision < math.inf:
            axes.axvline(decision, color=_DECIDING, linewidth=0.8, zorder=0)
    if decision < math.inf:
        # A tick would hardly show on the line.
        (winners,) = np.nonzero(times == decision)
        panels[-1].plot(
            times[winners],
            senders[winners],
            "o",
            color=_DECIDING,
            fillstyle="none",
            markersize=10,
            clip_on=False,
        )
    if 0 < (span := decision - first) < math.inf:
        panels[-1].set_xlim(first - 0.03 * span, decision + 0.3 * span)
    panels[-1].set_xlabel("time")
    return figure
