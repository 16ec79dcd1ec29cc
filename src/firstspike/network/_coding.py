"""Values as spike times."""

import math
from typing import Any

import torch
from torch import Tensor

from firstspike._modules.box import ranges_are_checked
from firstspike._modules.coding import check_duration
from firstspike._modules.silence import is_readable
from firstspike._runtime.checks import require
from firstspike._runtime.recording import recorded_whole
from firstspike._support.coercion import as_floats_on_device


def latency_code(values: Any, duration: float = 1.0, *, zero_spikes: bool = False) -> Tensor:
    """Spike times `duration · (1 − value)` for values from 0 to 1: the larger, the earlier.

    A tensor keeps its floating dtype and its gradient. Lists become float64. In a network that is analysed
    or saved, the call is read as a `LatencyCode` from 0 to 1, which clamps values outside that range.

    Args:
        zero_spikes: Let a zero spike at `duration`, which makes the code affine. By default a
            zero never spikes: its time is `+inf`.

    >>> latency_code(torch.tensor([1.0, 0.25, 0.0]))
    tensor([0.0000, 0.7500,    inf])
    """
    check_duration(duration)
    is_float = isinstance(values, Tensor) and values.is_floating_point()
    values = values if is_float else as_floats_on_device("values", values)
    return _code_shares(values, duration, zero_spikes)


@recorded_whole
def _code_shares(values: Tensor, duration: float, zero_spikes: bool) -> Tensor:
    within = (values >= 0) & (values <= 1)
    if not ranges_are_checked():
        values = values.clamp(0, 1)
    elif not is_readable(values):
        require(within, "values must be from 0 to 1; divide pixels by 255")
    elif len(outside := values[~within]):
        raise ValueError(f"values must be from 0 to 1, but hold {outside[0].item()}; divide pixels by 255")
    times = duration * (1 - values)
    return times if zero_spikes else torch.where(values > 0, times, math.inf)
