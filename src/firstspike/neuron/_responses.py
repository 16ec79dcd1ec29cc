"""The responses that a layer can have, and the choice among them."""

import math
from numbers import Real
from typing import Any

from firstspike.neuron._leaky.response import Leaky
from firstspike.neuron._ramp.response import Ramp
from firstspike.neuron._response import Response

RESPONSES: list[type[Response]] = [Ramp, Leaky]
"""A layer has the first of these that takes its time constants."""


def response_of(tau_mem: Any = math.inf, tau_syn: Any = math.inf) -> Response:
    """The response for a user's time constants. `None` stands for infinity, as it does in a file."""
    tau_mem, tau_syn = _time_constant("tau_mem", tau_mem), _time_constant("tau_syn", tau_syn)
    for kind in RESPONSES:
        if kind.takes(tau_mem, tau_syn):
            break
    return kind(tau_mem, tau_syn)


def _time_constant(name: str, value: Any) -> float:
    if value is None:
        return math.inf
    if not isinstance(value, float):
        if getattr(value, "requires_grad", False):
            raise ValueError(f"{name} is a fixed number and gets no gradient; pass {name}.item()")
        number = value.item() if hasattr(value, "item") and math.prod(value.shape) == 1 else value
        if isinstance(number, bool) or not isinstance(number, Real):
            raise ValueError(f"{name} must be one number for the whole layer, not {value!r}")
        value = number
    if not value > 0:
        raise ValueError(f"{name} must be above zero, or infinite for no leak, but is {value}")
    return float(value)
