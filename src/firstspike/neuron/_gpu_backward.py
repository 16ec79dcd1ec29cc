"""Triton backward kernels, shaped like two matrix products with a test of causality in each term.

A program owns one tile of a gradient and adds its terms in a fixed order, so there are no atomics.
It skips each group of terms in which no input comes before a spike with a gradient. `delay` may be `None`.
`KERNEL` gives `K` and `K'` from a time and the response's `constants`.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from firstspike.neuron._gpu_patches import locate
from firstspike.neuron._gpu_shared import INFINITY, any_of, block

_STEPS_PER_WARP = tl.constexpr(8)
"""The warps of a program check a group of steps together, before they take or skip it."""


class Terms(NamedTuple):
    """What a kernel sums over the inputs that arrive by `last`: `scaled` times `K` or `K'`.

    `scaled` is the incoming gradient over the slope. Without `constants`, `K(s) = s`, unless there are
    factors. A term is then `scaled` times its input's first factor, plus `lag` times the second.
    """

    constants: Tensor | None
    scaled: Tensor
    last: Tensor
    lag: Tensor
    of_kernel: tuple[Tensor, Tensor] | tuple[None, None] = None, None
    of_rate: tuple[Tensor, Tensor] | tuple[None, None] = None, None
    """The two factors of `K`, and those of `K'`. Each has the shape of `t`."""


@triton.jit
def for_times(
    t: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    first_factors: tl.tensor,
    second_factors: tl.tensor,
    grad_t: tl.tensor,
    rows: int,
    inputs: int,
    outputs: int,
    index: tl.tensor,
    listeners: tl.tensor,
    positions: int,
    pixels: int,
    channels: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WARPS: tl.constexpr,
    KERNEL: tl.constexpr,
) -> None:
    """A row is a pixel of a sample. `listeners [pixels, taps]` holds the position that hears it, or −1.

    With an `index`, the channels are a sample's events.
    """
    GROUP: tl.constexpr = _STEPS_PER_WARP * WARPS
    b, i = _tile(channels, ROWS, COLUMNS)
    inside = (b < rows) & (i < channels)
    if index is None:
        column, taps = i, inputs // channels
    else:
        column, taps = tl.load(index + b * channels + i, inside, 0), 1
    sent = tl.load(t + b * channels + i, inside, INFINITY)
    if first_factors is not None:
        first_factor = tl.load(first_factors + b * channels + i, inside, 0)
        second_factor = tl.load(second_factors + b * channels + i, inside, 0)
    total, earliest = tl.zeros_like(sent), tl.min(sent, 1, keep_dims=True)
    for tap in range(taps):
        if listeners is None:
            spike, listens = b * outputs, b < rows
        else:
            position = tl.load(listeners + b % pixels * taps + tap, b < rows, -1)
            spike, listens = (b // pixels * positions + position) * outputs, position >= 0
        for start in range(0, outputs, GROUP):
            group = start + tl.arange(0, GROUP)[None, :]
            if any_of(earliest <= tl.load(last + spike + group, listens & (group < outputs), -INFINITY)):
                synapse = column + tap * channels + tl.cast(start, tl.int64) * inputs
                for j in tl.range(start, tl.minimum(start + GROUP, outputs), loop_unroll_factor=4):
                    arrival = sent
                    if delay is not None:
                        arrival += tl.load(delay + synapse, i < channels, 0)
                    early = arrival - tl.load(last + spike + j, listens, -INFINITY)
                    pull = tl.load(scaled + spike + j, listens, 0)
                    if first_factors is not None:
                        pull = pull * first_factor + tl.load(lag + spike + j, listens, 0) * second_factor
                    elif constants is not None:
                        pull *= KERNEL(
                            tl.load(lag + spike + j, listens, 0) - tl.minimum(early, 0), constants
                        )[1]
                    total = tl.where(
                        early <= 0, total + pull * tl.load(weight + synapse, i < channels, 0), total
                    )
                    synapse += inputs
    tl.store(grad_t + b * channels + i, total, inside)


@triton.jit
def for_synapses(
    t: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    first_factors: tl.tensor,
    second_factors: tl.tensor,
    grad_weight: tl.tensor,
    grad_delay: tl.tensor,
    samples: int,
    inputs: int,
    outputs: int,
    windows: tl.tensor,
    positions: int,
    pixels: int,
    channels: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WARPS: tl.constexpr,
    KERNEL: tl.constexpr,
) -> None:
    """Fill in the gradients as `[share, out, in]`. The grid's second axis shares out the batch."""
    GROUP: tl.constexpr = _STEPS_PER_WARP * WARPS
    j, i = _tile(inputs, ROWS, COLUMNS)
    inside = (j < outputs) & (i < inputs)
    share, shares = tl.program_id(1).to(tl.int64), tl.num_programs(1)
    w = tl.load(weight + j * inputs + i, inside, 0)
    if delay is not None:
        shift = tl.load(delay + j * inputs + i, inside, 0)
    weight_sum, delay_sum = tl.zeros_like(w), tl.zeros_like(w)
    first, end = share * samples // shares, (share + 1) * samples // shares
    # Given one row of indices, several warps would share out the columns, and each thread load every spike.
    every_i = i if WARPS == 1 else tl.broadcast_to(i, (ROWS, COLUMNS))
    for start in range(first, end, GROUP):
        group = tl.minimum(start + tl.arange(0, GROUP), end - 1)[:, None]
        latest = tl.load(last + group * outputs + tl.trans(j), tl.trans(j) < outputs, -INFINITY)
        if windows is None:
            sent = tl.load(t + group * inputs + i, i < inputs, INFINITY)
            matters = any_of(sent <= tl.max(latest, 1, keep_dims=True))
        else:
            # Gathering the patches would spill registers, and a silent patch has no spikes anyway.
            matters = any_of(latest > -INFINITY)
        if matters:
            # Counted along, since a division of 64 bits is slow.
            sample, position = start // positions, start % positions
            for b in tl.range(start, tl.minimum(start + GROUP, end), loop_unroll_factor=4):
                place, present = locate(sample, position, every_i, inputs, windows, pixels, channels)
                wraps = position + 1 == positions
                sample, position = sample + tl.cast(wraps, tl.int64), tl.where(wraps, 0, position + 1)
                arrival = tl.load(t + place, present, INFINITY)
                if delay is not None:
                    arrival = arrival + shift
                early, push, pull = _terms(
                    arrival,
                    place,
                    present,
                    b * outputs + j,
                    j < outputs,
                    constants,
                    scaled,
                    last,
                    lag,
                    first_factors,
                    second_factors,
                    KERNEL,
                )
                weight_sum = tl.where(early <= 0, weight_sum - push, weight_sum)
                if delay is not None:
                    delay_sum = tl.where(early <= 0, delay_sum + pull, delay_sum)
    synapse = (share * outputs + j) * inputs + i
    tl.store(grad_weight + synapse, tl.where(w != 0, weight_sum, 0), inside)
    if delay is not None:
        tl.store(grad_delay + synapse, delay_sum * w, inside)


