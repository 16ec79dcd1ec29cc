"""This module reads a file's `modules` into a network that learns as the saved one did."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from firstspike._graph.building import wired
from firstspike._graph.description import INPUT, Description
from firstspike._graph.files.converted import coded_module
from firstspike._graph.files.entries import (
    CodedModule,
    DropoutModule,
    LayerModule,
    ModuleEntry,
    NormalizationModule,
    RescaleModule,
    Role,
    SpikeDropoutModule,
    arrays_of,
    with_steps,
)
from firstspike._graph.files.modules import stored_tensors
from firstspike._graph.folding import fold
from firstspike._graph.operation import Operation
from firstspike._graph.ops import Affine, Dropout, Graph, Scaling, Silencing, Spike, SpikeConvolution
from firstspike._graph.ops.normalization import Normalization
from firstspike._graph.ops.scaling import Diagonal
from firstspike._modules.box import box_of, check_box, set_box
from firstspike._modules.learned_gains import base_and_gain
from firstspike._modules.sequence import Network
from firstspike._modules.time_norm import SumTiming, TimeNorm, TimingRule
from firstspike._modules.time_unit import learn_delays_in
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_floats


def network_from(
    entries: Sequence[ModuleEntry], description: Description, dtype: torch.dtype, folded: bool
) -> Network:
    """Build the modules, and refuse them unless they compute the description's layers."""
    steps: list[Operation] = []
    modules: list[nn.Module] = []
    due = 0
    if not folded and len(entries) != len(description.layers):
        raise _mismatch(f"there are {len(entries)} modules for {len(description.layers)} layers")
    for index, entry in enumerate(entries):
        try:
            if isinstance(entry, LayerModule | CodedModule):
                if not due <= entry.index < len(description.layers):
                    raise ValueError(f"layer {entry.index} is not there, or is out of turn")
                due = entry.index + 1
            elif not folded:
                raise ValueError("in format 2 each module is a layer")
            steps.append(_step(entry, description.layers))
            is_coded = isinstance(entry, CodedModule)
            module = (
                coded_module(entry, steps[-1], modules, dtype)
                if is_coded
                else _module(entry, steps[-1], dtype)
            )
            modules.append(_restricted(module, entry, modules))
        except (ValueError, RuntimeError) as error:
            raise _mismatch(f"module {index}: {error}") from None
    try:
        unfolded = replace(description, layers=tuple(steps), sources=() if folded else description.sources)
        if folded:
            _check_folding(unfolded, description, dtype)
        for (_, step, sources), module in zip(unfolded.wiring(), modules, strict=True):
            if (box := box_of(module)) is not None:
                # Further in, a converted network may act on each row of its source.
                row = step.view if isinstance(step, Affine | Spike) and sources != (INPUT,) else None
                check_box(box, math.prod(row or unfolded.shapes[sources[0]]))
    except ValueError as error:
        raise _mismatch(f"the modules do not make the layers: {error}") from None
    return wired(unfolded, modules)


def _mismatch(cause: str) -> ValueError:
    return ValueError(f'{cause}; if "layers" was edited, delete "modules", and the layers load as they stand')


def _step(entry: Any, layers: Sequence[Operation]) -> Operation:
    for name, values in (item for one in with_steps([entry]) for item in arrays_of(one).items()):
        if not (values.size and np.isfinite(values).all()):
            raise ValueError(f"{name} is empty, or holds NaN or infinity")
    if isinstance(entry, LayerModule | CodedModule):
        return layers[entry.index]
    if isinstance(entry, DropoutModule):
        return (Silencing if isinstance(entry, SpikeDropoutModule) else Dropout)(entry.p)
    given: Any = entry
    if isinstance(entry, RescaleModule):
        return Scaling(given.scale, given.shift)
    like = (
        given.mean if isinstance(entry, NormalizationModule) else np.empty(len(np.atleast_1d(given.weight)))
    )
    bias = np.zeros_like(like) if given.bias is None else given.bias
    if isinstance(entry, NormalizationModule):
        weight = np.ones_like(like) if given.weight is None else given.weight
        step: Operation = Normalization(given.mean, given.variance, weight, bias, entry.eps)
    else:
        step = Affine(given.weight, bias)
    step.output_shape(like.shape if isinstance(step, Normalization) else given.weight.shape[1:])
    return step


