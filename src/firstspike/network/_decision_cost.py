"""How long a network of spikes takes to decide, and how many it fires first."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._modules.converted import ConvertedNeurons
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.silence import unguarded
from firstspike._modules.spike_graph import SpikeGraph

_COUNTED_WHOLE = 0.5
"""In the smooth count, a spike is a whole one from this share of the mean lead of its layer's spikes."""


def with_hidden_spikes(network: nn.Module, x: Any) -> tuple[Tensor, Tensor]:
    """One pass: the network's outputs, and the times `[batch, neurons]` of all its other spiking neurons.

    The outputs must be spike times. Those of the spiking layer that runs last are taken for them.

    >>> from firstspike import SpikeLayer
    >>> network = nn.Sequential(SpikeLayer(4, 6), SpikeLayer(6, 3))
    >>> times, hidden = with_hidden_spikes(network, torch.rand(5, 4))
    >>> times.shape, hidden.shape
    (torch.Size([5, 3]), torch.Size([5, 6]))
    """
    outputs, hidden = watched(network, x)
    if hidden is None:
        raise ValueError(
            "the network must call a spiking layer, uncompiled, and return times [batch, classes]"
        )
    return outputs, hidden


def watched(network: nn.Module, x: Any) -> tuple[Tensor, Tensor | None]:
    """Run the network as `with_hidden_spikes` does, but give None for hidden spikes that it does not show."""
    calls: list[tuple[Tensor, Tensor]] = []

    def keep(layer: nn.Module, args: tuple, kwargs: dict, times: Tensor) -> None:
        """All of a layer's neurons, and those that are not its outputs."""
        if isinstance(layer, SpikeGraph):
            nodes, neurons = layer.node_times(*args, **kwargs), range(layer.in_features, layer.nodes)
            calls.append((nodes[..., neurons], nodes[..., sorted({*neurons} - {*layer.outputs.tolist()})]))
        else:
            calls.append((times, times[..., :0]))

    spiking = (one for one in network.modules() if isinstance(one, SpikeParameters))
    hooks = [one.register_forward_hook(keep, with_kwargs=True) for one in spiking]
    try:
        outputs = network(x)
    finally:
        for hook in hooks:
            hook.remove()
    hidden, samples = [one for one, _ in calls[:-1]] + [one for _, one in calls[-1:]], len(outputs)
    if not hidden or outputs.ndim != 2 or not samples or any(one.numel() % samples for one in hidden):
        return outputs, None
    return outputs, torch.cat(
        [one.as_subclass(Tensor).reshape(samples, one.numel() // samples) for one in hidden], 1
    )


def early_spike_loss(times: Tensor, hidden: Tensor, temperature: float = 0.05) -> Tensor:
    """A smooth share of the hidden neurons that fire before the first output. Lowering it saves spikes.

    Args:
        times, hidden: From `with_hidden_spikes`.
        temperature: The time over which a spike goes from counting to not counting.

    Here one of four hidden neurons fires before the first output:

    >>> early_spike_loss(torch.tensor([[2.0, 3.0]]), torch.tensor([[1.0, 4.0, 5.0, math.inf]]))
    tensor(0.2500)
    """
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be above zero and finite, not {temperature}")
    decision, hidden = unguarded(times).amin(-1, keepdim=True), unguarded(hidden)
    leads = (decision - hidden).where(decision.isfinite() & hidden.isfinite(), -math.inf)
    return (leads / temperature).sigmoid().sum() / max(hidden.numel(), 1)


def with_spike_share(network: nn.Module, x: Any) -> tuple[Tensor, Tensor]:
    """Run a converted network: its outputs, and the share of neurons that fire before their deadline.

    The share has the gradient of a smooth count, so adding it to a loss saves spikes.

    >>> from firstspike import from_relu
    >>> relu = nn.Sequential(nn.ReLU(), nn.Linear(4, 2))
    >>> with_spike_share(from_relu(relu, [-1, 1]), torch.tensor([[0.5, -1.0, -0.2, -0.5]]))[1].item()
    0.25
    """
    counts: list[tuple[Tensor, int]] = []

    def count(layer: Any, _: Any, times: Tensor) -> None:
        counts.append((_counted(times.flatten(), layer.deadline), times.numel()))

    hooks = [layer.register_forward_hook(count) for layer in rectifying_layers(network)]
    try:
        outputs = network(x)
    finally:
        for hook in hooks:
            hook.remove()
    if not counts:
        raise ValueError("the network must call a layer that from_relu made, uncompiled")
    spikes, neurons = zip(*counts, strict=True)
    return outputs, torch.stack(spikes).sum() / max(sum(neurons), 1)


def _counted(times: Tensor, deadline: float) -> Tensor:
    """Count the spikes before the deadline, with the gradient of `Σ min(lead / unit, 1)`.

    The unit follows the mean lead, since making all leads smaller would save no spike.
    """
    leads = (deadline - times.detach()).relu_()
    fired = leads.sign()
    count, total = fired.sum(), leads.sum().clamp(min=torch.finfo(times.dtype).tiny)
    unit = _COUNTED_WHOLE * total / count.clamp(min=1)
    is_partial = (unit - leads).sign_().relu_()
    slopes = is_partial.sub_(leads @ is_partial / total).mul_(fired)
    smooth = -(times @ slopes) / unit.where(count > 0, 1)
    return count + (smooth - smooth.detach())


def rectifying_layers(network: nn.Module) -> list[ConvertedNeurons]:
    return [
        one for one in network.modules() if isinstance(one, ConvertedNeurons) and one.deadline is not None
    ]


@dataclass(frozen=True, eq=False, repr=False)
class DecisionCost:
    """For each sample, the time of the first output spike, and the hidden spikes strictly before it."""

    times: Tensor
    """The time of each sample's decision. Where no output fires it is `+inf`, and every hidden spike counts.
    """
    spikes: Tensor
    neurons: int
    """The number of hidden neurons."""

    @classmethod
    def of(cls, times: Tensor, hidden: Tensor) -> "DecisionCost":
        """Compute the cost from what `with_hidden_spikes` returns."""
        decision = times.detach().amin(1)
        return cls(decision.cpu(), (hidden < decision[:, None]).sum(1).cpu(), hidden.shape[1])

    @classmethod
    def joined(cls, parts: "Iterable[DecisionCost]") -> "DecisionCost":
        """Join the costs of several batches."""
        parts = list(parts)
        return cls(
            torch.cat([one.times for one in parts]),
            torch.cat([one.spikes for one in parts]),
            parts[0].neurons,
        )

    def summary(self) -> dict[str, float | None]:
        """The median time, or None if most samples have none, and the mean spikes in all and per neuron."""
        time, spikes = float(self.times.median()), float(self.spikes.double().mean())
        return {
            "decision_time": time if time < math.inf else None,
            "spikes_before_decision": spikes,
            "spikes_per_neuron": spikes / max(self.neurons, 1),
        }

    def __str__(self) -> str:
        time, spikes, share = self.summary().values()
        when = (
            "Most samples get no decision,"
            if time is None
            else f"The median decision comes at time {time:.4g},"
        )
        each = f"{share:.3f} per neuron before the decision"
        return f"{when} after {spikes:,.1f} hidden spikes on average ({each})"

    def __repr__(self) -> str:
        return f"DecisionCost({self})"
