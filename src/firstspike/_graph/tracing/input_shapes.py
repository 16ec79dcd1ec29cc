"""The shape of a network's input is found from what the user passed and from what the network shows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, dropwhile

from torch import nn

from firstspike._graph.operation import Shape
from firstspike._graph.tracing.trace import DoesNotRunError, Subject, Trace
from firstspike._modules.chains import chain_of
from firstspike._modules.convolution import SpikeConvNd
from firstspike._modules.sequence import Network, input_width

_MOST_GUESSES = 8


def shapes_of_input(shape: Shape) -> list[Shape]:
    """List the shapes in which a network might take one input that came in this shape."""
    bare = shape[1:] if shape[:1] == (1,) else ()
    return [one for one in (shape, bare, (math.prod(shape),), (1, *shape)) if one]


def shapes_of_point(shape: Shape) -> list[Shape]:
    """List the shapes in which a network might take a point. A single row is most likely a batch of one."""
    return [shape[1:]] * (len(shape) == 2 and shape[0] == 1) + shapes_of_input(shape)


def shapes_of_samples(shape: Shape) -> list[Shape]:
    """List the shapes that one input might have, given the shape of a batch or of a single input."""
    ends = shape[1:], shape, *(shape[start:] for start in range(2, len(shape)))
    return [one for end in ends if end for one in shapes_of_input(end)]


def trace_any(subject: Subject, given: Sequence[Shape], size: int | None = None) -> Trace:
    """Trace the network with the first shape on which it runs.

    `size` is the number of values in one input, if that is certain.
    """
    failures: list[DoesNotRunError] = []

    def traces(shapes: Iterable[Shape]) -> Iterator[Trace]:
        for shape in dict.fromkeys(shapes):
            try:
                yield subject.trace(shape)
            except DoesNotRunError as error:
                failures.append(error)

    network = subject.network
    given = [shape for shape in given if math.prod(shape)]
    stated = [shape for shape in _stated(network) if size in (None, shape[-1])]
    for found in traces(chain(given, stated) if _joins_rows(network) else chain(stated, given)):
        return found
    if images := list(traces(_images(network, given[0])) if given else []):
        if len(images) > 1:
            shapes = " and ".join(str(list(one.input_shape)) for one in images[:2])
            raise ValueError(
                f"the network takes inputs of shapes {shapes}; give each point the shape of one input"
            )
        return images[0]
    for found in traces((width,) for width in _widths(network)):
        # A network that takes wider inputs too does not show which are meant.
        with suppress(DoesNotRunError):
            subject.trace((found.steps.inputs + 1,))
            break
        return found
    if given or stated:
        raise failures[0]
    raise ValueError(
        "the network has no layer that fixes its number of inputs, or their shape; pass input_shape, such as "
        "(3, 32, 32). A function without that argument takes network.describe(module, input_shape) in place "
        "of the module"
    ) from next(iter(failures), None)


def _stated(network: nn.Module) -> list[Shape]:
    """List the shapes that a loaded network or a chain of dense layers shows that it takes."""
    width = network.inputs if isinstance(network, Network) else None
    width = width or input_width(chain_of(network) or ())
    # A Flatten may need more dimensions.
    return [(*(1,) * more, width) for more in range(3)] if width else []


def _joins_rows(network: nn.Module) -> bool:
    """Say whether a chain flattens after a layer that takes rows, which then belong to one sample."""
    layers = dropwhile(lambda layer: input_width([layer]) is None, chain_of(network) or ())
    return any(isinstance(layer, nn.Flatten) for layer in layers)


def _images(network: nn.Module, shape: Shape) -> list[Shape]:
    """List the image shapes that a flat point could have for the first convolution."""
    kinds = nn.Conv1d, nn.Conv2d, SpikeConvNd
    first = next((one for one in network.modules() if isinstance(one, kinds)), None)
    if first is None or len(shape) > 1 or shape[0] % first.in_channels:
        return []
    channels, size = first.in_channels, shape[0] // first.in_channels
    if len(first.kernel_size) == 1:
        return [(channels, size)]
    heights = sorted(
        (one for one in range(1, size + 1) if size % one == 0), key=lambda one: abs(one * one - size)
    )
    return [(channels, height, size // height) for height in heights]


def _widths(network: nn.Module) -> list[int]:
    """List the numbers of inputs that the network's layers and matrices suggest."""
    modules = list(network.modules())
    widths = [math.prod(one.unflattened_size) for one in modules if isinstance(one, nn.Unflatten)]
    widths += [width for one in modules if (width := getattr(one, "inputs", None) or input_width([one]))]
    widths += [
        size for one in chain(network.parameters(), network.buffers()) if one.ndim == 2 for size in one.shape
    ]
    return [width for width in dict.fromkeys(widths) if isinstance(width, int) and width > 0][:_MOST_GUESSES]
