"""Layers whose neurons also get a steady current, from one reference spike before their inputs."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from firstspike._modules.convolution import SpikeConv2d
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.resting import RestingValues, check_window
from firstspike._modules.silence import unguarded
from firstspike._modules.time_norm import TimeNorm, Timing, TimingRule
from firstspike._modules.wide_times import layer_output
from firstspike._runtime.recording import recorded_whole
from firstspike._support.coercion import as_floats
from firstspike.neuron._convolution import PerAxis, spike_convolution
from firstspike.neuron._function import spike_times

# At the default learning rate, a step then turns a neuron's weights by about this many hundredths.
_PACE = 7.5


class SteadyNeurons(SpikeParameters):
    """What `SteadyLayer` and `SteadyConv2d` share.

    With a rule as `norm`, training chooses the threshold, the currents and the onset, and writes their
    running averages here. Without one, the threshold and the currents are learned like any parameter.
    """

    current: Tensor
    onset: Tensor
    norm: TimingRule | None
    rest: Tensor | None
    """In a converted network, the time at which each input channel rests. Padding spikes at that time."""
    strict = False
    """Whether a spike before the onset or before an input is an error."""

    def _add_current(self, current: Any, onset: float) -> None:
        like = self.threshold_base
        current = as_floats("current", current, like.dtype).to(like.device, copy=True)
        if current.shape != like.shape:
            raise ValueError(f"current has shape {list(current.shape)}, but needs {list(like.shape)}")
        if not (current.isfinite().all() and math.isfinite(onset)):
            raise ValueError("current and onset must be finite")
        self.current = nn.Parameter(current)
        self.register_buffer("onset", like.new_tensor(onset))
        self.register_buffer("rest", None)
        self.register_module("norm", None)

    def rest_at(self, rest: Any, strict: bool) -> None:
        like = self.threshold_base
        self.rest, self.strict = as_floats("rest", rest, like.dtype).to(like.device, copy=True), strict

    def resting_values(self) -> RestingValues:
        assert self.rest is not None
        weight = self.weight if self.signed else self._in_effect("weight")
        return RestingValues(weight, self._in_effect("threshold"), self.current, self.onset, self.rest)

    @torch.no_grad()
    def hold(self, values: RestingValues) -> None:
        """Take over the weights, thresholds and currents."""
        self.assign(weight=values.weight, threshold=values.threshold)
        self.current.copy_(values.current)

    def follow(self, rule: TimingRule) -> None:
        """Let a rule choose the threshold and the currents in training. The values stay as they are."""
        self.assign(threshold=self.threshold)
        self.threshold_log_gain.requires_grad_(False)
        current = self.current.detach()
        del self.current
        self.register_buffer("current", current)
        self.norm = rule.to(current).train(self.training)

    @classmethod
    def from_values(
        cls,
        weight: Any,
        threshold: Any,
        current: Any,
        onset: float,
        deadline: float | None = None,
        **options: Any,
    ) -> Self:
        """Make a layer that holds these values, and normalises nothing. `current` has one for each neuron.

        The options are `signed` and `dtype`, as in `SpikeLayer.from_values`. A convolution also takes
        `stride`, `padding` and `dilation`.
        """
        plain: Any = super()
        layer: Self = plain.from_values(weight, threshold, None, deadline, **only_ramps(options))
        layer._add_current(current, onset)
        return layer

    def _start_normalized(self, lag: float, length: float) -> None:
        outputs, *taps = self.synapse_shape
        if math.prod(taps) < 2:
            raise ValueError("each neuron needs at least two inputs, since its weights sum to zero")
        self.register_buffer("current", torch.empty_like(self.threshold_base))
        self.register_buffer("onset", self.threshold_base.new_empty(()))
        self.register_buffer("rest", None)
        self.threshold_log_gain.requires_grad_(False)
        self.norm = TimeNorm(outputs, lag, length).to(self.threshold_base)
        self.pace = _PACE * length / math.sqrt(math.prod(taps))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw new starting values, as the constructor does."""
        if not isinstance(norm := self.norm, TimeNorm):
            raise ValueError("this layer was made from given values, and has no rule for drawing new ones")
        norm.shift.zero_()
        norm.num_batches_tracked.zero_()
        timing = norm.for_unit_times()
        self.assign(weight=norm.constrained(torch.randn_like(self.weight)), threshold=timing.threshold)
        self.current.copy_(timing.current)
        self.onset.copy_(timing.onset)

    def _fire(self, sources: Sequence[Tensor], weight: Tensor, timing: Timing, **resting: Any) -> Tensor:
        raise NotImplementedError

    def _as_batch(self, t: Tensor) -> Tensor:
        """Reshape an input to `[batch, channels, ...]`."""
        raise NotImplementedError

    def _check(self, sources: Sequence[Tensor]) -> None:
        raise NotImplementedError

    def forward(self, *t: Tensor) -> Tensor:
        sources = [self.conditions.heard(unguarded(torch.as_tensor(one))) for one in t]
        self._check(sources)
        times = self.conditions.sent(self._spikes(sources))
        return layer_output(times, sources[0], self.onset.dtype, may_be_silent=self.deadline is None)

    def _spikes(self, sources: list[Tensor]) -> Tensor:
        if self.rest is not None:
            return self._fire_from_rest(sources, self.resting_values(), self.strict)
        if self.norm is not None and self.norm.training:
            return self._fire(sources, *self._chosen_for(sources, self.norm))
        weight, threshold, _ = self._values()
        timing = Timing(threshold, self.conditions.current(self, self.current), self.onset)
        return self._fire(sources, weight, timing)

    def _fire_from_rest(self, sources: list[Tensor], values: RestingValues, strict: bool) -> Tensor:
        weight, *timing, rest = self.conditions.at_rest(values)
        # Under the limits of hardware, the outputs are not meant to be exact.
        strict = strict and self.conditions is SpikeParameters.conditions
        return self._fire(sources, weight, Timing(*timing), rest=rest, strict=strict)

    def _chosen_for(self, sources: Sequence[Tensor], rule: TimingRule) -> tuple[Tensor, Timing]:
        weight, threshold = self.weight if self.signed else self._in_effect("weight"), self.threshold_base
        # Calibration runs only the rule in training mode, and must leave rounded weights as they are.
        if self.training and weight.requires_grad and (constrained := rule.constrained(weight)) is not None:
            weight = constrained
            with torch.no_grad():
                self._store("weight", weight)
        # The currents are chosen for the rounded weights. Thresholds of one show the factors of a mismatch.
        weight, mismatch, _ = self.conditions.values(self, weight, torch.ones_like(threshold), None)
        timing = rule(weight, threshold.clone(), [self._as_batch(one) for one in sources])
        with torch.no_grad():
            share = rule.count_batch()
            for average, values in zip((threshold, self.current, self.onset), timing, strict=True):
                average.lerp_(values.to(average.dtype), share)
        return weight, timing._replace(threshold=timing.threshold * mismatch)


