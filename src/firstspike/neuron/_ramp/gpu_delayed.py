"""Triton forward kernel with a delay per synapse. It sorts nothing.

Let the potential be known to stay below the threshold up to the arrival `settled`. Leaving out the negative
synapses that arrive later gives a convex upper bound, and Newton's method from the right ends on that bound's
exact crossing. If nothing left out arrives before the crossing, it is the spike. Otherwise all arrivals
before it are settled, and the search repeats. With no negative weight the first round is the only one. The
search looks for the threshold less its touching margin, and the threshold itself then gives the time.

A row of the tile is one pair of a sample, or patch, and a neuron. Its first `WIDTH` synapses stay in
registers, and any others are read again on each pass. Times count from `settled`, so large times lose nothing
in float32.
"""

import triton
import triton.language as tl

from firstspike.neuron._gpu_patches import heard
from firstspike.neuron._gpu_shared import INFINITY, any_of, block, divide


@triton.jit
def fire(
    t: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    columns: int,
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
    PAIRS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNKS: tl.constexpr,
    TOUCH: tl.constexpr,
) -> None:
    """`weight` and `delay` have `columns`. With an `index`, the `inputs` are a sample's events."""
    dtype: tl.constexpr = time.dtype.element_ty
    pair = block(tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0), PAIRS)
    inside = pair // samples < outputs
    b, j = pair % samples, tl.minimum(pair // samples, outputs - 1)
    sample, position = b[:, None] // positions, b[:, None] % positions
    weight += j[:, None] * columns
    delay += j[:, None] * columns
    end = tl.load(deadline).to(dtype)
    level = tl.load(threshold + j)
    reached = level - level * TOUCH

    held_a, held_w = _synapses(
        t, index, weight, delay, end, 0, inputs, sample, position, windows, pixels, channels, WIDTH
    )
    settled = tl.min(held_a, 1)
    for chunk in range(1, CHUNKS):
        a, w = _synapses(
            t, index, weight, delay, end, chunk, inputs, sample, position, windows, pixels, channels, WIDTH
        )
        settled = tl.minimum(settled, tl.min(a, 1))

    place = b * outputs + j
    silent = inside
    searching = inside & (settled < end)
    while any_of(searching):
        limit = tl.full((PAIRS,), INFINITY, dtype)
        rate = tl.zeros((PAIRS,), dtype)
        charge = tl.zeros((PAIRS,), dtype)
        moving = searching
        while any_of(moving):
            rate, charge = _tangent(held_a, held_w, settled, limit)
            for chunk in range(1, CHUNKS):
                a, w = _synapses(
                    t,
                    index,
                    weight,
                    delay,
                    end,
                    chunk,
                    inputs,
                    sample,
                    position,
                    windows,
                    pixels,
                    channels,
                    WIDTH,
                )
                more_rate, more_charge = _tangent(a, w, settled, limit)
                rate += more_rate
                charge += more_charge
            crossing = tl.maximum(divide(reached + charge, rate), 0)
            moving &= (rate > 0) & (crossing < limit)
            limit = tl.where(moving, crossing, limit)

        latest, inhibition, following = _neighbours(held_a, held_w, settled, limit)
        for chunk in range(1, CHUNKS):
            a, w = _synapses(
                t,
                index,
                weight,
                delay,
                end,
                chunk,
                inputs,
                sample,
                position,
                windows,
                pixels,
                channels,
                WIDTH,
            )
            more_latest, more_inhibition, more_following = _neighbours(a, w, settled, limit)
            latest = tl.maximum(latest, more_latest)
            inhibition = tl.maximum(inhibition, more_inhibition)
            following = tl.minimum(following, more_following)

        searching &= limit < end - settled
        found = searching & (rate > 0) & (inhibition <= settled)
        limit = tl.minimum(tl.maximum(divide(level + charge, rate), limit), following - settled)
        fired = found & (limit < end - settled)
        tl.store(time + place, tl.minimum(settled + limit, end), fired)
        tl.store(last + place, latest, fired)
        tl.store(lag + place, tl.maximum(limit - (latest - settled), 0), fired)
        tl.store(slope + place, rate, fired)
        silent &= ~fired
        # Rounding can lead Newton's method onto a plateau. Nothing fires there, so it is stepped over.
        settled = tl.where(rate > 0, latest, following)
        searching &= ~found & (settled < end)

    tl.store(time + place, end, silent)
    tl.store(last + place, -INFINITY, silent)
    tl.store(lag + place, 0, silent)
    tl.store(slope + place, 0, silent)


@triton.jit
def _synapses(
    t: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    end: tl.tensor,
    chunk: int,
    inputs: int,
    sample: tl.tensor,
    position: tl.tensor,
    windows: tl.tensor,
    pixels: int,
    channels: int,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Arrivals and weights of one chunk. An arrival that cannot matter is infinite."""
    i = chunk * WIDTH + tl.arange(0, WIDTH)[None, :]
    column = i if index is None else tl.load(index + sample * inputs + i, i < inputs, 0)
    w, shift = tl.load(weight + column, i < inputs, 0), tl.load(delay + column, i < inputs, 0)
    a = heard(t, sample, position, i, inputs, windows, pixels, channels) + shift
    return tl.where((w != 0) & (a < end), a, INFINITY), w


@triton.jit
def _tangent(a: tl.tensor, w: tl.tensor, settled: tl.tensor, limit: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`Σ w` and `Σ w · (a − settled)` over the bound's synapses that arrive before `settled + limit`."""
    elapsed = a - settled[:, None]
    counted = (elapsed <= 0) | ((elapsed < limit[:, None]) & (w > 0))
    return tl.sum(tl.where(counted, w, 0), 1), tl.sum(tl.where(counted, w * elapsed, 0), 1)


@triton.jit
def _neighbours(
    a: tl.tensor, w: tl.tensor, settled: tl.tensor, limit: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The last arrival before `settled + limit`, the last negative one, and the first of the others."""
    elapsed = a - settled[:, None]
    early = (elapsed <= 0) | (elapsed < limit[:, None])
    return (
        tl.max(tl.where(early, a, -INFINITY), 1),
        tl.max(tl.where(early & (w < 0), a, -INFINITY), 1),
        tl.min(tl.where(early, INFINITY, a), 1),
    )
