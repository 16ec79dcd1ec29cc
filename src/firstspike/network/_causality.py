"""Which inputs made each neuron fire."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.evaluation import rows_at_once
from firstspike._graph.patterns import by_layer, states_of_batch
from firstspike._graph.primitives import Causes
from firstspike._graph.reading import read_for
from firstspike._graph.slices import restrict


@torch.no_grad()
def causal_sets(network: nn.Module | Description, x: Any) -> list[Tensor]:
    """For each spiking layer, a bool tensor `[..., out, in]`: did that input arrive before the spike?

    A `SpikeGraph` gives `[..., neurons, nodes]`. A convolution gives `[..., *positions, out, taps]`, with the
    taps of a patch in the order of `weight.flatten(1)`; padding is never causal. Like all geometry, this
    is computed in float64.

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
