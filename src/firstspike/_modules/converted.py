"""The spiking layers of a converted network, whose values follow from the parameters of its source.

All inputs of a layer spike before its onset. The steady current then makes every potential rise at a rate of
one, so a neuron fires its weighted sum before the end of the window. docs/conversion.md derives the values.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from firstspike._modules.box import box_of
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.resting import RestingValues, by_input
from firstspike._modules.silence import is_readable
from firstspike._modules.source_layers import SourceLayers, per_channel, weighted
from firstspike._modules.steady import SteadyConv2d, SteadyLayer, SteadyNeurons
from firstspike._modules.time_code import TimeCode
from firstspike._runtime.module_tables import slots
from firstspike._runtime.recording import is_recorded
from firstspike.neuron._responses import response_of

_MOMENTS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
"""A potential may peak before all inputs are in. It is sampled at these shares of the earliest one's lead."""
_SAMPLED_IN_TRAINING = 2
_LEAST_THRESHOLD = 2.0**-10
_SPIKES_AT_ONCE = 2**23


def summable(weight: Tensor, beside: float) -> Tensor:
    """Round each neuron's weights so that any sum of them is exact, even with more of a size `beside`.

    The rounding of those sums would give the potential a wrong slope, which acts for the whole window.
    """
    rows = weight.detach().flatten(1)
    largest_sum = torch.maximum(rows.relu().sum(1), (-rows).relu().sum(1)) + beside
    grid = torch.finfo(weight.dtype).eps / 2 * torch.exp2(largest_sum.log2().ceil())[:, None]
    return ((rows / grid).round() * grid).view_as(weight) + (weight - weight.detach())


def _decoded(t: Tensor, code: Tensor) -> Tensor:
    low, unit, end = (per_channel(one, t.ndim) for one in code)
    return torch.addcmul(low, end - t, unit)


