"""This module computes the exponential function on lanes, to a unit or two of the last place."""

import math
from typing import Any

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    LANES,
    lane_count,
    low_bits_as_exponent,
    maximum,
    multiply_add,
    where_equal,
)

_SINGLE_LANES = LANES[4]
_HIGH_TERMS = tuple(1 / math.factorial(k) for k in range(12, 6, -1))
_FIRST_TERM = 1 / math.factorial(13)


@subroutine
def exp(x: Any) -> Any:
    """Compute `e^x`, which is exactly one at zero, and zero below the normal floats. It must not overflow."""
    scale, rest, series = exp_parts(x)
    return multiply_add(series, rest, 1.0) * scale


@subroutine
def decay_and_rise(rate: float, s: Any) -> tuple[Any, Any]:
    """Compute `e^(−rate · s)` and its integral from zero to `s`.

    The integral keeps its digits however small the rate is.
    """
    scale, rest, series = exp_parts(s * -rate)
    decay = multiply_add(series, rest, 1.0) * scale
    return decay, where_equal(scale, 1, s * series, (1 - decay) * (1 / rate))


@subroutine
def exp_parts(x: Any) -> tuple[Any, Any, Any]:
    """Split `e^x` into `scale · (1 + rest · series)`, with a power of two as the scale. NaN stays NaN."""
    is_single = lane_count(x) == _SINGLE_LANES
    bias, rounds_to_whole = (127.0, 1.5 * 2**23) if is_single else (1023.0, 1.5 * 2**52)
    x = maximum(-bias * math.log(2), x)
    biased = multiply_add(x, 1 / math.log(2), rounds_to_whole + bias)
    doublings = biased - (rounds_to_whole + bias)
    # log 2 comes in two parts, of which the first is short enough for its product to be exact.
    rest = multiply_add(doublings, 355 / 512 - math.log(2), multiply_add(doublings, -355 / 512, x))
    series = multiply_add(rest, 1 / 5040, 1 / 720)
    if not is_single:
        series = multiply_add(rest, _FIRST_TERM, _HIGH_TERMS[0])
        for coefficient in _HIGH_TERMS[1:]:
            series = multiply_add(series, rest, coefficient)
        series = multiply_add(series, rest, 1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0):
        series = multiply_add(series, rest, coefficient)
    return low_bits_as_exponent(biased), rest, series
