"""This module writes a file's `modules`, which say how the network behind its `layers` learns."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.files.converted import coded_entry
from firstspike._graph.files.entries import (
    DropoutModule,
    LayerModule,
    LinearModule,
    ModuleEntry,
    NormalizationModule,
    RescaleModule,
    Role,
    SpikeDropoutModule,
    arrays_of,
)
from firstspike._graph.operation import Operation
from firstspike._graph.ops import Dropout, Silencing
from firstspike._graph.ops.normalization import Normalization
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.ops.spike import SpikingOperation
from firstspike._graph.reading import TracedNetwork
from firstspike._modules.converted import ConvertedNeurons
from firstspike._modules.learned_gains import base_and_gain
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.spike_graph import SpikeGraph
from firstspike._modules.steady import SteadyNeurons
from firstspike._modules.time_norm import SumTiming, TimeNorm, TimingRule
from firstspike._modules.time_unit import InUnit
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_array, as_floats

_ATTRIBUTES: dict[Role, tuple[str, ...]] = {
    "weight": ("weight_exponent", "signed_weight", "weight"),
    "bias": ("bias",),
    "threshold": ("threshold_log_gain",),
    "delay": ("mirrored_delay",),
    "mean": ("running_mean",),
    "variance": ("running_var",),
    "batches": ("num_batches_tracked",),
    "current": ("current",),
    "shift": ("norm.shift",),
}
# Of those that a module has, the last counts.
_STORED_FORMS = ("{}_v", "{}_orig", "parametrizations.{}.original1", "parametrizations.{}.original", "{}")


def module_entries(reading: TracedNetwork, dtype: torch.dtype, folded: bool) -> list[ModuleEntry]:
    """Make an entry for each step of the network, or none at all if the layers say everything.

    Args:
        dtype: That in which the file will be loaded.
        folded: Whether the file's layers are the description's. Otherwise they are the steps themselves.
    """
    members = Counter(reading.layer_of)
    entries: list[ModuleEntry] = []
    owners: dict[int, tuple[int, Role]] = {}
    inner_boxes = dict(reading.inner_boxes())
    for (index, step, _), layer, module in zip(
        reading.steps.wiring(), reading.layer_of, reading.modules, strict=True
    ):
        alone = members[layer] == 1 and not isinstance(step, Diagonal | Dropout)
        if not folded and (coded := coded_entry(reading.modules, step, index)) is not None:
            entries.append(msgspec.structs.replace(coded, box=inner_boxes.get(index)))
            continue
        entry = _entry(module, step, index if not folded else layer if alone else None, dtype)
        tensors = {
            role: tensor for role, (_, tensor) in stored_tensors(module).items() if _holds(entry, step, role)
        }
        frozen = (
            role for role, one in tensors.items() if isinstance(one, nn.Parameter) and not one.requires_grad
        )
        tied = tuple((role, *owners[id(one)]) for role, one in tensors.items() if id(one) in owners)
        owners = {id(one): (index, role) for role, one in tensors.items()} | owners
        entries.append(
            msgspec.structs.replace(entry, frozen=tuple(frozen), tied=tied, box=inner_boxes.get(index))
        )
    plain = all(not arrays_of(one) and one == LayerModule(index) for index, one in enumerate(entries))
    return [] if plain else entries


def stored_tensors(module: nn.Module) -> dict[Role, tuple[str, Tensor]]:
    """Find the attribute and the tensor behind each role, even under pruning or a parametrisation."""
    tensors = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers())
    return {
        role: (name, tensors[key])
        for role, names in _ATTRIBUTES.items()
        for name in names
        for key in (form.format(name) for form in _STORED_FORMS)
        if key in tensors
    }


def _holds(entry: ModuleEntry, step: Operation, role: Role) -> bool:
    """Say whether the loaded module will have a tensor in this role."""
    if isinstance(entry, LayerModule):
        left_out = (role == "bias" and not entry.biased) or (role == "weight" and not entry.weighted)
        has_role = getattr(step, role, None) is not None or (
            role == "batches" and isinstance(step, Normalization)
        )
        return (has_role and not left_out) or (role == "shift" and entry.shift is not None)
    return getattr(entry, role, None) is not None


def _entry(module: nn.Module, step: Any, index: int | None, dtype: torch.dtype) -> ModuleEntry:
    """Make the entry of one step.

    `module` was running when the step was taken. `index` is the number of the layer that is this step alone,
    if there is one.
    """
    has = stored_tensors(module)
    biased = not hasattr(step, "bias") or "bias" in has or bool(step.bias.any())
    if step.kind == Normalization.kind and (index is not None or step.view is None):
        weighted, momentum = (
            "weight" in has or bool((step.weight != 1).any()),
            getattr(module, "momentum", 0.1),
        )
        learning: dict[str, Any] = {
            "momentum": None if momentum is None else float(momentum),
            "batches": int(has["batches"][1]) if "batches" in has else 0,
            "tracking": bool(getattr(module, "track_running_stats", True)),
        }
        if index is not None:
            return LayerModule(index, biased, weighted=weighted, **learning)
        weight, bias = step.weight if weighted else None, step.bias if biased else None
        return NormalizationModule(step.mean, step.variance, step.eps, weight=weight, bias=bias, **learning)
    if index is not None:
        is_own = (
            step.spikes
            and isinstance(module, SpikeParameters)
            and not isinstance(module, ConvertedNeurons)
            and module.threshold_base.shape == step.threshold.shape
        )
        return _spiking_entry(module, step, index, dtype) if is_own else LayerModule(index, biased)  # type: ignore[arg-type]
    if isinstance(step, Dropout):
        return (SpikeDropoutModule if isinstance(step, Silencing) else DropoutModule)(step.p)
    if isinstance(step, Diagonal):
        return RescaleModule(*step.factors())  # type: ignore[arg-type]
    return LinearModule(step.weight, step.bias if biased else None)


def _spiking_entry(
    module: SpikeParameters, step: SpikingOperation, index: int, dtype: torch.dtype
) -> ModuleEntry:
    negative, weight = bool(step.weight.min() < 0), step.weight
    shared = bool(getattr(module, "shared", False) and (weight == weight[0]).all())
    fields: dict[str, Any] = {}
    if isinstance(module, SpikeGraph):
        edges = module.edges[:, 1] - module.in_features, module.edges[:, 0]
        weight = weight[edges][None]
        if not np.array_equal(edges, np.nonzero(step.weight)):
            fields["edges"] = module.edges
    fields |= _gain_fields(module, "weight", weight[:1] if shared else weight, dtype)
    fields |= _gain_fields(module, "threshold", step.threshold, dtype)
    if units := [one.unit for one in module.modules() if isinstance(one, InUnit)]:
        fields["delay_unit"] = float(np.prod(units))
    if isinstance(module, SteadyNeurons):
        fields |= _rule_fields(module.norm)
    signed = bool(module.signed) and not negative
    return LayerModule(index, signed=signed, shared=shared, pace=float(module.pace), **fields)


def _rule_fields(rule: TimingRule | None) -> dict[str, Any]:
    """Say how training chooses the threshold and the currents of a layer."""
    if not isinstance(rule, TimeNorm | SumTiming):
        return {}
    fields = {"momentum": float(rule.momentum), "batches": int(rule.num_batches_tracked)}
    if isinstance(rule, SumTiming):
        return fields | {"rule": "sum"}
    shift = as_array("shift", rule.shift)
    return fields | {"rule": "time_norm", "lag": rule.lag, "length": rule.length, "shift": shift}


def _gain_fields(module: SpikeParameters, role: str, values: Floats, dtype: torch.dtype) -> dict[str, Floats]:
    """Store the gain if it has moved, and the base if the values and the gain leave its last bit open."""
    name, step = module.gain_of(role)
    gain = dict(stored_tensors(module).values()).get(name)
    if gain is None or gain.numel() != values.size or not gain.any() or values.min() < 0:
        return {}
    wanted, gain, known = (
        as_floats(role, one, dtype).reshape(values.shape)
        for one in (values, step * gain, getattr(module, f"{role}_base"))
    )
    base, gain = base_and_gain(wanted, gain, known)
    fields = {f"{role}_log_gain": gain.double().numpy()}
    if not torch.equal(base, base_and_gain(wanted, gain)[0]):
        fields[f"{role}_base"] = base.double().numpy()
    return fields