class ConvertedNeurons(SteadyNeurons):
    """What `ConvertedLayer` and `ConvertedConv2d` share.

    The parameters are those of `.source`. `.weight`, `.threshold` and `.current` are computed from them.

    In training mode the layer computes its spike times as the source computes its activations, which is
    quicker than finding the crossings. Its `.code` widens when they grow, so that they stay in the window.

    Args:
        heard, widths: The code of each source, and its number of channels.
        rectifies: Whether the neurons have a deadline, which is their ReLU.
        strict: Whether a neuron that fires before its window is an error.
    """

    held_weight: Tensor
    held_current: Tensor
    is_held: Tensor
    """Whether quantised values stand in for the source's. They do until the layer trains again."""

    def __init__(
        self,
        source: SourceLayers,
        code: TimeCode,
        heard: Sequence[TimeCode],
        widths: Sequence[int],
        onset: float,
        rectifies: bool,
        strict: bool = True,
    ) -> None:
        weight = source.folded()[0].detach()
        deadline = code.end if rectifies else None
        SpikeParameters.__init__(
            self, weight, weight.shape, len(weight), False, deadline, response_of(), True
        )
        self.threshold_log_gain.requires_grad_(False)
        self.register_buffer("held_weight", slots(self).pop("held_weight").detach())
        self.register_buffer("held_current", torch.zeros_like(self.threshold_base))
        self.register_buffer("is_held", torch.tensor(False))
        self.register_buffer("onset", weight.new_tensor(onset))
        self.register_module("norm", None)
        self.source, self.code, self.strict = source, code, strict
        # In a tuple, so that each code is in the state dict only once.
        self.heard, self.widths = tuple(heard), tuple(widths)

    @property
    def current(self) -> Tensor:  # type: ignore[override]
        return self.resting_values().current

    @property
    def rest(self) -> Tensor:  # type: ignore[override]
        return self.onset - self._inputs()[2]

    def resting_values(self) -> RestingValues:
        values, held = self._values_for(*self.source.folded()), self.is_held.clone()
        return values._replace(
            weight=self.held_weight.where(held, values.weight),
            threshold=self.threshold_base.where(held, values.threshold),
            current=self.held_current.where(held, values.current),
        )

    @torch.no_grad()
    def hold(self, values: RestingValues) -> None:
        for held, own in zip(
            (self.held_weight, self.threshold_base, self.held_current), values, strict=False
        ):
            held.copy_(own)
        self.is_held.fill_(True)

    def in_time(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Restate the source's weight and bias for spike times.

        Returns what each input adds to the sum for each unit of time by which it spikes before its rest, the
        sums for inputs at rest, and how long before the onset each input rests.
        """
        unit, at_rest, lags = self._inputs()
        return weight * per_channel(unit, weight.ndim), bias + by_input(weight) @ at_rest, lags

    def _inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each input channel: its unit, its value at rest, and how long before the onset it rests."""
        low, unit, end = torch.cat(self._codes(), 1)
        padded = self.source.padding_values
        at_rest = low if padded is None else torch.cat([padded, low[len(padded) :]])
        return unit, at_rest, self.onset - end + (at_rest - low) / unit

    def _codes(self) -> list[Tensor]:
        return [code.spread_out(width) for code, width in zip(self.heard, self.widths, strict=True)]

    def _values_for(self, weight: Tensor, bias: Tensor) -> RestingValues:
        (weight, at_rest, lags), code = self.in_time(weight, bias), self.code
        # A copy, since another pass may widen the code before this one's gradients are taken.
        unit = code.unit.clone()
        weight = summable(weight / per_channel(unit, weight.ndim + 1), beside=1)
        # The bias of a neuron that is never on could overflow.
        wait = (code.end - self.onset - (at_rest - code.low) / unit).clamp(
            max=torch.finfo(unit.dtype).max / 4
        )
        # Only in a shortened window can a threshold be too low. Its neuron is then clipped for most inputs.
        threshold = (wait + by_input(weight) @ lags).clamp(min=_LEAST_THRESHOLD)
        return RestingValues(weight, threshold, 1 - weight.flatten(1).sum(1), self.onset, self.onset - lags)

    @property
    def _is_recalibrated(self) -> bool:
        """Whether `lab.train` may measure the normalisation anew after an epoch, as it does in the source.

        A convolution keeps the statistics of the augmented images with which it has learned.
        """
        return self.source.layout is None and not self.is_held

    def _spikes(self, sources: list[Tensor]) -> Tensor:
        if not (self.code.measures or (self.source.training and (self.training or self._is_recalibrated))):
            return self._fire_in_parts(sources, self.resting_values())
        batches = [self._as_batch(one).to(self.onset.dtype) for one in sources]
        values = [_decoded(t, code) for t, code in zip(batches, self._codes(), strict=True)]
        self.is_held.fill_(False)
        # Clipping, the limits of hardware and the bounds of certified training need the neurons themselves.
        is_plain = self.strict and self.conditions is SpikeParameters.conditions and not is_recorded()
        is_exact = self.code.measures or is_plain
        with torch.set_grad_enabled(is_exact and torch.is_grad_enabled()):
            sums = self.source.sums(values, drops=is_exact and self.training)
        if not is_recorded():
            self._widen_code(batches, sums.detach())
        if not is_exact:
            return self._fire_from_rest(sources, self._values_for(*self.source.folded(values)), False)
        scale, shift = (per_channel(one, sums.ndim) for one in self.code.encoding())
        times = torch.addcmul(shift, sums if self.deadline is None else sums.relu(), scale)
        return times.reshape(*sources[0].shape[: 1 - times.ndim], *times.shape[1:])

    def _fire_in_parts(self, sources: list[Tensor], values: RestingValues) -> Tensor:
        """Split a large batch of images, since the kernel holds three numbers for each spike."""
        if sources[0].ndim == 4 and is_readable(sources[0]):
            size = max(_SPIKES_AT_ONCE // (sources[0].shape[2:].numel() * max(values.weight.shape[:2])), 1)
            if len(sources[0]) > size:
                parts = zip(*(one.split(size) for one in sources), strict=True)
                return torch.cat(
                    [self._fire_from_rest(list(one), values, self.strict).contiguous() for one in parts]
                )
        return self._fire_from_rest(sources, values, self.strict)

    @torch.no_grad()
    def _widen_code(self, batches: list[Tensor], sums: Tensor) -> None:
        """Make room for the sums, and for the peaks that the potentials reach before all inputs are in."""
        others = 0, *range(2, sums.ndim)
        weight, at_rest, lags = self.in_time(*self.source.folded())
        most = torch.stack([sums.amax(others), at_rest, at_rest - by_input(weight) @ lags]).amax(0)
        leads = self.onset - torch.cat(
            [t if self.code.measures else t[:_SAMPLED_IN_TRAINING] for t in batches], 1
        )
        for share in _MOMENTS:
            before = share * leads[:, : self.source.inputs].max()
            padding = (lags - before).relu()
            arrived = (leads - before).relu() - per_channel(padding, leads.ndim)
            bias = at_rest + by_input(weight) @ (padding - lags)
            most = most.maximum(weighted(arrived, weight, bias, self.source.layout).amax(others))
        self.code.widen(sums.amin(others) if self.deadline is None else torch.zeros_like(most), most)

    def _is_computed(self, name: str) -> bool:
        return name == "weight" or super()._is_computed(name)

    def _in_effect(self, name: str, masked: bool = True) -> Tensor:
        return getattr(self.resting_values(), name)

    def _stored_as(self, name: str) -> str:
        return "held_weight" if name == "weight" else super()._stored_as(name)

    def _learned(self, name: str) -> list[Tensor]:
        return list(self.source.parameters())

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "a converted layer computes its values from the parameters of its .source; change or prune those"
        )

    assign = _write = reset_parameters = _refuse

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name.endswith("_orig"):
            self._refuse()
        super().register_parameter(name, param)


def check_can_learn(network: nn.Module) -> None:
    """Refuse a converted network whose currents would not follow its weights, and which would fall apart."""
    layers = [one for one in network.modules() if isinstance(one, SpikeParameters)]
    plain = [one for one in layers if not isinstance(one, ConvertedNeurons)]
    # Up to version 0.3, conversion made ordinary layers, behind a box.
    is_old = plain == layers and any(box_of(one) is not None for one in network.modules())
    loose = [one for one in plain if is_old or getattr(one, "rest", None) is not None]
    if any(parameter.requires_grad for layer in loose for parameter in layer.parameters()):
        raise ValueError(
            "this converted network lacks the parameters of its source, so training would destroy it; it is "
            "from an earlier release, or from a description. Convert the ReLU network again"
        )


class ConvertedLayer(ConvertedNeurons, SteadyLayer):  # type: ignore[misc]
    """A dense layer of a network that `from_relu` made. Its parameters are those of its `.source`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.out_features, self.in_features = self.synapse_shape


class ConvertedConv2d(ConvertedNeurons, SteadyConv2d):  # type: ignore[misc]
    """A convolution of a network that `from_relu` made. Its padding spikes as a value of zero does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        assert self.source.layout is not None
        self._lay_out(self.synapse_shape, *self.source.layout)
