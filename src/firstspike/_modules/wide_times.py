"""Times that need float64, on their way through a float32 network.

`nn.Linear` refuses them, and rounding them would merge them. So they are a tensor subclass, for which
torch's layers compute in float64. What is computed from them is of that class too, while it is float64.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import get_default_nowrap_functions

from firstspike._modules.events import Events
from firstspike._modules.silence import TAKES_WEIGHTS, TimesWithSilence, guard_silence, is_readable
from firstspike._runtime.recording import is_recorded
from firstspike._runtime.tensor_subclass import call_on_plain, shielded_from_the_compiler, subclasses_ignored
from firstspike._runtime.transforms import tree_map_only
from firstspike.neuron._precision import as_times

_MOST_DEVIATIONS_LOST = 0.01


class _WideTimes(TimesWithSilence):
    @classmethod
    @shielded_from_the_compiler
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return call_on_plain(func, args, kwargs or {})
        with subclasses_ignored():
            given, name = args, getattr(func, "__name__", "")
            if TAKES_WEIGHTS.fullmatch(name) or name == "prelu":
                args, kwargs = tree_map_only(Tensor, Tensor.double, (args, kwargs))
            result = super().__torch_function__(func, types, args, kwargs)
            if func is functional.batch_norm and kwargs["training"] and given[1] is not None:
                _keep_statistics(args[0], kwargs["eps"], given[1:3], args[1:3])
            is_wide = type(result) in (Tensor, TimesWithSilence) and result.dtype == torch.float64
            return (
                result.as_subclass(cls) if is_wide and func not in get_default_nowrap_functions() else result
            )


@torch.no_grad()
def _keep_statistics(x: Tensor, eps: float, stored: tuple[Tensor, ...], updated: tuple[Tensor, ...]) -> None:
    variance, mean = torch.var_mean(x.transpose(0, 1).flatten(1), 1)
    if ((mean.to(stored[0].dtype) - mean).abs() > _MOST_DEVIATIONS_LOST * (variance + eps).sqrt()).any():
        raise ValueError(
            f"a batch normalisation in {stored[0].dtype} cannot hold the mean of values near "
            f"{mean.abs().max():.3g}; subtract an origin from the inputs, or call .double() on the network"
        )
    for old, new in zip(stored, updated, strict=True):
        old.copy_(new)


def network_input(x: Tensor | Events, dtype: torch.dtype) -> Any:
    """`x` for a network of this dtype: converted to it, unless that would merge times."""
    if isinstance(x, Events):
        # The layer that takes them converts their times.
        return x
    if is_recorded():
        return x.to(dtype)
    return x if x.dtype == dtype else _marked(as_times("the input", x, dtype), dtype)


def layer_output(times: Tensor, t: Any, dtype: torch.dtype, may_be_silent: bool) -> Tensor:
    """The times that a layer of this dtype made of `t`, ready for whatever follows."""
    if times.dtype != dtype and times.dtype == torch.float64 and is_readable(times) and not is_recorded():
        is_plain = type(t) is Tensor and t.dtype == torch.float64
        if not is_plain or as_times("t", t.detach(), dtype).dtype != dtype:
            return _marked(times, dtype)
    return guard_silence(times) if may_be_silent else times


def _marked(x: Tensor, dtype: torch.dtype) -> Tensor:
    return _WideTimes.alias(x) if x.dtype != dtype and is_readable(x) else x