def _module(entry: Any, step: Operation, dtype: torch.dtype) -> nn.Module:
    if isinstance(step, Spike | SpikeConvolution | Graph):
        return _spiking_module(entry, step, dtype)
    module = step.module(dtype)
    is_layer = isinstance(entry, LayerModule)
    for role, flag, neutral in (("weight", "weighted", 1), ("bias", "biased", 0)):
        if not getattr(entry, flag) if is_layer else hasattr(entry, role) and getattr(entry, role) is None:
            if (role == "weight" and not isinstance(step, Normalization)) or np.any(
                getattr(step, role, None) != neutral
            ):
                raise ValueError(f"its layer cannot do without a {role}")
            module.register_parameter(role, None)
    if isinstance(module, nn.BatchNorm1d):
        module.momentum, module.track_running_stats, module.affine = (
            entry.momentum,
            entry.tracking,
            module.weight is not None,
        )
        module.num_batches_tracked = torch.tensor(entry.batches)
    return module


@torch.no_grad()
def _spiking_module(
    entry: LayerModule, layer: Spike | SpikeConvolution | Graph, dtype: torch.dtype
) -> nn.Module:
    arrays = {name: as_floats(name, values, dtype) for name, values in arrays_of(entry).items()}
    module: Any
    if layer.current is not None and entry.shared:
        raise ValueError("a layer with a current cannot share its weights")
    if entry.shared and not isinstance(layer, Graph):
        if (layer.weight != layer.weight[0]).any():
            raise ValueError(f"layer {entry.index} has no shared weights")
        signed, delays = entry.signed or bool(layer.weight.min() < 0), layer.delay is not None
        options: dict[str, Any] = {"signed": signed, "delays": delays, "deadline": layer.deadline}
        options |= layer.response.constants
        # On the meta device nothing is drawn, so the caller's random numbers stay as they were.
        module = layer.new_module(shared=True, device="meta", dtype=dtype, **options)
        module.to_empty(device="cpu").assign(
            weight=layer.weight[:1], threshold=layer.threshold, delay=layer.delay
        )
    elif isinstance(layer, Graph):
        module = layer.module(dtype, signed=entry.signed, edges=entry.edges)
    else:
        module = layer.module(dtype, signed=entry.signed)
    module.pace = entry.pace
    for role in ("weight", "threshold"):
        if (gain := arrays.get(name := f"{role}_log_gain")) is not None:
            base = getattr(module, f"{role}_base", None)
            known = arrays.get(f"{role}_base")
            if (
                base is None
                or gain.numel() != base.numel()
                or (known is not None and known.shape != gain.shape)
            ):
                raise ValueError(f"{name} does not fit layer {entry.index}")
            settled, gain = base_and_gain(base.reshape(gain.shape), gain, known)
            parameter, step = module.gain_of(role)
            base.copy_(settled.reshape(base.shape))
            getattr(module, parameter).copy_(gain.reshape(base.shape) / step)
    if entry.delay_unit is not None:
        if layer.delay is None or entry.delay_unit <= 0:
            raise ValueError("delay_unit needs a layer with delays, and must be above zero")
        learn_delays_in(entry.delay_unit, module)
    if entry.rule is not None:
        if layer.current is None:
            raise ValueError("a rule needs a layer with a current")
        module.follow(_rule(entry, arrays.get("shift"), len(layer.current)))
    weight, threshold, delay = module._values()
    if isinstance(layer, Graph):
        weight, delay = module.matrix(weight), None if delay is None else module.matrix(delay)
    for own, stated in zip(
        (weight, threshold, delay), (layer.weight, layer.threshold, layer.delay), strict=True
    ):
        if stated is not None and not torch.equal(own, as_floats("values", stated, dtype)):
            raise ValueError(f"layer {entry.index} is not what the modules compute")
    return module


