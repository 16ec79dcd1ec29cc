"""A leak as the kernels take it."""

from typing import NamedTuple


class Rates(NamedTuple):
    """One over each time constant, and the difference of the two."""

    slow: float
    fast: float
    spread: float
