"""The loss of a module's outputs, and that of the worst outputs that jitter could give it."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, nn

from firstspike._graph.decider import Decider
from firstspike._graph.legend import legend_of
from firstspike._modules.hardware import spiking_layers
from firstspike._modules.steady import normalizes_times
from firstspike._runtime.module_tables import left_as_it_was
from firstspike._settings.training import Recipe
from firstspike.deploy._jitter.worst_case import Disturbance, worst_outputs
from firstspike.deploy._samples import checked_labels
from firstspike.lab._training.time_flow import decider_of
from firstspike.network._readout import first_spike_loss

USUAL_TEMPERATURE = 0.05
_LEAST_PROBABILITY = 1e-7
_MOST_TEMPERATURE_PER_JITTER, _TEMPERATURE_PER_PEAK = 8, 0.125
_DECIDERS = WeakKeyDictionary[nn.Module, tuple[Any, Decider]]()


@dataclass(frozen=True)
class ClassLoss:
    """The cross-entropy that suits what a network returns: logits, a single logit or spike times."""

    network: nn.Module
    decider: Decider
    temperature: float
    smoothing: float

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        decider = self.decider
        if decider.has_boundary:
            # A final sigmoid is undone, so that the loss is the binary cross-entropy either way.
            logit = outputs.logit(_LEAST_PROBABILITY) if decider.after_sigmoid else outputs
            outputs = replace(decider, after_sigmoid=False).scores(logit)
        elif decider.smallest_wins:
            options: dict[str, Any] = {"network": self.network, "label_smoothing": self.smoothing}
            return first_spike_loss(outputs, labels, self.temperature, **options)
        return nn.functional.cross_entropy(outputs, labels, label_smoothing=self.smoothing)

    def at_worst(self, x: Tensor, labels: Tensor, disturbance: Disturbance) -> Tensor:
        usual, worst = worst_outputs(self.network, x, labels, disturbance, self.decider.smallest_wins)
        if not self.decider.are_times:
            return self(worst, labels)
        # A label that jitter could silence has no gradient, and learns from its undisturbed spike instead.
        is_lost = worst.gather(-1, labels[..., None]).isinf()
        return self(usual.where(is_lost, worst) if is_lost.any() else worst, labels)


def temperature_for(network: nn.Module, radius: float, usual: float) -> float:
    """A lead must outlast the jitter, which each layer widens. Leaky neurons cannot wait for a large one."""
    if normalizes_times(network) or not (layers := spiking_layers(network)):
        return usual
    per_jitter = min(2 ** max(len(layers) - 1, 1), _MOST_TEMPERATURE_PER_JITTER)
    peak = min(layer.response.peak for layer in layers)
    return max(usual, min(per_jitter * radius, _TEMPERATURE_PER_PEAK * peak))


def slow_down_for(network: nn.Module, recipe: Recipe, time_unit: float) -> None:
    """Raise a new all-spiking network's thresholds with its temperature, so that its leads start as large.

    Otherwise the intervals of a network with several layers outgrow its leads, and it unlearns all.
    """
    layers, usual = spiking_layers(network), USUAL_TEMPERATURE * time_unit
    factor = (recipe.temperature or temperature_for(network, recipe.certified_jitter, usual)) / usual
    can_wait = not (normalizes_times(network) or any(layer.response.saturates for layer in layers))
    if factor > 1 and can_wait:
        for layer in layers:
            layer.assign(threshold=layer.threshold * factor)


def certified_loss(
    network: nn.Module,
    x: Tensor,
    labels: Any,
    radius: float,
    temperature: float | None = None,
    *,
    every_neuron: bool = False,
    mismatch: float = 0.0,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Run the network on a batch, and give the loss of the worst case that its intervals allow under jitter.

    Training on this loss makes the network provably robust. Raise `radius` from zero over the first half of
    the steps, and end a tenth above the radius that is to be proved.

    If the outputs are spike times, this is `first_spike_loss` with each label's spike at its latest and all
    others at their earliest. For logits, it is the cross-entropy with each rival's lead at its largest.

    Args:
        radius, every_neuron, mismatch: As in `jitter_radius`.
        temperature: As in `first_spike_loss`. By default it is 2, 4 or 8 times the radius, for up to two,
            three or more spiking layers. It is less with a leak, and at least 0.05.

    Raises:
        ValueError: The network applies an operation to its spikes that has no bounds here.

    Jitter of 0.1 can take 0.2 off a lead of 0.5:

    >>> import torch
    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values(torch.eye(2), [1, 1])
    >>> round(certified_loss(race, torch.tensor([[0.0, 0.5]]), [0], 0.1, temperature=0.1).item(), 4)
    0.0486
    """
    disturbance, decider = Disturbance(radius, every_neuron, mismatch), _decider(network, x)
    labels = checked_labels(labels, x.shape[:1], decider.class_count).long().to(x.device)
    if temperature is None:
        temperature = temperature_for(network, radius, USUAL_TEMPERATURE)
    return ClassLoss(network, decider, temperature, label_smoothing).at_worst(x, labels, disturbance)


def _decider(network: nn.Module, x: Tensor) -> Decider:
    """Finding out takes a slow pass, which is repeated only if the network is put together anew."""
    make_up = [id(one) for one in network.modules()], legend_of(network).decision, network.training
    if network not in _DECIDERS or _DECIDERS[network][0] != make_up:
        with left_as_it_was(network):
            _DECIDERS[network] = make_up, decider_of(network, x)
    return _DECIDERS[network][1]
