"""The affine layers of a ReLU network that one converted layer stands for.

They keep the source's own parameters, so any optimiser moves them as it would in the source. The weights of
the spiking neurons are folded from them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from firstspike._modules.resting import by_input
from firstspike._modules.time_norm import TimingRule


class PatchLayout(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


def weighted(x: Tensor, weight: Tensor, bias: Tensor | None, layout: PatchLayout | None) -> Tensor:
    return (
        functional.linear(x, weight, bias) if layout is None else functional.conv2d(x, weight, bias, *layout)
    )


def per_channel(values: Tensor, ndim: int) -> Tensor:
    """Shape a vector so that it broadcasts along the second of `ndim` axes."""
    return values.view(-1, *[1] * (ndim - 2))


class SourceWeights(nn.Module):
    """A dense layer or a convolution. A weight of zero is no synapse, and stays zero."""

    def __init__(self, weight: Tensor, bias: Tensor | None, is_normalized: bool = False) -> None:
        super().__init__()
        self.is_normalized = is_normalized
        self.weight, self.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)

    def synapses(self) -> Tensor:
        return self.weight * (self.weight != 0)

    def extra_repr(self) -> str:
        return "x".join(map(str, self.weight.shape))


class SourceFactors(nn.Module):
    """A fixed scale and shift for each channel."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(per_channel(self.shift, x.ndim), x, per_channel(self.scale, x.ndim))

    def factors(self, x: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.scale, self.shift


class SourceNorm(nn.Module):
    """Batch normalisation. In a dense layer, each of its channels may hold several values."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = nn.Parameter(weight), nn.Parameter(bias), eps
        self.register_buffer("running_mean", mean)
        self.register_buffer("running_var", variance)

    def forward(self, x: Tensor, momentum: float) -> Tensor:
        values = self.running_mean, self.running_var, self.weight, self.bias
        normalized = functional.batch_norm(self._channels(x), *values, self.training, momentum, self.eps)
        return normalized.reshape(x.shape)

    def factors(self, x: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the scale and the shift for the batch `x`, or else for the running statistics."""
        variance, mean = self.running_var, self.running_mean
        if x is not None:
            x = self._channels(x)
            variance, mean = torch.var_mean(x, (0, *range(2, x.ndim)), correction=0)
        scale = self.weight / (variance + self.eps).sqrt()
        return scale, self.bias - scale * mean

    def _channels(self, x: Tensor) -> Tensor:
        return x if x.shape[1] == len(self.weight) else x.reshape(len(x), len(self.weight), -1)


class SourceLayers(TimingRule):
    """Affine steps on some channels of the inputs, plus the shortcuts of residual connections.

    Args:
        steps: Dense layers or one convolution, with any factors, normalisation and dropout around them.
        inputs: The number of channels that are there for the steps. The channels of shortcuts come after.
        picks: The channels that the first step reads. By default it reads them all, in order.
        padding_values: The value of each input channel that padding stands for. By default zero.
        shortcuts: Fixed weights `[out, channels]`, which in a convolution belong to the patch's centre.
    """

    picks: Tensor | None
    padding_values: Tensor | None
    shortcuts: Tensor | None

    def __init__(
        self,
        steps: Sequence[nn.Module],
        inputs: int,
        layout: PatchLayout | None,
        picks: Tensor | None = None,
        padding_values: Tensor | None = None,
        shortcuts: Tensor | None = None,
        momentum: float = 0.1,
    ) -> None:
        super().__init__(momentum)
        self.steps, self.inputs, self.layout = nn.ModuleList(steps), inputs, layout
        self.register_buffer("picks", picks)
        self.register_buffer("padding_values", padding_values)
        self.register_buffer("shortcuts", shortcuts)

    def sums(self, values: Sequence[Tensor], drops: bool) -> Tensor:
        """Compute what goes into the ReLU, from the values of each source."""
        x, skipped = self._shared_out(values)
        for step in self.steps:
            x = x if isinstance(step, nn.Dropout | nn.Dropout2d) and not drops else self._through(step, x)
        return self._with_shortcuts(x, skipped)

    def folded(self, values: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Fold everything into one weight and one bias. With `values`, normalisation takes their statistics.

        The running statistics stay as they are.
        """
        x = None if values is None else self._shared_out(values)[0]
        like = next(self.parameters())
        scale = like.new_ones(self.inputs if self.picks is None else len(self.picks))
        bias, weight = torch.zeros_like(scale), None
        for step in self.steps:
            if isinstance(step, SourceWeights):
                own = step.synapses()
                weight = own * per_channel(scale, own.ndim) if weight is None else own @ weight
                bias = by_input(own) @ bias + (0 if step.bias is None else step.bias)
                x = None if x is None else weighted(x, own, step.bias, self.layout)
            elif isinstance(step, SourceFactors | SourceNorm):
                factor, shift = (one.repeat_interleave(len(bias) // len(one)) for one in step.factors(x))
                bias = factor * bias + shift
                if weight is None:
                    scale = factor * scale
                else:
                    weight = weight * per_channel(factor, weight.ndim + 1)
                x = None if x is None else x * per_channel(factor, x.ndim) + per_channel(shift, x.ndim)
        assert weight is not None
        return self._for_all_inputs(weight), bias

    def _for_all_inputs(self, weight: Tensor) -> Tensor:
        outputs, _, *taps = weight.shape
        if self.picks is not None:
            weight = weight.new_zeros(outputs, self.inputs, *taps).index_add(1, self.picks, weight)
        if self.shortcuts is None:
            return weight
        if self.layout is None:
            return torch.cat([weight, self.shortcuts], 1)
        top, left = (side // gap for side, gap in zip(self.layout.padding, self.layout.dilation, strict=True))
        sides = left, taps[1] - 1 - left, top, taps[0] - 1 - top
        return torch.cat([weight, functional.pad(self.shortcuts[..., None, None], sides)], 1)

    def _shared_out(self, values: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Separate the input of the first step from the sources of the shortcuts."""
        count = channels = 0
        while channels < self.inputs:
            count, channels = count + 1, channels + values[count].shape[1]
        x = _joined(values[:count])
        return x if self.picks is None else x.index_select(1, self.picks), list(values[count:])

    def _through(self, step: nn.Module, x: Tensor) -> Tensor:
        if isinstance(step, SourceWeights):
            return weighted(x, step.synapses(), step.bias, self.layout)
        return step(x, self.momentum) if isinstance(step, SourceNorm) else step(x)

    def _with_shortcuts(self, x: Tensor, skipped: list[Tensor]) -> Tensor:
        if self.shortcuts is None:
            return x
        if self.layout is None:
            return x + functional.linear(_joined(skipped), self.shortcuts)
        return x + functional.conv2d(_joined(skipped), self.shortcuts[..., None, None])


def _joined(values: Sequence[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else torch.cat(list(values), 1)
