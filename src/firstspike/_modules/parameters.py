"""Weights, thresholds and delays that any optimiser keeps within their ranges."""

import math
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from firstspike._modules.gain import amplified, gain_step
from firstspike._modules.live_values import LiveValues, guarded, refusal
from firstspike._modules.recorded_settings import RecordsSettings
from firstspike._modules.resting import RestingValues
from firstspike._modules.silence import is_readable
from firstspike._runtime.module_tables import slots
from firstspike._runtime.recording import recorded_whole
from firstspike._runtime.tensor_subclass import shielded_from_the_compiler
from firstspike._support.coercion import as_floats
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of

_NAMES = ("weight", "threshold", "delay")
GAINS = ("weight_exponent", "threshold_log_gain")


class _Computed:
    """Stands in for a parameter. Unlike a property, it yields to an attribute that a torch hook sets."""

    def __init__(self, name: str, masked: bool = True) -> None:
        self.name, self.masked = name, masked

    def __get__(self, layer: "SpikeParameters | None", owner: type | None = None) -> Any:
        if layer is None:
            return self
        attribute = self.name if self.masked else f"{self.name}_orig"
        if not layer._is_computed(self.name) or not (self.masked or attribute in slots(layer)):
            return nn.Module.__getattr__(layer, attribute)
        if self.name == "delay" and layer.mirrored_delay is None:
            return None
        return self._shown(layer)

    @shielded_from_the_compiler
    def _shown(self, layer: "SpikeParameters") -> Tensor:
        values = layer._in_effect(self.name, self.masked)
        if not (is_readable(values) or values.is_meta):
            return guarded(values) if slots(layer).get(self.name) is None else values
        if type(values) is not Tensor:
            return values
        if layer._is_shared(self.name):
            values = values.clone(memory_format=torch.contiguous_format)
        return LiveValues.of(layer, self.name, self.masked, values)