@triton.jit
def for_events(
    t: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    first_factors: tl.tensor,
    second_factors: tl.tensor,
    grad_weight: tl.tensor,
    grad_delay: tl.tensor,
    places: tl.tensor,
    starts: tl.tensor,
    events: int,
    inputs: int,
    outputs: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WARPS: tl.constexpr,
    KERNEL: tl.constexpr,
) -> None:
    """The synapses of one input, whose events lie in `t` at `places[starts[i] : starts[i + 1]]`."""
    i, j = tl.program_id(0) % inputs, block(tl.program_id(0) // inputs, ROWS)[:, None]
    synapse, first, end = j * inputs + i, tl.load(starts + i), tl.load(starts + i + 1)
    w = tl.load(weight + synapse, j < outputs, 0)
    weight_sum, delay_sum = tl.zeros((ROWS, COLUMNS), w.dtype), tl.zeros((ROWS, COLUMNS), w.dtype)
    while first < end:
        k = first + tl.arange(0, COLUMNS)[None, :]
        place = tl.load(places + k, k < end, 0)
        arrival, spike = tl.load(t + place, k < end, INFINITY), place // events * outputs + j
        if delay is not None:
            arrival = arrival + tl.load(delay + synapse, j < outputs, 0)
        if any_of(arrival <= tl.load(last + spike, j < outputs, -INFINITY)):
            early, push, pull = _terms(
                arrival,
                place,
                k < end,
                spike,
                j < outputs,
                constants,
                scaled,
                last,
                lag,
                first_factors,
                second_factors,
                KERNEL,
            )
            weight_sum = tl.where(early <= 0, weight_sum - push, weight_sum)
            if delay is not None:
                delay_sum = tl.where(early <= 0, delay_sum + pull, delay_sum)
        first += COLUMNS
    tl.store(grad_weight + synapse, tl.where(w != 0, tl.sum(weight_sum, 1, keep_dims=True), 0), j < outputs)
    if delay is not None:
        tl.store(grad_delay + synapse, tl.sum(delay_sum, 1, keep_dims=True) * w, j < outputs)


@triton.jit
def _terms(
    arrival: tl.tensor,
    place: tl.tensor,
    present: tl.tensor,
    spike: tl.tensor,
    inside: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    first_factors: tl.tensor,
    second_factors: tl.tensor,
    KERNEL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """An arrival less the last causal one, and the scaled gradient times `K` and, for delays, times `K'`."""
    early = arrival - tl.load(last + spike, inside, -INFINITY)
    pull, wait = tl.load(scaled + spike, inside, 0), tl.load(lag + spike, inside, 0)
    if first_factors is not None:
        push = pull * tl.load(first_factors + place, present, 0)
        push += wait * tl.load(second_factors + place, present, 0)
    elif constants is not None:
        unit, rate = KERNEL(tl.maximum(wait - early, 0), constants)
        push, pull = pull * unit, pull * rate
    else:
        push = pull * (wait - early)
    return early, push, pull


@triton.jit
def _tile(inputs: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's rows `[ROWS, 1]` and inputs `[1, COLUMNS]`."""
    across = (inputs - 1) // COLUMNS + 1
    rows, columns = block(tl.program_id(0) // across, ROWS), block(tl.program_id(0) % across, COLUMNS)
    return rows[:, None], columns[None, :]
