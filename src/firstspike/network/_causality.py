"""Which inputs made each neuron fire."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, forward, rows_at_once
from firstspike._graph.patterns import by_layer, states_of_batch
from firstspike._graph.primitives import Causes, Spiking
from firstspike._graph.reading import read_for
from firstspike._graph.slices import restrict
from firstspike._graph.stages import Stage


@torch.no_grad()
def causal_sets(network: nn.Module | Description, x: Any) -> list[Tensor]:
    """For each spiking layer, a bool tensor `[..., out, in]`: did that input arrive before the spike?

    A `SpikeGraph` gives `[..., neurons, nodes]`. A convolution gives `[..., *positions, out, taps]`, with the
    taps of a patch in the order of `weight.flatten(1)`; padding is never causal. A steady current counts as
    one more input, the last. Like all geometry, this is computed in float64.

    This neuron fires at 0.75, before its third input arrives:

    >>> from firstspike import SpikeLayer
    >>> layer = SpikeLayer.from_values(weight=[[1, 1, 1]], threshold=[1])
    >>> causal_sets(layer, [0.0, 0.5, 9.0])
    [tensor([[ True,  True, False]])]
    """
    reading = read_for(network, x)
    description, device = reading.description, x.device if isinstance(x, Tensor) else "cpu"
    x = reading.checked_samples(x)

    def masks(rows: Tensor) -> list[np.ndarray]:
        states = states_of_batch(description, rows, lambda k: (restrict(description, rows[k].numpy()), ()))
        causal = {index: one.masks() for index, one in states.items() if isinstance(one, Causes)}
        return list(by_layer(description, causal).values())

    chunks = x.reshape(-1, description.inputs).split(rows_at_once(description, by_synapse=True))
    layers = (np.concatenate(parts) for parts in zip(*map(masks, chunks), strict=True))
    return [torch.from_numpy(one).reshape(*x.shape[:-1], *one.shape[1:]).to(device) for one in layers]


@torch.no_grad()
def causal_shares(network: nn.Module | Description, x: Any) -> list[float]:
    """For each spiking layer, the share of its synapses that are causal, on average over the samples `x`.

    A share of one means that every neuron waits for all its inputs. Padding, weights of zero and steady
    currents are not counted. A few samples are enough for a convolutional network.

    >>> from firstspike import SpikeLayer
    >>> causal_shares(SpikeLayer.from_values(weight=[[1, 1, 1, 1]], threshold=[1]), [0.0, 0.5, 0.6, 9.0])
    [0.75]
    """
    reading = read_for(network, x)
    description, counts = reading.description, dict[int, np.ndarray]()
    rows = reading.checked_samples(x).reshape(-1, description.inputs)
    if not len(rows):
        raise ValueError("x holds no samples")

    def counted(stage: Stage, times: Tensor) -> Tensor:
        if not isinstance(neurons := stage.primitive, Spiking):
            return forward(stage, times)
        found = neurons.observe(times)
        has_current = getattr(description.layers[stage.layer], "current", None) is not None
        inputs, causes = slice(-1 if has_current else None), found.states
        if causes.are_prefixes:
            # Sorting the times spares a mask for every sample and synapse.
            causal = Causes(neurons, causes.times[:, inputs], causes.last).counts().sum()
        else:
            causal = np.count_nonzero(causes.masks()[..., inputs])
        total = counts.setdefault(stage.layer, np.zeros(2))
        total += causal, len(times) * np.count_nonzero(neurons.weight[:, inputs])
        return found.values

    for chunk in rows.split(rows_at_once(description)):
        evaluate(description, chunk, counted)
    return [float(causal / max(synapses, 1)) for causal, synapses in counts.values()]
