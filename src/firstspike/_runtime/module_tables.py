"""These functions reach what an `nn.Module` keeps private: its parameters' table, hooks and compiled code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn

DEPEND_ON_THE_MODE = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)


def slots(module: nn.Module) -> dict[str, Any]:
    """Return the table of a module's own parameters, including empty entries.

    A write to it passes no check.
    """
    return module._parameters


def pre_hooks(module: nn.Module) -> Iterable[Callable[..., Any]]:
    return module._forward_pre_hooks.values()


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def has_global_hooks() -> bool:
    return bool(nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def has_own_call(module: nn.Module) -> bool:
    """Say whether this very instance, and not its class, was given other code to run."""
    return not vars(module).keys().isdisjoint({"forward", "_call_impl", "_compiled_call_impl"})


def before_compiling(module: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped, or this module if it is no such wrapper."""
    return getattr(module, "_orig_mod", module)


def held_tensors(network: nn.Module) -> list[torch.Tensor]:
    """List a network's parameters and buffers, and the tensors in its plain attributes, lists and dicts."""
    found = {}
    for value in chain.from_iterable(vars(module).values() for module in network.modules()):
        values = value.values() if isinstance(value, dict) else value
        for one in values if isinstance(value, dict | list | tuple) else [value]:
            if isinstance(one, torch.Tensor) and one.layout == torch.strided:
                found[id(one)] = one
    return list(found.values())


@contextmanager
def left_as_it_was(network: nn.Module) -> Iterator[None]:
    """Undo what the block does to a network's attributes, hooks and tensors.

    Within the block, modules that were compiled in place run uncompiled.
    """
    attributes = [vars(module) for module in network.modules()]
    tables = [
        *attributes,
        *(value for own in attributes for value in own.values() if isinstance(value, dict)),
    ]
    entries = [dict(table) for table in tables]
    lists = [(value, list(value)) for own in attributes for value in own.values() if type(value) is list]
    tensors = [(one, one.data, one.data.clone()) for one in held_tensors(network) if not one.is_meta]
    try:
        for own in attributes:
            own.pop("_compiled_call_impl", None)
            # Outside inference mode, what was made within it cannot be written to.
            buffers = own["_buffers"]
            buffers.update(
                {key: one.clone() for key, one in buffers.items() if one is not None and one.is_inference()}
            )
        yield
    finally:
        for table, before in zip(tables, entries, strict=True):
            for key in table.keys() - before.keys():
                del table[key]
            if list(table) != list(before) and not any(table is own for own in attributes):
                table.clear()
            table.update(before)
        for items, before_the_call in lists:
            items[:] = before_the_call
        for tensor, memory, values in tensors:
            with torch.inference_mode(memory.is_inference()):
                tensor.data = memory
                if not torch.equal(memory, values):
                    memory.copy_(values)
