"""The module that `load` and `classifier` return."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from firstspike._modules.events import Events
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.silence import is_readable, silent_input_error, silent_input_message
from firstspike._modules.steady import SteadyNeurons
from firstspike._modules.wide_times import network_input
from firstspike._runtime.checks import require
from firstspike._runtime.recording import is_recorded
from firstspike._support.coercion import as_tensor


class Rescale(nn.Module):
    """A fixed `scale · x + shift` for each feature: preprocessing, or a calibration of spike times."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        if scale.ndim != 1 or scale.shape != shift.shape:
            raise ValueError("scale and shift must be vectors of one length")
        self.in_features = len(scale)
        self.register_buffer("scale", scale.detach().clone())
        self.register_buffer("shift", shift.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)

    def extra_repr(self) -> str:
        return str(self.in_features)


# A tuple, because torch 2.6 cannot compile a union of types.
_AFFINE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d, Rescale)


class Network(nn.Sequential):
    """A `Sequential` over `[..., inputs]` that raises an error where a plain one would return NaN.

    It converts its input to its own dtype, unless that would merge times. Then it computes in float64.
    A batch of images, such as `[batch, channels, height, width]`, is flattened in the order of the legend.
    If the first layer is a `SpikeLayer`, the network also takes events: `network(t, index)`, or `Events`.
    """

    def __init__(self, *layers: Any, inputs: int | None = None) -> None:
        super().__init__(*layers)
        self.inputs = inputs or input_width(self)

    def forward(self, input: Tensor | Events, index: Tensor | None = None) -> Tensor:
        if isinstance(input, Events):
            return self._through_layers(event_layer(self)(input, index), 1)
        if isinstance(input, Tensor):
            x = network_input(input, network_dtype(self))
        else:
            x = network_input(as_tensor("the input", input), network_dtype(self)).to(
                torch.get_default_device()
            )
        if index is not None:
            return self._in_rows(event_layer(self)(x, index), 1)
        if x.ndim > 2 and x.shape[-1] != self.inputs and x.shape[1:].numel() == self.inputs:
            legend = vars(self).get("legend")
            x = x.flatten(1) if legend is None else legend.flattened(x)
        if x.ndim == 0 or (self.inputs is not None and x.shape[-1] != self.inputs):
            raise ValueError(f"the input has shape {list(x.shape)}, but needs [..., {self.inputs}]")
        return self._in_rows(x, 0)

    def _in_rows(self, x: Tensor, start: int) -> Tensor:
        batch = x.shape[:-1]
        x = self._through_layers(x.reshape(-1, x.shape[-1]), start)
        return x if len(batch) == 1 else x.reshape(*batch, x.shape[-1])

    def _through_layers(self, x: Tensor, start: int) -> Tensor:
        for index, layer in list(enumerate(self))[start:]:
            x = _checked_call(layer, index, x)
        return x


class WiredNetwork(Network):
    """Each layer reads its `sources`: earlier layers, or −1 for the input. Values are flat in between.

    A layer with a `view` takes a batch of that shape.
    """

    def __init__(
        self,
        layers: Sequence[nn.Module],
        sources: Sequence[tuple[int, ...]],
        views: Sequence[tuple[int, ...] | None],
        inputs: int,
    ) -> None:
        super().__init__(*layers, inputs=inputs)
        self.sources, self.views = tuple(sources), tuple(views)

    def __getitem__(self, index: Any) -> Any:
        return self._refuse() if isinstance(index, slice) else super().__getitem__(index)

    def append(self, module: nn.Module) -> Self:
        self.sources, self.views = (*self.sources, (len(self) - 1,)), (*self.views, None)
        return super().append(module)

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(
            "the layers of this network are no plain chain, so they cannot be sliced, moved or joined; "
            "use it whole, as in nn.Sequential(network, ...)"
        )

    # Each of these would lose the wiring, or leave it pointing at other layers.
    __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __imul__ = __delitem__ = insert = _refuse  # type: ignore[assignment]

    def _through_layers(self, x: Tensor, start: int) -> Tensor:
        last_reader = {source: index for index, sources in enumerate(self.sources) for source in sources}
        values, rows = {-1: x}, len(x)
        for index, (layer, sources, view) in enumerate(zip(self, self.sources, self.views, strict=True)):
            given = [values[source] for source in sources]
            if view is None:
                x = _checked_call(layer, index, *given)
            else:
                parts = sum(one.shape[1] for one in given) // math.prod(view)
                # Several sources share out the channels of one image.
                channels = (one.shape[1] // (parts * math.prod(view[1:])) for one in given)
                images = (
                    one.reshape(rows * parts, count, *view[1:])
                    for one, count in zip(given, channels, strict=True)
                )
                x = _checked_call(layer, index, *images)
                x = x.reshape(rows, parts * math.prod(x.shape[1:]))
            values = {source: one for source, one in values.items() if last_reader[source] > index}
            if index in last_reader:
                values[index] = x
        return x


def event_layer(network: nn.Module) -> SpikeLayer:
    """The layer that takes a network's events, which is the first of a chain."""
    first = network
    if isinstance(network, nn.Sequential) and len(network) and not isinstance(network, WiredNetwork):
        first = next(iter(network))
    if not isinstance(first, SpikeLayer) or isinstance(first, SteadyNeurons):
        raise ValueError(
            f"events need a chain of layers that starts with a plain SpikeLayer, not a {type(first).__name__}"
        )
    return first


def _checked_call(layer: nn.Module, index: int, *given: Tensor) -> Tensor:
    if isinstance(layer, _AFFINE) or vars(layer).get("is_affine"):
        for x in given:
            check_affine_input(x, index)
    return layer(*given)


def check_affine_input(x: Tensor, layer: int) -> None:
    """Refuse NaN and infinity in the input of the affine layer with this number."""
    if not is_readable(x):
        cause = "the input holds NaN or infinity" if layer == 0 else silent_input_message(layer)
        require(x.isfinite(), cause)
        return
    # One sum is the cheapest pass that notices NaN or infinity.
    if is_recorded() or x.detach().sum().isfinite() or x.isfinite().all():
        return
    if layer == 0:
        raise ValueError("the input holds NaN or infinity, and layer 0 is affine")
    if x.isnan().any() or x.isneginf().any():
        raise ValueError(f"the input of layer {layer} holds NaN or -inf")
    raise silent_input_error(layer)


def input_width(modules: Iterable[nn.Module]) -> int | None:
    for module in modules:
        if width := getattr(module, "in_features", None) or getattr(module, "num_features", None):
            return int(width)
    return None


def network_dtype(network: nn.Module) -> torch.dtype:
    """The dtype of the first stored float, or float64 if there is none."""
    # A loop, because torch 2.6 cannot compile next() with a default.
    for tensor in chain(network.parameters(), network.buffers()):
        if tensor.is_floating_point():
            return tensor.dtype
    return torch.float64
