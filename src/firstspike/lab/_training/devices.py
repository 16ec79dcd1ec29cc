"""The device of a run, and how networks and batches get there. The data stay where they are."""

import os
import warnings
from functools import cache
from itertools import chain

import torch
from torch import Tensor, nn

from firstspike._modules.events import Events, first_and_last
from firstspike._modules.sequence import network_dtype
from firstspike._modules.wide_times import network_input

Device = torch.device | str
CPU = torch.device("cpu")

_MOST_DEVIATIONS_LOST = 0.01


class DeviceError(ValueError):
    """The device cannot do what the CPU could."""


def named_device(name: Device) -> torch.device:
    """The device of this name, which this machine need not have."""
    try:
        with warnings.catch_warnings(action="ignore"):
            device = torch.device(name)
        torch.get_device_module(device.type).is_available()
        # torch keeps the number in one byte, so it reads cuda:256 as cuda:0.
        if str(device) == str(name) and (device.index or 0) >= 0:
            return device
    except (RuntimeError, AttributeError, TypeError):
        pass
    raise DeviceError(f"cannot compute on a device {str(name)!r}; name one such as cpu, cuda, cuda:1 or mps")


def available_device(name: Device) -> torch.device:
    """The device of this name. In a run of several ranks, one without a number is this rank's own."""
    device = named_device(name)
    if device.type == "cpu":
        return CPU
    count = device_count(device)
    found = f"torch {torch.__version__} finds {count or 'no'} {device.type} device{'s' * (count > 1)} here"
    if (device.index or 0) >= count:
        raise DeviceError(f"the device '{device}' is not available: {found}")
    if device.index is not None or "LOCAL_WORLD_SIZE" not in os.environ:
        return device
    if (ranks := int(os.environ["LOCAL_WORLD_SIZE"])) > count:
        raise DeviceError(f"each of {ranks} ranks needs a device '{device}' of its own, but {found}")
    return torch.device(device.type, int(os.environ["LOCAL_RANK"]))


def device_count(kind: torch.device) -> int:
    module = torch.get_device_module(kind.type)
    return module.device_count() if module.is_available() else 0


def network_device(network: nn.Module, default: torch.device = CPU) -> torch.device:
    """The device of the first stored tensor."""
    return next((tensor.device for tensor in chain(network.parameters(), network.buffers())), default)


def move(network: nn.Module, device: torch.device, *samples: Tensor) -> None:
    """Put the network on the device. If that has no float64 and the samples need none, use float32."""
    if network_dtype(network) == torch.float64 and not _has_float64(device):
        if not all(map(_float32_holds, samples)):
            raise _needs_float64(device)
        warnings.warn(f"the device '{device}' has no float64, so the network becomes float32", stacklevel=3)
        network.float()
    network.to(device)


def batch_for(network: nn.Module, x: Tensor) -> Tensor:
    """The batch on the network's device and in its dtype, or in float64 if its values need that."""
    return on_device(network_input(x, network_dtype(network)), network_device(network, x.device))


def on_device(x: Tensor, device: torch.device) -> Tensor:
    if x.device == device:
        return x
    if x.dtype == torch.float64 and not _has_float64(device):
        raise _needs_float64(device)
    return x.to(device)


@cache
def _has_float64(device: torch.device) -> bool:
    try:
        torch.ones(1, dtype=torch.float64, device=device).neg()
    except torch.OutOfMemoryError:
        raise
    except (TypeError, RuntimeError):
        return False
    return True


def _float32_holds(x: Tensor) -> bool:
    """Whether rounding is small beside the spread of each column that varies."""
    if isinstance(x, Events):
        x = first_and_last(x).T
    fired = x.isfinite()
    varies = x.where(fired, -torch.inf).amax(0) > x.where(fired, torch.inf).amin(0)
    x = x.where(fired, torch.nan)
    spread, lost = ((x - other).square().nanmean(0) for other in (x.nanmean(0), x.float()))
    return not (varies & (lost > _MOST_DEVIATIONS_LOST**2 * spread)).any()


def _needs_float64(device: torch.device) -> DeviceError:
    return DeviceError(
        f"the data need float64, which the device '{device}' lacks; subtract an origin from large "
        "values such as time stamps, or use the CPU"
    )
