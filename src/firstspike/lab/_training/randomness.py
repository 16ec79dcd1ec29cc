"""Whether and when a network draws random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from firstspike._modules.chains import CONTAINERS, LAYERS
from firstspike._runtime.module_tables import has_hooks, left_as_it_was
from firstspike._runtime.random_stream import SharedGeneratorError, Stream
from firstspike._runtime.thread_mode import uncompiled
from firstspike.lab._training.devices import network_device

_NEVER_DRAW = {*CONTAINERS, *LAYERS} - {nn.Dropout}


@contextmanager
def rehearsing(network: nn.Module) -> Iterator[Stream]:
    """The context of a pass that is only watched: it is not compiled, and its draws count for no run."""
    stream = Stream(0, network_device(network))
    with uncompiled(), torch.inference_mode(False), torch.no_grad(), stream.redirecting():
        yield stream


def may_draw(network: nn.Module) -> bool:
    """False only for a network of plain layers that are known to draw nothing."""
    return any(
        type(module) not in _NEVER_DRAW or has_hooks(module) or "forward" in vars(module)
        for module in network.modules()
    )


def draws_in_backward(network: nn.Module, x: Tensor) -> bool:
    """Whether the backward pass draws, as it does to repeat the dropout in an activation checkpoint."""
    with left_as_it_was(network), rehearsing(network) as stream, torch.enable_grad():
        outputs = network(x)
        try:
            # Any other failure recurs in the first step, which reports it.
            with suppress(RuntimeError):
                stream.backward(outputs.sum())
        except SharedGeneratorError:
            return True
        finally:
            network.zero_grad()
    return False
