"""This module writes and reads the entries that say how the layers of a converted network learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.files.entries import (
    CodedModule,
    ConvertedModule,
    DecoderModule,
    DropoutModule,
    EncoderModule,
    LinearModule,
    NormalizationModule,
    RescaleModule,
    Role,
)
from firstspike._graph.operation import Operation
from firstspike._graph.ops import Scaling, Spike, SpikeConvolution
from firstspike._modules.adaptive import AdaptiveLayer, WindowShift
from firstspike._modules.converted import ConvertedConv2d, ConvertedLayer, ConvertedNeurons
from firstspike._modules.resting import RestingValues
from firstspike._modules.source_layers import (
    PatchLayout,
    SourceFactors,
    SourceLayers,
    SourceNorm,
    SourceWeights,
)
from firstspike._modules.time_code import TimeCode, TimeDecoder, TimeEncoder
from firstspike._support.coercion import as_array, as_floats

_ROLES: tuple[Role, ...] = ("weight", "bias")
# A file's layers hold what the modules computed in float32, or on another processor.
_ROUNDING = 2.0**-12


def coded_entry(modules: Sequence[nn.Module], step: Any, index: int) -> CodedModule | None:
    """Make the entry of a step that a converted network took, if all codes that it hears are here."""
    module, owners = (
        modules[index],
        {one.code: place for place, one in enumerate(modules[:index]) if _has_code(one)},
    )
    if isinstance(module, TimeEncoder) and len(step.scale) == module.in_features:
        return EncoderModule(index, **_code_fields(module.code))
    if not isinstance(module, TimeDecoder | ConvertedNeurons) or any(
        code not in owners for code in module.heard
    ):
        return None
    heard = tuple(owners[code] for code in module.heard)
    if isinstance(module, TimeDecoder):
        return DecoderModule(index, (heard[0],)) if len(step.scale) == module.in_features else None
    if step.rows > 1:
        return None
    source = module.source
    return ConvertedModule(
        index,
        **_code_fields(module.code),
        heard=heard,
        widths=module.widths,
        inputs=source.inputs,
        steps=[_step_entry(one, source) for one in source.steps],
        picks=_optional(source.picks),
        padding_values=_optional(source.padding_values),
        shortcuts=_optional(source.shortcuts),
        momentum=float(source.momentum),
        held=bool(module.is_held),
        adaptive=isinstance(module, AdaptiveLayer),
    )


def _has_code(module: Any) -> bool:
    return isinstance(module, TimeEncoder | ConvertedNeurons)


def _code_fields(code: TimeCode) -> dict[str, Any]:
    return {"low": _optional(code.low), "unit": _optional(code.unit), "end": code.end, "groups": code.groups}


def _optional(values: Tensor | None) -> Any:
    if values is None:
        return None
    return as_array("values", values) if values.is_floating_point() else values.numpy(force=True)


def _step_entry(step: Any, source: SourceLayers) -> Any:
    if isinstance(step, SourceFactors):
        return RescaleModule(_optional(step.scale), _optional(step.shift))
    if not isinstance(step, SourceWeights | SourceNorm):
        return DropoutModule(step.p, whole_channels=isinstance(step, nn.Dropout2d))
    learned = {role: one for role in _ROLES if (one := getattr(step, role)) is not None}
    fields: dict[str, Any] = {role: _optional(one) for role, one in learned.items()}
    fields["frozen"] = tuple(role for role, one in learned.items() if not _learns(step, role))
    if isinstance(step, SourceWeights):
        return LinearModule(**fields)
    return NormalizationModule(
        _optional(step.running_mean), _optional(step.running_var), step.eps, source.momentum, 0, **fields
    )


def _learns(step: nn.Module, role: str) -> bool:
    """Pruning keeps the parameter under a longer name."""
    return any(one.requires_grad for name, one in step.named_parameters() if role in name)


@torch.no_grad()
def coded_module(entry: Any, step: Operation, earlier: list[nn.Module], dtype: torch.dtype) -> nn.Module:
    """Build the module, and refuse it unless it computes the step. An adaptive layer replaces its shift."""
    try:
        heard: list[Any] = [earlier[place].code for place in getattr(entry, "heard", ())]
        if isinstance(entry, ConvertedModule) and isinstance(step, Spike | SpikeConvolution):
            return _layer(entry, step, heard, earlier, dtype)
        assert isinstance(step, Scaling)
        module = TimeDecoder(heard[0], len(step.scale)) if heard else TimeEncoder(_code(entry, dtype))
        _check_near(module.factors(), step.factors())
    except (AssertionError, AttributeError, LookupError, TypeError, ArithmeticError):
        raise ValueError(f"it does not fit layer {entry.index}, or the modules before it") from None
    return module


def _code(entry: Any, dtype: torch.dtype) -> TimeCode:
    low, unit = as_floats("low", entry.low, dtype), as_floats("unit", entry.unit, dtype)
    if low.ndim != 1 or low.shape != unit.shape or not unit.min() > 0 or len(unit) % entry.groups:
        raise ValueError(
            "low and unit need a number for each channel, in whole groups, and each unit above zero"
        )
    return TimeCode(low, unit, entry.end, entry.groups)


def _layer(
    entry: Any,
    step: Spike | SpikeConvolution,
    heard: list[TimeCode],
    earlier: list[nn.Module],
    dtype: torch.dtype,
) -> nn.Module:
    # The sizes come first, since a few bytes could ask for a huge matrix.
    weights: list[Any] = [one.weight for one in entry.steps if isinstance(one, LinearModule)]
    assert entry.inputs <= sum(entry.widths) == step.weight.shape[1] - 2 * entry.adaptive
    assert len(weights[-1]) == len(step.weight) == len(entry.unit)
    assert weights[-1].shape[2:] == step.weight.shape[2:]
    layout = (
        PatchLayout(step.stride, step.padding, step.dilation) if isinstance(step, SpikeConvolution) else None
    )
    padding, shortcuts = (
        None if one is None else as_floats("values", one, dtype)
        for one in (entry.padding_values, entry.shortcuts)
    )
    source = SourceLayers(
        [_step_module(one, dtype) for one in entry.steps],
        entry.inputs,
        layout,
        None if entry.picks is None else torch.tensor(entry.picks),
        padding,
        shortcuts,
        entry.momentum,
    )
    kind = AdaptiveLayer if entry.adaptive else ConvertedLayer if layout is None else ConvertedConv2d
    onset = 0.0 if entry.adaptive else step.onset
    strict = step.strict or entry.adaptive
    layer = kind(
        source, _code(entry, dtype), heard, entry.widths, onset, step.deadline is not None, strict
    ).eval()
    assert layer.deadline == step.deadline
    stated: list[Any] = [step.weight, step.threshold, *[step.current] * (not entry.adaptive)]
    if entry.held:
        weight, threshold, current = (as_floats("values", one, dtype) for one in stated)
        layer.hold(RestingValues(weight, threshold, current, layer.onset, layer.rest))
    _check_near(layer.resting_values()[:2], stated[:2])
    if isinstance(layer, AdaptiveLayer):
        assert isinstance(earlier[-1], nn.Linear)
        earlier[-1] = WindowShift(layer)
    return layer


def _step_module(entry: Any, dtype: torch.dtype) -> nn.Module:
    def values(*names: str) -> list[Any]:
        arrays = (getattr(entry, name) for name in names)
        return [None if one is None else as_floats("values", one, dtype) for one in arrays]

    if isinstance(entry, DropoutModule):
        return (nn.Dropout2d if entry.whole_channels else nn.Dropout)(entry.p)
    if isinstance(entry, RescaleModule):
        return SourceFactors(*values("scale", "shift"))
    module: nn.Module
    if isinstance(entry, LinearModule):
        module = SourceWeights(*values("weight", "bias"))
    else:
        module = SourceNorm(*values("mean", "variance", "weight", "bias"), entry.eps)  # type: ignore[call-arg]
    for role in entry.frozen:
        getattr(module, role).requires_grad_(False)
    return module


def _check_near(computed: Sequence[Tensor], stated: Sequence[np.ndarray]) -> None:
    for own, values in zip(computed, stated, strict=True):
        allowed = _ROUNDING * abs(values).max()
        if own.shape != values.shape or not (abs(own.double().numpy() - values) <= allowed).all():
            raise ValueError("its layer is not what the modules compute")