class Conditions:
    """What stands between a layer's values and spikes and their use. By default, nothing."""

    def values(
        self, layer: "SpikeParameters", weight: Tensor, threshold: Tensor, delay: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        return weight, threshold, delay

    def current(self, layer: "SpikeParameters", current: Tensor) -> Tensor:
        return current

    def at_rest(self, values: RestingValues) -> RestingValues:
        return values

    def heard(self, t: Tensor) -> Tensor:
        return t

    def sent(self, t: Tensor) -> Tensor:
        return t


class SpikeParameters(RecordsSettings):
    """The base of spiking layers, convolutions and graphs, which holds their values.

    A positive value is stored as `base · exp(log_gain)`, where the gain is learned and starts at
    one. So given values are held bit for bit, zeros stay zero and no step can change a sign. The
    gain stops at e⁻²⁰ and e²⁰, so no step reaches zero or infinity either. A weight's `log_gain` is
    `gain_step · weight_exponent`.

    Signed weights that are not shared are a plain parameter. All other values are computed, and
    shown as `LiveValues`. Each has an empty slot among the parameters, which is where torch's pruning
    and parametrisations look for it. A second empty slot, such as `weight_orig`, marks it as pruned.
    """

    weight, threshold, delay = _Computed("weight"), _Computed("threshold"), _Computed("delay")
    weight_orig, delay_orig = _Computed("weight", masked=False), _Computed("delay", masked=False)
    signed_weight: Tensor
    weight_base: Tensor
    weight_exponent: Tensor
    threshold_base: Tensor
    signed = shared = False
    gain_step = 1
    """The parameter `weight_exponent` is the log-gain over this. It doubles at 48, 96, 192 and 384 inputs."""
    tau_mem = tau_syn = math.inf
    pace: float = 1.0
    """`lab.train` multiplies this layer's learning rates by it."""
    conditions = Conditions()
    _overrides_values = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._overrides_values = not all(isinstance(getattr(cls, name), _Computed) for name in _NAMES)

    def __init__(
        self,
        like: Tensor,
        synapses: tuple[int, ...],
        neurons: int,
        delays: bool,
        deadline: float | None,
        response: Response,
        signed: bool,
        shared: bool = False,
    ) -> None:
        """Start with thresholds of one and all else zero, in the dtype and on the device of `like`."""
        super().__init__()
        if deadline is not None and not math.isfinite(deadline):
            raise ValueError(f"deadline must be finite, not {deadline}")
        self.signed, self.shared = signed, shared
        self.deadline = None if deadline is None else float(deadline)
        self.tau_mem, self.tau_syn = response.tau_mem, response.tau_syn
        rows = (1, *synapses[1:]) if shared else synapses
        if not signed:
            self.gain_step = gain_step(math.prod(synapses[1:]))
            self.register_buffer("weight_base", like.new_zeros(rows))
        slots(self)[self._stored_as("weight")] = nn.Parameter(like.new_zeros(rows))
        self.register_buffer("threshold_base", like.new_ones(neurons))
        self.threshold_log_gain = nn.Parameter(like.new_zeros(neurons))
        self.mirrored_delay = nn.Parameter(like.new_zeros(synapses)) if delays else None
        self._add_slots()

    @classmethod
    def _holding(
        cls,
        weight: Tensor,
        threshold: Any,
        delay: Any,
        deadline: float | None,
        response: Response,
        signed: bool,
    ) -> Self:
        """Make a layer with these values, which has none of its subclass's own attributes yet."""
        layer, signed = cls.__new__(cls), signed or bool((weight < 0).any())
        SpikeParameters.__init__(
            layer, weight, weight.shape, len(weight), delay is not None, deadline, response, signed
        )
        layer.assign(weight=weight, threshold=threshold, delay=delay)
        return layer

    @property
    def synapse_shape(self) -> tuple[int, ...]:
        """The shape of the weights and of the delays."""
        first, *others = getattr(self, self._stored_as("weight")).shape
        return len(self.threshold_base) if self.shared else first, *others

    def neuron_of_synapses(self) -> Tensor:
        """Give the number of each synapse's neuron, in a shape that broadcasts to the weights."""
        neurons = torch.arange(len(self.threshold_base), device=self.threshold_base.device)
        return neurons.view(-1, *[1] * (len(self.synapse_shape) - 1))

    @property
    def response(self) -> Response:
        return response_of(self.tau_mem, self.tau_syn)

    def _is_computed(self, name: str) -> bool:
        return name in _NAMES and (name != "weight" or self.shared or not self.signed)

    def _is_shared(self, name: str) -> bool:
        return self.shared and name == "weight"

    def _stored_as(self, name: str) -> str:
        """The attribute that learns."""
        if name == "weight":
            return ("signed_weight" if self.shared else "weight") if self.signed else "weight_exponent"
        return "mirrored_delay" if name == "delay" else f"{name}_log_gain"

    def gain_of(self, name: str) -> tuple[str, int]:
        """The parameter behind the gain of the weights or the thresholds, and its factor in the logarithm."""
        return (GAINS[0], self.gain_step) if name == "weight" else (GAINS[1], 1)

    def _learned(self, name: str) -> list[Tensor]:
        return [parameter for key, parameter in self.named_parameters() if self._stored_as(name) in key]

    @recorded_whole
    def _values(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Weights, thresholds and delays for the forward pass, which has no use for `LiveValues`."""
        if self._overrides_values:
            return self.conditions.values(self, self.weight, self.threshold, self.delay)
        delay = None if self.mirrored_delay is None else self._in_effect("delay")
        return self.conditions.values(self, self._weight_in_effect(), self._in_effect("threshold"), delay)

    def _weight_in_effect(self) -> Tensor:
        return self._in_effect("weight") if self.shared or not self.signed else self.weight

    def _has_only_own_values(self) -> bool:
        """Whether there are no delays, and nothing changes the stored weights and thresholds."""
        return (
            type(self.conditions) is Conditions
            and not self._overrides_values
            and slots(self).get("threshold") is None
            and self.mirrored_delay is None
        )

    def _in_effect(self, name: str, masked: bool = True) -> Tensor:
        # Only functional_call fills the slot.
        if (substitute := slots(self).get(name)) is not None:
            return substitute
        if name == "threshold":
            return amplified(self.threshold_base, self.threshold_log_gain)
        if name == "delay":
            stored: Any = self.mirrored_delay
            # Unlike abs, this has a gradient at zero, so a delay can grow from there. Adding 0 ends a −0.
            values = stored * stored.new_ones(()).copysign(stored.detach() + 0)
        else:
            values = (
                self.signed_weight
                if self.signed
                else amplified(self.weight_base, self.weight_exponent, self.gain_step)
            )
            if self.shared:
                return values.expand(self.threshold_base.shape[0], *values.shape[1:])
        pruned = masked and f"{name}_orig" in slots(self)
        return values * getattr(self, f"{name}_mask") if pruned else values

    @torch.no_grad()
    def assign(self, *, weight: Any = None, threshold: Any = None, delay: Any = None) -> None:
        """Replace some of the values. Nothing changes if one of them is refused."""
        if self.threshold_base.is_meta:
            return
        given = zip(_NAMES, (weight, threshold, delay), strict=True)
        checked = {name: self._checked(name, values) for name, values in given if values is not None}
        for name, values in checked.items():
            self._store(name, values)

    def _write(self, name: str, values: Tensor, before: Tensor) -> None:
        """Like `assign`, but a value that stays as it was keeps its gain."""
        if before.is_meta:
            return
        try:
            values = self._checked(name, values)
        except ValueError as error:
            raise ValueError(
                f"{error}. The write was undone, since each must leave valid values; "
                f"compute the final ones and call layer.assign({name}=...)"
            ) from None
        self._store(name, values, values == before[: len(values)])

    def _checked(self, name: str, values: Any) -> Tensor:
        stored = getattr(self, self._stored_as(name))
        if stored is None:
            raise ValueError("delay needs delays=True")
        tensor = as_floats(name, values, stored.dtype)
        if not tensor.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity")
        if self._is_shared(name) and tensor.ndim == stored.ndim and len(tensor) == len(self.threshold_base):
            if (tensor != tensor[0]).any():
                raise ValueError("weight is shared, so its rows must be equal")
            tensor = tensor[:1]
        if tensor.shape != stored.shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, but needs {list(stored.shape)}")
        if name == "weight" and not self.signed and (tensor < 0).any():
            raise ValueError("weight holds negative values, which need signed=True")
        if name == "threshold" and (tensor <= 0).any():
            raise ValueError(f"threshold must be above zero, but holds {tensor.min().item()}")
        if name == "delay" and (tensor < 0).any():
            raise ValueError(f"delay must not be negative, but holds {tensor.min().item()}")
        # A copy, since the values may be a view of what is about to be overwritten.
        return tensor.to(stored.device, copy=True)

    def _store(self, name: str, values: Tensor, kept: Tensor | None = None) -> None:
        learned = self._stored_as(name)
        parts = {learned: values}
        if learned in GAINS:
            parts = {f"{name}_base": values, learned: torch.zeros_like(values)}
        for attribute, part in parts.items():
            if kept is not None:
                part = getattr(self, attribute).where(kept, part)
            if parametrize.is_parametrized(self, attribute):
                setattr(self, attribute, part)
            elif attribute not in self.__dict__:
                getattr(self, attribute).copy_(part)
            elif hasattr(self, f"{attribute}_mask"):
                getattr(self, f"{attribute}_orig").copy_(part)
                setattr(self, attribute, part * getattr(self, f"{attribute}_mask"))
            else:
                raise ValueError(f"cannot assign {name} while a hook computes it; remove the hook first")

    def _add_slots(self) -> None:
        for name in filter(self._is_computed, _NAMES):
            slots(self)[name] = None

    def _is_own(self, name: str, value: Any) -> bool:
        return isinstance(value, LiveValues) and value.stands_for(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_computed(name):
            super().__setattr__(name, value)
            return
        # Pruning's hook sets the masked values before each pass, and `weight *= 2` sets the same tensor.
        pruned = f"{name}_orig" in slots(self) and not isinstance(value, nn.Parameter)
        if not (pruned or self._is_own(name, value)):
            raise refusal(name, f"put another tensor in the place of {name}")
        if name not in slots(self):
            slots(self)[name] = None

    def __delattr__(self, name: str) -> None:
        if not self._is_computed(name):
            super().__delattr__(name)
        elif f"{name}_orig" in slots(self):
            # prune.remove goes on to write the masked values to what it finds here, and deletes the slot.
            slots(self)[f"{name}_orig"] = getattr(self, f"{name}_orig")
        else:
            raise refusal(name, f"delete or parametrise {name}")

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        stem, _, suffix = name.partition("_")
        if not self._is_computed(stem) or suffix not in ("", "orig", "g"):
            super().register_parameter(name, param)
        elif not self._is_own(stem, param):
            self._add_slots()
            raise refusal(stem, f"replace or parametrise {stem}")
        elif stem == "threshold" or self._is_shared(stem):
            raise refusal(stem, "prune thresholds, which must stay above zero, or shared weights")
        else:
            slots(self)[name] = None

    def _settings(self) -> dict[str, Any]:
        return {"deadline": None if self.deadline is None else float(self.deadline)} | self.response.constants

    def _unrecorded_settings(self) -> dict[str, Any]:
        return asdict(response_of())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Version 0.1 stored all signed weights under this name.
        if not self._is_computed("weight") and f"{prefix}signed_weight" in state_dict:
            state_dict[f"{prefix}weight"] = state_dict.pop(f"{prefix}signed_weight")
        # And it stored the logarithm of each gain as it is.
        if not self.signed and f"{prefix}weight_log_gain" in state_dict:
            state_dict[f"{prefix}weight_exponent"] = (
                state_dict.pop(f"{prefix}weight_log_gain") / self.gain_step
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # For modules that version 0.1 pickled.
        if "threshold" not in slots(self):
            names = dict.fromkeys(("signed_weight", "weight_log_gain"), self._stored_as("weight"))
            for name in list(slots(self)):
                slots(self)[names.get(name, name)] = slots(self).pop(name)
            self._add_slots()
            if not self.signed:
                self.gain_step = gain_step(math.prod(self.weight_base.shape[1:]))
                self.weight_exponent.data /= self.gain_step

    def extra_repr(self) -> str:
        options = {"shared": self.shared, "signed": self.signed, "delays": self.mirrored_delay is not None}
        chosen = "".join(f", {name}=True" for name, value in options.items() if value)
        chosen += "" if self.gain_step == 1 else f", gain_step={self.gain_step}"
        chosen += "" if self.pace == 1 else f", pace={self.pace:.3g}"
        chosen += "".join(f", {name}={tau}" for name, tau in self.response.constants.items())
        return chosen + ("" if self.deadline is None else f", deadline={self.deadline}")