class SteadyLayer(SteadyNeurons, SpikeLayer):  # type: ignore[misc]
    """A signed `SpikeLayer` for deep networks. Its neurons get a steady current, and it normalises times.

    A reference spike at the time `.onset` reaches neuron j with the weight `.current[j]`. So the potential is
    `current[j] · max(0, t − onset) + Σ_i weight[j, i] · max(0, t − t_i)`. The neuron fires among its inputs:
    an early one counts by its lead, and a late one not at all, like a ReLU that is off.

    Its `TimeNorm` sets the currents, the onset and the threshold in training, as batch normalisation sets
    means and variances. Call `.eval()` before you test or save it. Called as `layer(t, other)`, the layer
    hears several earlier layers, whose outputs together make up `in_features`.

    Args:
        lag: The neurons fire about so many deviations after the mean of their inputs. Give 3 to a layer that
            reads pixels, so that it sees the dark ones too.
        length: That of each neuron's weights, as in `TimeNorm`. Give 0.15 to a readout, so that even its
            first spike comes late enough to hear most inputs.

    >>> layer = SteadyLayer(100, 20)
    >>> layer(torch.rand(64, 100)).shape
    torch.Size([64, 20])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        lag: float = 0.5,
        length: float = 0.5,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        SpikeLayer.__init__(self, in_features, out_features, signed=True, device=device, dtype=dtype)
        self._start_normalized(lag, length)

    def _check(self, sources: Sequence[Tensor]) -> None:
        shapes = [one.shape for one in sources]
        fits = all(shapes) and len({shape[:-1] for shape in shapes}) == 1
        if not fits or sum(shape[-1] for shape in shapes) != self.in_features:
            raise _misfit(sources, f"[..., {self.in_features}]")

    def _as_batch(self, t: Tensor) -> Tensor:
        return t.reshape(-1, t.shape[-1])

    def _fire(self, sources: Sequence[Tensor], weight: Tensor, timing: Timing, **resting: Any) -> Tensor:
        return _steady_times(tuple(sources), weight, *timing, self.deadline, **resting)


class SteadyConv2d(SteadyNeurons, SpikeConv2d):  # type: ignore[misc]
    """The neurons of a `SteadyLayer` on each patch of spike times `[batch, in_channels, height, width]`.

    The sizes are those of `Conv2d`, and the keywords those of `SteadyLayer`. Padding never spikes. Called as
    `layer(t, other)`, it hears several images of one size, whose channels together make up `in_channels`.

    >>> SteadyConv2d(3, 8, 3, padding=1, lag=3)(torch.rand(5, 3, 32, 32)).shape
    torch.Size([5, 8, 32, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        *,
        lag: float = 0.5,
        length: float = 0.5,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        SpikeConv2d.__init__(self, *sizes, signed=True, device=device, dtype=dtype)
        self._start_normalized(lag, length)

    def _check(self, sources: Sequence[Tensor]) -> None:
        fits = {one.ndim for one in sources} in ({3}, {4})
        fits = fits and len({(one.shape[:-3], one.shape[-2:]) for one in sources}) == 1
        if not fits or sum(one.shape[-3] for one in sources) != self.in_channels:
            raise _misfit(sources, f"[batch, {self.in_channels}, height, width]")

    def _as_batch(self, t: Tensor) -> Tensor:
        return t if t.ndim == 4 else t[None]

    def _fire(self, sources: Sequence[Tensor], weight: Tensor, timing: Timing, **resting: Any) -> Tensor:
        layout = self.stride, self.padding, self.dilation
        images = tuple(map(self._as_batch, sources))
        times = _steady_convolution(images, weight, *timing, self.deadline, *layout, **resting)
        return times if sources[0].ndim == 4 else times[0]


def normalizes_times(network: nn.Module) -> bool:
    return any(isinstance(module, TimeNorm) for module in network.modules())


def deviation_at_readout(network: nn.Module, outputs: int) -> Tensor | None:
    """Return `TimeNorm.deviation` for the last normalised layer, of this width if there is one."""
    steady = (one for one in network.modules() if isinstance(one, SteadyNeurons))
    norms = [(one.norm, one.threshold_base) for one in steady if isinstance(one.norm, TimeNorm)]
    if not norms:
        return None
    norm, threshold = ([one for one in norms if len(one[1]) == outputs] or norms)[-1]
    return norm.deviation(threshold)


def only_ramps(options: dict[str, Any]) -> dict[str, Any]:
    if refused := sorted(options.keys() & {"delay", "tau_mem", "tau_syn"}):
        raise ValueError(f"a layer with a steady current takes no {refused[0]}")
    return options


def _misfit(sources: Sequence[Tensor], needed: str) -> ValueError:
    shapes = " and ".join(str(list(one.shape)) for one in sources) or "nothing"
    return ValueError(f"t has shape {shapes}, but needs {needed}{' in all' * (len(sources) > 1)}")


@recorded_whole
def _steady_times(
    sources: tuple[Tensor, ...],
    weight: Tensor,
    threshold: Tensor,
    current: Tensor,
    onset: Tensor,
    deadline: float | None,
    *,
    rest: Tensor | None = None,
    strict: bool = False,
) -> Tensor:
    t = torch.cat([*sources, onset.expand(*sources[0].shape[:-1], 1)], -1)
    times = spike_times(t, torch.cat([weight, current[:, None]], 1), threshold, None, deadline)
    if strict:
        check_window(t.reshape(-1, t.shape[-1]), times.reshape(-1, len(weight)))
    return times


@recorded_whole
def _steady_convolution(
    sources: tuple[Tensor, ...],
    weight: Tensor,
    threshold: Tensor,
    current: Tensor,
    onset: Tensor,
    deadline: float | None,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    *,
    rest: Tensor | None = None,
    strict: bool = False,
) -> Tensor:
    """The reference is one more channel, heard by each patch's first tap. It covers the padding too."""
    # The kernels work with the channels last.
    parts = [one.movedim(1, -1) for one in sources]
    sides = 0, 1, padding[1], padding[1], padding[0], padding[0]
    t = nn.functional.pad(parts[0] if len(parts) == 1 else torch.cat(parts, -1), sides, value=math.inf)
    t = t.to(torch.promote_types(t.dtype, onset.dtype))
    if rest is not None:
        (_, height, width, _), (rows, columns) = t.shape, padding
        t[:, :rows, :, :-1] = t[:, height - rows :, :, :-1] = rest
        t[:, :, :columns, :-1] = t[:, :, width - columns :, :-1] = rest
    t[..., -1] = onset
    taps = 0, weight.shape[3] - 1, 0, weight.shape[2] - 1
    weight = torch.cat([weight, nn.functional.pad(current[:, None, None, None], taps)], 1)
    times = spike_convolution(t.movedim(-1, 1), weight, threshold, None, deadline, stride, 0, dilation)
    if strict:
        check_window(t, times.movedim(1, -1))
    return times
