"""The layout in which a network takes its images."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.image_layout import ImageShape, both_layouts, layout_of
from firstspike._graph.legend import legend_of
from firstspike._modules.box import boxes_unchecked
from firstspike._modules.chains import chain_of
from firstspike._modules.convolution import SpikeConvNd
from firstspike._modules.events import Events
from firstspike._modules.sequence import Network
from firstspike.lab._data.image_files import CIFAR_SHAPE
from firstspike.lab._training.devices import batch_for
from firstspike.lab._training.randomness import rehearsing

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d, SpikeConvNd


class _ConvolutionReached(Exception):
    """Ends a pass at the first convolution. Its arguments are that layer and its input."""


def network_layout(network: nn.Module, shape: ImageShape | None) -> ImageShape | None:
    """The shape in which the network takes samples that come in `shape`, or None if nothing shows it.

    The legend states the shape. Without that, the network's first convolution shows where its channels lie.
    """
    layout = layout_of(shape)
    if (stated := legend_of(network).image_shape) is not None or layout is None:
        return stated
    if not any(isinstance(module, _CONVOLUTIONS) for module in network.modules()):
        return _layout_of_cifar_classifier(network, layout)
    candidates = layout, *both_layouts(layout)
    for taken in ((math.prod(layout),), *candidates):
        if (images := _first_images(network, torch.full(taken, 0.25))) is not None:
            axis = _axis_of_channels(network, taken, images)
            fitting = (one for one in candidates if axis is not None and one[axis] == len(images))
            return next(fitting, layout_of(taken))
    return None


def shape_taken(network: nn.Module, x: Tensor, layout: ImageShape | None) -> ImageShape:
    """The shape in which a module in eval mode takes the samples `x`: as they are, or else as images."""
    given = tuple(x.shape[1:])
    is_lazy = any(map(nn.parameter.is_lazy, network.parameters()))
    layout = None if isinstance(x, Events) else layout
    if layout is None or is_lazy or isinstance(network, Network) or chain_of(network) is not None:
        return given
    return next((one for one in (given, layout, (1, *layout)) if takes(network, x[0].reshape(one))), given)


def in_shape(x: Any, shape: ImageShape) -> Any:
    """A batch whose samples have this shape. Events stay as they are."""
    return x if isinstance(x, Events) else x.reshape(len(x), *shape)


def takes(network: nn.Module, sample: Tensor) -> bool:
    """Whether the network runs on batches of this sample."""
    try:
        with rehearsing(network):
            # A convolution takes one size of batch for its channels.
            for count in (2, 3):
                network(batch_for(network, torch.stack([sample] * count)))
    except (RuntimeError, IndexError, ValueError):
        return False
    return True


def _layout_of_cifar_classifier(network: nn.Module, layout: ImageShape) -> ImageShape | None:
    """Files of versions 0.1 and 0.2 state no layout. Only CIFAR-10 gave them such pixels without classes."""
    legend = legend_of(network)
    is_unnamed = isinstance(network, Network) and (legend.input_kind, legend.class_names) == ("pixels", None)
    if not is_unnamed or layout not in (CIFAR_SHAPE, (32, 32, 3)):
        return None
    if layout != CIFAR_SHAPE:
        warnings.warn(
            "the network states no image_shape, and gets its channels first as in CIFAR-10", stacklevel=2
        )
    return CIFAR_SHAPE


def _axis_of_channels(network: nn.Module, taken: ImageShape, images: Tensor) -> int | None:
    """Brighten a sample's first values. They fill one channel if channels come first, and else some rows."""
    brighter = torch.full(taken, 0.25)
    brighter.view(-1)[: brighter.numel() // len(images)] = 0.75
    if (other := _first_images(network, brighter)) is None:
        return None
    changed = (other != images).flatten(1)
    if changed.any(1).sum() == 1:
        return 0
    return -1 if changed.any(1).all() and not changed.all(0).all() else None


def _first_images(network: nn.Module, sample: Tensor) -> Tensor | None:
    """What the first convolution gets, as `[channels, ...]`. None if the network takes no such sample."""
    # A sample of the wrong shape may fail in any way, and a true fault is met again in the real pass.
    with _stopping_at_convolutions(network), suppress(Exception):
        try:
            network(batch_for(network, torch.stack([sample, sample])))
        except _ConvolutionReached as reached:
            layer, images = reached.args
            if images.ndim == len(layer.kernel_size) + 2 and layer.in_channels in (0, images.shape[1]):
                return images[0].as_subclass(Tensor)
    return None


@contextmanager
def _stopping_at_convolutions(network: nn.Module) -> Iterator[None]:
    def stop(layer: nn.Module, given: tuple[Any, ...]) -> None:
        raise _ConvolutionReached(layer, given[0])

    with ExitStack() as undo, rehearsing(network), boxes_unchecked():
        for module in network.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            if isinstance(module, _CONVOLUTIONS):
                undo.enter_context(module.register_forward_pre_hook(stop, prepend=True))
        yield
