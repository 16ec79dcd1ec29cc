"""These functions tell whether torch is compiling, tracing or transforming this thread's operations."""

from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _pytree
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

is_under_torch_func = torch._C._are_functorch_transforms_active
assert_when_run = torch._assert_async
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only
_is_batched = _functorch.is_legacy_batchedtensor
_OWN_CLASSES = Tensor, nn.Parameter


def is_plain_cpu(*tensors: Tensor | None) -> bool:
    """Say whether these are ordinary CPU tensors that nothing watches.

    Kernels may take such tensors directly.
    """
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or is_under_torch_func()
        or (torch._C._len_torch_dispatch_stack() and _a_mode_watches())
        or (torch._C._is_torch_function_mode_enabled() and _a_function_mode_watches())
        or forward_ad._current_level >= 0
    ) and are_ordinary(*tensors)


def is_plain(*tensors: Tensor | None) -> bool:
    """Say whether these are ordinary tensors, on any device, that nothing watches."""
    return is_plain_cpu() and all(
        x is None or (type(x) in _OWN_CLASSES and not _is_batched(x)) for x in tensors
    )


def _a_mode_watches() -> bool:
    # The kernels draw no random numbers, and a run must not round otherwise for its draws being redirected.
    return not all(getattr(mode, "watches_only_draws", False) for mode in _get_current_dispatch_mode_stack())


def _a_function_mode_watches() -> bool:
    # A network must have the same weights, to the last bit, while it is being read.
    return not all(getattr(mode, "reads_networks", False) for mode in _get_current_function_mode_stack())


def are_ordinary(*tensors: Tensor | None) -> bool:
    """Say whether these are CPU tensors of torch's own classes."""
    for x in tensors:
        if x is not None and (type(x) not in _OWN_CLASSES or not x.is_cpu or _is_batched(x)):
            return False
    return True


def needs_plain_torch() -> bool:
    """Say whether the neuron must be computed by torch's own operations, and not by our operator.

    Forward mode takes a custom operator for a constant, and `torch.func.grad` refuses its gradient.
    """
    if forward_ad._current_level >= 0:
        return True
    if not is_under_torch_func():
        return False
    return torch.compiler.is_compiling() or any(
        transform.key() == _functorch.TransformType.Grad for transform in _functorch.get_interpreter_stack()
    )


def unwrapped(value: Any) -> Any:
    """Return the tensor beneath the wrappers of `torch.func`. Anything else stays as it is."""
    while isinstance(value, Tensor) and _functorch.is_functorch_wrapped_tensor(value):
        value = _functorch.get_unwrapped(value)
    return value
