"""Triton forward kernel without delays: walk each sample's sorted inputs for a tile of neurons at once.

Weights lie `[in, out]`, so one step of one sample reads one cache line. Programs that run together share
their neurons, and with them those lines. Each thread keeps the state of its own neurons. In a convolution
each patch is a sample.
"""

import triton
import triton.language as tl

from firstspike.neuron._gpu_patches import start_merging, take
from firstspike.neuron._gpu_shared import INFINITY, any_of, block, divide


@triton.jit
def fire(
    sorted_t: tl.tensor,
    order: tl.tensor,
    weight: tl.tensor,
    threshold: tl.tensor,
    deadline: tl.tensor,
    time: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    slope: tl.tensor,
    samples: int,
    inputs: int,
    outputs: int,
    windows: tl.tensor,
    positions: int,
    pixels: int,
    channels: int,
    LISTS: tl.constexpr,
    SAMPLES: tl.constexpr,
    NEURONS: tl.constexpr,
    STEPS: tl.constexpr,
    TOUCH: tl.constexpr,
) -> None:
    dtype: tl.constexpr = time.dtype.element_ty
    blocks = (samples - 1) // SAMPLES + 1
    b = block(tl.program_id(0) % blocks, SAMPLES)[:, None]
    j = block(tl.program_id(0) // blocks, NEURONS)[None, :]
    inside = (b < samples) & (j < outputs)
    end = tl.load(deadline).to(dtype)
    heads, fronts, ends = start_merging(
        sorted_t, b, samples, inputs, windows, positions, pixels, channels, LISTS
    )

    # The threshold less the potential, its slope, and the arrivals around the gap. All stop at the crossing.
    rate = tl.zeros((SAMPLES, NEURONS), dtype)
    level = tl.load(threshold + j, j < outputs, 1)
    remaining, margin = rate + level, level * TOUCH
    latest, next_arrival = rate, rate
    waiting = inside
    now, i, heads, fronts = take(sorted_t, order, heads, fronts, ends, channels, end)
    while any_of(waiting & (now < end)):
        for _ in tl.static_range(STEPS):
            rate = tl.where(waiting, rate + tl.load(weight + i * outputs + j, j < outputs, 0), rate)
            following, i, heads, fronts = take(sorted_t, order, heads, fronts, ends, channels, end)
            latest, next_arrival = tl.where(waiting, now, latest), tl.where(waiting, following, next_arrival)
            after = remaining - rate * (following - now)
            # An endless gap gives NaN after a slope of zero, and NaN keeps waiting.
            waiting &= ~(after <= margin)
            remaining = tl.where(waiting, after, remaining)
            now = following

    wait = tl.minimum(divide(remaining, rate), next_arrival - latest)
    # Touching the threshold at an arrival is a spike; at the deadline it is too late.
    fired = ~waiting & ((next_arrival < end) | (wait < end - latest))
    place = b * outputs + j
    tl.store(time + place, tl.where(fired, tl.minimum(latest + wait, end), end), inside)
    tl.store(last + place, tl.where(fired, latest, -INFINITY), inside)
    tl.store(lag + place, tl.where(fired, wait, 0), inside)
    tl.store(slope + place, tl.where(fired, rate, 0), inside)