def _rule(entry: LayerModule, shift: Tensor | None, neurons: int) -> TimingRule:
    if entry.momentum is None:
        raise ValueError("a rule needs a momentum")
    rule: TimingRule = SumTiming(entry.momentum)
    if entry.rule == "time_norm":
        if entry.lag is None or entry.length is None or shift is None or shift.shape != (neurons,):
            raise ValueError(f"time_norm needs a lag, a length, and a shift for each of {neurons} neurons")
        rule = TimeNorm(neurons, entry.lag, entry.length, entry.momentum)
        rule.shift = nn.Parameter(shift)
    rule.num_batches_tracked.fill_(entry.batches)
    return rule


def _restricted(module: nn.Module, entry: ModuleEntry, earlier: list[nn.Module]) -> nn.Module:
    def stored(owner: nn.Module, role: Role) -> tuple[str, Tensor]:
        if role not in (found := stored_tensors(owner)):
            raise ValueError(f"a {type(owner).__name__} has no {role} to freeze or tie")
        return found[role]

    for role, index, other in entry.tied:
        if index >= len(earlier):
            raise ValueError(f"{role} is tied to module {index}, which does not come before it")
        (name, own), (_, tensor) = stored(module, role), stored(earlier[index], other)
        # A mask or a parametrisation may have made two uses of one tensor differ. They then stay apart.
        alike = (type(own), own.dtype) == (type(tensor), tensor.dtype) and torch.equal(own, tensor)
        if alike and not parametrize.is_parametrized(module, name):
            setattr(module, name, tensor)
    for role in entry.frozen:
        stored(module, role)[1].requires_grad_(False)
    if (box := arrays_of(entry).get("box")) is not None:
        set_box(module, box)
    return module


def _check_folding(steps: Description, description: Description, dtype: torch.dtype) -> None:
    with np.errstate(all="ignore"):
        layers, sizes = (
            fold(steps)[0].layers,
            fold(replace(steps, layers=tuple(map(_sizes, steps.layers))))[0].layers,
        )
    if len(layers) != len(description.layers):
        raise ValueError(f"they make {len(layers)} layers, not {len(description.layers)}")
    for index, (own, size, stated) in enumerate(zip(layers, sizes, description.layers, strict=True)):
        if own is not stated and not _computes(own, size, stated, dtype):
            raise ValueError(f"layer {index} is not what the modules compute")


def _computes(own: Any, sizes: Any, stated: Operation, dtype: torch.dtype) -> bool:
    def rounded(values: Floats) -> Floats:
        return as_floats("values", values, dtype).double().numpy()

    if not (isinstance(stated, Affine) and isinstance(own, Affine | Scaling)):
        return False
    if isinstance(own, Scaling):
        # The size comes first, since a long diagonal would make a huge matrix.
        if stated.weight.shape != own.scale.shape * 2:
            return False
        own, sizes = Affine(np.diag(own.scale), own.shift), Affine(stated.weight, sizes.shift)
    if own.weight.shape != stated.weight.shape:
        return False
    # Another NumPy may add up a bias in another order.
    allowed = torch.finfo(dtype).eps * abs(stated.bias) + 64 * np.finfo(np.float64).eps * sizes.bias
    same_bias = abs(rounded(own.bias) - rounded(stated.bias)) <= allowed
    return np.array_equal(rounded(own.weight), rounded(stated.weight)) and bool(same_bias.all())


def _sizes(step: Operation) -> Operation:
    if isinstance(step, Diagonal):
        return Scaling(*map(abs, step.factors()))
    return Affine(abs(step.weight), abs(step.bias)) if isinstance(step, Affine) else step
