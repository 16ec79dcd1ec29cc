"""The leak's part in the backward pass for events."""

import numpy as np

from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.simd import lane_count
from firstspike._runtime.simd_layout import load_first, store_first
from firstspike.neuron._cpu_events import (
    EventPass,
    add_event,
    finish_tile,
    lead_of,
    output_spikes,
    start_tile,
)
from firstspike.neuron._cpu_sweeps import Decays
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


def decays(rates: Rates, s: np.ndarray) -> Decays:
    tables = np.empty_like(s), np.empty_like(s), np.empty_like(s)
    _tabulate(s, rates, tables)
    return tables


@lean_kernel
def _tabulate(s: np.ndarray, rates: Rates, tables: Decays) -> None:
    for at in range(0, s.size, lane_count(s)):
        values = response(load_first(s, at, s.size - at), rates)
        for which in range(3):
            store_first(tables[which], at, s.size - at, values[which])
