"""The ramp's part in the backward pass for events."""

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
from firstspike.neuron._cpu_sweeps import Decays


@lean_kernel
def for_tile(own: EventPass, first: int) -> None:
    start_tile(own, first)
    for b in range(len(own.t)):
        spikes, latest = output_spikes(own, b, first)
        for k in range(np.uintp(own.t.shape[1])):
            if own.t[b, k] <= latest:
                factor, lead = lead_of(own, b, k, spikes)
                add_event(own, b, k, factor * lead, factor)
    finish_tile(own, first)


def decays(s: np.ndarray) -> Decays:
    ones = np.broadcast_to(s.dtype.type(1), s.shape)
    return ones, ones, s
