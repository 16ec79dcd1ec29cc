"""From torch modules to the plain description, and back."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from firstspike.network.description import Affine, Description, Floats, Graph, Layer, Relu, Spike
from firstspike.network.graph import SpikeGraph
from firstspike.network.layer import SpikeLayer
from firstspike.network.parameters import as_floats
from firstspike.network.sequence import Network, Rescale, input_width

_CONTAINERS = (nn.Sequential, Network)
_TRANSPARENT = (nn.Flatten, nn.Identity, nn.Dropout)
_KNOWN = (nn.Linear, nn.ReLU, nn.BatchNorm1d, SpikeLayer, SpikeGraph, Rescale, *_TRANSPARENT)


@dataclass(frozen=True)
class _Diagonal:
    scale: Floats
    shift: Floats


@torch.no_grad()
def describe(network: nn.Module | Description) -> Description:
    """Lower a network to float64 arrays.

    It may be one layer or nested `Sequential`s of `Linear`, `ReLU`, `Flatten`, `Identity`,
    `SpikeLayer`, `SpikeGraph`, and `BatchNorm1d` or `Dropout` in eval mode. Normalisation is folded
    into a neighbouring `Linear` where there is one. Every other value is the stored float.
    """
    if isinstance(network, Description):
        return network
    modules = [module for module in leaves(network) if not isinstance(module, _TRANSPARENT)]
    inputs = input_width(modules) or (network.inputs if isinstance(network, Network) else None)
    if inputs is None:
        raise ValueError("the network has no layer that fixes its number of inputs")
    layers: list[Layer | _Diagonal] = []
    for layer in map(_lower, modules):
        merged = _merge(layers[-1], layer) if layers else None
        if merged is None:
            layers.append(layer)
        else:
            layers[-1] = merged
    return Description(
        inputs,
        tuple(Affine(np.diag(one.scale), one.shift) if isinstance(one, _Diagonal) else one for one in layers),
    )


def build(description: Description, dtype: torch.dtype = torch.float64) -> Network:
    """A trainable module, in eval mode, with one child for each layer of the description."""
    return Network(*(_module(layer, dtype) for layer in description.layers), inputs=description.inputs).eval()


def leaves(module: nn.Module, path: tuple[str, ...] = ()) -> Iterator[nn.Module]:
    """The layers in the order in which they run. Any that `describe` cannot read is an error."""
    name = type(module).__name__
    where = f"layer {'.'.join(path)} ({name})" if path else f"the network ({name})"
    if _runs_as(module, _CONTAINERS):
        # named_children would skip the second use of a module.
        for key, child in module._modules.items():
            if child is not None:
                yield from leaves(child, (*path, key))
        return
    if not _runs_as(module, _KNOWN):
        reason = "has its own forward" if isinstance(module, _KNOWN + _CONTAINERS) else "is not supported"
        raise ValueError(
            f"{where} {reason}; use a Sequential of Linear, ReLU, Flatten, SpikeLayer, SpikeGraph, "
            "BatchNorm1d and Dropout"
        )
    if isinstance(module, nn.BatchNorm1d | nn.Dropout) and module.training:
        raise ValueError(f"{where} is in training mode; call .eval() on the network first")
    if isinstance(module, nn.BatchNorm1d) and module.running_mean is None:
        raise ValueError(f"{where} keeps no running statistics, so its output depends on the batch")
    yield module


def _runs_as(module: nn.Module, kinds: tuple[type[nn.Module], ...]) -> bool:
    forward = getattr(getattr(module, "forward", None), "__func__", None)
    return any(isinstance(module, kind) and forward is kind.forward for kind in kinds)


def _floats(tensor: Tensor) -> Floats:
    return tensor.to("cpu", torch.float64, copy=True, memory_format=torch.contiguous_format).numpy()


def _lower(module: nn.Module) -> Layer | _Diagonal:
    match module:
        case nn.Linear():
            bias = np.zeros(len(module.weight)) if module.bias is None else _floats(module.bias)
            return Affine(_floats(module.weight), bias)
        case SpikeLayer():
            delay = None if module.delay is None else _floats(module.delay)
            return Spike(_floats(module.weight), _floats(module.threshold), delay, module.deadline)
        case SpikeGraph():
            delay = None if module.delay is None else _floats(module.matrix(module.delay))
            weight = _floats(module.matrix(module.weight))
            return Graph(weight, _floats(module.threshold), module.outputs.copy(), delay, module.deadline)
        case Rescale():
            return _Diagonal(_floats(module.scale), _floats(module.shift))
        case nn.BatchNorm1d(running_mean=Tensor() as mean, running_var=Tensor() as variance):
            gain = 1.0 if module.weight is None else _floats(module.weight)
            bias = 0.0 if module.bias is None else _floats(module.bias)
            scale = gain / np.sqrt(_floats(variance) + module.eps)
            return _Diagonal(scale, bias - scale * _floats(mean))
    return Relu()


def _merge(first: Layer | _Diagonal, second: Layer | _Diagonal) -> Affine | _Diagonal | None:
    """One layer for both, if one is diagonal and their sizes agree. Two `Linear`s stay apart."""
    match first, second:
        case Affine(weight, bias), _Diagonal(scale, shift) if len(bias) == len(scale):
            return Affine(scale[:, None] * weight, scale * bias + shift)
        case _Diagonal(scale, shift), Affine(weight, bias) if len(scale) == weight.shape[1]:
            return Affine(weight * scale, weight @ shift + bias)
        case _Diagonal(gain, bias), _Diagonal(scale, shift) if len(gain) == len(scale):
            return _Diagonal(scale * gain, scale * bias + shift)
    return None


def _module(layer: Layer, dtype: torch.dtype) -> nn.Module:
    match layer:
        case Affine(weight, bias):
            # On the meta device nothing is drawn, so the caller's random numbers stay as they were.
            linear = nn.Linear(weight.shape[1], len(weight), device="meta")
            linear.weight = nn.Parameter(as_floats("weight", weight, dtype).contiguous())
            linear.bias = nn.Parameter(as_floats("bias", bias, dtype))
            return linear
        case Spike(weight, threshold, delay, deadline):
            return SpikeLayer.from_values(weight, threshold, delay, deadline, dtype=dtype)
        case Graph(weight, threshold, outputs, delay, deadline):
            rows, sources = np.nonzero(weight)
            inputs = weight.shape[1] - len(weight)
            return SpikeGraph(
                inputs,
                np.column_stack([sources, inputs + rows]),
                outputs,
                weight=weight[rows, sources],
                threshold=threshold,
                delay=None if delay is None else delay[rows, sources],
                deadline=deadline,
                dtype=dtype,
            )
    return nn.ReLU()
