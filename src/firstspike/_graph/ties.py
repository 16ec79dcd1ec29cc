"""The one rule for ties, and the measure of rounding on which it rests.

A difference is zero when it is within `ROUNDING` times its *size*, the magnitude of the rounded terms behind
it. A tie goes to what comes first: a unit at its knot is off, the first of equal inputs wins, an arrival at
the time of the spike is not causal, and a crossing at the deadline is too late.

A size that is passed on from node to node cannot know that errors cancel, so it may grow with every layer
while the errors do not. Instead each node gets `CHANNELS` made-up errors as large as its own rounding, and
they go through the region's affine map. Their root mean square measures the true error, in last places.
"""

from functools import cache

import numpy as np

from firstspike._support.arrays import Floats, Mask

ROUNDING = 2.0**-48
"""The share of a size that is put down to rounding: 32 roundings of a float64."""
CHANNELS = 8
"""With this many channels, one measure in a million is eight times too small. `ROUNDING` allows for that."""
CLOSE = 2.0**-40
"""A difference under this share of its layer's values is worth measuring."""


def exceeds(difference: Floats, size: Floats) -> Mask:
    """Say whether a difference is above zero, and is no tie."""
    return difference > ROUNDING * size


def draws(count: int) -> Floats:
    """Return random numbers of variance one, `[count, CHANNELS]`. Row `k` is always the same."""
    return _table(1 << count.bit_length())[:count]


@cache
def _table(count: int) -> Floats:
    return np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, (count, CHANNELS))


def typical(errors: Floats) -> Floats:
    """Combine the channels on the last axis into the size that they measure."""
    return np.hypot.reduce(errors, axis=-1) / CHANNELS**0.5
