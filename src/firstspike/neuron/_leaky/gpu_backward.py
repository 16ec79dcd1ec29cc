"""Triton kernels that take the exponentials out of the terms of the backward pass.

As in `cpu_backward`, `K(x + y) = K(x) · e^(−slow · y) + e^(−fast · x) · K(y)` for a spike `x` after an origin
and an input `y` before it. Here a sample has one origin: the earliest `last` of its spikes with a gradient.
"""

import triton
import triton.language as tl

from firstspike.neuron._gpu_shared import INFINITY, block
from firstspike.neuron._leaky.gpu_response import response

_MOST_CONSTANTS = tl.constexpr(12)
_MOST_LEADS = tl.constexpr(32)
"""How far a spike may lie from the origin, in fast time constants and in the mean lead of its inputs."""


@triton.jit
def split_spikes(
    origin: tl.tensor,
    rates: tl.tensor,
    threshold: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    slope: tl.tensor,
    first_factor: tl.tensor,
    second_factor: tl.tensor,
    near_last: tl.tensor,
    far_last: tl.tensor,
    spikes: int,
    per_sample: int,
    outputs: int,
    SIZE: tl.constexpr,
) -> None:
    """Each spike keeps its `last` among either the near or the far ones, and has `-inf` among the others."""
    k = block(tl.program_id(0), SIZE)
    inside = k < spikes
    slow, fast, spread = tl.load(rates), tl.load(rates + 1), tl.load(rates + 2)
    arrival, level = tl.load(last + k, inside, -INFINITY), tl.load(threshold + k % outputs)
    offset = arrival - tl.load(origin + k // per_sample, inside, 0)
    # The terms that cancel are no larger than the offset, nor than one over the spread.
    drive, room = tl.load(slope + k, inside, 0) + slow * level, _MOST_LEADS * level
    keeps_digits = (offset * drive <= room) | (drive <= room * spread)
    is_near = (offset == 0) | ((offset * fast <= _MOST_CONSTANTS) & keeps_digits)
    _, fast_decay, unit = response(offset + tl.load(lag + k, inside, 0), rates)
    factor = tl.load(scaled + k, inside, 0)
    tl.store(first_factor + k, factor * unit, inside)
    tl.store(second_factor + k, factor * fast_decay, inside)
    tl.store(near_last + k, tl.where(is_near, arrival, -INFINITY), inside)
    tl.store(far_last + k, tl.where(is_near, -INFINITY, arrival), inside)


@triton.jit
def factor_inputs(
    origin: tl.tensor,
    rates: tl.tensor,
    t: tl.tensor,
    first_of_kernel: tl.tensor,
    second_of_kernel: tl.tensor,
    first_of_rate: tl.tensor,
    second_of_rate: tl.tensor,
    times: int,
    per_sample: int,
    SIZE: tl.constexpr,
) -> None:
    """Each input's two factors of `K` and of `K'`. They may overflow where it causes no near spike."""
    k = block(tl.program_id(0), SIZE)
    inside, slow = k < times, tl.load(rates)
    lead = tl.load(origin + k // per_sample, inside, 0) - tl.load(t + k, inside, 0)
    slow_decay, fast_decay, unit = response(lead, rates)
    tl.store(first_of_kernel + k, slow_decay, inside)
    tl.store(second_of_kernel + k, unit, inside)
    tl.store(first_of_rate + k, -slow * slow_decay, inside)
    tl.store(second_of_rate + k, fast_decay - slow * unit, inside)
