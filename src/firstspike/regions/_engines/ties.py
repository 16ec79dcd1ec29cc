"""The one test for ties in the compiled engines, and the one rule for when a tie cannot be trusted.

A difference is a tie if it lies within its *tolerance*: `ROUNDING` times its size, as `_graph.ties` defines
them. Most ties are true, since boundaries meet and units repeat each other. But in a deep or steep network a
tolerance can grow so wide that a whole region fits into it. Such a tie is a *doubt*. The engine then hands
its piece of the domain on, to be searched again more precisely.

A doubt is judged against a *scale*: how far apart the boundaries of a stage tend to lie, in the values that
the stage reads.
"""

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine

INSIDE, OUTSIDE, CROSSES, ALONG = range(4)
"""Where a cell lies against the half-space on which a form is positive."""

_NEGLIGIBLE = 2.0**-40
"""A tie may ignore a difference of this share of the scale."""
STEEP = 2.0**24
"""With terms of this many scales, the subtraction itself can swallow a region."""
_BLIND = 2.0**-16
"""A tolerance of this share of the scale can hide more than one boundary."""
_FAR = 2.0**8
"""Among large values the boundaries lie further apart, but no more than this factor is granted for it."""


@subroutine
def sign_of(difference: float, tolerance: float) -> int:
    """The sign of a difference, or zero if it is a tie."""
    return int(difference > tolerance) - int(difference < -tolerance)


@subroutine
def place_of(is_above: bool, is_below: bool) -> int:
    """Where a cell lies, given which signs other than zero a form has at its vertices."""
    if is_above:
        return CROSSES if is_below else INSIDE
    return OUTSIDE if is_below else ALONG


@subroutine
def _scale_near(level: float, scale: float) -> float:
    """In exponential coordinates a stage has the scale zero, since its lags are factors on the values."""
    return scale + min(abs(level), _FAR * scale) if scale else abs(level)


@subroutine
def is_doubtful(difference: float, terms: float, level: float, scale: float) -> bool:
    """Whether a tie of values near `level` might hide a region.

    `terms` is the magnitude of what was subtracted. A true tie leaves only the rounding of that subtraction,
    because both sides inherit the same errors.
    """
    scale = _scale_near(level, scale)
    return not (abs(difference) <= max(_NEGLIGIBLE * scale, ROUNDING * terms) and terms <= STEEP * scale)


@subroutine
def is_blind(size: float, level: float, scale: float) -> bool:
    """Whether a value of this size is too coarse for any comparison, even if no tie has shown."""
    return not ROUNDING * size <= _BLIND * _scale_near(level, scale)
