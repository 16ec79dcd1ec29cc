"""The backward kernel for events."""

import numpy as np

from firstspike._runtime.compiled import lean_kernel
from firstspike.neuron._cpu_events import (
    EventPass,
    add_event,
    finish_tile,
    lead_of,
    output_spikes,
    start_tile,
)
from firstspike.neuron._leaky.cpu_response import response
from firstspike.neuron._leaky.rates import Rates


@lean_kernel
def for_tile(rates: Rates, own: EventPass, first: int) -> None:
    start_tile(own, first)
    for b in range(len(own.t)):
        spikes, latest = output_spikes(own, b, first)
        for k in range(np.uintp(own.t.shape[1])):
            if own.t[b, k] <= latest:
                factor, lead = lead_of(own, b, k, spikes)
                _, fast_decay, unit = response(lead, rates)
                add_event(own, b, k, factor * unit, factor * (fast_decay - rates.slow * unit))
    finish_tile(own, first)
