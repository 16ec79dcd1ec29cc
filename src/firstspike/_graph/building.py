"""This module turns a graph back into a torch module."""

from collections.abc import Sequence

import torch
from torch import nn

from firstspike._graph.description import INPUT, Description
from firstspike._graph.legend import Legend, set_legend
from firstspike._graph.ops import Dropout
from firstspike._modules.box import set_box
from firstspike._modules.sequence import Network, WiredNetwork


def build(description: Description, dtype: torch.dtype = torch.float64) -> Network:
    """Turn a description into a trainable module over `[..., inputs]`.

    The module is in eval mode, and has one child for each layer.

    >>> from firstspike.network import describe
    >>> network = build(describe(nn.Sequential(nn.Linear(3, 2), nn.ReLU())))
    >>> network(torch.ones(5, 3)).shape
    torch.Size([5, 2])
    """
    return wired(description, [layer.module(dtype) for layer in description.layers])


def wired(description: Description, modules: Sequence[nn.Module]) -> Network:
    """Connect ready-made modules, one for each layer of the description, into a network."""
    views = [layer.view for layer in description.layers]
    if description.is_chain and not any(views):
        network = Network(*modules, inputs=description.inputs)
    else:
        network = WiredNetwork(modules, description.sources, views, description.inputs)
    if description.box is not None:
        set_box(_first_reader(description, modules), description.box)
    if description.decision is not None:
        set_legend(network, Legend(decision=description.decision))
    return network.eval()


def _first_reader(description: Description, modules: Sequence[nn.Module]) -> nn.Module:
    """Find the first module that gets the input unchanged, which is where a box can be checked.

    Dropout is passed over, since it scales the input in training.
    """
    as_given = {INPUT}
    for (index, layer, sources), module in zip(description.wiring(), modules, strict=True):
        if sources[0] in as_given and isinstance(layer, Dropout):
            as_given.add(index)
        elif sources[0] in as_given and layer.view is None:
            return module
    raise ValueError("box needs a layer that reads the input as one vector")
