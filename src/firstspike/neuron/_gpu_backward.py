"""Triton backward kernels, shaped like two matrix products with a test of causality in each term.

A program owns one tile of a gradient and adds its terms in a fixed order, so there are no atomics.
`scaled` is the incoming gradient over the slope, `delay` may be `None`. `KERNEL` gives `K` and `K'`
from a time and the response's `constants`, which are `None` where `K(s) = s`.
"""

import triton
import triton.language as tl

from firstspike.neuron._gpu_patches import heard
from firstspike.neuron._gpu_shared import INFINITY, block


@triton.jit
def for_times(
    t: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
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
    KERNEL: tl.constexpr,
) -> None:
    """A row is a pixel of a sample. `listeners [pixels, taps]` holds the position that hears it, or −1.

    With an `index`, the channels are a sample's events.
    """
    b, i = _tile(channels, ROWS, COLUMNS)
    inside = (b < rows) & (i < channels)
    if index is None:
        column, taps = i, inputs // channels
    else:
        column, taps = tl.load(index + b * channels + i, inside, 0), 1
    sent = tl.load(t + b * channels + i, inside, 0)
    total = tl.zeros_like(sent)
    for tap in range(taps):
        if listeners is None:
            spike, listens = b * outputs, b < rows
        else:
            position = tl.load(listeners + b % pixels * taps + tap, b < rows, -1)
            spike, listens = (b // pixels * positions + position) * outputs, position >= 0
        synapse = column + tap * channels
        for _ in tl.range(outputs, loop_unroll_factor=4):
            arrival = sent
            if delay is not None:
                arrival += tl.load(delay + synapse, i < channels, 0)
            early = arrival - tl.load(last + spike, listens, -INFINITY)
            term = tl.load(scaled + spike, listens, 0) * tl.load(weight + synapse, i < channels, 0)
            if constants is not None:
                term *= KERNEL(tl.load(lag + spike, listens, 0) - tl.minimum(early, 0), constants)[1]
            total = tl.where(early <= 0, total + term, total)
            synapse += inputs
            spike += 1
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
    KERNEL: tl.constexpr,
) -> None:
    """Fill in the gradients as `[share, out, in]`. The grid's second axis shares out the batch."""
    j, i = _tile(inputs, ROWS, COLUMNS)
    inside = (j < outputs) & (i < inputs)
    share, shares = tl.program_id(1).to(tl.int64), tl.num_programs(1)
    w = tl.load(weight + j * inputs + i, inside, 0)
    if delay is not None:
        shift = tl.load(delay + j * inputs + i, inside, 0)
    weight_sum, delay_sum = tl.zeros_like(w), tl.zeros_like(w)
    first = share * samples // shares
    # Counted along, since a division of 64 bits is slow.
    sample, position = first // positions, first % positions
    for b in tl.range(first, (share + 1) * samples // shares, loop_unroll_factor=4):
        arrival = heard(t, sample, position, i, inputs, windows, pixels, channels)
        wraps = position + 1 == positions
        sample, position = sample + wraps.to(tl.int64), tl.where(wraps, 0, position + 1)
        if delay is not None:
            arrival = arrival + shift
        spike = b * outputs + j
        early, factor, unit, pull = _terms(arrival, spike, j < outputs, constants, scaled, last, lag, KERNEL)
        weight_sum = tl.where(early <= 0, weight_sum - factor * unit, weight_sum)
        if delay is not None:
            delay_sum = tl.where(early <= 0, delay_sum + pull, delay_sum)
    place = (share * outputs + j) * inputs + i
    tl.store(grad_weight + place, tl.where(w != 0, weight_sum, 0), inside)
    if delay is not None:
        tl.store(grad_delay + place, delay_sum * w, inside)


@triton.jit
def for_events(
    t: tl.tensor,
    weight: tl.tensor,
    delay: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    grad_weight: tl.tensor,
    grad_delay: tl.tensor,
    places: tl.tensor,
    starts: tl.tensor,
    events: int,
    inputs: int,
    outputs: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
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
        early, factor, unit, pull = _terms(arrival, spike, j < outputs, constants, scaled, last, lag, KERNEL)
        weight_sum = tl.where(early <= 0, weight_sum - factor * unit, weight_sum)
        if delay is not None:
            delay_sum = tl.where(early <= 0, delay_sum + pull, delay_sum)
        first += COLUMNS
    tl.store(grad_weight + synapse, tl.where(w != 0, tl.sum(weight_sum, 1, keep_dims=True), 0), j < outputs)
    if delay is not None:
        tl.store(grad_delay + synapse, tl.sum(delay_sum, 1, keep_dims=True) * w, j < outputs)


@triton.jit
def _terms(
    arrival: tl.tensor,
    spike: tl.tensor,
    inside: tl.tensor,
    constants: tl.tensor,
    scaled: tl.tensor,
    last: tl.tensor,
    lag: tl.tensor,
    KERNEL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """An arrival less the last causal one, the scaled gradient, `K`, and that gradient times `K'`."""
    early = arrival - tl.load(last + spike, inside, 0)
    factor = tl.load(scaled + spike, inside, 0)
    unit, pull = tl.load(lag + spike, inside, 0) - early, factor
    if constants is not None:
        unit, rate = KERNEL(tl.maximum(unit, 0), constants)
        pull = factor * rate
    return early, factor, unit, pull


@triton.jit
def _tile(inputs: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's rows `[ROWS, 1]` and inputs `[1, COLUMNS]`."""
    across = (inputs - 1) // COLUMNS + 1
    rows, columns = block(tl.program_id(0) // across, ROWS), block(tl.program_id(0) % across, COLUMNS)
    return rows[:, None], columns[None, :]
