"""An error, in place of NaN, when a silent neuron reaches an affine layer in a user's own module.

`nn.Linear` cannot be asked to check its input. So a spiking layer returns a tensor subclass when, and only
when, one of its neurons is silent. Whatever is computed from that tensor is of the subclass too, for as long
as it holds a value that is not finite. Such values may be moved, compared or replaced. An operation is
refused if it weights them, or if it turns them into NaN anywhere but in their own places, where the caller
can still mask them.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import get_default_nowrap_functions

from firstspike._runtime.recording import is_recorded
from firstspike._runtime.tensor_subclass import (
    PlainLooking,
    call_on_plain,
    shielded_from_the_compiler,
    subclasses_ignored,
)
from firstspike._runtime.transforms import (
    is_plain_cpu,
    is_under_torch_func,
    tree_leaves,
    tree_map_only,
    unwrapped,
)

TAKES_WEIGHTS = re.compile(
    r"(bi)?linear|conv\w*d|(batch|layer|group|instance|rms)_norm|(add|b|badd|addb)?mm|(add)?mv|dot|"
    r"_*r?matmul_*|einsum|tensordot"
)
"""The names of the torch functions behind affine layers and normalisations."""
_RESHAPES = ("flatten", "unflatten", "reshape", "movedim")
"""These functions keep every value, so the training of a classifier is spared a look at their results."""


class TimesWithSilence(PlainLooking):
    """Spike times of which some are `+inf`, or values that were computed from such times."""

    @classmethod
    @shielded_from_the_compiler
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or func in get_default_nowrap_functions():
            return call_on_plain(func, args, kwargs)
        with subclasses_ignored():
            return _followed(func, args, kwargs)


def _followed(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "").partition(".")[0]
    operands = tree_leaves((args, kwargs)) if TAKES_WEIGHTS.fullmatch(name) else ()
    # The caller may have replaced the silent times in place.
    if any(isinstance(one, TimesWithSilence) and not _is_finite(one) for one in operands):
        raise silent_input_error(_layer_name(name, [one for one in operands if isinstance(one, Tensor)]))
    if name.startswith("dropout"):
        return _dropped(func, args, kwargs)
    result = func(*args, **kwargs)

    def guarded(values: Tensor) -> Tensor:
        if "empty" in name or not values.is_floating_point() or _is_finite(values):
            return values
        _refuse_new_nan(name, values, tree_leaves((args, kwargs)))
        if any(values is one for one in (*args[:1], kwargs.get("out"))):
            return TimesWithSilence.adopt(values)
        return TimesWithSilence.alias(values)

    if name in _RESHAPES and isinstance(result, Tensor):
        return TimesWithSilence.alias(result)
    if isinstance(result, Tensor):
        return guarded(result)
    if name == "__setitem__":
        guarded(args[0])
    has_tensors = isinstance(result, tuple) and not isinstance(result, torch.Size)
    return tree_map_only(Tensor, guarded, result) if has_tensors else result


def _dropped(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Tensor:
    """Run dropout so that a silent time stays silent, although zero times infinity is NaN."""
    times = args[0] if args else kwargs["input"]
    if not kwargs.get("training", True):
        return func(*args, **kwargs)
    infinite, before = times.isinf(), times.detach().clone()
    return TimesWithSilence.alias(before.where(infinite, func(*args, **kwargs)))


def _refuse_new_nan(name: str, result: Tensor, operands: list[Any]) -> None:
    if not _any(new := result.isnan()):
        return
    tensors = [one for one in operands if isinstance(one, Tensor) and one is not result]
    numbers = [one for one in operands if isinstance(one, float)]
    if any(map(math.isnan, numbers)) or any(_any(one.isnan()) for one in tensors):
        return
    silent = [one for one in tensors if isinstance(one, TimesWithSilence) and not _is_finite(one)]
    for times in silent:
        sizes = zip(reversed(times.shape), reversed(result.shape), strict=False)
        if times.ndim <= result.ndim and all(size in (1, whole) for size, whole in sizes):
            new = new & times.isfinite()
    if silent and _any(new):
        raise SilentInputError(
            f"{name.strip('_')} gives NaN, because a neuron that feeds it never fires; "
            "give the spiking layer before it a deadline"
        )


def _layer_name(function: str, tensors: list[Tensor]) -> str:
    """The layer behind a call, as torch prints it. A function without a layer keeps its own name."""
    times, weight = tensors[0], tensors[min(1, len(tensors) - 1)]
    if function == "linear":
        return f"Linear({times.shape[-1]}, {len(weight)})"
    if function == "batch_norm":
        return f"BatchNorm{max(times.ndim - 2, 1)}d({times.shape[1]})"
    if re.fullmatch(r"conv\dd", function):
        return f"Conv{weight.ndim - 2}d({weight.shape[1]}, {len(weight)})"
    return function.strip("_")


def _is_finite(values: Tensor) -> bool:
    values = unwrapped(values).detach()
    # One sum is the cheapest pass that notices NaN or infinity, but it may overflow.
    return values.is_meta or math.isfinite(values.sum()) or bool(values.isfinite().all())


def _any(mask: Tensor) -> bool:
    return bool(unwrapped(mask).any())


def is_readable(x: Tensor) -> bool:
    """Whether Python can branch on the values: not when compiling, under torch.func or on the meta device."""
    return not (torch.compiler.is_compiling() or is_under_torch_func() or x.is_meta)


def guard_silence(times: Tensor) -> Tensor:
    """The output of a spiking layer: as `TimesWithSilence` if a neuron is silent, and otherwise as it is."""
    if torch.compiler.is_compiling() or is_recorded() or times.is_meta or not times.numel():
        return times
    if isinstance(times, TimesWithSilence):
        return times
    if is_plain_cpu(times) and times.dtype in (torch.float32, torch.float64):
        # NumPy is quicker to call, and leaves torch's threads asleep.
        latest = np.maximum.reduce(times.numpy(force=True), None)
    else:
        latest = unwrapped(times).detach().max()
    return times if latest < math.inf else TimesWithSilence.alias(times)


def unguarded(times: Any) -> Any:
    """The plain tensor, for our own code, which handles silence and is quicker without the checks."""
    if torch.compiler.is_compiling() or type(times) is not TimesWithSilence or is_recorded():
        return times
    with subclasses_ignored():
        return times.as_subclass(Tensor)


class SilentInputError(ValueError):
    """A neuron that never fires feeds arithmetic that cannot take its `+inf`."""


def silent_input_error(layer: int | str) -> ValueError:
    return SilentInputError(silent_input_message(layer))


def silent_input_message(layer: int | str) -> str:
    return (
        f"layer {layer} is affine but a neuron that feeds it never fires; "
        "give the spiking layer before it a deadline"
    )
