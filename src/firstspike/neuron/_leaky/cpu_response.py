"""The leaky response on lanes, and the crossing of the threshold within one gap between arrivals."""

from typing import Any

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import absolute, any_less, maximum, minimum, where_at_most, where_less
from firstspike._runtime.simd_exp import decay_and_rise, exp
from firstspike.neuron._leaky.rates import Rates


@subroutine
def response(s: Any, rates: Rates) -> tuple[Any, Any, Any]:
    """What is left after a time `s` of a current and of a potential, and `K(s)`."""
    slow_decay = exp(s * -rates.slow)
    further_decay, rise = decay_and_rise(rates.spread, s)
    return slow_decay, slow_decay * further_decay, slow_decay * rise


@subroutine
def crossing(
    potential: Any,
    current: Any,
    gap: Any,
    threshold: Any,
    rheobase: Any,
    rates: Rates,
    eps: float,
    margin: Any,
) -> tuple[Any, Any]:
    """The lag from the start of the gap to its first crossing, and the slope there; zero if it has none.

    `(P − threshold) · e^(slow · s)` is concave, so Newton's method from the left never passes its first root.
    There is none if the method passes the gap's end, or the time at which the current falls to the rheobase.
    A potential that is within `margin` of the threshold at the gap's end has reached it there.
    """
    lag = slope = threshold * 0
    missing, size, drive = threshold - potential, absolute(potential), current - rheobase
    while any_less(0, drive):
        stepped = lag + missing / (drive + rates.spread * maximum(missing, 0))
        # Above zero until the potential is within its rounding, or the step is within that of the lag.
        short = where_less(lag, stepped, missing - eps * size - where_less(lag, gap, 0, margin), 0)
        slope = where_less(0, drive, where_at_most(short, 0, drive, 0), slope)
        moving = where_less(0, drive, where_less(lag, gap, short, 0), 0)
        lag = where_less(0, drive, minimum(maximum(stepped, 0), gap), lag)
        if not any_less(0, moving):
            break
        slow_decay, fast_decay, unit = response(lag, rates)
        held, added = potential * fast_decay, current * unit
        missing, size = threshold - held - added, absolute(held) + absolute(added)
        drive = where_less(0, moving, current * slow_decay - rheobase, 0)
    return lag, slope
