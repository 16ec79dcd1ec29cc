"""The leaky response in Triton, and the crossing of the threshold within one gap between arrivals.

`rates` points to the three `Rates`, and then to the dtype's epsilon, largest float and touching margin.
"""

import triton
import triton.language as tl

from firstspike.neuron._gpu_shared import any_of


@triton.jit
def decay_and_rise(rate: tl.tensor, s: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`e^(−rate · s)` and its integral from zero to `s`, which keeps its digits however small the rate is."""
    terms: tl.constexpr = 7 if s.dtype == tl.float32 else 12
    x = rate * s
    decay, series = tl.exp(-x), tl.full(s.shape, 1, s.dtype)
    for n in tl.static_range(terms, 1, -1):
        series = 1 - series * x * tl.full((), 1 / n, s.dtype)
    return decay, tl.where(tl.abs(x) < 0.25, s * series, (1 - decay) / rate)


@triton.jit
def response(s: tl.tensor, rates: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """What is left after a time `s` of a current and of a potential, and `K(s)`."""
    slow_decay = tl.exp(-tl.load(rates) * s)
    further_decay, rise = decay_and_rise(tl.load(rates + 2), s)
    return slow_decay, slow_decay * further_decay, slow_decay * rise


@triton.jit
def response_and_rate(s: tl.tensor, rates: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`K(s)` and `K'(s)`."""
    _, fast_decay, unit = response(s, rates)
    return unit, fast_decay - tl.load(rates) * unit


@triton.jit
def crossing(
    potential: tl.tensor,
    current: tl.tensor,
    gap: tl.tensor,
    threshold: tl.tensor,
    rheobase: tl.tensor,
    rates: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The lag and the slope, by the method of `cpu_response.crossing`."""
    spread, eps = tl.load(rates + 2), tl.load(rates + 3)
    margin = threshold * tl.load(rates + 5)
    lag, slope = tl.zeros_like(potential), tl.zeros_like(potential)
    missing, size, drive = threshold - potential, tl.abs(potential), current - rheobase
    while any_of(drive > 0):
        stepped = lag + missing / (drive + spread * tl.maximum(missing, 0))
        short = (lag < stepped) & (missing > eps * size + tl.where(lag < gap, 0, margin))
        slope = tl.where((drive > 0) & ~short, drive, slope)
        moving = (drive > 0) & short & (lag < gap)
        lag = tl.where(drive > 0, tl.minimum(tl.maximum(stepped, 0), gap), lag)
        slow_decay, fast_decay, unit = response(lag, rates)
        held, added = potential * fast_decay, current * unit
        missing, size = threshold - held - added, tl.abs(held) + tl.abs(added)
        drive = tl.where(moving, current * slow_decay - rheobase, 0)
    return lag, slope
