"""The operator on a CUDA or ROCm device: the Triton kernels while they run, and otherwise the reference."""

import logging
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from firstspike._support.compile_notice import NOTICE
from firstspike.neuron import _chunked as chunked

_OLDEST_CAPABILITY = (8, 0)
_OLDEST_ROCM = (6, 2)


class TritonUntilItFails:
    """The reference keeps the same tensors for the backward pass, so it can take over at any call."""

    def __init__(self, kernels: ModuleType) -> None:
        self._backend, self._kinds_seen = kernels, set[tuple[Any, ...]]()

    def fire(self, *arguments: Any) -> Any:
        return self._call("fire", arguments)

    def fire_backward(self, *arguments: Any) -> Any:
        return self._call("fire_backward", arguments)

    def _call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        backend, kind = self._backend, tuple(map(_kind_of, arguments))
        try:
            if backend is chunked or kind in self._kinds_seen:
                return getattr(backend, name)(*arguments)
            self._kinds_seen.add(kind)
            with NOTICE.compiling():
                return getattr(backend, name)(*arguments)
        # Triton's failures have no common class.
        except Exception as error:
            if backend is chunked or _lacks_memory(error):
                raise
            reason = f"{type(error).__name__}: {error}"
        # If the arguments or the device are at fault, this raises too, and Triton is not blamed.
        result = getattr(chunked, name)(*arguments)
        self._backend = _reference_because(reason)
        return result


def _kind_of(argument: Any) -> Any:
    """Triton may compile anew where one of these differs."""
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.shape[-1:]
    return type(argument)


def gpu_backend(device: torch.device) -> ModuleType | TritonUntilItFails:
    # Under ROCm the capability is AMD's own number, which says nothing about Triton.
    if torch.version.hip:
        name, oldest, found = "ROCm", _OLDEST_ROCM, tuple(map(int, torch.version.hip.split(".")[:2]))
    else:
        name, oldest = "compute capability", _OLDEST_CAPABILITY
        found = torch.cuda.get_device_capability(device)
    if found < oldest:
        return _reference_because("it needs {} {}.{}, and this is {}.{}".format(name, *oldest, *found))
    try:
        return TritonUntilItFails(import_module("firstspike.neuron._gpu"))
    except Exception as error:
        if _lacks_memory(error):
            raise
        return _reference_because(f"{type(error).__name__}: {error}")


def _lacks_memory(error: Exception) -> bool:
    # Triton's driver reports it only in words.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "out of memory" in str(error).lower()


@cache
def _reference_because(reason: str) -> ModuleType:
    """Says so once, however many cards share the reason. It logs, since warnings can be set to raise."""
    logging.getLogger("firstspike").warning(
        "Triton cannot run here (%s), so firstspike uses its slower torch reference", reason
    )
    return chunked
