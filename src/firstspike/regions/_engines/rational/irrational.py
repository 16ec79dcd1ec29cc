"""No fraction equals `exp(t / τ)` of a delay, a deadline or a fixed time, unless `t` is zero.

Exact mode takes it to `_BITS` bits. Times that add up, as 1 + 2 = 3, must still tie, so the rule for rounding
stays in force, on changes of the parameters that are far too small to explain any rounding of a float.
"""

import gmpy2
from gmpy2 import mpq

from firstspike._graph.description import Description
from firstspike._graph.exponential import Exponential

_BITS = 256
_FINE = 2.0**-128


def exponential(time: float, tau: float) -> mpq:
    with gmpy2.context(precision=_BITS):
        return mpq(gmpy2.exp(mpq(time) / mpq(tau)))


def rounding_share(description: Description, exact: bool) -> float:
    """Return the share of the usual tolerance for rounding that applies. At zero, forms have no shadows."""
    if not exact:
        return 1.0
    if isinstance(description, Exponential) and (description.longest_delay or description.fixed_times.any()):
        return _FINE
    return 0.0
