"""A network on the events of one sample, as a plain network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.legend import Legend, legend_of, set_legend
from firstspike._graph.tracing.other_code import runs_other_code
from firstspike._modules.events import Events, check_fit
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.sequence import Network, event_layer


@torch.no_grad()
def for_events(network: nn.Module, sample: Events) -> tuple[Network, Tensor]:
    """A plain network with one input for each event of a sample, and the times of those events.

    Each input has the weights and delays of the input that sent its event. So the new network computes what
    the old one does, however those events are moved in time, and regions, causal sets and counter-examples
    can be found in their times. It is a copy in eval mode.

    Args:
        network: A `SpikeLayer`, or a chain of layers that starts with one.
        sample: The events of one sample, such as `events[0]`. If it has none, it gets one that never comes.

    >>> layer = SpikeLayer.from_values([[1, 3]], [1])
    >>> plain, t = for_events(layer, Events([0.0, 0.5, 2.0], [0, 0, 1], inputs=2))
    >>> plain[0].weight.tolist(), plain(t).tolist()
    ([[1.0, 1.0, 3.0]], [0.75])
    """
    first = event_layer(network)
    if runs_other_code(network):
        raise ValueError(
            "the network has hooks, pruning or code of your own, which a copy would lose; remove them, or "
            "analyse a module whose forward(t) calls the first layer with the sample's index"
        )
    if not isinstance(sample, Events) or len(sample) != 1:
        raise ValueError("sample must be the Events of one sample, such as events[0]")
    check_fit(sample, first.in_features)
    t, index = sample.times.clone(), sample.senders.long()
    if not len(t):
        t, index = t.new_full((1,), torch.inf), index.new_zeros(1)
    weight, threshold, delay = first._values()
    index = index.to(weight.device)
    values = weight[:, index], threshold, None if delay is None else delay[:, index], first.deadline
    gathered = SpikeLayer.from_values(*values, dtype=weight.dtype, **first.response.constants)
    rest: list[Any] = [] if network is first else list(network)[1:]  # type: ignore[call-overload]
    plain, legend = Network(gathered, *copy.deepcopy(rest)).eval(), legend_of(network)
    set_legend(plain, Legend("times", class_names=legend.class_names, decision=legend.decision))
    return plain, t
