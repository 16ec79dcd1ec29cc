"""Triton forward kernel: walk sorted arrivals for a tile of neurons, with weights that lie `[in, out]`.

A neuron stops at the first gap that passes the test of `cpu_forward`. Those gaps are solved together, and the
walk goes on for the neurons that did not fire after all.
"""

import triton
import triton.language as tl

from firstspike.neuron._gpu_patches import skip, start_merging, take
from firstspike.neuron._gpu_shared import INFINITY, any_of, block
from firstspike.neuron._leaky.gpu_response import crossing, decay_and_rise, response


@triton.jit
def fire(
    sorted_t: tl.tensor,
    order: tl.tensor,
    neuron_of_row: tl.tensor,
    weight: tl.tensor,
    threshold: tl.tensor,
    rheobase: tl.tensor,
    deadline: tl.tensor,
    rates: tl.tensor,
    time: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    slope: tl.tensor,
    rows: int,
    inputs: int,
    outputs: int,
    windows: tl.tensor,
    positions: int,
    pixels: int,
    channels: int,
    LISTS: tl.constexpr,
    ROWS: tl.constexpr,
    NEURONS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """A row is a sample or patch for all neurons, or with `neuron_of_row` the arrivals at one neuron."""
    dtype: tl.constexpr = time.dtype.element_ty
    blocks = (rows - 1) // ROWS + 1
    b = block(tl.program_id(0) % blocks, ROWS)[:, None]
    if neuron_of_row is None:
        j = block(tl.program_id(0) // blocks, NEURONS)[None, :]
        place = b * outputs + j
    else:
        j = tl.load(neuron_of_row + b, b < rows, 0)
        place = b
    inside = (b < rows) & (j < outputs)
    end, slow, fast, longest = (
        tl.load(deadline).to(dtype),
        tl.load(rates),
        tl.load(rates + 1),
        tl.load(rates + 4),
    )
    level, least = tl.load(threshold + j, j < outputs, 1), tl.load(rheobase + j, j < outputs, 1)
    reached = level - level * tl.load(rates + 5)
    heads, fronts, ends = start_merging(
        sorted_t, b, rows, inputs, windows, positions, pixels, channels, LISTS
    )
    skipped = 0

    # The potential at the arrival `rank`, and the current just after the last arrival that was taken.
    potential, current = tl.zeros((ROWS, NEURONS), dtype), tl.zeros((ROWS, NEURONS), dtype)
    rank = tl.zeros((ROWS, NEURONS), tl.int32)
    searching, silent = inside, inside
    while any_of(searching):
        # One arrival early, for the gap before the first that is taken.
        k = tl.maximum(tl.min(tl.where(searching, rank, inputs)) - 1, 0)
        heads, fronts = skip(sorted_t, order, heads, fronts, ends, k - skipped)
        skipped = k
        now, i, next_heads, next_fronts = take(sorted_t, order, heads, fronts, ends, channels, end)
        before, walking, ahead = now, searching, potential
        start, stop = tl.zeros_like(potential), tl.zeros_like(potential)
        while any_of(walking & (now < end)):
            for step in tl.static_range(STEPS):
                synapse = tl.load(weight + i * outputs + j, j < outputs, 0)
                following, i, next_heads, next_fronts = take(
                    sorted_t, order, next_heads, next_fronts, ends, channels, end
                )
                gap = tl.where(now < end, tl.minimum(following - now, longest), 0)
                takes = walking & (rank == k + step) & (now < end)
                since = tl.where(now < end, tl.minimum(now - before, longest), 0)
                current = tl.where(takes, _decayed(current, slow, since, synapse), current)
                slow_decay, _, unit = response(gap, rates)
                ahead = tl.where(takes, _decayed(potential, fast, gap, current * unit), ahead)
                floor = tl.minimum(slow_decay + slow * unit, 1)
                stops = takes & (ahead >= reached * floor) & (current > least) & (gap > 0)
                potential = tl.where(takes & ~stops, ahead, potential)
                rank += (takes & ~stops).to(tl.int32)
                start, stop = tl.where(stops, now, start), tl.where(stops, following, stop)
                walking &= ~stops
                before, now = now, following
            k += STEPS

        searching &= ~walking
        length = tl.where(searching, tl.minimum(stop - start, longest), 0)
        wait, rate = crossing(potential, tl.where(searching, current, 0), length, level, least, rates)
        # Touching the threshold at an arrival is a spike; at the deadline it is too late.
        fired = (rate > 0) & ((stop < end) | (wait < length))
        tl.store(time + place, tl.minimum(start + wait, stop), fired)
        tl.store(last + place, start, fired)
        tl.store(lag + place, wait, fired)
        tl.store(slope + place, rate, fired)
        silent &= ~fired
        searching &= ~fired & (stop < end)
        potential, rank = ahead, rank + 1

    tl.store(time + place, end, silent)
    tl.store(last + place, -INFINITY, silent)
    tl.store(lag + place, 0, silent)
    tl.store(slope + place, 0, silent)


@triton.jit
def _decayed(value: tl.tensor, rate: tl.tensor, s: tl.tensor, added: tl.tensor) -> tl.tensor:
    """A factor near one would be rounded the same way in many equal gaps, so a small loss is subtracted."""
    decay, rise = decay_and_rise(rate, s)
    return tl.where(decay > 0.75, value + (added - value * (rate * rise)), value * decay + added)
