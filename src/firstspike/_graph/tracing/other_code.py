"""A network may run the user's own code. This module runs it so that it leaves no trace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

from firstspike._graph.tracing.escapes import numbers_in_logs
from firstspike._modules.box import FlattensImages, WithinBox
from firstspike._runtime.module_tables import (
    has_forward_hooks,
    has_global_hooks,
    has_own_call,
    left_as_it_was,
    pre_hooks,
)
from firstspike._runtime.random_stream import Stream
from firstspike._runtime.thread_mode import uncompiled

_KNOWN_CODE = ("torch.nn.modules.", "firstspike.")


def runs_other_code(network: nn.Module) -> bool:
    """Say whether a call runs anything besides torch's layers and ours, such as a hook or a subclass."""
    return has_global_hooks() or any(
        not type(module).__module__.startswith(_KNOWN_CODE)
        or has_forward_hooks(module)
        or any(type(hook) not in (WithinBox, FlattensImages) for hook in pre_hooks(module))
        or has_own_call(module)
        for module in network.modules()
    )


@contextmanager
def trial(network: nn.Module, seed: int | None) -> Iterator[None]:
    """Prepare for one call on made-up values, and undo its effects afterwards.

    Random draws come from `seed`. Without a seed, the network is known to draw and change nothing.
    """
    with ExitStack() as stack:
        if seed is not None:
            for context in (uncompiled(), Stream(seed).drawing(), left_as_it_was(network), numbers_in_logs()):
                stack.enter_context(context)
        yield
